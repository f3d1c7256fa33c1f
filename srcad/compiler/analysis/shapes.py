"""The symbolic shape of each array, from the registry's shape facts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import is_write
from srcad.compiler.analysis.lengths import ARITHMETIC, Length, Lengths, Symbol, follows_from_inputs
from srcad.compiler.ir.nodes import (
    UNDEFINED,
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    as_value,
    index_items,
    inputs_of,
    map_values,
    operand_kind,
)
from srcad.compiler.ir.subroutines import Subroutine
from srcad.kinds import Array, Scalar, is_integer
from srcad.rules.entry import Form, View
from srcad.rules.shapes import Asked, Broadcast, Counted, Product, Shaped, broadcast_shapes

Shape = tuple[Length, ...]
# Where a length can be read at run time: an integer operand, or an array and one of its axes.
Source = Operand


class Shapes:
    """`current(value)` is what a parameter of the unit holds in the call being compiled."""

    def __init__(self, lengths: Lengths, current: Callable[[Value], Any]) -> None:
        self.lengths = lengths
        self._current = current
        self._shapes: dict[Value, Shape] = {}
        self._integers: dict[Value, Length] = {}
        self._sources: dict[Value, tuple[Source, ...]] = {}
        self._stack_items: dict[Value, Shape] = {}
        # While a nest is analysed, the slots and axes that each loop was seen to change. Finding
        # them again on each visit would take time that doubles with each level.
        self._changing: dict[Loop, set[tuple[int, int]]] = {}
        self._depth = 0
        # Calls whose operands are not known to fit together.
        self.may_mismatch: set[Call] = set()

    def of(self, operand: Operand) -> Shape:
        if type(operand) is not Value or not isinstance(operand.kind, Array):
            return ()
        if operand not in self._shapes:
            array, axes = self._current(operand), range(operand.kind.ndim)
            self._shapes[operand] = tuple(
                Symbol() if array is None else self.lengths.of_input(operand, k, array.shape[k])
                for k in axes
            )
        return self._shapes[operand]

    def integer(self, operand: Operand) -> Any:
        """The length that an integer operand stands for; any other constant as it is."""
        if type(operand) is not Value:
            return int(operand) if isinstance(operand, np.integer) else operand
        if operand not in self._integers:
            number = self._current(operand)
            is_known = number is not None and is_integer(operand.kind)
            symbol = self.lengths.of_input(operand, None, number) if is_known else Symbol()
            self._integers[operand] = symbol
        return self._integers[operand]

    def source(self, array: Value, axis: int) -> Source:
        """The earliest place, on every path to the array, that holds one of its lengths."""
        length = self.of(array)[axis]
        if isinstance(length, int):
            return length
        return self._sources[array][axis] if array in self._sources else (array, axis)

    def is_fixed(self, operand: Operand) -> bool:
        """Whether its shape follows from the unit's inputs."""
        return all(map(follows_from_inputs, self.of(operand)))

    def declare_alike(self, new: Value, old: Value) -> None:
        self._shapes[new] = self.of(old)

    def declare(self, param: Value, lengths: Shape | Length) -> None:
        """What is known of a parameter: the shape of an array, or the value of an integer."""
        self._sources.pop(param, None)
        if isinstance(lengths, tuple):
            self._shapes[param] = lengths
        else:
            self._integers[param] = lengths

    def same(self, a: Shape, b: Shape) -> bool:
        return len(a) == len(b) and all(map(self.lengths.same, a, b))

    def analyse(self, block: Block) -> None:
        for statement in block.body:
            if isinstance(statement, Call):
                self.infer(statement)
            elif isinstance(statement, If):
                self._branch(statement)
            else:
                self._loop(statement)

    def infer(self, call: Call) -> None:
        if (
            len(call.results) == 1
            and type(kind := call.results[0].kind) is Scalar
            and kind.dtype.kind == "f"
        ):
            return
        if call.function is rt.push:
            stack, shape = call.subject, self.of(call.args[1])
            if stack in self._stack_items:
                pairs = zip(self._stack_items[stack], shape, strict=True)
                shape = tuple(a if self.lengths.same(a, b) else Symbol() for a, b in pairs)
            self._stack_items[stack] = shape
        elif is_write(call):
            return
        elif type(call.function) is Subroutine:
            self._returned(call, call.function)
        elif call.function is np.broadcast_shapes and all(type(x) is tuple for x in call.args):
            common = broadcast_shapes(*map_values(call.args, self.integer))
            for result, length in zip(call.results, common, strict=False):
                self._integers[result] = self._resolved(length, call)
        elif len(call.results) == 1 and is_integer(call.results[0].kind):
            self._integers[call.results[0]] = self._integer_result(call)
        else:
            for result in call.results:
                self._shapes.pop(result, None)
                self._sources.pop(result, None)
            if call.results and not call.unpack:
                self._array_result(call, call.results[0])

    def _returned(self, call: Call, callee: Subroutine) -> None:
        """A result has the lengths that it has in the body, where the caller can know them."""
        given: dict[Length, Length] = {}
        if callee.gradients_of is None:
            for param, arg in zip(callee.body.params, call.args, strict=False):
                given.update(zip(self.of(param), self.of(arg), strict=True))
        likes = callee.body.yields if callee.gradients_of is None else callee.gradients_of
        for result, like in zip(call.results, likes, strict=False):
            self._integers.pop(result, None)
            self._sources.pop(result, None)
            self._shapes.pop(result, None)
            # The body of a recursive function may be half made.
            if isinstance(result.kind, Array) and callee.view is View.NEVER:
                self._shapes[result] = tuple(
                    n if follows_from_inputs(n) else given.get(n, Symbol()) for n in self.of(like)
                )

    def _integer_result(self, call: Call) -> Length:
        if call.function is rt.dim and type(call.args[1]) is int:
            return self.of(call.args[0])[call.args[1]]
        formula = ARITHMETIC.get(call.function) if call.entry.form is not Form.EXPLICIT else None
        if (
            formula
            and formula.count("{") == len(call.args)
            and all(is_integer(operand_kind(operand)) for operand in call.args)
        ):
            return self.lengths.computed(formula, call.function, *map(self.integer, call.args))
        return Symbol()

    def _array_result(self, call: Call, result: Value) -> None:
        if not isinstance(result.kind, Array):
            return
        self.may_mismatch.discard(call)
        found = self._stated(call)
        if found is None or len(found) != result.kind.ndim:
            if sum(isinstance(value.kind, Array) for value in inputs_of(call)) > 1:
                self.may_mismatch.add(call)
            return
        shape = self._shapes[result] = tuple(self._resolved(length, call) for length in found)
        known: dict[Length, Source] = {}
        for value in reversed(inputs_of(call)):
            if is_integer(value.kind):
                known[self.integer(value)] = value
            known.update({n: self.source(value, k) for k, n in enumerate(self.of(value))})
        self._sources[result] = tuple(known.get(n, (result, k)) for k, n in enumerate(shape))

    def _stated(self, call: Call) -> Any:
        if call.function is rt.pop:
            shape = self._stack_items.get(call.subject)
            return shape and [n if follows_from_inputs(n) else None for n in shape]
        if call.function is operator.getitem and isinstance(call.subject.kind, Array):
            return self.indexed(call.subject, call.args[1])
        if call.entry.shape is None:
            return None
        args, kwargs = map_values((call.args, call.kwargs), self._stand_in)
        try:
            return call.entry.shape(*args, **kwargs)
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            return None

    def _stand_in(self, value: Value) -> Any:
        if isinstance(value.kind, Array):
            return Shaped(self.of(value))
        return self.integer(value) if is_integer(value.kind) else Symbol()

    def _resolved(self, length: Any, call: Call) -> Length:
        if isinstance(length, Broadcast):
            parts = tuple(self._resolved(part, call) for part in length.lengths)
            length, fits = self.lengths.broadcast(parts)
            if not fits:
                self.may_mismatch.add(call)
        if isinstance(length, Product):
            return self.lengths.product([self._resolved(part, call) for part in length.lengths])
        if isinstance(length, Counted) and all(type(n) in (int, Symbol) for n in length.bounds):
            return self.lengths.counted(*length.bounds)
        if isinstance(length, Asked):
            asked = self._resolved(length.length, call)
            return asked if self.lengths.is_natural(asked) else Symbol()
        if isinstance(length, Symbol):
            return length
        return int(length) if isinstance(length, int | np.integer) else Symbol()

    def indexed(self, array: Value, index: Operand) -> Shape | None:
        """The shape of `array[index]`; None where arrays in the index have to be broadcast."""
        items = index_items(index)
        fancy = [item for item in items if isinstance(operand_kind(item), Array)]
        if len(fancy) == len(items) > 1 and all(_axes_taken(item) == 1 for item in items):
            first, *others = map(self.of, fancy)
            is_masked = any(
                getattr(operand_kind(item), "dtype", None) == np.bool_ for item in items
            )
            if not is_masked and all(self.same(first, other) for other in others):
                return (*first, *self.of(array)[len(items) :])
        if len(fancy) > 1 or (fancy and any(is_integer(operand_kind(item)) for item in items)):
            return None
        taken = sum(_axes_taken(item) for item in items)
        axes = list(self.of(array))
        skipped = len(axes) - taken
        shape: list[Length] = []
        for item in items:
            count = skipped if item is ... else _axes_taken(item)
            mine, axes = axes[:count], axes[count:]
            if type(item) is slice:
                bounds = map(self.integer, (item.start, item.stop, item.step))
                shape.append(self.lengths.sliced(mine[0], *bounds))
            elif item is None or item is ...:
                shape += mine if item is ... else [1]
            elif isinstance(kind := operand_kind(item), Array):
                shape += [Symbol()] if kind.dtype == bool else self.of(item)
        return (*shape, *axes)

    def _branch(self, statement: If) -> None:
        self.analyse(statement.then)
        self.analyse(statement.orelse)
        arms = zip(statement.results, statement.then.yields, statement.orelse.yields, strict=True)
        for result, first, second in arms:
            self._integers.pop(result, None)
            if isinstance(result.kind, Array):
                first = second if first is UNDEFINED else first
                second = first if second is UNDEFINED else second
                self._shapes.pop(result, None)
                if first is not UNDEFINED:
                    pairs = zip(self.of(first), self.of(second), strict=True)
                    joined = (a if self.lengths.same(a, b) else Symbol() for a, b in pairs)
                    self._shapes[result] = tuple(joined)

    def _loop(self, loop: Loop) -> None:
        """Takes each carried array to keep its shape, and gives that up where a pass changes it."""
        arrays = [k for k, param in enumerate(loop.body.params) if isinstance(param.kind, Array)]
        kept = {
            (k, axis)
            for k in arrays
            if loop.inits[k] is not UNDEFINED and loop.body.yields[k] is not UNDEFINED
            for axis in range(len(self.of(loop.inits[k])))
        }
        kept -= self._changing.get(loop, set())
        self._depth += 1
        while True:
            for k in arrays:
                self._carry(loop.body.params[k], loop.inits[k], k, kept)
            self.analyse(loop.body)
            changed = {
                (k, axis)
                for k, axis in sorted(kept)
                if not self.lengths.same(
                    self.of(loop.inits[k])[axis], self.of(loop.body.yields[k])[axis]
                )
            }
            if not changed:
                break
            kept -= changed
            self._changing.setdefault(loop, set()).update(changed)
        self._depth -= 1
        if not self._depth:
            self._changing.clear()
        for k in arrays:
            self._carry(loop.results[k], loop.inits[k], k, kept)
            if loop.bounds == (0, 1, 1) and loop.body.yields[k] is not UNDEFINED:
                self._shapes[loop.results[k]] = self.of(loop.body.yields[k])

    def _carry(self, value: Value, init: Operand, slot: int, kept: set[tuple[int, int]]) -> None:
        assert isinstance(value.kind, Array)
        axes = [(k, (slot, k) in kept) for k in range(value.kind.ndim)]
        self._shapes[value] = tuple(self.of(init)[k] if same else Symbol() for k, same in axes)
        self._sources[value] = tuple(
            self.source(as_value(init), k) if same else (value, k) for k, same in axes
        )


def _axes_taken(item: Operand) -> int:
    kind = operand_kind(item)
    if isinstance(kind, Array) and kind.dtype == bool:
        return kind.ndim
    return 0 if item is None or item is ... else 1
