import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests compile the same small programs, so the workers share what JAX has compiled.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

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
