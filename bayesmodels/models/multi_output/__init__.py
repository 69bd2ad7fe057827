"""Systems of regressions whose errors are correlated within a row."""
