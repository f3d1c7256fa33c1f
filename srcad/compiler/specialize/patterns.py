"""`match`, as the chain of tests that it stands for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gast

from srcad.compiler.specialize import (
    arrays,
    calls,
    containers,
    expressions,
    names,
    operators,
    regions,
    statements,
)
from srcad.compiler.specialize.abstract import Abstract, is_leaf
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import ARRAYS_ARE_SEQUENCES

Captures = dict[str, Abstract]
Test = Callable[[], Abstract]


def execute_match(machine: Machine, node: Any) -> None:
    subject = expressions.evaluate(machine, node.subject)

    def try_cases(cases: list[Any]) -> None:
        if cases:
            body = partial(statements.execute, machine, cases[0].body)
            is_chosen = _is_chosen(machine, cases[0], subject)
            regions.branch(machine, is_chosen, body, partial(try_cases, cases[1:]))

    try_cases(node.cases)


def _is_chosen(machine: Machine, case: Any, subject: Abstract) -> Abstract:
    """Names are bound once the whole pattern fits, and stay bound if the guard then fails."""
    statements.locate(machine, case.pattern)
    captures: Captures = {}
    fits = _fits(machine, case.pattern, subject, captures)
    if not captures and case.guard is None:
        return fits

    def bind_and_guard() -> Abstract:
        for name, value in captures.items():
            names.store(machine, name, value)
        return True if case.guard is None else expressions.condition(machine, case.guard)

    return regions.branch(machine, fits, bind_and_guard, lambda: False)


def _fits(machine: Machine, pattern: Any, subject: Abstract, captures: Captures) -> Abstract:
    match pattern:
        case gast.MatchValue():
            value = expressions.evaluate(machine, pattern.value)
            return operators.truth(machine, operators.binary(machine, operator.eq, subject, value))
        case gast.MatchSingleton():
            return operators.identical(machine, subject, pattern.value)
        case gast.MatchAs():
            if pattern.name is not None:
                captures[pattern.name] = subject
            return pattern.pattern is None or _fits(machine, pattern.pattern, subject, captures)
        case gast.MatchOr():
            tests = [partial(_fits_alone, machine, each, subject) for each in pattern.patterns]
            return _first_that_is(True, machine, tests)
        case gast.MatchClass() if not (pattern.patterns or pattern.kwd_patterns):
            cls = expressions.evaluate(machine, pattern.cls)
            if isinstance(cls, type):
                return calls.call(machine, isinstance, (subject, cls), {})
        case gast.MatchSequence() if not any(type(p) is gast.MatchStar for p in pattern.patterns):
            return _fits_items(machine, pattern.patterns, subject, captures)
    raise NotStatic("a `match` takes an object, a mapping or a starred sequence apart")


def _fits_alone(machine: Machine, alternative: Any, subject: Abstract) -> Abstract:
    captures: Captures = {}
    fits = _fits(machine, alternative, subject, captures)
    if captures:
        raise NotStatic("the alternatives of a pattern bind names")
    return fits


def _fits_items(
    machine: Machine, patterns: list[Any], subject: Abstract, captures: Captures
) -> Abstract:
    if arrays.is_array(subject) and ARRAYS_ARE_SEQUENCES:
        raise NotStatic("a sequence pattern is tried on an array")
    if is_leaf(subject) or subject is None or isinstance(subject, str):
        return False
    if not containers.is_sequence(subject):
        raise NotStatic("a sequence pattern is tried on something other than a list or tuple")
    items = containers.items_of(machine, subject)
    if len(items) != len(patterns):
        return False
    pairs = zip(patterns, items, strict=True)
    return _first_that_is(
        False, machine, [partial(_fits, machine, *pair, captures) for pair in pairs]
    )


def _first_that_is(decisive: bool, machine: Machine, tests: Sequence[Test]) -> Abstract:
    """The tests joined by `or` if True is decisive, and by `and` if False is."""
    if len(tests) <= 1:
        return tests[0]() if tests else not decisive
    arms: list[Test] = [lambda: decisive, partial(_first_that_is, decisive, machine, tests[1:])]
    return regions.branch(machine, tests[0](), *(arms if decisive else reversed(arms)))
