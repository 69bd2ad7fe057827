"""Cases of ANOVA, under the same rules as `cases`. The grand mean is 0 and σ is 1.

The truth is drawn from BayesFactor's prior, so models with subjects are given that one.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import linalg

import bayesmodels as bm
from calibration.trials import Case, on_one_side

LEVELS = {"a": 2, "b": 3, "group": 2}
PRIOR = bm.TermScales()


def layout(subjects, trials=1):
    """Cross a and b within subjects, who fall into two groups."""
    cells = itertools.product(range(subjects), range(2), range(3), range(trials))
    table = pd.DataFrame(cells, columns=["id", "a", "b", "trial"])
    return table.assign(group=table.id % 2)


def _cauchy(rng, scale, shape):
    return scale * rng.standard_normal(shape) / abs(rng.standard_normal())


def _basis(term):
    basis = np.ones((1, 1))
    for name in term:
        basis = np.kron(basis, linalg.null_space(np.ones((1, LEVELS[name]))))
    return basis


def _cells(table, term):
    return np.ravel_multi_index([table[name] for name in term], [LEVELS[name] for name in term])


def simulate(rng, table, terms, slopes=None, absent=()):
    """Draw from the default prior; return the rows with their response, and the true β."""
    y, beta = rng.standard_normal(len(table)), [0.0]
    for term in terms:
        effects = _basis(term) @ _cauchy(rng, 0.5, _basis(term).shape[1]) * (term not in absent)
        y += effects[_cells(table, term)]
        by_level = effects.reshape([LEVELS[name] for name in term])
        beta.extend(by_level[(slice(-1),) * len(term)].ravel())
    if slopes is not None:
        subjects = table.id.max() + 1
        y += _cauchy(rng, 1, subjects)[table.id]
        for term in slopes:
            effects = _cauchy(rng, 1, (subjects, _basis(term).shape[1])) @ _basis(term).T
            y += effects[table.id, _cells(table, term)]
    return table.astype(dict.fromkeys(LEVELS, "category")).assign(y=y), np.array(beta)


def repeated_measures(kept):
    def case(rng, null):
        terms, table = [("a",), ("b",), ("a", "b")], layout(5).iloc[kept]
        rows, beta = simulate(rng, table, terms, terms[:2], [("b",)] if null else [])
        return bm.anova("y ~ a * b", rows, subject="id", prior=PRIOR), {"beta": beta, "sigma": 1.0}

    return case


def mixed_design(rng, null):
    terms = [("group",), ("b",), ("group", "b")]
    rows, beta = simulate(rng, layout(6), terms, [("b",)], terms[:1] if null else [])
    return bm.anova("y ~ group * b", rows, subject="id", prior=PRIOR), {"beta": beta, "sigma": 1.0}


def one_way(rng, null):
    rows, beta = simulate(rng, layout(2), [("b",)])
    return bm.anova("y ~ b", rows), {"beta": beta, "sigma": 1.0}


def is_ordered(truth):
    _, first, second = truth["beta"]
    return first > second > -first - second


def ancova(rng, null):
    table = layout(3).iloc[:14]
    rows, beta = simulate(rng, table, [("b",)], absent=[("b",)] if null else [])
    x = rng.normal(table.b, 1)
    slope = _cauchy(rng, 2**0.5 / 4, 1) / x.std()
    rows = rows.assign(x=x, y=rows.y + slope * (x - x.mean()))
    return bm.anova("y ~ b + x", rows), {"beta": np.append(beta, slope), "sigma": 1.0}


def search(table, slopes):
    def case(rng, null):
        name = rng.choice(["1", "a", "b", "a + b", "a + b + a:b"])
        terms = [tuple(term.split(":")) for term in name.split(" + ") if term != "1"]
        rows, _ = simulate(rng, table, terms, slopes)
        return bm.anova("y ~ a * b", rows, subject=slopes and "id", prior=PRIOR), {"model": name}

    return case


CASES = {
    "ANOVA, 2 × 3 within 5 subjects": Case(repeated_measures(slice(None)), "b = 0"),
    "ANOVA, 3 of those cells missing, 100 trials": Case(
        repeated_measures(np.r_[1:8, 9:29]), "b = 0", trials=100
    ),
    "ANOVA, a mixed design, 100 trials": Case(mixed_design, "group = 0", trials=100),
    "ANOVA, an order of three means, 100 trials": Case(
        on_one_side(one_way, is_ordered), "b[0] > b[1] > b[2]", trials=100
    ),
    "ANOVA with a covariate, 14 rows, 100 trials": Case(ancova, "b = 0", trials=100),
    "ANOVA, a balanced search": Case(search(layout(5), [("a",), ("b",)]), search="auto"),
    "ANOVA, an unbalanced search": Case(
        search(layout(4).iloc[np.r_[0:9, 12:14, 18:20]], None), search="auto"
    ),
}
