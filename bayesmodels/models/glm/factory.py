"""The factory for generalised linear models."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from bayesmodels import priors
from bayesmodels.backend.factory_model import build
from bayesmodels.errors import InputError
from bayesmodels.inputs.arrays import as_series, has_labels, require_counts
from bayesmodels.inputs.formula_text import split_zero_part
from bayesmodels.inputs.formulas import Design, read_design
from bayesmodels.inputs.frames import as_frame
from bayesmodels.inputs.random_terms import warn_of_identifiers
from bayesmodels.models.glm.assembly import DEFAULT_PRIOR, GlmPrior, assemble, checked, noting
from bayesmodels.models.glm.continuous import HEAVY_NU_PRIOR, MIN_UNPRESSED_NU, Student
from bayesmodels.models.glm.counts import Binomial
from bayesmodels.models.glm.families import read_likelihood
from bayesmodels.models.glm.glmm.model import Glmm, with_random_terms
from bayesmodels.models.glm.likelihoods import Likelihood, Outcomes, require_few_observations
from bayesmodels.models.glm.links import LOG
from bayesmodels.models.glm.model import Glm
from bayesmodels.models.glm.ordinal import Ordinal, read_scale
from bayesmodels.models.glm.ordinal_model import OrdinalGlm
from bayesmodels.models.glm.zero_model import TwoPartGlm
from bayesmodels.models.glm.zeros import with_predictors
from bayesmodels.models.linear.coefficients import require_independent
from bayesmodels.models.mixed import sd_priors
from bayesmodels.models.mixed.planning import plan_by_layout
from bayesmodels.numerics.least_squares import LeastSquares
from bayesmodels.spec.factories import factory
from bayesmodels.spec.studies import LogBayesFactor, Simulated, Study


def _plan(study: Study, log_bf: LogBayesFactor, **options: Any) -> Simulated:
    likelihood = read_likelihood(options.get("family", ""), None)

    def stand_in(rows: int) -> np.ndarray:
        """Make a response that the family takes, for a table that has none."""
        if likelihood.has_cutpoints:
            return study.rng.permutation(
                np.arange(rows) % (np.size(study.truth.get("cutpoints", 0)) + 1) + 1
            )
        values = study.rng.uniform(0.1, 0.9, rows)
        return (
            np.floor(values * (2 if likelihood.has_trials else 4))
            if likelihood.is_discrete
            else values
        )

    return plan_by_layout(glm, study, log_bf, stand_in=stand_in, **options)


@factory("data", "trials", "offset", "exposure", "frequencies", planner=_plan)
def glm(
    formula: str,
    data: pd.DataFrame | Mapping[str, ArrayLike],
    *,
    family: str,
    link: str | None = None,
    trials: str | ArrayLike | None = None,
    offset: str | ArrayLike | None = None,
    exposure: str | ArrayLike | None = None,
    frequencies: str | ArrayLike | None = None,
    zero: str | None = None,
    nu: float | None = None,
    prior: GlmPrior | None = None,
    sd_prior: priors.Prior
    | TensorVariable
    | Mapping[str, priors.Prior | TensorVariable]
    | None = None,
    alpha_prior: priors.Lomax | priors.InverseGamma | None = None,
    cutpoint_prior: priors.Dirichlet | priors.Normal | None = None,
    nu_prior: priors.Gamma | None = None,
    phi_prior: priors.Lomax | priors.Gamma | priors.InverseGamma | None = None,
    shape_prior: priors.Lomax | priors.Gamma | priors.InverseGamma | None = None,
    sigma_prior: priors.HalfNormal | priors.HalfCauchy | None = None,
    zero_prior: priors.Beta | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> pm.Model:
    """Model a response whose mean is link⁻¹(Xβ + offset), with X from a formula.

    Parameters
    ----------
    formula : str
        As for `regression`. A binary response is 0 and 1, no and yes, or two categories.
        It may also have ``cbind(successes, failures)`` on its left, and ``offset(...)`` terms.
        An ordinal response is an ordered Categorical, or whole numbers. Random terms, such as
        ``(1 | subject)`` or ``(x | subject)``, make it a generalised linear mixed model.
    data : pandas.DataFrame or mapping of columns
    family : str
        For measurements, ``"normal"``, ``"student"`` (robust to outliers) or ``"gamma"``
        (positive). For shares between 0 and 1, ``"beta"``. For ratings, ``"ordinal"``. For counts,
        ``"binomial"``, ``"poisson"`` or ``"negative_binomial"``; the last two may be prefixed by
        ``"zero_inflated_"`` or ``"hurdle_"``.
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse"}, optional
        By default identity for the normal and Student families; logit for the binomial, beta and
        ordinal ones; and log for the rest.
    trials : str, int or array-like, optional
        For grouped binomial rows, the trials that the response counts the successes of.
    offset : str or array-like, optional
        A term of the linear predictor whose coefficient is 1.
    exposure : str or array-like, optional
        For counts, a number that multiplies the mean. Under the log link it is the same as
        the offset log(exposure).
    frequencies : str or array-like, optional
        How many observations each row stands for. The result is that of the rows written out.
    zero : str, optional
        For a zero-inflated or hurdle family, predictors of the chance of a zero, as in
        ``"~ age + sex"``. They may also follow a bar in the formula: ``"y ~ x | age + sex"``.
    nu : float, optional
        Fixes the degrees of freedom of the Student family, which are otherwise estimated.
    prior : ZellnerSiow, GPrior, Normal, Flat or InverseG, optional
        ``ZellnerSiow(df=3)`` by default: a Student prior on the slopes that is worth one
        observation, and flat on the intercept.
    sd_prior : EffectSize, a prior on a positive number, or a mapping of them, optional
        For the sds of random terms, as in `regression`. By default each is half Cauchy with the
        scale 1 on the scale of the link, which is ``EffectSize(1)``.
    alpha_prior : Lomax or InverseGamma, optional
        For the negative binomial, whose variance is mean + mean²/alpha. ``Lomax(0.5)`` by default.
    cutpoint_prior : Dirichlet or Normal, optional
        By default ``Dirichlet(1)`` on the shares of the ordinal categories. With ``Normal`` the
        cutpoints are sorted draws from it.
    nu_prior : Gamma, optional
        By default ``Gamma(2, 0.1, shift=2)``, under which the errors have a variance. If the data
        then put ``nu`` below 3, the shift is 1, and a prediction may have no finite sd.
    phi_prior, shape_prior : Lomax, Gamma or InverseGamma, optional
        For the beta family's precision and the gamma family's shape. ``Lomax(0.5)`` by default.
    sigma_prior : HalfNormal or HalfCauchy, optional
        For the normal and Student families. By default σ² has the improper prior 1/σ².
    zero_prior : Beta, optional
        For the chance of an extra zero, or in a hurdle of any zero. ``Beta(1, 1)`` by default.
    missing : {"raise", "drop"}
        What to do with rows that lack a value which the model uses.

    Returns
    -------
    pymc.Model
        With the variable ``beta`` (dimension ``term``), and those of its family: ``sigma``, ``nu``,
        ``shape``, ``phi``, ``cutpoints``, ``alpha``, ``zero`` or ``zero_beta``. Random terms add
        ``sd``, ``correlation`` and ``group_effect``.

    Warns
    -----
    DataWarning
        If the data are separated, are overdispersed for a Poisson or binomial family, or leave
        an ordinal category empty.

    Notes
    -----
    **Links.** Besides its default, the normal family takes the log link; the gamma the inverse (R's
    default) and identity; the ordinal the probit; the binomial the probit, cloglog, log and
    identity; and the Poisson and negative binomial the identity. Where a link can leave the range
    of the mean, the prior is truncated to the coefficients that keep every fitted value in range.
    It is renormalised if its mass there is finite.

    **Variances.** The gamma family has mean²/shape, and the beta family mean (1 − mean)/(1 + phi).
    The Student family's ``sigma`` is a scale, not an sd, and ``nu_prior`` must keep ``nu`` at 1 or
    more. Student errors are refused if the formula fits about two thirds of the data exactly, as σ
    then has no posterior.

    **Priors.** Let Xc be the centred design, and W each row's information under the intercept-only
    fit. By default the slopes are multivariate Student, with the scale matrix n scale² (Xc′WXc)⁻¹.
    The intercept is flat, as is the overall level in ``0 + group``. n counts trials for the
    binomial family, events for the Poisson families, and otherwise observations. `GPrior` has light
    tails, which pull a steep slope towards 0. `Normal` is independent on every coefficient, the
    intercept too. `Flat` is refused if separation leaves the posterior improper, and so is a ``df``
    of 1 or less if every row is separated.

    **Ratings.** P(response ≤ j) = F(cutpointⱼ − Xβ), as in R's ``polr`` and ``clm``. The default
    prior is on the categories' shares at the average row or among all the rows, with equal chances.
    Means, effects and predictions average a score: the categories themselves if they are increasing
    numbers, and otherwise 1, 2, 3 and so on. An empty category is kept, but `classical` leaves it
    out.

    **Zeros.** ``zero_beta`` is on the log odds of a zero, and always has the prior
    ``ZellnerSiow(df=3)``, worth one toss of a fair coin. ``zero`` is then the chance at the means
    of its predictors. `select` searches the count part. Means, contrasts and effects give the two
    parts side by side, and predictions the count as a whole.

    **Random terms.** The sds are on the scale of the link. Under the identity link, the scale of
    their prior is the response's spread about its overall level. Shares of variance and intraclass
    correlations are on the latent scale, where the residual variance is π²/3 for a logit, 1 for a
    probit, π²/6 for a cloglog, and log(1 + variance / mean²) at the overall mean for a log. A zero
    part takes no random terms. Links that can leave the mean's range are refused, since normal
    effects have no bounds. So are yes-or-no data that never vary within a group, or that the terms
    predict perfectly, since nothing limits the sd.

    `classical` gives maximum likelihood and likelihood-ratio tests, as R's ``glm``, ``polr``,
    ``clm``, ``zeroinfl`` and ``hurdle`` do. The normal and gamma families have t intervals and F
    tests. With random terms the intervals are Wald's, which are too narrow for an effect between a
    few groups, and ``nodes=1`` is Laplace's method, the default of lme4's ``glmer``.

    Examples
    --------
    >>> snoring = bm.datasets.load("snoring")
    >>> model = bm.glm("yes ~ score", snoring, family="binomial", trials=snoring.yes + snoring.no)
    >>> bm.fit(model, seed=1).summary()["mean"].round(1)
    beta[Intercept]   -3.9
    beta[score]        0.4
    Name: mean, dtype: float64
    """
    likelihood = read_likelihood(
        family,
        link,
        nu=nu,
        alpha_prior=alpha_prior,
        cutpoint_prior=cutpoint_prior,
        nu_prior=nu_prior,
        phi_prior=phi_prior,
        shape_prior=shape_prior,
        sigma_prior=sigma_prior,
        zero_prior=zero_prior,
    )
    size_name, sizes = likelihood.size_name, {"trials": trials, "exposure": exposure}
    for name, value in sizes.items():
        if value is not None and name != size_name:
            raise InputError(f"The {likelihood.name} family takes no {name}.")
    if likelihood.has_zero_part and zero is None:
        formula, zero = split_zero_part(formula)
    elif zero is not None and not likelihood.has_zero_part:
        raise InputError("zero= is for the zero-inflated and hurdle families.")
    is_log_rate = size_name == "exposure" and likelihood.link is LOG
    if offset is not None and is_log_rate and exposure is None:
        data, offset, sizes["exposure"] = _without_infinite_offsets(as_frame(data), offset)
    extras = {"offset": offset, "frequencies": frequencies}
    if size_name:
        extras[size_name] = sizes[size_name]
    design, zero_design = _read_designs(formula, zero, data, missing, extras, likelihood)
    prior = DEFAULT_PRIOR if prior is None else prior
    if design.parsed.random:
        sd_prior = sd_priors.DEFAULT if sd_prior is None else sd_prior
    elif sd_prior is not None:
        raise InputError("sd_prior is for random terms, such as (1 | group), and there are none.")

    def model_of(likelihood: Likelihood) -> Glm:
        plain = checked(_assembled(likelihood, design, zero_design, prior))
        return with_random_terms(plain, sd_prior) if design.parsed.random else plain

    found = model_of(likelihood)
    has_default_nu = isinstance(likelihood, Student) and nu is None and nu_prior is None
    if has_default_nu and found.typical_extras[-1] < MIN_UNPRESSED_NU:
        heavier = likelihood.with_options(nu_prior=HEAVY_NU_PRIOR)
        with suppress(InputError):  # Ties may leave σ no posterior under tails so heavy.
            found, likelihood = model_of(heavier), heavier
    warn_of_identifiers(design, found.random.terms if isinstance(found, Glmm) else ())
    df = found.outcomes.count - found.squares.size
    found = noting(found, found.likelihood.misfit_warning(found.outcomes, lambda: _best(found), df))
    settled = {"formula": formula, "zero": zero, "link": likelihood.link.name, "prior": prior}
    return build(found, **settled, sd_prior=sd_prior, **likelihood.chosen)


def _read_designs(
    formula: str,
    zero: str | None,
    data: Any,
    missing: str,
    extras: Mapping[str, Any],
    likelihood: Likelihood,
) -> tuple[Design, Design | None]:
    """Read the formula, and that of any zero part, on the rows that both can use."""

    def read(text: str, **more: np.ndarray) -> Design:
        return read_design(
            text,
            data,
            missing=missing,
            extras={**extras, **more},
            unless_zero="frequencies",
            takes_random=True,
            allow_factor_response=likelihood.has_cutpoints or likelihood.has_trials,
        )

    design = read(formula)
    if zero is None:
        return design, None
    if not isinstance(zero, str) or "~" in (terms := zero.strip().removeprefix("~")):
        raise InputError(f"zero must be the right side of a formula, such as '~ x', not {zero!r}.")
    other = read(zero := f"{design.parsed.left[0].text} ~ {terms}")
    if not other.has_intercept or other.parsed.offsets or other.parsed.random:
        raise InputError(
            "The zero part always has an intercept, and takes no offset or random term."
        )
    if not np.array_equal(design.used_rows, other.used_rows):
        shared = np.where(design.used_rows & other.used_rows, 1.0, np.nan)
        design, other = read(formula, shared=shared), read(zero, shared=shared)
    # Only the count part has the offset.
    other = replace(other, extras={}, has_offset_argument=False)
    return design, other if other.terms else None


def _assembled(
    likelihood: Likelihood, design: Design, zero_design: Design | None, prior: GlmPrior
) -> Glm:
    if (frequencies := design.extras.get("frequencies")) is not None:
        require_counts(pd.Series(frequencies, design.response.index), "frequencies")
        require_few_observations(frequencies)
    kind = Glm
    if isinstance(likelihood, Binomial):
        design, likelihood = likelihood.read_labels(design)
    if isinstance(likelihood, Ordinal):
        design, scale = read_scale(design)
        kind, likelihood = OrdinalGlm, likelihood.on(scale)
    outcomes = _outcomes(likelihood, design)
    rows = float(outcomes.repeats @ outcomes.size) if likelihood.has_trials else outcomes.count
    if zero_design is None:
        return assemble(kind, design, design.terms, outcomes, prior, rows)
    matrix, columns = zero_design.matrix, zero_design.columns
    require_independent(LeastSquares.of(matrix, outcomes.y, None, True), columns, True)
    if len(columns) > len(matrix):
        raise InputError("The zero part has more coefficients than there are rows.")
    outcomes = with_predictors(outcomes, matrix[:, 1:], columns[1:])
    found = assemble(TwoPartGlm, design, design.terms, outcomes, prior, rows)
    return replace(found, zero_design=zero_design)


def _without_infinite_offsets(frame: pd.DataFrame, offset: Any) -> tuple[pd.DataFrame, Any, Any]:
    """Turn the offset log(0) into an exposure of 0; return the table, offset and exposure."""
    values = frame.get(offset) if isinstance(offset, str) else as_series(offset, "offset")
    if values is None or not (unexposed := values.isin([-np.inf])).any():
        return frame, offset, None
    finite, exposure = values.mask(unexposed, 0.0), 1.0 - unexposed
    if isinstance(offset, str):
        return frame.assign(**{offset: finite}), offset, exposure
    return (
        (frame, finite, exposure) if has_labels(offset) else (frame, finite.array, exposure.array)
    )


def _outcomes(likelihood: Likelihood, design: Design) -> Outcomes:
    response, extras = design.response, design.extras
    size = extras.get("trials", extras.get("exposure", np.ones(len(response))))
    offset = extras.get("offset", np.zeros(len(response)))
    likelihood.validate(response, size, has_size=likelihood.size_name in extras)
    if not size.any():
        raise InputError("Every row has zero trials or zero exposure, so there are no data.")
    y = response.to_numpy(copy=True)
    linear = likelihood.linearised(y)
    if not (likelihood.is_discrete or np.ptp((y if linear is None else linear) - offset)):
        raise InputError(
            f"The response {response.name!r} is constant, so there is nothing to explain."
        )
    frequencies = extras.get("frequencies", np.ones(1))
    return Outcomes(likelihood, y, size, offset, frequencies if frequencies.max() > 1 else None)


def _best(model: Glm) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the linear predictors and the extras at the maximum of the likelihood.

    Without its groups' effects, a mixed model's fit would say nothing of its residuals.
    """
    if model.design.parsed.random or (best := model.maximum) is None:
        return None
    return (model.matrix @ best.centre + model.outcomes.offset)[None], best.extras[None]
