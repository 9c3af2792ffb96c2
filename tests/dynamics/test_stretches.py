"""A long recording with little lost is fitted in joined windows. That must cost it no accuracy."""

import numpy as np
import pytest

import banasdr
from banasdr import simulate
from banasdr.inference.dynamics import DynamicsEngine, votes
from banasdr.series.angles import periods, shortest

EVENT = 2400


@pytest.fixture(scope="module")
def case():
    truth = simulate.grid(120, 6, events=[simulate.Event("generator", EVENT / 30)], seed=1)
    rng, lost = np.random.default_rng(0), np.zeros((len(truth), 6), bool)
    for start in range(20, len(truth), 47):
        lost[start : start + rng.integers(1, 4), rng.integers(6)] = True
    for pmu in range(6):
        lost[300 + 320 * pmu :][:45, pmu] = True
    lost[EVENT + 20 : EVENT + 90, 2] = lost[EVENT + 200 : EVENT + 210] = True
    damaged = truth.mask(lost.repeat(5, axis=1))
    return truth, damaged, banasdr.recover(damaged, bad_data="off")


def errors(truth, result):
    return shortest((result.repaired - truth).to_numpy(), periods(result.settings.channels))


def test_calm_gaps_and_events_are_filled_as_well_as_window_by_window(case, monkeypatch):
    truth, damaged, joined = case
    monkeypatch.setattr(DynamicsEngine, "joins", 1)
    apart = banasdr.recover(damaged, bad_data="off")
    assert (len(joined.fits), len(apart.fits)) == (1, 3)
    for rows in (slice(0, EVENT - 100), slice(EVENT - 100, EVENT + 300)):
        ours, theirs = (np.linalg.norm(errors(truth, each)[rows], axis=0) for each in (joined, apart))
        assert np.exp(np.log(ours / theirs).mean()) < 1.05
    lower, upper = joined.interval()
    assert 0.85 < (abs(errors(truth, joined)) < (upper - lower) / 2).to_numpy()[damaged.isna()].mean() < 0.96


def test_only_an_event_gets_all_the_votes(case, monkeypatch):
    calls, all_votes = [], votes.all_votes
    monkeypatch.setattr(votes, "all_votes", lambda learner: calls.append(1) or all_votes(learner))
    for stop in (EVENT - 100, None):
        assert len(banasdr.recover(case[1].iloc[:stop], bad_data="off").fits) == 1
        assert bool(calls) == (stop is None)


def test_a_saved_stretch_draws_about_its_repair(case, tmp_path):
    _, damaged, result = case
    result.save(tmp_path / "result.nc")
    span = damaged.index[250], damaged.index[400]
    draws, lost = banasdr.load(tmp_path / "result.nc").sample(50, span=span), damaged.loc[slice(*span)].isna()
    apart = shortest(draws.values - result.repaired.loc[slice(*span)].values, periods(result.settings.channels))
    z = (apart / result.std.loc[slice(*span)].values)[:, lost]
    assert abs(z.mean(axis=0)).max() < 0.7
    assert z.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("dead", [slice(1000, 1600), slice(300, 2400)])
def test_a_channel_that_is_dead_for_part_of_a_stretch_stays_dead_in_its_gaps(dead):
    values = np.random.default_rng(0).normal(size=(2400, 3)).cumsum(axis=0) + 100
    values[dead, 0] = 0
    values[[*range(1200, 1230), 1400]] = np.nan
    assert abs(banasdr.recover(values, bad_data="off").repaired[1100:1500, 0]).max() < 1e-3


def test_windows_with_much_lost_are_not_joined():
    values = np.random.default_rng(0).normal(size=(3000, 2))
    assert len(banasdr.recover(simulate.damage(values, "M1", 0.01), bad_data="off").fits) == 1
    assert len(banasdr.recover(simulate.damage(values, "M1", 0.05), bad_data="off").fits) == 2
