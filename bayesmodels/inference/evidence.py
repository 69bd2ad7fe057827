"""The evidence record, and the only way to take the ratio of two."""

from dataclasses import dataclass, field, replace

from bayesmodels.errors import UndefinedBayesFactor
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.spec.provenance import Differences, Improper, Observations, require_same_improper


@dataclass(frozen=True)
class Evidence:
    """The marginal likelihood of a model: the probability that it gives the data.

    Attributes
    ----------
    log : float
        Its natural log, with all constants of the likelihood.
    error : float
        The standard error of ``log``; 0 for an exact value.
    method : str
        How it was computed.
    problems : tuple of str
        Failed checks of the sampler behind it, and any conflict of the prior with the data.

    Examples
    --------
    >>> bm.evidence(bm.proportion(26, 100))
    log evidence −4.6151 (exact)
    """

    log: float
    error: float
    method: str
    observations: Observations = field(repr=False)
    improper: frozenset[Improper] = field(repr=False)
    problems: tuple[str, ...] = ()
    differences: Differences | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        error = f" ± {self.error:.2g}" if self.error else ""
        lines = [f"log evidence {self.log:.4f}{error} ({self.method})".replace(" -", " −")]
        if self.improper:
            priors = "; ".join(sorted({prior.description for prior in self.improper})[:5])
            lines.append(f"It compares only with models that share its improper priors: {priors}.")
        return "\n".join([*lines, *(f"Warning: {problem}." for problem in self.problems)])

    def over(self, other: "Evidence", names: tuple[str, str]) -> Estimate:
        """Return the ratio to another evidence, unless that Bayes factor does not exist."""
        if self is other:
            return Estimate(0.0)
        ratio = Estimate(self.log, self.error) / Estimate(other.log, other.error)
        if self.differences and other.differences and self.differences == other.differences:
            return ratio * Estimate(other.differences.log_jacobian - self.differences.log_jacobian)
        if difference := self.observations.difference(other.observations):
            raise UndefinedBayesFactor(
                f"There is no Bayes factor between {names[0]} and {names[1]}, which are not about "
                f"the same observations: {difference}. Fit both to the same rows and response."
            )
        require_same_improper(self.improper, other.improper, names)
        return ratio


def with_problems(evidence: Evidence, problems: tuple[str, ...]) -> Evidence:
    """Add what is wrong with the model itself, for a user who sees only its evidence."""
    if not problems:
        return evidence
    return replace(evidence, problems=tuple(dict.fromkeys(evidence.problems + problems)))
