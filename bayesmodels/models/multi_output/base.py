"""What all systems share, whether their means are linear or not."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
from xarray import DataArray

from bayesmodels.backend.factory_model import data
from bayesmodels.backend.transforms import Tensor
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear import wording
from bayesmodels.models.linear.adequacy import Equation, adequacy_checks
from bayesmodels.models.linear.coefficients import no_prior_probability
from bayesmodels.models.multi_output import classical, plots, prediction
from bayesmodels.models.multi_output.coefficients import coefficient_draws
from bayesmodels.models.multi_output.distributions import NormalRows
from bayesmodels.models.multi_output.inputs import System
from bayesmodels.models.multi_output.noise import DIMS, KnownNoise, Noise, UnknownNoise
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.spec.base import ModelSpec, NamedHypothesis
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.provenance import Observations
from bayesmodels.spec.story import MAX_LISTED, Name, Story, counted, dropped_words, joined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class SystemSpec(ModelSpec):
    """Each row of outputs is normal about means that depend on some coefficients."""

    system: System
    noise: Noise
    note: str

    tolerance = 1e-9
    """How closely `solve` finds its estimate, in standard errors."""

    @property
    @abstractmethod
    def coefficients(self) -> Parameters:
        """The parameters of the means."""

    @property
    @abstractmethod
    def pilot(self) -> Array:
        """A covariance near the posterior's mode."""

    @property
    def rough_variances(self) -> Array:
        """Of the errors, to weight a first step of least squares."""
        return np.diag(self.pilot)

    @abstractmethod
    def means(self, coefficients: Array, matrix: Array) -> Array:
        """Return the means at rows of the designs, in the shape (draws, rows, outputs)."""

    @abstractmethod
    def solve(self, covariances: Array, held: Array | None = None) -> tuple[Array, LeastSquares]:
        """Return the generalised least-squares estimate, and the whitened problem there.

        To leave out the rows marked in ``held``, the prior steadies it.
        """

    @abstractmethod
    def _declare_means(self, model: pm.Model) -> Tensor: ...

    @abstractmethod
    def _describe_means(self) -> tuple[str, str]:
        """Say what the means are, and what their prior is."""

    @abstractmethod
    def _story_of_means(self) -> Story:
        """Tell the kind of model, and its coefficients with their prior."""

    @property
    def is_used(self) -> Array:
        """Mark the designs' columns that the means depend on."""
        return np.ones(len(self.system.equation), dtype=bool)

    @cached_property
    def design_terms(self) -> list[list[Term]]:
        """The terms that each equation still has."""
        used = (self.is_used[self.system.equation == j] for j in range(len(self.system.designs)))
        return [
            [term for term in design.terms if own[list(term.columns)].any()]
            for design, own in zip(self.system.designs, used, strict=True)
        ]

    @cached_property
    def parameters(self) -> Parameters:
        own = self.coefficients
        if isinstance(self.noise, KnownNoise):
            return own
        covariance = {"covariance": dict.fromkeys(DIMS, self.system.outputs)}
        return Parameters({**own.variables, **covariance}, own.terms)

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {"y": self.system.values.copy()}

    @cached_property
    def observations(self) -> Observations:
        responses = sorted((d.response for d in self.system.designs), key=lambda r: str(r.name))
        return Observations.of([response.dropna() for response in responses])

    def describe(self) -> dict[str, str]:
        pairs = zip(self.system.designs, self.design_terms, strict=True)
        formulas = "; ".join(design.formula(terms) for design, terms in pairs)
        means, prior = self._describe_means()
        lines = {
            "Model": f"{means} with {self.noise.label}, {formulas}",
            "Data": self.system.describe_rows(),
            "Prior": prior + self.noise.prior_label,
        }
        return lines | ({"Note": self.note} if self.note else {})

    def story(self) -> Story:
        system, story = self.system, self._story_of_means()
        pairs = zip(system.designs, self.design_terms, strict=True)
        equations = joined((wording.formula_words(*pair) for pair in pairs), word="and of")
        data = counted(len(system.frame), "observation") + dropped_words(system.dropped)
        if gaps := int(np.isnan(system.values).sum()):
            data += f", with {counted(gaps, 'missing value')} of the outputs modelled"
        words = dict(zip(system.outputs, map(wording.response_words, system.designs), strict=True))
        names = {
            f"covariance[{first}, {second}]": Name("error variance", words[first])
            if first == second
            else Name("error covariance", f"{words[first]} and {words[second]}")
            for first in system.outputs
            for second in system.outputs
        }
        correlations = {
            f"covariance[{a}, {b}] * (covariance[{a}, {a}] * covariance[{b}, {b}])^-0.5": Name(
                "error correlation", f"{words[a]} with {words[b]}"
            )
            for a, b in combinations(system.outputs, 2)
        }
        is_quoted = "covariance" in self.parameters.variables and len(correlations) <= MAX_LISTED
        return replace(
            story,
            derived=correlations if is_quoted else {},
            model=f"{story.model} of {equations}, with {self.noise.label},",
            data=data,
            prior=f"{story.prior} {self.noise.prior_words}".strip(),
            names={**story.names, **names},
            hypotheses={"independence": "the errors of the outputs are independent"},
            notes=[self.note] if self.note else [],
        )

    def declare(self, model: pm.Model) -> None:
        rows, dims = len(self.system.frame), ("row", "output")
        model.add_coord("row", length=rows)
        model.add_coord("output", self.system.outputs)
        means = self._declare_means(model)
        covariance = self.noise.declare(model, self.pilot, rows)
        observed = data(model, "y_data", self.observed["y"], dims)
        NormalRows("y", means, covariance, observed=observed, dims=dims)

    def on_coefficients(self, region: Region) -> Region:
        """Refuse a Bayes factor about the covariance, and drop its columns."""
        if region.involved[-1] >= len(self.coefficients):
            raise no_prior_probability(
                "it is about single elements of the covariance", "test 'independence'"
            )
        return region.leading(len(self.coefficients))

    def values_of(self, draws: Draws) -> Array:
        """Put the draws of the coefficients side by side."""
        return coefficient_draws(self.coefficients, draws)

    def residuals(self, coefficients: Array) -> Array:
        return self.system.values - self.means(coefficients[None], self.system.matrix)[0]

    def fitted(self, draws: Draws) -> Array:
        """Return the posterior mean of each fitted row's means."""
        return self.means(self.values_of(draws).mean(axis=0)[None], self.system.matrix)[0]

    def _classical_equations(self) -> classical.Equations:
        return classical.Equations(
            values=self.system.values,
            noise=self.noise,
            variances=self.rough_variances,
            residuals=self.residuals,
            solve=self.solve,
            tolerance=self.tolerance,
        )

    def _predictive(self, draws: Draws) -> prediction.Predictive:
        return prediction.Predictive(
            system=self.system,
            noise=self.noise,
            terms=self.design_terms,
            means=self.means,
            draws=draws,
            coefficients=self.values_of(draws),
        )

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        equations = self._classical_equations()
        return classical.estimates(equations, self.parameters.labels, null, quantiles, **options)

    def predict(
        self, draws: Draws, new_data: Any, quantiles: np.ndarray, rng: np.random.Generator | None
    ) -> pd.DataFrame:
        return self._predictive(draws).summarise(new_data, quantiles, rng)

    def predict_jointly(self, draws: Draws, new_data: Any, seed: Any) -> DataArray:
        return self._predictive(draws).joint_draws(new_data, seed)

    def impute(self, draws: Draws, prob: float, seed: Any) -> pd.DataFrame:
        return self._predictive(draws).impute(prob, seed)

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        draws = {name: np.asarray(value, dtype=float)[None] for name, value in values.items()}
        return self._predictive(draws).replicate(rng)

    def _equations(self) -> list[Equation]:
        """Return each equation alone. Under a covariance for each row, its rows are weighted."""
        equations = []
        for j, design in enumerate(self.system.designs):
            used, weights = self.is_used[self.system.equation == j], None
            if isinstance(self.noise, KnownNoise) and len(self.noise.matrices) > 1:
                weights = 1 / self.noise.matrices[:, j, j]
            columns, intercept = np.array(design.columns)[used], design.has_intercept and used[0]
            matrix = design.matrix[:, used]
            equations.append(Equation(design.response, matrix, list(columns), intercept, weights))
        return equations

    def _adequacy(self, draws: Draws, *, is_linear: bool) -> list[Check]:
        system = self.system
        covariances = self.noise.covariances(draws, system, system.frame).mean(axis=0)

        def refit(held: Array) -> Array:
            return self.means(self.solve(covariances, held)[0][None], system.matrix[held])[0]

        fitted = self.fitted(draws)
        checks = adequacy_checks(self._equations(), fitted, refit, with_tests=is_linear)
        return checks + classical.noise_checks(
            self.noise, system.values - fitted, len(self.coefficients)
        )

    def raw_data(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        system = self.system
        pairs = zip(system.designs, self.design_terms, strict=True)
        columns = {k: v for design, terms in pairs for k, v in design.predictors(terms).items()}
        return pd.DataFrame(columns), pd.DataFrame(system.values, columns=system.outputs)

    @property
    def plot_kinds(self) -> Sequence[str]:
        if isinstance(self.noise, UnknownNoise) and self.noise.block > 1:
            return "fitted", "residuals", "correlation"
        return "fitted", "residuals"

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        system = self.system
        if kind == "fitted":
            return plots.plot_fitted(self._predictive(draws), rng, **options)
        if kind == "correlation":
            return plots.plot_correlation(system.outputs, draws["covariance"], **options)
        covariances = self.noise.covariances(draws, system, system.frame).mean(axis=0)
        return plots.plot_residuals(system, self.fitted(draws), covariances, **options)


class EstimatesCovariance(SystemSpec):
    """A system whose covariance is unknown."""

    noise: UnknownNoise

    @property
    def named_hypotheses(self) -> Sequence[NamedHypothesis]:
        def diagonal() -> ModelSpec:
            return replace(self, noise=self.noise.independent(), note="")

        def test() -> Test:
            return classical.breusch_pagan(
                classical.separate_residuals(self._classical_equations())
            )

        return [NamedHypothesis("independence", test, submodel=diagonal)]

    def correlation(self, draws: Draws, prob: float) -> pd.DataFrame:
        return prediction.correlations(self.system.outputs, draws["covariance"], prob)
