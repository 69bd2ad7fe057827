"""The correlations of all pairs of a table's columns, integrated together.

Each posterior is tabulated by the trapezoid rule in t. The nodes of a rule that has converged also
give the distribution function, as the integral of their sinc interpolant.
"""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
import pandas as pd
from scipy import special

from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import by_order, complete_rows, holds_numbers, numbers, warn_of_total
from bayesmodels.inputs.frames import (
    as_frame,
    blank_rows,
    require_text,
    tidy_column,
    without_blank_text,
)
from bayesmodels.inputs.options import choice, interval_ends, suggestion
from bayesmodels.models.correlation.coefficients import (
    MIN_PAIRS,
    Coefficient,
    EstimatedKendall,
    Pearson,
    RhoPrior,
)
from bayesmodels.models.correlation.model import DEFAULT_PRIOR, read_method
from bayesmodels.models.correlation.pairs import (
    PERFECT,
    control_basis,
    kendall,
    residual_columns,
    unit_columns,
)
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.intervals import Interval
from bayesmodels.numerics.logspace import log_sum, normalised
from bayesmodels.numerics.quadrature import peak_rule
from bayesmodels.priors import Beta

MAX_COLUMNS = 2000
"""Two million pairs, which take about a minute."""
_SIDES = {"both": 0, "positive": 1, "negative": -1}
# The pairs that are integrated at once, whose nodes then fit in the processor's cache.
_BLOCK_PAIRS = 500
# A posterior's log falls by this much from its peak to the ends of its rule.
_DEPTH = 26.0
# One side is integrated in log |t|, from here up. No n is large enough to put mass any lower.
_LEAST_LOG = -60.0


def correlations(
    data: pd.DataFrame,
    *,
    method: str = "pearson",
    given: str | Sequence[str] | None = None,
    side: str = "both",
    prior: Beta | None = None,
    estimation_prior: Beta | None = None,
    prob: float = 0.95,
    correct_ties: bool | None = None,
    variance: str = "estimated",
    missing: str = "raise",
) -> pd.DataFrame:
    """Estimate and test the correlation of every pair of a table's numeric columns.

    Parameters
    ----------
    data : pandas.DataFrame
        Text, dates, factors and empty columns are passed over, but for Kendall's an ordered
        Categorical counts.
    method, prior, estimation_prior, correct_ties, variance
        As for `correlation`.
    given : str or sequence of str, optional
        The columns to control for.
    side : {"both", "positive", "negative"}
        The hypothesis that ``log_bf`` sets against no correlation. It changes no estimate.
    prob : float
        The probability of the equal-tailed interval.
    missing : {"raise", "drop"}
        With ``"drop"``, each pair uses the rows in which it and the controls are complete.

    Returns
    -------
    pandas.DataFrame
        By ``x`` and ``y``: the rows used (``n``), the sample correlation ``r``, the posterior
        ``mean``, ``sd``, ``lower`` and ``upper``, and ``log_bf`` in favour of a correlation.
        If some pair has no posterior, a column ``note`` says why.

    Examples
    --------
    >>> bm.correlations(bm.datasets.load("mtcars")[["hp", "drat", "qsec"]]).round(2)
                n     r  mean    sd  lower  upper  log_bf
    x    y
    hp   drat  32 -0.45 -0.41  0.14  -0.66  -0.10    1.66
         qsec  32 -0.71 -0.67  0.10  -0.83  -0.44    8.30
    drat qsec  32  0.09  0.08  0.17  -0.26   0.41   -1.40
    """
    names = [] if given is None else [given] if np.ndim(given) == 0 else list(given)
    kind = read_method(method, bool(names), correct_ties, variance)
    chosen = kind.prior_kind.of(DEFAULT_PRIOR if prior is None else prior)
    estimation_prior = prior if estimation_prior is None else estimation_prior
    own = None if estimation_prior is None else kind.prior_kind.of(estimation_prior)
    sign, quantiles = _SIDES[choice(side, "side", tuple(_SIDES))], interval_ends(prob)
    is_ordinal = kind is not Pearson
    labels, values, controls = _read_table(data, list(map(str, names)), is_ordinal, missing)

    first, second = np.triu_indices(len(labels), 1)
    if is_ordinal:
        rows, estimated = _kendall_pairs(values, first, second, correct_ties)
        tested: Coefficient = estimated.under_independence
    else:
        rows, tested = _pearson_pairs(values, first, second, controls)
    coefficients = estimated if kind is EstimatedKendall else tested
    r = coefficients.value
    shapes = np.broadcast_to(coefficients.estimation_shape, r.shape)
    is_perfect = (np.abs(r) >= PERFECT) & (kind is Pearson)
    usable = np.flatnonzero(np.isfinite(r) & ~is_perfect)
    # A block takes as many nodes as its hardest pair needs, and like sizes need like numbers.
    usable = usable[np.argsort(rows[usable], kind="stable")]
    results = np.full((len(r), 5), np.nan)
    for block in blocks(len(usable), 1, _BLOCK_PAIRS):
        places = usable[block]
        results[places] = _summarise(_select(tested, places), chosen, quantiles, sign)
        if coefficients is tested and estimation_prior is prior:
            # One model serves for both, unless a pair's default prior yields.
            places = places[(shapes[places] < 1) & (prior is None)]
        if len(places):
            lighter = own or kind.prior_kind(shapes[places, None], shapes[places, None])
            estimates = _summarise(_select(coefficients, places), lighter, quantiles, 0)
            results[places, :-1] = estimates[:, :-1]

    index = pd.MultiIndex([labels, labels], [first, second], names=["x", "y"])
    table = pd.DataFrame(results, index, ["mean", "sd", "lower", "upper", "log_bf"])
    table.insert(0, "r", r)
    table.insert(0, "n", rows)
    if len(usable) < len(r):
        reasons = [coefficients.n < MIN_PAIRS, np.isnan(r), is_perfect]
        notes = ["too few rows", "a column does not vary", "the points lie exactly on a line"]
        table["note"] = np.select(reasons, notes, "")
    return table


def _read_table(
    data: pd.DataFrame, given: list[str], is_ordinal: bool, missing: str
) -> tuple[list[str], Array, pd.DataFrame | None]:
    """Return the names and values of the columns to correlate, and the complete controls."""
    frame = as_frame(data)
    for name in given:
        if name not in frame.columns:
            raise InputError(
                f"given={name!r:.60} is not a column. {suggestion(name, frame.columns)}"
            )
    if (is_blank := blank_rows(frame)).any():
        frame = frame[~is_blank]
    columns = {}
    for name, column in frame.drop(columns=given).items():
        column = by_order(column) if is_ordinal else column
        if isinstance(column.dtype, pd.CategoricalDtype):
            is_ranked = is_ordinal and column.dtype.ordered
            column = column.astype(float) if is_ranked else column
        elif holds_numbers(column := without_blank_text(column)):
            column = numbers(column, f"Column {name!r}")
        elif pd.api.types.is_string_dtype(column.dropna()):
            require_text(column, f"Column {name!r}")
        if column.dtype == float and column.notna().any():
            columns[name] = column
    if not 2 <= len(columns) <= MAX_COLUMNS:
        raise InputError(
            f"correlations needs from 2 to {MAX_COLUMNS:,} numeric columns besides any controls, "
            f"but data has {len(columns):,}."
        )
    values = np.column_stack([column.to_numpy() for column in columns.values()])
    for name, column in zip(columns, values.T, strict=True):
        warn_of_total(column, f"column {name!r}")
    if choice(missing, "missing", ("raise", "drop")) == "raise" and np.isnan(values).any():
        complete_rows({f"Column {name!r}": each for name, each in columns.items()}, missing)
    if not given:
        return list(columns), values, None
    controls = pd.DataFrame({name: tidy_column(frame[name], as_factor=False) for name in given})
    complete = complete_rows({f"Column {name!r}": each for name, each in controls.items()}, missing)
    return list(columns), values[complete], controls[complete]


def _pearson_pairs(
    values: Array, first: Array, second: Array, controls: pd.DataFrame | None
) -> tuple[Array, Coefficient]:
    """Return each pair's rows and r. Columns that have the same gaps are multiplied together."""
    is_present = ~np.isnan(values)
    patterns: dict[bytes, list[int]] = {}
    for j, column in enumerate(is_present.T):
        patterns.setdefault(column.tobytes(), []).append(j)
    groups = list(patterns.values())
    r, rows, used = np.full((3, values.shape[1], values.shape[1]), np.nan)
    for i, left in enumerate(groups):
        for right in groups[i:]:
            kept = is_present[:, left[0]] & is_present[:, right[0]]
            count = kept.sum()
            basis = control_basis(controls[kept]) if controls is not None and count else None
            spent = 0 if basis is None else basis.shape[1]
            products = np.full((len(left), len(right)), np.nan)
            if count - spent >= MIN_PAIRS:
                parts = (values[np.ix_(kept, columns)] for columns in (left, right))
                a, b = (
                    unit_columns(p) if basis is None else residual_columns(p, basis) for p in parts
                )
                varies = np.outer(a.any(axis=0), b.any(axis=0))
                products[varies] = np.clip(a.T @ b, -1, 1)[varies]
            for cells, found in (np.ix_(left, right), products), (np.ix_(right, left), products.T):
                r[cells], rows[cells], used[cells] = found, count, count - spent
    return rows[first, second].astype(int), Pearson(r[first, second], used[first, second])


def _kendall_pairs(
    values: Array, first: Array, second: Array, correct_ties: bool | None
) -> tuple[Array, EstimatedKendall]:
    """Return each pair's rows and tau-b."""
    tau, rows, inflation, excess = np.full((4, len(first)), np.nan)
    for k, pair in enumerate(zip(first, second, strict=True)):
        both = values[:, pair]
        x, y = both[~np.isnan(both).any(axis=1)].T
        rows[k] = len(x)
        if len(x) >= MIN_PAIRS and np.ptp(x) and np.ptp(y):
            found = kendall(x, y, correct_ties)
            tau[k], inflation[k], excess[k] = found.value, found.inflation, found.excess
    return rows.astype(int), EstimatedKendall(tau, rows, inflation, excess)


def _select(coefficients: Coefficient, positions: Array) -> Coefficient:
    """Take some pairs, as columns."""
    names = (each.name for each in fields(coefficients))
    return replace(coefficients, **{k: getattr(coefficients, k)[positions, None] for k in names})


def _summarise(coefficients: Coefficient, prior: RhoPrior, quantiles: Array, sign: int) -> Array:
    """Return a row for each pair: the mean, sd and quantiles, and the log Bayes factor."""
    # Beyond the sample value and the prior's centre, the log density falls at least at this rate.
    rate = np.minimum(prior.a, prior.b) + (0.5 if isinstance(coefficients, Pearson) else 0.0)
    observed = 2 * np.arctanh(np.clip(np.abs(coefficients.value), 0, PERFECT))
    reach = (observed + abs(np.log(prior.a / prior.b)) + 4 + _DEPTH / rate)[:, 0]

    def log_f(t: Array) -> Array:
        return prior.log_pdf_of_t(t) + coefficients.log_kernel(t)

    rule = peak_rule(log_f, -reach, reach, _DEPTH)
    log_terms = rule.log_terms + coefficients.log_factor(rule.nodes)
    weights, effects = normalised(log_terms), np.tanh(rule.nodes / 2)
    mean = np.sum(weights * effects, axis=1)
    sd = np.sqrt(np.sum(weights * (effects - mean[:, None]) ** 2, axis=1))
    ends = np.tanh(_quantiles(rule.nodes, weights, quantiles) / 2)
    if sign:
        half = peak_rule(lambda s: log_f(sign * np.exp(s)) + s, _LEAST_LOG, np.log(reach), _DEPTH)
        log_terms = half.log_terms + coefficients.log_factor(sign * np.exp(half.nodes))
        log_terms -= prior.distribution.log_mass(Interval(0.0, 1.0).mapped(sign))
    return np.column_stack([mean, sd, ends, log_sum(log_terms)])


def _quantiles(nodes: Array, weights: Array, quantiles: Array) -> Array:
    """Invert each row's distribution function, which is nearly straight on the probit scale."""
    places = np.arange(nodes.shape[1])
    offsets = np.arange(1 - len(places), len(places))
    integrals = 0.5 + special.sici(np.pi * offsets)[0] / np.pi
    cumulative = weights @ integrals[places - places[:, None] + places[-1]]
    above = np.sum(cumulative[:, None] < quantiles[:, None], axis=2).clip(1, places[-1])
    rows = np.arange(len(nodes))[:, None]
    ends = np.stack([above - 1, above])
    z = special.ndtri(np.clip(cumulative[rows, ends], 1e-300, 1 - 1e-16))
    # Hermite's cubic from the probit to the place, with the slopes that the density gives.
    width = z[1] - z[0]
    slopes = width * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / weights[rows, ends]
    s = (special.ndtri(quantiles) - z[0]) / width
    share = s * s * (3 - 2 * s) + s * (1 - s) * (slopes[0] * (1 - s) - slopes[1] * s)
    return nodes[rows, above - 1] + share * (nodes[:, 1:2] - nodes[:, :1])
