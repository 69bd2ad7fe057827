"""Ways to keep the work on a long array within bounded memory."""

from collections.abc import Iterator

import numpy as np

type Array = np.ndarray


def blocks(count: int, width: int, most: int = 2**20) -> Iterator[slice]:
    """Cut items that each take ``width`` numbers into blocks of about ``most`` numbers."""
    step = max(most // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def thinned(draws: Array, most: int) -> Array:
    """Keep at most so many draws, evenly spaced."""
    return draws[:: -(-len(draws) // max(most, 1))]
