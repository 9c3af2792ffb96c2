import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from banasdr import FitError, InputError, recover
from banasdr.diagnostics import average_variance, nee
from banasdr.flags import Flag, Reason


def test_only_gaps_and_bad_cells_change_and_the_input_is_left_alone(recording, line):
    truth = recording()
    data = truth.copy()
    data.iloc[100:104] = np.nan
    data.iloc[200, 0] += 9000
    before = data.copy()
    result = recover(data, model=line())
    pd.testing.assert_frame_equal(data, before)
    expected = np.where(data.isna(), Flag.FILLED, Flag.KEPT)
    expected[200, 0] = Flag.CORRECTED
    np.testing.assert_array_equal(result.flags, expected)
    pd.testing.assert_frame_equal(
        result.repaired.where(result.flags == 0), data.where(result.flags == 0), check_exact=True
    )
    assert abs(result.repaired.iloc[200, 0] - truth.iloc[200, 0]) < 30
    assert result.bad.to_numpy().sum() == 1
    assert (result.reasons.iloc[200, 0], result.reasons.iloc[100, 0]) == (Reason.SPIKE, Reason.MISSING)
    row = result.summary().loc["A:vm"]
    assert (row.kept, row.filled, row.corrected, row.longest_gap) == (295, 4, 1, pytest.approx(4 / 30))
    assert "Filled 24 cells" in repr(result)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).repaired, result.repaired)


def test_every_kind_of_input_comes_back_as_it_came(recording, line):
    data = recording()[["A:vm", "B:vm"]].copy()
    data.iloc[50:53, 0] = np.nan
    expected = recover(data, model=line()).repaired
    dated = pd.Timestamp("2024-03-01", tz="America/Chicago") + pd.to_timedelta(data.index.to_numpy().round(3), "s")
    labelled = xr.DataArray(data, dims=("time", "channel"), attrs={"site": "x"})
    for given in (data.to_numpy(), np.ma.masked_invalid(data), data.set_axis(dated), data.astype("Float64"), labelled):
        repaired = recover(given, model=line()).repaired
        assert isinstance(given, type(repaired))
        np.testing.assert_array_equal(repaired, expected)
    xr.testing.assert_identical(recover(labelled.T, model=line()).repaired, labelled.copy(data=expected).T)
    pd.testing.assert_series_equal(recover(data["A:vm"], model=line()).repaired, expected["A:vm"])
    pd.testing.assert_frame_equal(recover(data.reset_index(), model=line()).repaired, expected.reset_index())
    assert recover(data["A:vm"].to_numpy(), model=line()).sample(3).shape == (3, 300)


def test_absent_and_shuffled_rows_are_fitted_on_the_grid(recording, line):
    data = recording()
    data.iloc[100:131] = np.nan
    sparse = data.drop(data.index[100:130]).sample(frac=1, random_state=0)
    result = recover(sparse, model=line())
    pd.testing.assert_frame_equal(result.repaired, recover(data, model=line()).repaired.loc[sparse.index])
    assert result.summary().filled.tolist() == [1] * 6
    assert "30 frames have no row" in repr(result)
    assert result.sample(2).shape == (2, 270, 6)


@pytest.mark.parametrize(("lost", "reason"), [(150, Reason.MISSING), (151, Reason.LONG_GAP)])
def test_a_blackout_past_max_gap_stays_empty(recording, line, lost, reason):
    data = recording(600).assign(constant=1.0)
    data.iloc[200 : 200 + lost, :6] = np.nan
    data.iloc[500] = np.nan
    result = recover(data, model=line())
    assert (result.reasons.iloc[200 : 200 + lost, :6] == reason).all(axis=None)
    assert result.repaired.isna().sum().tolist() == [lost if reason == Reason.LONG_GAP else 0] * 6 + [0]
    pd.testing.assert_frame_equal(result.interval()[0].iloc[:, :6].isna(), result.repaired.iloc[:, :6].isna())
    assert recover(data, model=line(), max_gap=np.inf, max_outage=1).repaired.notna().all(axis=None)


def test_what_cannot_be_known_stays_empty_and_says_why(recording, line):
    data = recording().assign(empty=np.nan)
    data.iloc[100:170, 0] = np.nan
    data.iloc[200:203, 3] = np.nan
    data.iloc[np.arange(300) % 50 > 0, 2] = np.nan
    result = recover(data, model=line(), max_outage=2, leave_empty="B")
    causes = result.reasons.max().tolist()
    assert causes == [Reason.LONG_OUTAGE, 0, Reason.TOO_LITTLE_DATA, Reason.LEFT_EMPTY, 0, 0, Reason.LONG_OUTAGE]
    pd.testing.assert_frame_equal(result.repaired, data)
    pd.testing.assert_frame_equal(result.flags == Flag.UNRECOVERABLE, data.isna())


def test_a_long_bad_stretch_counts_as_a_gap(recording, line):
    data = recording(900)
    data.iloc[300:500] = 0.0
    result = recover(data, model=line())
    assert result.repaired.iloc[300:500].isna().all(axis=None)
    assert result.bad.iloc[300:500].all(axis=None)
    pd.testing.assert_frame_equal(recover(data, model=line(), bad_data="flag").repaired, data)


def test_the_user_has_the_last_word_on_bad_data(recording, line):
    data = recording()
    data.iloc[[90, 210], 0] += 9000
    flagged, off = (recover(data, model=line(), bad_data=mode) for mode in ("flag", "off"))
    assert flagged.repaired.equals(data)
    assert off.repaired.equals(data)
    assert (flagged.bad.sum().sum(), off.bad_probability.sum().sum()) == (2, 0)
    dated = data.set_axis(pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(data.index, "s"))
    moments = ("2024-03-01 00:00:02", "2024-03-01T01:00:03+01:00")
    for given, span in [(data, (2, 3)), (data, [slice(None, 3)]), (dated, [moments]), (data.to_numpy(), (90, 90))]:
        result = recover(given, model=line(), protect=span, angles=[1, 4])
        assert np.argwhere(np.asarray(result.flags)).tolist() == [[210, 0]]


def test_a_failure_is_confined_to_its_window(recording, line):
    data = recording(1000)
    data.iloc[[50, 900]] = np.nan
    result = recover(data, model=line(fails_at=(0,)))
    assert (result.reasons.iloc[50] == Reason.FIT_FAILED).all()
    assert result.repaired.isna().any(axis=1).to_numpy().nonzero()[0].tolist() == [50]
    assert "failed in 1 of 2 windows: singular" in repr(result)
    assert not result.converged
    with pytest.raises(FitError, match="singular"):
        recover(data.iloc[:200], model=line(fails_at=(0,)))


def test_intervals_follow_the_posteriors_tails_and_magnitudes_stay_positive(recording, line):
    from dataclasses import replace

    class Heavy(line):
        def __call__(self, problem):
            posterior = super().__call__(problem)
            return replace(posterior, mean=posterior.mean - 3, degrees_of_freedom=4.0)

    data = recording().assign(**{"A:im": lambda frame: abs(frame["A:vm"] - 2e5)})
    data.iloc[100:105] = np.nan
    result = recover(data, model=Heavy(), bad_data="off")
    lower, upper = result.interval(0.8)
    np.testing.assert_allclose(((upper - lower) / result.std)["A:vm"], 2 * stats.t.ppf(0.9, 4) / stats.t.std(4))
    assert result.repaired["A:im"].iloc[100:105].tolist() == [0] * 5
    assert lower["A:im"].min() == 0 <= result.sample(5).min("draw").sel(channel="A:im").min()


def test_the_uncertainty_index_is_the_mean_variance_of_standardised_channels(recording, line):
    data = recording(drift=0)
    data.iloc[100:130] = np.nan
    result = recover(data, model=line())
    variance = (result.std / data.std(ddof=0)) ** 2
    assert result.uncertainty_index == pytest.approx(variance.mean(axis=None))
    np.testing.assert_allclose(result.uncertainty_by_channel, variance.mean())
    np.testing.assert_allclose(result.uncertainty_over_time, variance.mean(axis=1))
    assert (result.elbo.tolist(), result.rank, result.converged) == ([0, 1, 2], 2, True)


def test_the_uncertainty_index_takes_a_table():
    assert average_variance(pd.DataFrame([[1, np.nan], [3, 2]]), axis=0).tolist() == [5, 4]


def test_nee_skips_missing_truth_and_takes_a_span():
    truth, estimate = np.array([[3.0, 4], [np.nan, 12]]), np.array([[3.0, 5], [7, 12]])
    assert (nee(estimate, truth), nee(estimate, truth, (0, 1))) == pytest.approx((1 / 13, 1 / 5))


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda data: np.zeros((40, 2, 2)), {}, "shape"),
        (lambda data: xr.Dataset(data), {}, "cannot repair a Dataset"),
        (lambda data: [[1, 2], [3]], {}, "differ in length"),
        (lambda data: data.assign(x=np.inf), {}, "'x' is infinite"),
        (lambda data: data.assign(note="ok")[["note"]], {}, "no channels"),
        (lambda data: data.to_numpy() * 1j, {}, "complex"),
        (lambda data: data * np.nan, {}, "nothing was observed"),
        (lambda data: data.iloc[:3], {}, "too short"),
        (lambda data: data.iloc[:0], {}, "too short"),
        (lambda data: data[[]], {}, "no channels"),
        (lambda data: pd.concat([data, data.iloc[[7]]]), {}, "appears twice"),
        (lambda data: data.rename({0.0: -1e9}), {}, "far from all the others"),
        (lambda data: data, {"bad_data": "yes"}, "bad_data must be"),
        (lambda data: data, {"max_gap": -1}, "max_gap"),
        (lambda data: data, {"leave_empty": ["C:vm"]}, "'C:vm', which is not a channel"),
        (lambda data: data, {"protect": [(50, 60)]}, "holds no frame"),
        (lambda data: data, {"protect": "noon"}, "not a span"),
        (lambda data: data, {"model": "magic"}, "no model 'magic'"),
        (lambda data: data, {"windwo": 3}, "'windwo' is not an option"),
        (lambda data: data, {"workers": 0}, "workers must be"),
    ],
)
def test_bad_input_names_its_cause(recording, line, spoil, options, message):
    with pytest.raises(InputError, match=message):
        recover(spoil(recording()), **{"model": line(), **options})


def test_a_plain_repair_imports_nothing_heavy():
    script = (
        "import sys, banasdr, numpy, pandas; time = numpy.arange(100) / 30;"
        "data = pandas.DataFrame({'A:vm': numpy.sin(time)}, time); data.iloc[50] = numpy.nan;"
        "banasdr.recover(data).interval(); print({'jax', 'xarray', 'matplotlib', 'loky'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_worker_loads_no_library_of_tables():
    script = (
        "import os, sys; from banasdr.repair import workers; workers._start(os.getppid());"
        "print({'pandas', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_real_blackouts_over_five_seconds_stay_empty(shared, line):
    data = pd.read_csv(shared / "recordings/oge_generator_trip.csv", index_col=0)
    empty = recover(data, model=line(600)).repaired.isna().any(axis=1).to_numpy()
    expected = np.r_[2537:3023, 11725:12001, 12009:12011, 12012, 12014:12226]
    np.testing.assert_array_equal(np.flatnonzero(empty), expected)
