import base64
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

from banasdr import InputError, load, recover
from banasdr.flags import Flag
from banasdr.repair import validation
from banasdr.repair.fitting import fit_window
from banasdr.repair.options import make_engine
from banasdr.repair.validation import ROUNDS, overall
from banasdr.repair.workers import Workers
from banasdr.results import inference_data as export


@pytest.fixture
def data(recording):
    data = recording(900)
    data = data.set_axis(pd.Timestamp("2024-03-01", tz="America/Chicago") + pd.to_timedelta(data.index, "s"))
    data.iloc[100:110] = data.iloc[400:600] = data.iloc[700:730, :3] = np.nan
    data.iloc[250, 0] += 9000
    return data


def test_draws_keep_good_readings_and_spread_as_the_result_says(data, line, monkeypatch):
    monkeypatch.setattr("banasdr.repair.draws._BATCH_VALUES", 100_000)
    result = recover(data, model=line(), angles=[], bad_data="off")
    draws, filled = result.sample(400), (result.flags == Flag.FILLED).to_numpy()
    assert draws.dims == ("draw", "time", "channel")
    np.testing.assert_array_equal(draws.values[7][~filled], result.repaired.to_numpy()[~filled])
    scores = ((draws.values - result.mean.to_numpy()) / result.std.to_numpy())[:, filled]
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.02)
    xr.testing.assert_identical(result.sample(3), result.sample(3))
    assert not result.sample(3).equals(result.sample(3, seed=1))
    assert (result.sample(3, signal=True, span=(0, 1)).std("draw") > 0).sum() == 31 * 6
    with pytest.raises(InputError, match="GB"):
        result.sample(10**7)


@pytest.mark.parametrize("kind", ["frame", "array", "xarray", "absent rows"])
def test_a_saved_result_loads_whole(data, line, tmp_path, kind):
    labelled = xr.DataArray(data.tz_convert(None), dims=("time", "channel"))
    given = {"frame": data, "array": data.to_numpy(), "xarray": labelled.T, "absent rows": data.dropna(how="all")}[kind]
    result = recover(given, model=line(), protect=(0, 1), leave_empty=[2])
    result.save(tmp_path / "result.nc")
    loaded = load(tmp_path / "result.nc", model=line())
    assert loaded.settings == result.settings
    for name in ("repaired", "mean", "std", "flags", "reasons", "bad_probability", "uncertainty_index", "elbo"):
        assert type(getattr(loaded, name)) is type(getattr(result, name))
        np.testing.assert_array_equal(getattr(loaded, name), getattr(result, name))
    if kind in ("frame", "absent rows"):
        pd.testing.assert_frame_equal(loaded.interval()[0], result.interval()[0])
    np.testing.assert_array_equal(loaded.sample(2), result.sample(2))
    with pytest.raises(InputError, match="pass it again"):
        load(tmp_path / "result.nc").sample(2)


def test_a_named_model_is_rebuilt_and_other_files_are_refused(data, tmp_path):
    result, path = recover(data.iloc[:200], window=8), tmp_path / "result.nc"
    result.save(path)
    assert load(path).settings.engine == result.settings.engine
    np.testing.assert_allclose(load(path).sample(2), result.sample(2))
    xr.load_dataset(path).assign_attrs(banasdr_format=99).to_netcdf(tmp_path / "later.nc")
    (tmp_path / "text.nc").write_text("time,a")
    for name, message in [("later", "format 99"), ("text", "not a whole netCDF"), ("none", "no such file")]:
        with pytest.raises(InputError, match=message):
            load(tmp_path / f"{name}.nc")


def test_arviz_works_on_the_export(data, line, tmp_path):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz
    result = recover(data.iloc[90:130, :2], model=line())
    exported = result.to_inference_data(60)
    signal = exported.posterior["signal"]
    assert signal.sizes == {"chain": 1, "draw": 60, "time": 40, "channel": 2}
    assert exported.predictions["reading"].dims == signal.dims
    np.testing.assert_allclose(exported.constant_data["reading"], data.iloc[90:130, :2])
    assert exported.posterior_predictive.sizes["cell"] == exported.observed_data.sizes["cell"] == 60
    assert len(arviz.summary(exported, kind="stats")) == 80
    assert arviz.hdi(exported)["signal"].size == 160
    arviz.plot_trace(exported, coords={"time": signal.time[15:16]})
    pyplot.close("all")
    exported.to_netcdf(tmp_path / "posterior.nc")
    xr.testing.assert_equal(arviz.from_netcdf(tmp_path / "posterior.nc").posterior["signal"], signal)


def test_a_long_export_is_sized_to_the_damage(data, line, monkeypatch):
    monkeypatch.setattr(export, "DENSE_CELLS", 1000)
    result = recover(data, model=line())
    tree = export.to_tree(result.repair, result.form, 5, None, None)
    assert tree["posterior"]["signal"].shape == (1, 5, 12 * 6 + 32 * 3 + 3)
    assert np.isfinite(tree["posterior_predictive"]["reading"]).all()
    assert tree["observed_data"].sizes["cell"] == 2 * (6 + 3 + 1)


def test_validation_finds_that_a_straight_line_gains_nothing_and_is_overconfident(recording, line):
    table = recover(recording(900, drift=0), model=line()).validate([1, 30, 500])
    assert table.index.tolist() == [(lost, length) for lost in ("all channels", "one PMU") for length in (1, 30)]
    np.testing.assert_allclose(table.gain, 1)
    assert (table.coverage[:, 1] > 0.99).all()
    assert (table.coverage[:, 30] < 0.6).all()


def test_validation_hides_every_length_in_one_fit_and_names_the_worst_coverage(recording, line, monkeypatch):
    result, calls, fit = recover(recording(290, drift=0), model=line()), [], line.__call__
    monkeypatch.setattr(line, "__call__", lambda self, problem: calls.append(1) or fit(self, problem))
    table = result.validate([1, 5, 20, 50])
    assert (len(table), len(calls)) == (8, 2 * ROUNDS)
    assert table.cells["all channels", 50] == ROUNDS * 50 * 6
    assert f"but only {table.coverage.min():.0%} in " in overall(table)


def test_validation_shows_the_default_bridging_an_oscillation(recording):
    table = recover(recording()).validate([20])
    assert (table.gain > 2).all()


def test_a_long_wide_recording_is_validated_group_by_group_to_the_same_effect(recording, line, monkeypatch):
    data = pd.concat([recording(3200, seed=k).add_prefix(str(k)) for k in range(6)], axis=1)
    data.iloc[2000:2040, :3] = np.nan
    result, widths = recover(data, model=line(frames=3000), bad_data="off"), []
    whole = result.validate()

    def fit(window, segment, settings):
        widths.append(len(settings.channels))
        return fit_window(window, segment, replace(settings, engine=line()))

    monkeypatch.setattr(validation, "fit_window", fit)
    settings = replace(result.settings, engine=make_engine())
    groups = validation.validate(validation.Excerpts.of(result.repair), settings, Workers())
    assert (max(widths) <= 24, len(widths), list(groups.index)) == (True, 7, list(whole.index))
    np.testing.assert_allclose(groups.line_error[:-1], whole.line_error[:-1], rtol=0.6)


def test_the_plot_shows_readings_repair_band_and_flags(data, line):
    figure = recover(data, model=line()).plot(["A:vm", "B:va"])
    labels = [text.get_text() for text in figure.legends[0].texts]
    assert labels == ["reading", "90% interval", "repair", "off the scale", "left empty"]
    assert [axes.get_title("left") for axes in figure.axes[:2]] == ["A:vm", "B:va (deg, unwrapped)"]
    pyplot.close(figure)


def test_a_plot_has_close_ups_and_says_what_is_off_the_scale(recording, line):
    data = recording(600)
    data.iloc[100:106, 2], data.iloc[400, 2] = np.nan, 60.483
    figure = recover(data, model=line()).plot("A:f")
    _, gap, spike = figure.axes
    assert (gap.get_xlim(), spike.get_xlim()) == (pytest.approx((92 / 30, 113 / 30)), pytest.approx((392 / 30, 13.6)))
    assert ([text.get_text() for text in spike.texts], spike.get_ylim()[1] < 60.1) == (["60.483"], True)
    assert "bad reading" not in spike.get_legend_handles_labels()[1]
    pyplot.close(figure)


def test_a_plot_takes_a_span_and_a_reference_angle(recording, line):
    data = recording(300)
    data.iloc[50:53, 1] = np.nan
    result = recover(data, model=line())
    [axes] = (figure := result.plot("B:va", span=(1, 3), reference="A")).axes
    read, repaired = (each.get_ydata() for each in axes.lines)
    expected = ((result.repaired["B:va"] - result.repaired["A:va"]) % 360).iloc[30:91]
    np.testing.assert_allclose(np.fmax(read, repaired), expected)
    assert np.flatnonzero(np.isnan(read)).tolist() == [20, 21, 22]
    pyplot.close(figure)
    with pytest.raises(InputError, match="no angle"):
        result.plot(reference="A:f")


def test_the_report_is_one_offline_page_in_which_names_stay_text(data, line, tmp_path):
    hostile = data.rename(columns={"A:vm": "<script>$x^$</script>"})
    recover(hostile, model=line()).report(tmp_path / "report.html", title="<b>trip</b>")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not re.search("<script|<b>|http[s:]|<link", page)
    assert "&lt;script&gt;" in page
    assert page.index("Use with care: 1,200 cells were left empty") < page.index("Availability")
    pictures = re.findall('src="data:image/png;base64,(.*?)"', page)
    assert [base64.b64decode(picture)[1:4] for picture in pictures] == [b"PNG"] * 2
