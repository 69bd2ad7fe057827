"""ANOVA. Where the variances are swept, BayesFactor's own scales are the control."""

from functools import partial

import numpy as np
import pandas as pd

import bayesmodels as bm
from calibration.sweep import Sweep


def between(rng, effect, rows):
    a, b = np.append([0, 0, 1, 1], rng.random(rows - 4) < 0.3), np.arange(rows) % 2
    y = rng.normal(effect * (1 - 2 * a))
    model = bm.anova("y ~ C(a) * C(b)", pd.DataFrame({"a": a, "b": b, "y": y}))
    return model, {"beta[C(a)[S.0]]": effect}


def mixed_design(rng, effect, rows):
    subject, a = np.divmod(np.arange(rows) // 2, 2)
    group, (level, slope) = subject % 2, rng.normal(size=(2, rows // 4))
    means = level[subject] + effect * (1 - 2 * group) + (effect + slope[subject]) * (1 - 2 * a)
    table = pd.DataFrame({"id": subject, "a": a, "group": group, "y": rng.normal(means)})
    model = bm.anova("y ~ C(group) * C(a)", table, subject="id")
    return model, {"beta[C(group)[S.0]]": effect, "beta[C(a)[S.0]]": effect}


def ancova(rng, effect, rows):
    a = np.arange(rows) % 2
    x = rng.normal(a)
    table = pd.DataFrame({"a": a, "x": x, "y": rng.normal(effect * (x + 1 - 2 * a))})
    return bm.anova("y ~ C(a) + x", table), {"beta[C(a)[S.0]]": effect, "beta[x]": effect}


def unlike_subjects(rng, effect, rows, prior=None):
    """``effect`` is the subjects' sd. Their groups differ by a third of that."""
    subject, a = np.divmod(np.arange(rows), 2)
    means = effect * (rng.normal(size=rows // 2)[subject] + (1 - 2 * (subject % 2)) / 6)
    table = pd.DataFrame({"id": subject, "a": a, "group": subject % 2, "y": rng.normal(means)})
    model = bm.anova("y ~ C(group) * C(a)", table, subject="id", prior=prior)
    return model, {"beta[C(group)[S.0]]": effect / 6}


def alike_slopes(rng, effect, rows, prior=None):
    """``effect`` is the sd of the slopes of 20 subjects."""
    subject, a = np.arange(rows) // 2 % 20, np.arange(rows) % 2
    level, slope = rng.normal(0, [[1], [effect]], (2, 20))
    means = level[subject] + (0.1 + slope[subject]) * (1 - 2 * a)
    table = pd.DataFrame({"id": subject, "a": a, "y": rng.normal(means)})
    return bm.anova("y ~ C(a)", table, subject="id", prior=prior), {"beta[C(a)[S.0]]": 0.1}


EFFECTS = 0.1, 10, 1000
SWEEPS = {
    "ANOVA, unbalanced": Sweep(between, rows=(100,), effects=EFFECTS),
    "ANOVA, a mixed design": Sweep(mixed_design, rows=(120,), effects=EFFECTS),
    "ANOVA with a covariate": Sweep(ancova, rows=(100,), effects=EFFECTS),
    "ANOVA, subjects who differ by 2 to 1,000 σ": Sweep(
        unlike_subjects,
        rows=(120,),
        effects=(2, 4, 6, 10, 1000),
        control=partial(unlike_subjects, prior=bm.TermScales()),
    ),
    "ANOVA, slopes that hardly vary over many trials": Sweep(
        alike_slopes,
        rows=(400, 800, 4000),
        effects=(0, 0.1, 0.3),
        control=partial(alike_slopes, prior=bm.TermScales()),
    ),
}
