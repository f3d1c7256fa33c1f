"""A user's function as a function of every active number that it can reach.

Those numbers may arrive by argument, closure, global or attribute. They are gathered into one
real vector, `theta`, and `evaluate` calls the function with another vector in their places.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srcad import context
from srcad.errors import PerformanceWarning
from srcad.rules import user
from srcad.solvers import memory
from srcad.solvers.problems import Unrepeatable, is_active, joined
from srcad.tape import levels
from srcad.tape.keeping import Holder
from srcad.tape.levels import Level
from srcad.tape.refusals import warn
from srcad.tape.snapshots import Sealed, Snapshot
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, root_of
from srcad.tape.values.reach import origins_within

if TYPE_CHECKING:
    from srcad.solvers.calls import Call


class Slot(NamedTuple):
    """Where in `theta` an active number or array lies. Imaginary parts follow the real ones."""

    start: int
    size: int
    shape: tuple[int, ...] | None  # None for a number
    kind: Any  # the type of the number, or of the array's entries
    is_complex: bool


def unpacked(theta: Any, start: int, size: int, shape: Any, kind: Any, is_complex: bool) -> Any:
    if shape is None:
        number = theta[start] + 1j * theta[start + 1] if is_complex else theta[start]
        return number if kind is np.float64 else kind(number)
    part = theta[start : start + size]
    if is_complex:
        part = part + 1j * theta[start + size : start + 2 * size]
    return (part if kind is np.float64 else part.astype(kind)).reshape(shape)


def as_real(z: Any) -> Any:
    """A real vector from a complex one, or one such row for each row."""
    return np.concatenate([np.real(z), np.imag(z)], axis=-1)


def as_complex(x: Any) -> Any:
    half = x.shape[-1] // 2
    return x[..., :half] + 1j * x[..., half:]


def as_vector(level: Level, items: list[Any]) -> Array:
    flat = [item if isinstance(item, float) else level.call(np.ravel, item) for item in items]
    return joined(level, [level.call(as_real, x) if np.iscomplexobj(x) else x for x in flat])


class Closed(Sealed):
    """It is made by `closing`, and can be used at any later time.

    `owner` is the user's own function, by which compiled code is filed. `theta` ends in a spare
    entry, so that it is never empty.
    """

    def __init__(self, call: Call, function: Callable[..., Any], owner: Any) -> None:
        self.function, self.owner, self.refusal = function, owner, call.refusal
        self.writes_arrays = bool(call.snapshot.written)
        self.may_hide_nan = True  # until the compiler has seen the function
        self.caller, self.overrides = context.caller(), user.overrides.get()
        logs, drawn = call.logs, call.snapshot.drawn
        if len({*map(id, drawn)}) > 1 and _holds_active(call.level, drawn):
            raise Unrepeatable(
                "its function takes active numbers from an iterator",
                "Put them in an array, and index it by the time.",
            )
        self.snapshot = snapshot = Snapshot(function, logs)
        for holder in snapshot.holders:
            if id(holder.owner) in logs and _holds_active(call.level, holder.owner):
                holder.items = dict.fromkeys(holder.items)  # so that no read of it goes unnoticed
        changed = {id(holder.owner) for holder in call.snapshot.changed}
        self.leaves = _active_leaves(call.level, snapshot)
        _require_separate(call.snapshot.written, self.leaves.values())
        self._logs = logs
        self.slots, self.active_theta = _laid_out(call.level, self.leaves)
        self.theta = self.active_theta.copy()
        self.moves = np.arange(self.theta.size) < self.theta.size - 1
        self._touched: list[Holder] = [
            holder
            for holder in snapshot.holders
            if id(holder.owner) in changed
            or self._holds_leaf((*holder.items, *holder.items.values()))
        ]
        self.is_installed, self.slow_because = True, ""

    @functools.cached_property
    def leading(self) -> set[int]:
        return _leading_to(self.snapshot, self.leaves)

    @functools.cached_property
    def pattern(self) -> str:
        """Compiled code serves every function that has the same."""
        snapshot = self.snapshot
        to_logs = _leading_to(snapshot, self._logs & snapshot.nodes.keys())
        routes = _routes(snapshot, self.leading | to_logs)
        return sys.intern(repr((routes, self.slots, self.writes_arrays)))

    def _holds_leaf(self, items: tuple[Any, ...]) -> bool:
        inner = (item for item in items if isinstance(item, tuple))
        return not self.leaves.keys().isdisjoint(map(id, items)) or any(
            map(self._holds_leaf, inner)
        )

    def unpack(self, level: Level, theta: Any) -> dict[int, Any]:
        pairs = zip(self.leaves, self.slots, strict=True)
        return {key: level.call(unpacked, theta, *slot) for key, slot in pairs}

    def put(self, values: dict[int, Any]) -> None:
        new = self.snapshot.stand_ins | values
        for holder in self._touched:
            holder.write(self.snapshot.contents(holder, new))

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """The setting in which `function`, and compiled code that inlines it, can be called."""
        if self.is_installed:
            yield
            return
        overriding = user.overriding(self.overrides or {})
        with self.snapshot.installed(), overriding, context.called_by(self.caller):
            self.is_installed = True
            try:
                yield
            finally:
                self.is_installed = False
        if self.slow_because:  # no warning is shown inside the block
            message = f"{self.refusal.what}: its function runs on the tape, which is far slower "
            message += f"than compiled code. The cause: {self.slow_because}."
            warn(message, self.refusal.trail, PerformanceWarning)


@contextlib.contextmanager
def closing(call: Call, function: Any, owner: Any, *point: Any) -> Iterator[Closed]:
    """Rewinds the call, and closes over `function`, which can be called with `point`."""
    if point:
        memory.require_none(call, function, *point)
        call.fill_caches(function, *point)
    with call.rewound():
        call.logs = _logs_of(call, function, point)
        closed = Closed(call, function, owner)
        try:
            if point and may_hide_values(call.level, closed.snapshot):
                require_no_other_values(call.level, closed, *point)
            yield closed
        finally:
            closed.is_installed = False


def _logs_of(call: Call, function: Any, point: tuple[Any, ...]) -> set[int]:
    """The lists that the function appends to, but for those from which it reads active numbers.

    Such a list may hold all the numbers of earlier solves, which `theta` is better without.
    """
    grown = call.snapshot.grown
    holding = [log for log in grown if _holds_active(call.level, log)]
    if holding and point:
        again = call.afresh(function)
        usual = again(*map(copy.copy, point))
        for log in holding:
            log[:] = [None] * len(log)
        with contextlib.suppress(Exception):
            if np.array_equal(again(*map(copy.copy, point)), usual, equal_nan=True):
                holding = []
    return {*map(id, grown)} - {*map(id, holding)}


def _holds_active(level: Level, item: Any) -> bool:
    return any(origins_within(sweep, (item,)) for sweep in level.sweeps)


def _require_separate(written: list[tuple[Any, Any]], leaves: Collection[Any]) -> None:
    """Each leaf is replaced by an array of its own, which a write through another would miss."""
    roots = [id(root_of(leaf)) for leaf in leaves if type(leaf) is np.ndarray] if written else []
    if any(roots.count(id(root_of(array))) > 1 for array, _ in written):
        raise Unrepeatable(
            "its function writes to an array of which it holds several views",
            "Make the views inside the function.",
        )


def may_hide_values(level: Level, snapshot: Snapshot) -> bool:
    return snapshot.has_closed_operators or any(
        id(item) in sweep.tainted or (type(item) is int and item in sweep.digests)
        for sweep in level.sweeps
        if sweep.tainted or sweep.digests
        for item in snapshot.text
    )


def require_no_other_values(level: Level, closed: Closed, *point: Any) -> None:
    """With constants in the places of all that `theta` holds, the result must be a constant."""
    result = _evaluate(level, closed, closed.theta, *map(copy.copy, point))
    if _holds_active(level, result):
        raise Unrepeatable(
            "its function gets an active number from text, or from a pullback made outside it",
            "Pass the numbers as arrays or floats, and call vjp inside the function.",
        )


def evaluate(closed: Closed, theta: Any, *args: Any) -> Any:
    """`closed.function(*args)`. Only the derivative of `theta` may differ from `closed.theta`."""
    with closed.installed():
        closed.put({})
        return closed.function(*args)


def _evaluate(level: Level, closed: Closed, theta: Any, *args: Any) -> Any:
    with closed.installed():
        closed.put(closed.unpack(level, level.copy(theta)))
        try:
            return level.call(closed.function, *args)
        finally:
            for sweep in level.sweeps:
                sweep.saved.copy_all()  # the snapshot puts arrays back where no sweep sees
            closed.put({})


levels.at_level[evaluate] = _evaluate


def _active_leaves(level: Level, snapshot: Snapshot) -> dict[int, Any]:
    leaves, hidden = {}, list(snapshot.unread)
    for _, key, child in snapshot.edges:
        if type(child) is not list and is_active(level, child):
            if key is not None and structures.holds_floats(child):
                leaves[id(child)] = child
            else:
                hidden.append(child)
    for item in hidden:
        if _holds_active(level, item):
            raise Unrepeatable(
                f"its function reaches an active {type(item).__name__} where it cannot be replaced",
                "Pass the numbers as arrays or floats, and build the object inside the function.",
            )
    return leaves


def _laid_out(level: Level, leaves: dict[int, Any]) -> tuple[list[Slot], Any]:
    slots, start = [], 0
    for leaf in leaves.values():
        is_array, is_complex = type(leaf) is np.ndarray, np.iscomplexobj(leaf)
        size, kind = (leaf.size, leaf.dtype.type) if is_array else (1, type(leaf))
        slots.append(Slot(start, size, leaf.shape if is_array else None, kind, is_complex))
        start += size * (1 + is_complex)
    return slots, as_vector(level, [*leaves.values(), 0.0])


def _leading_to(snapshot: Snapshot, leaves: Collection[int]) -> set[int]:
    """The ids of the objects from which a leaf can be reached."""
    if not leaves:
        return set()
    parents: dict[int, list[int]] = {}
    for parent, _, child in snapshot.edges:
        parents.setdefault(id(child), []).append(parent)
    found, pending = set(leaves), list(leaves)
    for key in pending:
        new = set(parents.get(key, ())) - found
        found |= new
        pending += new
    return found


def _routes(snapshot: Snapshot, leading: set[int]) -> list[tuple[int, Any, int]]:
    """Equal for two functions if every path of reads leads to the same slot, or log, in both."""
    numbers = {key: k for k, key in enumerate(key for key in snapshot.nodes if key in leading)}
    return [
        (numbers[parent], key, numbers[id(child)])
        for parent, key, child in snapshot.edges
        if id(child) in leading
    ]
