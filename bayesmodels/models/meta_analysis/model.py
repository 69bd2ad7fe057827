"""A meta-analysis as a `ModelSpec`: exact without publication bias, and sampled with it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesmodels.backend.distributions import LinearNormal, LinearStudent
from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Whitened
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.models.linear.coefficients import elliptical_probability, no_prior_probability
from bayesmodels.models.meta_analysis import checks, classical, plots, subgroups, wording
from bayesmodels.models.meta_analysis.posterior import Approximation, MetaPosterior
from bayesmodels.models.meta_analysis.priors import fixed_value, is_normal_mixture
from bayesmodels.models.meta_analysis.problem import Problem
from bayesmodels.models.meta_analysis.submodels import MetaSubmodels, model_space
from bayesmodels.models.meta_analysis.target import MetaTarget, approximation
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.numerics.mixtures import StudentMixture
from bayesmodels.sampling.target import Target
from bayesmodels.search.space import ModelPrior, ModelSpace
from bayesmodels.spec.base import ExactSpec, ModelSpec, NamedHypothesis
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates
from bayesmodels.spec.posterior import (
    SUMMARY_COLUMNS,
    ExactPosterior,
    Posterior,
    share_of_draws,
    summarise_draws,
)
from bayesmodels.spec.provenance import LEVEL, Improper, Observations
from bayesmodels.spec.responses import Response
from bayesmodels.spec.scalar_priors import DiscretePrior, FlatPrior, ScalarPrior
from bayesmodels.spec.story import Story
from bayesmodels.spec.submodels import Search, Submodels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_BIAS = "no bias"
# The factory may refuse so few studies, and so has to see them.
_FEW_STUDIES = 2


def spec_for(problem: Problem) -> "MetaAnalysis":
    """Return the exact model wherever there is one."""
    is_exact = problem.bias is None and is_normal_mixture(problem.mu_prior)
    return ExactMetaAnalysis(problem) if is_exact else MetaAnalysis(problem)


@dataclass(frozen=True, eq=False)
class MetaAnalysis(ModelSpec):
    """Any meta-analytic model."""

    problem: Problem
    widened: frozenset[str] = frozenset(["mu"])
    """The variables whose priors `scale_prior` widens."""

    @property
    def parameters(self) -> Parameters:
        return self.problem.parameters

    @property
    def observed(self) -> dict[str, Array]:
        return {"y": self.problem.studies.y}

    @cached_property
    def observations(self) -> Observations:
        return Observations.of([pd.Series(self.problem.studies.y, self.problem.studies.labels)])

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset([LEVEL] if isinstance(self.problem.mu_prior, FlatPrior) else [])

    def describe(self) -> dict[str, str]:
        return wording.describe(self.problem)

    def story(self) -> Story:
        return wording.story(self.problem, self.widened)

    # The PyMC model, and sampling

    def declare(self, model: pm.Model) -> None:
        problem, studies, typical = self.problem, self.problem.studies, approximation(self.problem)
        mean = _declare_scalar("mu", problem.mu_prior, typical.mu, typical.mu_sd)
        tau = _declare_scalar("tau", problem.tau_prior, typical.tau, typical.tau)
        if studies.terms:
            mean += pt.dot(data(model, "moderators", studies.matrix), self._declare_beta(typical))
        sd = pt.sqrt(data(model, "se", studies.se) ** 2 + tau**2)
        observed = data(model, "y_data", studies.y)
        if problem.bias:
            problem.bias.declare(mean, sd, studies.se, observed)
        else:
            pm.Normal("y", mean, sd, observed=observed)

    def _declare_beta(self, typical: Approximation) -> TensorVariable:
        """Equalities leave fewer free directions than slopes, and then gamma is the variable."""
        prior = self.problem.slope_prior
        if not prior.size:
            return pm.Deterministic("beta", setting(prior.offset), dims="term")
        is_whole = prior.size == len(prior.offset)
        offset, basis = prior.offset, prior.basis
        if not is_whole:
            offset, basis = np.zeros(prior.size), np.eye(prior.size)
        start = offset + basis @ typical.gamma
        kind, shape = (LinearNormal, 1.0) if prior.df == np.inf else (LinearStudent, prior.df)
        free = kind(
            "beta" if is_whole else "gamma",
            *map(setting, (offset, np.linalg.qr(np.linalg.inv(basis), mode="r"), shape, start)),
            dims="term" if is_whole else None,
            default_transform=Whitened(start, basis @ typical.gamma_cov_factor),
        )
        if is_whole:
            return free
        beta = setting(prior.offset) + pt.dot(setting(prior.basis), free)
        return pm.Deterministic("beta", beta, dims="term")

    @property
    def has_atoms(self) -> bool:
        problem = self.problem
        has_accounts = problem.bias is not None and len(problem.bias.accounts) > 1
        return has_accounts or problem.fixed_mu is not None or problem.fixed_tau is not None

    @cached_property
    def _target(self) -> MetaTarget:
        return MetaTarget(self.problem)

    def target(self, method: str) -> Target | None:
        return self._target if method in ("auto", "metropolis") else None

    def completed(self, draws: Draws) -> Draws:
        return self.problem.bias.completed(draws) if self.problem.bias else draws

    # Hypotheses

    def restrict(self, equalities: Region) -> "MetaAnalysis":
        problem, rows, values = self.problem, [], []
        for row, interval in equalities:
            match self._variables_in(row):
                case ["mu"]:
                    fixed = _fixed("mu", problem.mu_prior, interval.lower)
                    problem = replace(problem, mu_prior=fixed)
                case ["tau"]:
                    if interval.lower < 0:
                        raise InputError("tau is a standard deviation, so it cannot be negative.")
                    fixed = _fixed("tau", problem.tau_prior, interval.lower)
                    problem = replace(problem, tau_prior=fixed)
                case ["beta"]:
                    rows.append(row[problem.slopes])
                    values.append(interval.lower)
                case _:
                    raise InputError(
                        "In a meta-analysis an equality can fix mu, fix tau, or relate the slopes. "
                        f"To test for publication bias, write {NO_BIAS!r}. For anything else, "
                        "test an inequality or use fit.estimate."
                    )
        slope_prior = problem.slope_prior.given_that(np.array(rows), np.array(values))
        return spec_for(replace(problem, slope_prior=slope_prior))

    def _variables_in(self, row: Array) -> list[str]:
        return list(self.parameters.holding(np.flatnonzero(row)).variables)

    @property
    def named_hypotheses(self) -> Sequence[NamedHypothesis]:
        if self.problem.bias is None:
            return ()
        test = partial(classical.bias_test, self.problem)
        submodel = partial(spec_for, replace(self.problem, bias=None))
        return [NamedHypothesis(NO_BIAS, test, submodel=submodel)]

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """Multiply those of mu, tau and beta, which are independent; or else count draws."""
        problem = self.problem
        if inequalities.rows[:, 0].any() and self.improper:
            raise no_prior_probability("the prior on mu is flat", "give mu a proper prior")
        variables = [self._variables_in(row) for row in inequalities.rows]
        if any(names not in (["mu"], ["tau"], ["beta"]) for names in variables):
            return share_of_draws(inequalities, self.parameters, partial(self.draw_prior, rng))
        found, on_slopes = Estimate(0.0), []
        for (row, interval), (name,) in zip(inequalities, variables, strict=True):
            if name == "beta":
                on_slopes.append((row[problem.slopes], interval))
            else:
                prior = problem.mu_prior if name == "mu" else problem.tau_prior
                found *= Estimate(prior.distribution.log_mass(interval))
        if on_slopes:
            slopes = problem.slope_prior
            region = Region.of(on_slopes, len(slopes.offset))
            found *= elliptical_probability(region, slopes.offset, slopes.basis, rng, slopes.df)
        return found

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        problem = self.problem
        draws = {"tau": problem.tau_prior.draw(rng, count)}
        if not self.improper:
            draws["mu"] = problem.mu_prior.draw(rng, count)
        if problem.studies.terms:
            draws["beta"] = problem.slope_prior.draw(rng, count)
        return draws | (problem.bias.draw_prior(rng, count) if problem.bias else {})

    def prior_distribution(self, rows: Array) -> Posterior:
        if self.improper or rows[:, self.problem.slopes.stop :].any():
            return super().prior_distribution(rows)
        return _ExactPrior(self)

    def testing(self, positions: Sequence[int]) -> Self:
        return replace(self, widened=frozenset(self.parameters.holding(positions).variables))

    def scale_prior(self, factor: float) -> Self:
        problem = self.problem
        if not self.widened or self.widened - {"mu", "tau", "beta"}:
            raise InputError(
                "The priors on publication bias have no single width to vary. Fit the model with "
                "other values of bias_model, and compare their Bayes factors."
            )
        if "mu" in self.widened:
            problem = replace(problem, mu_prior=problem.mu_prior.scale_prior(factor))
        if "tau" in self.widened:
            problem = replace(problem, tau_prior=problem.tau_prior.scale_prior(factor))
        if "beta" in self.widened:
            problem = replace(problem, slope_prior=problem.slope_prior.scale_prior(factor))
        return replace(self, problem=problem)

    @cached_property
    def responses(self) -> Sequence[Response]:
        return subgroups.responses(self.problem)

    def raw_data(self) -> tuple[pd.DataFrame, pd.Series] | None:
        studies = self.problem.studies
        if studies.design is None:
            return None
        estimates = pd.Series(studies.y, name=wording.effect_words(self.problem))
        return studies.design.predictors(studies.design_terms), estimates

    # Selection

    def model_space(self, keep: str | Iterable[str], prior: ModelPrior | None) -> ModelSpace:
        return model_space(self.problem, keep, prior)

    def submodels(self, search: Search) -> Submodels:
        return MetaSubmodels(self.problem, spec_for, search)

    # Predictions, checks and plots

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        return classical.classical(self.problem, null, quantiles, **options)

    def predict(
        self, draws: Draws, new_data: Any, quantiles: Array, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        """A new study is taken to be free of publication bias."""
        matrix, se, index = self.problem.studies.new_rows(new_data)
        parts = []
        for block in blocks(len(matrix), len(draws["mu"])):
            means = self.problem.true_means(draws, matrix[block])
            if rng is None:
                parts.append(summarise_draws(means, quantiles))
                continue
            variances = se[block, None] ** 2 + draws["tau"] ** 2
            values = rng.normal(means, np.sqrt(variances))
            parts.append(summarise_draws(values, quantiles, means, variances.mean(axis=1)))
        return pd.DataFrame(np.vstack(parts), index=index, columns=SUMMARY_COLUMNS)

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> pd.Series:
        """Draw new estimates, with the standard errors and the moderators that these have."""
        problem = self.problem
        one = {name: np.array([values[name]]) for name in self.parameters.variables}
        if one["tau"] < 0:
            raise InputError("tau is a standard deviation, so it cannot be negative.")
        return pd.Series(problem.replicates(one, rng)[0], problem.studies.labels)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return checks.checks(self.problem, draws, rng)

    has_own_forest: ClassVar[bool] = True

    @property
    def plot_kinds(self) -> Sequence[str]:
        return (
            ("forest", "funnel", "curve")
            if plots.covariates(self.problem)
            else ("forest", "funnel")
        )

    def forest(self, posterior: Posterior, draws: Draws, **options: Any) -> "Figure":
        return plots.forest(self.problem, posterior, draws, **options)

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        draw = plots.funnel if kind == "funnel" else plots.curve
        return draw(self.problem, draws, **options)


@dataclass(frozen=True, eq=False)
class _ExactPrior(ExactPosterior):
    """The prior, with the exact marginals of mu, tau and the slopes."""

    spec: MetaAnalysis

    @property
    def parameters(self) -> Parameters:  # type: ignore[override]
        return self.spec.parameters

    def marginal(self, position: int) -> Marginal:
        problem, slopes = self.spec.problem, self.spec.problem.slope_prior
        if position < problem.slopes.start:
            return (problem.mu_prior, problem.tau_prior)[position].distribution
        j = position - problem.slopes.start
        scale = float(np.linalg.norm(slopes.basis[j]))
        return StudentMixture.single(slopes.offset[j], scale, slopes.df)

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        return self.spec.draw_prior(rng, size)


def _declare_scalar(name: str, prior: ScalarPrior, typical: float, sd: float) -> TensorVariable:
    if (value := fixed_value(prior)) is not None:
        return pm.Deterministic(name, setting(value))
    return prior.declare(name, None, typical, sd)


def _fixed(name: str, prior: ScalarPrior, value: float) -> DiscretePrior:
    if fixed_value(prior) is not None:
        raise InputError(f"This model has {name} {prior.label}, so there is nothing to test.")
    return DiscretePrior.at(value + 0.0)


@dataclass(frozen=True, eq=False)
class ExactMetaAnalysis(MetaAnalysis, ExactSpec):
    """A model without bias, whose prior on mu is Student, normal, flat or one value."""

    @cached_property
    def posterior(self) -> MetaPosterior:
        return MetaPosterior(self.problem)

    @property
    def log_evidence(self) -> float:
        return self.posterior.log_evidence

    def restrict(self, equalities: Region) -> "ExactMetaAnalysis":
        return cast(ExactMetaAnalysis, super().restrict(equalities))

    def log_evidence_of_first(self, counts: Array, region: Region | None) -> Array | None:
        studies = self.problem.studies
        if studies.terms or len(studies) != counts[-1] or (region and len(region.inequalities)):
            return None
        logs = (self.restrict(region) if region else self).posterior.log_evidence_of_first(counts)
        return np.where(counts > _FEW_STUDIES, logs, np.nan)
