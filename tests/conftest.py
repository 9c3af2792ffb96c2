import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest


def pytest_xdist_setupnodes():
    """ArviZ writes a file on its first import of the day, and workers that do so at once trip over each other."""
    import arviz  # noqa: F401


@pytest.fixture(scope="session")
def shared():
    """Real recordings and exports. Their licences keep them out of the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real recordings in ../shared")
    return folder
