"""Finds the tests whose answer may hang on an exact tie between an input and another value.

    x == key        x < key or x > key        np.max(np.abs(x - key)) < 1e-12
    np.allclose(np.log(x), np.log(key))       abs(x / key - 1) < 1e-12

That is how a cache knows a hit. A test of one side alone, or with a wide tolerance, is not one.
"""

from __future__ import annotations

import enum
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from srcad.compiler.analysis.aliasing import is_view
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    calls_in,
    inputs_of,
    values_in,
    walk,
)
from srcad.kinds import is_inexact

# A tolerance up to this stands for equality. A wider one is a deadband, and means what it says.
NARROW = 1e-4


class Test(enum.Enum):
    EQUAL = "equal"
    CLOSE = "close"
    ORDER = "order"
    NONZERO = "nonzero"


# At a tie, the direction in which the first operand has to move to change the answer.
SIDES: dict[Any, int] = {np.less: -1, np.greater_equal: -1, np.greater: 1, np.less_equal: 1}
_TESTS: dict[Any, Test] = {
    **dict.fromkeys((np.equal, np.not_equal, np.array_equal, np.array_equiv), Test.EQUAL),
    **dict.fromkeys((np.isclose, np.allclose, math.isclose), Test.CLOSE),
    **dict.fromkeys(SIDES, Test.ORDER),
    **dict.fromkeys((np.any, np.count_nonzero, bool, operator.truth, operator.not_), Test.NONZERO),
}
_WHOLE_COPIES = (np.copy, np.array, np.asarray, float)
_COPIES = (operator.getitem, np.ravel, np.reshape, *_WHOLE_COPIES)
# A distance is made of these, which give zero for zero.
_KEEP_ZERO = (
    *(np.absolute, np.fabs, np.square, np.sqrt, np.power, np.multiply, np.divide, np.negative),
    *(np.sum, np.mean, np.max, np.maximum, np.linalg.norm, np.matmul, np.hypot, *_COPIES),
    *(np.sin, np.tan, np.sinh, np.tanh, np.arcsin, np.arctan, np.arctan2, np.expm1, np.log1p),
)
# These are zero where their argument ties 1.
_LOGARITHMS = (np.log, np.log2, np.log10)

Graph = dict[Value, list[Value]]
Spellings = Callable[[Operand], Any]


def test_of(function: Any) -> Test | None:
    """For a function in its main spelling."""
    return _TESTS.get(function)


class Tie(NamedTuple):
    """Two values may tie where `call` is made. One is `held`, which comes from input `key`."""

    call: Call
    key: Value
    held: Operand
    other: Operand
    # Whether their shapes are sure to broadcast.
    broadcasts: bool
    # Whether `held` is all of the key, or of what a loop carries in its place.
    is_whole: bool
    # If set, it matters only when this is narrow.
    tolerance: Operand = None


def ties_in(block: Block, keys: Collection[Value]) -> list[Tie]:
    calls = [call for call in calls_in(block) if not call.derived]
    tests = [call for call in calls if test_of(call.entry.function)]
    if not keys or not (tests or any(type(statement) is If for statement in walk(block))):
        return []
    joins = _joins(block)
    copies = _extended(joins, (c for c in calls if c.entry.function in _COPIES or is_view(c)))
    copies = _extended(copies, filter(_has_one_input, calls), every=True)
    spellings = _spellings(calls)
    if not (meetings := dict(_meetings(block, calls, tests, joins, spellings))):
        return []
    parts = {key: reachable([key], copies.__getitem__) for key in keys if is_inexact(key.kind)}
    whole_copies = _extended(joins, (c for c in calls if c.entry.function in _WHOLE_COPIES))
    wholes = {key: reachable([key], whole_copies.__getitem__) for key in parts}
    makers = {call.results[0]: call for call in calls if len(call.results) == 1}
    for part in set().union(*parts.values()):
        makers.pop(part, None)
    return [
        Tie(
            call,
            key,
            held,
            other,
            broadcasts,
            type(held) is Value and held in wholes[key],
            tolerance,
        )
        for call, tolerance in meetings.items()
        for first, second, broadcasts in _pairs(call, makers, spellings)
        for held, other in ((first, second), (second, first))
        for key in parts
        if not parts[key].isdisjoint(values_in(held)) and values_in(other)
    ]


def _pairs(
    call: Call, makers: dict[Value, Call], spellings: Spellings
) -> list[tuple[Operand, Operand, bool]]:
    """What a call sets side by side, and what would make those tie, as `x` and `y` in `x / y == 1`.

    Each pair comes with whether it broadcasts.
    """
    function = call.entry.function
    first, second = (call.args[0], 1) if function in _LOGARITHMS else call.args[:2]
    found = [(first, second, function not in (np.array_equal, np.array_equiv))]
    seen = set()
    for first, second, _ in found:
        if (spelled := spellings((first, second))) in seen:
            continue
        seen.add(spelled)
        left, right = (makers.get(x) if type(x) is Value else None for x in (first, second))
        for ratio, one in (left, second), (right, first):
            if ratio and ratio.entry.function is np.divide and _is_one(one):
                found.append((ratio.args[0], ratio.args[1], True))
        if left and right and left.entry is right.entry:
            operands = zip(left.args, right.args, strict=False)
            found += [(a, b, False) for a, b in operands if spellings(a) != spellings(b)]
    return found


def _meetings(
    block: Block, calls: list[Call], tests: list[Call], joins: Graph, spellings: Spellings
) -> Iterator[tuple[Call, Operand]]:
    """The calls that set two values side by side for a test, each with its tolerance."""
    sides = defaultdict(set)
    orders = [call for call in tests if call.entry.function in SIDES and len(call.args) > 1]
    for call in orders:
        first, second = map(spellings, call.args[:2])
        sides[first, second].add(SIDES[call.entry.function])
        sides[second, first].add(-SIDES[call.entry.function])
    # What reaches a test of its size, with the tolerance of that test.
    measured: list[tuple[Operand, Operand]] = [
        (statement.condition, None) for statement in walk(block) if type(statement) is If
    ]
    for call in tests:
        test, settings = test_of(call.entry.function), (*call.args[2:4], *call.kwargs.values())
        if test is Test.NONZERO:
            measured.append((call.args[0], None))
        elif len(call.args) > 1 and not any(map(_is_wide, settings)):
            if test is not Test.ORDER or len(sides[*map(spellings, call.args[:2])]) == 2:
                yield call, None
            pairs = (call.args[:2], call.args[1::-1])
            measured += [(value, limit) for value, limit in pairs if not _is_wide(limit)]
    zeros = _extended(joins, filter(_keeps_zero, calls), every=True)
    sources: Graph = defaultdict(list)
    for value, targets in zeros.items():
        for target in targets:
            sources[target].append(value)
    distances = (np.subtract, *_LOGARITHMS)
    differences = {c.results[0]: c for c in calls if c.entry.function in distances and c.results}
    limits = defaultdict(list)
    for size, limit in measured:
        for source in reachable(values_in(size), sources.__getitem__) & differences.keys():
            limits[differences[source]].append(limit)
    for call, found in limits.items():
        yield call, found[0] if len(found) == 1 else None


def _spellings(calls: list[Call]) -> Spellings:
    """Gives a key that is the same for two values which are computed alike, as `x[0]` twice."""
    numbers: dict[Value, int] = {}
    known: dict[Any, int] = {}

    def spelling(operand: Operand) -> Any:
        if isinstance(operand, tuple):
            return tuple(map(spelling, operand))
        return numbers.get(operand, operand) if type(operand) is Value else str(operand)

    for call in calls:
        if len(call.results) == 1:
            numbers[call.results[0]] = known.setdefault(
                (call.entry, spelling(call.args)), len(known)
            )
    return spelling


def _has_one_input(call: Call) -> bool:
    """What is made from a key alone, as `key + 1e-300` is, stands for it."""
    return len(set(inputs_of(call))) == 1 and all(is_inexact(r.kind) for r in call.results)


def _is_one(operand: Operand) -> bool:
    return isinstance(operand, float | int | np.floating) and operand == 1


def _is_wide(tolerance: Operand) -> bool:
    return isinstance(tolerance, float | int | np.floating) and abs(float(tolerance)) > NARROW


def _keeps_zero(call: Call) -> bool:
    if call.entry.function is np.add:  # of two parts of a distance, and not of a constant
        return len(inputs_of(call)) == 2
    return call.entry.function in _KEEP_ZERO


def _joins(block: Block) -> Graph:
    """Where branches and loops hand each value on to."""
    found: Graph = defaultdict(list)
    for statement in walk(block):
        links: list[tuple[Any, Any]] = []
        if isinstance(statement, If):
            links = [(arm.yields, statement.results) for arm in (statement.then, statement.orelse)]
        elif isinstance(statement, Loop):
            params = statement.body.params
            links = [(statement.inits, params), (statement.body.yields, params)]
            links.append((params, statement.results))
        for source, target in (pair for link in links for pair in zip(*link, strict=True)):
            if type(source) is Value:
                found[source].append(target)
    return found


def _extended(graph: Graph, calls: Iterator[Call], every: bool = False) -> Graph:
    """With edges to the results of these calls, from their first argument or from `every` one."""
    found: Graph = defaultdict(list, {value: [*targets] for value, targets in graph.items()})
    for call in calls:
        for value in values_in(call.args if every else call.args[:1]):
            found[value] += call.results
    return found
