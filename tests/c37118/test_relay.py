"""Timing and repair, on a clock that the tests turn."""

import io
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest

from banasdr import InputError, Stream
from banasdr.io import ReadOptions
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import Frame, Kind
from banasdr.stream.c37118.outputs import Log, Table
from banasdr.stream.c37118.relay import Relay
from banasdr.stream.c37118.timing import WAIT, Pace, Timing
from tests.c37118.devices import RATE, block, config, data, number_of, readings, seal, stat_of


class Run:
    """Takes (seconds, frame), and notes what goes out and when."""

    def __init__(self, arrivals, lag=0, forms=(15,), until=0.0, max_gap=5.0, served=True, options=None, **rules):
        self.frames, self.times, self.text, changes = [], [], io.StringIO(), io.BytesIO()
        start, outputs = (
            partial(Stream, lag=lag, max_gap=max_gap, **rules),
            [self, Table(self.text.write), Log(changes)],
        )
        relay = Relay(start, options or ReadOptions(), outputs, pace=Pace(WAIT, max_gap) if served else None)
        relay.take([Layout(Config.parse(Frame.parse(config(forms))))], 0)
        for time, frame in [*sorted(arrivals, key=lambda pair: pair[0]), (until, None)]:
            while (deadline := relay.deadline) < time:
                self.now = max(deadline, self.now)
                relay.take([], self.now)
            if frame:
                self.now = time
                parsed = Frame.parse(frame)
                relay.take([Layout(Config.parse(parsed)) if parsed.kind == Kind.CFG2 else parsed], time)
        relay.finish()
        self.counts, self.numbers = +relay.tally.counts, list(map(number_of, self.frames))
        self.log = pd.read_csv(io.BytesIO(changes.getvalue()))
        sent = {frame for _, frame in arrivals}
        self.altered = {number_of(frame): stat_of(frame) for frame in self.frames if frame.pack() not in sent}

    def configure(self, layout):
        self.layout = layout

    def put(self, repaired):
        self.frames += repaired.frames
        self.times += [self.now] * len(repaired.frames)

    def values(self, number):
        return self.layout.decode(self.layout.words([self.frames[self.numbers.index(number)].body]))[0]


def steady(numbers, forms=(15,), delay=0.0, **prefix):
    return [(number / RATE + delay, data(number, forms, **prefix)) for number in numbers]


@pytest.mark.parametrize("served", [True, False])
@pytest.mark.parametrize("lag", [0, 8])
def test_lost_swapped_repeated_and_stray_frames_leave_the_grid_whole(lag, served):
    forms = (0, 15)
    arrivals = steady([k for k in range(150) if k not in (60, 80, 81, 100, 110)], forms, flags=5)
    arrivals += steady([100], forms, 0.03, flags=5) + steady([110], forms, 0.7, flags=5)
    arrivals += steady([40, 41, 42, 43], forms, 1.5, flags=5)
    arrivals += [(2.41, data(9000, forms)), (2.45, data(-9000, forms)), (2.51, data(140, forms))]
    run = Run(arrivals, lag, forms, served=served)
    assert run.numbers == list(range(150))
    assert run.altered == dict.fromkeys([60, 80, 81, 110], 0x200)
    assert run.frames[80].pack()[:14] == data(80, forms, flags=5)[:14] and run.frames[80].body.endswith(b"\x3c\x12")
    np.testing.assert_allclose(run.values(80)[:7], readings(80), rtol=0.01, atol=0.7)
    assert run.counts - Counter(["late but in time"]) == {"lost": 4, "too late": 1, "repeated": 4, "stray": 3}
    assert run.log.query("flag == 'filled'").frame.value_counts().to_dict() == dict.fromkeys([60, 80, 81, 110], 14)


def test_frames_flow_on_time_through_a_silence_until_max_gap():
    run = Run(steady([*range(200), *range(400, 420)]), lag=15, max_gap=1.0)
    assert run.numbers == [*range(250), *range(400, 420)]
    assert run.altered == dict.fromkeys(range(200, 250), 0x200)
    beyond = np.array(run.times[:250]) - (np.arange(250) + 15) / RATE
    assert beyond.min() > -1e-9 and beyond.max() < 1.5 / RATE
    assert run.counts["fresh starts"] == 1


def test_a_table_gets_rows_for_a_gap_but_none_for_a_silence_at_its_end():
    run = Run(steady([*range(60), *range(160, 200)]), lag=2, max_gap=0.2, served=False, until=30)
    table = pd.read_csv(io.StringIO(run.text.getvalue()))
    assert table["S0:stat"].tolist() == ["0x0000"] * 60 + ["0x0200"] * 10 + ["0x8000"] * 90 + ["0x0000"] * 40
    assert table.iloc[70:160, 2:].isna().all(axis=None) and table["S0:digital1"].count() == 100
    assert table.time[1] == "2023-11-14T22:13:20.020000Z"
    assert np.float32(table["S0_V:vm"][5]) == np.float32(readings(5)[0])


@pytest.mark.parametrize("lag", [0, 10])
@pytest.mark.parametrize(
    "when",
    [
        lambda time: 2.4 if 2.2 < time < 2.4 else time,
        lambda time: np.ceil(time * 5) / 5,
        lambda time: 3 * time,
        lambda time: time / 50,
        lambda time: time + 0.2 * (time > 2),
    ],
    ids=["stall", "batches", "slow", "fast", "longer route"],
)
def test_a_source_that_only_keeps_bad_time_loses_no_reading(when, lag):
    run = Run([(when(time), frame) for time, frame in steady(range(150))], lag)
    assert (run.numbers, run.altered) == (list(range(150)), {})


@pytest.mark.parametrize("jump", [-2, -3, -10, -24, -RATE, -9000, 90_000])
def test_a_clock_that_jumps_loses_no_frame(jump):
    later = [(k / RATE, data(k + jump, flags=0x20)) for k in range(80, 160)]
    run = Run(steady(range(80)) + later, lag=4, bad_data="off")
    assert (run.numbers, run.altered) == ([*range(80), *range(80 + jump, 160 + jump)], {})


@pytest.mark.parametrize("lag", [0, 10])
def test_a_clock_set_back_to_filled_stamps_loses_no_frame(lag, caplog):
    later = steady(range(60, 200), delay=2)
    run = Run(steady(range(60)) + later, lag, bad_data="off")
    assert [frame.pack() for frame in run.frames[-140:]] == [frame for _, frame in later]
    assert (run.counts["fresh starts"], run.counts["too late"]) == (1, 0) and "gone back" in caplog.text


@pytest.mark.parametrize("served", [True, False])
def test_a_clock_that_comes_back_from_a_jump_loses_no_frame(served):
    arrivals = [(k / RATE, data(k + 150 * (60 <= k < 110))) for k in range(180)]
    run = Run(arrivals, 10, served=served, bad_data="off")
    assert {frame for _, frame in arrivals} <= {frame.pack() for frame in run.frames}
    assert run.numbers[-70:] == list(range(110, 180))


@pytest.mark.parametrize(
    "when",
    [lambda time: 3.2, lambda time: 3.2 + (time - 1.2) / 1.5, lambda time: 3.2 + 0.4 * (time > 1.6) + 0.4 * (time > 2)],
    ids=["burst", "narrow link", "three bursts"],
)
def test_frames_that_catch_up_after_a_stall_do_not_shift_the_clock(when):
    arrivals = [(max(when(time), time) if time >= 1.2 else time, frame) for time, frame in steady(range(220))]
    run = Run(arrivals, 10, bad_data="off")
    assert run.numbers == list(range(220)) and "fresh starts" not in run.counts
    assert run.counts["too late"] == run.counts["lost"] == len(run.altered) > 50


@pytest.mark.parametrize(("lag", "served"), [(0, True), (30, True), (5, False)])
def test_the_gap_before_a_new_configuration_is_filled_and_counted(lag, served):
    later = [(1.5, config([15, 15])), *steady(range(80, 100), (15, 15))]
    run = Run(steady(range(60)) + later, lag, served=served)
    assert (run.numbers, run.altered) == (list(range(100)), dict.fromkeys(range(60, 80), 0x200))
    assert run.counts == {"lost": 20, "fresh starts": 1}


def test_stat_words_are_obeyed_and_updated():
    arrivals = dict(steady(range(120), (15, 1), stat=0x0840))

    def replace(number, first, stat, digital=0x3C12):
        arrivals[number / RATE] = seal(
            0, block(15, first, stat, digital) + block(1, readings(number, 1), 0x840), number
        )

    replace(50, np.zeros(7), 0x8000, 0)
    replace(60, readings(60), 0x4000)
    replace(70, readings(70) * [1, 1, 1, 1, np.nan, 1, 1], 0x2000)
    replace(80, readings(80) * [3, 1, 1, 1, 1, 1, 1], 0)
    replace(90, readings(90) * [1, 1, 1, 1, 1, 1, np.inf], 0)
    run = Run(list(arrivals.items()), 20, (15, 1))
    assert run.altered == {50: 0x200, 70: 0x2200, 80: 0x200, 90: 0x200}
    for number in run.altered:
        np.testing.assert_allclose(run.values(number)[:7], readings(number), rtol=0.01, atol=0.2)
        assert run.frames[number].body.endswith(b"\x3c\x12" + block(1, readings(number, 1), 0x840))
    assert run.frames[80].body[6:] == Frame.parse(arrivals[80 / RATE]).body[6:]
    reasons = run.log.query("flag != 'marked'").groupby("frame").reason.first().to_dict()
    assert reasons == {50: "status_word", 60: "status_word", 70: "status_word", 80: "spike", 90: "missing_marker"}
    left = Run(list(arrivals.items()), 0, (15, 1), leave_empty="S0")
    assert stat_of(left.frames[50]) & 0xC000 == 0x8000 and np.isnan(left.values(50)[:7]).all()


def test_stat_words_can_be_ignored():
    run = Run(steady([*range(50), *range(51, 60)], (0,), stat=0x8000), 9, (0,), options=ReadOptions(status=("none",)))
    assert run.altered == {50: 0x200}


@pytest.mark.parametrize("speed", [1, 50])
def test_no_frame_after_a_gap_is_taken_for_a_stray(speed):
    numbers = [*range(100), *range(108, 112), *range(150, 190), 199]
    run = Run([(time / speed, frame) for time, frame in steady(numbers)], 5, bad_data="off")
    assert run.numbers == list(range(200)) and run.altered.keys() == set(range(200)) - set(numbers)


def test_channels_that_pass_through_are_not_filled():
    run = Run(steady([*range(50), *range(51, 60)]), options=ReadOptions(pass_through=("*MW",)))
    assert run.altered == {50: 0x200}
    assert np.isnan(run.values(50)).tolist() == [False] * 6 + [True]


@pytest.mark.parametrize("seed", range(20))
def test_any_arrivals_give_a_whole_grid_and_every_frame_is_accounted_for(seed):
    rng, counts = np.random.default_rng(seed), Counter()
    lag, pace = int(rng.integers(20)), Pace(WAIT, rng.choice([0, 0.5, np.inf])) if seed % 4 else None
    timing, slots, now, number = Timing(Config.parse(Frame.parse(config())), counts, lag, pace), [], 0.0, 0
    for _ in range(1500):
        number += int(rng.choice([1, 0, 2, -3, 40, -70, 2000], p=[0.9, 0.02, 0.03, 0.02, 0.01, 0.01, 0.01]))
        now += rng.choice([0, 0.02, 0.3, 3], p=[0.1, 0.88, 0.015, 0.005])
        while timing.deadline < now:
            slots += timing.expire(now)
        slots += timing.arrive(Frame.parse(seal(0, rng.bytes(1) if rng.random() < 0.1 else b"", number)), now)
    slots += timing.finish()
    following, real = None, 0
    for slot in slots:
        if slot is None:
            following = None
            continue
        real += slot.frame is not None
        assert following is None or slot.number == following or (slot.number < following and slot.frame)
        following = max(slot.number + 1, following or 0)
    assert real + counts["repeated"] + counts["stray"] + counts["too late"] == 1500


def test_an_undefined_stat_word_lends_no_bits_to_a_repair():
    def frame(k):
        return seal(0, block(15, readings(k), 0xFFFF if k == 60 else 0x40) + block(15, readings(k, 1), 0xFFFF), k)

    run = Run([(k / RATE, frame(k)) for k in range(70)], lag=5, forms=(15, 15))
    assert stat_of(run.frames[60]) == 0x240
    assert {int.from_bytes(each.body[32:34]) & ~0x200 for each in run.frames} == {0x8000}


def test_a_frame_lost_among_pmu_errors_is_marked_like_them():
    assert Run(steady([*range(50), *range(51, 60)], stat=0x4000), lag=5).altered == {50: 0x4200}


@pytest.mark.parametrize("option", ["channels", "pass_through", "leave_empty"])
def test_a_named_channel_may_go_after_the_first_configuration(option, caplog):
    named, text = {option: ("S1:f",)}, io.StringIO()
    empty = named.pop("leave_empty", ())
    relay = partial(Relay, partial(Stream, lag=2), ReadOptions(**named), [Table(text.write)], leave_empty=empty)
    two, one = (Layout(Config.parse(Frame.parse(config(forms)))) for forms in ([15, 15], [15]))
    with pytest.raises(InputError, match="S1:f"):
        relay().take([one], 0)
    (running := relay()).take([two, one, *(Frame.parse(data(k)) for k in range(3))], 0)
    running.finish()
    assert "'S1:f' names no channel" in caplog.text
    last = text.getvalue().splitlines()[-1].split(",")
    np.testing.assert_allclose(np.array(last[2:9], float), readings(2), rtol=1e-6)


def test_a_source_faster_than_its_configuration_is_warned_of(caplog):
    timing = Timing(Config.parse(Frame.parse(config(rate=RATE // 2))), Counter())
    for time, frame in steady(range(60)):
        list(timing.arrive(Frame.parse(frame), time))
    assert caplog.text.count("do not fit the configured rate of 25/s") == 1
