"""The public factory of an ANOVA."""

from typing import Any

import pandas as pd
import pymc as pm

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.inputs.random_terms import read_random_terms
from bayesmodels.models.anova import scales
from bayesmodels.models.anova.design import EffectCoding, read_anova
from bayesmodels.models.anova.model import Anova
from bayesmodels.models.linear.coefficients import require_independent
from bayesmodels.models.mixed.effects import sd_labels
from bayesmodels.models.mixed.planning import plan_by_layout
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.priors import TermScales
from bayesmodels.spec.factories import factory
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    return plan_by_layout(anova, study, log_bf, **options)


@factory("data", planner=_plan)
def anova(
    formula: str,
    data: pd.DataFrame,
    *,
    subject: str | None = None,
    prior: TermScales | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model a response by factors and covariates, under the default priors of Bayesian ANOVA.

    The priors are those of R's BayesFactor and of JASP. A balanced design is fitted exactly.

    Parameters
    ----------
    formula : str
        Such as ``"len ~ supp * C(dose)"``. Text, categorical and boolean columns are factors. A
        numeric one is a covariate unless it is in ``C()``. Random terms, such as ``(1 | item)``,
        are written as in `regression`.
    data : pandas.DataFrame
        In long form, with a row for each measurement.
    subject : str, optional
        The column that says whose measurement a row is. Each subject gets an intercept, and a
        slope on every within-subject term that the data can tell from the residual.
    prior : TermScales, optional
        By default it has BayesFactor's scales, but for any that would overrule the data: that of
        an effect between subjects who differ by many σ, and that of a random term which hardly
        varies over many trials. The printout shows them. A prior that is given is never changed.
    missing : {"raise", "drop"}

    Returns
    -------
    pymc.Model
        With the variables ``beta`` (dimension ``term``) and ``sigma``. ``beta`` holds the grand
        mean, the deviations of each factor's levels but the last, and the covariates' slopes.

    Notes
    -----
    The prior is that of Rouder, Morey, Speckman and Province (2012). Each term's orthonormal
    effects are N(0, gσ²), with a g of its own that is InverseGamma(1/2, scale²/2). All the terms
    with a covariate share one g-prior. The grand mean is flat, and σ² has the prior 1/σ². With two
    levels within subjects this is not the paired t test, whose effect size is measured against the
    sd of the differences.

    An interaction needs all the terms beneath it, and a row in each of its cells. A factor's
    deviations, such as ``supp[S.OJ]``, sum to 0 whatever the sizes of its cells, and covariates are
    centred. With one row in each cell, ``subject`` adds a slope on every within-subject term but
    the highest interaction.

    - `select` keeps the random terms in every model, and by default makes all models equally
      likely.
    - Beneath an interaction, ``"a != 0"`` tests the average over the other factors.
    - `Fit.sensitivity` varies the scales of the fixed terms, and `Fit.sequential` adds one subject
      at a time.
    - In an unbalanced design, the shares of `Fit.variance_explained` overlap.
    - `Fit.check` tests normality, outliers, equal variances or sphericity, missing slopes and the
      prior.
    - The F tests of `classical` are those of R's ``aov`` if the design is balanced, and otherwise
      of type III, with Satterthwaite's degrees of freedom.

    Examples
    --------
    >>> model = bm.anova("RT ~ shape * color", bm.datasets.load("puzzles"), subject="ID")
    >>> np.exp(bm.select(model).inclusion.matched_log_bf).round(3).to_dict()
    {'shape': 1.804, 'color': 2.121, 'shape:color': 0.373}
    """
    if not isinstance(prior, TermScales | None):
        raise InputError(
            f"The prior of an ANOVA is TermScales(fixed, random, covariates), not {prior!r:.80}. "
            "For other priors, use bm.regression."
        )
    design = read_anova(formula, data, subject, missing)
    assert isinstance(design.coding, EffectCoding)
    squares = LeastSquares.of(design.matrix, design.response.to_numpy(), None, True)
    if squares.is_constant(True)[-1]:
        raise InputError(f"The response {design.response.name!r} is constant in these rows.")
    require_independent(squares, design.columns, True)
    terms = read_random_terms(design)
    names = design.coding.by_kind(design.terms, sd_labels(terms))
    spec = Anova.under(scales.respelled(prior or scales.DEFAULT, names), design, squares, terms)
    if prior is None:
        spec = spec.suited()
    if subject is None:
        return build(spec, prior=spec.scales)
    # Fewer rows might get fewer slopes, so a model that is made again has these written out.
    return build(spec, prior=spec.scales, formula=design.explicit_formula, subject=None)
