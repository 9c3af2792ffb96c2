"""Everything that a reader may copy from the README and the docs runs. A page's blocks share their names."""

import re
import shutil
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("event", "day", "north", "south"):
        shutil.copy(ROOT / "examples" / "event.csv", tmp_path / f"{name}.csv")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    names = {"__name__": "__main__"}
    for number, block in enumerate(BLOCKS[page], 1):
        exec(compile(block, f"{page}, block {number}", "exec"), names)
