"""The PyMC variables of a hidden Markov model: ordered states, and the data they emit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.gradient import grad_undefined
from pytensor.tensor.random.op import RandomVariable

from bayesmodels.backend.distributions import RootInverseGamma
from bayesmodels.backend.ops import KernelOp
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Reparametrised, Tensor
from bayesmodels.internals.pymc import logprob_dispatch, support_point_dispatch
from bayesmodels.models.markov import kernels
from bayesmodels.models.markov.emissions import Emission, LogUniformNormal, emit, log_uniform_sigma
from bayesmodels.models.markov.kernels import with_gradient
from bayesmodels.models.markov.matrix import walk
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.jit import kernel


@kernel
def _value_and_gradient(kind: Array, y: Array, bounds: Array, theta: Array) -> tuple[Array, Array]:
    work, ends = np.empty((2, len(theta), len(y))), bounds.astype(np.int64)
    log, gradient, _ = with_gradient(int(kind.item()), y.copy(), ends, work, theta.copy())
    return np.asarray(log), gradient


class ForwardBackward(KernelOp):
    """The log likelihood, less its constant, and its gradient in θ, from (kind, y, bounds, θ)."""

    kernel = staticmethod(_value_and_gradient)
    gufunc_signature = "(),(n),(s),(k,w)->(),(k,w)"

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list:
        if not isinstance(cotangents[1].type, pt.TensorType):
            fixed = [grad_undefined(self, i, value) for i, value in enumerate(inputs[:-1])]
            return [*fixed, cotangents[0] * outputs[1]]
        raise NotImplementedError("The likelihood of a hidden Markov model has no Hessian.")


def draw_observations(kind: int, theta: Array, bounds: Array, rng: np.random.Generator) -> Array:
    """Draw a path for each sequence, and what it emits."""
    k = len(theta)
    path = walk(theta[:, :k], rng.choice(k, len(bounds) - 1, p=theta[:, k]), bounds, rng)
    return emit(kind, theta[:, k + 1 :], path, rng)


class HiddenMarkovRV(RandomVariable):
    """The observed steps of all the sequences, from (kind, θ, bounds, their positions)."""

    name = "hidden_markov"
    signature = "(),(k,w),(s),(m)->(m)"
    _print_name = ("HiddenMarkov", "\\operatorname{HiddenMarkov}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        kind, theta, bounds, positions, size = args
        size = theta.shape[:-2] if size is None else tuple(size)
        thetas = np.broadcast_to(theta, (*size, *theta.shape[-2:])).reshape(-1, *theta.shape[-2:])
        drawn = [draw_observations(int(kind.item()), one, bounds.ravel(), rng) for one in thetas]
        return np.array(drawn)[:, positions.ravel()].reshape(*size, -1)


@logprob_dispatch.register(HiddenMarkovRV)
def _log_likelihood(op: Any, values: Sequence[Tensor], *inputs: Tensor, **options: Any) -> Tensor:
    (seen,), (_, _, kind, theta, bounds, positions) = values, inputs
    y = pt.full((bounds[-1],), np.nan)[positions].set(seen)
    log = ForwardBackward()(kind, y, bounds, theta)[0]
    if op.dtype == "float64":
        return log - seen.shape[0] * np.log(2 * np.pi) / 2
    return log - pt.eq(kind, kernels.POISSON) * pt.gammaln(seen + 1.0).sum()


class StatesRV(RandomVariable):
    """One prior for a parameter of every state, given that ``key`` puts the states in order.

    The inputs are the prior's numbers, the key, and a row for each state where samplers start.
    ``name`` tells which parameter it is. A key of 0 leaves the states in any order.
    """

    _print_name = ("OrderedStates", "\\operatorname{OrderedStates}")

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> Array:
        prior, key, start, size = args[0].ravel(), args[1].ravel(), *args[2:]
        states = start.shape[-self.ndim_supp]
        shape = *(start.shape[: -self.ndim_supp] if size is None else size), states
        if self.name == "emission":
            rows = rng.dirichlet(prior, shape)
            return np.take_along_axis(rows, np.argsort(rows @ key)[..., None], axis=-2)
        if self.name == "mu":
            values = rng.normal(prior[0], prior[1], shape)
        elif self.name == "log_uniform_sigma":
            values = log_uniform_sigma(rng.random(shape), *prior)
        else:
            exponent = 1 if self.name == "rate" else -0.5
            values = rng.gamma(prior[0], 1 / prior[1], shape) ** exponent
        return np.sort(values) if key.any() else values


@logprob_dispatch.register(StatesRV)
def _log_prior(op: Any, values: Sequence[Tensor], *inputs: Tensor, **options: Any) -> Tensor:
    (value,), (_, _, prior, key, _) = values, inputs
    if op.name == "emission":
        logs, ranks = pm.logp(pm.Dirichlet.dist(prior), value), (value * key).sum(axis=-1)
    elif op.name == "log_uniform_sigma":
        low, high = prior[0], prior[1]
        logs = pt.log(3 / pt.log1p((high / low) ** 3) / value) - pt.log1p((value / high) ** 3)
        logs, ranks = pt.switch(value >= low, logs, -np.inf), value * key[0]
    else:
        one = {
            "mu": pm.Normal.dist,
            "rate": pm.Gamma.dist,
            "sigma": lambda shape, rate: RootInverseGamma.dist(shape, rate, 1.0),
        }[op.name](prior[0], prior[1])
        logs, ranks = pm.logp(one, value), value * key[0]
    orders = pt.gammaln(ranks.shape[-1] + 1.0) * key.max().astype("bool")
    is_ordered = pt.all(ranks[..., 1:] >= ranks[..., :-1], axis=-1)
    return pt.switch(is_ordered, logs.sum(axis=-1) + orders, -np.inf)


@support_point_dispatch.register(StatesRV)
def _start(op: Any, rv: Tensor, *inputs: Tensor) -> Tensor:
    return inputs[-1]


class ByState(Reparametrised):
    """Sets x, or log(x − low), to centre + scale · u, where u is z or ascends from z₀ by exp z."""

    name = "statewise"  # PyMC cannot parse a name that has an underscore.
    ndim_supp = 1

    def __init__(
        self, centre: float, scale: float, in_logs: bool, ascends: bool, low: float = 0.0
    ) -> None:
        self.centre, self.scale, self.low = setting(centre), setting(scale), setting(low)
        self.in_logs, self.ascends = in_logs, ascends

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        u = ((pt.log(value - self.low) if self.in_logs else value) - self.centre) / self.scale
        return transforms.ordered.forward(u) if self.ascends else u

    def _line(self, value: Tensor) -> Tensor:
        u = transforms.ordered.backward(value) if self.ascends else value
        return self.centre + self.scale * u

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return self.low + pt.exp(self._line(value)) if self.in_logs else self._line(value)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        logs = pt.log(self.scale) + (self._line(value) if self.in_logs else pt.zeros_like(value))
        return logs.sum(axis=-1) + (value[..., 1:].sum(axis=-1) if self.ascends else 0)


class RowSimplex(Reparametrised):
    """PyMC's simplex transform on each row of a matrix that has one joint density."""

    name = "simplex"
    ndim_supp = 2

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return transforms.simplex.forward(value)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return transforms.simplex.backward(value)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return transforms.simplex.log_jac_det(value).sum(axis=-1)


def variable(op: RandomVariable, *inputs: Tensor) -> Tensor:
    """Apply a random variable's Op with a generator of its own, which PyMC seeds when it draws."""
    return op(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]


def declare_emission(model: pm.Model, emission: Emission, start: Array) -> Tensor:
    """Add the emission's variables, and return them as the last columns of θ."""
    if emission.kind == kernels.CATEGORICAL:
        op = StatesRV("emission", signature="(p),(c),(k,c)->(k,c)", dtype="float64")
        rv = variable(op, *map(setting, (emission.prior, emission.key, start)))
        return model.register_rv(
            rv, "emission", dims=("state", "category"), default_transform=RowSimplex()
        )
    columns = []
    for j, name in enumerate(emission.variables):
        prior, op_name = emission.prior[2 * j : 2 * j + 2], name
        ascends = bool(emission.key[j] and len(start) > 1)
        if name == "mu":
            transform = ByState(start[0, 0], start[:, 1].min(), in_logs=False, ascends=ascends)
        elif isinstance(emission, LogUniformNormal):
            prior, op_name = emission.bounds, "log_uniform_sigma"
            centre = np.log(start[0, j] - prior[0])
            transform = ByState(centre, 0.5, in_logs=True, ascends=ascends, low=prior[0])
        else:
            transform = ByState(np.log(start[0, j]), 0.5, in_logs=True, ascends=ascends)
        op = StatesRV(op_name, signature="(p),(c),(k)->(k)", dtype="float64")
        rv = variable(op, *map(setting, (prior, emission.key[[j]], start[:, j])))
        columns.append(model.register_rv(rv, name, dims=("state",), default_transform=transform))
    return pt.stack(columns, axis=1)
