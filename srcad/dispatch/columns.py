"""Passes a list of like structures to compiled code by columns, and takes its gradient so too.

The code then has one parameter and one result for each field, however many items there are. The
guard joins the columns before the call, and `trees.restored` makes items of them after it.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Loop,
    Operand,
    Statement,
    Value,
    all_blocks,
    calls_in,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.specialize import arrays
from srcad.dispatch import trees
from srcad.dispatch.trees import Node, Rows, Tree
from srcad.kinds import Array, Stack, is_integer
from srcad.runtime.arrays import Stacked


class Column(NamedTuple):
    """A parameter that is `join(items)`, where each item is an input or a constant."""

    join: Any
    items: list[Operand]


def take_columns(builder: Builder, block: Block) -> dict[Value, Column]:
    """Makes a parameter of each column of inputs that the block begins with."""
    machine, columns = builder.machine, dict[Value, Column]()
    joins = {call for call in block.body if call in machine.columns}
    if not joins:
        return columns
    # An inner derivative joins its columns when its turn comes, which may be after a write.
    is_written = Memory(block).is_written
    joins = {call for call in joins if not any(map(is_written, inputs_of(call)))}
    builder.shapes.analyse(block)
    stacked: dict[Value, Value] = {}
    for call in calls_in(block):
        if call in joins:
            (column,), (items,) = call.results, call.args
            assert isinstance(items, list)
            columns[column] = Column(call.function, items)
            builder.shapes.declare(column, builder.shapes.of(column))
            stacked |= dict.fromkeys(items, column) if call.function is np.stack else {}
        elif call.function is rt.dim and call.subject in stacked and type(call.args[1]) is int:
            call.args = stacked[call.subject], call.args[1] + (call.args[1] >= 0)
    block.body = [statement for statement in block.body if statement not in joins]
    return columns


def used_columns(
    columns: dict[Value, Column], block: Block, is_interpreted: bool
) -> dict[Value, Column]:
    """Those that the finished block reads. Python can read the items where they lie."""
    users: dict[Value, list[Statement | None]] = defaultdict(list)
    for value, user in _uses(block) if columns else ():
        users[value].append(user)

    def cheapest(value: Value, column: Column) -> Column:
        if column.join is not np.stack:
            return column
        is_listed = is_interpreted and all(map(_reads_one_item, users[value]))
        return Column(Stacked if is_listed else np.array, column.items)

    return {value: cheapest(value, column) for value, column in columns.items() if users[value]}


def _reads_one_item(user: Statement | None) -> bool:
    if not isinstance(user, Call):
        return False
    if user.function is operator.getitem:
        return is_integer(operand_kind(user.args[1]))
    return user.function is rt.dim


def by_columns(builder: Builder, tree: Tree, derivatives: set[Value]) -> Tree:
    """The result, with columns in place of each list whose items are rows of the same arrays."""
    if not builder.machine.columns:
        return tree
    builder.shapes.analyse(builder.machine.block)
    makers = {value: call for call in calls_in(builder.machine.block) for value in call.results}

    uses = Counter(value for value, _ in _uses(builder.machine.block, but=rt.dim))

    def row_of(leaf: Operand, position: int) -> Value | None:
        copy = makers.get(leaf) if type(leaf) is Value and leaf in derivatives else None
        read = makers.get(copy.subject) if copy and copy.function is rt.snapshot else None
        is_row = read and read.function is operator.getitem and type(read.args[1]) is int
        return read.subject if read and is_row and read.args[1] == position else None

    def column(leaves: tuple[Operand, ...]) -> Tree:
        first, *others = {row_of(leaf, position) for position, leaf in enumerate(leaves)}
        if others or first is None:
            return Node(list, None, leaves)
        with builder.deriving(builder.machine.block):
            builder.at(None)
            is_sole = uses[first] == len(leaves) + 1 and builder.settings.interpreted
            listed = _as_list(builder, makers.get(first), len(leaves)) if is_sole else None
            derivatives.add(whole := listed or builder.copy(first))
        return whole

    def visit(tree: Tree) -> Tree:
        if not isinstance(tree, Node):
            return tree
        skeletons = [trees.map_leaves(child, lambda leaf: None) for child in tree.children]
        is_list = tree.cls in (list, tuple) and len(skeletons) > 1
        if is_list and all(skeleton == skeletons[0] for skeleton in skeletons):
            fields = [*map(column, zip(*map(trees.leaves, tree.children), strict=True))]
            if any(type(field) is Value for field in fields):
                keys = _field_names(skeletons[0])
                return Node(Rows(tree.cls, len(skeletons), skeletons[0]), keys, tuple(fields))
        return Node(tree.cls, tree.keys, tuple(map(visit, tree.children)))

    return visit(tree)


def _as_list(builder: Builder, zeros: Call | None, count: int) -> Value | None:
    """Collects the rows in a list, if a loop only adds each once to an array of zeros.

    That spares NumPy a pass over all the gradients, and a second copy of them.
    """
    block, shapes = builder.machine.block, builder.shapes
    if zeros is None or zeros.function is not np.zeros or zeros not in block.body:
        return None
    (total,) = zeros.results
    adds = (
        (loop, call)
        for loop in block.body
        if isinstance(loop, Loop) and loop.bounds == (0, count, 1) and loop.condition is None
        for call in loop.body.body
        if isinstance(call, Call) and call.function is rt.add_to and call.args[0] is total
    )
    loop, add = next(adds, (None, None))
    if loop is None or add is None or add.args[1] is not loop.index:
        return None
    row, whole = add.args[2], arrays.numeric_kind(total)
    is_alike = arrays.is_array(row) and arrays.numeric_kind(row).dtype == whole.dtype
    if not (is_alike and shapes.same(shapes.of(row), shapes.of(total)[1:])):
        return None
    with builder.deriving(Block()):
        rows = builder.emit(rt.new_stack, kind=Stack(Array(whole.dtype, whole.ndim - 1)))
        block.body.insert(block.body.index(loop), builder.machine.definitions[rows])
    with builder.deriving(pushing := Block()):
        builder.at(add.origin)
        builder.emit(rt.push, rows, builder.copy(row))
    position = loop.body.body.index(add)
    loop.body.body[position : position + 1] = pushing.body
    rows.role, rows.of = total.role, total.of
    if loop.reverse:
        rows = builder.emit(operator.getitem, rows, slice(None, None, -1), kind=rows.kind)
        rows.role, rows.of = total.role, total.of
    return rows


def _uses(block: Block, but: Any = None) -> Iterator[tuple[Value, Statement | None]]:
    """Each read of a value, with the statement that reads it: None for a yield."""
    for statement in walk(block):
        if not (isinstance(statement, Call) and statement.function is but):
            yield from ((value, statement) for value in inputs_of(statement))
    for inner in all_blocks(block):
        yield from ((value, None) for value in values_in(inner.yields))


def _field_names(item: Tree) -> tuple[Any, ...]:
    names = tuple(".".join(map(str, path)) or "items" for path in trees.paths(item))
    return names if len(set(names)) == len(names) else tuple(range(len(names)))
