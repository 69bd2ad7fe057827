"""What a posterior can be asked, whether it is exact or sampled, and what is read off draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.numerics.arrays import Array, Draws, blocks, thinned
from bayesmodels.numerics.derived import Derived, independent_sum, mapped, support_of
from bayesmodels.numerics.functions import End, Support, affine
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Marginal

SUMMARY_COLUMNS = ["mean", "sd", "lower", "upper"]
UNKNOWN_SUPPORT = Support(End(0.0), End(0.0))
"""It has no infinite end, so the range of the draws stands in for it."""

# Gives the log of a probability of one in ten a standard error of 0.005.
_MAX_DRAWS = 400_000
# Draws made at once. Counting may stop after any block.
_BLOCK_DRAWS = 20_000
# Draws times parameters, which bounds the time that a wide model takes.
_MAX_VALUES = 2**26
# Independent draws for what has no exact marginal. They place a 95% interval to 0.01 sd.
_POINTS = 100_000
# The numbers in them, which are all held at once: 128 MB.
_MAX_POINT_VALUES = 2**24
# A prior may be drawn a value at a time, so it gets fewer.
_PRIOR_POINTS = 20_000


class Posterior(ABC):
    """The joint distribution of a model's parameters, given the data."""

    parameters: Parameters
    problems: tuple[str, ...] = ()
    """The checks that a sampler failed."""
    has_atoms: bool = False
    """Whether a single value of a parameter can have positive probability."""

    @abstractmethod
    def marginal(self, position: int) -> Marginal:
        """Return the distribution of one parameter."""

    @abstractmethod
    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        """Return the probability of a region. Any Monte Carlo estimate draws from ``rng``."""

    @abstractmethod
    def points(self, rng: np.random.Generator) -> Array:
        """Return draws of all the parameters, one in each row."""

    def effective_sizes(self, series: Array) -> Array:
        """Return what each row, a function of `points`, is worth in independent draws."""
        return np.full(len(series), float(series.shape[1]))

    def share(self, inside: Array, values: Array) -> Estimate:
        """Estimate a probability from which of the `points` lie inside.

        If they never or always do, the correlation of the ``values`` involved has to serve.
        """
        series = inside[None] if 0 < inside.mean() < 1 else values.T
        trials = float(np.fmin.reduce(self.effective_sizes(series), initial=len(inside)))
        return Estimate.share(inside.mean() * trials, trials)

    def support(self, position: int) -> Support:
        """Return where a parameter can lie. Of draws, only a coefficient's is known: everywhere."""
        parameters = self.parameters
        is_coefficient = "beta" in parameters.variables and "term" in parameters.variables["beta"]
        if is_coefficient and position in parameters.names["beta"]:
            return Support()
        return UNKNOWN_SUPPORT

    def are_independent(self, first: Array, second: Array) -> bool:
        """Tell whether two sets of parameters are known to be independent."""
        return False

    def summary(self, quantiles: np.ndarray) -> pd.DataFrame:
        """Tabulate every parameter's mean, sd and quantiles."""
        rows = [summary_row(self.marginal(i), quantiles) for i in range(len(self.parameters))]
        return summary_table(np.array(rows), self.parameters.labels)

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        """Summarise new observations, or their means."""
        raise InputError(
            "predict needs a model as its factory made it. For any other PyMC model, use "
            "pm.sample_posterior_predictive(fit.idata, model=fit.model)."
        )


class ExactPosterior(Posterior):
    """A posterior known through closed forms and quadrature."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        """Return independent draws of every variable of the PyMC model."""

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        """Use a marginal for a region of one parameter, and independent draws for the rest."""
        if len(region.involved) == 1:
            return Estimate(self.marginal(region.involved[0]).log_mass(*region.intervals))
        exact = self.linear_probability(region)
        return exact or share_of_draws(region, self.parameters, partial(self.draw, rng))

    @property
    def point_count(self) -> int:
        return _affordable(_POINTS, self.parameters)

    def points(self, rng: np.random.Generator) -> Array:
        return self.parameters.flatten(self.draw(rng, self.point_count))

    def support(self, position: int) -> Support:
        return support_of(self.marginal(position))

    @property
    def independent_sets(self) -> Array | None:
        """For each parameter the number of its set, if sets of them are independent."""
        return None

    def are_independent(self, first: Array, second: Array) -> bool:
        sets = self.independent_sets
        return sets is not None and not np.isin(sets[first], sets[second]).any()

    def linear_marginal(self, row: Array) -> Marginal | None:
        """Return the distribution of ``row @ parameters``, or None if it has to be drawn."""
        used = np.flatnonzero(row)
        if len(used) == 1:
            return mapped(self.marginal(int(used[0])), affine(row[used[0]], 0.0))
        sets = self.independent_sets
        if sets is None or not np.ptp(sets[used]):
            return None
        parts = [self.linear_marginal(row * (sets == each)) for each in np.unique(sets[used])]
        found = [part for part in parts if part is not None]
        return independent_sum(found) if len(found) == len(parts) else None

    def ratio_marginal(self, top: Array, bottom: Array) -> Marginal | None:
        """Return the distribution of the ratio of two dependent linear functions, if known."""
        return None

    def linear_probability(self, region: Region) -> Estimate | None:
        """Return the probability of one constraint, if its marginal is exact that far out."""
        marginal = self.linear_marginal(region.rows[0]) if len(region) == 1 else None
        if marginal is None:
            return None
        log = marginal.log_mass(*region.intervals)
        is_too_far = isinstance(marginal, Derived) and log < marginal.min_log_mass
        return None if is_too_far else Estimate(log)

    def linear_summaries(self, rows: Array, quantiles: Array) -> Array | None:
        """Return `summary_row` of many linear functions, if that is faster than one by one."""
        return None


@dataclass(frozen=True, eq=False)
class DrawnPrior(Posterior):
    """A prior that is known only through independent draws of some of the variables."""

    parameters: Parameters
    rows: Array
    """The linear functions that are wanted. Variables that none of them weighs are left at 0."""
    draw: Callable[[np.random.Generator, int], Draws]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.parameters.holding(np.flatnonzero(self.rows.any(axis=0))).variables)

    def points(self, rng: np.random.Generator) -> Array:
        count = _affordable(_PRIOR_POINTS, self.parameters)
        draws, points = self.draw(rng, count), np.zeros((count, len(self.parameters)))
        for name in self.variables:
            if name not in draws:
                raise UndefinedBayesFactor(
                    f"There is no Bayes factor: the prior on {name} is improper, or cannot be "
                    "drawn from for a nonlinear hypothesis. Use fit.probability."
                )
            points[:, self.parameters.names[name]] = draws[name].reshape(count, -1)
        return points

    def marginal(self, position: int) -> Marginal:
        raise NotImplementedError("A drawn prior has only its points.")

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        points = self.points(rng)
        return self.share(region.contains(points), points[:, region.involved])


def _affordable(count: int, parameters: Parameters) -> int:
    return min(count, max(_MAX_POINT_VALUES // len(parameters), 1000))


def thinned_draws(draws: Draws, most: int) -> Draws:
    """Keep at most so many draws of each variable."""
    return {name: thinned(values, most) for name, values in draws.items()}


def summary_row(marginal: Marginal, quantiles: np.ndarray) -> np.ndarray:
    """Return the values of `SUMMARY_COLUMNS` for one distribution."""
    return np.append(marginal.mean_and_sd(), marginal.quantile(quantiles))


def summary_table(rows: np.ndarray, labels: list[str]) -> pd.DataFrame:
    """Label the values of `SUMMARY_COLUMNS`."""
    index, columns = _index(tuple(labels)).copy(), _index(tuple(SUMMARY_COLUMNS)).copy()
    return pd.DataFrame(rows, index=index, columns=columns, copy=False)


@lru_cache(maxsize=8)
def _index(labels: tuple[str, ...]) -> pd.Index:
    """Remember an index of text, which pandas takes longer to make than to copy."""
    return pd.Index(list(labels))


def share_of_draws(
    region: Region,
    parameters: Parameters,
    draw: Callable[[int], Mapping[str, Array]],
    enough: float = np.inf,
) -> Estimate:
    """Count the draws in a region, until there are ``enough`` or the effort is spent.

    ``draw`` makes so many draws of at least the variables that the region involves.
    """
    narrow = parameters.holding(region.involved)
    region = region.relabelled(parameters.labels, narrow.labels)
    return share_of_points(region, lambda count: narrow.flatten(draw(count)), enough)


def share_of_points(
    region: Region, draw: Callable[[int], Array], enough: float = np.inf
) -> Estimate:
    """Do as `share_of_draws` does, for draws that are the region's own points in rows."""
    hits = 0
    width = region.rows.shape[1]
    total = min(_MAX_DRAWS, max(_MAX_VALUES // width, 1000))
    for part in blocks(total, width, min(width * _BLOCK_DRAWS, 2**21)):
        hits += region.contains(draw(part.stop - part.start)).sum()
        if hits >= enough:
            break
    return Estimate.share(hits, part.stop)


def even_levels(count: int, rng: np.random.Generator) -> Array:
    """Shuffle evenly spread probabilities, which leave far less Monte Carlo error than random."""
    return rng.permutation((np.arange(count) + 0.5) / count)


def summarise_draws(
    values: Array, quantiles: Array, means: Array | None = None, noise: Array | float = 0.0
) -> Array:
    """Replace the last axis, which is that of the draws, by their mean, sd and quantiles.

    If the values are ``means`` plus errors of the mean variance ``noise``, the moments come from
    those, which is more accurate.
    """
    means = values if means is None else means
    ordered = np.array(values, order="C")
    ordered.sort()
    ranks = np.ceil(quantiles * ordered.shape[-1] - 1e-9).astype(int)
    ends = ordered[..., np.maximum(ranks - 1, 0)]
    moments = np.stack(
        [means.mean(axis=-1), np.sqrt(means.var(axis=-1, ddof=means.shape[-1] > 1) + noise)],
        axis=-1,
    )
    return np.concatenate([moments, ends], axis=-1)
