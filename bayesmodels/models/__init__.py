"""The family protocols, and one module or package for each family."""
