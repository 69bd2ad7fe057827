"""The errors and the warning that bayesmodels raises."""


class InputError(ValueError):
    """An argument cannot be used as given. The message names the cause and the way out."""


class UndefinedBayesFactor(InputError):
    """The Bayes factor asked for does not exist, for instance under an improper prior."""


class ConvergenceWarning(UserWarning):
    """A sampler failed its checks at every setting tried, so its draws cannot be trusted."""
