"""The integral of a model's density, by the cheapest method that can be trusted."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmodels.inference.samplers import Samplers
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.bridge import bridge
from bayesmodels.sampling.chains import Chains, Settings

AIM = 0.014
"""The standard error aimed at in a log evidence, which leaves 0.02 in the ratio of two."""
_FINITE_VARIANCE, _MOST_ROUNDS, _MOST_DRAWS = 0.5, 2, 8000


@dataclass(frozen=True)
class Integral:
    """An integral, how it was found, and the failed checks of the draws that it came from."""

    value: Estimate
    method: str
    problems: tuple[str, ...] = ()


def integrate(samplers: Samplers, chains: Chains, method: str, settings: Settings) -> Integral:
    """Integrate from some chains. If they fall short of the aim, run more by ``method``."""
    density, rng = samplers.density, settings.rng(4)
    if chains.weights:
        value = chains.weights.refine(density, rng, AIM / 2)
        if value.error <= AIM and chains.weights.tail_shape < _FINITE_VARIANCE:
            return Integral(value, "importance sampling")
    # Chains from bm.fit that failed have already had every remedy.
    is_hopeless = bool(chains.problems) and chains.method != "given"
    for attempt in range(_MOST_ROUNDS + 1):
        found = bridge(density, chains.points, rng, AIM)
        is_sound = found.is_consistent and not chains.problems
        error = found.integral.error
        if (
            (is_sound and error <= 0.02)
            or attempt == _MOST_ROUNDS
            or (is_hopeless and error < np.inf)
        ):
            break
        total = chains.points[..., 0].size * (error / AIM) ** 2 if is_sound else 0
        draws = int(np.clip(total / 4, 1000, _MOST_DRAWS))
        if is_sound and chains.points[..., 0].size >= 4 * _MOST_DRAWS:
            break
        more = replace(settings, draws=draws, chains=4, seed=int(rng.integers(2**63)))
        chains = samplers.run(method, more)
        is_hopeless = bool(chains.problems)
    problems = list(chains.problems)
    if not found.is_consistent:
        problems.append("the draws do not match the density, so the evidence is unreliable")
    return Integral(found.integral, "bridge sampling", tuple(problems))
