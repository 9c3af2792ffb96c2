"""IEEE C37.118 (2005 and 2011) as bytes: `framing` cuts and seals frames, `config` is CFG-2, `data` the readings."""
