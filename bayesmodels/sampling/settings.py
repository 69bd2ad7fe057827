"""How many draws to make, and the random streams that follow from one seed."""

from dataclasses import dataclass, replace
from enum import IntEnum, unique
from typing import Self

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import Seed, seed_value, whole_number

# Each chain costs some Python, and no diagnostic gains from more.
_MAX_CHAINS = 1000
# Of draws × chains × parameters: 2 GB, of which a laptop can hold a few copies.
_MAX_VALUES = 250_000_000


@unique
class Stream(IntEnum):
    """What a stream of random numbers is for.

    Each purpose has its own, so that no result depends on what was asked for before it. A loaded
    fit repeats its results from its seed, so a number is never changed or used again.
    """

    MODELS_TO_AVERAGE = 1
    CHAINS = 2
    EVIDENCE = 4
    TRUNCATED_PRIOR = 5
    PRIOR_DRAWS = 6
    PREDICTION = 7
    SUBMODEL = 8
    AVERAGE = 9
    PROPOSAL = 10
    FORECAST = 12
    NAMED_HYPOTHESIS = 13
    SENSITIVITY = 14
    SEQUENTIAL = 15
    CHECKS = 16
    PLOT = 17
    LONGER_CHAINS = 18
    PROBABILITY = 19
    SCATTERED_STARTS = 40
    JUMPS_BETWEEN_MODELS = 21
    REWEIGHTING = 70
    SCORE = 60
    BACKTEST = 61
    QUANTITIES = 30
    CONTRASTS = 31
    REPLICATES = 32


@dataclass(frozen=True)
class Settings:
    """How many draws to make, and from which seed."""

    draws: int = 1000
    chains: int = 4
    seed: int = 0
    target_accept: float | None = None
    """The least acceptance rate that NUTS is tuned to, if the user chose one."""
    tolerance: float = 0.02
    """The standard error aimed at in the log of a ratio of two evidences."""

    @property
    def target_se(self) -> float:
        """The standard error aimed at in one log evidence."""
        return self.tolerance / np.sqrt(2)

    @classmethod
    def checked(cls, draws: int, chains: int, seed: Seed) -> Self:
        """Read a user's arguments."""
        chains = whole_number(chains, "chains", most=_MAX_CHAINS)
        return cls(whole_number(draws, "draws"), chains, seed_value(seed))

    def require_room(self, parameters: int) -> None:
        """Refuse to make more numbers than fit in memory."""
        if self.draws * self.chains * parameters > _MAX_VALUES:
            raise InputError(
                f"draws × chains × parameters can be at most {_MAX_VALUES:,}, not "
                f"{self.draws:,} × {self.chains:,} × {parameters:,}. Ask for fewer draws."
            )

    def rng(self, *key: int) -> np.random.Generator:
        """Return the generator of a `Stream`, or of a stream and an item in it."""
        return np.random.default_rng([self.seed, *key])

    def branch(self, *key: int) -> Self:
        """Return the same settings with a seed of their own, for a related model."""
        return replace(self, seed=int(self.rng(*key).integers(2**63)))
