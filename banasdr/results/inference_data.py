"""A result as ArviZ data. The tree is built by hand, as no constructor of ArviZ works on both of its lines."""

import numpy as np
import xarray as xr

from banasdr import __version__
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD
from banasdr.prepare.form import InputForm
from banasdr.prepare.timeline import Span, naive
from banasdr.repair.cells import RepairedCells
from banasdr.repair.draws import check_draws, draw_cells
from banasdr.repair.whole import WholeRepair
from banasdr.series.angles import periods, shortest

DENSE_CELLS = 50_000
"""A recording of more cells than this is cut down to its damage."""


def to_inference_data(
    repair: WholeRepair, form: InputForm, draws: int, span: Span | None, seed: int | None
) -> xr.DataTree:
    import arviz

    tree = to_tree(repair, form, draws, span, seed)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def to_tree(repair: WholeRepair, form: InputForm, count: int, span: Span | None, seed: int | None) -> xr.DataTree:
    frames, channels = form.timeline.frames_in(span), repair.settings.channels
    cells = repair.cells.rows(frames)
    dense = span is not None or cells.flags.size <= DENSE_CELLS
    if dense:
        cells = repair.complete(frames).rows(frames)
    wanted = ~np.isnan(cells.mean) & (dense or _around_damage(cells))
    if not wanted.any():
        raise InputError("there is no repaired cell to export: name a span of time")
    check_draws(count, 3 * (wanted.size if dense else int(wanted.sum())))

    row, column = np.nonzero(wanted)
    signal, readings = np.empty((2, count, len(row)))
    noise, order = np.empty(len(row)), np.flatnonzero(wanted)
    for part in draw_cells(repair, wanted, frames, count, seed):
        at = np.searchsorted(order, (part.frame - frames.start) * len(channels) + part.channel)
        signal[:, at], readings[:, at], noise[at] = part.signal, part.readings, part.noise
    # An angle is given on the same turn as its draws, so that the two can be compared.
    mean, observed = cells.mean[wanted], cells.segment.values[wanted]
    observed = observed + np.round(shortest(observed - mean, periods(channels)[column]) - (observed - mean), 9)
    good = ~np.isnan(observed) & (cells.bad_probability[wanted] < CLEARLY_BAD)
    rng = np.random.default_rng(repair.settings.seed if seed is None else seed)
    readings[:, good] = signal[:, good] + noise[good] * rng.standard_normal((count, good.sum()))
    scored = good & (noise > 0)
    misfit = (observed[scored] - signal[:, scored]) / noise[scored]
    log_likelihood = -0.5 * misfit**2 - np.log(noise[scored] * np.sqrt(2 * np.pi))

    time, zone = naive(form.labels(frames))
    names = np.array([channel.name for channel in channels], object)

    def dataset(name: str, values: np.ndarray, keep: np.ndarray | None = None) -> xr.Dataset:
        lead = {"chain": [0], "draw": np.arange(count)} if values.ndim == 2 else {}
        values = values[None] if lead else values
        if dense and keep is None:
            grid = np.full((*values.shape[:-1], *wanted.shape), np.nan)
            grid[..., row, column] = values
            known = wanted.any(axis=1)
            coords = {**lead, "time": time[known], "channel": names}
            return xr.Dataset({name: (tuple(coords), grid[..., known, :])}, coords)
        pick = np.arange(len(row)) if keep is None else np.flatnonzero(keep)
        labels = {"cell": pick, "time": ("cell", time[row[pick]]), "channel": ("cell", names[column[pick]])}
        return xr.Dataset({name: ((*lead, "cell"), values)}, {**lead, **labels})

    groups = {
        "posterior": dataset("signal", signal),
        "posterior_predictive": dataset("reading", readings),
        "observed_data": dataset("reading", np.where(good, observed, np.nan)),
        "log_likelihood": dataset("reading", log_likelihood, scored),
        "constant_data": dataset("flag", cells.flags[wanted]),
    }
    attrs = {"inference_library": "banasdr", "inference_library_version": __version__, "time_zone": zone}
    return xr.DataTree.from_dict({name: group.assign_attrs(attrs) for name, group in groups.items()})


def _around_damage(cells: RepairedCells) -> np.ndarray:
    replaced = cells.replaced()
    near = replaced.copy()
    near[1:] |= replaced[:-1]
    near[:-1] |= replaced[1:]
    return near
