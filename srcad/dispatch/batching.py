"""`vmap` at compile time: a loop over the examples, which vectorisation then turns into lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.influence import Influence
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.chunks import chunk_length, chunk_loop
from srcad.compiler.batching.sweeping import written_inputs
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Value,
    all_blocks,
    as_value,
    calls_in,
    clone,
    map_values,
    operand_kind,
    walk,
)
from srcad.compiler.specialize import Machine, arrays, regions
from srcad.compiler.specialize.abstract import Abstract, Builtin
from srcad.dispatch import jobs, trees
from srcad.dispatch.flattening import abstract_of, tree_of
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Scalar

if TYPE_CHECKING:
    from srcad.dispatch.operators import Arguments, Keywords, Operators


def carry_out(
    operators: Operators, job: jobs.Map, callee: Abstract, args: Arguments, kwargs: Keywords
) -> Abstract:
    def run(machine: Machine, /) -> Abstract:
        return _mapped(operators, job, callee, args, kwargs)

    if not operators.is_outermost:
        return run(operators.machine)
    trace = operators.trace(Builtin(run), (), {}, ())
    unstacked = _filled_at_once(operators.builder, trace.block, [*trees.leaves(trace.result)])
    trace.result = trees.map_leaves(trace.result, lambda leaf: map_values(leaf, unstacked))
    operators.machine.block.body += trace.block.body
    if operators.builder.optimistic:
        leaves = trees.leaves(trace.result)
        operators.derivatives.update(leaf for leaf in leaves if _holds_floats(leaf))
    return abstract_of(operators.machine, trace.result)


def _filled_at_once(
    builder: Builder, block: Block, stacks: list[Operand]
) -> Callable[[Value], Value]:
    """For a result that one write fills, gives a copy of what is written. Most such are dropped."""
    shapes, memory, found = builder.shapes, Memory(block), dict[Value, Value]()
    shapes.analyse(block)
    statements, block.body = block.body, []
    for write in statements:
        if isinstance(write, Call) and write.function is operator.setitem:
            stack, (index, rows) = write.subject, write.args[1:]
            is_alone = stack in stacks and len(memory.family(stack).uses) == 1
            is_forward = type(index) is slice and index.step in (None, 1)
            if is_alone and is_forward and builder.same_shape(stack, rows):
                with builder.deriving(block):
                    dtype = arrays.numeric_kind(stack).dtype
                    found[stack] = builder.copy(builder.in_dtype(as_value(rows), dtype))
                continue
        block.body.append(write)
    return lambda value: found.get(value, value)


def _holds_floats(leaf: Abstract) -> bool:
    return arrays.is_array(leaf) and arrays.numeric_kind(leaf).dtype.kind in "fc"


def _mapped(
    operators: Operators, job: jobs.Map, callee: Abstract, args: Arguments, kwargs: Keywords
) -> Abstract:
    builder, machine, origin = operators.builder, operators.machine, operators.machine.origin
    axes = job.axes_for(len(args))
    if len(axes) != len(args):
        raise NotStatic("in_axes does not fit the arguments")
    index, reading, lengths = Value(INT, "example"), Block(), list[Operand]()

    def row(leaf: Abstract, axis: int) -> Abstract:
        if not arrays.is_array(leaf):
            return leaf
        ndim = arrays.numeric_kind(leaf).ndim
        if not -ndim <= axis < ndim:
            raise NotStatic("an array does not have the axis that is mapped")
        axis %= ndim
        lengths.append(arrays.length(machine, leaf, axis))
        with machine.inside(reading):
            found = builder.read(leaf, (*[slice(None)] * axis, index) if axis else index)
        found.name = leaf.name and f"{leaf.name}_row"
        return found

    def example(argument: Abstract, axis: int | None) -> Abstract:
        if axis is None:
            return argument
        before = len(lengths)
        rows = trees.map_leaves(tree_of(machine, argument), lambda leaf: row(leaf, axis))
        if len(lengths) == before:
            raise NotStatic("an argument that is mapped holds no array")
        return abstract_of(machine, rows)

    given = tuple(map(example, args, axes))
    count = _common_length(builder, lengths)
    builder.shapes.analyse(Block(machine.block.body + reading.body))
    trace = operators.trace(callee, given, kwargs, (), may_vectorize=False)
    body = Block(reading.body + trace.block.body, [*trees.leaves(trace.result)])
    if any(map(is_seen_outside, calls_in(body))):
        raise NotStatic("a function that is mapped prints or draws")
    machine.origin = origin
    stacks = _allocated(builder, body, index, count)
    _store(builder, body, index, stacks)
    _emit_loop(builder, body, index, count)
    return abstract_of(machine, trees.with_leaves(trace.result, stacks))


def _common_length(builder: Builder, lengths: list[Operand]) -> Operand:
    if not lengths:
        raise NotStatic("no argument is mapped")
    count, *others = lengths
    regions.require(builder.machine, builder.apply(operator.gt, count, 0), "there is no example")
    for other in others:
        fits = builder.apply(operator.eq, count, other)
        regions.require(builder.machine, fits, "the arguments differ in length")
    return count


def _allocated(builder: Builder, body: Block, index: Value, count: Operand) -> list[Operand]:
    """An array for each result. Of the trial that finds their shapes, little or nothing stays."""
    with builder.deriving(builder.machine.block):
        own: dict[Value, Operand] = {root: builder.copy(root) for root in written_inputs(body)}
        trial = clone(body, own | {index: 0})
        for block in all_blocks(trial):
            block.body = [each for each in block.body if not _ends_the_call(each)]
        for statement in walk(trial):
            statement.derived = True
            if isinstance(statement, Call):
                statement.is_watched = False
        builder.machine.block.body += trial.body
        return [
            builder.apply(np.empty, (count, *builder.shape(first)), kind.dtype)
            if isinstance(kind := operand_kind(first), Scalar | Array)
            else _setting(first)
            for first in trial.yields
        ]


def _ends_the_call(statement: object) -> bool:
    return isinstance(statement, Call) and statement.function in (rt.leave, rt.throw)


def _setting(result: Operand) -> Operand:
    if type(result) is Value:
        raise NotStatic(f"a function that is mapped returns a {result.kind}")
    return result


def _store(builder: Builder, body: Block, index: Value, stacks: list[Operand]) -> None:
    results, body.yields = body.yields, []
    builder.shapes.analyse(body)
    with builder.machine.inside(body):
        for result, stack in zip(results, stacks, strict=True):
            if type(stack) is not Value:
                continue
            if not builder.shapes.is_fixed(result):
                for pair in zip(builder.shape(result), builder.shape(stack)[1:], strict=True):
                    fits = builder.apply(operator.eq, *pair)
                    regions.require(builder.machine, fits, "the results differ in shape")
            builder.emit(operator.setitem, stack, index, result)


def _emit_loop(builder: Builder, body: Block, index: Value, count: Operand) -> None:
    settings, into = builder.settings, builder.machine.block
    loop = Loop((0, count, 1), index, [], body, [], origin=builder.machine.origin, is_map=True)
    if settings.interpreted and settings.vectorizes and not settings.careful:
        varying = Influence(body, Memory(body), lambda f: f.external).reached_from([index])
        if chunk := chunk_length(builder.shapes, body, varying, count):
            chunks, start, stop = chunk_loop(builder, count, chunk)
            loop.bounds, into = (start, stop, 1), chunks.body
    into.body.append(loop)
