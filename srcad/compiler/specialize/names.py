"""Variables: locals in the store, and closure cells and globals as guarded inputs."""

from __future__ import annotations

from types import CellType

from srcad import runtime as rt
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize import calls, outside, regions
from srcad.compiler.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Conflict,
    Frame,
    MaybeBound,
)
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar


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
    value: Abstract = machine.store[home, name]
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


def store(machine: Machine, name: str, value: Abstract) -> None:
    if (home := _home(machine.frame, name)) is not None:
        machine.store[home, name] = value
    elif value is UNBOUND or name.startswith("__"):
        raise NotStatic(f"it changes `{name}`, which belongs to an outer scope")
    else:
        outside.store(machine, *_owner(machine, name), name, value)


def give_name(frame: Frame, value: Abstract, name: str) -> None:
    if frame.trusted or name == "_":
        return
    if isinstance(value, Value) and value.name is None and value.role is None:
        value.name, value.of = name, None


def suggest_name(machine: Machine, value: Abstract, name: str) -> None:
    """A variable of a definition lends its name to a temporary that has just been computed."""
    if not machine.frame.trusted or type(value) is not Value or not machine.block.body:
        return
    is_new = value in machine.block.body[-1].results and not (value.name or value.role or value.of)
    is_telling = len(name) > 2 and not name.startswith(("d_", "g_", "out", "result", "value"))
    if is_new and is_telling and isinstance(value.kind, Scalar | Array):
        value.of = Value(value.kind, role=name)


def _load_outside(machine: Machine, name: str) -> Abstract:
    frame, inputs = machine.frame, machine.inputs
    if name.startswith("__") and not name.endswith("__"):
        raise NotStatic(f"the private name {name} is used")
    if frame.trusted and _cell_position(frame, name) not in _outlined_cells(frame):
        return calls.adopt(machine, _fetch(machine, name).value)
    if machine.outside is None:
        return inputs.load(_fetch(machine, name))
    return outside.load(
        machine, *_owner(machine, name), name, lambda: inputs.load(_fetch(machine, name))
    )


def _cell_position(frame: Frame, name: str) -> int | None:
    cells = frame.function.value.__code__.co_freevars
    return cells.index(name) if name in cells and not _is_declared_global(frame, name) else None


def _outlined_cells(frame: Frame) -> range:
    """The cells that are the variables of a function on the tape, which no one can vouch for."""
    while frame.parent is not None:
        frame = frame.parent
    return range(len(frame.function.value.__closure__ or ()) if frame.extent else 0)


def _owner(machine: Machine, name: str) -> tuple[Read, outside.Access]:
    """The cell or the globals that hold a variable."""
    function, inputs = machine.frame.function, machine.inputs
    if (position := _cell_position(machine.frame, name)) is None:
        return inputs.attribute(function, "__globals__"), outside.Access.GLOBAL
    cell = function.value.__closure__[position]
    return inputs.step(function, "{0}.__closure__[{1}]", position, cell, ""), outside.Access.CELL


def is_filled(cell: CellType) -> bool:
    return cell != CellType()


def _fetch(machine: Machine, name: str) -> Read:
    frame, inputs = machine.frame, machine.inputs
    function = frame.function.value
    if (position := _cell_position(frame, name)) is not None:
        try:
            value = function.__closure__[position].cell_contents
        except ValueError:
            inputs.fact(_owner(machine, name)[0], "{1}({0})", is_filled, False)
            raise NotStatic(f"`{name}` is not assigned yet") from None
        path = "{0}.__closure__[{1}].cell_contents"
        return inputs.step(frame.function, path, position, value, name)
    scope = "__globals__" if name in function.__globals__ else "__builtins__"
    if scope == "__builtins__" and not frame.trusted:
        inputs.has_key(inputs.attribute(frame.function, "__globals__"), name)
    if name not in getattr(function, scope):
        raise NotStatic(f"`{name}` is not defined")
    return inputs.item(inputs.attribute(frame.function, scope), name)
