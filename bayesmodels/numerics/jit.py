"""Compiled loops: how they are declared and cached, and the exp and log that they share."""

import gc
import hashlib
import inspect
import math
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from bayesmodels.internals.numba import CPUDispatcher, array_at, built_once, is_building
from bayesmodels.numerics.interrupts import held_interrupts


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function with Numba on first use, and keep the machine code on disk.

    Numba notices an edit only in the function's own file. The name that it caches under
    therefore carries a digest of that file and of those whose compiled code it imports.
    A loop that is not worth vectorising belongs in a kernel that calls `keep_small`.
    """
    return _declare(_Kernel, _with_digest(function), cache=True, nogil=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Declare a small function of numbers, which loops absorb so that they can be vectorised."""
    return _declare(_Kernel, _with_digest(function), forceinline=True)


def _declare(kind: type, function: Callable[..., Any], **options: bool) -> Any:
    compiled = numba.njit(**_OPTIONS, **options)(function)
    if isinstance(compiled, CPUDispatcher):  # It is not if the user has turned Numba off.
        compiled.__class__ = kind
    return compiled


class _Part(CPUDispatcher):
    """A kernel as other kernels call it, with no way in from Python."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Compile one version for all constants, which the optimiser still sees if it inlines."""
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)


class _Kernel(CPUDispatcher):
    """A function that is built in one piece with all that it calls."""

    @cached_property
    def _part(self) -> _Part:
        is_inlined = self.targetoptions.get("forceinline", False)
        return _declare(_Part, self.py_func, no_cpython_wrapper=True, forceinline=is_inlined)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self._part if is_building() else self)

    def compile(self, signature: Any) -> Any:
        with built_once():
            # Compiling makes so many objects that Python would search them all, again and again.
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if was_collecting:
                    gc.enable()

    def __call__(self, *arguments: Any) -> Any:
        """Make an interrupt a KeyboardInterrupt, whenever it comes."""
        try:
            if np.random.Generator not in map(type, arguments):
                return super().__call__(*arguments)
            with held_interrupts():
                return super().__call__(*arguments)
        except SystemError as error:
            # Numba goes on building a tuple of results after a signal's handler has raised.
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise cause from None


_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract", "nsz"}}


def _with_digest(function: Callable[..., Any]) -> Callable[..., Any]:
    imported = {
        value.py_func.__qualname__
        for value in function.__globals__.values()
        if numba.extending.is_jitted(value) and value.py_func.__module__ != function.__module__
    }
    imported |= {
        _file_digest(inspect.getfile(value.__wrapped__))
        for value in function.__globals__.values()
        if isinstance(value, type(keep_small))
    }
    parts = [_file_digest(inspect.getfile(function)), _file_digest(__file__), *sorted(imported)]
    parts.append(function.__module__)  # Cached code imports its module by name, even once moved.
    function.__qualname__ += "_" + hashlib.sha256("".join(parts).encode()).hexdigest()[:12]
    return function


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@intrinsic
def keep_small(context: Any) -> Any:
    """Say that a kernel's loops are short or seldom run, so that it is compiled as it stands.

    Vectorising, unrolling and inlining them would gain nothing, and lengthen the first wait.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for attribute in "optsize", "noinline":
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return numba.none(), generate


@intrinsic
def zeros(context: Any, like: Any, shape: Any) -> Any:
    """Return ``np.zeros(shape, like.dtype)``, for a tuple of integers that are not negative.

    Numba would compile three functions for each way in which ``np.zeros`` is called.
    """
    result = numba.types.Array(like.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lengths = [builder.extract_value(args[1], axis) for axis in range(len(shape))]
        return array_at(context, builder, result, lengths)

    return result(like, numba.types.UniTuple(numba.intp, len(shape))), generate


@intrinsic
def _float_of_bits(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(numba.float64))

    return numba.float64(numba.int64), generate


@intrinsic
def _bits_of_float(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(numba.int64))

    return numba.int64(numba.float64), generate


# Numba calls the C library's exp and log one number at a time. These have no call and no branch,
# so a loop does four or eight at once, to a relative 1e-14.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12))
_ATANH_SERIES = tuple(2 / k for k in range(1, 24, 2))
_ROOT_HALF_BITS = int(np.array(math.sqrt(0.5)).view(np.int64))


@inlined
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Sum twelve terms in pairs (Estrin's scheme), so that few steps wait for one another."""
    square = x * x
    low = c[0] + c[1] * x + (c[2] + c[3] * x) * square
    middle = c[4] + c[5] * x + (c[6] + c[7] * x) * square
    high = c[8] + c[9] * x + (c[10] + c[11] * x) * square
    return low + (middle + high * (square * square)) * (square * square)


@inlined
def exp(x: float) -> float:
    """Return e^x as 2^k e^r, with |r| ≤ (log 2)/2. Results below 1e-307 become 0."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    value = 2 * _polynomial(_EXP_SERIES, r) * _float_of_bits(_bits_of_float(shifted) + 1022 << 52)
    return 0.0 if x < -707 else np.inf if x > 709.78 else value


@inlined
def log(x: float) -> float:
    """Return log x as k log 2 + 2 atanh((m − 1)/(m + 1)), for x = 2^k m, positive and finite."""
    bits = _bits_of_float(x)
    k = bits - _ROOT_HALF_BITS >> 52
    m = _float_of_bits(bits - (k << 52))
    return k * math.log(2) + _twice_atanh((m - 1) / (m + 1))


@inlined
def log1p_unit(x: float) -> float:
    """Return log(1 + x) for x from 0 to 1, keeping the digits of a small x."""
    halve = x > 0.4142
    ratio = (x - 1 if halve else x) / (x + (3.0 if halve else 2.0))
    return _twice_atanh(ratio) + halve * math.log(2)


@inlined
def _twice_atanh(s: float) -> float:
    return s * _polynomial(_ATANH_SERIES, s * s)
