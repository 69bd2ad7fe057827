"""A model that has met its data: what a fit and a Bayes factor are computed from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesmodels.hypotheses.claims import Hypothesis
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.parsing import plain_region, read_hypothesis
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inference.evidence import Evidence
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.spec.base import ExactSpec, ModelSpec
from bayesmodels.spec.posterior import ExactPosterior, Posterior
from bayesmodels.spec.provenance import Observations

_SHARED_DATA = Observations(count=0, is_discrete=False, in_order="")
"""Stands for the observations that all the submodels of one model have."""


class Analysis(ABC):
    """A posterior with its evidence, and the smaller models that hypotheses name."""

    spec: ModelSpec

    @property
    @abstractmethod
    def posterior(self) -> Posterior: ...

    @property
    @abstractmethod
    def evidence(self) -> Evidence: ...

    @abstractmethod
    def restrict(self, equalities: Region) -> "Analysis":
        """Return the analysis of the smaller model."""

    @abstractmethod
    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """Return a region's prior probability, or raise `UndefinedBayesFactor`."""

    @property
    def parameters(self) -> Parameters:
        return self.spec.parameters

    @property
    def problems(self) -> tuple[str, ...]:
        """The failed checks that bear on its probabilities."""
        return self.posterior.problems

    @property
    def posterior_for_tests(self) -> Posterior:
        """The posterior that goes with `prior_probability`."""
        return self.posterior

    def probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        """Return a region's posterior probability, to the relative accuracy that a ratio needs."""
        return self.posterior_for_tests.probability(inequalities, rng)

    def prior_distribution(self, rows: np.ndarray) -> Posterior:
        """Return a prior that is right for these linear functions, if they have a proper one."""
        return self.spec.prior_distribution(rows)

    def updates(
        self, hypothesis: Hypothesis, rng: np.random.Generator
    ) -> tuple[Estimate, Estimate] | None:
        """Return posterior over prior probability for a hypothesis, and for its complement.

        Only a mixture of models has these, since in it an equality has a probability.
        """
        return None

    def read(self, hypothesis: str) -> Hypothesis:
        """Read a hypothesis about this model's parameters and marginal means."""
        return read_hypothesis(hypothesis, self.parameters, self.spec.marginal_mean)

    def region(self, hypothesis: str) -> Region:
        """Read a hypothesis that must be one linear region."""
        return plain_region(self.read(hypothesis), hypothesis)

    def named(self, hypothesis: str) -> "Evidence | None":
        """Return the evidence of a hypothesis that the family knows by name, if this is one."""
        return None


@dataclass(frozen=True, eq=False)
class ExactAnalysis(Analysis):
    """The analysis of a family that needs no sampler."""

    spec: ExactSpec

    @property
    def posterior(self) -> ExactPosterior:
        return self.spec.posterior

    @property
    def posterior_for_tests(self) -> ExactPosterior:
        return self.spec.posterior_for_tests

    @cached_property
    def evidence(self) -> Evidence:
        spec = self.spec
        return Evidence(spec.log_evidence, 0.0, "exact", spec.observations, spec.improper)

    @property
    def evidence_among_submodels(self) -> Evidence:
        """The evidence with no fingerprint of the data, which takes longer than a small test."""
        return Evidence(self.spec.log_evidence, 0.0, "exact", _SHARED_DATA, self.spec.improper)

    def restrict(self, equalities: Region) -> Analysis:
        return ExactAnalysis(self.spec.restrict(equalities))

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        return self.spec.prior_probability(inequalities, rng)

    def named(self, hypothesis: str) -> Evidence | None:
        if (named := self.spec.named(hypothesis)) and named.log_evidence:
            return replace(self.evidence, log=named.log_evidence())
        return None

    def read(self, hypothesis: str) -> Hypothesis:
        return super().read(hypothesis).with_regions(self.spec.restate)
