"""Regressions, GLMs under every link, and log-linear models, at fixed truths.

Counts have a noise that their mean fixes, so a larger effect comes with more events or trials.
No design is separated, since ``classical`` then has no answer.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import bayesmodels as bm
from calibration.sweep import Sweep

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 50))),
}
# The links that share their code with a default link get fewer cells.
FEW_EFFECTS = (1, 1000)


def _line(intercept, slope):
    return {"beta[Intercept]": intercept, "beta[x]": slope}


def weighted_regression(rng, effect, rows):
    x, weights = rng.normal(size=rows), rng.uniform(0.1, 10, rows)
    y = rng.normal(5 + effect * x, weights**-0.5)
    return bm.regression("y ~ x", {"x": x, "y": y}, weights=weights), _line(5, effect)


def cell_means(factory, rng, effect, rows, prior=None):
    """The overall level is far from 0, which is where a prior that covers it pulls."""
    means = 1000 + np.array([0, effect])
    data = {"group": np.resize(["a", "b"], rows), "y": rng.normal(np.resize(means, rows))}
    truth = {"beta[group[a]]": means[0], "beta[group[b]]": means[1]}
    return factory("y ~ 0 + group", data, prior=prior), truth


def through_the_origin(rng, effect, rows):
    x = rng.uniform(1, 2, rows)
    return bm.regression("y ~ 0 + x", {"x": x, "y": rng.normal(effect * x)}), {"beta[x]": effect}


def normal_with_log_link(rng, effect, rows):
    x, mean = np.linspace(-1, 1, rows), 10 + effect
    line = np.log(mean), effect / mean
    y = rng.normal(np.exp(line[0] + line[1] * x))
    return bm.glm("y ~ x", {"x": x, "y": y}, family="normal", link="log"), _line(*line)


def binomial(link, rng, effect, rows, prior=None):
    """1,000 trials in all. Half of the rows lie where the curve rises, however steep it is."""
    x = np.append(np.linspace(-2, 2, rows // 2), np.linspace(-2, 2, rows // 2) / max(effect, 1))
    trials = 1000 // rows
    data = {"x": x, "y": rng.binomial(trials, INVERSE_LINKS[link](-0.5 + effect * x))}
    model = bm.glm("y ~ x", data, family="binomial", link=link, trials=trials, prior=prior)
    return model, _line(-0.5, effect)


def bounded_binomial(link, rng, effect, rows):
    x, trials = np.linspace(-1, 1, rows), int(20 * effect**2)
    line = (0.3, 0.2) if link == "identity" else (-1.5, 1.0)
    data = {"x": x, "y": rng.binomial(trials, INVERSE_LINKS[link](line[0] + line[1] * x))}
    return bm.glm("y ~ x", data, family="binomial", link=link, trials=trials), _line(*line)


def counts(family, link, rng, effect, rows, is_control=False):
    x, exposure = np.linspace(-1, 1, rows), rng.uniform(0.2, 5, rows)
    mean = 4 * max(effect**2, 10)
    change = effect / np.sqrt(mean)
    line = (mean, mean * change) if link == "identity" else (np.log(mean), change)
    expected = exposure * INVERSE_LINKS[link](line[0] + line[1] * x)
    if family == "negative_binomial":
        expected = rng.gamma(mean / 10, expected * 10 / mean)
    options = {"family": family, "link": link, "exposure": exposure}
    prior = bm.GPrior(rows) if is_control else None
    model = bm.glm("y ~ x", {"x": x, "y": rng.poisson(expected)}, prior=prior, **options)
    return model, _line(*line)


def poisson_without_intercept(rng, effect, rows, is_control=False):
    x, offset = np.linspace(0, 1, rows), np.full(rows, 2.0)
    slope = np.log1p(effect**2)
    data = {"x": x, "y": rng.poisson(np.exp(offset + slope * x))}
    prior = bm.GPrior(rows) if is_control else None
    model = bm.glm("y ~ 0 + x", data, family="poisson", offset=offset, prior=prior)
    return model, {"beta[x]": slope}


def overdispersion(rng, effect, rows, alpha_prior=None):
    """The effect is the sd of the rates over their mean, so that alpha = 1 / effect²."""
    alpha = effect**-2
    data = {"y": rng.poisson(rng.gamma(alpha, 100 / alpha, rows))}
    model = bm.glm("y ~ 1", data, family="negative_binomial", alpha_prior=alpha_prior)
    return model, {"alpha": alpha}


def association(rng, effect, rows, prior=None):
    """``rows`` is the count expected off the diagonal of a 2 × 2 table."""
    log_ratio = 3 * np.log1p(effect)
    cells = pd.DataFrame({"a": list("xxyy"), "b": list("xyxy")})
    cells["n"] = rng.poisson(rows * np.exp(log_ratio * (cells.a == cells.b)))
    truth = {"beta[a[T.y]]": -log_ratio, "beta[a[T.y]:b[T.y]]": 2 * log_ratio}
    return bm.loglinear("n ~ a*b", cells, prior=prior, check_totals=False), truth


logistic, poisson = partial(binomial, "logit"), partial(counts, "poisson", "log")
glm_means = partial(cell_means, partial(bm.glm, family="normal"))

SWEEPS = {
    "Regression, weighted": Sweep(weighted_regression, (10, 1000)),
    "Regression, cell means": Sweep(partial(cell_means, bm.regression), (12, 200), FEW_EFFECTS),
    "Regression through the origin": Sweep(through_the_origin, (10, 200)),
    "GLM, normal cell means": Sweep(
        glm_means,
        (12, 200),
        FEW_EFFECTS,
        control=partial(glm_means, prior=bm.GPrior(intercept="shrunk")),
    ),
    "GLM, normal with the log link": Sweep(normal_with_log_link, (12, 200), FEW_EFFECTS),
    "GLM, logistic": Sweep(logistic, (10, 1000), control=partial(logistic, prior=bm.GPrior())),
    **{
        f"GLM, binomial with the {link} link": Sweep(partial(case, link), (10, 200), FEW_EFFECTS)
        for case, link in [
            (binomial, "probit"),
            (binomial, "cloglog"),
            (bounded_binomial, "log"),
            (bounded_binomial, "identity"),
        ]
    },
    "GLM, Poisson": Sweep(poisson, (10, 200), control=partial(poisson, is_control=True)),
    "GLM, Poisson with the identity link": Sweep(
        partial(counts, "poisson", "identity"), (10, 200), FEW_EFFECTS
    ),
    "GLM, Poisson without an intercept": Sweep(
        poisson_without_intercept,
        (10, 200),
        FEW_EFFECTS,
        control=partial(poisson_without_intercept, is_control=True),
    ),
    **{
        f"GLM, negative binomial with the {link} link": Sweep(
            partial(counts, "negative_binomial", link), (20, 200), FEW_EFFECTS
        )
        for link in ("log", "identity")
    },
    "GLM, the negative binomial's alpha": Sweep(
        overdispersion,
        (500,),
        (1, 10),
        control=partial(overdispersion, alpha_prior=bm.InverseGamma(0.4, 0.3)),
    ),
    "Log-linear association": Sweep(
        association, (15, 200), FEW_EFFECTS, control=partial(association, prior=bm.GPrior())
    ),
}
