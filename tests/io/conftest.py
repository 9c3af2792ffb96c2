import numpy as np
import pytest

from banasdr import io


@pytest.fixture
def save(tmp_path):
    """Write lines, or bytes, to a file and return its path."""

    def save(content, name="in.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else "".join(f"{line}\n" for line in content).encode())
        return path

    return save


@pytest.fixture
def fill(tmp_path):
    """Fill every gap of an export with one value, and return the path that it was written to."""

    def fill(export, value=1.25, name="out.csv"):
        io.write(export, np.full(export.values.shape, value), np.isnan(export.values), tmp_path / name)
        return tmp_path / name

    return fill
