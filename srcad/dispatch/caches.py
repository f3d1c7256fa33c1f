"""Makes compiled code leave for the tape at a hit in a cache, which it would take for a constant.

    if x == key:                   if x == key: leave
        ...              becomes   if x == key:
                                       ...

So a miss stays compiled, and the tape alone decides what a tie means.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Collection, Sequence

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.ties import NARROW, Tie, ties_in
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Operand,
    Statement,
    Value,
    all_blocks,
    calls_in,
    clone,
    operand_kind,
    values_in,
)
from srcad.compiler.specialize import Inputs, Machine, primitives
from srcad.compiler.specialize.arrays import numeric_kind
from srcad.dispatch.kernels import Kernel
from srcad.kinds import Scalar

_REASON = "a value exactly ties one from an earlier call, as in a cache"


def leave_at_hits(machine: Machine, block: Block, differentiated: Sequence[Value]) -> None:
    """For a whole unit. It can fill a cache only in place, or on a path that is not compiled."""
    inputs, calls = machine.inputs, list(calls_in(block))
    has_gap = any(call in machine.gaps for call in calls)
    if not has_gap and not any(map(is_write, calls)):
        return
    memory = Memory(block)
    state = [
        value
        for value, read in inputs.read_of.items()
        if read.parent not in (inputs.args, inputs.kwargs) and value not in differentiated
        if has_gap or (value in memory and memory.is_written(value))
    ]
    ties = [
        tie
        for tie in _varied(block, memory, ties_in(block, state), differentiated)
        if has_gap or not _is_scratch(tie, calls, memory)
    ]
    _insert_checks(block, ties, inputs.params)


def _is_scratch(tie: Tie, calls: list[Call], memory: Memory) -> bool:
    """Whether the array is written before anything reads it, as a table that is used again is."""
    region = memory.region(tie.key)
    for call in calls:
        operands = [value for value in values_in(call.args) if value in memory]
        if is_write(call) and memory.region(call.subject) is region:
            return True
        is_read = call.function is not rt.dim and not any(v in memory for v in call.results)
        if call is tie.call or (is_read and any(memory.region(v) is region for v in operands)):
            return False
    return False


def _varied(block: Block, memory: Memory, ties: list[Tie], active: Sequence[Value]) -> list[Tie]:
    others = values_in([tie.other for tie in ties])
    varied = active_values(block, memory, active, others) if ties else set()
    return [tie for tie in ties if not varied.isdisjoint(values_in(tie.other))]


@functools.lru_cache(maxsize=1024)
def possible_keys(kernel: Kernel, active: tuple[int, ...]) -> tuple[int, ...]:
    """The positions of the inputs that may tie a value which depends on the `active` ones."""
    block, inputs = kernel.block, kernel.inputs
    if not (ties := ties_in(block, inputs)):
        return ()
    keys = {tie.key for tie in _varied(block, Memory(block), ties, [inputs[k] for k in active])}
    return tuple(k for k, value in enumerate(inputs) if value in keys)


@functools.lru_cache(maxsize=256)
def leaving_at_hits(kernel: Kernel, keys: tuple[int, ...]) -> Kernel:
    """The kernel, with checks on the inputs at these positions."""
    copies: dict[Value, Operand] = {}
    block = clone(kernel.block, copies)
    _insert_checks(block, ties_in(block, [block.params[k] for k in keys]), block.params)
    containers = {
        v: cls for old, cls in kernel.containers.items() for v in values_in(copies.get(old))
    }
    return dataclasses.replace(kernel, block=block, containers=containers, dispatchers={})


def _insert_checks(block: Block, ties: list[Tie], inputs: Collection[Value]) -> None:
    checks: dict[Statement, list[Statement]] = {}
    for tie in ties:
        checks.setdefault(tie.call, []).extend(_check(tie, inputs).body)
    for inner in all_blocks(block) if ties else ():
        inner.body = [part for each in inner.body for part in (*checks.get(each, ()), each)]


def _check(tie: Tie, inputs: Collection[Value]) -> Block:
    machine = Machine(Inputs(None, (), {}))
    machine.origin, machine.derived, whole = tie.call.origin, True, machine.block

    def require(function: object, *operands: Operand) -> None:
        holds = primitives.compute(machine, function, *primitives.as_arguments(machine, operands))
        if getattr(holds.kind, "ndim", 0):
            holds = primitives.compute(machine, np.all, holds)
        machine.block.body.append(If(holds, inner := Block(), Block(), [], machine.origin))
        machine.block = inner

    kinds = [operand_kind(each) for each in (tie.held, tie.other)]
    broadcasts = all(type(kind) is Scalar for kind in kinds) or (tie.broadcasts and all(kinds))
    require(operator.eq if broadcasts else np.array_equal, tie.held, tie.other)
    # What a loop carries is a key only while it has the value that it came in with.
    kind = numeric_kind(tie.key)
    is_alike = all(getattr(kinds[0], a, None) == getattr(kind, a) for a in ("ndim", "dtype"))
    if tie.is_whole and is_alike and tie.held is not tie.key:
        require(operator.eq if type(kinds[0]) is Scalar else np.array_equal, tie.held, tie.key)
    if type(tie.tolerance) is Value and tie.tolerance in inputs:
        require(operator.le, tie.tolerance, NARROW)
    machine.derived = False
    machine.emit(rt.leave, (_REASON,), None)
    return whole
