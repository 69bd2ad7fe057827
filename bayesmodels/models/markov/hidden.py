"""The hidden Markov model, and the checks of its fit.

The states follow s₁ ~ initial and s_t ~ transition[s_{t−1}], and each emits y_t ~ f(· | s_t)
(Frühwirth-Schnatter, 2006, Finite Mixture and Markov Switching Models). The prior treats all states
alike, so their labels are fixed by putting one parameter of the emission in ascending order.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.arrays import numbers, require_counts
from bayesmodels.inputs.options import choice, no_outcomes
from bayesmodels.models.markov import derived, paths, plots
from bayesmodels.models.markov.em import first_guess, maximum_likelihood
from bayesmodels.models.markov.emissions import LogUniformNormal
from bayesmodels.models.markov.gibbs import HiddenMarkovPosterior
from bayesmodels.models.markov.inputs import labelled_sequences
from bayesmodels.models.markov.kernels import CATEGORICAL, NORMAL
from bayesmodels.models.markov.priors import with_defaults
from bayesmodels.models.markov.problem import Problem
from bayesmodels.models.markov.submodels import StateCounts, state_space
from bayesmodels.models.markov.variables import (
    HiddenMarkovRV,
    declare_emission,
    draw_observations,
    variable,
)
from bayesmodels.models.tables.dirichlet import DirichletPosterior
from bayesmodels.numerics.arrays import Array, Draws, thinned
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.target import Target
from bayesmodels.search.space import ModelPrior, OrderSpace
from bayesmodels.spec.checks import Check, predictive_check
from bayesmodels.spec.frequentist import Estimates
from bayesmodels.spec.posterior import share_of_draws
from bayesmodels.spec.provenance import Improper, Observations
from bayesmodels.spec.story import Name, Story, counted, rounded
from bayesmodels.spec.submodels import Search, Submodels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REPLICATES = 400
"""Data sets drawn for a predictive check: its p-value then has a standard error below 0.025."""
_PRIOR_HITS = 15_000
"""Prior draws in a region, which give its probability to better than 1%."""
_MIN_SEPARATION = 3.0
"""States whose gap is this many of its posterior sd seldom swap labels."""
_NEAR_BOUND = 1.25
"""A σ within this factor of its lower bound may be held up by it."""
_BOUND_DRAWS = 15
"""Enough to tell whether most draws have a σ at its bound."""
_BOUND_LEVEL = 0.001
"""The chance that a state whose σ is at the bound shows values so close together."""


@dataclass(frozen=True, eq=False)
class HiddenMarkov(derived.LongRun):
    """A Markov chain of unseen states, each of which emits one observation."""

    problem: Problem

    plot_kinds = "states", "forecast", "transitions"

    @property
    def state_labels(self) -> list[int]:
        return list(range(self.problem.states))

    @cached_property
    def parameters(self) -> Parameters:
        states, emission = self.state_labels, self.problem.emission
        chain = {"transition": {"from": states, "to": states}, "initial": {"state": states}}
        dims: dict[str, Any] = {"state": states, **emission.coordinates}
        return Parameters({**chain, **dict.fromkeys(emission.variables, dims)})

    @property
    def _is_discrete(self) -> bool:
        return self.problem.emission.kind != NORMAL

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {"y": self.problem.data.seen.astype(np.int64 if self._is_discrete else float)}

    @cached_property
    def observations(self) -> Observations:
        return Observations.of([self.problem.data.seen], is_discrete=self._is_discrete)

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset()

    @property
    def has_hard_bounds(self) -> bool:
        """No transform keeps categorical states in order, so the density is 0 outside it."""
        return self.problem.emission.kind == CATEGORICAL and self.problem.states > 1

    def describe(self) -> dict[str, str]:
        problem, k, emission = self.problem, self.problem.states, self.problem.emission
        stay, move, initial = problem.concentration[0, [0, k - 1, k]]
        rows = f"{stay:g}" if stay == move else f"{stay:g} to stay, {move:g} to move"
        chain = f"Dirichlet({rows}) on each row of transition; Dirichlet({initial:g}) on initial; "
        states = f"{k} states, in ascending order of {emission.order}" if k > 1 else "1 state"
        prior = chain + emission.describe() if k > 1 else emission.describe()
        return {
            "Model": f"hidden Markov model with {emission.name} emissions and {states}",
            "Data": problem.data.describe(),
            "Prior": prior,
        }

    def story(self) -> Story:
        problem, k, emission = self.problem, self.problem.states, self.problem.emission
        prior, scale = emission.prior_words()
        if k > 1:
            stay, move = map(rounded, problem.concentration[0, [0, k - 1]])
            weight = stay if stay == move else f"{stay} for staying and {move} for each move"
            prior += (
                " Each row of the transition matrix had a Dirichlet prior "
                f"with concentration {weight}."
            )
        measures = {"mu": "mean", "sigma": "SD", "rate": "rate", "initial": "initial probability"}
        names = {
            f"{variable}[{state}]": Name(measure, f"state {state}")
            for variable, measure in measures.items()
            for state in self.state_labels
        }
        names |= {
            f"emission[{state}, {label}]": Name("probability", f"{label} in state {state}")
            for state in self.state_labels
            for label in emission.coordinates.get("category", ())
        }
        kind = emission.name.replace("poisson", "Poisson")
        return Story(
            model=f"a hidden Markov model with {counted(k, 'state')} and {kind} emissions",
            data=problem.data.in_words(),
            prior=prior,
            names=names | self.transition_names,
            effects=(*emission.variables, "transition") if k > 1 else emission.variables,
            nuisance=("initial",),
            prior_scale=scale,
        )

    def declare(self, model: pm.Model) -> None:
        problem, k, observed = self.problem, self.problem.states, self.observed["y"]
        model.add_coord("row", self._times)
        if k > 1:
            priors = setting(problem.concentration[:, :k]), setting(problem.concentration[:, k])
            transition = pm.Dirichlet("transition", priors[0], dims=("from", "to"))
            initial = pm.Dirichlet("initial", priors[1], dims="state")
        else:
            transition = pm.Deterministic("transition", pt.ones((1, 1)), dims=("from", "to"))
            initial = pm.Deterministic("initial", pt.ones(1), dims="state")
        emission = declare_emission(model, problem.emission, first_guess(problem))
        theta = pt.concatenate([transition, initial[:, None], emission], axis=1)
        y = variable(
            HiddenMarkovRV(dtype=observed.dtype.name),
            setting(problem.emission.kind),
            theta,
            data(model, "bounds", problem.data.bounds),
            data(model, "position", np.flatnonzero(problem.data.present), "row"),
        )
        model.register_rv(y, "y", observed=data(model, "y_data", observed, "row"), dims=("row",))

    @property
    def _times(self) -> pd.Index:
        """The coordinates of the observations: one sequence's times, or else their numbers."""
        data = self.problem.data
        if data.container is None and data.clock.step is not None:
            return data.clock.coordinates[data.present]
        return pd.RangeIndex(len(data.seen))

    def log_likelihood(self, draws: Draws) -> Draws:
        return {"y": paths.one_step_log_densities(self.problem, self.problem.join(draws))}

    def restrict(self, equalities: Region) -> Self:
        raise InputError(
            "A hidden Markov model tests no equalities. Compare numbers of states with bm.select."
        )

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """The chain's prior treats all states alike, so their order does not change it."""
        problem, named = self.problem, self.parameters.holding(inequalities.involved)
        k, variables = problem.states, tuple(named.variables)
        if k > 1 and variables in (("transition",), ("initial",)):
            rows = problem.concentration.T
            alpha = rows[k:] if variables == ("initial",) else rows[:k]
            region = inequalities.relabelled(self.parameters.labels, named.labels)
            return DirichletPosterior(named, alpha, 1).probability(region, rng)

        def draw(count: int) -> Draws:
            draws = problem.emission.split(problem.draw_emissions(rng, count))
            return draws if set(variables) <= set(draws) else draws | problem.draw_chain(rng, count)

        return share_of_draws(inequalities, self.parameters, draw, enough=_PRIOR_HITS)

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        problem = self.problem
        emissions = problem.emission.split(problem.draw_emissions(rng, count))
        return problem.draw_chain(rng, count) | emissions

    def scale_prior(self, factor: float) -> Self:
        """Widen the prior on what tells the states apart: their means, rates or categories."""
        emission = self.problem.emission.scale_prior(factor)
        return replace(self, problem=replace(self.problem, emission=emission))

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], Self]]:
        """The first steps keep the prior that was scaled to all the data."""
        no_outcomes(outcomes)
        return len(self.problem.data.values), lambda n: replace(self, problem=self.problem.head(n))

    def target(self, method: str) -> Target | None:
        return HiddenMarkovPosterior(self.problem) if method in ("auto", "gibbs") else None

    def advice(self, draws: Draws) -> str:
        thetas = self.problem.join(draws)
        return _held_by_bound(self.problem, thetas) or _better_order(self.problem, thetas)

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        if null is not None:
            raise InputError(
                "EM gives estimates and no test. Compare numbers of states with "
                "bm.select(model, score='bic')."
            )
        return maximum_likelihood(self.problem, self.parameters, quantiles, **options)

    def with_states(self, states: int) -> Self:
        """Return the model with fewer states, under the same prior."""
        return replace(self, problem=self.problem.fewer(states))

    def model_space(self, keep: str | Iterable[str], prior: ModelPrior | None) -> OrderSpace:
        return state_space(self.problem.states, keep, prior)

    def submodels(self, search: Search) -> Submodels:
        return StateCounts(self.problem, self.with_states, search)

    def state_probabilities(self, draws: Draws, filtered: bool) -> pd.DataFrame:
        return paths.state_probabilities(self.problem, self.problem.join(draws), filtered)

    def best_path(self, draws: Draws) -> pd.Series:
        return paths.best_path(self.problem, self.problem.join(draws))

    def forecast(
        self,
        draws: Draws,
        steps: int,
        quantiles: np.ndarray,
        rng: np.random.Generator,
        **future: Any,
    ) -> pd.DataFrame:
        sequence = derived.forecast_options(**future)
        return paths.forecast(self.problem, self.problem.join(draws), steps, quantiles, sequence)

    def forecast_draws(
        self, draws: Draws, steps: int, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame:
        sequence = derived.forecast_options(**future)
        return paths.forecast_draws(self.problem, self.problem.join(draws), steps, rng, sequence)

    def score(
        self,
        draws: Draws,
        new_data: Any,
        quantiles: np.ndarray,
        rng: np.random.Generator,
        **future: Any,
    ) -> pd.DataFrame:
        data = self.problem.data.one(derived.forecast_options(**future))
        observed = data.clock.held_out(self._held_out_values(new_data))
        problem = replace(self.problem, data=data)
        return paths.score(problem, problem.join(draws), observed, quantiles, rng)

    def _held_out_values(self, new_data: Any) -> pd.Series:
        """Read later values as the fitted ones were read."""
        labels = self.problem.data.labels
        if labels is None:
            values = numbers(new_data, "new_data")
            if self._is_discrete:
                require_counts(values.dropna(), "new_data")
            return values
        data = labelled_sequences(new_data, "new_data", labels)
        return pd.Series(data.values, data.index)

    @property
    def history(self) -> pd.Series:
        data = self.problem.data
        if data.container is not None:
            raise InputError("A back-test needs one sequence. For several, use fit.score.")
        return data.like(
            data.values if data.labels is None else np.nan_to_num(data.values).astype(int)
        )

    def rewound(self, arguments: Mapping[str, Any], count: int) -> dict[str, Any]:
        """Forget the parts of the prior that are the defaults for all the data."""
        problem = self.problem
        usual = with_defaults(None, arguments["emission"], problem.data, problem.noise)
        prior = {
            name: given
            for name, given in arguments["prior"].items()
            if not np.array_equal(given, usual.get(name))  # type: ignore[arg-type]
        }
        return {**arguments, "y": self.history.iloc[:count], "prior": prior}

    def predict(
        self, draws: Draws, new_data: Any, quantiles: np.ndarray, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        raise InputError(
            "A hidden Markov model has no predictors. Use forecast(steps) for the future, or "
            "state_probabilities() for the past."
        )

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Any:
        problem = self.problem
        values = {"transition": np.ones((1, 1)), "initial": np.ones(1), **values}
        # The first states of a padded draw are a whole model.
        if 0 < np.count_nonzero(np.any(values["transition"], axis=-1)) < len(values["initial"]):
            _, problem, (theta,) = next(paths.by_states(problem, problem.join(values)[None]))
            values = problem.split(theta)
        kind, bounds = problem.emission.kind, problem.data.bounds
        return problem.data.like(draw_observations(kind, problem.read(values), bounds, rng))

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return _checks(self.problem, self.problem.join(draws), rng)

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        if choice(kind, "kind", self.plot_kinds) == "states":
            return plots.states(self.problem, self.problem.join(draws), **options)
        if kind == "forecast":
            return plots.forecast(self, self.problem.data, draws, rng, **options)
        return plots.transitions(draws["transition"].mean(axis=0), self.state_labels, **options)


def _separation(values: Array) -> float:
    """Return the least gap between neighbouring states, in posterior sd of that gap."""
    gaps = np.diff(np.sort(values), axis=1)
    return float(np.min(gaps.mean(axis=0) / (gaps.std(axis=0) + 1e-300), initial=np.inf))


def _better_order(problem: Problem, thetas: Array) -> str:
    """Advise another order, if it tells apart the states that the chosen one mixes up."""
    if problem.emission.kind != NORMAL or len(thetas) < 100:
        return ""
    other = int(problem.emission.key.argmin())
    chosen_gap = _separation(problem.ranks(thetas))
    other_gap = _separation(thetas[..., other - 2])
    if chosen_gap > _MIN_SEPARATION - 1 or other_gap < 2 * _MIN_SEPARATION:
        return ""
    name = problem.emission.variables[other]
    return (
        f"The states differ in {name} and hardly in {problem.emission.order}, which orders them, "
        f"so each label mixes several. Pass order={name!r}."
    )


def _held_by_bound(problem: Problem, thetas: Array) -> str:
    """Look for a state that the default bound on σ holds wider than its own values.

    The bound is meant to do so for a repeated value, which is pointed out. Any other state's σ
    would be wrong, so the fit is refused.
    """
    emission, data = problem.emission, problem.data
    if not isinstance(emission, LogUniformNormal) or emission.bounds[0] != problem.noise:
        return ""
    low, high = emission.bounds
    thetas = thinned(thetas, _BOUND_DRAWS)
    held = thetas[thetas[..., -1].min(axis=1) < _NEAR_BOUND * low]
    if 2 * len(held) < len(thetas):
        return ""
    # One draw stands for all, as their narrowest states need not be the same one.
    theta = held[-1]
    shares = next(problem.smooth([theta]))[theta[:, -1].argmin(), data.present]
    values, places, counts = np.unique(data.seen, return_inverse=True, return_counts=True)
    weights = np.bincount(places, shares)

    def sd_below_bound(weights: Array) -> float | None:
        if (count := weights.sum()) < 2:
            return None
        sd = np.sqrt(weights @ (values - weights @ values / count) ** 2 / count)
        is_sure = special.chdtr(count - 1, count * (sd / low) ** 2) < _BOUND_LEVEL
        return sd if is_sure and sd < low / _NEAR_BOUND else None

    # Counted once each, repeated values cannot make a state narrow.
    if sd := sd_below_bound(weights / counts):
        raise InputError(
            f"A state's values have an sd of about {sd:.2g}, and the default prior allows no sigma "
            f"below {low:.2g}. Pass prior={{'sigma': ({sd / 3:.2g}, {high:.2g})}}."
        )
    if sd_below_bound(weights) is None:
        return ""
    most = weights.argmax()
    return (
        f"A state has closed in on the value {values[most]:g}, which occurs {counts[most]:,} "
        f"times, so its sigma shows only the prior's lower bound, {low:.2g}. If that value stands "
        "for no observation, replace it by NaN."
    )


def _statistics(problem: Problem, y: Array, pairs: Array, triples: Array) -> dict[str, float]:
    lags = {f"dependence at lag {lag}": (y[t], y[t + lag]) for lag, t in ((1, pairs), (2, triples))}
    if problem.emission.kind == CATEGORICAL:
        return {name: np.mean(a == b) for name, (a, b) in lags.items() if len(a)}
    seen = y[problem.data.present]
    centre, sd = seen.mean(), seen.std() or 1.0
    found = {
        k: np.mean((a - centre) * (b - centre)) / sd**2 for k, (a, b) in lags.items() if len(a)
    }
    return found | {"spread": seen.std(), "least value": seen.min(), "greatest value": seen.max()}


def _checks(problem: Problem, thetas: Array, rng: np.random.Generator) -> list[Check]:
    """Check the most probable number of states, if the draws are of several."""
    _, problem, thetas = max(paths.by_states(problem, thetas), key=lambda found: len(found[2]))
    data, chosen = problem.data, thinned(thetas, _REPLICATES)
    # An empty state drifts through the order, so each draw is asked for its own rarest.
    visits = (paths.smoothed(problem, theta[None]) @ data.present for theta in chosen)
    rarest = float(np.median([counts.min() for counts in visits]))
    is_used = rarest >= 2
    verdict = "every state is used" if is_used else "a state is all but empty: try fewer"
    found = [Check("observations in the rarest state", rarest, verdict, is_used)]
    if problem.states > 1:
        gap = _separation(problem.ranks(thetas))
        verdict = "the order tells the states apart"
        if gap < _MIN_SEPARATION:
            verdict = _better_order(problem, thetas) or (
                f"some states overlap in {problem.emission.order}, so their summaries mix: "
                "try fewer states, or another order"
            )
        found.append(Check("least gap between states, in sd", gap, verdict, gap >= _MIN_SEPARATION))
    runs = data.runs(2), data.runs(3)
    kind, bounds = problem.emission.kind, data.bounds
    replicas = [
        _statistics(problem, draw_observations(kind, t, bounds, rng), *runs) for t in chosen
    ]
    advice = "try more states, or another emission"
    return found + [
        predictive_check(name, seen, np.array([one[name] for one in replicas]), advice)
        for name, seen in _statistics(problem, data.values, *runs).items()
    ]
