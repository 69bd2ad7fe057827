"""Compiled log densities of the families beyond the four standard ones.

Each overwrites an array of the shape (models, rows), and its inner loop has no branch, so that the
compiler vectorises it. A family has kernels of its own, so that a first fit compiles little.
"""

import math

import numpy as np
from scipy import special

from bayesmodels.models.glm.kernels import STIRLING_CONSTANT, stirling_remainder
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.jit import exp, inlined, kernel, log, log1p_unit

_TAIL_CENTRE = 5.3
"""The k of t = (x − k)/(x + k), near which a polynomial in t follows the normal tail best."""
_TAIL_DEGREE = 19
"""Enough for a relative error of 10⁻¹⁴."""
_MAX_SERIES = 0.01
"""Below this, six terms of 1 − e^(−x) are exact to rounding; above it, two digits are lost."""


def _tail_polynomial() -> tuple[float, ...]:
    """Interpolate (1 + x) Φ(−x) exp(x²/2) in t, as Shepherd and Laframboise (1981) do erfc."""

    def scaled(t: Array) -> Array:
        x = _TAIL_CENTRE * (1 + t) / (1 - t)
        return (1 + x) * special.erfcx(x / math.sqrt(2)) / 2

    nodes = np.polynomial.chebyshev.chebpts1(_TAIL_DEGREE + 1)
    series = np.polynomial.chebyshev.chebfit(nodes, scaled(nodes), _TAIL_DEGREE)
    return tuple(np.polynomial.chebyshev.cheb2poly(series)[::-1].tolist())


_TAIL = _tail_polynomial()


@inlined
def _scaled_tail(x: float) -> float:
    """Return Φ(−x) exp(x²/2), for x ≥ 0."""
    t = (x - _TAIL_CENTRE) / (x + _TAIL_CENTRE)
    square, odd, even = t * t, 0.0, 0.0
    for k in range((_TAIL_DEGREE + 1) // 2):
        odd = odd * square + _TAIL[2 * k]
        even = even * square + _TAIL[2 * k + 1]
    return (odd * t + even) / (1 + x)


@inlined
def _softplus(x: float) -> float:
    return (x if x > 0 else 0.0) + log1p_unit(exp(-abs(x)))


@kernel
def student(eta: Array, y: Array, sigma: Array, nu: Array, log_peak: Array) -> None:
    """Student's t, whose density at its centre is exp(``log_peak``)."""
    for m in range(len(eta)):
        line, peak, power = eta[m], log_peak[m], (nu[m] + 1) / 2
        unit = 1 / (sigma[m] * math.sqrt(nu[m]))
        for i in range(len(y)):
            z = (y[i] - line[i]) * unit
            line[i] = peak - power * log(1 + z * z)


@kernel
def gamma(log_mean: Array, log_y: Array, shape: Array) -> None:
    """The gamma distribution, without the factor 1/y."""
    for m in range(len(log_mean)):
        line, k = log_mean[m], shape[m]
        # k log k − k − log Γ(k), arranged so that nothing cancels however large k is.
        peak = math.log(k + 8) / 2 - k * math.log1p(8 / k) - stirling_remainder(k)[0]
        peak -= STIRLING_CONSTANT
        for i in range(len(log_y)):
            gap = log_y[i] - line[i]
            line[i] = peak + k * (gap + 1 - exp(gap))


@inlined
def _shares(logit: float) -> tuple[float, float]:
    """Return the probability that has a logit, and one minus it."""
    odds = exp(-abs(logit))
    larger = 1 / (1 + odds)
    return (larger if logit > 0 else odds * larger), (odds * larger if logit > 0 else larger)


@inlined
def _beta_side(shape: float, phi: float, log_y: float) -> float:
    """Return shape · log y − log Γ(shape), less parts that cancel against log Γ(φ)."""
    log_share = log((shape + 8) / (phi + 8))
    return shape * (log_y - log_share) + log_share / 2 - stirling_remainder(shape)[0]


@kernel
def beta(eta: Array, log_y: Array, log_rest: Array, precision: Array) -> None:
    """The beta distribution under the logit link, without the factor 1/(y (1 − y))."""
    for m in range(len(eta)):
        line, phi = eta[m], precision[m]
        peak = math.log(phi + 8) / 2 + stirling_remainder(phi)[0] - STIRLING_CONSTANT
        for i in range(len(log_y)):
            mean, rest = _shares(line[i])
            sides = _beta_side(mean * phi, phi, log_y[i]) + _beta_side(rest * phi, phi, log_rest[i])
            line[i] = peak + sides


@inlined
def _digammas(x: float) -> tuple[float, float]:
    """Return ψ(x) and ψ′(x)."""
    u, squares = 1 / (x + 8), 0.0
    for k in range(8):
        squares += 1 / (x + k) ** 2
    v = u * u
    tail = u + v / 2 + u * v * (1 / 6 - v * (1 / 30 - v * (1 / 42 - v * (1 / 30 - v * 5 / 66))))
    return stirling_remainder(x)[1] + log(x + 8), squares + tail


@kernel
def beta_terms(eta: Array, log_y: Array, log_rest: Array, precision: Array) -> Array:
    """Return the gradient, curvature and information in η, and the gradient in φ."""
    out = np.empty((4, *eta.shape))
    for m in range(len(eta)):
        gradient, curvature, information, in_phi = out[0, m], out[1, m], out[2, m], out[3, m]
        line, phi = eta[m], precision[m]
        of_total = _digammas(phi)[0]
        for i in range(len(log_y)):
            mean, rest = _shares(line[i])
            first, first_slope = _digammas(mean * phi)
            second, second_slope = _digammas(rest * phi)
            up, down, rate = log_y[i] - first, log_rest[i] - second, phi * mean * rest
            gradient[i] = rate * (up - down)
            information[i] = rate * rate * (first_slope + second_slope)
            curvature[i] = information[i] - gradient[i] * (rest - mean)
            in_phi[i] = mean * up + rest * down + of_total
    return out


@kernel
def ordered_logit(eta: Array, codes: Array, edges: Array, log_widths: Array) -> None:
    """log(F(b) − F(a)) = log F(b) + log F(−a) + log(1 − exp(a − b)), of which the last is given.

    a and b are the ``edges`` of the row's category, less η.
    """
    lower, upper, widths = np.empty(len(codes)), np.empty(len(codes)), np.empty(len(codes))
    for m in range(len(eta)):
        line, own_edges, own_widths = eta[m], edges[m], log_widths[m]
        for i in range(len(codes)):
            code = codes[i]
            lower[i], upper[i], widths[i] = own_edges[code], own_edges[code + 1], own_widths[code]
        for i in range(len(codes)):
            a, b = lower[i] - line[i], upper[i] - line[i]
            linear = (b if b < 0 else 0.0) - (a if a > 0 else 0.0)
            line[i] = widths[i] + linear - log((1 + exp(-abs(a))) * (1 + exp(-abs(b))))


@kernel
def ordered_probit(eta: Array, codes: Array, edges: Array) -> None:
    """log(Φ(b) − Φ(a)), with a and b as in `ordered_logit`, and accurate in either tail."""
    lower, upper = np.empty(len(codes)), np.empty(len(codes))
    for m in range(len(eta)):
        line, own_edges = eta[m], edges[m]
        for i in range(len(codes)):
            lower[i], upper[i] = own_edges[codes[i]], own_edges[codes[i] + 1]
        for i in range(len(codes)):
            a, b = lower[i] - line[i], upper[i] - line[i]
            # By symmetry, the interval may be taken to lie mostly below 0.
            far, near = (b, -a) if a + b > 0 else (-a, b)
            shift = near * near / 2 if near < 0 else 0.0
            tail = _scaled_tail(abs(near)) * exp(shift - near * near / 2)
            mass = (tail if near < 0 else 1 - tail) - _scaled_tail(far) * exp(shift - far * far / 2)
            line[i] = log(mass) - shift if mass > 0 else -np.inf


@kernel
def ordered_logit_terms(
    eta: Array, codes: Array, edges: Array, repeats: Array
) -> tuple[Array, Array, Array]:
    """Return the gradient and curvature in η, and the gradient in the edges over all the rows."""
    gradient, curvature, in_edges = np.empty_like(eta), np.empty_like(eta), np.zeros_like(edges)
    of_widths = np.empty(edges.shape[1] - 1)
    for m in range(len(eta)):
        for k in range(len(of_widths)):
            of_widths[k] = 1 / math.expm1(edges[m, k + 1] - edges[m, k])
        for i in range(len(codes)):
            k = codes[i]
            below, from_lower = _shares(edges[m, k] - eta[m, i])
            to_upper, above = _shares(edges[m, k + 1] - eta[m, i])
            gradient[m, i] = below - above
            curvature[m, i] = below * from_lower + to_upper * above
            in_edges[m, k] -= repeats[i] * (below + of_widths[k])
            in_edges[m, k + 1] += repeats[i] * (above + of_widths[k])
    return gradient, curvature, in_edges


@kernel
def ordered_probit_terms(
    eta: Array, codes: Array, edges: Array, repeats: Array, value: Array
) -> tuple[Array, Array, Array]:
    """Do as `ordered_logit_terms` does, given the ``value`` that `ordered_probit` gave."""
    gradient, curvature, in_edges = np.empty_like(eta), np.empty_like(eta), np.zeros_like(edges)
    for m in range(len(eta)):
        for i in range(len(codes)):
            k, log_scale = codes[i], value[m, i] + math.log(2 * math.pi) / 2
            a, b = edges[m, k] - eta[m, i], edges[m, k + 1] - eta[m, i]
            at_lower, at_upper = exp(-a * a / 2 - log_scale), exp(-b * b / 2 - log_scale)
            gradient[m, i] = at_lower - at_upper
            curvature[m, i] = max(gradient[m, i] ** 2 + b * at_upper - a * at_lower, 0.0)
            in_edges[m, k] -= repeats[i] * at_lower
            in_edges[m, k + 1] += repeats[i] * at_upper
    return gradient, curvature, in_edges


@inlined
def _inflated(count: float, y: float, logit: float) -> float:
    """Return the log of the zero-inflated probability over 1 − π, given log p(y)."""
    either = logit + _softplus(count - logit)
    return count if y > 0 else either


@kernel
def inflate(logs: Array, y: Array, logits: Array) -> None:
    """Turn log p(y) into the zero-inflated log probability. ``logits`` may have one column."""
    for m in range(len(logs)):
        line, own = logs[m], logits[m]
        if len(own) == 1:
            logit = own[0]
            total = _softplus(logit)
            for i in range(len(y)):
                line[i] = _inflated(line[i], y[i], logit) - total
        else:
            for i in range(len(y)):
                line[i] = _inflated(line[i], y[i], own[i]) - _softplus(own[i])


@kernel
def inflate_terms(terms: Array, y: Array, logits: Array) -> Array:
    """Do as `inflate` does to all of `kernels.row_terms`; return the gradient in the logits."""
    in_logit = np.empty(terms.shape[1:])
    for m in range(len(logits)):
        value, gradient, curvature = terms[0, m], terms[1, m], terms[2, m]
        weight, in_alpha = terms[3, m], terms[4, m]
        for i in range(len(y)):
            logit = logits[m, min(i, logits.shape[1] - 1)]
            # The chances, given the count, that it is an extra zero and that it is not.
            extra, counted = (0.0, 1.0) if y[i] > 0 else _shares(logit - value[i])
            value[i] = _inflated(value[i], y[i], logit) - _softplus(logit)
            in_logit[m, i] = extra - _shares(logit)[0]
            if counted > 0:
                curvature[i] = counted * (curvature[i] - extra * gradient[i] ** 2)
                gradient[i] *= counted
                weight[i] *= counted
                in_alpha[i] *= counted
            else:
                gradient[i] = curvature[i] = weight[i] = in_alpha[i] = 0.0
    return in_logit


@inlined
def _log_positive(x: float) -> float:
    """Return log(1 − e^(−x)), by a series where the difference would lose its digits."""
    series = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4 * (1 - x / 5 * (1 - x / 6)))))
    return log(series if x < _MAX_SERIES else 1 - exp(-x))


@kernel
def hurdle(logs: Array, eta: Array, y: Array, size: Array, logits: Array, alpha: Array) -> None:
    """Turn log p(y) into a hurdle's log probability. ``alpha`` has no column for Poisson counts.

    See `inflate`. Rows of size 0 get 0.
    """
    depths, of_zero, of_count = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    for m in range(len(logs)):
        line, own_eta, own = logs[m], eta[m], logits[m]
        # The depth is −log p(0).
        for i in range(len(y)):
            depths[i] = size[i] * exp(own_eta[i])
        if alpha.shape[1]:
            shape = alpha[m, 0]
            for i in range(len(y)):
                ratio = depths[i] / shape
                depths[i] = shape * (log1p_unit(ratio) if ratio < 1 else log(1 + ratio))
        if len(own) == 1:
            logit = own[0]
            total = _softplus(logit)
            for i in range(len(y)):
                of_zero[i], of_count[i] = logit - total, -total
        else:
            for i in range(len(y)):
                total = _softplus(own[i])
                of_zero[i], of_count[i] = own[i] - total, -total
        for i in range(len(y)):
            counted = line[i] - _log_positive(depths[i]) + of_count[i]
            value = counted if y[i] > 0 else of_zero[i]
            line[i] = value if size[i] > 0 else 0.0
