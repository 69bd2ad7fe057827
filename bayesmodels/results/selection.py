"""The results of a search over models: a posterior over them, or a stepwise path."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
import pymc as pm

from bayesmodels.inference import coefficients
from bayesmodels.inference.fitting import Fitted
from bayesmodels.inference.refinement import Refined
from bayesmodels.inference.selection import Selected
from bayesmodels.inputs.options import choice
from bayesmodels.results import selection_plots
from bayesmodels.results.display import Block, Displayed
from bayesmodels.results.fit import Fit
from bayesmodels.results.reports import selection_report
from bayesmodels.sampling.settings import Settings
from bayesmodels.storage.files import FilePath
from bayesmodels.storage.records import save_selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PRINTED = 5
"""Models in the printed table, which then fits on a screen."""


class Selection(Displayed):
    """The posterior over the submodels of a model. `bayesmodels.select` makes one.

    Examples
    --------
    >>> crime = bm.datasets.load("uscrime")
    >>> selection = bm.select(bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", crime))
    >>> selection.models.model[0]
    'Ed + Po1 + Ineq'
    """

    def __init__(self, selected: Selected) -> None:
        self._selected = selected

    @cached_property
    def inclusion(self) -> pd.DataFrame:
        """By term: its ``prior`` and ``posterior`` probability, and ``log_bf`` for including it.

        Terms that are forced in have no Bayes factor. After MCMC, ``error`` is the standard error
        of ``posterior``, and ``bound`` marks a term that never changed sides, whose ``log_bf`` is
        only a "lower" or an "upper" bound.

        Where there are interactions, ``matched_log_bf`` compares only models that differ in the
        term alone and have no interaction that contains it. ``matched_in`` and ``matched_out`` are
        the posterior probabilities of its two sides, and after MCMC ``matched_error`` is its error.
        """
        return self._selected.inclusion()

    def summary(self) -> pd.DataFrame:
        """Tabulate the terms, the most probable first, with their coefficients over all models.

        Returns
        -------
        pandas.DataFrame
            The ``inclusion`` probability and its ``log_bf``; the ``mean`` and ``sd`` of the
            coefficient, which is 0 where the term is out; and the chance that it is ``positive``,
            given that the term is in. A factor has a row for each of its coefficients.

        Examples
        --------
        >>> model = bm.regression("mpg ~ drat + wt", bm.datasets.load("mtcars"))
        >>> bm.select(model).summary().positive.round(1).to_dict()
        {'wt': 0.0, 'drat': 0.8}
        """
        return coefficients.summary(self._selected, lambda: self._average)

    @cached_property
    def _average(self) -> Fitted:
        return self._selected.average(Settings(seed=self._selected.seed))

    @cached_property
    def models(self) -> pd.DataFrame:
        """The most probable models, up to 4,096, best first.

        The columns are ``model``, ``log_bf`` against the smallest model, its ``error``, and the
        ``probability`` among all models.
        """
        return self._selected.models()

    @property
    def count(self) -> int:
        """The number of models scored or, after MCMC, of the different ones that were kept."""
        return self._selected.walk.count

    @property
    def error(self) -> float:
        """The largest standard error of a probability: 0 if the scores are exact."""
        return self._selected.error

    @property
    def method(self) -> str:
        """``"enumerate"`` or ``"mcmc"``."""
        return "mcmc" if self._selected.exploration else "enumerate"

    def best(self) -> pm.Model:
        """Return the most probable model.

        Returns
        -------
        pymc.Model
            Under the prior of the full model, and ready for `bayesmodels.fit`.

        Examples
        --------
        >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
        >>> bm.select(model).best().coords["term"]
        ('Intercept', 'Ed', 'Po1', 'Ineq')
        """
        return self._selected.submodel(int(self._selected.walk.top.masks[0]))

    def median(self) -> pm.Model:
        """Return the model of the terms whose inclusion probability is above one half.

        Returns
        -------
        pymc.Model
            The median probability model of Barbieri and Berger (2004).

        Examples
        --------
        >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
        >>> "Po1" in bm.select(model).median().coords["term"]
        True
        """
        return self._selected.submodel(self._selected.median_mask())

    def average(self, *, draws: int = 1000, chains: int = 4) -> Fit:
        """Average over the models, giving a coefficient the value 0 wherever its term is out.

        Parameters
        ----------
        draws, chains : int
            The size of the result's ``idata``.

        Returns
        -------
        Fit
            The mixture of the posteriors, with the parameters of the full model.

        Examples
        --------
        >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
        >>> selection = bm.select(model)
        >>> absent = selection.average().probability("Pop = 0")
        >>> round(absent + float(selection.inclusion.posterior["Pop"]), 6)
        1.0
        """
        settings = Settings.checked(draws, chains, self._selected.seed)
        is_usual = settings == Settings(seed=settings.seed)
        return Fit(self._average if is_usual else self._selected.average(settings))

    def plot(self, kind: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the result, and return the Matplotlib figure for restyling.

        Parameters
        ----------
        kind : {"inclusion", "models", "orders"}, optional
            Inclusion probabilities, a map of the best models with the signs of their coefficients,
            or the posterior over orders or numbers of states. The last by default where it
            applies, and else the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw; a new figure by default.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> selection = bm.select(bm.regression("log(y) ~ .", bm.datasets.load("uscrime")))
        >>> selection.plot().axes[0].get_xlabel()
        'inclusion probability'
        """
        orders = self._selected.space.order_names
        usual = "orders" if orders and self.count > 1 else "inclusion"
        table = self.inclusion.rename(index=self._selected.spec.story().terms)
        match choice(usual if kind is None else kind, "kind", ("inclusion", "models", "orders")):
            case "inclusion":
                return selection_plots.inclusion(table, ax)
            case "orders":
                return selection_plots.orders(self.models, orders, ax)
        count = selection_plots.MAX_MODELS
        signs = coefficients.signs(self._selected, count, lambda: self._average)
        probabilities = self.models.probability.to_numpy()[:count]
        return selection_plots.top_models(table, signs, probabilities, ax)

    def report(self) -> str:
        """Write a paragraph for a paper: the design, the priors, the best model and the terms.

        Returns
        -------
        str

        Examples
        --------
        >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
        >>> "The most probable model had Ed, Po1 and Ineq" in bm.select(model).report()
        True
        """
        return selection_report(self._selected)

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, which `bayesmodels.load` opens without searching again.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> import tempfile
        >>> selection = bm.select(bm.regression("log(y) ~ .", bm.datasets.load("uscrime")))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     selection.save(f"{folder}/search.nc")
        ...     bm.load(f"{folder}/search.nc").models.equals(selection.models)
        True
        """
        save_selection(path, self._selected)

    @property
    def _description(self) -> dict[str, str]:
        selected = self._selected
        score = "BIC" if selected.score == "bic" else "evidence"
        prior = selected.space.describe_prior()
        return selected.spec.describe() | {"Search": f"{selected.scope} by {score}, {prior}"}

    def _blocks(self) -> Iterator[Block]:
        selected = self._selected
        yield self._description
        if selected.submodels.exclusion:
            yield selected.submodels.exclusion
        if isinstance(refined := selected.submodels, Refined):
            yield f"The evidence of {len(refined.sampled)} models was sampled, after a screen."
        if self.error > 1e-6:
            yield f"Probabilities have a standard error of at most {self.error:.1g}."
        yield from (f"Warning: {problem}." for problem in selected.problems)
        yield self.inclusion.drop(columns=["matched_out", "matched_in"], errors="ignore")
        yield self.models.head(_MAX_PRINTED)
        if self.count > _MAX_PRINTED:
            yield f"These are the best {_MAX_PRINTED} of {self.count:,} models."


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Displayed):
    """Where a stepwise selection ended, and how it got there. `bayesmodels.stepwise` makes one.

    Attributes
    ----------
    terms : list of str
        The chosen terms in the order of the formula, without the intercept.
    path : pandas.DataFrame
        By step: the ``action``, the ``term``, and the criterion or the test.
    model : pymc.Model
        The chosen model, under the prior of the full one.

    Examples
    --------
    >>> model = bm.regression("log(y) ~ Ed + Po1 + Ineq + Pop", bm.datasets.load("uscrime"))
    >>> bm.stepwise(model).path.term.tolist()
    ['', 'Po1', 'Ineq', 'Ed']
    """

    terms: list[str]
    path: pd.DataFrame
    model: pm.Model

    def _blocks(self) -> Iterator[Block]:
        yield {"Terms": ", ".join(self.terms) or "none"}
        yield self.path
