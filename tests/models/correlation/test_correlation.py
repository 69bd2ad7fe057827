import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import bayesmodels as bm
from bayesmodels.models.correlation.distributions import draw_r
from bayesmodels.models.correlation.pairs import tau_b
from tests.oracles import assert_draws_match_summary, model_log_density, tolerance, within_error

CARS, STOPS = bm.datasets.load("mtcars"), bm.datasets.load("cars")
PAIRS = {
    "hp": (CARS.hp, CARS.drat, None),
    "qsec": (CARS.qsec, CARS.wt, None),
    "speed": (STOPS.speed, STOPS.dist, None),
    "given wt": (CARS.mpg, CARS.qsec, CARS.wt),
    "given wt, hp": (CARS.mpg, CARS.drat, CARS[["wt", "hp"]]),
}


def log_bfs(model):
    """Against no correlation: of any, of a positive one and of a negative one."""
    fit = bm.fit(model)
    name = fit.summary().index[0]
    sides = (fit.bayes_factor(f"{name} {sign} 0", against=f"{name} = 0").log for sign in "><")
    return [-fit.bayes_factor(f"{name} = 0").log, *sides]


def density_of_r(r, rho, n):
    """Fisher's integral."""
    integral = integrate.quad(lambda w: (np.cosh(w) - rho * r) ** (1 - n), 0, 40, epsabs=0)[0]
    return (n - 2) / np.pi * (1 - rho**2) ** ((n - 1) / 2) * (1 - r**2) ** (n / 2 - 2) * integral


@pytest.mark.parametrize(
    ("pair", "method", "shape", "expected"),
    [
        ("hp", "pearson", 3, [1.889172, -2.108363, 2.573096]),
        ("hp", "pearson", 1, [1.660629, -2.723656, 2.347521]),
        ("qsec", "pearson", 3, [-0.552496, -1.518551, -0.070428]),
        ("qsec", "pearson", 1, [-1.076817, -2.116756, -0.578151]),
        ("speed", "pearson", 3, [21.279652, 21.972800, -3.052798]),
        ("speed", "pearson", 1, [22.540984, 23.234131, -3.678956]),
        ("given wt", "pearson", 1, [3.313704, 4.005799, -2.850698]),
        ("given wt", "pearson", 3, [3.343046, 4.034297, -2.233127]),
        ("given wt, hp", "pearson", 1, [-0.694382, -0.114069, -2.238956]),
        ("given wt, hp", "pearson", 3, [-0.215592, 0.348950, -1.637064]),
        ("hp", "kendall", 1, [3.085818, -2.899786, 3.777707]),
        ("qsec", "kendall", 1, [-0.848459, -2.188862, -0.295574]),
        ("speed", "kendall", 1, [21.161473, 21.854620, -3.855563]),
    ],
)
def test_real_data_match_gauss_legendre_rules(pair, method, shape, expected):
    x, y, controls = PAIRS[pair]
    model = bm.correlation(x, y, method=method, given=controls, prior=bm.Beta(shape, shape))
    np.testing.assert_allclose(log_bfs(model), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("n", "r", "expected"),
    [
        (1000, 0.5, 140.094686),
        (2000, 0.8, 1014.625304),
        (5000, 0.7, 1677.265759),
        (10000, 0.5, 1433.509251),
        (100, 0.999, 284.674439),
    ],
)
def test_large_samples_and_strong_correlations(n, r, expected):
    assert log_bfs(bm.correlation(r=r, n=n, prior=bm.Beta(3, 3)))[0] == pytest.approx(
        expected, abs=1e-6
    )


@given(st.floats(-0.9999, 0.9999), st.floats(0.5, 8), st.floats(-2, 2.5))
def test_the_two_sides_average_to_the_whole(r, log_n, log_shape):
    """The whole is mostly a closed form, and the sides are always quadrature."""
    prior = bm.Beta(10**log_shape, 10**log_shape)
    whole, *sides = log_bfs(bm.correlation(r=r, n=int(10**log_n), prior=prior))
    assert np.logaddexp(*sides) - np.log(2) == pytest.approx(whole, abs=1e-6, rel=1e-10)


@pytest.mark.parametrize(("r", "n"), [(0.95, 3), (-0.3, 12)])
def test_evidence_and_intervals_under_a_lopsided_prior_match_fishers_integral(r, n):
    prior = stats.beta(4, 2, loc=-1, scale=2)

    def mass(lower, upper):
        return integrate.quad(lambda rho: prior.pdf(rho) * density_of_r(r, rho, n), lower, upper)[0]

    model = bm.correlation(r=r, n=n, prior=bm.Beta(4, 2))
    fit = bm.fit(model, seed=1)
    assert fit.evidence().log == pytest.approx(np.log(mass(-1, 1)), abs=1e-7)
    expected = mass(-0.1, 0.1) / (prior.cdf(0.1) - prior.cdf(-0.1)) / density_of_r(r, 0.5, n)
    assert fit.bayes_factor("-0.1 < rho < 0.1", against="rho = 0.5").value == pytest.approx(
        expected
    )
    expected = prior.logpdf(0.9) + np.log(density_of_r(r, 0.9, n))
    assert model_log_density(model)(rho=0.9) == pytest.approx(expected, abs=1e-7)
    assert_draws_match_summary(fit)


def test_kendalls_pymc_model_has_the_published_density():
    n, tau, value = 30, 0.3, 0.4
    sd = np.sqrt(n * (n - 1) * (2 * n + 5) / 18) / (n * (n - 1) / 2)
    prior = np.pi * 2**-4 * np.cos(np.pi * tau / 2) ** 3 / special.beta(2, 2)
    expected = np.log(prior / sd) + stats.norm.logpdf(value / sd, 1.5 * tau * np.sqrt(n))
    model = bm.correlation(r=value, n=n, method="kendall", prior=bm.Beta(2, 2), variance="null")
    assert model_log_density(model)(tau=tau) == pytest.approx(expected)


def test_kendalls_pymc_model_has_the_exact_posterior_and_evidence():
    model = bm.correlation(CARS.cyl, CARS.hp, method="kendall", prior=bm.Beta(2, 2))
    fit, log_density = bm.fit(model), model_log_density(model)
    whole, above = (
        integrate.quad(lambda tau: np.exp(log_density(tau=tau)), lower, 1)[0] for lower in (0, 0.8)
    )
    assert fit.evidence().log == pytest.approx(np.log(whole), abs=1e-6)
    assert fit.probability("tau > 0.8") == pytest.approx(above / whole, abs=1e-6)
    prior = stats.beta(2, 2).sf((1 + np.sin(0.4 * np.pi)) / 2)
    found = fit.bayes_factor("tau > 0.8", against="unrestricted").value
    assert found == pytest.approx(above / whole / prior, rel=1e-5)


@pytest.mark.parametrize("decimals", [9, 0])
def test_tau_b_and_its_variance_match_sums_over_all_pairs(decimals):
    n = 37
    x, y = np.random.default_rng(0).normal(size=(2, n)).cumsum(axis=0).round(decimals)
    across, up = np.sign(x - x[:, None]), np.sign(y - y[:, None])

    def weighted(w):
        return w @ (across * up) @ w / np.sqrt((w @ across**2 @ w) * (w @ up**2 @ w))

    tau, variance = tau_b(x, y)
    assert tau == pytest.approx(stats.kendalltau(x, y).statistic)
    slopes = np.array([weighted(1 + 1e-7 * unit) - tau for unit in np.eye(n)]) / 1e-7
    expected = (n * (n - 1) * slopes @ slopes - 2 * (1 - tau**2)) / ((n - 2) * (n - 3))
    assert variance == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", ["normal", "outliers", "ratings"])
def test_a_strong_tau_has_the_spread_that_it_has_in_repeated_samples(kind):
    rng = np.random.default_rng(0)
    x, noise, stray = rng.normal(size=(3, 150, 400))
    y = np.where((rng.random(x.shape) < 0.1) & (kind == "outliers"), stray, x + 0.16 * noise)
    if kind == "ratings":
        x, y = np.digitize([x, y], [-1, 0, 1])
    taus = stats.kendalltau(x, y, axis=1).statistic
    models = [bm.correlation(*pair, method="kendall") for pair in zip(x[:10], y, strict=False)]
    found = pd.concat([bm.fit(model).summary() for model in models])
    assert found.sd.mean() == pytest.approx(taus.std(), rel=4 / np.sqrt(2 * len(taus)))
    assert np.abs(found["mean"] - taus[:10]).max() < 0.5 * taus.std()
    classical = bm.classical(models[0]).table
    ends = ["lower", "upper"]
    np.testing.assert_allclose(classical[ends], found[ends][:1], atol=0.5 * taus.std())


def test_kendalls_tests_of_zero_are_jasps_however_they_are_asked():
    ours, jasps = (
        bm.fit(bm.correlation(r=0.8, n=25, method="kendall", variance=variance))
        for variance in ("estimated", "null")
    )
    for text in "tau != 0", "tau > 0", "abs(tau) > 0, tau < 0":
        assert ours.bayes_factor(text).log == jasps.bayes_factor(text).log
    rivals = ["tau = 0", "tau > 0", "tau < 0"]
    pd.testing.assert_frame_equal(ours.compare(rivals), jasps.compare(rivals))


@pytest.mark.parametrize(("r", "n"), [(0.995, 20), (-0.99, 6), (0.999999, 40)])
def test_a_few_pairs_near_a_line_have_nearly_the_exact_confidence_interval(r, n):
    fit = bm.fit(bm.correlation(r=r, n=n))
    draws = [draw_r(np.random.default_rng(0), end, n, 20_000) for end in fit.interval("rho")]
    np.testing.assert_allclose(np.mean(np.greater(draws, r), axis=1), [0.025, 0.975], atol=0.007)
    uniform = bm.correlation(r=r, n=n, prior=bm.Beta(1, 1))
    assert log_bfs(fit.model) == log_bfs(uniform)
    assert fit.bayes_factor("rho**2 > 0.9").log == bm.fit(uniform).bayes_factor("rho**2 > 0.9").log
    assert "for estimates" in repr(fit)
    assert "for estimates" not in repr(uniform)


def test_columns_can_be_named(tmp_path):
    cars = CARS.rename(columns={"hp": "horse power"}).reindex(range(34))
    expected = repr(bm.fit(bm.correlation(cars.mpg[:32], cars["horse power"][:32], given=CARS.wt)))
    for arguments in ("mpg", "horse power"), ("~ mpg + `horse power`",), ("mpg ~ horse power",):
        fit = bm.fit(bm.correlation(*arguments, data=cars, given="wt"))
        assert repr(fit) == expected
    fit.save(tmp_path / "fit.nc")
    assert repr(bm.load(tmp_path / "fit.nc")) == expected
    assert b"Valiant" not in (tmp_path / "fit.nc").read_bytes()


def test_heavy_ties_do_not_inflate_kendalls_evidence():
    """For two yes-or-no variables tau-b is Pearson's r, so the tests should about agree."""
    x, y = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [110, 90, 90, 110], axis=1)
    pearson = log_bfs(bm.correlation(x, y))[0]
    model = bm.correlation(x, y, method="kendall")
    assert log_bfs(model)[0] == pytest.approx(pearson + np.log(np.pi / 2), abs=0.02)
    assert "multiplied by 1.5" in repr(model)
    assert log_bfs(bm.correlation(x, y, method="kendall", correct_ties=False))[0] > pearson + 2


@given(st.integers(0, 10**6), st.sampled_from([1e-200, 1.0, -1e200]))
def test_units_origin_order_and_coding_change_nothing(seed, unit):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("xyz")).assign(f=list("abc") * 4)
    expected = bm.evidence(bm.correlation(frame.x, frame.y, given=frame[["z", "f"]])).log
    shuffled = frame.sample(frac=1, random_state=seed)
    controls = [shuffled.z * unit, shuffled.f == "b", shuffled.f == "c", shuffled.f == "a"]
    moved = bm.correlation((frame.y + 50 + frame.z) * unit, shuffled.x, given=controls)
    assert bm.evidence(moved).log == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("null", "p_value"), [("rho = 0", 0.009988772), ("rho >= 0", 0.004994386)])
def test_classical_matches_cor_test_in_r(null, p_value):
    found = bm.classical(bm.correlation(CARS.hp, CARS.drat), null)
    numbers = [*found.table.loc["rho", ["estimate", "lower", "upper"]], found.p_value]
    np.testing.assert_allclose(numbers, [-0.4487591, -0.6895522, -0.1186280, p_value], atol=1e-7)


def test_kendalls_classical_test_is_exact_only_without_ties():
    for x, y in (CARS.hp, CARS.drat), np.random.default_rng(0).normal(size=(2, 15)):
        found = bm.classical(bm.correlation(x, y, method="kendall"), "tau = 0")
        assert found.p_value == pytest.approx(stats.kendalltau(x, y).pvalue)


def test_gaps_and_controls_survive_saving(tmp_path):
    cars = CARS.set_index("car").assign(
        gears=lambda d: d.gear.map({3: "few", 4: "more", 5: "most"})
    )
    cars.loc["Valiant", "wt"] = cars.loc["Fiat 128", "mpg"] = np.nan
    fit = bm.fit(bm.correlation(cars.mpg, cars.qsec, given=cars[["wt", "gears"]], missing="drop"))
    assert "30 pairs (2 dropped" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    assert repr(bm.load(tmp_path / "fit.nc")) == repr(fit)
    assert b"Valiant" not in (tmp_path / "fit.nc").read_bytes()
    x, y = fit.plot("data").axes[0].lines[0].get_data()
    assert np.corrcoef(x, y)[0, 1] == pytest.approx(bm.classical(fit.model).table.estimate.item())


def test_simulated_pairs_have_the_given_correlation():
    x = np.arange(2000.0)
    for method, name, statistic in (
        ("pearson", "rho", stats.pearsonr),
        ("kendall", "tau", stats.kendalltau),
    ):
        drawn = bm.simulate(bm.correlation(x, x % 701, method=method), seed=1, **{name: -0.6})
        assert statistic(*drawn).statistic == pytest.approx(-0.6, abs=4.5 * 0.64 / np.sqrt(2000))
        assert within_error(drawn[0], x.mean())


@pytest.mark.parametrize(
    ("method", "name", "rho"), [("pearson", "rho", 0.4), ("kendall", "tau", 0.588)]
)
def test_a_planned_study_matches_simulated_pairs(method, name, rho):
    plan = bm.design(
        bm.correlation, f"{name} = 0", truth={name: 0.4}, sizes=[20, 40], seed=1, method=method
    )
    x, noise = np.random.default_rng(1).normal(size=(2, 400, 40))
    y = rho * x + np.sqrt(1 - rho**2) * noise
    models = (bm.correlation(*pair, method=method) for pair in zip(x, y, strict=True))
    share = np.mean([bm.fit(model).bayes_factor(f"{name} = 0").value < 0.1 for model in models])
    error = np.sqrt(share * (1 - share) * (1 / 400 + 1 / 1000))
    assert abs(plan.table.compelling[40] - share) < tolerance(error, 0.03)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"side": "negative", "prior": bm.Beta(30, 4)},
        {"given": ["wt", "kind"], "side": "positive", "prior": bm.Beta(0.2, 0.2)},
        {"method": "kendall", "prob": 0.8},
        {"method": "kendall", "variance": "null"},
        {"estimation_prior": bm.Beta(0.5, 0.5)},
    ],
)
def test_the_table_of_all_pairs_matches_single_fits(options):
    cars = CARS[["car", "mpg", "cyl", "qsec", "wt"]].assign(kind=["a", "b"] * 16)
    cars.loc[:23, "qsec"] = cars.loc[30, "mpg"] = np.nan
    table = bm.correlations(cars, missing="drop", **options)
    assert len(table) == (3 if "given" in options else 6)
    shared = {key: options[key] for key in options.keys() - {"side", "given", "prob"}}
    controls = cars[options["given"]] if "given" in options else None
    for (x, y), row in table.iterrows():
        model = bm.correlation(cars[x], cars[y], given=controls, missing="drop", **shared)
        side = ["both", "positive", "negative"].index(options.get("side", "both"))
        assert row.n == len(cars[[x, y]].dropna())
        assert row.log_bf == pytest.approx(log_bfs(model)[side], abs=1e-7)
        expected = bm.fit(model).summary(options.get("prob", 0.95)).iloc[0]
        np.testing.assert_allclose(row[expected.index], expected, atol=2e-5)


def test_the_table_passes_over_empty_columns_and_untidy_text():
    clean = CARS[["mpg", "wt"]]
    messy = clean.assign(empty=np.nan, blank=" ", note=["Red", "red"] * 16)
    pd.testing.assert_frame_equal(bm.correlations(messy), bm.correlations(clean))


@pytest.mark.parametrize(
    "call",
    [
        bm.correlations,
        lambda table: bm.correlation("mpg", "wt", data=table),
        lambda table: bm.normal_mean("wt", table),
        lambda table: bm.rank_test("mpg", "wt", data=table, paired=True),
    ],
)
def test_a_row_of_totals_is_noticed(call):
    table = CARS[["mpg", "wt"]].copy()
    table.loc[32] = table.sum()
    with pytest.warns(bm.DataWarning, match="sum of the others"):
        call(table)


def test_the_table_marks_pairs_that_have_no_posterior():
    frame = pd.DataFrame({"a": [1, 2, 4, 8], "twice": [2, 4, 8, 16], "b": [3, 1, 2, 2], "same": 7})
    notes = bm.correlations(frame.assign(few=[1, 2, None, None]), missing="drop").note["a"]
    assert notes.tolist() == [
        "the points lie exactly on a line", "", "a column does not vary", "too few rows"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bm.correlation([1, 2], [2, 1]), "3 or more pairs"),
        (lambda: bm.correlation([1, 2, 3], [0.1] * 3), "does not vary"),
        (lambda: bm.correlation(CARS.wt, CARS.wt * 0.3 + 1), "exactly on a line"),
        (lambda: bm.correlation(CARS.wt, CARS.hp, given=CARS.wt * 2), "controls explain"),
        (lambda: bm.correlation(CARS.wt, CARS.hp, given="mpg"), "not their names"),
        (lambda: bm.correlation(CARS.wt, CARS.hp, given=CARS.mpg, method="kendall"), "partial"),
        (lambda: bm.correlation([1, 2, 3], [1, 2]), "2 values"),
        (lambda: bm.correlation("wt", "hp"), "as data="),
        (lambda: bm.correlation("wt", "HP", data=CARS), "Did you mean 'hp'"),
        (lambda: bm.correlation("wt ~ hp + mpg", CARS), "names 3"),
        (lambda: bm.correlation("wt", "hp", data=CARS, covar="mpg"), "that is given="),
        (lambda: bm.correlation(CARS.wt, CARS.hp, alternative="less"), "belongs to the test"),
        (lambda: bm.correlation(CARS), "bm.correlations"),
        (lambda: bm.correlation(0.3, 80), "r=0.3, n=80"),
        (lambda: bm.correlation(r=1.2, n=9), "between −1 and 1"),
        (lambda: bm.correlation(r=0.2, n=4, given=2), "5 or more"),
        (lambda: bm.correlation(r=0.2, n=9, prior=bm.Normal(0, 1)), "bm.Beta"),
        (lambda: bm.fit(bm.correlation(r=0.2, n=9)).bayes_factor("rho = 1"), "strictly between"),
        (lambda: bm.correlations(CARS[["car", "wt"]]), "numeric columns"),
        (lambda: bm.correlations(CARS.assign(wt=CARS.wt.astype(str))), "stored as text"),
        (lambda: bm.correlations(CARS.assign(wt=CARS.wt[1:])), "missing='drop'"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(bm.InputError, match=words):
        call()


def test_the_search_for_a_sample_size_passes_over_studies_too_small_for_their_controls():
    options = {"truth": {"rho": 0.9}, "simulations": 100, "seed": 1}
    sizes = [
        bm.design(bm.correlation, "rho = 0", sizes=[90], given=given, **options).sample_size()
        for given in (0, 20)
    ]
    assert sizes[1] - sizes[0] == pytest.approx(20, abs=3)
