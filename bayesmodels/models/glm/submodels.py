"""The submodels of a GLM, screened by Laplace's approximation or scored by BIC."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.models.abilities import Submodels
from bayesmodels.models.glm import fitting
from bayesmodels.numerics.glm_modes import find_modes
from bayesmodels.search.enumeration import Scored
from bayesmodels.search.space import TermSpace

if TYPE_CHECKING:
    from bayesmodels.models.glm.model import Glm

MOST_MODELS, _BATCH_VALUES = 2**18, 2**18


@dataclass(frozen=True, eq=False)
class GlmSubmodels(Submodels):
    """The scores of evidence are right up to a constant and Laplace's error."""

    full: "Glm"
    space: TermSpace
    score: str

    @property
    def is_screened(self) -> bool:  # type: ignore[override]
        return self.score == "evidence"

    def __post_init__(self) -> None:
        self.space.require_few_models(MOST_MODELS)
        if self.score == "evidence":
            self.full.require_comparable(self.space)
        elif self.full.squares.size > self.full.squares.rows:
            raise InputError("BIC needs at least as many rows as coefficients.")

    def scores(self) -> Iterator[Scored]:
        full, size = self.full, len(self.full.columns)
        # Centring and scaling keep each column's place, and spare the solver large numbers.
        unit = np.diag(1 / full.squares.lengths(full.has_intercept)[:-1])
        if full.has_intercept:
            unit[0, 1:] = -full.squares.root[0, 1:] / full.squares.root[0, 0] * np.diag(unit)[1:]
        design, root = full.matrix @ unit, full.prior_root @ unit * (self.score != "bic")
        forced = full.columns_of(self.space, np.zeros(1, dtype=int))[0]
        start = np.zeros(size)
        guess = np.linalg.lstsq(design[:, forced], full.null.eta - full.outcomes.offset)[0]
        start[forced] = fitting.valid_start(full.outcomes, design[:, forced], guess)
        precision, proper = root.T @ root, np.arange(size) >= full.flat
        batch = max(_BATCH_VALUES // (size * max(len(design), size)), 1)
        for masks in self.space.masks(batch):
            present = full.columns_of(self.space, masks)
            mean = np.linalg.solve(unit, (full.prior.mean * present).T).T
            tolerance = 1e-10 if self.score == "bic" else 1e-3
            arguments = present, start, full.null.dispersion, precision, mean, tolerance
            found = find_modes(full.outcomes, design, *arguments)
            if self.score == "bic":
                penalty = present.sum(axis=1) / 2 * np.log(full.null.rows)
                yield Scored(masks, found.log_likelihood - penalty)
                continue
            covered = present & proper
            padded = np.where(covered[:, None] & covered[..., None], precision, np.eye(size))
            volumes = (np.linalg.slogdet(m).logabsdet for m in (padded, found.information))
            yield Scored(
                masks, found.log_likelihood - found.penalty + (next(volumes) - next(volumes)) / 2
            )

    def family(self, mask: int) -> "Glm":
        return self.full.submodel(self.space.members(mask))
