"""Priors on the coefficients of a linear predictor: how they are read, scaled and restricted.

`ZellnerPrior` is the g-prior β | σ, g ~ N(mean, g σ² (X′X)⁻¹) of Zellner (1986), where g is fixed
or has a prior of its own (Zellner and Siow 1980; Liang, Paulo, Molina, Clyde and Berger 2008).
`NormalPrior` has a covariance that does not depend on X.

Equalities on β are solved as β = offset + basis · γ, where γ holds the coefficients left free. The
smaller model gets the same kind of prior on γ: a g-prior is built anew on the columns X · basis,
and a normal prior keeps its marginal.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from scipy.linalg import lapack

from bayesmodels import priors
from bayesmodels.errors import InputError
from bayesmodels.inputs.terms import Term
from bayesmodels.models.linear.coefficients import by_column, nearest_centre
from bayesmodels.models.linear.updates import (
    ConjugateUpdate,
    IndependentUpdate,
    Update,
    ZellnerUpdate,
    log_scale_integral,
)
from bayesmodels.numerics.g_mixtures import FixedG, HarmonicG, HyperGDensity, InverseGammaG, Mixing
from bayesmodels.numerics.least_squares import (
    DEPENDENT,
    LeastSquares,
    invert_triangular,
    log_determinant,
)


class LinearPrior(ABC):
    """A prior on coefficients and σ. Array fields may have a leading axis of models."""

    mean: np.ndarray

    @abstractmethod
    def update(self, data: LeastSquares) -> Update:
        """Condition on a batch of least-squares problems."""

    @abstractmethod
    def subsets(self, columns: np.ndarray) -> Self:
        """Return the priors of the models that keep the columns in each row."""

    @abstractmethod
    def restrict(
        self,
        offset: np.ndarray,
        basis: np.ndarray,
        free: np.ndarray,
        gram_chol: np.ndarray,
        terms: Sequence[Term] = (),
    ) -> Self:
        """Return the prior of the smaller model in which β = offset + basis · γ.

        Parameters
        ----------
        offset, basis : numpy.ndarray
            The solution of some equalities, as `Region.solve` gives it.
        free : numpy.ndarray
            The positions in β of the coefficients γ.
        gram_chol : numpy.ndarray
            The upper Cholesky factor of X′X in the larger model.
        terms : sequence of Term
            The columns that code one factor, so that the result does not depend on that coding.

        Returns
        -------
        LinearPrior
            A prior of the same class, on γ.
        """

    @abstractmethod
    def scale_prior(self, factor: float) -> Self:
        """Multiply the prior's scale by ``factor``, keeping its centre."""

    @abstractmethod
    def precision_chol(self, gram_chol: np.ndarray) -> np.ndarray:
        """Return the R for which R′R is the precision before any g or σ². Flat rows are 0."""


@dataclass(frozen=True, eq=False)
class ZellnerPrior(LinearPrior):
    """Flat on the first ``flat`` coefficients, N(mean, g σ² (X′X)⁻¹) on the rest, and 1/σ².

    X holds the remaining columns, less their regression on the flat ones.
    """

    mean: np.ndarray
    flat: int
    mixing: Mixing
    level: np.ndarray | None = None
    """Without an intercept, any coefficients that give the constant 1. The prior is then flat
    along this one direction, and not on the first coefficient."""
    grows_with_rows: bool = field(default=False, kw_only=True)
    """Whether g was made in proportion to the number of rows."""

    def subsets(self, columns: np.ndarray) -> Self:
        level = None if self.level is None else self.level[columns]
        flat = min(self.flat, columns.shape[-1])
        return replace(self, mean=self.mean[columns], flat=flat, level=level)

    def restrict(
        self,
        offset: np.ndarray,
        basis: np.ndarray,
        free: np.ndarray,
        gram_chol: np.ndarray,
        terms: Sequence[Term] = (),
    ) -> Self:
        """Return the g-prior of the columns X · basis, centred as near to ``mean`` as it can be."""
        centre = nearest_centre(self.mean, offset, basis, self.precision_chol(gram_chol), terms)
        return replace(self.subsets(free), mean=centre)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, mixing=scale_mixing(self.mixing, factor))

    def precision_chol(self, gram_chol: np.ndarray) -> np.ndarray:
        if self.level is None:
            return gram_chol * (np.arange(len(gram_chol)) >= self.flat)[:, None]
        # The prior of the model with an intercept in place of one column, in these coefficients.
        recoding = level_first(self.level)
        centred = np.linalg.qr(gram_chol @ recoding, mode="r")[1:]
        return np.insert(centred @ np.linalg.inv(recoding), np.abs(self.level).argmax(), 0, axis=0)

    def is_flat_in(self, rows: np.ndarray) -> np.ndarray:
        """Mark the combinations ``row @ β`` whose prior is flat."""
        if self.level is None:
            return rows[:, : self.flat].any(axis=1)
        return np.abs(rows @ self.level) > DEPENDENT * (np.abs(rows) @ np.abs(self.level))

    def update(self, data: LeastSquares) -> "ZellnerUpdate":
        df = data.rows - self.flat
        effects = data.effects - np.matvec(data.root, self.mean)
        root = data.root
        if self.level is None:
            basis = invert_triangular(root)
        else:
            recoding = level_first(self.level)
            rotation, root = np.linalg.qr(root @ recoding)
            effects, basis = np.vecmat(effects, rotation), recoding @ invert_triangular(root)
        residual = data.residual_squares * (data.rows > data.size)
        total = residual + np.sum(effects[:, self.flat :] ** 2, axis=1)
        flat_root = root[:, : self.flat, : self.flat]
        constant = log_scale_integral(df, total) - log_determinant(flat_root) + data.log_weight / 2
        offset = np.broadcast_to(self.mean, effects.shape)
        mixing = self.mixing if data.size > self.flat else FixedG(1.0)
        return ZellnerUpdate(
            offset=offset,
            basis=basis,
            log_constant=constant,
            df=df,
            effects=effects,
            residual=residual,
            total=total,
            flat=self.flat,
            mixing=mixing,
        )


def scale_mixing[M: Mixing](mixing: M, factor: float) -> M:
    """Return the distribution of g that widens a g-prior by ``factor``.

    The hyper-g density has no scale parameter, so the distance of its a from 2 stands in for one.
    """
    scaled: Mixing
    match mixing:
        case FixedG(g):
            scaled = FixedG(g * factor**2)
        case InverseGammaG(rate, shape):
            scaled = InverseGammaG(rate * factor**2, shape)
        case HyperGDensity(a):
            scaled = HyperGDensity(2 + (a - 2) / factor)
        case _:
            raise InputError("InverseG is the same at every scale, so it has no width to vary.")
    return cast(M, scaled)


def level_first(level: np.ndarray) -> np.ndarray:
    """Return the T for which XT is the constant, then all but one of the columns of X.

    The column left out is the one with the greatest weight in ``level``.
    """
    size = level.shape[-1]
    stays = np.arange(size) != np.abs(level).argmax(axis=-1, keepdims=True)
    recoding = np.eye(size)[np.argsort(stays, axis=-1, kind="stable")].mT
    recoding[..., 0] = level
    return recoding


@dataclass(frozen=True, eq=False)
class NormalPrior(LinearPrior):
    """A normal prior with the covariance ``cov_factor · cov_factor′``.

    With a ``shape`` and ``rate`` that covariance is multiplied by σ², which is inverse gamma.
    Without, it stands alone, and σ is ``sigma`` or, if that is None, has the prior 1/σ².
    """

    mean: np.ndarray
    cov_factor: np.ndarray
    shape: float | None = None
    rate: float = 0.0
    sigma: float | None = None

    def subsets(self, columns: np.ndarray) -> Self:
        cov_factor = np.linalg.qr(self.cov_factor[columns].mT, mode="r").mT
        return replace(self, mean=self.mean[columns], cov_factor=cov_factor)

    def restrict(
        self,
        offset: np.ndarray,
        basis: np.ndarray,
        free: np.ndarray,
        gram_chol: np.ndarray,
        terms: Sequence[Term] = (),
    ) -> Self:
        """Return the marginal prior of the free coefficients."""
        return self.subsets(free)

    def scale_prior(self, factor: float) -> Self:
        return replace(self, cov_factor=factor * self.cov_factor)

    def precision_chol(self, gram_chol: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.cov_factor)

    def update(self, data: LeastSquares) -> Update:
        left, values, right = _singular_values(data.root @ self.cov_factor)
        effects = np.vecmat(data.effects - np.matvec(data.root, self.mean), left)
        offset = np.broadcast_to(self.mean, effects.shape)
        basis = self.cov_factor @ right
        constant = np.full(len(effects), data.log_weight / 2)
        if self.shape is None:
            constant -= data.rows / 2 * np.log(2 * np.pi)
            return IndependentUpdate(
                offset=offset,
                basis=basis,
                log_constant=constant,
                df=np.inf,
                values=values,
                effects=effects,
                residual=data.residual_squares,
                rows=data.rows,
                sigma=self.sigma,
            )
        df = data.rows + 2 * self.shape
        variance = 1 / (1 + values**2)
        squares = 2 * self.rate + data.residual_squares + np.vecdot(effects**2, variance)
        constant += log_scale_integral(df, squares) + np.log(variance).sum(axis=1) / 2
        constant -= log_scale_integral(2 * self.shape, np.array(2 * self.rate))
        mean = values * effects * variance
        return ConjugateUpdate(offset, basis, constant, df, mean, variance, squares)


def _singular_values(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decompose by Jacobi's method, which keeps small values accurate beside huge ones."""
    left, right = np.zeros_like(matrices), np.zeros_like(matrices)
    values = np.zeros(matrices.shape[:2])
    for i, matrix in enumerate(matrices if matrices.size else ()):
        scaled, left[i], right[i], work, *_ = lapack.dgejsv(matrix, joba=0)
        values[i] = scaled * work[0] / work[1]
    return left, values, right


type CoefficientPrior = ZellnerPrior | NormalPrior


def read_prior(
    prior: object, columns: Sequence[str], flat: int, rows: float, level: np.ndarray | None = None
) -> tuple[CoefficientPrior, str] | None:
    """Return a prior's numbers and a description that shows its defaults; None for another kind.

    A g-prior leaves the first ``flat`` columns flat, or else the direction ``level`` that stands
    in for an intercept, unless it is of the kind that covers all. ``rows`` is its n.
    """
    if getattr(prior, "intercept", None) == "shrunk":
        flat, level = 0, None
    zero = np.zeros(len(columns))
    rest = "; flat intercept" if flat else ""
    skip = flat
    if level is not None:
        flat, rest = 1, "; flat overall level"
    match prior:
        case priors.GPrior(g, mean):
            mean = by_column(mean or 0.0, columns, "GPrior's mean", skip=skip, default=0.0)
            label = f"{prior!r}, with g = n = {rows:.0f}" if g is None else repr(prior)
            found = ZellnerPrior(mean, flat, FixedG(g or rows), level, grows_with_rows=g is None)
            return found, label + rest
        case priors.ZellnerSiow(scale, df):
            mixing = InverseGammaG.zellner_siow(rows, scale, df)
            found = ZellnerPrior(zero, flat, mixing, level, grows_with_rows=True)
            return found, f"{prior!r}, with n = {rows:.0f}{rest}"
        case priors.HyperG(a):
            return ZellnerPrior(zero, flat, HyperGDensity(a), level), f"{prior!r}{rest}"
        case priors.InverseG():
            return ZellnerPrior(zero, 0, HarmonicG()), repr(prior)
        case priors.Flat() | priors.Jeffreys():
            return ZellnerPrior(zero, len(columns), FixedG(1.0)), repr(prior)
        case priors.Normal(mean, sd):
            cov_factor = np.diag(by_column(sd, columns, "Normal's sd"))
            mean = by_column(mean, columns, "Normal's mean", default=0.0)
            return NormalPrior(mean, cov_factor), repr(prior)
        case priors.NormalInverseGamma(mean, precision, shape, rate):
            mean = by_column(mean, columns, "NormalInverseGamma's mean", default=0.0)
            return NormalPrior(mean, _cov_factor(precision, columns), shape, rate), repr(prior)
    return None


def _cov_factor(precision: Any, columns: Sequence[str]) -> np.ndarray:
    if isinstance(precision, priors.ByName) or np.ndim(precision) < 2:
        return np.diag(by_column(precision, columns, "NormalInverseGamma's precision") ** -0.5)
    if len(precision) != len(columns):
        raise InputError(
            f"The precision matrix has {len(precision)} rows, but the model has {len(columns)} "
            "coefficients, counting the intercept."
        )
    return invert_triangular(np.linalg.cholesky(precision, upper=True))


def log_flat_density(prior: CoefficientPrior) -> float:
    """Return the log density, on the flat row's coefficient, that is 1 on the overall level."""
    if isinstance(prior, NormalPrior) or prior.level is None:
        return 0.0
    return -float(np.log(np.abs(prior.level).max()))
