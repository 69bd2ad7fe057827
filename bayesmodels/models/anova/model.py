"""The linear mixed model under the priors of Rouder, Morey, Speckman and Province (2012).

Each term of factors has orthonormal effects that are N(0, g σ²), all the terms with a covariate
share one g-prior, and each random variance is g σ². Every g is InverseGamma(1/2, scale²/2).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.formulas import Design
from bayesmodels.inputs.random_terms import RandomTerm
from bayesmodels.inputs.terms import Term
from bayesmodels.models.anova import checks, scales, wording
from bayesmodels.models.anova.balance import Balance
from bayesmodels.models.anova.design import EffectCoding
from bayesmodels.models.anova.posterior import BalancedPosterior
from bayesmodels.models.anova.scales import Names
from bayesmodels.models.anova.submodels import BalancedSubmodels, UnbalancedSubmodels
from bayesmodels.models.mixed.classical import Maximum
from bayesmodels.models.mixed.effects import RandomEffects, sd_labels
from bayesmodels.models.mixed.model import MixedModel
from bayesmodels.models.mixed.priors import BlockPrior
from bayesmodels.models.mixed.products import Factors
from bayesmodels.models.mixed.sd_priors import InverseChi
from bayesmodels.models.mixed.target import MixedTarget
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.g_mixtures import FixedG
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.priors import Bernoulli, TermScales
from bayesmodels.search.space import ModelPrior, ModelSpace
from bayesmodels.spec import frequentist
from bayesmodels.spec.base import ExactSpec
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, summarise_draws
from bayesmodels.spec.provenance import NAMED_SCALES, Improper
from bayesmodels.spec.responses import ContrastTest
from bayesmodels.spec.story import Story
from bayesmodels.spec.submodels import Search, Submodels

# With one g, so small an error costs only a few nodes more.
_FINE_SE = 1e-6


@dataclass(frozen=True, eq=False)
class Anova(MixedModel):
    """Any design. `settled` tells a balanced one, which is exact."""

    prior: BlockPrior
    scales: TermScales
    """Those of the largest model, before any `scale_prior`."""

    reports_variances: ClassVar[bool] = False

    @staticmethod
    def under(
        given: TermScales, design: Design, squares: LeastSquares, terms: tuple[RandomTerm, ...]
    ) -> "Anova":
        """Make the largest model."""
        prior, random = _priors(given, design, squares, terms)
        return Anova.of(design, squares, prior, repr(given), random, scales=given).settled()

    def suited(self) -> "Anova":
        """Return the largest model with scales that do not overrule its likelihood."""
        if (better := self._suited_scales) == self.scales:
            return self
        prior, random = _priors(better, self.design, self.squares, self.random.terms)
        return replace(
            self, prior=prior, random=random, label=repr(better), scales=better
        ).settled()

    def settled(self) -> "Anova":
        """Return the same model as a `BalancedAnova` if it is one, and else as a plain `Anova`."""
        given = {f.name: getattr(self, f.name) for f in fields(Anova) if f.init}
        balance = Balance.of(self)
        return Anova(**given) if balance is None else BalancedAnova(**given, balance=balance)

    @property
    def coding(self) -> EffectCoding:
        return cast(EffectCoding, self.design.coding)

    def describe(self) -> dict[str, str]:
        return wording.describe(self, self.coding)

    def story(self) -> Story:
        return wording.story(self, self.scales, self.coding)

    @property
    def improper(self) -> frozenset[Improper]:
        if not (own := scales.named(self.scales, "random")):
            return super().improper
        return super().improper | {Improper(NAMED_SCALES, repr(sorted(own.items())))}

    @cached_property
    def problems(self) -> tuple[str, ...]:
        return tuple(scales.conflicts(self.scales, self._suited_scales, self._names))

    @property
    def _names(self) -> Names:
        return self.coding.by_kind(self.terms, self.random.labels)

    @cached_property
    def _suited_scales(self) -> TermScales:
        if not self.random.terms:
            return self.scales
        return scales.suited(self.scales, self._names, self, self._estimated_factors())

    def _estimated_factors(self) -> Factors:
        """Estimate each random term's Λ, whatever the prior."""
        return self._maximum.factors(self._maximum.point[None])

    @cached_property
    def density(self) -> MixedTarget:
        density = super().density
        if density.size == 1:
            density.lattice_se = _FINE_SE
        return density

    # Hypotheses and submodels

    def require_testable(self, region: Region) -> None:
        """A term beneath an interaction is the average over the others, which no coding changes."""

    def _untestable(self, equalities: Region) -> UndefinedBayesFactor:
        return UndefinedBayesFactor(
            "There is no Bayes factor: the grand mean of an ANOVA has a flat prior, which is "
            "improper. Test a difference, or use bm.regression with "
            "prior=bm.ZellnerSiow(intercept='shrunk')."
        )

    def restrict(self, equalities: Region) -> Self:
        return cast(Self, super().restrict(equalities).settled())

    def submodel(self, terms: Sequence[Term]) -> Self:
        return cast(Self, super().submodel(terms).settled())

    def scale_prior(self, factor: float) -> Self:
        return cast(Self, super().scale_prior(factor).settled())

    def model_space(self, keep: str | Iterable[str], prior: ModelPrior | None) -> ModelSpace:
        """All models are equally likely by default, as in JASP."""
        return super().model_space(keep, Bernoulli(0.5) if prior is None else prior)

    def submodels(self, search: Search) -> Submodels:
        if search.score == "evidence" and self.terms and not self.random.terms:
            return UnbalancedSubmodels(self, search)
        return super().submodels(search)

    # Tables, checks and plots

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        found = super().classical(null, quantiles, **options)
        tests = {}
        for term in self.terms:
            rows = np.eye(len(self.columns))[list(term.columns)]
            tests[term.name] = self._f_row(rows)
        table = pd.DataFrame.from_dict(tests, orient="index").rename_axis("term")
        if null is not None and "method" not in options:
            found = replace(
                found, test=self._exact_test(null.leading(len(self.columns))) or found.test
            )
        return replace(found, f_table=table if tests else None)

    def _error(self, rows: Array) -> tuple[float, int] | None:
        """Return the squares and the df of the one error term of ``rows · β``, if there is one."""
        if self.random.terms:
            return None
        return float(self.squares.residual_squares), self.squares.rows - self.squares.size

    def _exact_test(self, null: Region) -> Test | None:
        if (error := self._error(null.rows)) is None:
            return None
        squares, df = error
        cov_factor = self.density.to_beta / self.density.length * np.sqrt(squares / df)
        return frequentist.wald_test(null, self.density.estimate, cov_factor, df)

    def _f_row(self, rows: Array) -> dict[str, float]:
        """Test a term given all the others, by its stratum or else by Satterthwaite's method."""
        null = Region(rows, (Interval(0, 0),) * len(rows))
        test = self._exact_test(null) or self._maximum.test(null)
        f = cast(float, test.statistic) ** (2 if len(rows) == 1 else 1)
        row = {"df": len(rows), "error_df": test.df[-1], "F": f, "p_value": test.p_value}
        if (error := self._error(rows)) is None:
            return row
        return {"squares": f * len(rows) * error[0] / error[1], "error_squares": error[0]} | row

    @cached_property
    def _maximum(self) -> Maximum:
        return Maximum(self.density, is_restricted=True)

    def variance_explained(self, draws: Draws, quantiles: Array) -> pd.DataFrame:
        """Divide by the squares of the fixed part and of the rest, and by no random variance."""
        beta, factor = draws["beta"], self.squares.factor[1:]
        fixed = np.sum((beta @ factor[:, :-1].T) ** 2, axis=1)
        rest = np.sum((factor[:, -1] - beta @ factor[:, :-1].T) ** 2, axis=1)
        parts = {"fixed terms": fixed}
        for term in self.terms:
            own = list(term.columns)
            parts[term.name] = np.sum((beta[:, own] @ factor[:, own].T) ** 2, axis=1)
        parts["groups and residual" if self.random.terms else "residual"] = rest
        shares = summarise_draws(np.array(list(parts.values())) / (fixed + rest), quantiles)
        return pd.DataFrame(shares, pd.Index(list(parts), name="source"), SUMMARY_COLUMNS)

    def intraclass_correlation(self, draws: Draws, quantiles: Array) -> pd.DataFrame:
        raise InputError(
            "The ANOVA prior holds small random variances up, so it does not estimate them. For an "
            "intraclass correlation, use bm.regression with random terms, such as (1 | subject)."
        )

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        found = [*super().checks(draws, rng), *checks.of_cells(self, self.coding)]
        if self.random.terms:
            verdict = "; ".join(self.problems) or "the prior agrees with the likelihood"
            found.append(
                Check("conflicts of the prior", len(self.problems), verdict, not self.problems)
            )
        return found

    @property
    def plot_kinds(self) -> Sequence[str]:
        if not self.terms:
            return super().plot_kinds
        if any(map(self.coding.has_covariate, self.terms)):
            return tuple(dict.fromkeys(["curve", *super().plot_kinds]))
        own = ("interaction", "means") if len(self.terms) > 1 else ("means",)
        return *own, *super().plot_kinds


@dataclass(frozen=True, eq=False)
class BalancedAnova(Anova, ExactSpec):
    """A design that falls into independent strata."""

    balance: Balance

    has_sampled_parts = True

    @cached_property
    def posterior(self) -> BalancedPosterior:
        return BalancedPosterior(self, self.balance, self.balance.strata.whole, np.ones(1))

    @cached_property
    def log_evidence(self) -> float:
        return float(self.balance.log_evidence(self.balance.strata.whole)[0])

    def _estimated_factors(self) -> Factors:
        """Equate each stratum's mean square to its expectation."""
        residual, *others = self.balance.strata.errors
        variance = residual.squares / residual.df
        sds = iter([np.sqrt(max(e.squares / e.df / variance - 1, 0) / e.size) for e in others])
        return [
            np.diag(np.array([next(sds) for _ in term.components])[term.owners])[None]
            for term in self.random.terms
        ]

    def submodels(self, search: Search) -> Submodels:
        if search.score == "evidence" and len(self.prior.blocks) == len(self.terms):
            return BalancedSubmodels(self, search, self.balance)
        return super().submodels(search)

    def contrast_tests(self, rows: Array, scale: float) -> Sequence[ContrastTest]:
        if not self.random.terms:
            return super().contrast_tests(rows, scale)
        coupling = self.random.groupings[0].count / self.squares.rows
        exact = [self.balance.contrast_log_bf(row, scale, coupling) for row in rows]
        mixed = [each is None for each in exact]
        others = iter(super().contrast_tests(rows[mixed], scale) if any(mixed) else ())
        return [next(others) if each is None else each for each in exact]

    def _error(self, rows: Array) -> tuple[float, int] | None:
        if (stratum := self.balance.stratum_of(rows)) is None:
            return None
        error = self.balance.strata.errors[stratum]
        return error.squares * self.balance.length**2, error.df


def _priors(
    given: TermScales, design: Design, squares: LeastSquares, terms: tuple[RandomTerm, ...]
) -> tuple[BlockPrior, RandomEffects]:
    blocks = cast(EffectCoding, design.coding).blocks(squares, given)
    on_sds = (InverseChi(scales.scale_of(given, "random", name)) for name in sd_labels(terms))
    return (
        BlockPrior(np.zeros(squares.size), 1, FixedG(1.0), None, blocks),
        RandomEffects(terms, tuple(on_sds)),
    )
