"""Types of arrays that name their axes. Time runs down the rows, and NaN is a missing value."""

from typing import Annotated, TypeAlias

import numpy as np

Values: TypeAlias = Annotated[np.ndarray, "float", "time channel"]
Mask: TypeAlias = Annotated[np.ndarray, "bool", "time channel"]
Codes: TypeAlias = Annotated[np.ndarray, "uint8", "time channel"]
"""Each a `flags.Flag` or a `flags.Reason`."""
Trajectories: TypeAlias = Annotated[np.ndarray, "float", "draw time channel"]
PerChannel: TypeAlias = Annotated[np.ndarray, "channel"]
PerFrame: TypeAlias = Annotated[np.ndarray, "time"]
PerCell: TypeAlias = Annotated[np.ndarray, "cell"]
"""Some cells, in the order of `values[mask]`."""
