"""Reads the prior of a hidden Markov model, and scales its defaults to the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import finite
from bayesmodels.inputs.options import choice, listing, number
from bayesmodels.inputs.sequences import Sequences
from bayesmodels.models.markov.emissions import (
    CategoricalEmission,
    Emission,
    NormalEmission,
    PoissonEmission,
)
from bayesmodels.models.tables.dirichlet import concentrations
from bayesmodels.priors import Dirichlet, Normal

LEAST_CONCENTRATION = 0.05
"""Below this, a prior puts real weight on probabilities that the recursions cannot tell from 0."""
_KEYS = {"normal": ("mu", "variance"), "poisson": ("rate",), "categorical": ("emission",)}
EMISSIONS = tuple(_KEYS)
_QUARTILE_OF_STEPS = 0.4506
"""The lower quartile of |x − x′|, for two standard normal numbers."""


def by_variable(prior: Any, emission: str) -> Mapping[str, Any]:
    """Return the priors that the user chose, by name."""
    keys = "transition", "initial", *_KEYS[emission]
    if prior is None or isinstance(prior, Dirichlet):
        return {} if prior is None else {"transition": prior}
    if not isinstance(prior, Mapping) or not set(prior) <= set(keys):
        raise InputError(
            "prior must be a Dirichlet for the transitions, or a dict with some of the keys "
            f"{listing(keys)}, not {prior!r:.80}."
        )
    return prior


def chain_concentrations(priors: Mapping[str, Any], states: int) -> np.ndarray:
    """Return those of the transition matrix, with those of the initial state as a last column."""
    transition = _concentrations(priors, "transition", (states, states))
    initial = _concentrations(priors, "initial", (states,))
    parts = initial, np.diag(transition), transition[~np.eye(states, dtype=bool)]
    if any(len(set(part)) > 1 for part in parts):
        raise InputError(
            "The prior must treat all hidden states alike, as their labels are arbitrary. Give "
            "initial one concentration, and transition one for staying and one for moving."
        )
    return np.column_stack([transition, initial])


def _concentrations(priors: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    found = concentrations(priors.get(name, Dirichlet(1)), shape)
    if found.min() < LEAST_CONCENTRATION:
        raise InputError(f"The concentration of {name} must be at least {LEAST_CONCENTRATION}.")
    return found


def noise_scale(seen: np.ndarray) -> float:
    """Guess the sd within a state from the small steps, most of which stay in one state."""
    steps = np.abs(np.diff(seen))
    if not steps.any():
        return 1.0
    steps = steps[steps > 1e-9 * steps.max()]
    return float(
        min(np.quantile(steps[:: len(steps) // 2**16 + 1], 0.25) / _QUARTILE_OF_STEPS, seen.std())
    )


def read_emission(
    name: str, priors: Mapping[str, Any], order: Any, data: Sequences, noise: float
) -> Emission:
    """Make the emission that the user named, with its prior and the order of its states."""
    seen = data.seen
    if name == "normal":
        low, high = seen.min(), seen.max()
        mu = priors.get("mu", Normal(low / 2 + high / 2, (high - low) / 2))
        if not isinstance(mu, Normal):
            raise InputError(f"The prior of mu must be a Normal, not {mu!r:.80}.")
        of_mu = number(mu.mean, "The mean of mu's prior"), number(mu.sd, "The sd of mu's prior")
        of_variance = _gamma(priors, "variance", 1.5, noise**2 / 2)
        order = choice("mu" if order is None else order, "order", ("mu", "sigma"))
        key = np.eye(2)[int(order == "sigma")]
        return NormalEmission(np.array([*of_mu, *of_variance]), key, order)
    if name == "poisson":
        choice(order, "order", (None, "rate"))
        prior = _gamma(priors, "rate", 1.0, 1 / max(seen.max() / 2, 1))
        return PoissonEmission(prior, np.ones(1), "rate")
    assert data.labels is not None
    labels = list(data.labels)
    prior = _concentrations(priors, "emission", (len(labels),))
    if order is None:
        key, words = np.arange(len(labels), dtype=float), "the mean position of their category"
    else:
        key = np.eye(len(labels))[labels.index(choice(order, "order", labels))]
        words = f"their probability of {order!r}"
    return CategoricalEmission(prior, key, words, labels)


def _gamma(priors: Mapping[str, Any], name: str, shape: float, rate: float) -> np.ndarray:
    subject = f"The prior of {name}, a pair (shape, rate),"
    pair = finite(priors.get(name, (shape, rate)), subject, (2,))
    if pair[0] < LEAST_CONCENTRATION or pair[1] <= 0:
        raise InputError(f"{subject} needs a shape from {LEAST_CONCENTRATION} and a rate above 0.")
    return pair
