"""A Python function that means what a jitted function means.

Numba reads globals and closure variables once, when it compiles. So the *twin* has the jitted
function's code with globals of its own: the values that Numba froze, a twin for each jitted helper,
and `range` for `prange`.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import itertools
import random
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numba.typed
import numpy as np
from numba.core import ir

from srcad.libraries import is_jitted, is_library, module_of

_OWN_STREAM = (
    "it draws from Numba's own random stream, which Python cannot repeat",
    "Draw the numbers outside it, or pass it a np.random.Generator.",
)
_RANDOM_STATES = (np.random.RandomState, random.Random)


def _say_nothing(*args: Any) -> None:
    """The jitted function has printed already."""


def _dispatcher(jitted: Any) -> Any:
    """What holds the source and the compilations. A `@vectorize` function keeps that inside."""
    return jitted if hasattr(jitted, "py_func") else jitted._dispatcher


def _on_each_entry(kernel: Any) -> Any:
    def vectorized(*args: Any) -> Any:
        arrays = np.broadcast_arrays(*args)
        columns = tuple([np.ravel(array) for array in arrays])
        results = np.empty(arrays[0].size)
        for k in range(len(results)):
            results[k] = kernel(*[column[k] for column in columns])
        return results.reshape(arrays[0].shape) if arrays[0].ndim else results[0]

    return vectorized


def _frozen(jitted: Any) -> dict[str, list[Any]]:
    """What each compilation read for each name. Code from Numba's disk cache does not say."""
    found: dict[str, list[Any]] = {}
    for compiled in _dispatcher(jitted).overloads.values():
        for block in getattr(compiled.type_annotation, "blocks", {}).values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(statement.value, ir.Global | ir.FreeVar):
                    found.setdefault(statement.value.name, []).append(statement.value.value)
    return found


class Twin:
    """`function` is the twin. `obstacle` says why it must not be used, if it must not."""

    def __init__(self, jitted: Any) -> None:
        self.compilations = list(_dispatcher(jitted).overloads.values())
        self.prints = self.has_loops = False
        # The numbers, arrays and tuples that it and its helpers read from outside.
        self.constants: list[Any] = []
        self.obstacle: tuple[str, str] | None = None
        self._made: dict[int, Any] = {}
        self.function = self._of_function(jitted)

    @staticmethod
    def of(jitted: Any) -> Twin:
        """It is kept on the jitted function until that is compiled again."""
        twin: Twin | None = vars(jitted).get("_srcad_twin")
        now = list(map(id, _dispatcher(jitted).overloads.values()))
        if twin is None or not now or now != list(map(id, twin.compilations)):
            twin = vars(jitted)["_srcad_twin"] = Twin(jitted)
        return twin

    def _of_function(self, given: Any) -> Any:
        if id(given) in self._made:
            return self._made[id(given)]
        source, frozen = given, {}
        if is_jitted(given):
            source, frozen = _dispatcher(given).py_func, _frozen(given)
        code = source.__code__
        cells = tuple(CellType() for _ in code.co_freevars)
        scope = {
            name: source.__globals__.get(name) for name in ("__name__", "__file__", "__loader__")
        }
        scope |= {"__builtins__": builtins, "print": _say_nothing}
        twin = self._made[id(given)] = FunctionType(code, scope, None, source.__defaults__, cells)
        twin.__kwdefaults__ = source.__kwdefaults__
        if is_jitted(given) and _dispatcher(given) is not given:
            self._made[id(given)] = _on_each_entry(twin)
            self.has_loops = True
        steps = list(_instructions(code))
        operands = [step.argval for step in steps]
        names = {operand for operand in operands if type(operand) is str}
        used = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        self.prints |= "print" in used
        self.has_loops |= any("BACKWARD" in step.opname for step in steps)

        def read(name: str, now: Any) -> Any:
            first, *others = frozen.get(name, [now])
            if any(other is not first and not _is_equal(other, first) for other in others):
                cause = f"it was compiled several times, with different values of `{name}`"
                self.obstacle = cause, "Pass that value as an argument."
            if first is np and (name, "random") in itertools.pairwise(operands):
                self.obstacle = _OWN_STREAM
            return self._of_value(first, names)

        for name in used & source.__globals__.keys():
            scope[name] = read(name, source.__globals__[name])
        for name, cell, old in zip(code.co_freevars, cells, source.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is empty
                cell.cell_contents = read(name, old.cell_contents)
        return self._made[id(given)]

    def _of_value(self, value: Any, names: set[str]) -> Any:
        """`names` are the attributes that the code may read of it."""
        if value is numba.prange:
            return range
        if isinstance(value, numba.types.Number | numba.types.Boolean):
            return np.dtype(value.name).type
        if value is numba.typed.List:
            return list
        if value is numba.objmode:
            self.obstacle = "it calls back into Python", "Move the `objmode` block out of it."
        if is_jitted(value) or (type(value) is FunctionType and _is_users(module_of(value))):
            return self._of_function(value)
        if _draws(value):
            self.obstacle = _OWN_STREAM
        elif isinstance(value, ModuleType):
            return self._of_module(value, names)
        elif isinstance(value, float | complex | np.generic | np.ndarray | tuple):
            self.constants.append(value)
        return value

    def _of_module(self, module: ModuleType, names: set[str]) -> Any:
        if is_library(module.__name__):
            return module
        used = {name: getattr(module, name) for name in names if hasattr(module, name)}
        return SimpleNamespace(**{k: self._of_value(v, names - {k}) for k, v in used.items()})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions inside it too."""
    for step in dis.get_instructions(code):
        if step.opname != "EXTENDED_ARG":
            yield step
        if type(step.argval) is CodeType:
            yield from _instructions(step.argval)


def _is_users(module: str) -> bool:
    return not is_library(module) and module.partition(".")[0] != "numba"


def _is_equal(a: Any, b: Any) -> bool:
    return type(a) is type(b) and np.isscalar(a) and bool(a == b)


def _draws(value: Any) -> bool:
    """Whether this is a function of `random` or `np.random`, or one of those modules."""
    is_method = isinstance(getattr(value, "__self__", None), _RANDOM_STATES)
    return is_method or value is random or value is np.random
