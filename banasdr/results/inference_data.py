"""A result as ArviZ data. The tree is built by hand, as no constructor of ArviZ works on both of its lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from banasdr import __version__
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.posterior import Sample, Site
from banasdr.prepare.form import InputForm
from banasdr.prepare.timeline import Span, naive
from banasdr.repair.cells import RepairedCells, WholeRepair
from banasdr.repair.draws import CELL, WindowSample, check_draws, for_windows, sample_window
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Mask

DENSE_CELLS = 50_000
"""A recording of more cells than this is cut down to its damage."""
_NO_LIKELIHOOD = (
    "This model cannot leave a reading out: it has a factor beside the default, a latent value for each reading, "
    "counts each several times, or states no likelihood. Rank it with banasdr.compare."
)
_NO_PRIOR = "This model has a factor, which no draw from a prior would heed, or states no prior."
_LONG_PRIOR = "A prior is drawn for a whole stretch: name a span."


def to_tree(repair: WholeRepair, form: InputForm, count: int, span: Span | None, seed: int | None) -> xr.DataTree:
    frames, channels = form.timeline.frames_in(span), repair.settings.channels
    cells = repair.cells.rows(frames)
    dense = span is not None or cells.flags.size <= DENSE_CELLS
    if dense:
        cells = repair.complete(frames).rows(frames)
    wanted = ~np.isnan(cells.mean) & (dense or _around_damage(cells))
    if not wanted.any():
        raise InputError("there is no repaired cell to export: name a span of time")
    check_draws(count, 6 * (wanted.size if dense else int(wanted.sum())))

    parts = list(for_windows(partial(sample_window, with_prior=dense), repair, wanted, frames, count, seed))
    time, zone = naive(form.labels(frames))
    export = _Export(parts, wanted, frames, dense, time, np.array([channel.name for channel in channels], object))
    signal = export.joined([part.cells.signal for part in parts])
    readings, noise = (export.joined([getattr(part.cells, name) for part in parts]) for name in ("readings", "noise"))
    # An angle is given on the same turn as its draws, so that the two can be compared.
    mean, observed = cells.mean[wanted], cells.segment.values[wanted]
    observed += np.round(shortest(observed - mean, periods(channels)[wanted.nonzero()[1]]) - (observed - mean), 9)
    good = ~np.isnan(observed) & (cells.bad_probability[wanted] < CLEARLY_BAD)
    rng = np.random.default_rng(repair.settings.seed if seed is None else seed)
    readings[:, good] = signal[:, good] + noise[good] * rng.standard_normal((len(signal), good.sum()))
    scored, replicates = good & (noise > 0), readings

    trusted, stats = np.where(good, observed, np.nan), export.sites(lambda sample: sample.stats)
    groups = {
        "posterior": _merged({"signal": export.cells(signal), **export.sites(lambda sample: sample.sites)}),
        "predictions": xr.Dataset({"reading": export.cells(readings)}),
        "constant_data": xr.Dataset({"flag": export.cells(cells.flags[wanted]), "reading": export.cells(trusted)}),
        "sample_stats": _merged({name: _overall(name, each) for name, each in stats.items()}),
    }
    attrs = {"inference_library": "banasdr", "inference_library_version": __version__, "time_zone": zone}
    fitted = [part for part in parts if part.sample]
    if scored.any() and all(part.likelihood for part in fitted):
        density, errors = (export.joined([part.likelihood and part.likelihood[k] for part in parts]) for k in (0, 1))
        groups["log_likelihood"], replicates = xr.Dataset({"reading": export.cells(density, scored)}), observed + errors
    else:
        attrs["no_log_likelihood"] = _NO_LIKELIHOOD
    groups["observed_data"] = xr.Dataset({"reading": export.cells(observed, scored)})
    groups["posterior_predictive"] = xr.Dataset({"reading": export.cells(replicates, scored)})
    if prior := export.sites(lambda sample: sample.prior, chains=1):
        groups["prior"] = _merged(prior)
    else:
        attrs["no_prior"] = _NO_PRIOR if dense else _LONG_PRIOR
    named = {name: group.assign_attrs(attrs) for name, group in groups.items() if group}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **named})


@dataclass(frozen=True)
class _Export:
    """Puts the windows' draws on the axes of one export."""

    parts: list[WindowSample]
    wanted: Mask
    frames: range
    dense: bool
    time: np.ndarray
    names: np.ndarray

    def joined(self, values: Sequence[np.ndarray | None]) -> np.ndarray:
        """From an array over each window's cells to one over all. A window with no chains of its own repeats itself."""
        shape, order = max(each.shape[:-1] for each in values if each is not None), np.flatnonzero(self.wanted)
        whole = np.full((*shape, len(order)), np.nan)
        for part, each in zip(self.parts, values, strict=True):
            at = order.searchsorted((part.cells.frame - self.frames.start) * len(self.names) + part.cells.channel)
            if each is not None:
                whole[..., at] = np.resize(each, (*shape, len(at)))
        return whole

    def cells(self, values: np.ndarray, keep: np.ndarray | None = None, chains: int | None = None) -> xr.DataArray:
        """On the grid if that is small. Otherwise, or if only the cells in `keep` are given, along one axis."""
        row, column = np.nonzero(self.wanted)
        values, lead = self._by_chain(values, chains) if values.ndim == 2 else (values, {})
        if self.dense and keep is None:
            grid = np.full((*values.shape[:-1], *self.wanted.shape), np.nan)
            grid[..., row, column] = values
            known = self.wanted.any(axis=1)
            coords = {**lead, "time": self.time[known], "channel": self.names}
            return xr.DataArray(grid if known.all() else grid[..., known, :], coords, tuple(coords))
        pick = np.arange(len(row)) if keep is None else np.flatnonzero(keep)
        labels = {"cell": pick, "time": ("cell", self.time[row[pick]]), "channel": ("cell", self.names[column[pick]])}
        return xr.DataArray(values[..., pick], {**lead, **labels}, (*lead, "cell"))

    def sites(self, of: Callable[[Sample], dict[str, Site]], chains: int | None = None) -> dict[str, xr.DataArray]:
        """Those that have no value for each cell are one window's own, so several windows give them an axis."""
        found, variables = [of(part.sample) if part.sample else {} for part in self.parts], {}
        for name, dims in {name: site.dims for sites in found for name, site in sites.items()}.items():
            each = [sites.get(name) for sites in found]
            if dims == CELL:
                variables[name] = self.cells(self.joined([site and site.values for site in each]), chains=chains)
                continue
            own = [self._own(site, part, chains) for site, part in zip(each, self.parts, strict=True) if site]
            whole = xr.concat(own, "window", join="outer") if len(self.parts) > 1 else own[0].drop_vars("window")
            variables[name] = whole.transpose("chain", "draw", ...)
        return variables

    def _own(self, site: Site, part: WindowSample, chains: int | None) -> xr.DataArray:
        values, lead = self._by_chain(site.values, chains)
        coords = {dim: np.arange(size) for dim, size in zip(site.dims, values.shape[2:], strict=True)}
        if len(coords.get("channel", ())) == len(part.live):
            coords["channel"] = self.names[part.live]
        array = xr.DataArray(values, {**lead, **coords, "window": part.window.core.start}, (*lead, *site.dims))
        # The export's own time and channel axes are not those of the window.
        renamed = {"time": "frame"} if self.dense else {"time": "frame", "channel": "fitted_channel"}
        return array.rename({old: new for old, new in renamed.items() if old in site.dims})

    def _by_chain(self, values: np.ndarray, chains: int | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        chains = chains or max(part.sample.chains if part.sample else 1 for part in self.parts)
        values = values.reshape(chains, len(values) // chains, *values.shape[1:])
        return values, {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}


def _overall(name: str, stat: xr.DataArray) -> xr.DataArray:
    """The windows' samplers are independent, so together they are one sampler of the whole recording."""
    if "window" not in stat.dims:
        return stat
    if name == "diverging":
        return stat.any("window")
    return stat.sum("window") if name in ("energy", "lp", "n_steps") else stat.mean("window")


def _merged(variables: dict[str, xr.DataArray]) -> xr.Dataset:
    """Channels keep the order of the first variable, which has them all."""
    merged = xr.merge([each.rename(name) for name, each in variables.items()], join="outer", compat="override")
    return merged.reindex_like(variables["signal"]) if "signal" in variables else merged


def _around_damage(cells: RepairedCells) -> np.ndarray:
    replaced = cells.replaced()
    near = replaced.copy()
    near[1:] |= replaced[:-1]
    near[:-1] |= replaced[1:]
    return near
