"""Normal linear regression under conjugate priors and mixtures of g-priors."""
