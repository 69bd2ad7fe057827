"""AR, MA and ARMA models of one series."""
