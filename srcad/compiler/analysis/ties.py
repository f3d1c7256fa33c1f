"""Finds the tests whose answer may hang on an exact tie between an input and another value.

    x == key        x < key or x > key        np.max(np.abs(x - key)) < 1e-12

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
_COPIES = (operator.getitem, np.copy, np.array, np.asarray, np.ravel, np.reshape, float)
# A distance is made of these, which give zero for zero.
_KEEP_ZERO = (
    *(np.absolute, np.fabs, np.square, np.sqrt, np.power, np.multiply, np.divide, np.negative),
    *(np.sum, np.mean, np.max, np.maximum, np.linalg.norm, np.matmul, np.hypot, *_COPIES),
)

Graph = dict[Value, list[Value]]


def test_of(function: Any) -> Test | None:
    """For a function in its main spelling."""
    return _TESTS.get(function)


class Tie(NamedTuple):
    """The first two arguments of `call` may tie. One is `held`, which comes from input `key`."""

    call: Call
    key: Value
    held: Operand
    other: Operand
    # If set, it matters only when this is narrow.
    tolerance: Operand = None


def ties_in(block: Block, keys: Collection[Value]) -> list[Tie]:
    calls = [call for call in calls_in(block) if not call.derived]
    tests = [call for call in calls if test_of(call.entry.function)]
    if not keys or not (tests or any(type(statement) is If for statement in walk(block))):
        return []
    joins = _joins(block)
    copies = _extended(joins, (c for c in calls if c.entry.function in _COPIES or is_view(c)))
    meetings = dict(_meetings(block, calls, tests, joins))
    found = []
    for key in (key for key in keys if is_inexact(key.kind)) if meetings else ():
        parts = reachable([key], copies.__getitem__)
        for call, tolerance in meetings.items():
            for held, other in (call.args[:2], call.args[1::-1]):
                if not parts.isdisjoint(values_in(held)) and values_in(other):
                    found.append(Tie(call, key, held, other, tolerance))
    return found


def _meetings(
    block: Block, calls: list[Call], tests: list[Call], joins: Graph
) -> Iterator[tuple[Call, Operand]]:
    """The calls that set two values side by side for a test, each with its tolerance."""
    sides, spellings = defaultdict(set), _spellings(calls)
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
    differences = {c.results[0]: c for c in calls if c.entry.function is np.subtract and c.results}
    limits = defaultdict(list)
    for size, limit in measured:
        for source in reachable(values_in(size), sources.__getitem__) & differences.keys():
            limits[differences[source]].append(limit)
    for call, found in limits.items():
        yield call, found[0] if len(found) == 1 else None


def _spellings(calls: list[Call]) -> Callable[[Operand], Any]:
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
