"""Refuses random terms that the data cannot inform, or that leave no posterior."""

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.random_terms import RandomTerm, require_replicates
from bayesmodels.models.glm.fitting import separated_rows
from bayesmodels.models.glm.glmm.working import effect_columns
from bayesmodels.models.glm.model import Glm
from bayesmodels.models.mixed.grouped import require_unfixed
from bayesmodels.numerics.arrays import Array

# The linear programme for separation takes about a second on a matrix of so many entries.
_MAX_PROGRAMME = 10**6


def require_identified(model: Glm, terms: tuple[RandomTerm, ...], overlaps: list[Array]) -> None:
    """Check a model's random terms. ``overlaps`` are their Z′Q, for orthonormal columns Q."""
    likelihood, outcomes = model.likelihood, model.outcomes
    if likelihood.has_bounded_support:
        raise InputError(
            f"Under the {likelihood.link.name} link, normal effects of the groups can take the "
            f"mean of the {likelihood.name} family out of its range. Use its default link."
        )
    if model.has_improper_g:
        raise InputError("InverseG is not for a model with random terms. Use ZellnerSiow.")
    if not likelihood.is_discrete and outcomes.frequencies is None:
        require_replicates(terms)
    for term, overlap in zip(terms, overlaps, strict=True):
        require_unfixed(term, overlap, model.null.weights)
        _require_variation(model, term)


def _require_variation(model: Glm, term: RandomTerm) -> None:
    """Refuse a response that only the groups vary. A count can vary about any one value."""
    likelihood, outcomes, grouping = model.likelihood, model.outcomes, term.grouping
    if likelihood.size_name == "exposure":
        return
    used = outcomes.size > 0
    rates, codes = outcomes.y[used] / outcomes.size[used], grouping.codes[used]
    firsts = np.zeros(grouping.count)
    firsts[codes] = rates
    if (firsts[codes] != rates).any() or (likelihood.has_trials and (rates % 1).any()):
        return
    name, response = grouping.name, model.design.response.name
    if likelihood.one_sided(outcomes):  # The prior is then proper, and there is a posterior.
        return
    if grouping.sizes.max() == 1:
        raise InputError(
            f"The grouping factor {name!r} has only one observation at each level, and one value "
            f"of {response!r} says nothing of its variance. Remove its random term, or give the "
            "data in long form, with a row for each measurement."
        )
    raise InputError(
        f"The response {response!r} never changes within a level of {name!r}, so the data set no "
        "limit to how much the levels differ. Keep one row for each level, and drop its random "
        "term."
    )


def require_unseparated(model: Glm, terms: tuple[RandomTerm, ...]) -> None:
    """Refuse data that fixed and random terms together fit perfectly.

    The likelihood then stays level as the sds and the coefficients grow together. A flat intercept
    has room that grows with them, which a half Cauchy on the sds does not make up for.
    """
    outcomes, width = model.outcomes, sum(term.size for term in terms)
    if not model.flat or model.likelihood.size_name == "exposure":
        return
    if len(outcomes.y) * width > _MAX_PROGRAMME:
        return
    matrix = np.hstack([model.matrix, effect_columns(terms, len(outcomes.y)).toarray()])
    if separated_rows(outcomes, matrix)[outcomes.size > 0].all():
        raise InputError(
            f"The fixed and random terms together predict {model.design.response.name!r} "
            "perfectly, so a flat intercept gives no posterior. Keep fewer random terms, or use "
            "proper priors, such as prior=Normal(0, 2.5) with sd_prior=HalfNormal(1)."
        )
