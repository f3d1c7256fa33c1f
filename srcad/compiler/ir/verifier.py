"""Checks the invariants of the IR; the tests run it after every pass."""

from collections.abc import Sequence

from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Function,
    If,
    Loop,
    Operand,
    Value,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.kinds import Array, Kind, Scalar


class InvalidIR(AssertionError):
    """A pass broke an invariant: a fault in srcad, never in the user's code."""


def verify(function: Function) -> None:
    if len(function.body.yields) != 1:
        raise InvalidIR(f"{function.name} must return one operand")
    _verify_block(function.body, [], set(), set())


def _verify_block(block: Block, extra: list[Value], scope: set[Value], seen: set[Value]) -> None:
    defined: list[Value] = []

    def define(values: list[Value]) -> None:
        for value in values:
            if value in seen:
                raise InvalidIR(f"{value} is assigned twice")
            seen.add(value)
        scope.update(values)
        defined.extend(values)

    def require(values: list[Value]) -> None:
        for value in values:
            if value not in scope:
                raise InvalidIR(f"{value} is read where it is not defined")

    define([*extra, *block.params])
    for statement in block.body:
        require(inputs_of(statement))
        if isinstance(statement, If):
            for branch in (statement.then, statement.orelse):
                _verify_block(branch, [], scope, seen)
                _verify_flow(branch.yields, statement.results)
        elif isinstance(statement, Loop):
            index = [] if statement.index is None else [statement.index]
            _verify_block(statement.body, index, scope, seen)
            for operands in (statement.inits, statement.body.yields, statement.results):
                _verify_flow(operands, statement.body.params)
        define(statement.results)
    require(values_in(block.yields))
    scope.difference_update(defined)


def _verify_flow(operands: Sequence[Operand], targets: list[Value]) -> None:
    if len(operands) != len(targets):
        raise InvalidIR(f"{len(operands)} operands flow into {targets}")
    for operand, target in zip(operands, targets, strict=True):
        if operand is not UNDEFINED and not _fits(operand_kind(operand), target.kind):
            raise InvalidIR(f"{operand!r} flows into {target}")


def _fits(source: Kind | None, target: Kind) -> bool:
    if isinstance(target, Array):
        return isinstance(source, Array) and (source.dtype, source.ndim) == (
            target.dtype,
            target.ndim,
        )
    return isinstance(source, Scalar) if isinstance(target, Scalar) else True
