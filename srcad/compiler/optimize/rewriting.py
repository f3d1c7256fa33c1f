"""The engine of the passes that replace one call at a time by something simpler."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, Site, holds_memory
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Statement,
    Value,
    as_value,
    blocks_of,
    inputs_of,
    map_values,
    operand_kind,
    replace_inputs,
    values_in,
    walk,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize.dead_code import drop_dead_code
from srcad.compiler.optimize.naming import inherit_name
from srcad.compiler.specialize.inference import infer
from srcad.errors import NotStatic
from srcad.kinds import INT, Array, Kind, Scalar, is_inexact
from srcad.rules import table
from srcad.rules.entry import View

# Returns the operand that stands for the call's result, or None to leave the call as it is.
Rewrite = Callable[["Rewriter", Call], Operand | None]


class Rewriter:
    @verified
    def __init__(self, block: Block, shapes: Shapes, rewrites: Mapping[Any, list[Rewrite]]) -> None:
        self.shapes, self.memory, self._rewrites = shapes, Memory(block), rewrites
        self.uses: Counter[Value] = Counter(values_in(block.yields))
        read: list[Value] = []
        made: list[Value] = []
        for statement in walk(block):
            read += inputs_of(statement)
            made += statement.results
            if type(statement) is not Call:
                read += values_in([inner.yields for inner in blocks_of(statement)])
        self.uses.update(read)
        kinds = {id(value.kind): value.kind for value in (*self.uses, *made)}.values()
        dtypes = {getattr(kind, "dtype", None) for kind in kinds if is_inexact(kind)}
        # Only beside single precision does it matter whether a number is Python's or NumPy's.
        self._mixes_precisions = not dtypes <= {None, np.dtype(float), np.dtype(complex)}
        self._replacements: dict[Value, Operand] = {}
        self._visible: dict[Value, tuple[Call, Site]] = {}
        self._body: list[Statement] = []
        # Only then can it have left code that nothing reads.
        self.has_changed = False
        self._visit(block)

    def _replace(self, value: Value) -> Operand:
        return self._replacements.get(value, value)

    def _visit(self, block: Block) -> None:
        outer, self._body = self._body, []
        for statement in block.body:
            if self._replacements and not self._replacements.keys().isdisjoint(
                inputs_of(statement)
            ):
                replace_inputs(statement, self._replace)
            if isinstance(statement, Call):
                self.current, self._site = statement, self.memory.site[statement]
                self._add(statement)
            else:
                for inner in blocks_of(statement):
                    self._visit(inner)
                self._body.append(statement)
        block.body, self._body = self._body, outer
        block.yields = map_values(block.yields, self._replace)
        for statement in block.body:
            for result in statement.results:
                self._visible.pop(result, None)

    def _add(self, call: Call) -> Operand:
        mark = len(self._body)
        for simplify in () if call.entry.user else self._rewrites.get(call.entry.function, ()):
            args = call.args
            try:
                simpler = simplify(self, call)
            except NotStatic:
                simpler = None
            if simpler is not None and self._can_stand_for(simpler, call.results[0]):
                self.has_changed = True
                return self._put_in_place(simpler, call, mark)
            if call.args is args:
                del self._body[mark:]
            else:  # It was changed in place, and may read what the rewrite has made.
                self.has_changed, mark = True, len(self._body)
        self._body.append(call)
        for result in call.results:
            self._visible[result] = call, self._site
        return call.results[0] if call.results else None

    def _can_stand_for(self, operand: Operand, value: Value) -> bool:
        new, old = operand_kind(operand), value.kind
        if isinstance(new, Array) and isinstance(old, Array):
            return (new.dtype, new.ndim) == (old.dtype, old.ndim)
        if not (isinstance(new, Scalar) and isinstance(old, Scalar)):
            return False
        if new.dtype != old.dtype:
            return False
        return new.python == old.python or not (self._mixes_precisions or new.dtype == bool)

    def _put_in_place(self, operand: Operand, call: Call, mark: int) -> Operand:
        (result,) = call.results
        made = self._visible.get(operand) if type(operand) is Value else None
        is_new = made is not None and any(made[0] is each for each in self._body[mark:])
        if type(operand) is Value and holds_memory(operand) and result not in self.memory.view:
            is_fresh = is_new and made is not None and made[0].entry.view is View.NEVER
            has_identity = self.memory.is_written(result) or self.memory.escapes(result)
            may_change = self.memory.is_written(operand) or (is_new and self._borrows_written(mark))
            needs_order = result.kind != operand.kind and self._is_reshaped(result)
            if needs_order or (not is_fresh and (has_identity or may_change)):
                operand, is_new = as_value(self.make(rt.snapshot, operand, kind=result.kind)), True
                made = self._visible[operand]
        if is_new and made is not None and made[0] is self._body[-1]:
            # The result keeps its identity, and with it all that the analyses know of it.
            made[0].results = [result]
            if isinstance(result.kind, Array):
                result.kind = as_value(operand).kind
            self._visible[result] = made
            self.shapes.infer(made[0])
            return result
        if type(operand) is Value:
            self.uses[operand] += self.uses[result] - 1
            inherit_name(operand, result)
        self._replacements[result] = operand
        return operand

    def _is_reshaped(self, value: Value) -> bool:
        return value in self.memory and self.memory.family(value).reshaped

    def _borrows_written(self, mark: int) -> bool:
        return any(
            map(self.memory.is_written, values_in([inputs_of(s) for s in self._body[mark:]]))
        )

    def make(
        self, function: Any, *args: Operand, kind: Kind | None = None, **kwargs: Any
    ) -> Operand:
        """Emits a call ahead of the one being rewritten, itself simplified."""
        entry = table.builtin(function)
        assert entry is not None, function
        if not values_in(args) and function in _FOLDABLE:
            folded: Operand = function(*args)
            return folded
        found = kind or infer(entry, function, args, kwargs).kind
        assert found is not None and not isinstance(found, tuple)
        like = self.current
        call = Call(function, entry, args, kwargs, [Value(found)], like.origin, False, like.derived)
        self.shapes.infer(call)
        self.uses[call.results[0]] = 1
        return self._add(call)

    @property
    def is_in_loop(self) -> bool:
        return bool(self._site.loops)

    def renewed(self, operand: Operand) -> Operand:
        """An operand that an analysis found before this pass began."""
        renewed: Operand = map_values(operand, self._replace)
        return renewed

    def is_temporary(self, value: Value) -> bool:
        return value.name is None and value in self._visible

    def length(self, array: Value, axis: int) -> Operand:
        return self.make(rt.dim, array, axis, kind=INT)

    def maker(self, operand: Operand) -> Call | None:
        """The call behind an operand, if it is in scope. Its arrays may have changed since."""
        found = self._visible.get(operand) if type(operand) is Value else None
        return found[0] if found and not found[0].entry.user else None

    def made_by(self, operand: Operand, *functions: Any, only_here: bool = True) -> Call | None:
        """The derived call behind an operand, if its own operands still hold what they did."""
        if type(operand) is not Value or operand not in self._visible:
            return None
        call, site = self._visible[operand]
        if call.entry.function not in functions or not call.derived or call.entry.user:
            return None
        if self.memory.is_written(operand) or (only_here and self.uses[operand] > 1):
            return None
        if only_here and site.loops != self._site.loops:
            return None
        changed = (self.memory.written_between(v, site, self._site) for v in inputs_of(call))
        return None if any(changed) else call


def rewrite(block: Block, shapes: Shapes, rewrites: Mapping[Any, list[Rewrite]]) -> None:
    """Applies the rewrites once to a block without dead code, and leaves it so."""
    if Rewriter(block, shapes, rewrites).has_changed:
        drop_dead_code(block, shapes)


def turn_into(call: Call, function: Any, *args: Operand) -> None:
    entry = table.builtin(function)
    assert entry is not None, function
    call.function, call.entry, call.args = function, entry, args


_FOLDABLE = (operator.add, operator.sub, operator.mul, operator.neg)
