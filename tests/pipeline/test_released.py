"""What a release saved still opens.

Release 0.1.0 saved its repairs of a simulated PMU: with a gap and a spike; with dates, a zone, absent rows and a
channel left empty; and as a bare array, by the paper's model.
"""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import banasdr
from banasdr.inference.dynamics import fitted

FOLDER = Path(__file__).with_name("released")
EACH = pytest.mark.parametrize("name", ["0.1.0.nc", "0.1.0-dated.nc", "0.1.0-paper.nc"])


def stored(name):
    data = xr.load_dataset(FOLDER / name, engine="h5netcdf")
    return data.isel(time=data["frame_of_row"].values) if "frame_of_row" in data else data


@EACH
def test_a_result_loads_whole(name):
    data, result = stored(name), banasdr.load(FOLDER / name)
    for part in ("repaired", "mean", "std", "flags", "reasons", "bad_probability"):
        np.testing.assert_array_equal(getattr(result, part), data[part])
    assert len(result.fits) == data.sizes["fit"]
    assert result.summary()["filled"].sum() == (data["flags"] == 1).sum() > 0


def test_its_settings_and_labels_come_back():
    assert banasdr.load(FOLDER / "0.1.0.nc").settings.protect == ((0, 16),)
    dated = banasdr.load(FOLDER / "0.1.0-dated.nc")
    assert (dated.settings.leave_empty, dated.repaired.index.name) == ((2,), "when")
    assert (str(dated.repaired.index.tz), len(dated.repaired)) == ("America/Chicago", 87)


@EACH
def test_draws_keep_to_the_stored_repair_and_spread_whatever_the_model_has_become(name, monkeypatch):
    monkeypatch.setattr(fitted, "OVERALL", 20.0)
    data, draws = stored(name), np.asarray(banasdr.load(FOLDER / name).sample(2000))
    z = ((draws - data["repaired"].values) / data["std"].values)[:, np.isin(data["flags"], (1, 2))]
    assert abs(z.mean(axis=0)).max() < 0.1
    np.testing.assert_allclose(z.std(axis=0), 1, atol=0.2)
