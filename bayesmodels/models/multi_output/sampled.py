"""A linear system with an unknown covariance: its Gibbs chains, and its evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm

from bayesmodels.models.abilities import Sampled, Search, Submodels
from bayesmodels.models.multi_output.base import EstimatesCovariance
from bayesmodels.models.multi_output.linear import LinearSystem
from bayesmodels.models.multi_output.noise import UnknownNoise
from bayesmodels.models.multi_output.submodels import SystemSubmodels
from bayesmodels.models.posterior import Draws
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.system_algebra import Array, log_marginals
from bayesmodels.numerics.system_gibbs import sweep
from bayesmodels.numerics.system_moments import Reduced
from bayesmodels.numerics.system_prior import PrecisionChart, log_invariant_prior
from bayesmodels.numerics.system_subsets import fit_subsets
from bayesmodels.sampling.bridge import bridge
from bayesmodels.sampling.chains import Settings
from bayesmodels.sampling.diagnostics import convergence_problems
from bayesmodels.sampling.progress import track

_WARM_UP, _THINNINGS, _CALL_WORK = 100, (1, 4, 16, 64), 10**8
_AIM, _MOST_VALUES = 0.01, 2**23


@dataclass(frozen=True, eq=False)
class SampledSystem(LinearSystem, EstimatesCovariance):
    """The kernels work on `reduced`, in which coefficients and outputs are standardised."""

    noise: UnknownNoise

    @cached_property
    def reduced(self) -> Reduced:
        layout = self.layout
        return self.patterns.reduced(layout.offset, layout.basis, np.ones(len(layout.labels), bool))

    @cached_property
    def _problem(self) -> tuple:
        """The cross products, the prior's form, and the scales of the covariance's prior."""
        scales = self.noise.scales / self.reduced.units[: len(self.noise.scales)]
        return self.reduced.moments, self.reduced.form(self.prior.rows), scales

    @cached_property
    def _mode(self) -> Array:
        (moments, prior, scales), proper = self._problem, np.append(~self.prior.is_flat, True)
        whole = np.ones((1, len(prior)), dtype=bool)
        return fit_subsets(moments, prior, proper, scales, self.noise.kind, True, whole)[1][0]

    @property
    def pilot(self) -> Array:
        return self._mode * np.outer(self.reduced.units, self.reduced.units)

    def _run(
        self, states: Array, draws: int, thin: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Advance each chain, in calls short enough to be interrupted."""
        coefficients = np.empty((len(states), draws, len(self.coefficients)))
        covariances = np.empty((len(states), draws, *states.shape[1:]))
        step = max(_CALL_WORK // (thin * self.reduced.work), 1)
        parts = [(c, slice(s, s + step)) for c in range(len(states)) for s in range(0, draws, step)]
        for part in track(parts, "Sampling"):
            arguments = self.noise.is_diagonal, states[part[0]], thin, rng
            sweep(*self._problem, *arguments, coefficients[part], covariances[part])
        return coefficients, covariances

    def _chains(
        self, chains: int, draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, list[str]]:
        """Start the chains apart, and thin them more until they pass their checks."""
        stretch = np.exp(rng.normal(0, 0.5, (chains, self.noise.outputs)))
        states = self._mode * stretch[:, None] * stretch[..., None]
        rows, columns = np.triu_indices(self.noise.outputs)
        for thin in _THINNINGS:
            self._run(states, _WARM_UP, thin, rng)
            coefficients, covariances = self._run(states, draws, thin, rng)
            checked = np.s_[:, :: max(chains * draws // 4000, 1)]
            parts = coefficients[checked], covariances[checked][..., rows, columns]
            problems = convergence_problems(np.concatenate(parts, axis=2))
            if not problems or draws < 8:
                break
        return coefficients, covariances, problems

    def own_draws(self, model: pm.Model, method: str, settings: Settings) -> Sampled | None:
        if method not in ("auto", "gibbs"):
            return None
        u, covariances, problems = self._chains(settings.chains, settings.draws, settings.rng(1))
        reduced, total = self.reduced, settings.chains * settings.draws
        covariances *= np.outer(reduced.units, reduced.units)
        draws = {"covariance": covariances.reshape(total, *self._mode.shape)}
        if len(self.coefficients):
            beta = u.reshape(total, -1) @ reduced.spread.T
            beta += reduced.centre
            draws = {"beta": beta} | draws
        return Sampled("gibbs", draws, problems)

    def estimate_evidence(
        self, model: pm.Model, draws: Callable[[], Draws], rng: np.random.Generator
    ) -> tuple[Estimate, str] | None:
        """Integrate the coefficients exactly, and the covariance by bridge sampling."""
        (moments, prior, scales), reduced = self._problem, self.reduced
        chart = PrecisionChart(self._mode, self.noise.is_diagonal)
        step = max(_CALL_WORK // reduced.work, 1)

        def target(points: Array) -> Array:
            covariances, log_volumes = chart.covariances(points)
            parts = (covariances[start : start + step] for start in range(0, len(points), step))
            logs = np.concatenate([log_marginals(moments, prior, part) for part in parts])
            valid = logs > -np.inf
            logs[valid] += log_invariant_prior(covariances[valid], scales, self.noise.block)
            return logs + log_volumes

        # Chains of its own make the error independent of how many draws the user asked for.
        longest = max(_MOST_VALUES // (4 * (self._mode.size + len(prior))), 500)
        length = min(max(500, 10 * self._mode.size), longest)
        while True:
            _, covariances, problems = self._chains(4, length, rng)
            found = bridge(target, chart.points(covariances), rng, _AIM)
            error = found.integral.error if found.is_consistent else np.inf
            if error <= 1.4 * _AIM or length >= longest or problems:
                break
            length = int(min(length * np.clip((error / _AIM) ** 2, 2, 16), longest))
        if problems or not found.is_consistent:
            return None
        constant = np.linalg.slogdet(reduced.spread).logabsdet + self.prior.log_constant
        value = found.integral * Estimate(float(constant - reduced.log_units))
        return value, "bridge sampling over the covariance"

    def submodels(self, search: Search) -> Submodels:
        return SampledSubmodels(self, search.space, search.score)


class SampledSubmodels(SystemSubmodels):
    """See `SystemSubmodels`."""

    def _reduce(self, anchors: Array) -> tuple[Reduced, float]:
        reduced = self.full.patterns.reduced(
            self.full.layout.offset, self.full.layout.basis, anchors
        )
        return reduced, -reduced.log_units
