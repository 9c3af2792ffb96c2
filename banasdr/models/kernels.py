"""Kernels and the kernel factor (14), for NumPy and JAX arrays.

A kernel maps a (..., n, d), b (..., k, d) and a width c to (..., n, k). The rows of `columns` are Hankel columns x,
those of `atoms` are the dictionary's u, and those of `coefficients` are v.
"""

from collections.abc import Callable

from banasdr.models.hankel import Array, hankel

Kernel = Callable[[Array, Array, Array], Array]


def squared_distance(a: Array, b: Array) -> Array:
    xp = a.__array_namespace__()
    return xp.maximum((a * a).sum(-1)[..., :, None] + (b * b).sum(-1)[..., None, :] - 2 * a @ b.mT, 0.0)


def gaussian(a: Array, b: Array, width: Array) -> Array:
    """exp(-|a - b|² / 2c), as in (11)."""
    return a.__array_namespace__().exp(-squared_distance(a, b) / (2 * width))


def matern(a: Array, b: Array, width: Array) -> Array:
    """(1 + r + r²/3) exp(-r) with r² = 5 |a - b|² / c: the Matérn kernel of order 5/2."""
    xp = a.__array_namespace__()
    r = xp.sqrt(5 * squared_distance(a, b) / width + 1e-12)  # the root has no gradient at zero
    return (1 + r + r * r / 3) * xp.exp(-r)


def rational_quadratic(a: Array, b: Array, width: Array) -> Array:
    """1 / (1 + |a - b|² / 2c)."""
    return 1 / (1 + squared_distance(a, b) / (2 * width))


def linear(a: Array, b: Array, width: Array) -> Array:
    """a·b / c, with which the model is a low-rank Hankel model."""
    return a @ b.mT / width


def polynomial(a: Array, b: Array, width: Array) -> Array:
    """(1 + a·b / 2c)²."""
    return (1 + linear(a, b, width) / 2) ** 2


KERNELS: dict[str, Kernel] = {
    "gaussian": gaussian,
    "matern": matern,
    "rational-quadratic": rational_quadratic,
    "polynomial": polynomial,
    "linear": linear,
}


def expected_gaussian(a: Array, a_variance: Array, b: Array, b_variance: Array, width: Array, window: int = 1) -> Array:
    """E k(x, b) = ∏ √(c / s) exp(-(x - b)² / 2s) over coordinates, where s = c + var x + var b.

    The x are the Hankel columns of a, so the rows of a itself by default. `a_variance` is a scalar or one per entry
    of a. `b_variance` is a scalar, which keeps this to matrix products.
    """
    xp = a.__array_namespace__()
    precision = xp.broadcast_to(1 / (width + a_variance + b_variance), a.shape)
    own = hankel((xp.log(width * precision) - precision * a * a).sum(-1, keepdims=True), window).sum(-1)
    cross = hankel(precision * a, window) @ b.T - hankel(precision, window) @ (b * b / 2).T
    return xp.exp(own[:, None] / 2 + cross)


def lifted_misfit(own: Array, cross: Array, gram: Array, coefficients: Array) -> Array:
    """|Φ(x) - Φ(U) v|² = k(x, x) - 2 vᵀk(U, x) + vᵀK(U, U) v for each column, from the three kernel terms."""
    return own + ((coefficients @ gram - 2 * cross) * coefficients).sum(-1)


def kernel_factor(
    columns: Array, atoms: Array, coefficients: Array, width: Array, weight: Array, kernel: Kernel = gaussian
) -> Array:
    """The log of (14) for each column: -γε/2 |Φ(x) - Φ(U) v|², where `weight` is γε."""
    own = kernel(columns[:, None], columns[:, None], width)[:, 0, 0]
    return -weight / 2 * lifted_misfit(own, kernel(columns, atoms, width), kernel(atoms, atoms, width), coefficients)


def collapsed_factor(
    columns: Array,
    atoms: Array,
    width: Array,
    weight: Array,
    ridge: Array = 1e-6,
    kernel: Kernel = gaussian,
    kept: Array = True,
) -> Array:
    """The factor with V integrated out: -γε/2 (k(x, x) - kᵀ(K + ridge I)⁻¹k) for each column, over the `kept` atoms.

    `ridge` is γv / γε. The integral also leaves `collapsed_volume`, which depends on the atoms alone.
    """
    own = kernel(columns[:, None], columns[:, None], width)[:, 0, 0]
    return -weight / 2 * (own - _collapse(columns, atoms, width, ridge, kernel, kept).sum(-1))


def collapsed_volume(atoms: Array, width: Array, ridge: Array, kernel: Kernel, kept: Array) -> Array:
    """-½ log |I + K / ridge|"""
    xp = atoms.__array_namespace__()
    return -xp.linalg.slogdet(kernel(atoms, atoms, width) * xp.outer(kept, kept) / ridge + xp.eye(len(atoms)))[1] / 2


def collapsed_factor_and_gradient(
    columns: Array, atoms: Array, width: Array, weight: Array, ridge: Array = 1e-6
) -> tuple[Array, Array]:
    """The Gaussian `collapsed_factor`, summed, and its gradient in the columns. It needs no JAX."""
    pull = _collapse(columns, atoms, width, ridge)
    return -weight / 2 * (len(columns) - pull.sum()), weight / width * (pull @ atoms - pull.sum(1)[:, None] * columns)


def _collapse(
    columns: Array, atoms: Array, width: Array, ridge: Array, kernel: Kernel = gaussian, kept: Array = True
) -> Array:
    """vₖ k(x, uₖ) for each column and atom, at the best coefficients."""
    xp = columns.__array_namespace__()
    cross, gram = kernel(columns, atoms, width) * kept, (kernel(atoms, atoms, width) * kept).T * kept
    return xp.linalg.solve(gram + ridge * xp.eye(len(atoms)), cross.T).T * cross
