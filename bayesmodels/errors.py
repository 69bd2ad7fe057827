"""The errors and the warnings that bayesmodels raises."""


class InputError(ValueError):
    """An argument cannot be used as given. The message names the cause and the way out."""


class UndefinedBayesFactor(InputError):
    """The Bayes factor asked for does not exist, for instance under an improper prior."""


class ConvergenceWarning(UserWarning):
    """A sampler failed its checks at every setting tried, so its draws cannot be trusted."""


class DataWarning(UserWarning):
    """The result is right for the model, but the data have a feature that the user should know."""
