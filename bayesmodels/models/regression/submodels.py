"""The submodels of a regression: their scores, and the average of their posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.models.abilities import Submodels
from bayesmodels.models.coefficients import renumbered
from bayesmodels.models.frequentist import normal_log_likelihood
from bayesmodels.models.regression.posterior import AveragedRegression
from bayesmodels.numerics.g_tables import BayesFactorTable
from bayesmodels.numerics.least_squares import DEPENDENT
from bayesmodels.numerics.linear_posterior import LinearPosterior, embedded
from bayesmodels.numerics.linear_updates import Update, ZellnerPrior
from bayesmodels.numerics.subsets import Subsets, walk_subsets
from bayesmodels.sampling.chains import Settings
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import TermSpace

if TYPE_CHECKING:
    from bayesmodels.models.regression.model import Regression

MOST_TERMS, MOST_TERMS_REFITTED = 30, 20
_SMALLEST_TABLE, _BATCH_VALUES = 2048, 2**19


@dataclass(frozen=True, eq=False)
class RegressionSubmodels(Submodels):
    """Scores come from R² alone under BIC and zero-mean g-priors; otherwise each is refitted."""

    full: "Regression"
    space: TermSpace
    score: str

    def __post_init__(self) -> None:
        squares = self.full.squares
        if self._needs_refits:
            self.space.require_at_most(MOST_TERMS_REFITTED, " under this prior")
        self.space.require_at_most(MOST_TERMS)
        if self.score == "evidence":
            self.full.require_comparable(self.space)
        if self._cap is not None and len(self._forced) > self._cap:
            raise InputError(f"The kept terms alone have too many columns for {squares.rows} rows.")

    @property
    def _needs_refits(self) -> bool:
        prior = self.full.prior
        return self.score != "bic" and (
            not isinstance(prior, ZellnerPrior) or bool(prior.mean.any())
        )

    @cached_property
    def _forced(self) -> np.ndarray:
        return renumbered(self.space.members(0), self.full.design.has_intercept)[0]

    @property
    def _cap(self) -> int | None:
        """The most columns that leave a residual degree of freedom, if some models have more."""
        squares = self.full.squares
        if squares.size < squares.rows or (self.full.has_proper_sigma and self.score != "bic"):
            return None
        return squares.rows - 1

    @property
    def exclusion(self) -> str:  # type: ignore[override]
        if self._cap is None:
            return ""
        return (
            f"With {self.full.squares.rows} rows, model size is capped at {self._cap} independent "
            "columns, the intercept included. The model prior is renormalised over those models."
        )

    def _walk(self) -> Iterator[Subsets]:
        """Yield each model's residual sum of squares, as a share of the smallest model's."""
        squares, forced = self.full.squares, len(self._forced)
        free = [column for term in self.space.free for column in term.columns]
        order = np.array([*self._forced, *free], dtype=int)
        factor = squares.subsets(order).factor
        factor = factor / squares.lengths(self.full.design.has_intercept)[np.append(order, -1)]
        if (np.abs(np.diag(factor)[:forced]) <= DEPENDENT).any():
            raise InputError("The kept terms are linear combinations of each other.")
        factor = factor[forced:, forced:]
        factor[:, -1] /= np.linalg.norm(factor[:, -1])
        widths = [len(term.columns) for term in self.space.free]
        cap = None if self._cap is None else self._cap - forced
        for batch in walk_subsets(factor, widths, self.space.parents, cap):
            if cap is not None and batch.residual.min() < 1e-28:
                terms = self.space.members(int(batch.masks[batch.residual.argmin()]))
                raise InputError(
                    f"{self.full.design.formula(terms)} fits perfectly (R² = 1), which leaves "
                    "nothing to estimate σ from. Is the response computed from the predictors?"
                )
            yield batch

    def scores(self) -> Iterator[Scored]:
        smallest = self.full.squares.subsets(self._forced[None])
        rows, forced = smallest.rows, len(self._forced)
        if self.score == "bic":
            best_fit = (
                normal_log_likelihood(rows, smallest.residual_squares) + smallest.log_weight / 2
            )
            for batch in self._walk():
                penalty = (batch.columns + forced + 1) * np.log(rows)
                yield Scored(batch.masks, best_fit - (rows * np.log(batch.residual) + penalty) / 2)
        elif self._needs_refits:
            batches = self.space.masks() if self._cap is None else (b.masks for b in self._walk())
            for masks in batches:
                for chosen, _, update in self._updates(masks):
                    yield Scored(masks[chosen], update.log_evidence)
        else:
            yield from self._zellner_scores()

    def _zellner_scores(self) -> Iterator[Scored]:
        prior, squares = self.full.prior, self.full.squares
        assert isinstance(prior, ZellnerPrior)
        flat = np.arange(prior.flat)
        null = prior.subsets(flat).update(squares.subsets(flat[None]))
        total = null.total[0]
        left = squares.subsets(self._forced).residual_squares / total
        least = 1e-29 if self._cap else 0.99 * squares.residual_squares / total
        table = BayesFactorTable(
            prior.mixing, null.df, (self._cap or squares.size) - prior.flat, least
        )
        is_worth_it = 2 ** len(self.space.free) >= _SMALLEST_TABLE
        for batch in self._walk():
            columns, unexplained = (
                batch.columns + (len(self._forced) - prior.flat),
                left * batch.residual,
            )
            if is_worth_it:
                yield Scored(
                    batch.masks, null.log_evidence + table(columns, unexplained), table.error
                )
                continue
            for size in np.unique(columns):
                logs = table.exact(size, unexplained[columns == size])
                yield Scored(batch.masks[columns == size], null.log_evidence + logs)

    def _updates(self, masks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Update]]:
        """Update models in batches of one size; yield their places, columns and posteriors."""
        present = self.full.columns_of(self.space, masks)
        sizes = present.sum(axis=1)
        for size in np.unique(sizes):
            places = np.flatnonzero(sizes == size)
            batches = 1 + len(places) * max(present.shape[1] * size, 256) // _BATCH_VALUES
            for chosen in np.array_split(places, min(batches, len(places))):
                columns = np.nonzero(present[chosen])[1].reshape(len(chosen), size)
                prior = self.full.prior.subsets(columns)
                yield chosen, columns, prior.update(self.full.squares.subsets(columns))

    def family(self, mask: int) -> "Regression":
        return self.full.submodel(self.space.members(mask))

    def average(
        self, masks: np.ndarray, probabilities: np.ndarray, settings: Settings
    ) -> AveragedRegression:
        identity = np.eye(self.full.squares.size)
        parts = [
            (embedded(update, np.zeros(len(identity)), identity[columns].mT), probabilities[chosen])
            for chosen, columns, update in self._updates(masks)
        ]
        return AveragedRegression(self.full, LinearPosterior.average(parts))
