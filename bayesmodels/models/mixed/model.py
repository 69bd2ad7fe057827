"""The linear mixed model y = Xβ + Σ Zₖbₖ + e, with normal group effects b and errors e.

A factory chooses its priors: one on β, which `priors` makes conditional on the variances, and one
on each sd. With no random terms it is an ordinary linear model under the same prior on β.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, special

from bayesmodels.backend.distributions import LinearNormal
from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Whitened
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.formulas import Design
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.options import no_options
from bayesmodels.inputs.random_terms import RandomTerm, require_replicates, warn_of_identifiers
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear import coefficients, scales, wording
from bayesmodels.models.linear.contrasts import exact_tests
from bayesmodels.models.linear.priors import CoefficientPrior, ZellnerPrior, log_flat_density
from bayesmodels.models.linear.responses import rows_to_predict, with_response
from bayesmodels.models.mixed import checks, classical, contrasts, hypotheses
from bayesmodels.models.mixed.effects import (
    SHARES,
    STANDARD_EFFECTS,
    RandomEffects,
    coefficients_in,
)
from bayesmodels.models.mixed.grouped import GroupedSpec, require_unfixed
from bayesmodels.models.mixed.groups import GroupRows
from bayesmodels.models.mixed.priors import conditional_prior, positive_factor
from bayesmodels.models.mixed.products import CrossProducts
from bayesmodels.models.mixed.submodels import MixedSubmodels
from bayesmodels.models.mixed.target import MixedTarget
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.g_mixtures import FixedG
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.target import Target
from bayesmodels.sampling.warping import warped
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates
from bayesmodels.spec.posterior import (
    SUMMARY_COLUMNS,
    DrawnPrior,
    Posterior,
    summarise_draws,
    thinned_draws,
)
from bayesmodels.spec.provenance import LEVEL, SCALE, Improper, Observations
from bayesmodels.spec.responses import ContrastTest
from bayesmodels.spec.scores import score_normals
from bayesmodels.spec.story import Story
from bayesmodels.spec.submodels import Search, Submodels

# Predictions for many rows use fewer draws, down to a least number, to sort only so many values.
_PREDICTED_VALUES = 2**25
_MIN_PREDICTED_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Rows:
    """The data of the largest model, whose cross-products all its submodels share."""

    design: Design
    squares: LeastSquares
    terms: tuple[RandomTerm, ...]

    @cached_property
    def weights(self) -> Array:
        return self.design.extras.get("weights", np.ones(self.squares.rows))

    @cached_property
    def observations(self) -> Observations:
        return Observations.of([self.design.response])

    @property
    def sd(self) -> float:
        """The residual sd of a row of average weight, over σ."""
        return float(self.weights.mean() ** -0.5)

    @cached_property
    def products(self) -> CrossProducts:
        """Those of the orthonormal basis of [X y], with random terms scaled by `sd`."""
        roots = np.sqrt(self.weights)
        columns = np.column_stack([self.design.matrix, self.design.net_response]) * roots[:, None]
        basis = linalg.solve_triangular(positive_factor(self.squares), columns.T, trans="T").T
        return CrossProducts.of(self.terms, basis, roots * self.sd)


@dataclass(frozen=True, eq=False)
class MixedModel(GroupedSpec):
    """y ~ N(Xβ + Σ Zₖbₖ, σ² / weight)."""

    rows: Rows
    transform: Array
    """This model's [X y] is that of the largest times this."""

    is_whitened = False
    kind: ClassVar[str] = "linear mixed model"
    reports_variances: ClassVar[bool] = True
    """Whether the sds and correlations are among the `parameters`."""

    @classmethod
    def of(
        cls,
        design: Design,
        squares: LeastSquares,
        prior: CoefficientPrior,
        label: str,
        random: RandomEffects,
        **others: Any,
    ) -> Self:
        """Make the largest model, and refuse one whose variances the data cannot tell apart.

        ``squares`` is that of the design's independent columns. ``others`` are a subclass's fields.
        """
        if squares.size >= squares.rows or squares.is_perfect():
            raise InputError(
                f"The {squares.size} coefficients fit these {squares.rows} rows of "
                f"{design.response.name!r} perfectly, which leaves nothing to estimate a variance "
                "from. Keep fewer fixed terms."
            )
        require_replicates(random.terms)
        rows = Rows(design, squares, random.terms)
        _require_identified(rows)
        warn_of_identifiers(design, random.terms)
        identity = np.eye(squares.size + 1)
        return cls(
            design, design.terms, squares, prior, label, None, random, rows, identity, **others
        )

    @cached_property
    def parameters(self) -> Parameters:
        fixed = coefficients.coefficient_parameters(self.columns, self.terms, ())
        variables = dict(fixed.variables) if self.columns else {}
        names = dict(fixed.terms)
        if self.reports_variances:
            variables |= self.random.variables
            names |= self.random.aliases(len(self.columns))
        return Parameters(variables | {"sigma": {}}, names)

    @property
    def hidden_variables(self) -> Sequence[str]:
        is_correlated = len(self.random.variables) > 1
        hidden = [] if self.reports_variances else list(self.random.variables)
        return [*hidden, SHARES] if is_correlated else hidden

    @property
    def observed(self) -> dict[str, Array]:
        return {"y": self.design.response.to_numpy(copy=True)}

    @property
    def observations(self) -> Observations:
        return self.rows.observations

    @property
    def improper(self) -> frozenset[Improper]:
        of_sigma = set() if scales.has_proper_sigma(self.prior) else {SCALE}
        return frozenset(of_sigma | self.flat_priors(LEVEL))

    def describe(self) -> dict[str, str]:
        weights = ", weighted by their precisions" if "weights" in self.design.extras else ""
        parts = [self.label, self.random.describe_priors("σ")]
        if not scales.has_proper_sigma(self.prior):
            parts.append("1/σ² on σ²")
        lines = {
            "Model": f"{self.kind}, {self.design.formula(self.design_terms)}",
            "Data": self.describe_rows() + weights,
            "Groups": self.random.describe_groups(),
            "Prior": "; ".join(filter(None, parts)),
        }
        return {key: text for key, text in lines.items() if text}

    def story(self) -> Story:
        random, rows = self.random, self.squares.rows
        sentences = [wording.coefficient_prior_words(self.prior, rows)]
        if isinstance(self.prior, ZellnerPrior) and self.flat < len(self.columns):
            sentences.append("That prior's covariance allowed for the random terms.")
        sentences.append(random.prior_words("the residual SD"))
        if not scales.has_proper_sigma(self.prior):
            sentences.append(wording.JEFFREYS_VARIANCE)
        story = wording.linear_story(
            f"a {self.kind}",
            self.design,
            self.design_terms,
            " ".join(sentences),
            prior_scale=self.prior_scale(wording.coefficient_prior_scale(self.prior, rows)),
        )
        return random.told_in(story, rows)

    # The density

    @cached_property
    def products(self) -> CrossProducts:
        """Those of this model's own orthonormal basis of [X y]."""
        if np.array_equal(self.transform, np.eye(len(self.transform))):
            return self.rows.products
        rotation, factor = np.linalg.qr(positive_factor(self.rows.squares) @ self.transform)
        return self.rows.products.substituted(rotation * np.sign(np.diag(factor)))

    @cached_property
    def density(self) -> MixedTarget:
        """The exact posterior of the variances, in their plain coordinates."""
        fixed = conditional_prior(self.prior, self.squares, self.products)
        return MixedTarget(self.random, fixed, self.rows.sd)

    @cached_property
    def _target(self) -> Target:
        return warped(self.density.fastest())

    def target(self, method: str) -> Target | None:
        return self._target if method in ("auto", "metropolis") else None

    def draw_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        return self.density.draw_effects(draws, rng)

    @cached_property
    def matrix(self) -> Array:
        """X."""
        return self.design.matrix @ self.transform[:-1, :-1]

    @cached_property
    def offset(self) -> Array:
        """The known part of each row's mean, with that of any coefficients that are fixed."""
        return self.design.offset - self.design.matrix @ self.transform[:-1, -1]

    def declare(self, model: pm.Model) -> None:
        density, rows = self.density, self.squares.rows
        model.add_coord("row", length=rows)
        sigma = scales.declare_sigma(self.prior, density.length / np.sqrt(rows))
        mean, factors = self.random.declare(model, sigma * setting(self.rows.sd))
        if self.columns:
            root, scale = density.fixed.declare(factors, sigma)
            beta = LinearNormal(
                "beta",
                *(setting(self.prior.mean), root, scale, setting(density.estimate)),
                log_flat=log_flat_density(self.prior),
                dims="term",
                default_transform=Whitened(density.estimate, density.to_beta / np.sqrt(rows)),
            )
            mean += pt.dot(data(model, "X", self.matrix, ("row", "term")), beta)
        if self.offset.any() or not mean.ndim:
            mean += data(model, "offset", self.offset, "row")
        if "weights" in self.design.extras:
            sigma = sigma / pt.sqrt(data(model, "weights", self.rows.weights, "row"))
        observed = data(model, "y_data", self.observed["y"], "row")
        pm.Normal("y", mean, sigma, observed=observed, dims="row")

    # Hypotheses and submodels

    def restrict(self, equalities: Region) -> Self:
        size, width = len(self.columns), len(self.parameters) - 1
        if equalities.rows[:, width].any():
            raise InputError("sigma cannot be fixed in a mixed model. Use fit.probability.")
        on_beta = [(row[:size], at) for row, at in equalities if not row[size:].any()]
        on_random = [(row[size:width], at) for row, at in equalities if not row[:size].any()]
        if len(on_beta) + len(on_random) < len(equalities):
            raise InputError("An equality cannot tie a coefficient to an sd or a correlation.")
        smaller = self
        if on_beta:
            smaller, offset, basis = self.substituted(Region.of(on_beta, size))
            step = linalg.block_diag(basis, 1.0)
            step[:-1, -1] = -offset
            smaller = replace(smaller, transform=self.transform @ step)
        if on_random:
            smaller = smaller.with_random(self.random.restrict(Region.of(on_random, width - size)))
        return smaller

    def with_random(self, random: RandomEffects) -> Self:
        """Return the model with other random terms."""
        return replace(self, random=random, rows=replace(self.rows, terms=random.terms))

    def submodel(self, terms: Sequence[Term]) -> Self:
        columns, _ = coefficients.renumbered(terms, self.design.has_intercept)
        return replace(super().submodel(terms), transform=self.transform[:, [*columns, -1]])

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return hypotheses.prior_probability(self.density, self.parameters, inequalities, rng)

    def prior_distribution(self, rows: Array) -> Posterior:
        if hypotheses.has_proper_prior(self.density, self.parameters, rows):
            return DrawnPrior(self.parameters, rows, self.density.draw_prior)
        return super().prior_distribution(rows)

    def submodels(self, search: Search) -> Submodels:
        return MixedSubmodels(self, search.space, search.score, lambda spec: spec.density)

    def contrast_tests(self, rows: Array, scale: float) -> Sequence[ContrastTest]:
        if not self.random.terms:
            return exact_tests(self.squares, rows, scale, unit=self.rows.sd)
        return contrasts.contrast_tests(self._flat, rows, scale)

    @cached_property
    def _flat(self) -> MixedTarget:
        """The posterior of the variances when all of β is flat."""
        size = self.squares.size
        prior = ZellnerPrior(np.zeros(size), size, FixedG(1.0))
        fixed = conditional_prior(prior, self.squares, self.products)
        return MixedTarget(self.random, fixed, self.rows.sd).fastest()

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        method = options.pop("method", "reml")
        no_options("classical", options, "method")
        size = len(self.columns)
        test: Region | MixedTarget | None = None
        if null is not None and null.involved[-1] < size:
            test = null.leading(size)
        elif null is not None:
            if null.involved[0] < size or len(null.inequalities):
                raise InputError(
                    "A classical test of a mixed model is about its coefficients, or else sets "
                    "some of its sds and correlations to 0."
                )
            test = self.restrict(null).density
        labels = self.parameters.labels[:size]
        return classical.estimates(self.density, labels, test, quantiles, method)

    # Predictions, checks and plots

    def residual_variance(self, draws: Draws) -> Array:
        return (draws["sigma"] * self.rows.sd) ** 2

    def _predictive(
        self, draws: Draws, frame: pd.DataFrame | None, with_noise: bool
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield some rows, with the mean and the variance of each one's normal at each draw."""
        matrix, offset, weights, _ = rows_to_predict(
            self.design, self.design_terms, frame, with_noise
        )
        offset = offset - matrix @ self.transform[:-1, -1]
        matrix = matrix @ self.transform[:-1, :-1]
        groups = GroupRows.of(self.random, self.design, frame, unnamed_are_new=with_noise)
        most = max(_PREDICTED_VALUES // max(len(matrix), 1), _MIN_PREDICTED_DRAWS)
        draws = thinned_draws(self.with_latent(draws) if groups.needs_effects else draws, most)
        for rows, known, variance in groups.in_blocks(draws):
            means = matrix[rows] @ coefficients_in(draws).T + offset[rows, None] + known
            noise = with_noise * draws["sigma"] ** 2 / weights[rows, None]
            yield rows, means, variance + noise

    def predict(
        self, draws: Draws, new_data: Any, quantiles: Array, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        frame = None if new_data is None else as_frame(new_data, "new_data")
        index = self.design.response.index if frame is None else frame.index
        table = np.empty((len(index), len(SUMMARY_COLUMNS)))
        # A new group's mean is uncertain too, so even means need some noise.
        shuffler = rng or np.random.default_rng(0)
        for rows, means, variances in self._predictive(draws, frame, rng is not None):
            count = means.shape[1]
            scores = shuffler.permutation(special.ndtri((np.arange(count) + 0.5) / count))
            values = means + np.sqrt(variances) * scores
            table[rows] = summarise_draws(values, quantiles, means, variances.mean(axis=1))
        return pd.DataFrame(table, index, SUMMARY_COLUMNS)

    def score(
        self, draws: Draws, new_data: Any, quantiles: Array, rng: np.random.Generator, **future: Any
    ) -> pd.DataFrame:
        no_options("score", future, "prob")
        frame, (observed,) = self.design.scored_rows(new_data)
        return pd.concat(
            score_normals(observed.iloc[rows], means, np.sqrt(variances), quantiles, rng)
            for rows, means, variances in self._predictive(draws, frame, True)
        )

    def _row_means(self, draws: Draws) -> Array:
        """Return the mean of each fitted row, with its groups' effects, by draw and row."""
        means = coefficients_in(draws) @ self.matrix.T + self.offset
        for term, effects in zip(self.random.terms, self.random.effects_in(draws), strict=True):
            means += np.vecdot(term.matrix, effects[:, term.grouping.codes])
        return means

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        random, few = self.random, thinned_draws(draws, checks.DRAWS)
        if random.terms:
            few |= self.density.draw_effects(few, rng)
        means, roots = self._row_means(few), np.sqrt(self.rows.weights)
        errors = (self.observed["y"] - means) * roots / few["sigma"][:, None]
        pivots = checks.Pivots(errors, means, self.design.response.index, roots)
        standard = [
            few[STANDARD_EFFECTS][:, span].reshape(len(errors), -1, term.width)
            for term, span in zip(random.terms, random.effect_spans, strict=True)
        ]
        return [
            *checks.error_checks(pivots, self.matrix, self.columns),
            *checks.effect_checks(random.terms, standard),
            *checks.slope_checks(pivots, random.terms, self.matrix, self.terms),
        ]

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> pd.DataFrame:
        """Give every level new effects, as a new sample of groups would have."""
        means = self.matrix @ (values["beta"] if self.columns else np.empty(0)) + self.offset
        means += self.random.new_effects(values, rng)
        y = rng.normal(means, values["sigma"] / np.sqrt(self.rows.weights))
        return with_response(self.design.frame, str(self.design.response.name), y)

    def residual_table(self, draws: Draws, rng: np.random.Generator) -> pd.DataFrame:
        means = {
            name: values.mean(axis=0, keepdims=True)
            for name, values in self.with_latent(draws).items()
        }
        fitted = self._row_means(means)[0]
        residuals = (self.observed["y"] - fitted) * np.sqrt(self.rows.weights)
        return pd.DataFrame(
            {"fitted value": fitted, "standardised residual": residuals / residuals.std()}
        )

    def observed_rates(self) -> tuple[Array, str]:
        return self.design.net_response.to_numpy(), str(self.design.net_response.name)

    def curve_draws(
        self, matrix: Array, draws: Draws, rng: np.random.Generator
    ) -> tuple[Array, None]:
        return matrix @ draws["beta"].T, None


def _require_identified(rows: Rows) -> None:
    """Refuse effects that the fixed terms already have, and a response that only groups vary."""
    response = rows.design.net_response
    for term, overlap in zip(rows.terms, rows.products.overlaps, strict=True):
        name = term.grouping.name
        if term.grouping.by_level(response.to_numpy()) is not None:
            raise InputError(
                f"The response {response.name!r} never changes within a level of {name!r}, which "
                "leaves nothing to estimate σ from. Keep one row for each level, and drop its "
                "random term."
            )
        require_unfixed(term, overlap[..., :-1], rows.sd**2 * rows.weights)
