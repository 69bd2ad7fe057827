"""Walks over a set of models."""
