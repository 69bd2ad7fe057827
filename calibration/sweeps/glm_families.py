"""The GLM families that have extra parameters, at fixed truths of their slopes and of those."""

from functools import partial

import numpy as np
from scipy import special

import bayesmodels as bm
from calibration.sweep import Sweep

EFFECTS = (0.1, 10, 1000)


def _steep(effect, rows):
    """Half of the rows lie where a curve of that slope rises."""
    return np.append(np.linspace(-2, 2, rows // 2), np.linspace(-2, 2, rows // 2) / max(effect, 1))


def ordinal(link, rng, effect, rows):
    """The predictor is far from 0, and so are the cutpoints."""
    x, cutpoints = 100 + _steep(effect, rows), 100 * effect + np.array([-2.0, 0.0, 0.5])
    noise = rng.logistic(size=rows) if link == "logit" else rng.normal(size=rows)
    data = {"x": x, "y": np.digitize(effect * x + noise, cutpoints)}
    truth = {"beta[x]": effect, "cutpoints[0|1]": cutpoints[0], "cutpoints[2|3]": cutpoints[2]}
    return bm.glm("y ~ x", data, family="ordinal", link=link), truth


def ordinal_spread_out(rng, effect, rows):
    """The categories share the rows evenly, so the gaps between cutpoints grow with the effect."""
    x, cutpoints = np.linspace(-1, 1, rows), effect * np.linspace(-0.75, 0.75, 7)
    data = {"x": x, "y": np.digitize(effect * x + rng.logistic(size=rows), cutpoints)}
    truth = {"beta[x]": effect, "cutpoints[0|1]": cutpoints[0]}
    return bm.glm("y ~ x", data, family="ordinal"), truth


def student(rng, effect, rows):
    x = rng.normal(size=rows)
    data = {"x": x, "y": 1000 + effect * x + rng.standard_t(4, rows)}
    return bm.glm("y ~ x", data, family="student"), {"beta[Intercept]": 1000, "beta[x]": effect}


def student_tails(rng, effect, rows):
    """The effect is ν."""
    model = bm.glm("y ~ 1", {"y": 50 * rng.standard_t(effect, rows)}, family="student")
    return model, {"sigma": 50, "nu": effect}


def gamma(rng, effect, rows):
    x, shape = np.linspace(-1, 1, rows), max(effect**2, 0.5)
    slope = effect / np.sqrt(shape)
    data = {"x": x, "y": rng.gamma(shape, np.exp(8 + slope * x) / shape)}
    truth = {"beta[Intercept]": 8, "beta[x]": slope, "shape": shape}
    return bm.glm("y ~ x", data, family="gamma"), truth


def beta(rng, effect, rows):
    x, phi = np.linspace(-1, 1, rows), max(4 * effect**2, 3)
    slope = 2 * effect / np.sqrt(phi)
    data = {"x": x, "y": rng.beta(*phi * special.expit([-1 + slope * x, 1 - slope * x]))}
    truth = {"beta[Intercept]": -1, "beta[x]": slope, "phi": phi}
    return bm.glm("y ~ x", data, family="beta"), truth


def with_zeros(family, rng, effect, rows):
    x, mean = np.linspace(-1, 1, rows), 4 * max(effect**2, 10)
    slope = effect / np.sqrt(mean)
    expected = mean * np.exp(slope * x)
    if "negative" in family:
        expected = rng.gamma(mean / 10, expected * 10 / mean)
    data = {"x": x, "y": rng.poisson(expected) * (rng.random(rows) > 0.6)}
    truth = {"beta[Intercept]": np.log(mean), "beta[x]": slope, "zero": 0.6}
    return bm.glm("y ~ x", data, family=family), truth


def zero_part(rng, effect, rows):
    x = _steep(effect, rows)
    y = rng.poisson(5, rows) * (rng.random(rows) > special.expit(-1 + effect * x))
    model = bm.glm("y ~ 1 | x", {"x": x, "y": y}, family="zero_inflated_poisson")
    return model, {"zero": special.expit(-1), "zero_beta[x]": effect}


SWEEPS = {
    "GLM, ordinal logit": Sweep(partial(ordinal, "logit"), (1000,), EFFECTS),
    "GLM, ordinal probit": Sweep(partial(ordinal, "probit"), (1000,), EFFECTS),
    "GLM, ordinal with wide categories": Sweep(ordinal_spread_out, (4000,), (1, 10, 100)),
    "GLM, Student errors": Sweep(student, (30, 200), EFFECTS),
    "GLM, the Student's sigma and nu": Sweep(student_tails, (3000,), (1.2, 1.8, 2.5, 5)),
    "GLM, gamma": Sweep(gamma, (20, 200), EFFECTS),
    "GLM, beta": Sweep(beta, (20, 200), EFFECTS),
    **{
        f"GLM, {name}": Sweep(partial(with_zeros, name.lower()), (40, 200), EFFECTS)
        for name in ("zero-inflated Poisson", "zero-inflated negative binomial", "hurdle Poisson")
    },
    "GLM, a slope of the zero part": Sweep(zero_part, (2000,), EFFECTS),
}
