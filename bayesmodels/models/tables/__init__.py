"""Tables of counts: log-linear models, and exact tests of two-way tables."""
