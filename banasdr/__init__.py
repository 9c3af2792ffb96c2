"""Repair gaps and bad values in synchrophasor recordings, with calibrated uncertainty."""

import lazy_loader

__version__ = "0.2.0.dev0"

# Names load on first use: the command line must set BLAS threads before NumPy loads, and JAX takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
