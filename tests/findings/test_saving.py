import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytest import approx

import bayesmodels as bm
from bayesmodels.storage.codec import Codec

FORMAT_1 = Path(__file__).parent / "format_1"


def reloaded(result, folder):
    result.save(folder / "result.nc")
    return bm.load(folder / "result.nc")


@pytest.mark.parametrize(
    ("build", "hypothesis"),
    [
        (lambda t: bm.proportion(pd.Series([3, 9], pd.cut([1, 9], 2)), 20), "p = 0.5"),
        (lambda t: bm.proportion(3, 9, prior=pm.Triangular.dist(0, 1, 0.3)), "p < 0.5"),
        (
            lambda t: bm.mean_difference(t.x1, bm.Summary(0, 9, 1), equal_variance=False),
            "delta = 0",
        ),
        (
            lambda t: bm.regression(
                "y ~ poly(x1, 2) + C(f, contr.sum)", t, prior=bm.Normal({"Intercept": 1}, 2)
            ),
            "f = 0",
        ),
        (lambda t: bm.select(bm.regression("y ~ .", t.convert_dtypes())).best(), "x1 = 0"),
        (lambda t: bm.glm("I(y > 1) ~ x1 + np.tanh(x2)", t, family="binomial"), "x1 < 0"),
        (lambda t: bm.glm("I(y > 1) ~ x1 + x2", t, family="binomial"), "x1 < -1"),
        (
            lambda t: bm.loglinear(
                "count ~ a*b", pd.crosstab(t.f.rename("a"), (t.x3 > 0).rename("b"))
            ),
            "a:b = 0",
        ),
        (lambda t: bm.contingency(pd.crosstab(t.f, t.x3 > 0), sampling="poisson"), "independence"),
    ],
)
def test_a_loaded_fit_answers_as_the_original(table, tmp_path, build, hypothesis):
    fit = bm.fit(build(table), draws=300, seed=2**100 + 1)
    loaded = reloaded(fit, tmp_path)
    assert repr(loaded) == repr(fit)
    assert (loaded.seed, loaded.evidence()) == (fit.seed, fit.evidence())
    assert loaded.idata.posterior.equals(fit.idata.posterior)
    assert loaded.bayes_factor(hypothesis).log == approx(fit.bayes_factor(hypothesis).log, abs=1e-6)
    pd.testing.assert_frame_equal(
        loaded.predict(), fit.predict(), check_index_type=False, check_categorical=False
    )
    assert len(az.summary(az.from_netcdf(tmp_path / "result.nc"))) >= len(fit.summary())
    assert repr(reloaded(loaded, tmp_path)) == repr(fit)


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


def test_unused_columns_stay_out_of_the_file(table, tmp_path):
    private = table.assign(patient="Confidential Name").reindex([*table.index, 99])
    reloaded(bm.fit(bm.regression("y ~ I(0.5*x1)", private)), tmp_path)
    assert b"Confidential" not in (tmp_path / "result.nc").read_bytes()


def rewrite(path, old, new):
    tree = xr.load_datatree(path, engine="h5netcdf")
    text = tree["bayesmodels/contents"].values.tobytes().replace(old.encode(), new.encode())
    group = tree["bayesmodels"].to_dataset().drop_vars("contents")
    tree["bayesmodels"] = xr.DataTree(
        group.assign(contents=("bytes", np.frombuffer(text, np.uint8)))
    )
    tree.to_netcdf(path, engine="h5netcdf")


@pytest.mark.parametrize(
    "term",
    [
        "I(x1 + len(open('{}', 'w').name))",
        "I(x1.to_csv('{}') or x1)",
        "I(np.save('{}', x1) or x1)",
        "I([x1 for _ in (open('{}', 'w'),)][0])",
    ],
)
def test_a_formula_in_a_file_cannot_run_code(table, tmp_path, term):
    path = tmp_path / "fit.nc"
    bm.fit(bm.regression("y ~ x1", table)).save(path)
    rewrite(path, '"y ~ x1"', json.dumps(f"y ~ {term.format((tmp_path / 'made').as_posix())}"))
    with pytest.raises(bm.InputError, match="safe"):
        bm.load(path)
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]


def test_a_file_can_name_only_a_factory(tmp_path):
    bm.fit(bm.proportion(1, 2)).save(tmp_path / "fit.nc")
    rewrite(tmp_path / "fit.nc", '"proportion"', '"load"')
    with pytest.raises(bm.InputError, match="no factory"):
        bm.load(tmp_path / "fit.nc")


def test_a_formula_that_is_not_safe_saves_its_draws_and_says_so(table, tmp_path):
    fit = bm.fit(bm.regression("y ~ I(x1.rank())", table))
    with pytest.warns(bm.DataWarning, match="Only the draws"):
        loaded = reloaded(fit, tmp_path)
    assert loaded.evidence() == fit.evidence()
    assert (loaded.idata.posterior.beta.values == fit.idata.posterior.beta.values).all()


def test_damaged_foreign_and_newer_files(tmp_path):
    path, fit = tmp_path / "fit.nc", bm.fit(bm.proportion(1, 2))
    fit.save(path)
    whole = path.read_bytes()
    at = whole.index(fit.idata.posterior.p.values[0, :4].tobytes())
    for damaged in whole[: len(whole) // 2], b"", whole[:at] + b"spoilt!!" + whole[at + 8 :]:
        path.write_bytes(damaged)
        with pytest.raises(bm.InputError, match="damaged"):
            bm.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["bayesmodels_format"] = 2
    with pytest.raises(bm.InputError, match="Upgrade"):
        bm.load(path)
    fit.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bm.InputError, match="not saved by bayesmodels"):
        bm.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("disk full")

    bm.fit(bm.proportion(1, 2)).save(tmp_path / "fit.nc")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        bm.fit(bm.proportion(5, 9)).save(tmp_path / "fit.nc")
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]
    assert bm.load(tmp_path / "fit.nc").summary().loc["p", "mean"] == 0.5


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-03-28", periods=3, freq="D", tz="Europe/Paris", name="day"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.timedelta_range("1h", periods=3, freq="h"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["k", None]),
        pd.CategoricalIndex(list("bab"), categories=list("ba"), ordered=True),
        pd.Index(["x", 2, (3, 4)], tupleize_cols=False),
        pd.interval_range(0, 3),
    ],
)
def test_any_index_comes_back(index):
    codec, series = Codec(), pd.Series([1.5, np.nan, 3], index, name="y")
    pd.testing.assert_series_equal(
        codec.decode(json.loads(json.dumps(codec.encode(series)))), series
    )


@pytest.mark.parametrize(
    ("name", "log_evidence", "first_mean"),
    [
        ("arma", -33.789095, 0.482527),
        ("hmm", -303.825308, 0.050481),
        ("system", -184.528934, 23.567992),
        ("own", -2.785352, 0.516647),
        ("orders_average", -33.631115, 0.635171),
    ],
)
def test_sampled_fits_of_format_1_keep_their_numbers(name, log_evidence, first_mean):
    fit = bm.load(FORMAT_1 / f"{name}.nc")
    assert fit.evidence().log == approx(log_evidence, abs=1e-6)
    assert fit.summary()["mean"].iloc[0] == approx(first_mean, abs=1e-6)
    assert fit.idata.posterior.sizes["draw"] == 100


@pytest.mark.parametrize(
    ("name", "probabilities"),
    [
        ("orders", [0.7262505, 0.27359677, 0.00015273]),
        ("states", [1, 0]),
        ("equations", [0.60452178, 0.2538828, 0.13392197, 0.00767344]),
    ],
)
def test_sampled_selections_of_format_1_keep_their_numbers(name, probabilities):
    selection = bm.load(FORMAT_1 / f"{name}.nc")
    assert selection.models.probability.tolist() == approx(probabilities, abs=1e-8)
    assert len(selection.average(draws=100).summary()) >= 3


def test_files_of_format_1_still_open():
    fit, selection = (bm.load(FORMAT_1 / f"{name}.nc") for name in ("fit", "selection"))
    assert fit.summary().loc["beta[score]", "mean"] == approx(0.3973, abs=0.02)
    assert fit.evidence().log == approx(-18.8255, abs=0.03)
    assert fit.predict({"score": [0]})["mean"][0] == approx(0.0205, abs=0.002)
    assert selection.models.model[0] == "Ed + Po1 + Ineq"
    assert selection.average().probability("Pop = 0") == approx(
        1 - selection.inclusion.posterior["Pop"]
    )
