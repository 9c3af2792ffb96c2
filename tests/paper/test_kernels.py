import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as reference

from banasdr.models import kernels
from banasdr.models.hankel import hankel, hankel_adjoint, hankel_inverse

rng = np.random.default_rng(0)
COLUMNS, ATOMS, COEFFICIENTS = rng.normal(size=(7, 4)), rng.normal(size=(3, 4)), rng.normal(size=(7, 3))


@pytest.mark.parametrize(("frames", "channels", "window"), [(9, 2, 4), (5, 1, 5), (6, 3, 1), (7, 2, 6)])
def test_hankel_its_adjoint_and_its_inverse(frames, channels, window):
    y = rng.normal(size=(frames, channels))
    x = hankel(y, window)
    np.testing.assert_array_equal(x, [y[q : q + window].ravel() for q in range(frames - window + 1)])
    other = rng.normal(size=x.shape)
    assert np.sum(x * other) == pytest.approx(np.sum(y * hankel_adjoint(other, window)))
    np.testing.assert_allclose(hankel_inverse(x, window), y)


def test_operators_import_without_jax():
    script = "import sys, banasdr.models.kernels; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gaussian", reference.RBF(2.0)),
        ("matern", reference.Matern(2.0, nu=2.5)),
        ("rational-quadratic", reference.RationalQuadratic(2.0)),
        ("linear", reference.DotProduct(0.0) * 0.25),
        ("polynomial", (reference.DotProduct(8**0.5) * 0.125) ** 2),
    ],
)
def test_kernels_match_scikit_learn(name, expected):
    np.testing.assert_allclose(kernels.KERNELS[name](COLUMNS, ATOMS, 4.0), expected(COLUMNS, ATOMS), atol=1e-10)


def test_expected_kernel_matches_sampling():
    variance = rng.uniform(0.1, 1, COLUMNS.shape)
    a = rng.normal(COLUMNS, np.sqrt(variance), (40_000, *COLUMNS.shape))
    b = rng.normal(ATOMS, np.sqrt(0.3), (40_000, *ATOMS.shape))
    expected = kernels.expected_gaussian(COLUMNS, variance, ATOMS, 0.3, 4.0)
    np.testing.assert_allclose(expected, kernels.gaussian(a, b, 4.0).mean(0), atol=0.005)


def test_linear_factor_is_a_low_rank_residual():
    factor = kernels.kernel_factor(COLUMNS, ATOMS, COEFFICIENTS, 1.0, 3.0, kernels.linear)
    np.testing.assert_allclose(factor, -1.5 * ((COLUMNS - COEFFICIENTS @ ATOMS) ** 2).sum(1))


def test_collapsed_factor_is_the_factor_at_the_best_coefficients():
    best = kernels.gaussian(COLUMNS, ATOMS, 4.0) @ np.linalg.inv(kernels.gaussian(ATOMS, ATOMS, 4.0) + 0.1 * np.eye(3))
    expected = kernels.kernel_factor(COLUMNS, ATOMS, best, 4.0, 3.0) - 0.3 / 2 * (best**2).sum(1)
    np.testing.assert_allclose(kernels.collapsed_factor(COLUMNS, ATOMS, 4.0, 3.0, 0.1), expected)


def test_written_gradient_matches_jax():
    with jax.enable_x64(True):
        total = jax.value_and_grad(lambda x, u: kernels.collapsed_factor(x, u, 4.0, 3.0, 0.1).sum())
        expected = jax.jit(total)(jnp.asarray(COLUMNS), jnp.asarray(ATOMS))
    written = kernels.collapsed_factor_and_gradient(COLUMNS, ATOMS, 4.0, 3.0, 0.1)
    for ours, theirs in zip(written, expected, strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs))
