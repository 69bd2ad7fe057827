from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytest import approx
from scipy import special, stats

import bayesmodels as bm
from bayesmodels.backend.density import ModelDensity
from bayesmodels.backend.graphs import INTERPRETED
from bayesmodels.models.multi_output.gibbs import GibbsSampler
from tests.models.multi_output.conftest import COVARIANCE, FIRMS, FORMULAS, simulated
from tests.models.multi_output.dense import TIED_X, weigh_the_prior


def assert_same_means(first, second):
    errors = np.hypot(first.mcse_mean, second.mcse_mean)
    varies = first.sd > 0  # The zeros of a diagonal covariance have no error.
    assert (errors[varies] < 0.2 * first.sd[varies]).all()
    assert (np.abs(first["mean"] - second["mean"]) <= 4.5 * errors.where(varies, 0)).all()


def assert_same_evidence(first, second, shift=0.0):
    assert abs(first.log + shift - second.log) < 4 * np.hypot(first.error, second.error) < 0.15


@pytest.mark.parametrize(
    ("data", "covariance", "shared"),
    [("small", "full", None), ("gappy", "full", "x"), ("gappy", "diagonal", None)],
)
def test_posterior_and_evidence_match_weighted_draws_of_the_prior(
    request, data, covariance, shared
):
    frame, basis = request.getfixturevalue(data).head(10), TIED_X if shared else np.eye(7)
    log, error, means, errors = weigh_the_prior(frame, basis, covariance == "diagonal")
    model = bm.multi_output(FORMULAS, frame, covariance=covariance, shared=shared)
    fit = bm.fit(model, draws=10_000, seed=1)
    assert fit.method == "gibbs"
    table = fit.summary()
    assert_same_means(table, pd.DataFrame({"mean": means, "mcse_mean": errors}, table.index))
    evidence = fit.evidence()
    assert evidence.error < 0.015
    assert error < 0.05
    assert evidence.log == approx(log, abs=4 * np.hypot(error, evidence.error))


@pytest.mark.parametrize("covariance", [pytest.param("full", marks=pytest.mark.slow), "diagonal"])
def test_the_pymc_model_has_the_same_posterior_and_evidence(covariance):
    frame = simulated(40)
    frame.loc[:14, "a"], frame.loc[12:24, "b"], frame.loc[24, "c"] = np.nan, np.nan, np.nan
    model = bm.multi_output(FORMULAS, frame, covariance=covariance)
    gibbs, general = bm.fit(model, seed=1), bm.fit(model, seed=1, method="metropolis")
    assert_same_means(gibbs.summary(), general.summary())
    density = ModelDensity(model)
    point = np.random.default_rng(0).normal(size=density.size)
    steps = 1e-5 * np.eye(density.size)
    slopes = (density(point + steps) - density(point - steps)) / 2e-5
    assert density.with_gradient(point)[1] == approx(slopes, abs=1e-6)
    draws = density.constrain(point[None])
    assert density.unconstrain(draws)[0] == approx(point)
    assert_same_evidence(gibbs.evidence(), bm.evidence(model.copy(), gibbs.idata, seed=2))


def test_plain_pymc_samples_predicts_and_draws_the_prior(gappy):
    model, quick = bm.multi_output(FORMULAS, gappy), {"mode": INTERPRETED}
    options = {"model": model, "progressbar": False, "compile_kwargs": quick}
    idata = pm.sample(
        5,
        tune=5,
        chains=1,
        nuts_sampler="pymc",
        random_seed=1,
        quiet=True,
        nuts={"max_treedepth": 3},
        **options,
    )
    pm.compute_log_likelihood(idata, **options)
    beta, sigma = idata.posterior.beta.values[0, 0], idata.posterior.covariance.values[0, 0]
    row = gappy.loc[0]
    means = [beta[3] + beta[4] * row.x, beta[5] + beta[6] * row.w]
    expected = stats.multivariate_normal(means, sigma[1:, 1:]).logpdf([row.b, row.c])
    assert idata.log_likelihood.y.values[0, 0, [0, 5]] == approx([expected, 0])
    assert pm.sample_posterior_predictive(idata, **options).posterior_predictive.y.shape == (
        1,
        5,
        12,
        3,
    )
    drawn = pm.draw(model["covariance"], 2000, random_seed=1, **quick)
    sd = np.sqrt(np.diagonal(drawn, axis1=1, axis2=2))
    assert (
        stats.kstest(drawn[:, 0, 2] / sd[:, 0] / sd[:, 2], stats.uniform(-1, 2).cdf).pvalue > 1e-3
    )
    for j, name in enumerate("abc"):
        assert (
            stats.kstest(
                2 * stats.t.cdf(sd[:, j] / gappy[name].std(ddof=0), 2) - 1, "uniform"
            ).pvalue
            > 1e-3
        )
    with pytest.raises(bm.InputError, match="improper"):
        pm.draw(bm.multi_output(FORMULAS, simulated(20), prior=bm.Flat())["covariance"], **quick)


def test_same_regressors_under_a_flat_prior_match_separate_least_squares():
    frame = simulated(25)
    fit = bm.fit(bm.multi_output([f"{y} ~ x + z" for y in "abc"], frame, prior=bm.Flat()), seed=1)
    design, values = np.column_stack([np.ones(25), frame.x, frame.z]), frame[list("abc")].to_numpy()
    estimate = np.linalg.lstsq(design, values)[0]
    scatter = (values - design @ estimate).T @ (values - design @ estimate)
    table = fit.summary()
    expected = np.append(estimate.T, scatter / (25 - 3 - 3 - 1))
    assert (table.mcse_mean < 0.05 * table.sd).all()
    assert (np.abs(table["mean"] - expected) < 4.5 * table.mcse_mean).all()
    assert table.index[:4].tolist() == [
        "beta[a:Intercept]",
        "beta[a:x]",
        "beta[a:z]",
        "beta[b:Intercept]",
    ]
    log = special.multigammaln(11, 3) - 33 * np.log(np.pi) - 11 * np.linalg.slogdet(scatter)[1]
    log -= 1.5 * np.linalg.slogdet(design.T @ design)[1]
    assert abs(fit.evidence().log - log) < 4 * fit.evidence().error < 0.06
    with pytest.raises(bm.UndefinedBayesFactor):
        fit.bayes_factor("independence")
    with pytest.raises(bm.UndefinedBayesFactor, match="flat"):
        fit.bayes_factor("a:x = 0")


def test_one_equation_is_a_regression(small):
    system = bm.fit(bm.multi_output("a ~ x + z", small, prior=bm.Flat()), seed=1)
    single = bm.fit(bm.regression("a ~ x + z", small, prior=bm.Flat()))
    table = system.summary().head(3)
    assert (table.mcse_mean < 0.05 * table.sd).all()
    assert (
        np.abs(table["mean"] - single.summary()["mean"].to_numpy()[:3]) < 4 * table.mcse_mean
    ).all()
    assert_same_evidence(system.evidence(), single.evidence())


def test_the_order_of_equations_and_the_scales_of_outputs_do_not_matter(small):
    first = bm.fit(bm.multi_output(FORMULAS, small), seed=1)
    turned = bm.fit(bm.multi_output(FORMULAS[::-1], small), seed=2)
    assert_same_means(first.summary(), turned.summary().loc[first.summary().index])
    assert (bm.compare({"first": first, "turned": turned}).log_bf.abs() < 0.06).all()
    scaled = bm.fit(
        bm.multi_output(FORMULAS, small.assign(a=small.a * 1e9, c=small.c * 1e-7)), seed=1
    )
    assert_same_evidence(first.evidence(), scaled.evidence(), -12 * np.log(1e2))
    assert scaled.correlation().to_numpy() == approx(first.correlation().to_numpy(), abs=1e-3)


def test_a_nearly_perfect_fit_keeps_its_small_variance():
    frame = simulated(60)
    fit = bm.fit(bm.multi_output(FORMULAS, frame.assign(a=frame.a + 1e6 * frame.x)), seed=1)
    lower, upper = fit.interval("covariance[a, a]")
    assert lower < COVARIANCE[0, 0] < upper < 2


def test_hypotheses_name_the_models_that_the_factory_builds(small):
    fit = bm.fit(bm.multi_output(FORMULAS, small), seed=1)
    smaller = {
        "independence": bm.multi_output(FORMULAS, small, covariance="diagonal"),
        "a:x = b:x": bm.multi_output(FORMULAS, small, shared="x"),
        "a:z = 0": bm.multi_output(["a ~ x", *FORMULAS[1:]], small),
        "beta = 0": None,
    }
    for hypothesis, model in smaller.items():
        factor = fit.bayes_factor(hypothesis)
        assert factor.error < 0.02
        if model:
            assert_same_evidence(factor, bm.evidence(model, seed=2).over(fit.evidence(), ("", "")))
    p = fit.probability("a:z > 0")
    assert fit.bayes_factor("a:z > 0").log == approx(special.logit(p), abs=0.15)


def test_evidence_errors_match_the_spread_over_seeds(firms):
    model = bm.multi_output(FIRMS, firms)
    found = [bm.evidence(model, seed=seed) for seed in range(30)]
    ratio = np.std([e.log for e in found], ddof=1) / np.mean([e.error for e in found])
    assert 0.6 < ratio < 1.5


def test_more_outputs_than_rows_are_fitted_and_flagged():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 7))).add_prefix("y")
    formulas = [f"{name} ~ 1" for name in frame]
    with pytest.warns(bm.DataWarning, match="only its prior identifies"):
        fit = bm.fit(bm.multi_output(formulas, frame), seed=1)
    assert not fit.problems
    assert (fit.correlation().sd > 0.2).all()
    with pytest.raises(bm.InputError, match="too few"):
        bm.multi_output(formulas, frame, prior=bm.Jeffreys())


def test_gaps_are_imputed_from_their_rows_and_joint_predictions_are_correlated():
    frame = simulated(4000)
    frame.loc[7, "a"] = np.nan
    fit, row = bm.fit(bm.multi_output(FORMULAS, frame), seed=1), frame.loc[7]
    slopes = np.linalg.solve(COVARIANCE[1:, 1:], COVARIANCE[0, 1:])
    mean = 1 + 0.8 * row.x + 0.3 * row.z + slopes @ [row.b - row.x, row.c - 2 + 0.4 * row.w]
    sd, found = np.sqrt(1 - slopes @ COVARIANCE[0, 1:]), fit.impute().loc["a", 7]
    assert found["mean"] == approx(mean, abs=8 * sd / np.sqrt(4000))
    assert found.sd == approx(sd, rel=4 / np.sqrt(8000))
    joint = fit.predict_jointly(frame.loc[[7], ["x", "z", "w"]]).sel(row=7)
    assert np.corrcoef(joint.T)[0, 1] == approx(0.6 / np.sqrt(2), abs=4 * np.sqrt(2 / 4000))
    table = fit.predict(frame.loc[[7]])
    assert table.sd.to_numpy() == approx(np.sqrt(np.diag(COVARIANCE)), rel=4 / np.sqrt(8000))
    assert (fit.predict(frame.loc[[7]], kind="mean").sd < 0.1).all()


def test_replicates_keep_the_gaps_and_follow_the_values():
    frame = simulated(3000)
    frame.loc[:9, "b"] = np.nan
    family, beta = bm.multi_output(FORMULAS, frame).spec, np.arange(7.0)
    new = family.replicate({"beta": beta, "covariance": 4 * COVARIANCE}, np.random.default_rng(1))
    assert new.isna().equals(frame.isna())
    table = bm.classical(bm.multi_output(FORMULAS, new)).table
    assert (table.se < 0.5).all()
    assert (np.abs(table.estimate - np.append(beta, 4 * COVARIANCE)) < 4 * table.se).all()


def test_a_seed_repeats_a_fit_after_pickling(gappy):
    model = bm.multi_output(FORMULAS, gappy, shared="x")
    first = bm.fit(model, seed=3).summary()
    assert bm.fit(cloudpickle.loads(cloudpickle.dumps(model)), seed=3).summary().equals(first)


def test_checks_find_a_wrong_covariance_and_a_wrong_tie():
    frame = simulated(200)

    def checks(data=frame, **options):
        fit = bm.fit(bm.multi_output(FORMULAS, data, **options), seed=1)
        return {c.name: c for c in fit.model.spec.checks(fit._draws, np.random.default_rng(0))}

    assert all(check.passed is not False for check in checks(covariance=COVARIANCE).values())
    assert checks(covariance=COVARIANCE / 2)["χ² test p-value"].passed is False
    assert checks(covariance="diagonal")["independence p-value"].passed is False
    opposed = frame.assign(b=-frame.b)
    assert (
        checks(opposed, shared="x")["held-out R²"].value
        < checks(opposed)["held-out R²"].value - 0.1
    )


@pytest.mark.parametrize("kind", ["fitted", "residuals", "correlation"])
def test_plots_have_a_panel_for_each_output(gappy, kind):
    from matplotlib import pyplot

    fit = bm.fit(bm.multi_output(FORMULAS, gappy), seed=1)
    figure = fit.model.spec.plot(kind, fit._draws, np.random.default_rng(0))
    figure.canvas.draw()
    assert len(figure.axes) == (1 if kind == "correlation" else 3)
    pyplot.close(figure)


def test_the_verbs_serve_a_system(gappy, tmp_path):
    fit = bm.fit(bm.multi_output(FORMULAS, gappy, shared="x"), seed=1)
    fit.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").impute().equals(fit.impute())
    assert "R² by trace" in fit.check().index
    assert bm.simulate(fit.model, seed=1).isna().equals(gappy.isna())
    last = fit.sequential("independence", steps=1).table.iloc[-1]
    diagonal = bm.multi_output(FORMULAS, gappy, shared="x", covariance="diagonal")
    assert_same_evidence(bm.evidence(diagonal, seed=2), fit.evidence(), -last.log_bf)


def test_evidence_of_many_outputs_matches_its_closed_form():
    values = np.random.default_rng(0).normal(size=(40, 12)).cumsum(axis=1)
    frame = pd.DataFrame(values).add_prefix("y")
    found = bm.evidence(
        bm.multi_output([f"{y} ~ 1" for y in frame], frame, prior=bm.Flat()), seed=1
    )
    log = special.multigammaln(19.5, 12) - 19.5 * np.linalg.slogdet(np.pi * 39 * frame.cov())[1]
    assert found.error < 0.015
    assert found.log == approx(log - 6 * np.log(40), abs=4 * found.error)


def test_gibbs_chains_that_fail_hand_over_to_the_general_samplers(monkeypatch):
    model = bm.multi_output(FORMULAS, simulated(40), covariance="diagonal")
    sound = bm.fit(model, seed=1)
    expected = sound.evidence()
    run = GibbsSampler.run
    monkeypatch.setattr(GibbsSampler, "run", lambda *a: replace(run(*a), problems=("they stuck",)))
    monkeypatch.setattr(GibbsSampler, "thinnings", (1,))
    fit = bm.fit(model, seed=2)
    assert (fit.method, fit.problems) == ("metropolis", ())
    assert_same_means(fit.summary(), sound.summary())
    assert_same_evidence(fit.evidence(), expected)
    with pytest.warns(bm.ConvergenceWarning, match="they stuck"):
        bm.fit(model, method="gibbs", seed=2)
