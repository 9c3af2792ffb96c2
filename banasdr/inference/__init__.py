"""Engines: arrays in, a Posterior out."""
