"""Timing, running R, and the lines of the table."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats


def timed(call, repeats=5):
    """Return the median seconds of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def in_r(setup, call, answer, data):
    """Time one R call on the data frame ``d``; return the seconds and the value of ``answer``."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "d.csv"), index=False)
        script = f"""
            d <- read.csv("d.csv", stringsAsFactors=TRUE); set.seed(1); {setup}
            seconds <- system.time(result <- {call})[["elapsed"]]
            jsonlite::write_json(list(seconds, {answer}), "out.json", digits=NA, auto_unbox=TRUE)
        """
        Path(folder, "job.R").write_text(script)
        done = subprocess.run(["Rscript", "job.R"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        seconds, value = json.loads(Path(folder, "out.json").read_text())
    return seconds, np.array(value)


def time_line(job, peer, theirs, ours, agreement):
    return _line(job, peer, _seconds(theirs), _seconds(ours), theirs / ours, agreement)


def rate_line(job, peer, theirs, ours, agreement):
    return _line(job, peer, f"{theirs:,.0f}/s", f"{ours:,.0f}/s", ours / theirs, agreement)


def _line(job, peer, theirs, ours, ratio, agreement):
    shown = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"
    return f"| {job} | {peer} | {theirs} | {ours} | {shown}× | {agreement} |"


def _seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def predictors(rows, count, seed=0, correlation=0.3):
    """Simulate equally correlated standard normal columns x0, x1, ..."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(1 - correlation) * rng.normal(size=(rows, count))
    x += np.sqrt(correlation) * rng.normal(size=(rows, 1))
    return pd.DataFrame(x, columns=[f"x{i}" for i in range(count)])


def regression_data(rows, count, seed=0):
    """Simulate a regression in which the first five predictors matter."""
    x = predictors(rows, count, seed)
    noise = np.random.default_rng(seed + 1).normal(size=rows)
    return x.assign(y=x.iloc[:, :5] @ [0.5, -0.4, 0.3, 0.2, 0.1] + noise)


def least_effective(draws):
    """Return the least bulk effective size in draws of the shape (chains, draws, parameters)."""
    return float(array_stats.ess(draws.transpose(2, 0, 1), method="bulk").min())
