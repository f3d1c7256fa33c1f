"""The Python side of the calls that compiled code makes, and of running a call a second time.

Compiled code abandons a call at the first sign of trouble, and the function then runs again as
Python. Effects that the world has seen are logged, so that the second run does not repeat them.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any, cast

import numpy as np

from srcad.compiler.backends.native.streams import Streams
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.interpreter import interpret
from srcad.datatypes import dataclass
from srcad.kinds import Array, Kind, Scalar
from srcad.rules.entry import Effect

# The name of the compiled builtin, and the two answers of its that are not results.
ENTRY = "entry"
MISMATCH, ABANDONED = NotImplemented, Ellipsis


class Abandoned(Exception):
    """Unwinds compiled code from inside a callback."""


def is_native_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype in (np.float32, np.float64, np.complex64, np.complex128)


def is_numeric(kind: Kind) -> bool:
    return isinstance(kind, Scalar | Array)


def is_plain_tuple(operand: ir.Operand) -> bool:
    """Whether compiled code builds this result itself. If not, it returns the values in it."""
    if type(operand) is tuple:
        return all(map(is_plain_tuple, operand))
    return operand is None or type(operand) is ir.Value


class Run:
    """One call of a compiled function that calls back, or makes these `draws` itself."""

    def __init__(
        self, params: Sequence[ir.Value], args: Sequence[Any], draws: Sequence[ir.Call] = ()
    ) -> None:
        # Compiled code holds only numbers; other objects wait here.
        self.objects = dict(zip(params, args, strict=True))
        self.effects: deque[tuple[Any, Exception | None]] = deque()
        self.draws = draws
        self.streams = Streams(draws, self.objects) if draws else None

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
            elif statement.entry.effect is Effect.OBSERVABLE and statement not in self.draws:
                arguments = statement.function, *statement.args
                statement = replace(statement, function=self._once, args=arguments)
            body.append(statement)
        return replace(block, body=body)

    def _once(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.effects:
            return function(*args, **kwargs)
        result, error = self.effects.popleft()
        if self.streams:
            self.streams.rewind()
        if error is not None:
            raise error
        return result


@dataclass(frozen=True)
class CallSite:
    """One call of the IR that Python makes, given the values of its numeric `inputs`."""

    call: ir.Call
    inputs: list[ir.Value]
    outputs: list[ir.Value]

    @staticmethod
    def of(call: ir.Call) -> CallSite:
        inputs = [value for value in dict.fromkeys(ir.inputs_of(call)) if is_numeric(value.kind)]
        return CallSite(call, inputs, [value for value in call.results if is_numeric(value.kind)])

    def callback(self) -> Callable[..., tuple[Any, ...]]:
        """`callback(run, *inputs)`, which returns the outputs. It is written out for speed."""
        call, writer = self.call, _Writer(self.inputs)
        is_observable = call.entry.effect is Effect.OBSERVABLE
        lines = []
        if is_observable:  # The callee may keep what it is given.
            arrays = [writer.names[v] for v in self.inputs if isinstance(v.kind, Array)]
            lines += [f"{name} = {name}.copy()" for name in arrays]
        args = [*map(writer.operand, call.args)]
        args += [f"**{writer.operand(call.kwargs)}"] if call.kwargs else []
        lines += ["try:", f"    result = {writer.constant(self._function())}({', '.join(args)})"]
        lines += ["except Exception as error:"]
        lines += ["    run.effects.append((None, error))"] * is_observable
        lines += ["    raise Abandoned from None"]
        lines += ["run.effects.append((result, None))"] * is_observable
        if is_observable and any(isinstance(v.kind, Array) for v in self.outputs):
            # The callee may also change what it returned.
            lines.append(f"result = {writer.constant(_detached)}(result)")
        outputs = []
        for position, value in enumerate(call.results):
            item = f"result[{position}]" if call.unpack else "result"
            if isinstance(value.kind, Scalar | Array):
                outputs.append(writer.conformed(item, value.kind))
            else:
                lines.append(f"run.objects[{writer.constant(value)}] = {item}")
        return writer.function([*lines, f"return ({''.join(f'{o}, ' for o in outputs)})"])

    def callback_between_draws(self) -> Callable[..., tuple[Any, ...]]:
        """As `callback`, with the random generators handed back to Python meanwhile."""
        callback, is_observable = self.callback(), self.call.entry.effect is Effect.OBSERVABLE

        def lending(run: Run, *inputs: Any) -> tuple[Any, ...]:
            assert run.streams is not None
            run.streams.close()
            try:
                return callback(run, *inputs)
            finally:
                run.streams.open(is_noted=is_observable)

        return lending

    def _function(self) -> Any:
        call = self.call
        errstate: dict[str, Any] = dict(call.origin.errstate) if call.origin else {}
        errstate = {"all": "ignore"} if call.derived else errstate
        return np.errstate(**errstate)(call.function) if errstate else call.function


class _Writer:
    """The text of a callback. Nothing of the user's is in it: constants go by numbered names."""

    def __init__(self, inputs: list[ir.Value]) -> None:
        self.names = {value: f"x{position}" for position, value in enumerate(inputs)}
        self.constants: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def operand(self, operand: ir.Operand) -> str:
        if type(operand) is ir.Value:
            return self.names.get(operand) or f"run.objects[{self.constant(operand)}]"
        if type(operand) is tuple or type(operand) is list:
            items = "".join(f"{self.operand(item)}, " for item in operand)
            return f"({items})" if type(operand) is tuple else f"[{items}]"
        if type(operand) is slice:
            return f"slice{self.operand((operand.start, operand.stop, operand.step))}"
        if type(operand) is dict:
            pairs = (f"{self.constant(key)}: {self.operand(item)}" for key, item in operand.items())
            return f"{{{', '.join(pairs)}}}"
        return self.constant(operand)

    def conformed(self, item: str, kind: Scalar | Array) -> str:
        checked = f"conformed({item}, {self.constant(kind)})"
        if isinstance(kind, Array):
            return checked
        builtin = type(kind.dtype.type(0).item())
        # A builtin integer may be too long, and any other builtin fits only the widest dtype.
        is_exact = builtin is not int and np.dtype(builtin) == kind.dtype
        classes = frozenset({kind.dtype.type, *[builtin] * is_exact})
        return f"({item} if type({item}) in {self.constant(classes)} else {checked})"

    def function(self, lines: list[str]) -> Callable[..., tuple[Any, ...]]:
        header = f"def callback({', '.join(['run', *self.names.values()])}):"
        namespace = {"__name__": __name__, "Abandoned": Abandoned, "conformed": _conformed}
        namespace |= self.constants
        exec(_compiled("\n    ".join([header, *lines])), namespace)
        return cast(Callable[..., tuple[Any, ...]], namespace["callback"])


def _detached(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_detached, result))
    return result.copy() if type(result) is np.ndarray else result


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<srcad callback>", "exec")


def _conformed(result: Any, kind: Scalar | Array) -> Any:
    """The result in the form that compiled code reads without looking."""
    array = np.asarray(result, order="C")
    if array.ndim != kind.ndim:
        raise Abandoned
    if array.dtype != kind.dtype:
        casting: Any = "same_kind" if kind.dtype.kind in "fc" else "safe"
        if not np.can_cast(array.dtype, kind.dtype, casting):
            raise Abandoned
        array = array.astype(kind.dtype)
    elif array.base is not None:  # A view may be of memory that compiled code is about to reuse.
        array = array.copy()
    return array if type(kind) is Array else array[()]
