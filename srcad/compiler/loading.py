"""Turns a unit into callable code, behind its guard."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from srcad.backends.python import generate
from srcad.compiler.guards import write_guard
from srcad.compiler.outcomes import Enter
from srcad.compiler.units import Unit, excuse
from srcad.frontend.headroom import headroom
from srcad.ir.nodes import Function


def load(unit: Unit, backend: str) -> Enter:
    try:
        with headroom():
            run = None if unit.function is None else _runnable(unit.function, backend)
    except Exception as error:
        unit, run = dataclasses.replace(unit, function=None, reason=excuse(error)), None
    return write_guard(unit).bind(run)


def _runnable(function: Function, backend: str) -> Callable[..., Any]:
    if backend == "python":
        return generate(function).load()
    from srcad.backends.native import compile_function

    return compile_function(function, functools.cache(lambda: generate(function).load()))
