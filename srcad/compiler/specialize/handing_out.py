"""Recipes for the abstract values that leave compiled code as real objects."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import numpy as np

from srcad import markers
from srcad.compiler.analysis.aliasing import is_view
from srcad.compiler.ir.nodes import Operand, Value, as_value, operand_kind
from srcad.compiler.recipes import (
    Applied,
    Built,
    Column,
    Constant,
    Given,
    Held,
    Output,
    Picked,
    Recipe,
    Rows,
)
from srcad.compiler.specialize import arrays, growing, lists, plain, primitives, records, regions
from srcad.compiler.specialize.abstract import (
    DEAD,
    Abstract,
    Buffered,
    Conflict,
    Either,
    External,
    Growing,
    Handle,
    Nested,
    Packed,
    Pile,
    Ref,
    Span,
    describe,
    is_constant,
)
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Array, Opaque, Scalar, Stack

_MAX_DEPTH = 32
_NO_KEYWORDS = Constant({})


class Arguments:
    """For a plain call, which is given copies. `outputs` are what the code has to hand out."""

    def __init__(self, machine: Machine, freezes: bool = False) -> None:
        self.machine, self.freezes = machine, freezes
        self.outputs: list[Value] = []
        self.used: list[int] = []
        self.has_handles = self.has_copies = False
        self._made: dict[Value | Ref, Recipe] = {}
        self._depth = 0

    def output(self, operand: Operand) -> Recipe:
        if not isinstance(operand, Value):
            return Constant(operand)
        if operand not in self.outputs:
            self.outputs.append(operand)
        return Output(self.outputs.index(operand))

    def given(self, read: Read) -> Recipe:
        self.used.append(self.machine.inputs.give(read))
        return Given(self.used[-1])

    def recipe(self, value: Nested) -> Recipe:
        if not isinstance(value, Value | Ref):
            return self._of_immutable(value)
        if value not in self._made:
            if self._depth > _MAX_DEPTH:
                raise NotStatic("an object that contains itself is kept")
            self._depth += 1
            self.has_copies |= isinstance(value, Ref) or isinstance(value.kind, Array)
            self._made[value] = self.value(value) if isinstance(value, Value) else self.ref(value)
            self._depth -= 1
        return self._made[value]

    def _of_immutable(self, value: Nested) -> Recipe:
        if is_constant(value):
            return Constant(value)
        if isinstance(value, External):
            return self.given(value.read)
        if isinstance(value, Handle):
            self.has_handles = True
            return Held(self.output(value.number))
        self.has_copies |= isinstance(value, list | dict) and bool(value)
        if isinstance(value, tuple | list):
            return Built(type(value), None, tuple(map(self.recipe, value)))
        if isinstance(value, dict):
            return Built(dict, tuple(value), tuple(map(self.recipe, value.values())))
        if isinstance(value, slice | Span):
            bounds = self.recipe((value.start, value.stop, value.step))
            return Applied(slice if isinstance(value, slice) else range, bounds, _NO_KEYWORDS)
        if isinstance(value, Either):
            return self._either(value)
        if isinstance(value, Conflict):
            raise NotStatic(f"a value that is kept {value.reason}")
        raise NotStatic(f"{describe(value)} is kept, or given to a library")

    def _either(self, either: Either) -> Recipe:
        if not (either.value is DEAD or isinstance(operand_kind(either.value), Scalar)):
            raise NotStatic("an object that may be missing is kept")
        cases = (None if either.value is DEAD else either.value, *self.machine.options)
        return Applied(operator.getitem, self.recipe((cases, either.tag)), _NO_KEYWORDS)

    def value(self, value: Value) -> Recipe:
        if isinstance(value.kind, Opaque) and value.kind.type is not str:
            raise NotStatic(f"{describe(value)} is given to a library")
        return self.output(value)

    def ref(self, ref: Ref) -> Recipe:
        if ref.cls not in (list, dict) or (ref.item and self.freezes):
            raise NotStatic(f"{describe(ref)} is given to a library")
        ref.frozen |= self.freezes
        return self.container(ref)

    def container(self, ref: Ref) -> Recipe:
        contents = self.machine.contents(ref)
        keys = None if ref.cls is list else tuple(contents)
        items = contents if keys is None else contents.values()
        parts = tuple(map(self.recipe, items))
        if ref.cls is not defaultdict:
            return Built(ref.cls, keys, parts)
        args = Built(tuple, None, (self.recipe(ref.factory), Built(dict, keys, parts)))
        return Applied(defaultdict, args, _NO_KEYWORDS)


class Results(Arguments):
    """For what outlives a piece, and so has to share memory as the plain call's objects would."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.arrays: list[Value] = []
        # The lists of arrays, each with the stack that its rows were pushed on, and its length.
        self.columns: list[tuple[Column, Value, Value]] = []

    def value(self, value: Value) -> Recipe:
        machine = self.machine
        if (read := machine.read_of(value)) and not read.is_converted:
            return self.given(read)
        if isinstance(value.kind, Opaque):
            return self.recipe(plain.held(machine, value))
        if isinstance(value.kind, Scalar):
            return self.output(value)
        call = machine.definitions.get(value)
        if call and (is_view(call) or call.function is markers.stop_gradient):
            function = call.function if callable(call.function) else call.entry.function
            return Applied(function, self.recipe(call.args), self.recipe(call.kwargs))
        self.arrays.append(value)
        return self.output(value)

    def ref(self, ref: Ref) -> Recipe:
        machine = self.machine
        contents = machine.store[ref.location]
        is_shared = ref.is_copied or (ref.frozen and machine.has_doubled_refs)
        if is_shared or getattr(contents, "may_repeat", False):
            raise NotStatic(f"which names share {describe(ref)} is known only at run time")
        if isinstance(contents, records.Records):
            return self._rows(contents, contents.shape, iter(contents.columns))
        return (
            self._column(ref)
            if isinstance(contents, Growing | Packed | Buffered)
            else self.container(ref)
        )

    def _rows(self, kept: records.Records, shape: records.Shape | str, columns: Any) -> Recipe:
        if isinstance(shape, records.Shape):
            parts = tuple(self._rows(kept, part, columns) for part in shape.parts)
            return Rows(shape.cls, shape.keys, parts)
        column = self._column(next(columns))
        if shape == records.NUMBER:
            return column
        self.has_handles |= shape == records.HANDLE
        return Picked(column, self.recipe(kept.choices) if shape == records.CHOICE else None)

    def _column(self, ref: Ref) -> Column:
        machine = self.machine
        contents = machine.store[ref.location]
        pile: Pile | None
        if isinstance(contents, Growing):
            pile, array = contents.pile, self._emptied(contents)
            assert isinstance(pile.stack.kind, Stack)
            item = pile.stack.kind.item
            is_builtin, is_nested = getattr(item, "python", False) is True, pile.is_nested
            is_exact = not getattr(item, "may_be_int", False)
        else:
            array, are_builtins, is_nested, _ = lists.packed(machine, ref)
            pile, is_exact = machine.piles.get(array), not machine.has_whole_numbers
            is_builtin = are_builtins is True and not machine.mixes_number_types
        holds_arrays = arrays.numeric_kind(array).ndim > 1
        if is_nested or not is_exact or (holds_arrays and pile is None):
            raise NotStatic("a long list is kept, whose items an array cannot tell apart")
        column = Column(self.output(array), is_builtin)
        if pile is not None and holds_arrays:
            self.columns.append((column, pile.stack, arrays.length(machine, array)))
        return column

    def _emptied(self, contents: Growing) -> Value:
        """The items as an array, of which there may be none."""
        machine = self.machine
        assert isinstance(contents.pile.stack.kind, Stack)
        item = contents.pile.stack.kind.item
        if isinstance(item, Scalar):
            return growing.unstacked(machine, contents.pile.stack, contents.length, ())
        assert isinstance(item, Array)

        def some() -> Value:
            shape = arrays.shape(machine, contents.last)
            return growing.unstacked(machine, contents.pile.stack, contents.length, shape)

        def none() -> Abstract:
            lengths = (0,) * (item.ndim + 1)
            return machine.emit(
                np.empty, (lengths, item.dtype), Array(item.dtype, len(lengths), True)
            )

        has_items = primitives.apply(machine, operator.gt, contents.length, 0)
        return as_value(regions.branch(machine, has_items, some, none))
