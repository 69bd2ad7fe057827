"""NUTS through ``pm.sample``, repeated with more care until its checks pass."""

import warnings

import numpy as np
import pymc as pm
from xarray import DataTree

from bayesmodels.sampling.diagnostics import convergence_problems

_ATTEMPTS = ((0.8, 1), (0.95, 2), (0.99, 5))
"""The target acceptance rate of each attempt, and the factor on its length."""


def sample_with_pymc(
    model: pm.Model, draws: int, chains: int, seed: int, progress: bool
) -> tuple[DataTree, list[str]]:
    """Return the draws of the first attempt that passes, or of the last with its problems."""
    for attempt, (target_accept, factor) in enumerate(_ATTEMPTS):
        options = {"nuts": {"target_accept": target_accept}} if model.continuous_value_vars else {}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            idata = pm.sample(
                draws * factor,
                tune=500 * factor,
                chains=chains,
                random_seed=np.random.default_rng([seed, attempt]),
                model=model,
                progressbar=progress,
                quiet=not progress,
                compute_convergence_checks=False,
                **options,
            )
        free = [
            idata.posterior[v.name].values.reshape(chains, draws * factor, -1)
            for v in model.free_RVs
        ]
        divergences = int(np.sum(idata.sample_stats.dataset.get("diverging", 0)))
        if not (problems := convergence_problems(np.concatenate(free, axis=2), divergences)):
            break
    return idata, problems
