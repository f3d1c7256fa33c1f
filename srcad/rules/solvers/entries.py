"""Entries for solvers, whose rules need the tape and the operators, and are loaded on first use."""

import functools
import importlib
from typing import Any

from srcad.rules.declare import composite
from srcad.rules.python.intrinsics import plainly


@functools.cache
def _rule(solver: Any, name: str, module: str, functions: tuple[str, ...]) -> Any:
    home = importlib.import_module(f"srcad.solvers.{module}")
    calls = importlib.import_module("srcad.solvers.calls")
    return calls.Rule(solver, name, *(getattr(home, function) for function in functions))


def on_the_tape(solver: Any, name: str, module: str, *functions: str) -> Any:
    """A definition that hands the call to `differentiate`, and perhaps `run`, of that module."""

    def definition(*args: Any, **kwargs: Any) -> Any:
        return plainly(_rule, solver, name, module, functions)(*args, **kwargs)

    return definition


def declare_solvers(library: Any, names: str, module: str, *functions: str) -> None:
    for short in names.split():
        solver, name = getattr(library, short), f"{library.__name__}.{short}"
        composite(solver, name=name)(on_the_tape(solver, name, module, *functions))
