"""The Python side of the calls that compiled code makes, and of running a call a second time.

Compiled code abandons a call at the first sign of trouble, and the function then runs again as
Python. Effects that the world has seen are logged, so that the second run does not repeat them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.interpreter import interpret
from srcad.kinds import Array, Kind, Scalar
from srcad.rules.entry import Effect

# The name of the compiled builtin, and the two answers of its that are not results.
ENTRY = "entry"
MISMATCH, ABANDONED = NotImplemented, Ellipsis


class Abandoned(Exception):
    """Unwinds compiled code from inside a callback."""


def is_native_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def is_numeric(kind: Kind) -> bool:
    return isinstance(kind, Scalar | Array)


def is_plain_tuple(operand: ir.Operand) -> bool:
    """Whether compiled code builds this result itself. If not, it returns the values in it."""
    if type(operand) is tuple:
        return all(map(is_plain_tuple, operand))
    return operand is None or type(operand) is ir.Value


class Run:
    """One call of a compiled function that calls back."""

    def __init__(self, params: Sequence[ir.Value], args: Sequence[Any]) -> None:
        # Compiled code holds only numbers; other objects wait here.
        self.objects = dict(zip(params, args, strict=True))
        self.effects: deque[tuple[Any, Exception | None]] = deque()

    def replay(self, function: ir.Function, args: Sequence[Any]) -> Any:
        return interpret(replace(function, body=self._replaying(function.body)), *args)

    def _replaying(self, block: ir.Block) -> ir.Block:
        body: list[ir.Statement] = []
        for statement in block.body:
            if isinstance(statement, ir.If):
                then, orelse = map(self._replaying, ir.blocks_of(statement))
                statement = replace(statement, then=then, orelse=orelse)
            elif isinstance(statement, ir.Loop):
                statement = replace(statement, body=self._replaying(statement.body))
            elif statement.entry.effect is Effect.OBSERVABLE:
                arguments = statement.function, *statement.args
                statement = replace(statement, function=self._once, args=arguments)
            body.append(statement)
        return replace(block, body=body)

    def _once(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.effects:
            return function(*args, **kwargs)
        result, error = self.effects.popleft()
        if error is not None:
            raise error
        return result


@dataclass(frozen=True)
class CallSite:
    """Makes one call of the IR, given the values of its numeric `inputs`."""

    call: ir.Call
    inputs: list[ir.Value]
    outputs: list[ir.Value]

    @staticmethod
    def of(call: ir.Call) -> CallSite:
        inputs = [value for value in dict.fromkeys(ir.inputs_of(call)) if is_numeric(value.kind)]
        return CallSite(call, inputs, [value for value in call.results if is_numeric(value.kind)])

    def __call__(self, run: Run, *numbers: Any) -> tuple[Any, ...]:
        call = self.call
        observable = call.entry.effect is Effect.OBSERVABLE
        if observable:  # The callee may keep what it is given.
            numbers = tuple(n.copy() if isinstance(n, np.ndarray) else n for n in numbers)
        given = dict(zip(self.inputs, numbers, strict=True))
        args, kwargs = ir.map_values(
            (call.args, call.kwargs), lambda v: given[v] if v in given else run.objects[v]
        )
        try:
            result = self._make(args, kwargs)
        except Exception as error:
            if observable:
                run.effects.append((None, error))
            raise Abandoned from None
        if observable:  # The callee may also change what it returned.
            run.effects.append((result, None))
            result = result.copy() if type(result) is np.ndarray else result
        results = dict(zip(call.results, result if call.unpack else [result], strict=False))
        run.objects.update(item for item in results.items() if not is_numeric(item[0].kind))
        return tuple(_conformed(results.get(value), value.kind) for value in self.outputs)

    def _make(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        call = self.call
        errstate: dict[str, Any] = dict(call.origin.errstate) if call.origin else {}
        if not errstate and not call.derived:
            return call.function(*args, **kwargs)
        with np.errstate(**({"all": "ignore"} if call.derived else errstate)):
            return call.function(*args, **kwargs)


def _conformed(result: Any, kind: Any) -> Any:
    """The result in the form that compiled code reads without looking."""
    array = np.asarray(result, order="C")
    if array.ndim != kind.ndim or not np.can_cast(array.dtype, kind.dtype, "same_kind"):
        raise Abandoned
    # A view may be of memory that compiled code is about to reuse.
    array = array.astype(kind.dtype, copy=array.base is not None)
    return array if isinstance(kind, Array) else array[()]
