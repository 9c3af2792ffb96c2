"""What a release saved still opens. Release 0.1.0 saved its repair of a simulated PMU with a gap and a spike."""

from pathlib import Path

import numpy as np
import xarray as xr

import banasdr

SAVED = Path(__file__).with_name("released") / "0.1.0.nc"


def test_a_result_of_the_first_release_loads_whole_and_draws_about_its_repair():
    stored, result = xr.load_dataset(SAVED, engine="h5netcdf"), banasdr.load(SAVED)
    for name in ("repaired", "mean", "std", "flags", "reasons", "bad_probability"):
        np.testing.assert_array_equal(getattr(result, name), stored[name])
    assert (result.settings.protect, result.settings.reject) == (((0, 16),), ())
    replaced = stored["flags"].values > 0
    assert replaced.sum() == 31
    z = ((result.sample(400).values - stored["repaired"].values) / stored["std"].values)[:, replaced]
    assert abs(z.mean(axis=0)).max() < 0.25
    np.testing.assert_allclose(z.std(axis=0), 1, atol=0.3)
