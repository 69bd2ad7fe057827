import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import integrate, special, stats

import bayesmodels as bm
from tests.oracles import Grid, assert_log_close, assert_sampled_matches, tolerance

SNORING = bm.datasets.load("snoring").eval("n = yes + no")
INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "identity": lambda eta: eta,
    "log": np.exp,
}


def snoring(link, **options):
    return bm.glm("yes ~ score", SNORING, family="binomial", link=link, trials="n", **options)


def snoring_log_likelihood(link, a, b):
    rows = SNORING.itertuples()
    return sum(stats.binom.logpmf(r.yes, r.n, INVERSE_LINKS[link](a + b * r.score)) for r in rows)


@pytest.fixture
def counts():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"x": rng.normal(size=80), "z": rng.normal(size=80), "t": rng.uniform(1, 3, 80)}
    )
    mean = frame.t * np.exp(0.5 + 0.4 * frame.x)
    return frame.assign(
        y=rng.poisson(mean),
        wide=rng.negative_binomial(2, 2 / (2 + mean)),
        hit=rng.random(80) < special.expit(frame.x),
        level=mean + rng.normal(size=80),
    )


@pytest.mark.parametrize(
    ("link", "estimate", "se", "log_likelihood", "deviance", "statistic"),
    [
        ("identity", [0.017247, 0.019778], [0.003451, 0.002805], -10.1609, 0.0692, 65.8353),
        ("logit", [-3.866248, 0.397337], [0.166214, 0.050011], -11.5307, 2.8089, 63.0956),
        ("probit", [-2.060552, 0.187770], [0.070167, 0.023481], -11.0621, 1.8716, 64.0329),
    ],
)
def test_snoring_by_maximum_likelihood(link, estimate, se, log_likelihood, deviance, statistic):
    found = bm.classical(snoring(link), "score = 0")
    assert found.table.estimate.tolist() == approx(estimate, abs=1e-6)
    assert found.table.se.tolist() == approx(se, abs=1e-6)
    figures = [found.log_likelihood, found.details["deviance"], found.statistic]
    assert figures == approx([log_likelihood, deviance, statistic], abs=1e-4)
    assert bm.classical(snoring(link), "score <= 0").p_value == approx(found.p_value / 2)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("response", "family", "link", "theirs"),
    [
        ("hit", "binomial", "cloglog", sm.families.Binomial(sm.families.links.CLogLog())),
        ("y", "poisson", None, sm.families.Poisson()),
        ("I(y + 3)", "poisson", "identity", sm.families.Poisson(sm.families.links.Identity())),
        ("level", "normal", None, sm.families.Gaussian()),
        ("level", "normal", "log", sm.families.Gaussian(sm.families.links.Log())),
    ],
)
def test_maximum_likelihood_matches_statsmodels(counts, response, family, link, theirs):
    data, formula = counts.astype(float).assign(o=np.log(counts.t)), f"{response} ~ x + z"
    expected = smf.glm(formula, data, family=theirs, offset=data.o).fit(tol=1e-13)
    found = bm.classical(bm.glm(formula, data, family=family, link=link, offset="o"))
    assert found.table.estimate[:3].tolist() == approx(expected.params.tolist(), abs=1e-6)
    assert found.table.se[:3].tolist() == approx(expected.bse.tolist(), rel=1e-5)
    assert found.details["deviance"] == approx(expected.deviance)


def test_negative_binomial_matches_statsmodels(counts):
    expected = smf.negativebinomial("wide ~ x", counts, exposure=counts.t).fit(
        disp=0, method="newton"
    )
    found = bm.classical(bm.glm("wide ~ x", counts, family="negative_binomial", exposure="t"))
    assert found.table.estimate.tolist() == approx(
        [*expected.params[:2], 1 / expected.params.alpha], rel=1e-5
    )
    assert found.log_likelihood == approx(expected.llf)


@pytest.mark.parametrize(
    ("link", "means", "log_evidence", "log_bf"),
    [
        ("logit", [-3.8700, 0.3962], -18.8255, 28.3786),
        ("probit", [-2.0629, 0.1879], -19.5955, 28.2713),
    ],
)
def test_snoring_under_normal_priors(link, means, log_evidence, log_bf):
    fit = bm.fit(snoring(link, prior=bm.Normal(0, [5, 1])), seed=1)
    assert fit.method == "metropolis"
    assert_sampled_matches(fit.summary(), pd.DataFrame({"mean": means}, fit.summary().index))
    assert_log_close(fit.evidence(), log_evidence)
    assert_log_close(fit.bayes_factor("score = 0"), -log_bf)


@pytest.mark.parametrize("link", ["logit", "cloglog", "log"])
def test_the_default_prior_and_a_far_tail(link):
    inverse, share = INVERSE_LINKS[link], SNORING.yes.sum() / SNORING.n.sum()
    level = {
        "logit": special.logit(share),
        "cloglog": np.log(-np.log1p(-share)),
        "log": np.log(share),
    }[link]
    information = ((inverse(level + 1e-6) - inverse(level - 1e-6)) / 2e-6) ** 2 / (
        share * (1 - share)
    )
    sd = (information * np.cov(SNORING.score, aweights=SNORING.n, ddof=0)) ** -0.5

    def log_density(a, b):
        return snoring_log_likelihood(link, a, b) + stats.t.logpdf(b, 3, 0, sd)

    grid, fit = Grid(log_density, (-5, -2), (0, 0.8)), bm.fit(snoring(link), seed=1)
    grid.assert_matches(fit, "beta[Intercept]", "beta[score]")
    assert_log_close(fit.evidence(), grid.log_total)
    wrong_side = Grid(log_density, (-3.8, -2.2), (-0.1, -0.1 / 801)).log_total
    assert_log_close(fit.bayes_factor("score < 0"), wrong_side - grid.log_total)
    prior_odds = special.logit(stats.t.sf(0.35, 3, 0, sd))
    above = Grid(log_density, (-5, -2), (0.35 + 0.45 / 801, 0.8)).log_total - grid.log_total
    assert_log_close(
        fit.bayes_factor("score > 0.35"), special.logit(np.exp(above)) - prior_odds, 0.04
    )


def test_the_identity_link_renormalises_its_prior_and_keeps_means_in_range():
    fit = bm.fit(snoring("identity", prior=bm.Normal(0, 0.3)), seed=1)

    def log_prior(a, b):
        return stats.norm.logpdf(a, 0, 0.3) + stats.norm.logpdf(b, 0, 0.3)

    grid = Grid(
        lambda a, b: snoring_log_likelihood("identity", a, b) + log_prior(a, b),
        (0, 0.05),
        (0, 0.04),
    )
    allowed = integrate.dblquad(
        lambda b, a: np.exp(log_prior(a, b)), 0, 1, lambda a: -a / 5, lambda a: (1 - a) / 5
    )
    grid.assert_matches(fit, "beta[Intercept]", "beta[score]")
    assert_log_close(fit.evidence(), grid.log_total - np.log(allowed[0]))
    with pytest.raises(bm.InputError, match="outside its range"):
        fit.predict({"score": [-5]})


def test_a_mode_on_the_wall():
    data = pd.DataFrame({"x": [0, 1, 2, 3], "y": [0, 1, 4, 7]})
    model = bm.glm("y ~ x", data, family="poisson", link="identity", prior=bm.Flat())
    fit = bm.fit(model, seed=1)
    rows = list(data.itertuples())
    grid = Grid(
        lambda a, b: sum(stats.poisson.logpmf(r.y, a + b * r.x) for r in rows),
        (0.005, 8.005),
        (-2, 7),
        801,
    )
    grid.assert_matches(fit, "beta[Intercept]", "beta[x]")
    assert fit.idata.posterior.beta.sel(term="Intercept").min() > 0
    with pytest.raises(bm.InputError, match="edge"):
        bm.classical(model)


def test_separation_warns_and_the_prior_holds():
    data = pd.DataFrame({"x": np.arange(12.0) - 5, "y": np.arange(12) > 6})
    with pytest.warns(bm.DataWarning, match="separated"):
        model = bm.glm("y ~ x", data, family="binomial", prior=bm.Normal(0, 10))

    def log_density(a, b):
        fits = (special.log_expit((2 * r.y - 1) * (a + b * r.x)) for r in data.itertuples())
        return sum(fits) + stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, 0, 10)

    grid, fit = Grid(log_density, (-60, 15), (-2, 45), 701), bm.fit(model, seed=1)
    grid.assert_matches(fit, "beta[Intercept]", "beta[x]")
    assert_log_close(fit.evidence(), grid.log_total)
    assert "separated" in repr(fit)
    with pytest.raises(bm.InputError, match="no maximum"):
        bm.classical(model)
    for prior in bm.Flat(), bm.InverseG():
        with pytest.raises(bm.InputError, match="no posterior"):
            bm.glm("y ~ x", data, family="binomial", prior=prior)


def test_a_posterior_too_skewed_for_metropolis_goes_to_nuts():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(40, 60))).assign(y=rng.random(40) < 0.5)
    with pytest.warns(bm.DataWarning):
        model = bm.glm("y ~ .", data, family="binomial", prior=bm.Normal(0, 5))
    fit = bm.fit(model, seed=1)
    assert (fit.method, fit.problems) == ("nuts", ())


@pytest.mark.parametrize("method", ["importance sampling", "bridge sampling"])
def test_a_factor_of_many_levels_with_few_counts_matches_quadrature(method, monkeypatch):
    if method == "bridge sampling":  # No proposal is this good, so Crank-Nicolson steps are taken.
        monkeypatch.setattr("bayesmodels.models.glm.wide._MIN_EFFICIENCY", 2.1)
    monkeypatch.setattr("bayesmodels.models.glm.target.ModelTarget", None)  # So, without NUTS.
    rng, levels = np.random.default_rng(0), 120
    counts = rng.poisson(np.exp(rng.normal(0.8, 0.5, (levels, 1))), (levels, 4))
    data = pd.DataFrame({"g": pd.Categorical(np.arange(levels).repeat(4)), "y": counts.ravel()})
    fit = bm.fit(bm.glm("y ~ 0 + g", data, family="poisson", prior=bm.Normal(0, 2)), seed=1)
    # Under this prior the levels are independent.
    grid, step = np.linspace(-12, 6, 1801, retstep=True)
    logs = stats.poisson.logpmf(counts[..., None], np.exp(grid)).sum(axis=1)
    logs += stats.norm.logpdf(grid, 0, 2) + np.log(step)
    summary, evidence = fit.summary(), fit.evidence()
    exact = pd.DataFrame({"mean": special.softmax(logs, axis=1) @ grid}, summary.index)
    assert (fit.problems, evidence.method) == ((), method)
    assert_sampled_matches(summary, exact)
    assert_log_close(evidence, special.logsumexp(logs, axis=1).sum())


def test_all_zeros_need_a_proper_prior():
    data = pd.DataFrame({"y": np.zeros(10), "x": np.linspace(-1, 1, 10)})
    with pytest.raises(bm.InputError, match="all zeros.*Normal"):
        bm.glm("y ~ x", data, family="poisson")
    with pytest.warns(bm.DataWarning):
        fit = bm.fit(bm.glm("y ~ x", data, family="poisson", prior=bm.Normal(0, 2)), seed=1)

    def log_density(a, b):
        return -sum(np.exp(a + b * x) for x in data.x) + stats.norm.logpdf([a, b], 0, 2).sum(0)

    Grid(log_density, (-13, 2), (-9, 9)).assert_matches(fit, "beta[Intercept]", "beta[x]")


def test_inverse_g_where_its_spike_at_zero_matters():
    data = pd.DataFrame({"x": [-1, -1, 0, 0, 1, 1, 2, 2], "y": [0, 1, 0, 1, 1, 0, 1, 1]})
    design = np.column_stack([np.ones(8), data.x])
    inverse_root = np.linalg.inv(np.linalg.cholesky(design.T @ design)).T

    def beta(root_radius, angle):
        return np.tensordot(
            inverse_root, root_radius**2 * np.array([np.cos(angle), np.sin(angle)]), 1
        )

    def log_density(root_radius, angle):
        a, b = beta(root_radius, angle)
        fits = sum(special.log_expit((2 * r.y - 1) * (a + b * r.x)) for r in data.itertuples())
        return fits + np.log(2 * special.gamma(0.75) / np.pi)

    grid = Grid(log_density, (0.01, 8.01), (0, 2 * np.pi * 400 / 401))
    fit = bm.fit(bm.glm("y ~ x", data, family="binomial", prior=bm.InverseG()), seed=1)
    grid.a, grid.b = beta(grid.a, grid.b)
    grid.assert_matches(fit, "beta[Intercept]", "beta[x]")
    assert_log_close(fit.evidence(), grid.log_total)


@pytest.mark.parametrize(
    ("prior", "density"),
    [(None, stats.lomax(0.5)), (bm.InverseGamma(0.4, 0.3), stats.invgamma(0.4, scale=0.3))],
)
def test_negative_binomial_posterior(counts, prior, density):
    model = bm.glm("wide ~ 1", counts, family="negative_binomial", exposure="t", alpha_prior=prior)
    fit = bm.fit(model, seed=1)

    def log_density(a, alpha):
        rows = counts.itertuples()
        fits = (stats.nbinom.logpmf(r.wide, alpha, alpha / (alpha + r.t * np.exp(a))) for r in rows)
        return sum(fits) + density.logpdf(alpha)

    grid = Grid(log_density, (-0.3, 1.3), (0.2, 12), 201)
    grid.assert_matches(fit, "beta[Intercept]", "alpha")
    assert_log_close(fit.evidence(), grid.log_total)


def test_the_normal_family_agrees_with_the_exact_regression(counts):
    prior = bm.Normal(0, [4, 1])
    fit = bm.fit(bm.glm("level ~ x", counts, family="normal", prior=prior), seed=1)
    exact = bm.fit(bm.regression("level ~ x", counts, prior=prior))
    assert_sampled_matches(fit.summary(), exact.summary())
    table = bm.compare({"sampled": fit, "exact": exact})
    assert np.ptp(table.log_bf.values) < tolerance(table.error.values.sum(), 0.02)
    assert_log_close(fit.bayes_factor("x = 0"), exact.bayes_factor("x = 0").log)
    assert fit.predict().iloc[0].tolist() == approx(exact.predict().iloc[0].tolist(), abs=0.35)


def test_single_and_grouped_rows_give_one_bayes_factor():
    single = SNORING.melt("score", ["yes", "no"]).pipe(lambda t: t.loc[t.index.repeat(t.value)])
    model = bm.glm("I(variable == 'yes') ~ score", single, family="binomial")
    assert bm.classical(model).log_likelihood == approx(-418.8658, abs=1e-4)
    grouped = bm.fit(snoring("logit"), seed=2).bayes_factor("score = 0")
    assert_log_close(
        bm.fit(model, seed=1).bayes_factor("score = 0"), grouped.log, known_to=grouped.error
    )


def test_exposure_enters_every_model_and_the_predictions(counts):
    fit = bm.fit(bm.glm("y ~ 1", counts, family="poisson", exposure="t"), seed=1)
    events, time = counts.y.sum(), counts.t.sum()
    constant = np.sum(counts.y * np.log(counts.t) - special.gammaln(counts.y + 1))
    null = constant + special.gammaln(events) - events * np.log(time)
    assert_log_close(fit.evidence(), null)
    new, row = stats.nbinom(events, time / (time + 10)), fit.predict({"t": [10]}).iloc[0]
    assert row["mean"] == approx(new.mean(), abs=4.5 * 10 * np.sqrt(events) / time / 40)
    assert row[1:].tolist() == approx([new.std(), *new.interval(0.95)], abs=1.01)
    with pytest.raises(bm.InputError, match="needs the column 't'"):
        fit.predict({"x": [0]})
    unexposed = pd.concat([counts, counts.head(1).assign(y=0, t=0.0)], ignore_index=True)
    with np.errstate(divide="ignore"):
        larger = bm.fit(
            bm.glm("y ~ x", unexposed, family="poisson", offset=np.log(unexposed.t)), seed=1
        )
    assert_log_close(larger.bayes_factor("x = 0"), null - larger.evidence().log)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_units_change_nothing(counts, unit):
    fits = [
        bm.fit(bm.glm("hit ~ x + z", d, family="binomial"), seed=1)
        for d in (counts, counts.assign(x=unit * (counts.x + 50)))
    ]
    plain, scaled = (fit.bayes_factor("x = 0") for fit in fits)
    assert_log_close(scaled, plain.log, known_to=plain.error)
    assert_sampled_matches(
        fits[1].summary() * unit, bm.fit(fits[0].model, draws=20_000, seed=2).summary(), ["beta[x]"]
    )


def test_extreme_predictors_and_counts_stay_finite():
    data = pd.DataFrame({"x": [-1.0, 0, 1, 2], "y": [1, 0, 1, 0]})
    for link, expected in ("logit", -2400), ("probit", special.log_ndtr([-800, -1600]).sum()):
        model = bm.glm("y ~ x", data, family="binomial", link=link)
        logp = pm.logp(model["y"], data.y.to_numpy()).sum()
        assert logp.eval({model["beta"]: [0, 800]}, mode="FAST_COMPILE") == approx(
            expected + np.log(0.5)
        )
    huge = pd.DataFrame({"x": [0, 0, 1, 1], "y": [10**9, 10**9 + 30_000, 2 * 10**9, 2 * 10**9]})
    summary = bm.fit(
        bm.glm("y ~ x", huge, family="poisson", prior=bm.Normal(0, 30)), seed=1
    ).summary()
    slope = pd.DataFrame({"mean": [np.log(4e9 / (2e9 + 30_000))]}, ["beta[x]"])
    assert summary.loc["beta[x]", "sd"] == approx(np.sqrt(0.75e-9), rel=0.06)
    assert abs(summary.loc["beta[x]", "mean"] - slope.iloc[0, 0]) < 0.2 * np.sqrt(0.75e-9)


def test_overdispersion_is_flagged(counts):
    with pytest.warns(bm.DataWarning, match="overdispersed"):
        assert "overdispersed" in repr(bm.glm("wide ~ x", counts, family="poisson", exposure="t"))


def test_flat_intercepts_under_different_links_do_not_match():
    with pytest.raises(bm.UndefinedBayesFactor, match="link"):
        bm.compare({link: snoring(link) for link in ("logit", "probit")}, seed=1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(hit + 1) ~ x", {"family": "binomial"}, "0 and 1"),
        ("C(hit) ~ x", {"family": "binomial"}, "name the event"),
        ("level ~ x", {"family": "poisson"}, "counts"),
        ("y ~ x", {"family": "binomial", "trials": 2}, "exceeds its trials"),
        ("y ~ x", {"family": "poisson", "exposure": "x"}, "negative"),
        ("y ~ x", {"family": "poisson", "exposure": 0}, "events"),
        ("y ~ x", {"family": "poisson", "trials": 9}, "takes no trials"),
        ("y ~ x", {"family": "poisson", "link": "logit"}, "links"),
        ("y ~ x", {"family": "weibull"}, "family"),
        ("y ~ x", {"family": "poisson", "prior": bm.HyperG()}, "not a prior"),
        ("y ~ x + I(2*x)", {"family": "poisson"}, "linear combination"),
    ],
)
def test_bad_input_is_refused(counts, formula, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.glm(formula, counts, **options)


def test_selection_agrees_with_separate_fits_and_reports_its_error():
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(60, 6)), columns=list("abcdef"))
    data["y"] = rng.random(60) < special.expit(1.2 * data.a - 0.6 * data.b)
    selection = bm.select(
        bm.glm("y ~ .", data, family="binomial"), model_prior=bm.Bernoulli(0.5), seed=1
    )
    names = [" + ".join(s) or "1" for k in range(7) for s in itertools.combinations("abcdef", k)]
    fits = {name: bm.fit(bm.glm(f"y ~ {name}", data, family="binomial"), seed=2) for name in names}
    expected, models = bm.compare(fits).loc[names], selection.models.set_index("model").loc[names]
    gaps = models.log_bf - (expected.log_bf - expected.log_bf["1"])
    assert (gaps.abs() <= tolerance(np.hypot(models.error, 0.01), 0.1)).all()
    assert 0 < selection.error < 0.01
    assert (models.probability - expected.probability).abs().max() < 4.5 * np.hypot(
        selection.error, 0.002
    )
    average = selection.average()
    mean = sum(
        p * fits[k].summary()["mean"].get("beta[b]", 0) for k, p in expected.probability.items()
    )
    assert_sampled_matches(average.summary(), pd.DataFrame({"mean": [mean]}, ["beta[b]"]))
    assert average.probability("b = 0") == approx(1 - selection.inclusion.posterior["b"], abs=0.005)
    assert average.predict(kind="mean")["mean"].mean() == approx(data.y.mean(), abs=0.01)
    assert " + ".join(selection.best().coords["term"][1:]) == expected.log_bf.idxmax()


def test_selection_by_bic(counts):
    model = bm.glm("y ~ x + z", counts, family="poisson", exposure="t", prior=bm.Flat())
    models = bm.select(model, score="bic").models
    bics = np.array(
        [smf.poisson(f"y ~ {m}", counts, exposure=counts.t).fit(disp=0).bic for m in models.model]
    )
    assert models.log_bf.tolist() == approx((bics[models.model == "1"] - bics) / 2, abs=1e-6)


@pytest.mark.slow
def test_pm_sample_runs_on_a_negative_binomial_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80), "y": rng.negative_binomial(2, 0.3, 80)})
    model = bm.glm("y ~ x", data, family="negative_binomial")
    step = bm.steps.LaplaceMetropolis(model=model)
    idata = pm.sample(500, tune=50, step=step, model=model, cores=1, random_seed=1, quiet=True)
    expected = bm.fit(model, seed=1).summary().loc["alpha"]
    assert expected.lower < idata.posterior["alpha"].median() < expected.upper


def test_a_truncated_prior_that_peaks_on_a_wall():
    data = {"x": np.linspace(-1, 1, 5), "y": [4, 4, 3, 4, 4]}
    options = {"family": "binomial", "link": "identity", "trials": 4, "prior": bm.Normal(0, 0.5)}
    model = bm.glm("y ~ x", data, **options)

    def log_prior(a, b):
        return np.where(np.abs(a - 0.5) + np.abs(b) < 0.5, -2 * (a**2 + b**2), -np.inf)

    def log_joint(a, b):
        p = a[..., None] + b[..., None] * data["x"]
        return log_prior(a, b) + stats.binom.logpmf(data["y"], 4, p).sum(axis=-1)

    prior, joint = (Grid(f, (0, 1), (-0.5, 0.5), 800) for f in (log_prior, log_joint))
    for seed in range(25, 32):
        fit = bm.fit(model, seed=seed)
        assert_log_close(fit.evidence(), joint.log_total - prior.log_total, known_to=0.01)
    curve = next(
        c for c in fit.plot("posterior", names="x").axes[0].lines if c.get_label() == "prior"
    )
    marginal = np.interp(curve.get_xdata(), prior.b[0], prior.weights.sum(axis=0) * 799)
    assert curve.get_ydata().mean() == approx(marginal.mean(), rel=0.1)


def test_selection_under_a_prior_that_is_vague_for_a_columns_units():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"revenue": rng.normal(5e9, 1e9, 60), "x": rng.normal(size=60)})
    data["y"] = rng.random(60) < special.expit(data.x)
    model = bm.glm("y ~ revenue + x", data, family="binomial", prior=bm.Normal(0, 2))
    logs = bm.select(model, seed=1).models.set_index("model").log_bf
    expected = bm.fit(model, seed=1).bayes_factor("revenue = 0")
    assert logs["x"] - logs["revenue + x"] == approx(
        expected.log, abs=tolerance(np.sqrt(2) * expected.error, 0.03)
    )


def test_a_curves_points_are_moved_to_the_offset_that_it_is_drawn_at():
    data = {"x": [0.0, 1, 2], "y": [10, 40, 160], "time": [1.0, 2, 4]}
    model = bm.glm("y ~ x + offset(log(time))", data, family="poisson")
    axes = bm.fit(model, seed=1).plot("curve").axes[0]
    drawn = [c.get_offsets()[:, 1].tolist() for c in axes.collections]
    drawn += [list(line.get_ydata()) for line in axes.lines]
    assert approx([20, 40, 80]) in drawn
    assert "median offset" in axes.get_ylabel()
