"""Hands a unit to its back end, and puts it behind its guard."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from srcad.compiler.backends.generated import Module
from srcad.compiler.ir.nodes import Block, Call, Function, Operand, Value
from srcad.compiler.specialize.inference import infer
from srcad.dispatch.guards import write_guard
from srcad.dispatch.outcomes import Enter
from srcad.dispatch.programs import Native, Program
from srcad.dispatch.units import Unit, fallback_reason
from srcad.kinds import Array, Scalar
from srcad.recursion import deep_recursion
from srcad.rules import table


def load(unit: Unit, backend: str) -> tuple[Program, Enter, Any]:
    try:
        with deep_recursion():
            code = None if unit.function is None else _code(unit, backend)
            run = code.load() if code else None
    except Exception as error:
        unit, code, run = (
            dataclasses.replace(unit, function=None, reason=fallback_reason(error), is_fault=True),
            None,
            None,
        )
    guard = write_guard(unit, reports_nan=backend == "native")
    return Program(guard, code), guard.bind(run), run


def _code(unit: Unit, backend: str) -> Module | Native:
    assert unit.function is not None
    if backend == "python":
        from srcad.compiler.backends.python import generate

        return generate(unit.function)
    from srcad.compiler.backends.native.fingerprint import fingerprint
    from srcad.compiler.backends.native.subroutines import without_tapes

    watched = [value for _, value in unit.to_check]
    function = without_tapes(unit.function)
    function = _reporting_nan(function, watched) if watched else function
    return Native(function, fingerprint(function))


def _reporting_nan(function: Function, watched: list[Value]) -> Function:
    """Also returns a number that is NaN if a watched entry is, found while they are at hand."""
    body = list(function.body.body)

    def apply(operation: Any, *args: Operand) -> Value:
        entry = table.builtin(operation)
        assert entry is not None
        kind = infer(entry, operation, args, {}).kind
        assert isinstance(kind, Scalar | Array)
        body.append(Call(operation, entry, args, {}, [Value(kind, role="probe")], derived=True))
        return body[-1].results[0]

    squares = [apply(np.multiply, value, value) for value in watched]
    totals = [apply(np.sum, each) if isinstance(each.kind, Array) else each for each in squares]
    total = functools.reduce(functools.partial(apply, np.add), totals)
    block = Block(body, [(function.body.yields[0], total)], function.params)
    return dataclasses.replace(function, body=block)
