"""Two Metropolis kernels. ``pm.sample`` drives them a step at a time, and ``bm.fit`` in batches."""

from dataclasses import dataclass

import numpy as np

from bayesmodels.numerics.logspace import log_of
from bayesmodels.sampling.importance import BLOCK, Proposal, Target, Weights
from bayesmodels.sampling.progress import track


@dataclass(eq=False)
class Walkers:
    """Where each chain stands, and the log density there."""

    points: np.ndarray
    logs: np.ndarray

    @classmethod
    def at(cls, target: Target, points: np.ndarray) -> "Walkers":
        return cls(points.copy(), target(points))


def _thresholds(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw log uniforms: a move is accepted if its log ratio exceeds one."""
    return log_of(rng.random(shape))


class Independence:
    """Proposes from one distribution, wherever the chain is.

    No proposal depends on the chain, so thousands are evaluated at once. One is accepted with
    probability min(1, its importance weight / that of the current point).
    """

    def __init__(self, proposal: Proposal) -> None:
        self.weights = Weights(proposal)

    def advance(
        self, target: Target, walkers: Walkers, steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the walkers; return their points after each step, and which steps were accepted."""
        proposal, chains = self.weights.proposal, len(walkers.points)
        points, log_weights = proposal.weigh(target, rng, chains * steps)
        self.weights.add(log_weights)
        points, log_weights = points.reshape(chains, steps, -1), log_weights.reshape(chains, steps)
        current = walkers.logs - proposal.log_pdf(walkers.points)
        limits = log_weights - _thresholds(rng, (chains, steps))
        accepted = np.zeros((chains, steps), dtype=bool)
        for chain in range(chains):
            weight, taken = float(current[chain]), []
            for step, (limit, offered) in enumerate(
                zip(limits[chain].tolist(), log_weights[chain].tolist(), strict=True)
            ):
                if limit > weight:
                    weight = offered
                    taken.append(step)
            accepted[chain, taken], current[chain] = True, weight
        latest = np.maximum.accumulate(np.where(accepted, np.arange(1, steps + 1), 0), axis=1)
        visited = np.concatenate([walkers.points[:, None], points], axis=1)
        path = visited[np.arange(chains)[:, None], latest]
        walkers.points = path[:, -1].copy()
        walkers.logs = current + proposal.log_pdf(walkers.points)
        return path, accepted


class RandomWalk:
    """Proposes a normal step with the covariance scale² · spread · spread′.

    The scale starts at 2.38 / √dimension, which is best for a normal target (Roberts, Gelman
    and Gilks, 1997). While ``tuning``, it moves towards the acceptance rate that suits.
    """

    def __init__(self, spread: np.ndarray) -> None:
        self.spread, self.tuning = spread, True
        self.scale, self._tuned = 2.38 / np.sqrt(len(spread)), 0

    def advance(
        self, target: Target, walkers: Walkers, steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move the walkers; return their points after each step, and which steps were accepted."""
        chains, size = walkers.points.shape
        moves = rng.standard_normal((steps, chains, size)) @ self.spread.T
        path, accepted = np.empty((chains, steps, size)), np.empty((chains, steps), dtype=bool)
        for step, thresholds in enumerate(_thresholds(rng, (steps, chains))):
            points = walkers.points + self.scale * moves[step]
            logs = target(points)
            taken = accepted[:, step] = logs > walkers.logs + thresholds
            walkers.points[taken], walkers.logs[taken] = points[taken], logs[taken]
            path[:, step] = walkers.points
            if self.tuning:
                self._tuned += 1
                self.scale *= np.exp((taken.mean() - 0.234 - 0.2 / size) / self._tuned**0.6)
        return path, accepted


def run(
    kernel: Independence | RandomWalk,
    target: Target,
    walkers: Walkers,
    draws: int,
    thin: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Keep every ``thin``-th point, in bounded memory; also return each one's acceptance rate."""
    chains, size = walkers.points.shape
    kept, rates = np.empty((chains, draws, size)), np.empty((chains, draws))
    length = max(BLOCK // (4 * chains * thin), 1)
    for start in track(range(0, draws, length), "Sampling"):
        count = min(length, draws - start)
        path, accepted = kernel.advance(target, walkers, count * thin, rng)
        kept[:, start : start + count] = path[:, thin - 1 :: thin]
        rates[:, start : start + count] = accepted.reshape(chains, count, thin).mean(axis=2)
    return kept, rates
