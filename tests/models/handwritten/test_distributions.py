"""Every distribution and transform that PyMC exports gives the right evidence, or is refused.

A prior that no data touch must leave the evidence as it is.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesmodels as bm
from tests.oracles import assert_log_close

NOTHING = stats.norm.logpdf(0)
PATH = np.eye(3, k=1) + np.eye(3, k=-1)
COV = np.array([[2, 0.5], [0.5, 1]])
PAIR = {"mu": np.zeros(2), "cov": COV}


def start(*shape):
    return pm.Normal.dist(1, 2, shape=shape)


# Several share a model, to save time. A wrong constant in one is not offset by another.
RIGHT = [
    {
        "AsymmetricLaplace": lambda d, n: d(n, kappa=2, mu=1, b=0.5),
        "Beta": lambda d, n: d(n, 2, 3),
        "ChiSquared": lambda d, n: d(n, 5),
        "ExGaussian": lambda d, n: d(n, 1, 2, nu=0.7),
        "Exponential": lambda d, n: d(n, 3),
        "Gamma": lambda d, n: d(n, 3, 2),
        "Gumbel": lambda d, n: d(n, 1, 2),
    },
    {
        "HalfCauchy": lambda d, n: d(n, 3),
        "HalfNormal": lambda d, n: d(n, 3),
        "HalfStudentT": lambda d, n: d(n, nu=4, sigma=2),
        "InverseGamma": lambda d, n: d(n, 3, 2),
        "Kumaraswamy": lambda d, n: d(n, 2, 3),
        "Laplace": lambda d, n: d(n, 1, 2),
        "LogNormal": lambda d, n: d(n, 1, 0.5),
        "Lognormal": lambda d, n: d(n, 1, 2),
    },
    {
        "Logistic": lambda d, n: d(n, 1, 2),
        "LogitNormal": lambda d, n: d(n, 1, 0.5),
        "Moyal": lambda d, n: d(n, 1, 2),
        "Normal": lambda d, n: d(n, 1, 2),
        "Pareto": lambda d, n: d(n, 3, 2),
        "Rice": lambda d, n: d(n, nu=2, sigma=0.5),
        "SkewNormal": lambda d, n: d(n, mu=1, sigma=2, alpha=3),
    },
    {
        "SkewStudentT": lambda d, n: d(n, a=4, b=6, mu=1, sigma=2),
        "StudentT": lambda d, n: d(n, nu=6, mu=1, sigma=2),
        "Triangular": lambda d, n: d(n, lower=-1, c=0, upper=3),
        "TruncatedNormal": lambda d, n: d(n, 1, 2, lower=0, upper=2),
        "Uniform": lambda d, n: d(n, -1, 3),
        "Wald": lambda d, n: d(n, mu=2, lam=3),
        "Weibull": lambda d, n: d(n, 2, 3),
    },
    {"Cauchy": lambda d, n: d(n, 1, 2)},
    {"VonMises": lambda d, n: d(n, 3, 2)},
    {"Interpolated": lambda d, n: d(n, np.array([0, 1, 3.0]), np.array([1, 5, 2.0]))},
    {
        "Truncated": lambda d, n: d(n, pm.Laplace.dist(1, 2), lower=0.5, upper=4),
        "Mixture": lambda d, n: d(n, [0.3, 0.7], [pm.Normal.dist(0, 1), pm.Laplace.dist(1, 1)]),
        "NormalMixture": lambda d, n: d(n, [0.3, 0.7], [0, 1], [1, 2]),
        "CustomDist": lambda d, n: d(
            n, 1, dist=lambda m, size: pt.exp(pm.Normal.dist(m, size=size))
        ),
        "DensityDist": lambda d, n: d(n, dist=lambda size: 2 + 3 * pm.Normal.dist(size=size)),
    },
    {
        "MvNormal": lambda d, n: d(n, **PAIR),
        "MvStudentT": lambda d, n: d(n, nu=8, mu=np.ones(2), scale=COV),
        "MatrixNormal": lambda d, n: d(n, mu=np.ones((2, 2)), rowcov=COV, colcov=COV),
        "KroneckerNormal": lambda d, n: d(n, mu=np.ones(4), covs=[COV, COV], sigma=0.5),
    },
    {
        "Dirichlet": lambda d, n: d(n, [2, 3, 4]),
        "StickBreakingWeights": lambda d, n: d(n, alpha=2, K=2),
        "ZeroSumNormal": lambda d, n: d(n, sigma=2, shape=(2, 3), n_zerosum_axes=2),
    },
    {
        "CAR": lambda d, n: d(n, mu=np.zeros((2, 3)), W=PATH, alpha=0.5, tau=2),
        "ICAR": lambda d, n: d(n, W=PATH, sigma=5, zero_sum_stdev=0.1),
    },
    {"LKJCorr": lambda d, n: d(n, n=3, eta=2)},
    {"LKJCholeskyCov": lambda d, n: d(n, n=3, eta=2, sd_dist=pm.Gamma.dist(5, 2, shape=3))},
    {"Wishart": lambda d, n: d(n, nu=5, V=COV), "WishartBartlett": lambda d, n: d(n, COV, 6)},
    {
        "AR": lambda d, n: d(n, [0.5], sigma=2, init_dist=start(), shape=3),
        "GaussianRandomWalk": lambda d, n: d(n, 1, 2, init_dist=start(), shape=3),
        "RandomWalk": lambda d, n: d(n, init_dist=start(), innovation_dist=start(), steps=2),
        "MvGaussianRandomWalk": lambda d, n: d(
            n, **PAIR, init_dist=pm.MvNormal.dist(**PAIR), steps=1
        ),
        "MvStudentTRandomWalk": lambda d, n: d(
            n, nu=9, mu=np.zeros(2), scale=COV, init_dist=pm.MvNormal.dist(**PAIR), steps=1
        ),
        "EulerMaruyama": lambda d, n: d(
            n, 0.5, lambda x, a: (-a * x, 2), (0.3,), init_dist=start(), steps=2
        ),
    },
    {"GARCH11": lambda d, n: d(n, omega=1, alpha_1=0.1, beta_1=0.3, initial_vol=2, shape=3)},
]
REFUSED = {
    "Censored": (lambda d: d("x", start(), 0, None), "atom"),
    "HurdleGamma": (lambda d: d("x", 0.5, 2, 1), "atom"),
    "HurdleLogNormal": (lambda d: d("x", 0.5, 0, 1), "atom"),
    "DiracDelta": (lambda d: pm.Mixture("x", [0.5, 0.5], [d.dist(0.0), start()]), "atom"),
    "Simulator": (lambda d: d("x", lambda rng, m, size: rng.normal(m, size=size), 0), "simulated"),
    "PolyaGamma": (lambda d: d("x", 1, 0), "normalised="),
}
IMPROPER = {"Flat", "HalfFlat"}
ABSTRACT = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
# Made of discrete distributions, without being subclasses of one.
DISCRETE = ("Ordered", "ZeroInflated", "HurdlePoisson", "HurdleNegativeBinomial")

TRANSFORMS = {
    "Chain": lambda t: pm.Gamma(
        "x",
        3,
        1,
        shape=3,
        default_transform=t([transforms.log, transforms.ordered]),
        initval=[1, 2, 3],
    ),
    "CholeskyCorrTransform": lambda t: pm.LKJCorr("x", n=2, eta=3, default_transform=t(n=2)),
    "CholeskyCovPacked": lambda t: pm.Normal("x", 1, 1, shape=3, transform=t(2)),
    "CholeskyCovTransform": lambda t: pm.Wishart("x", nu=5, V=COV, default_transform=t(2)),
    "Interval": lambda t: pm.Uniform("x", 0, 2, default_transform=t(0.5, 2)),
    "circular": lambda t: pm.Normal("x", 1, 2, transform=t),
    "log": lambda t: pm.Normal("x", 1, 1, transform=t),
    "log_exp_m1": lambda t: pm.HalfNormal("x", default_transform=t),
    "logodds": lambda t: pm.Normal("x", 0.3, 1, transform=t),
    "ordered": lambda t: pm.Normal("x", [1, 0, 0.5], 2, transform=t, initval=[0, 1, 2]),
    "simplex": lambda t: pm.Dirichlet("x", [2, 3, 4], default_transform=t),
    "sum_to_1": lambda t: pm.Dirichlet("x", [3, 4, 5], default_transform=t),
}
FLATTENING = {"ZeroSumTransform": lambda t: pm.Normal("x", shape=3, transform=t([-1]))}


def untouched(*declarations):
    with pm.Model() as model:
        for declare in declarations:
            declare()
        pm.Normal("y", observed=0.0)
    return model


def test_nothing_that_pymc_exports_is_left_out():
    def is_discrete(name):
        found = getattr(pm.distributions, name)
        return name.startswith(DISCRETE) or issubclass(found, pm.Discrete)

    tested = {name for group in RIGHT for name in group} | set(REFUSED) | IMPROPER | ABSTRACT
    assert [
        name for name in pm.distributions.__all__ if not (name in tested or is_discrete(name))
    ] == []
    assert set(transforms.__all__) == {*TRANSFORMS, *FLATTENING, "Transform"}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning:pymc")
@pytest.mark.parametrize(
    "group",
    [
        pytest.param(g, marks=pytest.mark.slow) if {"GARCH11", "LKJCorr"} & {*g} else g
        for g in RIGHT
    ],
    ids=lambda group: next(iter(group)),
)
def test_a_prior_integrates_to_one(group):
    model = untouched(*(lambda n=n, f=f: f(getattr(pm, n), n) for n, f in group.items()))
    assert_log_close(bm.evidence(model, seed=1), NOTHING, 0.02)


@pytest.mark.filterwarnings("ignore::UserWarning:pymc")
@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_known_density_is_refused(name):
    declare, message = REFUSED[name]
    with pytest.raises(bm.UndefinedBayesFactor, match=message):
        bm.evidence(untouched(lambda: declare(getattr(pm, name))))


@pytest.mark.parametrize("name", sorted(IMPROPER))
def test_an_improper_prior_is_recorded(name):
    with pm.Model() as model:
        pm.Normal("y", getattr(pm, name)("x"), observed=0.0)
    found = bm.evidence(model, seed=1)
    assert len(found.improper) == 1
    assert_log_close(found, 0 if name == "Flat" else np.log(0.5), 0.02)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformed_prior_integrates_to_one(name):
    model = untouched(lambda: TRANSFORMS[name](getattr(transforms, name)))
    assert_log_close(bm.evidence(model, seed=1), NOTHING, 0.02)


@pytest.mark.parametrize("name", FLATTENING)
def test_a_transform_onto_a_set_of_no_mass_is_refused(name):
    with pytest.raises(bm.UndefinedBayesFactor, match="too small"):
        bm.evidence(untouched(lambda: FLATTENING[name](getattr(transforms, name))))
