"""Posterior predictive checks of a GLM."""

from typing import TYPE_CHECKING

import numpy as np

from bayesmodels.models.abilities import Check
from bayesmodels.models.checks import by_p_value, predictive_p
from bayesmodels.models.glm.prediction import response_variance
from bayesmodels.models.glm.response import draw_response
from bayesmodels.models.posterior import Draws
from bayesmodels.numerics import glm_likelihood as glm
from bayesmodels.numerics.glm_modes import inverse_link

if TYPE_CHECKING:
    from bayesmodels.models.glm.model import Glm

_REPLICATES, _GROUPS = 500, 10
_WORDS = {
    "dispersion": (
        "the spread is as the model expects",
        "the spread is not what the model expects",
    ),
    "largest residual": ("no row or cell stands out", "a row or cell does not fit"),
    "zeros": ("zeros are as common as the model expects", "the number of zeros does not fit"),
    "misfit by fitted value": ("the mean follows the data", "the link or the terms miss a pattern"),
}


def predictive_checks(model: "Glm", draws: Draws, rng: np.random.Generator) -> list[Check]:
    """Compare statistics of the Pearson residuals with those of replicate data, draw by draw."""
    outcomes, size = model.outcomes, model.outcomes.size
    order = np.argsort(model.matrix @ draws["beta"].mean(axis=0) + outcomes.offset)
    groups = np.argsort(order) * _GROUPS // len(order)
    dispersions = draws.get(model.dispersion_name or "", np.ones(len(draws["beta"])))
    found = []
    for i in rng.integers(len(dispersions), size=_REPLICATES):
        eta = model.matrix @ draws["beta"][i] + outcomes.offset
        rate = inverse_link(outcomes.link, eta)
        mean = size * rate
        variance = response_variance(outcomes.family, mean, rate, dispersions[i]) + np.full(
            len(mean), 1e-300
        )
        for y in outcomes.y, draw_response(outcomes.kind, eta, size, dispersions[i], rng):
            squares = (y - mean) ** 2 / variance
            by_group = np.bincount(groups, y - mean) ** 2 / (np.bincount(groups, variance) + 1e-300)
            found.append([squares.mean(), np.sqrt(squares.max()), np.sum(y == 0), by_group.sum()])
    observed, replicated = np.array(found[::2]).T, np.array(found[1::2]).T
    skipped = {"dispersion", "zeros"} if outcomes.family == glm.NORMAL else set()
    if outcomes.family == glm.BINOMIAL and size.max() == 1:
        skipped = {"dispersion", "zeros", "largest residual"}  # The mean fixes these for 0s and 1s.
    return [
        by_p_value(name, seen.mean(), predictive_p(seen, again), *words)
        for (name, words), seen, again in zip(_WORDS.items(), observed, replicated, strict=True)
        if name not in skipped
    ]
