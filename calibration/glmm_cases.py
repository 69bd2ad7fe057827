"""Cases of generalised mixed models, under the same rules as `cases`.

A default prior is scaled by the response, so it cannot be drawn from first. These have normal
priors, and `sweeps.glmm` tries the defaults.
"""

import numpy as np
from scipy import special

import bayesmodels as bm
from calibration.mixed_cases import layout
from calibration.trials import Case

PRIORS = {"prior": bm.Normal(0, 0.7), "sd_prior": bm.HalfNormal(1.5)}


def between(rng, null):
    data, sd = layout(rng, 6, 12), abs(rng.normal(0, 1.5))
    beta, effects = rng.normal(0, 0.7, 3) * [1, 1, not null], rng.normal(0, sd, 6)
    data["w"] /= 3
    chances = special.expit(beta[0] + data[["w", "b"]] @ beta[1:] + effects[data.g])
    data["y"] = rng.binomial(2, chances)
    model = bm.glm("y ~ w + b + (1 | g)", data, family="binomial", trials=2, **PRIORS)
    return model, {"beta": beta, "sd": sd, "group_effect": effects}


def crossed(rng, null):
    data, sds = layout(rng, 8, 6), np.abs(rng.normal(0, 1.5, 2)) * [1, not null]
    data["item"], data["w"] = rng.permutation(np.arange(len(data)) % 4), data.w / 3
    beta, own, items = rng.normal(0, 0.7, 2), rng.normal(0, sds[0], 8), rng.normal(0, sds[1], 4)
    data["y"] = rng.poisson(np.exp(beta[0] + beta[1] * data.w + own[data.g] + items[data["item"]]))
    model = bm.glm("y ~ w + (1 | g) + (1 | item)", data, family="poisson", **PRIORS)
    return model, {"beta": beta, "sd": sds, "group_effect": np.append(own, items)}


CASES = {
    "Binomial mixed model, a predictor between 6 groups": Case(between, "b = 0", trials=100),
    "Poisson mixed model, the variance of crossed items": Case(crossed, "sd[item] = 0"),
}
