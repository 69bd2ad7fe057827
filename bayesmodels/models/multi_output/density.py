"""The density of a linear system with an unknown covariance, from its cross products."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmodels.models.posterior import Draws
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.system_algebra import log_densities
from bayesmodels.numerics.system_prior import log_invariant_prior
from bayesmodels.numerics.system_wishart import FittedWishart

if TYPE_CHECKING:
    from bayesmodels.models.multi_output.sampled import SampledSystem


@dataclass(frozen=True, eq=False)
class SystemDensity:
    """A point holds the standardised coefficients, then the covariance's place on the chart."""

    family: "SampledSystem"
    chart: FittedWishart

    def _logs(self, points: Array, values: Array) -> Array:
        family, logs = self.family, np.empty(len(points))
        (moments, prior, scales), reduced = family.problem, family.reduced
        for part in blocks(len(points), reduced.work // 100):
            covariances, log_volumes = self.chart.covariances(points[part])
            own = log_densities(moments, prior, covariances, np.ascontiguousarray(values[part]))
            valid = own > -np.inf
            own[valid] += log_invariant_prior(covariances[valid], scales, family.noise.block)
            logs[part] = own + log_volumes
        volume = np.linalg.slogdet(reduced.spread).logabsdet
        return logs + volume + family.prior.log_constant - reduced.log_units

    def of_covariance(self, points: Array) -> Array:
        """Return the log density on the chart alone, with the coefficients integrated out."""
        return self._logs(points, np.empty((0, 0)))

    def _parts(self, points: Array) -> list[Array]:
        return np.split(points, [len(self.family.coefficients)], axis=1)

    def __call__(self, points: Array) -> Array:
        return self._logs(*self._parts(points)[::-1])

    def constrain(self, points: Array) -> Draws:
        values, places = self._parts(points)
        return self.family.in_units(values, self.chart.covariances(places)[0])

    def unconstrain(self, draws: Mapping[str, Array]) -> Array:
        reduced, beta = self.family.reduced, self.family.values_of(dict(draws))
        values = np.linalg.solve(reduced.spread, (beta - reduced.centre).T).T
        return np.hstack([values, self.chart.points(draws["covariance"] / reduced.scales)])
