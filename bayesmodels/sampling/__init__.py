"""Samplers and estimators that serve any PyMC model."""
