"""The cases. Each draws from its prior with NumPy alone, and so also tests what the prior is.

Improper locations and scales are held at 0 and 1. That is exact: flat and 1/σ² are the invariant
priors of these models, so ranks and Bayes factors have one distribution at any true value.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import bayesmodels as bm
from calibration.trials import Case, on_one_side


def proportion(rng, null):
    p = 0.3 if null else rng.beta(0.5, 2)
    return bm.proportion(rng.binomial(12, p), 12, prior=bm.Beta(0.5, 2)), {"p": p}


def logistic_prior(rng, null):
    p = 0.2 if null else special.expit(rng.logistic(special.logit(0.2), 0.5))
    return bm.proportion(rng.binomial(12, p), 12, prior=bm.LogitLogistic(0.2)), {"p": p}


def two_proportions(rng, null):
    p = rng.random(2)
    p[1] = p[0] if null else p[1]
    return bm.proportion(dict(zip("AB", rng.binomial(9, p), strict=True)), 9), {"p": p}


def one_mean(rng, null):
    delta = 0.0 if null else 0.5**0.5 * rng.standard_cauchy()
    return bm.normal_mean(rng.normal(delta, 1, 4)), {"mu": delta, "delta": delta, "sigma": 1}


def two_means(rng, null):
    delta = 0.0 if null else 0.5**0.5 * rng.standard_cauchy()
    model = bm.mean_difference(rng.normal(delta, 1, 3), rng.normal(0, 1, 7))
    return model, {"difference": delta, "delta": delta, "sigma": 1}


def informed_means(rng, null):
    delta = 0.0 if null else 0.8 + 0.3 * rng.standard_t(3)
    data = {"y": rng.normal([delta] * 3 + [0] * 4), "group": list("aaabbbb")}
    model = bm.mean_difference("y ~ group", data, prior=bm.EffectSize(0.3, 0.8, 3))
    return model, {"difference": delta, "delta": delta, "sigma": 1}


def unequal_spreads(rng, null):
    """The ratio of the two σ has no invariance, so it is spread far beyond what data resolve."""
    delta, sigma = 0.0 if null else 0.5**0.5 * rng.standard_cauchy(), np.exp(rng.uniform(-8, 8, 2))
    difference = delta * np.sqrt(np.mean(sigma**2))
    x, y = rng.normal(difference, sigma[0], 5), rng.normal(0, sigma[1], 8)
    truth = {"difference": difference, "delta": delta, "sigma": sigma}
    return bm.mean_difference(x, y, equal_variance=False), truth


def predictors(rng, rows):
    shared = rng.normal(size=(rows, 1))
    return pd.DataFrame(rng.normal(size=(rows, 3)) + shared + 1, columns=list("abc"))


def g_prior_slopes(rng, x, included, g):
    """Draw from N(0, g (Xc′Xc)⁻¹) on the included columns."""
    slopes, centred = np.zeros(x.shape[1]), (x - x.mean()).to_numpy()[:, included]
    slopes[included] = np.sqrt(g) * np.linalg.pinv(centred) @ rng.normal(size=len(x))
    return slopes


def regression(prior, draw_g, rng, null, rows=10):
    x = predictors(rng, rows)
    slopes = g_prior_slopes(rng, x, [True, True, not null], draw_g(rng, rows))
    model = bm.regression("y ~ .", x.assign(y=x @ slopes + rng.normal(size=rows)), prior=prior)
    return model, {"beta": [0, *slopes], "sigma": 1}


zellner_siow = partial(regression, None, lambda rng, n: n / rng.chisquare(1))
hyper_g = partial(regression, bm.HyperG(3), lambda rng, n: rng.random() ** -2 - 1)


def regression_search(rng, null):
    x, included = predictors(rng, 15), rng.random(3) < rng.random()
    y = x @ g_prior_slopes(rng, x, included, 15 / rng.chisquare(1)) + rng.normal(size=15)
    return bm.regression("y ~ .", x.assign(y=y)), {"model": " + ".join(x.columns[included]) or "1"}


def glm(family, link, rows, rng, null):
    x, beta = predictors(rng, rows).iloc[:, :2] / 2, rng.normal(size=3) * [1, 1, not null]
    linear, truth = beta[0] + x @ beta[1:], {"beta": beta}
    if family == "binomial":
        inverses = {"logit": special.expit, "probit": special.ndtr}
        y = rng.binomial(1, inverses.get(link, lambda eta: -np.expm1(-np.exp(eta)))(linear))
    elif family == "negative_binomial":
        truth["alpha"] = alpha = rng.random() ** -2 - 1
        y = rng.poisson(rng.gamma(alpha, np.exp(linear) / alpha))
    else:
        y = rng.poisson(np.exp(linear))
    return bm.glm("y ~ .", x.assign(y=y), family=family, link=link, prior=bm.Normal(0, 1)), truth


def many_levels(rng, null, levels=60):
    """Two counts a level leave each coefficient skewed."""
    g, x = np.arange(levels).repeat(2), rng.normal(size=2 * levels) / 4
    beta = np.append(rng.normal(size=levels), rng.normal() * (not null))
    data = {"g": pd.Categorical(g), "x": x, "y": rng.poisson(np.exp(beta[g] + beta[-1] * x))}
    return bm.glm("y ~ 0 + g + x", data, family="poisson", prior=bm.Normal(0, 1)), {"beta": beta}


def identity_link(rng, null):
    """The prior is cut off where any row's probability would leave (0, 1)."""
    x = np.linspace(-1, 1, 5)
    while True:
        beta = rng.normal(0, 0.5, 2) * [1, not null]
        if (np.abs((p := beta[0] + beta[1] * x) - 0.5) < 0.5).all():
            break
    data, options = {"x": x, "y": rng.binomial(4, p)}, {"trials": 4, "prior": bm.Normal(0, 0.5)}
    return bm.glm("y ~ x", data, family="binomial", link="identity", **options), {"beta": beta}


def glm_search(rng, null):
    x, included = predictors(rng, 20) / 2, rng.random(3) < rng.random()
    y = rng.poisson(np.exp(rng.normal() + x @ (rng.normal(size=3) * included)))
    model = bm.glm("y ~ .", x.assign(y=y), family="poisson", prior=bm.Normal(0, 1))
    return model, {"model": " + ".join(x.columns[included]) or "1"}


def default_logistic(rng, null):
    x = predictors(rng, 100)
    slopes = g_prior_slopes(rng, x, [True, True, not null], 4 * 100 * 3 / rng.chisquare(3))
    y = rng.binomial(1, special.expit((x - x.mean()) @ slopes))
    truth = {"beta": [-x.mean() @ slopes, *slopes]}
    return bm.glm("y ~ .", x.assign(y=y), family="binomial"), truth


def default_poisson(rng, null):
    """With n the events, the prior's precision is that of the exposure-weighted columns alone.

    A flat intercept makes the total count uninformative, so it is held at 60.
    """
    x, exposure = predictors(rng, 12), np.tile([1.0, 1.0, 4.0], 4)
    share, included = exposure / exposure.sum(), [True, True, not null]
    centred = (x - share @ x).to_numpy()[:, included] * np.sqrt(share)[:, None]
    slopes = np.zeros(3)
    slopes[included] = np.sqrt(3 / rng.chisquare(3)) * np.linalg.pinv(centred) @ rng.normal(size=12)
    log_rates = (x @ slopes).to_numpy() + np.log(exposure)
    y = rng.multinomial(60, special.softmax(log_rates))
    intercept = np.log(rng.gamma(60)) - special.logsumexp(log_rates)
    model = bm.glm("y ~ .", x.assign(y=y), family="poisson", exposure=exposure)
    return model, {"beta": [intercept, *slopes]}


def cell_means(rng, null):
    groups = pd.Series(list("aabbbcccc"))
    dummies = pd.get_dummies(groups, dtype=float).iloc[:, 1:]
    means = 50 + np.append(0, g_prior_slopes(rng, dummies, [not null, True], 9 / rng.chisquare(1)))
    data = {"group": groups, "y": rng.normal(np.repeat(means, [2, 3, 4]))}
    return bm.regression("y ~ 0 + group", data), {"beta": means, "sigma": 1}


def sparse_table(rng, null):
    beta = rng.normal(size=6) * [1, 1, 1, 1, not null, not null]
    cells = pd.DataFrame({"a": np.repeat([0, 1], 3), "b": np.tile([0, 1, 2], 2)})
    a, b1, b2 = cells.a, cells.b == 1, cells.b == 2
    linear = np.column_stack([np.ones(6), a, b1, b2, a * b1, a * b2]) @ beta
    if not (counts := rng.poisson(np.exp(linear))).any():  # A table needs one count.
        return sparse_table(rng, null)
    model = bm.loglinear(
        "n ~ a*b", cells.assign(n=counts), prior=bm.Normal(0, 1), check_totals=False
    )
    return model, {"beta": beta}


def two_way_table(rng, null):
    # Gunel and Dickey's margins under independence are uniform when the cells are.
    margins = np.outer(rng.dirichlet(np.ones(2)), rng.dirichlet(np.ones(3)))
    p = margins.ravel() if null else rng.dirichlet(np.ones(6))
    counts = rng.multinomial(15, p).reshape(2, 3)
    return bm.contingency(counts, prior=bm.Dirichlet(1), check_totals=False), {"p": p}


def own_model(rng, null):
    mu, tau = 0.0 if null else rng.normal(), abs(rng.normal())
    with pm.Model() as model:
        level, spread = pm.Normal("mu"), pm.HalfNormal("tau")
        means = level + spread * pm.Normal("z", shape=4)
        pm.Normal("y", means, 1, observed=rng.normal(rng.normal(mu, tau, 4)))
    return model, {"mu": mu, "tau": tau}


logistic, poisson = partial(glm, "binomial", "logit", 15), partial(glm, "poisson", "log", 8)

CASES = {
    "Proportion, 12 trials": Case(proportion, "p = 0.3"),
    "Proportion, by Metropolis": Case(proportion, "p = 0.3", "metropolis"),
    "Proportion, logistic prior": Case(logistic_prior, "p = 0.2"),
    "Two proportions": Case(two_proportions, "p[A] = p[B]"),
    "One mean, 4 values": Case(one_mean, "delta = 0"),
    "Two means, 3 and 7 values": Case(two_means, "delta = 0"),
    "Two means, informed prior": Case(informed_means, "delta = 0"),
    "Two means, unequal variances": Case(unequal_spreads, "delta = 0"),
    "Zellner-Siow regression, 10 rows": Case(zellner_siow, "c = 0"),
    "Hyper-g regression, 10 rows": Case(hyper_g, "c = 0"),
    "Cell means, 9 rows": Case(cell_means, "group[a] = group[b]"),
    "Search of regressions, listed": Case(regression_search, search="enumerate"),
    "Search of regressions, by MCMC": Case(regression_search, search="mcmc"),
    "Logistic, 15 rows": Case(logistic, "b = 0"),
    "Logistic, 15 rows, by NUTS": Case(logistic, method="nuts"),
    "Logistic, 100 rows, default prior": Case(default_logistic, "c = 0"),
    "Complementary log-log, 15 rows": Case(partial(glm, "binomial", "cloglog", 15), "b = 0"),
    "Poisson, 8 rows": Case(poisson, "b = 0"),
    "Poisson, 60 events, default prior": Case(default_poisson, "c = 0"),
    "Poisson, the sign of a slope": Case(on_one_side(poisson, lambda t: t["beta"][1] > 0), "a > 0"),
    "Poisson, a factor of 60 levels, 100 trials": Case(many_levels, "x = 0", trials=100),
    "Probit, 15 rows": Case(partial(glm, "binomial", "probit", 15), "b = 0"),
    "Identity link, 20 trials": Case(identity_link, "x = 0"),
    "Negative binomial, 20 rows": Case(partial(glm, "negative_binomial", "log", 20), "b = 0"),
    "Search of Poisson regressions": Case(glm_search, search="auto"),
    "Sparse log-linear table": Case(sparse_table, "a:b = 0"),
    "Two-way table, 15 counts": Case(two_way_table, "independence"),
    "Hand-written hierarchy": Case(own_model, "mu = 0", "metropolis"),
}
