from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import integrate, stats

import banasdr
from banasdr import simulate
from banasdr.baselines import BHMC, Line
from banasdr.diagnostics.checks import plot_predictive_check, predictive_check
from banasdr.diagnostics.rank import plot_rank_curves, rank_curves
from banasdr.diagnostics.scores import score
from banasdr.models.hankel import hankel

WAVES = np.sin(np.arange(240)[:, None] / 4 + np.arange(3)) + np.random.default_rng(0).normal(0, 0.03, (240, 3))
FIXED = {"window": 20, "rank": 3}


@dataclass(frozen=True)
class TooSure(BHMC):
    def __call__(self, problem):
        posterior = super().__call__(problem)
        return replace(posterior, variance=posterior.variance / 25)


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def comparison():
    return banasdr.compare(WAVES, {"sure": TooSure(**FIXED), "fair": {"model": "bhmc", **FIXED}}, lengths=(2, 10))


@pytest.mark.parametrize("freedom", [3, 8, np.inf])
@pytest.mark.parametrize("error", [-3.0, 0.4])
def test_scores_equal_their_definitions(freedom, error):
    law = stats.t(freedom, scale=1.5 * np.sqrt(1 - 2 / freedom))
    crps = integrate.quad(lambda x: law.cdf(x) ** 2, -np.inf, error)[0]
    crps += integrate.quad(lambda x: law.sf(x) ** 2, error, np.inf)[0]
    expected = crps, -law.logpdf(error), law.cdf(error)
    assert score(np.array(error), np.array(1.5), freedom) == pytest.approx(expected, rel=1e-5)


def test_models_are_ranked_on_the_same_cells(comparison):
    table = comparison.table
    assert list(table.index) == ["fair", "sure", "straight line"]
    assert table.loc["fair", "error"] == table.loc["sure", "error"]
    assert table.loc["sure", "coverage"] < 0.4 and 0.85 < table.loc["fair", "coverage"] < 0.97
    assert table.loc["sure", "behind"] > 3 * table.loc["sure", "behind_se"] > 0
    assert (comparison.cells.groupby(["trial", "frame", "channel"]).size() == 3).all()


def test_standard_errors_count_blocks_and_not_cells():
    comparison = banasdr.compare(WAVES[:, :1], [], lengths=[5])
    blocks = comparison.cells.groupby(["trial", "block"])["error"]
    assert (blocks.size() == 5).all()
    assert comparison.table["error_se"].item() == pytest.approx(stats.sem(blocks.mean()))


def test_the_plots_show_every_model(comparison):
    assert [axis.get_title() for axis in comparison.plot_pit().axes] == list(comparison.table.index)
    line = comparison.plot_coverage().axes[0].lines[0]
    assert list(line.get_ydata()) == list(comparison.by_gap()["coverage"]["all channels", :, "fair"])


@pytest.mark.parametrize("options", [{"lengths": [500]}, {"rounds": 0}, {"models": ["sap", "sap"]}, {"models": "no"}])
def test_impossible_comparisons_are_refused(options):
    with pytest.raises(banasdr.InputError):
        banasdr.compare(WAVES, **{"models": [Line()], **options})


def test_a_check_passes_the_true_law_of_wrapped_angles_and_fails_a_wrong_one():
    rng = np.random.default_rng(1)
    walks = rng.normal(0, 20, (51, 200, 30)).cumsum(axis=1)
    recording = pd.DataFrame((walks[0] + 180) % 360 - 180, columns=[f"Bus{bus}:va" for bus in range(30)])
    recording.iloc[50:53] = np.nan
    assert (abs(predictive_check(recording, walks[1:]).mean() - 0.5) < 0.15).all()
    assert predictive_check(recording, walks[1:] + rng.normal(0, 20, walks[1:].shape))["smoothness"].max() < 0.1
    with pytest.raises(banasdr.InputError, match="shape"):
        predictive_check(recording, walks[1:, :10])


def test_a_result_is_checked_against_its_own_replicates():
    result = banasdr.recover(simulate.damage(WAVES, "M1", 0.05), model="bhmc", window=20, rank=1)
    assert (predictive_check(result)["roughness"] == 1).all()  # a rank too low leaves the wave to the noise
    assert len(plot_predictive_check(result, channels=[0, 2]).axes) == 10


def test_rank_curves_equal_those_of_the_explicit_matrices():
    data = WAVES[:60, :1]
    curves = rank_curves(data, [4], width=2, max_rank=3)
    powers = np.arange(25)  # the Gaussian kernel's own lift, as a power series
    lift = np.exp(-(data**2) / 4) * data**powers / np.sqrt(2.0**powers * np.cumprod(np.maximum(powers, 1.0)))
    for space, frames in {"hankel": data, "lifted": lift}.items():
        values = np.linalg.svdvals(hankel(frames, 4))
        expected = [np.linalg.norm(values[rank:]) / np.linalg.norm(values) for rank in (1, 2, 3)]
        np.testing.assert_allclose(curves["time", space, 4], expected)
    assert curves.loc[2, ("shuffled", "hankel", 4)] > 10 * curves.loc[2, ("time", "hankel", 4)]
    assert [len(axis.lines) for axis in plot_rank_curves(curves).axes] == [2, 2]
    with pytest.raises(banasdr.InputError, match="gaps"):
        rank_curves(simulate.damage(data, "M1", 0.1))
