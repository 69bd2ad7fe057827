"""The evidence of a hidden Markov model, by bridge sampling to a mixture fitted to its draws.

The integral is over one order of the states, of a density that is K! times as high. That equals
the integral over all K! labellings, whether or not a sampler would visit them.
"""

import numpy as np

from bayesmodels.models.markov.coordinates import Coordinates
from bayesmodels.models.markov.gibbs import COMPONENTS, Sampler
from bayesmodels.models.markov.problem import Problem
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.bridge import span
from bayesmodels.sampling.mixture_fitting import fitted_to_draws

_AIM, _GOOD_ENOUGH = 0.014, 0.02
_LEAST_DRAWS, _MOST_DRAWS, _MOST_WORK = 2000, 16_000, 6 * 10**9


def log_evidence(
    problem: Problem, thetas: Array, rng: np.random.Generator, sampler: Sampler | None = None
) -> Estimate:
    """Start from draws that lie chain after chain, and add more if those are too few."""
    least = max(_LEAST_DRAWS, 20 * problem.free)
    found = _bridge(problem, thetas, rng) if len(thetas) >= least else None
    if found and found.error <= _GOOD_ENOUGH:
        return found
    sampler, count = sampler or Sampler.tuned(problem, 4, rng), 2 * least
    if found:
        wanted = len(thetas) * ((found.error / _AIM) ** 2 - 1)
        count = int(min(wanted, _MOST_DRAWS, _MOST_WORK / (sampler.thin * problem.cost)))
        if count < len(thetas) / 2:
            return found
    more = sampler.run(count // len(sampler.thetas)).reshape(-1, *thetas.shape[1:])
    return _bridge(problem, np.concatenate([thetas, more]) if found else more, rng)


def _bridge(problem: Problem, thetas: Array, rng: np.random.Generator) -> Estimate:
    coordinates = Coordinates(problem)
    # The mixture flatters the draws that it was fitted to, so it is weighed on the others.
    blocks = np.array_split(coordinates.of(thetas), 8)
    mixture = fitted_to_draws(np.vstack(blocks[::2]), COMPONENTS, rng)

    def log_ratios(points: Array) -> Array:
        return coordinates(points) - mixture.log_pdf(points)

    posterior = np.concatenate([log_ratios(block) for block in blocks[1::2]])[None]
    most = _MOST_WORK // problem.cost
    found = span(posterior, lambda count: log_ratios(mixture.draw(rng, count)), _AIM, most)
    return found.integral if found.is_consistent else Estimate(found.integral.log, np.inf)
