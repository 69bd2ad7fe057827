"""Generalised mixed models. ``effect`` is the groups' sd on the link; ``rows`` counts the groups.

Beyond an sd of 5, counts pass their limit and nearly every group of trials is all or nothing. So
the largest sds are those of a normal response, in units of σ.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import bayesmodels as bm
from calibration.sweep import Sweep


def _two_stages(data, family):
    """Estimate each group's level, and compare the two kinds by a t test of those.

    Wald's interval takes the groups' sd as known, and its estimate is biased low. Between six
    groups it is t₄ / z · √(6/4) = 1.73 times too narrow, and covers 82% of the time.
    """
    kind = sm.families.Poisson() if family == "poisson" else sm.families.Gaussian()
    levels = sm.formula.glm("y ~ 0 + C(g) + w", data, family=kind).fit().params.to_numpy()[:-1]
    fit = sm.OLS(levels, sm.add_constant(np.arange(len(levels)) % 2)).fit()
    row = [fit.params[1], fit.bse[1], *fit.conf_int()[1]]
    return pd.DataFrame([row], ["beta[b]"], ["estimate", "se", "lower", "upper"])


def _between(family, size, level, has_few_groups=False):
    def simulate(rng, effect, rows):
        """The two kinds of group differ by ``size`` times the sd of their observed means."""
        g = np.repeat(np.arange(rows), 4)
        data = pd.DataFrame({"g": g, "b": g % 2, "w": rng.normal(size=len(g))})
        difference = size * np.hypot(0.2, effect)
        eta = level + difference * (data.b - 0.5) + data.w + rng.normal(0, effect, rows)[g]
        options = {"trials": 1000} if family == "binomial" else {}
        if family == "binomial":
            data["y"] = rng.binomial(1000, special.expit(eta))
        else:
            data["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
        model = bm.glm("y ~ b + w + (1 | g)", data, family=family, **options)
        if has_few_groups:
            return model, {"beta[b]": difference}, _two_stages(data, family)
        return model, {"beta[b]": difference, "beta[w]": 1.0}

    return simulate


SWEEPS = {
    "Binomial mixed model": Sweep(_between("binomial", 1, 0), (6, 100), (0, 1, 4)),
    "Poisson mixed model, modest": Sweep(_between("poisson", 1, 4), (6,), (0, 0.5, 2)),
    "Poisson mixed model, large": Sweep(_between("poisson", 3, 4), (100,), (0, 0.5, 2)),
    "Normal mixed model by `glm`": Sweep(_between("normal", 20, 0), (100,), (1, 1000)),
    "Poisson mixed model, large between six groups, beside a t test": Sweep(
        _between("poisson", 3, 4, has_few_groups=True), (6,), (0, 0.5, 2)
    ),
    "Poisson mixed model, huge between six groups, beside a t test": Sweep(
        _between("poisson", 20, 8, has_few_groups=True), (6,), (0, 0.1, 0.3)
    ),
    "Normal mixed model by `glm`, six groups, beside a t test": Sweep(
        _between("normal", 20, 0, has_few_groups=True), (6,), (1, 1000)
    ),
}
