"""Lanes against NumPy's arithmetic on the same numbers."""

import numpy as np

from bayesmodels.numerics.jit import kernel, zeros
from bayesmodels.numerics.lanes import WIDTH, above, as_lanes, largest, pack, unpack


@kernel
def _formula(packed, tops):
    rows = as_lanes(packed)
    for i in range(len(rows)):
        x, y, total = rows[i, 0], rows[i, 1], zeros(rows, (2, 3))
        total[1, 2] += np.sqrt(above(x, 0.0)) - 2 * np.log(y) / (1.5 - -x)
        rows[i, 0], tops[i, 0], tops[i, 1] = total[1, 2], largest(y), largest(total[1, 2])


def test_each_lane_is_worked_on_alone():
    rows = np.random.default_rng(0).uniform(0.1, 1, (WIDTH + 5, 2))
    rows[2, 0] = 0.0
    packed, tops, (x, y) = pack(rows), np.empty((2, 2)), rows.T

    _formula(packed, tops)

    expected = np.where(x > 0, np.sqrt(x) - 2 * np.log(y) / (1.5 + x), np.nan)
    np.testing.assert_allclose(unpack(packed, len(rows))[:, 0], expected)
    np.testing.assert_allclose(tops.T, np.maximum.reduceat([y, expected], [0, WIDTH], axis=1))


def test_no_rows_make_no_groups():
    assert unpack(pack(np.empty((0, 3))), 0).shape == (0, 3)
