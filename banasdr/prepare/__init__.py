"""From raw readings to what an engine can fit, and back."""
