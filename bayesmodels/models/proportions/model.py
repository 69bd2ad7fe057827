"""Binomial proportions: the exact posterior, the classical tests, the model and its factory.

Each group has y ~ Binomial(n, p), and each p has the same prior, independently, which `updates`
turns into a posterior. An equality pools groups or fixes their p, which gives a smaller model of
the same kind.

The exact confidence intervals are those of Clopper and Pearson (1934).
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import scipy
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable
from scipy import special

from bayesmodels.backend.factory_model import build, data
from bayesmodels.errors import InputError, warn
from bayesmodels.hypotheses.orderings import Factor, ordering_probability
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.arrays import (
    aligned,
    complete_rows,
    has_labels,
    is_count,
    numbers,
    require_counts,
)
from bayesmodels.inputs.calls import COUNTING
from bayesmodels.inputs.frames import require_distinct_levels
from bayesmodels.inputs.options import choice, listing, no_options
from bayesmodels.inputs.tables import running_counts
from bayesmodels.models.proportions.updates import (
    binomial_kernel,
    log_choose,
    log_kernel_means,
    posterior_of,
)
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Atoms, BetaMarginal, Continuous, Marginal, first_integer
from bayesmodels.priors import Beta, Prior
from bayesmodels.spec.base import ExactSpec
from bayesmodels.spec.checks import Check, count_pull
from bayesmodels.spec.factories import factory
from bayesmodels.spec.frequentist import Estimates, Test, estimate_table, sided, single_null
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, ExactPosterior, share_of_points, summary_row
from bayesmodels.spec.provenance import Improper, Observations
from bayesmodels.spec.responses import Groups, Response
from bayesmodels.spec.scalar_priors import DiscretePrior, ScalarPrior, scalar_prior
from bayesmodels.spec.story import Name, Story, counted, dropped_words, prior_words, scale_of
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study, score_distinct

type Counts = ArrayLike | Mapping[Any, float] | pd.Series

_UNIFORM = Beta(1, 1)
# More counts of 0 or 1 than this, each out of as many trials as there are counts, are raw outcomes.
_MAX_PLAUSIBLE = 5


@dataclass(frozen=True, eq=False)
class Ties:
    """Which groups share a proportion, and which have theirs fixed."""

    pool: np.ndarray
    """For each group, the number of the free proportion that it has, or −1."""
    fixed: np.ndarray

    @classmethod
    def none(cls, groups: int) -> "Ties":
        return cls(np.arange(groups), np.zeros(groups))

    @classmethod
    @lru_cache(maxsize=32)  # A hypothesis that is asked again is the same region.
    def of(cls, equalities: Region) -> "Ties":
        """Read equalities such as ``p[A] = p[B]`` and ``p[C] = 0.5``."""
        fixed, basis, free = equalities.narrowed().solve()
        is_free = basis.any(axis=1)
        if (
            fixed[is_free].any()
            or not np.isin(basis, (0, 1)).all()
            or (basis.sum(axis=1) > 1).any()
        ):
            raise InputError(
                "An equality may set a proportion to a number or to another proportion. Other "
                "relations leave no room for the same prior; test a narrow interval instead."
            )
        if ((fixed < 0) | (fixed > 1)).any():
            raise InputError(f"A proportion lies in [0, 1], so it cannot be {_outside(fixed):g}.")
        used = equalities.involved
        ties = cls.none(equalities.rows.shape[1])
        # Each group takes the place of the free one that it is tied to; the places then close up.
        ties.pool[used] = np.where(is_free, basis @ used[free], -1)
        ties.fixed[used] = fixed
        return cls(np.unique(np.append(-1, ties.pool), return_inverse=True)[1][1:] - 1, ties.fixed)

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """Add up counts within each free proportion."""
        return np.bincount(self.pool + 1, counts)[1:]

    def log_kernel_mean(
        self, prior: ScalarPrior, successes: np.ndarray, trials: np.ndarray
    ) -> np.ndarray:
        """Return the log evidence less the binomial coefficients, for each row of counts."""
        fixed = binomial_kernel(successes, trials, self.fixed)[:, self.pool < 0]
        pooled = (np.array([self.totals(row) for row in counts]) for counts in (successes, trials))
        return fixed.sum(axis=1) + log_kernel_means(prior, *pooled).sum(axis=1)

    def in_pools(self, region: Region) -> Region:
        """Restate a region of the groups' proportions in the free ones."""
        used = region.involved
        pools = np.arange(self.pool.max() + 1)
        basis = (self.pool[used, None] == pools).astype(float)
        return region.narrowed().substitute(self.fixed[used], basis)


def _outside(values: np.ndarray) -> float:
    return float(values[np.abs(values - 0.5).argmax()])


@dataclass(frozen=True, eq=False)
class ProportionPosterior(ExactPosterior):
    """Beta(a + successes, b + failures) under a Beta prior, and quadrature under any other."""

    parameters: Parameters
    successes: np.ndarray
    trials: np.ndarray
    prior: ScalarPrior
    ties: Ties

    @property
    def has_atoms(self) -> bool:  # type: ignore[override]
        return isinstance(self.prior.distribution, Atoms)

    @cached_property
    def _pools(self) -> list[Factor]:
        """Each free proportion's posterior."""
        counts = list(zip(*map(self.ties.totals, (self.successes, self.trials)), strict=True))
        updates = {pair: posterior_of(self.prior, *pair) for pair in set(counts)}
        return [updates[pair] for pair in counts]

    @cached_property
    def log_evidence(self) -> float:
        log = self.ties.log_kernel_mean(self.prior, self.successes[None], self.trials[None])[0]
        return float(log_choose(self.trials, self.successes).sum() + log)

    @property
    def independent_sets(self) -> np.ndarray:
        return self.ties.pool

    def marginal(self, position: int) -> Factor:
        pool = self.ties.pool[position]
        return self._pools[pool] if pool >= 0 else Atoms(self.ties.fixed[[position]], np.zeros(1))

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        pooled = self.ties.in_pools(region)
        variables = self._pools
        if len(pooled.involved) == 1:
            return Estimate(variables[pooled.involved[0]].log_mass(*pooled.intervals))
        if not len(pooled):
            return Estimate(0.0)
        used = [variables[j] for j in pooled.involved]
        exact = ordering_probability(variables, pooled) or self.linear_probability(region)
        return exact or share_of_points(
            pooled.narrowed(), lambda count: np.column_stack([_draw(p, rng, count) for p in used])
        )

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        pools = [_draw(found, rng, size) for found in self._pools]
        columns = [
            pools[pool] if pool >= 0 else np.full(size, value)
            for pool, value in zip(self.ties.pool, self.ties.fixed, strict=True)
        ]
        p = np.column_stack(columns) if self.parameters.variables["p"] else columns[0]
        return self.prior.with_bookkeeping("p", p)

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        index = pd.Index(self.parameters.variables["p"].get("group", [0]))
        trials = self.trials if new_data is None else new_data
        proportions = [self.marginal(i) for i in range(len(index))]
        return predict_counts(proportions, index, trials, quantiles, with_noise)


def predict_counts(
    proportions: Sequence[Factor],
    index: pd.Index,
    trials: Any,
    quantiles: np.ndarray,
    with_noise: bool,
) -> pd.DataFrame:
    """Summarise each group's successes in new trials, or their mean."""
    if _is_one_number(trials):
        trials = [trials] * len(index)
    trials = aligned(trials, "new_data, the number of new trials,", index)
    require_counts(trials, "new_data, the number of new trials,")
    rows = [
        predict_count(p, count, quantiles) if with_noise else count * summary_row(p, quantiles)
        for p, count in zip(proportions, trials, strict=True)
    ]
    return pd.DataFrame(np.array(rows), index=index, columns=SUMMARY_COLUMNS)


def _draw(p: Marginal, rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.beta(p.a, p.b, size) if isinstance(p, BetaMarginal) else p.quantile(rng.random(size))


def predict_count(p: Factor, trials: float, quantiles: np.ndarray) -> list[float]:
    """Summarise the successes in new trials, whose distribution is binomial mixed over p."""
    mean, sd = p.mean_and_sd()
    count_sd = np.sqrt(max(trials * mean * (1 - mean) + trials * (trials - 1) * sd**2, 0.0))
    density = p.density() if isinstance(p, Continuous) else p

    def cdf(count: int) -> float:
        if not 0 <= count < trials:
            return float(count >= 0)
        # As a function of p the binomial distribution function is a step, resolved here.
        shapes = count + 1, trials - count
        steps = special.betaincinv(*shapes, special.ndtr(np.arange(-6.0, 7.0, 2.0)))
        points, weights = density.points(steps)
        return float(weights @ special.betaincc(*shapes, points))

    guesses = trials * mean + count_sd * special.ndtri(quantiles)
    ends = (first_integer(cdf, q, round(x)) for q, x in zip(quantiles, guesses, strict=True))
    return [trials * mean, count_sd, *ends]


def classical_proportions(
    labels: Sequence[str],
    successes: np.ndarray,
    trials: np.ndarray,
    null: Region | None,
    quantiles: np.ndarray,
    interval: str = "wald",
    **options: Any,
) -> Estimates:
    """Estimate each p by successes / trials, with Wald or exact (Clopper-Pearson) intervals."""
    no_options("classical", options, "interval")
    choice(interval, "interval", ("wald", "exact"))
    if not trials.all():
        raise InputError("A proportion with no trials has no classical estimate.")
    p, failures = successes / trials, trials - successes
    table = estimate_table(labels, p, np.sqrt(p * (1 - p) / trials), np.inf, quantiles)
    # With no successes, or no failures, Wald's interval would have no width.
    exact = (interval == "exact") | (successes == 0) | (failures == 0)
    lower = np.where(successes > 0, special.betaincinv(successes, failures + 1, quantiles[0]), 0.0)
    upper = np.where(failures > 0, special.betaincinv(successes + 1, failures, quantiles[1]), 1.0)
    table["lower"] = np.where(exact, lower, table["lower"].clip(lower=0))
    table["upper"] = np.where(exact, upper, table["upper"].clip(upper=1))
    kind = "exact" if exact.all() else "Wald (exact at 0 or 1)" if exact.any() else "Wald"
    log_likelihood = np.sum(log_choose(trials, successes) + binomial_kernel(successes, trials, p))
    test = None if null is None else _test(null, successes, trials)
    return Estimates(f"maximum likelihood, {kind} intervals", table, float(log_likelihood), test)


def _test(null: Region, successes: np.ndarray, trials: np.ndarray) -> Test:
    if len(null) > 1 and not len(null.inequalities):
        return _likelihood_ratio_test(Ties.of(null), successes, trials)
    row, interval = single_null(null)
    edge = interval.finite_ends[0]
    groups = null.involved
    Ties.of(Region(row[None], (Interval(edge, edge),)))  # The null's edge must be a valid model.
    if len(groups) == 1:
        return _binomial_test(interval, successes[groups[0]], trials[groups[0]])
    return _fisher_test(interval, successes[groups].astype(int), trials[groups].astype(int))


def _binomial_test(null: Interval, successes: float, trials: float) -> Test:
    alternative = "two-sided" if null.is_point else "greater" if null.upper < np.inf else "less"
    result = scipy.stats.binomtest(int(successes), int(trials), null.finite_ends[0], alternative)
    return Test("exact binomial test", float(result.pvalue))


def _fisher_test(null: Interval, successes: np.ndarray, trials: np.ndarray) -> Test:
    table = np.column_stack([successes, trials - successes])
    if null.is_point:
        return Test("Fisher's exact test", float(scipy.stats.fisher_exact(table).pvalue))
    tails = (scipy.stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    return Test("Fisher's exact test", sided(null, *tails))


def _likelihood_ratio_test(ties: Ties, successes: np.ndarray, trials: np.ndarray) -> Test:
    pooled = ties.totals(successes) / ties.totals(trials)
    fitted = np.where(ties.pool >= 0, np.append(pooled, 0.0)[ties.pool], ties.fixed)
    free = binomial_kernel(successes, trials, successes / trials)
    statistic = max(2 * float(np.sum(free - binomial_kernel(successes, trials, fitted))), 0.0)
    df = len(trials) - len(pooled)
    return Test("likelihood-ratio test", float(special.chdtrc(df, statistic)), statistic, (df,))


@dataclass(frozen=True, eq=False)
class Proportion(ExactSpec):
    """Independent binomial counts."""

    successes: np.ndarray
    trials: np.ndarray
    groups: Sequence[Hashable] | None
    prior: ScalarPrior
    dropped: int = 0
    ties: Ties | None = None

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters({"p": {} if self.groups is None else {"group": self.groups}})

    def _shaped(self, counts: np.ndarray) -> np.ndarray:
        return counts.astype(np.int64).reshape(() if self.groups is None else -1)

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {"successes": self._shaped(self.successes)}

    @cached_property
    def observations(self) -> Observations:
        successes = pd.Series(self.successes, index=self.groups)
        return Observations.of([successes], is_discrete=True, given=self.trials)

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset()

    def describe(self) -> dict[str, str]:
        counts = f"{self.successes.sum():,.0f} successes in {self.trials.sum():,.0f} trials"
        if self.groups is not None:
            counts += f", in {len(self.groups)} groups"
        if self.dropped:
            counts += f" ({self.dropped} dropped for missing values)"
        return {"Model": "binomial proportion", "Data": counts, "Prior": self.prior.label}

    def story(self) -> Story:
        groups = "" if self.groups is None else f" across {counted(len(self.groups), 'group')}"
        successes = counted(self.successes.sum(), "success", "successes")
        return Story(
            model="a binomial model",
            data=f"{successes} in {counted(self.trials.sum(), 'trial')}{groups}"
            + dropped_words(self.dropped, "group"),
            prior=f"{'Each' if groups else 'The'} proportion had {prior_words(self.prior)}.",
            names={"p": "proportion"},
            derived=self._comparisons(),
            prior_scale=scale_of(self.prior),
        )

    def _comparisons(self) -> dict[str, Name]:
        """Spell the difference and the ratio of two groups, the second against the first."""
        if self.groups is None or len(self.groups) != 2 or len(self.parameters) != 2:
            return {}
        (p, q), (first, second) = self.parameters.labels, self.groups
        return {
            f"{q} - {p}": Name("difference in proportion", f"{second} − {first}"),
            f"{q} / {p}": Name("proportion ratio", f"{second} / {first}"),
        }

    def declare(self, model: pm.Model) -> None:
        dims = None if self.groups is None else "group"
        self.declare_counts(model, self.prior.declare("p", dims, 0.5, 1.0))

    def declare_counts(self, model: pm.Model, p: TensorVariable) -> None:
        """Add the likelihood."""
        dims = None if self.groups is None else "group"
        trials = data(model, "trials", self._shaped(self.trials), dims)
        # PyMC would narrow integer observations to 32 bits.
        successes = data(model, "successes_data", self._shaped(self.successes) * 1.0, dims)
        pm.Binomial("successes", trials, p, observed=successes, dims=dims)

    @cached_property
    def posterior(self) -> ProportionPosterior:
        ties = self.ties or Ties.none(len(self.trials))
        return ProportionPosterior(self.parameters, self.successes, self.trials, self.prior, ties)

    @property
    def log_evidence(self) -> float:
        return self.posterior.log_evidence

    @property
    def batch_key(self) -> Hashable:
        return self.prior, None if self.groups is None else tuple(map(str, self.groups))

    def batch_log_evidence(self, specs: Sequence[Self], region: Region | None) -> np.ndarray | None:
        successes = np.array([spec.successes for spec in specs])
        trials = np.array([spec.trials for spec in specs])
        if region is not None and not len(region.inequalities):
            return Ties.of(region).log_kernel_mean(self.prior, successes, trials)
        if region is not None and self.groups is not None:
            return None
        logs = log_kernel_means(self.prior, successes, trials).sum(axis=1)
        if region is None:
            return logs
        pairs = list(zip(successes.flat, trials.flat, strict=True))
        masses = {p: posterior_of(self.prior, *p).log_mass(*region.intervals) for p in set(pairs)}
        prior_mass = self.prior.distribution.log_mass(*region.intervals)
        return logs + [masses[pair] for pair in pairs] - prior_mass

    def restrict(self, equalities: Region) -> Self:
        return replace(self, ties=Ties.of(equalities))

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return self.prior_distribution(inequalities.rows).probability(inequalities, rng)

    def prior_distribution(self, rows: np.ndarray) -> ProportionPosterior:
        nothing = np.zeros_like(self.trials)
        return replace(self, successes=nothing, trials=nothing).posterior

    @property
    def responses(self) -> Sequence[Response]:
        if self.groups is None or len(self.groups) < 2:
            return []
        places = range(len(self.groups))
        return [
            Groups(
                name="p", factor="group", labels=self.groups, positions=places, is_probability=True
            )
        ]

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        labels = self.parameters.labels
        return classical_proportions(
            labels, self.successes, self.trials, null, quantiles, **options
        )

    def scale_prior(self, factor: float) -> Self:
        return replace(self, prior=self.prior.scale_prior(factor))

    def replicate(
        self, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> int | pd.Series:
        hits = rng.binomial(self.trials.astype(np.int64), values["p"])
        return int(hits[0]) if self.groups is None else pd.Series(hits, index=self.groups)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return [count_pull(self.successes, self.trials, draws["p"].mean(axis=0))]

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], Self]]:
        shape = (
            "a 0 or 1 for each trial"
            if self.groups is None
            else "a pair (group, 0 or 1) for each trial"
        )
        if outcomes is not None and self.groups is None:
            outcomes = [(0, value) for value in numbers(outcomes, "outcomes")]
        table = pd.DataFrame(
            np.column_stack([self.trials - self.successes, self.successes]), self.groups
        )
        total, counts = running_counts(outcomes, table, shape)
        return total, lambda n: replace(
            self, successes=counts(n)[:, 1], trials=counts(n).sum(axis=1)
        )


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    p, given = study.probabilities("p"), study.truth["p"]
    nothing = dict.fromkeys(given.keys(), 0) if has_labels(given) else 0 * p[0]
    template = proportion(nothing, 0, **options).spec
    groups = p[0].size
    hits = study.rng.binomial(study.steps(groups), p.reshape(-1, 1, groups)).cumsum(axis=1)
    counts = np.stack(np.broadcast_arrays(hits, study.arms(groups)), axis=2).astype(float)
    logs = score_distinct(counts, lambda c: log_bf(replace(template, successes=c[0], trials=c[1])))
    return logs, template, {"p": p}


@factory(planner=_plan)
def proportion(
    successes: Counts,
    trials: Counts,
    *,
    prior: Prior | TensorVariable | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model successes as Binomial(trials, p), with one ``p`` for each group.

    Parameters
    ----------
    successes, trials : int, sequence, mapping or Series
        Counts. The labels of a Series or mapping name the groups, and two of them are matched
        by label. One number of trials serves every group.
    prior : optional
        The prior of each ``p``, independently: ``Beta(1, 1)`` by default, any other `Beta`,
        `LogitLogistic`, `Discrete`, `Piecewise`, `Normal`, `Flat`, `Jeffreys` or a PyMC
        ``.dist()``.
    missing : {"raise", "drop"}
        What to do with a group that lacks a count.

    Returns
    -------
    pymc.Model
        With the variable ``p``, which has the dimension ``group`` if there are groups.

    Notes
    -----
    The fit is exact under every prior. ``Jeffreys()`` is ``Beta(0.5, 0.5)``. A `Normal` or a PyMC
    distribution is truncated to [0, 1] and renormalised. `LogitLogistic` is the prior of R's
    ``proportionBF``, and should be centred on the value that is tested.

    `classical` gives the exact binomial test, and the Wald interval or, with ``interval="exact"``,
    Clopper and Pearson's.

    Examples
    --------
    >>> fit = bm.fit(bm.proportion({"A": 26, "B": 41}, 100))
    >>> round(fit.probability("p[B] > p[A]"), 4)
    0.9874
    """
    choice(missing, "missing", ("raise", "drop"))
    if is_count(successes) and is_count(trials) and successes <= trials:  # type: ignore[operator]
        hits, totals = np.array([[successes], [trials]], dtype=float)
        groups, dropped = None, 0
    else:
        by_group, trials_by_group, dropped = _read_counts(successes, trials, missing)
        hits, totals = by_group.to_numpy(copy=True), trials_by_group.to_numpy(copy=True)
        groups = None if _is_one_number(successes) else _group_labels(by_group.index)
    prior = _UNIFORM if prior is None else prior
    chosen = scalar_prior(prior, "p", is_probability=True)
    spec = Proportion(
        successes=hits,
        trials=totals,
        groups=groups,
        prior=chosen,
        dropped=dropped,
    )
    if isinstance(chosen, DiscretePrior) and spec.log_evidence == -np.inf:
        raise InputError(f"The data are impossible at every value of the prior {chosen.label}.")
    return build(spec, prior=prior)


def require_no_names(successes: Any, factory: str) -> None:
    """Refuse a formula, or a column's name, in the place of counts."""
    if isinstance(successes, str):
        raise InputError(f"{factory} needs numbers, not a formula or a name. {COUNTING}")


def _read_counts(successes: Any, trials: Any, missing: str) -> tuple[pd.Series, pd.Series, int]:
    """Return the successes and the trials by group, and how many groups were dropped."""
    require_no_names(successes, "proportion")
    given = trials if has_labels(trials) and not has_labels(successes) else successes
    index = numbers(given, "trials" if given is trials else "successes").index
    if _is_one_number(trials):
        trials = [trials] * len(index)
    counts = {
        "successes": aligned(successes, "successes", index),
        "trials": aligned(trials, "trials", index),
    }
    if index.inferred_type == "string":
        require_distinct_levels(
            index.unique(), "The list of groups", "make them a CategoricalIndex", 3
        )
    complete = complete_rows(counts, missing)
    hits, totals = (values[complete] for values in counts.values())
    if len(index) > _MAX_PLAUSIBLE and hits.max() == 1 and (totals == len(index)).all():
        warn(
            f"The {len(index):,} values of 0 and 1 are taken as so many groups, each of "
            f"{len(index):,} trials. If they are the outcomes of one group, pass their sum."
        )
    require_counts(hits, "successes")
    require_counts(totals, "trials")
    if (hits > totals).any():
        first = np.argmax(hits.to_numpy() > totals.to_numpy())
        raise InputError(
            f"There are more successes ({hits.iloc[first]:.0f}) than trials "
            f"({totals.iloc[first]:.0f}). The successes come first, then the trials."
        )
    return hits, totals, int((~complete).sum())


def _is_one_number(counts: Any) -> bool:
    return np.ndim(counts) == 0 and not has_labels(counts)


def _group_labels(index: pd.Index) -> list[Hashable]:
    labels = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in index]
    names = pd.Index([str(label) for label in labels])
    if names.has_duplicates:
        raise InputError(
            f"The group(s) {listing(names[names.duplicated()].unique())} appear more than once. "
            "Add up their counts, or give each its own label."
        )
    return labels
