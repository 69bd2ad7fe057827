"""Holds the truth fixed, far out in the prior, and tests that a default prior yields to the data.

Calibration draws the truth from the prior, so it cannot see a prior that overrules a sharp
likelihood. Here each cell fixes an effect and a number of rows, and sets the default posterior
beside ``classical``. ``python -m calibration.sweep [part of a name ...]`` prints the table.
"""

import importlib
import pkgutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import bayesmodels as bm
from calibration import sweeps

TRIALS = 20
# A cell's coverage fails by a binomial test at this level. A whole run has some hundreds of them.
LEVEL = 1e-4
# A likelihood is sharp if the truth lies this many standard errors from zero, ...
SHARP_Z = 10
# ... or if there are this many rows.
MANY_ROWS = 100
# The posterior mean may lie this many standard errors from the estimate, in the median trial.
MAX_SHIFT = 0.5
# The credible interval may be this many times as wide as the confidence interval, or as narrow.
MAX_WIDTH_RATIO = 1.5


@dataclass(frozen=True)
class Sweep:
    """``simulate(rng, effect, rows)`` returns a model and its true values, by label in a summary.

    ``effect`` is in standard deviations of the noise. Where the intervals of ``classical`` are
    known to be wrong, it also returns a table to use in their place. ``control`` is a like
    simulator under a prior that is known to overrule the data, which the sweep must catch.
    """

    simulate: Callable
    rows: tuple[int, ...]
    effects: tuple[float, ...] = (0.1, 1, 10, 100, 1000)
    control: Callable | None = None


def _trial(simulate, rng, effect, rows):
    with warnings.catch_warnings(action="ignore", category=bm.DataWarning):
        model, truth, *reference = simulate(rng, effect, rows)
        truth = pd.Series(truth, dtype=float)
        posterior = bm.fit(model, seed=rng, progress=False).summary().loc[truth.index]
        classical = (reference[0] if reference else bm.classical(model).table).loc[truth.index]
    return pd.DataFrame(
        {
            "covers": truth.between(posterior.lower, posterior.upper),
            "classical_covers": truth.between(classical.lower, classical.upper),
            "z": truth.abs() / classical.se,
            "shift": (posterior["mean"] - classical.estimate).abs() / classical.se,
            "miss": (posterior["mean"] - truth).abs() / classical.se,
            "classical_miss": (classical.estimate - truth).abs() / classical.se,
            "width": (posterior.upper - posterior.lower) / (classical.upper - classical.lower),
        }
    )


def cell(simulate, effect, rows, trials=TRIALS, seed=0):
    """Return, for each parameter, its coverage, its agreement with ``classical``, and a verdict.

    A parameter ``fails`` only where its likelihood ``is_sharp``. Its intervals must cover as often
    as 95%, or as the confidence intervals do if those fall short. Where those demonstrably fail, as
    at a unit root, the estimate is biased, and the posterior may leave it for the truth.
    """
    rng = np.random.default_rng(seed)
    results = pd.concat([_trial(simulate, rng, effect, rows) for _ in range(trials)])
    by_label = results.groupby(level=0, sort=False)
    table = by_label[["covers", "classical_covers"]].mean()
    table = table.join(by_label[["z", "shift", "miss", "classical_miss", "width"]].median())
    table["is_sharp"] = (table.z >= SHARP_Z) | (rows >= MANY_ROWS)

    def reaches(coverage, due):
        return stats.binom.cdf((coverage * trials).round(), trials, due) > LEVEL

    covers = reaches(table.covers, table.classical_covers.clip(upper=0.95))
    corrects = ~reaches(table.classical_covers, 0.95) & (table.miss < table.classical_miss)
    is_centred = (table["shift"] <= MAX_SHIFT) | corrects
    is_as_wide = table.width.between(1 / MAX_WIDTH_RATIO, MAX_WIDTH_RATIO)
    table["fails"] = table.is_sharp & ~(covers & is_centred & is_as_wide)
    return table


def cells(sweep, simulate):
    """Yield the table of each cell, indexed by rows, effect and parameter."""
    for i, rows in enumerate(sweep.rows):
        for j, effect in enumerate(sweep.effects):
            yield pd.concat({(rows, effect): cell(simulate, effect, rows, seed=[i, j])})


def _first_failure(sweep):
    """Describe the first cell in which the control fails, or return "" if it never does."""
    with warnings.catch_warnings(action="ignore", category=bm.ConvergenceWarning):
        for table in cells(sweep, sweep.control):
            for (rows, effect, _), row in table[table.fails].iterrows():
                return f"{rows} rows, effect {effect:g}: shift {row['shift']:.1f}"
    return ""


def main(parts):
    """Print a line for each case whose name holds one of the parts; return those that failed."""
    cases = {}
    for module in pkgutil.iter_modules(sweeps.__path__, f"{sweeps.__name__}."):
        cases |= importlib.import_module(module.name).SWEEPS
    print("| Case | Coverage | Of `classical` | Shift | Width | The control first fails at |")
    print("|---|---|---|---|---|---|")
    failed = []
    for name, sweep in cases.items():
        if not any(part in name for part in parts or [name]):
            continue
        table = pd.concat(cells(sweep, sweep.simulate))
        sharp = table[table.is_sharp]
        caught = _first_failure(sweep) if sweep.control else ""
        print(
            f"| {name} | {sharp.covers.mean():.3f} | {sharp.classical_covers.mean():.3f} "
            f"| {sharp['shift'].max():.2f} | {sharp.width.min():.2f} to {sharp.width.max():.2f} "
            f"| {caught} |",
            flush=True,
        )
        if table.fails.any():
            print(table[table.fails].round(2).to_string(), file=sys.stderr)
        if table.fails.any() or sharp.empty or (sweep.control and not caught):
            failed.append(name)
    return failed


if __name__ == "__main__":
    failures = main(sys.argv[1:])
    sys.exit(f"Failed: {'; '.join(failures)}" if failures else 0)
