"""The default's posterior as a linear function of standard normals, in shapes that JAX can scan over."""

from typing import NamedTuple

from banasdr.models.hankel import Array


class Whitened(NamedTuple):
    """The lost cells are `mean`, plus `scale` times a banded Gaussian, plus `moves` times standard normals.

    That Gaussian's precision is L Lᵀ, and Lᵀ is cut into square blocks that are at least as wide as its band.
    """

    mean: Array
    """(time, channel), with the good readings as they are."""
    cells: Array
    """(row,): the cell of the flattened signal that each row moves. Rows that move none have a `scale` of zero."""
    scale: Array
    inverse: Array
    """(block, row, row): of each block on the diagonal of Lᵀ."""
    coupling: Array
    """(block, row, row): the block to its right."""
    moves: Array
    """(row, direction): errors that last."""

    @property
    def size(self) -> int:
        """How many standard normals make one signal."""
        return sum(self.moves.shape)
