"""What is saved of a fit and of a selection, and how each is put together again."""

import re
import warnings
from dataclasses import replace
from typing import Any

import pandas as pd
import pymc as pm
from xarray import Dataset, DataTree

from bayesmodels.errors import DataWarning, InputError, warn
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.fitting import Fitted, Outcome, fit_model
from bayesmodels.inference.refinement import Refined
from bayesmodels.inference.replay import replay
from bayesmodels.inference.selection import Average, Selected, open_search
from bayesmodels.inference.stored import stored_fit
from bayesmodels.inference.trees import build_tree, draws_in
from bayesmodels.inputs.safety import untrusted
from bayesmodels.models.abilities import Sampled
from bayesmodels.models.family import Family
from bayesmodels.models.recipes import Recipe
from bayesmodels.storage import files
from bayesmodels.storage.codec import Codec


def save_fit(path: files.FilePath, fitted: Fitted, idata: DataTree) -> None:
    """Save the draws, the evidence and, if that needs no code, what makes the model again."""
    try:
        evidence: Evidence | str = fitted.analysis.evidence
    except InputError as refusal:
        evidence = str(refusal)
    outcome = fitted.outcome
    contents = {
        "kind": "fit",
        "method": (outcome.method, fitted.method),
        "settings": outcome.settings,
        "description": fitted.description,
        "variables": list(fitted.posterior.parameters.variables),
        "problems": fitted.posterior.problems,
        "evidence": evidence,
        "integral": outcome.integral,
    }
    if fitted.recipe and fitted.family:
        try:
            contents["recipe"] = _storable(fitted.recipe, fitted.family)
        except InputError as obstacle:
            message = f"Only the draws and the evidence are saved, and not the model: {obstacle}"
            warn(message)
        if "recipe" in contents and isinstance(fitted.analysis, Average):
            contents["search"] = _search(fitted.analysis.selected)
    # The model, if it comes back, brings its own design matrix.
    left_out = ("constant_data",) if "recipe" in contents else ()
    groups = {
        name: node.to_dataset() for name, node in idata.children.items() if name not in left_out
    }
    files.write(path, groups, contents)


def save_selection(path: files.FilePath, selected: Selected) -> None:
    """Save the results of a search, and what makes its model again."""
    assert selected.recipe is not None
    try:
        recipe = _storable(selected.recipe, selected.family)
    except InputError as obstacle:
        raise InputError(f"The selection cannot be saved: {obstacle}") from None
    tables = {"inclusion": Dataset.from_dataframe(selected.inclusion().select_dtypes(float))}
    files.write(path, tables, {"kind": "selection", "recipe": recipe, "search": _search(selected)})


def load(path: files.FilePath) -> Fitted | Selected:
    """Read a saved result."""
    groups, contents = files.read(path)
    model = _replayed(contents["recipe"]) if "recipe" in contents else None
    if contents["kind"] == "selection":
        return _selected(model, contents["search"])
    idata, (asked, used), settings = (
        DataTree.from_dict(groups),
        contents["method"],
        contents["settings"],
    )
    stats = {str(k): v.values for k, v in groups.get("sample_stats", Dataset()).data_vars.items()}
    sampled = Sampled(used, draws_in(idata), list(contents["problems"]), stats)
    if model is None:
        variables, description = contents["variables"], contents["description"]
        return stored_fit(idata, sampled, variables, contents["evidence"], settings, description)
    if "search" in contents:
        fitted = _selected(model, contents["search"]).average(settings, sampled)
    else:
        evidence = contents["evidence"] if isinstance(contents["evidence"], Evidence) else None
        fitted = fit_model(
            model,
            asked,
            settings,
            Outcome(asked, settings, sampled, evidence, contents["integral"]),
        )

    def make_tree() -> DataTree:
        assert fitted.family is not None
        tree = build_tree(model, sampled.draws, settings.chains, fitted.family.observed)
        tree.update({name: DataTree(group) for name, group in groups.items() if name not in tree})
        return tree

    return replace(fitted, make_tree=make_tree)


def _replayed(recipe: Recipe) -> pm.Model:
    with untrusted():
        return replay(recipe)


def _storable(recipe: Recipe, family: Family) -> Recipe:
    """Leave out the columns that the model does not use, and prove that the rest comes back."""
    words = " ".join(_texts({k: v for k, v in recipe.arguments.items() if k != "data"}))
    data = recipe.arguments.get("data")
    data = pd.DataFrame(data) if isinstance(data, dict) else data
    is_crosstab = isinstance(data, pd.DataFrame) and all([*data.columns.names, *data.index.names])
    if isinstance(data, pd.DataFrame) and not (
        is_crosstab or re.search(r"(?<![\w.`)])\.(?![\w.`])", words)
    ):
        used = [
            bool(re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", words)) for name in data.columns
        ]
        kept = data.loc[:, used]
        # In fewer columns, a row with gaps could pass for a blank one, or the other way round.
        if kept.isna().all(axis=1).any():
            kept = kept.assign(**{"(filled)": data.notna().any(axis=1).map({True: 1.0}).to_numpy()})
        recipe = replace(recipe, arguments=recipe.arguments | {"data": kept})
    codec = Codec()
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        again = _replayed(codec.decode(codec.encode(recipe))).family
    is_same = (
        again.describe() == family.describe()
        and again.parameters.labels == family.parameters.labels
    )
    if not is_same or again.observations.difference(family.observations):
        raise InputError("its arguments do not come back unchanged from a file")
    return recipe


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts([*value, *value.values()])
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _search(selected: Selected) -> dict[str, Any]:
    submodels = selected.submodels
    return {
        "keep": [term.name for term in selected.space.terms if term in selected.space.forced],
        "arguments": (selected.space.prior, selected.score, selected.method, selected.seed),
        "walk": selected.walk,
        "exploration": selected.exploration,
        "problems": submodels.problems,
        "arrivals": dict(submodels.arrivals),
        "refined": (submodels.scored, submodels.sampled, submodels.problems)
        if isinstance(submodels, Refined)
        else None,
    }


def _selected(model: pm.Model, search: dict[str, Any]) -> Selected:
    _, score, method, seed = search["arguments"]
    family, space, submodels = open_search(model, search["keep"], *search["arguments"])
    submodels.arrivals = search.get("arrivals", {})
    if search["refined"]:
        submodels = Refined(submodels, *search["refined"])
    elif problems := search.get("problems"):
        submodels.problems = tuple(problems)
    return Selected(
        model,
        family,
        model.recipe,
        space,
        submodels,
        search["walk"],
        score,
        method,
        seed,
        search["exploration"],
    )
