"""The errors and the warnings that bayesmodels raises."""

import functools
import os
import warnings

_INSIDE = os.path.dirname(__file__) + os.sep, functools.__file__.removesuffix(".py")


class InputError(ValueError):
    """An argument cannot be used as given. The message names the cause and the way out."""


class UndefinedBayesFactor(InputError):
    """The Bayes factor asked for does not exist, for instance under an improper prior."""


class ConvergenceWarning(UserWarning):
    """A sampler failed its checks at every setting tried, so its draws cannot be trusted."""


class DataWarning(UserWarning):
    """The result is right for the model, but the data have a feature that the user should know."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    warnings.warn(message, category, skip_file_prefixes=_INSIDE)
