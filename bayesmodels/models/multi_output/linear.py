"""Systems whose means are linear in their coefficients, and their submodels.

These are the seemingly unrelated regressions of Zellner (1962). Given Σ, whitening the rows and
appending those of the normal prior leaves one least-squares problem. Its solution and triangular
factor are the posterior's mean and precision, so a known Σ gives an exact posterior and evidence.
An unknown Σ is sampled by `gibbs`. In a submodel, each equation has its own choice of terms.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesmodels.backend.distributions import LinearNormal
from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Tensor, Whitened
from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import listing
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear import coefficients, wording
from bayesmodels.models.linear.coefficients import elliptical_probability
from bayesmodels.models.linear.contrasts import exact_tests
from bayesmodels.models.linear.means import LinearPredictor
from bayesmodels.models.linear.posterior import Elliptical
from bayesmodels.models.multi_output.base import EstimatesCovariance, SystemSpec
from bayesmodels.models.multi_output.coefficients import Layout, SystemPrior
from bayesmodels.models.multi_output.contrasts import BorrowingTests
from bayesmodels.models.multi_output.distributions import log_invariant_prior
from bayesmodels.models.multi_output.gibbs import CovariancePosterior, StandardisedSystem
from bayesmodels.models.multi_output.gls import KNOWN, Patterns, Reduced, fit_subsets, whitened
from bayesmodels.models.multi_output.noise import KnownNoise, UnknownNoise
from bayesmodels.models.multi_output.prediction import by_output
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular, log_determinant
from bayesmodels.numerics.logspace import Estimate, log_of
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.numerics.mixtures import StudentMixture, normal_mixture_summary
from bayesmodels.sampling.settings import Settings
from bayesmodels.sampling.target import Target
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import TermSpace
from bayesmodels.spec.base import ExactSpec
from bayesmodels.spec.checks import Check
from bayesmodels.spec.posterior import ExactPosterior, Posterior
from bayesmodels.spec.provenance import LEVEL, Improper
from bayesmodels.spec.responses import ContrastTest, Response
from bayesmodels.spec.story import Name, Story
from bayesmodels.spec.submodels import Search, Submodels

# Each submodel is fitted anew, so more than a million are too slow to enumerate.
_MAX_MODELS = 2**20
# The multiplications in one call of the kernel, after which an interrupt can get through.
_BATCH_WORK = 10**7
# An exact average holds a covariance factor for each model: at most 128 MB of them.
_MAX_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class LinearSystem(SystemSpec):
    """Output j has the mean X_j b_j, where b = offset + basis · β."""

    patterns: Patterns
    layout: Layout
    prior: SystemPrior

    @cached_property
    def coefficients(self) -> Parameters:
        labels = self.layout.labels
        return Parameters({"beta": {"term": labels}} if labels else {}, self.layout.aliases)

    @property
    def is_used(self) -> Array:
        return self.layout.is_used

    @property
    def interactions(self) -> Sequence[Term]:
        return [term for term in self.terms if len(term.factors) > 1]

    @property
    def terms(self) -> Sequence[Term]:
        return self.layout.terms

    @property
    def required_terms(self) -> Sequence[str]:
        """The terms that stand in for an intercept. Without them an output's level would be 0."""
        is_level = np.zeros(len(self.layout.labels), dtype=bool)
        for j, design in enumerate(self.system.designs):
            if design.has_intercept:
                continue
            level = coefficients.level_direction(design.matrix, None, design.terms)
            if level is not None:
                is_level |= self.layout.basis[self.system.equation == j][level != 0].any(axis=0)
        return [term.name for term in self.terms if is_level[list(term.columns)].any()]

    @cached_property
    def improper(self) -> frozenset[Improper]:
        flat, labels = np.flatnonzero(self.prior.is_flat), self.layout.labels
        lengths = np.linalg.norm(self.patterns.factor, axis=0)[: len(self.system.equation)]
        units = lengths @ np.abs(self.layout.basis)
        return self.noise.improper | {
            LEVEL
            if j == 0 and len(self.system.designs) == 1 and self.system.designs[0].has_intercept
            else Improper(f"a flat prior on {labels[j]}", f"{units[j]:.9e}")
            for j in flat
        }

    def _describe_means(self) -> tuple[str, str]:
        tied = [label for label in self.layout.labels if label.startswith("shared:")]
        sharing = f", sharing {listing(label[7:] for label in tied)}," if tied else ""
        return f"multi-output regression{sharing}", self.prior.label

    def _story_of_means(self) -> Story:
        names: dict[str, Name] = {}
        term_names: dict[str, str] = {}
        for output, design in zip(self.system.outputs, self.system.designs, strict=True):
            response = wording.response_words(design)
            for prefix, place in (output, response), ("shared", "the tied equations"):
                for column, name in wording.coefficient_names(design, design.terms).items():
                    subject = f"{name.subject} in {place}" if name.subject else place
                    names[f"beta[{prefix}:{column}]"] = replace(name, subject=subject)
                for term, words in wording.term_names(design, design.terms).items():
                    term_names[f"{prefix}:{term}"] = f"{words} in {place}"
        labels = self.layout.labels
        return Story(
            model="a multi-output regression",
            prior=f"The coefficients had {self.prior.words}.",
            names={"beta": "coefficient", **names},
            terms=term_names,
            effects=[f"beta[{labels[j]}]" for term in self.terms for j in term.columns],
            prior_scale=self.prior.scale,
        )

    def means(self, coefficients: Array, matrix: Array) -> Array:
        values = self.layout.offset + coefficients @ self.layout.basis.T
        own = (self.system.equation == j for j in range(len(self.system.designs)))
        return np.stack([values[:, columns] @ matrix[:, columns].T for columns in own], axis=-1)

    def loadings(self, matrix: Array) -> Array:
        """Return the means' weights on (β, 1), in the shape (rows, outputs, weights)."""
        mapping = np.column_stack([self.layout.basis, self.layout.offset])
        own = (self.system.equation == j for j in range(len(self.system.designs)))
        return np.stack([matrix[:, columns] @ mapping[columns] for columns in own], axis=1)

    def squares(self, covariances: Array, held: Array | None = None) -> LeastSquares:
        """Whiten the rows, other than those that are ``held``."""
        system, layout, patterns = self.system, self.layout, self.patterns
        values = system.values if held is None else np.where(held[:, None], np.nan, system.values)
        if len(covariances) == 1:
            if held is not None:
                patterns = Patterns.of(system.matrix, values, system.equation)
            return patterns.whitened(layout.offset, layout.basis, covariances[0])

        def table(rows: slice) -> Array:
            block = self.loadings(system.matrix[rows])
            block[..., -1] = values[rows] - block[..., -1]
            return block

        return whitened(table, ~np.isnan(values), covariances, len(layout.labels) + 1)

    def with_prior(self, squares: LeastSquares) -> LeastSquares:
        """Add the prior's rows to those of the data."""
        stacked = np.vstack([squares.factor, self.prior.rows])
        return replace(squares, factor=np.linalg.qr(stacked, mode="r"))

    def solve(self, covariances: Array, held: Array | None = None) -> tuple[Array, LeastSquares]:
        squares = self.squares(covariances, held)
        if held is None:
            return squares.coefficients(), squares
        # Under a flat prior, the rows that are left may not determine every coefficient.
        squares = self.with_prior(squares)
        lengths = np.linalg.norm(squares.root, axis=0) + 1e-300
        return np.linalg.lstsq(squares.root / lengths, squares.effects)[0] / lengths, squares

    @cached_property
    def updated(self) -> LeastSquares:
        """The coefficients' posterior given the pilot covariance, as least squares."""
        return self.with_prior(self.squares(self.pilot[None]))

    def _declare_means(self, model: pm.Model) -> Tensor:
        system, layout, values = self.system, self.layout, setting(self.layout.offset)
        if layout.labels:
            centre, cov_factor = self.updated.coefficients(), invert_triangular(self.updated.root)
            arguments = map(setting, (self.prior.mean, self.prior.precision_chol, 1.0, centre))
            transform = Whitened(centre, cov_factor)
            beta = LinearNormal("beta", *arguments, dims="term", default_transform=transform)
            values = values + pt.dot(beta, setting(layout.basis.T))
        names = [
            f"{o}:{c}"
            for o, d in zip(system.outputs, system.designs, strict=True)
            for c in d.columns
        ]
        model.add_coord("column", names)
        members = setting(system.equation[:, None] == np.arange(len(system.designs)))
        return pt.dot(data(model, "X", system.matrix, ("row", "column")), values[:, None] * members)

    def _substituted(self, offset: Array, basis: Array, free: Array) -> Self:
        layout = self.layout.restrict(offset, basis, free)
        return replace(self, layout=layout, prior=self.prior.restrict(offset, basis, free))

    def require_testable(self, region: Region) -> None:
        coefficients.require_interactions_named(region, self.terms)

    def restrict(self, equalities: Region) -> Self:
        if equalities.involved[-1] >= len(self.coefficients):
            raise InputError(
                "An equality may involve only coefficients. To test that the errors are not "
                "correlated, use the hypothesis 'independence'."
            )
        equalities = equalities.leading(len(self.coefficients))
        solution = equalities.solve()
        if flat := [self.layout.labels[j] for j in equalities.involved if self.prior.is_flat[j]]:
            raise UndefinedBayesFactor(
                f"There is no Bayes factor: the prior on {listing(flat)} is flat, and so "
                "improper. Use the default prior, or Normal."
            )
        return self._substituted(*solution)

    def subset(self, present: Array) -> Self:
        """Set the coefficients that are not marked to 0."""
        free, size = np.flatnonzero(present), len(present)
        return self._substituted(np.zeros(size), np.eye(size)[:, free], free)

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        region, prior = self.on_coefficients(inequalities), self.prior
        if prior.is_flat[region.involved].any():
            raise coefficients.no_prior_probability(
                "it involves a coefficient whose prior is flat", "use the default prior"
            )
        return self.prior_distribution(region.rows).probability(region, rng)

    def prior_distribution(self, rows: Array) -> Posterior:
        prior, size = self.prior, len(self.coefficients)
        if rows[:, size:].any() or rows[:, :size][:, prior.is_flat].any():
            return super().prior_distribution(rows)
        cov_factor = invert_triangular(prior.precision_chol + np.diag(prior.is_flat))
        return Elliptical(self.parameters, prior.mean, cov_factor)

    @property
    def responses(self) -> Sequence[Response]:
        system = self.system
        return [
            LinearPredictor(
                name=system.outputs[j],
                design=design,
                terms=self.design_terms[j],
                loadings=partial(self._output_loadings, j),
                tests=partial(self.contrast_tests, j),
                frequencies=design.response.notna().to_numpy(dtype=float),
            )
            for j, design in enumerate(system.designs)
        ]

    def _output_loadings(self, output: int, matrix: Array) -> Array:
        return matrix @ self.layout.basis[self.system.equation == output]

    @abstractmethod
    def contrast_tests(self, output: int, rows: Array, scale: float) -> Sequence[ContrastTest]:
        """Test contrasts of one output's means, with effect sizes in the sd of its errors."""

    def scale_prior(self, factor: float) -> Self:
        if self.prior.is_flat.all():
            raise InputError("A flat prior has no width to vary. Use the default prior.")
        return replace(self, prior=self.prior.scale_prior(factor))

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        return self._adequacy(draws, is_linear=True)


class SystemSubmodels(Submodels):
    """Scores by BIC, or by the evidence at the best covariance, which screens an unknown one."""

    max_enumerated = 2**15

    def __init__(self, full: LinearSystem, space: TermSpace, score: str) -> None:
        self.full, self.space = full, space
        self._integrates = score == "evidence"
        is_forced = self.present(np.zeros(1, space.dtype))[0, :-1]
        if self._integrates and (full.prior.is_flat & ~is_forced).any():
            raise UndefinedBayesFactor(
                "A flat prior on the coefficients is improper, so it gives no Bayes factors "
                "between submodels. Use the default prior, or score='bic'."
            )
        self.rows = full.patterns.counts.sum()
        self.forced_columns = int(is_forced.sum())
        self._reduced, self._constant = self._reduce(is_forced)
        self._prior = self._reduced.form(full.prior.rows) * self._integrates
        self._kind, self._scales = KNOWN, np.empty(0)
        if isinstance(noise := full.noise, UnknownNoise):
            self._kind = noise.kind
            self.is_screened = self._integrates
            self.has_normal_errors = noise.outputs == 1
            if self._integrates and len(noise.scales):
                self._scales = noise.scales / self._reduced.units
        if self._integrates:
            flat = full.prior.is_flat
            self._constant += np.linalg.slogdet(
                self._reduced.cov_factor[np.ix_(flat, flat)]
            ).logabsdet

    @abstractmethod
    def _reduce(self, anchors: Array) -> tuple[Reduced, float]:
        """Return the cross products, and what they leave out of the log likelihood."""

    def present(self, masks: Array) -> Array:
        """Mark the coefficients of some models, and a last element that is always there."""
        return self.space.columns_of(masks, len(self.full.coefficients) + 1)

    def scores(self) -> Iterator[Scored]:
        self.space.require_few_models(_MAX_MODELS)
        return map(self.score_masks, self.space.masks())

    def score_masks(self, masks: np.ndarray) -> Scored:
        present, logs = self.present(masks), np.empty(len(masks))
        step = max(_BATCH_WORK // self._reduced.work, 1)
        for start in range(0, len(masks), step):
            logs[start : start + step] = self._fit(present[start : start + step])
        if not self._integrates:
            logs -= (present.sum(axis=1) - 1) / 2 * np.log(self.rows)
        if (logs[masks == 0] == -np.inf).any():
            raise InputError(
                "Even the smallest model's likelihood has no maximum, as its residuals' "
                "covariance is singular. Select by evidence, or use covariance='diagonal'."
            )
        return Scored(masks, logs + self._constant)

    def _fit(self, present: Array) -> Array:
        proper = np.append(~self.full.prior.is_flat, True)
        arguments = self._prior, proper, self._scales, self._kind, self._integrates
        logs, covariances = fit_subsets(self._reduced.moments, *arguments, present)
        if self.is_screened:
            assert isinstance(self.full.noise, UnknownNoise)
            logs += log_invariant_prior(covariances, self._scales, self.full.noise.block)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def spec(self, mask: int) -> LinearSystem:
        return self.full.subset(self.present(np.array([mask], dtype=self.space.dtype))[0, :-1])


@dataclass(frozen=True, eq=False)
class KnownSystem(LinearSystem, ExactSpec):
    """Under a flat prior, the posterior's mean and covariance are those of GLS."""

    noise: KnownNoise

    @property
    def pilot(self) -> Array:
        return self.noise.matrices[0]

    @cached_property
    def data_squares(self) -> LeastSquares:
        return self.squares(self.noise.matrices)

    @cached_property
    def updated(self) -> LeastSquares:
        return self.with_prior(self.data_squares)

    @cached_property
    def posterior(self) -> "NormalMixture":
        mean, cov_factor = self.updated.coefficients(), invert_triangular(self.updated.root)
        return NormalMixture(self, np.ones(1), mean[None], cov_factor[None])

    @property
    def log_evidence(self) -> float:
        squares = self.updated
        deviance = (squares.rows - squares.size) * np.log(2 * np.pi) + squares.residual_squares
        log = (squares.log_weight - deviance) / 2 - log_determinant(squares.root)
        return float(log + self.prior.log_constant)

    def contrast_tests(self, output: int, rows: Array, scale: float) -> Sequence[ContrastTest]:
        unit = np.mean(1 / self.noise.matrices[:, output, output]) ** -0.5
        return exact_tests(self.data_squares, rows, scale, unit=unit, is_known=True)

    def submodels(self, search: Search) -> Submodels:
        return KnownSubmodels(self, search.space, search.score)


class KnownSubmodels(SystemSubmodels):
    """The whitened rows form one equation with unit variance, so every score is exact."""

    full: KnownSystem

    def _reduce(self, anchors: Array) -> tuple[Reduced, float]:
        squares, seen = self.full.data_squares, np.ones((1, 1), dtype=bool)
        ends, counts = np.array([len(squares.factor)]), np.array([float(squares.rows)])
        reduced = Reduced.of([squares.factor], ends, seen, counts, anchors, np.ones(1))
        return reduced, squares.log_weight / 2

    def average(
        self, masks: Array, probabilities: Array, settings: Settings
    ) -> "NormalMixture | None":
        present, updated = self.present(masks)[:, :-1], self.full.updated
        if present.size * updated.size > _MAX_VALUES:
            return None
        means, cov_factors = np.zeros(present.shape), np.zeros((*present.shape, updated.size))
        sizes = present.sum(axis=1)
        for size in np.unique(sizes):
            models = np.flatnonzero(sizes == size)
            columns = np.nonzero(present[models])[1].reshape(len(models), size)
            squares = updated.subsets(columns)
            means[models[:, None], columns] = squares.coefficients()
            cov_factors[models[:, None], columns, :size] = invert_triangular(squares.root)
        return NormalMixture(self.full, probabilities, means, cov_factors, has_atoms=True)


@dataclass(frozen=True, eq=False)
class NormalMixture(ExactPosterior):
    """β = mean + cov_factor · z in each of some models; one, unless this is an average."""

    spec: KnownSystem
    weights: Array
    means: Array
    cov_factors: Array
    has_atoms: bool = False

    @property
    def parameters(self) -> Parameters:  # type: ignore[override]
        return self.spec.parameters

    def _linear(self, row: Array) -> StudentMixture:
        scales = np.linalg.norm(row @ self.cov_factors, axis=1)
        return StudentMixture(log_of(self.weights), self.means @ row, scales, np.inf)

    def linear_marginal(self, row: Array) -> Marginal:
        return self._linear(row)

    def marginal(self, position: int) -> Marginal:
        return self._linear(np.eye(1, self.means.shape[1], position)[0])

    def probability(self, region: Region, rng: np.random.Generator) -> Estimate:
        if len(region) == 1:
            return Estimate(self._linear(region.rows[0]).log_mass(*region.intervals))
        if not self.has_atoms:
            return elliptical_probability(region, self.means[0], self.cov_factors[0], rng)
        if not len(region.inequalities):
            holds = region.contains(self.means) & ~(region.rows @ self.cov_factors).any(axis=(1, 2))
            return Estimate(float(log_of(self.weights[holds].sum())))
        return super().probability(region, rng)

    def draw(self, rng: np.random.Generator, size: int) -> Draws:
        models = rng.choice(len(self.weights), size, p=self.weights)
        beta = rng.standard_normal((size, self.means.shape[1]))
        for model in np.unique(models):
            beta[models == model] = (
                self.means[model] + beta[models == model] @ self.cov_factors[model].T
            )
        return {"beta": beta}

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        spec, system = self.spec, self.spec.system
        matrix, frame = system.rows(new_data, spec.design_terms)
        noise = np.zeros((len(frame), len(system.outputs)))
        if with_noise:
            noise += np.diagonal(spec.noise.covariances({}, system, frame)[0], axis1=1, axis2=2)
        table = np.empty((*noise.shape, 4))
        for rows in blocks(len(frame), noise.shape[1] * self.means.size):
            loadings = spec.loadings(matrix[rows]).reshape(noise[rows].size, -1)
            loc = loadings[:, :-1] @ self.means.T + loadings[:, -1:]
            variances = np.sum((loadings[:, :-1] @ self.cov_factors) ** 2, axis=2).T
            scale = np.sqrt(variances + noise[rows].reshape(-1, 1))
            table[rows].flat = normal_mixture_summary(self.weights, loc, scale, quantiles)
        return by_output(table, system.outputs, frame.index)


@dataclass(frozen=True, eq=False)
class SampledSystem(LinearSystem, EstimatesCovariance):
    """A linear system whose covariance is unknown, which Gibbs sampling fits."""

    noise: UnknownNoise

    @cached_property
    def standardised(self) -> StandardisedSystem:
        layout = self.layout
        anchors = np.ones(len(layout.labels), dtype=bool)
        reduced = self.patterns.reduced(layout.offset, layout.basis, anchors)
        return StandardisedSystem(reduced, self.noise, self.prior, self.coefficients)

    @property
    def pilot(self) -> Array:
        return self.standardised.mode

    @property
    def rough_variances(self) -> Array:
        """Those of each equation's own least squares, which need no sampler."""
        return self.standardised.reduced.units**2

    def target(self, method: str) -> Target | None:
        return CovariancePosterior(self.standardised) if method in ("auto", "gibbs") else None

    def contrast_tests(self, output: int, rows: Array, scale: float) -> Sequence[ContrastTest]:
        system, basis = self.system, self.layout.basis
        matrices = [
            system.matrix[:, (system.equation == j) & self.is_used]
            for j in range(len(system.designs))
        ]
        is_alike = not np.isnan(system.values).any() and all(
            np.array_equal(matrices[0], m) for m in matrices
        )
        own = basis[system.equation == output].any(axis=0)
        if basis[system.equation != output][:, own].any() or not (
            is_alike or self.noise.is_diagonal
        ):
            return BorrowingTests(output, self._flat_target, len(own))(rows, scale)
        seen = ~np.isnan(system.values[:, output])
        matrix = system.designs[output].matrix[seen] @ basis[system.equation == output][:, own]
        squares = LeastSquares.of(matrix, system.values[seen, output], None, False)
        return exact_tests(squares, rows[:, own], scale)

    def _flat_target(self, basis: Array, free: Array) -> Target:
        size = len(basis)
        prior = SystemPrior(np.empty((0, size + 1)), np.empty(0, bool), np.ones(size, bool), "", "")
        flat = replace(self, prior=prior)
        if len(self.noise.scales):
            # The outputs' own sds would bring back the dependence on how far apart groups lie.
            flat = replace(flat, noise=replace(self.noise, scales=np.sqrt(np.diag(flat.pilot))))
        return CovariancePosterior(flat._substituted(np.zeros(size), basis, free).standardised)

    def submodels(self, search: Search) -> Submodels:
        return SampledSubmodels(self, search.space, search.score)


class SampledSubmodels(SystemSubmodels):
    """The outputs are standardised, and each submodel has its own estimate of the covariance."""

    def _reduce(self, anchors: Array) -> tuple[Reduced, float]:
        reduced = self.full.patterns.reduced(
            self.full.layout.offset, self.full.layout.basis, anchors
        )
        return reduced, -reduced.log_units
