"""Simulation-based calibration of every family and sampler."""
