"""Chooses a sampler for a continuous model, and moves to a sturdier one if it fails."""

from functools import cached_property

import numpy as np

from bayesmodels.sampling.chains import Chains, Settings, sample_by_walking, sample_independently
from bayesmodels.sampling.density import LogDensity
from bayesmodels.sampling.importance import Student, adapt, pilot
from bayesmodels.sampling.mode import Laplace, find_mode
from bayesmodels.sampling.nuts import sample_compiled

LARGEST_LAPLACE = 300
"""Beyond this many parameters the curvature costs more than NUTS gains from knowing it."""
_NEARLY_ROUND, _WORTH_ADAPTING = 0.2, 0.02


class Samplers:
    """The samplers of one density, which share its mode.

    ``has_walls`` says that the density drops to zero at edges, where NUTS would diverge.
    """

    def __init__(self, density: LogDensity, has_walls: bool = False) -> None:
        self.density, self.has_walls = density, has_walls

    @cached_property
    def laplace(self) -> Laplace:
        return find_mode(self.density.with_gradient, self.density.start)

    def proposal(self, settings: Settings) -> tuple[Student, float]:
        """Fit the independence proposal, always the same for a seed, and give its efficiency."""
        # A factory's transform often makes the posterior round already. The search for the mode,
        # and the compiling of its gradient, can then be spared.
        density, rng = self.density, settings.rng(10)
        as_given = Student.around(density.start, np.eye(density.size))
        efficiency = pilot(density, as_given, rng)
        if efficiency > _WORTH_ADAPTING:
            adapted = adapt(density, as_given, rng, efficiency)
            if self.has_walls or max(efficiency, adapted[1] / 2) > _NEARLY_ROUND:
                return adapted
        found = Student.around(self.laplace.centre, self.laplace.spread)
        # A search that ended on a wall or in a funnel may have measured nothing of use.
        is_worse = not self.laplace.is_mode and pilot(density, found, rng) < efficiency
        return adapt(density, as_given if is_worse else found, rng)

    def run(self, method: str, settings: Settings) -> Chains:
        """Sample by ``"metropolis"``, by ``"nuts"``, or by the first that passes its checks."""
        density = self.density
        if method == "auto" and self.has_walls:
            method = "metropolis"
        is_small = density.size <= LARGEST_LAPLACE
        if method == "metropolis" or (method == "auto" and is_small):
            proposal, efficiency = self.proposal(settings)
            if chains := sample_independently(density, proposal, efficiency, settings):
                return chains
            if method == "metropolis":
                return sample_by_walking(density, proposal, settings)
        return sample_compiled(
            density, self.laplace if is_small and self.laplace.is_mode else None, settings
        )
