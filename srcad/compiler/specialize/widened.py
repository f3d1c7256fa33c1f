"""Keeps the meaning of numbers that a branch, a loop or `max` has given another type.

    total = 0                      total, is_int = 0.0, True
    for v in x:                    for v in x:
        if v > 9: total += v   ->      if v > 9: total, is_int = total + v, False
    y = np.full(3, total)          y = np.full(3, total)
    y[0] = 0.5                     if is_int: leave()
                                   y[0] = 0.5

Python's int is held as a float, and Python's float as the float32 on the other path. That seldom
shows, so a flag travels beside a number only if it comes to a place where it would.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterable

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import is_write
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Loop,
    Operand,
    Value,
    blocks_of,
    inputs_of,
    map_values,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.specialize.inference import infer
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import BOOL, FLOAT, INT, Array, Kind, Scalar, is_inexact, is_integer
from srcad.runtime.scalars import largest, smallest

_EXACT = 2.0**53
_FLAG = dataclasses.replace(BOOL, python=None)


def keep_types(machine: Machine, block: Block, kept: Iterable[Value] = ()) -> dict[Value, Operand]:
    """Leaves where the true type would show. Returns which of the `kept` values are integers."""
    choices = _choices(block)
    _Doubles(machine, block, choices).guard(())
    return _Integers(machine, block, choices).guard(kept)


def _choices(block: Block) -> dict[Value, list[Operand]]:
    """The floats that are one of several operands."""
    found: dict[Value, list[Operand]] = {}
    for statement in walk(block):
        if isinstance(statement, Call):
            if statement.function in (largest, smallest):
                found[statement.results[0]] = [*statement.args]
            continue
        for k, result in enumerate(statement.results):
            found[result] = [inner.yields[k] for inner in blocks_of(statement)]
            if isinstance(statement, Loop):
                param = statement.body.params[k]
                found[param], found[result] = [*found[result], statement.inits[k]], [param]
    return {value: operands for value, operands in found.items() if is_inexact(value.kind)}


class _Flags:
    """`suspects` may have another type than their kind says; each comes from its `sources`."""

    reason: str

    def __init__(self, machine: Machine, block: Block, choices: dict[Value, list[Operand]]) -> None:
        self.machine, self.block = machine, block
        self.suspects = {
            value
            for value, operands in choices.items()
            if any(self.is_widened(operand, value) for operand in operands)
        }
        self.sources = dict(choices)
        # The calls that would act otherwise, each with the suspects whose type decides that.
        self.sinks: dict[Call, list[Value]] = {}
        # Those of them that do so only for a large number.
        self.if_large: set[Call] = set()
        self.flags: dict[Value, Operand] = {}
        calls = [s for s in walk(block) if isinstance(s, Call)] if self.suspects else []
        count = 0
        while count != len(self.suspects):
            count = len(self.suspects)
            self.suspects.update(v for v, given in choices.items() if self.suspects_in(given))
            for call in calls:
                is_choice = bool(call.results) and call.results[0] in choices
                if not is_choice and (given := self.suspects_in(inputs_of(call))):
                    self.examine(call, given)

    def is_widened(self, operand: Operand, value: Value) -> bool:
        raise NotImplementedError

    def true_kind(self, kind: Kind) -> Kind:
        raise NotImplementedError

    def examine(self, call: Call, given: list[Value]) -> None:
        raise NotImplementedError

    def suspects_in(self, operands: Operand) -> list[Value]:
        return [value for value in values_in(operands) if value in self.suspects]

    def true_results(self, call: Call, given: list[Value]) -> list[tuple[Value, Kind]]:
        """The kind of each result if all the suspects have their other type."""
        others = {value: Value(self.true_kind(value.kind)) for value in given}
        args, kwargs = map_values((call.args, call.kwargs), lambda v: others.get(v, v))
        try:
            kind = infer(call.entry, call.function, args, kwargs).kind if call.results else ()
        except NotStatic:
            return []
        kinds = kind if isinstance(kind, tuple) else (kind,)
        return [(value, each) for value, each in zip(call.results, kinds, strict=False) if each]

    def guard(self, kept: Iterable[Value]) -> dict[Value, Operand]:
        kept = self.suspects_in([*kept])
        wanted = [*kept, *(value for given in self.sinks.values() for value in given)]
        if wanted:
            self.needed = reachable(wanted, lambda v: self.suspects_in(self.sources.get(v, [])))
            origin = self.machine.origin
            self._visit(self.block)
            self.machine.origin = origin
        return {value: self.flags[value] for value in kept}

    def _flag(self, operand: Operand, value: Value) -> Operand:
        if type(operand) is Value and operand in self.suspects:
            return self.flags[operand]
        return self.is_widened(operand, value)

    def _both(self, a: Operand, b: Operand) -> Operand:
        if isinstance(a, bool) or isinstance(b, bool):
            return (b if a else False) if isinstance(a, bool) else (a if b else False)
        return self._test(operator.and_, a, b)

    def _test(self, function: object, *operands: Operand) -> Value:
        result: Value = self.machine.emit(function, operands, _FLAG)
        return result

    def _visit(self, block: Block) -> None:
        statements, block.body = block.body, []
        with self.machine.inside(block):
            for statement in statements:
                block.body.append(statement)
                self.machine.origin = statement.origin
                if isinstance(statement, Call):
                    self._call(statement)
                else:
                    self._region(statement)

    def _call(self, call: Call) -> None:
        for result in (result for result in call.results if result in self.needed):
            if call.function in (largest, smallest):
                self.flags[result] = self._of_first_equal(result, call.args)
            else:
                flags = (self._flag(source, result) for source in self.sources[result])
                self.flags[result] = functools.reduce(self._both, flags)
        if call in self.sinks:
            flag = functools.reduce(self._both, map(self.flags.__getitem__, self.sinks[call]))
            flag = self._both(flag, self._is_large(call)) if call in self.if_large else flag
            leaving = If(flag, Block(), Block(), [], call.origin)
            with self.machine.inside(leaving.then):
                self.machine.emit(rt.leave, (self.reason,), None)
            self.machine.block.body.append(leaving)

    def _is_large(self, call: Call) -> Operand:
        numbers = (v for v in (*call.results, *inputs_of(call)) if isinstance(v.kind, Scalar))
        sizes = (self.machine.emit(abs, (number,), number.kind) for number in numbers)
        tests = (self._test(operator.ge, size, _EXACT) for size in sizes)
        return functools.reduce(functools.partial(self._test, operator.or_), tests)

    def _of_first_equal(self, result: Value, operands: tuple[Operand, ...]) -> Operand:
        flag = self._flag(operands[-1], result)
        for operand in reversed(operands[:-1]):
            is_it = self._both(
                self._test(operator.eq, operand, result), self._flag(operand, result)
            )
            is_later = self._both(self._test(operator.ne, operand, result), flag)
            flag = self._test(operator.or_, is_it, is_later)
        return flag

    def _region(self, region: If | Loop) -> None:
        holders = list(region.body.params if isinstance(region, Loop) else region.results)
        slots = [k for k, value in enumerate(holders) if value in self.needed]

        def add_flags(values: list[Value]) -> None:
            for value in [values[k] for k in slots]:
                name = value.name and f"{value.name}_is_widened"
                self.flags[value] = flag = Value(_FLAG, name)
                values.append(flag)

        if isinstance(region, Loop):
            region.inits += [self._flag(region.inits[k], holders[k]) for k in slots]
            add_flags(region.body.params)
        for block in blocks_of(region):
            self._visit(block)
            block.yields += [self._flag(block.yields[k], holders[k]) for k in slots]
        add_flags(region.results)


class _Integers(_Flags):
    reason = "a number that is a float on other paths is an integer here, and that matters"

    def is_widened(self, operand: Operand, value: Value) -> bool:
        return is_integer(operand_kind(operand)) or id(operand) in self.machine.were_integers

    def true_kind(self, kind: Kind) -> Kind:
        return dataclasses.replace(kind, dtype=INT.dtype) if isinstance(kind, Array) else INT

    def examine(self, call: Call, given: list[Value]) -> None:
        if is_write(call):
            if call.subject in given:
                self.sinks[call] = [call.subject]
            return
        for result, kind in self.true_results(call, given):
            if (
                is_inexact(result.kind)
                and isinstance(kind, Scalar | Array)
                and kind.dtype.kind in "iu"
            ):
                self.suspects.add(result)
                self.sources[result] = [*given]
                if kind.dtype != INT.dtype or result in self.machine.dtype_asked:
                    self.sinks[call] = given
                elif self._may_be_large(call):
                    self.sinks[call] = given
                    self.if_large.add(call)

    def _may_be_large(self, call: Call) -> bool:
        """Whether the result is a number made from an integer that a float may not hold."""
        return all(isinstance(result.kind, Scalar) for result in call.results) and any(
            is_integer(operand_kind(arg)) and not (isinstance(arg, int) and abs(arg) < 2**26)
            for arg in call.args
            if call.function is not operator.getitem
        )


class _Doubles(_Flags):
    reason = "a number that is a float32 on other paths is a double here, and that matters"

    def is_widened(self, operand: Operand, value: Value) -> bool:
        """Zero, as in `total = 0.0` or `max(x, 0.0)`, loses nothing by being narrow."""
        kind = operand_kind(operand)
        is_double = isinstance(kind, Scalar) and kind.dtype == FLOAT.dtype and operand != 0
        return (
            is_double and _is_narrow(value.kind) and id(operand) not in self.machine.were_integers
        )

    def true_kind(self, kind: Kind) -> Kind:
        return FLOAT

    def examine(self, call: Call, given: list[Value]) -> None:
        """The double is rounded in any case where it meets a value that is sure to be narrow."""
        others = [value.kind for value in inputs_of(call) if value not in given]
        strong = [k for k in others if is_inexact(k) and getattr(k, "python", False) is not True]
        if not (strong and all(map(_is_narrow, strong))):
            self.sinks[call] = given


def _is_narrow(kind: Kind) -> bool:
    return isinstance(kind, Scalar | Array) and np.finfo(kind.dtype).bits < 64
