"""How good a repair or a recording is: scores, checks, comparisons, rank curves, modes and inspection."""

import lazy_loader

# Names load on first use, so that `banasdr inspect` imports neither pandas nor SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
