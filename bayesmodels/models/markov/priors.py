"""Reads the prior of a hidden Markov model, and scales its defaults to the data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import finite
from bayesmodels.inputs.options import choice, listing, number
from bayesmodels.models.markov.emissions import (
    CategoricalEmission,
    Emission,
    InverseGammaNormal,
    LogUniformNormal,
    PoissonEmission,
)
from bayesmodels.models.markov.inputs import Sequences
from bayesmodels.models.tables.dirichlet import concentrations
from bayesmodels.numerics.arrays import Array
from bayesmodels.priors import Dirichlet, Normal

MIN_CONCENTRATION = 0.05
"""Below this, a prior puts real weight on probabilities that the recursions cannot tell from 0."""
_KEYS = {"normal": ("mu", "sigma", "variance"), "poisson": ("rate",), "categorical": ("emission",)}
EMISSIONS = tuple(_KEYS)
_HIDDEN_WEIGHT = 3.0
"""Uniform up to four states. With less weight, states that the data do not need come too cheap."""
_MAX_SHIFT = 1 / 3
"""In standard errors: how far the default prior may move the probability of a category."""
_MIN_PAIRS = 10
"""One category must follow another so often for its share there to mean much."""
_MIN_SHARE_OF_SD = 1 / 32
"""Twenty states 5σ apart show no gaps between them, and their σ is 1/29 of the values' sd."""
_MAX_SHARE_OF_SD = 1 / 3
"""However many values are tied, states this narrow stay possible."""
_MAX_SHARE_OF_CLUSTER = 1 / 2
"""The same for a tight cluster, which is less often made of several states."""
_CHANCE_TIES = 3
"""So many ties show neither a heap nor a step of rounding."""
_MAX_SEARCHED = 2**15
"""Clusters are sought among this many evenly spaced quantiles of a longer series."""
_HEAP_WIDTHS = 4
"""Spread this many times as wide as its share of the data, a heap stands out little from them."""
_MIN_CLUSTER = 4
"""Fewer values than this say next to nothing about their spread."""
_ISOLATION = 3
"""A cluster's neighbours lie this many of its widths away, which no smooth density's do."""
_CLUSTER_LEVEL = 0.01
"""About the chance that smooth data show a cluster of one size. It would only lower the bound."""
_PEAK_CONTRAST = 1.5
"""A peak's values lie this many times as close together as their neighbours on each side."""
_PEAK_ROUNDS = 30
"""Steps of EM for the sd of a peak, which need only be rough."""


def shared_concentration(cells: int, weight: float = 1.0) -> float:
    """Return the concentration at which all the cells but one are worth ``weight`` observations.

    It is at most 1, the uniform prior, which on 30 cells would turn 90 of 100 into 0.70.
    """
    return min(weight / max(cells - 1, 1), 1.0)


def _emission_concentration(data: Sequences) -> float:
    """Return the concentration nearest to 1 that leaves a state's commonest category its share.

    A small one expects most categories to be all but absent from each state. It then invents such
    states, and has them switch often. A large one pulls at a category that dominates a state: if
    that is seen n times and has the probability p, a total weight A moves it by A p / √(n (1 − p))
    standard errors. Such a category is common overall, or after some other.
    """
    assert data.labels is not None
    size = len(data.labels)
    totals, pairs = np.bincount(data.seen.astype(int)), data.pair_counts
    is_seen = pairs.max(axis=1) >= _MIN_PAIRS
    counts = np.append(totals.max(), totals[pairs[is_seen].argmax(axis=1)])
    shares = np.append(totals.max() / totals.sum(), pairs[is_seen].max(1) / pairs[is_seen].sum(1))
    weight = _MAX_SHIFT * np.min(np.sqrt(counts * (1 - shares)) / shares)
    least = max(shared_concentration(size, _HIDDEN_WEIGHT), MIN_CONCENTRATION)
    return float(np.clip(weight / size, least, 1))


def min_sigma(seen: Array) -> float:
    """Return a lower bound on the sd of any state.

    The bound has to lie below every state's σ, yet high enough that a state gains little by
    closing in on a repeated value. It is a small share of the sd of the tightest cluster of values,
    or of all of them. That share rises with the largest heap, such as the zero returns of holidays.
    It then gives way to any narrow peak among the other values, but stays at least half the step
    to which they were rounded.
    """
    ordered, sd = np.sort(seen), float(seen.std())
    tie = 1e-14 * (ordered[-1] - ordered[0])
    values, counts = _distinct(ordered, tie)
    steps = np.diff(values)
    between_repeats = steps[(counts[:-1] > 1) & (counts[1:] > 1)]
    resolution = steps.min()
    if len(between_repeats) > _CHANCE_TIES:
        resolution = min(np.median(between_repeats), np.median(steps))
    ordered, heap = _without_heaps(values, counts)
    share = np.clip(_HEAP_WIDTHS * heap / len(seen), _MIN_SHARE_OF_SD, _MAX_SHARE_OF_CLUSTER)
    bound = min(share * min(sd, _min_cluster_sd(ordered, resolution)), _MAX_SHARE_OF_SD * sd)
    # A narrow state that lasts stands out more among the values that are near the one before.
    lasting = np.sort(seen[1:][np.abs(np.diff(seen)) < 2 * bound])
    for among in ordered, _without_heaps(*_distinct(lasting, tie))[0]:
        peak = _min_peak_sd(among, resolution, bound / _MAX_SHARE_OF_CLUSTER)
        bound = min(bound, _MAX_SHARE_OF_CLUSTER * peak)
    return float(min(max(bound, resolution / 2), _MAX_SHARE_OF_SD * sd))


def _distinct(ordered: Array, tie: float) -> tuple[Array, Array]:
    """Return the sorted values that differ by more than ``tie``, and the count of each."""
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tie)
    return ordered[firsts], np.diff(firsts, append=len(ordered))


def _without_heaps(values: Array, counts: Array) -> tuple[Array, int]:
    """Repeat values by their counts, with each heap levelled; also return the largest heap.

    Rounding repeats neighbouring values about equally often. The excess over twice that is a heap.
    """
    padded = np.concatenate([[1], counts, [1]])
    neighbours = np.maximum(padded[:-2], padded[2:])
    excess = counts - 2 * neighbours
    levelled = np.repeat(values, np.where(excess > 0, neighbours, counts))
    return levelled, int(excess.max(initial=0)) - _CHANCE_TIES


def _dense_runs(
    ordered: Array, resolution: float, contrast: float, max_width: float = np.inf
) -> Iterator[tuple[Array, float, float]]:
    """For sizes m that double, yield the narrowest run of m sorted values that stands out.

    One does if the next m on each side reach ``contrast`` times its width, and by more than
    chance: under a level density, width / (width + reach) is Beta(m − 1, m). A run comes as the
    values within `_ISOLATION` widths of it, its middle and its width.
    """
    ordered = ordered[:: len(ordered) // _MAX_SEARCHED + 1]
    count, size = len(ordered), _MIN_CLUSTER
    padded = np.concatenate([[-np.inf], ordered, [np.inf]])
    while size < count:
        first = np.arange(1, count - size + 2, size // _MIN_CLUSTER)
        low, high = padded[first], padded[first + size - 1]
        widths = high - low + resolution
        if widths.min() > max_width:
            return
        # Past an end of the data the next values are infinitely far, so the other side decides.
        below = low - padded.take(first - size, mode="clip")
        above = padded.take(first + 2 * size - 1, mode="clip") - high
        reach = np.minimum(np.minimum(below, above), ordered[-1] - ordered[0] - widths)
        apart = np.flatnonzero((reach > contrast * widths) & (widths <= max_width))
        chance = special.betainc(size - 1, size, widths[apart] / (widths + reach)[apart])
        if (apart := apart[chance < _CLUSTER_LEVEL / len(first)]).size:
            run = apart[widths[apart].argmin()]
            margin = _ISOLATION * widths[run]
            start, stop = np.searchsorted(ordered, [low[run] - margin, high[run] + margin])
            yield ordered[start:stop], low[run] / 2 + high[run] / 2, widths[run]
        size *= 2


def _min_cluster_sd(ordered: Array, resolution: float) -> float:
    """Return the sd about the narrowest run of sorted values that stands apart from the rest."""
    runs = _dense_runs(ordered, resolution, _ISOLATION)
    return min((float(near.std()) for near, *_ in runs), default=np.inf)


def _min_peak_sd(ordered: Array, resolution: float, max_sd: float) -> float:
    """Return the sd of the narrowest peak, by EM for a normal on a level background.

    Peaks that are clearly wider than ``max_sd`` are passed over.
    """
    least = np.inf
    for near, middle, width in _dense_runs(ordered, resolution, _PEAK_CONTRAST, 3 * max_sd):
        z, level = (near - middle) / width, 1 / (1 + 2 * _ISOLATION)
        mean, sd, share = 0.0, 0.5, 0.5
        for _ in range(_PEAK_ROUNDS):
            heights = share * np.exp(-(((z - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
            weights = heights / (heights + (1 - share) * level + 1e-300)
            share, mean = weights.mean(), weights @ z / weights.sum()
            # The run's own values keep the peak from closing in on a few of them.
            sd = max(np.sqrt(weights @ (z - mean) ** 2 / weights.sum()), 0.2)
        least = min(least, sd * width)
    return least


def with_defaults(prior: Any, emission: str, data: Sequences, noise: float) -> dict[str, Any]:
    """Return a prior for every variable by name: the user's, or else the default."""
    keys = "transition", "initial", *_KEYS[emission]
    if prior is None or isinstance(prior, Dirichlet):
        prior = {} if prior is None else {"transition": prior}
    if not isinstance(prior, Mapping) or not set(prior) <= set(keys):
        raise InputError(
            "prior must be a Dirichlet for the transitions, or a dict with some of the keys "
            f"{listing(keys)}, not {prior!r:.80}."
        )
    defaults: dict[str, Any] = {"transition": _HIDDEN_WEIGHT, "initial": _HIDDEN_WEIGHT}
    low, high = float(data.seen.min()), float(data.seen.max())
    if emission == "normal":
        defaults["mu"] = Normal(low / 2 + high / 2, (high - low) / 2)
        if "variance" not in prior:
            defaults["sigma"] = noise, 2 * float(data.seen.std())
    elif emission == "poisson":
        defaults["rate"] = 1.0, 1 / max(high / 2, 1)
    else:
        defaults["emission"] = Dirichlet(_emission_concentration(data))
    return defaults | dict(prior)


@dataclass(frozen=True)
class ChainPrior:
    """The priors of the hidden chain: each a Dirichlet, or a weight that the states share."""

    transition: Dirichlet | float
    initial: Dirichlet | float
    max_states: int

    def concentrations(self, states: int) -> Array:
        """Return those of the transition matrix, with those of the initial state beside them."""
        return np.column_stack(
            [self._cells("transition", states, 2), self._cells("initial", states, 1)]
        )

    def _cells(self, name: str, states: int, ndim: int) -> Array:
        prior = getattr(self, name)
        if isinstance(prior, Real):
            weight = number(prior, f"The weight of the prior of {name}", above=0)
            if (shared := shared_concentration(states, weight)) < MIN_CONCENTRATION:
                raise InputError(
                    f"The weight of {name} must be at least {MIN_CONCENTRATION} (K − 1)."
                )
            return np.full((states,) * ndim, shared)
        found = _concentrations(prior, name, (self.max_states,) * ndim)
        parts = [found] if ndim == 1 else [np.diag(found), found[~np.eye(len(found), dtype=bool)]]
        if any(len(set(part)) > 1 for part in parts):
            raise InputError(
                "The prior must treat all hidden states alike, as their labels are arbitrary. Give "
                "initial one concentration, and transition one for staying and one for moving."
            )
        return found[(slice(states),) * ndim]


def _concentrations(prior: Any, name: str, shape: tuple[int, ...]) -> Array:
    found = concentrations(prior, shape)
    if found.min() < MIN_CONCENTRATION:
        raise InputError(f"The concentration of {name} must be at least {MIN_CONCENTRATION}.")
    return found


def read_emission(name: str, priors: Mapping[str, Any], order: Any, data: Sequences) -> Emission:
    """Make the emission that the user named, with its prior and the order of its states."""
    if name == "normal":
        return _normal_emission(priors, choice(order, "order", ("mu", "sigma")))
    if name == "poisson":
        choice(order, "order", (None, "rate"))
        return PoissonEmission(_gamma(priors, "rate"), np.ones(1), "rate")
    assert data.labels is not None
    labels = list(data.labels)
    prior = _concentrations(priors["emission"], "emission", (len(labels),))
    if order is None:
        key, words = np.arange(len(labels), dtype=float), "the mean position of their category"
    else:
        key = np.eye(len(labels))[labels.index(choice(order, "order", labels))]
        words = f"their probability of {order!r}"
    return CategoricalEmission(prior, key, words, labels)


def _normal_emission(priors: Mapping[str, Any], order: str) -> Emission:
    mu, key = priors["mu"], np.eye(2)[int(order == "sigma")]
    if not isinstance(mu, Normal):
        raise InputError(f"The prior of mu must be a Normal, not {mu!r:.80}.")
    of_mu = number(mu.mean, "The mean of mu's prior"), number(mu.sd, "The sd of mu's prior")
    if "sigma" not in priors:
        of_variance = _gamma(priors, "variance")
        return InverseGammaNormal(np.array([*of_mu, *of_variance, 0, np.inf]), key, order)
    if "variance" in priors:
        raise InputError("Give a prior for sigma or for variance, not for both.")
    low, high = finite(priors["sigma"], "The prior of sigma, a pair (low, high),", (2,))
    if not 0 < low < high < 1e30 * low:
        raise InputError("The prior of sigma, a pair (low, high), needs 0 < low < high < 1e30 low.")
    return LogUniformNormal(np.array([*of_mu, 0, 0, low, high]), key, order)


def _gamma(priors: Mapping[str, Any], name: str) -> Array:
    subject = f"The prior of {name}, a pair (shape, rate),"
    pair = finite(priors[name], subject, (2,))
    if pair[0] < MIN_CONCENTRATION or pair[1] <= 0:
        raise InputError(f"{subject} needs a shape from {MIN_CONCENTRATION} and a rate above 0.")
    return pair
