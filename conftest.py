"""Gives the examples in docstrings and in the manual their usual imports."""

import matplotlib
import numpy as np
import pandas as pd
import pytest

import bayesmodels as bm

matplotlib.use("agg")
matplotlib.rcParams["figure.max_open_warning"] = 0


@pytest.fixture(autouse=True)
def _usual_imports(doctest_namespace):
    doctest_namespace.update(bm=bm, np=np, pd=pd)
