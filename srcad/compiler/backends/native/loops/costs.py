"""Rough measures of work, in simple instructions."""

import math

from srcad.compiler.backends.native.loops.indices import highest, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    For,
    Invoke,
    Kernel,
    Let,
    Statement,
    bodies_of,
)

_SIMPLE = frozenset(
    (
        *("add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", "copysign"),
        *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "signbit", "select", "cast"),
        *("floor", "ceil", "trunc", "rint", "outweighs", "estimate", "left_shift", "right_shift"),
        *("add_overflows", "subtract_overflows", "multiply_overflows"),
    )
)
_COSTS = {
    **dict.fromkeys(_SIMPLE, 1),
    **dict.fromkeys(("divide", "sqrt", "floor_divide", "remainder"), 5),
    "copy": 0,
}
_FUNCTION, _CALL = 30, 200


def cost_of(statement: Statement) -> int:
    """Of running a statement once, not counting its bodies."""
    if isinstance(statement, Let):
        return _COSTS.get(statement.operation, _FUNCTION)
    return _CALL if isinstance(statement, Invoke) else 1


def is_elementary_function(let: Let) -> bool:
    """Such a function is dear, and its last bit may differ between scalar and vector code."""
    return let.operation not in _COSTS


def repetitions(statement: Statement) -> float:
    """At most how often a statement runs its bodies; it may be infinite."""
    if isinstance(statement, Kernel):
        return largest_size(statement.extents)
    if isinstance(statement, For):
        return math.inf if statement.count is None else max(highest(statement.count), 0)
    return 1


def work_of(body: list[Statement]) -> float:
    """An upper bound, which may be infinite."""
    total = 0.0
    for statement in body:
        total += cost_of(statement)
        if (bodies := bodies_of(statement)) and (times := repetitions(statement)):
            total += times * (1 + max(map(work_of, bodies)))
    return total
