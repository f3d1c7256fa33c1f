"""Calls of Numba's functions. The source is inlined, and Numba's own code checks each call.

    y = step(u, k)    ->    before = snapshot(u)
                            y = ...  # the source of step, which writes to u
                            if not does_the_same(step, (before, k), (u, k), y): leave

Numba's meaning can differ from Python's: it wraps integers, and converts to a signature's types.
Where the two disagree, or either raises, the call goes to the tape, which takes Numba's result.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from typing import Any, TypeGuard

import numpy as np

from srcad import context, libraries
from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.ir.nodes import Block, Value, map_values, values_in
from srcad.compiler.specialize import calls, primitives, regions
from srcad.compiler.specialize.abstract import Abstract, External, as_operand
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.machine import Machine, plain_entry
from srcad.errors import NotStatic
from srcad.kinds import BOOL, Array, Opaque
from srcad.rules.entry import Effect
from srcad.sources.twins import Twin

# The relative difference that is put down to rounding. The tape allows more.
_ROUNDING = 1e-10
_handles = itertools.count()
_by_handle: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def obstacle(jitted: Any) -> str:
    twin = Twin.of(jitted)
    if not twin.compilations:
        # Numba reads globals as it compiles, and compiled code may have changes to them pending.
        return "Numba has not compiled it yet"
    if twin.has_loops and context.caller().backend != "native":
        # No derivative may pass through this call, and then Numba's code is far quicker.
        return "only a native piece takes over Numba's loops"
    return twin.obstacle[0] if twin.obstacle else "it prints" if twin.prints else ""


def source_of(jitted: Any) -> Any:
    return Twin.of(jitted).function


def handle_of(jitted: Any) -> int:
    """The number by which compiled code names a jitted function."""
    handle: int = vars(jitted).setdefault("_srcad_handle", next(_handles))
    _by_handle[handle] = jitted
    return handle


def _read(machine: Machine, read: Read, function: Any) -> Abstract:
    inputs = machine.inputs
    if reason := inputs.fact(read, "{1}({0})", obstacle, obstacle(read.value)):
        raise NotStatic(f"it calls {read.value.__name__}, and {reason}")
    return inputs.load(inputs.step(read, "{1}({0})", function, function(read.value), read.label))


def _is_jitted(value: Abstract) -> TypeGuard[External]:
    return isinstance(value, External) and libraries.is_jitted(value.read.value)


def _encoded(machine: Machine, value: Abstract) -> Any:
    """An argument as an operand. A tuple starts with its class, and a handle with None."""
    if _is_jitted(value):
        return None, _read(machine, value.read, handle_of)
    if isinstance(value, tuple):
        return type(value), *(_encoded(machine, item) for item in value)
    operand = primitives.to_operand(machine, value)
    if type(operand) is list or (type(operand) is Value and isinstance(operand.kind, Opaque)):
        raise NotStatic("a jitted function is given a list or a random generator")
    return operand


def call(machine: Machine, read: Read, args: calls.Arguments, kwargs: calls.Keywords) -> Abstract:
    if not hasattr(read.value, "py_func") and (kwargs or len(args) != read.value.nin):
        raise NotStatic("a function of @vectorize is given `out` or an option")
    handle, given = _read(machine, read, handle_of), _encoded(machine, (*args, *kwargs.values()))
    arrays = [value for value in dict.fromkeys(values_in(given)) if isinstance(value.kind, Array)]
    # The copies of arrays that turn out not to be written are dead code.
    copies = {array: primitives.compute(machine, rt.snapshot, array) for array in arrays}
    start = len(machine.block.body)
    result = _inlined(machine, read, args, kwargs)
    memory = Memory(Block(machine.block.body[start:]))
    written = tuple(array for array in arrays if memory.is_written(array))
    before = map_values(given, lambda value: copies[value] if value in written else value)
    pairs = tuple((copies[array], array) for array in written)
    operands = (
        as_operand(handle),
        before,
        tuple(kwargs),
        pairs,
        primitives.to_operand(machine, result),
    )
    is_same = machine.emit(does_the_same, operands, BOOL, entry=_COMPARISON)
    regions.require(machine, is_same, f"{read.value.__name__} means something else to Numba")
    return result


def _inlined(
    machine: Machine, read: Read, args: calls.Arguments, kwargs: calls.Keywords
) -> Abstract:
    """Numba's code gives no warnings, and goes on in places where Python raises."""

    def twin(value: Any) -> Abstract:
        return _read(machine, value.read, source_of) if _is_jitted(value) else value

    machine.ignored_handlers, origin = True, machine.origin
    if origin is not None:
        machine.origin = dataclasses.replace(origin, errstate=(("all", "ignore"),))
    try:
        named = {name: twin(value) for name, value in kwargs.items()}
        return calls.call(machine, twin(External(read)), tuple(map(twin, args)), named)
    finally:
        machine.origin = origin


def does_the_same(handle: int, given: Any, names: Any, written: Any, result: Any) -> bool:
    """Whether Numba's code gives `result`, and turns the first array of each pair into the second.

    The last of the arguments that are `given` go by these names.
    """
    fresh = {id(old): old.copy("K") for old, _ in written}
    try:
        jitted, args = _by_handle[handle], _decoded(given, fresh)
    except KeyError:  # a function is gone, so this is a derivative's repeat of a checked call
        return True
    count = len(args) - len(names)
    try:
        found = jitted(*args[:count], **dict(zip(names, args[count:], strict=True)))
    except Exception:
        return False
    return _is_close(found, result) and all(_is_close(fresh[id(old)], new) for old, new in written)


_COMPARISON = plain_entry(does_the_same, Effect.NONE)


def _decoded(value: Any, fresh: dict[int, Any]) -> Any:
    if type(value) is not tuple:
        return fresh.get(id(value), value)
    if value[0] is None:
        return _by_handle[value[1]]
    return tuple.__new__(value[0], [_decoded(item, fresh) for item in value[1:]])


def _is_close(a: Any, b: Any) -> bool:
    if type(a) is float and isinstance(b, float):
        return a == b or abs(a - b) < _ROUNDING * abs(a) or (a != a and b != b)
    if isinstance(a, tuple | list):
        return isinstance(b, tuple | list) and len(a) == len(b) and all(map(_is_close, a, b))
    if a is None or b is None:
        return a is b
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.tobytes() == b.tobytes():
        return True
    size = np.max(np.abs(a), initial=0, where=np.isfinite(a)) if a.dtype.kind in "fc" else None
    return size is not None and bool(np.allclose(a, b, 0, _ROUNDING * size, equal_nan=True))
