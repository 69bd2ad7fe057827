"""Chooses between importance proposals and NUTS, and starts NUTS inside the posterior."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm

from bayesmodels.backend.density import ModelDensity
from bayesmodels.models.glm.glmm.target import GlmmTarget, Located
from bayesmodels.models.glm.target import WithoutPoints
from bayesmodels.models.mixed.effects import EFFECTS
from bayesmodels.numerics.arrays import Array
from bayesmodels.sampling.model_target import ModelTarget
from bayesmodels.sampling.nuts import CompiledNuts
from bayesmodels.sampling.proposals import MAX_REFITTED_SIZE, Adaptation
from bayesmodels.sampling.target import Sampler, Target
from bayesmodels.sampling.warping import Warped

# With more coefficients outside the main factor, a factorisation at each point is slower than NUTS.
_MAX_COEFFICIENTS = 300
# If so many draws at the mode have log weights that vary more than this, importance sampling fails.
_PILOT_DRAWS = 256
_MAX_LOG_WEIGHT_SD = 1.4
# The least efficiency of a proposal for separated ratings. Patching then raises it.
_CONICAL_EFFICIENCY = 0.02
# NUTS starts from some of so many rough draws, with steps short enough for a funnel.
_ROUGH_DRAWS = 32
_TARGET_ACCEPT = 0.9


class _StartedNuts(CompiledNuts):
    """A chain that starts far out in so many dimensions can stay there, at its longest trees."""

    def __init__(
        self, density: ModelDensity, starts: Array, chains: int, rng: np.random.Generator
    ) -> None:
        super().__init__(density, starts.mean(axis=0), None, chains, rng, _TARGET_ACCEPT)
        self._starts = starts - self.centre

    def _jittered_start(self, seed: int) -> Array:
        start = self._starts[seed % len(self._starts)]
        nearer = (start * 0.5**k for k in itertools.count())
        return next(each for each in nearer if np.isfinite(self._with_gradient(each)[0]))


class Started(ModelTarget):
    """The PyMC model's density, whose NUTS starts from Laplace's approximation to a ``guide``."""

    def __init__(self, model: pm.Model, guide: GlmmTarget) -> None:
        super().__init__(model, "nuts")
        self.guide = guide

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        guide, modes = self.guide, self.guide.modes
        points = (
            modes.points + rng.standard_normal((_ROUGH_DRAWS, guide.size)) @ modes.cov_factors[0].T
        )
        draws = guide.constrain(points, rng)
        if EFFECTS not in draws:
            draws |= guide.draw_effects(draws, rng)
        starts = self.unconstrain(draws)
        return _StartedNuts(self.density, starts[np.isfinite(starts).all(axis=1)], chains, rng)


class Guided(Warped):
    """Importance proposals while they are efficient, and then NUTS on the PyMC ``model``."""

    min_efficiency = 0.2
    # A point can take a millisecond, so a bridge gets fewer than usual.
    max_draws = 8000
    max_proposals = 2**13

    def __init__(self, inner: GlmmTarget, method: str, model: Callable[[], pm.Model]) -> None:
        super().__init__(inner)
        self._guide, self._method, self._model = inner, method, model
        if inner.problem.is_conical:  # NUTS crawls along a cone, so a poor proposal is still best.
            self.min_efficiency = _CONICAL_EFFICIENCY

    @cached_property
    def methods(self) -> Sequence[str]:  # type: ignore[override]
        if self._method == "metropolis":
            return ("metropolis",)
        return ("metropolis", "nuts") if _is_near_normal(self._guide) else ("nuts",)

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        """Only the variances and the extras are far from normal: nested sds lie on a bent ridge."""
        leading = min(self._guide.outer, MAX_REFITTED_SIZE)
        return replace(super().first_proposal(rng), leading=leading)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        on_model = Started(self._model(), self._guide)
        return WithoutPoints(on_model.sampler(method, chains, adaptation, rng))


def _is_near_normal(target: GlmmTarget) -> bool:
    """Tell whether the other factors' w are so near normal that their weights stay even."""
    others = target.problem.layout.other_size
    if not others:
        return True
    # The choice of a method is a function of the model, and not of the seed.
    w = np.random.default_rng(0).standard_normal((_PILOT_DRAWS, others))
    points = target.modes.points.repeat(_PILOT_DRAWS, axis=0)
    points[:, target.outer : target.outer + others] = w
    # Only the upper half of the weights counts, since a few tiny ones do no harm.
    logs = np.sort(target.logp(points) + np.vecdot(w, w) / 2)[_PILOT_DRAWS // 2 :]
    return bool(np.sqrt(np.mean((logs - logs[0]) ** 2)) < _MAX_LOG_WEIGHT_SD)


def target_for(located: Located, method: str, model: Callable[[], pm.Model]) -> Target:
    """Use the quadrature if it is accurate and quick, and otherwise the PyMC model."""
    target = located.target
    is_quick = target.problem.layout.size <= _MAX_COEFFICIENTS
    if method != "nuts" and located.is_accurate and is_quick:
        return Guided(target, method, model)
    return Started(model(), target)
