"""Arrays in, arrays out: quadrature, conjugate updates, subset updates."""
