"""A stream between a PMU and a PDC: `client`, `timing`, `relay`, and then `server` or `outputs`."""
