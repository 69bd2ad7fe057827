"""Numbers and Bayes factors as a paper writes them, and text that is safe as Markdown."""

import math
import re

import numpy as np

from bayesmodels.spec.story import power_of_ten, rounded

# Whatever could begin a tag, an entity, emphasis, a link, code, mathematics or an escape. An
# underscore within a word begins nothing, so ordinary names stay as they were typed.
_MARKUP = re.compile(r"<(?=[A-Za-z/!?])|&(?=#?\w+;)|(?<![^\W_])_|\](?=[(\[])|[*`$\\~]")
# Beyond these, zeros would outnumber the figures.
_MAX_DECIMALS = 6
_MAX_PLAIN = 1e7


class Markdown(str):
    """Text that Jupyter shows formatted."""

    def _repr_markdown_(self) -> str:
        return str(self)


def paragraph(*sentences: str) -> Markdown:
    """Join plain sentences, so that Markdown shows a user's names exactly as they are."""
    text = " ".join(" ".join(sentences).split())
    return Markdown(_MARKUP.sub(lambda found: f"&#{ord(found[0])};", text))


def with_interval(centre: float, lower: float, upper: float, is_ratio: bool = False) -> list[str]:
    """Round an estimate and its interval alike, to two figures of half the interval's width."""
    values, half = (centre, lower, upper), (upper - lower) / 2
    if not 0 < half < np.inf or (is_ratio and upper > 2 * lower):
        return [_with_zeros(value) for value in values]
    is_lopsided = 0 < min(centre - lower, upper - centre) < half / 5  # Its near end needs one more.
    decimals = 1 + int(is_lopsided) - math.floor(math.log10(half))
    if decimals <= _MAX_DECIMALS and max(map(abs, values)) < _MAX_PLAIN:
        return [_to_decimals(value, decimals) for value in values]
    return [rounded(v, max(math.floor(math.log10(abs(v) or 1)) + decimals + 1, 1)) for v in values]


def _to_decimals(value: float, decimals: int) -> str:
    """Round, with one place more if that keeps the sign of a value that would become 0."""
    if not round(value, decimals) and round(value, decimals + 1):
        decimals += 1
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}".replace("-", "−")


def _with_zeros(value: float) -> str:
    """Write three figures, even if the last are zeros."""
    if 1e-4 <= abs(value) < 99.95:
        return f"{value:#.3g}".replace("-", "−")
    return rounded(value)


def from_log(log: float) -> str:
    """Write exp(log) to three figures, however large or small it is."""
    if not np.isfinite(log) or np.log(1e-3) <= log < np.log(1e4):
        return _with_zeros(np.exp(log))
    return power_of_ten(*scientific(log))


def scientific(log: float) -> tuple[str, int]:
    """Return the mantissa of exp(log), to three figures, and its power of ten."""
    exponent, fraction = divmod(log / np.log(10), 1)
    mantissa, _, carry = f"{10**fraction:.2e}".partition("e")
    return mantissa, int(exponent) + int(carry)


def chance(probability: float) -> str:
    """Write a probability without rounding it to a certainty."""
    if probability < 0.001:
        return "below 0.001"
    return "above 0.999" if probability > 0.999 else f"{probability:.3f}"


def percent(prob: float) -> str:
    """Write the probability of an interval."""
    return f"{100 * prob:g}%"
