"""A stream between a PMU and a PDC: `client`, `timing`, `conditioner`, and then `server` or `outputs`."""
