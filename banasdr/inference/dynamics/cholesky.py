"""The one factorisation that the solvers share. For small matrices, LAPACK's own calls are several times faster."""

import numpy as np
from scipy.linalg import lapack

from banasdr.errors import FitError


def inverse_cholesky(matrix: np.ndarray, ridge: float = 0.0, rounding: float = 0.0) -> np.ndarray:
    """L⁻¹, where L Lᵀ is the matrix with its diagonal raised by `ridge` and by `rounding` times itself."""
    matrix = np.array(matrix.T, order="F")
    if ridge or rounding:
        matrix.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + rounding) + ridge
    factor, failed = lapack.dpotrf(matrix, lower=True, clean=True, overwrite_a=True)
    if failed:
        raise FitError("a covariance matrix is not positive definite")
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0] if len(factor) else factor
