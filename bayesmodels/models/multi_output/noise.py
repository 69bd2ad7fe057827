"""What a system assumes of its errors' covariance: that it is known, or that it has a prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.backend.factory_model import data
from bayesmodels.backend.transforms import Tensor
from bayesmodels.errors import InputError
from bayesmodels.models.multi_output.distributions import (
    HuangWand,
    JeffreysCovariance,
    WhitenedCovariance,
)
from bayesmodels.models.multi_output.gls import DIAGONAL, FULL, MAX_INFLATION, Patterns, fit_subsets
from bayesmodels.models.multi_output.inputs import System, covariances_by_row
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.spec.provenance import SCALE, Improper
from bayesmodels.spec.story import numbers_words

DIMS = "output", "other_output"


@dataclass(frozen=True, eq=False)
class KnownNoise:
    """One covariance, or one for each fitted row, and the function that made those if any did."""

    matrices: Array
    function: Callable[[pd.Series], Any] | None

    improper = frozenset[Improper]()
    prior_label = ""
    prior_words = ""

    @property
    def label(self) -> str:
        return "a known covariance for each row" if len(self.matrices) > 1 else "a known covariance"

    def declare(self, model: pm.Model, guess: Array, rows: int) -> Tensor:
        if len(self.matrices) == 1:
            return data(model, "known_covariance", self.matrices[0])
        return data(model, "known_covariance", self.matrices)

    def covariances(self, draws: Draws, system: System, frame: pd.DataFrame) -> Array:
        """Return the covariance at some rows, to broadcast as (draws, rows, outputs, outputs)."""
        if frame is not system.frame and self.function:
            return covariances_by_row(self.function, frame, system.outputs)[None]
        if frame is not system.frame and len(self.matrices) > 1:
            raise InputError(
                "The covariance was given for each fitted row, so that of a new row is unknown. "
                "Give it as a function of the row, or predict with kind='mean'."
            )
        return self.matrices[None]


@dataclass(frozen=True, eq=False)
class UnknownNoise:
    """A covariance under Huang and Wand's prior or, with no ``scales``, under Jeffreys'."""

    outputs: int
    is_diagonal: bool
    scales: Array

    @property
    def block(self) -> int:
        """How many outputs are correlated with each other."""
        return 1 if self.is_diagonal else self.outputs

    @property
    def kind(self) -> int:
        return DIAGONAL if self.is_diagonal else FULL

    @property
    def label(self) -> str:
        return "independent errors" if self.is_diagonal else "correlated errors"

    @property
    def prior_label(self) -> str:
        if not len(self.scales):
            return f"; {next(iter(self.improper)).description}"
        scales = ", ".join(f"{scale:.4g}" for scale in self.scales)
        correlations = ", and uniform on each correlation" if self.block > 1 else ""
        return f"; half Student(2) on each error's sd, with the scales {scales}{correlations}"

    @property
    def prior_words(self) -> str:
        if not len(self.scales):
            return (
                f"The errors' {'covariance' if self.block > 1 else 'variance'} had Jeffreys' prior."
            )
        correlations = ", and their correlations uniform priors" if self.block > 1 else ""
        return (
            "The errors' SDs had half Student t priors with 2 degrees of freedom and scale "
            f"{numbers_words(self.scales)}{correlations}."
        )

    @property
    def improper(self) -> frozenset[Improper]:
        if len(self.scales):
            return frozenset()
        if self.outputs == 1:
            return frozenset([SCALE])
        name = "1/σ² on each variance" if self.is_diagonal else "Jeffreys' prior on the covariance"
        return frozenset([Improper(name)])

    def declare(self, model: pm.Model, guess: Array, rows: int) -> Tensor:
        transform = WhitenedCovariance(guess, rows, self.is_diagonal)
        options = {"dims": DIMS, "default_transform": transform}
        if len(self.scales):
            return HuangWand("covariance", self.scales, self.block, guess, **options)
        return JeffreysCovariance("covariance", self.block, guess, **options)

    def covariances(self, draws: Draws, system: System, frame: pd.DataFrame) -> Array:
        """See `KnownNoise.covariances`."""
        return draws["covariance"][:, None]

    def independent(self) -> "UnknownNoise":
        return replace(self, is_diagonal=True)

    def estimate(self, residuals: Array, *, with_prior: bool = False) -> tuple[float, Array]:
        """Return the best log likelihood of some residuals and its covariance; NaN if singular."""
        if not with_prior and not np.isnan(residuals).any():
            return self._estimate_from_whole_rows(residuals)
        nothing = np.empty((0, 0))
        patterns = Patterns.of(residuals[:, :0], residuals, np.empty(0, dtype=int))
        reduced = patterns.reduced(np.empty(0), nothing, np.empty(0, dtype=bool))
        scales = self.scales / reduced.units if with_prior and len(self.scales) else np.empty(0)
        marks = np.ones((1, 1), dtype=bool)
        logs, covariances = fit_subsets(
            reduced.moments, np.zeros((1, 1)), marks[0], scales, self.kind, with_prior, marks
        )
        return logs[0] - reduced.log_units, covariances[0] * reduced.scales

    def _estimate_from_whole_rows(self, residuals: Array) -> tuple[float, Array]:
        """Without gaps the estimate is E′E / n, so EM need not be compiled."""
        rows = len(residuals)
        covariance = residuals.T @ residuals / rows
        variances = np.diag(covariance)
        if self.is_diagonal:
            covariance = np.diag(variances)
        if not variances.all():
            return np.nan, covariance
        sds = np.sqrt(variances)
        eigenvalues = np.linalg.eigvalsh(covariance / np.outer(sds, sds))
        if eigenvalues[0] * MAX_INFLATION <= 1:
            return np.nan, covariance
        return -rows / 2 * (np.log(2 * np.pi * variances * eigenvalues) + 1).sum(), covariance


type Noise = KnownNoise | UnknownNoise
