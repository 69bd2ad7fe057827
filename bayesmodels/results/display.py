"""One layout for every result, as plain text and as HTML."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from html import escape

import cloudpickle
import numpy as np
import pandas as pd

from bayesmodels.results.prose import scientific

type Block = str | dict[str, str] | pd.DataFrame


class Displayed(ABC):
    """Something that shows itself as sentences, labelled lines and tables."""

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def __repr__(self) -> str:
        return "\n".join(map(_text, self._blocks())).strip().replace("\n\n\n", "\n\n")

    def _repr_html_(self) -> str:
        return _without_maths("".join(map(_html, self._blocks())))

    def __getstate__(self) -> bytes:
        """Let a worker process return a result, although plain pickle cannot carry a PyMC model."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


class ProseTable(pd.DataFrame):
    """A DataFrame that shows its sentences whole, where pandas would cut them at 50 characters."""

    @property
    def _constructor(self) -> type["ProseTable"]:
        return ProseTable

    def __repr__(self) -> str:
        return _text(self).strip("\n")

    def _repr_html_(self) -> str:
        return _without_maths(_html(self))


def _without_maths(body: str) -> str:
    # The classes keep Jupyter from reading dollar signs in users' names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _text(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        with pd.option_context("display.max_colwidth", None):
            return (
                f"\n{block.to_string(float_format=figure, max_rows=pd.options.display.max_rows)}\n"
            )
    if isinstance(block, dict):
        return "\n".join(f"{key}: {text}" for key, text in block.items())
    return block


def _html(block: Block) -> str:
    if isinstance(block, pd.DataFrame):
        with pd.option_context("display.max_colwidth", None):
            return block.to_html(
                float_format=figure, max_rows=pd.options.display.max_rows, border=0
            )
    if isinstance(block, dict):
        lines = (f"<b>{escape(key)}:</b> {escape(text)}" for key, text in block.items())
        return f"<p>{'<br>'.join(lines)}</p>"
    return f"<p>{escape(block)}</p>"


def figure(value: float) -> str:
    """Write a number to about four figures."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def from_log(log: float) -> str:
    """Write exp(log) to four figures, as a power of ten if it is very large or small."""
    if not np.isfinite(log) or abs(log) < np.log(1e4):
        return f"{np.exp(log):.4g}"
    return "{} × 10^{}".format(*scientific(log))
