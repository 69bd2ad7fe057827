"""What a family needs, and must return, to simulate a planned study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import listing
from bayesmodels.models.family import ExactFamily
from bayesmodels.sampling.progress import track

type LogBayesFactor = Callable[[ExactFamily], float]
type Simulated = tuple[np.ndarray, ExactFamily, dict[str, Any]]
"""Log Bayes factors by study and size, one of the models, and the truth for all its variables."""
type Planner = Callable[..., Simulated]
"""Takes a `Study`, a `LogBayesFactor` and the factory's options."""


@dataclass(frozen=True, eq=False)
class Study:
    """Increasing sample sizes, the true parameter values, and how often to simulate."""

    sizes: np.ndarray
    truth: Mapping[str, Any]
    simulations: int
    rng: np.random.Generator

    @property
    def steps(self) -> np.ndarray:
        """The observations that each size adds to the last."""
        return np.diff(self.sizes, prepend=0)

    def require(self, *forms: Sequence[str]) -> None:
        """Refuse a truth whose names are not one of some sets."""
        if set(self.truth) not in map(set, forms):
            raise InputError(f"truth must give {', or '.join(map(listing, forms))}.")

    def probabilities(self, name: str) -> np.ndarray:
        """Read the only entry of the truth as probabilities."""
        self.require([name])
        given = self.truth[name]
        p = np.array(list(given.values()) if isinstance(given, Mapping) else given, dtype=float)
        if not ((p >= 0) & (p <= 1)).all():
            raise InputError(f"The true {name} must lie between 0 and 1.")
        return p


def score_distinct(statistics: np.ndarray, score: Callable[[np.ndarray], float]) -> np.ndarray:
    """Score the statistics of each study and size, the first two axes, once for each value."""
    distinct, places = np.unique(
        statistics.reshape(-1, *statistics.shape[2:]), axis=0, return_inverse=True
    )
    scores = np.array([score(row) for row in track(distinct, "Simulating studies")])
    return scores[places].reshape(statistics.shape[:2])
