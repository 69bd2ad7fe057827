import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import bayesmodels as bm

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def crime():
    """The US crime data as Raftery, Madigan and Hoeting analysed them: all logged but So."""
    raw = bm.datasets.load("uscrime")
    return np.log(raw.drop(columns="So")).assign(So=raw.So)[raw.columns]


@pytest.fixture
def drugs():
    sleep = bm.datasets.load("sleep")
    return sleep.extra[sleep.group == 1], sleep.extra[sleep.group == 2]


@pytest.fixture
def table():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        rng.normal(size=(30, 3)) + np.array([1, -2, 0]), columns=["x1", "x2", "x3"]
    )
    frame["x2"] += 0.6 * frame.x1
    frame["f"] = np.tile(list("abc"), 10)
    frame["y"] = 1 + 0.8 * frame.x1 + 0.3 * frame.x2 + rng.normal(size=30)
    return frame
