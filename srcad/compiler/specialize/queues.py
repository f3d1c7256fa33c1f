"""A `deque` from outside, such as a moving window, as the list of the items that it holds."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any, TypeGuard

from srcad.compiler.specialize import containers, outside
from srcad.compiler.specialize.abstract import Abstract, Builtin, External, Partial
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic

_METHODS = ("append", "appendleft", "pop", "popleft", "clear")


def is_queue(value: Abstract) -> TypeGuard[External]:
    return isinstance(value, External) and type(value.read.value) is deque


def attribute(machine: Machine, queue: External, name: str) -> Abstract:
    if name == "maxlen":
        return _maxlen(machine, queue)
    if name not in _METHODS:
        raise NotStatic(f"deque.{name} is used")
    return Partial(Builtin(functools.partial(_change, name)), (queue,))


def _maxlen(machine: Machine, queue: External) -> int | None:
    maxlen: int | None = machine.inputs.fact(
        queue.read, "{0}.maxlen", None, queue.read.value.maxlen
    )
    return maxlen


def _change(name: str, machine: Machine, queue: External, *args: Abstract) -> Any:
    twin = outside.changed(machine, queue)
    items = deque(containers.items_of(machine, twin), _maxlen(machine, queue))
    try:
        result = getattr(items, name)(*args)
    except (IndexError, TypeError) as error:
        raise NotStatic(repr(error)) from None
    machine.replace_contents(twin, tuple(items))
    return result
