"""A linear system with an unknown covariance: its Gibbs chains, and its evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesmodels.models.abilities import Sampled, Search, Submodels
from bayesmodels.models.multi_output.base import EstimatesCovariance
from bayesmodels.models.multi_output.density import SystemDensity
from bayesmodels.models.multi_output.linear import LinearSystem
from bayesmodels.models.multi_output.noise import UnknownNoise
from bayesmodels.models.multi_output.submodels import SystemSubmodels
from bayesmodels.models.posterior import Draws
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.system_gibbs import sweep
from bayesmodels.numerics.system_moments import Reduced
from bayesmodels.numerics.system_subsets import fit_subsets
from bayesmodels.numerics.system_wishart import FittedWishart
from bayesmodels.sampling.bridge import bridge, span
from bayesmodels.sampling.chains import Settings
from bayesmodels.sampling.diagnostics import convergence_problems
from bayesmodels.sampling.progress import track
from bayesmodels.sampling.tails import JointDensity

_WARM_UP, _THINNINGS, _CALL_WORK = 100, (1, 4, 16, 64), 10**8
_AIM, _MOST_VALUES, _MOST_WORK, _LARGEST_GENERAL = 0.01, 2**22, 10**10, 300
_FEW_OUTPUTS = 8


@dataclass(frozen=True, eq=False)
class SampledSystem(LinearSystem, EstimatesCovariance):
    """The kernels work on `reduced`, in which coefficients and outputs are standardised."""

    noise: UnknownNoise

    @cached_property
    def reduced(self) -> Reduced:
        layout = self.layout
        return self.patterns.reduced(layout.offset, layout.basis, np.ones(len(layout.labels), bool))

    @cached_property
    def problem(self) -> tuple:
        """The cross products, the prior's form, and the scales of the covariance's prior."""
        scales = self.noise.scales / self.reduced.units[: len(self.noise.scales)]
        return self.reduced.moments, self.reduced.form(self.prior.rows), scales

    @cached_property
    def pilot(self) -> Array:
        (moments, prior, scales), proper = self.problem, np.append(~self.prior.is_flat, True)
        whole = np.ones((1, len(prior)), dtype=bool)
        mode = fit_subsets(moments, prior, proper, scales, self.noise.kind, True, whole)[1][0]
        return mode * self.reduced.scales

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
            sweep(*self.problem, *arguments, coefficients[part], covariances[part])
        return coefficients, covariances

    def _chains(
        self, chains: int, draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, list[str]]:
        """Start the chains apart, and thin them more until they pass their checks."""
        stretch = np.exp(rng.normal(0, 0.5, (chains, self.noise.outputs)))
        states = np.eye(self.noise.outputs) * stretch[:, None] ** 2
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

    @property
    def _is_small(self) -> bool:
        """Whether the general samplers can take over where nearly all of an output is missing."""
        return len(self.parameters) <= _LARGEST_GENERAL

    def own_draws(self, method: str, settings: Settings) -> Sampled | None:
        if method not in ("auto", "gibbs"):
            return None
        u, covariances, problems = self._chains(settings.chains, settings.draws, settings.rng(1))
        if problems and method == "auto" and settings.draws >= 8 and self._is_small:
            return None
        draws = self.in_units(
            *(a.reshape(len(a) * settings.draws, *a.shape[2:]) for a in (u, covariances))
        )
        return Sampled("gibbs", draws, problems)

    def in_units(self, u: Array, covariances: Array) -> Draws:
        """Turn standardised draws into those of the model's variables."""
        reduced, draws = self.reduced, {"covariance": covariances * self.reduced.scales}
        return ({"beta": u @ reduced.spread.T + reduced.centre} if u.size else {}) | draws

    def joint_density(self, draws: Draws) -> JointDensity:
        covariances = draws["covariance"] / self.reduced.scales
        return SystemDensity(self, FittedWishart(covariances, self.noise.is_diagonal))

    def _bridge(self, covariances: Array, rng: np.random.Generator) -> Estimate:
        """Bridge to a warped normal or, where that needs too many draws, to a fitted Wishart."""
        chains, half = len(covariances), covariances.shape[1] // 2
        fitting = np.concatenate(covariances[:, :half])
        chart = FittedWishart(fitting, self.noise.is_diagonal)
        target = SystemDensity(self, chart).of_covariance
        if self.noise.block <= _FEW_OUTPUTS:
            found = bridge(target, chart.points(covariances), rng, _AIM)
            return found.integral if found.is_consistent else Estimate(found.integral.log, np.inf)

        def log_ratios(points: Array) -> Array:
            return target(points) - chart.log_pdf(points)

        held = np.concatenate(chart.points(covariances[:, half:]))
        posterior = log_ratios(held).reshape(chains, -1)
        tries = [span(posterior, lambda count: log_ratios(chart.draw(rng, count)), _AIM)]
        is_poor = tries[0].integral.error > 2 * _AIM or not tries[0].is_consistent
        if is_poor and held.shape[1] ** 2 < 2 * len(held):
            tries.append(bridge(target, chart.points(covariances), rng, _AIM))
        sound = [found.integral for found in tries if found.is_consistent]
        return min(sound, key=lambda e: e.error, default=Estimate(tries[0].integral.log, np.inf))

    def estimate_evidence(
        self, draws: Callable[[], Draws], rng: np.random.Generator
    ) -> tuple[Estimate, str] | None:
        """Integrate the coefficients exactly, and the covariance by bridge sampling.

        Chains of its own make the error independent of how many draws the user asked for.
        """
        reduced, length = self.reduced, max(500, self.noise.outputs**2 // 2)
        room = _MOST_VALUES // (self.noise.outputs**2 + len(self.coefficients))
        longest = max(min(room, _MOST_WORK // reduced.work) // 4, length)
        while True:
            _, covariances, problems = self._chains(4, length, rng)
            found = self._bridge(covariances, rng)
            if (found.error <= 1.4 * _AIM and not problems) or length >= longest:
                break
            length = int(min(length * np.clip((found.error / _AIM) ** 2, 2, 16), longest))
        if problems and self._is_small:
            return None
        value = Estimate(found.log, np.inf) if problems else found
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
