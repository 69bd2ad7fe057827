"""ARMA models against `scan` under nutpie, R's forecast and stats, and statsmodels."""

import warnings

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import signal
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_pacf

import bayesmodels as bm
from benchmarks.measure import in_r, least_effective, rate_line, time_line, timed

TRUTHS = {(1, 1): ([0.7], [0.4]), (3, 2): ([0.5, -0.3, 0.4], [0.4, 0.3])}
SIZES = 200, 2000, 20_000


def simulate(ar, ma, length, seed=0):
    noise = np.random.default_rng(seed).normal(size=length + 500)
    return 5 + signal.lfilter(np.r_[1, ma], np.r_[1, -np.array(ar)], noise)[500:]


def polynomial(name, order):
    values, coefficients = pm.Uniform(f"{name}_pacf", -1, 1, shape=order), []
    for k in range(order):
        mirrored = zip(coefficients, coefficients[::-1], strict=True)
        coefficients = [a - values[k] * b for a, b in mirrored] + [values[k]]
    return pt.stack(coefficients)


def partials(coefficients):
    return arma_pacf(np.r_[1, -np.array(coefficients)], [1], len(coefficients) + 1)[1:]


def compile_scan(p, q):
    """Write the recursion as PyMC users do. Its likelihood is conditional, which is cheaper."""
    with pm.Model() as model:
        ar = pm.Deterministic("ar", polynomial("ar", p))
        ma = pm.Deterministic("ma", -polynomial("ma", q))
        # A flat mean would leave the conditional posterior improper.
        x = pm.Data("y", np.zeros(10)) - pm.Normal("mu", 5, 3)
        sigma = pm.Deterministic("sigma", pt.exp(pm.Flat("log_sigma")))
        filtered = x[p:] - sum(ar[i] * x[p - 1 - i : -1 - i] for i in range(p))
        errors = pytensor.scan(
            lambda value, *rest: value - sum(rest[q + j] * rest[q - 1 - j] for j in range(q)),
            sequences=filtered,
            outputs_info={"initial": pt.zeros(q if q > 1 else ()), "taps": list(range(-q, 0))},
            non_sequences=[ma[j] for j in range(q)],
            return_updates=False,
        )
        pm.Potential("likelihood", pm.logp(pm.Normal.dist(0, sigma), errors).sum())
    # From scattered starts its chains stick in minor modes, so it is given the truth.
    ar, ma = TRUTHS[p, q]
    start = {"ar_pacf": partials(ar), "ma_pacf": partials(-np.array(ma)), "mu": 5.0}
    return nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())


def stacked(idata):
    parts = (idata.posterior[name].values for name in ("ar", "ma", "mu", "sigma"))
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)


def sampling():
    for (p, q), truth in TRUTHS.items():
        compiled = compile_scan(p, q)
        # On 20,000 points of the larger model, the peer does not finish in several minutes.
        for length in SIZES[: 2 if p > 1 else 3]:
            y, chains = simulate(*truth, length), 4 if length < 2000 else 1

            def call(y=y, p=p, q=q):
                return bm.fit(bm.arma(y, p, q), seed=1).idata

            def peer(y=y, chains=chains, compiled=compiled):
                options = {"chains": chains, "cores": 1, "seed": 1, "progress_bar": False}
                if len(y) > 2000:
                    options |= {"tune": 120, "draws": 300}
                return nutpie.sample(compiled.with_data(y=y), **options)

            call()
            (seconds, ours), (took, theirs) = timed(call), timed(peer, 1)
            ours, theirs = stacked(ours), stacked(theirs)
            gap = np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) / ours.std((0, 1))
            yield rate_line(
                f"ARMA({p},{q}), {length:,} points: least effective draws",
                f"`scan` under nutpie, {theirs.shape[0]} × {theirs.shape[1]} draws, compiled",
                least_effective(theirs) / took,
                least_effective(ours) / seconds,
                f"means within {gap.max():.2f} sd; peer's ESS {least_effective(theirs):.0f}",
            )


def orders():
    search = (
        "auto.arima(d$y, d=0, max.p=4, max.q=4, max.order=8, seasonal=FALSE, stepwise=FALSE, "
        "approximation=FALSE, ic='bic')"
    )
    for truth in ([0.8, -0.5], [0.5]), TRUTHS[3, 2], ([0.7], []):
        y = simulate(*truth, 1500)
        # The seed decides how many orders need the slowest integral, so several are timed.
        runs = [
            timed(lambda y=y, seed=seed: bm.select(bm.arma(y, 4, 4), seed=seed).models, 1)
            for seed in range(7)
        ]
        seconds, found = sorted(runs, key=lambda run: run[0])[3]
        took, best = in_r("library(forecast)", search, "result$arma[1:2]", pd.DataFrame({"y": y}))
        error = found.error[found.probability > 0.01].max()
        yield time_line(
            f"25 orders, 1,500 points of an ARMA({len(truth[0])},{len(truth[1])})",
            "R forecast::auto.arima, exhaustive",
            took,
            seconds,
            f"best {found.model[0]}, R's ({best[0]},{best[1]}); error {error:.3f} above 1%",
        )


def maximum_likelihood():
    for (p, q), truth in TRUTHS.items():
        for length in SIZES:
            y, repeats = simulate(*truth, length), 20 if length < 20_000 else 2
            order = p, 0, q
            whole, ours = timed(lambda y=y, p=p, q=q: bm.classical(bm.arma(y, p, q)), 20)
            call = f"replicate({repeats}, arima(d$y, c{order})$loglik)"
            took, value = in_r("", call, "result[1]", pd.DataFrame({"y": y}))
            peers = {
                "R arima": (took / repeats, value),
                "statsmodels": timed(lambda y=y, order=order: ARIMA(y, order=order).fit().llf, 1),
            }
            best = min(peers, key=lambda name: peers[name][0])
            yield time_line(
                f"ARMA({p},{q}), {length:,} points: maximum likelihood",
                best,
                peers[best][0],
                whole,
                f"log likelihood {ours.log_likelihood - peers[best][1]:+.0e}",
            )


def run():
    warnings.simplefilter("ignore")
    yield from maximum_likelihood()
    yield from orders()
    yield from sampling()
