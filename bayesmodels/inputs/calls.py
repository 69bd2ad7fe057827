"""What to tell a user whose call does not fit a factory, often because it was typed from habit."""

from collections.abc import Collection
from inspect import Signature

from bayesmodels.errors import InputError
from bayesmodels.inputs.options import suggestion

COUNTING = (
    "It takes the counts of successes and of trials. From a column of 0 and 1, those are its sum() "
    "and its count(); for groups, those of data.groupby('arm').outcome."
)
_SIDE = "The side belongs to the test, as in fit.bayes_factor('x > 0', against='x = 0')."
_NULL = "The null value belongs to the test, as in fit.bayes_factor('p = 0.5')."
_LEVEL = "The level belongs to the summary, as in fit.summary(prob=0.9)."
_FIT = "It belongs to bm.fit, which takes the model that this returns."
_ELSEWHERE = {
    **dict.fromkeys(["alternative", "tail", "side", "nullInterval"], _SIDE),
    **dict.fromkeys(["p", "value", "mu", "reference"], _NULL),
    **dict.fromkeys(["conf_level", "confidence", "alpha", "prob"], _LEVEL),
    **dict.fromkeys(["draws", "chains", "seed"], _FIT),
}
"""Arguments of other libraries' tests that have no counterpart in a model."""
_COUNTERPARTS = {
    **dict.fromkeys(["mu", "popmean"], "reference"),
    **dict.fromkeys(["var_equal", "equal_var", "correction"], "equal_variance"),
    **dict.fromkeys(["na_rm", "na_action", "nan_policy", "use", "dropna"], "missing"),
    **dict.fromkeys(["r", "rscale"], "prior"),
    **dict.fromkeys(["x", "k", "count"], "successes"),
    **dict.fromkeys(["n", "nobs"], "trials"),
    "covar": "given",
}
"""From the names in R, SciPy, statsmodels and pingouin to those here."""


def misfit(name: str, signature: Signature, keywords: Collection[str], reason: str) -> InputError:
    """Explain why arguments cannot be bound. ``reason`` is Python's own."""
    known = signature.parameters
    bare = signature.replace(
        parameters=[each.replace(annotation=each.empty) for each in known.values()],
        return_annotation=signature.empty,
    )
    problem, advice = f"{name}: {reason}.", ""
    if unknown := next((key for key in keywords if key not in known), None):
        problem, advice = f"{name} has no argument {unknown!r}.", _ELSEWHERE.get(unknown, "")
        if _COUNTERPARTS.get(unknown) in known:
            advice = f"Here that is {_COUNTERPARTS[unknown]}=."
        elif unknown == "formula":
            advice = "Give a formula first, without its name."
        elif (near := suggestion(unknown, known)).endswith("?"):
            advice = advice or near
    if "successes" in known and ("data" in keywords or reason.endswith("'trials'")):
        advice = COUNTING
    return InputError(" ".join(filter(None, [problem, advice, f"The call is {name}{bare}."])))
