import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesmodels as bm
from bayesmodels.hypotheses.parameters import Parameters
from bayesmodels.hypotheses.parsing import parse_hypothesis

PARAMETERS = Parameters(
    {"beta": {"term": ["a", "I(b ** 2)", "f[T.x, y]"]}, "p": {"group": ["(0, 5]"]}},
    {"a": [0], "I(b ** 2)": [1], "f": [2]},
)
POINTS = np.random.default_rng(0).integers(-2, 3, size=(2000, 4)).astype(float)


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a>I(b**2)>=0", lambda a, b, f, p: (a > b) & (b >= 0)),
        ("-(a - 1)/2 ≤ 3*f − p[(0, 5]]", lambda a, b, f, p: -(a - 1) / 2 <= 3 * f - p),
        ("beta[f[T.x, y]] == 1e0, -1 < `a`", lambda a, b, f, p: (f == 1) & (a > -1)),
        ("a > -1, 2*a < 4, a >= 0", lambda a, b, f, p: (a >= 0) & (a < 2)),
        ("a > 0 & f < 1", lambda a, b, f, p: (a > 0) & (f < 1)),
        ("beta = p", lambda a, b, f, p: (a == p) & (b == p) & (f == p)),
        (".1*a + .2*a = .3*f", lambda a, b, f, p: a == f),
    ],
)
def test_a_region_holds_the_points_that_python_says(text, holds):
    region = parse_hypothesis(text, PARAMETERS)
    expected = holds(*POINTS.T)
    assert expected.any()
    assert (region.contains(POINTS) == expected).all()
    assert (sum(part.contains(POINTS) for part in region.complement()) == ~expected).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected a parameter"),
        ("a", "Expected =, < or >"),
        ("a*f > 0", "linear"),
        ("a/0 > 1", "divided by zero"),
        ("a != 0", "linear"),
        ("A > 0", "Did you mean 'a'"),
        ("1 < a < 0", "reversed"),
        ("a = a", "says nothing"),
        ("beta > 0", "one by one"),
        ("a > 0 and f > 0", "comma"),
        ("(" * 999 + "a", "Expected"),
        (None, "must be text"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(bm.InputError, match=message):
        parse_hypothesis(text, PARAMETERS)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"af()[]`,+-*/<>=. 01", "beta", "1e400", "1e-400", "≥", "\n"]), max_size=12
    )
)
def test_any_text_gives_a_region_or_an_input_error(pieces):
    with contextlib.suppress(bm.InputError):
        assert np.isfinite(parse_hypothesis("".join(pieces), PARAMETERS).rows).all()
