"""An ANOVA in a printout's lines, and in a reader's words."""

from dataclasses import replace

from bayesmodels.inputs.variables import as_array
from bayesmodels.models.anova.design import EffectCoding
from bayesmodels.models.anova.scales import Names, named, scale_of, usual
from bayesmodels.models.linear import wording
from bayesmodels.models.mixed.model import MixedModel
from bayesmodels.priors import TermScales
from bayesmodels.spec.story import Name, PriorScale, Story, joined, rounded

_KINDS = {
    (False, False): "",
    (False, True): "",
    (True, False): "repeated-measures ",
    (True, True): "mixed-design ",
}
_SUBJECTS = {"fixed": "fixed effects", "covariates": "covariates", "random": "random effects"}
# A covariate with no more distinct values than this may have been meant as a factor.
_FEW_VALUES = 12


def _sides(model: MixedModel, coding: EffectCoding) -> tuple[list[str], list[str]]:
    """List the variables that vary within the first grouping factor's levels, and the others."""
    used = {name for term in model.design_terms for name in term.factors}
    within: list[str] = []
    between: list[str] = []
    for variable, values in coding.values.items():
        if variable.name in used:
            groupings = model.random.groupings
            is_within = groupings and groupings[0].by_level(as_array(values)) is None
            (within if is_within else between).append(wording.variable_words(variable))
    return within, between


def _kind(model: MixedModel, coding: EffectCoding) -> str:
    within, between = _sides(model, coding)
    name = "ANCOVA" if any(map(coding.has_covariate, model.design_terms)) else "ANOVA"
    return _KINDS[bool(within), bool(between)] + name


def describe(model: MixedModel, coding: EffectCoding) -> dict[str, str]:
    """Give the lines of a printout."""
    design, terms = model.design, model.design_terms
    lines = {
        "Model": f"{_kind(model, coding)}, {design.formula(terms)}",
        "Data": model.describe_rows(),
    }
    if model.random.terms:
        sides = zip(("within", "between"), _sides(model, coding), strict=True)
        name = model.random.groupings[0].name
        parts = [f"{side} {name}: {', '.join(names)}" for side, names in sides if names]
        lines["Groups"] = "; ".join([model.random.describe_groups(), *parts])
    used = {name for term in terms for name in term.factors}
    if numbers := [variable for variable in coding.centres if variable.name in used]:
        names = joined(variable.name for variable in numbers)
        lines["Covariates"] = f"{names}: a numeric column is a covariate, and is centred"
        plain = [v for v in numbers if v.code is None]
        if few := [v for v in plain if len(set(as_array(coding.values[v])[:999])) <= _FEW_VALUES]:
            lines["Covariates"] += f"; C({few[0].text}) makes it a factor"
    if used - {variable.name for variable in numbers}:
        lines["Effects"] = "[S.level] is a deviation from the grand mean; a factor's sum to 0"
    lines["Prior"] = f"{model.label}; flat grand mean; 1/σ² on σ²"
    return lines


def story(model: MixedModel, prior: TermScales, coding: EffectCoding) -> Story:
    """Tell the model, with the scales as the papers that use them give them."""
    by_kind = coding.by_kind(model.design_terms, model.random.labels)
    sentences = [*_prior_words(prior, by_kind), "The grand mean had a flat prior."]
    # `scale_prior` multiplies the scales of all the fixed terms, which can be told if they are one.
    widened = {
        PriorScale(f"scale of the prior on the {_SUBJECTS[kind]}", scale_of(prior, kind, name))
        for kind in ("fixed", "covariates")
        for name in by_kind[kind]
    }
    kind = _kind(model, coding)
    told = wording.linear_story(
        f"{'an' if kind[0] == 'A' else 'a'} {kind}",
        model.design,
        model.design_terms,
        " ".join([*sentences, wording.JEFFREYS_VARIANCE]),
        prior_scale=widened.pop() if len(widened) == 1 else None,
    )
    names = {label: _effect_name(name) for label, name in told.names.items()}
    has_factors = any(not coding.has_covariate(term) for term in model.design_terms)
    footnote = (
        "A level's effect is its deviation from the grand mean, and a factor's effects sum to 0."
    )
    told = replace(told, names=names, footnote=footnote if has_factors else "")
    return replace(model.random.told_in(told, model.squares.rows), effects=told.effects)


def _prior_words(prior: TermScales, by_kind: Names) -> list[str]:
    shared, own = [], []
    for kind, names in by_kind.items():
        given = named(prior, kind)
        if set(names) - given.keys():
            shared.append(f"{rounded(usual(prior, kind))} for {_SUBJECTS[kind]}")
        for name in (name for name in names if name in given):
            subject = _random_words(name) if kind == "random" else name
            own.append(f"{rounded(given[name])} for {subject}")
    scales = ", but ".join(joined(each) for each in (shared, own) if each)
    start = "The standardised effects had the Cauchy priors of Rouder et al. (2012)"
    return [f"{start}, with scale {scales}."] if scales else []


def _random_words(label: str) -> str:
    slope, _, group = label.rpartition("|")
    return f"the {f'slopes of {slope}' if slope else 'intercepts'} by {group}"


def _effect_name(name: Name | str) -> Name | str:
    if name == Name("intercept"):
        return Name("grand mean")
    if isinstance(name, Name) and name.measure == "coefficient":
        return Name("effect", name.subject.replace(" (S.", " ("))
    return name
