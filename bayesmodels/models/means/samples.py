"""Normal samples, raw or summarised: how they are read, declared, replicated and checked.

The models with known and with unknown σ share all of this.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import scipy

from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.arrays import called, clean_floats, complete_rows, numbers, warn_of_total
from bayesmodels.inputs.options import choice, number, whole_number
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.numerics.marginals import Marginal
from bayesmodels.spec.checks import Check, by_p_value, normality_test
from bayesmodels.spec.posterior import SUMMARY_COLUMNS, summary_row
from bayesmodels.spec.scalar_priors import FlatPrior, ScalarPrior
from bayesmodels.spec.story import counted, dropped_words

SUBTRACTION_ERROR = 4 * np.finfo(float).eps
"""The error of a difference of two rounded numbers, with room to spare, over their sizes."""


@dataclass(frozen=True)
class Summary:
    """Summary statistics that stand in for a sample.

    Parameters
    ----------
    mean : float
    n : int
        The number of observations.
    sd : float, optional
        The sample standard deviation (divisor n − 1). It is needed unless σ is known.

    Examples
    --------
    >>> fit = bm.fit(bm.normal_mean(bm.Summary(mean=32, n=12), sigma=2))
    >>> round(fit.probability("mu <= 31"), 4)
    0.0416
    """

    mean: float
    n: int
    sd: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", number(self.mean, "Summary's mean"))
        object.__setattr__(self, "n", whole_number(self.n, "Summary's n"))
        if self.sd is not None:
            object.__setattr__(self, "sd", number(self.sd, "Summary's sd", above=0))


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample's sufficient statistics, with its values where they are known."""

    name: str
    n: int
    mean: float
    sum_of_squares: float
    array: np.ndarray | None = None
    source: pd.Series | None = None
    """The Series, if any, whose name and labels the values have."""
    dropped: int = 0

    @classmethod
    def of(cls, name: str, array: np.ndarray, source: pd.Series | None = None) -> Self:
        """Reduce values that have no gaps."""
        # Measured from the first value, those of a constant sample are exactly 0.
        deviations = array - array[0]
        shift = deviations.sum() / len(array)
        deviations -= shift
        squares = float(deviations @ deviations)
        return cls(name, len(array), float(array[0] + shift), squares, array, source)

    @cached_property
    def values(self) -> pd.Series | None:
        """The values with their labels, which pandas is slow to attach and few verbs need."""
        if self.array is None:
            return None
        if self.source is None:
            return pd.Series(self.array)
        return pd.Series(self.array, self.source.index, name=self.source.name)


def read_sample(data: Any, name: str, missing: str) -> Sample:
    """Reduce raw values or a `Summary` to a `Sample`. An unknown spread is NaN."""
    choice(missing, "missing", ("raise", "drop"))
    if isinstance(data, Summary):
        squares = np.nan if data.sd is None else (data.n - 1) * data.sd**2
        return Sample(name, data.n, data.mean, squares)
    if (array := clean_floats(data)) is not None:
        warn_of_total(array, called(data, name))
        return Sample.of(name, array, data if isinstance(data, pd.Series) else None)
    given = numbers(data, called(data, name))
    values = given[complete_rows({called(data, name): given}, missing)]
    warn_of_total(values.to_numpy(), called(data, name))
    sample = Sample.of(name, values.to_numpy(), values)
    return replace(sample, dropped=len(given) - sample.n)


def paired_sample(name: str, first: np.ndarray, second: np.ndarray) -> Sample:
    """Reduce the differences within pairs."""
    sample = Sample.of(name, first - second)
    size = max(np.abs(first).max(), np.abs(second).max())
    if sample.sum_of_squares <= sample.n * (SUBTRACTION_ERROR * size) ** 2:
        return replace(sample, sum_of_squares=0.0)  # They differ by rounding alone.
    return sample


def observed_values(sample: Sample, name: str, with_variance: bool) -> dict[str, np.ndarray]:
    """Name what is observed of a sample: its values, or else its mean and perhaps its variance."""
    if sample.values is not None:
        return {name: sample.values.to_numpy(copy=True)}
    observed = {f"{name}_mean": np.array(sample.mean)}
    if with_variance and sample.n > 1:
        observed[f"{name}_variance"] = np.array(sample.sum_of_squares / (sample.n - 1))
    return observed


def declare_sample(
    model: pm.Model, sample: Sample, name: str, mean: Any, sigma: Any, with_variance: bool
) -> None:
    """Add the likelihood of a sample."""
    size = setting(sample.n)
    for key, values in observed_values(sample, name, with_variance).items():
        if key == name:
            model.add_coord(f"{name}_row", length=sample.n)
            observed = data(model, f"{key}_data", values, f"{name}_row")
            pm.Normal(key, mean, sigma, observed=observed, dims=f"{name}_row")
        elif key == f"{name}_mean":
            pm.Normal(key, mean, sigma / pt.sqrt(size), observed=data(model, f"{key}_data", values))
        else:
            shape = (size - 1) / 2
            pm.Gamma(key, shape, shape / sigma**2, observed=data(model, f"{key}_data", values))


def require_variation(samples: Sequence[Sample], equal_variance: bool) -> None:
    """Refuse data from which an unknown variance cannot be learnt."""
    for sample in samples:
        if np.isnan(sample.sum_of_squares):
            raise InputError(f"The Summary of {sample.name} needs its sd, as σ is not known.")
    for group in [samples] if equal_variance else [[sample] for sample in samples]:
        if not any(sample.sum_of_squares for sample in group):
            names = " and ".join(sample.name for sample in group)
            cause = "only one value" if max(s.n for s in group) == 1 else "no variation"
            raise InputError(
                f"There is {cause} in {names}, so the variance cannot be estimated. "
                "It takes two or more distinct values, or a known sigma in normal_mean."
            )


def describe_samples(samples: Sequence[Sample]) -> str:
    """Say how large the samples are."""
    names = sample_names(samples) if len(samples) > 1 else [samples[0].name]
    parts = [
        f"{s.n:,} values of {name}"
        + (", summarised" if s.values is None else "")
        + (f" ({s.dropped} dropped as missing)" if s.dropped else "")
        for s, name in zip(samples, names, strict=True)
    ]
    return " and ".join(parts)


def sample_names(samples: Sequence[Sample]) -> list[str]:
    """Call samples what the user's Series are called, if that tells them apart."""
    return _names_of([sample.source for sample in samples]) or [sample.name for sample in samples]


def difference_name(x: object, y: object) -> str:
    """Name the differences within pairs, after the user's Series if that tells them apart."""
    return " − ".join(_names_of([x, y]) or "xy")


def _names_of(columns: Sequence[object]) -> list[str]:
    """Return distinct names, or none. Numbers will not do, as "1 − 2" would look like a sum."""
    names = [column.name for column in columns if isinstance(column, pd.Series)]
    words = [name for name in names if isinstance(name, str)]
    return words if len(set(words)) == len(columns) else []


def samples_words(samples: Sequence[Sample], noun: str = "observation") -> str:
    """Say in a report how large the samples are."""
    sizes = [counted(sample.n, noun) for sample in samples]
    if len(samples) > 1:
        sizes = [
            f"{size} of {name}" for size, name in zip(sizes, sample_names(samples), strict=True)
        ]
    summarised = "the summary statistics of " if any(s.values is None for s in samples) else ""
    dropped = dropped_words(sum(sample.dropped for sample in samples), noun)
    return f"{summarised}{' and '.join(sizes)}{dropped}"


def require_centre(name: str, value: float, centre: float) -> None:
    """Refuse a point null away from the reference, from which `EffectSize` measures effects."""
    if not np.isclose(value, centre, rtol=1e-12, atol=0):
        ways = {
            "mu": f"Pass reference={value:g}, or choose a Normal prior",
            "difference": f"Subtract {value:g} from x, or choose a Normal prior",
            "delta": "Test an interval around it",
        }
        raise UndefinedBayesFactor(
            f"EffectSize measures effects from the reference, where {name} = {centre:g}, and "
            f"tests no other point. {ways[name]}."
        )


def prior_mass(prior: ScalarPrior, region: Region, name: str) -> Estimate:
    """Return the prior probability of an interval of the mean."""
    if isinstance(prior, FlatPrior):
        raise UndefinedBayesFactor(
            f"The flat prior on {name} is improper, so no range of it has a prior probability. "
            "Use fit.probability, or choose a proper prior such as Normal."
        )
    return Estimate(prior.distribution.log_mass(*region.intervals))


def prediction_table(
    new_data: Any, distributions: dict[str, Marginal], quantiles: np.ndarray
) -> pd.DataFrame:
    """Summarise one new value from each group."""
    if new_data is not None:
        raise InputError("This model has no predictors, so call predict without new_data.")
    rows = [summary_row(distribution, quantiles) for distribution in distributions.values()]
    return pd.DataFrame(np.array(rows), index=list(distributions), columns=SUMMARY_COLUMNS)


def replicate_sample(
    sample: Sample, mean: np.ndarray, sigma: np.ndarray | float, rng: np.random.Generator
) -> pd.Series | Summary:
    """Draw a sample like the observed one: its values, or else its summary."""
    if sample.values is not None:
        return pd.Series(
            rng.normal(mean, sigma, sample.n), sample.values.index, name=sample.values.name
        )
    sd = sigma * np.sqrt(rng.chisquare(sample.n - 1) / (sample.n - 1)) if sample.n > 1 else None
    return Summary(float(rng.normal(mean, sigma / np.sqrt(sample.n))), sample.n, sd and float(sd))


def shape_checks(sample: Sample) -> list[Check]:
    """Check that a sample looks normal. These statistics do not depend on the parameters.

    The largest residual is judged by the two-sided test of Grubbs (1950).
    """
    if sample.values is None or sample.n < 4 or not sample.sum_of_squares:
        return []
    n, values = sample.n, sample.values.to_numpy()
    _, statistic, p_value = normality_test(values)
    share = n / (n - 1) * np.max((values - sample.mean) ** 2) / sample.sum_of_squares
    t = np.sqrt((n - 2) * share / max(1 - share, 1e-300))
    outlying = min(2 * n * scipy.special.stdtr(n - 2, -t), 1.0)
    return [
        by_p_value(
            f"normality of {sample.name}",
            statistic,
            p_value,
            "no clear departure from normality",
            "the values are not normal; bm.rank_test does not need them to be",
        ),
        by_p_value(
            f"largest residual of {sample.name}",
            t,
            outlying,
            "no value stands out",
            "a value stands out; check it, or use bm.rank_test",
        ),
    ]
