"""Rough measures of work, in simple instructions."""

import math
from collections import defaultdict
from collections.abc import Container

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var, substitute, terms_of
from srcad.compiler.backends.native.loops.indices import largest_size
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
_UNKNOWN_PASSES = 8
# In bytes.
CACHE_LINE, BEYOND_CACHE = 64, 2**21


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


def work_terms(body: list[Statement], outer: Container[Var]) -> dict[tuple[Index, ...], float]:
    """An estimate to work out at run time: products of lengths, each with its factor.

    The lengths name only `outer` variables.
    """
    terms: dict[tuple[Index, ...], float] = defaultdict(float)
    for statement in body:
        terms[()] += cost_of(statement)
        lengths: list[Index | None] = []
        if isinstance(statement, Kernel | For):
            lengths = [*statement.extents] if isinstance(statement, Kernel) else [statement.count]
        elif isinstance(statement, Invoke) and statement.routine.startswith("rt.matmul"):
            lengths = [*statement.args[:3]]
        limits = [_limit(length, outer) for length in lengths]
        fixed = math.prod(max(n, 0) for n in limits if isinstance(n, int))
        free = tuple(n for n in limits if not isinstance(n, int))
        if isinstance(statement, Invoke):
            terms[free] += fixed
        for part in bodies_of(statement):
            for factors, work in work_terms(part, outer).items():
                terms[(*free, *factors)] += fixed * work / len(bodies_of(statement))
    return terms


def _limit(length: Index | None, outer: Container[Var]) -> Index:
    """The most that a length comes to as the loops around it run, or else a guess."""
    if length is None:
        return _UNKNOWN_PASSES
    while moving := [term for term in terms_of(length) if term[0] not in outer]:
        variable, factor = moving[-1]
        bounds = variable.highs if factor > 0 else variable.lows
        if not bounds or (isinstance(bounds[0], int) and abs(bounds[0]) >= 2**31):
            return _UNKNOWN_PASSES
        length = substitute(length, {variable: bounds[0]})
    assert length is not None
    return length
