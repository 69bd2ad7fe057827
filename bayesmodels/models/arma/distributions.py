"""The ARMA model in PyMC: its PyTensor Ops, its distributions and its variables.

Gradients are taken by a complex step (Squire and Trapp, 1998): the kernel that gives a value f(x)
gives f′(x) as Im f(x + ih) / h, exactly to rounding, because nothing is subtracted.

References
----------
Squire, W. and Trapp, G. (1998). Using complex variables to estimate derivatives of real functions.
SIAM Review 40, 110-112.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.tensor.random.op import RandomVariable

from bayesmodels.backend.distributions import FlatNear, LinearNormal, ScaleInvariant
from bayesmodels.backend.factory_model import data
from bayesmodels.backend.ops import KernelOp
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Reparametrised, Tensor, Whitened, row_products
from bayesmodels.models.arma.filter import filter_columns, polynomials, state_covariance
from bayesmodels.models.arma.lag_polynomials import (
    SIGNS,
    draw_slots,
    from_partials,
    from_slots,
    product,
    to_partials,
    to_roots,
    to_slots,
    whole,
)
from bayesmodels.models.arma.process import Process, as_rows
from bayesmodels.models.arma.regressors import (
    IndependentNormal,
    WhitenedStudent,
    Zellner,
)
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.jit import keep_small, kernel, zeros

# The error of a complex step is of the order h², so it vanishes; h still does not underflow.
_COMPLEX_STEP = 1e-30
# Roots fill the slots in several equivalent ways. A fixed seed makes the choice repeatable.
_SLOT_SEED = 0


@kernel
def _complex_steps(values: Array) -> Array:
    """Repeat a vector, with the imaginary step on element i in row i. There is at least one row."""
    rows = np.empty((max(len(values), 1), len(values)), np.complex128)
    for i in range(len(values)):
        for j in range(len(values)):
            rows[i, j] = complex(values[j], _COMPLEX_STEP * (i == j))
    return rows


@kernel
def _convert(rows: Array, on_roots: Array) -> Array:
    edges = np.arange(2) * rows.shape[1]
    return from_slots(rows) if on_roots.item() else from_partials(rows, edges)


@kernel
def _coefficients(values: Array, on_roots: Array) -> Array:
    return _convert(values.copy().reshape(1, -1), on_roots)[0]


@kernel
def _coefficient_gradient(values: Array, on_roots: Array, cotangent: Array) -> Array:
    moved, gradient = _convert(_complex_steps(values), on_roots), np.zeros(len(values))
    for i in range(len(values)):
        for j in range(len(values)):
            gradient[i] += moved[i, j].imag / _COMPLEX_STEP * cotangent[j]
    return gradient


class PolynomialGradient(KernelOp):
    """The pullback of `Polynomial`."""

    kernel = staticmethod(_coefficient_gradient)
    gufunc_signature = "(k),(),(k)->(k)"


class Polynomial(KernelOp):
    """The coefficients of a polynomial, from its partial autocorrelations or from its slots."""

    kernel = staticmethod(_coefficients)
    gufunc_signature = "(k),()->(k)"

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]
    ) -> list:
        return [PolynomialGradient()(*inputs, *cotangents), grad_undefined(self, 1, inputs[1])]


@kernel
def _filter_rows(
    rows: Array, columns: Array, form: Array, difference: Array, recorded: int
) -> tuple[Array, Array]:
    """Return each row's factor and path, as `filter.run_filter` does from Python."""
    keep_small()
    count, width, integers = len(rows), columns.shape[1], form.astype(np.int64)
    factors, paths = zeros(rows, (count, width, width)), zeros(rows, (count, recorded, width + 1))
    no_shocks = zeros(rows, (0,))
    for k in range(count):
        filter_columns(rows[k], integers, difference, columns, no_shocks, factors[k], paths[k])
    return factors, paths


@kernel
def _paths(
    rows: Array, y: Array, times: Array, columns: Array, form: Array, difference: Array
) -> tuple[Array, Array]:
    """Put the values in their places, and return the columns with their predictions."""
    columns = columns.copy()
    for i in range(len(y)):
        columns[int(times[i]), -1] = y[i]
    return columns, _filter_rows(rows, columns, form, difference.copy(), len(columns))[1]


@kernel
def _one_step(
    row: Array, linear: Array, y: Array, times: Array, columns: Array, form: Array, diff: Array
) -> tuple[Array, Array]:
    columns, path = _paths(row.copy().reshape(1, -1), y, times, columns, form, diff)
    errors, variances = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        t = int(times[i])
        errors[i], variances[i] = y[i] - path[0, t, -2], path[0, t, -1]
        for c in range(len(linear)):
            errors[i] -= linear[c] * (columns[t, c] - path[0, t, c])
    return errors, variances


@kernel
def _one_step_gradient(
    row: Array,
    linear: Array,
    y: Array,
    times: Array,
    columns: Array,
    form: Array,
    diff: Array,
    error_cotangent: Array,
    variance_cotangent: Array,
) -> tuple[Array, Array]:
    columns, path = _paths(_complex_steps(row), y, times, columns, form, diff)
    row_gradient, linear_gradient = np.zeros(len(row)), np.zeros(len(linear))
    for i in range(len(y)):
        t = int(times[i])
        for k in range(len(row)):
            change = -path[k, t, -2].imag
            for c in range(len(linear)):
                change += linear[c] * path[k, t, c].imag
            row_gradient[k] += (
                error_cotangent[i] * change + variance_cotangent[i] * path[k, t, -1].imag
            ) / _COMPLEX_STEP
        for c in range(len(linear)):
            linear_gradient[c] -= error_cotangent[i] * (columns[t, c] - path[0, t, c].real)
    return row_gradient, linear_gradient


class InnovationsGradient(KernelOp):
    """The pullback of `Innovations`."""

    kernel = staticmethod(_one_step_gradient)
    gufunc_signature = "(k),(m),(n),(n),(t,c),(f),(d),(n),(n)->(k),(m)"


class Innovations(KernelOp):
    """Each value's error of prediction from its past, and the variance of that over σ²."""

    kernel = staticmethod(_one_step)
    gufunc_signature = "(k),(m),(n),(n),(t,c),(f),(d)->(n),(n)"

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]
    ) -> list:
        given = (
            pt.zeros_like(output) if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        )
        undefined = [grad_undefined(self, i, value) for i, value in enumerate(inputs)]
        return [*InnovationsGradient()(*inputs, *given), *undefined[2:]]


@kernel
def _factors(rows: Array, columns: Array, form: Array, difference: Array) -> Array:
    return _filter_rows(rows, columns.copy(), form, difference.copy(), 0)[0]


@kernel
def _whitened_factor(row: Array, columns: Array, form: Array, difference: Array) -> Array:
    return _factors(row.copy().reshape(1, -1), columns, form, difference)[0]


@kernel
def _whitened_factor_gradient(
    row: Array, columns: Array, form: Array, difference: Array, cotangent: Array
) -> Array:
    moved, gradient = _factors(_complex_steps(row), columns, form, difference), np.zeros(len(row))
    for k in range(len(row)):
        for i in range(len(cotangent)):
            for j in range(i, len(cotangent)):
                gradient[k] += moved[k, i, j].imag / _COMPLEX_STEP * cotangent[i, j]
    return gradient


class WhitenedFactorGradient(KernelOp):
    """The pullback of `WhitenedFactor`."""

    kernel = staticmethod(_whitened_factor_gradient)
    gufunc_signature = "(k),(t,c),(f),(d),(c,c)->(k)"


class WhitenedFactor(KernelOp):
    """The triangular R with R′R = X′Σ⁻¹X, for columns X and the Σ of some ARMA coefficients."""

    kernel = staticmethod(_whitened_factor)
    gufunc_signature = "(k),(t,c),(f),(d)->(c,c)"

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]
    ) -> list:
        undefined = [grad_undefined(self, i, value) for i, value in enumerate(inputs)]
        return [WhitenedFactorGradient()(*inputs, *cotangents), *undefined[1:]]


class TwoStudentsRV(RandomVariable):
    """See `TwoStudents`."""

    name = "two_students"
    signature = "(k,k),(k,k),(),(),(),(k)->(k)"
    dtype = "floatX"
    _print_name = ("ZellnerSiow", "\\operatorname{ZellnerSiow}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        first, second, share, scale, df, _, size = args
        shape = np.broadcast_shapes(first.shape[:-2], scale.shape) if size is None else size
        is_first = np.asarray(rng.random(shape) < share)
        chol = np.where(is_first[..., None, None], first, second)
        radius = scale * np.sqrt(df / rng.chisquare(df, shape))
        z = rng.standard_normal((*shape, chol.shape[-1]))
        return radius[..., None] * np.matvec(np.linalg.inv(chol), z)


class TwoStudents(Continuous):
    """A vector x for which R x / scale is a spherical Student, for one of two factors R.

    The first has the probability ``share``. Both are triangular, so no factorisation enters the
    graph. Samplers start at ``start``.
    """

    rv_op = TwoStudentsRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return parameters[-1]

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        first, second, share, scale, df, _ = parameters
        size, parts = value.shape[-1].astype("float64"), []
        for chol, weight in (first, share), (second, 1 - share):
            squares = (row_products(chol, value) ** 2).sum(axis=-1) / scale**2
            log_volume = pt.log(pt.abs(pt.diagonal(chol, axis1=-2, axis2=-1))).sum(axis=-1)
            parts.append(pt.log(weight) + log_volume - (df + size) / 2 * pt.log1p(squares / df))
        constant = pt.gammaln((df + size) / 2) - pt.gammaln(df / 2)
        logp = constant + pt.logaddexp(*parts) - size * pt.log(pt.sqrt(np.pi * df) * scale)
        return pt.switch(pt.isnan(logp), -np.inf, logp)  # The first R is NaN at a unit root.


def simulate(
    row: Array, sigma: float, noise: Array, form: Array, difference: Array, rng: np.random.Generator
) -> Array:
    """Draw afresh all but the given values of a series of mean zero."""
    from scipy import signal  # Slow to import.

    (ar, ma), given = polynomials(np.array(row, dtype=float), form), form[7]
    upper = state_covariance(ar[:0] if form[6] else ar, ma, max(len(ar), len(ma)))
    if np.isnan(upper).any():
        raise ValueError("The AR coefficients are not stationary.")
    ar = product(ar, np.array(difference, dtype=float), 1)
    state = np.zeros(max(len(ar), len(ma)) + 1)
    for value in noise[:given]:
        state = np.append(state[1:], 0.0)
        state[: len(ar)] += ar * value
    variances, axes = np.linalg.eigh(upper, "U")
    state[: len(upper)] += axes @ rng.normal(0, sigma * np.sqrt(np.maximum(variances, 0)))
    weights = np.zeros((2, len(state) + 1))
    weights[:, 0] = 1
    weights[0, 1 : len(ma) + 1] = -ma
    weights[1, 1 : len(ar) + 1] = -ar
    drawn, _ = signal.lfilter(*weights, rng.normal(0, sigma, len(noise) - given), zi=state)
    return np.append(noise[:given], drawn)


class SeriesRV(RandomVariable):
    """See `Series`."""

    name = "arma"
    signature = "(k),(m),(),(n),(n),(t,c),(f),(d)->(n)"
    dtype = "floatX"
    _print_name = ("ARMA", "\\operatorname{ARMA}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        def one(row: Array, linear: Array, sigma: float, fixed: Array, *rest: Array) -> Array:
            times, columns, form, difference = rest
            mean = columns[:, :-1] @ linear
            noise = simulate(row, sigma, columns[:, -1] - mean, form.astype(int), difference, rng)
            return fixed + (mean + noise)[times.astype(int)]

        row, linear, sigma, *rest, size = args
        sigma = sigma if size is None else np.broadcast_to(sigma, size)
        return np.vectorize(one, signature=cls.signature)(row, linear, sigma, *rest)


class Series(Continuous):
    """The modelled values of a series. Its log density has a term for each, given those before.

    ``fixed`` is the part of each value that differencing removes, and ``times`` its row of
    ``columns``. The other parameters are those of `filter.filter_columns`.
    """

    rv_op = SeriesRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return parameters[3]

    def logp(
        value: Tensor, row: Tensor, linear: Tensor, sigma: Tensor, fixed: Tensor, *rest: Tensor
    ) -> Tensor:
        errors, variances = Innovations()(row, linear, value - fixed, *rest)
        logs = -((errors / sigma) ** 2 / variances + pt.log(2 * np.pi * variances)) / 2
        return pt.switch(variances > 0.5, logs - pt.log(sigma), -np.inf)


class LogSeriesRV(SeriesRV):
    """See `LogSeries`."""

    name = "log_arma"
    _print_name = ("LogARMA", "\\operatorname{LogARMA}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *args: Any) -> Array:
        return np.exp(super().rng_fn(rng, *args))


class LogSeries(Continuous):
    """The values of a series whose logs are a `Series`."""

    rv_op = LogSeriesRV()

    @classmethod
    def dist(cls, *parameters: Tensor, **kwargs: Any) -> Tensor:
        return super().dist(parameters, **kwargs)

    def support_point(rv: Tensor, size: Tensor, *parameters: Tensor) -> Tensor:
        return pt.exp(parameters[3])

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        return Series.logp(pt.log(value), *parameters) - pt.log(value)


class RootSlotsRV(RandomVariable):
    """See `RootSlots`."""

    name = "root_slots"
    signature = "(k)->(k)"
    dtype = "floatX"
    _print_name = ("InverseRoots", "\\operatorname{InverseRoots}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, start: Array, size: Any) -> Array:
        return draw_slots(rng, start.shape[:-1] if size is None else size, start.shape[-1])


class RootSlots(Continuous):
    """The uniform prior on inverse roots, on the slots of `lag_polynomials`.

    A real pair turns into a complex one as its gap passes zero, so NUTS needs no discrete variable.
    Samplers start at ``start``.
    """

    rv_op = RootSlotsRV()

    @classmethod
    def dist(cls, start: Tensor, **kwargs: Any) -> Tensor:
        return super().dist([start], **kwargs)

    def support_point(rv: Tensor, size: Tensor, start: Tensor) -> Tensor:
        return start

    def logp(value: Tensor, start: Tensor) -> Tensor:
        order = start.shape[-1]
        half = order // 2
        centres, is_pair = value[..., :half], value[..., half : 2 * half] < 0
        of_pair = np.log(2 / np.pi) + pt.log1p(-(centres**2)) / 2
        slots = pt.switch(is_pair, of_pair, pt.log1p(-pt.abs(centres))).sum(axis=-1)
        pairs = is_pair.sum(axis=-1).astype("float64")
        pattern = pt.gammaln(pairs + 1) + pt.gammaln(half - pairs + 1) - pt.gammaln(half + 2.0)
        is_inside = pt.all(pt.abs(value) < 1, axis=-1)
        return pt.switch(is_inside, slots + pattern - order % 2 * np.log(2), -np.inf)


class OpenCube(Reparametrised):
    """Sets x = tanh(z/2), as PyMC does on (−1, 1), for a vector that has one joint density."""

    name = "interval"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        return 2 * pt.arctanh(value)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        return pt.tanh(value / 2)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        return (np.log(2) - value - 2 * pt.softplus(-value)).sum(axis=-1)


def free_name(block: str, on_roots: bool) -> str:
    """Name the free variable behind a polynomial's coefficients."""
    return f"{block}_{'roots' if on_roots else 'pacf'}"


def free_values(rows: Array, on_roots: bool, rng: np.random.Generator) -> Array:
    """Return the values of that variable which give one polynomial in each row."""
    edges = whole(rows.shape[1])
    if on_roots:
        return to_slots(to_roots(rows, edges), rng)
    return to_partials(np.ascontiguousarray(rows), edges)


def declare(process: Process, on_roots: bool, observed: pd.Series, model: pm.Model) -> None:
    """Add all the variables. ``observed`` has the modelled values, by their times."""
    level, _ = process.level_and_scale
    scale = process.scale
    orders = process.orders
    blocks = []
    at_one = pt.constant(1.0, dtype="float64")
    for name, place in orders.blocks.items():
        free, dims = free_name(name, on_roots), f"{name}_lag"
        if on_roots:
            start = setting(np.linspace(-0.3, 0.4, place.stop - place.start))
            values = RootSlots(free, start, dims=dims, default_transform=OpenCube())
        else:
            values = pm.Uniform(free, -1.0, 1.0, dims=dims)
        polynomial = Polynomial()(values, setting(on_roots))
        blocks.append(SIGNS[name] * pm.Deterministic(name, SIGNS[name] * polynomial, dims=dims))
        if SIGNS[name] > 0:
            at_one = at_one * (1 - blocks[-1].sum())
    sigma = ScaleInvariant("sigma", setting(scale))
    linear = []
    if process.has_mean:
        start = process.centre[0]
        if process.is_conditional:
            # The intercept of y less its average: flat too, and far less tied to the coefficients.
            transform = Whitened(start - level, scale)
            shift = FlatNear(
                "centred_intercept", setting(start - level), default_transform=transform
            )
            mu = pm.Deterministic("mu", setting(level) + shift / at_one)
        else:
            mu = FlatNear("mu", setting(start), default_transform=Whitened(start, scale))
        pm.Deterministic("intercept", mu * at_one)
        linear.append(mu[None])
    if process.unknown:
        fills = process.fills[process.has_mean : process.flat]
        transform = Whitened(fills, scale * np.eye(len(fills)))
        missing = FlatNear("missing", setting(fills), dims="gap", default_transform=transform)
        linear.append(missing - setting(fills))
    if process.beta_prior is not None:
        linear.append(_declare_beta(process, _joined(blocks), sigma))
    fixed, design = process.undifferenced(process.exog)
    times = np.flatnonzero(process.is_modelled[orders.lost :])
    columns = np.column_stack([design, process.y[orders.lost :] - fixed])
    numbers = fixed[times], times, columns, process.form, -orders.differencing[1:]
    model.add_coord("time", observed.index)
    values = data(model, "y_data", observed.to_numpy(copy=True), "time")
    parameters = _joined(blocks), _joined(linear), sigma, *map(setting, numbers)
    (LogSeries if process.is_log else Series)("y", *parameters, observed=values, dims="time")


def _declare_beta(process: Process, row: Tensor, sigma: Tensor) -> Tensor:
    prior = process.beta_prior
    own = slice(process.flat, process.width)
    start = setting(process.centre[own])
    transform = Whitened(process.centre[own], process.scale * process.basis[own, own])
    options = {"dims": "term", "default_transform": transform}
    if isinstance(prior, WhitenedStudent):
        difference, columns = process.filter_inputs
        factor = WhitenedFactor()(row, *map(setting, (columns, process.form, difference)))
        chol = factor[own, own] @ setting(process.design_chol[own, own])
        scale = setting(prior.scale) * sigma
        parts = chol, setting(prior.gram_chol), setting(prior.weights[0])
        return TwoStudents("beta", *parts, scale, setting(prior.df), start, **options)
    assert isinstance(prior, Zellner | IndependentNormal)
    scale = sigma if isinstance(prior, Zellner) else setting(1.0)
    return LinearNormal(
        "beta", setting(prior.mean), setting(prior.precision_chol), scale, start, **options
    )


def _joined(parts: list[Tensor]) -> Tensor:
    if not parts:
        return setting(np.empty(0))
    return pt.concatenate(parts) if len(parts) > 1 else parts[0]


def completed(process: Process, on_roots: bool, draws: Draws) -> Draws:
    """Add to draws of the parameters those of the model's other variables."""
    rows = as_rows(process, draws)[0]
    rng = np.random.default_rng(_SLOT_SEED)
    others = {
        free_name(name, on_roots): free_values(rows[:, place], on_roots, rng)
        for name, place in process.orders.blocks.items()
    }
    if process.has_mean:
        at_one = process.orders.ar_at_one(rows)
        others["intercept"] = draws["mu"] * at_one
        if process.is_conditional:
            others["centred_intercept"] = (draws["mu"] - process.level_and_scale[0]) * at_one
    return draws | others
