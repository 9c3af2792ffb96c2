"""Repair live data, frame by frame."""

from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream

__all__ = ["Frames", "Stream"]
