"""The factory `meta_analysis`, and the simulation of a planned one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable
from scipy import special

from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError, silenced, warn
from bayesmodels.inputs.arrays import numbers
from bayesmodels.inputs.options import choice, listing
from bayesmodels.models.meta_analysis.bias import ROBMA, SIGNS, Bias, read_account
from bayesmodels.models.meta_analysis.checks import HETEROGENEOUS
from bayesmodels.models.meta_analysis.classical import Regression, cochran_test
from bayesmodels.models.meta_analysis.model import ExactMetaAnalysis, spec_for
from bayesmodels.models.meta_analysis.priors import (
    SlopePrior,
    default_priors,
    default_slope_prior,
    read_mu_prior,
    read_tau_prior,
    unit_of,
)
from bayesmodels.models.meta_analysis.problem import Problem
from bayesmodels.models.meta_analysis.studies import MEASURES, Studies, line_up, read_studies
from bayesmodels.priors import Normal, Prior, ZellnerSiow
from bayesmodels.sampling.progress import track
from bayesmodels.spec.checks import LEVEL
from bayesmodels.spec.factories import factory
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study

# A result is significant, at the two-sided 5% level, beyond this z.
_SIGNIFICANT_Z = special.ndtri(0.975)
# Each simulated meta-analysis is fitted on its own, in time that grows with its studies.
_MAX_PLANNED_STUDIES = 10_000


def _plan(study: Study, log_bf: LogBayesFactor, se: Any = None, **options: Any) -> Simulated:
    """Simulate meta-analyses, whose sizes are numbers of studies."""
    study.require(["mu", "tau"])
    if se is None:
        raise InputError(
            "Planning a meta-analysis needs se=, the standard error expected of each study: one "
            "number, or several to take in turn."
        )
    if unknown := set(options) - {"measure", "prior", "tau_prior"}:
        raise InputError(f"design takes se, measure, prior and tau_prior, not {listing(unknown)}.")
    sizes = study.arms(1)[:, 0]
    if sizes[-1] > _MAX_PLANNED_STUDIES:
        raise InputError(
            f"A planned meta-analysis can have at most {_MAX_PLANNED_STUDIES:,} studies."
        )
    errors = np.resize(numbers(se, "se").to_numpy(), sizes[-1])
    with silenced():
        spec = meta_analysis(np.zeros(len(errors)), errors, **options).spec
    if not isinstance(spec, ExactMetaAnalysis):
        raise InputError("design needs a normal, Cauchy or Student prior on mu.")
    mu, tau = study.numbers("mu"), study.numbers("tau")
    if (tau < 0).any():
        raise InputError("The true tau is a standard deviation, so it cannot be negative.")
    logs = np.empty((study.simulations, len(sizes)))
    for i in track(range(study.simulations), "Simulating studies"):
        y = study.rng.normal(mu[i], np.hypot(errors, tau[i]))
        for j, size in enumerate(sizes):
            studies = Studies(y[:size], errors[:size], pd.RangeIndex(size), np.ones(size, bool))
            logs[i, j] = log_bf(ExactMetaAnalysis(replace(spec.problem, studies=studies)))
    return logs, spec, {"mu": mu, "tau": tau}


@factory("estimates", "se", "moderators", planner=_plan)
def meta_analysis(
    estimates: ArrayLike | pd.Series | Mapping[str, float],
    se: ArrayLike | pd.Series | Mapping[str, float],
    *,
    measure: str | None = None,
    moderators: pd.DataFrame | pd.Series | Mapping[str, ArrayLike] | ArrayLike | None = None,
    bias: str | None = None,
    prior: Prior | TensorVariable | float | None = None,
    tau_prior: Prior | TensorVariable | float | None = None,
    beta_prior: ZellnerSiow | Normal | None = None,
    bias_model: str | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Pool the estimates of several studies, whose true effects are N(mu, tau²).

    `bayesmodels.fit` gives the random-effects analysis. `bayesmodels.select` weighs the models with
    and without an ``effect``, ``heterogeneity``, each moderator and ``bias``, and averages them.

    Parameters
    ----------
    estimates : array-like
        One for each study. The index of a Series names the studies.
    se : array-like or float
        Their standard errors. If you have variances, such as metafor's ``vi``, take their roots.
    measure : {"smd", "fisher_z", "log_odds_ratio", "log_risk_ratio"}, optional
        What the estimates are, which sets the scale of the default priors. Without it, both
        ``prior`` and ``tau_prior`` must be given, in the units of the estimates.
    moderators : DataFrame, Series or array-like, optional
        Columns of numbers or of categories, whose slopes are ``beta``. ``mu`` is then the effect
        at their average.
    bias : {"positive", "negative"}, optional
        Allow for publication bias towards results of this sign. A fit then averages over six
        selection models, PET and PEESE, and ``select`` weighs the 36 models of R's RoBMA.
    prior : prior or float, optional
        On ``mu``: `Cauchy`, `Normal`, `StudentT`, `Flat` or a PyMC distribution; a number fixes it.
        By default Cauchy(0, 0.707) for ``"smd"``, and that in the units of any other measure.
    tau_prior : prior or float, optional
        `HalfCauchy`, `HalfNormal`, `InverseGamma` or a PyMC distribution; 0 gives the fixed-effect
        model. By default a half Cauchy of half the scale of the default on ``mu``.
    beta_prior : ZellnerSiow or Normal, optional
        By default ``ZellnerSiow(0.5)`` for ``"smd"``: a Cauchy of that scale on the change over one
        sd of a moderator.
    bias_model : str, optional
        One model of bias in place of the eight: ``"PET"``, ``"PEESE"``, or the p-values at which
        selection steps, as in ``"one-sided 0.025, 0.5"`` or ``"two-sided 0.05"``.
    missing : {"raise", "drop"}
        Whether studies with a missing value are refused, or left out.

    Returns
    -------
    pymc.Model
        With ``mu``, ``tau`` and any ``beta``. Bias adds ``pet`` and ``peese``, and ``omega``: the
        relative chance of publication in each interval of one-sided p-values.

    Notes
    -----
    The default prior on ``mu`` is metaBMA's. Its scale is 0.354 for ``"fisher_z"``, and 1.283 for
    the two log ratios. Without ``bias`` the fit is exact, unless ``mu`` has a PyMC prior. A
    fixed-effect model warns if the studies contradict it. Moderators that hold integer codes are
    numbers, unless they are Categoricals.

    With ``bias``, `select` gives no bias the prior probability 1/2, and shares the rest as follows.

    - Six selection models have 1/24 each. They step at two-sided p-values of 0.05, or of 0.05 and
      0.1; or at one-sided p-values of 0.05; 0.025 and 0.05; 0.05 and 0.5; or 0.025, 0.05 and 0.5.
      ``omega`` is relative to the most significant results.
    - PET has 1/8. It shifts each estimate by ``pet`` times its standard error, and ``pet`` is half
      Cauchy with the scale 1.
    - PEESE has 1/8. It shifts by ``peese`` times the squared standard error, and ``peese`` is half
      Cauchy with the scale 5 for ``"smd"``.

    `fit` takes an effect, heterogeneity and some bias for granted; ``fit.bayes_factor("no bias")``
    tests the last. With one ``bias_model``, `classical` fits it as metafor does.

    Examples
    --------
    >>> studies = bm.datasets.load("raudenbush")
    >>> model = bm.meta_analysis(studies.yi, np.sqrt(studies.vi), measure="smd")
    >>> bm.fit(model).summary().round(2)
         mean    sd  lower  upper
    mu   0.08  0.06  -0.02   0.21
    tau  0.14  0.08   0.01   0.31
    >>> bm.select(model).inclusion.posterior.round(2).to_dict()
    {'effect': 0.15, 'heterogeneity': 0.34}
    """
    kind = None if measure is None else MEASURES[choice(_lower(measure), "measure", list(MEASURES))]
    if kind:
        usual, usual_tau = default_priors(kind)
        prior = usual if prior is None else prior
        tau_prior = usual_tau if tau_prior is None else tau_prior
    elif prior is None or tau_prior is None:
        raise InputError(
            f"A prior on an effect has its units, so name the measure: one of {listing(MEASURES)}. "
            "For any other, give both prior and tau_prior in the units of the estimates, as in "
            "prior=bm.Cauchy(0, 5), tau_prior=bm.HalfCauchy(2.5)."
        )
    estimates, se, moderators = line_up(estimates, se, moderators)
    studies = read_studies(estimates, se, moderators, missing)
    mu_prior, slope_prior, accounts = read_mu_prior(prior), SlopePrior.none(), None
    if studies.terms:
        beta_prior = (
            default_slope_prior(unit_of(kind, mu_prior)) if beta_prior is None else beta_prior
        )
        slope_prior = SlopePrior.read(beta_prior, studies)
    elif beta_prior is not None:
        raise InputError("beta_prior needs moderators, whose slopes it is the prior of.")
    if bias is not None:
        side = choice(_lower(bias), "bias, the sign of the results that are favoured,", list(SIGNS))
        chosen = ROBMA if bias_model is None else (read_account(bias_model),)
        accounts = Bias.of(chosen, side, unit_of(kind, mu_prior))
    elif bias_model is not None:
        raise InputError("bias_model needs bias='positive' or 'negative', the favoured sign.")
    problem = Problem(studies, kind, mu_prior, read_tau_prior(tau_prior), slope_prior, accounts)
    _warn_of_doubtful_choices(problem)
    data = {"estimates": estimates, "se": se, "moderators": moderators}
    return build(spec_for(problem), **data, prior=prior, tau_prior=tau_prior, beta_prior=beta_prior)


def _lower(word: Any) -> Any:
    return word.lower() if isinstance(word, str) else word


def _warn_of_doubtful_choices(problem: Problem) -> None:
    """Warn of a fixed effect that the studies contradict, and of bias towards the wrong side."""
    studies, bias = problem.studies, problem.bias
    if bias is None:
        has_test = problem.fixed_tau == 0 and problem.fixed_mu is None and Regression.of(problem).df
        if has_test and (p_value := cochran_test(problem).p_value) < LEVEL:
            warn(f"By Cochran's Q (p = {p_value:.2g}), {HETEROGENEOUS}.")
        return
    z = bias.sign * studies.y / studies.se
    favoured, opposite = (z > _SIGNIFICANT_Z).sum(), (z < -_SIGNIFICANT_Z).sum()
    if opposite > 2 * favoured + 1:
        other = next(side for side in SIGNS if side != bias.side)
        warn(
            f"bias={bias.side!r} says that {bias.side} results are favoured, but {opposite} "
            f"studies are significantly {other} and {favoured} {bias.side}. Did you mean "
            f"bias={other!r}?"
        )
