"""Calls that no sweep can follow. They run, and what they make is marked as unknown."""

from __future__ import annotations

import collections
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.rules.declare import name_of
from srcad.tape.libraries import Unsupported, adapter_for, shows_its_numbers
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail
from srcad.tape.rewriting.recompile import nested_code
from srcad.tape.steps.basic import Unknown, Write
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array, Buffer, Region, root_of
from srcad.tape.values.holders import native_package
from srcad.tape.values.libraries import is_followed
from srcad.tape.values.reach import LEAVES, origins_within, reachable

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

NO_RULE = "it has no Python source and no rule"
TEXT = "text cannot hold a derivative"

# All that these hold is in plain sight, so they need no mark of their own.
_TRANSPARENT = (
    *(list, tuple, dict, set, frozenset, collections.deque, SimpleNamespace, slice, CellType),
    *(type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, BaseException, np.dtype),
    *(int, np.integer, np.bool_, np.random.Generator, np.random.RandomState),
)
# pandas makes these as it goes, also for tables that it only reads.
_BOOKKEEPING = ("pandas._libs.index", "pandas._libs.internals", "pandas._libs.hashtable")
_SMALLEST_DIGEST = 1 << 20
_IMMUTABLE_TYPE = 1 << 8


def call_unseen(sweep: Sweep, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs code that can reach nothing active, but may overwrite constants."""
    sweep.saved.copy_all(sweep.owns)
    return sweep.outer.call(function, *args, **kwargs)


def call_opaque(
    sweep: Sweep,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    cause: str = NO_RULE,
    what: str | None = None,
    way_out: str = REGISTER_OR_STOP,
    uses: Callable[[], Iterable[Any]] | None = None,
) -> Any:
    """`uses` lists what the call can get at, where that is less than its arguments."""
    given = (*args, *kwargs.values())
    if uses is None and (adapter := adapter_for(function, given)):
        try:
            return adapter(sweep, function, args, kwargs)
        except Unsupported as error:
            cause, way_out = error.cause or cause, error.way_out or way_out
    before = {id(item): item for item in reachable(uses() if uses else (function, *given))}
    active = [item for item in before.values() if sweep.origins_of(item)]
    arrays = [
        np.asarray(item)
        for item in before.values()
        if issubclass(type(item), np.ndarray) and item.dtype.kind in "fcV" and item.flags.writeable
    ]
    if not active and not any(map(sweep.touches, arrays)):
        return _call_noting_holders(sweep, function, args, kwargs)
    refusal = refusal_for(sweep, active, what or name_of(function), cause, way_out)
    marker = _Marker(sweep, refusal, before)
    contents = [array.tobytes() for array in arrays]
    result = NotImplemented
    try:
        sweep.saved.copy_all()
        result = sweep.outer.call(function, *args, **kwargs)
        if type(result) is int and abs(result) >= _SMALLEST_DIGEST:
            sweep.digests[result] = refusal.origins
        if not (len(active) == 1 and result is active[0]):
            result = marker.with_new_scalars(result)
    finally:
        for array, old in zip(arrays, contents, strict=True):
            # An output that held these very values already shows no change.
            is_output = any(array is arg for arg in given) and (result is None or result is array)
            if array.tobytes() != old or (is_output and not sweep.origins_of(array)):
                marker.overwritten(array)
        marker.mark_new((result, *(uses() if uses else (function, *given))))
        # A method may keep numbers in its object.
        if len(given) > 1 and not shows_its_numbers(given[0]):
            taint_if_hiding(sweep, given[0], refusal)
    return result


def _call_noting_holders(
    sweep: Sweep, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Compiled code may keep an array that it is given, which gets active values only later."""
    arrays = [each for each in (*args, *kwargs.values()) if type(each) is np.ndarray]
    before = [*map(sys.getrefcount, arrays)]
    result = call_unseen(sweep, function, args, kwargs)
    after = [*map(sys.getrefcount, arrays)]
    if kept := [array for array, old, new in zip(arrays, before, after, strict=True) if new > old]:
        for holder in (result, getattr(function, "__self__", function), *args[:1]):
            if native_package(type(holder)):
                sweep.holders.note_kept(holder, kept)
    return result


def refusal_for(
    sweep: Sweep, active: Iterable[Any], what: str, cause: str, way_out: str
) -> Refusal:
    """A value that came from a marked object is blamed on the call that marked it."""
    origins, earlier = 0, None
    for item in active:
        origins |= sweep.origins_of(item)
        if id(item) in sweep.tainted and not issubclass(type(item), str):
            earlier = earlier or sweep.tainted[id(item)][1]
    if earlier is not None:
        where = earlier.trail or trail()
        return Refusal(earlier.what, earlier.cause, earlier.way_out, where, origins)
    return Refusal(what, cause, way_out, trail(), origins or ~0)


class _Marker:
    def __init__(self, sweep: Sweep, refusal: Refusal, before: dict[int, Any]) -> None:
        self.sweep, self.refusal, self.before = sweep, refusal, before
        self.old_memory = {
            id(root_of(item)) for item in before.values() if issubclass(type(item), np.ndarray)
        }

    @functools.cached_property
    def _literals(self) -> set[int]:
        """A number that is written in the code is a constant, and one object in every call."""
        own = [item.__code__ for item in self.before.values() if type(item) is FunctionType]
        codes = (each for code in own for each in (code, *nested_code(code)))
        return {id(constant) for code in codes for constant in code.co_consts}

    def with_new_scalars(self, result: Any) -> Any:
        """A float that is returned may be a constant, which the program also uses elsewhere."""
        if type(result) is tuple and id(result) not in self.before:
            return tuple(map(self.with_new_scalars, result))
        return self.sweep.outer.fresh(result) if type(result) in structures.FLOATS else result

    def overwritten(self, array: Array) -> None:
        if array.dtype.names:
            for name in array.dtype.names:
                self.overwritten(array[name])
        elif array.dtype.kind in "fc":
            targets = self.sweep.targets(array, self.refusal.origins)
            record_unknown_write(self.sweep, array, targets, self.refusal)

    def mark_new(self, roots: Iterable[Any]) -> None:
        sweep = self.sweep
        for item in reachable(roots):
            kind = type(item)
            if id(item) in self.before or sweep.origins_of(item):
                continue
            if kind in structures.FLOATS:
                if id(item) in self._literals:
                    continue
                cell = sweep.activate(item, self.refusal.origins)
                sweep.tape.append(Unknown((cell,), self.refusal))
            elif issubclass(kind, np.ndarray):
                if id(root_of(item)) not in self.old_memory:
                    self.overwritten(np.asarray(item))
                if item.dtype.kind in "SU":
                    taint(sweep, item, self.refusal)
            elif kind in (str, bytes) or (
                not (kind in LEAVES or issubclass(kind, _TRANSPARENT)) and _hides_numbers(kind)
            ):
                taint(sweep, item, self.refusal)


def record_unknown_write(
    sweep: Sweep, array: Array, targets: Sequence[Region], refusal: Refusal
) -> None:
    contents = Buffer(np.empty_like(array), refusal.origins)
    sweep.tape.append(Unknown((contents,), refusal))
    sweep.tape.append(Write(operator.setitem, targets, (...,), contents))


def as_text(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that has no derivative. Text that it returns may spell the numbers given."""
    result = function(*args, **kwargs)
    for each in sweep.sweeps if type(result) is str else ():
        if origins := origins_within(each, (args, kwargs)):
            refusal = Refusal(name_of(function), TEXT, REGISTER_OR_STOP, trail(), origins)
            taint(each, result, refusal)
    return result


def taint_if_hiding(sweep: Sweep, item: Any, refusal: Refusal) -> None:
    """Marks an object that may keep numbers where they cannot be seen."""
    kind = type(item)
    is_plain = kind in LEAVES or issubclass(kind, (np.ndarray, *_TRANSPARENT))
    if not is_plain and _hides_numbers(kind) and not callable(item):
        taint(sweep, item, refusal)


def _hides_numbers(kind: type) -> bool:
    """Whether instances may hold numbers that are not Python objects."""
    if issubclass(kind, weakref.ref) or str(kind.__module__) in _BOOKKEEPING:
        return False
    is_python = all(
        is_heap_type(base) and not base.__flags__ & _IMMUTABLE_TYPE and "__dict__" in dir(base)
        for base in kind.__mro__[:-1]
    )
    return not is_python or not is_followed(str(kind.__module__))


def taint(sweep: Sweep, item: Any, refusal: Refusal) -> None:
    """Marks an object: every number that comes out of it is unknown."""
    # Python shares its shortest strings, and one digit is piecewise constant anyway.
    is_name = type(item) is str and item.isidentifier()  # such as a label; it holds no number
    if not (is_name or (issubclass(type(item), str | bytes) and len(item) < 2)):
        sweep.tainted.setdefault(id(item), (item, refusal))
