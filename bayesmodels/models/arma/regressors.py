"""The priors on the regressors' coefficients β, and their updates given the ARMA coefficients.

Filtering the columns and projecting the filtered constant out of them leaves an ordinary regression
for each set of ARMA coefficients. Here ``data`` is a batch of those regressions, in the user's
units. The Cholesky factor R of each has R′R = X′Σ⁻¹X − X′Σ⁻¹1 (1′Σ⁻¹1)⁻¹ 1′Σ⁻¹X.

Each prior wraps one of `linear.priors`, which scales and restricts it. What is added here is the
update for a batch of regressions that share their columns but differ in Σ.

References
----------
Zellner, A. (1986). On assessing prior distributions and Bayesian regression analysis with g-prior
distributions. In Bayesian Inference and Decision Techniques, 233-243.

Zellner, A. and Siow, A. (1980). Posterior odds ratios for selected regression hypotheses. In
Bayesian Statistics, 585-603.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from bayesmodels import priors
from bayesmodels.errors import InputError
from bayesmodels.models.linear.posterior import draw_from_update
from bayesmodels.models.linear.priors import NormalPrior, ZellnerPrior, read_prior
from bayesmodels.models.linear.updates import ConjugateUpdate, Update, log_scale_integral
from bayesmodels.numerics.arrays import Array, blocks
from bayesmodels.numerics.g_mixtures import BayesFactorTable, FixedG, InverseGammaG
from bayesmodels.numerics.jit import keep_small, kernel
from bayesmodels.numerics.lanes import WIDTH, as_lanes, pack, unpack
from bayesmodels.numerics.least_squares import LeastSquares, invert_triangular, log_determinant
from bayesmodels.numerics.logspace import draw_rows, log_sum
from bayesmodels.numerics.mixtures import standard_log_pdf

# The factory refuses residuals below 1e-7 of the series. This leaves room for whitening.
_MIN_UNEXPLAINED = 1e-20
# Regressions are updated so many at a time, as each has a lattice of some hundred nodes.
_BATCH = 512
# Added to an element, so that a rotation of two zeros is defined. Its square does not underflow.
_TINY = 1e-150
# A lattice in log g ends where its terms lie this far below their peak, in logs.
_LOG_TAIL_CUTOFF = 18.0
# Far beyond any g that data can ask for, and g² still does not overflow.
_MAX_LOG_G = 300.0
# With so many regressors, `WhitenedStudent`'s two parts are equally likely. With one, the second
# then has a tenth, and changes a Bayes factor by little unless the first conflicts with the data.
_EVEN_SIZE = 9


@dataclass(frozen=True, eq=False)
class RegressorPrior(ABC):
    """A prior on β that is symmetric about ``mean``, with 1/σ² on σ²."""

    linear_prior: ZellnerPrior | NormalPrior
    gram_chol: Array
    """The upper Cholesky factor of the X′X by which a g-prior is scaled."""

    @property
    def mean(self) -> Array:
        return self.linear_prior.mean

    @abstractmethod
    def log_evidence(self, data: LeastSquares) -> Array:
        """Integrate β and σ out of each regression."""

    @abstractmethod
    def draw(self, data: LeastSquares, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw β and σ once from each regression's posterior."""

    @abstractmethod
    def logp(self, data: LeastSquares, beta: Array, sigma: Array) -> Array:
        """Return the log density of β given σ, at one value of each for each regression."""

    def scale_prior(self, factor: float) -> Self:
        """Multiply the prior's scale."""
        return replace(self, linear_prior=self.linear_prior.scale_prior(factor))

    def restrict(self, offset: Array, basis: Array, free: Array) -> Self:
        """Return the prior of γ, the coefficients at positions ``free``: β = offset + basis γ."""
        smaller = self.linear_prior.restrict(offset, basis, free, self.gram_chol)
        gram_chol = np.linalg.qr(self.gram_chol @ basis, mode="r")
        return replace(self, linear_prior=smaller, gram_chol=gram_chol)


@dataclass(frozen=True, eq=False)
class WhitenedStudent(RegressorPrior):
    """N(0, g σ² (W′W)⁻¹) with g inverse gamma: Zellner and Siow (1980), on whitened columns.

    In one part W = R. R′R is the information about β, so the prior is worth about one
    observation whatever the ARMA coefficients. On the columns as given it would be far tighter near
    a unit root, and would let such a root stand in for a trend or a step.

    That part alone expects all k whitened effects to be of one size. A steep trend beside seasonal
    dummies is not, and its density ∝ ‖R β‖^−(k + 1) would pull the AR root to 1, which whitens the
    trend away. So in a second part W is ``gram_chol``, the R of errors that are nearly a random
    walk. This offers the same density at every value of the ARMA coefficients, so none is favoured.
    The pull grows with k, and so do the odds of the second part: they are k to 9.
    """

    linear_prior: ZellnerPrior
    walk: float | None = None
    """The probability of the second part, if it is not to follow from k."""

    @property
    def weights(self) -> Array:
        """The probabilities of the two parts."""
        size = len(self.gram_chol)
        walk = self.walk or size / (size + _EVEN_SIZE)
        return np.array([1 - walk, walk])

    @property
    def mixing(self) -> InverseGammaG:
        assert isinstance(self.linear_prior.mixing, InverseGammaG)
        return self.linear_prior.mixing

    @property
    def df(self) -> float:
        return 2 * self.mixing.shape

    @property
    def scale(self) -> float:
        """With g integrated out, W β / σ is a spherical Student of this scale."""
        return float(np.sqrt(self.mixing.rate / self.mixing.shape))

    def log_evidence(self, data: LeastSquares) -> Array:
        return np.concatenate([log_sum(self._parts(batch)[0]) for batch in _batches(data)])

    def draw(self, data: LeastSquares, rng: np.random.Generator) -> tuple[Array, Array]:
        draws = [self._draw(batch, rng) for batch in _batches(data)]
        beta, sigma = map(np.concatenate, zip(*draws, strict=True))
        return beta, sigma

    def _parts(self, data: LeastSquares) -> tuple[Array, Array, Array, Array]:
        """Return each part's weighted log evidence, and the second's F, tridiagonal form and g.

        Under the second part, R β has the covariance g σ² C, for C = F F′. That form is of C
        bordered by the effects over √RSS, which so are turned onto the first axis.
        """
        total = data.residual_squares + np.vecdot(data.effects, data.effects)
        table = _bayes_factors(self.mixing, data.rows, data.size)
        log_factor = table(np.array(data.size), data.residual_squares / total)
        whitened = log_scale_integral(data.rows, total) + log_factor
        cov_factor = data.root @ invert_triangular(self.gram_chol)
        bordered = np.zeros(data.factor.shape)
        bordered[:, 1:, 0] = data.effects / np.sqrt(data.residual_squares)[:, None]
        bordered[:, 1:, 1:] = cov_factor @ cov_factor.mT
        bands = _tridiagonal_form(bordered)
        lattice = self._lattice(data, whitened, log_determinant(cov_factor))
        walk = log_sum(_over_g(data, bands, lattice)[0])
        return np.column_stack([whitened, walk]) + np.log(self.weights), cov_factor, bands, lattice

    def _lattice(self, data: LeastSquares, whitened: Array, log_volume: Array) -> Array:
        """Return log g and its log weights, as far as either part adds to the evidence.

        At any g the evidence is at most g^(−k/2) / |F| times that of the residuals alone.
        """
        mixing = self.mixing
        excess = log_scale_integral(data.rows, data.residual_squares) - whitened
        excess = float(np.max(excess - np.minimum(log_volume, 0))) + _LOG_TAIL_CUTOFF
        lattice = np.array(mixing.lattice(data.size, data.rows, 2 * excess / data.size))
        is_needed = lattice[1] - data.size / 2 * lattice[0] > -excess
        return lattice[:, : np.flatnonzero(is_needed & (lattice[0] < _MAX_LOG_G))[-1] + 1]

    def _draw(self, data: LeastSquares, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the part, g, σ and β in turn. The lattice that integrates g serves to draw it."""
        log_parts, cov_factor, bands, lattice = self._parts(data)
        is_first, identity = draw_rows(log_parts, rng) == 0, np.eye(data.size)
        cov_factor[is_first], bands[is_first, :, 0], bands[is_first, 1:, 1] = identity, 1.0, 0.0
        log_terms, squares = _over_g(data, bands, lattice)
        chosen = draw_rows(log_terms, rng)
        squares = squares[np.arange(len(chosen)), chosen]
        sigma = np.sqrt(squares / rng.chisquare(data.rows, len(squares)))
        # A draw of R β from its prior and one of the noise are corrected by the effects seen.
        cov_factor *= np.exp(lattice[0, chosen] / 2)[:, None, None]
        z, noise = sigma[:, None] * rng.standard_normal((2, *data.effects.shape))
        gaps = data.effects - noise - np.matvec(cov_factor, z)
        rest = np.linalg.solve(identity + cov_factor @ cov_factor.mT, gaps[..., None])
        return np.linalg.solve(data.root, (data.effects - noise)[..., None] - rest)[..., 0], sigma

    def logp(self, data: LeastSquares, beta: Array, sigma: Array) -> Array:
        size = data.size
        scale = self.scale * sigma
        parts = []
        for chol in data.root, self.gram_chol:
            z = np.matvec(chol, beta) / scale[:, None]
            parts.append(log_determinant(chol) + standard_log_pdf(np.vecdot(z, z), self.df, size))
        mixed = np.logaddexp(*(np.array(parts) + np.log(self.weights)[:, None]))
        return mixed - size * np.log(scale)

    def restrict(self, offset: Array, basis: Array, free: Array) -> Self:
        """Stay centred at 0: the nearest centre would depend on the ARMA coefficients."""
        smaller = super().restrict(offset, basis, free)
        return replace(smaller, linear_prior=self.linear_prior.subsets(free))


def _over_g(data: LeastSquares, bands: Array, lattice: Array) -> tuple[Array, Array]:
    """Return the terms whose sum over a lattice of g is each evidence, and their sums of squares.

    Given g, the evidence is that of no regressors with the sum of squares RSS + e′ (I + g C)⁻¹ e,
    for the effects e, times |I + g C|^(−1/2). Eliminating C from its last row up gives both.
    """
    g, log_terms = np.exp(lattice[0]), lattice[1]
    fill = np.zeros((len(bands), 1))
    for diagonal, beside in bands.transpose(1, 2, 0)[::-1, :, :, None]:
        pivot = 1 + g * np.maximum(diagonal - g * fill, 0)  # Only rounding makes that negative.
        fill = beside**2 / pivot
        log_terms = log_terms - np.log(pivot) / 2
    squares = data.residual_squares[:, None] * (1 + fill)
    return log_terms + log_scale_integral(data.rows, squares), squares


def _tridiagonal_form(matrices: Array) -> Array:
    """Turn symmetric matrices, about their first axis, until they have only three diagonals.

    Their first rows are not read. Return, for each later row, its diagonal element and the one to
    its left. This is the first step of finding eigenvalues, and takes a small part of the time.
    """
    count, size, _ = matrices.shape
    packed = pack(matrices.reshape(count, -1)).reshape(-1, size, size, WIDTH)
    _rotate(packed)
    rows = np.arange(1, size)[:, None]
    return unpack(packed[:, rows, rows - np.arange(2)], count)


@kernel
def _rotate(packed: Array) -> None:
    """Clear each column below its subdiagonal, by Givens's rotations, which need no branch."""
    keep_small()
    for group in range(len(packed)):
        a = as_lanes(packed)[group]
        for p in range(1, len(a)):
            for q in range(p + 1, len(a)):
                x, y = a[p, p - 1] + _TINY, a[q, p - 1]
                a[p, p - 1] = length = np.sqrt(x * x + y * y)
                cos, sin = x / length, y / length
                for j in range(p, len(a)):
                    a[p, j], a[q, j] = cos * a[p, j] + sin * a[q, j], cos * a[q, j] - sin * a[p, j]
                for j in range(p, len(a)):
                    a[j, p], a[j, q] = cos * a[j, p] + sin * a[j, q], cos * a[j, q] - sin * a[j, p]


class NormalRegressorPrior(RegressorPrior):
    """A normal prior that does not depend on the ARMA coefficients."""

    @abstractmethod
    def update(self, data: LeastSquares) -> Update:
        """Condition on each regression."""

    def log_evidence(self, data: LeastSquares) -> Array:
        return np.concatenate([self.update(batch).log_evidence for batch in _batches(data)])

    def draw(self, data: LeastSquares, rng: np.random.Generator) -> tuple[Array, Array]:
        draws = [
            draw_from_update(self.update(batch), np.arange(len(batch.factor)), rng)
            for batch in _batches(data)
        ]
        beta, sigma, _ = map(np.concatenate, zip(*draws, strict=True))
        return beta, sigma


@dataclass(frozen=True, eq=False)
class Zellner(NormalRegressorPrior):
    """Zellner's (1986) N(mean, g σ² (X′X)⁻¹), with g fixed and X the columns as given."""

    linear_prior: ZellnerPrior

    @property
    def precision_chol(self) -> Array:
        assert isinstance(self.linear_prior.mixing, FixedG)
        return self.gram_chol / np.sqrt(self.linear_prior.mixing.g)

    def update(self, data: LeastSquares) -> Update:
        # In u = precision_chol (β − mean) the prior is N(0, σ² I), so this is a ridge regression.
        cov_factor = invert_triangular(self.precision_chol)
        factor = data.factor.copy()
        factor[:, :-1, :-1] = data.root @ cov_factor
        factor[:, :-1, -1] -= data.root @ self.mean
        penalty = np.broadcast_to(np.eye(data.size, data.size + 1), factor[:, :-1].shape)
        factor = np.linalg.qr(np.hstack([factor, penalty]), mode="r")
        ridge = LeastSquares(factor * np.sign(np.linalg.diagonal(factor))[..., None], data.rows)
        log_evidence = log_scale_integral(data.rows, ridge.residual_squares)
        return ConjugateUpdate(
            offset=np.broadcast_to(self.mean, ridge.effects.shape),
            basis=cov_factor @ invert_triangular(ridge.root),
            log_constant=log_evidence - log_determinant(ridge.root),
            df=data.rows,
            mean=ridge.effects,
            variance=np.ones_like(ridge.effects),
            squares=ridge.residual_squares,
        )

    def logp(self, data: LeastSquares, beta: Array, sigma: Array) -> Array:
        return _normal_logp(beta - self.mean, self.precision_chol, sigma)


@dataclass(frozen=True, eq=False)
class IndependentNormal(NormalRegressorPrior):
    """Independent N(mean, sd²), whatever σ, which is then integrated out by quadrature."""

    linear_prior: NormalPrior

    @property
    def precision_chol(self) -> Array:
        return np.diag(1 / np.abs(np.diag(self.linear_prior.cov_factor)))

    def update(self, data: LeastSquares) -> Update:
        return self.linear_prior.update(data)

    def logp(self, data: LeastSquares, beta: Array, sigma: Array) -> Array:
        return _normal_logp(beta - self.mean, self.precision_chol, np.ones_like(sigma))


def read_regressor_prior(
    prior: object,
    walk: float | None,
    columns: Sequence[str],
    gram_chol: Array,
    walk_chol: Array,
    rows: int,
) -> RegressorPrior:
    """Turn a user's prior into numbers.

    ``gram_chol`` is the Cholesky factor of X′X on the columns as given, and ``walk_chol`` that of
    X′Σ⁻¹X for errors that are nearly a random walk. ``walk`` is as in `WhitenedStudent`.
    """
    if getattr(prior, "intercept", "flat") != "flat":
        raise InputError(
            f"The prior on mu is always flat, so {prior!r} cannot cover it. Drop intercept=."
        )
    is_served = isinstance(prior, priors.ZellnerSiow | priors.GPrior | priors.Normal)
    match read_prior(prior, columns, 0, rows) if is_served else None:
        case ((ZellnerPrior(mixing=InverseGammaG()) as student), _):
            return WhitenedStudent(student, walk_chol, walk)
        case ((ZellnerPrior(mixing=FixedG()) as fixed), _):
            return Zellner(fixed, gram_chol)
        case ((NormalPrior() as normal), _):
            return IndependentNormal(normal, gram_chol)
    raise InputError(
        f"{prior!r:.80} is not a prior for the regressors of a series. Use ZellnerSiow(), "
        "GPrior() or Normal(mean, sd)."
    )


def _normal_logp(deviations: Array, precision_chol: Array, scale: Array) -> Array:
    z = deviations @ precision_chol.T / scale[:, None]
    log_normaliser = len(precision_chol) * np.log(np.sqrt(2 * np.pi) * scale)
    return log_determinant(precision_chol) - log_normaliser - np.vecdot(z, z) / 2


def _batches(data: LeastSquares) -> list[LeastSquares]:
    return [replace(data, factor=data.factor[part]) for part in blocks(len(data.factor), 1, _BATCH)]


@lru_cache(maxsize=32)
def _bayes_factors(mixing: InverseGammaG, df: int, columns: int) -> BayesFactorTable:
    """Every order of a search, and every series of one length, shares a table."""
    return BayesFactorTable(mixing, df, columns, _MIN_UNEXPLAINED, min_columns=columns)
