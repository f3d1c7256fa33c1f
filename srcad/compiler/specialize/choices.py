"""Values that the data choose: a mode such as "free" or "stuck", or `None` until there is a best.

Comparisons look at the tag. Any other use is for the number or array, and leaves if there is none.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from srcad.compiler.ir.nodes import Value, operand_kind
from srcad.compiler.specialize import containers, operators, primitives, regions
from srcad.compiler.specialize.abstract import DEAD, Abstract, Either, Span, is_constant
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Scalar, is_integer

_MOST_CANDIDATES = 32


def by_cases(machine: Machine, either: Either, act: Callable[[Abstract], Abstract]) -> Abstract:
    """`act(value)` for the value that it turns out to have."""
    cases = [(machine.number_of(option), option) for option in either.options]
    cases += [(0, either.value)] * (either.value is not DEAD)

    def case(position: int) -> Abstract:
        number, value = cases[position]
        if position + 1 == len(cases):
            return act(value)
        is_due = primitives.apply(machine, operator.eq, either.tag, number)
        return regions.branch(machine, is_due, lambda: act(value), lambda: case(position + 1))

    return case(0)


def narrowed(machine: Machine, value: Abstract) -> Abstract:
    if not isinstance(value, Either) or value.value is DEAD:
        return value
    has_value = primitives.apply(machine, operator.eq, value.tag, 0)
    regions.require(machine, has_value, f"a value may be {value.options[0]!r} where it is used")
    return value.value


def is_among(machine: Machine, number: Value, container: Abstract) -> Abstract:
    """`number in container`, for a number that is known only at run time."""
    if isinstance(container, range | Span) and is_integer(number.kind):
        return _is_in_range(machine, number, container)
    found: Abstract = False
    for candidate in _candidates(machine, container):
        if isinstance(operand_kind(candidate), Scalar):
            is_it = primitives.apply(machine, operator.eq, number, candidate)
            found = (
                is_it if found is False else primitives.apply(machine, operator.or_, found, is_it)
            )
        elif not (candidate is None or type(candidate) is str):
            raise NotStatic("a number is looked for among other things")
    if not is_integer(number.kind):  # Python finds a NaN by its identity
        regions.require(machine, primitives.apply(machine, operator.eq, number, number), "NaN")
    return operators.truth(machine, found)


def _candidates(machine: Machine, container: Abstract) -> Iterable[Abstract]:
    items: Iterable[Abstract]
    if containers.is_dict(container):
        items = containers.keys_of(machine, container)
    elif containers.is_sequence(container):
        items = containers.items_of(machine, container)
    elif type(container) is frozenset and is_constant(tuple(container)):
        items = sorted(container, key=repr)
    else:
        raise NotStatic("a number that is known only at run time is looked for")
    if len([*items]) > _MOST_CANDIDATES:
        raise NotStatic(f"a number is looked for among more than {_MOST_CANDIDATES} items")
    return items


def _is_in_range(machine: Machine, number: Value, span: range | Span) -> Abstract:
    def apply(function: object, *operands: Abstract) -> Abstract:
        return primitives.apply(machine, function, *operands)

    if not (type(span.step) is int and span.step > 0):
        raise NotStatic("a number is looked for in a range that may run backward")
    is_between = apply(operator.le, span.start, number), apply(operator.lt, number, span.stop)
    found = apply(operator.and_, *is_between)
    if span.step > 1:
        rest = apply(operator.mod, apply(operator.sub, number, span.start), span.step)
        found = apply(operator.and_, found, apply(operator.eq, rest, 0))
    return operators.truth(machine, found)


def by_key(
    machine: Machine, mapping: Abstract, key: Value, missing: Callable[[], Abstract]
) -> Abstract:
    """The entry of a short dict under an integer that is known only at run time."""
    keys = [each for each in _candidates(machine, mapping) if not isinstance(each, str | None)]
    if not is_integer(key.kind) or not all(type(each) is int for each in keys):
        raise NotStatic("the key of a dict is known only at run time")

    def entry(position: int) -> Abstract:
        if position == len(keys):
            return missing()
        is_it = primitives.apply(machine, operator.eq, key, keys[position])
        return regions.branch(
            machine,
            is_it,
            lambda: containers.get_item(machine, mapping, keys[position]),
            lambda: entry(position + 1),
        )

    return entry(0)
