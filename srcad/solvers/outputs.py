"""What a plain solve leaves behind, and how it takes the derivative of a run on the tape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.solvers.closures import as_complex, as_vector
from srcad.solvers.memory import magnitude, nearby
from srcad.solvers.problems import with_value
from srcad.tape.levels import PLAIN, Level
from srcad.tape.snapshots import Sealed, Snapshot
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of

if TYPE_CHECKING:
    from srcad.solvers.calls import Call


class Outputs(Sealed):
    """The new numbers and arrays within reach of `root`, but for those in the lists `logs`."""

    def __init__(self, call: Call, root: Any, logs: Container[int] = ()) -> None:
        before = call.snapshot
        memory = {id(root_of(each)) for each in before.nodes.values() if type(each) is np.ndarray}
        written = {id(array) for array, _ in before.written}
        known = call.refilled | {*map(id, before.drawn)}

        def is_new(item: Any) -> bool:
            if type(item) is np.ndarray:
                return id(item) in written or id(root_of(item)) not in memory
            return id(item) not in before.nodes

        numbers = {id(root): 0}
        self._route: list[tuple[int, Any]] = []  # each object by its parent's number and its key
        self._numbers: list[int] = []
        self.items: list[Any] = []
        for parent, key, child in Snapshot(root, logs).edges:
            if key is not None and parent in numbers and id(child) not in numbers:
                self._route.append((numbers[parent], key))
                numbers[id(child)] = len(self._route)
                if structures.holds_floats(child) and id(child) not in known and is_new(child):
                    self._numbers.append(len(self._route))
                    self.items.append(child)
        self.values = [np.array(item) for item in self.items]

    def twins(self, root: Any) -> list[Any]:
        """What another run has left in the place of each item; None where that is not equal."""
        children = {(parent, key): child for parent, key, child in Snapshot(root).edges}
        objects = [root]
        for parent, key in self._route:
            objects.append(children.get((id(objects[parent]), key)))
        found = (objects[number] for number in self._numbers)
        pairs = zip(found, self.values, strict=True)
        return [new if _is_near(new, old) else None for new, old in pairs]


def _is_near(new: Any, old: Array) -> bool:
    if not structures.holds_floats(new) or np.shape(new) != old.shape:
        return False
    return np.allclose(new, old, 1e-6, 1e-9 * magnitude(old) + 1e-14, equal_nan=True)


def link(level: Level, items: list[Any], like: Array) -> None:
    """Gives the items, in place, the derivative of a vector that is laid out as `as_vector`."""
    vector, start = with_value(level, as_vector(PLAIN, items), like), 0
    for item in items:
        is_complex = np.iscomplexobj(item)
        part = vector[start : start + np.size(item) * (1 + is_complex)]
        start += part.size
        part = level.call(as_complex, part) if is_complex else part
        if type(item) is np.ndarray:
            level.call(operator.setitem, item, ..., part.reshape(item.shape))
        else:
            number = level.call(operator.getitem, part, 0)
            level.alias(item, number if isinstance(item, float) else level.call(type(item), number))


def follow_last_call(call: Call, function: Callable[[Any], Any], x: Array) -> bool:
    """What the function left as it would at the solution `x` moves with that solution.

    A call at another point comes first, so that what only a first call stores does not pass.
    Returns whether that accounts for all that it left, its logs aside.
    """
    if call.snapshot.is_current:
        return True
    outputs, level = Outputs(call, call.roots, {*map(id, call.snapshot.grown)}), call.level
    if not outputs.items:
        return True
    with call.rewound():
        try:
            level.call(function, nearby(x))
            level.call(function, level.copy(x))
        except Exception:
            return False  # the other point may lie outside its domain
        twins = outputs.twins(call.roots)
        vector = as_vector(level, [twin for twin in twins if twin is not None])
    pairs = zip(outputs.items, twins, strict=True)
    link(level, [item for item, twin in pairs if twin is not None], vector)
    return all(twin is not None for twin in twins)
