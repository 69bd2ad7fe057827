"""The rank-sum and signed-rank tests as models of one effect size; `likelihood` has the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import scipy
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor import TensorVariable
from scipy import special

from bayesmodels.backend.factory_model import data
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.options import no_options, no_outcomes
from bayesmodels.models.means.long_data import LongData, sizes_so_far, spoken
from bayesmodels.models.means.samples import Sample, describe_samples, sample_names, samples_words
from bayesmodels.models.ranks.likelihood import RankLikelihood
from bayesmodels.numerics.arrays import Array, Draws, thinned
from bayesmodels.numerics.marginals import Density, invert
from bayesmodels.plotting.figures import legend, new_figure, plain
from bayesmodels.spec.checks import Check, predictive_check, prior_pull
from bayesmodels.spec.frequentist import Estimates, Test, single_null
from bayesmodels.spec.one_parameter import OneParameter
from bayesmodels.spec.provenance import Observations
from bayesmodels.spec.scalar_priors import StudentPrior
from bayesmodels.spec.story import Name, Story, counted, prior_words, rounded, scale_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Untied samples smaller than this have Wilcoxon's exact p-value, as in R.
_MAX_EXACT = 50
# Enough replicates for a two-sided predictive p-value to fall below the checks' level.
_REPLICATES = 500
# The PyMC model holds the log likelihood as a spline on sinh(k · this), for whole k, ...
_SPLINE_STEP = 1 / 128
# ... out to this effect size, where the likelihood is either level or nil.
_SPLINE_END = 1000.0


@dataclass(frozen=True, eq=False, kw_only=True)
class RankTest(OneParameter[StudentPrior]):
    """Two samples, or one whose values are measured from a reference. That may be differences."""

    samples: tuple[Sample, ...]
    reference: float
    is_paired: bool
    rounding: Array
    """For each value of the first sample, the error that subtracting may have left in it."""
    likelihood: RankLikelihood
    long_data: LongData | None = None

    name = "delta"

    is_slow_to_build = True

    @property
    def log_null(self) -> float:
        return self.likelihood.log_null

    def log_ratio(self, effects: Array) -> Array:
        return self.likelihood.log_ratio(effects)

    @cached_property
    def density(self) -> Density:
        return self.likelihood.posterior(self.prior)

    @property
    def observed(self) -> dict[str, Array]:
        return {"ranks": self.likelihood.ranks.copy()}

    @cached_property
    def observations(self) -> Observations:
        """Only the order counts, so any two data sets that share it are the same observations."""
        parts = np.split(self.likelihood.ranks, [self.samples[0].n])
        sizes = np.array([len(part) for part in parts])
        return Observations.of([np.sort(part) for part in parts], is_discrete=True, given=sizes)

    @property
    def _values(self) -> list[Array]:
        return values_of(self.samples)

    @property
    def _names(self) -> list[str]:
        return [self.samples[0].name] if self.is_paired else sample_names(self._spoken_samples)

    @property
    def _spoken_samples(self) -> Sequence[Sample]:
        return spoken(self.samples, self.long_data)

    @property
    def _notes(self) -> list[str]:
        likelihood, notes = self.likelihood, []
        if likelihood.zeros:
            zeros = counted(likelihood.zeros, "difference")
            notes.append(f"The lowest rank, with an unknown sign, went to {zeros} of zero.")
        if likelihood.open_side:
            cause = "All signs agree" if likelihood.is_signed else "The samples do not overlap"
            side = "upper" if likelihood.open_side > 0 else "lower"
            notes.append(f"{cause}, so only the prior sets the {side} end of the effect size.")
        return notes

    def describe(self) -> dict[str, str]:
        kind = "signed-rank" if self.likelihood.is_signed else "rank-sum"
        subject = " − ".join(self._names)
        origin = f", from {self.reference:g}" if self.reference else ""
        lines = {
            "Model": f"{kind} test of {subject}{origin}, by latent normal scores",
            "Data": describe_samples(self._spoken_samples),
            "Prior": f"{self.prior.label} on delta",
        }
        return lines | ({"Note": " ".join(self._notes)} if self._notes else {})

    def story(self) -> Story:
        if not self.likelihood.is_signed:
            design = "the ranks (a Bayesian Mann–Whitney test)"
        else:
            design = "the signed ranks (a Bayesian Wilcoxon test)"
        is_difference = self.is_paired or len(self.samples) == 2
        origin = f"Effects are measured from {rounded(self.reference, 6)}."
        return Story(
            model=f"a latent normal model of {design}",
            data=samples_words(self._spoken_samples, "pair" if self.is_paired else "observation"),
            prior=f"The effect size had {prior_words(self.prior)}.",
            names={"delta": Name("effect size", " − ".join(self._names) if is_difference else "")},
            prior_scale=scale_of(self.prior),
            notes=[origin, *self._notes] if self.reference else self._notes,
        )

    def declare(self, model: pm.Model) -> None:
        likelihood = self.likelihood
        delta = self.prior.declare("delta", None, likelihood.axis.centre, likelihood.axis.scale)
        model.add_coord("row", length=len(likelihood.ranks))
        ranks = data(model, "ranks_data", likelihood.ranks.copy(), "row")

        def random(delta: Array, _: Array, rng: np.random.Generator, size: Any) -> Array:
            deltas = delta if size is None else np.broadcast_to(delta, size)
            drawn = [likelihood.draw(each, rng) for each in np.ravel(deltas)]
            return np.reshape(drawn, (*np.shape(deltas), -1))

        def logp(value: TensorVariable, delta: TensorVariable, _: Any) -> TensorVariable:
            is_same = pt.all(pt.eq(value, likelihood.ranks))
            message = "the ranks are those of the data; for others, call rank_test again"
            return check_parameters(_log_likelihood(likelihood, delta), is_same, msg=message)

        pm.CustomDist(
            "ranks",
            delta,
            ranks,
            random=random,
            logp=logp,
            signature="(),(n)->(n)",
            observed=ranks,
            dims="row",
        )

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], "RankTest"]]:
        no_outcomes(outcomes)
        sizes = sizes_so_far(self.samples, self.long_data)

        def first(count: int) -> "RankTest":
            heads = [values[: n[count - 1]] for values, n in zip(self._values, sizes, strict=True)]
            rounding = self.rounding[: len(heads[0])]
            likelihood = rank_likelihood(heads, self.reference, rounding)
            samples = tuple(Sample.of(s.name, h) for s, h in zip(self.samples, heads, strict=True))
            return replace(
                self, samples=samples, rounding=rounding, likelihood=likelihood, long_data=None
            )

        return len(sizes[0]), first

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> Any:
        """Deal the observed values, or magnitudes, out again in the order of new latent scores."""
        scores = self.likelihood.draw_scores(float(values["delta"]), rng)
        x, *others = self._values
        pooled = np.concatenate([x - self.reference, *others])
        dealt = np.empty(len(pooled))
        if others:
            dealt[np.argsort(scores)] = np.sort(pooled)
        else:
            dealt[np.argsort(np.abs(scores))] = np.sort(np.abs(pooled))
            dealt *= np.sign(scores)
        arrays = [dealt[: len(x)] + self.reference, dealt[len(x) :]][: len(self.samples)]
        if self.long_data:
            return self.long_data.with_samples(arrays)
        drawn = [
            replace(sample, array=array).values
            for sample, array in zip(self.samples, arrays, strict=True)
        ]
        if self.is_paired:  # The model is about the differences alone, so each is paired with 0.
            return drawn[0], drawn[0] * 0  # type: ignore[operator]
        return tuple(drawn) if others else drawn[0]

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        likelihood = self.likelihood

        def statistic(ranks: Array) -> float:
            if likelihood.is_signed:
                return float(np.sum(ranks > 0))
            x, y = np.split(special.ndtri(ranks / (len(ranks) + 1)), [self.samples[0].n])
            return x.std() - y.std()

        if likelihood.is_signed:
            name = "number of positive values"
            advice = (
                "the values are not symmetric, so the signs and the ranks tell different stories"
            )
        else:
            name = "difference in spread"
            advice = "the samples differ in spread, which one effect size does not describe"
        deltas = thinned(draws["delta"], _REPLICATES)
        replicated = np.array([statistic(likelihood.draw(delta, rng)) for delta in deltas])
        shape = predictive_check(name, statistic(likelihood.ranks), replicated, advice)
        if likelihood.open_side:
            return [shape]
        return [prior_pull(*self._maximum, np.median(draws["delta"])), shape]

    @cached_property
    def _maximum(self) -> tuple[float, float]:
        """The δ at which the likelihood is greatest, and its standard error."""
        likelihood = self.likelihood
        if likelihood.open_side:
            return likelihood.open_side * np.inf, np.inf
        centre, scale = likelihood.axis.centre, likelihood.axis.scale
        estimate = scipy.optimize.minimize_scalar(
            lambda delta: -self.log_ratio(np.array([delta]))[0], (centre, centre + scale)
        ).x
        step = scale / 10
        curvature = self.log_ratio(estimate + step * np.array([-1, 0, 1])) @ [-1, 2, -1] / step**2
        return float(estimate), float(curvature**-0.5)

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        no_options("classical", options)
        likelihood, (estimate, se) = self.likelihood, self._maximum
        peak = float(self.log_ratio(np.array([estimate]))[0])

        def confidence(delta: float) -> float:
            deviance = max(2 * (peak - self.log_ratio(np.array([delta]))[0]), 0.0)
            return special.ndtr(np.sign(delta - estimate) * np.sqrt(deviance))

        lower, upper = (
            estimate
            if likelihood.open_side * (q - 0.5) > 0
            else invert(confidence, q, likelihood.axis.centre, likelihood.axis.scale)
            for q in quantiles
        )
        columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
        return Estimates(
            "maximum likelihood of the ranks, with a likelihood-ratio interval",
            pd.DataFrame(columns, index=["delta"]),
            likelihood.log_null + peak,
            None if null is None else self._test(null),
            {"rank_biserial": likelihood.rank_biserial},
        )

    def _test(self, null: Region) -> Test:
        """Run Wilcoxon's test as R does: without the zeros, and with a continuity correction."""
        _, interval = single_null(null)
        if interval.finite_ends[0]:
            raise InputError(
                "Wilcoxon's tests take delta = 0, or one side of it, as their null. To test "
                "another shift, pass reference= to rank_test."
            )
        likelihood = self.likelihood
        side = "two-sided" if interval.is_point else "greater" if interval.upper == 0 else "less"
        is_untied = len(likelihood.counts) == len(likelihood.ranks)
        is_exact = is_untied and max(sample.n for sample in self.samples) < _MAX_EXACT
        options = {"alternative": side, "method": "exact" if is_exact else "asymptotic"}
        if not likelihood.is_signed:
            found = scipy.stats.mannwhitneyu(
                *np.split(likelihood.ranks, [self.samples[0].n]), **options
            )
            return Test("Wilcoxon's rank-sum test", float(found.pvalue), float(found.statistic))
        p_value = scipy.stats.wilcoxon(likelihood.ranks, correction=True, **options).pvalue
        positive = likelihood.ranks[likelihood.ranks > 0] - likelihood.zeros
        return Test("Wilcoxon's signed-rank test", float(p_value), float(positive.sum()))

    @property
    def plot_kinds(self) -> Sequence[str]:
        return "posterior", "data"

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        return self._plot_data(**options)

    def _plot_data(self, ax: "Axes | None" = None) -> "Figure":
        """Draw each sample's distribution function, which shows a shift on any scale."""
        figure, axes = new_figure(ax=ax)
        for name, values in zip(self._names, self._values, strict=True):
            axes.ecdf(values, label=plain(name))
        if self.likelihood.is_signed:
            axes.axvline(self.reference, color="black", linestyle=":", label="reference")
        what = self.long_data.response.name if self.long_data else "value"
        label = f"difference in {what}" if self.is_paired else what
        axes.set(xlabel=plain(label), ylabel="share at or below")
        legend(axes)
        return figure


def values_of(samples: Sequence[Sample]) -> list[Array]:
    """Return the values of samples, none of which is a mere summary."""
    return [np.asarray(sample.array) for sample in samples]


def rank_likelihood(values: Sequence[Array], reference: float, rounding: Array) -> RankLikelihood:
    """Rank one sample or two, measuring the first from the reference; refuse void ranks."""
    x, *others = values
    if not all(map(len, values)):
        raise InputError("One of the two samples has no values yet.")
    if others:
        rounding = np.append(rounding, np.zeros(len(others[0])))
        likelihood = RankLikelihood.of_samples(x - reference, others[0], rounding)
        if len(likelihood.counts) == 1:
            raise InputError("All the values are equal, so their ranks say nothing.")
        return likelihood
    likelihood = RankLikelihood.of_differences(x - reference, rounding)
    if not len(likelihood.counts):
        raise InputError(f"Every value or difference is {reference:g}, so there are no signs.")
    return likelihood


def _log_likelihood(likelihood: RankLikelihood, delta: TensorVariable) -> TensorVariable:
    """Express the log likelihood as a cubic spline in asinh δ, which costs a sampler nothing."""
    end = np.ceil(np.arcsinh(_SPLINE_END) / _SPLINE_STEP)
    knots = np.arange(-end, end + 1)
    logs = likelihood.log_null + likelihood.log_ratio(np.sinh(_SPLINE_STEP * knots))
    cubics = scipy.interpolate.CubicSpline(knots, logs).c
    place = pt.clip(pt.arcsinh(delta) / _SPLINE_STEP + end, 0, 2 * end)
    piece = pt.clip(pt.floor(place).astype("int64"), 0, len(knots) - 2)
    log = pt.zeros_like(delta)
    for coefficients in cubics:
        log = log * (place - piece) + pt.constant(coefficients)[piece]
    return log
