"""Whole runs of each sampler: started, checked, and lengthened if they fail."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import Seed, seed_value, whole_number
from bayesmodels.numerics.logspace import normalised
from bayesmodels.sampling.diagnostics import convergence_problems
from bayesmodels.sampling.importance import Student, Target, Weights
from bayesmodels.sampling.metropolis import Independence, RandomWalk, Walkers, run

LEAST_EFFICIENCY, HEAVIEST_TAIL = 0.1, 0.7
_MOST_CHAINS, _MOST_VALUES = 1000, 250_000_000


@dataclass(frozen=True)
class Settings:
    """How many draws to make, and from which seed."""

    draws: int = 1000
    chains: int = 4
    seed: int = 0

    @classmethod
    def checked(cls, draws: Any, chains: Any, seed: Seed) -> "Settings":
        """Read a user's arguments."""
        chains = whole_number(chains, "chains", most=_MOST_CHAINS)
        return cls(whole_number(draws, "draws"), chains, seed_value(seed))

    def require_room(self, parameters: int) -> None:
        """Refuse to make more numbers than a laptop can hold a few copies of."""
        if self.draws * self.chains * parameters > _MOST_VALUES:
            raise InputError(
                f"draws × chains × parameters can be at most {_MOST_VALUES:,}, not "
                f"{self.draws:,} × {self.chains:,} × {parameters:,}. Ask for fewer draws."
            )

    def rng(self, *purpose: int) -> np.random.Generator:
        """Return a stream of its own for each purpose."""
        return np.random.default_rng([self.seed, *purpose])

    def branch(self, *purpose: int) -> "Settings":
        """Return the same settings, with a seed of their own for each purpose."""
        return replace(self, seed=int(self.rng(*purpose).integers(2**63)))


@dataclass(frozen=True, eq=False)
class Chains:
    """Unconstrained draws, with the shape (chains, draws, dimension)."""

    method: str
    points: np.ndarray
    problems: list[str]
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    weights: Weights | None = None
    """The importance weights of an independence sampler, which also give the evidence."""


def starting_points(
    target: Target, proposal: Student, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Resample weighted draws, so that chains start apart and near the posterior."""
    for shrinkage in 1, 10, 100, 1e4:
        narrower = Student(proposal.centre, proposal.spread / shrinkage, proposal.df)
        points, log_weights = narrower.weigh(target, rng, 32 * count)
        groups = log_weights.reshape(count, -1)
        if (groups.max(axis=1) > -np.inf).all():
            chosen = [rng.choice(len(weights), p=weights) for weights in normalised(groups)]
            return points.reshape(count, 32, -1)[range(count), chosen]
    raise InputError("The model's density is zero almost everywhere around its best point.")


def sample_independently(
    target: Target, proposal: Student, efficiency: float, settings: Settings
) -> Chains | None:
    """Run the independence sampler, or return None if its proposal does not fit the posterior."""
    rng = settings.rng(1)
    if efficiency < LEAST_EFFICIENCY:
        return None
    kernel = Independence(proposal)
    walkers = Walkers.at(target, starting_points(target, proposal, settings.chains, rng))
    thin = 1 if efficiency > 0.75 else round(1.4 / efficiency)
    kernel.advance(target, walkers, 10 * thin, rng)
    for factor in 1, 4:
        points, rates = run(kernel, target, walkers, settings.draws, factor * thin, rng)
        if kernel.weights.count < 2000:  # Too few to show a heavy tail.
            kernel.weights.refine(target, rng, 0.5 / np.sqrt(2000) * np.sqrt(1 / efficiency - 1))
        if kernel.weights.tail_shape > HEAVIEST_TAIL:
            return None
        if not convergence_problems(points):
            return Chains("metropolis", points, [], {"acceptance_rate": rates}, kernel.weights)
    return None


def sample_by_walking(target: Target, proposal: Student, settings: Settings) -> Chains:
    """Run the random walk, learning its covariance from many short chains before the kept ones."""
    rng, size = settings.rng(2), len(proposal.centre)
    scouts = Walkers.at(target, starting_points(target, proposal, max(64, settings.chains), rng))
    for _ in range(4):
        kernel = RandomWalk(proposal.spread)
        path, _ = run(kernel, target, scouts, 100, size, rng)
        recent = path[:, 50:].reshape(-1, size)
        proposal = Student.matching(recent, np.full(len(recent), 1 / len(recent)))
    kernel.tuning = False
    walkers = Walkers(scouts.points[: settings.chains], scouts.logs[: settings.chains])
    for factor in 1, 3, 9:
        points, rates = run(kernel, target, walkers, settings.draws, factor * (2 + 2 * size), rng)
        if not (problems := convergence_problems(points)):
            break
    return Chains("metropolis", points, problems, {"acceptance_rate": rates})
