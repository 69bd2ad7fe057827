"""A generalised linear model, link(mean) = Xβ + offset, and its submodels.

Its g-priors take their covariance from the information X′WX under the model with an intercept alone
(Sabanés Bové and Held, 2011). Submodels are screened by Laplace's approximation, or scored by BIC.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.backend.distributions import LinearNormal, LinearStudent, PowerLaw
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Radial, Stretched, Tensor, Whitened
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import no_options
from bayesmodels.inputs.terms import Term
from bayesmodels.models.glm import checks, contrasts, declaration, fitting, predictive
from bayesmodels.models.glm.classical import maximum_likelihood
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, Rows, require_few_observations
from bayesmodels.models.glm.links import IDENTITY, INVERSE, LOGIT
from bayesmodels.models.glm.predictive import GlmDraws
from bayesmodels.models.glm.submodels import GlmSubmodels
from bayesmodels.models.glm.target import CoefficientDensity, GlmTarget, Ridges, along_ridges
from bayesmodels.models.linear import coefficients, wording
from bayesmodels.models.linear.contrasts import exact_tests
from bayesmodels.models.linear.posterior import Elliptical
from bayesmodels.models.linear.priors import NormalPrior, ZellnerPrior, log_flat_density
from bayesmodels.models.linear.responses import with_response
from bayesmodels.models.linear.spec import LinearSpec
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.g_mixtures import FixedG, InverseGammaG
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.model_target import ModelTarget
from bayesmodels.sampling.target import Target
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates
from bayesmodels.spec.posterior import Posterior
from bayesmodels.spec.provenance import LEVEL, Improper, Observations
from bayesmodels.spec.responses import ContrastTest, Response, TargetPair
from bayesmodels.spec.story import Name, Story, counted, dropped_words, joined
from bayesmodels.spec.submodels import Search, Submodels


@dataclass(frozen=True, eq=False)
class Glm(LinearSpec):
    """link(mean) = Xβ + offset. `squares` weighs the rows by their information under the null."""

    matrix: np.ndarray
    outcomes: Outcomes
    null: fitting.NullFit
    notes: tuple[str, ...] = ()
    may_be_separated: bool = False
    """Whether the data are separated under the full model, without which no submodel's are."""

    @property
    def likelihood(self) -> Likelihood:
        """The distribution of the response, with its link."""
        return self.outcomes.likelihood

    @cached_property
    def parameters(self) -> Parameters:
        extras = {extra.name: extra.coords for extra in self.likelihood.extras}
        if not self.columns:
            return Parameters(extras)
        own = coefficients.coefficient_parameters(self.columns, self.terms, ())
        return replace(own, variables={**own.variables, **extras})

    @property
    def observed(self) -> dict[str, np.ndarray]:
        y = self.likelihood.observed(self.outcomes.y)[self.outcomes.unfolding]
        return {"y": y.astype(np.int64 if self.likelihood.is_discrete else float)}

    @cached_property
    def observations(self) -> Observations:
        """Rows with frequencies are the same observations as those rows written out."""
        rows = self.outcomes.unfolding
        size = self.outcomes.size[rows]
        trials = size if self.likelihood.has_trials and (size != 1).any() else None
        return Observations.of(
            [self.design.response.iloc[rows]], is_discrete=self.likelihood.is_discrete, given=trials
        )

    @property
    def improper(self) -> frozenset[Improper]:
        if self.truncated_prior():
            return frozenset()
        link = self.likelihood.link.name
        level = LEVEL if link == "identity" else Improper(f"a flat intercept under the {link} link")
        found = self.flat_priors(level)
        found |= {extra.improper for extra in self.likelihood.extras if extra.improper}
        if self.has_improper_g:
            found.add(Improper(f"the weight t^(−3/4) on the scale under the {link} link"))
        return frozenset(found)

    @property
    def has_hard_bounds(self) -> bool:
        return self.likelihood.has_bounded_support

    def truncated_prior(self) -> Self | None:
        is_bounded = np.isfinite(self.likelihood.support).all()
        is_proper = not (self.flat or self.has_improper_g)
        if not (self.has_hard_bounds and (is_bounded or is_proper) and self.columns):
            return None
        nothing = np.zeros_like(self.outcomes.y)
        y = nothing if self.likelihood.is_discrete else self.outcomes.y
        return replace(self, outcomes=replace(self.outcomes, y=y, size=nothing))

    @property
    def _grouping(self) -> tuple[float, str] | None:
        """How many of what the rows stand for, if that is more than one each."""
        noun = "trial" if self.likelihood.has_trials else "observation"
        return (self.null.rows, noun) if self.null.rows > len(self.outcomes.y) else None

    def describe(self) -> dict[str, str]:
        others = "".join(f"; {extra.prior_label}" for extra in self.likelihood.extras)
        grouped = f", {counted(*self._grouping)}" if self._grouping else ""
        known = joined(wording.known_terms(self.design))
        lines = {
            "Model": f"{self.likelihood.describe()}, {self.design.formula(self.design_terms)}",
            "Data": self.describe_rows() + grouped + (f", with {known}" if known else ""),
            "Prior": self.label + others,
        }
        return lines | ({"Note": " ".join(self.notes)} if self.notes else {})

    def story(self) -> Story:
        likelihood, extras = self.likelihood, self.likelihood.extras
        n = likelihood.prior_sample_size(self.outcomes, self.null.rows)
        sentences = [wording.coefficient_prior_words(self.prior, n)]
        sentences = sentences[: len(self.columns)] + [extra.prior_words for extra in extras]
        story = wording.linear_story(
            likelihood.title,
            self.design,
            self.design_terms,
            " ".join(sentences),
            prior_scale=wording.coefficient_prior_scale(self.prior, n),
            ratio=likelihood.ratio,
        )
        if self._grouping:
            rows = f" in {counted(len(self.outcomes.y), 'group')}" if likelihood.has_trials else ""
            dropped = dropped_words(self.design.dropped)
            story = replace(story, data=counted(*self._grouping) + rows + dropped)
        names = {extra.name: extra.words for extra in extras}
        return replace(
            story,
            names={**story.names, **names},
            derived={"zero": Name(names["zero"])} if likelihood.has_zero_part else {},
            notes=[*self.notes, *story.notes],
        )

    @cached_property
    def _typical_g(self) -> float:
        """The squared scale of the prior. For `InverseG`, of a normal that is about as wide."""
        match self.prior:
            case ZellnerPrior(mixing=FixedG(g)):
                return g
            case ZellnerPrior(mixing=InverseGammaG(rate, shape)):
                return rate / shape
        return self.null.rows * (1 + self.null.level**2) if self.has_improper_g else 1.0

    @cached_property
    def prior_root(self) -> np.ndarray:
        """The root of the inverse of the prior's scale matrix."""
        return self.prior.precision_chol(self.squares.root) / np.sqrt(self._typical_g)

    @property
    def _g_prior_factor(self) -> np.ndarray:
        """A factor of a g-prior's scale matrix, which holds wherever that prior is not flat."""
        return np.sqrt(self._typical_g) * invert_triangular(self.squares.root)

    @property
    def prior_df(self) -> float:
        """Integrating out an inverse gamma g leaves a Student on these degrees of freedom."""
        match self.prior:
            case ZellnerPrior(mixing=InverseGammaG(shape=shape)):
                return 2 * shape
        return np.inf

    def _modes_given(self, outcomes: Outcomes, null: fitting.NullFit) -> list[fitting.Mode]:
        return fitting.fit_one(
            outcomes, self.matrix, null, self.prior_root, self.prior.mean, self.prior_df
        )

    @cached_property
    def _modes(self) -> list[fitting.Mode]:
        return self._modes_given(self.outcomes, self.null)

    @property
    def mode(self) -> fitting.Mode:
        """The posterior's mode and covariance, roughly."""
        return self._modes[0]

    @property
    def typical_extras(self) -> np.ndarray:
        """The values of the extras near the posterior's mode."""
        return self.mode.extras

    @cached_property
    def maximum(self) -> fitting.Mode | None:
        """The maximum of the likelihood, or where the search for it stopped."""
        if self.squares.size > self.squares.rows:
            return None
        outcomes, null = fitting.without_priors(self.outcomes, self.null)
        return fitting.fit_one(outcomes, self.matrix, null)[0]

    def target(self, method: str) -> Target | None:
        """`InverseG`'s spike at 0 needs the PyMC model's transform."""
        size = len(self.parameters)
        if method not in ("auto", "metropolis") or self.has_improper_g or not size:
            return None
        methods: tuple[str, ...] = ("metropolis",)
        if method == "auto" and not self.has_hard_bounds:
            methods = "metropolis", "nuts"
        log_flat = log_flat_density(self.prior)
        prior = CoefficientDensity(self.prior.mean, self.prior_root, self.prior_df, log_flat)
        return GlmTarget(
            self.outcomes, self.matrix, prior, self._modes, methods, self.pymc_model, self._ridges
        ).warped_if_wide()

    def declare(self, model: pm.Model) -> None:
        beta = self._declare_beta() if self.columns else None
        declaration.declare_response(model, self.outcomes, self.matrix, beta, self.mode.extras)

    def _declare_beta(self) -> Tensor:
        centre, cov_factor = self.mode.centre, self.mode.cov_factor
        options: dict[str, Any] = {
            "dims": "term",
            "default_transform": Whitened(centre, cov_factor),
        }
        if not self.has_improper_g:
            mean, root, start = map(setting, (self.prior.mean, self.prior_root, centre))
            options["log_flat"] = log_flat_density(self.prior)
            if self.prior_df == np.inf:
                return LinearNormal("beta", mean, root, setting(1.0), start, **options)
            if self._ridges:
                factor, is_heavy = along_ridges(cov_factor, self._ridges.directions)
                options["default_transform"] = Stretched(
                    centre, factor, is_heavy, self._ridges.reach
                )
            return LinearStudent("beta", mean, root, setting(self.prior_df), start, **options)
        # The prior has a spike at β = 0, which matters only if the likelihood reaches it.
        if fitting.reaches_zero(self.outcomes, self.mode):
            options["default_transform"] = Radial(cov_factor, 2.0 * len(centre))
            centre = centre + 0.1 * cov_factor.sum(axis=1)
        return PowerLaw("beta", setting(self.squares.root), setting(centre), **options)

    @cached_property
    def _separated(self) -> np.ndarray:
        if not self.may_be_separated:
            return np.zeros(len(self.matrix), dtype=bool)
        return fitting.separation(self.outcomes, self.matrix, lambda: self.maximum)

    @cached_property
    def _ridges(self) -> Ridges | None:
        """The directions in which separated data leave the posterior the prior's heavy tails."""
        if self.prior_df == np.inf or not self._separated.any():
            return None
        held = ~self._separated & (self.outcomes.size > 0)
        return Ridges.of(self.outcomes, self.matrix, held, self.mode, self.prior_df, self.flat)

    def on_coefficients(self, region: Region) -> Region:
        """Refuse a hypothesis about an extra parameter, and drop the columns of those."""
        if region.involved[-1] >= len(self.columns):
            name = self.parameters.labels[region.involved[-1]]
            raise coefficients.no_prior_probability(
                f"{name} is a nuisance parameter", "compare whole models"
            )
        return region.leading(len(self.columns))

    def restrict(self, equalities: Region) -> Self:
        smaller, offset, basis = self.substituted(self.on_coefficients(equalities))
        outcomes = self.outcomes.shifted(self.matrix @ offset)
        return replace(smaller, matrix=self.matrix @ basis, outcomes=outcomes)

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        region = self.on_coefficients(inequalities)
        if isinstance(self.prior, NormalPrior):
            return coefficients.elliptical_probability(
                region, self.prior.mean, self.prior.cov_factor, rng
            )
        if self.prior.is_flat_in(region.rows).any():
            raise coefficients.no_prior_probability(
                "it involves a coefficient whose prior is flat",
                "choose a proper prior such as Normal",
            )
        if self.has_improper_g and not coefficients.centred_on(region, self.prior.mean):
            raise coefficients.no_prior_probability(
                "the scale of InverseG is improper",
                "compare coefficients with 0 or with each other",
            )
        return coefficients.elliptical_probability(
            region, self.prior.mean, self._g_prior_factor, rng, self.prior_df
        )

    def prior_distribution(self, rows: np.ndarray) -> Posterior:
        size, prior = len(self.columns), self.prior
        if rows[:, size:].any() or self.has_improper_g:
            return super().prior_distribution(rows)
        if isinstance(prior, NormalPrior):
            return Elliptical(self.parameters, prior.mean, prior.cov_factor)
        if prior.is_flat_in(rows[:, :size]).any():
            return super().prior_distribution(rows)
        return Elliptical(self.parameters, prior.mean, self._g_prior_factor, self.prior_df)

    @property
    def responses(self) -> Sequence[Response]:
        """The mean for one trial, or for one unit of exposure."""
        likelihood, size = self.likelihood, self.outcomes.size
        predictor = replace(
            self.linear_predictor,
            mean=None if likelihood.link is IDENTITY else self._mean,
            is_probability=likelihood.rate_range == (0, 1),
            is_log_odds=likelihood.link is LOGIT,
            frequencies=self.outcomes.repeats * (size if likelihood.has_trials else size > 0),
        )
        return [predictor]

    def _mean(self, eta: np.ndarray, draws: Draws) -> np.ndarray:
        """Return the mean at linear predictors of the shape (rows, draws)."""
        extras = self.likelihood.extras.gathered(draws, eta.shape[1])
        return self.likelihood.mean(eta.T, Rows(np.ones(1)), extras).T

    def contrast_tests(self, rows: np.ndarray, scale: float) -> Sequence[ContrastTest]:
        outcomes, likelihood = self.outcomes, self.likelihood
        if likelihood.link is IDENTITY and likelihood.has_normal_errors:
            y = outcomes.y - outcomes.offset
            squares = LeastSquares.of(self.matrix, y, outcomes.frequencies, self.has_intercept)
            squares = replace(squares, rows=int(outcomes.count), log_weight=0.0)
            return exact_tests(squares, rows, scale)
        if likelihood.link in (IDENTITY, INVERSE):
            # The link has units, so an effect size is in the sd of one observation.
            eta = self.matrix @ self.mode.centre + outcomes.offset
            information = likelihood.information(eta[None], outcomes, self.mode.extras[None])[0]
            scale *= np.sqrt(outcomes.average(outcomes.size) / outcomes.average(information))
        return [self._contrast_test(row, scale) for row in rows]

    def on_rows(self, rows: np.ndarray) -> Self:
        """Keep the likelihood of some rows, and the prior as it is."""
        null = replace(self.null, eta=self.null.eta[rows], weights=self.null.weights[rows])
        return replace(self, matrix=self.matrix[rows], outcomes=self.outcomes.take(rows), null=null)

    def _contrast_test(self, row: np.ndarray, scale: float) -> ContrastTest:
        basis, places = contrasts.contrast_basis(row, self.squares.lengths(False)[:-1])
        model, kept = self, np.arange(len(row))
        if self.may_be_separated:
            rows, kept = contrasts.informative(self.outcomes, self.matrix @ basis)
            model = self.on_rows(rows)
        if len(row) - 1 not in kept:  # The rows that are left say nothing of the contrast.
            return 0.0

        def target(columns: np.ndarray, has_contrast: bool) -> Target:
            squares = self.squares.substitute(np.zeros(len(row)), basis[:, columns])
            prior = contrasts.flat_prior(len(columns))
            if has_contrast:
                prior = contrasts.cauchy_on_last(squares.root, scale)
            matrix, free = model.matrix @ basis[:, columns], places[columns]
            own = replace(model, squares=squares, prior=prior, free=free, matrix=matrix)
            return own.target("auto") or ModelTarget(own.pymc_model(), is_whitened=True)

        return lambda settings: TargetPair(target(kept, True), target(kept[:-1], False))(settings)

    def submodel(self, terms: Sequence[Term]) -> Self:
        columns, _ = coefficients.renumbered(terms, self.design.has_intercept)
        return replace(super().submodel(terms), matrix=self.matrix[:, columns], notes=())

    def submodels(self, search: Search) -> Submodels:
        return GlmSubmodels(
            self, search, self.outcomes, self.matrix, self.null, self.prior_root, self.prior_df
        )

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        if null is not None and null.involved[-1] >= len(self.columns):
            raise InputError("The classical tests of a GLM are about its coefficients.")
        null = None if null is None else null.leading(len(self.columns))
        no_options("classical", options)
        outcomes, null_fit = fitting.without_priors(self.outcomes, self.null)
        extras = Parameters({extra.name: extra.coords for extra in outcomes.likelihood.extras})
        return maximum_likelihood(
            outcomes,
            self.matrix,
            self.maximum,
            null_fit,
            labels=self.parameters.labels[: len(self.columns)] + extras.labels,
            index=self.design.response.index,
            null=null,
            quantiles=quantiles,
        )

    def gathered(self, draws: Mapping[str, np.ndarray]) -> GlmDraws:
        """Put the draws of the coefficients, and of the extras, in a matrix each."""
        count = len(draws[next(iter(self.parameters.variables))])
        beta = draws["beta"] if self.columns else np.empty((count, 0))
        return GlmDraws(beta, self.likelihood.extras.gathered(draws, count))

    def new_rows(self, new_data: Any) -> predictive.NewRows:
        """Code new rows as the fitted ones were."""
        matrix, frame = self.design.for_new_rows(new_data, self.design_terms)
        rows = Rows(predictive.new_sizes(self.design, frame, self.likelihood.size_name))
        offset = self.design.offset_for(frame)
        return predictive.NewRows(self.select_columns(matrix), offset, rows, frame.index)

    def rows_to_predict(
        self, new_data: Any, draws: Draws, rng: np.random.Generator | None
    ) -> predictive.NewRows:
        """Return new rows or, with None, the fitted ones. The other arguments are `predict`'s."""
        if new_data is not None:
            return self.new_rows(new_data)
        outcomes, index = self.outcomes, self.design.response.index
        return predictive.NewRows(self.matrix, outcomes.offset, outcomes.rows, index)

    def predict(
        self, draws: Draws, new_data: Any, quantiles: np.ndarray, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        new = self.rows_to_predict(new_data, draws, rng)
        return predictive.predict_rows(self.likelihood, new, self.gathered(draws), quantiles, rng)

    def score(
        self,
        draws: Draws,
        new_data: Any,
        quantiles: np.ndarray,
        rng: np.random.Generator,
        **future: Any,
    ) -> pd.DataFrame:
        no_options("score", future, "prob")
        frame, (response, *failures) = self.design.scored_rows(new_data)
        new = self.rows_to_predict(frame, draws, rng)
        if failures:
            new = replace(new, rows=Rows(response.to_numpy() + failures[0].to_numpy()))
        y = self.likelihood.read_new(response)
        self.likelihood.validate(y, new.rows.size, has_size=bool((new.rows.size != 1).any()))
        table = predictive.score_rows(self.likelihood, new, y, self.gathered(draws), quantiles, rng)
        repeats = predictive.new_sizes(self.design, frame, "frequencies") * (new.rows.size > 0)
        require_few_observations(repeats)
        return table.iloc[np.repeat(np.arange(len(table)), repeats.astype(int))]

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        """A row with a frequency becomes so many rows, each with the frequency 1."""
        draws = self.gathered({name: values[name][None] for name in self.parameters.variables})
        rows, design = self.outcomes.unfolding, self.design
        outcomes, frame = self.outcomes.take(rows), design.frame.iloc[rows]
        eta = (draws.beta @ self.matrix.T)[:, rows] + outcomes.offset
        y = self.likelihood.draw(eta, outcomes.rows, draws.extras, rng)[0]
        if self.outcomes.frequencies is not None:
            ones = {name: 1 for key, name in design.extra_columns.items() if key == "frequencies"}
            frame = frame.reset_index(drop=True).assign(**ones)
            design = replace(design, extras=design.extras | {"trials": outcomes.size})
        return design.with_failures(self._with_response(frame, y), y)

    def _with_response(self, frame: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
        return with_response(frame, str(self.design.response.name), self.likelihood.as_given(y))

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        found = checks.predictive_checks(self.outcomes, self.matrix, self.gathered(draws), rng)
        if self.likelihood.size_name != "exposure" or self.has_improper_g or self.has_hard_bounds:
            return found
        return checks.with_best_family(
            found,
            self.outcomes,
            lambda other: self._modes_given(other, fitting.fit_null(other, self.null.rows))[0],
        )

    def residual_table(self, draws: Draws, rng: np.random.Generator) -> pd.DataFrame:
        return predictive.quantile_residuals(self.outcomes, self.matrix, self.gathered(draws), rng)

    def curve_draws(
        self, matrix: np.ndarray, draws: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        likelihood = self.likelihood
        eta = matrix @ draws["beta"].T + np.median(self.outcomes.offset)
        if likelihood.is_discrete:
            return self._mean(eta, draws), None
        # The same random numbers serve every point of the curve, which keeps the band smooth.
        seed, one, extras = rng.integers(2**63), Rows(np.ones(1)), self.gathered(draws).extras
        new = np.full(eta.shape, np.nan)
        for place in np.flatnonzero((eta > likelihood.support[0]).all(axis=1)):
            own = np.random.default_rng(seed)
            new[place] = likelihood.draw(eta[place, :, None], one, extras, own)[:, 0]
        return self._mean(eta, draws), new

    def raw_data(self) -> tuple[pd.DataFrame, pd.Series]:
        predictors, response = super().raw_data()
        rows = self.outcomes.unfolding
        return predictors.iloc[rows].reset_index(drop=True), response.iloc[rows].reset_index(
            drop=True
        )

    def observed_rates(self) -> tuple[np.ndarray, str]:
        y, name = super().observed_rates()
        outcomes = self.outcomes
        rates = y / np.where(outcomes.size > 0, outcomes.size, np.nan)
        if (outcomes.size != 1).any():
            name += f" per {self.likelihood.size_unit}"
        # The curve is drawn at the median offset, to which some links let the points be moved.
        shift = np.median(outcomes.offset) - outcomes.offset
        shift_rate = self.likelihood.link.shift_rate
        if shift.any() and shift_rate is not None:
            rates = shift_rate(rates, shift)
            name += ", at the median offset"
        return rates, name
