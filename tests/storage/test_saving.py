import _thread
import inspect
import json
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar
from pytest import approx

import bayesmodels as bm
from bayesmodels import priors
from bayesmodels.storage import files, schema
from bayesmodels.storage.codec import Codec


def reloaded(result, folder):
    result.save(folder / "result.nc")
    return bm.load(folder / "result.nc")


def contents_of(path):
    return files.read(path).contents


def rewrite(path, old, new):
    document = files.read(path)
    text = json.dumps(document.contents)
    assert old in text
    document.contents.update(json.loads(text.replace(old, new)))
    files.write(path, document)


def with_gaps(table):
    """Row 3 lacks x1, and row 99 is blank."""
    return table.assign(x1=table.x1.mask(table.index == 3)).reindex([*table.index, 99])


def crossed(table):
    return pd.DataFrame({"a": table.f, "b": table.x3 > 0})


POSITIVE = "I(y > 1)"
MODELS = {
    "groups": (lambda t: bm.proportion(pd.Series([3, 9], pd.cut([1, 9], 2)), 20), "p = 0.5"),
    "group dropped": (lambda t: bm.proportion([3, None, 5], 9, missing="drop"), "p[0] = p[2]"),
    "PyMC prior": (lambda t: bm.proportion(3, 9, prior=pm.Triangular.dist(0, 1, 0.3)), "p < 0.5"),
    "known sigma": (lambda t: bm.normal_mean(t.y, sigma=2, prior=bm.EffectSize()), "mu = 0"),
    "gamma prior": (lambda t: bm.normal_mean(t.y, prior=pm.Gamma.dist(2, 3)), "mu < 1"),
    "Welch": (
        lambda t: bm.mean_difference(t.x1, bm.Summary(0, 9, 1), equal_variance=False),
        "delta = 0",
    ),
    "pairs": (
        lambda t: bm.mean_difference(
            with_gaps(t).x1, with_gaps(t).y[::-1], paired=True, missing="drop"
        ),
        "delta = 0",
    ),
    "contingency": (
        lambda t: bm.contingency(pd.crosstab(t.f, t.x3 > 0), sampling="poisson"),
        "independence",
    ),
    "records": (
        lambda t: bm.loglinear("~ a*b", crossed(t).mask(np.eye(30, 2) > 0), missing="drop"),
        "a:b = 0",
    ),
    "structural zero": (
        lambda t: bm.loglinear(
            "count ~ a + b", np.array([[0, 4, 7], [5, 2, 9]]), structural_zeros=[{"a": 0, "b": 0}]
        ),
        "b = 0",
    ),
    "bases": (
        lambda t: bm.regression(
            "y ~ poly(x1, 2) + C(f, contr.sum)", t, prior=bm.Normal({"Intercept": 1}, 2)
        ),
        "f = 0",
    ),
    "gaps and weights": (
        lambda t: bm.regression(
            "y - x3 ~ . - f",
            with_gaps(t),
            weights=with_gaps(t).x2.abs().round()[::-1],
            missing="drop",
        ),
        "x1 = 0",
    ),
    "lag": (lambda t: bm.regression("y ~ lag(y) + x1", t, missing="drop"), "x1 = 0"),
    "polars": (lambda t: bm.regression("y ~ x1 + f", pl.from_pandas(t)), "f = 0"),
    "chosen": (lambda t: bm.select(bm.regression("y ~ .", t.convert_dtypes())).best(), "x1 = 0"),
    "chosen, prior by column": (
        lambda t: bm.select(bm.regression("y ~ x1 + x3", t, prior=bm.Normal(0, [5, 4, 3]))).best(),
        "x1 = 0",
    ),
    "logistic": (lambda t: bm.glm(f"{POSITIVE} ~ x1 + x2", t, family="binomial"), "x1 < -1"),
    "cbind and offset": (
        lambda t: bm.glm(
            "cbind(yes, no) ~ x1 + offset(x3 / 9)",
            t.assign(yes=t.y.abs().round(), no=3),
            family="binomial",
        ),
        "x1 < 0",
    ),
    "ARMA": (lambda t: bm.ar(t.y.mask(t.index < 2), 1, exog=t[["x1"]][::-1]), "x1 = 0"),
    "groupby": (
        lambda t: bm.markov_chain(
            t.f.sample(frac=1, random_state=1).reset_index(drop=True).groupby(t.x3 > 0)
        ),
        "independence",
    ),
    "HMM": (lambda t: bm.hmm([t.y[:20], 9 + t.y[20:]], 2), None),
    "system": (
        lambda t: bm.multi_output(["y ~ . - f", "x3 ~ f"], with_gaps(t), missing="drop"),
        "y:x1 = 0",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_answers_as_the_original(table, tmp_path, name):
    build, hypothesis = MODELS[name]
    fit = bm.fit(build(table), draws=200, seed=2**100 + 1)
    loaded = reloaded(fit, tmp_path)
    assert repr(loaded) == repr(fit)
    assert (loaded.seed, loaded.evidence()) == (fit.seed, fit.evidence())
    assert loaded.idata.posterior.equals(fit.idata.posterior)
    assert loaded.idata.observed_data.equals(fit.idata.observed_data)
    assert bm.compare({"loaded": loaded, "live": fit}).log_bf.tolist() == [0, 0]
    if hypothesis:
        factors = (each.bayes_factor(hypothesis).log for each in (loaded, fit))
        assert next(factors) == approx(next(factors), abs=1e-6)
    if name not in ("ARMA", "groupby", "HMM"):
        np.testing.assert_allclose(loaded.predict(), fit.predict(), rtol=1e-9)
    assert len(az.summary(az.from_netcdf(tmp_path / "result.nc"))) >= len(fit.summary())
    assert contents_of(tmp_path / "result.nc")["model"]
    assert repr(reloaded(loaded, tmp_path)) == repr(fit)


@pytest.mark.parametrize("name", ["pairs", "gaps and weights", "lag", "groupby"])
def test_a_loaded_fit_follows_its_data_as_they_arrived(table, tmp_path, name):
    build, hypothesis = MODELS[name]
    fit = bm.fit(build(table))
    loaded, live = (f.sequential(hypothesis, steps=5).table for f in (reloaded(fit, tmp_path), fit))
    assert live.log_bf.notna().sum() >= 4
    pd.testing.assert_series_equal(loaded.log_bf, live.log_bf)


def test_a_loaded_fit_compares_with_a_live_one_on_shuffled_rows(table, tmp_path):
    table.index = [f"person {i}" for i in table.index]
    fit, null = bm.fit(bm.regression("y ~ x1", table)), bm.regression("y ~ 1", table[::-1])
    found = bm.compare({"saved": reloaded(fit, tmp_path), "null": null}).log_bf
    assert found["null"] - found["saved"] == approx(fit.bayes_factor("x1 = 0").log)


@pytest.mark.parametrize("method", ["enumerate", "mcmc"])
@pytest.mark.parametrize("is_glm", [False, True])
def test_a_loaded_selection_and_its_average(table, tmp_path, method, is_glm):
    model = (
        bm.glm("I(y > 1) ~ x1 + x2 + x3", table, family="binomial")
        if is_glm
        else bm.regression("y ~ .", table)
    )
    selection = bm.select(model, keep="x2", method=method, seed=1)
    loaded = reloaded(selection, tmp_path)
    assert (repr(loaded), repr(loaded.best())) == (repr(selection), repr(selection.best()))
    average = selection.average(draws=200)
    assert repr(loaded.average(draws=200)) == repr(reloaded(average, tmp_path)) == repr(average)


def test_a_new_process_loads_the_same_numbers(table, tmp_path):
    fit = bm.fit(bm.regression("y ~ x1*f", table))
    fit.save(tmp_path / "fit.nc")
    script = "import sys, bayesmodels as bm; print(bm.load(sys.argv[1]).predict().to_json())"
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "fit.nc"], text=True
    )
    assert printed.strip() == fit.predict().to_json()


def test_a_hand_written_model_keeps_its_draws_and_evidence(tmp_path):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=3)
    fit = bm.fit(model, seed=1)
    loaded = reloaded(fit, tmp_path)
    assert (repr(loaded), loaded.evidence(), loaded.model) == (repr(fit), fit.evidence(), None)
    assert loaded.idata.sample_stats.diverging.dtype == bool
    assert len(bm.compare({"saved": loaded, "exact": bm.proportion(3, 10)})) == 2
    with pytest.raises(bm.InputError, match="without its model"):
        loaded.bayes_factor("p = 0.5")


# What a file holds, and what it does not.


def test_the_schema_lists_every_prior_and_every_argument():
    by_maker = {entry.maker: set(entry.fields.values()) for entry in schema.RECORDS.values()}
    assert set(priors.Prior.__subclasses__()) <= set(by_maker)
    assert by_maker == {maker: {field.name for field in fields(maker)} for maker in by_maker}
    factories = {name for name in dir(bm) if hasattr(getattr(bm, name), "is_factory")}
    assert {entry.maker: set(entry.fields.values()) for entry in schema.MODELS.values()} == {
        name: set(inspect.signature(getattr(bm, name)).parameters) for name in factories
    }


@pytest.mark.parametrize(
    "build",
    [
        lambda t: bm.proportion(3, 9),
        lambda t: bm.normal_mean(t.y),
        lambda t: bm.normal_mean(t.y, sigma=1),
        lambda t: bm.mean_difference(t.y, t.x1),
        lambda t: bm.contingency([[3, 5], [7, 2]]),
        lambda t: bm.loglinear("~ a + b", crossed(t)),
        lambda t: bm.regression("y ~ x1", t),
        lambda t: bm.glm(f"{POSITIVE} ~ x1", t, family="binomial"),
        lambda t: bm.ma(t.y, 1, exog=t.x1),
        lambda t: bm.markov_chain(t.f),
        lambda t: bm.hmm(t.y, 1),
        lambda t: bm.multi_output(["y ~ x1", "x3 ~ x1"], t),
    ],
)
def test_a_file_leaves_no_prior_or_option_to_a_default(table, tmp_path, build):
    bm.fit(build(table), draws=100, seed=1).save(tmp_path / "fit.nc")
    arguments = Codec(files.read(tmp_path / "fit.nc").arrays["pool"]).decode(
        contents_of(tmp_path / "fit.nc")["model"]
    )["arguments"]
    absent = {"sigma", "weights", "trials", "offset", "exposure", "alpha_prior", "seasonal"}
    absent |= {"shared", "mean_function", "data", "subject", "transform"}
    absent |= {"frequencies", "zero", "nu", "sd_prior"}
    absent |= {f"{name}_prior" for name in ("cutpoint", "nu", "phi", "shape", "sigma", "zero")}
    assert {name for name, value in arguments.items() if value is None} <= absent


def test_new_defaults_change_no_file(table, tmp_path, monkeypatch):
    fit = bm.fit(bm.regression("y ~ x1", table))
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(bm.ZellnerSiow.__init__, "__defaults__", (0.2, 3, "shrunk"))
    monkeypatch.setitem(bm.regression.__wrapped__.__kwdefaults__, "weights", "w")
    changed = (
        bm.fit(bm.regression("y ~ x1", table.assign(w=table.x3.abs()))).bayes_factor("x1 = 0").log
    )
    assert abs(changed - fit.bayes_factor("x1 = 0").log) > 0.1
    loaded = bm.load(tmp_path / "fit.nc")
    assert loaded.bayes_factor("x1 = 0").log == fit.bayes_factor("x1 = 0").log


def test_a_file_names_no_class(table, tmp_path):
    selection = bm.select(bm.regression("y ~ x1 + x2", table), method="mcmc", seed=1)
    selection.average().save(tmp_path / "fit.nc")
    text = json.dumps(contents_of(tmp_path / "fit.nc") | {"description": None})
    assert '"type": "model_visits"' in text
    assert not [entry for entry in schema.RECORDS.values() if entry.maker.__name__ in text]


def test_a_model_that_no_longer_gives_the_saved_evidence_is_not_used(table, tmp_path):
    fit = bm.fit(bm.regression("y ~ x1", table, prior=bm.GPrior(17)))
    fit.save(tmp_path / "fit.nc")
    rewrite(tmp_path / "fit.nc", '"g": 17.0', '"g": 18.0')
    with pytest.warns(bm.DataWarning, match="does not build the model that was fitted"):
        loaded = bm.load(tmp_path / "fit.nc")
    assert (loaded.model, loaded.evidence()) == (None, fit.evidence())


SECRET = 123456789.0


def private(table):
    """Everything that says "secret", or is `SECRET`, is used by no model below."""
    levels = pd.Categorical(table.f, ["a", "b", "c", "secret level"])
    rows = table.assign(f=levels, secret_name="secret text", secret_number=SECRET)
    rows = pd.concat([rows, rows[:1].assign(x1=np.nan, f="secret level", y=SECRET, x2=SECRET)])
    return rows.set_axis([f"secret {i}" for i in range(len(rows))])


def by_hand(rows):
    with pm.Model(coords={"row": rows.index}) as model:
        pm.Data("secret_data", rows.secret_number, dims="row")
        pm.Normal("y", pm.Normal("mu"), observed=rows.y, dims="row")
    return model


DOT = "y ~ . - secret_name - secret_number"
PRIVATE = {
    "dot": lambda d: bm.fit(bm.regression(DOT, d, missing="drop")),
    "selection": lambda d: bm.select(bm.regression(DOT, d, missing="drop")),
    "average": lambda d: bm.select(bm.regression(DOT, d, missing="drop")).average(),
    "chosen": lambda d: bm.fit(
        bm.select(bm.regression("y ~ x1 + secret", d[:-1].assign(secret=d.x3[:-1]))).best()
    ),
    "weight of 0": lambda d: bm.fit(bm.regression("y ~ x2", d, weights=d.y < 99)),
    "separated": lambda d: bm.fit(bm.glm("I(x1 > 1) ~ x1", d[:-1], family="binomial"), seed=1),
    "draws only": lambda d: bm.fit(
        bm.glm("I(x1 > 1) ~ I(x1.rank())", d[:-1], family="binomial"), seed=1
    ),
    "system": lambda d: bm.fit(bm.multi_output([DOT, "x3 ~ f"], d, missing="drop"), seed=1),
    "records": lambda d: bm.fit(bm.loglinear("~ f + b", d[:-1].assign(b=d.x3[:-1] > 0)), seed=1),
    "mean": lambda d: bm.fit(bm.normal_mean(d.y[:-1])),
    "pairs": lambda d: bm.fit(bm.mean_difference(d.x1, d.y, paired=True, missing="drop")),
    "group": lambda d: bm.fit(bm.proportion({"a": 3, "secret": None}, 9, missing="drop")),
    "chain": lambda d: bm.fit(
        bm.markov_chain(pd.Series(list("abbaab"), int(SECRET) + np.arange(6) ** 2))
    ),
    "by hand": lambda d: bm.fit(by_hand(d[:-1]), seed=1),
}


@pytest.mark.filterwarnings("ignore::bayesmodels.DataWarning")
@pytest.mark.parametrize("name", PRIVATE)
def test_what_the_model_did_not_use_is_nowhere_in_the_file(table, tmp_path, name):
    PRIVATE[name](private(table)).save(path := tmp_path / "result.nc")
    whole = path.read_bytes()
    assert b"secret" not in whole
    assert b"123456789" not in whole
    assert np.float64(SECRET).tobytes() not in whole
    assert np.int64(SECRET).tobytes() not in whole
    assert bool(contents_of(path)["model"]) == (name not in ("draws only", "by hand"))


@pytest.mark.parametrize(
    "step",
    [
        pd.DateOffset(months=1),
        pd.offsets.CustomBusinessDay(holidays=["2020-01-17", "2020-02-27"]),
        pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar(), weekmask="Mon Tue Sat"),
        pd.offsets.BusinessHour(start="08:00"),
        "W-WED",
    ],
)
def test_a_loaded_series_continues_its_times(table, tmp_path, step):
    times = pd.date_range("2020-01-15", periods=40, freq=step, tz="Europe/Paris", name="when")
    fit = bm.fit(bm.ar(table.y.set_axis(times[:30]), 1), draws=100, seed=1)
    forecast = reloaded(fit, tmp_path).forecast(10)
    assert forecast.index.equals(times[30:])
    assert forecast.equals(fit.forecast(10))


def test_a_regression_keeps_an_index_of_dates(table, tmp_path):
    fit = bm.fit(
        bm.regression("y ~ x1", table.set_axis(pd.period_range("2001", periods=30, freq="Y")))
    )
    loaded = reloaded(fit, tmp_path)
    assert loaded.predict().equals(fit.predict())
    pd.testing.assert_frame_equal(loaded.check(), fit.check())


def round_trip(value):
    codec = Codec()
    return codec.decode(json.loads(json.dumps(codec.encode(value))))


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-03-28", periods=3, freq="D", tz="Europe/Paris", name="day"),
        pd.date_range("2020-03-28", periods=3, freq="h", tz="+05:30"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.timedelta_range("1h", periods=3, freq="h"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["k", None]),
        pd.CategoricalIndex(list("bab"), categories=list("ba"), ordered=True),
        pd.Index(["x", 2, (3, 4)], tupleize_cols=False),
        pd.interval_range(0, 3),
    ],
)
def test_any_index_comes_back(index):
    series = pd.Series([1.5, np.nan, 3], index, name="y")
    pd.testing.assert_series_equal(round_trip(series), series)


@pytest.mark.parametrize(
    "prior",
    [
        pm.Gamma.dist(2, 3),
        pm.Exponential.dist(3),
        pm.InverseGamma.dist(2, 3),
        pm.StudentT.dist(3, mu=1, sigma=2),
        pm.HalfStudentT.dist(3, sigma=2),
        pm.LogNormal.dist(1, 2),
        pm.Weibull.dist(2, 3),
        pm.TruncatedNormal.dist(1, 2, lower=0),
        pm.Truncated.dist(pm.Cauchy.dist(1, 2), lower=0),
        pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(0, 1), pm.Cauchy.dist(2, 3)]),
        pm.NormalMixture.dist([0.3, 0.7], [0, 1], [1, 2]),
    ],
)
def test_a_pymc_prior_comes_back(prior):
    logps = (
        pm.logp(each, [0.3, 2.0]).eval(mode="FAST_COMPILE") for each in (round_trip(prior), prior)
    )
    np.testing.assert_allclose(*logps, rtol=1e-7)


def test_large_results_are_saved_quickly(tmp_path):
    rng = np.random.default_rng(0)
    wide = bm.fit(bm.contingency(rng.poisson(50, (200, 200))))
    many = bm.fit(bm.markov_chain(list(rng.integers(3, size=(10_000, 5)))))
    for fit in wide, many:
        start = time.process_time()
        fit.save(tmp_path / "fit.nc")
        assert time.process_time() - start < 6  # Each took over 12 s with an array for each part.
        assert (tmp_path / "fit.nc").stat().st_size < 2e6
        assert bm.load(tmp_path / "fit.nc").evidence() == fit.evidence()


# A file never runs code.


@pytest.mark.parametrize(
    "term",
    [
        "I(x1 + len(open('{}', 'w').name))",
        "I(x1.to_csv('{}') or x1)",
        "I(np.save('{}', x1) or x1)",
        "I(pmax(x1, x1.isin(c(x1.max()) * 5000)))",
        "I([x1 for _ in (open('{}', 'w'),)][0])",
    ],
)
def test_a_formula_in_a_file_cannot_run_code(table, tmp_path, term):
    path = tmp_path / "fit.nc"
    bm.fit(bm.regression("y ~ x1", table)).save(path)
    rewrite(path, '"y ~ x1"', json.dumps(f"y ~ {term.format((tmp_path / 'made').as_posix())}"))
    with pytest.warns(bm.DataWarning, match="safe"):
        assert bm.load(path).model is None
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]


def test_a_file_can_name_only_a_factory(tmp_path):
    bm.fit(bm.proportion(1, 2)).save(tmp_path / "fit.nc")
    rewrite(tmp_path / "fit.nc", '"proportion"', '"load"')
    with pytest.warns(bm.DataWarning, match="no factory"):
        assert bm.load(tmp_path / "fit.nc").model is None


def test_a_formula_that_is_not_safe_saves_its_draws_and_says_so(table, tmp_path):
    fit = bm.fit(bm.regression("y ~ I(x1.rank())", table))
    with pytest.warns(bm.DataWarning, match="Only the draws"):
        loaded = reloaded(fit, tmp_path)
    assert loaded.evidence() == fit.evidence()
    assert (loaded.idata.posterior.beta.values == fit.idata.posterior.beta.values).all()


# Damage, and writing.


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    bm.fit(bm.proportion(1, 2), draws=10).save(path)
    return path


def test_any_flipped_bit_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    # The checksum and its mark are the last bytes.
    for position in [*range(0, len(whole), 37), *range(len(whole) - 60, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        (tmp_path / "fit.nc").write_bytes(damaged)
        with pytest.raises(bm.InputError, match="damaged"):
            bm.load(tmp_path / "fit.nc")


def test_cut_edited_foreign_and_newer_files(saved, tmp_path):
    path, whole = tmp_path / "fit.nc", saved.read_bytes()
    for cut in whole[: len(whole) // 2], whole[:-1], b"":
        path.write_bytes(cut)
        with pytest.raises(bm.InputError, match="damaged"):
            bm.load(path)
    document = files.read(saved)
    files.write(
        path, files.Document(files.FORMAT + 1, document.groups, document.contents, document.arrays)
    )
    with pytest.raises(bm.InputError, match="Upgrade"):
        bm.load(path)
    bm.load(saved).idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bm.InputError, match="not saved by bayesmodels"):
        bm.load(path)


def test_a_write_that_fails_part_way_leaves_the_old_file(tmp_path):
    script = """
import resource, sys, bayesmodels as bm
bm.fit(bm.proportion(1, 2), draws=10).save(sys.argv[1])
fit = bm.fit(bm.proportion(5, 9), draws=5000)
fit.idata
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
try:
    fit.save(sys.argv[1])
except OSError as error:
    print(error.strerror)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "fit.nc"], text=True
    )
    assert printed.strip() == "File too large"
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]
    assert bm.load(tmp_path / "fit.nc").summary().loc["p", "mean"] == 0.5


def test_an_interrupt_stops_a_save(tmp_path):
    fit = bm.fit(bm.proportion(1, 2))
    fit.save(tmp_path / "fit.nc")

    def save_until_stopped(delay):
        threading.Timer(delay, _thread.interrupt_main).start()
        for _ in range(200):
            fit.save(tmp_path / "fit.nc")

    for delay in np.linspace(0.01, 0.1, 20):
        with pytest.raises(KeyboardInterrupt):
            save_until_stopped(delay)
        assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]
        assert bm.load(tmp_path / "fit.nc").evidence() == fit.evidence()


def test_saving_over_a_file_keeps_its_mode_and_follows_its_link(tmp_path):
    target, link = tmp_path / "fit.nc", tmp_path / "latest.nc"
    link.symlink_to(target)
    bm.fit(bm.proportion(1, 2)).save(link)
    for mode in 0o600, 0o664:
        target.chmod(mode)
        bm.fit(bm.proportion(2, 8)).save(link)
        assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, mode)
    assert bm.load(target).summary().loc["p", "mean"] == approx(0.3)


def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path / "pipe", tmp_path, tmp_path / "absent" / "fit.nc":
        with pytest.raises(OSError, match="ordinary file|no folder"):
            bm.fit(bm.proportion(1, 2)).save(path)
    assert [file.is_fifo() for file in tmp_path.iterdir()] == [True]


def test_saving_from_threads_leaves_the_warnings_on(table, tmp_path):
    fit = bm.fit(bm.regression("y ~ x1", table))
    fit.save(tmp_path / "first.nc")
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fit.save, [tmp_path / f"{i % 3}.nc" for i in range(16)]))
    assert warnings.filters == filters
    assert bm.load(tmp_path / "0.nc").evidence() == fit.evidence()
