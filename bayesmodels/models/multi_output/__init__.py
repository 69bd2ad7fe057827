"""Regression of several outputs whose errors may be correlated."""
