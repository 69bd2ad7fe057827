"""The normal linear model y ~ N(Xβ, σ² / weight): its factory, its spec and its classical tests.

The data enter only through the triangular factor of [X y]. The priors of `linear.priors` update it
in closed form, up to an integral over g or σ that quadrature does, so nothing here is sampled.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from bayesmodels.backend.factory_model import build, data
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.formulas import read_design
from bayesmodels.inputs.options import listing, no_options
from bayesmodels.inputs.random_terms import warn_of_identifiers
from bayesmodels.models.linear import coefficients, scales, wording
from bayesmodels.models.linear.adequacy import Equation, adequacy_checks
from bayesmodels.models.linear.contrasts import exact_tests
from bayesmodels.models.linear.posterior import Elliptical, LinearPosterior, log_half_space
from bayesmodels.models.linear.priors import CoefficientPrior, NormalPrior, ZellnerPrior, read_prior
from bayesmodels.models.linear.responses import rows_to_predict, with_response
from bayesmodels.models.linear.spec import LinearSpec
from bayesmodels.models.linear.updates import Update
from bayesmodels.models.mixed import sd_priors
from bayesmodels.models.mixed.effects import RandomEffects
from bayesmodels.models.mixed.model import MixedModel
from bayesmodels.models.mixed.planning import plan_by_layout
from bayesmodels.models.regression import priors
from bayesmodels.models.regression.posterior import RegressionPosterior
from bayesmodels.models.regression.running import RunningUpdate, is_row_by_row, running_squares
from bayesmodels.models.regression.submodels import RegressionSubmodels
from bayesmodels.numerics.arrays import Draws, blocks
from bayesmodels.numerics.g_mixtures import FixedG, InverseGammaG
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.priors import InverseG, Prior, ZellnerSiow
from bayesmodels.spec import frequentist
from bayesmodels.spec.base import ExactSpec
from bayesmodels.spec.checks import Check
from bayesmodels.spec.factories import factory
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.posterior import Posterior
from bayesmodels.spec.provenance import LEVEL, SCALE, Improper, Observations
from bayesmodels.spec.responses import ContrastTest
from bayesmodels.spec.scores import score_normals
from bayesmodels.spec.story import Story
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study
from bayesmodels.spec.submodels import Search, Submodels

# A curve holds a few arrays of points × columns² numbers, unless they would be larger than this.
_MAX_RUNNING_VALUES = 2**23


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    return plan_by_layout(regression, study, log_bf, **options)


@factory("data", "weights", planner=_plan)
def regression(
    formula: str,
    data: pd.DataFrame | Mapping[str, ArrayLike],
    *,
    prior: Prior | None = None,
    sd_prior: Prior | TensorVariable | Mapping[str, Prior | TensorVariable] | None = None,
    weights: str | ArrayLike | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model a response as N(Xβ, σ²), with X from a formula.

    Parameters
    ----------
    formula : str
        Such as ``"log(y) ~ x + I(x**2) + a*b"``. A dot stands for every other column; backticks
        quote awkward names. Random terms, such as ``(1 | subject)`` or ``(x | subject)``, make it
        a linear mixed model.
    data : pandas.DataFrame
        Text and categorical columns are factors.
    prior : optional
        `ZellnerSiow` (the default), `GPrior`, `HyperG`, `InverseG`, `NormalInverseGamma`,
        `Normal`, `Flat` or `Jeffreys`.
    sd_prior : optional
        For the sds of random terms. By default each is half Cauchy with the scale σ, which is
        ``EffectSize(1)``. Any other prior on a positive number, such as `HalfNormal`, is in the
        sd's own units. A mapping gives some by name, as in ``{"x|subject": HalfNormal(5)}``.
    weights : str or array-like, optional
        Precisions, not frequencies: row i has the variance σ² / weight. A row of weight 0 is
        left out.
    missing : {"raise", "drop"}
        What to do with rows that lack a value which the model uses.

    Returns
    -------
    pymc.Model
        With the variables ``beta`` (dimension ``term``), ``sigma``, and ``g`` if it is random.
        Random terms add ``sd``, ``correlation`` and ``group_effect``.

    Notes
    -----
    σ² has the prior 1/σ², except under `NormalInverseGamma`. A `Normal` prior is independent on
    each column as given, the intercept too. `classical` gives least squares, with t and F tests of
    any linear hypothesis.

    If columns without an intercept add up to a constant, as in ``y ~ 0 + group``, a g-prior is flat
    on their overall level. The model then has the evidence of ``y ~ group``: differences between
    the means can be tested, but no single mean. A search keeps those terms in every submodel.

    **Random terms.** Slopes vary about the covariate's mean, so ``sd[g]`` and the correlation are
    those at the mean, whereas lme4 gives them at x = 0. ``sd[x|g]`` is in the units of the slope,
    and its default prior is on the effect of one sd of x. In ``(f | g)``, a factor's contrasts
    share one sd: that of a difference between two levels. In ``(0 + f | g)``, each level has its
    own. Correlation matrices are uniform, which is LKJ(1). `InverseG` takes no random terms.

    These are refused, because the data cannot tell their variance from the rest of the model:

    - A grouping factor with one level, or with one row at each level.
    - As many random effects for each level as the largest level has rows. Drop the highest slope,
      or give single trials.
    - A random slope of something that is constant within each group.
    - A factor that is both fixed and random.

    With random terms, `select` keeps them in every model, and `simulate` gives every group new
    effects. `Fit.sensitivity` widens the priors of the sds if the hypothesis is about those alone,
    and otherwise that of the coefficients. `classical` gives lme4's restricted maximum likelihood,
    with t and F tests on Satterthwaite's degrees of freedom, and a likelihood-ratio test of an sd
    that allows for the boundary. It also gives correlated terms at x = 0, and
    ``details["singular"]`` says whether a variance is estimated as 0 or a correlation as ±1.

    Examples
    --------
    >>> crime = bm.datasets.load("uscrime")
    >>> fit = bm.fit(bm.regression("log(y) ~ log(Ed) + log(Po1) + log(Ineq)", crime))
    >>> fit.bayes_factor("log(Ineq) = 0").label
    'decisive'
    """
    extras = {"weights": weights, "offset": None}
    design = read_design(
        formula, data, missing=missing, extras=extras, unless_zero="weights", takes_random=True
    )
    precisions = design.extras.get("weights")
    if precisions is not None and (precisions < 0).any():
        rows = listing(design.response.index[precisions < 0], 5)
        raise InputError(f"weights are precisions and cannot be negative, but are at {rows}.")
    intercept = design.has_intercept
    squares = LeastSquares.of(design.matrix, design.net_response.to_numpy(), precisions, intercept)
    if squares.is_constant(intercept)[-1]:
        raise InputError(
            f"The response {design.net_response.name!r} is constant in the {squares.rows} row(s), "
            "so there is nothing to explain."
        )
    coefficients.require_independent(squares, design.columns, intercept)
    prior = ZellnerSiow() if prior is None else prior
    level = None
    if not intercept:
        level = coefficients.level_direction(design.matrix, precisions, design.terms)
    if not (found := read_prior(prior, design.columns, int(intercept), squares.rows, level)):
        raise InputError(
            f"{prior!r:.80} is not a prior for regression coefficients. Use ZellnerSiow, GPrior, "
            "HyperG, InverseG, NormalInverseGamma, Normal, Flat or Jeffreys."
        )
    coefficient_prior, label = found
    if design.parsed.random:
        if isinstance(prior, InverseG):
            raise InputError("InverseG is not for a model with random terms. Use ZellnerSiow.")
        sd_prior = sd_priors.DEFAULT if sd_prior is None else sd_prior
        random = RandomEffects.of(design, sd_prior)
        mixed = MixedModel.of(design, squares, coefficient_prior, label, random)
        return build(mixed, prior=prior, sd_prior=sd_prior)
    if sd_prior is not None:
        raise InputError("sd_prior is for random terms, such as (1 | group), and there are none.")
    warn_of_identifiers(design, ())
    spec = Regression(
        design=design,
        design_terms=design.terms,
        squares=squares,
        prior=coefficient_prior,
        label=label,
        free=None,
    )
    if not spec.has_proper_sigma and squares.size < squares.rows and squares.is_perfect():
        raise InputError(
            f"The formula fits {design.response.name!r} perfectly (R² = 1), which leaves nothing "
            "to estimate σ from. Is the response computed from the predictors?"
        )
    return build(spec, prior=prior)


@dataclass(frozen=True, eq=False)
class Regression(LinearSpec, ExactSpec):
    """y ~ N(Xβ, σ² / weight)."""

    @property
    def has_proper_sigma(self) -> bool:
        return scales.has_proper_sigma(self.prior)

    @cached_property
    def parameters(self) -> Parameters:
        others = ["sigma", "g"] if scales.has_random_g(self.prior) else ["sigma"]
        return coefficients.coefficient_parameters(self.columns, self.terms, others)

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {"y": self.design.response.to_numpy(copy=True)}

    @cached_property
    def observations(self) -> Observations:
        return Observations.of([self.design.response])

    @property
    def improper(self) -> frozenset[Improper]:
        if isinstance(self.prior, NormalPrior):
            return frozenset([] if self.has_proper_sigma or self.prior.sigma else [SCALE])
        weight = {Improper("the weight 1/g on g")} if self.has_improper_g else set()
        return frozenset({SCALE} | self.flat_priors(LEVEL) | weight)

    def describe(self) -> dict[str, str]:
        weights = ", weighted by their precisions" if "weights" in self.design.extras else ""
        return {
            "Model": f"regression, {self.design.formula(self.design_terms)}",
            "Data": self.describe_rows() + weights,
            "Prior": self.label if self.has_proper_sigma else f"{self.label}; 1/σ² on σ²",
        }

    def story(self) -> Story:
        rows = self.squares.rows
        prior = wording.coefficient_prior_words(self.prior, rows)
        return wording.linear_story(
            f"a {'weighted ' if 'weights' in self.design.extras else ''}linear regression",
            self.design,
            self.design_terms,
            prior if self.has_proper_sigma else f"{prior} {wording.JEFFREYS_VARIANCE}",
            prior_scale=wording.coefficient_prior_scale(self.prior, rows),
        )

    def declare(self, model: pm.Model) -> None:
        beta, sigma = priors.declare_priors(self.prior, self.squares, self._whitening())
        model.add_coord("row", length=self.squares.rows)
        design = data(model, "X", self.select_columns(self.design.matrix), ("row", "term"))
        if "weights" in self.design.extras:
            sigma = sigma / pt.sqrt(data(model, "weights", self.design.extras["weights"], "row"))
        observed = data(model, "y_data", self.observed["y"], "row")
        mean = pt.dot(design, beta)
        if "offset" in self.design.extras:
            mean += data(model, "offset", self.design.extras["offset"], "row")
        pm.Normal("y", mean, sigma, observed=observed, dims="row")

    def _whitening(self) -> tuple[np.ndarray, np.ndarray, float]:
        if self._why_improper():
            sd = self.squares.lengths(self.design.has_intercept) / np.sqrt(self.squares.rows)
            return self.prior.mean, np.diag(sd[-1] / sd[:-1]), sd[-1]
        return self.posterior.linear.approximation()

    def _why_improper(self) -> str:
        """Say why the posterior is improper, if it is."""
        size, rows = self.squares.size, self.squares.rows
        if self.has_proper_sigma or size < rows:
            return ""
        is_zellner = isinstance(self.prior, ZellnerPrior)
        if is_zellner and size == rows and self.improper <= {SCALE, LEVEL}:
            return ""
        return (
            f"The model has {size} coefficients and only {rows} rows, so under this prior it has "
            "no posterior. Use bm.select to average its smaller submodels, or a "
            "NormalInverseGamma prior."
        )

    @cached_property
    def posterior(self) -> RegressionPosterior:
        if reason := self._why_improper():
            raise InputError(reason)
        update = self.prior.update(replace(self.squares, factor=self.squares.factor[None]))
        return RegressionPosterior(self, LinearPosterior.of(update))

    @property
    def log_evidence(self) -> float:
        return float(self.posterior.linear.batches[0].update.log_evidence[0])

    def restrict(self, equalities: Region) -> Self:
        prior, equalities = priors.fix_sigma(self.prior, equalities, len(self.columns))
        return replace(self, prior=prior).substituted(equalities)[0]

    @property
    def batch_key(self) -> Hashable | None:
        prior, rows = self.prior, self.squares.rows
        if (
            not isinstance(prior, ZellnerPrior)
            or self.level is not None
            or self.squares.size >= rows
        ):
            return None
        layout = self.design.columns, tuple(self.design_terms)
        return layout, rows, prior.flat, prior.mixing, prior.mean.tobytes()

    def batch_log_evidence(self, specs: Sequence[Self], region: Region | None) -> np.ndarray | None:
        squares = LeastSquares(np.array([spec.squares.factor for spec in specs]), self.squares.rows)
        return self._log_evidences(squares, region, lambda prior, each: prior.update(each))

    def log_evidence_of_first(self, counts: np.ndarray, region: Region | None) -> np.ndarray | None:
        design, size = self.design, self.squares.size
        if self.batch_key is None or not (self.has_intercept and is_row_by_row(design)):
            return None
        if len(counts) * size**2 > _MAX_RUNNING_VALUES:
            return None
        ends, logs = np.cumsum(design.used_rows)[counts - 1], np.full(len(counts), np.nan)
        matrix, y = self.select_columns(design.matrix), design.net_response.to_numpy()
        squares, is_sound = running_squares(matrix, y, design.extras.get("weights"), ends)
        update = partial(RunningUpdate.of, total=self.squares.rows)
        if not is_sound.any() or (found := self._log_evidences(squares, region, update)) is None:
            return None
        logs[is_sound] = found
        return logs

    def _log_evidences(
        self,
        squares: LeastSquares,
        region: Region | None,
        update: Callable[[CoefficientPrior, LeastSquares], Update],
    ) -> np.ndarray | None:
        """Return a hypothesis's log evidence in each of a batch of problems like this one."""
        if region is None:
            return update(self.prior, squares).log_evidence
        if region.involved[-1] >= squares.size:
            return None
        region = region.leading(squares.size)
        if not len(region.inequalities):
            smaller, offset, basis = self.substituted(region)
            if not np.array_equal(offset, self.prior.mean):
                return None  # The smaller model's prior has a centre that depends on the data.
            return update(smaller.prior, squares.substitute(offset, basis)).log_evidence
        if len(region) > 1:
            return None
        # Only a half of the space, cut at the prior's centre, has a prior probability.
        whole = update(self.prior, squares)
        return whole.log_evidence + np.log(2) + log_half_space(whole, *next(iter(region)))

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return priors.prior_probability(self.prior, self.squares, inequalities, rng)

    def prior_distribution(self, rows: np.ndarray) -> Posterior:
        prior = self.prior
        if not isinstance(prior, NormalPrior) or rows[:, self.squares.size :].any():
            return super().prior_distribution(rows)
        if prior.shape is None:
            return Elliptical(self.parameters, prior.mean, prior.cov_factor)
        cov_factor = prior.cov_factor * np.sqrt(prior.rate / prior.shape)
        return Elliptical(self.parameters, prior.mean, cov_factor, 2 * prior.shape)

    def prior_at_fitted_scale(self, rows: np.ndarray) -> Posterior | None:
        prior, size = self.prior, self.squares.size
        if not isinstance(prior, ZellnerPrior) or rows[:, size:].any():
            return None
        if prior.is_flat_in(rows[:, :size]).any():
            return None
        sigma = self.posterior.marginal(size).quantile(np.array([0.5]))[0]
        spread = sigma * invert_triangular(self.squares.root)
        match prior.mixing:
            case FixedG(g):
                return Elliptical(self.parameters, prior.mean, np.sqrt(g) * spread)
            case InverseGammaG(rate, shape):
                spread = np.sqrt(rate / shape) * spread
                return Elliptical(self.parameters, prior.mean, spread, 2 * shape)
        return None

    def contrast_tests(self, rows: np.ndarray, scale: float) -> Sequence[ContrastTest]:
        # An effect size is in the sd of a row of average weight, so the weights' units cancel.
        unit = np.mean(self.design.extras.get("weights", 1.0)) ** -0.5
        return exact_tests(self.squares, rows, scale, unit=unit)

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        return _least_squares_estimates(self.squares, self.parameters, null, quantiles, **options)

    def score(
        self,
        draws: Draws,
        new_data: Any,
        quantiles: np.ndarray,
        rng: np.random.Generator,
        **future: Any,
    ) -> pd.DataFrame:
        no_options("score", future, "prob")
        frame, (observed,) = self.design.scored_rows(new_data)
        matrix, offset, weights, _ = rows_to_predict(self.design, self.design_terms, frame, True)
        matrix, offset = self.select_columns(matrix), np.broadcast_to(offset, len(frame))
        tables = []
        for rows in blocks(len(frame), len(draws["sigma"])):
            means = matrix[rows] @ draws["beta"].T + offset[rows, None]
            sds = draws["sigma"] / np.sqrt(weights[rows, None])
            tables.append(score_normals(observed.iloc[rows], means, sds, quantiles, rng))
        return pd.concat(tables)

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        noise = values["sigma"] / np.sqrt(self.design.extras.get("weights", 1))
        y = rng.normal(self.select_columns(self.design.matrix) @ values["beta"], noise)
        y += self.design.offset
        return with_response(self.design.frame, str(self.design.response.name), y)

    def _equation(self) -> Equation:
        design = self.design
        matrix = self.select_columns(design.matrix)
        weights = design.extras.get("weights")
        if self.level is None:
            return Equation(design.net_response, matrix, self.columns, self.has_intercept, weights)
        # An intercept replaces one of the columns that span the constant, as in "0 + group".
        kept = np.arange(len(self.columns)) != np.abs(self.level).argmax()
        matrix = np.column_stack([np.ones(len(matrix)), matrix[:, kept]])
        columns = ["Intercept", *compress(self.columns, kept)]
        return Equation(design.net_response, matrix, columns, True, weights)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        fitted = self.select_columns(self.design.matrix) @ draws["beta"].mean(axis=0)
        return adequacy_checks([self._equation()], fitted[:, None])

    def residual_table(self, draws: Draws, rng: np.random.Generator) -> pd.DataFrame:
        return self._equation().residuals.table()

    def observed_rates(self) -> tuple[np.ndarray, str]:
        return self.design.net_response.to_numpy(), str(self.design.net_response.name)

    def curve_draws(
        self, matrix: np.ndarray, draws: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        means = matrix @ draws["beta"].T
        # One error for each draw keeps the band smooth.
        return means, means + rng.normal(0, draws["sigma"])

    def submodels(self, search: Search) -> Submodels:
        return RegressionSubmodels(self, search.space, search.score)


def _least_squares_estimates(
    squares: LeastSquares,
    parameters: Parameters,
    null: Region | None,
    quantiles: np.ndarray,
    **options: Any,
) -> Estimates:
    """Estimate β by (X′WX)⁻¹X′Wy and σ² by SSE / (n − k)."""
    no_options("classical", options)
    df = squares.rows - squares.size
    residual = float(squares.residual_squares)
    if df < 1 or squares.is_perfect():
        raise InputError(
            f"Least squares fits these {squares.rows} rows perfectly with {squares.size} "
            "coefficients, so it has no standard errors."
        )
    estimate = squares.coefficients()
    sigma = np.sqrt(residual / df)
    cov_factor = sigma * invert_triangular(squares.root)
    labels = parameters.labels[: squares.size]
    se = np.linalg.norm(cov_factor, axis=1)
    of_beta = frequentist.estimate_table(labels, estimate, se, df, quantiles)
    table = pd.concat([of_beta, frequentist.sigma_table(["sigma"], sigma, df, quantiles)])
    log_likelihood = frequentist.normal_log_likelihood(squares.rows, residual)
    test = None if null is None else _wald_test(null, estimate, cov_factor, df)
    total = squares.lengths(labels[0] == "beta[Intercept]")[-1] ** 2
    details = {"r_squared": float(1 - residual / total)}
    return Estimates("least squares", table, log_likelihood + squares.log_weight / 2, test, details)


def _wald_test(null: Region, estimate: np.ndarray, cov_factor: np.ndarray, df: int) -> Test:
    if null.involved[-1] >= len(estimate):
        raise InputError("The classical tests of a regression are about its coefficients.")
    return frequentist.wald_test(null.leading(len(estimate)), estimate, cov_factor, df)
