"""Priors that need normalising, likelihoods in Potentials, and what has no evidence."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesmodels as bm
from bayesmodels.models.handwritten.prior import Prior
from tests.models.handwritten.test_distributions import NOTHING, PATH, untouched
from tests.oracles import assert_log_close, log_integral

Y = np.array([0.3, -1, 0.5])


def normal_evidence(covariance):
    return stats.multivariate_normal(cov=covariance).logpdf(Y)


def test_conditional_autoregressions():
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", mu=np.zeros(3), W=PATH, alpha=0.5, tau=1.0), observed=Y)
    covariance = np.linalg.inv(np.diag(PATH.sum(axis=0)) - PATH / 2)
    assert_log_close(bm.evidence(model, seed=1), normal_evidence(covariance + np.eye(3)))

    def intrinsic(sigma):
        with pm.Model() as model:
            pm.Normal("y", pm.ICAR("x", W=PATH, sigma=sigma, zero_sum_stdev=0.1), observed=Y)
        return bm.evidence(model, seed=1)

    assert_log_close(intrinsic(1).over(intrinsic(5), ("1", "5")), 1.831)


def test_a_constraint_in_a_potential_is_a_truncated_prior():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("bound", pt.switch(mu > -0.5, 0, -np.inf))
        pm.Normal("y", mu, observed=Y)
    fit = bm.fit(model, method="metropolis", seed=1)
    prior, posterior = stats.norm(), stats.norm(Y.sum() / 4, 0.5)
    expected = normal_evidence(np.eye(3) + 1) + posterior.logsf(-0.5) - prior.logsf(-0.5)
    assert_log_close(fit.evidence(), expected)
    assert "'bound' as part of the prior" in repr(fit.evidence())
    assert_log_close(fit.bayes_factor("mu = 0"), normal_evidence(np.eye(3)) - expected)
    odds = [np.log(each.sf(0) / (each.cdf(0) - each.cdf(-0.5))) for each in (posterior, prior)]
    assert_log_close(fit.bayes_factor("mu > 0"), odds[0] - odds[1], 0.1)


def test_a_soft_factor_acts_on_the_parents_too():
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Normal("centre"))
        pm.Potential("tilt", -(mu**2))
        pm.Normal("y", mu, observed=Y)
    found = bm.evidence(model, likelihood="y", seed=1)
    assert_log_close(found, normal_evidence(np.eye(3) + 1 / 2.5))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: pm.Normal("x", pm.Normal("m"), 2, shape=(2, 4), transform=transforms.ordered),
        lambda: pm.Gamma("x", 3, 1, shape=3, transform=transforms.Ordered(ascending=False)),
        lambda: pm.Normal("x", 1, 1, shape=2, transform=transforms.Ordered(positive=True)),
        lambda: pm.Normal("x", pm.Normal("m", [0, 1]), transform=transforms.ordered),
        lambda: pm.Normal("x", np.linspace(0, 1, 12), 3, transform=transforms.ordered),
    ],
)
def test_an_ordered_prior_is_normalised(declare):
    assert_log_close(bm.evidence(untouched(declare), seed=1), NOTHING)


def in_potential(y, sd=1):
    with pm.Model() as model:
        pm.Potential("data", pm.logp(pm.Normal.dist(pm.Normal("mu", 0, sd)), y))
    return model


def test_a_likelihood_in_a_potential():
    with pytest.raises(bm.UndefinedBayesFactor, match=r"likelihood=\['data'\]"):
        bm.evidence(in_potential(Y))
    with pytest.raises(bm.InputError, match="Did you mean 'data'"):
        bm.evidence(in_potential(Y), likelihood=["date"])
    fit = bm.fit(in_potential(Y), likelihood="data", method="metropolis", seed=1)
    expected = normal_evidence(np.eye(3) + 1)
    assert_log_close(fit.evidence(), expected)
    assert_log_close(fit.bayes_factor("mu = 0"), normal_evidence(np.eye(3)) - expected)
    table = bm.compare({"own": fit, "factory": bm.normal_mean(Y, sigma=1, prior=bm.Normal(0, 1))})
    assert table.log_bf.min() > -0.02
    with pytest.raises(bm.UndefinedBayesFactor, match="no data in common"):
        bm.compare({"a": fit, "b": bm.evidence(in_potential(Y + 1), likelihood="data")})


def test_a_potential_that_may_hold_data_must_be_declared_either_way():
    model = untouched(lambda: pm.Potential("pull", -((pm.Normal("x", shape=3) - Y) ** 2)))
    with pytest.raises(bm.UndefinedBayesFactor, match=r"If none does, pass likelihood=\['y'\]"):
        bm.evidence(model)
    assert_log_close(bm.evidence(model, likelihood=["y"], seed=1), NOTHING)


@pytest.mark.parametrize(
    ("potential", "is_asked"),
    [
        (lambda mu: -2 * pt.exp(mu), True),
        (lambda mu: pt.switch(mu > 1, 0, -3.0), True),
        (lambda mu: pt.switch(pm.Normal("censored", mu) > 1, 0, -np.inf), True),
        (lambda mu: pt.switch(mu < 1, -np.inf, 0).sum(), False),
        (lambda mu: pt.log(mu > 1), False),
    ],
)
def test_only_a_constraint_is_taken_for_prior_unasked(potential, is_asked):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=Y)
        pm.Potential("p", potential(mu))
    if is_asked:
        with pytest.raises(bm.UndefinedBayesFactor, match=r"likelihood=\['p'\]"):
            bm.evidence(model)
    else:
        assert Prior(model, (), ()).potentials == model.potentials


def test_a_custom_logp_counts_once_it_is_vouched_for():
    with pm.Model() as model:
        mu = pm.CustomDist("mu", logp=lambda v: -(v**2 + np.log(2 * np.pi)) / 2)
        pm.Normal("y", mu, observed=Y)
    with pytest.raises(bm.UndefinedBayesFactor, match=r"normalised=\['mu'\]"):
        bm.evidence(model)
    assert_log_close(bm.evidence(model, normalised=["mu"], seed=1), normal_evidence(np.eye(3) + 1))


def custom(**options):
    return lambda: pm.CustomDist("x", **options)


def unknown():
    return pm.CustomDist.dist(logp=lambda v: -(v**2), logcdf=lambda v: -pt.exp(-v))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Bernoulli("x", 0.5), "discrete"),
        (custom(dist=lambda size: pt.exp(pm.Flat.dist(size=size))), "custom"),
        (custom(dist=lambda size: pm.Flat.dist(size=size)), "custom"),
        (custom(dist=lambda size: pt.maximum(pm.Normal.dist(size=size), 0)), "custom"),
        (custom(dist=lambda size: pm.Normal.dist(size=size), logp=lambda v: -(v**2)), "custom"),
        (lambda: pm.Mixture("x", [0.5, 0.5], [pm.Normal.dist(), unknown()]), "custom"),
        (lambda: pm.Truncated("x", unknown(), 0, 1), "custom"),
        (lambda: pm.ICAR("x", W=PATH, sigma=pm.HalfNormal("s")), "depends on other parameters"),
        (lambda: pm.ICAR("x", W=np.kron(np.eye(2), PATH)), "not connected"),
        (lambda: pm.LKJCholeskyCov("x", n=2, eta=1, sd_dist=pm.Normal.dist(shape=2)), "negative"),
        (lambda: pm.Potential("p", -pt.log(pm.HalfFlat("x"))), "improper prior on 'x'"),
        (lambda: pm.Potential("p", pm.Normal("x") ** 2), "infinite"),
        (
            lambda: pm.Normal("b", pm.Normal("x"), observed=pm.Minibatch(Y, batch_size=2)),
            "Minibatch",
        ),
        (lambda: pm.Normal("b", pm.Normal("x"), observed=Y, total_size=30), "total_size"),
    ],
)
def test_what_may_be_unnormalised_is_refused(declare, message):
    with pytest.raises(bm.InputError, match=message):
        bm.evidence(untouched(declare), likelihood="y")


def test_an_atom_in_the_data_is_no_density():
    def evidence(upper):
        with pm.Model() as model:
            pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, upper, observed=Y)
        return bm.evidence(model, seed=1)

    def joint(mu):
        return stats.norm.logpdf([*Y[:2] - mu, mu]).sum() + stats.norm.logsf(0.5 - mu)

    assert_log_close(censored := evidence(0.5), log_integral(joint, -6, 6, 101))
    with pytest.raises(bm.UndefinedBayesFactor, match="same observations"):
        bm.compare({"censored": censored, "not": evidence(9)})


def test_a_transform_that_reads_a_global_is_read_anew():
    state = {}
    bounded = transforms.Interval(bounds_fn=lambda *_: (state["lower"], None))
    for lower in 2.0, 1.0:
        state["lower"] = lower
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", transform=bounded, initval=3), observed=0.0)
        expected = stats.norm.logpdf(0, 0, 2**0.5) + stats.norm.logsf(lower * 2**0.5)
        assert_log_close(bm.evidence(model, seed=1), expected - stats.norm.logsf(lower))


def test_a_model_with_named_dimensions():
    with pm.Model(coords={"row": list("abc")}) as model:
        sd, data = pmd.HalfNormal("sd"), pmd.Data("data", Y, dims=("row",))
        pmd.Normal("y", pmd.Normal("x", 0, sd, dims=("row",)), 1, observed=data)

    def joint(sd):
        return normal_evidence(np.eye(3) * (1 + sd**2)) + stats.halfnorm.logpdf(sd)

    expected, fit = log_integral(joint, 0, 7, 101), bm.fit(model, method="metropolis", seed=1)
    assert_log_close(fit.evidence(), expected)
    assert "x[b]" in fit.summary().index
