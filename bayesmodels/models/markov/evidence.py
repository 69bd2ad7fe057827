"""The evidence of a hidden Markov model, by bridge sampling to a mixture fitted to its draws.

The integral is over one order of the states, of a density that is K! times as high. That equals
the integral over all K! labellings, whether or not a sampler would visit them.
"""

import numpy as np

from bayesmodels.models.markov.coordinates import Coordinates
from bayesmodels.models.markov.emissions import Array
from bayesmodels.models.markov.gibbs import COMPONENTS, Sampler
from bayesmodels.models.markov.problem import Problem
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.bridge import solve_bridge
from bayesmodels.sampling.importance import BLOCK
from bayesmodels.sampling.student_mixture import StudentMixture

_AIM, _MOST_PROPOSALS, _MOST_WORK, _LEAST_DRAWS = 0.014, 2**16, 3 * 10**9, 2000


def log_evidence(problem: Problem, thetas: Array, rng: np.random.Generator) -> Estimate:
    """Start from draws that lie chain after chain, and draw more if those are too few."""
    if len(thetas) >= max(_LEAST_DRAWS, 10 * problem.free):
        found = _bridge(problem, thetas, rng)
        if found.error <= 0.02:
            return found
    sampler = Sampler.tuned(problem, 4, rng)
    affordable = _MOST_WORK // (4 * sampler.thin * problem.cost)
    draws = sampler.run(max(min(affordable, 4000), 1000, 3 * problem.free))
    return _bridge(problem, draws.reshape(-1, *thetas.shape[1:]), rng)


def _bridge(problem: Problem, thetas: Array, rng: np.random.Generator) -> Estimate:
    coordinates = Coordinates(problem)
    # The mixture flatters the draws that it was fitted to, so it is weighed on the others.
    blocks = np.array_split(coordinates.of(thetas), 8)
    mixture = StudentMixture.fit(np.vstack(blocks[::2]), COMPONENTS, rng)

    def log_ratios(points: Array) -> Array:
        return coordinates.evaluate(points)[1] - mixture.log_pdf(points)

    posterior = np.concatenate([log_ratios(block) for block in blocks[1::2]])[None]
    proposed = log_ratios(mixture.draw(rng, BLOCK // 2))
    most = min(_MOST_PROPOSALS, _MOST_WORK // problem.cost)
    while True:
        log, (of_posterior, of_proposed) = solve_bridge(posterior, proposed, 0.0)
        error = float(np.sqrt(of_posterior + of_proposed))
        if error <= _AIM or of_proposed < of_posterior / 4 or len(proposed) >= most:
            return Estimate(log, error)
        more = (log_ratios(mixture.draw(rng, BLOCK // 2)) for _ in proposed[:: BLOCK // 2])
        proposed = np.concatenate([proposed, *more])
