"""The names in a file. They are written out here, so that renaming a class changes no file.

Each table maps a name in the file, which is fixed, to the name that it has in the code today. A
new name, or a new meaning for an old one, needs a new format and a migration.
"""

from dataclasses import dataclass
from typing import Any

from bayesmodels import priors
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.exploration import Exploration
from bayesmodels.models.means.samples import Summary
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.engine import Integral
from bayesmodels.sampling.settings import Settings
from bayesmodels.search.enumeration import Enumeration, Scored
from bayesmodels.spec.provenance import Differences, Improper, Observations
from bayesmodels.spec.story import Name, PriorScale, Story


@dataclass(frozen=True)
class Entry:
    """What makes a value, and the keyword of that maker for each field in the file."""

    maker: Any
    fields: dict[str, str]


def _entry(maker: Any, /, **fields: str) -> Entry:
    return Entry(maker, fields)


RECORDS = {
    "bernoulli": _entry(priors.Bernoulli, p="p"),
    "beta": _entry(priors.Beta, a="a", b="b"),
    "beta_binomial": _entry(priors.BetaBinomial, a="a", b="b"),
    "cauchy": _entry(priors.Cauchy, location="location", scale="scale"),
    "dirichlet": _entry(priors.Dirichlet, concentration="concentration"),
    "discrete": _entry(priors.Discrete, values="values", weights="weights"),
    "effect_size": _entry(priors.EffectSize, scale="scale", location="location", df="df"),
    "flat": _entry(priors.Flat),
    "g_prior": _entry(priors.GPrior, g="g", mean="mean", intercept="intercept"),
    "gamma": _entry(priors.Gamma, shape="shape", rate="rate", shift="shift", lower="lower"),
    "half_cauchy": _entry(priors.HalfCauchy, scale="scale"),
    "half_normal": _entry(priors.HalfNormal, scale="scale"),
    "hyper_g": _entry(priors.HyperG, a="a", intercept="intercept"),
    "inverse_g": _entry(priors.InverseG),
    "inverse_gamma": _entry(priors.InverseGamma, shape="shape", rate="rate"),
    "inverse_roots": _entry(priors.InverseRoots),
    "jeffreys": _entry(priors.Jeffreys),
    "logit_logistic": _entry(priors.LogitLogistic, median="median", scale="scale"),
    "lomax": _entry(priors.Lomax, shape="shape"),
    "minnesota": _entry(
        priors.Minnesota,
        own_lag="own_lag",
        tightness="tightness",
        decay="decay",
        variances="variances",
        intercept_variance="intercept_variance",
    ),
    "normal": _entry(priors.Normal, mean="mean", sd="sd"),
    "normal_inverse_gamma": _entry(
        priors.NormalInverseGamma, mean="mean", precision="precision", shape="shape", rate="rate"
    ),
    "partial_autocorrelations": _entry(priors.PartialAutocorrelations),
    "piecewise": _entry(priors.Piecewise, knots="knots", heights="heights"),
    "student_t": _entry(priors.StudentT, df="df", location="location", scale="scale"),
    "term_scales": _entry(
        priors.TermScales, fixed="fixed", random="random", covariates="covariates"
    ),
    "zellner_siow": _entry(priors.ZellnerSiow, scale="scale", df="df", intercept="intercept"),
    "sample_summary": _entry(Summary, mean="mean", n="n", sd="sd"),
    "sampling": _entry(
        Settings,
        draws="draws",
        chains="chains",
        seed="seed",
        target_accept="target_accept",
        tolerance="tolerance",
    ),
    "evidence": _entry(
        Evidence,
        log="log",
        error="error",
        method="method",
        observations="observations",
        improper_priors="improper",
        problems="problems",
        differences="differences",
    ),
    "differences": _entry(
        Differences, fingerprint="fingerprint", is_log="is_log", log_jacobian="log_jacobian"
    ),
    "fingerprint": _entry(
        Observations,
        count="count",
        is_discrete="is_discrete",
        in_order="in_order",
        by_label="by_label",
        given="given",
    ),
    "improper_prior": _entry(Improper, description="description", units="units"),
    "story": _entry(
        Story,
        model="model",
        data="data",
        prior="prior",
        names="names",
        effects="effects",
        nuisance="nuisance",
        terms="terms",
        derived="derived",
        prior_scale="prior_scale",
        notes="notes",
        footnote="footnote",
        hypotheses="hypotheses",
    ),
    "prior_width": _entry(PriorScale, name="name", value="value", power="power"),
    "reader_name": _entry(Name, measure="measure", subject="subject", ratio="ratio"),
    "integral": _entry(Integral, value="value", method="method", problems="problems"),
    "log_estimate": _entry(Estimate, log="log", error="error", bound="side"),
    "model_scores": _entry(Scored, masks="masks", log_scores="log_scores", errors="errors"),
    "model_sums": _entry(
        Enumeration,
        count="count",
        log_prior_sums="prior_sums",
        log_prior_total="log_prior_total",
        log_posterior_sums="posterior_sums",
        log_posterior_total="log_total",
        best="top",
        smallest="smallest",
    ),
    "model_visits": _entry(
        Exploration,
        sums="walk",
        inclusion_errors="errors",
        inclusion_log_odds="log_odds",
        inclusion_bounds="bounds",
        log_total_error="total_error",
        masks="masks",
        frequencies="shares",
        problems="problems",
    ),
}
"""The priors and the results, by their ``type`` in the file."""

_SERIES = {
    "y": "y",
    "differences": "d",
    "seasonal": "seasonal",
    "regressors": "exog",
    "data": "data",
    "transform": "transform",
    "has_mean": "mean",
    "likelihood": "likelihood",
    "prior": "prior",
}
_FORMULA = {"formula": "formula", "data": "data", "prior": "prior", "missing": "missing"}

MODELS = {
    "proportion": _entry(
        "proportion", successes="successes", trials="trials", prior="prior", missing="missing"
    ),
    "normal_mean": _entry(
        "normal_mean",
        y="y",
        data="data",
        sigma="sigma",
        reference="reference",
        prior="prior",
        missing="missing",
    ),
    "mean_difference": _entry(
        "mean_difference",
        x="x",
        y="y",
        data="data",
        paired="paired",
        subject="subject",
        equal_variance="equal_variance",
        prior="prior",
        missing="missing",
    ),
    "rank_test": _entry(
        "rank_test",
        x="x",
        y="y",
        data="data",
        paired="paired",
        subject="subject",
        reference="reference",
        prior="prior",
        missing="missing",
    ),
    "correlation": _entry(
        "correlation",
        x="x",
        y="y",
        data="data",
        r="r",
        n="n",
        method="method",
        given="given",
        prior="prior",
        estimation_prior="estimation_prior",
        correct_ties="correct_ties",
        variance="variance",
        missing="missing",
    ),
    "ab_test": _entry(
        "ab_test",
        successes="successes",
        trials="trials",
        prior="prior",
        baseline_prior="baseline_prior",
    ),
    "contingency": _entry(
        "contingency",
        table="table",
        sampling="sampling",
        prior="prior",
        estimation_prior="estimation_prior",
        check_totals="check_totals",
    ),
    "loglinear": _entry(
        "loglinear",
        **_FORMULA,
        fixed="fixed",
        structural_zeros="structural_zeros",
        check_totals="check_totals",
    ),
    "anova": _entry("anova", **_FORMULA, subject="subject"),
    "regression": _entry("regression", **_FORMULA, sd_prior="sd_prior", weights="weights"),
    "glm": _entry(
        "glm",
        **_FORMULA,
        family="family",
        link="link",
        sd_prior="sd_prior",
        trials="trials",
        offset="offset",
        exposure="exposure",
        frequencies="frequencies",
        zero="zero",
        nu="nu",
        alpha_prior="alpha_prior",
        cutpoint_prior="cutpoint_prior",
        nu_prior="nu_prior",
        phi_prior="phi_prior",
        shape_prior="shape_prior",
        sigma_prior="sigma_prior",
        zero_prior="zero_prior",
    ),
    "ar": _entry("ar", **_SERIES, ar_order="p"),
    "ma": _entry("ma", **_SERIES, ma_order="q"),
    "arma": _entry("arma", **_SERIES, ar_order="p", ma_order="q"),
    "var": _entry("var", data="data", lags="lags", prior="prior"),
    "markov_chain": _entry("markov_chain", sequences="sequences", states="states", prior="prior"),
    "hmm": _entry(
        "hmm", sequences="y", states="states", emission="emission", order="order", prior="prior"
    ),
    "meta_analysis": _entry(
        "meta_analysis",
        estimates="estimates",
        se="se",
        measure="measure",
        moderators="moderators",
        bias="bias",
        prior="prior",
        tau_prior="tau_prior",
        beta_prior="beta_prior",
        bias_model="bias_model",
        missing="missing",
    ),
    "multi_output": _entry(
        "multi_output",
        formulas="formulas",
        data="data",
        shared="shared",
        covariance="covariance",
        mean_function="mean",
        scales="scales",
        prior="prior",
        missing="missing",
    ),
}
"""Each kind of model: its public factory, and every one of that factory's arguments."""
