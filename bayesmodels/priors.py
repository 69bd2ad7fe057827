"""Priors: small frozen records that a factory turns into PyMC distributions.

The improper prior on a scale is dσ²/σ² everywhere, written "1/σ²".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesmodels.errors import InputError

_QUIET = {"quiet": True}
"""Marks a setting that is printed only where it differs from its default."""
_MAX_DF = 1000.0
"""Beyond this a Student is a normal, while the lattice that integrates g out keeps growing."""

type ByTerm = ArrayLike | Mapping[str, float] | ByName
"""One number for all the terms, one for each in order, or some by name."""


@dataclass(frozen=True, repr=False)
class Prior:
    """What all priors share: checked hyperparameters and a short printed form."""

    def __repr__(self) -> str:
        shown = []
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None or (setting.metadata == _QUIET and value == setting.default):
                continue
            shown.append(f"{setting.name}={_show(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _check(self, name: str, *, above: float = -math.inf, ndim: tuple[int, ...] = (0,)) -> Any:
        """Store a hyperparameter as a float or nested tuples, and return it as an array."""
        given = getattr(self, name)
        if type(given) is float and 0 in ndim and above < given < math.inf:
            return np.array(given)
        where = f"{type(self).__name__}'s {name}"
        try:
            value = np.array(given, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"{where} must be numeric, not {given!r}.") from None
        if isinstance(given, str) or value.ndim not in ndim or value.size == 0:
            shapes = ("a number", "a list of numbers", "a matrix")
            wanted = " or ".join(shapes[count] for count in ndim)
            raise InputError(f"{where} must be {wanted}, not {given!r}.")
        if not (np.isfinite(value).all() and (value > above).all()):
            limit = f" and above {above:g}" if above > -math.inf else ""
            raise InputError(f"{where} must be finite{limit}, not {given!r}.")
        object.__setattr__(self, name, _freeze(value.tolist()))
        return value

    def _check_by_term(self, name: str, *, above: float = -math.inf) -> None:
        """Check a hyperparameter that holds one number, one for each term, or some by name."""
        given = getattr(self, name)
        if not hasattr(given, "items"):
            self._check(name, above=above, ndim=(0, 1))
            return
        terms, values = [str(term) for term, _ in given.items()], [v for _, v in given.items()]
        object.__setattr__(self, name, values)
        checked = self._check(name, above=above, ndim=(1,)).tolist()
        object.__setattr__(self, name, ByName(zip(terms, checked, strict=True)))

    def _check_matrix_or_diagonal(self, name: str) -> None:
        given = getattr(self, name)
        if isinstance(given, ByName) or np.array(given, dtype=object).ndim < 2:
            self._check_by_term(name, above=0)
        elif not is_positive_definite(self._check(name, ndim=(2,))):
            raise InputError(
                f"{type(self).__name__}'s {name} must be symmetric and positive definite."
            )

    def _check_df(self, instead: str) -> None:
        if (df := self._check("df", above=0)) > _MAX_DF:
            raise InputError(
                f"{type(self).__name__}'s df must be at most {_MAX_DF:.0f}, not {df:g}. For "
                f"normal tails use {instead}."
            )

    def _check_weights(self, name: str, partner: str) -> None:
        weights = self._check(name, ndim=(1,))
        if len(weights) != len(getattr(self, partner)):
            raise InputError(f"{type(self).__name__} needs as many {name} as {partner}.")
        if (weights < 0).any() or not weights.any():
            raise InputError(f"{type(self).__name__}'s {name} must be 0 or more, and not all 0.")


class ByName(tuple[tuple[str, float], ...]):
    """A hyperparameter given as a mapping from terms to numbers, frozen."""

    def items(self) -> Self:
        return self


def _freeze(value: Any) -> Any:
    return tuple(map(_freeze, value)) if isinstance(value, list) else value


def _show(value: Any) -> str:
    if isinstance(value, ByName):
        return repr(dict(value))
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """The density proportional to p^(a−1) (1 − p)^(b−1) on (0, 1).

    Parameters
    ----------
    a, b : float
        Positive shapes.

    Examples
    --------
    >>> bm.Beta(1, 1)
    Beta(a=1, b=1)
    """

    a: float
    b: float

    def __post_init__(self) -> None:
        self._check("a", above=0)
        self._check("b", above=0)

    @classmethod
    def from_moments(cls, mean: float, sd: float) -> Self:
        """Find the Beta with a given mean and sd: a + b = mean (1 − mean) / sd² − 1.

        Parameters
        ----------
        mean, sd : float

        Returns
        -------
        Beta

        Examples
        --------
        >>> bm.Beta.from_moments(0.2, 0.08)
        Beta(a=4.8, b=19.2)
        """
        if not 0 < mean < 1:
            raise InputError(f"The mean of a Beta prior must lie between 0 and 1, not {mean}.")
        largest = math.sqrt(mean * (1 - mean))
        if not 0 < sd < largest:
            raise InputError(
                f"A Beta prior with mean {mean} has an sd between 0 and {largest:.4g}, not {sd}."
            )
        total = (largest / sd) ** 2 - 1
        return cls(mean * total, (1 - mean) * total)


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """A normal prior that does not depend on σ. On a proportion it is truncated to [0, 1].

    Parameters
    ----------
    mean, sd : float, sequence or mapping
        In a regression they apply to each coefficient, the intercept too, on the columns as
        given: one number for all, one for each coefficient in order, or a mapping by name.

    Examples
    --------
    >>> bm.Normal(30, 4)
    Normal(mean=30, sd=4)
    """

    mean: ByTerm
    sd: ByTerm

    def __post_init__(self) -> None:
        self._check_by_term("mean")
        self._check_by_term("sd", above=0)


@dataclass(frozen=True, repr=False)
class Cauchy(Prior):
    """A Cauchy prior on one number, in that number's own units.

    Parameters
    ----------
    location, scale : float
        Half the prior mass lies within ``location`` ± ``scale``.

    Examples
    --------
    >>> bm.Cauchy(0, 0.707)
    Cauchy(location=0, scale=0.707)
    """

    location: float
    scale: float

    def __post_init__(self) -> None:
        self._check("location")
        self._check("scale", above=0)


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """The prior ``location`` + ``scale`` · t on one number, in that number's own units.

    Parameters
    ----------
    df : float
        The degrees of freedom of t, at most 1,000.
    location, scale : float

    Examples
    --------
    >>> bm.StudentT(3, 0.35, 0.102)
    StudentT(df=3, location=0.35, scale=0.102)
    """

    df: float
    location: float
    scale: float

    def __post_init__(self) -> None:
        self._check("location")
        self._check("scale", above=0)
        self._check_df("Normal")


@dataclass(frozen=True, repr=False)
class HalfCauchy(Prior):
    """The positive half of a Cauchy prior centred on 0, for a standard deviation.

    Parameters
    ----------
    scale : float
        The median.

    Examples
    --------
    >>> bm.HalfCauchy(0.35)
    HalfCauchy(scale=0.35)
    """

    scale: float

    def __post_init__(self) -> None:
        self._check("scale", above=0)


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """The positive half of a normal prior centred on 0, for a standard deviation.

    Parameters
    ----------
    scale : float
        The sd of the whole normal. Values beyond three times this are all but ruled out.

    Examples
    --------
    >>> bm.HalfNormal(0.5)
    HalfNormal(scale=0.5)
    """

    scale: float

    def __post_init__(self) -> None:
        self._check("scale", above=0)


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """Density 1 everywhere. It is improper on a mean or coefficient, which then cannot be tested.

    Examples
    --------
    >>> bm.fit(bm.normal_mean([1, 2, 6], sigma=1, prior=bm.Flat())).summary().loc["mu", "mean"]
    np.float64(3.0)
    """


@dataclass(frozen=True, repr=False)
class Jeffreys(Prior):
    """Beta(1/2, 1/2) on a proportion; flat on means and coefficients, with 1/σ² on σ².

    Examples
    --------
    >>> bm.fit(bm.proportion(1, 2, prior=bm.Jeffreys())).summary().loc["p", "sd"]
    np.float64(0.25)
    """


@dataclass(frozen=True, repr=False)
class Discrete(Prior):
    """All the prior mass on a few values.

    Parameters
    ----------
    values : sequence of float
    weights : sequence of float, optional
        Relative probabilities, equal by default. They need not sum to 1.

    Examples
    --------
    >>> bm.Discrete([0.4, 0.5, 0.6])
    Discrete(values=[0.4, 0.5, 0.6])
    """

    values: ArrayLike
    weights: ArrayLike | None = None

    def __post_init__(self) -> None:
        self._check("values", ndim=(1,))
        if self.weights is not None:
            self._check_weights("weights", "values")


@dataclass(frozen=True, repr=False)
class Piecewise(Prior):
    """A density that is linear between knots and zero outside them, scaled to area 1.

    Parameters
    ----------
    knots : sequence of float
        Two or more, increasing.
    heights : sequence of float
        The relative density at each knot.

    Examples
    --------
    >>> bm.Piecewise([0, 0.1, 0.3, 0.5], [0, 2, 2, 0])
    Piecewise(knots=[0, 0.1, 0.3, 0.5], heights=[0, 2, 2, 0])
    """

    knots: ArrayLike
    heights: ArrayLike

    def __post_init__(self) -> None:
        knots = self._check("knots", ndim=(1,))
        if len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise InputError("Piecewise needs two or more knots, in increasing order.")
        self._check_weights("heights", "knots")


@dataclass(frozen=True, repr=False)
class EffectSize(Prior):
    """A Student prior on the standardised effect ``delta``, and 1/σ² on any σ².

    By default it is the Cauchy prior of the default Bayesian t test (Rouder et al., 2009). With a
    ``location`` it is the prior of the informed t test (Gronau, Ly and Wagenmakers, 2020).

    Parameters
    ----------
    scale : float
        With one degree of freedom, half the prior mass lies within ``location`` ± ``scale``.
    location : float
        The effect that is expected if there is one. The null hypothesis stays ``delta = 0``.
    df : float
        The degrees of freedom: at most 1,000, or ``np.inf`` for a normal prior of sd ``scale``.

    Examples
    --------
    >>> bm.EffectSize()
    EffectSize(scale=0.707107)
    >>> bm.EffectSize(0.102, location=0.35, df=3)
    EffectSize(scale=0.102, location=0.35, df=3)
    """

    scale: float = math.sqrt(0.5)
    location: float = field(default=0.0, metadata=_QUIET)
    df: float = field(default=1.0, metadata=_QUIET)

    def __post_init__(self) -> None:
        self._check("scale", above=0)
        self._check("location")
        if not (isinstance(self.df, float) and self.df == math.inf):
            self._check_df("df=np.inf")


@dataclass(frozen=True, repr=False)
class LogitLogistic(Prior):
    """A logistic prior on the log odds of a proportion, as in R's ``proportionBF``.

    Parameters
    ----------
    median : float
        The proportion on which the prior is centred: usually the value that is tested.
    scale : float
        In log odds. Half the prior mass has odds within a factor of 3^scale of the median's.
        BayesFactor's "medium", "wide" and "ultrawide" are 0.5, 0.707 and 1.

    Examples
    --------
    >>> model = bm.proportion(8, 10, prior=bm.LogitLogistic(0.6))
    >>> round(bm.fit(model).bayes_factor("p = 0.6").inverse().value, 3)
    1.091
    """

    median: float = 0.5
    scale: float = 0.5

    def __post_init__(self) -> None:
        if self._check("median", above=0) >= 1:
            raise InputError(
                f"LogitLogistic's median is a proportion, so it must be below 1, not {self.median}."
            )
        self._check("scale", above=0)


@dataclass(frozen=True, repr=False)
class GPrior(Prior):
    """Zellner's g-prior: coefficients are N(mean, g σ² (X′X)⁻¹), with 1/σ² on σ².

    In a GLM or a table they are N(mean, g (X′WX)⁻¹), where W is the information in each row
    under the model that has only an intercept.

    Parameters
    ----------
    g : float, optional
        By default n, so that the prior is worth one observation. n counts the trials of a
        binomial response, the events of a Poisson one or a table, and otherwise the rows.
    mean : float, sequence or mapping, optional
        The centre of the coefficients that the prior covers; zero by default.
    intercept : {"flat", "shrunk"}
        ``"flat"`` covers the slopes of the centred columns and is flat on the intercept, or on
        the overall level of columns that add up to one, as those of ``0 + group`` do.
        ``"shrunk"`` is the textbook form, which covers every column, uncentred.

    Examples
    --------
    >>> bm.GPrior(100, intercept="shrunk")
    GPrior(g=100, intercept='shrunk')
    """

    g: float | None = None
    mean: ByTerm | None = None
    intercept: Literal["flat", "shrunk"] = "flat"

    def __post_init__(self) -> None:
        if self.g is not None:
            self._check("g", above=0)
        if self.mean is not None:
            self._check_by_term("mean")
        _check_intercept(self.intercept)


def _check_intercept(intercept: str) -> None:
    if intercept not in ("flat", "shrunk"):
        raise InputError(f"intercept must be 'flat' or 'shrunk', not {intercept!r}.")


@dataclass(frozen=True, repr=False)
class ZellnerSiow(Prior):
    """The g-prior with g ~ InverseGamma(df/2, df n scale² / 2): a Student prior on the slopes.

    With one degree of freedom it is the Cauchy prior of Zellner and Siow (1980). Its heavy tails
    give way to the data, however large the effect.

    Parameters
    ----------
    scale : float
        1 matches "JZS" in R's BAS; ``2**0.5 / 4`` matches the default of R's BayesFactor.
    df : float
        The degrees of freedom, at most 1,000. As they grow it tends to ``GPrior(n * scale**2)``.
    intercept : {"flat", "shrunk"}
        As in `GPrior`.

    Examples
    --------
    >>> bm.ZellnerSiow()
    ZellnerSiow(scale=1)
    >>> bm.ZellnerSiow(df=3)
    ZellnerSiow(scale=1, df=3)
    """

    scale: float = 1.0
    df: float = field(default=1.0, metadata=_QUIET)
    intercept: Literal["flat", "shrunk"] = field(default="flat", metadata=_QUIET)

    def __post_init__(self) -> None:
        self._check("scale", above=0)
        self._check_df("GPrior")
        _check_intercept(self.intercept)


@dataclass(frozen=True, repr=False)
class TermScales(Prior):
    """The default priors of an ANOVA: Cauchy effects in units of σ, with a scale for each kind.

    The defaults are those of R's BayesFactor and of JASP. A mapping gives some terms scales of
    their own, as BayesFactor's ``rscaleEffects`` does, and leaves the others at the default.

    Parameters
    ----------
    fixed : float or mapping
        For each term of factors. With two levels, the difference over σ has √2 times this scale.
    random : float or mapping
        For each random intercept and slope, which are named as in "subject" and "task|subject".
    covariates : float or mapping
        For the standardised slopes of all the terms that have a covariate.

    Examples
    --------
    >>> bm.TermScales(fixed=1)
    TermScales(fixed=1, random=1, covariates=0.353553)
    >>> bm.TermScales(random={"task|subject": 0.1})
    TermScales(fixed=0.5, random={'task|subject': 0.1}, covariates=0.353553)
    """

    fixed: float | Mapping[str, float] | ByName = 0.5
    random: float | Mapping[str, float] | ByName = 1.0
    covariates: float | Mapping[str, float] | ByName = math.sqrt(2) / 4

    RANGE: ClassVar[tuple[float, float]] = 1e-6, 1e6

    def __post_init__(self) -> None:
        for name in (setting.name for setting in fields(self)):
            if hasattr(getattr(self, name), "items"):
                self._check_by_term(name, above=0)
                scales = [scale for _, scale in getattr(self, name)]
            else:
                scales = [self._check(name, above=0)]
            if min(scales) < self.RANGE[0] or max(scales) > self.RANGE[1]:
                raise InputError(f"TermScales' {name} must lie between 1e-6 and 1e6.")


@dataclass(frozen=True, repr=False)
class HyperG(Prior):
    """The g-prior with density (a − 2)/2 (1 + g)^(−a/2) on g (Liang et al., 2008).

    Parameters
    ----------
    a : float
        Above 2.
    intercept : {"flat", "shrunk"}
        As in `GPrior`.

    Examples
    --------
    >>> bm.HyperG()
    HyperG(a=3)
    """

    a: float = 3.0
    intercept: Literal["flat", "shrunk"] = field(default="flat", metadata=_QUIET)

    def __post_init__(self) -> None:
        self._check("a", above=2)
        _check_intercept(self.intercept)


@dataclass(frozen=True, repr=False)
class InverseG(Prior):
    """The non-informative g-prior of Marin and Robert (2007): an improper weight on g.

    It covers every column, uncentred. In a regression g = 1, 2, 3, ... has the weight 1/g. In
    a GLM or a table, the density of k coefficients is proportional to (β′X′Xβ)^(−(2k − 1)/4).

    Examples
    --------
    >>> bm.InverseG()
    InverseG()
    """


@dataclass(frozen=True, repr=False)
class NormalInverseGamma(Prior):
    """The conjugate prior: β ~ N(mean, σ² precision⁻¹) and σ² ~ InverseGamma(shape, rate).

    Parameters
    ----------
    mean : float, sequence or mapping
        The centre of every coefficient, the intercept too.
    precision : float, sequence, mapping or matrix
        A positive definite matrix, or its diagonal.
    shape, rate : float
        σ² has the density proportional to (σ²)^(−shape−1) exp(−rate / σ²).

    Examples
    --------
    >>> bm.NormalInverseGamma(0, 0.01, 2.1, 2)
    NormalInverseGamma(mean=0, precision=0.01, shape=2.1, rate=2)
    """

    mean: ByTerm
    precision: ByTerm
    shape: float
    rate: float

    def __post_init__(self) -> None:
        self._check_by_term("mean")
        self._check("shape", above=0)
        self._check("rate", above=0)
        self._check_matrix_or_diagonal("precision")


@dataclass(frozen=True, repr=False)
class Lomax(Prior):
    """The density shape · (1 + x)^(−shape − 1) on x > 0, for ``alpha``, ``shape`` or ``phi``.

    Parameters
    ----------
    shape : float
        With 0.5, 1/√(1 + x) is uniform on (0, 1), and the median is 3.

    Examples
    --------
    >>> bm.Lomax(0.5)
    Lomax(shape=0.5)
    """

    shape: float

    def __post_init__(self) -> None:
        self._check("shape", above=0)


@dataclass(frozen=True, repr=False)
class InverseGamma(Prior):
    """The density proportional to x^(−shape − 1) exp(−rate / x), for ``alpha`` or ``tau``.

    Parameters
    ----------
    shape, rate : float
        Positive. Values far below rate / shape are all but ruled out.

    Examples
    --------
    >>> bm.InverseGamma(0.4, 0.3)
    InverseGamma(shape=0.4, rate=0.3)
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        self._check("shape", above=0)
        self._check("rate", above=0)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """The prior ``shift`` + x, where x has the density proportional to x^(shape − 1) exp(−rate x).

    It is for a GLM's ``nu``, ``shape`` or ``phi``.

    Parameters
    ----------
    shape, rate : float
        Positive. The mean of x is shape / rate.
    shift : float
        0 or more.
    lower : float
        Values below this are cut off, and the rest renormalised. brms's prior on a Student's
        degrees of freedom is ``Gamma(2, 0.1, lower=1)``.

    Examples
    --------
    >>> bm.Gamma(2, 0.1, shift=2)
    Gamma(shape=2, rate=0.1, shift=2)
    """

    shape: float
    rate: float
    shift: float = field(default=0.0, metadata=_QUIET)
    lower: float = field(default=0.0, metadata=_QUIET)

    def __post_init__(self) -> None:
        self._check("shape", above=0)
        self._check("rate", above=0)
        if min(self._check("shift"), self._check("lower")) < 0:
            raise InputError("Gamma's shift and lower must be 0 or more.")

    @property
    def minimum(self) -> float:
        """The lower end of its support."""
        return max(self.shift, self.lower)


def is_positive_definite(matrix: np.ndarray) -> bool:
    """Tell whether a matrix is symmetric and positive definite, whatever its units."""
    if matrix.shape[0] != matrix.shape[1] or (np.diag(matrix) <= 0).any():
        return False
    scale = np.sqrt(np.diag(matrix))
    unit = matrix / np.outer(scale, scale)
    return bool(np.allclose(unit, unit.T) and np.linalg.eigvalsh(unit)[0] > 0)


@dataclass(frozen=True, repr=False)
class PartialAutocorrelations(Prior):
    """Uniform on (−1, 1) for each partial autocorrelation of an AR or MA polynomial.

    Every draw is stationary and invertible. The mean is flat, with 1/σ² on σ².

    Examples
    --------
    >>> bm.PartialAutocorrelations()
    PartialAutocorrelations()
    """


@dataclass(frozen=True, repr=False)
class InverseRoots(Prior):
    """Uniform on the inverse roots of an AR or MA polynomial.

    At order k, the number of complex pairs is uniform on 0, ..., ⌊k/2⌋. A pair is uniform on the
    unit disc, and a real root on (−1, 1). The mean is flat, with 1/σ² on σ².

    Examples
    --------
    >>> bm.InverseRoots()
    InverseRoots()
    """


@dataclass(frozen=True, repr=False)
class Dirichlet(Prior):
    """The density proportional to Π p^(concentration − 1) on probabilities that sum to 1.

    Parameters
    ----------
    concentration : float or array-like
        One positive number for all the cells, or one for each. With 1 the prior is uniform.

    Examples
    --------
    >>> bm.Dirichlet(1)
    Dirichlet(concentration=1)
    """

    concentration: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._check("concentration", above=0, ndim=(0, 1, 2))


@dataclass(frozen=True, repr=False)
class Minnesota(Prior):
    """A VAR's prior: each series is near a random walk or white noise, and far lags matter least.

    The errors' covariance Σ is inverse Wishart, with the mean Ψ and two more degrees of freedom
    than there are series. The coefficient of lag l of series j in the equation of series i is
    normal, with the variance tightness² · Σ_ii / (l^decay · Ψ_jj).

    Parameters
    ----------
    own_lag : float, sequence or mapping of series to float, optional
        The mean of each series' coefficient on its own first lag: 1 suits a level, and 0 a growth
        rate. By default the evidence chooses between them for each series.
    tightness : float, HalfCauchy, HalfNormal, Gamma or InverseGamma, optional
        A number fixes it. A smaller one shrinks more. By default its inverse is uniform from 0 to
        1 / 0.15: it is at least 0.15, and its median is 0.3.
    decay : float, optional
        By default the usual 2 under a fixed tightness. Otherwise the evidence chooses among 2, 1,
        0 and a seasonal lag, and between shrinking the lags and shrinking the lagged differences.
        It also loosens the prior of any predictor that stands out.
    variances : float, sequence, mapping or matrix, optional
        Ψ, or its diagonal. By default the covariance of the residuals of least squares.
    intercept_variance : float, optional
        Makes the intercepts normal about 0, with this multiple of Σ. They are flat by default.

    Examples
    --------
    >>> bm.Minnesota(own_lag=1, tightness=0.2)
    Minnesota(own_lag=1, tightness=0.2)
    """

    own_lag: ByTerm | None = None
    tightness: Prior | float | None = None
    decay: float | None = None
    variances: ByTerm | None = None
    intercept_variance: float | None = None

    def __post_init__(self) -> None:
        if self.own_lag is not None:
            self._check_by_term("own_lag")
        is_fixed = not isinstance(self.tightness, Prior | None)
        if is_fixed and not 1e-15 < self._check("tightness") < 1e15:
            raise InputError("Minnesota's tightness must lie between 1e-15 and 1e15.")
        if self.decay is not None and not 0 <= self._check("decay") <= 20:
            raise InputError(f"Minnesota's decay must be from 0 to 20, not {self.decay:g}.")
        if self.intercept_variance is not None:
            self._check("intercept_variance", above=0)
        if self.variances is not None:
            self._check_matrix_or_diagonal("variances")


@dataclass(frozen=True, repr=False)
class BetaBinomial(Prior):
    """A prior over models: terms enter independently, with a Beta(a, b) inclusion probability.

    Parameters
    ----------
    a, b : float
        With 1 and 1, every number of terms is equally likely.

    Examples
    --------
    >>> bm.BetaBinomial()
    BetaBinomial(a=1, b=1)
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        self._check("a", above=0)
        self._check("b", above=0)


@dataclass(frozen=True, repr=False)
class Bernoulli(Prior):
    """A prior over models: each term enters independently with probability p.

    Parameters
    ----------
    p : float
        With 0.5, every model is equally likely.

    Examples
    --------
    >>> bm.Bernoulli(0.5)
    Bernoulli(p=0.5)
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        if self._check("p", above=0) >= 1:
            raise InputError(f"Bernoulli's p must be below 1, not {self.p}. Force terms by keep=.")
