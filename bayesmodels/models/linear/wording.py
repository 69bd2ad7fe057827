"""A formula, its coefficients and their prior in a reader's words, for a family's `Story`."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from bayesmodels.inputs.formulas import Design
from bayesmodels.inputs.terms import Term
from bayesmodels.inputs.variables import Variable
from bayesmodels.models.linear.priors import CoefficientPrior, NormalPrior, ZellnerPrior
from bayesmodels.numerics.g_mixtures import FixedG, HyperGDensity, InverseGammaG
from bayesmodels.spec.story import (
    Name,
    PriorScale,
    Story,
    counted,
    dropped_words,
    joined,
    numbers_words,
    rounded,
    superscript,
)

JEFFREYS_VARIANCE = "The error variance had Jeffreys' prior."
_BENEATH_INTERACTIONS = (
    "A coefficient beneath an interaction holds where the other predictors in it are coded as zero."
)
_MADE_FACTOR = re.compile(r"(?:C|(?:as\.)?factor|relevel)\((?:factor\()?(`[^`]+`|[^,()]+).*\)")


def linear_story(
    kind: str,
    design: Design,
    terms: Sequence[Term],
    prior: str,
    *,
    prior_scale: PriorScale | None = None,
    ratio: str = "",
) -> Story:
    """Tell a model whose ``beta`` has the columns of some terms of a design.

    ``kind`` is such as "a logistic regression", and ``ratio`` such as "odds ratio". A family adds
    whatever else it has with `dataclasses.replace`.
    """
    names = coefficient_names(design, terms, ratio)
    has_interactions = any(term.contains(other) for term in terms for other in terms)
    if known := joined(known_terms(design)):
        prior = f"The model had {known}. {prior}"
    return Story(
        model=f"{kind} of {formula_words(design, terms)}",
        data=counted(len(design.response), "observation") + dropped_words(design.dropped),
        prior=prior,
        names={f"beta[{column}]": name for column, name in names.items()}
        | {"sigma": Name("residual SD")},
        terms=term_names(design, terms),
        effects=[f"beta[{design.columns[j]}]" for term in terms for j in term.columns],
        nuisance=("g",),
        prior_scale=prior_scale,
        footnote=_BENEATH_INTERACTIONS if has_interactions else "",
    )


def known_terms(design: Design) -> list[str]:
    """Name what enters the mean with no coefficient, as in "years as the exposure"."""
    found = [f"{variable_words(offset)} as an offset" for offset in design.parsed.offsets]
    kinds = ["offset"] if design.has_offset_argument else []
    # An exposure of zeros and ones only says which rows were observed.
    if "exposure" in design.extras and not np.isin(design.extras["exposure"], (0, 1)).all():
        kinds.append("exposure")
    names = design.extra_columns
    return found + [f"{names[k]} as the {k}" if k in names else f"an {k}" for k in kinds]


def variable_words(variable: Variable) -> str:
    """Write a variable as its user would say it: ``C(race)`` is race, and ``I(x**2)`` is x²."""
    if variable.code is None:
        return variable.name
    if factor := _MADE_FACTOR.fullmatch(variable.name):
        return factor[1].strip("`")
    text = re.sub(r"^I\((.*)\)$", r"\1", variable.name).replace("np.", "").replace("`", "")
    text = re.sub(r"\s*(?:\*\*|\^)\s*(\d+)(?![\d.])", lambda power: superscript(power[1]), text)
    return re.sub(r"\s*\*\s*", " × ", text.replace("**", "^"))


def term_names(design: Design, terms: Iterable[Term]) -> dict[str, str]:
    """Give each term the name that a reader knows it by, such as "dose × supp"."""
    return {term.name: " × ".join(map(variable_words, _product(design, term))) for term in terms}


def formula_words(design: Design, terms: Sequence[Term]) -> str:
    """Write "len on supp, dose and their interaction"."""
    names = list(term_names(design, terms).values())
    if len(terms) == 3 and all(terms[2].contains(term) for term in terms[:2]):
        names[2] = "their interaction"
    predictors = joined(names) or ("an intercept alone" if design.has_intercept else "nothing")
    return f"{response_words(design)} on {predictors}"


def response_words(design: Design) -> str:
    """Name the left side of a formula."""
    return variable_words(design.parsed.left[0])


def coefficient_names(design: Design, terms: Sequence[Term], ratio: str = "") -> dict[str, Name]:
    """Name the intercept and each column of some terms, such as "race (2 vs 1)"."""
    names = {design.columns[0]: Name("intercept")} if design.has_intercept else {}
    levels = design.levels
    for term in terms:
        product = _product(design, term)
        pattern = re.compile(":".join(rf"{re.escape(v.name)}(?:\[(.*)\])?" for v in product), re.S)
        columns = [design.columns[j] for j in term.columns]
        matches = [pattern.fullmatch(column) for column in columns]
        by_variable = zip(*(match.groups() for match in matches if match), strict=True)
        baselines = [
            _baseline(design, variable, set(codes), levels.get(variable.name, ()))
            for variable, codes in zip(product, by_variable, strict=False)
        ]
        for column, match in zip(columns, matches, strict=True):
            if match is None:
                names[column] = Name("coefficient", column, ratio)
                continue
            parts = list(zip(product, match.groups(), baselines, strict=True))
            # Without an intercept, the exponential of a level's own coefficient is no ratio.
            is_cell = not design.has_intercept and all(
                code in map(str, levels.get(variable.name, ())) for variable, code, _ in parts
            )
            subject = " × ".join(_column_words(*part) for part in parts)
            names[column] = Name("coefficient", subject, "" if is_cell else ratio)
    return names


def _product(design: Design, term: Term) -> Sequence[Variable]:
    return next(p for p in design.coding.products if {v.name for v in p} == term.factors)


def _baseline(
    design: Design, variable: Variable, codes: set[str | None], levels: Sequence[object]
) -> str:
    """Find the level that treatment contrasts leave without a column."""
    without = [str(level) for level in levels if f"T.{level}" not in codes]
    if len(without) > 1:  # Empty cells may have cost other levels their columns too.
        every = "\n".join(design.coding.all_names)
        without = [level for level in without if f"{variable.name}[T.{level}]" not in every]
    return without[0] if len(without) == 1 else ""


def _column_words(variable: Variable, code: str | None, baseline: str) -> str:
    name = variable_words(variable)
    if code is None:
        return name
    if baseline and code.startswith("T."):
        return f"{name} ({code[2:]} vs {baseline})"
    if code.startswith("S.") and "sum" in variable.name.casefold():
        return f"{name} ({code[2:]} vs the mean)"
    return f"{name} ({code})"


def coefficient_prior_words(prior: CoefficientPrior, rows: float) -> str:
    """Describe a prior on coefficients in a sentence. ``rows`` is the n of a g-prior."""
    if isinstance(prior, NormalPrior):
        return _normal_words(prior)
    if prior.flat >= len(prior.mean):
        return "The coefficients had flat priors."
    subject = "The slopes" if prior.flat else "The coefficients"
    level = "intercept" if prior.level is None else "overall level"
    rest = f", and the {level} a flat prior" if prior.flat else ""
    centre = f", centred on {numbers_words(prior.mean[prior.flat :])}" if prior.mean.any() else ""
    return f"{subject} had {_zellner_words(prior, rows)}{centre}{rest}."


def _zellner_words(prior: ZellnerPrior, rows: float) -> str:
    match prior.mixing:
        case FixedG(g):
            return f"Zellner's g-prior with g = {rounded(g)}"
        case InverseGammaG(rate, shape):
            scale = rounded(np.sqrt(rate / shape / rows))
            if shape == 0.5:
                return f"a Zellner–Siow (Cauchy) prior with scale {scale}"
            return f"a Zellner–Siow prior with scale {scale} and {2 * shape:g} degrees of freedom"
        case HyperGDensity(a):
            return f"a hyper-g prior with a = {rounded(a)}"
    return "the non-informative g-prior of Marin and Robert"


def _normal_words(prior: NormalPrior) -> str:
    sds = numbers_words(np.linalg.norm(prior.cov_factor, axis=1))
    text = f"The coefficients had normal priors with mean {numbers_words(prior.mean)} and SD {sds}"
    if prior.shape is None:
        return f"{text}."
    return (
        f"{text}, in units of the residual SD. The error variance had an inverse gamma prior with "
        f"shape {rounded(prior.shape)} and rate {rounded(prior.rate)}."
    )


def coefficient_prior_scale(prior: CoefficientPrior, rows: float) -> PriorScale | None:
    """Return what widening a prior on coefficients changes, if that is one number."""
    if isinstance(prior, NormalPrior):
        sds = np.linalg.norm(prior.cov_factor, axis=1)
        is_shared = len(sds) and np.allclose(sds, sds[0], atol=0)
        return PriorScale("SD of the normal prior", sds[0]) if is_shared else None
    match prior.mixing:
        case FixedG(g):
            return PriorScale("g of the g-prior", g, power=2)
        case InverseGammaG(rate, shape):
            return PriorScale("scale of the Zellner–Siow prior", np.sqrt(rate / shape / rows))
        case HyperGDensity(a):
            return PriorScale("a − 2 of the hyper-g prior", a - 2, power=-1)
    return None
