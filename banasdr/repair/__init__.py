"""From screened readings to repaired ones: settings, windows, fits, flags, workers, draws and validation."""
