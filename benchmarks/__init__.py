"""Ratios against peers, measured side by side. Run them with ``make benchmark``."""
