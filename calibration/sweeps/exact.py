"""The exact families of means, proportions and two-way tables."""

import numpy as np
from scipy import special

import bayesmodels as bm
from calibration.sweep import Sweep


def one_mean(rng, effect, rows):
    return bm.normal_mean(rng.normal(3 * effect, 3, rows)), {"mu": 3 * effect}


def known_sigma(rng, effect, rows):
    return bm.normal_mean(rng.normal(3 * effect, 3, rows), sigma=3), {"mu": 3 * effect}


def two_means(rng, effect, rows):
    x, y = rng.normal(50 + effect, 1, rows // 2), rng.normal(50, 1, rows // 2)
    return bm.mean_difference(x, y), {"difference": effect}


def unequal_variances(rng, effect, rows):
    x, y = rng.normal(effect, 1, rows // 2), rng.normal(0, 0.01, rows // 2)
    return bm.mean_difference(x, y, equal_variance=False), {"difference": effect}


def pairs(rng, effect, rows):
    before = rng.normal(0, 100, rows)
    after = before + rng.normal(effect, 1, rows)
    return bm.mean_difference(after, before, paired=True), {"difference": effect}


def rare_event(rng, effect, rows):
    """The odds against the event are ``effect``, and about ``rows`` of the rarer outcome occur."""
    p = special.expit(-np.log(effect))
    trials = round(rows / min(p, 1 - p))
    return bm.proportion(rng.binomial(trials, p), trials), {"p": p}


def _table(size):
    def simulate(rng, effect, rows):
        """A diagonal cell is ``effect`` times as likely as another. The rarest expects ``rows``."""
        weights = 1 + (effect - 1) * np.eye(size)
        p = weights / weights.sum()
        counts = rng.multinomial(round(rows / p.min()), p.ravel()).reshape(p.shape)
        return bm.contingency(counts), {"p[0, 0]": p[0, 0], "p[0, 1]": p[0, 1]}

    return simulate


def _agreement(sampling):
    def simulate(rng, effect, rows):
        """Of the ``rows`` counts in each of 10 rows, about ``effect`` lie off the diagonal."""
        p = np.where(np.eye(10), 1 - effect / rows, effect / rows / 9)
        if sampling == "joint":
            p /= 10
            counts = rng.multinomial(10 * rows, p.ravel()).reshape(p.shape)
        else:
            counts = rng.multinomial(rows, p)
        return bm.contingency(counts, sampling=sampling), {"p[0, 0]": p[0, 0], "p[9, 9]": p[9, 9]}

    return simulate


SWEEPS = {
    "normal mean": Sweep(one_mean, rows=(8, 200)),
    "normal mean, known sigma": Sweep(known_sigma, rows=(2, 200)),
    "difference of means": Sweep(two_means, rows=(8, 200)),
    "difference of means, unequal variances": Sweep(unequal_variances, rows=(16, 200)),
    "difference of means, paired": Sweep(pairs, rows=(8, 200)),
    "proportion": Sweep(rare_event, rows=(10, 200)),
    "two-way table, 10 × 10 and diagonal": Sweep(_agreement("joint"), (100, 1000), (1, 5, 30)),
    "two-way table, the same with fixed rows": Sweep(_agreement("rows"), (100, 1000), (5, 30)),
    "two-way table, 2 × 2": Sweep(_table(2), rows=(10, 200)),
    "two-way table, 4 × 4": Sweep(_table(4), rows=(30, 200)),
}
