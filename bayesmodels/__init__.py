"""Named Bayesian models as real PyMC models, with credible intervals and Bayes factors.

The public names are listed in ``__init__.pyi`` and imported on first use.

Examples
--------
>>> import bayesmodels as bm
>>> fit = bm.fit(bm.proportion(26, 100, prior=bm.Beta(4.8, 19.2)))
>>> [round(end, 3) for end in fit.interval("p")]
[0.177, 0.328]
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.4.0"
