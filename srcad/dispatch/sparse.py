"""A sparse Jacobian at compile time: its pattern, then a sweep with a direction for each colour."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.batching.colouring import Compression, compress
from srcad.compiler.batching.directions import Selection
from srcad.compiler.batching.lanes import INDICES
from srcad.compiler.batching.patterns import Structure
from srcad.compiler.batching.sweeping import sweep, written_inputs
from srcad.compiler.ir.nodes import Block, If, Operand, Value, clone, free_values
from srcad.compiler.loops.choosing import vectorize
from srcad.compiler.optimize import passes
from srcad.compiler.specialize import arrays, regions
from srcad.errors import NotStatic
from srcad.kinds import INT, Opaque
from srcad.rules.entry import Entry, Form
from srcad.runtime import Unspecialized


class Pattern:
    """Compiled code calls this with its inputs. It works only if those that matter have changed."""

    __name__ = "pattern"

    def __init__(self, structure: Structure, mode: str) -> None:
        self.structure, self.mode = structure, mode
        self._last: tuple[list[Any], list[Any], Compression | str] | None = None

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        shapes, keys = [*map(np.shape, args)], [args[k] for k in self.structure.keys]
        last = self._last
        if last is None or last[0] != shapes or not all(map(_is_same, last[1], keys)):
            last = self._last = shapes, [*map(np.array, keys)], self._find(args)
        if isinstance(last[2], str):
            raise Unspecialized(last[2])
        return tuple(last[2])

    def _find(self, args: tuple[Any, ...]) -> Compression | str:
        try:
            return compress(self.structure.pattern(args), self.mode)
        except NotStatic as failure:
            return str(failure)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.structure, self.mode)


def _is_same(old: Any, new: Any) -> bool:
    return np.array_equal(old, new) or np.array_equal(old, new, equal_nan=True)


def sparse_parts(builder: Builder, block: Block, x: Value, mode: str) -> tuple[Operand, ...]:
    """The data, indices, index pointers and width of the Jacobian of the block's first yield."""
    if mode == "auto":
        mode = "either" if written_inputs(block) else "both"
    pattern, given, first = _pattern(builder, block, x, mode)
    is_forward, is_reverse = bool(first.forward or not first.reverse), bool(first.reverse)
    pattern.mode = "both" if is_forward and is_reverse else "forward" if is_forward else "reverse"
    kinds = INDICES, INT, INDICES, INT, INDICES, INDICES, INDICES
    with builder.deriving(Block()):
        builder.at(None)
        entry = Entry(Pattern, "the pattern", Form.ZERO)
        found = builder.machine.emit(pattern, tuple(given), kinds, entry=entry)
        opening = builder.machine.block.body
    for value, name in zip(found, Compression._fields, strict=True):
        value.name = name
    column_colours, forward, row_colours, reverse = found[:4]
    by_columns = True, Selection(forward, colours=column_colours)
    by_rows = False, Selection(reverse, colours=row_colours)
    sweeps = [by_columns] * is_forward + [by_rows] * is_reverse
    blocks = [block, *(clone(Block(block.body, block.yields[:1]), {}) for _ in sweeps[1:])]
    products = [_products(builder, each, x, *how) for each, how in zip(blocks, sweeps, strict=True)]
    block.body = opening + [statement for each in blocks for statement in each.body]
    with builder.deriving(block):
        builder.at(None)
        joined = builder.apply(np.concatenate, (*products,)) if products[1:] else products[0]
        data = builder.in_dtype(builder.read(joined, found[4]), arrays.numeric_kind(x).dtype)
        return data, *found[5:], arrays.size(builder.machine, x)


def _products(
    builder: Builder, block: Block, x: Value, is_forward: bool, colours: Selection
) -> Operand:
    with builder.machine.inside(block):
        is_needed = builder.apply(operator.gt, colours.count, 0)
        regions.require(builder.machine, is_needed, "the pattern has changed its form")
    (found,) = sweep(builder, block, [x], 1, is_forward, colours)
    if found is None:
        raise NotStatic("the Jacobian has no entries")
    with builder.deriving(block):
        builder.at(None)
        return builder.apply(np.ravel, found)


def _pattern(
    builder: Builder, block: Block, x: Value, mode: str
) -> tuple[Pattern, list[Value], Compression]:
    """Also gives the values that it takes, and what it finds for the call being compiled."""
    reason = ""
    for form in _forms(builder, Block(block.body, block.yields[:1])):
        given = list(dict.fromkeys([x, *free_values(If(True, form, Block(), []))]))
        reads = [builder.machine.read_of(value) for value in given]
        if None in reads or any(isinstance(value.kind, Opaque) for value in given):
            raise NotStatic("the pattern may depend on something other than numbers and arrays")
        form.params = given
        pattern = Pattern(Structure(form, builder.shapes), mode)
        try:
            return pattern, given, Compression(*pattern(*(read and read.value for read in reads)))
        except Unspecialized as failure:
            reason = str(failure)
    raise NotStatic(reason)


def _forms(builder: Builder, block: Block) -> Iterator[Block]:
    """Machine code keeps its loops, but a pattern is found far sooner from array operations."""
    if not builder.settings.interpreted and vectorize(builder, form := clone(block, {})):
        yield form
    passes.optimize(form := clone(block, {}), builder.shapes)
    yield form
