"""Reads a list of like structures at a position that is known only at run time.

Each field of the items is joined into one array, its *column*. So `layers[i]`, for a list of dicts,
is `{"w": layers_w[i], "b": layers_b[i]}`. Arrays that differ in their first length lie end to end.
A column is a copy, so `place_columns` checks that nothing could tell it from the items.
"""

from __future__ import annotations

import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, holds_memory
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Value,
    as_value,
    inputs_of,
    operand_kind,
    values_in,
)
from srcad.compiler.ir.nodes import walk as statements_in
from srcad.compiler.specialize import arrays, containers, primitives
from srcad.compiler.specialize.abstract import (
    Abstract,
    Conflict,
    External,
    Ref,
    as_operand,
    rebuild_tuple,
)
from srcad.compiler.specialize.inputs import Check
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.specialize.merging import Same
from srcad.compiler.specialize.repeats import Repeats
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Scalar, is_heap_type, is_integer

Item = Callable[[Abstract], Abstract]

# An item with more parts than this is not taken apart. That also ends a cycle of references.
_MOST_PARTS = 200
_UNLIKE = "the items of a list differ in kind or in shape"


class Columns:
    """`item(position)` gives an item. `refs` has the contents of each container that was read."""

    def __init__(self, machine: Machine, items: Sequence[Abstract], only_inputs: bool) -> None:
        if machine.repeats.shapes is None or machine.outside is not None:
            raise NotStatic("an item of a list is needed at compile time")
        self.machine, self.shapes, self.only_inputs = machine, machine.repeats.shapes, only_inputs
        self.refs: dict[Ref, Any] = {}
        self.is_ragged = self._has_shapes = False
        # How many entries the arrays of the first item have, in the call at hand.
        self.entries = 0
        self._parts = 0
        with machine.inputs.tentatively():
            self.item = self._joined(items)

    def _joined(self, items: Sequence[Abstract]) -> Item:
        first, self._parts = items[0], self._parts + 1
        if all(Same(first) == Same(item) for item in items):
            return lambda position: first
        if all(isinstance(operand_kind(item), Scalar) for item in items):
            return self._numbers([*map(as_operand, items)])
        if all(map(arrays.is_array, items)):
            return self._arrays([*map(as_value, items)])
        if _are_one_function(items):
            for item in items:
                item.read.checks.add(Check.IDENTITY)
            return lambda position: first
        cls = containers.class_of(first)
        if self._parts > _MOST_PARTS or any(containers.class_of(item) is not cls for item in items):
            raise NotStatic(_UNLIKE)
        fields = [self._fields(item) for item in items]
        if any(list(each) != list(fields[0]) for each in fields):
            raise NotStatic(_UNLIKE)
        parts = {key: self._field([each[key] for each in fields]) for key in fields[0]}

        def container(position: Abstract) -> Abstract:
            found = {key: part(position) for key, part in parts.items()}
            if isinstance(first, tuple):
                return rebuild_tuple(first, list(found.values()))
            ref = self.machine.new_ref(cls, tuple(found.values()) if cls is list else found)
            ref.frozen = ref.is_copied = True
            return ref

        return container

    def _field(self, items: Sequence[Abstract]) -> Item:
        """A field in which the items differ, such as a name, does no harm unless it is read."""
        try:
            return self._joined(items)
        except NotStatic:
            return lambda position: Conflict("differs from item to item")

    def _fields(self, item: Abstract) -> dict[Any, Abstract]:
        machine = self.machine
        if isinstance(item, Ref):
            self.refs[item] = machine.contents(item)
        if containers.is_sequence(item):
            return dict(enumerate(containers.items_of(machine, item)))
        if containers.class_of(item) is dict:
            return containers.entries_of(machine, item)
        if isinstance(item, Ref):
            return dict(self.refs[item])
        if not (isinstance(item, External) and _is_plain_object(machine, item.read.value)):
            raise NotStatic(_UNLIKE)
        inputs, read = machine.inputs, item.read
        names = inputs.keys(inputs.attribute(read, "__dict__"))
        order = type(read.value).__mro__
        if not all(type(name) is str and name.isidentifier() for name in names) or any(
            hasattr(vars(cls).get(name), "__set__") for cls in order for name in names
        ):
            raise NotStatic(_UNLIKE)
        return {name: inputs.load(inputs.attribute(read, name)) for name in names}

    def _numbers(self, items: Sequence[Operand]) -> Item:
        machine, (kind, *others) = self.machine, {arrays.numeric_kind(item) for item in items}
        if others or not isinstance(kind, Scalar) or kind.python is None:
            raise NotStatic(_UNLIKE)
        integers = [item for item in items if type(item) is int]
        if kind == INT and len(integers) == len(items) and not self.only_inputs:
            start = integers[0]
            if integers == list(range(start, start + len(items))):
                return lambda k: primitives.apply(machine, operator.add, k, start) if start else k
        reads = [machine.read_of(item) if type(item) is Value else None for item in items]
        if is_integer(kind) and all(reads) and len({read.value for read in reads if read}) == 1:
            # A setting that all the items agree on, such as a number of heads.
            setting = machine.pin(list(items))[0]
            return lambda position: setting
        if kind == INT and not all(type(item) is int and abs(item) < 2**63 for item in items):
            raise NotStatic("the integers in a list may be too large for an array")
        column = self._column(np.array, items, Array(kind.dtype, 1, True))

        def item(position: Abstract) -> Abstract:
            number = arrays.read(machine, column, position)
            return arrays.as_builtin(machine, number) if kind.python else number

        return item

    def _arrays(self, items: Sequence[Value]) -> Item:
        machine, kinds = self.machine, [arrays.numeric_kind(item) for item in items]
        if len({(kind.dtype, kind.ndim) for kind in kinds}) > 1 or not kinds[0].ndim:
            raise NotStatic(_UNLIKE)
        if not self._has_shapes and not all(map(machine.read_of, items)):
            self._has_shapes = True
            self.shapes.analyse(machine.block)
        first, *others = zip(*map(self.shapes.of, items), strict=True)
        if not all(map(self._are_same, others)):
            raise NotStatic(_UNLIKE)
        dtype, ndim = kinds[0].dtype, kinds[0].ndim
        self.entries += math.prod(getattr(n, "value", n) or 1 for n in self.shapes.of(items[0]))
        in_order = all(isinstance(kind, Array) and kind.contiguous for kind in kinds)
        name = _names(machine, items)[0]

        def named(array: Value) -> Value:
            array.name = name
            return array

        if self._are_same(first):
            column = self._column(np.stack, items, Array(dtype, ndim + 1, in_order))
            return lambda position: named(arrays.read(machine, column, position))
        self.is_ragged = True
        rows = self._column(np.concatenate, items, Array(dtype, ndim, in_order))
        spans = self._column(rt.row_spans, items, Array(np.dtype(np.int64), 2, True), "_spans")

        def item(position: Abstract) -> Abstract:
            start, stop = (arrays.read(machine, spans, (position, k)) for k in range(2))
            return named(arrays.read(machine, rows, slice(start, stop)))

        return item

    def _are_same(self, lengths: Sequence[Any]) -> bool:
        """Assumes nothing unless all are equal in the call at hand."""
        agree = len({getattr(length, "value", length) for length in lengths}) == 1
        return agree and all(self.shapes.lengths.same(lengths[0], length) for length in lengths)

    def _column(self, join: Any, items: Sequence[Operand], kind: Array, suffix: str = "") -> Value:
        machine, repeats = self.machine, self.machine.repeats
        key = join, *(item if type(item) is Value else repr(item) for item in items)
        if key in repeats.leading:
            return repeats.leading[key].results[0]
        is_leading = all(map(machine.read_of, values_in(items)))
        if not is_leading and (self.only_inputs or machine.regions):
            raise NotStatic("the items of a list would be joined again on each pass")
        with machine.inside(Block() if is_leading else machine.block):
            column: Value = machine.emit(join, (list(items),), kind)
        call = machine.definitions[column]
        call.derived, call.origin = True, None
        repeats.columns.append(call)
        if is_leading:
            repeats.leading[key] = call
            machine.columns.add(call)
        if name := _names(machine, items)[1]:
            column.name = name + suffix
        return column


def _are_one_function(items: Sequence[Abstract]) -> TypeGuard[Sequence[External]]:
    """Any other object may hold floats, which get a gradient at each place where it is held."""
    first, *others = (item.read.value if isinstance(item, External) else None for item in items)
    return isinstance(first, types.FunctionType) and all(other is first for other in others)


def _is_plain_object(machine: Machine, value: Any) -> bool:
    """Whether its `__dict__` is all its state, and nothing goes by which object it is."""
    written = [cls for cls in type(value).__mro__[:-1] if cls is not types.SimpleNamespace]
    hooks = ("__slots__", "__getattribute__")
    is_open = all(is_heap_type(c) and not any(vars(c).get(h) for h in hooks) for c in written)
    return is_open and hasattr(value, "__dict__") and machine.lookup(value) is None


def _names(machine: Machine, items: Sequence[Operand]) -> tuple[str | None, str | None]:
    """For an item and for its column: `w` and `layers_w`, if they are read as `layers[i]["w"]`."""
    first, last = items[0], items[-1]
    if not (type(first) is Value and type(last) is Value and first.name and last.name):
        return None, None
    if first.name != last.name:
        pairs = zip(first.name.split("_"), last.name.split("_"), strict=False)
        return None, "_".join(a for a, b in pairs if a == b) or None
    this, other = machine.read_of(first), machine.read_of(last)
    while this and other and this is not other:
        this, other = this.parent, other.parent
    owner = this.label if this and this is other and this.label.isidentifier() else "all"
    return first.name, f"{owner}_{first.name}"


def place_columns(machine: Machine, repeats: Repeats, block: Block) -> None:
    """Puts the columns of inputs at the start of a traced block, and checks every column."""
    if not (repeats.columns or repeats.copied):
        return
    used = set(values_in(block.yields))
    for statement in statements_in(block):
        used.update(inputs_of(statement))
    block.body[:0] = [call for call in repeats.leading.values() if call.results[0] in used]
    machine.has_shared_code, memory = True, Memory(block)
    # Any array from outside may share memory with an item of such a list.
    is_written = any(each.region.external and each.region.writes for each in memory.families())
    if repeats.copied and (is_written or any(map(memory.escapes, repeats.copied))):
        raise NotStatic("it reads a long list of arrays, and returns one or writes to an argument")
    for call in (call for call in repeats.columns if call in memory.site):
        if not _stays_unchanged(memory, call):
            raise NotStatic("an array in a list is written while a loop reads the list")


def _stays_unchanged(memory: Memory, call: Call) -> bool:
    (column,), items = call.results, filter(holds_memory, inputs_of(call))
    is_written = any(memory.overwritten(item, memory.site[call]) for item in items)
    return not (is_written or memory.is_written(column) or memory.escapes(column))
