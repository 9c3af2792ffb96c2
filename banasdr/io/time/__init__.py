"""When each row was measured: stamps, the columns that hold them, time zones, and the grid of frames."""
