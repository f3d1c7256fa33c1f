"""Kinks and repeated eigenvalues, in a block whose derivative is differentiated again.

r = norm(x)                r = norm(x)
y = (r / w) ** 2     ->    y = (1 / w) * (1 / w) * sum(x * x)
z = cos(r)                 if any(r == 0): warn_of_kink(...)
                           z = cos(r)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Operand,
    Value,
    blocks_of,
    calls_in,
    map_values,
    operand_kind,
    replace_inputs,
    values_in,
)
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize import passes
from srcad.compiler.specialize import arrays, calls, primitives
from srcad.kinds import Scalar
from srcad.rules import higher_order
from srcad.rules.entry import Entry, Form, Rule
from srcad.rules.higher_order import Multiple, kinks, revisions
from srcad.runtime.kinks import warn_of_kink

# It is not `total`, so it stays although it has no result.
_WARNING = Entry(warn_of_kink, "warn_of_kink", Form.ZERO)


@verified
def prepare_for_higher_order(builder: Builder, block: Block, inputs: list[Value]) -> None:
    """The block's yields are what is differentiated by the `inputs`."""
    if not any(call.entry in kinks or call.entry in revisions for call in calls_in(block)):
        return
    builder.watch_errors(block)
    if builder.settings.optimize:
        passes.optimize(block, builder.shapes)  # `abs(z) * abs(z)` becomes a square
    _Rewriting(builder, block, inputs).rewrite()
    _Rewriting(builder, block, inputs).warn()


class _Rewriting:
    def __init__(self, builder: Builder, block: Block, inputs: list[Value]) -> None:
        self.builder, self.block, self.memory = builder, block, Memory(block)
        self.active = active_values(block, self.memory, inputs, values_in(block.yields))
        self._multiples: dict[Value, Multiple] = {}
        self._replacements: dict[Value, Operand] = {}

    def rewrite(self) -> None:
        self._visit(self.block, self._rewrite)

    def warn(self) -> None:
        self._visit(self.block, self._warn)

    def _visit(self, block: Block, after: Callable[[Call], None]) -> None:
        """Lets `after` emit statements behind each call that a derivative passes through."""
        statements, block.body = block.body, []
        with self.builder.deriving(block):
            for statement in statements:
                replace_inputs(statement, self._current)
                block.body.append(statement)
                for inner in blocks_of(statement):
                    self._visit(inner, after)
                if isinstance(statement, Call) and self.active.intersection(statement.results):
                    self.builder.at(statement.origin)
                    after(statement)
        block.yields = map_values(block.yields, self._current)

    def _current(self, value: Value) -> Operand:
        return self._replacements.get(value, value)

    def _run(self, rule: Rule, call: Call) -> Any:
        machine = self.builder.machine
        out = tuple(call.results) if call.unpack else call.results[0]
        args = primitives.as_arguments(machine, call.args)
        named = {name: primitives.as_abstract(machine, item) for name, item in call.kwargs.items()}
        return calls.call(machine, machine.trust(rule), (out, *args), named)

    def _rewrite(self, call: Call) -> None:
        if call.entry in revisions:
            found = self._run(revisions[call.entry], call)
            pairs = list(zip(call.results, found if call.unpack else [found], strict=True))
            # A function of the vectors too gains nothing from better values.
            if not any(new is result and result in self.active for result, new in pairs):
                for result, new in pairs:
                    if new is not result:
                        self._replace(result, new)
            return
        known = [self._multiples.get(arg) if type(arg) is Value else None for arg in call.args]
        kink, found = kinks.get(call.entry), None
        if kink and kink.square and (square := self._run(kink.square, call)) is not None:
            found = Multiple(square)
        elif any(known) and not call.kwargs and not call.entry.user:
            found = higher_order.follow(self.builder.apply, call.entry, call.args, known)
        if isinstance(found, Multiple):
            if not self.memory.is_written(call.results[0]):
                self._multiples[call.results[0]] = found
        elif found is not None:
            self._replace(call.results[0], found)

    def _replace(self, result: Value, found: Operand) -> None:
        """The replacement is a new value of the same kind."""
        builder, kind = self.builder, arrays.numeric_kind(result)
        new = builder.copy(builder.as_kind(found, result))
        if isinstance(kind, Scalar) and kind.python is not None and kind != operand_kind(new):
            number = kind.dtype.type(0)
            new = builder.apply(type(number.item() if kind.python else number), new)
        self._replacements[result] = new

    def _warn(self, call: Call) -> None:
        if call.entry not in kinks or call.origin is None:
            return
        is_met = self.builder.apply(np.any, self._run(kinks[call.entry].at, call))
        if type(is_met) is Value or is_met:
            args = is_met, kinks[call.entry].name, call.origin.filename, call.origin.line
            warning = Call(warn_of_kink, _WARNING, args, {}, [], call.origin)
            self.builder.machine.block.body.append(
                If(is_met, Block([warning]), Block(), [], call.origin)
            )
