"""Generalised linear models: normal, binomial, Poisson and negative binomial."""
