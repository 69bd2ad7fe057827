"""What is saved of a fit and of a selection, and how each is put together again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from xarray import Dataset, DataTree

from bayesmodels.errors import InputError, UndefinedBayesFactor, silenced, warn
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.regions import Region
from bayesmodels.inference.analysis import ExactAnalysis
from bayesmodels.inference.evidence import Evidence
from bayesmodels.inference.fitting import Fitted, fit_model
from bayesmodels.inference.refinement import Refined
from bayesmodels.inference.replay import replay
from bayesmodels.inference.sampled_analysis import Known, SampledAnalysis
from bayesmodels.inference.selection import Average, Selected, open_search
from bayesmodels.inputs.safety import untrusted
from bayesmodels.numerics.arrays import Array
from bayesmodels.numerics.logspace import Estimate
from bayesmodels.sampling.nuts import draws_in
from bayesmodels.sampling.settings import Settings
from bayesmodels.sampling.target import Chains
from bayesmodels.spec.base import ExactSpec, ModelSpec
from bayesmodels.spec.factories import Recipe
from bayesmodels.spec.provenance import Improper, Observations
from bayesmodels.spec.story import Story
from bayesmodels.storage import calls, files, format_1, format_2
from bayesmodels.storage.codec import Codec

MAX_EXACT_VALUES = 2**24
"""An exact fit whose draws hold more numbers (128 MB) is saved without them: its seed has them."""
_EVIDENCE_TOLERANCE = 1e-6
"""How far an exact log evidence may move, by quadrature and rounding, and be the same model's."""

type Groups = dict[str, Dataset]
type Contents = dict[str, Any]


def save_fit(path: files.FilePath, fitted: Fitted, idata: DataTree | None) -> None:
    """Save the draws, the evidence and, if that needs no code, what makes the model again.

    ``idata`` is the tree that the user has had, if any. Only the groups added to it are read.
    """
    outcome, parameters = fitted.outcome, fitted.posterior.parameters
    contents: dict[str, Any] = {
        "result": "fit",
        "model": None,
        "search": None,
        # A note can name rows, and a model that comes back makes its own.
        "description": {key: text for key, text in fitted.description.items() if key != "Note"},
        "variables": list(parameters.variables),
        "method_asked": outcome.method,
        "method": fitted.method,
        "sampling": outcome.settings,
        "problems": list(fitted.posterior.problems),
        "evidence": _evidence_or_reason(fitted),
        "integral": fitted.outcome.known.integral,
    }
    if fitted.recipe:
        analysis = fitted.analysis
        spec = analysis.selected.spec if isinstance(analysis, Average) else fitted.spec
        try:
            contents["model"] = _proved_call(fitted.recipe, spec)
        except InputError as obstacle:
            warn(f"Only the draws and the evidence are saved, and not the model: {obstacle}")
        if contents["model"] and isinstance(fitted.analysis, Average):
            contents["search"] = _search(fitted.analysis.selected)
    if not contents["model"]:
        contents["story"] = replace(fitted.spec.story(), notes=())
    _write(path, _groups(fitted, idata, has_model=bool(contents["model"])), contents)


def save_selection(path: files.FilePath, selected: Selected) -> None:
    """Save the results of a search, and what makes its model again."""
    assert selected.recipe is not None
    try:
        call = _proved_call(selected.recipe, selected.spec)
    except InputError as obstacle:
        raise InputError(f"The selection cannot be saved: {obstacle}") from None
    tables = {"inclusion": Dataset.from_dataframe(selected.inclusion().select_dtypes(float))}
    _write(path, tables, {"result": "selection", "model": call, "search": _search(selected)})


def _write(path: files.FilePath, groups: Groups, contents: Contents) -> None:
    codec = Codec()
    encoded = {key: codec.encode(value) for key, value in contents.items()}
    arrays = {"pool": np.frombuffer(codec.pool, np.uint8)}
    files.write(path, files.Document(files.FORMAT, groups, encoded, arrays))


def _evidence_or_reason(fitted: Fitted) -> Evidence | str:
    try:
        return fitted.evidence
    except InputError as refusal:
        return str(refusal)


def _groups(fitted: Fitted, idata: DataTree | None, has_model: bool) -> Groups:
    """Choose the groups for ArviZ."""
    own = {"posterior", "observed_data", "constant_data", "sample_stats"}
    added = {} if idata is None else {k: v for k, v in idata.children.items() if k not in own}
    settings = fitted.settings
    size = settings.draws * settings.chains * len(fitted.posterior.parameters)
    if has_model and fitted.method == "exact" and size > MAX_EXACT_VALUES and not added:
        return {}
    nodes = {**fitted.make_tree().children, **added}
    groups = {name: node.to_dataset() for name, node in nodes.items()}
    if has_model:
        groups.pop("constant_data", None)  # The model brings its own design matrix.
        return groups
    if "constant_data" in groups and fitted.model is not None:
        model = fitted.own_model
        used = set(ancestors([*model.basic_RVs, *model.deterministics, *model.potentials]))
        unused = [variable.name for variable in model.data_vars if variable not in used]
        groups["constant_data"] = groups["constant_data"].drop_vars(unused, errors="ignore")
    if fitted.recipe:
        return groups
    return {name: _without_row_labels(group, groups["posterior"]) for name, group in groups.items()}


def _without_row_labels(group: Dataset, posterior: Dataset) -> Dataset:
    """Number the coordinates of a hand-written model that label neither parameters nor times."""
    rows = {
        dim: range(len(labels))
        for dim, labels in group.indexes.items()
        if dim not in posterior.dims and not calls.is_time(labels)
    }
    return group.assign_coords(rows)


def _proved_call(recipe: Recipe, spec: ModelSpec) -> Contents:
    """Reduce a recipe to what a file holds, and prove that this makes the same model."""
    direct = replace(recipe, subsets=())
    with silenced():
        if not recipe.subsets:
            return _proved(calls.stored_call(direct, spec), spec)
        try:
            # A chosen submodel that a formula of its own can spell needs none of the other columns.
            return _proved(calls.stored_call(direct, spec), spec)
        except InputError:
            return _proved(calls.stored_call(recipe, replay(direct).spec), spec)


def _proved(call: Contents, spec: ModelSpec) -> Contents:
    codec = Codec()
    again = _replayed(codec.decode(codec.encode(call))).spec
    # PyMC prints one distribution in several ways.
    has_pymc_prior = any(isinstance(value, TensorVariable) for value in call["arguments"].values())
    unsteady = {"Note", "Prior"} if has_pymc_prior else {"Note"}
    lines, lines_again = spec.describe(), again.describe()
    is_same = (
        all(lines_again.get(key) == lines[key] for key in lines.keys() - unsteady)
        and again.parameters.labels == spec.parameters.labels
        and not again.observations.difference(spec.observations)
    )
    if not is_same:
        raise InputError("its arguments do not come back unchanged from a file")
    return call


def _replayed(call: Contents) -> pm.Model:
    # What is odd about the data was said when they were fitted, and is in the description.
    with untrusted(), silenced():
        return replay(calls.recipe_of(call))


def _search(selected: Selected) -> Contents:
    submodels, space = selected.submodels, selected.space
    refined = None
    if isinstance(submodels, Refined):
        refined = {"scores": submodels.scored, "sampled_masks": submodels.sampled}
    return {
        "keep": [term.name for term in space.terms if term in space.forced],
        "model_prior": space.prior,
        "score": selected.score,
        "method": selected.method,
        "seed": selected.seed,
        "sums": selected.walk,
        "visits": selected.exploration,
        "refined": refined,
        "jumps": dict(submodels.arrivals),
        "problems": list(submodels.problems),
    }


def load(path: files.FilePath) -> Fitted | Selected:
    """Read a saved result."""
    document = files.read(path)
    try:
        contents = format_1.migrated(document) if document.version == 1 else _decoded(document)
        if document.version < 3:
            contents = format_2.migrated(contents)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise files.damaged(path, f"its contents cannot be read ({error!r})") from error
    if contents["result"] == "selection":
        return _selected(_replayed(contents["model"]), contents["search"])
    if contents["model"]:
        try:
            return _whole_fit(document.groups, contents)
        except InputError as obstacle:
            if "posterior" not in document.groups:
                raise
            warn(f"Only the draws and the evidence are loaded, and not the model: {obstacle}")
    return _fit_without_model(
        document.groups,
        _chains(document.groups, contents),
        contents["variables"],
        contents["evidence"],
        contents["sampling"],
        contents["description"],
        contents.get("story"),
    )


def _decoded(document: files.Document) -> Contents:
    codec = Codec(document.arrays["pool"])
    return {key: codec.decode(value) for key, value in document.contents.items()}


def _chains(groups: Groups, contents: Contents) -> Chains:
    stats = {str(k): v.values for k, v in groups.get("sample_stats", Dataset()).data_vars.items()}
    draws, count = draws_in(groups["posterior"]), contents["sampling"].chains
    return Chains(contents["method"], draws, count, tuple(contents["problems"]), stats)


def _whole_fit(groups: Groups, contents: Contents) -> Fitted:
    model, settings = _replayed(contents["model"]), contents["sampling"]
    spec, method = model.spec, contents["method_asked"]
    chains = _chains(groups, contents) if "posterior" in groups else None
    evidence = contents["evidence"] if isinstance(contents["evidence"], Evidence) else None
    _require_saved_model(spec, chains, evidence, is_average=bool(contents["search"]))
    if contents["search"]:
        fitted = _selected(model, contents["search"]).average(settings, chains)
    else:
        fitted = fit_model(model, method, settings, Known(chains, evidence, contents["integral"]))
    return replace(
        fitted, remarks=contents["description"], saved_groups=groups, saved_evidence=evidence
    )


def _require_saved_model(
    spec: ModelSpec, chains: Chains | None, evidence: Evidence | None, is_average: bool
) -> None:
    """Refuse a model that visibly differs from the one that the file's numbers came from."""
    is_same = True
    if chains:
        for name, dims in spec.parameters.variables.items():
            shape = tuple(len(labels) for labels in dims.values())
            is_saved = name in chains.draws and chains.draws[name].shape[1:] == shape
            is_same &= is_saved or (is_average and name not in chains.draws)
    if evidence:
        is_same &= not evidence.observations.difference(spec.observations)
    if evidence and isinstance(spec, ExactSpec) and not is_average:
        now = ExactAnalysis(spec).evidence.log
        is_same &= math.isclose(now, evidence.log, rel_tol=1e-9, abs_tol=_EVIDENCE_TOLERANCE)
    if not is_same:
        raise InputError("this version of bayesmodels does not build the model that was fitted")


def _selected(model: pm.Model, search: Contents) -> Selected:
    score, method, seed = search["score"], search["method"], search["seed"]
    spec, space, submodels = open_search(
        model, search["keep"], search["model_prior"], score, method, seed
    )
    submodels.arrivals = search["jumps"]
    problems = tuple(search["problems"])
    if refined := search["refined"]:
        submodels = Refined(submodels, refined["scores"], refined["sampled_masks"], problems)
    elif problems:
        submodels.problems = problems
    return Selected(
        model=model,
        spec=spec,
        recipe=model.recipe,
        space=space,
        submodels=submodels,
        walk=search["sums"],
        score=score,
        method=method,
        seed=seed,
        exploration=search["visits"],
    )


def _fit_without_model(
    groups: dict[str, Dataset],
    chains: Chains,
    variables: Sequence[str],
    evidence: Evidence | str,
    settings: Settings,
    description: dict[str, str],
    story: Story | None,
) -> Fitted:
    """Label saved draws. ``evidence`` may be the reason why there is none."""
    refusal = evidence if isinstance(evidence, str) else ""
    spec = _WithoutModel(groups["posterior"], variables, description, story, refusal)
    known = Known(chains, None if isinstance(evidence, str) else evidence)
    analysis = SampledAnalysis(spec, settings, chains.method, known)
    posterior = analysis.posterior
    return Fitted(None, None, chains.method, settings, posterior, analysis, saved_groups=groups)


@dataclass(frozen=True, eq=False)
class _WithoutModel(ModelSpec):
    """What a file can say of a model that is code."""

    posterior: Dataset
    variables: Sequence[str]
    description: dict[str, str]
    saved_story: Story | None
    no_evidence: str

    @cached_property
    def parameters(self) -> Parameters:
        group = self.posterior
        return Parameters(
            {
                name: {str(dim): list(group.get_index(dim)) for dim in group[name].dims[2:]}
                for name in self.variables
            }
        )

    @property
    def has_atoms(self) -> bool:
        return any(draws.dtype.kind != "f" for draws in self.posterior.data_vars.values())

    @property
    def observed(self) -> dict[str, Array]:
        raise _without_model()

    @property
    def observations(self) -> Observations:
        raise UndefinedBayesFactor(self.no_evidence)

    @property
    def improper(self) -> frozenset[Improper]:
        raise UndefinedBayesFactor(self.no_evidence)

    def describe(self) -> dict[str, str]:
        return self.description

    def story(self) -> Story:
        # Without a story, a file has only the printed description, which is written as code.
        is_own = self.description["Model"] == "a PyMC model"
        model = "a PyMC model" if is_own else "a model that was saved without its code"
        return self.saved_story or Story(model, self.description.get("Data", "the data"))

    def declare(self, model: pm.Model) -> None:
        raise _without_model()

    def pymc_model(self) -> pm.Model:
        raise _without_model()

    def restrict(self, equalities: Region) -> ModelSpec:
        raise _without_model()

    def prior_probability(self, inequalities: Region, rng: np.random.Generator) -> Estimate:
        raise _without_model()


def _without_model() -> InputError:
    return InputError(
        "This fit was loaded without its model, which is code. Build the model again to test "
        "hypotheses or simulate; bm.compare works on the saved evidence."
    )
