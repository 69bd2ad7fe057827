"""The prior of a hand-written model: its mass, and draws of it.

PyMC samples the product of the variables' densities p(θ), times a factor R(θ): the exponentials of
the Potentials, and zero wherever a transform such as ``ordered`` does not reach. That prior has the
mass E[R] under p, by which the integral of prior × likelihood must be divided.

K exchangeable values are in order with the chance 1/K!, whatever their parents are. Any other mass
is the mean of R over forward draws. R then acts on the parents too, as it does in PyMC's posterior.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import Transform
from pytensor.compile.ops import TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorConstant, TensorType, TensorVariable
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.math import Sum
from scipy import special

from bayesmodels.backend.forward import Forward, parents, sources
from bayesmodels.backend.graphs import Function, interpret, on_batches
from bayesmodels.backend.interpreter import Source, has_dims
from bayesmodels.backend.pinned import links
from bayesmodels.backend.transforms import Reparametrised
from bayesmodels.errors import InputError, UndefinedBayesFactor
from bayesmodels.inputs.options import listing, suggestion
from bayesmodels.internals.pymc import bounds_closure, default_transform
from bayesmodels.models.handwritten.densities import IMPROPER, improper_parts, log_constant
from bayesmodels.numerics.arrays import Array, Draws
from bayesmodels.numerics.logspace import Estimate, log_of, log_sum
from bayesmodels.spec.provenance import Improper

# Forward draws are made so many at a time.
_BLOCK = 2**13
# The most numbers that are drawn for one mass, or for one set of draws: a few seconds' work.
_MAX_VALUES = 2**25
_MAX_DRAWS = 2**22
# A factor with no finite mean always has one draw that holds more of the sum than this.
_MAX_SHARE = 0.01
# Independent estimates of the chance of an order, whose spread gives its error.
_REPLICATES = 16


@dataclass(frozen=True, eq=False)
class Cut:
    """A variable whose transform is not PyMC's own for it, and so may miss part of its support."""

    rv: TensorVariable
    parents: Sequence[TensorVariable]
    chain: Sequence[Transform]
    added: Sequence[Transform]
    """The links of the chain that PyMC would not have chosen."""

    @classmethod
    def of(cls, model: pm.Model, rv: TensorVariable) -> "Cut | None":
        chain = links(model.rvs_to_transforms[rv])
        if has_dims(rv):  # These have transforms of their own, which go with the distribution.
            added = [link for link in chain if link.name not in ("log", "logodds", "interval")]
            added = [link for link in added if link.name not in ("simplex", "zerosum")]
        else:
            usual = links(default_transform(rv.owner.op, rv))
            is_kept = len(chain) >= len(usual) and all(map(_are_alike, chain, usual))
            added = chain[len(usual) :] if is_kept else chain
        added = [link for link in added if not isinstance(link, Reparametrised)]
        return cls(rv, parents(model, rv), chain, added) if added else None

    @cached_property
    def _order(self) -> int | None:
        """The place in the chain of a link that orders independent elements."""
        if getattr(self.rv.owner.op, "ndim_supp", None) == 0:
            for place, link in enumerate(self.chain):
                if link.ndim_supp:
                    return place if isinstance(link, Ordered) else None
        return None

    @property
    def only_orders(self) -> bool:
        if self._order is None:
            return False
        link = self.chain[self._order]
        return list(self.added) == [link] and not link.positive

    @cached_property
    def is_exchangeable(self) -> bool:
        """Whether it is ordered, and every argument is the same for all the elements."""
        op = self.rv.owner.op
        if self._order is None or not hasattr(op, "dist_params"):
            return False
        for argument in op.dist_params(self.rv.owner):
            if not argument.ndim or argument.type.broadcastable[-1]:
                continue
            if (
                set(self.parents).intersection(ancestors([argument]))
                or argument.ndim > self.rv.ndim
            ):
                return False
            if np.ptp(interpret([], [argument])()[0], axis=-1).any():
                return False
        return True

    def _through(self, chain: Sequence[Transform], and_back: bool) -> Function:
        drawn, arguments = self.rv.type(), self.rv.owner.inputs
        value = drawn
        for link in chain:
            value = link.forward(value, *arguments)
        for link in reversed(chain) if and_back else ():
            value = link.backward(value, *arguments)
        return on_batches([drawn, *self.parents], [], [value])

    @cached_property
    def _functions(self) -> tuple[Function, Function]:
        return self._through(self.chain[: self._order or 0], False), self._through(self.chain, True)

    def keys(self, values: Array, draws: Draws) -> Array:
        """Map draws to what the transform keeps in ascending order."""
        assert self._order is not None
        (keys,) = self._functions[0](values, *(draws[v.name] for v in self.parents))
        return keys if self.chain[self._order].ascending else -keys

    def reaches(self, draws: Draws) -> Array:
        """Tell which draws survive a round trip through the transform."""
        values = draws[self.rv.name]
        (back,) = self._functions[1](values, *(draws[v.name] for v in self.parents))
        return np.isclose(back, values, rtol=1e-6).reshape(len(values), -1).all(axis=1)


def _are_alike(link: Transform, usual: Transform) -> bool:
    own, other = ([repr(c.cell_contents) for c in bounds_closure(t) or ()] for t in (link, usual))
    return type(link) is type(usual) and own == other


def data_in(model: pm.Model, potential: TensorVariable) -> list[Array]:
    """List the arrays that enter a Potential, other than through the model's variables."""
    leaves = ancestors([potential], blockers=model.basic_RVs)
    arrays = [
        leaf.data if isinstance(leaf, TensorConstant) else leaf.get_value(borrow=True)
        for leaf in leaves
        if isinstance(leaf, TensorConstant | SharedVariable) and isinstance(leaf.type, TensorType)
    ]
    return [array for array in arrays if array.size > 1]


def _is_constraint(model: pm.Model, potential: TensorVariable) -> bool:
    """Tell whether a Potential is 0 or −∞, by a condition on the likelihood's own parameters.

    Any other may hold data, even if its only numbers are single ones, as a count and a total are.
    A condition on a variable that the observed ones do not depend on may be a censored value.
    """
    node = potential.owner
    while node and isinstance(node.op, TypeCastingOp | Sum):
        node = node.inputs[0].owner
    scalar = node and getattr(node.op, "scalar_op", None)
    if isinstance(scalar, ps.Switch):
        sides = [
            get_underlying_scalar_constant_value(x, raise_not_constant=False)
            for x in node.inputs[1:]
        ]
        is_indicator = all(not isinstance(x, TensorVariable) and x in (0, -np.inf) for x in sides)
    else:
        is_indicator = isinstance(scalar, ps.Log) and node.inputs[0].dtype == "bool"
    if not is_indicator or data_in(model, potential):
        return False
    found = set(ancestors([potential], blockers=model.basic_RVs))
    parameters = set(model.free_RVs).intersection(ancestors(model.observed_RVs))
    return found.intersection([*model.basic_RVs, *model.data_vars]) <= parameters


@dataclass(frozen=True, eq=False)
class Prior:
    """``likelihood`` names what holds data, and ``normalised`` the priors that are vouched for."""

    model: pm.Model
    likelihood: Collection[str]
    normalised: Collection[str]

    def require_known_names(self) -> None:
        model = self.model
        for option, names, known, what in (
            ("likelihood", self.likelihood, model.potentials + model.observed_RVs, "Potential"),
            ("normalised", self.normalised, model.basic_RVs, "random variable"),
        ):
            known = [variable.name for variable in known]
            for name in sorted(set(names).difference(known)):
                raise InputError(
                    f"{option} names {name!r}, which is no {what} of the model. "
                    + suggestion(name, known)
                )

    @cached_property
    def potentials(self) -> list[TensorVariable]:
        """The Potentials that are part of the prior."""
        model = self.model
        unnamed = [v for v in model.potentials if v.name not in self.likelihood]
        doubted = [v.name for v in unnamed if not _is_constraint(model, v)]
        if doubted and not self.likelihood:
            observed = [rv.name for rv in model.observed_RVs]
            otherwise = f" If none does, pass likelihood={observed}." if observed else ""
            raise UndefinedBayesFactor(
                "There is no evidence until it is known which Potentials are part of the prior, "
                "as that must be normalised. Tell bm.evidence or bm.fit which hold data: "
                f"likelihood={doubted}.{otherwise}"
            )
        return unnamed

    @cached_property
    def _cuts(self) -> list[Cut]:
        """The transforms that may take mass from a proper prior."""
        cuts = []
        for cut in filter(None, (Cut.of(self.model, rv) for rv in self.model.free_RVs)):
            is_flat = isinstance(cut.rv.owner.op, IMPROPER)
            is_vouched = cut.rv.name in self.normalised and cut._order is None
            if not (is_vouched or (is_flat and cut.only_orders)):
                cuts.append(cut)
        return cuts

    @cached_property
    def _factors(self) -> list[TensorVariable]:
        """The Potentials and variables whose mass has no closed form."""
        cuts = [cut.rv for cut in self._cuts if not (cut.only_orders and cut.is_exchangeable)]
        factors = [*self.potentials, *cuts]
        for factor in factors:
            if flat := self._improper_sources([factor]):
                raise UndefinedBayesFactor(
                    f"There is no evidence: {self._words(factor)} restricts the improper prior on "
                    f"{listing(flat)}, and the result has no known mass. Make that prior proper, "
                    "or write it as a CustomDist and name it in normalised=."
                )
        return factors

    @cached_property
    def _log_constant(self) -> float:
        model = self.model
        return sum(log_constant(model, rv, rv.name in self.normalised) for rv in model.basic_RVs)

    @cached_property
    def improper(self) -> frozenset[Improper]:
        """Two improper priors match if their variables have one name, kind, size and order."""
        self.require_known_mass()
        found = set()
        for rv in self.model.basic_RVs:
            for part in improper_parts(self.model, rv):
                is_cut = rv in self.model.free_RVs and Cut.of(self.model, rv)
                found.add(Improper(part.description, f"{part.units} ordered") if is_cut else part)
        return frozenset(found)

    def require_known_mass(self) -> None:
        _ = self._log_constant, self._factors

    def _improper_sources(self, variables: Sequence[TensorVariable]) -> list[str]:
        model = self.model
        return [rv.name for rv in sources(model, variables) if any(improper_parts(model, rv))]

    def _words(self, factor: TensorVariable) -> str:
        if factor in self.potentials:
            return f"the Potential {factor.name!r}"
        return f"the {self.model.rvs_to_transforms[factor].name!r} transform of {factor.name!r}"

    def remark(self) -> str:
        """Say which Potentials were taken to be part of the prior."""
        names = listing(v.name for v in self.potentials)
        return f", with {names} as part of the prior" if self.potentials else ""

    def mass(
        self, values: Callable[[], Draws], rng: np.random.Generator, target_se: float
    ) -> Estimate:
        """Return the integral of the prior as PyMC has it. ``values`` give the shapes."""
        mass, factors = Estimate(-self._log_constant), list(self._factors)
        for cut in self._cuts:
            others = sources(self.model, [factor for factor in factors if factor is not cut.rv])
            if cut.is_exchangeable:
                *rows, count = values()[cut.rv.name].shape
                mass /= Estimate(float(np.prod(rows) * special.gammaln(count + 1)))
            elif cut.only_orders and not cut.parents and cut.rv not in others:
                mass *= self._chance_of_order(cut, rng, target_se / np.sqrt(len(self._factors)))
                factors.remove(cut.rv)
        return mass * self._mean_of_factors(factors, rng, target_se) if factors else mass

    def _chance_of_order(self, cut: Cut, rng: np.random.Generator, target_se: float) -> Estimate:
        """Count the ordered vectors among all that can be made of each element's own draws."""
        forward, count = Forward(self.model, [cut.rv]), _BLOCK // 2
        while True:
            logs = []
            for _ in range(_REPLICATES):
                keys = cut.keys(self._drawn(forward, Source(rng, count))[cut.rv.name], {})
                rows = np.sort(keys.reshape(count, -1, keys.shape[-1]).transpose(1, 2, 0))
                logs.append(sum(map(_log_share_in_order, rows)))
            found = Estimate.mean(np.array(logs))
            is_last = 4 * _REPLICATES * keys.size > _MAX_VALUES
            if found.log > -np.inf and (found.error <= target_se or is_last):
                return found
            if is_last:
                raise self._too_little_mass([cut.rv])
            count *= 4

    def _drawn(self, forward: Forward, source: Source) -> Draws:
        """Draw the variables, with any that are exchangeable in their order."""
        cuts = {cut.rv: cut for cut in self._cuts if cut.is_exchangeable}

        def in_order(rv: TensorVariable, values: Array, draws: Draws) -> Array:
            if rv not in cuts:
                return values
            return np.take_along_axis(values, cuts[rv].keys(values, draws).argsort(), axis=-1)

        try:
            return forward.draw(source, in_order)
        except NotImplementedError:
            raise UndefinedBayesFactor(
                f"This needs draws from the prior of {listing(v.name for v in forward.variables)}, "
                "which PyMC cannot make. Give any CustomDist among them a random= function."
            ) from None

    def _weigher(
        self, variables: Sequence[TensorVariable], factors: Sequence[TensorVariable]
    ) -> Callable[[Source], tuple[Draws, Array]]:
        """Return a function that makes forward draws, and gives the log of the factors at them."""
        model = self.model
        forward = Forward(model, [*variables, *factors])
        cuts = [cut for cut in self._cuts if cut.rv in factors]
        totals = [factor.sum() for factor in factors if factor in self.potentials]
        given = forward.variables
        potentials = on_batches(given, [], totals)

        def weigh(source: Source) -> tuple[Draws, Array]:
            draws = self._drawn(forward, source)
            logs = sum(potentials(*(draws[v.name] for v in given)), np.zeros(source.count))
            logs += sum(log_of(cut.reaches(draws).astype(float)) for cut in cuts)
            return draws, np.where(np.isnan(logs), -np.inf, logs)

        return weigh

    def _mean_of_factors(
        self, factors: Sequence[TensorVariable], rng: np.random.Generator, target_se: float
    ) -> Estimate:
        weigh = self._weigher([], factors)
        sums, largest, count = np.full(2, -np.inf), -np.inf, 0
        while True:
            draws, logs = weigh(Source(rng, _BLOCK))
            with np.errstate(invalid="ignore"):
                sums = np.logaddexp(sums, log_sum(np.outer([1, 2], logs)))
                largest, count = max(largest, logs.max()), count + _BLOCK
                share = np.exp(largest - sums[0])
                variance = np.maximum(np.exp(sums[1] - 2 * sums[0]) - 1 / count, 0)
            # The largest weight stands for those that have yet to be drawn.
            error = float(np.sqrt(variance + (3 * share) ** 2))
            is_last = count >= _most_draws(draws)
            if share <= _MAX_SHARE and (error <= target_se or is_last):
                return Estimate(float(sums[0] - np.log(count)), error)
            if is_last:
                raise self._too_little_mass(factors)

    def _too_little_mass(self, factors: Sequence[TensorVariable]) -> UndefinedBayesFactor:
        return UndefinedBayesFactor(
            f"There is no evidence: under {' and '.join(map(self._words, factors))}, the prior's "
            "mass is infinite, or too small to find by drawing from it. Name a Potential that "
            "holds data in likelihood=, and build a tight constraint into the prior, as "
            "pm.Truncated, pm.Dirichlet and pm.ZeroSumNormal do."
        )

    def sampler(self, used: Collection[str], rng: np.random.Generator) -> Callable[[int], Draws]:
        """Return a function that makes so many draws of some variables, by rejection."""
        self.require_known_mass()
        model, variables = self.model, [self.model[name] for name in used]
        if flat := self._improper_sources(variables):
            raise UndefinedBayesFactor(
                f"The hypothesis has no prior probability, and so no Bayes factor: the prior on "
                f"{listing(flat)} is improper. Use fit.probability, or make it proper."
            )
        factors: list[TensorVariable] = []
        for _ in self._factors:  # A factor matters if a chain of others links it to the variables.
            reached = set(sources(model, [*variables, *factors]))
            factors = [f for f in self._factors if reached.intersection(sources(model, [f]))]
        weigh, given = self._weigher(variables, factors), sources(model, variables)
        evaluate = on_batches(given, [], variables)
        bound = weigh(Source(rng, 8 * _BLOCK))[1].max() if factors else 0.0

        def sample(count: int) -> Draws:
            parts, kept, tried = [], 0, 0
            while kept < count:
                draws, logs = weigh(Source(rng, _BLOCK if factors else min(_BLOCK, count - kept)))
                is_kept = logs > bound - rng.exponential(size=len(logs))
                values = evaluate(*(draws[v.name] for v in given))
                parts.append(
                    [np.broadcast_to(v, (len(logs), *v.shape[1:]))[is_kept] for v in values]
                )
                kept, tried = kept + int(is_kept.sum()), tried + len(logs)
                if factors and kept < count and tried >= 8 * _most_draws(draws):
                    raise self._too_little_mass(factors)
            return {name: np.concatenate(v)[:count] for name, *v in zip(used, *parts, strict=True)}

        return sample


def _most_draws(draws: Draws) -> int:
    return min(_MAX_VALUES // (1 + sum(values[0].size for values in draws.values())), _MAX_DRAWS)


def _log_share_in_order(elements: Array) -> float:
    """Take one draw from each sorted row in every way; return the log of the share that ascend."""
    count, log = elements.shape[1], 0.0
    shares = np.full(count, 1 / count)
    for lower, upper in pairwise(elements):
        shares = np.append(0.0, shares.cumsum())[np.searchsorted(lower, upper)] / count
        if not (total := shares.sum()):
            return -np.inf
        log, shares = log + np.log(total), shares / total
    return log
