"""The Kalman filter of an ARMA process, run for many sets of coefficients side by side.

With unit noise e, the state s holds what the past contributes to the coming values:

    y_t = s_0 + e_t,    s_i ← s_{i+1} + φ_{i+1} y_t + θ_{i+1} e_t.

Let P = Var(s), F = P_00 + 1 and g_i = P_{0,i+1} + θ_{i+1}. One step then turns P_ij into
P_{i+1,j+1} + θ_i θ_j, less g_i g_j / F if y_t is seen, or plus φ_i g_j + φ_j g_i + φ_i φ_j F if it
is missing. Once P has died away only the mean is updated, which saves most if neighbouring sets
lose theirs at a like rate.

Until the first gap, a step lowers P by just w w′ / F, and w_i ← w_{i+1} − g_i w_0 / F (Morf, Sidhu
and Kailath, 1974). At first w = g + φ F, for the φ under which P is stationary. So a large state
keeps only w and the first row of P. Rounding errors then never fade, which rules out roots very
near the unit circle.

The kernels are written for one set of coefficients. These may be floats; `lanes`, which hold many
sets at once; or complex numbers, whose imaginary parts then carry derivatives.

References
----------
Jones, R. H. (1980). Maximum likelihood fitting of ARMA models to time series with missing
observations. Technometrics 22, 389-395.

Morf, M., Sidhu, G. S. and Kailath, T. (1974). Some new algorithms for recursive estimation in
constant, linear, discrete-time systems. IEEE Transactions on Automatic Control 19, 315-323.
"""

import numpy as np

from bayesmodels.models.arma.lag_polynomials import product
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.jit import keep_small, kernel, zeros
from bayesmodels.numerics.lanes import WIDTH, above, as_lanes, largest, pack, unpack

# A variance below this is negligible beside F, which is at least 1.
_SETTLED = 1e-12
# Looking whether P has died away costs about a step, so it is done only once in so many steps.
_CHECK_EVERY = 8
# Up to this size of state, updating all of P is cheap enough.
SMALL_STATE = 4
# Up to this gain, the two recursions' log likelihoods agree to about 10⁻⁶.
_MAX_GAIN = 1e3


def run_filter(
    rows: Array,
    form: Array,
    difference: Array,
    columns: Array,
    recorded: int = 0,
    shocks: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Call `filter_columns` for real coefficients in rows, with any shocks in rows too.

    Return, for each row, the factor, Σ log F, and the path at the last ``recorded`` times.
    """
    count, width, packed = len(rows), columns.shape[1], pack(rows)
    shapes = (width, width), (), (recorded, width + 1)
    factors, logs, paths = (np.zeros((len(packed), *shape, WIDTH)) for shape in shapes)
    shocks = np.empty((len(packed), 0, WIDTH)) if shocks is None else pack(shocks)
    _filter_groups(packed, form, difference, columns, shocks, factors, logs, paths)
    return unpack(factors, count), unpack(logs, count), unpack(paths, count)


@kernel
def _filter_groups(
    rows: Array,
    form: Array,
    difference: Array,
    columns: Array,
    shocks: Array,
    factors: Array,
    logs: Array,
    paths: Array,
) -> None:
    keep_small()
    for i in range(len(rows)):
        row, own = as_lanes(rows)[i], as_lanes(shocks)[i]
        factor, path = as_lanes(factors)[i], as_lanes(paths)[i]
        as_lanes(logs)[i] = filter_columns(row, form, difference, columns, own, factor, path)


@kernel
def polynomials(row: Array, form: Array) -> tuple[Array, Array]:
    """Multiply out φ and −θ. ``form`` is as in `filter_columns`."""
    keep_small()
    ar = product(row[: form[1]], row[form[2] : form[3]], form[5])
    return ar, product(row[form[1] : form[2]], row[form[3] : form[4]], form[5])


@kernel
def _ar_autocovariances(ar: Array, lags: int) -> Array:
    """Return those of a pure AR process up to some lag, by Durbin and Levinson's recursion."""
    keep_small()
    p = len(ar)
    orders, gamma = zeros(ar, (p + 1, p)), zeros(ar, (lags + 1,))
    for j in range(p):
        orders[p, j] = ar[j]
    gamma[0] = 1.0
    for k in range(p, 0, -1):
        last = orders[k, k - 1]
        growth = 1.0 / above(1.0 - last * last, 0.0)
        gamma[0] *= growth
        for j in range(k - 1):
            orders[k - 1, j] = (orders[k, j] + last * orders[k, k - 2 - j]) * growth
    for k in range(1, lags + 1):
        order = k if k < p else p
        for j in range(order):
            gamma[k] += orders[order, j] * gamma[k - 1 - j]
    return gamma


@kernel
def _padded(values: Array, size: int, sign: float) -> Array:
    keep_small()
    result = zeros(values, (size,))
    for i in range(len(values)):
        result[i] = sign * values[i]
    return result


@kernel
def state_covariance(ar: Array, ma: Array, size: int) -> Array:
    """Return the upper triangle of the stationary P, bordered by zeros; NaN if there is none.

    ``ar`` and ``ma`` are as `polynomials` gives them, and ``size`` is at least their lengths.
    """
    keep_small()
    p, q = len(ar), len(ma)
    phi, theta = _padded(ar, size, 1.0), _padded(ma, size, -1.0)
    # The autocovariances γ are those of the AR part, passed through the MA filter.
    pure, gamma = _ar_autocovariances(ar, p + q), zeros(ar, (p + 1,))
    for lag in range(q + 1):
        weight = theta[lag - 1] if lag else 1.0
        for j in range(q - lag):
            weight += theta[j] * theta[j + lag]
        for k in range(p + 1):
            gamma[k] += weight * (pure[k + lag] + pure[abs(k - lag)] if lag else pure[k])
    psi, g = zeros(ar, (q + 1,)), zeros(ar, (size,))
    psi[0] = 1.0
    for i in range(q):
        psi[i + 1] = theta[i]
        for j in range(i + 1):
            psi[i + 1] += phi[j] * psi[i - j]
    cov = zeros(ar, (size + 1, size + 1))
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, p):
            g[i] += phi[j] * gamma[j - i]
        for j in range(i, q):
            g[i] += theta[j] * psi[j - i]
        for j in range(i, size):
            cov[i, j] = cov[i + 1, j + 1] + _unseen(phi, theta, g, gamma[0], i, j)
    return cov


@kernel
def _unseen(phi: Array, theta: Array, g: Array, variance: float, i: int, j: int) -> float:
    """Return what a missing value of the given variance F adds to P_ij."""
    return theta[i] * theta[j] + phi[i] * g[j] + phi[j] * (g[i] + phi[i] * variance)


@kernel
def filter_columns(
    row: Array,
    form: Array,
    difference: Array,
    columns: Array,
    shocks: Array,
    factor: Array,
    path: Array,
) -> float:
    """Filter some columns under one set of coefficients, and return Σ log F.

    Parameters
    ----------
    row : (parameters,)
        The AR, MA, seasonal AR and seasonal MA polynomials, each as 1 − Σ a_j B^j.
    form : integers
        The five edges of those blocks; the period; 1 if the start is conditional and 0 if it is
        stationary; and the number of leading values that are given, not modelled.
    difference : array
        A further AR polynomial, whose past is zero.
    columns : (times, columns)
        NaN in the last column marks a missing time.
    shocks : (steps,)
        At so many final times, the last column is not read but simulated: it is its prediction
        plus √F times the shock, which is overwritten. The other columns are their predictions.
    factor : (columns, columns)
        Receives the upper triangle of the R with R′R = Σ v v′ / F over the prediction errors v.
    path : (recorded, columns + 1)
        Receives, for so many final times, each column's prediction from its past, and then F.
    """
    keep_small()
    times, width = columns.shape
    ar, ma = polynomials(row, form)
    phi = product(ar, difference, 1)
    size = len(phi) if len(phi) > len(ma) else len(ma)
    phi, theta = _padded(phi, size, 1.0), _padded(ma, size, -1.0)
    ar = ar[: 0 if form[6] else len(ar)]
    cov = state_covariance(ar, ma, size)
    by_row = size > SMALL_STATE
    if by_row:
        gains = _ar_autocovariances(ar, 0)[0] * _ar_autocovariances(ma, 0)[0]
        by_row = largest(gains) < _MAX_GAIN
    w, gain = _padded(ar, size + 1, 1.0), zeros(row, (size,))
    for i in range(size):
        w[i] = cov[0, i + 1] + theta[i] + w[i] * (cov[0, 0] + 1.0)
    state, errors = zeros(row, (width, size + 1)), zeros(row, (width,))
    gram = zeros(row, (width, width))  # Unlike ``factor``, it is aligned in memory.
    weight = log = errors[0]
    running, is_moving, given = weight + 1.0, True, form[7]

    for t in range(times):
        is_missing, variance = np.isnan(columns[t, width - 1]), cov[0, 0] + 1.0
        place = t - times + len(path)
        if place >= 0:
            path[place, width] = variance
            for c in range(width):
                path[place, c] = state[c, 0]
        if is_missing:
            _skip(phi, theta, cov, gain, w, by_row)
            is_moving, by_row = True, False
        elif is_moving and t >= given:
            weight = 1.0 / variance
            running *= above(variance, 0.5)  # F is at least 1, unless rounding has swamped it.
            for i in range(size):
                gain[i] = (cov[0, i + 1] + theta[i]) * weight
            if t % _CHECK_EVERY == 0:
                is_moving = _is_moving(cov, w, by_row)
                if not largest(running) < 1e100:
                    log, running = log + np.log(running), 1.0
            if by_row:
                head = w[0]
                for i in range(size):
                    cov[0, i] -= head * weight * w[i]
                    w[i] = w[i + 1] - gain[i] * head
            else:
                for i in range(size):
                    own, g = theta[i], gain[i] * variance
                    for j in range(i, size):
                        cov[i, j] = cov[i + 1, j + 1] + (own * theta[j] - g * gain[j])
        ahead = t - times + len(shocks)
        if ahead >= 0:
            shocks[ahead] *= np.sqrt(variance)
        for c in range(width):
            if is_missing or ahead >= 0:
                error = shocks[ahead] if ahead >= 0 and c == width - 1 else 0.0
                value = state[c, 0] + error
            else:
                value = columns[t, c]
                error = value - state[c, 0]
            for i in range(size):
                state[c, i] = state[c, i + 1] + phi[i] * value + gain[i] * error
            errors[c] = error
            error *= weight
            for b in range(c + 1):
                gram[b, c] += errors[b] * error
    _factorise(gram, factor)
    return log + np.log(running)


@kernel
def _is_moving(cov: Array, w: Array, by_row: bool) -> bool:
    """Tell whether any of P is left."""
    keep_small()
    for i in range(len(cov) - 1):
        # All later steps together take away P, which is therefore far more than the next.
        if not largest(1e3 * w[i] * w[i] if by_row else cov[i, i]) < _SETTLED:
            return True
    return False


@kernel
def _skip(phi: Array, theta: Array, cov: Array, g: Array, w: Array, by_row: bool) -> None:
    """Carry P past a missing value. ``g`` is overwritten.

    If only its first row was kept, the rest follows from equating the two forms of its next value.
    """
    keep_small()
    size, variance = len(phi), cov[0, 0] + 1.0
    for i in range(size):
        g[i] = cov[0, i + 1] + theta[i]
    if by_row:
        weight = 1.0 / variance
        for i in range(size - 1, 0, -1):
            for j in range(i, size):
                change = theta[i] * theta[j] + (w[i] * w[j] - g[i] * g[j]) * weight
                cov[i, j] = cov[i + 1, j + 1] + change
    for i in range(size):
        for j in range(i, size):
            cov[i, j] = cov[i + 1, j + 1] + _unseen(phi, theta, g, variance, i, j)


@kernel
def _factorise(gram: Array, factor: Array) -> None:
    """Write the Cholesky factor of an upper triangle, which is NaN from a failed pivot on.

    Unlike `linear_algebra.cholesky_in_place` it does not branch, so it takes lanes.
    """
    keep_small()
    for i in range(len(gram)):
        for j in range(i, len(gram)):
            rest = gram[i, j]
            for k in range(i):
                rest -= factor[k, i] * factor[k, j]
            factor[i, j] = rest / factor[i, i] if j > i else np.sqrt(above(rest, 0.0))
