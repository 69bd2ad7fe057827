"""The density that the engine samples and integrates, for models that have no exact posterior.

A point holds those of mu, tau and the whitened slopes that are free, and then the probits of the
bias's quantiles, whose prior is standard normal. With several accounts of bias the density is the
sum of theirs, and the account is drawn afterwards, given the point.

The coordinates are centred and scaled by the exact posterior of the model without bias.
"""

from dataclasses import fields, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesmodels.models.meta_analysis.bias import Bias
from bayesmodels.models.meta_analysis.posterior import Approximation, MetaPosterior
from bayesmodels.models.meta_analysis.priors import is_normal_mixture, nearest_cauchy
from bayesmodels.models.meta_analysis.problem import Problem
from bayesmodels.numerics.arrays import Array, Draws, blocks
from bayesmodels.numerics.logspace import draw_rows, log_sum
from bayesmodels.numerics.quadrature import Axis
from bayesmodels.sampling.modes import Modes, maximize
from bayesmodels.sampling.target import Target
from bayesmodels.spec.scalar_priors import ScalarPrior

EVIDENCE_SE = 0.005
"""The error aimed at in one model's log evidence, so that all of 36 are within 0.02."""
# A unit of the coordinates, in sds of the posterior without bias. Bias widens it several times.
_WIDTH = 6.0
# Past so many nodes, importance sampling reaches that error sooner than a lattice.
MAX_NODES = 20_000
# Beyond this a coordinate has no mass, and its exponential could overflow.
_MAX_COORDINATE = 100.0
# Numbers in the largest array of one block of points, which then stays in the cache.
_BLOCK_VALUES = 2**16
# The gain in log density at which the search for an account's mode stops.
_MODE_TOLERANCE = 0.02
# A centre that a prior rules out is moved to this quantile of the prior, or to its opposite.
_INNER_QUANTILE = 0.001


def approximation(problem: Problem) -> Approximation:
    """Locate the posterior by that of the nearest model that is exact."""
    prior = problem.mu_prior
    if is_normal_mixture(prior):
        return MetaPosterior(replace(problem, bias=None)).approximation
    found = MetaPosterior(replace(problem, bias=None, mu_prior=nearest_cauchy(prior))).approximation
    if prior.support[0] < found.mu < prior.support[1]:
        return found
    ends = prior.distribution.quantile(np.array([_INNER_QUANTILE, 1 - _INNER_QUANTILE]))
    return replace(found, mu=float(np.clip(found.mu, *ends)))


class Coordinate:
    """The coordinate of mu or of tau, which is 0 at a typical value."""

    def __init__(self, prior: ScalarPrior, typical: float, scale: float) -> None:
        self.axis = Axis(*prior.support, centre=typical, scale=scale)
        self.origin = self.axis.to_t(np.array(typical))

    def value(self, x: Array) -> Array:
        return self.axis.to_x(self.origin + x)

    def log_jacobian(self, x: Array) -> Array:
        return self.axis.log_jacobian(self.origin + x)

    def coordinate(self, value: Array) -> Array:
        return self.axis.to_t(value) - self.origin


class MetaTarget(Target):
    """Prior × likelihood of any meta-analytic model.

    Under PET or PEESE the data fix mu plus the average shift far better than mu. If
    ``is_sheared``, that sum takes the place of mu in a point, which straightens the ridge.
    """

    lattice_se = EVIDENCE_SE

    def __init__(
        self, problem: Problem, typical: Approximation | None = None, is_sheared: bool = True
    ) -> None:
        self.problem, self.typical = problem, typical or approximation(problem)
        studies, typical = problem.studies, self.typical
        self._mu = self._tau = None
        if problem.fixed_mu is None:
            self._mu = Coordinate(problem.mu_prior, typical.mu, _WIDTH * typical.mu_sd)
        if problem.fixed_tau is None:
            self._tau = Coordinate(problem.tau_prior, typical.tau, typical.tau)
        first_slope = bool(self._mu) + bool(self._tau)
        self._slopes = slice(first_slope, first_slope + problem.slope_prior.size)
        self._gamma_factor = _WIDTH * typical.gamma_cov_factor
        # Only the p-values at which these accounts step cost a normal integral.
        given = problem.bias
        self._bias = given and Bias.of(given.accounts, given.side, given.unit)
        self._accounts = range(len(given.accounts) if given else 1)
        self.size = self._slopes.stop + (given.size if given else 0)
        self.max_nodes = MAX_NODES if len(self._accounts) == 1 else 0
        # The weights of the average shift; 0 where mu cannot move, or has an edge to respect.
        weights = 1 / (studies.se**2 + typical.tau**2)
        is_unbounded = problem.mu_prior.support == (-np.inf, np.inf)
        self._shear = weights / weights.sum() * (is_sheared and is_unbounded)

    def _unpacked(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Return the sheared mu, tau, gamma and the quantiles. What is fixed has one element."""
        problem = self.problem
        mu = self._mu.value(points[:, 0]) if self._mu else np.array([problem.fixed_mu])
        tau = np.array([problem.fixed_tau])
        if self._tau:
            tau = self._tau.value(points[:, self._slopes.start - 1])
        gamma = self.typical.gamma + points[:, self._slopes] @ self._gamma_factor.T
        return mu, tau, gamma, special.ndtr(points[:, self._slopes.stop :])

    def _by_account(self, points: Array, accounts: range | list[int]) -> Array:
        """Return the log density of some accounts, with a row for each."""
        problem, bias, se = self.problem, self._bias, self.problem.studies.se
        mu, tau, gamma, quantiles = self._unpacked(points)
        probits = points[:, self._slopes.stop :]
        shared = -(np.vecdot(probits, probits) + probits.shape[1] * np.log(2 * np.pi)) / 2
        shared += problem.slope_prior.log_pdf(gamma) + np.linalg.slogdet(self._gamma_factor)[1]
        if self._mu:
            shared += self._mu.log_jacobian(points[:, 0])
        if self._tau:
            shared += self._tau.log_jacobian(points[:, self._slopes.start - 1])
            shared += problem.tau_prior.log_pdf(tau)
        sd = np.sqrt(se**2 + tau[:, None] ** 2)
        shared -= np.log(sd).sum(axis=1) + len(se) * np.log(2 * np.pi) / 2
        moderated = problem.studies.matrix @ problem.slope_prior.offset
        if gamma.size:
            moderated = moderated + gamma @ problem.whitened.T

        def log_normal(mu: Array, shift: Array | float = 0.0) -> Array:
            z = (problem.studies.y - moderated - shift - mu[:, None]) / sd
            return shared - np.vecdot(z, z) / 2 + (problem.mu_prior.log_pdf(mu) if self._mu else 0)

        if bias is None:
            return log_normal(mu)[None]
        if any(bias.accounts[i].cuts for i in accounts):
            unselected, chances = log_normal(mu), bias.chances(mu[:, None] + moderated, sd, se)
        logs = np.empty((len(accounts), len(points)))
        for row, i in enumerate(accounts):
            log_omega, slopes = bias.values(i, quantiles)
            if bias.accounts[i].cuts:
                logs[row] = unselected + bias.log_selection(log_omega, self._counts, chances)
            else:
                shift = bias.shift(slopes, se)
                logs[row] = log_normal(mu - shift @ self._shear, shift)
        return logs + np.log(bias.probabilities[list(accounts), None])

    @cached_property
    def _counts(self) -> Array:
        assert self._bias is not None
        return self._bias.counts(self.problem.studies.y, self.problem.studies.se)

    def _in_blocks(self, points: Array, accounts: range | list[int]) -> Array:
        width = len(self.problem.studies) * (len(self._bias.levels) + 1 if self._bias else 1)
        has_mass = np.flatnonzero((np.abs(points) < _MAX_COORDINATE).all(axis=1))
        logs = np.full((len(accounts), len(points)), -np.inf)
        for block in blocks(len(has_mass), width, _BLOCK_VALUES):
            logs[:, has_mass[block]] = self._by_account(points[has_mass[block]], accounts)
        return logs

    def logp(self, points: Array) -> Array:
        return log_sum(self._in_blocks(points, self._accounts), axis=0)

    def _average_shift(self, draws: Draws) -> Array:
        return self._shear @ np.broadcast_to(
            self.problem.shifts(draws, self.problem.studies.se),
            (len(self._shear), len(draws["mu"])),
        )

    def constrain(self, points: Array, rng: np.random.Generator) -> Draws:
        mu, tau, gamma, quantiles = self._unpacked(points)
        filler = np.zeros(len(points))
        draws = self.problem.named(mu + filler, tau + filler, gamma)
        if bias := self.problem.bias:
            account = np.zeros(len(points), dtype=int)
            if len(self._accounts) > 1:
                account = draw_rows(self._in_blocks(points, self._accounts).T, rng)
            draws |= bias.draws(account, quantiles)
            draws["mu"] = draws["mu"] - self._average_shift(draws)
        return draws

    def unconstrain(self, draws: Draws) -> Array:
        columns = [np.empty((len(draws["mu"]), 0))]
        if self._mu:
            columns.append(self._mu.coordinate(draws["mu"] + self._average_shift(draws)))
        if self._tau:
            columns.append(self._tau.coordinate(draws["tau"]))
        if self.problem.slope_prior.size:
            gaps = self.problem.slope_prior.gamma(draws["beta"]) - self.typical.gamma
            columns.append(np.linalg.solve(self._gamma_factor, gaps.T).T)
        if self._bias:
            columns.append(special.ndtri(draws["bias_quantile"]))
        return np.column_stack(columns)

    def joint(self) -> Target:
        """Under shear, mu would depend on the account that is drawn, and not on the point alone."""
        return MetaTarget(self.problem, self.typical, is_sheared=len(self._accounts) == 1)

    def starts(self) -> Array:
        """Start from the model without bias, and from strong bias with more heterogeneity."""
        starts = np.zeros((2, self.size))
        starts[1, self._slopes.stop :] = -1.5
        if self._tau:
            starts[1, self._slopes.start - 1] = 1.0
        return starts

    @cached_property
    def modes(self) -> Modes:
        """The modes of every account, each of which gets a part of the first proposal."""

        def logp(account: int, points: Array) -> Array:
            return self._in_blocks(points, [account])[0]

        found = [maximize(partial(logp, i), self.starts(), _MODE_TOLERANCE) for i in self._accounts]
        parts = [np.concatenate([getattr(each, f.name) for each in found]) for f in fields(Modes)]
        order = np.argsort(-Modes(*parts).logp, kind="stable")
        return Modes(*(part[order] for part in parts))
