"""NumPyro models and their parts, and the arithmetic that defines them. No fitting, no files."""

import lazy_loader

# Names load on first use, so that `hankel` and `kernels` can be imported without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
