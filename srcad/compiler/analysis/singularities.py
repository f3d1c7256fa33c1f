"""Finds the products of a derivative in which a zero can meet an infinity or a NaN.

Code that is shown to a reader keeps `chain` only there. The analysis takes the inputs to be finite,
and sums and products not to overflow. A product is at risk if

- its slope comes, by arithmetic or linear maps, from a function with a pole or a limited domain;
- a mask has thrown entries of the cotangent away;
- a subscript or a branch has, and the slope depends in any way on such a function.
"""

from __future__ import annotations

import cmath
import enum
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.analysis.effects import may_be_builtin
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    calls_in,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.kinds import is_inexact
from srcad.rules.entry import Form, View

_FINITE = {np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute, np.square}
_FINITE |= {np.sin, np.cos, np.arctan, np.maximum, np.minimum, np.conjugate, np.hypot}
_KEEPS_SIGN = (np.sum, np.mean, np.sqrt, np.broadcast_to, np.max, np.min, float)
_NEEDS_POSITIVE = (np.log, np.log2, np.log10, np.sqrt, np.power, np.reciprocal)


class Sign(enum.IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


class Zeros(enum.IntEnum):
    """Why some entries of a cotangent are zero whatever the inputs are."""

    NONE = 0
    UNUSED = 1
    MASKED = 2


class Singularities:
    def __init__(self, block: Block) -> None:
        self._memory = Memory(block)
        self._signs: dict[Value, Sign] = {}
        self._nonzero: set[Value] = set()
        self._singular: set[Value] = set()
        self._makers: dict[Value, Call] = {}
        self._derived: set[Value] = set()
        self._zeros: dict[Value, Zeros] = {}
        self._writes: dict[Value, list[Call]] = defaultdict(list)
        for call in calls_in(block):
            self._note(call)
        # Infinities also go through memory, branches and loops.
        self._singular = reachable(self._singular, self._flows(block, self._passed_on).__getitem__)
        self._tainted = reachable(self._singular, self._flows(block, inputs_of).__getitem__)
        # Levels only rise, and each round carries them once more round the loops.
        known = None
        while known != self._zeros:
            known = dict(self._zeros)
            self._spread_zeros(block)

    def is_at_risk(self, chain: Call) -> bool:
        g, slope = chain.args[:2]
        if chain.function is rt.chain_matmul and chain.args[2]:
            g, slope = slope, g
        if self._is_nonzero(g):
            return False
        if self._is_singular(slope):
            return True
        zeros = self._zeros_of(g)
        return zeros is Zeros.MASKED or (zeros is Zeros.UNUSED and slope in self._tainted)

    def may_be_undefined(self, call: Call) -> bool:
        """Whether the call itself can make an infinity or a NaN of finite operands."""
        function, args = _function_of(call), call.args
        if call.entry.form is not Form.ELEMENTWISE or not is_inexact(call.results[0].kind):
            return False
        if function in _FINITE or function in (np.tanh, np.where, rt.chain, float):
            return any(type(a) is not Value and self._is_singular(a) for a in args)
        if function is np.divide:
            return not self._is_nonzero(args[1])
        if function is np.power and type(args[1]) in (int, float) and args[1] in range(9):
            return False
        if function is np.log1p:
            return self._sign(args[0]) is Sign.ANY
        return not (function in _NEEDS_POSITIVE and self._sign(args[0]) is Sign.POSITIVE)

    def _note(self, call: Call) -> None:
        if is_write(call):
            self._writes[self._memory.family(call.subject).root].append(call)
        if call.derived:
            self._derived.update(call.results)
        if len(call.results) != 1:
            return
        if self._memory.is_written(call.results[0]):
            self._singular.update(call.results if self.may_be_undefined(call) else ())
            return
        (result,), function, args = call.results, _function_of(call), call.args
        self._makers[result] = call
        self._signs[result] = self._sign_of(call)
        if self._peak_of(result):
            return
        keeps_zeros = function in (np.multiply, np.negative, np.divide, rt.chain)
        if function is np.divide and self._is_singular(args[1]):
            keeps_zeros, self._signs[result] = False, min(self._signs[result], Sign.NOT_NEGATIVE)
        if (keeps_zeros and all(map(self._is_nonzero, args))) or (
            function in (np.broadcast_to, rt.unbroadcast) and self._is_nonzero(args[0])
        ):
            self._nonzero.add(result)
        if not call.derived and _raises_instead(call):
            self._nonzero.update(values_in(args[-1:] if function in (np.divide, np.log) else ()))
        elif self.may_be_undefined(call) or any(map(self._is_singular, self._passed_on(call))):
            self._singular.add(result)

    def _passed_on(self, call: Call) -> Sequence[Operand]:
        """The operands whose infinities can be infinities of the result."""
        function = _function_of(call)
        if function is np.divide:
            return call.args[:1]
        if call.results and self._peak_of(call.results[0]):
            return ()
        is_moved = call.entry.view is View.ALWAYS
        is_kept = call.entry.form is Form.ELEMENTWISE and function is not np.tanh
        if call.entry.form in (Form.LINEAR, Form.MULTILINEAR, Form.MEMORY):
            return inputs_of(call)
        return call.args if is_moved or is_kept else ()

    def _flows(
        self, block: Block, operands: Callable[[Call], Sequence[Operand]]
    ) -> dict[Value, list[Value]]:
        """For each value, those that have it among their `operands` or that it is written to."""
        flows: dict[Value, list[Value]] = defaultdict(list)
        for statement in walk(block):
            pairs: Any
            if isinstance(statement, Call):
                written = values_in(statement.args[:1]) if not statement.results else []
                written += [self._memory.family(a).root for a in written if a in self._memory]
                pairs = [(a, b) for a in operands(statement) for b in statement.results + written]
            elif isinstance(statement, If):
                yields = statement.then.yields + statement.orelse.yields
                pairs = zip(yields, statement.results * 2, strict=True)
            else:
                body = statement.body
                sources = [*statement.inits, *body.yields, *body.params]
                pairs = zip(sources, body.params * 2 + statement.results, strict=True)
            for source, target in pairs:
                if type(source) is Value and is_inexact(source.kind):
                    flows[source].append(target)
        return flows

    def _sign_of(self, call: Call) -> Sign:
        function, args = _function_of(call), call.args
        signs = [*map(self._sign, args)]
        if function is rt.dim:
            return Sign.POSITIVE  # where a length is zero, there are no entries to divide
        if function is np.sum and (peak := self._peak_of(args[0])):
            return Sign.POSITIVE if _axis_of(peak) == _axis_of(call) else Sign.NOT_NEGATIVE
        is_square = function is np.multiply and args[0] is args[1]
        is_square |= function is np.power and type(args[1]) is int and args[1] == 2
        if is_square or function in (np.exp, np.absolute, np.square):
            return Sign.NOT_NEGATIVE
        if function is np.add:
            return max(signs) if all(signs) else Sign.ANY
        if function in (np.multiply, np.divide):
            return min(signs)
        return signs[0] if function in _KEEPS_SIGN and signs else Sign.ANY

    def _peak_of(self, operand: Operand) -> Call | None:
        """The `max` in `exp(x - max(x))`, which is finite and has an entry of 1."""

        def made_by(operand: Operand, function: Any) -> Call | None:
            call = self._makers.get(operand) if type(operand) is Value else None
            return call if call and call.entry.function is function else None

        power = made_by(operand, np.exp)
        shifted = power and made_by(power.args[0], np.subtract)
        peak = shifted and made_by(shifted.args[1], np.max)
        return peak if shifted and peak and peak.args[0] is shifted.args[0] else None

    def _sign(self, operand: Operand) -> Sign:
        if type(operand) is Value:
            return self._signs.get(operand, Sign.ANY)
        number: Any = operand
        is_real = isinstance(operand, int | float | np.integer | np.floating)
        return Sign(int(number >= 0) + int(number > 0)) if is_real else Sign.ANY

    def _is_nonzero(self, operand: Operand) -> bool:
        if type(operand) is Value:
            return operand in self._nonzero or self._sign(operand) is Sign.POSITIVE
        return isinstance(operand, int | float | np.number) and bool(operand != 0)

    def _is_singular(self, operand: Operand) -> bool:
        if type(operand) is Value:
            return operand in self._singular
        return isinstance(operand, float | np.inexact) and not cmath.isfinite(operand)

    def _zeros_of(self, operand: Operand) -> Zeros:
        if type(operand) is not Value:
            return Zeros(isinstance(operand, int | float | np.number) and bool(operand == 0))
        if getattr(operand.kind, "dtype", None) == np.bool_:
            return Zeros.UNUSED
        return self._zeros.get(operand, Zeros.NONE)

    def _spread_zeros(self, block: Block) -> None:
        for statement in walk(block):
            if isinstance(statement, Call):
                if statement.derived and statement.results:
                    found = self._zeros_made_by(statement)
                    self._zeros.update(dict.fromkeys(statement.results, found))
            elif isinstance(statement, If) and statement.derived:
                arms = statement.results, statement.then.yields, statement.orelse.yields
                for result, *yields in zip(*arms, strict=True):
                    self._zeros[result] = max(map(self._zeros_of, yields))
            elif isinstance(statement, Loop):
                # A total that starts as zeros has other entries after one pass.
                slots = statement.body.yields, statement.body.params, statement.results
                for last, *carriers in zip(*slots, strict=True):
                    if carriers[0].role is not None:
                        self._zeros.update(dict.fromkeys(carriers, self._zeros_of(last)))

    def _zeros_made_by(self, call: Call) -> Zeros:
        function, args = _function_of(call), call.args
        if function is np.where and args[0] not in self._derived:
            return Zeros.MASKED
        if function in (np.add, np.subtract):
            return min(map(self._zeros_of, args))
        own = Zeros.UNUSED if function in (np.zeros, np.where) else Zeros.NONE
        start = max([own, *map(self._zeros_of, inputs_of(call))])
        return self._after_writes(start, self._writes.get(call.results[0], []))

    def _after_writes(self, start: Zeros, writes: list[Call]) -> Zeros:
        added, cleared = [start], [Zeros.NONE]
        for write in writes:
            _, index, value = write.args
            kinds = (getattr(each.kind, "dtype", None) for each in values_in(index))
            is_masked = any(dtype == np.bool_ for dtype in kinds)
            zeros = Zeros.MASKED if is_masked else self._zeros_of(value)
            if write.function is operator.setitem or zeros is Zeros.MASKED:
                cleared.append(zeros)
            elif index is ... and write.subject not in self._memory.view:
                added.append(zeros)
        return max(min(added), *cleared)


def _function_of(call: Call) -> Any:
    """NumPy's, also for its twin in `math`."""
    function = call.entry.function
    is_math = getattr(function, "__module__", None) == "math"
    return getattr(np, function.__name__, function) if is_math else function


def _axis_of(reduction: Call) -> Operand:
    return reduction.kwargs.get("axis", reduction.args[1] if reduction.args[1:] else None)


def _raises_instead(call: Call) -> bool:
    """Python's own arithmetic and `math` raise where NumPy's result is not finite."""
    if getattr(call.function, "__module__", None) == "math":
        return True
    is_division = call.function is operator.truediv
    return is_division and all(operand_kind(arg) and may_be_builtin(arg) for arg in call.args)
