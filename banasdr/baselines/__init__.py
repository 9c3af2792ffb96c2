"""The paper's nine comparison methods, as engines: `recover(data, model="am-fiht")`."""

from banasdr.baselines.bayesian import BHMC, BHMCS, BRHMC, BRHMCS
from banasdr.baselines.kmc import KMC
from banasdr.baselines.projections import AMFIHT, SAP
from banasdr.baselines.streaming import SDR, SDRK
from banasdr.inference.method import Line, Method

METHODS: dict[str, type[Method]] = {
    "bhmc": BHMC,
    "brhmc": BRHMC,
    "bhmc-s": BHMCS,
    "brhmc-s": BRHMCS,
    "kmc": KMC,
    "am-fiht": AMFIHT,
    "sap": SAP,
    "sdr": SDR,
    "sdr-k": SDRK,
}

__all__ = ["AMFIHT", "BHMC", "BHMCS", "BRHMC", "BRHMCS", "KMC", "METHODS", "SAP", "SDR", "SDRK", "Line", "Method"]
