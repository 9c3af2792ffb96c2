"""Things that a grid or a test bench really does, edited into a healthy recording. None of them may be corrected.

    python -m benchmarks.real_events [RECORDING] [--seeds 5] [--stream LAG]

They were written apart from the screen's prior. Each is tried at random moments and several rates, on all channels,
on one PMU and on its magnitudes, with and without gaps. With no recording, the background is a simulated grid.
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.flags import CLEARLY_BAD
from banasdr.naming import describe
from banasdr.prepare.screen import screen

FRAMES, RATES = 700, (10, 25, 30, 60, 120)


class Scene:
    """The channels of one PMU to edit, `own`, and of its neighbour; and the frames since the event began."""

    def __init__(self, background, rate, rng):
        self.rate, self.rng, first = rate, rng, rng.integers(len(background) - FRAMES)
        self.data = background.iloc[first : first + FRAMES].reset_index(drop=True)
        self.own, self.other = rng.choice(self.data.columns.str.split(":").str[0].unique(), 2, replace=False)
        self.time = np.arange(FRAMES) - rng.integers(FRAMES)

    def during(self, frames, start=0):
        return (self.time >= start) & (self.time < start + frames)

    def seconds(self, low, high):
        """A length in frames, of at least three."""
        return max(round(self.rng.uniform(low, high) * self.rate), 3)

    def fading(self, frames):
        return (self.time >= 0) * np.exp(-self.time.clip(0) / frames)

    def ramp(self, frames):
        return (self.time / frames).clip(0, 1)

    def move(self, shape, pmu=None, **sizes):
        """Magnitudes change by a share, and the rest by an amount. The frequency follows the voltage's angle."""
        for quantity, size in sizes.items():
            name, change = f"{pmu or self.own}:{quantity}", size * shape
            self.data[name] = self.data[name] * (1 + change) if quantity in ("vm", "im") else self.data[name] + change
        if "va" in sizes:
            self.data[f"{pmu or self.own}:f"] += np.diff(sizes["va"] * shape, prepend=0) * self.rate / 360

    def write(self, rows, **values):
        for quantity, value in values.items():
            self.data[f"{self.own}:{quantity}"] = np.where(rows, value, self.data[f"{self.own}:{quantity}"])

    def hum(self, quantity, share):
        return (
            abs(self.rng.normal(1, self.rng.choice([0.03, 0.5]), FRAMES)) * share * self.data[f"{self.own}:{quantity}"]
        )

    def spin(self):
        return self.rng.uniform(-180, 180, FRAMES)


def capacitor_bank(s):
    s.move(s.during(s.seconds(0.3, 20)) + 0.6 * s.fading(0.7), vm=0.02, im=-0.05, ia=8)


def tap_changes(s):
    s.move((s.time // s.seconds(0.5, 5) + 1).clip(0, 5), vm=0.00625)


def tap_hunting(s):
    s.move(s.time.clip(0) // s.seconds(0.3, 3) % 2, vm=0.0125)


def transformer_inrush(s):
    s.move(s.fading(s.seconds(0.05, 2)), im=s.rng.uniform(2, 10), ia=-60, vm=-0.04)


def inrush_on_the_current_alone(s):
    s.move(s.fading(s.seconds(0.1, 1)), im=s.rng.uniform(1, 8))


def motor_start(s):
    s.move(s.during(s.seconds(0.3, 3)) + 0.5 * s.fading(1), im=4, ia=-45, vm=-0.06)


def island(s):
    slip = 360 * s.rng.uniform(-1, 1) / s.rate * s.time.clip(0, s.seconds(2, 8))
    s.move(slip, va=1, ia=1)
    s.move(s.time >= 0, vm=-0.03, im=-0.4)


def dead_phase(s):
    dead = s.during(s.seconds(0.4, 30))
    s.write(dead, vm=s.hum("vm", 0.08), im=s.hum("im", 1e-3), ia=s.spin())


def plant_at_dawn(s):
    s.write(s.time < 0, im=0.0, ia=0.0)
    s.move(s.ramp(300) - 1, im=1)


def inverter_wakes_and_sleeps(s):
    asleep = ~(s.during(s.seconds(0.2, 1)) | s.during(s.seconds(0.2, 1), 150) | (s.time > 300))
    s.write(asleep, im=s.hum("im", 1e-3) * s.rng.integers(2), ia=s.spin())


def magnitude_step_test(s):
    s.move(s.during(s.seconds(0.1, 5)), vm=s.rng.choice([-0.1, 0.1]))


def phase_step_test(s):
    s.move(s.during(s.seconds(0.2, 5)), va=10, ia=10)
    s.data = s.data.filter(regex=f"^{s.own}:")  # a bench has one PMU


def frequency_ramp_test(s):
    s.move(180 * (s.time.clip(0, s.seconds(1, 4)) / s.rate) ** 2, va=1, ia=1)


def modulation_test(s):
    s.move(s.during(200) * np.sin(2 * np.pi * min(s.rng.uniform(0.1, 5), s.rate / 5) * s.time / s.rate), vm=0.1, va=5)


def arc_furnace(s):
    rough = s.during(s.seconds(1, 10)) * (1 + 0.4 * s.rng.standard_normal(FRAMES))
    s.move(rough, im=1.5, vm=-0.02, ia=-10)


def welder(s):
    s.move((s.time >= 0) * (s.time % s.rng.integers(15, 60) < s.rng.integers(3, 8)), im=0.8, vm=-0.01, ia=-15)


def reclosing_sequence(s):
    length, dead = s.seconds(0.05, 0.12), s.seconds(0.3, 1)
    for shot in range(3):
        start = shot * (length + dead)
        s.move(s.during(length, start), vm=-0.5, im=8, va=-6, ia=-60)
        s.move(s.during(length, start), s.other, vm=-0.15, im=1)
        s.write(s.during(dead, start + length), im=0.0, ia=0.0)


def lightning_fault(s):
    fault = s.during(max(round(0.04 * s.rate), 1))
    s.move(fault, vm=-0.3, im=3, va=-4, ia=-40)
    s.move(fault, s.other, vm=-0.1, im=0.5)


def evolving_fault(s):
    length = s.seconds(0.08, 0.3)
    s.move(0.4 * s.during(length) + s.during(length, length) * (1 + 0.1 * s.rng.standard_normal(FRAMES)), vm=-0.6, im=9)


def subsynchronous_oscillation(s):
    phase = 2 * np.pi * s.rng.uniform(8, 45) * s.time / s.rate
    growing = s.ramp(60) * s.during(s.rng.integers(60, 300))
    s.move(growing * np.sin(phase), im=0.3, va=0.3)
    s.move(growing * np.cos(phase), vm=0.02, ia=12)


def commutation_failure(s):
    s.move(s.during(3) - 0.8 * s.during(s.seconds(0.1, 0.3), 3), im=1, vm=-0.15, ia=30)


def load_shedding(s):
    s.move((s.time // s.seconds(0.2, 0.6) + 1).clip(0, 3), im=-0.2, vm=0.01, va=1, ia=1)


def voltage_collapse(s):
    length = s.seconds(0.5, 6)
    s.move(s.ramp(length) ** 3, vm=-0.6, im=0.8)
    s.write(s.time >= length, vm=0.0, va=0.0, im=0.0, ia=0.0, f=0.0)


def black_start(s):
    s.write(s.time < 0, vm=0.0, va=0.0, im=0.0, ia=0.0, f=0.0)
    s.move(s.ramp(s.rng.choice([1, 100])) - 1, vm=1, im=1)


def energised_on_to_a_fault(s):
    dead = ~s.during(s.seconds(0.06, 0.2))
    s.write(dead, vm=s.hum("vm", 1e-3), im=s.hum("im", 1e-3), va=s.spin(), ia=s.spin())


def current_limit(s):
    current = s.data[f"{s.own}:im"]
    s.write(s.time >= 0, im=current.clip(upper=current.quantile(0.6)))


def ferroresonance(s):
    s.move(s.during(s.seconds(1, 5)) * (1 + 0.5 * s.rng.uniform(-1, 1, FRAMES)), vm=0.4, va=8)


def pantograph_bounce(s):
    s.move(s.rng.random(FRAMES) < 0.02, im=-0.6, vm=0.004)


def rectifier_waveform(s):
    wave = np.sin(2 * np.pi * s.time / s.rng.uniform(15.9, 16.1))
    s.write(True, im=3000 * np.sign(wave) * (abs(wave) - 0.97).clip(0) + s.rng.normal(0, 0.1, FRAMES))


def transfer_to_a_longer_feeder(s):
    s.move(s.during(s.seconds(0.5, 5)), va=-4, ia=-4, vm=-0.01, im=0.01)


def flow_that_reverses(s):
    current = 0.5 + s.rng.normal(0, 0.2, FRAMES) + 0.03j * s.rng.standard_normal(FRAMES)
    s.write(s.time >= 0, im=abs(current), ia=s.data[f"{s.own}:va"] + np.angle(current, deg=True))


EVENTS = (
    *(capacitor_bank, tap_changes, tap_hunting, transformer_inrush, inrush_on_the_current_alone, motor_start, island),
    *(dead_phase, plant_at_dawn, inverter_wakes_and_sleeps, magnitude_step_test, phase_step_test, frequency_ramp_test),
    *(modulation_test, arc_furnace, welder, reclosing_sequence, lightning_fault, evolving_fault, commutation_failure),
    *(subsynchronous_oscillation, load_shedding, voltage_collapse, black_start, energised_on_to_a_fault),
    *(current_limit, ferroresonance, pantograph_bounce, transfer_to_a_longer_feeder, flow_that_reverses),
    rectifier_waveform,
)


def cases(event, background, seed):
    """Tables that show the event, each with its rate."""
    rng = np.random.default_rng([seed, EVENTS.index(event)])
    for rate in RATES:
        event(scene := Scene(background, rate, rng))
        angles = scene.data.filter(regex=":.a$").columns
        scene.data[angles] = (scene.data[angles] + 180) % 360 - 180
        data = scene.data.filter(regex=rng.choice([".", ".", f"^{scene.own}:", f"^{scene.own}:.m"]))
        for lost in (np.zeros(data.shape, bool), rng.random((FRAMES, rng.choice([1, data.shape[1]]))) < 0.2):
            yield data.mask(np.broadcast_to(lost, data.shape)), rate


def judged_bad(data, rate, lag=None):
    if lag is None:
        return screen(data.to_numpy(), describe(list(data.columns)), rate).probability >= CLEARLY_BAD
    stream = banasdr.Stream(data.columns, rate, lag)
    return np.vstack([stream.push(data).bad_probability, stream.flush().bad_probability]) >= CLEARLY_BAD


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", help="a CSV of time and PMUs with vm, va, im, ia and f, as in Bus1:vm")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--stream", type=int, metavar="LAG")
    args = parser.parse_args()
    background = pd.read_csv(args.recording, index_col=0) if args.recording else simulate.grid(120, 3, events=())
    tried, altered, cells = Counter(), Counter(), Counter()
    for event in EVENTS:
        for seed in range(args.seeds):
            for data, rate in cases(event, background, seed):
                count = int(judged_bad(data, rate, args.stream).sum())
                for counter, amount in ((tried, 1), (altered, count > 0), (cells, count)):
                    counter[event.__name__] += amount
    table = pd.DataFrame({"tried": tried, "altered": altered, "readings judged bad": cells})
    print(pd.concat([table, table.sum().to_frame("all").T]).to_string())


if __name__ == "__main__":
    main()
