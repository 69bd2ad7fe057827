"""Saved results: one netCDF file each, which holds data and never code."""
