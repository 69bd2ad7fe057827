"""The one driver of every sampler, and the one way from a density to its integral.

`Engine.sample` runs the target's samplers in turn. Each is checked, and run again with more care,
until one passes. `Engine.integrate` tries quadrature if the target allows it, then importance
sampling, and otherwise bridges from posterior draws, making more while the error needs them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.diagnostics import MIN_DRAWS, convergence_problems
from bayesmodels.sampling.evidence import (
    BLOCK,
    NO_BRIDGE,
    Bridge,
    Weights,
    bridge,
    importance_sampling,
)
from bayesmodels.sampling.metropolis import IndependenceSampler, RandomWalkSampler
from bayesmodels.sampling.proposals import Adaptation, Proposal
from bayesmodels.sampling.settings import Settings, Stream
from bayesmodels.sampling.target import Chains, Sampler, Target

# The standard error aimed at in a log evidence, which leaves 0.02 in the ratio of two.
TARGET_SE = 0.02 / np.sqrt(2)
# Chains are lengthened only for an error so many times the aim; a near miss is not worth it.
_TOLERATED_EXCESS = np.sqrt(2)
# Importance draws are cheap, so they are held to this share of the aim.
_IMPORTANCE_SHARE = 0.7
# Rounds of adaptation before sampling or integrating, and before a rough estimate.
_ROUNDS = 8
_ROUGH_ROUNDS = 2
# The most runs that are added for a bridge.
_MAX_EXTENSIONS = 4
# The first draws of each chain of an ensemble.
_ENSEMBLE_DRAWS = 24
# The fewest draws, over all chains, that replace some which could not be bridged from.
_MIN_BRIDGE_DRAWS = 4000
_INCONSISTENT = "the draws do not match the density, so the evidence is unreliable"


@dataclass(frozen=True)
class Integral:
    """An integral, how it was found, and the failed checks of the draws that it came from."""

    value: Estimate
    method: str
    problems: tuple[str, ...] = ()


def checked(target: Target, chains: Chains) -> Chains:
    """Add to some chains the checks of the convergence gate that they fail."""
    columns = [np.reshape(draws, (len(draws), -1)) for draws in target.monitored(chains.draws)]
    values = np.concatenate(columns, axis=1, dtype=float)
    divergences = int(np.sum(chains.stats.get("diverging", 0)))
    failed = convergence_problems(values.reshape(chains.count, -1, values.shape[1]), divergences)
    return replace(chains, problems=(*chains.problems, *failed))


class Engine:
    """Samples and integrates one target. Its results follow from the seed alone."""

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self._proposal_rng = settings.rng(Stream.PROPOSAL)
        self._evidence_rng = settings.rng(Stream.EVIDENCE)
        self._rough: Adaptation | None = None
        self._chains: Chains | None = None
        self._last: tuple[Sampler, int] | None = None
        """The sampler that ran last, and its thinning."""

    @cached_property
    def adaptation(self) -> Adaptation:
        start = self._rough or self.target.first_proposal(self._proposal_rng)
        return start.improved(self._proposal_rng, _ROUNDS)

    def sample(self) -> Chains:
        """Return the first chains that pass their checks, or else the last with their problems."""
        if self._chains is None:
            self._chains = self._sample(self.settings)
        return self._chains

    def _sample(self, settings: Settings) -> Chains:
        rng, target = settings.rng(Stream.CHAINS), self.target
        if target.methods[0] == "metropolis" and not target.size:
            nothing = np.empty((settings.chains * settings.draws, 0))
            return Chains("exact", target.constrain(nothing, rng), settings.chains)
        for sampler in self._samplers(settings.chains, rng):
            for thin in sampler.thinnings:
                chains = checked(target, sampler.run(settings.draws, thin))
                self._last = sampler, thin
                if not chains.problems or settings.draws < MIN_DRAWS:
                    return chains
                sampler.retune(chains)
        return chains

    def _samplers(self, chains: int, rng: np.random.Generator) -> Iterator[Sampler]:
        target = self.target
        for method in target.methods:
            if method != "metropolis":
                sampler = target.sampler(method, chains, lambda: self.adaptation, rng)
                sampler.target_accept = self.settings.target_accept or sampler.target_accept
                yield sampler
                continue
            # Chains correct for their proposal, so they can do with a poorer one than a mean can.
            if self.adaptation.efficiency >= target.min_efficiency / 2:
                yield IndependenceSampler(target, self.adaptation, chains, rng)
            if method == target.methods[-1]:
                yield RandomWalkSampler(target, self.adaptation, chains, rng)

    def rough_integral(self) -> Estimate:
        """Integrate by a few importance weights, to tell whether `integrate` is worth its time."""
        if not self.target.size:
            return self.integrate().value
        first = self.target.first_proposal(self._proposal_rng)
        self._rough = first.improved(self._proposal_rng, _ROUGH_ROUNDS)
        weights = Weights(self._rough.proposal)
        weights.draw(self.target.logp, self._evidence_rng, BLOCK)
        return weights.integral

    def integrate(self, known: Chains | None = None, target_se: float = TARGET_SE) -> Integral:
        """Integrate the density, starting from any chains that are ``known``."""
        target, rng = self.target, self._evidence_rng
        if not target.size:
            return Integral(Estimate(float(target.logp(np.empty((1, 0)))[0])), "exact")
        if target.lattice and target.lattice.integral.error <= min(target_se, target.max_se):
            return Integral(target.lattice.integral, "quadrature")
        if target.methods[0] == "metropolis":
            weights = (known and known.weights) or Weights(self.adaptation.proposal)
            aim = _IMPORTANCE_SHARE * min(target_se, target.max_se)
            found = importance_sampling(target.logp, weights, rng, aim, target.min_efficiency)
            if found and found.error <= target_se:
                return Integral(found, "importance sampling")
        return self._integrate_by_bridge(known, target_se)

    def _integrate_by_bridge(self, known: Chains | None, target_se: float) -> Integral:
        """Bridge from some draws, and from more of them while that lessens the error."""
        ensemble = self.target.ensemble(lambda: self.adaptation, self._evidence_rng)
        chains = ensemble.run(_ENSEMBLE_DRAWS, 1) if ensemble else known or self.sample()
        points, problems = self._points(chains), chains.problems
        for extension in range(_MAX_EXTENSIONS + 1):
            found = self._bridge(points, bool(ensemble), target_se)
            is_sound = found.is_consistent and not problems
            # Chains that failed here have had every remedy. Only given ones are worth replacing.
            is_hopeless = problems and chains.method != "given" and found.integral.error < np.inf
            draws = self._draws_to_add(points, found.integral.error / target_se, is_sound)
            if is_hopeless or not draws or extension == _MAX_EXTENSIONS:
                break
            chains = ensemble.run(draws, 1) if ensemble else self._longer(draws)
            more = self._points(chains)
            can_join = is_sound and len(more) == len(points)
            points = np.concatenate([points, more], axis=1) if can_join else more
            problems = chains.problems
        if not found.is_consistent:
            value = Estimate(found.integral.log, np.inf)
            return Integral(value, "bridge sampling", (*problems, _INCONSISTENT))
        return Integral(found.integral, "bridge sampling", problems)

    def _points(self, chains: Chains) -> Array:
        if chains.points is not None:
            return chains.points
        return self.target.unconstrain(chains.draws).reshape(chains.count, -1, self.target.size)

    def _bridge(self, points: Array, is_ensemble: bool, target_se: float) -> Bridge:
        target, rng = self.target, self._evidence_rng
        proposals: Iterable[Proposal]
        if is_ensemble:
            proposals = [self.adaptation.proposal]
        else:
            # A proposal flatters the draws that it was fitted to, so it is weighed on the others.
            first_half, points = np.array_split(points, 2, axis=1)
            fitting = np.concatenate(first_half)
            is_enough = points.shape[1] >= MIN_DRAWS and len(fitting) >= target.min_fitting_draws
            if not (is_enough and np.isfinite(fitting).all() and np.ptp(fitting, axis=0).all()):
                return NO_BRIDGE
            proposals = target.bridge_proposals(fitting, rng)
        tried = []
        for proposal in proposals:
            tried.append(
                bridge(target.logp, points, proposal, rng, target_se, target.max_proposals)
            )
            if tried[-1].is_consistent and tried[-1].integral.error <= 2 * target_se:
                break
        best = min(tried, key=lambda each: (not each.is_consistent, each.integral.error))
        unseen = Estimate(0.0, target.unseen_draws / points[..., 0].size)
        return replace(best, integral=best.integral * unseen)

    def _draws_to_add(self, points: Array, excess: float, is_sound: bool) -> int:
        """Choose the length of the next run, given the error over its aim; 0 if none is due."""
        chains, length, _ = points.shape
        room = self.target.max_draws // chains
        if not is_sound:
            least = max(_MIN_BRIDGE_DRAWS, 4 * self.target.min_fitting_draws) // chains
            return 0 if length >= max(room, least) else max(min(2 * length, room), least)
        more = min(int(length * excess**2), room) - length
        return more if excess > _TOLERATED_EXCESS and more >= length / 2 else 0

    def _longer(self, draws: int) -> Chains:
        """Run the last sampler on, or start one if the chains came from elsewhere."""
        if self._last is not None:
            sampler, thin = self._last
            chains = checked(self.target, sampler.run(draws, thin))
            if not chains.problems:
                return chains
        seed = int(self._evidence_rng.integers(2**63))
        return self._sample(replace(self.settings, draws=draws, seed=seed))
