"""The mean of a normal sample, and the difference between two."""
