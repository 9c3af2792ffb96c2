"""The verdicts do not depend on how the data are presented, and odd input gets a sane answer."""

import numpy as np
import pandas as pd
import pytest

from banasdr.prepare.screen import CONTEXT
from banasdr.prepare.screen.neighbours import REACH, FlatSeries, Neighbours
from banasdr.series import robust
from banasdr.series.gaps import interpolate


@pytest.fixture
def damaged(ambient):
    def make(frames=600):
        frame, rng = ambient(frames=frames), np.random.default_rng(1)
        frame += (
            (rng.random(frame.shape) < 0.01)
            * rng.normal(0, 40, frame.shape)
            * frame.diff().diff().abs().mean().clip(0, 0.5).to_numpy()
        )
        for start in range(190, frames - 200, 400):
            frame.iloc[start : start + 30, :6] = frame.iloc[start - 1, :6].to_numpy()
            frame.loc[start + 100 : start + 130, ["B:va", "B:ia"]] += 4
        return frame.mask(rng.random(frame.shape) < 0.05)

    return make


def test_units_offsets_order_and_wrapping_change_nothing(judge, damaged):
    frame, rng = damaged(), np.random.default_rng(0)
    expected = judge(frame)
    angle = frame.columns.str.endswith("a")
    other = frame * 10.0 ** rng.integers(-6, 6, frame.shape[1])
    other.loc[:, angle] = np.radians((frame.loc[:, angle] + 77) % 360)
    other["A:f"], other["C:vm"] = frame["A:f"] - 50, frame["C:vm"] + 1e4
    order = rng.permutation(frame.shape[1])
    verdict = judge(other.iloc[:, order], angles="rad")
    assert expected.bad.sum() > 250
    np.testing.assert_allclose(verdict.probability, expected.probability[:, order], atol=0.1)  # rounding differs
    np.testing.assert_array_equal(verdict.reason[verdict.bad], expected.reason[:, order][verdict.bad])


@pytest.mark.parametrize("cut", [1, 517])
def test_no_verdict_depends_on_where_the_frames_begin_or_end(judge, damaged, cut):
    frame = damaged(2 * CONTEXT + 1600)
    whole, part = judge(frame), judge(frame[cut:-cut])
    inside = slice(cut + CONTEXT, len(frame) - cut - CONTEXT)
    assert whole.bad[inside].sum() > 250
    np.testing.assert_allclose(part.probability[CONTEXT:-CONTEXT], whole.probability[inside], atol=1e-3)
    np.testing.assert_array_equal(part.reason[CONTEXT:-CONTEXT], whole.reason[inside])


def test_duplicate_constant_and_empty_channels_do_not_hide_a_spike(judge, ambient):
    frame = ambient().assign(**{"D:vm": 1.0, "D:im": 0.0, "E:va": np.nan, "F:vm": lambda frame: frame["A:vm"]})
    frame.loc[300, "A:vm"] += 2
    assert np.argwhere(judge(frame).bad).tolist() == [[300, 0]]


@pytest.mark.parametrize("seed", range(4))
def test_mostly_missing(judge, ambient, seed):
    frame = ambient(seed)
    sparse = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.7)
    verdict = judge(sparse)
    assert not verdict.bad.any()
    assert verdict.doubted.sum() < 3


def test_two_interleaved_streams_are_left_alone(judge, ambient):
    frame, rng = ambient(stations="A"), np.random.default_rng(0)
    frame[rng.random(len(frame)) < 0.4] *= 0.01
    frame[rng.random(len(frame)) < 0.3] = np.nan
    assert judge(frame).bad.mean() < 0.02


@pytest.mark.parametrize("seed", range(60))
def test_any_input_gets_a_well_formed_answer(judge, ambient, seed):
    rng = np.random.default_rng(seed)
    frame = ambient(seed, 80).iloc[: rng.choice([0, 1, 2, 3, 5, 9, 30, 80]), rng.permutation(18)[: rng.integers(1, 19)]]
    for value in rng.choice([np.nan, np.nan, 0.0, 1.0, 1e-300, -3.4e38, 1e300], 5):
        first, last = np.sort(rng.integers(0, len(frame) + 1, 2))
        frame.iloc[first:last, rng.random(frame.shape[1]) < rng.random()] = value
        frame = frame.mask(rng.random(frame.shape) < rng.random() ** 6, value)
    verdict = judge(frame if seed % 3 else frame.to_numpy())
    assert (verdict.probability.dtype, verdict.reason.dtype) == (np.float32, np.uint8)
    assert verdict.probability.shape == verdict.reason.shape == frame.shape
    assert ((verdict.probability >= 0) & (verdict.probability < 1)).all()
    assert ((verdict.probability > 0) == (verdict.reason > 0)).all()
    assert not verdict.probability[frame.isna()].any()


def test_the_fast_statistics_match_the_obvious_ones():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((5, 40)) < 0.3, np.nan, rng.normal(size=(5, 40)))
    for row, change in zip(values, robust.steps(values), strict=True):
        seen = ~np.isnan(row)
        np.testing.assert_array_equal(change[seen], np.diff(row[seen], prepend=np.nan))
    shares = (0, 0.3, 0.9, 1)
    np.testing.assert_array_equal(
        robust.quantiles(values, *shares), np.nanquantile(values, shares, 1, method="nearest")
    )
    np.testing.assert_allclose(robust.mean(values), np.nanmean(values, axis=1))
    np.testing.assert_allclose(robust.moving_sum(np.arange(9.0), 2), np.convolve(np.arange(9), np.ones(5), "same"))
    table = pd.DataFrame(values.T)
    for reach in (0, 1, 3, 6, 100):
        least = table.rolling(2 * reach + 1, 1, center=True).min()
        np.testing.assert_array_equal(robust.moving_least(values, reach).T, least)
    table[5], table[6] = np.nan, 1.0
    np.testing.assert_allclose(interpolate(table.to_numpy()), table.interpolate(limit_direction="both").fillna(0))


def test_neighbours_are_the_nearest_readings_within_reach():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((3, 500)) < [[0.2], [0.9], [0.99]], np.nan, rng.normal(size=(3, 500)))
    cells, (channel, frame) = FlatSeries(values, np.zeros(3)), np.nonzero(~np.isnan(values))
    near = Neighbours(cells).around(cells.name(channel, frame), 4)[0]
    for row, time, delta, lag in zip(channel, frame, *near, strict=True):
        others = [each for each in frame[channel == row] if abs(each - time) <= REACH]
        expected = np.array(
            [each for each in others if each < time][-4:] + [each for each in others if each > time][:4], int
        )
        np.testing.assert_array_equal(lag[~np.isnan(lag)], expected - time)
        np.testing.assert_array_equal(delta[~np.isnan(lag)], values[row, expected] - values[row, time])


@pytest.mark.parametrize("seed", range(12))
def test_any_stretches_of_noise_get_an_answer(judge, ambient, seed):
    frame, rng = ambient(seed, stations="AB"), np.random.default_rng(seed)
    for column in frame:
        start, length = 200 + rng.integers(3), rng.integers(40, 43)
        frame.loc[start : start + length - 1, column] += rng.normal(0, rng.choice([0, 2, 20]), length)
    verdict = judge(frame)
    assert not verdict.bad[:199].any() and not verdict.bad[245:].any()
