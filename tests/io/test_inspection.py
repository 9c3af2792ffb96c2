import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from banasdr import io
from banasdr.diagnostics import inspection
from banasdr.flags import CLEARLY_BAD
from banasdr.prepare.screen import CONTEXT, screen


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng, frames = np.random.default_rng(0), 5 * CONTEXT
    values = 200 + np.sin(np.arange(frames) / 40)[:, None] + rng.normal(0, 0.01, (frames, 3))
    values[rng.random(values.shape) < 0.01] = np.nan
    values[4 * CONTEXT - 50 : 4 * CONTEXT + 70, :2] = values[-30:, 2] = values[:20] = np.nan
    values[[500, 4 * CONTEXT], 2] = 900
    path = tmp_path_factory.mktemp("inspection") / "in.csv"
    pd.DataFrame(values, pd.Index(np.arange(frames) / 30, name="t"), ["A:vm", "B:vm", "C:vm"]).round(4).to_csv(path)
    return path


def test_blocks_count_what_the_whole_shows(path, monkeypatch):
    monkeypatch.setattr(io.export, "BLOCK_CELLS", 1)
    export = io.open_export(path)
    report = json.loads(json.dumps(inspection.inspect(export).to_dict()))
    lost, bad = np.isnan(export.values), screen(export.values, export.channels, 30).probability >= CLEARLY_BAD
    assert (report["rate"], report["frames"], report["missing"]) == (30, 5 * CONTEXT, lost.sum())
    assert report["suspect"] == bad.sum() >= 2
    longest = [max(len(list(run)) for gap, run in itertools.groupby(column) if gap) for column in lost.T]
    assert [channel["longest_gap"] for channel in report["channels"]] == longest
    gaps = [(gap["frame"], gap["frames"], gap["channels"]) for gap in report["gaps"][:3]]
    assert gaps == [(4 * CONTEXT - 50, 120, ["A:vm", "B:vm"]), (8970, 30, ["C:vm"]), (0, 20, ["A:vm", "B:vm", "C:vm"])]


def test_the_text_needs_no_heavy_library(path):
    code = (
        "import sys; from banasdr import io; from banasdr.diagnostics import inspection;"
        "print(inspection.inspect(io.open_export(sys.argv[1])).to_text());"
        "assert not {'xarray', 'scipy', 'jax'} & set(sys.modules)"
    )
    text = subprocess.run([sys.executable, "-c", code, path], check=True, capture_output=True, text=True).stdout
    assert "3 channels, 9,000 frames at 30/s" in text
    assert "A:vm and 1 more" in text
