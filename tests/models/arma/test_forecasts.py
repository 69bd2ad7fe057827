"""Forecasts, predictions, replicates, checks and plots, and what the factories refuse."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy import stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import bayesmodels as bm
from tests.models.arma.oracles import covariance, simulate

LEVELS = np.array([0.025, 0.975])
NOISE = simulate([], [], 40)
DAYS = pd.date_range("2020-01-01", periods=40)


def test_forecasts_and_predictions_at_one_draw_match_statsmodels():
    x = np.random.default_rng(1).normal(size=86)
    y = np.cumsum(simulate([0.5], [], 80, mean=0)) + x[:80]
    y[[40, 79]] = np.nan
    family = bm.arma(y, 1, 1, d=1, seasonal=(0, 1, 1, 4), exog=x[:80], mean=False).spec
    values = {"ar": [[0.5]], "ma": [[0.2]], "seasonal_ma": [[-0.6]], "beta": [[0.9]], "sigma": [2]}
    draws, rng = {k: np.array(v, float) for k, v in values.items()}, np.random.default_rng(0)
    peer = SARIMAX(y, x[:80], order=(1, 1, 1), seasonal_order=(0, 1, 1, 4), use_exact_diffuse=True)
    expected = peer.filter([0.9, 0.5, 0.2, -0.6, 4]).get_prediction(5, 85, exog=x[80:])
    past = family.predict(draws, None, LEVELS, rng)
    found = pd.concat([past[5:], family.forecast(draws, 6, LEVELS, rng, exog=x[80:])])
    np.testing.assert_allclose(found, expected.summary_frame(), atol=1e-6)
    assert past[:5].isna().all(axis=None)


def test_forecast_of_white_noise_is_student():
    found = bm.fit(bm.ar(NOISE[:8], 0), draws=25_000, seed=1).forecast(1).iloc[0]
    exact = stats.t(7, NOISE[:8].mean(), NOISE[:8].std(ddof=1) * np.sqrt(9 / 8))
    np.testing.assert_allclose(found, [exact.mean(), exact.std(), *exact.ppf(LEVELS)], atol=0.02)


def test_average_mixes_the_forecasts_of_the_orders(lh):
    selection = bm.select(bm.arma(lh, 1, 1), seed=1)
    models = selection.models
    parts = pd.concat(
        bm.fit(bm.arma(lh, p, q), seed=1).forecast(2)[1:]
        for p, q in zip(models.p, models.q, strict=True)
    )
    mean = models.probability @ parts["mean"].values
    variance = models.probability @ (parts.sd**2 + (parts["mean"] - mean) ** 2).values
    average = selection.average()
    found = average.forecast(2).iloc[1]
    np.testing.assert_allclose(found[["mean", "sd"]], [mean, variance**0.5], atol=0.012)
    groups = average.add_predictive_groups()
    assert np.isfinite(groups["log_likelihood"]["y"]).all()
    assert float(groups["posterior_predictive"]["y"].median()) == pytest.approx(2.41, abs=0.03)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 94, 2),
        pd.Index(np.arange(1900, 1942), name="year"),
        pd.Index(2000 + np.arange(42) / 4),
        pd.DatetimeIndex(pd.date_range("2020-01-31", periods=42, freq="ME").to_numpy()),
        pd.DatetimeIndex([f"{2000 + k // 12}-{k % 12 + 1}-15" for k in range(42)]),
        pd.date_range("2021-03-01", periods=42, freq="B", tz="Europe/Paris"),
        pd.period_range("2001Q1", periods=42, freq="Q"),
        pd.timedelta_range(0, periods=42, freq="10min"),
    ],
)
def test_index_is_continued(index):
    fit = bm.fit(bm.ar(pd.Series(NOISE, index[:40], dtype="Float64"), 1), seed=1)
    assert fit.forecast(2).index.equals(index[40:])
    assert fit.predict(kind="mean").index.equals(index[:40])


def test_future_regressors_are_required_and_matched_by_name(table):
    fit = bm.fit(bm.ar(table.y, 1, exog=table[["x1", "x2"]]), seed=1)
    by_name = fit.forecast(2, exog=pd.DataFrame({"x2": [3, 4], "x1": [1, 2]}))
    pd.testing.assert_frame_equal(by_name, fit.forecast(2, exog=[[1, 3], [2, 4]]))
    for exog, message in (None, "future of"), ([[1, 3]], "2 are needed"), ({"z": [1, 2]}, "needs"):
        with pytest.raises(bm.InputError, match=message):
            fit.forecast(2, exog=exog)


def test_future_regressors_from_polars_are_matched_by_name(table):
    fit = bm.fit(bm.ar(table.y, 1, exog=pl.from_pandas(table[["x2", "x1"]])), seed=1)
    expected = fit.forecast(2, exog=[[3, 1], [4, 2]])
    found = fit.forecast(2, exog=pl.DataFrame({"x1": [1, 2], "x2": [3, 4]}))
    pd.testing.assert_frame_equal(found, expected)


def test_future_regressors_are_matched_by_time():
    fit = bm.fit(bm.ar(pd.Series(NOISE, DAYS), 1, exog=np.sin(np.arange(40))), seed=1)
    future = pd.Series([1.0, 5.0], pd.date_range("2020-02-10", periods=2))
    expected = fit.forecast(2, exog=[1, 5])
    pd.testing.assert_frame_equal(fit.forecast(2, exog=future[::-1]), expected)
    with pytest.raises(bm.InputError, match="index"):
        fit.forecast(2, exog=future.shift(1, freq="D"))


def test_two_differences_bring_no_constant_unless_it_is_asked_for():
    def has_mu(**options):
        return "mu" in bm.ma(NOISE.cumsum(), 1, **options).spec.parameters.labels

    assert has_mu(d=1)
    assert has_mu(seasonal=(0, 1, 0, 4))
    assert not has_mu(d=2)
    assert not has_mu(d=1, seasonal=(0, 1, 0, 4))
    assert has_mu(d=2, mean=True)


def test_a_long_forecast_takes_bounded_memory(lake):
    fit = bm.fit(bm.ar(lake, 0, d=1, mean=False), seed=1)
    near = fit.forecast(1).sd.iloc[0]
    tracemalloc.start()
    far = fit.forecast(20_000).sd.iloc[-1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert far == pytest.approx(near * np.sqrt(20_000), rel=0.02)  # 4 errors, from 200 draws.
    assert peak < 200e6


def test_replicates_have_the_stationary_covariance():
    family, rng = bm.arma(NOISE[:8], 2, 1).spec, np.random.default_rng(1)
    values = {"ar": [0.9, -0.3], "ma": [0.5], "mu": 3.0, "sigma": 2.0}
    series = np.array([family.replicate(values, rng) for _ in range(3000)])
    root = np.linalg.cholesky(4 * covariance([0.9, -0.3], [0.5], 8))
    white = np.linalg.solve(root, series.T - 3)
    np.testing.assert_allclose(white @ white.T / 3000, np.eye(8), atol=4 * np.sqrt(2 / 3000))


def test_simulate_keeps_gaps_and_given_values(lake):
    lake[1900] = np.nan
    model = bm.ar(lake, 2, d=1, likelihood="conditional", prior=bm.InverseRoots())
    drawn = bm.simulate(model, mu=0, sigma=1, seed=1)
    assert drawn.isna().equals(lake.isna())
    assert (drawn == lake).tolist() == [True] * 3 + [False] * 95
    with pytest.raises(bm.InputError, match="improper"):
        bm.simulate(model)
    with pytest.raises(bm.InputError, match="stationary"):
        bm.simulate(model, ar=[1, 0.5], mu=0, sigma=1)


def test_checks_notice_a_missing_lag():
    y = simulate([0.5, -0.6], [], 300)
    assert bm.fit(bm.ar(y, 2), seed=1).check().passed.all()
    assert not bm.fit(bm.ar(y, 1), seed=1).check().passed["residual autocorrelation (Ljung-Box p)"]


def test_plots(lake):
    fit = bm.fit(bm.arma(lake, 2, 1), seed=1)
    mean = fit.plot(steps=5).axes[0].lines[1].get_xydata()
    np.testing.assert_allclose(mean, fit.forecast(5)["mean"].reset_index(), equal_nan=False)
    clouds = [axis.collections[0].get_offsets() for axis in fit.plot("roots").axes]
    assert [len(cloud) for cloud in clouds] == [2000, 1000]
    assert np.hypot(*np.vstack(clouds).T).max() < 1
    assert len(fit.plot("residuals").axes[0].lines[0].get_xdata()) == 98
    pyplot.close("all")


def test_saved_results_forecast_alike(tmp_path):
    y = pd.Series(simulate([0.4], [], 40), DAYS)
    selection = bm.select(bm.arma(y, 1, 1), method="reversible-jump", seed=1)
    selection.save(tmp_path / "orders.nc")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "orders.nc").models, selection.models)
    for fit in bm.fit(selection.best(), seed=1), selection.average():
        fit.save(tmp_path / "fit.nc")
        assert np.isfinite(fit.forecast(3)).all(axis=None)
        pd.testing.assert_frame_equal(bm.load(tmp_path / "fit.nc").forecast(3), fit.forecast(3))


def test_stepwise_and_bic_use_the_maximum_likelihood(lh):
    found = bm.select(bm.ar(lh, 3), score="bic").models.set_index("p").log_bf
    assert found[3] - found[1] == pytest.approx(29.3792 - 27.0924 - np.log(48), abs=1e-3)
    assert list(bm.stepwise(bm.ar(lh, 3)).terms) == ["ar[1]"]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (pd.Series(NOISE, DAYS).drop(DAYS[9]), {}, "skips"),
        (pd.Series(NOISE).drop(9), {}, "skips"),
        (pd.Series(NOISE, DAYS.astype(str)).drop("2020-01-09"), {}, "skips"),
        (pd.Series(NOISE, DAYS[::-1]), {}, "sort_index"),
        (pd.Series(NOISE, DAYS[:20].repeat(2)), {}, "repeats"),
        (NOISE[:5], {"p": 3}, "too high"),
        (NOISE, {"p": -1}, "whole number"),
        (NOISE, {"p": 41}, "at most 40"),
        (NOISE, {"seasonal": 12}, "period"),
        (NOISE, {"likelihood": "css"}, "likelihood"),
        (NOISE, {"prior": bm.Flat()}, "not a prior"),
        (NOISE, {"exog": np.ones(40)}, "constant"),
        (NOISE, {"exog": np.arange(40), "d": 1}, "After differencing"),
        (NOISE, {"exog": np.r_[np.nan, NOISE[1:]]}, "missing"),
        (NOISE, {"exog": 2 * NOISE}, "perfectly"),
        (np.r_[1, np.nan, NOISE], {"d": 2, "likelihood": "conditional"}, "likelihood='exact'"),
        (np.full(40, 0.1), {}, "constant"),
        ((-1.0) ** np.arange(40), {}, "no noise"),
        ([np.nan] * 9, {}, "no values"),
        (np.r_[NOISE, np.inf], {}, "infinite"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.arma(y, **{"p": 1, "q": 0} | options)


def test_predictions_do_not_depend_on_how_rows_and_columns_are_cut(monkeypatch):
    y, x = simulate([0.5], [], 40), np.random.default_rng(1).normal(size=(40, 2))
    y[7] = np.nan
    fit = bm.fit(bm.arma(y, 1, 1, d=1, exog=x), seed=1)
    whole = fit.predict()
    monkeypatch.setattr("bayesmodels.models.arma.prediction._MAX_PATH_VALUES", 1)
    pd.testing.assert_frame_equal(fit.predict(), whole)
