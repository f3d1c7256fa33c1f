"""Reads data that is kept in a list, such as edges or observations, at run-time positions.

The guard copies the list into columns, so it has to be one that nothing changes or differentiates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from srcad.compiler.ir.nodes import Value, as_value
from srcad.compiler.specialize import arrays, outside, records
from srcad.compiler.specialize.abstract import Abstract, Conflict, External, Packed, Ref
from srcad.compiler.specialize.inputs import MAX_UNROLLED_ITEMS
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.tabulating import (
    JOINED,
    OTHER,
    RAGGED,
    STACKED,
    Layout,
    tabulate,
    tabulate_with_arrays,
)

Rows = tuple[Value, Callable[[Abstract], Abstract]]


def of(machine: Machine, value: Abstract) -> Rows | None:
    """The number of rows and the function that gives one, if this is such a list."""
    value = outside.current(machine, value)
    if not isinstance(value, External) or type(value.read.value) not in (list, tuple, np.ndarray):
        return None
    inputs, read = machine.inputs, value.read
    # The arrays of a shorter list are inputs of their own, which `columns` joins.
    takes_arrays = len(read.value) > MAX_UNROLLED_ITEMS and machine.repeats.shapes is not None
    copy = tabulate_with_arrays if takes_arrays else tabulate
    table = copy(read.value)
    # A derivative may be taken by the floats of a list that is short enough to take apart.
    holds_floats = any(array.dtype.kind == "f" for array in table.arrays)
    unrolls = holds_floats or machine.longest_listed == MAX_UNROLLED_PASSES
    if not table.arrays or (unrolls and len(read.value) <= MAX_UNROLLED_ITEMS):
        return None
    machine.has_long_lists = True
    source = inputs.step(read, "{1}({0})", copy, table, read.label)
    inputs.fact(source, "{0}.layout", None, table.layout)
    inputs.tables[source] = None
    reads = inputs.attribute(source, "arrays")
    columns = [
        inputs.load(inputs.item(reads, k, f"{read.label}_{k}")) for k in range(len(table.arrays))
    ]
    count = inputs.count(read)

    def row(index: Abstract) -> Abstract:
        return _row(machine, table.layout, map(as_value, columns), index)

    return count, row


def _row(machine: Machine, layout: Layout, columns: Iterator[Value], index: Abstract) -> Abstract:
    if layout == OTHER:
        return Conflict("differs in kind from item to item")
    if layout in (STACKED, JOINED):
        machine.repeats.copied.append(column := next(columns))
        if layout == JOINED:
            spans = next(columns)
            index = slice(*(arrays.read(machine, spans, (index, k)) for k in range(2)))
        return arrays.read(machine, column, index)
    if isinstance(layout, type):
        number = arrays.read(machine, next(columns), index)
        return number if issubclass(layout, np.generic) else arrays.as_builtin(machine, number)
    cls, keys, parts = layout
    if cls == RAGGED:
        ends = next(columns)
        start, stop = (
            arrays.read(machine, arrays.read(machine, ends, part), index)
            for part in (slice(None, -1), slice(1, None))
        )
        return _list(machine, parts[0], columns, slice(start, stop))
    items = tuple(_row(machine, part, columns, index) for part in parts)
    contents = items if keys is None else dict(zip(keys, items, strict=True))
    return items if cls is tuple else _unchanging(machine, cls, contents)


def _list(machine: Machine, layout: Layout, columns: Iterator[Value], span: slice) -> Abstract:
    def numbers(cls: type) -> Ref:
        part = arrays.read(machine, next(columns), span)
        return _unchanging(machine, list, Packed(part, not issubclass(cls, np.generic)))

    if isinstance(layout, type):
        return numbers(layout)
    if isinstance(layout, str) or not all(isinstance(part, type) for part in layout[2]):
        return Conflict("holds more than numbers")
    cls, keys, parts = layout
    fields = [numbers(part) for part in parts if isinstance(part, type)]
    shape = records.Shape(cls, keys, (records.NUMBER,) * len(parts))
    return _unchanging(machine, list, records.Records(shape, fields))


def _unchanging(machine: Machine, cls: type, contents: object) -> Ref:
    ref = machine.new_ref(cls, contents)
    ref.frozen = ref.is_copied = True  # the list holds the real one
    return ref
