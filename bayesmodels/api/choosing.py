"""The verbs that weigh several models."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
import pandas as pd
import pymc as pm

from bayesmodels.api.fitting import evidence
from bayesmodels.errors import InputError
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.selection import build_submodel, open_search, search_terms
from bayesmodels.inference.stepping import Stepper
from bayesmodels.inputs.options import Seed, choice, number, seed_value
from bayesmodels.numerics.logspace import log_of
from bayesmodels.priors import Bernoulli, BetaBinomial
from bayesmodels.results import tables
from bayesmodels.results.fit import Fit
from bayesmodels.results.selection import Selection, Stepwise
from bayesmodels.search.space import SubsetSpace


def compare(
    models: Mapping[Hashable, pm.Model | Fit | Evidence],
    *,
    prior: Mapping[Hashable, float] | Sequence[float] | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Rank models of the same observations by their evidence.

    Parameters
    ----------
    models : mapping
        Models, fits or evidences, by name.
    prior : mapping or sequence, optional
        The models' prior probabilities, or numbers in proportion to them. Equal by default.
    seed : int or numpy.random.Generator, optional
        For models that have to be sampled.

    Returns
    -------
    pandas.DataFrame
        By name, the most probable first: ``log_bf`` against that one, its ``error``, and the
        posterior ``probability``. A column ``problems`` lists any failed checks of a sampler.

    Raises
    ------
    UndefinedBayesFactor
        If the models differ in their observations or in their improper priors.

    Examples
    --------
    >>> priors = {"vague": bm.Beta(1, 1), "informed": bm.Beta(4.8, 19.2)}
    >>> bm.compare({name: bm.proportion(26, 100, prior=p) for name, p in priors.items()}).round(3)
              log_bf  error  probability
    informed   0.000    0.0        0.752
    vague     -1.107    0.0        0.248
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            "compare takes a mapping from names to models, such as {'a': m1, 'b': m2}."
        )
    names = pd.Index(list(models), tupleize_cols=False)
    weights = tables.prior_weights(prior, names)
    rng = np.random.default_rng(seed_value(seed))
    evidences = [_evidence_of(model, rng) for model in models.values()]
    first = repr(names[0])
    logs = [
        e.over(evidences[0], (repr(n), first)).log for n, e in zip(names, evidences, strict=True)
    ]
    log_weights = np.array(logs) + log_of(weights)
    best, best_name = evidences[log_weights.argmax()], repr(names[log_weights.argmax()])
    ratios = [
        e.over(best, (repr(name), best_name)) for name, e in zip(models, evidences, strict=True)
    ]
    return tables.ranking(names, log_weights, ratios, [found.problems for found in evidences])


def _evidence_of(model: pm.Model | Fit | Evidence, rng: np.random.Generator) -> Evidence:
    if isinstance(model, Evidence):
        return model
    return model.evidence() if isinstance(model, Fit) else evidence(model, seed=rng)


def select(
    model: pm.Model,
    *,
    keep: str | Iterable[str] = (),
    model_prior: BetaBinomial | Bernoulli | None = None,
    score: str = "evidence",
    method: str = "auto",
    seed: Seed = None,
    executor: Executor | None = None,
) -> Selection:
    """Find the posterior probability of every submodel of a model.

    A factor enters and leaves as one term, an interaction needs its main effects, and the
    intercept is in every model.

    Parameters
    ----------
    model : pymc.Model
        The largest model, from a factory that has terms. Its prior serves every submodel.
    keep : str or sequence of str
        Terms that are in every model. The model prior covers the others.
    model_prior : BetaBinomial or Bernoulli, optional
        ``BetaBinomial(1, 1)`` by default; ``Bernoulli(0.5)`` makes all models equally likely.
    score : {"evidence", "bic"}
        ``"bic"`` weighs each model by exp(−BIC/2).
    method : {"auto", "enumerate", "mcmc"}
        ``"auto"`` scores every model unless that would be slow, and then samples them.
    seed : int or numpy.random.Generator, optional
        For any sampling.
    executor : concurrent.futures.Executor, optional
        Shares out the models whose evidence is sampled, and enumerations of over two million
        regressions. The result is the same with any number of workers, or with none.

    Returns
    -------
    Selection

    Notes
    -----
    With more columns than rows, the models that cannot be fitted are left out, the model prior is
    renormalised, and the result says so. BIC's n counts the trials of a binomial response, the
    total of a table, and otherwise the rows.

    After MCMC, ``inclusion`` has the columns ``error`` and, with interactions, ``matched_error``.
    ``bound`` marks a term that no chain added or dropped, whose Bayes factor is only a bound. A
    term whose matched models were hardly visited has NaN for ``matched_log_bf``.

    Examples
    --------
    >>> selection = bm.select(bm.regression("log(y) ~ .", bm.datasets.load("uscrime")))
    >>> selection.count
    32768
    >>> selection.inclusion.posterior.idxmax()
    'Ineq'
    """
    choice(score, "score", ("evidence", "bic"))
    return Selection(
        search_terms(model, keep, model_prior, score, method, seed_value(seed), executor)
    )


def stepwise(
    model: pm.Model,
    *,
    direction: str = "both",
    criterion: str = "bic",
    keep: str | Iterable[str] = (),
    enter: float = 0.05,
    leave: float = 0.10,
    seed: Seed = None,
) -> Stepwise:
    """Add or drop one term at a time, under the rules of `select`, until no step helps.

    Parameters
    ----------
    model : pymc.Model
        The largest model.
    direction : {"both", "forward", "backward"}
        ``"backward"`` starts from the largest model, and the others from the smallest.
    criterion : {"bic", "aic", "f", "evidence"}
        ``"f"`` is the F test for normal errors, and the likelihood-ratio test otherwise.
    keep : str or sequence of str
        Terms that are in every model.
    enter, leave : float
        Under ``"f"``, the p-value below which a term enters, and that above which it leaves.
    seed : int or numpy.random.Generator, optional
        For evidence that has to be sampled.

    Returns
    -------
    Stepwise

    Examples
    --------
    >>> bm.stepwise(bm.regression("log(y) ~ .", bm.datasets.load("uscrime"))).terms
    ['M', 'Ed', 'Po1', 'U2', 'Ineq', 'Prob']
    """
    choice(direction, "direction", ("both", "forward", "backward"))
    criterion = choice(str(criterion).lower(), "criterion", ("bic", "aic", "f", "evidence"))
    if not number(enter, "enter", above=0) <= number(leave, "leave") < 1:
        raise InputError("The p-values must satisfy enter <= leave < 1.")
    score, seed = "evidence" if criterion == "evidence" else "bic", seed_value(seed)
    _, space, submodels = open_search(model, keep, None, score, "auto", seed)
    if not isinstance(space, SubsetSpace):
        raise InputError("These models are listed, so there are no steps to take. Use bm.select.")
    mask, path = Stepper(space, submodels, criterion, (enter, leave), seed).path(direction)
    return Stepwise(
        [term.name for term in space.members(mask)],
        path,
        build_submodel(model.recipe, space, submodels, mask, score),
    )
