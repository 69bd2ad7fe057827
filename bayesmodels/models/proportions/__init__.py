"""Binomial proportions, in one group or several."""
