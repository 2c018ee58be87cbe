"""Choosing what to measure: sweeps and the tuner."""
