from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from banasdr import recover
from banasdr.channels import Channel
from banasdr.flags import Reason
from banasdr.prepare.segment import Segment, with_margins
from banasdr.repair import screening
from banasdr.repair.cells import ARRAYS, RepairedCells
from banasdr.repair.pipeline import neighbourhood, repair
from banasdr.repair.settings import Settings
from banasdr.repair.windows import plan_windows, unrecoverable
from banasdr.repair.workers import Workers
from banasdr.series.gaps import find_runs


def gappy(seed, frames=6000, width=4):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(frames, width))
    for _ in range(60):
        start, length = rng.integers(-20, frames), int(rng.lognormal(2.8, 1.3)) + 1
        values[max(start, 0) : max(start + length, 0), slice(None) if rng.random() < 0.3 else rng.integers(width)] = (
            np.nan
        )
    return values


def in_blocks(values, seed):
    edges = np.unique(np.r_[0, np.random.default_rng(seed).integers(len(values), size=30), len(values)])
    return [Segment.raw(start, values[start:stop]) for start, stop in pairwise(edges)]


def test_stretches_do_not_depend_on_how_the_blocks_came():
    values = np.arange(1000.0)[:, None]
    cut = list(with_margins(in_blocks(values, 0), 130, 200))
    assert [core.start for _, core in cut] == list(range(0, 1000, 130))
    for parts, core in cut:
        np.testing.assert_array_equal(Segment.join(parts).values, values[max(core.start - 200, 0) : core.stop + 200])


@pytest.mark.parametrize("seed", range(12))
def test_every_cell_and_every_whole_gap_has_one_owner_with_context(line, seed):
    values = gappy(seed)
    settings = Settings(line(120), tuple(Channel(str(index)) for index in range(4)), max_gap=1, max_outage=4)
    jobs = list(plan_windows(in_blocks(values, seed), settings))
    empty = unrecoverable([values], np.isnan(values), settings)
    np.testing.assert_array_equal(np.concatenate([job.empty for job in jobs]), empty)
    owners = np.array([job.window.owns(range(len(values))) for job in jobs])
    assert (owners.sum(axis=0) == 1).all()
    owner, walls = owners.argmax(axis=0), np.r_[empty[:, 0] == Reason.LONG_GAP, True]
    for channel, start, stop in zip(*find_runs(np.isnan(values) & (empty == 0)), strict=True):
        [number] = set(owner[start:stop, channel])
        span, room = jobs[number].window.span, max(15, 0.75 * (stop - start) - 1)
        assert jobs[number].damaged
        assert span.start <= start - room or walls[span.start - 1]
        assert span.stop >= stop + room or walls[span.stop]
        assert not walls[span.start : span.stop].any()


@pytest.mark.parametrize("seed", range(3))
def test_windows_leave_no_seams(line, seed):
    values = gappy(seed)
    result = recover(values, model=line(120), bad_data="off", max_gap=100)
    np.testing.assert_allclose(result.repaired, pd.DataFrame(values).interpolate(limit_direction="both"), atol=1e-12)
    longest = [find_runs(np.isnan(column)[:, None]).length.max() for column in values.T]
    np.testing.assert_allclose(result.summary().longest_gap * 30, longest)
    np.testing.assert_array_equal(result.sample(2).std(axis=0) > 0, np.isnan(values))


@pytest.mark.parametrize("joins", [1, 4])
def test_a_run_that_starts_midway_is_the_same_from_a_neighbourhood_on(line, monkeypatch, joins):
    monkeypatch.setattr(screening, "_CELLS", 0)
    monkeypatch.setattr(type(line()), "joins", joins, raising=False)
    values, channels = gappy(joins, 14_000), tuple(Channel(str(index)) for index in range(4))
    settings = Settings(line(200), channels, max_gap=1, max_outage=4)
    whole, resumed = (
        RepairedCells.join([each.cells for each in repair([Segment.raw(at, values[at:])], 14_000, settings, Workers())])
        for at in (0, 1234)
    )
    shared = range(1234 + neighbourhood(settings), 14_000)
    assert len(shared) > 4000
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(resumed.rows(shared), name), getattr(whole.rows(shared), name))


def test_intact_windows_are_fitted_only_when_they_are_asked_for(recording, line):
    data = recording(2000)
    data.iloc[1000] = np.nan
    result = recover(data, model=line())
    assert len(result.fits) == 1
    np.testing.assert_allclose(result.mean, result.repaired)
    assert len(result.fits) > 10
    assert len(recover(data.iloc[800:1100], model=line()).fits) == 1
