"""The accuracy gate: on seeded simulated grids, nothing that the README claims may get about 15% worse."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from banasdr import simulate
from banasdr.inference.dynamics import engine, fitted
from banasdr.prepare.screen import veto
from benchmarks import fit_constants, real_events, screen, trials

SLACK = 1.15
MEASURED = {
    "cells": (0.568, 3.63),
    "frames": (0.487, 2.98),
    "blackout": (0.113, 0.84),
    "outage": (0.043, 0.18),
    "alternate": (0.702, 4.47),
    "half rate": (0.703, 4.39),
    "ended": (0.041, 0.0947),
    "long outage": (0.038, 0.134),
    "onset": (0.250, 5.19),
}
"""The error and the interval's score, over a straight line's."""
MISSES = 0.070
"""The share of true values outside the 90% interval."""
FOUND, FALSE_CORRECTIONS = 0.838, 0


@pytest.fixture(scope="module")
def windows():
    return trials.windows()


def failures(windows):
    rows = trials.run(windows, range(2))
    figures = np.exp(rows.groupby("loss")[["error", "interval"]].mean())
    worse = (~(figures < SLACK * pd.DataFrame(MEASURED, figures.columns).T.loc[figures.index])).stack()
    misses = 1 - rows.coverage[rows.loss != "onset"].mean()
    print(figures, misses)
    return [" ".join(name) for name in worse.index[worse]] + ([] if misses < SLACK * MISSES else ["coverage"])


def corrections():
    """The share of bad readings found, and the good ones replaced: beside faults in a trip, and in real events."""
    trip, calm = simulate.grid(21, 3), simulate.grid(30, 3, events=())
    verdicts = [(real_events.judged_bad(data, 30), bad) for data, bad in screen.faults(trip, seed=0)]
    events = (real_events.lightning_fault, real_events.pantograph_bounce, real_events.dead_phase)
    altered = sum(real_events.judged_bad(*case).sum() for each in events for case in real_events.cases(each, calm, 1))
    found = np.mean([judged[bad].mean() for judged, bad in verdicts])
    return found, altered + sum(judged[~bad].sum() for judged, bad in verdicts)


def test_fills_and_intervals(windows):
    assert failures(windows) == []


def test_corrections():
    found, false = corrections()
    assert 1 - found <= SLACK * (1 - FOUND)
    assert false <= SLACK * FALSE_CORRECTIONS


@pytest.mark.slow
def test_the_gate_fails_a_model_that_has_lost_its_ties(windows, monkeypatch):
    for view in ("MODES", "LINKS", "BACKWARDS", "SLOW"):
        monkeypatch.setattr(fitted, view, replace(getattr(fitted, view), shared_blocks=2, cross_level=1e-9))
    monkeypatch.setattr(engine, "find_ties", lambda _: [])
    assert "long outage error" in failures(windows)


@pytest.mark.slow
def test_the_gate_fails_intervals_that_are_a_fifth_too_narrow(windows, monkeypatch):
    monkeypatch.setattr(fitted, "OVERALL", fitted.OVERALL * 0.8**2)
    assert "coverage" in failures(windows)


def test_the_gate_fails_a_screen_with_no_veto(monkeypatch):
    findings = veto.Veto.findings
    monkeypatch.setattr(veto.Veto, "findings", lambda self: tuple(each | True for each in findings(self)))
    assert corrections()[1] > SLACK * FALSE_CORRECTIONS


@pytest.mark.slow
def test_fitting_moves_a_spoilt_constant_back(windows, monkeypatch):
    usual = fitted.OVERALL
    monkeypatch.setattr(fitted, "OVERALL", 9 * usual)
    assert fit_constants.fit(windows[:1], ["OVERALL"], rounds=3)["OVERALL"] < 0.6 * 9 * usual
