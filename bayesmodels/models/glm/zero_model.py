"""A count model whose chance of a zero has predictors of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.hypotheses.expressions import Linear
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.formulas import Design
from bayesmodels.models.glm import fitting, predictive
from bayesmodels.models.glm.extras import SLOPES_DF, Slopes
from bayesmodels.models.glm.model import Glm
from bayesmodels.models.glm.zeros import WithZeros, with_predictors
from bayesmodels.models.linear import coefficients, wording
from bayesmodels.models.linear.means import LinearPredictor
from bayesmodels.models.linear.posterior import Elliptical
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.spec.posterior import Posterior
from bayesmodels.spec.responses import Response, marginal_mean
from bayesmodels.spec.story import Story, joined


@dataclass(frozen=True, eq=False)
class TwoPartGlm(Glm):
    """Its parameters are ``beta``, ``zero``, ``zero_beta`` and any ``alpha``, in that order."""

    zero_design: Design = field(default=None, repr=False)  # type: ignore[assignment]

    @property
    def _zeros(self) -> WithZeros:
        assert isinstance(self.likelihood, WithZeros)
        return self.likelihood

    @property
    def _slopes(self) -> Slopes | None:
        return self._zeros.slopes

    @property
    def _places(self) -> Array:
        """Where the slopes of the zero part are among the parameters."""
        return np.array(self.parameters.names.get("zero_beta", ()), dtype=int)

    def _centred(self, matrix: Array) -> Array:
        """Turn rows of the zero part's design into weights on its slopes, linearly."""
        means = self.outcomes.average(self.zero_design.matrix[:, 1:].T)
        return matrix[:, 1:] - matrix[:, :1] * means

    def describe(self) -> dict[str, str]:
        lines, terms = super().describe(), " + ".join(t.name for t in self.zero_design.terms)
        return lines | {"Model": f"{lines['Model']}; zero ~ {terms}"}

    def story(self) -> Story:
        story, design = super().story(), self.zero_design
        ratio = "odds ratio of " + ("a zero" if self._zeros.is_hurdle else "an extra zero")
        names = {
            f"zero_beta[{column}]": replace(name, subject=f"{name.subject} in the zero part")
            for column, name in wording.coefficient_names(design, design.terms, ratio).items()
            if name.subject
        }
        predictors = joined(wording.term_names(design, design.terms).values())
        return replace(
            story,
            model=f"{story.model}, with a zero part that depends on {predictors},",
            names={**story.names, **names},
            effects=[*story.effects, *names],
        )

    def _split(self, region: Region) -> tuple[Region, Region]:
        """Return the constraints on the count part, and those on the slopes of the zero part."""
        others = np.delete(region.rows, self._places, axis=1).any(axis=1)
        pairs = list(zip(region, others, strict=True))
        counts = Region.of((each for each, other in pairs if other), region.rows.shape[1])
        on_slopes = ((row[self._places], ends) for (row, ends), other in pairs if not other)
        if counts.rows[:, self._places].any():
            raise InputError("One constraint cannot mix the count part with the zero part.")
        return counts, Region.of(on_slopes, len(self._places))

    def restrict(self, equalities: Region) -> Self:
        counts, zeros = self._split(equalities)
        smaller = super().restrict(counts) if len(counts) else self
        if not (len(zeros) and self._slopes):
            return smaller
        offset, basis, free = zeros.solve()
        if offset.any():
            raise InputError("A slope of the zero part can be set equal to 0, or to another one.")
        columns = [self._slopes.columns[j] for j in free]
        outcomes = with_predictors(smaller.outcomes, self.outcomes.zero_matrix @ basis, columns)
        extras = fitting.fit_null(outcomes, self.null.rows).extras
        return replace(smaller, outcomes=outcomes, null=replace(self.null, extras=extras))

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """The two parts are independent a priori."""
        counts, zeros = self._split(inequalities)
        found = super().prior_probability(counts, rng) if len(counts) else Estimate(0.0)
        if not (len(zeros) and self._slopes):
            return found
        mean, factor = np.zeros(self._slopes.width), self._slopes.cov_factor
        return found * coefficients.elliptical_probability(zeros, mean, factor, rng, SLOPES_DF)

    def prior_distribution(self, rows: Array) -> Posterior:
        if not self._slopes or np.delete(rows, self._places, axis=1).any():
            return super().prior_distribution(rows)
        factor = np.eye(self._places[-1] + 1)
        factor[np.ix_(self._places, self._places)] = self._slopes.cov_factor
        return Elliptical(self.parameters, np.zeros(len(factor)), factor, SLOPES_DF)

    @property
    def responses(self) -> Sequence[Response]:
        """The mean of the count part, and the chance of a zero. `predict` joins the two."""
        (counts,), design = super().responses, self.zero_design
        assert isinstance(counts, LinearPredictor)

        def loadings(matrix: Array) -> Array:
            return np.pad(self._centred(matrix), ((0, 0), (self._places[0], 0)))

        zeros = LinearPredictor(
            name="zero part",
            design=design,
            terms=design.terms,
            loadings=loadings,
            mean=lambda eta, draws: special.expit(eta + special.logit(draws["zero"])),
            is_probability=True,
            is_log_odds=True,
            frequencies=counts.frequencies,
        )
        return [replace(counts, name="count part"), zeros]

    def _mean(self, eta: Array, draws: Draws) -> Array:
        return self.likelihood.link.inverse(eta)

    def marginal_mean(self, cell: str, is_explicit: bool) -> Linear | None:
        return marginal_mean(self.responses[:1], cell, is_explicit)

    def new_rows(self, new_data: Any) -> predictive.NewRows:
        new = super().new_rows(new_data)
        matrix, _ = self.zero_design.for_new_rows(new_data, self.zero_design.terms)
        return replace(new, rows=replace(new.rows, zero_matrix=self._centred(matrix)))

    @property
    def plot_kinds(self) -> Sequence[str]:
        """No one curve shows both parts."""
        return "forest", "residuals"
