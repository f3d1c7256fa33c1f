"""A Jacobian at compile time: one sweep that carries many directions."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.directions import shares
from srcad.compiler.batching.sweeping import sweep
from srcad.compiler.ir.nodes import Block, Operand, Value, calls_in
from srcad.compiler.specialize import arrays, regions
from srcad.compiler.specialize.abstract import Abstract
from srcad.dispatch import jobs, trees
from srcad.dispatch.flattening import abstract_of
from srcad.dispatch.trees import Node, Tree
from srcad.errors import NotStatic
from srcad.kinds import is_inexact

if TYPE_CHECKING:
    from srcad.dispatch.operators import Arguments, Keywords, Operators

_MOST_BLIND_DIRECTIONS = 64


def carry_out(
    operators: Operators, job: jobs.Jacobian, callee: Abstract, args: Arguments, kwargs: Keywords
) -> Abstract:
    builder, mode = operators.builder, job.mode
    if job.of_gradient:
        callee = operators.derivative(jobs.Gradient(job.wrt, job.is_tuple, job.has_aux), callee)
    trace = operators.trace(callee, args, kwargs, job.wrt)
    result, aux = _with_aux(trace.result) if job.has_aux else (trace.result, None)
    block, inputs, outputs = trace.block, trace.inputs, list(trees.leaves(result))
    if any(arrays.numeric_kind(each).dtype.kind != "f" for each in (*inputs, *outputs)):
        raise NotStatic("a Jacobian has values that are not real floats")
    block.yields = [*outputs, *trees.leaves(aux)]
    if mode == "auto" and any(c.entry.user and not c.entry.forward for c in calls_in(block)):
        mode = "reverse"

    def row(parts: list[Operand]) -> Tree:
        remaining = iter(parts)
        each = [
            trees.map_leaves(tree, lambda leaf: next(remaining) if _varies(leaf) else None)
            for tree in trace.arguments
        ]
        return Node(tuple, None, tuple(each)) if job.is_tuple else each[0]

    with operators.transforming():
        if job.is_sparse:
            from srcad.dispatch.sparse import sparse_parts

            is_simple = not any(isinstance(tree, Node) for tree in (result, *trace.arguments))
            if job.is_tuple or not (is_simple and inputs and operators.is_outermost):
                raise NotStatic("a sparse Jacobian has several blocks, or is differentiated")
            found: Tree = Node(tuple, None, sparse_parts(builder, block, inputs[0], mode))
        else:
            if mode == "auto":
                is_tall = job.of_gradient or _is_tall(builder, block, inputs, outputs)
                mode = "forward" if is_tall else "reverse"
            blocks = _dense_blocks(builder, block, inputs, len(outputs), mode == "forward")
            found = trees.with_leaves(result, [*map(row, blocks)])
    parts = [found, trees.with_leaves(aux, block.yields[len(outputs) :])]
    known = set(operators.derivatives)
    found, aux = operators.emit(trace, parts)
    operators.derivatives -= {leaf for leaf in trees.leaves(aux) if _varies(leaf)} - known
    return abstract_of(operators.machine, Node(tuple, None, (found, aux)) if job.has_aux else found)


def _with_aux(result: Tree) -> tuple[Tree, ...]:
    if not (isinstance(result, Node) and result.cls is tuple and len(result.children) == 2):
        raise NotStatic("the result is not a pair")
    return result.children


def _varies(leaf: Abstract) -> bool:
    return type(leaf) is Value and is_inexact(leaf.kind)


def _dense_blocks(
    builder: Builder, block: Block, inputs: list[Value], count: int, is_forward: bool
) -> list[list[Operand]]:
    """Differentiates the block, and returns the Jacobian of each output by each input."""
    with builder.machine.inside(block):
        seeded = [*inputs] if is_forward else block.yields[:count]
        has_entries = builder.apply(operator.gt, shares(builder, seeded)[-1], 0)
        regions.require(builder.machine, has_entries, "the Jacobian is empty")
    found = sweep(builder, block, inputs, count, is_forward)
    outputs = block.yields[:count]

    def part(i: int, j: int) -> Operand:
        y, x = outputs[i], inputs[j]
        k, entries = (j, found[i]) if is_forward else (i, found[j])
        shape, dtype = (*builder.shape(y), *builder.shape(x)), arrays.numeric_kind(x).dtype
        if entries is None:
            entries = builder.apply(np.zeros, shape, dtype)
        else:
            if len(bounds) > 2:
                entries = builder.read(entries, slice(bounds[k], bounds[k + 1]))
            if is_forward:
                entries = builder.apply(np.moveaxis, entries, 0, -1)
            entries = builder.copy(builder.in_dtype(entries, dtype))
            if arrays.numeric_kind(x if is_forward else y).ndim != 1:
                entries = builder.apply(np.reshape, entries, shape)
        return entries if shape else builder.read(entries, ())

    with builder.deriving(block):
        builder.at(None)
        bounds = shares(builder, [*inputs] if is_forward else outputs)
        return [[part(i, j) for j in range(len(inputs))] for i in range(count)]


def _is_tall(builder: Builder, block: Block, inputs: list[Value], outputs: list[Operand]) -> bool:
    """Judged by the call being compiled; for other lengths the choice is only slower."""
    builder.shapes.analyse(block)

    def size(values: list[Operand]) -> float:
        lengths: list[list[Any]] = [
            [getattr(n, "value", n) for n in builder.shapes.of(each)] for each in values
        ]
        is_known = all(None not in shape for shape in lengths)
        return sum(map(math.prod, lengths)) if is_known else _MOST_BLIND_DIRECTIONS

    return size([*inputs]) <= size(outputs)
