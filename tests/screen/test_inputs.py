"""The verdicts do not depend on how the data are presented, and odd input gets a sane answer."""

import numpy as np
import pytest

from banasdr.prepare.screen import CONTEXT, series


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
    np.testing.assert_allclose(verdict.probability, expected.probability[:, order], atol=0.01)
    np.testing.assert_array_equal(verdict.reason[verdict.bad], expected.reason[:, order][verdict.bad])


def test_overlapping_chunks_give_the_same_answer(judge, damaged):
    frame = damaged(4 * CONTEXT + 70)
    whole = judge(frame)
    for start in range(0, len(frame), CONTEXT):
        first = max(start - CONTEXT, 0)
        chunk = judge(frame[first : start + 2 * CONTEXT])
        np.testing.assert_array_equal(chunk.probability[start - first :][:CONTEXT], whole.probability[start:][:CONTEXT])


def test_duplicate_constant_and_empty_channels_do_not_hide_a_spike(judge, ambient):
    frame = ambient().assign(**{"D:vm": 1.0, "D:im": 0.0, "E:va": np.nan, "F:vm": lambda frame: frame["A:vm"]})
    frame.loc[300, "A:vm"] += 2
    assert np.argwhere(judge(frame).bad).tolist() == [[300, 0]]


@pytest.mark.parametrize("seed", range(4))
def test_mostly_missing(judge, ambient, seed):
    frame = ambient(seed)
    sparse = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.7)
    sparse.loc[300, "A:vm"] = 235
    assert np.argwhere(judge(sparse).bad).tolist() == [[300, 0]]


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
    for row, median, change in zip(values, series.moving_median(values, 3), series.steps(values), strict=True):
        seen = ~np.isnan(row)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(row[seen], 3, "reflect"), 7)
        np.testing.assert_array_equal(median[seen], np.median(windows, axis=1))
        np.testing.assert_array_equal(change[seen], np.diff(row[seen], prepend=np.nan))
    np.testing.assert_allclose(series.moving_sum(np.arange(9.0), 2), np.convolve(np.arange(9), np.ones(5), "same"))
