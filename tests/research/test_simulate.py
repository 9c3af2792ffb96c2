import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from banasdr import InputError, simulate
from banasdr.simulate.swing import REACTANCE, Network

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_paper_signal_follows_its_envelope_and_frequency():
    signal = simulate.paper_signal()
    envelope = np.exp(-np.arange(1, 301)[:, None] / 3000 * [30, 40, 35])
    assert 2 < abs(signal / envelope).max() <= 2.6
    assert list(abs(np.fft.rfft(signal / envelope, axis=0)).argmax(axis=0)) == [10, 10, 10]
    assert simulate.paper_signal(phase=True)[0].min() > signal[0].max()


@pytest.mark.parametrize("mode", ["M1", "M2", "M3", "B1", "B2", "B3"])
def test_each_mode_damages_its_share_in_its_shape(mode):
    clean = np.zeros((200, 5))
    damaged = simulate.damage(clean, mode, 0.1, seed=3)
    hit = damaged != 0
    assert hit.sum() == 100 and not clean.any()
    assert np.isnan(damaged[hit]).all() if mode[0] == "M" else (abs(abs(damaged[hit]) - 2) <= 1).all()
    frames = np.flatnonzero(hit.all(axis=1))
    assert (len(frames) == 20) == (mode[1] != "1")
    assert (len(frames) == 20 and np.ptp(frames) == 19) == (mode[1] == "3")


@pytest.mark.parametrize(("mode", "share", "start"), [("M4", 0.1, None), ("M1", 5, None), ("M3", 0.5, 150)])
def test_impossible_damage_is_refused(mode, share, start):
    with pytest.raises(InputError):
        simulate.damage(np.zeros((200, 5)), mode, share, start=start)


def test_typical_damage_takes_whole_pmus_and_about_its_share():
    clean = simulate.grid(600, 6, events=())
    damaged = simulate.typical_damage(clean, 0.03)
    lost = damaged.isna().to_numpy().reshape(len(clean), 6, 5)
    assert 0.02 < lost.mean() < 0.04
    assert (lost.all(axis=2) == lost.any(axis=2)).all() and lost.all(axis=(1, 2)).any()
    assert 100 < ((damaged != clean) & damaged.notna()).sum().sum() < 220


def test_the_linearised_grid_is_the_derivative_of_the_nonlinear_one():
    network = Network.random(5, 2)
    transfer = network.impedance() / (1j * REACTANCE)
    np.testing.assert_allclose(network.derivative(0, np.zeros(15), transfer), 0, atol=1e-12)
    slopes = np.transpose([network.derivative(0, 1e-7 * step, transfer) / 1e-7 for step in np.eye(15)])
    np.testing.assert_allclose(network.linearised()[0], slopes, atol=1e-6)


def test_a_ringdown_has_the_stated_modes():
    data = simulate.grid(20, 3, events=[simulate.Event("fault", 0.5, size=0.01)], ambient=0, noise=0)
    steps = np.diff(data.filter(like=":im").to_numpy()[30::3], axis=0)
    lagged = np.hstack([steps[lag : lag - 12 or None] for lag in range(13)])
    states = np.linalg.svd(lagged, full_matrices=False)[0][:, :7]
    poles = np.log(np.linalg.eigvals(np.linalg.lstsq(states[:-1], states[1:])[0]).astype(complex)) * 10
    for mode in simulate.grid_modes(3).query("frequency > 0.2").itertuples():
        pole = poles[abs(poles.imag - 2 * np.pi * mode.frequency).argmin()]
        assert (pole.imag / 2 / np.pi, -pole.real / abs(pole)) == pytest.approx(mode[1:], rel=0.02)


def test_a_trip_lowers_the_frequency_and_angles_wrap_without_a_seam():
    data = simulate.grid(150, 3, events=[simulate.Event("generator", 5), simulate.Event("line", 120)])
    assert data["Bus2:f"].iloc[-300:].mean() < data["Bus2:f"].iloc[:100].mean() - 0.03
    assert data["Bus2:f"].diff().abs().loc[20:119].max() < 0.005
    assert data["Bus1:va"].abs().max() <= 180 and data["Bus1:va"].diff().abs().max() > 350


def test_the_committed_sample_is_what_its_script_makes():
    made = runpy.run_path(str(EXAMPLES / "make_event.py"))["sample"]()
    pd.testing.assert_frame_equal(pd.read_csv(EXAMPLES / "event.csv", index_col=0), made, rtol=0, atol=0.011)
