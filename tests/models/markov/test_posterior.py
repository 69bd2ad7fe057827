import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from matplotlib import pyplot
from pytensor.gradient import verify_grad
from scipy import optimize, special, stats

import bayesmodels as bm
from bayesmodels.models.markov.gibbs import GibbsSampler
from bayesmodels.models.markov.variables import ForwardBackward
from tests.models.markov.paths import log_joint, log_path_weights, log_polya, sigma_density

WAITING = bm.datasets.load("geyser").waiting
COUNTS = np.array([0, 1, 0, 7, 9, 6, 2, 0])
PRIORS = {
    "poisson": {"rate": (2, 0.5)},
    "categorical": {"emission": bm.Dirichlet(0.5)},
    "normal": {"mu": bm.Normal(3, 4), "variance": (2, 3)},
}


def poisson_marginal(y):
    gamma = special.gammaln(2 + y.sum()) - special.gammaln(2) - special.gammaln(y + 1).sum()
    return gamma + 2 * np.log(0.5) - (2 + y.sum()) * np.log(0.5 + len(y))


def categorical_marginal(y):
    return log_polya((y[:, None] == np.unique(COUNTS)).sum(axis=0), 0.5)


def normal_marginal(y):
    """Integrate σ² in closed form, and μ on a grid."""
    mu, shape = np.linspace(-25, 31, 2001), 2 + len(y) / 2
    rate = 3 + ((y[:, None] - mu) ** 2).sum(axis=0) / 2
    given = (
        2 * np.log(3)
        + special.gammaln(shape)
        - shape * np.log(rate)
        - len(y) / 2 * np.log(2 * np.pi)
    )
    return special.logsumexp(given + stats.norm.logpdf(mu, 3, 4)) + np.log(mu[1] - mu[0])


MARGINALS = {
    "poisson": poisson_marginal,
    "categorical": categorical_marginal,
    "normal": normal_marginal,
}


def assert_same_means(first, second):
    errors = np.hypot(first.mcse_mean, second.mcse_mean)
    assert (errors < 0.1 * first.sd).all()
    assert (abs(first["mean"] - second["mean"]) < 4 * errors).all()


def short(emission, states, **priors):
    return bm.hmm(COUNTS, states, emission=emission, prior=PRIORS[emission] | priors)


@pytest.fixture(scope="module")
def geyser():
    days = pd.date_range("2020-01-01", periods=len(WAITING))
    return bm.fit(bm.hmm(WAITING.set_axis(days), 2), seed=1)


@pytest.mark.parametrize("emission", PRIORS)
def test_the_evidence_of_each_number_of_states_matches_a_sum_over_paths(emission):
    exact = [
        special.logsumexp(log_path_weights(COUNTS, k, MARGINALS[emission])[1]) for k in (1, 2, 3)
    ]
    found = bm.evidence(short(emission, 3), seed=1)
    assert abs(found.log - exact[2]) < 4 * found.error < 0.1
    models = bm.select(short(emission, 3), seed=2).models.sort_values("states")
    assert (models.error < 0.03).all()
    assert (abs(models.log_bf - (exact - exact[0])) <= 4 * models.error).all()


def test_the_error_of_the_evidence_matches_its_spread_under_a_sticky_prior():
    alpha = 0.5 + 4 * np.eye(2)
    exact = special.logsumexp(log_path_weights(COUNTS, 2, poisson_marginal, alpha)[1])
    model = short("poisson", 2, transition=bm.Dirichlet(alpha))
    runs = [bm.evidence(model, seed=seed) for seed in range(20)]
    squares = sum(((run.log - exact) / run.error) ** 2 for run in runs)
    assert 0.001 < stats.chi2.cdf(squares, 20) < 0.999


@pytest.mark.parametrize("with_jumps", [False, True])
def test_sweeps_and_jumps_keep_the_exact_posterior(with_jumps):
    paths, logs = log_path_weights(COUNTS, 3, poisson_marginal)
    rng, weights = np.random.default_rng(0), special.softmax(logs)
    visits = np.eye(3)[paths[rng.choice(len(paths), 200_000, p=weights)]]
    rates = rng.gamma(2 + COUNTS @ visits, 1 / (0.5 + visits.sum(axis=1)))
    counts = 1 + np.einsum("pti,ptj->pij", visits[:, :-1], visits[:, 1:])
    rows = np.arange(len(rates)), rates.argmin(axis=1)
    stay = counts[*rows, rows[1]] / counts[rows].sum(axis=1)
    sampler = GibbsSampler(short("poisson", 3).spec.problem, 40, rng)
    sampler.mixture = None
    if with_jumps:
        sampler.retune(sampler.run(100, sampler.thinnings[0]))
    draws = sampler.run(1000, sampler.thinnings[0]).draws
    found = np.c_[draws["rate"], draws["transition"][:, 0, 0]].reshape(40, 1000, -1).mean(axis=1)
    exact = np.c_[np.sort(rates), stay]
    error = np.sqrt(found.var(axis=0) / len(found) + exact.var(axis=0) / len(exact))
    assert (error < 0.02 * exact.std(axis=0)).all()
    assert (abs(found.mean(axis=0) - exact.mean(axis=0)) < 4 * error).all()


def test_a_forecast_is_a_ratio_of_evidences_even_in_an_average():
    def evidence(y, counts):
        return sum(np.exp(log_path_weights(y, k, poisson_marginal)[1]).sum() for k in counts)

    y = COUNTS[:5]
    model = bm.hmm(y, 3, emission="poisson", prior=PRIORS["poisson"])
    for fit, counts in (
        (bm.fit(model, seed=1), [3]),
        (bm.select(model, seed=1).average(), [1, 2, 3]),
    ):
        chances = np.array([evidence(np.append(y, new), counts) for new in range(45)])
        chances /= evidence(y, counts)
        found = fit.forecast(1, prob=0.8).loc[5]
        # The mean given θ varies by less than 3, over at least 1,000 effective draws.
        assert found["mean"] == pytest.approx(chances @ np.arange(45), abs=4 * 3 / np.sqrt(1000))
        assert abs(found.upper - np.searchsorted(chances.cumsum(), 0.9)) <= 1
        assert np.allclose(fit.state_probabilities().sum(axis=1), 1)
        assert fit.stationary()["mean"].sum() == pytest.approx(1)
    padded = np.flatnonzero(fit._draws["initial"][:, 2] == 0)[0]
    values = {name: draws[padded] for name, draws in fit._draws.items()}
    assert len(model.spec.replicate(values, np.random.default_rng(0))) == 5


def test_a_normal_forecast_matches_simulated_futures(geyser):
    draws, rng = geyser._draws, np.random.default_rng(0)
    rows = np.tile(np.arange(4000), 25)
    predicted = draws["initial"]
    for y in WAITING:
        last = predicted * stats.norm.pdf(y, draws["mu"], draws["sigma"])
        last /= last.sum(axis=1, keepdims=True)
        predicted = np.vecmat(last, draws["transition"])
    state = (rng.random(len(rows)) < last[rows, 1]).astype(int)
    for day, found in geyser.forecast(2).iterrows():
        state = (rng.random(len(rows)) < draws["transition"][rows, state, 1]).astype(int)
        y = rng.normal(draws["mu"][rows, state], draws["sigma"][rows, state])
        assert found["mean"] == pytest.approx(y.mean(), abs=4 * y.std() / np.sqrt(len(y)))
        assert found.sd == pytest.approx(y.std(), abs=4 * y.std() / np.sqrt(len(y)))
        assert np.mean(y > found.upper) == pytest.approx(0.025, abs=4 * np.sqrt(0.025 / len(y)))
        assert day > geyser.best_path().index[-1]


def test_every_seed_and_chain_has_one_order(geyser):
    first, second = geyser.summary(), bm.fit(geyser.model, seed=2).summary()
    assert_same_means(first, second)
    assert (first.r_hat < 1.01).all()
    assert (geyser.idata.posterior.mu.diff("state") > 0).all()
    assert "ascending order of mu" in repr(geyser)
    assert first.equals(
        bm.fit(cloudpickle.loads(cloudpickle.dumps(geyser.model)), seed=1).summary()
    )


@pytest.mark.parametrize("scale", [1e-10, 1e10])
def test_units_change_nothing(geyser, scale):
    fit = bm.fit(bm.hmm(WAITING * scale, 2), seed=3)
    found, usual = fit.evidence(), geyser.evidence()
    error = np.hypot(found.error, usual.error)
    assert abs(found.log + 299 * np.log(scale) - usual.log) < 4 * error < 0.1
    # Two paths nearly tie here, so they are compared at the very same draws.
    draws = {k: v / scale if k in ("mu", "sigma") else v for k, v in fit._draws.items()}
    assert np.array_equal(fit.best_path(), geyser.model.spec.best_path(draws))


def test_states_that_differ_in_spread_call_for_that_order():
    path = bm.TransitionMatrix([[0.97, 0.03], [0.05, 0.95]]).simulate(600, seed=1)
    y = np.random.default_rng(2).normal(0, 1 + 4 * path)
    with pytest.warns(bm.DataWarning, match="order='sigma'"):
        bm.fit(bm.hmm(y - pd.Series(y).groupby(path).transform("mean"), 2, order="mu"), seed=1)
    assert np.mean(bm.fit(bm.hmm(y, 2, order="sigma"), seed=1).best_path() == path) > 0.9


def test_several_labelled_sequences():
    data = {"ann": pd.Series(list("xxxyzyzzxx"), range(10, 20)), "bob": ["z"], "cy": ["x", None]}
    fit = bm.fit(bm.hmm(data, 2, emission="categorical"), seed=1)
    assert fit.state_probabilities().loc["ann"].index.tolist() == list(range(10, 20))
    assert fit.forecast(2, sequence="ann").loc[21, "mean"].sum() == pytest.approx(1)
    values = {name: draws[0] for name, draws in fit._draws.items()}
    again = fit.model.spec.replicate(values, np.random.default_rng(0))
    assert again["cy"].isna().tolist() == [False, True]
    assert bm.hmm(again, 2, emission="categorical").coords["category"] == ("x", "y", "z")


def test_a_bayes_factor_uses_the_ordered_prior():
    fit = bm.fit(short("poisson", 2), draws=5000, seed=1)
    prior, posterior = stats.gamma(2, scale=2).sf(1) ** 2, fit.probability("rate[0] > 1")
    found = fit.bayes_factor("rate[0] > 1")
    assert (
        abs(found.log - (special.logit(posterior) - special.logit(prior))) < 4 * found.error < 0.15
    )
    with pytest.raises(bm.InputError, match="bm.select"):
        fit.bayes_factor("rate[0] = 1")


@pytest.mark.parametrize(
    ("emission", "chosen"),
    [*PRIORS.items(), ("normal", {"mu": bm.Normal(3, 4), "sigma": (0.5, 2)})],
)
def test_the_pymc_density_is_prior_times_likelihood_times_the_orders(emission, chosen):
    y = [np.array([0, np.nan, 2, 1]), np.array([2])]
    model = bm.hmm(y, 3, emission=emission, prior=chosen)
    assert model.logp().ndim == 0
    names = [rv.name for rv in model.free_RVs]
    drawn = pm.draw(model.free_RVs, random_seed=1, mode="FAST_COMPILE")
    values = dict(zip(names, drawn, strict=True))
    prior = 4 * np.log(2) + np.log(6)
    if "sigma" in chosen:
        prior += stats.norm.logpdf(values["mu"], 3, 4).sum()
        prior += np.log(sigma_density(values["sigma"], 0.5, 2)).sum()
    elif emission == "normal":
        prior += stats.norm.logpdf(values["mu"], 3, 4).sum() + np.log(2 * values["sigma"]).sum()
        prior += stats.invgamma.logpdf(values["sigma"] ** 2, 2, scale=3).sum()
    elif emission == "poisson":
        prior += stats.gamma.logpdf(values["rate"], 2, scale=2).sum()
    else:
        prior += stats.dirichlet.logpdf(values["emission"].T, [0.5] * 3).sum()
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    found = plain.compile_logp(mode="FAST_COMPILE")(values)
    assert found == pytest.approx(prior + special.logsumexp(log_joint(y, values)[1]))


@pytest.mark.parametrize("order", ["mu", "sigma"])
def test_the_transforms_of_normal_states_have_the_right_volume(order):
    model = bm.hmm(WAITING[:20], 3, order=order)
    assert set(model.coords) == {"from", "to", "state", "row"}
    terms = model.logp(sum=False)
    assert [term.ndim for term in terms[2:]] == [0, 0, 0]
    for name in "mu", "sigma":
        transform, z = model.rvs_to_transforms[model[name]], pt.vector()
        x = transform.backward(z)
        outputs = [x, transform.forward(x), transform.log_jac_det(z)]
        mapped, point = pytensor.function([z], outputs, mode="FAST_COMPILE"), np.array([1, -2, 0.5])
        values, back, log_volume = mapped(point)
        slopes = optimize.approx_fprime(point, lambda p, f=mapped: f(p)[0])
        assert np.allclose(back, point)
        assert log_volume == pytest.approx(np.linalg.slogdet(slopes).logabsdet, abs=1e-5)
        assert (np.diff(values) > 0).all() == (name == order)


@pytest.mark.parametrize("kind", range(3))
def test_the_slopes_match_differences(kind):
    rng, y = np.random.default_rng(0), np.array([0, 2, np.nan, 1, 1, 0])
    theta = rng.uniform(0.2, 1, (3, 4 + (2, 1, 3)[kind]))
    verify_grad(
        lambda t: ForwardBackward()(kind, y, [0, 4, 6], t)[0], [theta], rng=rng, mode="FAST_COMPILE"
    )


@pytest.mark.slow
def test_nuts_on_the_pymc_model_agrees_with_gibbs():
    model = short("poisson", 2)
    gibbs, nuts = (bm.fit(model, method=method, seed=1) for method in ("gibbs", "nuts"))
    first, second = gibbs.summary(), nuts.summary()
    assert_same_means(first, second)


@pytest.mark.filterwarnings("error::UserWarning")
def test_predictive_groups():
    idata = bm.fit(short("poisson", 2), seed=1, draws=100).add_predictive_groups()
    values = {name: draws.values[0, 0] for name, draws in idata.posterior.items()}
    exact = special.logsumexp(log_joint([COUNTS], values)[1])
    assert idata.log_likelihood.y.values[0, 0].sum() == pytest.approx(exact)
    first = idata.posterior_predictive.y.values[..., 0]
    expected = (idata.posterior.initial * idata.posterior.rate).sum("state").mean()
    assert abs(first.mean() - expected) < 4 * first.std() / np.sqrt(first.size)


def test_checks_find_too_few_states_and_an_empty_one():
    def failed(y, states, **options):
        fit = bm.fit(bm.hmm(y, states, **options), seed=1)
        checks = fit.model.spec.checks(fit._draws, np.random.default_rng(0))
        return " ".join(check.name for check in checks if not check.passed)

    path = bm.TransitionMatrix([[0.9, 0.1], [0.2, 0.8]]).simulate(200, seed=1)
    y = np.random.default_rng(0).normal(4 * path)
    assert not failed(y, 2)
    assert "lag 1" in failed(y, 1)
    assert "rarest state" in failed(y[:30], 3, prior={"mu": bm.Normal(0, 1e4)})


def test_plots_show_the_path_and_the_forecast(geyser):
    family, rng = geyser.model.spec, np.random.default_rng(0)
    points = family.plot("states", geyser._draws, rng).axes[0].collections
    assert [len(p.get_offsets()) for p in points] == np.bincount(geyser.best_path()).tolist()
    line = family.plot("forecast", geyser._draws, rng, steps=3).axes[0].lines[-1]
    assert np.allclose(line.get_ydata(), geyser.forecast(3)["mean"])
    assert family.scale_prior(2).problem.emission.prior[1] == np.ptp(WAITING)
    pyplot.close("all")


def test_an_outlier_in_a_long_series_is_given_the_spare_state():
    path = bm.TransitionMatrix([[0.95, 0.05], [0.05, 0.95]]).simulate(25_000, seed=1)
    y = np.random.default_rng(0).normal(5.0 * path)
    y[12_345] = 55
    fit = bm.fit(bm.hmm(y, 3), draws=100, seed=1)
    spare = fit.state_probabilities()[2]
    # One value says so little of its state's mean that a rare draw ranks it below the others.
    swapped = float((fit.idata.posterior.mu[..., 2] < 5.1).mean())
    assert swapped <= 1 / 400
    assert spare[12_345] == pytest.approx(1 - swapped)
    assert spare.drop(12_345).sum() == pytest.approx(swapped * path.sum(), rel=0.01, abs=0.01)
    assert fit.best_path()[12_345] == 2


def test_simulation_and_a_saved_fit(geyser, tmp_path):
    stuck = {"transition": np.eye(2), "initial": [0, 1], "mu": [0, 9], "sigma": 2}
    y = bm.simulate(geyser.model, seed=1, **stuck)
    assert y.index.equals(geyser.best_path().index)
    assert stats.kstest(y, stats.norm(9, 2).cdf).pvalue > 0.001
    geyser.save(tmp_path / "fit.nc")
    assert bm.load(tmp_path / "fit.nc").forecast(2).equals(geyser.forecast(2))
