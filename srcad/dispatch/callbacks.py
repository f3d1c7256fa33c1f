"""Lets compiled code hand a function of the user's to a library's solver.

    call_back(solve, 0.0, {"f": lambda x: x * x - a}, {"xtol": tol})   ->   search(0.0, tol, a)

Each function becomes Python source of its own, which takes what it read from around it as more
arguments. No derivative passes through the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.lengths import Lengths
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.backends.generated import Module
from srcad.compiler.ir.nodes import (
    Block,
    Function,
    If,
    Operand,
    Value,
    calls_in,
    clone,
    free_values,
    operand_kind,
)
from srcad.compiler.optimize import passes
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.specialize import Machine, arrays, containers, primitives
from srcad.compiler.specialize.abstract import Abstract
from srcad.datatypes import dataclass
from srcad.dispatch import trees
from srcad.dispatch.operators import Operators
from srcad.errors import NotStatic
from srcad.kinds import Array, Numeric, Scalar, is_inexact
from srcad.rules import shapes
from srcad.rules.entry import Entry, Form
from srcad.runtime import Unspecialized


@dataclass(frozen=True)
class Search:
    """Each of `functions` has its keyword, its source, and how many more arguments it takes."""

    solve: Callable[..., Any]
    functions: tuple[tuple[str, Module, int], ...]
    keywords: tuple[str, ...]
    kind: Numeric

    __name__ = "search"

    @functools.cached_property
    def _loaded(self) -> list[Callable[..., Any]]:
        return [module.load() for _, module, _ in self.functions]

    def __call__(self, like: Any, *values: Any) -> Any:
        named, values = dict(zip(self.keywords, values, strict=False)), values[len(self.keywords) :]
        convert = functools.partial(np.array, dtype=float) if self.kind.ndim else type(like)
        for (name, _, count), run in zip(self.functions, self._loaded, strict=True):
            named[name], values = _bound(run, convert, values[:count]), values[count:]
        found = self.solve(**named)
        if type(found) is not type(like) or np.shape(found) != np.shape(like):
            raise Unspecialized("a solver did not converge, or gave an unusual result")
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.solve, self.functions, self.keywords, self.kind)


def _bound(run: Any, convert: Any, values: tuple[Any, ...]) -> Callable[[Any], Any]:
    return lambda x: run(convert(x), *values)


_SEARCH = Entry(Search, "a solver's search", Form.ZERO, shape=shapes.same)


def carry_out(
    operators: Operators, machine: Machine, solve: Any, like: Any, functions: Any, options: Any
) -> Abstract:
    kind = arrays.numeric_kind(like)
    settings = primitives.to_operand(machine, containers.entries_of(machine, options))
    _require_doubles([*settings.values()])
    operands, compiled = [like, *settings.values()], []
    for name, function in containers.entries_of(machine, functions).items():
        module, free = _compiled(operators, function, Value(kind, "x"))
        operands += free
        compiled.append((name, module, len(free)))
    search = Search(solve.read.value, tuple(compiled), tuple(settings), kind)
    return machine.emit(search, tuple(operands), kind, entry=_SEARCH)


def _require_doubles(operand: Operand) -> None:
    """From other floats, a solver would call its function with those too."""
    kind: Any = operand_kind(operand)
    if isinstance(operand, list | tuple):
        for item in operand:
            _require_doubles(item)
    elif is_inexact(kind) and kind.dtype != np.float64:
        raise NotStatic("a solver works on complex numbers or narrow floats")


def _compiled(operators: Operators, function: Abstract, x: Value) -> tuple[Module, list[Value]]:
    from srcad.compiler.backends.python import generate

    trace = operators.trace(function, (x,), {}, (), may_vectorize=False)
    block = Block(trace.block.body, [trees.plain(trace.result)])
    if any(map(is_seen_outside, calls_in(block))):
        raise NotStatic("a solver's function prints or draws")
    _require_doubles(block.yields)
    free = [value for value in free_values(If(True, block, Block(), [])) if value is not x]
    if not all(isinstance(value.kind, Scalar | Array) for value in free):
        raise NotStatic("a solver's function reads more than numbers from around it")
    block = clone(Block(block.body, block.yields, [x, *free]), {})
    passes.finish(block, Shapes(Lengths(False), lambda value: None), Settings(careful=True), False)
    return generate(Function("residual", block)), free
