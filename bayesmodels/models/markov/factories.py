"""The factories for Markov chains and hidden Markov models."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.arrays import require_counts
from bayesmodels.inputs.options import choice, whole_number
from bayesmodels.models.markov import priors
from bayesmodels.models.markov.chain import MarkovChain
from bayesmodels.models.markov.em import differ_in_spread
from bayesmodels.models.markov.hidden import HiddenMarkov
from bayesmodels.models.markov.inputs import Sequences, labelled_sequences, numeric_sequences
from bayesmodels.models.markov.problem import Problem
from bayesmodels.models.tables.dirichlet import concentrations
from bayesmodels.priors import Dirichlet, Normal
from bayesmodels.spec.factories import factory

MAX_LABELS = 200
"""A transition matrix of this size already has 40,000 parameters."""
MAX_HIDDEN_STATES = 20
"""The work of each step grows with the square of the number of states."""
MAX_CELLS = 5 * 10**7
"""States × steps. The recursions keep two arrays of this size, which take 800 MB."""
_MAX_COUNT = 1e9
"""Beyond this, rounding in y · log(rate) begins to show in the likelihood."""


@factory("sequences")
def markov_chain(
    sequences: Iterable[Hashable] | Iterable[Iterable[Hashable]],
    *,
    states: Iterable[Hashable] | None = None,
    prior: Dirichlet | None = None,
) -> pm.Model:
    """Model sequences of labels in which each depends only on the one before.

    Parameters
    ----------
    sequences : array-like, or a list or dict of them
        One sequence or several. A string is a sequence of its characters. No transition is
        counted across the end of a sequence, or across a missing value.
    states : sequence, optional
        All the labels, in order. By default those of a Categorical, or else those seen, sorted.
    prior : Dirichlet, optional
        For each row: one concentration, or a matrix of them. By default 1 / (K − 1) for K
        states, so that the prior is worth little more than one step however many there are.

    Returns
    -------
    pymc.Model
        With the variable ``transition`` (dimensions ``from`` and ``to``).

    Warns
    -----
    DataWarning
        If some state, or group of states, is never seen to be left.

    Notes
    -----
    With n_ab steps from a to b, row a has the exact posterior Dirichlet(α_a + n_a). The likelihood
    is conditional on the first state of each sequence, and on the first after each gap. Under
    ``"independence"`` all the rows are one vector, whose α is the mean of theirs. `Fit.sensitivity`
    divides α by the square of the width.

    Several sequences may also be a pandas groupby, or the rows of a 2-D array. An array with more
    rows than columns is refused: pass ``list(array)`` or ``list(array.T)``. A row with neither date
    nor value is dropped. Unless the states are given or the data are a Categorical, an empty string
    is a gap, and one word typed in two ways is refused.

    Results keep the caller's index, beneath a level ``sequence`` if there are several. Forecasts
    and plots show the last sequence, or the one given as ``sequence=``. A forecast continues a
    regular index, and otherwise counts positions.

    `Fit.check` looks for rows without data, states never left, and memory beyond one step.
    `classical` gives the observed frequencies, and the likelihood-ratio test of independence.

    Examples
    --------
    >>> is_long = bm.datasets.load("geyser").duration > 3
    >>> fit = bm.fit(bm.markov_chain(is_long.map({True: "long", False: "short"})))
    >>> fit.summary().loc["transition[short, long]", "mean"].round(3)
    np.float64(0.991)
    >>> fit.bayes_factor("independence").log < -40
    True
    """
    data = labelled_sequences(sequences, "sequences", states)
    size = _count_labels(data, "sequences")
    if prior is None:
        prior = Dirichlet(priors.shared_concentration(size))
    spec = MarkovChain(data, concentrations(prior, (size, size)), repr(prior))
    if not spec.counts.any():
        raise InputError("There are no transitions: no sequence has two observed states in a row.")
    if spec.note:
        warn(spec.note)
    return build(spec, prior=prior)


@factory("y")
def hmm(
    y: Iterable[Hashable] | Iterable[Iterable[Hashable]],
    states: int,
    *,
    emission: str = "normal",
    order: Hashable | None = None,
    prior: Dirichlet | Mapping[str, Dirichlet | Normal | tuple[float, float] | float] | None = None,
) -> pm.Model:
    """Model a series as the emissions of a Markov chain that is not seen.

    Parameters
    ----------
    y : array-like, or a list or dict of them
        One sequence or several, which share all the parameters. A missing value still takes a step.
    states : int
        The number of hidden states; for `select`, the most.
    emission : {"normal", "poisson", "categorical"}
        The distribution of an observation, given its state.
    order : str or label, optional
        What numbers the states, from its least value up. Normal states go by ``"mu"`` or by
        ``"sigma"``, by default whichever tells them apart; Poisson states by their rate;
        categorical states by the mean position of their category, or by the probability of the
        one category named here.
    prior : Dirichlet or dict, optional
        A `Dirichlet` for the rows of ``transition``, or priors by name: a `Dirichlet` for
        ``"transition"``, ``"initial"`` or ``"emission"``, a `Normal` for ``"mu"``, a pair
        (low, high) for the log-uniform ``"sigma"``, and a pair (shape, rate) for the inverse
        gamma ``"variance"`` or the gamma ``"rate"``. A number w for ``"transition"`` or
        ``"initial"`` is Dirichlet(min(1, w / (K − 1))) for any number of states K. The
        defaults are proper, and follow the data's scale.

    Returns
    -------
    pymc.Model
        With the variables ``transition`` and ``initial``, and ``mu`` and ``sigma``, ``rate`` or
        ``emission``. The path of states is summed out.

    Notes
    -----
    The first state is drawn from ``initial``, and each later one from its predecessor's row of
    ``transition``. Sequences are read as in `markov_chain`. The fit prints the default priors, and
    `select` uses the same ones for every number of states:

    - ``"transition"`` and ``"initial"`` have w = 3, which is uniform up to four states. A matrix
      for ``"transition"`` has one value on its diagonal and one off it.
    - ``"emission"`` is uniform, unless that would pull at a category that dominates a state. Its
      concentration is then less, down to that of w = 3 or to 0.05, the least that any may be. It
      may have a value for each category.
    - ``"mu"`` is centred on the midrange, with half the range as its sd.
    - ``"sigma"`` has the density 1/(σ (1 + (σ/high)³)) from low up. high is twice the sd of y, and
      low comes from the data. It keeps a state from collapsing on a repeated value, though one that
      makes up much of the data can still take a state, whose σ then lies at the bound.
    - ``"rate"`` is exponential, with half the largest count, or 1, as its mean.

    `Fit.sensitivity` widens the prior of ``mu``, ``rate`` or ``emission``. `Fit.check` looks for
    states that are empty or overlap, and checks dependence, spread and extremes. In an average over
    numbers of states, a draw with fewer states has zeros for the rest. A transition or initial
    probability below 10⁻¹⁰⁰ counts as 10⁻¹⁰⁰. On long data, state probabilities and forecasts use
    fewer of the draws, down to about 200.

    `classical` runs EM from ``starts=10`` starts under ``seed=0``, and finishes the best. ``start``
    is a dict of values for every variable, to start there alone. EM stops when three iterations
    gain less than ``tol=1e-10`` for each observation, or warns at ``max_iter=2000``. σ has a floor
    of 3% of the default lower bound; a start with a state on the floor wins only if all have one,
    with a warning. Standard errors come from the observed information. They are NaN for an estimate
    on the boundary, as ``initial`` is for one sequence, and for all if the information is singular.
    The result has ``state_probabilities()`` and ``best_path()``, and its ``details`` hold ``bic``,
    ``iterations``, ``empty_states`` and ``collapsed_states``.

    Examples
    --------
    >>> fit = bm.fit(bm.hmm(bm.datasets.load("geyser").waiting, 2), seed=1)
    >>> fit.summary().loc[["mu[0]", "mu[1]"], "mean"].round(-1).tolist()
    [60.0, 80.0]
    """
    states = whole_number(states, "states")
    emission = choice(emission, "emission", priors.EMISSIONS)
    data = _observations(y, emission)
    if states > MAX_HIDDEN_STATES or states * len(data.values) > MAX_CELLS:
        raise InputError(
            f"A hidden Markov model can have at most {MAX_HIDDEN_STATES} states, and states × "
            f"steps at most {MAX_CELLS:,}; this one has {states} × {len(data.values):,}."
        )
    noise = 1.0
    if emission == "normal":
        noise = priors.min_sigma(data.seen)
    prior = priors.with_defaults(prior, emission, data, noise)
    seeks_order = emission == "normal" and order is None
    order = "mu" if seeks_order else order
    problem = Problem(
        data=data,
        emission=priors.read_emission(emission, prior, order, data),
        chain_prior=priors.ChainPrior(prior["transition"], prior["initial"], states),
        states=states,
        noise=noise,
    )
    if seeks_order and differ_in_spread(problem.checked()):
        order = "sigma"
        problem = replace(problem, emission=priors.read_emission(emission, prior, order, data))
    return build(HiddenMarkov(problem.checked()), order=order, prior=prior)


def _observations(y: Any, emission: str) -> Sequences:
    if emission == "categorical":
        data = labelled_sequences(y, "y")
        _count_labels(data, "y")
        return data
    data = numeric_sequences(y, "y")
    if emission == "poisson":
        require_counts(pd.Series(data.seen), "y")
        if data.seen.max() > _MAX_COUNT:
            raise InputError(f"Counts can be at most {_MAX_COUNT:g}. Use emission='normal'.")
    elif not 1e-100 < (span := np.ptp(data.seen)) < 1e100:
        cause = f"spans {span:g}; rescale it" if span else "is constant, so it has no scale"
        raise InputError(f"y {cause}.")
    return data


def _count_labels(data: Sequences, name: str) -> int:
    size = 0 if data.labels is None else len(data.labels)
    if size < 2:
        raise InputError(f"{name} has only one label. Make it a Categorical that lists them all.")
    if size > MAX_LABELS:
        raise InputError(f"{name} has {size:,} labels, and can have {MAX_LABELS}. Group them.")
    return size
