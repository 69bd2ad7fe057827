"""The A/B test, its factory and its planned studies; `posterior` has the mathematics."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.expressions import Linear
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.arrays import has_labels, numbers
from bayesmodels.inputs.calls import COUNTING
from bayesmodels.models.ab_test.posterior import AbPosterior, TwoArms
from bayesmodels.models.proportions.model import Counts, Proportion, proportion, require_no_names
from bayesmodels.models.proportions.updates import log_choose
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.functions import EXP
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Density
from bayesmodels.priors import Normal, Prior, StudentT
from bayesmodels.spec import frequentist
from bayesmodels.spec.checks import Check
from bayesmodels.spec.factories import factory
from bayesmodels.spec.frequentist import Estimates
from bayesmodels.spec.one_parameter import OneParameter
from bayesmodels.spec.provenance import Observations
from bayesmodels.spec.responses import Groups, Quantities, Response
from bayesmodels.spec.scalar_priors import NormalPrior, StudentPrior, student_prior
from bayesmodels.spec.story import Name, Story, counted, prior_words, scale_of
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study, score_by_surface

DEFAULT_PRIOR = StudentT(3, 0, 1)
"""Near N(0, 1) for modest effects, with tails that yield to a large one."""
DEFAULT_BASELINE = Normal(0, 5)
"""A rate of one in 20,000 is two standard deviations out."""
MAX_TRIALS = 10**10
"""Beyond this, rounding in the log likelihood would show in a Bayes factor's fifth decimal."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AbTest(OneParameter[StudentPrior]):
    """Two binomial counts. Whatever needs no prior is left to the model of the same `counts`."""

    counts: Proportion
    baseline: NormalPrior

    name = "log_odds_ratio"

    @property
    def groups(self) -> Sequence[Hashable]:
        assert self.counts.groups is not None
        return self.counts.groups

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters({self.name: {}, "p": {"group": self.groups}})

    @cached_property
    def arms(self) -> TwoArms:
        return TwoArms(self.counts.successes, self.counts.trials, self.baseline)

    def with_counts(self, successes: Array, trials: Array) -> Self:
        """Return the same model of other data."""
        return replace(self, counts=replace(self.counts, successes=successes, trials=trials))

    @cached_property
    def log_null(self) -> float:
        return self.arms.log_null + float(log_choose(self.arms.trials, self.arms.successes).sum())

    def log_ratio(self, effects: Array) -> Array:
        return self.arms.rule(effects).log_total - self.arms.log_null

    @cached_property
    def density(self) -> Density:
        return self.arms.posterior(self.prior)

    @cached_property
    def posterior(self) -> AbPosterior:
        return AbPosterior(self.parameters, self.arms, self.prior, self.effect)

    @property
    def observed(self) -> dict[str, Array]:
        return self.counts.observed

    @property
    def observations(self) -> Observations:
        return self.counts.observations

    def describe(self) -> dict[str, str]:
        first, second = self._names
        return {
            "Model": f"A/B test, with the log odds ratio of {second} over {first}",
            "Data": " and ".join(
                f"{successes:,.0f} of {trials:,.0f} in {group}"
                for group, successes, trials in self._rows
            ),
            "Prior": f"{self.prior.label} on log_odds_ratio; "
            f"{self.baseline.label} on the mean log odds",
        }

    @property
    def _names(self) -> list[str]:
        return [group if isinstance(group, str) else f"group {group}" for group in self.groups]

    @property
    def _rows(self) -> list[tuple[str, float, float]]:
        return list(zip(self._names, self.arms.successes, self.arms.trials, strict=True))

    def story(self) -> Story:
        first, second = self._names
        return Story(
            model="a binomial model of two groups (an A/B test)",
            data=" and ".join(
                f"{counted(successes, 'event')} in {counted(trials, 'trial')} for {name}"
                for name, successes, trials in self._rows
            ),
            prior=f"The log odds ratio had {prior_words(self.prior)}, and the mean log odds had "
            f"{prior_words(self.baseline)}.",
            names={
                self.name: Name("log odds ratio", f"{second} vs {first}", ratio="odds ratio"),
                "p": "proportion",
            },
            prior_scale=scale_of(self.prior),
        )

    def declare(self, model: pm.Model) -> None:
        arms = self.arms
        psi = self.prior.declare(self.name, None, arms.axis.centre, arms.axis.scale)
        beta = self.baseline.declare("baseline", None, arms.log_odds.mean(), arms.axis.scale / 2)
        p = pm.Deterministic("p", pt.sigmoid(beta + psi * np.array([-0.5, 0.5])), dims="group")
        self.counts.declare_counts(model, p)

    def restate(self, region: Region) -> Region:
        """Use that the second proportion is greater just when the log odds ratio is positive."""
        constraints = [
            (self.parameters.unit(self.name), interval.mapped(-1))
            if row.tolist() == [0, 1, -1] and set(interval.finite_ends) == {0}
            else (row, interval)
            for row, interval in region
        ]
        return Region.of(constraints, len(self.parameters))

    def restrict(self, equalities: Region) -> Self:
        equalities = self.restate(equalities)
        if equalities.involved.tolist() != [0]:
            raise InputError(
                "An equality here may fix log_odds_ratio, or make the two proportions equal. "
                "For another, test a narrow interval, or use bm.proportion."
            )
        return super().restrict(equalities)

    @cached_property
    def without_data(self) -> AbPosterior:
        """The prior, as a posterior."""
        return self.with_counts(np.zeros(2), np.zeros(2)).posterior

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        if inequalities.involved.tolist() == [0]:
            return super().prior_probability(inequalities, rng)
        return self.without_data.probability(inequalities, rng)

    def prior_distribution(self, rows: Array) -> AbPosterior:
        return self.without_data

    @property
    def responses(self) -> Sequence[Response]:
        return [
            _Arms(
                name="p", factor="group", labels=self.groups, positions=(1, 2), is_probability=True
            )
        ]

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], Self]]:
        total, first = self.counts.first_n(outcomes)
        return total, lambda n: replace(self, counts=first(n))

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> Any:
        return self.counts.replicate(values, rng)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return self.counts.checks(draws, rng)

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        """Add Woolf's interval to the proportions' own. Equality has Fisher's exact test."""
        arms = self.arms
        cells = np.array([arms.successes, arms.trials - arms.successes])
        is_corrected = not cells.all()
        cells += 0.5 * is_corrected
        estimate, se = np.diff(np.log(cells[0] / cells[1]))[0], np.sqrt(np.sum(1 / cells))
        test, of_proportions = None, None
        if null is not None and null.involved[0] > 0:
            of_proportions = replace(null, rows=null.rows[:, 1:])
        elif null is not None:
            _, interval = frequentist.single_null(null)
            if len(null.involved) > 1:
                raise InputError("A classical test is about log_odds_ratio or about p, not both.")
            if interval.finite_ends[0]:
                test = frequentist.t_test(interval, estimate, se, np.inf)
            else:
                of_proportions = Region(np.array([[1.0, -1.0]]), (interval.mapped(-1),))
        found = self.counts.classical(of_proportions, quantiles, **options)
        ratio = frequentist.estimate_table([self.name], estimate, se, np.inf, quantiles)
        correction = "; half a count is added to each cell of the odds ratio" * is_corrected
        table = pd.concat([ratio, found.table])
        return replace(
            found, method=found.method + correction, table=table, test=test or found.test
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Arms(Groups):
    """The two groups, whose odds ratio is a function of one parameter, and so is exact."""

    def contrasts(self, rows: Array, shift: float, pairs: Array, kind: str) -> Quantities:
        if kind != "odds_ratio":
            return super().contrasts(rows, shift, pairs, kind)
        signs = (rows[i, 2] - rows[j, 2] for i, j in pairs)
        return [Linear(np.array([sign, 0.0, 0.0])).apply(EXP) for sign in signs]


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    """Simulate both groups' counts, from their proportions or from the first one and the effect."""
    study.require(["p"], ["p", "log_odds_ratio"])
    given = study.truth["p"]
    p = replace(study, truth={"p": given}).probabilities("p")
    if p.shape[1:] != (() if "log_odds_ratio" in study.truth else (2,)) or (p * (1 - p) == 0).any():
        raise InputError(
            "The truth is two proportions strictly between 0 and 1, as in {'p': {'A': 0.2, 'B': "
            "0.3}}, or the first one and the effect, as in {'p': 0.2, 'log_odds_ratio': 0.5}."
        )
    if p.ndim == 1:
        psi = study.numbers("log_odds_ratio")
        p = np.column_stack([p, np.where(psi == 0, p, special.expit(special.logit(p) + psi))])
    else:
        psi = np.diff(special.logit(p))[:, 0]
    template = ab_test(
        dict.fromkeys(given.keys(), 0) if has_labels(given) else [0, 0], 0, **options
    ).spec
    arms = study.arms(2).astype(float)
    _require_size(arms)
    hits = study.rng.binomial(study.steps(2), p[:, None]).cumsum(axis=1)

    def score(trials: Array, angles: Array) -> float:
        return log_bf(template.with_counts(np.rint(trials * np.sin(angles) ** 2), trials))

    # On the arcsine scale, a count's standard error is the same everywhere.
    angles = np.arcsin(np.sqrt(hits / arms))
    logs = [score_by_surface(angles[:, i], partial(score, trials)) for i, trials in enumerate(arms)]
    return np.column_stack(logs), template, {"log_odds_ratio": psi, "p": p}


def _require_size(trials: Array) -> None:
    if trials.max() > MAX_TRIALS:
        raise InputError(f"An A/B test takes at most {MAX_TRIALS:,} trials in a group.")


@factory(planner=_plan)
def ab_test(
    successes: Counts,
    trials: Counts,
    *,
    prior: Prior | None = None,
    baseline_prior: Normal | None = None,
) -> pm.Model:
    """Compare two proportions by their log odds ratio, the second group's over the first's.

    Parameters
    ----------
    successes, trials : sequence, mapping or Series
        Two counts each, the control's first. Labels name the groups, as in `proportion`, and one
        number of trials serves both.
    prior : StudentT, Normal, Cauchy or EffectSize, optional
        The prior of ``log_odds_ratio``: by default Student's, with 3 degrees of freedom and
        scale 1.
    baseline_prior : Normal, optional
        The prior of the mean of the two log odds; ``Normal(0, 5)`` by default. JASP and R's
        abtest use ``Normal(0, 1)`` for both priors.

    Returns
    -------
    pymc.Model
        With the variables ``log_odds_ratio``, ``p`` by ``group``, and ``baseline``, which is the
        mean log odds.

    Notes
    -----
    The two log odds are ``baseline`` ∓ ``log_odds_ratio`` / 2. The null sets the ratio to 0, and
    keeps the prior on the baseline. The fit is exact.

    `design` takes the two rates as its truth, or the first rate and the effect, as in
    ``{"p": 0.1, "log_odds_ratio": -0.75}``. `Fit.sequential` takes a pair (group, 0 or 1) for each
    trial, as in ``outcomes=data[["arm", "outcome"]]``. `classical` gives Woolf's interval and
    Fisher's exact test.

    Examples
    --------
    >>> fit = bm.fit(bm.ab_test({"A": 26, "B": 41}, 100))
    >>> round(fit.bayes_factor("p[B] > p[A]", against="p[B] = p[A]").value, 1)
    5.3
    """
    require_no_names(successes, "ab_test")
    if any(numbers(*each).hasnans for each in [(successes, "successes"), (trials, "trials")]):
        raise InputError("An A/B test needs both groups' successes and trials, but one is missing.")
    if len(given := numbers(successes, "successes")) > 2 and given.max() == 1:
        raise InputError(f"ab_test was given {len(given):,} values of 0 and 1. {COUNTING}")
    counts = proportion(successes, trials).spec
    if len(counts.trials) != 2:
        raise InputError(
            f"An A/B test compares two groups, as in ab_test([26, 41], [100, 100]), but there are "
            f"{len(counts.trials):,}. Add up each group's successes, "
            "or use bm.proportion or bm.glm."
        )
    _require_size(counts.trials)
    prior = DEFAULT_PRIOR if prior is None else prior
    baseline_prior = DEFAULT_BASELINE if baseline_prior is None else baseline_prior
    match baseline_prior:
        case Normal(float(mean), float(sd)):
            baseline = NormalPrior(repr(baseline_prior), mean, sd)
        case _:
            raise InputError(f"baseline_prior must be a bm.Normal, not {baseline_prior!r:.60}.")
    spec = AbTest(prior=student_prior(prior, "log_odds_ratio"), counts=counts, baseline=baseline)
    return build(spec, prior=prior, baseline_prior=baseline_prior)
