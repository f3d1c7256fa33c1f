"""Checkpointing: arrays that are computed again in the backward sweep, instead of being kept.

The user's code is never run a second time. A segment logs the primitives that made and wrote its
arrays, and replays that log. So side effects and random draws happen once, whatever they are.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.tape.values.buffers import Array, address, root_of
from srcad.tape.values.meter import Meter

# An older array is logged only once this share of it is used, for its replay starts from a copy.
_WORTH_LOGGING = 1 / 4
_SETTINGS = (int, float, complex, np.generic, str, slice, type(None), type(...), np.dtype, type)


class Unloggable(Exception):
    """An argument may change where the log does not see it."""


@dataclass(slots=True, eq=False)
class Storage:
    """The memory of one owner. `initial` is its saved contents, unless the log made it."""

    strides: tuple[int, ...]
    initial: Any = None
    is_written: bool = False


@dataclass(slots=True, eq=False)
class Part:
    """An array on logged memory."""

    memory: Storage
    layout: tuple[Any, ...] | None  # shape, dtype, offset and strides; None for the whole


@dataclass(slots=True, eq=False)
class Recomputed:
    """In place of a saved array: what `part` held at this point of the log."""

    segment: Segment
    part: Part


@dataclass(slots=True, eq=False)
class Operation:
    function: Any
    args: Any
    kwargs: dict[str, Any] | None
    target: Storage
    writes: bool


@dataclass(eq=False)
class Segment:
    # Shared by the segments of a sweep: the one that was last replayed, and what it gave.
    latest: list[Any]
    # A `Storage` in the log is freed there.
    log: list[Any] = field(default_factory=list)

    def prune(self) -> None:
        """Keeps only what some saved array depends on."""
        needed: set[Storage] = set()
        kept: list[Any] = []
        for item in reversed(self.log):
            if type(item) is Recomputed:
                used = [item.part.memory]
            elif item.target in needed:
                used = list(_memories([item.args, list((item.kwargs or {}).values())]))
            else:
                continue
            kept += [*set(used) - needed, item]
            needed.update(used)
        self.log = kept[::-1]

    def value_of(self, wanted: Recomputed) -> Array:
        segment, values = self.latest[0]
        # A segment that is still open may have grown since it was replayed.
        if segment is not self or wanted not in values:
            self.latest[0] = segment, values = None, None
            values = self._replayed()
            self.latest[0] = self, values
        found: Array = values[wanted]
        return found

    def _replayed(self) -> dict[Recomputed, Array]:
        arrays: dict[Storage, Array] = {}
        values = {}
        for item in self.log:
            if type(item) is Storage:
                del arrays[item]
            elif type(item) is Recomputed:
                array = _value(item.part, arrays)
                values[item] = array.copy(order="K") if item.part.memory.is_written else array
            else:
                named = {name: _value(arg, arrays) for name, arg in (item.kwargs or {}).items()}
                result = item.function(*_value(item.args, arrays), **named)
                if not item.writes:
                    is_usable = result.base is None and result.strides == item.target.strides
                    arrays[item.target] = result if is_usable else _laid_out(result, item.target)
        return values


def _memories(saved: Any) -> Iterator[Storage]:
    if type(saved) is Part:
        yield saved.memory
    elif type(saved) in (list, tuple):
        for item in saved:
            yield from _memories(item)


def _laid_out(contents: Array, memory: Storage) -> Array:
    block = np.empty(contents.nbytes, np.uint8)
    array: Array = np.ndarray(contents.shape, contents.dtype, block, 0, memory.strides)
    array[...] = contents
    return array


def _value(saved: Any, arrays: dict[Storage, Array]) -> Any:
    if type(saved) in (list, tuple):
        return type(saved)([_value(item, arrays) for item in saved])
    if type(saved) is not Part:
        return saved if isinstance(saved, _SETTINGS) else saved.array
    if saved.memory not in arrays:
        arrays[saved.memory] = _laid_out(saved.memory.initial.array, saved.memory)
    whole = arrays[saved.memory]
    if saved.layout is None:
        return whole
    shape, dtype, offset, strides = saved.layout
    return np.ndarray(shape, dtype, whole.ravel("K"), offset, strides)


def _reshaped(shape: tuple[int, ...], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs).reshape(shape)


def _is_loggable(owner: Array) -> bool:
    is_numbers = type(owner) is np.ndarray and owner.dtype.kind in "biufc"
    return is_numbers and owner.flags.owndata and owner.ndim > 0 and owner.size > 0


class Logger:
    """Writes the log of the segment that is open. `refer_to(array)` saves an older array."""

    def __init__(
        self, refer_to: Callable[[Array], Any], latest: list[Any], meter: Meter | None
    ) -> None:
        self.refer_to, self.meter = refer_to, meter
        # Under a budget: the bytes that the segment's replay will hold, and in which memories.
        self._size = 0
        self._counted: set[Storage] = set()
        self.segment = Segment(latest)
        self.owners: dict[int, tuple[weakref.ref[Array], Storage]] = {}
        self._layouts: dict[Any, Any] = {}

    def cut(self) -> None:
        """Starts a new segment, which will keep the arrays that it takes over."""
        self.segment.prune()
        self.segment = Segment(self.segment.latest)
        self.owners.clear()
        self._size, self._counted = 0, set()

    def forget(self, array: Array) -> None:
        """Its memory is about to change in a way that the log will not show."""
        self.owners.pop(id(root_of(array)), None)

    def forget_all(self, is_safe: Callable[[Array], bool] | None) -> None:
        for identity, (reference, _) in list(self.owners.items()):
            owner = reference()
            if owner is None or is_safe is None or not is_safe(owner):
                self.owners.pop(identity, None)

    def _follow(self, owner: Array, memory: Storage) -> Storage:
        drop = functools.partial(self.owners.pop, id(owner))
        self.owners[id(owner)] = weakref.ref(owner, drop), memory
        return memory

    def _part(self, array: Array, used: int, is_written: bool = False) -> Part | None:
        owner = root_of(array)
        if not array.size:
            return None
        if id(owner) in self.owners:
            memory = self.owners[id(owner)][1]
        elif self.meter and self.meter.is_given(owner) and not is_written:
            return None  # its replay would start from a copy
        elif _is_loggable(owner) and used >= _WORTH_LOGGING * owner.nbytes:
            memory = self._follow(owner, Storage(owner.strides, self.refer_to(owner)))
        else:
            return None
        if array is owner:
            return Part(memory, None)
        layout = array.shape, array.dtype, address(array) - address(owner), array.strides
        return Part(memory, self._layouts.setdefault(layout, layout))

    def _operand(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([self._operand(item) for item in value])
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            return self._part(value, value.nbytes) or self.refer_to(value)
        if not isinstance(value, _SETTINGS):
            raise Unloggable
        return value

    def saved(self, array: Array) -> Recomputed | None:
        """What stands for the contents of `array` now, if they can be computed again."""
        part = self._part(array, array.nbytes)
        if part is None:
            return None
        self.segment.log.append(found := Recomputed(self.segment, part))
        if self.meter and (part.memory.is_written or part.memory not in self._counted):
            self._counted.add(part.memory)
            self._size += (array if part.memory.is_written else root_of(array)).nbytes
            self.meter.reserve(self._size)
            if self._size >= self.meter.segment_size:
                self.cut()
        return found

    def made(self, result: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Notes that a call without effects returned `result`."""
        if type(result) is not np.ndarray:
            return
        owner = root_of(result)
        is_whole = (result.nbytes, result.dtype) == (owner.nbytes, owner.dtype)
        if (
            result is not owner
            and is_whole
            and result.flags.c_contiguous
            and owner.flags.c_contiguous
        ):
            # It is a new array in another shape, as `np.roll` gives.
            function, result = functools.partial(_reshaped, owner.shape, function), owner
        if not _is_loggable(result) or id(result) in self.owners:
            return
        if any(type(a) is np.ndarray and root_of(a) is result for a in (*args, *kwargs.values())):
            return
        try:
            operands = self._operand(tuple(args))
            named = {name: self._operand(arg) for name, arg in kwargs.items()} or None
        except Unloggable:
            return
        memory = self._follow(result, Storage(result.strides))
        self.segment.log.append(Operation(function, operands, named, memory, False))

    def write(self, copy_before_write: Callable[[Array], None], function: Any, *args: Any) -> None:
        """Calls `function`, which writes to `args[0]`, after `copy_before_write` on that."""
        array, operation = args[0], None
        is_partial = len(args) > 2 and type(args[2]) is np.ndarray
        try:
            used = args[2].nbytes if is_partial else array.nbytes // 8
            if target := self._part(array, used, is_written=True):
                operands = target, *self._operand(args[1:])
                operation = Operation(function, operands, None, target.memory, True)
        except Unloggable:
            pass
        copy_before_write(array)
        function(*args)
        if operation is not None:
            self._follow(root_of(array), operation.target).is_written = True
            self.segment.log.append(operation)
