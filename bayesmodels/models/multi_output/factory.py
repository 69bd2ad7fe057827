"""The factory of multi-output regressions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorLike

from bayesmodels.backend.factory_model import build, declared
from bayesmodels.errors import InputError, warn
from bayesmodels.inputs.arrays import aligned, finite
from bayesmodels.inputs.options import choice, listing
from bayesmodels.models.multi_output import identification
from bayesmodels.models.multi_output.coefficients import UNIT_INFORMATION, lay_out, read_prior
from bayesmodels.models.multi_output.gls import Patterns
from bayesmodels.models.multi_output.inputs import System, read_covariances, read_system
from bayesmodels.models.multi_output.linear import KnownSystem, SampledSystem
from bayesmodels.models.multi_output.noise import KnownNoise, Noise, UnknownNoise
from bayesmodels.models.multi_output.nonlinear import nonlinear_system
from bayesmodels.priors import Flat, Jeffreys, Prior
from bayesmodels.spec.factories import factory


@factory("data", ndim_by_row={"covariance": 3})
def multi_output(
    formulas: Sequence[str] | Mapping[str, str],
    data: pd.DataFrame | Mapping[str, ArrayLike],
    *,
    shared: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    covariance: str | ArrayLike | Callable[[pd.Series], ArrayLike] | None = None,
    mean: Callable[..., Sequence[TensorLike] | TensorLike] | None = None,
    prior: Prior | str | Mapping[str, Prior] | None = None,
    scales: ArrayLike | Mapping[str, float] | None = None,
    missing: str = "raise",
) -> pm.Model:
    """Model several outputs at once, each by its own formula, with correlated normal errors.

    Parameters
    ----------
    formulas : sequence of str, or mapping
        One for each output, such as ``["y1 ~ x", "y2 ~ x + z"]`` or ``{"y1": "x", "y2": "x + z"}``.
        A dot stands for every column that is not an output.
    data : pandas.DataFrame
        Outputs may have gaps, which are modelled.
    shared : sequence of str, or mapping, optional
        Terms that have one coefficient in all the equations that hold them; or named groups of
        terms, such as ``{"slope": ["y1:x1", "y2:x2"]}``.
    covariance : {"full", "diagonal"}, array-like or callable, optional
        Unknown and full by default. A known one is a matrix, an array with a matrix for each
        row, or a function that takes a row of ``data`` and returns its matrix.
    mean : callable, optional
        For means that are not linear: ``mean(x, **parameters)`` returns one for each output,
        written with ``pm.math``. ``x`` maps the names on the formulas' right sides to vectors.
    prior : optional
        ``"unit_information"``, the default, which is weak and proper; or `GPrior`, `Normal`,
        `Flat` or `Jeffreys`. With ``mean``, a mapping from each of its parameters to a prior.
    scales : sequence or mapping of float, optional
        The size of each output, by which the priors are scaled. By default its sd.
    missing : {"raise", "drop", "complete"}
        What to do with rows that lack an input. ``"complete"`` also drops those that lack an
        output. A row is dropped from all the equations.

    Returns
    -------
    pymc.Model
        With ``beta`` (labels ``output:term``) or the parameters of ``mean``, and ``covariance``
        unless that is known.

    Notes
    -----
    **Data.** Each output needs as many values as it has coefficients of its own. It cannot be an
    input of another equation, though its ``lag()`` can. Under a full covariance Σ, outputs that are
    exactly related, such as shares that sum to 1, are refused: leave one out. With more outputs
    than spare rows, or two that are never observed together, only the prior identifies Σ. The
    default prior then warns, and `Flat` refuses. A known Σ that is a DataFrame is matched by its
    labels. If it varies by row, only a function can predict the noise of new rows.

    **Priors.** Let s be an output's scale (under a known Σ, at least the error's sd), n its number
    of values, and Xc its centred columns. By default the slopes are N(0, n s² (Xc′Xc)⁻¹), and the
    level at the mean of the inputs is N(mean of the output, s²). So ``y ~ 0 + group`` is the same
    model as ``y ~ group``, and a search keeps ``group``. Shared or restricted coefficients get this
    prior conditioned on the restriction. `GPrior` is N(mean, g s² (Xc′Xc)⁻¹) with flat intercepts,
    and warns on ``0 + group``. `Normal` is independent on the columns as given, and its mappings go
    by label.

    For m outputs, Σ ~ InverseWishart(m + 1, 4 diag(1/a)) with each a ~ InverseGamma(1/2, 1/s²)
    (Huang and Wand, 2013). Each error's sd is then half Student with 2 degrees of freedom and the
    scale s, and each correlation is uniform. A diagonal Σ has the same half Students, so the test
    of ``"independence"`` is about the correlations alone. Under `Flat` and `Jeffreys` the prior is
    det(Σ)^(−(m + 1)/2), or 1/σ² on each variance of a diagonal Σ, and there is no such test.

    **Searches** treat each ``output:term`` and each shared term as one candidate. An interaction
    needs its main effects in its own equation. BIC counts the rows, and gives no weight to a model
    whose likelihood has no maximum. The stepwise F test is a likelihood-ratio test, unless there is
    one output with an unknown variance.

    `classical` minimises Σ e′Σ⁻¹e, and estimates an unknown Σ as E′E / n, by EM where there are
    gaps. ``method="iterated"``, the default, is maximum likelihood; ``"two-step"`` takes Σ from the
    residuals of least squares; and ``"ols"`` sets the correlations to 0. Coefficients get z and
    Wald tests, and ``"independence"`` the test of Breusch and Pagan. `Fit.check` also makes that
    test under a diagonal Σ, and a two-sided χ² test under a known one.

    A nonlinear ``mean`` is called once, when the model is made. Each of its parameters is one
    number, with a proper continuous prior. Such a model has no terms to select and no width to
    vary, and of a regression's checks it gets only that of normality.

    Examples
    --------
    >>> firms = bm.datasets.load("grunfeld")
    >>> formulas = [f"invest_{f} ~ value_{f} + capital_{f}" for f in ("ge", "wh")]
    >>> fit = bm.fit(bm.multi_output(formulas, firms), seed=1)
    >>> fit.method, bool(fit.bayes_factor("independence").value < 0.1)
    ('gibbs', True)
    """
    system = read_system(formulas, data, missing)
    noise, sizes = _noise_and_scales(system, covariance, scales, isinstance(prior, Flat | Jeffreys))
    patterns = Patterns.of(system.matrix, system.values, system.equation)
    if mean is None:
        layout = lay_out(system, shared)
        identification.require_coefficients(system, patterns, layout, isinstance(noise, KnownNoise))
    elif shared is not None:
        raise InputError("With mean, share a parameter by using it in several outputs' means.")
    note = ""
    if isinstance(noise, UnknownNoise):
        note = identification.covariance_note(system, patterns, noise, mean is None)
    if note:
        warn(note)
    if mean is not None:
        # Declared now, so that means that are undefined under their priors are refused now.
        return declared(nonlinear_system(system, noise, note, mean, prior), scales=sizes.tolist())
    prior = UNIT_INFORMATION if prior is None else prior
    parts = note, patterns, layout, read_prior(prior, system, layout, sizes)
    kind = KnownSystem if isinstance(noise, KnownNoise) else SampledSystem
    return build(kind(system, noise, *parts), prior=prior, scales=sizes.tolist())  # type: ignore[arg-type]


def _noise_and_scales(
    system: System, covariance: object, scales: object, is_jeffreys: bool
) -> tuple[Noise, np.ndarray]:
    """Read the covariance, and the scale of each output for the priors."""
    values = system.values
    sds = np.nanstd(values, axis=0)
    if covariance is not None and not isinstance(covariance, str):
        function = covariance if callable(covariance) else None
        noise = KnownNoise(read_covariances(covariance, system), function)
        typical = np.median(np.diagonal(noise.matrices, axis1=1, axis2=2), axis=0)
        return noise, _read_scales(scales, system, np.maximum(sds, np.sqrt(typical)))
    is_diagonal = choice(covariance or "full", "covariance", ("full", "diagonal")) == "diagonal"
    if (constant := sds <= 1e-14 * np.nanmax(np.abs(values), axis=0)).any():
        raise InputError(
            f"The output {listing(np.array(system.outputs)[constant])} is constant in these rows, "
            "so there is nothing to explain."
        )
    sizes = _read_scales(scales, system, sds)
    return UnknownNoise(len(sizes), is_diagonal, sizes[:0] if is_jeffreys else sizes), sizes


def _read_scales(given: object, system: System, default: np.ndarray) -> np.ndarray:
    if given is None:
        return default
    scales = finite(aligned(given, "scales", pd.Index(system.outputs)), "scales", default.shape)
    if (scales <= 0).any():
        raise InputError("scales must be above 0.")
    return scales
