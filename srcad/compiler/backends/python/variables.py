"""Leaves single assignment: values that flow into one another share a variable where they can."""

from collections.abc import Hashable

from srcad.compiler.backends.python.liveness import Lifetime, lifetimes
from srcad.compiler.backends.python.steps import Body
from srcad.compiler.ir.nodes import Value
from srcad.datatypes import dataclass


@dataclass(eq=False, slots=True)
class Variable:
    """`values` are never live at once. The variable is named after `leader`."""

    leader: Value
    values: list[Value]
    lifetime: Lifetime
    is_parameter: bool = False


def label_of(value: Value) -> Hashable:
    """Equal for values that are versions of one variable; None for a mere temporary."""
    if value.name is not None or value.role is None:
        return value.name
    return value.role, None if value.of is None else label_of(value.of) or value.of


def coalesce(body: Body) -> list[Variable]:
    """The variables, in the order of their first assignments."""
    variables = {value: Variable(value, [value], span) for value, span in lifetimes(body).items()}
    for result, carrier in body.carriers.items():
        if carrier in variables and _rank(result) > _rank(carrier):
            variables[carrier].leader = result
    for parameter in body.function.params:
        variables[parameter].is_parameter = True
    # A copy before a loop costs least, so those are the ones left if some must be.
    for moves in sorted(body.moves, key=lambda moves: moves.enters_loop):
        for target, source in zip(moves.targets, moves.sources, strict=True):
            if type(source) is Value:
                _merge(variables[target], variables[body.variable(source)], variables)
    return sorted(dict.fromkeys(variables.values()), key=lambda each: each.lifetime.spans[0])


def _merge(target: Variable, source: Variable, variables: dict[Value, Variable]) -> None:
    if target is source or not _may_share(target, source):
        return
    if target.lifetime.overlaps(source.lifetime):
        return
    named = max(
        target, source, key=lambda variable: (variable.is_parameter, _rank(variable.leader))
    )
    small, large = sorted((source, target), key=lambda variable: len(variable.values))
    large.leader, large.is_parameter = named.leader, named.is_parameter
    large.values += small.values
    large.lifetime.add(small.lifetime)
    variables.update(dict.fromkeys(small.values, large))


def _rank(value: Value) -> int:
    """How much a value's name tells the reader."""
    if value.name is not None:
        return 3
    return 0 if value.role is None else 1 + is_users(value)


def is_users(value: Value | None) -> bool:
    """Whether the user named this value, or the one that it is derived from."""
    while value is not None and value.name is None:
        value = value.of
    return value is not None


def _may_share(a: Variable, b: Variable) -> bool:
    """Whether one name would be true of both. Where the user wrote `y = x`, both names stay."""
    first, second = label_of(a.leader), label_of(b.leader)
    if first is None or second is None or first == second:
        return True
    is_fixed = a.is_parameter or b.is_parameter or a.leader.name or b.leader.name
    return not is_fixed and a.leader.role == b.leader.role
