"""The analysis of a model that has to be sampled: a family's, or one written by hand."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm

from bayesmodels.errors import InputError
from bayesmodels.inference.analysis import Analysis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.integrals import AIM, Integral, integrate
from bayesmodels.inference.sampled import SampledPosterior
from bayesmodels.inference.samplers import Samplers
from bayesmodels.inference.trees import draws_in, parameters_of
from bayesmodels.inputs.hypotheses import is_independence
from bayesmodels.inputs.options import choice
from bayesmodels.inputs.parameters import Parameters
from bayesmodels.inputs.regions import Interval, Region
from bayesmodels.models import handwritten
from bayesmodels.models.abilities import Decouples, IntegratesItself, Sampled, SamplesItself
from bayesmodels.models.factory import build
from bayesmodels.models.family import Family
from bayesmodels.models.posterior import Draws
from bayesmodels.models.provenance import digest
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.chains import Chains, Settings
from bayesmodels.sampling.density import LogDensity
from bayesmodels.sampling.diagnostics import convergence_problems
from bayesmodels.sampling.importance import Student
from bayesmodels.sampling.nuts import sample_with_pymc
from bayesmodels.sampling.tails import region_integral

GENERAL_METHODS = ("auto", "metropolis", "nuts")
_COUNTING_AIM, _MOST_COUNTED = 0.02, 25_000
_LARGE_DATA = 500_000
"""With this many numbers, running chains side by side outweighs compiling afresh for them."""


class SampledAnalysis(Analysis):
    """Everything is computed when it is first asked for, from seeds that the settings fix."""

    family: Family | None = None

    def __init__(self, model: pm.Model, method: str, settings: Settings) -> None:
        self.model, self.method, self.settings = model, method, settings
        self._restricted: dict[str, SampledAnalysis] = {}
        self._prior_draws: Draws = {}

    @cached_property
    def samplers(self) -> Samplers:
        return Samplers(LogDensity(self.model), bool(self.family and self.family.has_walls))

    def _special(self) -> Sampled | None:
        """Sample by anything other than the general samplers, if this model calls for it."""
        return None

    @cached_property
    def _run(self) -> Sampled | Chains:
        if special := self._special():
            return special
        return self.samplers.run(
            choice(self.method, "For this model, method", GENERAL_METHODS), self.settings
        )

    @cached_property
    def chains(self) -> Chains:
        """The draws, unconstrained."""
        if isinstance(run := self._run, Chains):
            return run
        given = given_chains(self.samplers.density, run.draws, self.settings.chains, 0)
        return replace(given, method=run.method, problems=run.problems)

    @cached_property
    def sampled(self) -> Sampled:
        """The draws of the model's variables."""
        if isinstance(run := self._run, Sampled):
            return run
        draws = self.samplers.density.constrain(run.points.reshape(-1, run.points.shape[2]))
        return Sampled(run.method, draws, run.problems, run.stats)

    @cached_property
    def posterior(self) -> SampledPosterior:
        draws, problems = self.sampled.draws, tuple(self.sampled.problems)
        parameters = self.family.parameters if self.family else parameters_of(self.model, draws)
        has_atoms, settings = bool(self.model.discrete_value_vars), self.settings
        return SampledPosterior(
            parameters, draws, settings.chains, problems, has_atoms, self.family, settings.seed
        )

    def _by_pymc(self) -> Sampled:
        idata, problems = sample_with_pymc(self.model, self.settings)
        stats = {str(k): v.values for k, v in idata.sample_stats.data_vars.items() if v.ndim == 2}
        return Sampled("nuts", draws_in(idata), problems, stats)

    @cached_property
    def _integral(self) -> Integral:
        density = self.samplers.density
        if not density.size:
            return Integral(Estimate(density.once(density.start)), "exact")
        method = self.method if self.method in GENERAL_METHODS else "auto"
        return integrate(self.samplers, self.chains, method, self.settings)

    def _settings_for(self, purpose: int) -> Settings:
        """Give a related model the usual number of draws, and a seed that follows from this one."""
        return Settings(seed=self.settings.branch(purpose).seed)

    def known(self) -> tuple[Sampled, Evidence | None, Integral | None]:
        """Return what has been computed so far."""
        return self.sampled, vars(self).get("evidence"), vars(self).get("_integral")

    def adopt(self, sampled: Sampled, evidence: Evidence | None, integral: Integral | None) -> None:
        """Take what `known` returned, in place of computing it again."""
        parts = {"_run": sampled, "evidence": evidence, "_integral": integral}
        vars(self).update({name: part for name, part in parts.items() if part is not None})

    def restrict(self, equalities: Region) -> Analysis:
        offset, basis, _ = equalities.solve()
        key = digest(offset, basis)
        if key not in self._restricted:
            self._restricted[key] = self._smaller(equalities, self._settings_for(int(key[:15], 16)))
        return self._restricted[key]

    @abstractmethod
    def _smaller(self, equalities: Region, settings: Settings) -> "SampledAnalysis": ...

    def probability(self, inequalities: Region) -> Estimate:
        """Count draws if that is accurate enough, and otherwise integrate over the region."""
        counted = self.posterior.probability(inequalities)
        if not counted.side and counted.error <= _COUNTING_AIM:
            return counted
        density, parameters = self.samplers.density, self.posterior.parameters
        normals = np.vstack([inequalities.rows, -inequalities.rows])
        needs = np.append(inequalities.lower, -inequalities.upper)
        normals, needs = normals[np.isfinite(needs)], needs[np.isfinite(needs)]

        def margins(points: np.ndarray) -> np.ndarray:
            values = parameters.flatten(density.constrain(points))[:, inequalities.involved]
            return values @ normals[:, inequalities.involved].T - needs

        points = self.chains.points.reshape(-1, density.size)
        if len(points) < 5 * density.size:
            return counted
        bulk = Student.matching(points, np.full(len(points), 1 / len(points)))
        rng = self.settings.rng(int(digest(normals, needs)[:15], 16))
        if (mass := region_integral(density, margins, bulk, rng, AIM / 2)) is None:
            return counted
        found = mass / self._integral.value
        # A search from one point can miss a part of the region that the chains did visit.
        is_contradicted = not counted.side and counted.log - found.log > 4 * np.hypot(
            counted.error, found.error
        )
        is_better = counted.side or found.error < counted.error
        return found if is_better and not is_contradicted and found.log < 0 else counted

    def _prior_sample(self, position: int) -> np.ndarray:
        narrow = self.parameters.holding(position)
        (name,) = narrow.variables
        if name not in self._prior_draws:
            blocks = handwritten.prior_draws(self.model, [name], self.settings.rng(6))
            self._prior_draws[name] = narrow.flatten(next(blocks))
        return self._prior_draws[name][:, narrow.position(self.parameters.labels[position])]

    def _simulated_masses(self, position: int, edges: np.ndarray) -> np.ndarray:
        values = self._prior_sample(position)
        return np.histogram(values, edges)[0] / len(values)


class FamilyAnalysis(SampledAnalysis):
    """The analysis of a factory's model."""

    family: Family

    def __init__(self, model: pm.Model, family: Family, method: str, settings: Settings) -> None:
        super().__init__(model, method, settings)
        self.family = family

    @classmethod
    def of(cls, family: Family, settings: Settings) -> "FamilyAnalysis":
        return cls(build(family), family, "auto", settings)

    def _special(self) -> Sampled | None:
        family = self.family
        if isinstance(family, SamplesItself) and (
            own := family.own_draws(self.model, self.method, self.settings)
        ):
            return own
        is_discrete = self.model.discrete_value_vars and self.method in ("auto", "nuts")
        return self._by_pymc() if is_discrete else None

    def _own_integral(self) -> Integral | None:
        if not isinstance(self.family, IntegratesItself):
            return None
        found = self.family.estimate_evidence(
            self.model, lambda: self.sampled.draws, self.settings.rng(11)
        )
        problems = self.sampled.problems if "sampled" in vars(self) else ()
        return found and Integral(*found, tuple(problems))

    @cached_property
    def _truncated_prior(self) -> "FamilyAnalysis | None":
        """The model without its data, if its walls cut off part of a prior of finite mass."""
        prior = self.family.truncated_prior()
        settings = self._settings_for(5)
        return None if prior is None else FamilyAnalysis.of(prior, settings)

    @cached_property
    def evidence(self) -> Evidence:
        found, family = self._own_integral() or self._integral, self.family
        if self._truncated_prior:
            mass = self._truncated_prior._integral
            found = Integral(found.value / mass.value, found.method, found.problems + mass.problems)
        value = found.value
        return Evidence(
            value.log,
            value.error,
            found.method,
            family.observations,
            family.improper,
            found.problems,
        )

    def named(self, hypothesis: str) -> Evidence | None:
        if not (isinstance(self.family, Decouples) and is_independence(hypothesis)):
            return None
        if "independence" not in self._restricted:
            settings = self._settings_for(13)
            self._restricted["independence"] = FamilyAnalysis.of(
                self.family.independent(), settings
            )
        return self._restricted["independence"].evidence

    def _smaller(self, equalities: Region, settings: Settings) -> SampledAnalysis:
        return FamilyAnalysis.of(self.family.restrict(equalities), settings)

    def probability(self, inequalities: Region) -> Estimate:
        """Prefer more draws by a sampler of the family, which has nothing more to compile."""
        counted, settings = self.posterior.probability(inequalities), self.settings
        needed = 1.2 * settings.draws * (counted.error / _COUNTING_AIM) ** 2
        is_countable = (
            not counted.side and counted.error > _COUNTING_AIM and needed <= _MOST_COUNTED
        )
        if is_countable and isinstance(self.family, SamplesItself):
            longer = replace(settings.branch(18), draws=int(needed))
            more = FamilyAnalysis.of(self.family, longer).posterior
            if not more.problems:
                return more.probability(inequalities)
        return counted if self.family.has_twin_modes else super().probability(inequalities)

    def prior_probability(self, inequalities: Region) -> Estimate:
        if not self._truncated_prior:
            return self.family.prior_probability(inequalities)
        prior = self._truncated_prior
        return prior.probability(
            inequalities.relabelled(self.parameters.labels, prior.parameters.labels)
        )

    def prior_masses(self, position: int, edges: np.ndarray) -> np.ndarray:
        span = Region(np.eye(1, len(self.parameters), position), (Interval(edges[0], edges[-1]),))
        if not self.prior_probability(span).error:
            return super().prior_masses(position, edges)
        return self._simulated_masses(position, edges)

    def _prior_sample(self, position: int) -> np.ndarray:
        if not (prior := self._truncated_prior):
            return super()._prior_sample(position)
        column = prior.parameters.position(self.parameters.labels[position])
        return prior.parameters.flatten(prior.sampled.draws)[:, column]

    @property
    def parameters(self) -> Parameters:
        return self.family.parameters


class HandwrittenAnalysis(SampledAnalysis):
    """The analysis of any other PyMC model, as it stands when the analysis is made."""

    def _special(self) -> Sampled | None:
        if self.method != "nuts":
            return None
        is_for_pymc = (
            self.model.discrete_value_vars or self.samplers.density.data_size > _LARGE_DATA
        )
        return self._by_pymc() if is_for_pymc else None

    def _require_normalised(self) -> None:
        density = self.samplers.density
        start = density.constrain(density.start[None]) if density.size else {}
        handwritten.require_normalised(
            self.model, {name: draws[0] for name, draws in start.items()}
        )

    @cached_property
    def evidence(self) -> Evidence:
        self._require_normalised()
        found, model = self._integral, self.model
        provenance = handwritten.observations(model), handwritten.improper_priors(model)
        return Evidence(
            found.value.log, found.value.error, found.method, *provenance, found.problems
        )

    def _smaller(self, equalities: Region, settings: Settings) -> SampledAnalysis:
        self._require_normalised()
        smaller = handwritten.restricted_model(self.model, self.parameters, equalities)
        return HandwrittenAnalysis(smaller, self.method, settings)

    def prior_probability(self, inequalities: Region) -> Estimate:
        self._require_normalised()
        rng = self.settings.rng(6)
        return handwritten.prior_probability(self.model, self.parameters, inequalities, rng)

    def prior_masses(self, position: int, edges: np.ndarray) -> np.ndarray:
        self._require_normalised()
        return self._simulated_masses(position, edges)


def given_chains(density: LogDensity, draws: Draws, chains: int, divergences: int) -> Chains:
    """Turn draws of the free variables, which lie chain after chain, into checked chains."""
    try:
        points = density.unconstrain(draws).reshape(chains, -1, density.size)
    except (KeyError, ValueError, TypeError):
        names = ", ".join(rv.name for rv in density.model.free_RVs)
        raise InputError(
            f"idata must hold posterior draws of this model's free variables ({names}), "
            "in their shapes."
        ) from None
    return Chains("given", points, convergence_problems(points, divergences))
