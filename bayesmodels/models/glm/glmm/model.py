"""A generalised linear mixed model: link(mean) = Xβ + Σ Zₖbₖ + offset, with normal effects b.

It is a `Glm` with random terms, whose parameters follow the GLM's own. The coefficients, and so
the marginal means and effects, are those within a typical group, whose own effects are 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from bayesmodels.backend.distributions import LinearNormal, LinearStudent
from bayesmodels.backend.structure import setting
from bayesmodels.backend.transforms import Whitened
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.options import listing, no_options, whole_number
from bayesmodels.models.glm import declaration, fitting, predictive
from bayesmodels.models.glm.classical import tested_at_edge
from bayesmodels.models.glm.glmm import checks
from bayesmodels.models.glm.glmm.classical import Maximum
from bayesmodels.models.glm.glmm.identification import require_identified, require_unseparated
from bayesmodels.models.glm.glmm.priors import GroupedPrior
from bayesmodels.models.glm.glmm.samplers import target_for
from bayesmodels.models.glm.glmm.target import Located, Problem
from bayesmodels.models.glm.glmm.working import effect_columns
from bayesmodels.models.glm.likelihoods import Rows
from bayesmodels.models.glm.links import ERROR_VARIANCE, IDENTITY, LOG, LOGIT
from bayesmodels.models.glm.model import Glm
from bayesmodels.models.glm.ordinal_model import OrdinalGlm
from bayesmodels.models.glm.target import CoefficientDensity
from bayesmodels.models.glm.zero_model import TwoPartGlm
from bayesmodels.models.linear import coefficients
from bayesmodels.models.linear.priors import ZellnerPrior, log_flat_density
from bayesmodels.models.linear.spec import LinearSpec
from bayesmodels.models.mixed import checks as mixed_checks
from bayesmodels.models.mixed.classical import likelihood_ratio_test
from bayesmodels.models.mixed.effects import EFFECTS, SHARES, STANDARD_EFFECTS, RandomEffects
from bayesmodels.models.mixed.grouped import GroupedSpec
from bayesmodels.models.mixed.groups import GroupRows
from bayesmodels.models.mixed.priors import declared_entries, group_spread
from bayesmodels.models.mixed.sd_priors import HalfStudent
from bayesmodels.models.mixed.submodels import MixedSubmodels
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.least_squares import invert_triangular
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.target import Target
from bayesmodels.sampling.warping import Warped
from bayesmodels.spec.checks import Check
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.posterior import DrawnPrior, Posterior, share_of_draws, thinned_draws
from bayesmodels.spec.responses import ContrastTest
from bayesmodels.spec.story import Story, counted
from bayesmodels.spec.submodels import Search, Submodels

# So many draws in a region give the log of its probability a standard error below 0.005.
_ENOUGH_HITS = 40_000
# Only an sd whose mode is above this, on the scale of the link, can come of a perfect fit.
_SUSPECT_SD = 3.0
# A search for a mode factors a dense matrix of the other factors' effects at every step.
_MAX_DENSE_EFFECTS = 1000
_MAX_NODES = 100


@dataclass(frozen=True, eq=False)
class GroupedRows(predictive.NewRows):
    """Rows to predict. Each new group draws effects of its own at each posterior draw."""

    groups: GroupRows
    draws: Draws
    rng: np.random.Generator

    def linear_predictors(self, beta: Array) -> Iterator[tuple[slice, Array]]:
        scores = special.ndtri((np.arange(len(beta)) + 0.5) / len(beta))
        scores = self.rng.permutation(scores)
        for part, known, variance in self.groups.in_blocks(self.draws):
            of_groups = np.transpose(known + np.sqrt(variance) * scores[None])
            yield part, beta @ self.matrix[part].T + self.offset[part] + of_groups


@dataclass(frozen=True, eq=False)
class Glmm(GroupedSpec, Glm):
    """It has at least one random term. Without any, it becomes its `plain` kind."""

    random: RandomEffects = field(kw_only=True)
    scale: float = field(kw_only=True)
    """The unit of the relative sds: 1, unless the link has the response's units."""

    plain: ClassVar[type[Glm]] = Glm
    is_whitened = False

    def without_groups(self, shift: Array | float = 0.0) -> Glm:
        """Return the model without its random terms, with something added to its offset."""
        own = {each.name: getattr(self, each.name) for each in fields(self.plain)}
        own["outcomes"] = self.outcomes.shifted(np.asarray(shift))
        return self.plain(**own)

    @cached_property
    def _fixed(self) -> Glm:
        return self.without_groups()

    @cached_property
    def parameters(self) -> Parameters:
        own = self._fixed.parameters
        aliases = self.random.aliases(len(own))
        return Parameters({**own.variables, **self.random.variables}, {**own.terms, **aliases})

    @property
    def hidden_variables(self) -> Sequence[str]:
        hidden = [SHARES] if len(self.random.variables) > 1 else []
        return [*hidden, EFFECTS, STANDARD_EFFECTS] if len(self.random.groupings) > 1 else hidden

    def describe(self) -> dict[str, str]:
        lines = super().describe()
        unit = f"× {self.scale:.4g}" if self.likelihood.link is IDENTITY else ""
        return {
            "Model": lines.pop("Model").replace(" GLM ", " mixed model ", 1),
            "Data": lines.pop("Data"),
            "Groups": self.random.describe_groups(),
            "Prior": f"{lines.pop('Prior')}; {self.random.describe_priors(unit)}",
            **lines,
        }

    def story(self) -> Story:
        story, is_linear = super().story(), self.likelihood.link is IDENTITY
        sentences = [story.prior]
        if self._prior.spread is not None:
            sentences.append("The prior covariance of the slopes allowed for the random terms.")
        unit = "the response's spread about its overall level" if is_linear else ""
        sentences.append(self.random.prior_words(unit))
        typical = (
            "Coefficients and means are those within a typical group, whose random effects are 0, "
            "and not averages over groups."
        )
        story = replace(
            story,
            model=story.model.removesuffix(","),
            prior=" ".join(sentences).strip(),
            prior_scale=self.prior_scale(story.prior_scale),
            footnote=story.footnote if is_linear else f"{typical} {story.footnote}".strip(),
        )
        count, noun = self._grouping or (len(self.outcomes.y), "observation")
        # Rows of several trials are not what a mixed model calls its groups.
        data = story.data.replace(f" in {counted(len(self.outcomes.y), 'group')}", "", 1)
        return self.random.told_in(replace(story, data=data), round(count), noun)

    # The density

    @cached_property
    def overlaps(self) -> list[Array]:
        """Each term's Z′Q by level and column, for the orthonormal Q of the weighted columns."""
        weights, matrix = self.null.weights, self.matrix
        if self.likelihood.has_cutpoints:
            matrix = matrix - weights @ matrix / weights.sum()
        size, terms = matrix.shape[1], self.random.terms
        if self.squares.size > self.squares.rows:
            basis = np.empty((len(matrix), size := 0))
        else:
            basis = weights[:, None] * matrix @ invert_triangular(self.squares.root)
        sums = effect_columns(terms, len(matrix)).T @ basis
        spans = zip(terms, self.random.effect_spans, strict=True)
        return [sums[span].reshape(term.grouping.count, term.width, size) for term, span in spans]

    @cached_property
    def _prior(self) -> GroupedPrior:
        prior, spread = self.prior, None
        plain = CoefficientDensity(
            prior.mean, self.prior_root, self.prior_df, log_flat_density(prior)
        )
        if isinstance(prior, ZellnerPrior) and prior.flat < len(prior.mean):
            root = prior.precision_chol(self.squares.root)
            directions = (root[root.any(axis=1)] @ invert_triangular(self.squares.root)).T
            n = self.likelihood.prior_sample_size(self.outcomes, self.null.rows)
            spread = group_spread(self.random.terms, self.overlaps, directions, n)
        return GroupedPrior(plain, self.random.terms, spread)

    @cached_property
    def _problem(self) -> Problem:
        parts = self.outcomes, self.matrix, self.random, self.scale, self._prior
        if not self.likelihood.has_cutpoints:
            return Problem(*parts, self.mode, self.null.weights, self._ridges)
        # Ridges of ratings move the cutpoints too. While some rows hold, the sampler follows them.
        has_gaps = self.likelihood.extras.size > 1
        is_conical = has_gaps and self.prior_df < np.inf and bool(self._separated.all())
        return Problem(*parts, self.mode, self.null.weights, is_conical=is_conical)

    @cached_property
    def located(self) -> Located:
        found = Located.of(self._problem)
        if found.target.modes.points[0, : len(self.random.priors)].max() > np.log(_SUSPECT_SD):
            require_unseparated(self, self.random.terms)
        return found

    @property
    def typical_extras(self) -> Array:
        if not self._is_within_reach:
            return self.mode.extras
        target = self.located.target
        return self._problem.working_extras(
            target.modes.points[:1, self.random.size : target.outer]
        )[0]

    @cached_property
    def _targets(self) -> dict[str, Target]:
        return {}

    def target(self, method: str) -> Target | None:
        if method not in ("auto", "metropolis", "nuts") or not self._is_within_reach:
            return None
        if method not in self._targets:
            self._targets[method] = target_for(self.located, method, self.pymc_model)
        return self._targets[method]

    @property
    def _is_within_reach(self) -> bool:
        return self._problem.layout.other_size <= _MAX_DENSE_EFFECTS

    def require_within_reach(self, purpose: str) -> None:
        """Refuse what needs the working model, if that would be too large."""
        if not self._is_within_reach:
            raise InputError(
                "Outside its largest grouping factor the model has "
                f"{self._problem.layout.other_size:,} effects, and the limit for {purpose} is "
                f"{_MAX_DENSE_EFFECTS:,}."
            )

    def draw_effects(self, draws: Draws, rng: np.random.Generator) -> Draws:
        return self.located.target.draw_effects(draws, rng)

    def declare(self, model: pm.Model) -> None:
        model.add_coord("row", length=len(self.matrix))
        effects, relative = self.random.declare(model, setting(self.scale))
        factors, beta = [setting(self.scale) * factor for factor in relative], None
        if self.columns:
            plain, centre = self._prior.plain, self.mode.centre
            kind, width = (LinearNormal, 1.0) if plain.df == np.inf else (LinearStudent, plain.df)
            beta = kind(
                "beta",
                *(setting(plain.mean), self._prior.declared_root(factors), setting(width)),
                setting(centre),
                log_flat=plain.log_flat,
                dims="term",
                default_transform=Whitened(centre, self.mode.cov_factor),
            )
        entries = declared_entries(self.random.terms, factors)
        groups = effects, (entries * setting(self._problem.mean_squares)).sum()
        declaration.declare_response(
            model, self.outcomes, self.matrix, beta, self.mode.extras, groups
        )

    # Hypotheses and submodels

    def _split_off_random(self, region: Region) -> tuple[Region, Region]:
        """Return the constraints on the GLM's own parameters, and those on the random terms."""
        size = len(self._fixed.parameters)
        own = [(row[:size], at) for row, at in region if not row[size:].any()]
        random = [(row[size:], at) for row, at in region if not row[:size].any()]
        if len(own) + len(random) < len(region):
            raise InputError("An equality cannot tie a coefficient to an sd or a correlation.")
        return Region.of(own, size), Region.of(random, len(self.parameters) - size)

    def restrict(self, equalities: Region) -> Glm:  # type: ignore[override]
        own, on_random = self._split_off_random(equalities)
        smaller = super().restrict(own) if len(own) else self
        if not len(on_random):
            return smaller
        random = self.random.restrict(on_random)
        return replace(smaller, random=random) if random.terms else smaller.without_groups()

    def on_rows(self, rows: Array) -> Self:
        return replace(super().on_rows(rows), random=self.random.on_rows(rows))

    def draw_prior(self, rng: np.random.Generator, count: int) -> Draws:
        """Draw β, the sds and the correlations. A flat direction of β is arbitrary."""
        points = self.random.draw_points(rng, count, self.scale)
        draws = self.random.draws(points, self.scale)
        return draws | {"beta": self._prior.draw(self._problem.factors(points), rng)}

    def _is_drawn(self, rows: Array) -> bool:
        """Tell whether the prior of some rows of weights is proper, and needs the variances."""
        size, stop = len(self.columns), len(self._fixed.parameters)
        is_flat = (
            isinstance(self.prior, ZellnerPrior) and self.prior.is_flat_in(rows[:, :size]).any()
        )
        is_widened = self._prior.spread is not None and rows[:, :size].any()
        is_refused = is_flat or rows[:, size:stop].any()
        return bool(not is_refused and (is_widened or rows[:, stop:].any()))

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        size, stop = len(self.columns), len(self._fixed.parameters)
        # No variance changes the chance of one sign.
        is_sign = len(inequalities) == 1 and inequalities.involved[-1] < size
        is_sign = is_sign and coefficients.centred_on(inequalities.leading(size), self.prior.mean)
        if self._is_drawn(inequalities.rows) and not is_sign:
            draw = partial(self.draw_prior, rng)
            return share_of_draws(inequalities, self.parameters, draw, _ENOUGH_HITS)
        if inequalities.involved[-1] >= stop:
            raise coefficients.no_prior_probability(
                "it joins an sd or a correlation to a parameter whose prior is flat, or a nuisance",
                "test them one at a time",
            )
        return self._fixed.prior_probability(inequalities.leading(stop), rng)

    def prior_distribution(self, rows: Array) -> Posterior:
        if self._is_drawn(rows):
            return DrawnPrior(self.parameters, rows, self.draw_prior)
        if rows[:, : len(self.columns)].any() and isinstance(self.prior, ZellnerPrior):
            return self._fixed.prior_distribution(rows)  # It refuses what is flat.
        return super().prior_distribution(rows)

    def contrast_tests(self, rows: Array, scale: float) -> Sequence[ContrastTest]:
        """Under the identity link, an effect size is in the sd of an observation in its group."""
        if self.likelihood.link is IDENTITY:
            target = self.located.target
            draws = target.joint().constrain(target.modes.points, np.random.default_rng(0))
            extras = self.likelihood.extras.gathered(draws, 1)
            information = self.likelihood.information(self.null.eta[None], self.outcomes, extras)
            scale /= float(np.sqrt(self.outcomes.average(information[0])))
            # The prior widens with the sds in the null's units, which hold the groups' spread.
            ratio = self.outcomes.average(information[0]) * self.scale**2
            within = replace(self.null, weights=self.null.weights * ratio)
            squares = replace(self.squares, factor=self.squares.factor * np.sqrt(ratio))
            own = replace(self, null=within, squares=squares)
            return [own._contrast_test(row, scale) for row in rows]
        return [self._contrast_test(row, scale) for row in rows]

    def submodels(self, search: Search) -> Submodels:
        return GlmmSubmodels(self, search)

    # Maximum likelihood

    def best_fit(self, nodes: int | None = None) -> Maximum:
        """Return the maximum of the likelihood, if there is one."""
        self.require_within_reach("maximum likelihood")
        outcomes, null = fitting.without_priors(self.outcomes, self.null)
        separated = fitting.separation(outcomes, self.matrix, lambda: self.maximum)
        if self.maximum is None or separated.any():
            raise InputError(
                "The likelihood has no maximum: there are too many coefficients, or the data are "
                f"separated at {listing(self.design.response.index[separated], 5) or 'some rows'}. "
                "bm.fit still gives a posterior."
            )
        size = len(self.columns)
        flat = CoefficientDensity(np.zeros(size), np.zeros((size, size)), np.inf, 0.0)
        random = replace(self.random, priors=(HalfStudent(1.0),) * len(self.random.priors))
        prior = GroupedPrior(flat, random.terms, None)
        problem = Problem(
            outcomes, self.matrix, random, self.scale, prior, self.maximum, null.weights
        )
        return Maximum(Located.of(problem).target, nodes)

    def classical(self, null: Region | None, quantiles: Array, **options: Any) -> Estimates:
        nodes = options.pop("nodes", None)
        no_options("classical", options, "nodes")
        nodes = None if nodes is None else whole_number(nodes, "nodes", most=_MAX_NODES)
        best = self.best_fit(nodes)
        extras = best.start.problem.outcomes.likelihood.extras
        labels = self.parameters.labels[: len(self.columns)]
        labels += Parameters({extra.name: extra.coords for extra in extras}).labels
        details = {
            "nodes": len(best.rule),
            "converged": best.converged,
            "singular": best.is_singular,
        }
        test = None if null is None else self._test(best, null)
        table = best.table(labels, quantiles)
        return Estimates("maximum likelihood", table, best.log_likelihood, test, details)

    def _test(self, best: Maximum, null: Region) -> Test:
        size, stop = len(self.columns), len(self._fixed.parameters)

        def gain_over(smaller: Glm) -> float:
            if isinstance(smaller, Glmm):
                return best.log_likelihood - smaller.best_fit(best.nodes).log_likelihood
            assert smaller.maximum is not None
            return best.log_likelihood - smaller.maximum.log_likelihood - self.outcomes.constant

        def on_coefficients(edge: Region) -> Test:
            # A flat prior would refuse this equality, so the columns are restricted directly.
            offset, basis, free = edge.solve()
            smaller = replace(
                self,
                squares=self.squares.substitute(offset, basis),
                prior=self.prior.subsets(free),
                free=free,
                matrix=self.matrix @ basis,
                outcomes=self.outcomes.shifted(self.matrix @ offset),
            )
            statistic, df = max(2 * gain_over(smaller), 0.0), size - len(free)
            return Test("likelihood-ratio test", special.chdtrc(df, statistic), statistic, (df,))

        if null.involved[-1] < size:
            return tested_at_edge(null.leading(size), best.beta, on_coefficients)
        if null.involved[0] < stop or len(null.inequalities):
            raise InputError(
                "A classical test of a mixed model is about its coefficients, or else sets some of "
                "its sds and correlations to 0."
            )
        fewer = self.random.restrict(self._split_off_random(null)[1])
        return likelihood_ratio_test(gain_over(self.restrict(null)), self.random, fewer)

    # Predictions, checks and plots

    def residual_variance(self, draws: Draws) -> Array:
        """Follow Nakagawa, Johnson and Schielzeth (2017), at the overall mean of the response."""
        likelihood, outcomes, extras = self.likelihood, self.outcomes, self.gathered(draws).extras
        if likelihood.has_trials or likelihood.has_cutpoints:
            return np.full(len(extras), ERROR_VARIANCE[likelihood.link])
        eta = np.full((len(extras), 1), outcomes.average(self.null.eta))
        zero_matrix = None if outcomes.zero_matrix is None else 0 * outcomes.zero_matrix[:1]
        rows = Rows(outcomes.average(outcomes.size[None]), zero_matrix)
        mean, variance = likelihood.mean(eta, rows, extras), likelihood.variance(eta, rows, extras)
        if likelihood.link is LOG:
            variance = np.log1p(variance / mean**2)
        elif likelihood.link is LOGIT:  # That of the logit of a beta variable.
            precision = mean * (1 - mean) / variance - 1
            variance = special.polygamma(1, [mean * precision, (1 - mean) * precision]).sum(axis=0)
        return np.broadcast_to(variance, eta.shape)[:, 0]

    def rows_to_predict(
        self, new_data: Any, draws: Draws, rng: np.random.Generator | None
    ) -> predictive.NewRows:
        new = super().rows_to_predict(new_data, draws, rng)
        frame = None if new_data is None else as_frame(new_data, "new_data")
        groups = GroupRows.of(self.random, self.design, frame, unnamed_are_new=rng is not None)
        draws = self.with_latent(draws) if groups.needs_effects else draws
        # A new group's mean is uncertain too, so even means need some noise.
        parts = new.matrix, new.offset, new.rows, new.index
        return GroupedRows(*parts, groups, draws, rng or np.random.default_rng(0))

    def _row_effects(self, draws: Draws) -> Array:
        """Return what the groups add to each fitted row, by draw and row."""
        effects = [each.reshape(len(each), -1) for each in self.random.effects_in(draws)]
        return np.hstack(effects) @ effect_columns(self.random.terms, len(self.matrix)).T

    def replicate(self, values: Mapping[str, Array], rng: np.random.Generator) -> pd.DataFrame:
        """Give every level new effects, as a new sample of groups would have."""
        return self.without_groups(self.random.new_effects(values, rng)).replicate(values, rng)

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        random, few = self.random, thinned_draws(draws, mixed_checks.DRAWS)
        if EFFECTS not in few:
            few |= self.draw_effects(few, rng)
        gathered, used = self.gathered(few), np.flatnonzero(self.outcomes.size)
        eta = gathered.beta @ self.matrix.T + self.outcomes.offset + self._row_effects(few)
        outcomes, rows = predictive.unfolded(self.outcomes.take(used), used, rng)
        found = checks.residual_checks(
            *(outcomes, eta[:, rows], gathered.extras, rng),
            index=self.design.response.index[rows],
            matrix=self.matrix[rows],
            columns=self.columns,
            terms=self.terms,
            random=random.on_rows(rows).terms,
        )
        standard = [
            few[STANDARD_EFFECTS][:, span].reshape(len(eta), -1, term.width)
            for term, span in zip(random.terms, random.effect_spans, strict=True)
        ]
        return [*found, *mixed_checks.effect_checks(random.terms, standard)]

    def residual_table(self, draws: Draws, rng: np.random.Generator) -> pd.DataFrame:
        means = {EFFECTS: self.with_latent(draws)[EFFECTS].mean(axis=0, keepdims=True)}
        return self.without_groups(self._row_effects(means)[0]).residual_table(draws, rng)

    def curve_draws(
        self, matrix: Array, draws: Draws, rng: np.random.Generator
    ) -> tuple[Array, None]:
        """Draw a typical group's mean. A band for its new values would leave the others out."""
        return super().curve_draws(matrix, draws, rng)[0], None


@dataclass(frozen=True, eq=False)
class OrdinalGlmm(Glmm, OrdinalGlm):
    """Its cutpoints' prior is about the shares over new groups, and not within one."""

    plain = OrdinalGlm


@dataclass(frozen=True, eq=False)
class TwoPartGlmm(Glmm, TwoPartGlm):  # type: ignore[misc]
    """Its random terms are in the count part."""

    plain = TwoPartGlm


def with_random_terms(model: Glm, sd_prior: object) -> Glmm:
    """Add to a GLM the random terms of its formula."""
    kind = {each.plain: each for each in (Glmm, OrdinalGlmm, TwoPartGlmm)}[type(model)]
    own, scale = {each.name: getattr(model, each.name) for each in fields(model)}, 1.0
    if model.likelihood.link is IDENTITY:
        scale = float(np.sqrt(model.outcomes.count / model.null.weights.sum()))
    found = kind(**own, random=RandomEffects.of(model.design, sd_prior), scale=scale)
    require_identified(model, found.random.terms, found.overlaps)
    return found


class GlmmSubmodels(MixedSubmodels[LinearSpec]):
    """Scored by BIC, or screened by a rough integral over each one's parameters."""

    def __init__(self, full: Glmm, search: Search) -> None:
        super().__init__(full, search.space, search.score, lambda spec: spec)  # type: ignore[arg-type, return-value]
        self.rows = full.null.rows
        full.require_within_reach("a search")

    def _score(self, model: Glmm) -> float:  # type: ignore[override]
        if self.is_screened:
            return Warped(model.located.target).rough_log_integral
        return model.best_fit().log_likelihood - len(model.columns) / 2 * np.log(self.rows)
