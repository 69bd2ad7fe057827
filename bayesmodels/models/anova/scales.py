"""The scale of each term's prior: BayesFactor's, unless that would overrule the likelihood.

All of BayesFactor's scales are multiples of σ, which can go wrong in two ways once there are random
terms. If groups differ by many σ, an effect between them has a standard error far wider than its
prior, and is shrunk to nothing. If they hardly differ, but each has many rows, the prior holds
their variance up, and with it the standard errors.

Both are judged from the design and the estimated variances, and never from the effects that are to
be tested. A scale stays as it is up to a limit. Beyond that it moves, steeply but with no jump, to
one that suits: the sd that the effect is measured against, or a fraction of the random sd's noise.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import suggestion
from bayesmodels.inputs.terms import matching
from bayesmodels.models.mixed import stacks
from bayesmodels.models.mixed.model import MixedModel
from bayesmodels.models.mixed.priors import BlockPrior, group_spread
from bayesmodels.models.mixed.products import Factors, covariance_entries
from bayesmodels.models.mixed.sd_priors import matching_sds
from bayesmodels.numerics.least_squares import invert_triangular
from bayesmodels.priors import ByName, TermScales
from bayesmodels.spec.story import joined

type Names = Mapping[str, Sequence[str]]
"""A model's terms, under each of the three kinds in `TermScales`."""

DEFAULT = TermScales()
# An effect's prior is too narrow if its scale is below so many standard errors, which is its width
# in a t test with nine values a group, ...
_MIN_WIDTH = 1.5
# ... and the groups make the sd that it is measured against more than so many σ.
_MAX_UNIT = 3.0
# A random term's prior is too wide if it lengthens a standard error by more than this factor, ...
_MAX_WIDENING = 1.5
# ... at a loss in the log likelihood that a test at the 5% level would reject.
_MAX_LOSS = 1.92
# The squared scale of a harmless prior, as a share of the variance of one level's estimated effect.
_HARMLESS = 0.1
# Past its limit, a scale moves as this power of the excess.
_STEEPNESS = 3
# A given scale is a problem if it is this many times too large or too small.
_MAX_MISFIT = 1.5


def named(prior: TermScales, kind: str) -> dict[str, float]:
    """Return the scales of one kind that are given by name."""
    given = getattr(prior, kind)
    return dict(given) if isinstance(given, ByName) else {}


def usual(prior: TermScales, kind: str) -> float:
    """Return the scale of those terms of one kind that are not named."""
    return getattr(DEFAULT if named(prior, kind) else prior, kind)


def scale_of(prior: TermScales, kind: str, name: str) -> float:
    """Return the scale of one term."""
    return named(prior, kind).get(name, usual(prior, kind))


def respelled(prior: TermScales, names: Names) -> TermScales:
    """Spell the terms that a prior names as the model does, and refuse any that it lacks."""
    changes: dict[str, Any] = {}
    for kind, known in names.items():
        for name, scale in named(prior, kind).items():
            if not (found := (matching_sds if kind == "random" else matching)(name, known)):
                hint = suggestion(name, known) if known else "The model has none of that kind."
                raise InputError(f"TermScales' {kind} names no term {name!r}. {hint}")
            changes.setdefault(kind, {})[found[0]] = scale
    return replace(prior, **changes)


def suited(prior: TermScales, names: Names, model: MixedModel, factors: Factors) -> TermScales:
    """Change the scales that would overrule the likelihood, unless they were given by name.

    ``model`` has this prior, and ``factors`` are the estimates of its random terms' Λ.
    """
    of_effects, of_random = dict(_widenings(model, factors)), dict(_narrowings(model, factors))
    changes: dict[str, Any] = {}
    for kind, known in names.items():
        before = {name: scale_of(prior, kind, name) for name in known}
        after = before | {
            name: float(f"{np.clip(before[name] * factor, *TermScales.RANGE):.2g}")
            for name, factor in (of_random if kind == "random" else of_effects).items()
            if name in before and name not in named(prior, kind)
        }
        if after != before:
            changes[kind] = {name: s for name, s in after.items() if s != usual(DEFAULT, kind)}
    return replace(prior, **{kind: each or usual(DEFAULT, kind) for kind, each in changes.items()})


def _widenings(model: MixedModel, factors: Factors) -> Iterator[tuple[str, float]]:
    """Yield the fixed terms whose priors are too narrow, each with a factor for its scale.

    The factor reaches the sd, over σ, that `mixed.priors` measures a slope in that direction by.
    """
    prior, density, products = model.prior, model.density, model.products
    assert isinstance(prior, BlockPrior)
    if not prior.blocks:
        return
    lower = stacks.cholesky(products.reduce(factors).squares)[0, :-1, :-1]
    if not np.isfinite(lower).all():  # There is no residual, which a fit will say.
        return
    errors = density.to_beta @ invert_triangular(lower.T) / density.length
    precision = np.vstack([block.rows[:, 1:] / block.scale for block in prior.blocks])
    widths = invert_triangular(np.linalg.qr(precision, mode="r"))
    entries = covariance_entries(products.terms, factors)[:, 0]
    for term in model.terms:
        own = np.array(term.columns)
        in_errors = np.linalg.solve(np.linalg.qr(errors[own].T, mode="r").T, widths[own - 1])
        narrowness = _MIN_WIDTH * np.sqrt(len(own)) / np.linalg.norm(in_errors)
        if narrowness <= 1:
            continue
        directions = np.linalg.qr(density.to_beta[own].T).Q
        spread = group_spread(products.terms, products.overlaps, directions, model.squares.rows)
        unit = np.sqrt(1 + entries @ np.trace(spread, axis1=1, axis2=2) / len(own))
        if (excess := min(narrowness, unit / _MAX_UNIT)) > 1:
            yield term.name, min(excess**_STEEPNESS, unit)


def _narrowings(model: MixedModel, factors: Factors) -> Iterator[tuple[str, float]]:
    """Yield the random terms whose priors are too wide, each with a factor for its scale.

    Let a level's column have the squared length c, so that its estimated effect has the variance
    σ²λ / c, with λ = 1 + c g. On d degrees of freedom, the scale r holds λ at w times its estimate,
    where

        r² c / d = (w − 1) λ (1 − 1 / wλ)².

    That costs d (log w + 1/w − 1) / 2 in the log likelihood.
    """
    priors = iter(model.random.priors)
    for term, factor in zip(model.random.terms, factors, strict=True):
        count, widths = term.grouping.count, np.bincount(term.owners)
        sizes = np.bincount(term.owners, np.sum(term.matrix**2, axis=0)) / (count * widths)
        inflation = 1 + sizes * np.bincount(term.owners, np.sum(factor[0] ** 2, axis=1)) / widths
        df = (count - 1) * widths
        rejected = -1 / special.lambertw(-np.exp(-1 - 2 * _MAX_LOSS / df)).real
        held = np.maximum(rejected, _MAX_WIDENING**2)
        limits = np.sqrt(df / sizes * (held - 1) * inflation) * (1 - 1 / (held * inflation))
        harmless = np.sqrt(_HARMLESS * inflation / sizes)
        for component, limit, least in zip(term.components, limits, harmless, strict=True):
            if (scale := next(priors).typical) > limit:
                yield term.label(component.name), max((limit / scale) ** _STEEPNESS, least / scale)


def conflicts(given: TermScales, better: TermScales, names: Names) -> Iterator[str]:
    """Describe each way in which the scales that a user gave overrule the likelihood."""
    shrunk: list[str] = []
    held: list[str] = []
    for kind, known in names.items():
        for name in known:
            ratio = scale_of(better, kind, name) / scale_of(given, kind, name)
            if not 1 / _MAX_MISFIT < ratio < _MAX_MISFIT:
                (held if kind == "random" else shrunk).append(name)
    start, end = "the ANOVA prior conflicts with the likelihood", f"prior=bm.{better!r} does not"
    if shrunk:
        yield (
            f"{start}: the groups differ by far more than σ, its unit, so it shrinks the effects "
            f"of {joined(shrunk)} too far; {end}"
        )
    if held:
        yield (
            f"{start}: it holds up the variance of {joined(held)}, which the data show to be "
            f"small, and so widens the intervals; {end}"
        )
