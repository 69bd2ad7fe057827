"""Draws the README's figures: ``python docs/images/draw.py``."""

from pathlib import Path

import bayesmodels as bm

HERE = Path(__file__).parent
fit = bm.fit(bm.proportion(26, 100, prior=bm.Beta(4.8, 19.2)))
fit.plot(hypothesis="p = 0.2").savefig(HERE / "posterior.png", dpi=100)
selection = bm.select(bm.regression("log(y) ~ .", bm.datasets.load("uscrime")))
selection.plot("models").savefig(HERE / "models.png", dpi=80)
