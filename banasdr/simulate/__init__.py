"""Recordings whose truth is known, and ways to damage them."""

from banasdr.simulate.corruption import damage, pattern, typical_damage
from banasdr.simulate.signals import paper_signal
from banasdr.simulate.swing import Event, grid, grid_modes

__all__ = ["Event", "damage", "grid", "grid_modes", "paper_signal", "pattern", "typical_damage"]
