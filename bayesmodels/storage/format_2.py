"""Turns the contents of a file of format 2, which release 0.3.0 wrote, into those of format 3.

Format 3 has arguments for some choices that were fixed before. They get the values that held then.
"""

from typing import Any

from bayesmodels.priors import ZellnerSiow
from bayesmodels.storage.calls import Arguments

# The weight of the random walk in the prior on an ARMA model's regressors, whatever their number.
_WALK = 0.1


def migrated(contents: dict[str, Any]) -> dict[str, Any]:
    """Return the decoded contents that format 3 would have held."""
    if (call := contents["model"]) is None:
        return contents
    arguments = call["arguments"] | _added(call["kind"], call["arguments"])
    return contents | {"model": call | {"arguments": arguments}}


def _added(kind: str, given: Arguments) -> Arguments:
    match kind:
        case "correlation" if given["method"] == "kendall":
            return {"estimation_prior": given["prior"], "variance": "null"}
        case "correlation" | "contingency":
            return {"estimation_prior": given["prior"]}
        case "ar" | "ma" | "arma" if isinstance(given["prior"].get("beta"), ZellnerSiow):
            return {"prior": given["prior"] | {"walk": _WALK}}
    return {}
