"""From IR to machine code, through llvmlite.

`lowering` turns operations on arrays into the loop IR of `loops`, `passes` rearrange that, and
`codegen` writes it as LLVM text that stands on `support`. Code found in the disk cache needs only
the last of these, so the others are imported when they are first used. So is llvmlite, which some
platforms lack.
"""

from collections.abc import Callable
from typing import Any

from srcad.compiler.backends.native.function import NativeFunction
from srcad.compiler.ir.nodes import Function

__all__ = ["NativeFunction", "compile_function"]


def compile_function(
    function: Function, fallback: Callable[[], Callable[..., Any]]
) -> NativeFunction:
    """`fallback()` gives the same function as Python. Code is made at the first call."""
    from srcad.compiler.backends.native.fingerprint import fingerprint

    return NativeFunction(function, fallback, fingerprint(function))
