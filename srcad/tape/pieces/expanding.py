"""A kernel's derivative on the tape, one operation at a time.

This serves where the derivative cannot be compiled, or has to be looked into. It gives the tape's
own answer or refusal, from the saved inputs, and runs none of the user's code again.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.ir.interpreter import Interpreter
from srcad.compiler.ir.nodes import Block, Call
from srcad.compiler.sites import SiteCall
from srcad.compiler.specialize.mapping import Mapping
from srcad.datatypes import dataclass
from srcad.dispatch.jobs import Mode, Transform
from srcad.dispatch.kernels import Kernel
from srcad.errors import SrcadError
from srcad.rules import user
from srcad.runtime.control import Interrupted
from srcad.tape.levels import PLAIN, Level, Operator
from srcad.tape.operations.user_calls import call_user_entry
from srcad.tape.rewriting.form import caller_at


def on_tape(
    level: Level,
    kernel: Kernel,
    transforms: Sequence[Transform],
    args: Sequence[Any],
    calls: Sequence[SiteCall],
    overrides: user.Overrides | None,
) -> tuple[Any, ...]:
    if not transforms:
        block = kernel.again({}, range(len(kernel.block.yields)))
        block.params = kernel.block.params
        try:
            return tuple(_Following(level, overrides).run(block, [*args, *calls]))
        except (Interrupted, StopIteration):
            raise SrcadError(
                f"cannot differentiate {kernel.name}: it takes another path when it is run again, "
                "since a sum is rounded in another way. Move the comparison off its threshold."
            ) from None
    *inner, last = transforms
    primals, shadows = list(args[: len(args) - last.shadows]), args[len(args) - last.shadows :]
    from srcad.tape.recording import Recording  # it needs the class of sweeps, which needs this

    recording = Recording(level)
    for k in last.inputs:
        name = kernel.inputs[k].name if k < len(kernel.inputs) else None
        primals[k] = recording.arguments.adopt(name or "an intermediate value", primals[k], False)

    def run(*given: Any) -> list[Any]:
        found = on_tape(recording.sweep, kernel, inner, given, calls, overrides)
        return [found[k] for k in last.outputs]

    recording.run(None, primals, {}, through=run)
    return tuple((recording.pull if last.mode is Mode.PULL else recording.push)(level, shadows))


@dataclass(frozen=True, eq=False)
class _Interpreted(Operator):
    """The function of a compiled `map_gradient`, with the values that it reads."""

    block: Block
    read: tuple[Any, ...]

    def __call__(self, cotangent: Any) -> Any:
        return self.at_level(PLAIN, cotangent)

    def at_level(self, level: Level, /, *args: Any, **kwargs: Any) -> Any:
        return _Following(level, None).run(self.block, [*args, *self.read])[0]


class _Following(Interpreter):
    def __init__(self, level: Level, overrides: user.Overrides | None) -> None:
        super().__init__()
        self.level, self.overrides = level, overrides

    def call(self, call: Call) -> list[Any]:
        result = self._apply(call, self.read(call.args), self.read(call.kwargs))
        return list(result) if call.unpack else [result]

    def _apply(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, level, origin = call.function, self.level, call.origin
        if function is operator.call and isinstance(args[0], SiteCall):
            return args[0]()
        if function in (runtime.push, runtime.pop, runtime.new_stack, runtime.leave):
            return function(*args)
        function = function if callable(function) else call.entry.function
        if isinstance(mapping := call.entry.gradient, Mapping):
            args = function, args[0], _Interpreted(mapping.block, args[2:])
            function, overrides = level.call, None
        elif call.entry.user and level.sweeps:
            args, kwargs = (level.sweeps[0], function, call.entry, args, kwargs), {}
            function, overrides = call_user_entry, self.overrides
        else:
            args, function, overrides = (function, *args), level.call, None
        # A refusal names the frame that it is made in, so this one has the user's line.
        if origin is not None:
            code = caller_at(origin.filename, (origin.line,), "", is_general=True)
            args, kwargs, function = (function, args, kwargs), {}, FunctionType(code, {})
        token = user.overrides.set(overrides)
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        finally:
            user.overrides.reset(token)
