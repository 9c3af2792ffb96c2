"""Physics as a prior: fills and draws keep the ties that the recording's intact frames bear out."""

import numpy as np
import pandas as pd
import pytest

import banasdr
from banasdr import simulate
from banasdr.inference.dynamics import engine
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.models.autoregression import RIDGE, Dynamics, innovations

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def trip():
    """One PMU through a generator trip at frame 150, with a ROCOF of its own."""
    data = simulate.grid(20, 3).filter(like="Bus1:")
    noise = np.random.default_rng(0).normal(0, 0.002, len(data))
    return data.assign(**{"Bus1:rocof": 30 * data["Bus1:f"].diff().bfill() + noise})


@pytest.fixture(scope="module")
def phases():
    """Three voltages through a fault between two of them, from frame 200. Their sum stays zero."""
    rng, time = np.random.default_rng(0), np.arange(300)
    positive = (280 + rng.normal(0, 0.03, 300).cumsum()) * np.exp(0.004j * time)
    negative = positive * np.interp(time, [200, 204, 240, 244], [0.002, -0.2, -0.25, 0.002])
    turns = np.exp(-2j * np.pi * np.arange(3) / 3)
    volts = np.outer(positive + negative, turns) + np.outer(negative, turns.conj())
    volts += rng.normal(0, 0.005, volts.shape) + 1j * rng.normal(0, 0.005, volts.shape)
    parts = {"vm": abs(volts), "va": np.angle(volts, deg=True)}
    return pd.DataFrame({f"Sub_L{k + 1}:{name}": part[:, k] for k in range(3) for name, part in parts.items()})


def without(data, rows, *columns):
    damaged = data.copy()
    damaged.iloc[rows, [data.columns.get_loc(name) for name in columns] or slice(None)] = np.nan
    return damaged


def rms(result, truth, name):
    return np.sqrt(np.square(result.repaired[name] - truth[name]).mean())


def test_rocof_adds_up_to_the_change_of_frequency_across_a_hidden_trip(trip):
    result = banasdr.recover(without(trip, slice(143, 163)))
    versions = np.concatenate([result.repaired.to_numpy()[None], result.sample(200)])
    fall, integral = versions[:, 163, 4] - versions[:, 142, 4], versions[:, 143:164, 5].sum(axis=1) / 30
    assert abs(integral - fall)[0] < 0.05 * abs(fall[0])
    assert np.median(abs(integral - fall)) < 0.25 * abs(fall[0])


def test_a_rocof_that_is_lost_through_the_trip_is_the_frequencys_slope(trip):
    result = banasdr.recover(without(trip, slice(100, 300), "Bus1:rocof"))
    assert (result.repaired - trip)["Bus1:rocof"].iloc[100:300].std() < 0.004


def test_a_phase_that_ends_before_a_fault_follows_from_the_other_two(phases, monkeypatch):
    damaged = without(phases, slice(150, None), "Sub_L2:vm")
    tied = banasdr.recover(damaged)
    lower, upper = (bound["Sub_L2:vm"][150:] for bound in tied.interval())
    assert phases["Sub_L2:vm"][150:].between(lower, upper).mean() > 0.8
    monkeypatch.setattr(engine, "find_ties", lambda problem: [])
    assert rms(tied, phases, "Sub_L2:vm") < rms(banasdr.recover(damaged), phases, "Sub_L2:vm") / 5


def test_reactive_power_follows_from_the_apparent_power(trip):
    phase = np.radians(trip["Bus1:va"] - trip["Bus1:ia"])
    apparent, rng = trip["Bus1:vm"] * trip["Bus1:im"] / 1e3, np.random.default_rng(0)
    powers = {"Bus1:p": apparent * np.cos(phase), "Bus1:q": apparent * np.sin(phase) + rng.normal(0, 0.01, 600)}
    data = trip[["Bus1:vm", "Bus1:im"]].assign(**powers)
    result = banasdr.recover(without(data, slice(120, None), "Bus1:p"))
    assert rms(result, data, "Bus1:p") < 0.01 * data["Bus1:p"].std()


def test_a_name_alone_ties_nothing(trip, monkeypatch):
    data = trip[["Bus1:vm", "Bus1:f"]].assign(**{"Bus1:rocof": np.sin(np.arange(600) / 9)})
    damaged = without(data, slice(300, 340), "Bus1:rocof")
    proposed = banasdr.recover(damaged).repaired
    monkeypatch.setattr(engine, "find_ties", lambda problem: [])
    pd.testing.assert_frame_equal(proposed, banasdr.recover(damaged).repaired)


@pytest.mark.parametrize("seed", range(3))
def test_further_innovations_and_gains_match_the_dense_posterior(seed):
    rng = np.random.default_rng(seed)
    dynamics = Dynamics(rng.normal(size=(4, 5, 3)), 0, rng.uniform(0.5, 2, (70, 5)))
    lost = rng.random((70, 3)) < 0.3
    gains, units = rng.normal(size=(lost.sum(), 5)), np.zeros((lost.sum(), 70, 3))
    units[np.arange(len(units)), *np.nonzero(lost)] = 1
    jacobian = np.array([(innovations(unit, dynamics) * gain).ravel() for unit, gain in zip(units, gains, strict=True)])
    covariance = np.linalg.inv(jacobian @ jacobian.T + RIDGE * np.eye(len(units)))
    gaussian, shocks = BandedGaussian(dynamics, lost, gains), rng.normal(size=(1, 70, 5))
    np.testing.assert_allclose(gaussian.variance(), covariance.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(
        gaussian.absorb(shocks[:, gaussian.frames])[:, 0], -covariance @ jacobian @ shocks.ravel(), atol=1e-7
    )


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_interval_std_and_draws_are_one_distribution(trip, level):
    damaged = without(without(trip, slice(300, 320)), slice(400, 500), "Bus1:f", "Bus1:im").drop(columns="Bus1:ia")
    damaged = damaged.mask(simulate.pattern(damaged.shape, "M1", 0.05)).drop(columns="Bus1:va")
    result, lost = banasdr.recover(damaged), damaged.isna().to_numpy()
    draws, (lower, upper) = (
        result.sample(2000).to_numpy()[:, lost],
        (b.to_numpy()[lost] for b in result.interval(level)),
    )
    assert ((lower < draws) & (draws < upper)).mean() == pytest.approx(level, abs=0.02 if level < 0.99 else 0.005)
    np.testing.assert_allclose(draws.std(axis=0), result.std.to_numpy()[lost], rtol=0.2)


def test_powers_that_are_lost_with_their_phasors_narrow_no_interval():
    data = simulate.grid(30, 3, events=())
    power = data["Bus1:vm"] * data["Bus1:im"] * np.exp(1j * np.radians(data["Bus1:va"] - data["Bus1:ia"]))
    spreads = []
    for truth in (data, data.assign(**{"Bus1:p": np.real(power), "Bus1:q": np.imag(power)})):
        damaged = truth.copy()
        damaged.iloc[300:400, truth.columns.str.startswith("Bus1")] = np.nan
        spreads.append(banasdr.recover(damaged).std.iloc[300:400, :5].mean())
    assert np.exp(np.log(spreads[1] / spreads[0]).mean()) > 0.85
