"""Calls of the C library's mathematical functions, on a float or on each lane of a vector."""

import contextlib
from collections.abc import Iterator

from llvmlite import ir

from srcad.compiler.backends.native.support.emit import (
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


def start_function(
    module: Value, symbol: str, type: Type, arity: int, inlining: str
) -> tuple[Builder, list[Term]]:
    """Begins a function of the module's own, whose arguments and result have one type."""
    function = declare(module, symbol, type, [type] * arity)
    function.linkage = "internal"
    for attribute in "nounwind", inlining:
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    return builder, [Term(builder, argument) for argument in function.args]


@contextlib.contextmanager
def if_any_lane(flags: Term) -> Iterator[None]:
    """Opens a branch that is seldom taken."""
    lanes = ir.IntType(getattr(flags.type, "count", 1))
    with flags.builder.if_then(flags.cast("bitcast", lanes).ne(0), likely=False):
        yield


class _PureAttributes(ir.FunctionAttributes):  # type: ignore[misc]
    _known = frozenset({"nounwind", "readnone", "willreturn"})


def from_library(name: str, *arguments: Term) -> Term:
    builder, type = arguments[0].builder, arguments[0].type
    if isinstance(type, ir.VectorType):
        function = _lane_by_lane(builder.module, name, type, len(arguments))
        return Term(builder, builder.call(function, arguments))
    # Not every C library exports the float versions. Nothing reads errno, so the call is pure.
    function = declare(builder.module, name, F64, [F64] * len(arguments))
    function.attributes = _PureAttributes(sorted(_PureAttributes._known))
    result = builder.call(function, [argument.cast("fpext", F64) for argument in arguments])
    return Term(builder, result).cast("fptrunc", type)


def _lane_by_lane(module: Value, name: str, type: Type, arity: int) -> Value:
    symbol = f"math.{name}.{type_suffix(type)}.lanes"
    if symbol not in module.globals:
        builder, vectors = start_function(module, symbol, type, arity, "noinline")
        result = Variable(builder, vectors[0])
        with count(builder, 0, type.count) as index:
            lane = index.cast("trunc", I32)
            numbers = [Term(builder, builder.extract_element(vector, lane)) for vector in vectors]
            result.set(builder.insert_element(result.get(), from_library(name, *numbers), lane))
        builder.ret(result.get())
    return module.globals[symbol]
