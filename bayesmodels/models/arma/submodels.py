"""The orders up to a largest one, scored by evidence, by reversible jump or by BIC."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmodels.errors import InputError
from bayesmodels.models.abilities import Search, Submodels
from bayesmodels.models.arma.classical import maximise
from bayesmodels.models.arma.jumps import Jumper, integrate_roots, root_target, visit_orders
from bayesmodels.models.arma.orders import BLOCKS
from bayesmodels.models.arma.posterior import Collapsed
from bayesmodels.models.arma.process import Process
from bayesmodels.numerics.logspace import Estimate, log_sum, normalised
from bayesmodels.numerics.root_sets import from_roots, to_roots
from bayesmodels.search.enumeration import Scored

if TYPE_CHECKING:
    from bayesmodels.models.arma.model import Arma

MOST_MODELS = 1024
_ROUGH, _AIM, _MATTERS = 0.25, 0.04, 0.005
"""Every order gets the rough error, and those that may have this probability get the aim."""
_WALKERS, _FIRST_STEPS, _MOST_STEPS, _LEAST_ARRIVALS = 256, 500, 16_000, 200


class OrderEvidence:
    """The evidence of one order, which can be asked for again more precisely."""

    def __init__(self, process: Process, on_roots: bool, rng: np.random.Generator) -> None:
        self.process, self.on_roots = process, on_roots
        self.posterior = Collapsed(process, rng) if process.orders.size else None

    def estimate(self, aim: float) -> Estimate:
        if self.posterior is None:
            return Estimate(float(self.process.log_marginal(np.empty((1, 0)))[0]))
        if self.on_roots:
            return integrate_roots(self.posterior, aim)
        self.posterior.adapt(2 if aim >= _ROUGH else 5)
        return self.posterior.integral(aim)


class ArmaSubmodels(Submodels):
    """Every order explains the same observations, and keeps all the regressors."""

    def __init__(self, full: "Arma", search: Search) -> None:
        search.space.require_few_models(MOST_MODELS)
        self.full, self.space, self.seed = full, search.space, search.seed
        self.masks = np.concatenate(list(search.space.masks()))
        self.log_prior = self.space.log_prior[np.bitwise_count(self.masks)]
        self.arrivals: dict[int, int] = {}
        processes = [self.family(mask).process for mask in self.masks.tolist()]
        is_jumping = search.method == "reversible-jump" and len(self.masks) > 1
        if search.score == "bic":
            if is_jumping:
                raise InputError("Reversible jump weighs orders by evidence. Drop score='bic'.")
            self.logs, self.errors = np.array(list(map(_bic_score, processes))), 0 * self.log_prior
            return
        orders = [
            OrderEvidence(process, full.on_roots, np.random.default_rng([self.seed, 20, mask]))
            for mask, process in zip(self.masks.tolist(), processes, strict=True)
        ]
        self._integrate(orders)
        if is_jumping:
            self._jump(orders)

    def _integrate(self, orders: list[OrderEvidence]) -> None:
        found = [order.estimate(_ROUGH) for order in orders]
        self.logs, self.errors = np.array([(e.log, e.error) for e in found]).T.copy()
        is_refined = self.errors == 0
        while True:
            probabilities = normalised(self.logs + self.log_prior)
            pending = ~is_refined & (probabilities * np.exp(2 * self.errors) > _MATTERS)
            if not pending.any():
                return
            for i in np.flatnonzero(pending):
                better = orders[i].estimate(_AIM / 2 if probabilities[i] > 0.1 else _AIM)
                self.logs[i], self.errors[i], is_refined[i] = better.log, better.error, True

    def _jump(self, orders: list[OrderEvidence]) -> None:
        """Share out the mass of the orders that the chains visit often by their visits.

        Visits cannot measure a rare order, nor the total, so those keep their integrals.
        """
        rng = np.random.default_rng([self.seed, 21])
        jumper = self._jumper(orders[np.argmax(self.logs + self.log_prior)], rng)
        lags = np.array([self.lags(mask) for mask in self.masks.tolist()])
        places = np.ravel_multi_index(tuple(lags.T), np.diff(jumper.edges) + 1)
        expected, steps = normalised(self.logs + self.log_prior), _FIRST_STEPS
        visit_orders(jumper, steps, rng)
        while True:  # Each run that falls short is the warm-up of a longer one.
            steps *= 2
            visits, arrivals = (part[..., places] for part in visit_orders(jumper, steps, rng))
            shares, errors = visits.mean(axis=0), visits.std(axis=0, ddof=1) / np.sqrt(_WALKERS)
            shares, errors = shares / steps, errors / steps
            slack = 4 * np.hypot(errors, expected * self.errors) + 0.002
            agree = (np.abs(shares - expected) < slack).all()
            if (agree and errors.max() < 0.005) or steps >= _MOST_STEPS:
                break
        self.arrivals = dict(zip(self.masks.tolist(), arrivals.tolist(), strict=True))
        often = (arrivals >= _LEAST_ARRIVALS) & (errors < _ROUGH * shares)
        if not agree:
            self.problems = ("the jumps between orders did not mix, so each order was integrated",)
        elif often.any():
            total = log_sum((self.logs + self.log_prior)[often]) - np.log(shares[often].sum())
            self.logs[often] = total + np.log(shares[often]) - self.log_prior[often]
            total_error = np.linalg.norm((expected * self.errors)[often]) / expected[often].sum()
            self.errors[often] = np.hypot(errors[often] / shares[often], total_error)

    def _jumper(self, start: OrderEvidence, rng: np.random.Generator) -> Jumper:
        """Start all the walkers in one order, from which they have to find the others."""
        full, lowest = self.full.process.orders, np.array(self.lags(0))
        roots = np.full((_WALKERS, full.size), np.nan, dtype=complex)
        if posterior := start.posterior:
            own = start.process.orders
            found = to_roots(posterior.chart.rows(posterior.resampled(_WALKERS)), own.edges)
            for name, block in own.blocks.items():
                roots[:, full.blocks[name]][:, : block.stop - block.start] = found[:, block]
        within = root_target(self.full.process.log_marginal, full.edges, self.full.on_roots)

        def target(roots: np.ndarray) -> np.ndarray:
            free_lags = from_roots(roots, full.edges)[1].sum(axis=1) - lowest.sum()
            return within(roots) + self.space.log_prior[free_lags]

        return Jumper(target, roots, full.edges, lowest)

    def lags(self, mask: int) -> tuple[int, ...]:
        """Return one model's number of lags in each polynomial."""
        members = self.space.members(mask)
        return tuple(sum((f"{name} 1" in t.factors) for t in members) for name in BLOCKS)

    def scores(self) -> Iterator[Scored]:
        yield Scored(self.masks, self.logs, self.errors)

    def family(self, mask: int) -> "Arma":
        return self.full.with_lags(self.lags(mask))

    def names(self, masks: np.ndarray) -> dict[str, Sequence[Any]]:
        full, lags = self.full.process.orders, [self.lags(mask) for mask in masks.tolist()]
        columns: dict[str, Sequence[Any]] = {"model": [str(replace(full, lags=k)) for k in lags]}
        for i, name in enumerate(("p", "q", "seasonal_p", "seasonal_q")):
            if i < 2 or full.period > 1:
                columns[name] = [k[i] for k in lags]
        if self.arrivals:
            columns["jumps"] = [self.arrivals[mask] for mask in masks.tolist()]
        return columns


def _bic_score(process: Process) -> float:
    size = process.orders.size + process.width + 1
    return maximise(process)[1] - size / 2 * np.log(process.count)
