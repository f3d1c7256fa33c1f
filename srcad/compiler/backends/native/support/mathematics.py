"""The C library's mathematical functions and digamma, on floats and on vectors of any width.

All give NaN or infinity outside their domain; none raises. Each behaves as the NumPy ufunc of
the same meaning, if there is one.
"""

from collections.abc import Callable

from llvmlite import ir

from srcad.compiler.backends.native.support import elementary, gamma
from srcad.compiler.backends.native.support.emit import Builder, Term, Type, Value, type_suffix
from srcad.compiler.backends.native.support.engine import host
from srcad.compiler.backends.native.support.libm import from_library, if_any_lane, start_function

_INLINE: dict[str, Callable[..., Term]] = {
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "tanh": elementary.tanh,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "digamma": gamma.digamma,
}
# These hand rare arguments on to the C library.
_MOSTLY_INLINE: dict[str, Callable[..., tuple[Term, Term]]] = {
    "sin": elementary.sin,
    "cos": elementary.cos,
    "sinh": elementary.sinh,
    "cosh": elementary.cosh,
    "atan2": elementary.atan2,
    "atan": elementary.atan,
    "asin": elementary.asin,
    "acos": elementary.acos,
    "pow": elementary.power,
    "lgamma": gamma.lgamma,
}
_BINARY = {"pow", "atan2", "hypot", "fmod"}
_LIBRARY_ONLY = {
    *("tan", "asinh", "acosh", "atanh"),
    *("exp2", "log2", "log10", "cbrt", "erf", "erfc", "tgamma"),
}
MATH_FUNCTIONS = frozenset({*_INLINE, *_MOSTLY_INLINE, *_BINARY, *_LIBRARY_ONLY})
# On one number, the C library's tables give these a shorter latency than a polynomial has.
_QUICKER_IN_LIBRARY = {"exp", "log", "pow", "lgamma", "atan2", "atan", "asin", "acos"}


def math_function(module: Value, name: str, type: Type) -> Value:
    """Defines one of `MATH_FUNCTIONS` on float, double, or a vector of either."""
    if name not in MATH_FUNCTIONS:
        raise ValueError(f"no machine code for the function {name!r}")
    symbol = f"math.{name}.{type_suffix(type)}"
    if symbol not in module.globals:
        arity = 2 if name in _BINARY else 1
        builder, arguments = start_function(module, symbol, type, arity, "alwaysinline")
        builder.ret(_compute(builder, name, arguments))
    return module.globals[symbol]


def emit_math(builder: Builder, name: str, *arguments: Value) -> Value:
    function = math_function(builder.module, name, arguments[0].type)
    return builder.call(function, arguments)


def _compute(builder: Builder, name: str, arguments: list[Term]) -> Value:
    wide = isinstance(arguments[0].type, ir.VectorType)
    inline = (wide or name not in _QUICKER_IN_LIBRARY) and (name != "pow" or host().has_fma)
    if inline and name in _INLINE:
        return _INLINE[name](*arguments)
    if inline and name in _MOSTLY_INLINE:
        result, doubtful = _MOSTLY_INLINE[name](*arguments)
        with if_any_lane(doubtful):
            # A lane's result never depends on its neighbours.
            builder.ret(doubtful.select(from_library(name, *arguments), result))
        return result
    return from_library(name, *arguments)
