"""What is used of Numba beyond its documented interface.

Numba optimises every function and makes machine code of it, and then does both again inside each
function that calls it. That is half of a first answer's wait, and `built_once` avoids it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typeconv import Conversion
from numba.np.arrayobj import populate_array

__all__ = ["CPUDispatcher", "Conversion", "array_at", "built_once", "call_llvm", "is_building"]

_WRAPPER = "_ZN7cpython"
"""How the names begin of the functions through which Python enters compiled code."""
_ALIGNMENT = 64
"""The bytes of a cache line. A vector that straddles two is loaded at half the speed."""


class _Library(JITCodeLibrary):
    """A function's code. If only compiled code can call it, it is left for its callers to build."""

    _is_part = False

    def _optimize_functions(self, module: Any) -> None:
        """Only tidy a function whose loops do not matter. All is optimised once it is linked."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if function.is_declaration:
                continue
            is_small = any(b"optsize" in words for words in function.attributes)
            if is_small or function.name.startswith(_WRAPPER):
                passes = binding.create_new_function_pass_manager()
                passes.add_sroa_pass()
                passes.add_instruction_combine_pass()
                passes.add_simplify_cfg_pass()
                passes.add_refprune_pass()
                passes.run(function, self._codegen._pass_builder())
            else:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        names = (function.name for function in self._final_module.functions)
        self._is_part = not any(name.startswith(_WRAPPER) for name in names)
        if not self._is_part:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_part:
            self._finalized = True
        else:
            super()._finalize_final_module()

    @property
    def codegen(self) -> Any:
        # Numba would write a pointer into the machine code, of which a part has none.
        return SimpleNamespace(set_env=lambda *_: None) if self._is_part else self._codegen


@contextmanager
def built_once() -> Iterator[None]:
    """Compile so that only the functions that Python can call are optimised and assembled."""
    with global_compiler_lock:
        codegen = cpu_target.target_context.codegen()
        usual, codegen._library_class = codegen._library_class, _Library
        try:
            yield
        finally:
            codegen._library_class = usual


def is_building() -> bool:
    """Tell whether this thread is within `built_once`."""
    codegen = cpu_target.target_context.codegen()
    return global_compiler_lock.is_locked() and codegen._library_class is _Library


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def array_at(context: Any, builder: Any, kind: Any, shape: list[Any], data: Any = None) -> Any:
    """Emit a contiguous array that borrows the memory at ``data``, or else owns new zeros."""
    element = context.get_data_type(kind.dtype)
    steps = [cgutils.intp_t(context.get_abi_sizeof(element))]
    for length in reversed(shape):
        steps.insert(0, builder.mul(steps[0], length))
    owner = None
    if data is None:
        owner = context.nrt.meminfo_alloc_aligned(builder, steps[0], _ALIGNMENT)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, steps[0], 0)
    array = context.make_array(kind)(context, builder)
    pointer = builder.bitcast(data, element.as_pointer())
    return populate_array(array, pointer, shape, steps[1:], steps[-1], owner)._getvalue()
