"""The C library's mathematical functions, on floats and on vectors of any width.

All give NaN or infinity outside their domain; none raises. Each behaves as the NumPy ufunc of
the same meaning, if there is one.
"""

from collections.abc import Callable

from llvmlite import ir

from srcad.backends.native.support import elementary
from srcad.backends.native.support.emit import (
    F64,
    I32,
    Builder,
    Term,
    Type,
    Value,
    Variable,
    count,
    declare,
    type_suffix,
)
from srcad.backends.native.support.engine import host

_BRANCH_FREE: dict[str, Callable[..., Term]] = {
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "tanh": elementary.tanh,
    "log": elementary.log,
    "log1p": elementary.log1p,
}
# These hand rare arguments on to the C library.
_MOSTLY_INLINE: dict[str, Callable[..., tuple[Term, Term]]] = {
    "sin": elementary.sin,
    "cos": elementary.cos,
    "pow": elementary.power,
}
_BINARY = {"pow", "atan2", "hypot", "fmod"}
_LIBRARY_ONLY = {
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("exp2", "log2", "log10", "cbrt", "erf", "erfc", "lgamma"),
}
MATH_FUNCTIONS = frozenset({*_BRANCH_FREE, *_MOSTLY_INLINE, *_BINARY, *_LIBRARY_ONLY})
# On one number, the C library's tables give these a shorter latency than a polynomial has.
_QUICKER_IN_LIBRARY = {"exp", "log", "pow"}


def math_function(module: Value, name: str, type: Type) -> Value:
    """Defines one of `MATH_FUNCTIONS` on float, double, or a vector of either."""
    if name not in MATH_FUNCTIONS:
        raise ValueError(f"no machine code for the function {name!r}")
    symbol = f"math.{name}.{type_suffix(type)}"
    if symbol not in module.globals:
        builder, arguments = _start(module, symbol, name, type, "alwaysinline")
        builder.ret(_compute(builder, name, arguments))
    return module.globals[symbol]


def emit_math(builder: Builder, name: str, *arguments: Value) -> Value:
    function = math_function(builder.module, name, arguments[0].type)
    return builder.call(function, arguments)


def _start(
    module: Value, symbol: str, name: str, type: Type, *attributes: str
) -> tuple[Builder, list[Term]]:
    function = declare(module, symbol, type, [type] * (2 if name in _BINARY else 1))
    function.linkage = "internal"
    for attribute in ("nounwind", *attributes):
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    return builder, [Term(builder, argument) for argument in function.args]


def _compute(builder: Builder, name: str, arguments: list[Term]) -> Value:
    wide = isinstance(arguments[0].type, ir.VectorType)
    inline = (wide or name not in _QUICKER_IN_LIBRARY) and (name != "pow" or host().has_fma)
    if inline and name in _BRANCH_FREE:
        return _BRANCH_FREE[name](*arguments)
    if inline and name in _MOSTLY_INLINE:
        result, doubtful = _MOSTLY_INLINE[name](*arguments)
        lanes = ir.IntType(getattr(doubtful.type, "count", 1))
        with builder.if_then(doubtful.cast("bitcast", lanes).ne(0), likely=False):
            # A lane's result never depends on its neighbours.
            builder.ret(doubtful.select(_from_library(builder, name, arguments), result))
        return result
    return _from_library(builder, name, arguments)


class _PureAttributes(ir.FunctionAttributes):  # type: ignore[misc]
    _known = frozenset({"nounwind", "readnone", "willreturn"})


def _from_library(builder: Builder, name: str, arguments: list[Term]) -> Term:
    type = arguments[0].type
    if isinstance(type, ir.VectorType):
        return Term(builder, builder.call(_lane_by_lane(builder.module, name, type), arguments))
    # Not every C library exports the float versions. Nothing reads errno, so the call is pure.
    function = declare(builder.module, name, F64, [F64] * len(arguments))
    function.attributes = _PureAttributes(sorted(_PureAttributes._known))
    result = builder.call(function, [argument.cast("fpext", F64) for argument in arguments])
    return Term(builder, result).cast("fptrunc", type)


def _lane_by_lane(module: Value, name: str, type: Type) -> Value:
    symbol = f"math.{name}.{type_suffix(type)}.lanes"
    if symbol not in module.globals:
        builder, vectors = _start(module, symbol, name, type, "noinline")
        result = Variable(builder, vectors[0])
        with count(builder, 0, type.count, plain=True) as index:
            lane = index.cast("trunc", I32)
            numbers = [Term(builder, builder.extract_element(vector, lane)) for vector in vectors]
            number = _from_library(builder, name, numbers)
            result.set(builder.insert_element(result.get(), number, lane))
        builder.ret(result.get())
    return module.globals[symbol]
