"""Repair live data, frame by frame."""

from banasdr.stream.live import Frames, Stream

__all__ = ["Frames", "Stream"]
