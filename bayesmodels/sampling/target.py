"""What a family gives the engine: a batched log density and, if it has them, ways to sample it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.sampling.evidence import WarpedNormal, Weights
from bayesmodels.sampling.lattice import Lattice
from bayesmodels.sampling.modes import Modes, maximize
from bayesmodels.sampling.proposals import Adaptation, Bijector, Mixture, Proposal

# A mode is only the centre of a proposal, so its log density need be no more exact than this.
_MODE_TOLERANCE = 0.02
# The share of a standard Student in the first proposal, for mass that lies far from every mode.
_BROAD_SHARE = 0.03
# Beyond this many dimensions, importance sampling needs fewer evaluations than a lattice.
_MAX_LATTICE_SIZE = 4


@dataclass(frozen=True, eq=False)
class Chains:
    """Draws of a model's variables, chain after chain, with the checks that they failed."""

    method: str
    draws: Draws
    count: int
    problems: tuple[str, ...] = ()
    stats: Draws = field(default_factory=dict)
    """Statistics of the sampler, each of the shape (chains, draws)."""
    points: Array | None = None
    """The draws as the target's points, of the shape (chains, draws, size), if they are known."""
    weights: Weights | None = None
    """The importance weights of an independence sampler, which also give the evidence."""


class Sampler(ABC):
    """Chains that can be run on. The engine runs them, checks them and asks for more."""

    thinnings: Sequence[int]
    """The steps for each draw that is kept, in the first run and in each more careful one."""
    target_accept: float | None = None
    """The least acceptance rate to tune to, for a sampler that has a step size."""

    @abstractmethod
    def run(self, draws: int, thin: int) -> Chains:
        """Continue every chain. The result lists only the problems that the gate cannot see."""

    def retune(self, failed: Chains) -> None:  # noqa: B027
        """Learn from a run that failed its checks."""


class Target(ABC):
    """A posterior density on points of ``size`` unconstrained numbers.

    A subclass needs `logp`, `constrain` and `unconstrain`. The engine then finds the modes, adapts
    a proposal, runs Metropolis steps and integrates. Parameters that are integrated out of the
    density come back in `constrain`, as exact conditional draws.
    """

    size: int
    methods: Sequence[str] = ("metropolis",)
    """The samplers to try, in order. `sampler` makes any other than ``"metropolis"``."""
    bijector: Bijector | None = None
    is_whitened: bool = False
    """Whether the coordinates make the posterior round, so that `first_proposal` costs little."""
    min_efficiency: float = 0.1
    """Importance sampling is not trusted with weights less even than this."""
    max_draws: int = 32_000
    """The most posterior draws that are made for an evidence."""
    max_proposals: int = 2**16
    """The most draws of a proposal that are made for a bridge."""
    unseen_draws: float = 0.0
    """A bridge's error allows for a part of the mass, of so many draws, that nothing reached."""
    has_fallback: bool = False
    """Whether the PyMC model is worth sampling if this target's own samplers fail."""
    max_nodes: int = 0
    """If the density is smooth, the most nodes that quadrature may take for its integral."""
    lattice_se: float = 0.01
    """The error that quadrature aims at."""
    max_se: float = np.inf
    """If the density is cheap, an error of its integral to aim at that is less than the usual."""

    @abstractmethod
    def logp(self, points: Array) -> Array:
        """Return log(prior × likelihood), with all its constants, at points in rows; or −inf."""

    @abstractmethod
    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        """Turn points in rows into draws of the model's variables."""

    @abstractmethod
    def unconstrain(self, draws: Draws) -> Array:
        """Turn draws of the model's variables into points in rows."""

    def joint(self) -> "Target | None":
        """Return the density with nothing integrated out, or None to use the PyMC model's."""
        return None

    def monitored(self, draws: Draws) -> list[Array]:
        """Choose the draws that the convergence gate looks at."""
        return list(draws.values())

    def starts(self) -> Array:
        """Return points from which to search for the modes. Coordinates must be of order 1."""
        return np.zeros((1, self.size))

    def smooth_logp(self, points: Array) -> Array:
        """Return the density whose modes are sought, if `logp` has poles."""
        return self.logp(points)

    @cached_property
    def modes(self) -> Modes:
        modes = maximize(self.smooth_logp, self.starts(), _MODE_TOLERANCE)
        if modes.logp[0] == -np.inf:
            raise InputError("The likelihood cannot be evaluated: the data have next to no noise.")
        return modes

    @cached_property
    def lattice(self) -> Lattice | None:
        """The density on a lattice, or None if that would take more than `max_nodes`."""
        if not (self.max_nodes and 0 < self.size <= _MAX_LATTICE_SIZE):
            return None
        return Lattice.tabulate(self.logp, self.modes, self.lattice_se, self.max_nodes)

    def first_proposal(self, rng: np.random.Generator) -> Adaptation:
        """Try Laplace's approximation at each mode that matters."""
        at_modes = Mixture.at_modes(self.modes)
        broad = Mixture.student(np.zeros(self.size), np.eye(self.size), at_modes.dfs[0])
        first = replace(at_modes.joined(broad, _BROAD_SHARE), bijector=self.bijector)
        return Adaptation.start(self.logp, first, rng)

    def sampler(
        self,
        method: str,
        chains: int,
        adaptation: Callable[[], Adaptation],
        rng: np.random.Generator,
    ) -> Sampler:
        """Make one of `methods`. Calling ``adaptation`` adapts a proposal, if that is needed."""
        raise NotImplementedError(method)

    def ensemble(
        self, adaptation: Callable[[], Adaptation], rng: np.random.Generator
    ) -> Sampler | None:
        """Return many short chains that reach mass which the proposal misses, to bridge from."""
        return None

    @property
    def min_fitting_draws(self) -> int:
        """The fewest draws that `bridge_proposals` can work with."""
        return 3 * self.size + 10

    def bridge_proposals(self, points: Array, rng: np.random.Generator) -> Iterator[Proposal]:
        """Fit proposals to draws in rows. A later one is tried only if the last bridged poorly."""
        yield WarpedNormal.fit(points)

    def chains(self, method: str, points: Array, rates: Array, rng: np.random.Generator) -> Chains:
        """Wrap the points and acceptance rates of a run, which come by chain and draw."""
        draws = self.constrain(np.concatenate(points), rng)
        return Chains(method, draws, len(points), stats={"acceptance_rate": rates}, points=points)
