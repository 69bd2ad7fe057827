"""The Markov chain whose states are seen, with its exact Dirichlet posterior.

With n_ab moves from a to b, the likelihood is Π P_ab^(n_ab) (Anderson and Goodman, 1957). Rows with
independent priors Dirichlet(α_a) have the posteriors Dirichlet(α_a + n_a), and the evidence is
Π_a B(α_a + n_a) / B(α_a), where B is the multivariate beta function.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from bayesmodels.backend.factory_model import data
from bayesmodels.backend.structure import setting
from bayesmodels.errors import InputError
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inputs.arrays import probabilities
from bayesmodels.inputs.options import choice, listing, no_outcomes
from bayesmodels.models.markov import derived, matrix, plots
from bayesmodels.models.markov.inputs import Sequences
from bayesmodels.models.proportions.model import classical_proportions
from bayesmodels.models.tables.dirichlet import DirichletPosterior, log_dirichlet_mean
from bayesmodels.numerics.arrays import Draws
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.spec.base import ExactSpec, NamedHypothesis
from bayesmodels.spec.checks import LEVEL, Check, at_level
from bayesmodels.spec.frequentist import Estimates, Test
from bayesmodels.spec.provenance import Improper, Observations
from bayesmodels.spec.story import Story, dirichlet_scale, numbers_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PERMUTATIONS = 400
"""For the test of memory: its p-value then has a standard error below 0.025."""


class ChainPosterior(DirichletPosterior):
    """Independent Dirichlet rows."""

    def predict(self, new_data: Any, quantiles: np.ndarray, with_noise: bool) -> pd.DataFrame:
        raise InputError("A Markov chain has no predictors. Use forecast(steps) or n_step(steps).")


@dataclass(frozen=True, eq=False)
class MarkovChain(derived.LongRun, ExactSpec):
    """The likelihood Π P_ab^(n_ab), given the first state of each unbroken run of observations."""

    sequences: Sequences
    alpha: np.ndarray
    label: str

    @cached_property
    def state_labels(self) -> list[Hashable]:
        assert self.sequences.labels is not None
        return list(self.sequences.labels)

    @property
    def counts(self) -> np.ndarray:
        return self.sequences.pair_counts

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters({"transition": dict.fromkeys(("from", "to"), self.state_labels)})

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {"y": self.sequences.moves[1]}

    @cached_property
    def observations(self) -> Observations:
        # Codes by order of appearance make the fingerprint the same for any list of the states.
        before, after = pd.factorize(np.concatenate(self.sequences.moves))[0].reshape(2, -1)
        return Observations.of([after], is_discrete=True, given=before)

    @property
    def improper(self) -> frozenset[Improper]:
        return frozenset()

    @cached_property
    def prior_only(self) -> list[Hashable]:
        """The states from which no transition was seen."""
        return [self.state_labels[i] for i in np.flatnonzero(~self.counts.any(axis=1))]

    @cached_property
    def traps(self) -> list[list[Hashable]]:
        """The groups of states that the data never leave, unless all the states are one group."""
        classes = matrix.communicating_classes(self.counts)
        closed = [members for members, shut in classes if shut and self.counts[members].any()]
        is_whole = len(closed) == 1 and self.counts[closed[0]].sum() == self.counts.sum()
        return [] if is_whole else [[self.state_labels[i] for i in group] for group in closed]

    @property
    def note(self) -> str:
        notes = []
        if self.prior_only:
            notes.append(
                f"No transition from {listing(self.prior_only)} was seen, so those rows are the "
                "prior's alone."
            )
        if self.traps:
            groups = " or ".join(f"{{{listing(group)}}}" for group in self.traps[:5])
            unique = ""
            if len(self.traps) > 1:
                unique = ": that of the observed frequencies is not unique"
            notes.append(
                f"The data never leave {groups}, so the stationary distribution rests on the "
                f"prior{unique}."
            )
        return " ".join(notes)

    def describe(self) -> dict[str, str]:
        return {
            "Model": f"Markov chain on {len(self.alpha)} states",
            "Data": f"{self.sequences.describe()}; {len(self.sequences.moves[0]):,} transitions",
            "Prior": f"{self.label} on each row",
        } | ({"Note": self.note} if self.note else {})

    def story(self) -> Story:
        return Story(
            model=f"a first-order Markov chain on {len(self.alpha)} states",
            data=self.sequences.in_words(),
            prior="Each row of the transition matrix had a Dirichlet prior with concentration "
            f"{numbers_words(self.alpha)}.",
            names=self.transition_names,
            hypotheses={"independence": "each state is independent of the one before"},
            prior_scale=dirichlet_scale(self.alpha),
            notes=[self.note] if self.note else [],
        )

    def declare(self, model: pm.Model) -> None:
        model.add_coord("move", length=len(self.sequences.moves[0]))
        transition = pm.Dirichlet("transition", setting(self.alpha), dims=("from", "to"))
        before, after = (
            data(model, name, codes, "move")
            for name, codes in zip(("previous", "y_data"), self.sequences.moves, strict=True)
        )
        pm.Categorical("y", transition[before], observed=after, dims="move")

    @cached_property
    def posterior(self) -> ChainPosterior:
        return ChainPosterior(self.parameters, self.alpha + self.counts, 1)

    @cached_property
    def log_evidence(self) -> float:
        return log_dirichlet_mean(self.alpha, self.counts, 1)

    @property
    def named_hypotheses(self) -> Sequence[NamedHypothesis]:
        test = self.test_independence
        log_evidence = self.log_evidence_of_independence
        return [NamedHypothesis("independence", test, log_evidence)]

    def log_evidence_of_independence(self) -> float:
        """All the rows are one vector, whose concentration is the mean of theirs."""
        return log_dirichlet_mean(self.alpha.mean(axis=0), self.counts.sum(axis=0))

    def restrict(self, equalities: Region) -> Self:
        raise InputError("The one equality that a Markov chain can test is 'independence'.")

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return self.prior_distribution(inequalities.rows).probability(inequalities, rng)

    def prior_distribution(self, rows: np.ndarray) -> DirichletPosterior:
        return DirichletPosterior(self.parameters, self.alpha, 1)

    def scale_prior(self, factor: float) -> Self:
        """A Dirichlet's variance is about inverse to its concentration, which is divided."""
        label = self.label if factor == 1 else f"{self.label} / {factor**2:.4g}"
        return replace(self, alpha=self.alpha / factor**2, label=label)

    def first_n(self, outcomes: Any) -> tuple[int, Callable[[int], Self]]:
        """The first steps keep all the states, seen by then or not."""
        no_outcomes(outcomes)
        return len(self.sequences.values), lambda n: replace(self, sequences=self.sequences.head(n))

    def classical(self, null: Region | None, quantiles: np.ndarray, **options: Any) -> Estimates:
        if null is not None:
            raise InputError("The classical test of a Markov chain is that of 'independence'.")
        counts = self.counts.ravel()
        labels = np.array(self.parameters.labels)
        totals = np.repeat(self.counts.sum(axis=1), len(self.alpha))
        cells = counts[totals > 0], totals[totals > 0]
        found = classical_proportions(
            labels[totals > 0].tolist(), *cells, None, quantiles, **options
        )
        log = float(special.xlogy(cells[0], cells[0] / cells[1]).sum())
        return Estimates(found.method, pd.DataFrame(found.table).reindex(labels), log)

    def test_independence(self) -> Test:
        """Use the likelihood-ratio test of Anderson and Goodman (1957)."""
        statistic = _deviance(self.counts)
        df = int((self.counts.any(axis=0).sum() - 1) * (self.counts.any(axis=1).sum() - 1))
        p_value = float(special.chdtrc(df, statistic)) if df else 1.0
        return Test("likelihood-ratio test", p_value, statistic, (df,))

    def forecast(
        self,
        draws: Draws,
        steps: int,
        quantiles: np.ndarray,
        rng: np.random.Generator,
        **future: Any,
    ) -> pd.DataFrame:
        """Summarise the probability of each state at each step."""
        sequence = self.sequences.one(derived.forecast_options(**future))
        if not len(sequence.seen):
            raise InputError("That sequence has no observed state to forecast from.")
        transitions = self._transitions(draws)
        gap = int(sequence.present[::-1].argmax())
        now = matrix.power(transitions, gap)[:, int(sequence.seen[-1])]
        summarise = partial(derived.summary_rows, quantiles=quantiles)
        rows = derived.summarise_ahead(now, transitions, steps, summarise)
        return derived.summary_table(rows, step=sequence.future(steps), state=self.state_labels)

    def _walk(self, transition: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Start each run of observations as the data do, since the model is given those states."""
        values = self.sequences.values
        starts = np.setdiff1d(np.arange(len(values)), self.sequences.runs(2) + 1, True)
        firsts = np.nan_to_num(values[starts]).astype(int)
        return matrix.walk(transition, firsts, np.append(starts, len(values)), rng)

    def replicate(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Any:
        transition = probabilities(values["transition"], "transition", self.alpha.shape)
        return self.sequences.like(self._walk(transition, rng))

    def checks(self, draws: Draws, rng: np.random.Generator) -> list[Check]:
        unseen, traps = len(self.prior_only), len(self.traps)
        found = [
            Check("rows without data", unseen, self.note if unseen else "none", not unseen),
            Check("groups never left", traps, self.note if traps else "none", not traps),
        ]
        if not len(firsts := self.sequences.runs(3)):
            return found
        triples = self.sequences.values[firsts + np.arange(3)[:, None]].astype(np.int64)
        p = _memory_p_value(triples, len(self.alpha), rng)
        fine = "no sign of memory beyond the last state"
        trouble = "the last state does not hold all the memory, so try a hidden Markov model"
        verdict = f"{fine if p >= LEVEL else trouble}, {at_level(LEVEL)}"
        return [*found, Check("second-order memory p-value", p, verdict, p >= LEVEL)]

    plot_kinds = "transitions", "forecast"

    def plot(self, kind: str, draws: Draws, rng: np.random.Generator, **options: Any) -> "Figure":
        if choice(kind, "kind", self.plot_kinds) == "forecast":
            return plots.forecast(self, self.sequences, draws, rng, **options)
        alpha = self.posterior.alpha
        return plots.transitions(alpha / alpha.sum(1, keepdims=True), self.state_labels, **options)


def _sum_n_log_n(counts: np.ndarray) -> float:
    counts = counts[counts > 1]
    return float(counts @ np.log(counts))


def _deviance(table: np.ndarray) -> float:
    """Return G² for the independence of rows and columns."""
    margins = _sum_n_log_n(table.sum(axis=0)) + _sum_n_log_n(table.sum(axis=1))
    return max(2 * (_sum_n_log_n(table) - margins + _sum_n_log_n(table.sum()[None])), 0.0)


def _memory_p_value(triples: np.ndarray, states: int, rng: np.random.Generator) -> float:
    """Test that the next state is independent of the previous one, given the present, by G².

    The next states are shuffled among the visits to each present one, which keeps the counts of
    the transitions. Paths drawn from the posterior would not do: its rows are more uneven than the
    true ones, so with many states the data always seem to have more memory than such paths.
    """
    previous, present, following = np.take(triples, np.argsort(triples[1]), axis=1)
    pairs = (present * states + previous) * states
    visits = np.split(following, np.flatnonzero(np.diff(present)) + 1)

    def statistic() -> float:
        """The one term of G² that shuffling changes."""
        cells = pairs + following
        is_sparse = states**3 > 8 * len(cells)
        return _sum_n_log_n(np.unique_counts(cells).counts if is_sparse else np.bincount(cells))

    seen, as_large = statistic() * (1 - 1e-13), 0
    for _ in range(_PERMUTATIONS):
        for part in visits:
            rng.shuffle(part)
        as_large += statistic() >= seen
    return (as_large + 1) / (_PERMUTATIONS + 1)
