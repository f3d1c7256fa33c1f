"""Checks the invariants of the IR. With SRCAD_STRICT=1 that is done after every pass."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    Function,
    If,
    Loop,
    Operand,
    Value,
    blocks_of,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.kinds import Array, Kind, Scalar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class InvalidIR(AssertionError):
    """A pass broke an invariant: a fault in srcad, never in the user's code."""


def is_strict() -> bool:
    return os.environ.get("SRCAD_STRICT") == "1"


def describe_fault(error: Exception) -> str:
    return f"the compiler failed with {error!r}; set SRCAD_STRICT=1 for the traceback"


def verify(function: Function) -> None:
    if len(function.body.yields) != 1:
        raise InvalidIR(f"{function.name} must return one operand")
    verifier = _Verifier()
    verifier.block(function.body, [])
    verifier.require_outside(set(verifier.free))


def verified(run: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Marks a pass, which changes the first block among its arguments.

    The block may read values from outside, but none that it defined before the pass.
    """

    @functools.wraps(run)
    def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if not is_strict():
            return run(*args, **kwargs)
        block = next(each for each in args if isinstance(each, Block))
        before = _defined_in(block)
        result = run(*args, **kwargs)
        try:
            verifier = _Verifier()
            verifier.block(block, [])
            verifier.require_outside(before | verifier.seen)
        except InvalidIR as error:
            raise InvalidIR(f"after {run.__qualname__}, {error}") from None
        return result

    return checked


def _defined_in(block: Block) -> set[Value]:
    defined = set(block.params)
    for statement in walk(block):
        defined.update(statement.results)
        if isinstance(statement, Loop):
            defined.update(statement.body.params, values_in(statement.index))
    return defined


class _Verifier:
    def __init__(self) -> None:
        self.scope: set[Value] = set()
        self.seen: set[Value] = set()
        # The values that were read while they were not in scope.
        self.free: list[Value] = []
        self._locals: dict[Block, list[Value]] = {}

    def require_outside(self, inside: set[Value]) -> None:
        for value in self.free:
            if value in inside:
                raise InvalidIR(f"{value} is read where it is not defined")

    def block(self, block: Block, extra: list[Value], mirrored: Block | None = None) -> None:
        """Until values are saved, a backward block may read those of the one that it mirrors."""
        lent = self._locals.get(mirrored, []) if mirrored else []
        self.scope.update(lent)
        defined = self._locals[block] = []
        self._define([*extra, *block.params], defined)
        for statement in block.body:
            self._read(inputs_of(statement))
            if not isinstance(statement, Call):
                self._region(statement)
            self._define(statement.results, defined)
        self._read(values_in(block.yields))
        self.scope.difference_update(defined, lent)

    def _region(self, statement: If | Loop) -> None:
        index = values_in(statement.index) if isinstance(statement, Loop) else []
        for k, inner in enumerate(blocks_of(statement)):
            self.block(inner, index, blocks_of(statement.mirror)[k] if statement.mirror else None)
        if isinstance(statement, If):
            for arm in blocks_of(statement):
                _verify_flow(arm.yields, statement.results)
        else:
            for operands in (statement.inits, statement.body.yields, statement.results):
                _verify_flow(operands, statement.body.params)

    def _define(self, values: list[Value], defined: list[Value]) -> None:
        for value in values:
            if value in self.seen:
                raise InvalidIR(f"{value} is assigned twice")
            self.seen.add(value)
        self.scope.update(values)
        defined += values

    def _read(self, values: list[Value]) -> None:
        if not self.scope.issuperset(values):
            self.free += [value for value in values if value not in self.scope]


def _verify_flow(operands: Sequence[Operand], targets: list[Value]) -> None:
    if len(operands) != len(targets):
        raise InvalidIR(f"{len(operands)} operands flow into {targets}")
    for operand, target in zip(operands, targets, strict=True):
        # A forward half hands on None for what is undefined, so that its tape can hold it.
        if (
            operand is not UNDEFINED
            and operand is not None
            and not _fits(operand_kind(operand), target.kind)
        ):
            raise InvalidIR(f"{operand!r} flows into {target}")


def _fits(source: Kind | None, target: Kind) -> bool:
    if isinstance(target, Array):
        return isinstance(source, Array) and (source.dtype, source.ndim) == (
            target.dtype,
            target.ndim,
        )
    return isinstance(source, Scalar) if isinstance(target, Scalar) else True
