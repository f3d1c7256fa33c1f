"""Hands a unit to its back end, and puts it behind its guard."""

from __future__ import annotations

import dataclasses

from srcad.backends.generated import Module
from srcad.backends.python import generate
from srcad.compiler.guards import write_guard
from srcad.compiler.outcomes import Enter
from srcad.compiler.programs import Native, Program
from srcad.compiler.units import Unit, excuse
from srcad.frontend.headroom import headroom
from srcad.ir.nodes import Function


def load(unit: Unit, backend: str) -> tuple[Program, Enter]:
    try:
        with headroom():
            code = None if unit.function is None else _code(unit.function, backend)
            run = code.load() if code else None
    except Exception as error:
        unit, code, run = dataclasses.replace(unit, function=None, reason=excuse(error)), None, None
    guard = write_guard(unit)
    return Program(guard, code), guard.bind(run)


def _code(function: Function, backend: str) -> Module | Native:
    if backend == "python":
        return generate(function)
    from srcad.backends.native.fingerprint import fingerprint

    return Native(function, fingerprint(function))
