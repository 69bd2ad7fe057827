"""A hidden Markov model's data and prior, with what they say of a parameter matrix θ.

θ has a row for each state: its transition probabilities, its initial probability, and the
parameters of its emission. It may have leading axes.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import probabilities
from bayesmodels.models.markov.emissions import Emission
from bayesmodels.models.markov.inputs import Sequences
from bayesmodels.models.markov.kernels import em_step, filter_each
from bayesmodels.models.markov.priors import ChainPrior
from bayesmodels.numerics.arrays import Array, Draws

_WORK_BETWEEN_RETURNS = 2 * 10**8
"""About a tenth of a second. Compiled code cannot be interrupted until it returns."""


@dataclass(frozen=True, eq=False)
class Problem:
    """All that the estimators need to know."""

    data: Sequences
    emission: Emission
    chain_prior: ChainPrior
    states: int
    noise: float
    """A lower bound on the sd of any normal state, or the step of 1 between discrete values."""

    def checked(self) -> Self:
        """Refuse a faulty prior on the chain, and data that are too few to fit."""
        if (count := len(self.data.seen)) < len(self.concentration):
            raise InputError(f"{count} observations cannot show {self.states} states.")
        return self

    @cached_property
    def concentration(self) -> Array:
        """The Dirichlet priors of θ's first K + 1 columns."""
        return self.chain_prior.concentrations(self.states)

    @property
    def free(self) -> int:
        """The number of free parameters."""
        return self.states**2 - 1 + self.states * self.emission.free

    @cached_property
    def constant(self) -> float:
        return float(self.emission.constants(self.data.seen).sum())

    @property
    def cost(self) -> int:
        """The work of one pass over the data, in units of about half a nanosecond."""
        return (len(self.data.values) + 30) * (self.states + 2) ** 2

    def fewer(self, states: int) -> Self:
        """Return the same model with fewer states."""
        return replace(self, states=states)

    def head(self, count: int) -> Self:
        """Return the same model of only the first steps."""
        return replace(self, data=self.data.head(count)).checked()

    def arguments(self) -> tuple[int, Array, Array, Array]:
        """Return the first arguments of the steps in `kernels`, with new scratch space."""
        work = np.empty((2, self.states, len(self.data.values)))
        return self.emission.kind, self.data.values, self.data.bounds, work

    def batches(self, count: int, passes: int = 1, max_size: int = 2**20) -> Iterator[slice]:
        """Cut work into pieces, between which Python can handle an interrupt."""
        size = max(min(_WORK_BETWEEN_RETURNS // (self.cost * passes), max_size), 1)
        return (slice(first, min(first + size, count)) for first in range(0, count, size))

    def filter(self, thetas: Array) -> tuple[Array, Array]:
        """Return each θ's log likelihood, and its probabilities of the last state."""
        arguments, thetas = self.arguments(), np.ascontiguousarray(thetas)
        logs, last = np.empty(len(thetas)), np.empty(thetas.shape[:2])
        for batch in self.batches(len(thetas)):
            logs[batch], last[batch] = filter_each(*arguments, thetas[batch])
        return logs + self.constant, last

    def smooth(self, thetas: Iterable[Array]) -> Iterator[Array]:
        """Yield each θ's P(state | data), of the shape (states, steps), in one reused array."""
        arguments = self.arguments()
        for theta in thetas:
            em_step(*arguments, theta, 0.0)
            yield arguments[-1][1]

    def ranks(self, thetas: Array) -> Array:
        """Return the number by which each state is put in order."""
        return thetas[..., self.states + 1 :] @ self.emission.key

    def ordered(self, thetas: Array) -> Array:
        """Relabel the states of each θ, in its rows and in its columns."""
        order = np.argsort(self.ranks(thetas), kind="stable")
        rows = np.take_along_axis(thetas, order[..., None], axis=-2)
        rows[..., : self.states] = np.take_along_axis(rows, order[..., None, :], axis=-1)
        return rows

    def split(self, thetas: Array) -> Draws:
        """Return the variables of the PyMC model."""
        k = self.states
        chain = {"transition": thetas[..., :k], "initial": thetas[..., k]}
        return chain | self.emission.split(thetas[..., k + 1 :])

    def join(self, values: Mapping[str, Array]) -> Array:
        """Undo `split`."""
        parts = values["transition"], values["initial"][..., None], self.emission.join(values)
        return np.ascontiguousarray(np.concatenate(parts, axis=-1, dtype=float))

    def read(self, values: Mapping[str, Any]) -> Array:
        """Check a user's values of the variables, and join them."""
        k = self.states
        transition = probabilities(values["transition"], "transition", (k, k))
        initial = probabilities(values["initial"], "initial", (k,))
        return np.column_stack([transition, initial, self.emission.read(values, k)])

    def draw_chain(self, rng: np.random.Generator, count: int) -> Draws:
        """Draw from the chain's prior, which is the same in any order of the states."""
        *rows, initial = (rng.dirichlet(column, count) for column in self.concentration.T)
        return {"transition": np.stack(rows, axis=1), "initial": initial}

    def draw_emissions(self, rng: np.random.Generator, count: int) -> Array:
        """Draw the parameters of the emissions from their prior, in order."""
        emissions = self.emission.draw_prior(rng, (count, self.states))
        return emissions[np.arange(count)[:, None], np.argsort(emissions @ self.emission.key)]
