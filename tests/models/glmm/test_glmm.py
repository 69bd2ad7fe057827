"""Generalised mixed models, against brute force, lme4, ordinal's clmm and their own PyMC models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesmodels as bm
from bayesmodels.models.glm.glmm import quadrature, samplers
from bayesmodels.models.glm.glmm.levels import Levels, RowByRow
from bayesmodels.sampling.nuts import CompiledNuts
from tests.oracles import Grid, assert_log_close

CBPP = bm.datasets.load("cbpp")
rng = np.random.default_rng(16)
ROWS = pd.DataFrame({"g": np.arange(60) // 6, "item": np.arange(60) % 6, "w": rng.normal(2, 3, 60)})
ETA = 0.15 * ROWS.w + rng.normal(0, 0.8, 10)[ROWS.g] + rng.normal(0, 0.4, 6)[ROWS["item"]]
ROWS["b"] = ROWS.g % 2
ROWS["yes"] = rng.binomial(1, special.expit(ETA))
ROWS["events"] = rng.poisson(np.exp(ETA + 1))
ROWS["rating"] = np.digitize(ETA + rng.logistic(size=60), [-1, 0.5, 2])
ROWS["y"] = ETA + rng.normal(size=60)


def herds(formula="incidence ~ C(period) + (1 | herd)", data=CBPP, **options):
    return bm.glm(formula, data, family="binomial", trials="size", **options)


@pytest.fixture(scope="module")
def fit():
    return bm.fit(herds(), seed=1)


def test_the_evidence_and_the_posterior_of_cbpp():
    """The figures come of the trapezoid rule inside quasi-random importance sampling."""
    fit = bm.fit(herds(prior=bm.Normal(0, 2.5), sd_prior=bm.HalfNormal(1)), seed=1)
    assert_log_close(fit.evidence(), -102.203, 0.01)
    assert_log_close(fit.bayes_factor("period = 0"), -108.675 + 102.203, 0.015)
    assert_log_close(fit.bayes_factor("sd[herd] = 0"), -108.885 + 102.203, 0.015)
    summary = fit.summary()
    gaps = summary["mean"] - [-1.415, -0.983, -1.122, -1.579, 0.729]
    assert (gaps.abs() < 4.5 * summary.mcse_mean).all()
    np.testing.assert_allclose(summary.sd[:4], [0.253, 0.307, 0.327, 0.427], rtol=0.06)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_maximum_likelihood_is_that_of_glmer_and_clmm():
    found = bm.classical(herds(), "sd = 0")
    assert found.log_likelihood == pytest.approx(-91.983369, abs=1e-5)
    expected = [-1.39922, -0.99141, -1.12781, -1.57948, 0.64752]
    np.testing.assert_allclose(found.table.estimate, expected, atol=1e-4)
    np.testing.assert_allclose(found.table.se[:4], [0.2335, 0.3068, 0.3268, 0.4276], atol=1e-4)
    gain = found.log_likelihood - bm.classical(herds("incidence ~ C(period)")).log_likelihood
    assert found.p_value == pytest.approx(stats.chi2.sf(2 * gain, 1) / 2)
    # glmer stops its search for the herds' modes a little early.
    assert bm.classical(herds(), nodes=1).log_likelihood == pytest.approx(-92.026566, abs=5e-4)

    wine = bm.datasets.load("wine")
    found = bm.classical(bm.glm("rating ~ temp + contact + (1 | judge)", wine, family="ordinal"))
    assert found.log_likelihood == pytest.approx(-81.5324607, abs=1e-5)
    expected = [3.061891, 1.833433, -1.623487, 1.512796, 4.227053, 6.086152, 1.134783]
    np.testing.assert_allclose(found.table.estimate, expected, atol=1e-3)
    expected = [0.5950756, 0.5121709, 0.6833854, 0.6044365, 0.8089769, 0.9719382]
    np.testing.assert_allclose(found.table.se[:6], expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.sampled_from(["yes", "events"]), st.floats(-8, 8), st.floats(-3, 4))
def test_each_level_is_integrated_and_drawn_as_by_brute_force(response, shift, log_sd):
    family = {"yes": "binomial", "events": "poisson"}[response]
    data = ROWS[:18].assign(**{response: ROWS[response][:18] * (ROWS.g[:18] > 0)})
    outcomes = bm.glm(f"{response} ~ 1", data, family=family).spec.outcomes
    levels, sd = Levels(outcomes, np.array([2, 6, 10]), np.ones((18, 1))), np.exp(log_sd)
    b = np.sinh(np.linspace(-7, 7, 20_001)) * min(sd, 0.5)
    eta, y = shift + b[:, None], outcomes.y
    rows = y * eta - (np.logaddexp(0, eta) if response == "yes" else np.exp(eta.clip(max=200)))
    logs = np.add.reduceat(rows, [0, 2, 8], axis=1).T + stats.norm.logpdf(b, 0, sd)
    logs += np.log(np.gradient(b))
    shares = special.softmax(logs, axis=1)
    means, sds = shares @ b, np.sqrt(shares @ b**2 - (shares @ b) ** 2)
    for kind in levels.kind, RowByRow:
        count = 1 if kind is RowByRow else 2000
        likelihood = kind(levels, np.full((18, count), shift), np.empty((count, 0)))
        with np.errstate(all="ignore"):
            starts, factors = np.zeros((1, 3, count)), np.full((1, 1, 1, count), sd)
            found = quadrature.Integrands.near(likelihood, factors, starts, 0.1)
            integral = found.log_integral(quadrature.split(32))[0]
            drawn = sd * found.draw(quadrature.split(16), np.random.default_rng(1))[0]
        assert integral == pytest.approx(special.logsumexp(logs, axis=1).sum(), abs=1e-3)
        assert (np.abs(drawn.mean(axis=1) - means) < 5 * sds / np.sqrt(count)).all()


def test_groups_that_are_nearly_all_alike_inside_match_a_grid():
    """Such levels' integrands have cliffs, on which Gauss-Hermite rules fail."""
    successes = np.array([0] * 14 + [5] * 12 + [1, 3, 4, 2])
    data = {"s": successes, "g": np.arange(30)}
    priors = {"prior": bm.Normal(0, 3), "sd_prior": bm.HalfNormal(10)}
    fit = bm.fit(bm.glm("s ~ (1 | g)", data, family="binomial", trials=5, **priors), seed=1)
    b, counts = np.linspace(-30, 30, 301), np.bincount(successes)

    def log_density(level, sd):
        chances = stats.binom.pmf(np.arange(6), 5, special.expit(b)[:, None])
        each = stats.norm.pdf(b, level[..., None], sd[..., None]) @ chances * (b[1] - b[0])
        each[..., 0] += stats.norm.cdf(-30.1, level, sd)
        each[..., 5] += stats.norm.sf(30.1, level, sd)
        prior = stats.norm.logpdf(level, 0, 3) + stats.halfnorm.logpdf(sd, 0, 10)
        return np.log(each) @ counts + prior

    grid = Grid(log_density, (-12, 12), (1, 45), 61)
    assert_log_close(fit.evidence(), grid.log_total, 0.01, known_to=0.002)
    grid.assert_matches(fit, "beta[Intercept]", "sd[g]")


def test_normal_errors_give_the_evidence_of_the_linear_mixed_model():
    """Two implementations that share no integral, with crossed factors and correlated slopes."""
    priors = {"prior": bm.Normal(0, 2), "sd_prior": bm.HalfNormal(1)}
    formula = "y ~ w + (w | g) + (1 | item)"
    linear = bm.fit(bm.regression(formula, ROWS, **priors), seed=1)
    general = bm.fit(bm.glm(formula, ROWS, family="normal", **priors), seed=1)
    expected = linear.evidence()
    assert_log_close(general.evidence(), expected.log, 0.015, known_to=expected.error)
    ours, theirs = general.group_effects(), linear.group_effects()
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.15 * theirs.sd).all()
    np.testing.assert_allclose(ours.sd, theirs.sd, rtol=0.15)
    best = bm.classical(general.model).log_likelihood
    assert best == pytest.approx(bm.classical(linear.model, method="ml").log_likelihood, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("rating ~ w + b + (1 | g)", "ordinal"), ("events ~ w + b + (1 | g) + (1 | item)", "poisson")],
)
def test_the_pymc_model_has_the_same_posterior(formula, family):
    """Under a density, each coordinate's score has the mean 0, and times the coordinate, −1."""
    model = bm.glm(formula, ROWS, family=family)
    fit = bm.fit(model, seed=1, draws=400)
    target = model.spec.target("nuts")
    points = target.unconstrain(model.spec.with_latent(fit._fitted.posterior.draws))
    # PyTensor's Python mode runs the graph in less time than it would take to compile.
    names, gradient = [v.name for v in model.value_vars], model.compile_dlogp(mode="FAST_COMPILE")
    ends = np.cumsum([fit.idata.posterior[rv.name][0, 0].size for rv in model.free_RVs])[:-1]
    points = points[::2]
    scores = np.array([gradient(dict(zip(names, np.split(x, ends), strict=True))) for x in points])
    for values in scores, scores * (points - points.mean(axis=0)) + 1:
        errors = values.reshape(40, 20, -1).mean(axis=1).std(axis=0) / np.sqrt(40)
        assert np.abs(values.mean(axis=0) / errors).max() < 5


def test_the_slopes_prior_allows_for_the_groups():
    """Given the sd it is Student, with the scale matrix n (X′WX)⁻¹ + J A Z G Z′ A′."""
    model = bm.glm("yes ~ w + b + (1 | g)", ROWS, family="binomial")
    draws = model.spec.draw_prior(np.random.default_rng(1), 20_000)
    x, z = (ROWS[["w", "b"]] - ROWS[["w", "b"]].mean()).to_numpy(), np.eye(10)[ROWS.g]
    within = 60 * np.linalg.inv(x.T @ x) / (ROWS.yes.mean() * (1 - ROWS.yes.mean()))
    between = 10 * np.sum((np.linalg.pinv(x) @ z) ** 2, axis=1)
    standard = draws["beta"][:, 1:] / np.sqrt(np.diag(within) + between * draws["sd"] ** 2)
    assert stats.kstest(standard, stats.t(3).cdf).pvalue.min() > 1e-3
    assert stats.kstest(draws["sd"][:, 0], stats.halfcauchy.cdf).pvalue > 1e-3


def test_no_answer_depends_on_order_units_or_frequencies():
    def evidence(data, **options):
        model = bm.glm("yes ~ w + (1 | g)", data, family="binomial", **options)
        return bm.fit(model, seed=1).evidence()

    twice = evidence(pd.concat([ROWS, ROWS]).assign(w=lambda d: 1e6 - 1e3 * d.w)[::-1])
    weighted = evidence(ROWS.assign(n=2, g="id" + ROWS.g.astype(str)), frequencies="n")
    assert_log_close(weighted, twice.log, known_to=twice.error)


def test_predictions_for_known_new_and_typical_groups(fit):
    posterior = fit.idata.posterior
    level, sd = posterior.beta.values[..., 0].ravel(), posterior.sd.values.ravel()
    own = posterior.group_effect.sel(effect="herd[7]").values.ravel()
    rows = pd.DataFrame({"period": 1, "herd": [7, 99, None], "size": 10})
    nodes, weights = special.roots_hermitenorm(30)
    averaged = special.expit(level + np.outer(nodes, sd)).mean(axis=1) @ weights / weights.sum()
    expected = [special.expit(level + own).mean(), averaged, special.expit(level).mean()]
    found = fit.predict(rows, kind="mean")
    np.testing.assert_allclose(found["mean"], 10 * np.array(expected), rtol=0.015)
    assert fit.means("period")["mean"][1] == pytest.approx(expected[2])
    assert fit.predict(rows)["mean"][2] == pytest.approx(10 * averaged, rel=0.015)
    score = fit.score(rows[:1].assign(incidence=3))
    chance = stats.binom.pmf(3, 10, special.expit(level + own)).mean()
    assert np.ravel(score["log_score"])[0] == pytest.approx(np.log(chance))
    icc = fit.intraclass_correlation()["mean"]["herd"]
    assert icc == pytest.approx(np.mean(sd**2 / (sd**2 + np.pi**2 / 3)))
    assert "842 trials in 15 levels of herd" in fit.report()
    assert "typical group" in fit.report()


def test_a_contrast_ignores_a_level_without_events():
    data = CBPP.assign(incidence=CBPP.incidence * (CBPP.period != 4))
    with pytest.warns(bm.DataWarning, match="separated"):
        fit = bm.fit(herds(data=data), seed=1)
    assert fit.method == "metropolis"
    found = fit.contrasts("period").loc["1 - 2"]
    expected = bm.fit(herds(data=data[data.period < 4]), seed=1).contrasts("period").loc["1 - 2"]
    # Their priors are widened a little differently, since each is scaled to its own rows.
    assert found.log_bf == pytest.approx(expected.log_bf, abs=0.1)


@pytest.mark.filterwarnings("ignore:The data are separated")
def test_with_next_to_no_variance_separated_data_have_the_evidence_of_a_glm():
    data = CBPP.assign(incidence=CBPP.incidence * (CBPP.period < 3))
    expected = bm.fit(herds("incidence ~ C(period)", data), seed=1).evidence()
    found = bm.fit(herds(data=data, sd_prior=bm.HalfNormal(1e-3)), seed=1).evidence()
    assert_log_close(found, expected.log, known_to=expected.error)


@pytest.mark.filterwarnings("ignore:The data are separated")
def test_ratings_that_are_all_separated_have_the_evidence_of_the_whole_cone():
    """The reference is a grid in the logs of the slope and the gap, and the middle over the gap."""
    x = np.linspace(-1, 1, 18)
    data = pd.DataFrame({"x": x, "y": np.arange(18) // 6, "g": np.arange(18) % 6})
    plain = bm.glm("y ~ x", data, family="ordinal")
    grouped = bm.glm("y ~ x + (1 | g)", data, family="ordinal", sd_prior=bm.HalfNormal(1e-3))
    steps = np.arange(-1, 11, 0.2), np.arange(-2, 1, 0.04), np.arange(-0.8, 0.8, 0.03)
    log_slope, log_ratio, middle = (axis.reshape(-1, 1) for axis in np.meshgrid(*steps))
    slope, gap = np.exp(log_slope), np.exp(log_slope + log_ratio)
    cuts = gap * (middle + np.array([-0.5, 0.5]))
    edges = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-1e9, 1e9))
    chances = special.expit(edges[:, data.y + 1] - slope * x) - special.expit(
        edges[:, data.y] - slope * x
    )
    spreads = 1.0, np.sqrt(1 + slope**2 * x.var() / (np.pi**2 / 3))
    of_cuts = sum(stats.logistic.pdf(cuts, scale=s).prod(axis=1) for s in spreads)
    of_slope = stats.t.pdf(slope, 3, scale=1 / abs(plain.spec.prior_root.item()))
    heights = chances.prod(axis=1) * of_cuts * (of_slope * slope * gap**2)[:, 0]
    for model in plain, grouped:
        fit = bm.fit(model, seed=1)
        assert fit.method == "metropolis"
        assert_log_close(fit.evidence(), np.log(heights.sum() * 0.2 * 0.04 * 0.03))


def test_checks_name_a_missing_slope_and_too_much_spread():
    rng, g = np.random.default_rng(3), np.arange(400) // 20
    data = pd.DataFrame({"g": g, "w": rng.normal(size=400)})
    eta = 1 + rng.normal(0, 0.5, 20)[g]

    def failed(eta):
        model = bm.glm("n ~ w + (1 | g)", data.assign(n=rng.poisson(np.exp(eta))), family="poisson")
        checks = bm.fit(model, seed=1).check()
        return " ".join(checks.verdict[checks.passed.eq(False)])

    assert not failed(eta)
    assert "add (w | g)" in failed(eta + data.w * rng.normal(0, 0.4, 20)[g])
    assert "(1 | row)" in failed(eta + rng.normal(0, 0.6, 400))


def test_a_study_is_planned_without_a_response():
    truth = {"beta": {"w": 0.5}, "sd": [0.8]}
    options = {"formula": "hit ~ w + (1 | g)", "data": ROWS, "family": "binomial"}
    plan = bm.design(bm.glm, "w != 0", truth=truth, sizes=[30], simulations=4, seed=1, **options)
    assert plan.table.iloc[0, 0] == 1


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("b ~ w + (1 | g)", {}, "never changes within"),
        ("yes ~ w + (1 | g:item)", {}, "only one observation"),
        ("yes ~ C(g) + (1 | g)", {}, "fixed or random"),
        ("yes ~ w + (1 | g)", {"link": "log"}, "out of its range"),
        ("yes ~ w", {"sd_prior": bm.HalfNormal(1)}, "there are none"),
        ("yes ~ w + (1 | g)", {"prior": bm.InverseG()}, "InverseG"),
        ("I(w > g - 3) ~ w + (1 | g)", {}, "perfectly"),
        ("events ~ w | (1 | g)", {"family": "hurdle_poisson"}, "zero part"),
    ],
)
@pytest.mark.filterwarnings("ignore:The data are separated")
def test_a_model_that_the_data_cannot_inform_is_refused(formula, options, cause):
    with pytest.raises(bm.InputError, match=cause):
        bm.fit(bm.glm(formula, ROWS, **{"family": "binomial"} | options), seed=1)


@pytest.mark.parametrize(("given", "used"), [(None, 0.9), (0.99, 0.99)])
def test_target_accept_reaches_nuts(monkeypatch, given, used):
    def sample(self, seed, target_accept, **options):
        raise InterruptedError(target_accept)

    monkeypatch.setattr(CompiledNuts, "_sample", sample)
    monkeypatch.setattr(samplers.Guided, "methods", ("nuts",))
    model = bm.glm("events ~ w + b + (1 | g) + (1 | item)", ROWS, family="poisson")
    for method in "auto", "nuts":
        with pytest.raises(InterruptedError, match=f"^{used}$"):
            bm.fit(model, method=method, target_accept=given)


def test_the_advice_for_quasibinomial_data_can_be_followed():
    data = pd.DataFrame({"x": np.arange(40) % 2, "y": np.arange(40) * 7 % 19})
    with pytest.raises(bm.InputError, match="family='negative_binomial'"):
        bm.glm("y ~ x", data, family="quasi-Poisson")
    with pytest.raises(bm.InputError, match=r"y ~ x \+ \(1 \| row\)"):
        bm.glm("y ~ x", data, family="quasibinomial", trials=20)
    with pytest.warns(bm.DataWarning, match=r"overdispersed.*\(1 \| row\)"):
        plain = bm.glm("y ~ x", data, family="binomial", trials=20)
    assert "overdispersed" in (report := str(bm.fit(plain, seed=1).report()))
    assert "range(" not in report
    rows = data.assign(row=range(len(data)))
    fit = bm.fit(bm.glm("y ~ x + (1 | row)", rows, family="binomial", trials=20), seed=1)
    assert fit.summary().lower["sd[row]"] > 0.5
