"""Variables: locals in the store, and closure cells and globals as guarded inputs."""

from __future__ import annotations

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize import calls, regions
from srcad.compiler.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Conflict,
    Frame,
    MaybeBound,
)
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic


def _home(frame: Frame | None, name: str) -> Frame | None:
    while frame is not None and name not in frame.scope.locals:
        frame = None if name in frame.scope.globals else frame.parent
    return frame


def _is_declared_global(frame: Frame | None, name: str) -> bool:
    while frame is not None and name not in frame.scope.globals:
        frame = frame.parent
    return frame is not None


def load(machine: Machine, name: str) -> Abstract:
    home = _home(machine.frame, name)
    if home is None:
        return _load_outside(machine, name)
    value = machine.store[home, name]
    if isinstance(value, MaybeBound):
        _require_bound(machine, value.bound, name)
        value = value.value
        machine.store[home, name] = value
    if value is UNBOUND or value is DEAD:
        raise NotStatic(f"`{name}` may be read before it is assigned")
    if isinstance(value, Conflict):
        raise NotStatic(f"`{name}` {value.reason}")
    return value


def _require_bound(machine: Machine, bound: Abstract, name: str) -> None:
    def fail() -> None:
        message = f"cannot access local variable {name!r} where it is not associated with a value"
        raise machine.terminate(rt.throw, machine.exception(UnboundLocalError, message))

    regions.branch(machine, bound, regions.nothing, fail)


def store(machine: Machine, name: str, value: Abstract, frame: Frame | None = None) -> None:
    home = _home(frame or machine.frame, name)
    if home is None:
        raise NotStatic(f"it assigns `{name}`, which belongs to an outer scope")
    machine.store[home, name] = value


def give_name(frame: Frame, value: Abstract, name: str) -> None:
    if frame.trusted or name == "_":
        return
    if isinstance(value, Value) and value.name is None and value.of is None:
        value.name = name


def _load_outside(machine: Machine, name: str) -> Abstract:
    frame, inputs = machine.frame, machine.inputs
    function = frame.function.value
    if name.startswith("__") and not name.endswith("__"):
        raise NotStatic(f"the private name {name} is used")
    cells = function.__code__.co_freevars
    if name in cells and not _is_declared_global(frame, name):
        position = cells.index(name)
        try:
            value = function.__closure__[position].cell_contents
        except ValueError:
            raise NotStatic(f"`{name}` is not assigned yet") from None
        path = "{0}.__closure__[{1}].cell_contents"
        read = inputs.step(frame.function, path, position, value, name)
    else:
        scope = "__globals__" if name in function.__globals__ else "__builtins__"
        if name not in getattr(function, scope):
            raise NotStatic(f"`{name}` is not defined")
        value = getattr(function, scope)[name]
        if frame.trusted:
            return calls.adopt(machine, value)
        if scope == "__builtins__":
            inputs.has_key(inputs.attribute(frame.function, "__globals__"), name)
        read = inputs.item(inputs.attribute(frame.function, scope), name)
    return calls.adopt(machine, value) if frame.trusted else inputs.load(read)
