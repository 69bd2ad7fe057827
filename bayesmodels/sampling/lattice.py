"""Quadrature of a posterior in a few dimensions: the trapezoid rule on a lattice that it shapes.

The nodes are x = mode + cov_factor · a·sinh(h·k / a), for vectors k of whole numbers. The sinh
shortens exponential tails. Nodes are added outwards from every mode for as long as their terms
matter, so a skewed or curved posterior costs only the nodes that it covers.

On an analytic integrand the rule's error is the integrand's Fourier transform at the frequency
2π/h, which falls geometrically (Trefethen and Weideman, 2014, "The exponentially convergent
trapezoidal rule", SIAM Review 56). The nodes show that transform up to π/h. The stated error
continues its fall from there, and adds the terms at the lattice's edge for those beyond it.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate, log_sum, normalised
from bayesmodels.sampling.modes import LogDensity, Modes

# The first spacing h, in standard deviations. It resolves a mildly skewed density to 0.001.
_FIRST_STEP = 0.8
# Each finer lattice has this share of the last one's spacing.
_REFINEMENT = 0.6
# The a of the sinh. Spacings grow beyond so many standard deviations.
_LINEAR_RANGE = 3.0
# A term is dropped if it is so many log units smaller than the aim allows the whole error to be.
_DEPTH_MARGIN = 4.0
# Where the transform's fall is measured, times 1/h. Nearer to π it is mixed with its mirror image.
_FREQUENCIES = np.pi * np.array([0.6, 0.85])
# The sinh slows that fall, so the error is stated for a rule whose spacing is a third wider.
_STATED_FREQUENCY = 1.5 * np.pi
# Interpolation through more nodes than this uses only so many of the nearest.
_MAX_INTERPOLATED_NODES = 2000
_NEIGHBOURS = 100


@dataclass(frozen=True, eq=False)
class Lattice:
    """A log density, tabulated wherever it has mass."""

    centre: Array
    cov_factor: Array
    step: float
    depth: float
    """A node whose log term is this far below the largest has had no neighbours added."""
    indices: Array
    """The whole numbers k of each node, in rows."""
    logp: Array

    @classmethod
    def tabulate(
        cls, logp: LogDensity, modes: Modes, target_se: float, max_nodes: int
    ) -> "Lattice | None":
        """Refine a lattice until its error is ``target_se``, or the next has too many nodes.

        Return None if even the first has too many.
        """
        depth = _DEPTH_MARGIN - np.log(target_se)
        step, best = _FIRST_STEP, None
        while (finer := cls._filled(logp, modes, step, depth, max_nodes)) is not None:
            best = finer
            nodes_of_next = len(best.logp) / _REFINEMENT ** len(best.centre)
            if best.integral.error <= target_se or nodes_of_next > 2 * max_nodes:
                break
            step *= _REFINEMENT
        return best

    @classmethod
    def coarsest(
        cls, logp: LogDensity, modes: Modes, target_se: float, max_nodes: int
    ) -> "Lattice | None":
        """Return the first lattice of `tabulate`. Its nodes are in the order of evaluation."""
        return cls._filled(logp, modes, _FIRST_STEP, _DEPTH_MARGIN - np.log(target_se), max_nodes)

    @classmethod
    def _filled(
        cls, logp: LogDensity, modes: Modes, step: float, depth: float, max_nodes: int
    ) -> "Lattice | None":
        """Add the neighbours of each node whose term is within ``depth`` of the largest."""
        centre, cov_factor = modes.points[0], modes.cov_factors[0]
        size = len(centre)
        frame = cls(centre, cov_factor, step, depth, np.empty((0, size), int), np.empty(0))
        moves = np.vstack([np.eye(size, dtype=int), -np.eye(size, dtype=int)])
        starts = frame._position(modes.points[modes.logp > modes.logp[0] - depth])
        fresh = set(map(tuple, starts.round().astype(int).tolist()))
        seen: set[tuple[int, ...]] = set()
        indices, values, peak = [], [], -np.inf
        while fresh:
            seen |= fresh
            if len(seen) > max_nodes:
                return None
            front = np.array(sorted(fresh))
            indices.append(front)
            values.append(np.fmax(logp(frame._point(front)), -np.inf))
            terms = values[-1] + frame._log_volume(front)
            peak = max(peak, terms.max())
            neighbours = front[terms > peak - depth, None] + moves
            fresh = set(map(tuple, neighbours.reshape(-1, size).tolist())) - seen
        return cls(centre, cov_factor, step, depth, np.concatenate(indices), np.concatenate(values))

    def _point(self, positions: Array) -> Array:
        stretched = _LINEAR_RANGE * np.sinh(self.step * positions / _LINEAR_RANGE)
        return self.centre + stretched @ self.cov_factor.T

    def _position(self, points: Array) -> Array:
        whitened = np.linalg.solve(self.cov_factor, (points - self.centre).T).T
        return _LINEAR_RANGE * np.arcsinh(whitened / _LINEAR_RANGE) / self.step

    def _log_volume(self, positions: Array) -> Array:
        """Return the log of the volume that a node at each position stands for."""
        widths = self.step * np.cosh(self.step * positions / _LINEAR_RANGE)
        return np.log(widths).sum(axis=1) + np.linalg.slogdet(self.cov_factor).logabsdet

    @cached_property
    def points(self) -> Array:
        """The nodes, in rows."""
        return self._point(self.indices)

    @cached_property
    def log_terms(self) -> Array:
        """The log of each node's part of the integral."""
        return self.logp + self._log_volume(self.indices)

    @cached_property
    def integral(self) -> Estimate:
        """The sum of the terms, with its error."""
        shares = normalised(self.log_terms)
        directions = np.array(list(itertools.product((0, 1, -1), repeat=len(self.centre)))[1:])
        totals = [
            np.bincount(phases - phases.min(), shares) for phases in directions @ self.indices.T
        ]
        waves = np.exp(1j * np.outer(_FREQUENCIES, np.arange(max(map(len, totals)))))
        low, high = np.abs([waves[:, : len(each)] @ each for each in totals]).max(axis=0)
        spans_left = (_STATED_FREQUENCY - _FREQUENCIES[1]) / np.ptp(_FREQUENCIES)
        # Each axis has two frequencies of opposite sign.
        spacing_error = 2 * len(self.centre) * high * min(high / low, 1.0) ** spans_left
        is_edge = self.log_terms <= self.log_terms.max() - self.depth
        return Estimate(
            float(log_sum(self.log_terms)), float(spacing_error + shares[is_edge].sum())
        )

    @cached_property
    def _has_mass(self) -> Array:
        return np.isfinite(self.logp)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.indices[self._has_mass])

    def interpolant(self, values: Array) -> LogDensity:
        """Return a smooth function of points that has these values, in rows, at the nodes."""
        nodes = self.indices[self._has_mass]
        neighbours = None if len(nodes) <= _MAX_INTERPOLATED_NODES else _NEIGHBOURS
        spline = RBFInterpolator(nodes, values[self._has_mass], neighbours, kernel="quintic")
        return lambda points: spline(self._position(points))

    def covers(self, points: Array) -> Array:
        """Mark the points that lie in the cell of some node."""
        return self._tree.query(self._position(points), p=np.inf)[0] <= 0.5
