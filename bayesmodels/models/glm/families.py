"""The families of `glm`, by the names that users give them."""

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import choice, listing
from bayesmodels.models.glm import continuous, counts, ordinal, zeros
from bayesmodels.models.glm.likelihoods import Likelihood

LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind
    for kind in (
        continuous.Normal,
        continuous.Student,
        continuous.Gamma,
        continuous.Beta,
        ordinal.Ordinal,
        counts.Binomial,
        counts.Poisson,
        counts.NegativeBinomial,
        zeros.ZeroInflatedPoisson,
        zeros.ZeroInflatedNegativeBinomial,
        zeros.HurdlePoisson,
        zeros.HurdleNegativeBinomial,
    )
}
_SYNONYMS = {
    "gaussian": "normal",
    "bernoulli": "binomial",
    "t": "student",
    "student_t": "student",
    "cumulative": "ordinal",
}
"""What R, brms and Bambi call them."""
_QUASI = {
    "quasipoisson": "For overdispersed counts, use family='negative_binomial'.",
    "quasibinomial": (
        "For successes that vary more than binomial ones, give each row an intercept: add a column "
        "with data.assign(row=range(len(data))), and fit 'y ~ x + (1 | row)' with "
        "family='binomial'. For shares that have no trials, use family='beta'."
    ),
}
"""R's families that have only a mean and a variance, and what to use for each."""


def read_likelihood(family: str, link: str | None, **options: object) -> Likelihood:
    """Return the likelihood that a user's names stand for. An option of None keeps its default."""
    name = str(family).lower().replace("-", "_").replace(" ", "_")
    name = name.replace("negativebinomial", "negative_binomial")
    name = name.replace("negbinomial", "negative_binomial")
    if advice := _QUASI.get(name.replace("_", "")):
        raise InputError(f"The {family} family has no likelihood, and so no posterior. {advice}")
    kind = LIKELIHOODS[choice(_SYNONYMS.get(name, name), "family", list(LIKELIHOODS))]
    links = {allowed.name: allowed for allowed in kind.links}
    if link is not None and str(link).lower() not in links:
        raise InputError(f"The {name} family takes the links {listing(links)}, not {link!r}.")
    likelihood = kind(kind.links[0] if link is None else links[link.lower()])
    return likelihood.with_options(**{k: v for k, v in options.items() if v is not None})
