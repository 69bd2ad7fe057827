"""Markov chains, observed and hidden."""
