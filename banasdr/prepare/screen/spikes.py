"""Lone gross errors: a two-component mixture on leave-one-out residuals.

A good reading's residual is Student-t, with a scale and a tail that grow wherever its own channel or the others
are disturbed. A gross error is about as large as the channel's swing or larger, and strikes cells at random,
at a rate that is learnt from the window.
"""

from typing import NamedTuple

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.company import chance_of_company
from banasdr.prepare.screen.residuals import Predictor, Residuals
from banasdr.prepare.screen.window import CERTAIN, Layout, Signals, Verdicts

ROUNDS = 3
NEAR = np.r_[-6:0, 1:7]
"""The frames around a reading that set its local scale."""
BESIDE = slice(5, 7)
P = dict(knee=1.5, kn2=0.45, pw=4.0, small=1e-3, nu=12.0, nu0=3.5, loc=0.8, peer=0.4, rise=0.15, mix=0.25, co=1e-4, rate=1e-4, gam=0.6, crowd=0.5, cut=0.3, gain=1.0, eps=5e-4, epz=20., gap=0.04, nz=1.0, ev=9., ridge=0.01, sus=1.2, epl=1e-4)


class Unrest(NamedTuple):
    """How disturbed a cell's surroundings are, in units of noise."""

    own: np.ndarray
    """The good readings near it."""
    suspects: np.ndarray
    """The suspects near it, if they are too many to be errors."""
    others: np.ndarray
    """The other channels in its frame."""
    lasting: np.ndarray
    """Whether its excursion spills into the frames beside it, or may go on out of sight."""


def find_spikes(values: np.ndarray, smooth: np.ndarray, signals: Signals, layout: Layout, verdicts: Verdicts) -> None:
    """`smooth` is the moving median of `values`. Only readings well off it are examined."""
    seen = ~np.isnan(values)
    departure, swing = np.abs(values - smooth), _swing(smooth)
    least = np.where(seen.sum(axis=1) > 7, np.clip(0.5 * swing, 1.2, 5), np.inf)
    cells = np.flatnonzero((departure > least[:, None].astype(np.float32)) & ~verdicts.spared)
    if not cells.size:
        return
    channel, frame = np.divmod(cells, values.shape[1])
    suspect = departure.ravel()[cells] > np.clip(P["sus"] * swing[channel], 2.5, 30)
    good = seen.copy()
    good.ravel()[cells[suspect]] = False
    mixture = Mixture(Predictor(values, good, signals.quantum), cells, swing, layout)
    for _ in range(ROUNDS):
        odds = mixture.odds(suspect, seen.sum())
        if ((odds > P["cut"]) == suspect).all():
            break
        suspect = odds > P["cut"]
        good.ravel()[cells] = ~suspect
        mixture.predictor.exclude(good)
    odds = 1 / (1 / odds + mixture.event_odds)
    doubted = odds > 0.02
    probability = np.minimum(odds / (1 + odds), CERTAIN)
    verdicts.mark((channel[doubted], frame[doubted]), probability[doubted], Reason.SPIKE)


def _swing(smooth: np.ndarray) -> np.ndarray:
    """How far each channel strays from a straight line over some 600 frames, noise included."""
    coarse = smooth[:, ::3]
    pieces = max(round(coarse.shape[1] / 200), 1)
    coarse = coarse[:, : coarse.shape[1] // pieces * pieces].reshape(len(coarse), pieces, -1).astype(float)
    time = np.where(np.isnan(coarse), np.nan, np.arange(coarse.shape[-1]))
    time, coarse = (each - series.mean(each)[..., None] for each in (time, coarse))
    slope = series.mean(time * coarse) / np.maximum(series.mean(time * time), 1)
    return np.hypot(series.rms((coarse - slope[..., None] * time).reshape(len(coarse), -1)), 0.65)


class Mixture:
    def __init__(self, predictor, cells, swing, layout):
        self.predictor, self.cells, self.layout = predictor, cells, layout
        self.channel, self.frame = np.divmod(cells, predictor.good.shape[1])
        self.swing = swing[self.channel]
        self.rate = None

    def odds(self, suspect, readings):
        predictor, cells, layout, channel, frame, swing = self.predictor, self.cells, self.layout, self.channel, self.frame, self.swing
        width, frames = predictor.good.shape
        residual = predictor(cells)
        line_noise = predictor.line_noise[channel]
        size = np.zeros((width, frames), np.float32)
        size.ravel()[cells] = suspect * residual.line / line_noise
        unrest = np.abs(predictor.bend) / predictor.line_noise[:, None]
        around = frame[:, None] + NEAR
        inside = (around >= 0) & (around < frames)
        around = np.clip(cells[:, None] + NEAR, 0, size.size - 1)
        own = np.where(inside, unrest.ravel()[around], np.nan)
        own[~suspect, BESIDE] = np.nan
        local = series.rms(own)
        rivals = size.ravel()[around] * inside

        excess = np.sqrt(np.fmax(unrest - 2.5, 0))
        excess[:, 1:-1] = np.maximum(excess[:, 1:-1], 0.8 * np.maximum(excess[:, :-2], excess[:, 2:]))
        by_station, station = layout.per_station(excess), layout.station[channel]
        members, mine = np.bincount(layout.station)[station], excess.ravel()[cells]
        stir = np.maximum((by_station[station, frame] - mine) / np.maximum(members - 1, 1), (by_station.sum(axis=0)[frame] - mine) / max(width - 1, 1)) ** 2

        u = np.minimum(np.abs(residual.error), np.abs(residual.line) * 1.5) / swing
        company = np.bincount(frame[suspect], minlength=frames)[frame]
        sure = suspect & (company < 2 + 0.1 * width) & (local < 3) & (stir < 1) & (u > 1.2) & (np.abs(residual.error) > 5 * residual.noise * np.maximum(local, 1))
        sure &= (np.abs(rivals) > 0).sum(axis=1) < 3
        rate = P["rate"] + 1.3 * max(sure.sum() - 2, 0) / readings
        knee = np.clip(P["kn2"] * np.median(u[sure]), P["knee"], 3) if sure.sum() > 4 else P["knee"]
        crowd = np.sort(np.abs(rivals), axis=1)[:, -2 - int(rate > 0.001) - int(rate > 0.005) - int(rate > 0.04)]

        inflation = np.sqrt(np.maximum(1, (P["loc"] * local) ** 2 + 0.3) + (P["peer"] * stir) ** 2 + (P["crowd"] * crowd) ** 2)
        growth = np.minimum(residual.span ** P["gam"], np.maximum(swing / line_noise, 1))
        scale = np.hypot(P["nz"] * residual.noise * inflation * growth, P["mix"] * (residual.line - residual.error))
        scale = np.hypot(scale, P["rise"] * np.maximum(np.abs(residual.rise) - 3, 0))
        scale = np.hypot(scale, swing * np.minimum(P["gap"] * (residual.span - 1), 1))
        freedom = P["nu0"] + P["nu"] / inflation
        z = np.abs(residual.error) / scale + 1e-6
        density = 0.77 * z * (1 + z * z / freedom) ** (-(freedom + 1) / 2)
        density += (P["eps"] * stir / (stir + 2) + P["epl"] * (1 - 1 / inflation)) / (1 + (z / P["epz"]) ** 2)
        gross = (u / knee) ** P["pw"]
        weight = (gross + P["small"] * np.minimum(z / 10, 1) ** 4) / (1 + gross)
        odds = P["gain"] * rate * weight / (density + 1e-30) + 1e-30

        me = size.ravel()[cells]
        lasting = (np.abs(rivals[:, 4:8]) > 0.1 * np.abs(me)[:, None]).any(axis=1) | (np.fmax.reduce(own[:, BESIDE], axis=1) > 0.03 * np.abs(me) + 4) | residual.at_end
        luck = chance_of_company(np.sign(size), lasting, cells, layout, rate)
        same = (rivals * me[:, None] > 0.15 * me[:, None] ** 2) | ~inside
        plateau = (same[:, 4:7] & same[:, 5:8] & (inside[:, 4:7] | inside[:, 5:8])).any(axis=1)
        luck = np.where(plateau, np.minimum(luck, 5 * rate * rate), luck)
        self.event_odds = np.minimum(P["co"] / (luck + 1e-30), 2)
        globals()["DBG"] = dict(cells=cells, z=z, infl=inflation, local=local, stir=stir, crowd=crowd, luck=luck, w=weight, odds=odds, line=residual.line, err=residual.error, swing=swing, noise=residual.noise, scale=scale, span=residual.span, rate=rate)
        return 1 / (1 / odds + self.event_odds) if P.get("old") else odds
