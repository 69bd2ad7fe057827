"""Formulas, tables, samples and hypotheses, checked once at the door."""
