"""The families beyond the standard four, as a user meets them, and what all GLMs share."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import special, stats
from statsmodels.othermod.betareg import BetaModel

import bayesmodels as bm
from bayesmodels.models.glm.target import GlmTarget
from tests.oracles import Grid, assert_log_close, tolerance, within_error

rng = np.random.default_rng(3)
ROWS = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "z"]).assign(
    g=np.resize(list("abc"), 60),
    w=rng.integers(0, 4, 60),
    rating=lambda d: np.digitize(d.x + rng.logistic(size=60), [-1, 0, 1.5]),
    events=lambda d: rng.poisson(np.exp(1.5 + 0.4 * d.x)),
    inflated=lambda d: d.events * (rng.random(60) > special.expit(d.z - 0.5)),
    wild=lambda d: d.x + rng.standard_t(3, 60),
    amount=lambda d: rng.gamma(3, np.exp(0.3 * d.x) / 3),
    share=lambda d: rng.beta(8 * special.expit(d.x), 8 * special.expit(-d.x)),
)
RESPONSES = {
    "ordinal": "rating",
    "student": "wild",
    "gamma": "amount",
    "beta": "share",
    "normal": "wild",
    "poisson": "events",
    "zero_inflated_poisson": "inflated",
    "hurdle_negative_binomial": "inflated",
}


def fitted(formula, family, data=ROWS, **options):
    return bm.fit(bm.glm(formula, data, family=family, **options), seed=1)


def draws_of(fit, name):
    values = fit.idata.posterior[name].values
    return values.reshape(-1, *values.shape[2:])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("link", ["Log", "InversePower", "Identity"])
def test_gamma_matches_statsmodels(link):
    family = sm.families.Gamma(getattr(sm.families.links, link)())
    full, small = (
        smf.glm(f"amount ~ {t}", ROWS, family=family).fit(tol=1e-13) for t in ("x+g", "x")
    )
    model = bm.glm("amount ~ x + g", ROWS, family="Gamma", link=link.removesuffix("Power"))
    found = bm.classical(model, "g = 0")
    table = found.table.loc[[f"beta[{name}]" for name in full.params.index]]
    assert table.estimate.tolist() == approx(full.params.tolist(), abs=1e-6)
    assert table.se.tolist() == approx(full.bse.tolist(), rel=1e-5)
    assert found.statistic == approx((small.deviance - full.deviance) / 2 / full.scale, rel=1e-5)


def test_beta_matches_statsmodels():
    expected = BetaModel.from_formula("share ~ x", ROWS).fit(method="newton", disp=0)
    found = bm.classical(bm.glm("share ~ x", ROWS, family="beta"))
    phi = np.exp(expected.params.iloc[2])
    assert found.table.estimate.tolist() == approx([*expected.params[:2], phi], rel=1e-5)
    assert found.table.se.tolist() == approx((expected.bse * [1, 1, phi]).tolist(), rel=1e-4)


def test_the_default_ordinal_priors_by_brute_force():
    y, centred = (ROWS.rating > 1).to_numpy(), (ROWS.x - ROWS.x.mean()).to_numpy()
    share = (y.sum() + 1) / (len(y) + 2)
    scale = (share * (1 - share) * centred.var()) ** -0.5

    def log_density(slope, cutpoint):
        level, spread = (
            cutpoint - slope * ROWS.x.mean(),
            np.sqrt(1 + 3 * centred.var() * (slope / np.pi) ** 2),
        )
        prior = (stats.logistic.pdf(level) + stats.logistic.pdf(level, 0, spread)) / 2
        fits = special.log_expit((2 * y - 1) * (slope[..., None] * centred - level[..., None]))
        return fits.sum(axis=-1) + np.log(prior) + stats.t.logpdf(slope, 3, 0, scale)

    grid, fit = Grid(log_density, (-1, 5), (-2, 2), 151), fitted("I(rating > 1) ~ x", "ordinal")
    grid.assert_matches(fit, "beta[x]", "cutpoints[0|1]")
    assert_log_close(fit.evidence(), grid.log_total)


def test_cutpoints_alone_are_a_dirichlet_multinomial_under_either_link():
    scale = pd.CategoricalDtype(["poor", "fair", "good", "great"], ordered=True)
    data = {"y": pd.Series(["poor", "good", "great"], dtype=scale), "n": [9, 4, 1]}
    posterior = np.array([10, 1, 5, 2])
    for link in "logit", "probit":
        with pytest.warns(bm.DataWarning, match="'fair'"):
            fit = fitted("y ~ 1", "ordinal", data, frequencies="n", link=link)
        exact = special.gammaln(posterior).sum() - special.gammaln(18) + special.gammaln(4)
        assert_log_close(fit.evidence(), exact)
        shares = fit.predict().filter(like="P(").iloc[0]
        assert shares.tolist() == approx(posterior / 18, abs=4.5 * 0.12 / np.sqrt(1000))
        assert fit.score({"y": ["fair"]}).log_score == approx(np.log(shares["P(fair)"]))
    assert bm.classical(fit.model).table.estimate.tolist() == approx(
        special.ndtri([9 / 14, 13 / 14])
    )


def test_an_ordinal_answer_does_not_depend_on_origin_units_or_direction():
    plain = fitted("rating ~ x + z", "ordinal").bayes_factor("z = 0")
    moved = fitted("I(-rating) ~ x + z", "ordinal", ROWS.assign(x=1e6 * ROWS.x + 1e9))
    assert_log_close(moved.bayes_factor("z = 0"), plain.log, known_to=plain.error)


def test_ordinal_means_effects_and_plot_follow_from_the_draws():
    fit = fitted("rating ~ g", "ordinal")
    beta, cutpoints = draws_of(fit, "beta"), draws_of(fit, "cutpoints")
    scores = special.expit(beta[:, :1] - cutpoints).sum(axis=1)
    assert fit.means("g").loc["b", "mean"] == approx(scores.mean())
    assert fit.effects("odds_ratio")["mean"].tolist() == approx(np.exp(beta).mean(axis=0))
    lowest = next(line for line in fit.plot().axes[0].lines if line.get_label() == "0")
    assert lowest.get_ydata()[0] == approx(special.expit(cutpoints[:, 0]).mean())


def test_a_separated_group_leaves_an_ordinal_contrast_of_the_others_alone():
    data = ROWS.assign(rating=ROWS.rating.mask(ROWS.g == "c", 3))
    with pytest.warns(bm.DataWarning, match="separated"):
        fit = fitted("rating ~ g", "ordinal", data)
    found = fit.contrasts().loc["a - b"]
    alone = fitted("rating ~ g", "ordinal", data[data.g != "c"]).contrasts().loc["a - b"]
    assert found.log_bf == approx(
        alone.log_bf, abs=tolerance(np.hypot(found.error, alone.error), 0.03)
    )


def test_a_rating_scale_of_many_rare_categories_needs_no_nuts():
    fit = fitted("I(round(4 * wild)) ~ x", "ordinal")
    assert (fit.method, fit.problems) == ("metropolis", ())


def test_student_errors_by_brute_force_and_against_the_exact_regression():
    y = np.append(ROWS.z[:14], 12.0)

    def log_density(mean, log_sigma):
        return sum(stats.t.logpdf(each, 3, mean, np.exp(log_sigma)) for each in y) + np.log(2)

    grid, fit = Grid(log_density, (-3, 3), (-2, 2), 151), fitted("y ~ 1", "student", {"y": y}, nu=3)
    exact = bm.regression("y ~ 1", {"y": y})
    table = bm.compare({"robust": fit, "normal": exact})
    expected = grid.log_total - bm.evidence(exact).log
    assert np.ptp(table.log_bf.values) == approx(expected, abs=tolerance(table.error.max(), 0.02))


def test_outliers_of_high_leverage_do_not_capture_a_robust_fit():
    x = np.append(ROWS.x[:52], [12.0] * 8)
    data = {"x": x, "y": np.where(x < 12, 2 * x, -10) + 0.1 * ROWS.z}
    slope = fitted("y ~ x", "student", data).summary().loc["beta[x]"]
    assert 1.9 < slope.lower < 2 < slope.upper < 2.1


def test_a_gamma_of_tiny_shape_finds_its_mode():
    data = ROWS.assign(y=np.random.default_rng(1).gamma(0.03, 1, 60))
    table = bm.classical(bm.glm("y ~ g", data, family="gamma")).table
    assert table.estimate["beta[Intercept]"] == approx(np.log(data.y[data.g == "a"].mean()))


def test_a_hurdles_zero_part_is_a_logistic_regression():
    fit = fitted("inflated ~ x | z", "hurdle_poisson")
    centred, is_zero = (ROWS.z - ROWS.z.mean()).to_numpy(), (ROWS.inflated == 0).to_numpy()

    def log_density(zero, slope):
        eta = special.logit(zero)[..., None] + slope[..., None] * centred
        prior = stats.t.logpdf(slope, 3, 0, 2 / centred.std())
        return special.log_expit((2 * is_zero - 1) * eta).sum(axis=-1) + prior

    grid = Grid(log_density, (0.01, 0.99), (-1.5, 4.5), 201)
    grid.assert_matches(fit, "zero", "zero_beta[z]")
    null = special.betaln(is_zero.sum() + 1, (~is_zero).sum() + 1)
    assert_log_close(fit.bayes_factor("zero_beta[z] = 0"), null - grid.log_total)
    both, counts = fit.bayes_factor("x = 0, zero_beta = 0"), fit.bayes_factor("x = 0")
    assert_log_close(both, counts.log + null - grid.log_total, known_to=counts.error)
    beta, slope = draws_of(fit, "beta"), draws_of(fit, "zero_beta")[:, 0]
    zero = special.expit(special.logit(draws_of(fit, "zero")) + slope * (1 - ROWS.z.mean()))
    rate = np.exp(beta[:, 0] + 2 * beta[:, 1])
    found = fit.predict({"x": [2], "z": [1]}, kind="mean")["mean"].item()
    assert found == approx(np.mean((1 - zero) * rate / -np.expm1(-rate)))
    assert fit.means("z", at={"z": [1]})["mean"].item() == approx(zero.mean())


def test_both_parts_drop_the_same_rows_and_survive_saving(tmp_path):
    data = ROWS.assign(z=ROWS.z.mask(ROWS.index < 3), x=ROWS.x.mask(ROWS.index > 57))
    options = {"family": "zero_inflated_poisson", "zero": "~ z", "frequencies": "w"}
    fit = bm.fit(bm.glm("inflated ~ x", data, missing="drop", **options), seed=1)
    clean = bm.fit(bm.glm("inflated ~ x", data.dropna(), **options), seed=1)
    pd.testing.assert_frame_equal(fit.summary(), clean.summary())
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "fit.nc").predict(ROWS), fit.predict(ROWS))


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        ("events", "no other count family"),
        ("inflated", "family='zero_inflated_poisson' fits better"),
        ("I(5 + (x > z))", "vary less"),
    ],
)
@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_a_check_names_the_count_family_that_fits(response, verdict):
    assert verdict in fitted(f"{response} ~ x", "poisson").check().verdict["count family"]


@pytest.mark.parametrize("family", RESPONSES)
def test_frequencies_give_the_result_of_the_rows_written_out(family):
    formula, written_out = f"{RESPONSES[family]} ~ x + z", ROWS.loc[ROWS.index.repeat(ROWS.w)]
    short, long = fitted(formula, family, frequencies="w"), fitted(formula, family, written_out)
    table = bm.compare({"short": short, "long": long})
    assert np.ptp(table.log_bf.values) < tolerance(table.error.max(), 0.03)
    tables = [bm.classical(fit.model).table for fit in (short, long)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-6)
    assert len(bm.simulate(short, seed=1)) == short.idata.observed_data["y"].size == ROWS.w.sum()


@pytest.mark.parametrize("family", ["ordinal", "student", "beta", "zero_inflated_poisson"])
def test_selection_agrees_with_a_bayes_factor(family):
    fit = fitted(f"{RESPONSES[family]} ~ x + z", family)
    models = bm.select(fit.model, seed=1).models.set_index("model")
    error = np.hypot(*models.error[["x", "x + z"]])
    assert_log_close(
        fit.bayes_factor("z = 0"), models.log_bf["x"] - models.log_bf["x + z"], known_to=error
    )
    by_bic = bm.select(fit.model, score="bic").models.set_index("model").log_bf
    statistic = bm.classical(fit.model, "z = 0").statistic
    assert by_bic["x + z"] - by_bic["x"] == approx((statistic - np.log(60)) / 2, abs=1e-5)


def test_scores_of_new_counts_match_the_exact_predictive():
    fit = fitted("y ~ 1", "poisson", {"y": [4, 7, 9], "t": [1.0, 2, 2]}, exposure="t")
    exact, k = stats.nbinom(20, 5 / 8), np.arange(200)
    found = fit.score({"y": [15, None], "t": [3, 1]})
    assert found.log_score == approx(exact.logpmf(15), abs=0.06)
    assert found.crps == approx(np.sum((exact.cdf(k) - (k >= 15)) ** 2), abs=0.25)
    assert (found.rmse, found.coverage) == approx((3, 1), abs=0.25)


def test_scores_use_each_new_rows_trials_and_density():
    fit, new = fitted("cbind(events, w) ~ x", "binomial"), ROWS[:3]
    p = special.expit(draws_of(fit, "beta") @ [np.ones(3), new.x])
    expected = np.log(stats.binom.pmf(new.events, new.events + new.w, p).mean(axis=0))
    assert fit.score(new).log_score == approx(expected.mean())
    fit = fitted("amount ~ 1", "gamma")
    mean, shape = np.exp(draws_of(fit, "beta")[:, 0]), draws_of(fit, "shape")
    expected = np.log(stats.gamma.pdf(2, shape, scale=mean / shape).mean())
    assert fit.score({"amount": [2]}).log_score == approx(expected)
    with pytest.raises(bm.InputError, match="must be positive"):
        fit.score({"amount": [0]})


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [(("no", "Yes"), "str"), (("FALSE", "TRUE"), "str"), (("well", "ill"), "category")],
)
def test_a_binary_response_may_be_words(labels, dtype, tmp_path):
    hit = (ROWS.rating > 1).astype(int)
    data = ROWS.assign(y=pd.Series(pd.Categorical.from_codes(hit, labels)).astype(dtype))
    fit, coded = fitted("y ~ x", "binomial", data), fitted("y ~ x", "binomial", ROWS.assign(y=hit))
    pd.testing.assert_frame_equal(fit.summary(), coded.summary())
    assert f'"{labels[1]}" as the event' in fit.report()
    assert set(bm.simulate(fit, seed=1).y) == set(labels)
    fit.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").score(data).equals(coded.score(ROWS.assign(y=hit)))


@pytest.mark.filterwarnings("ignore:The data are separated")
def test_nearly_empty_cells_do_not_hide_a_tables_misfit():
    """The counts of R's Titanic, whose model of two-way terms has G² = 117 on 13 df."""
    died = [0, 0, 35, 0, 0, 0, 17, 0, 118, 154, 387, 670, 4, 13, 89, 3]
    lived = [5, 11, 13, 0, 1, 13, 14, 0, 57, 14, 75, 192, 140, 80, 76, 20]
    table = np.reshape(died + lived, (2, 2, 2, 4))
    fit = bm.fit(bm.loglinear("~ (survived + age + sex + deck)^2", table), seed=1)
    assert not fit.check().passed["deviance"]
    assert "the fit to the cells (" in fit.report()


def test_pymc_draws_the_ordinal_prior_and_response():
    model = bm.glm("rating ~ x", ROWS, family="ordinal", prior=bm.Normal(0, 1e-6), frequencies="w")
    cutpoints, y = pm.draw([model["cutpoints"], model["y"]], 300, 1, mode="FAST_COMPILE")
    assert stats.kstest(special.expit(cutpoints[:, 0]), stats.beta(1, 3).cdf).pvalue > 1e-4
    assert within_error((y == 0).mean(axis=1) - special.expit(cutpoints[:, 0]), 0)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("g ~ x", "binomial", {}, "name the event"),
        ("g ~ x", "ordinal", {}, "nothing says which is the lowest"),
        ("C(g) ~ x", "ordinal", {}, "nothing says which is the lowest"),
        ("wild ~ x", "ordinal", {}, "whole numbers"),
        ("I(0 * w) ~ x", "ordinal", {}, "constant"),
        ("rating ~ 0 + g", "ordinal", {}, "cutpoints in place of an intercept"),
        ("rating ~ I(0 * x + 1)", "ordinal", {}, "constant"),
        ("rating ~ x", "ordinal", {"cutpoint_prior": bm.Dirichlet([1, 2])}, "4 categories"),
        ("rating ~ x", "ordinal", {"frequencies": "amount"}, "frequencies must hold counts"),
        ("rating ~ x", "ordinal", {"frequencies": 10**6}, "the limit is"),
        ("I(wild * (z > 1)) ~ x", "student", {}, "heavily tied"),
        ("I(2 * x) ~ x", "student", {}, "perfectly"),
        ("wild ~ x", "student", {"nu_prior": bm.Gamma(2, 0.1)}, "1 or more"),
        ("wild ~ x", "student", {"nu": 0}, "above 0"),
        ("inflated ~ x", "gamma", {}, "must be positive"),
        ("I(100 * share) ~ x", "beta", {}, "percentage"),
        ("share ~ x", "beta", {"nu": 3}, "takes no nu"),
        ("share ~ x", "beta", {"phi_prior": bm.Normal(0, 1)}, "Use Lomax"),
        ("events ~ x", "poisson", {"zero": "z"}, "zero-inflated and hurdle"),
        ("inflated ~ x | 0 + z", "zero_inflated_poisson", {}, "always has an intercept"),
        ("I(x > 0) ~ z", "hurdle_poisson", {}, "all zeros and ones"),
    ],
)
def test_bad_input_is_refused(formula, family, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.glm(formula, ROWS, family=family, **options)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 1 + (1 | g)"])
def test_the_default_on_nu_yields_to_tails_without_a_variance(formula):
    rng, g = np.random.default_rng(1), np.arange(400) % 8
    errors = rng.standard_t(1.3, 400)
    y = errors + 10 * rng.normal(size=8)[g] * ("|" in formula)
    found = fitted(formula, "student", {"y": y, "g": g}).summary()
    nu, _, sigma = stats.t.fit(errors)
    assert (abs(found["mean"][["nu", "sigma"]] - [nu, sigma]) < found.sd[["nu", "sigma"]]).all()
    assert "shift=2" in repr(bm.glm("x ~ 1", ROWS, family="student").spec.describe())


def test_a_hurdle_whose_alpha_may_be_tiny_needs_no_nuts(monkeypatch):
    monkeypatch.setattr(GlmTarget, "sampler", lambda *_: pytest.fail("NUTS was started"))
    y = np.random.default_rng(1).negative_binomial(0.3, 0.1, 60)
    fit = fitted("y ~ 1", "hurdle_negative_binomial", {"y": y})
    # The zeros have a beta integral of their own, and the rest is a grid over the level and alpha.
    level, log_alpha = np.meshgrid(np.arange(-16, 6, 0.05), np.arange(-16, 12, 0.1))
    alpha, (values, repeats) = np.exp(log_alpha), np.unique(y[y > 0], return_counts=True)
    counts = stats.nbinom(alpha, special.expit(log_alpha - level))
    logs = sum(
        n * (counts.logpmf(v) - counts.logsf(0)) for v, n in zip(values, repeats, strict=True)
    )
    logs += stats.lomax.logpdf(alpha, 0.5) + log_alpha
    zeros = special.betaln(np.sum(y == 0) + 1, np.sum(y > 0) + 1)
    assert_log_close(fit.evidence(), special.logsumexp(logs) + np.log(0.05 * 0.1) + zeros)


def test_a_report_names_the_exposure_the_offset_and_the_zeros():
    rows = ROWS.assign(years=1.5 + ROWS.w / 30)
    fit = fitted("inflated ~ x + offset(z / 9)", "zero_inflated_poisson", rows, exposure="years")
    report = str(fit.report())
    assert "z / 9 as an offset and years as the exposure" in report
    assert "The probability of an extra zero was" in report
    assert "with z / 9 as an offset" in repr(fit)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("events ~ x + id", "leave it out"),
        ("events ~ x + subject", r"C\(subject\) or \(1 \| subject\)"),
        ("events ~ subject + (1 | subject)", "drop it from the fixed"),
    ],
)
def test_an_identifier_as_a_covariate_gets_advice_that_suits_it(formula, advice):
    rows = ROWS.assign(id=range(60), subject=np.arange(60) // 6)
    with pytest.warns(bm.DataWarning, match=advice):
        bm.glm(formula, rows, family="negative_binomial")
    with pytest.warns(bm.DataWarning, match=advice):
        bm.regression(formula, rows)
