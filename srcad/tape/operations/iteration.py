"""Iteration and unpacking. Python's own iterator over an array would lose each number's source."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import weakref
from collections.abc import Iterator
from types import FunctionType, GeneratorType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.libraries import module_of, only_reports
from srcad.tape.operations import checkpoints
from srcad.tape.operations.opaque import call_opaque, call_unseen
from srcad.tape.operations.operands import is_involved
from srcad.tape.rewriting import is_general
from srcad.tape.values.classes import MISSING, python_method, special_method
from srcad.tape.values.holders import native_package

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_CONTAINERS = (list, tuple, range, dict, set, frozenset, collections.deque, collections.OrderedDict)
_VIEWS = tuple(
    type(view)
    for d in (dict[Any, Any](), collections.OrderedDict[Any, Any]())
    for view in (d.keys(), d.values(), d.items())
)
_DIRECT = frozenset({*_CONTAINERS, *_VIEWS, collections.defaultdict, str})
_MOVERS = frozenset(
    {type(iter(kind(1) if kind is range else kind())) for kind in (*_CONTAINERS, str)}
    | {
        type(reversed([])),
        type(reversed(collections.deque())),
        type(iter({}.values())),
        type(iter({}.items())),
    }
)
_WRAPPERS = frozenset({zip, enumerate, map, filter, reversed, type(iter(int, 0))})
_CALLERS = frozenset({map, itertools.starmap, itertools.accumulate, type(iter(int, 0))})
_SEQUENCE_ITERATOR = type(iter(np.zeros(1)))
_progress_bars: weakref.WeakSet[Any] = weakref.WeakSet()
_UNFOLLOWED = "the iterator was made outside the differentiated code"
_MAKE_INSIDE = "Make it inside the differentiated function, or use a list."


def iterate(sweep: Sweep, iterable: Any, pattern: Any = None) -> Any:
    """An iterable with the same items, each taken apart as deep as `pattern` says."""
    kind = type(iterable)
    if kind in _DIRECT or kind in _MOVERS:
        items = iterable
    elif kind is np.ndarray:
        is_numbers = iterable.ndim == 1 and iterable.dtype.kind not in "biuO"
        items = _entries(sweep, iterable) if is_numbers else iterable
    else:
        items = _items_of_object(sweep, iterable)
    return items if pattern is None else map(sweep.unpack, items, itertools.repeat(pattern))


def _entries(sweep: Sweep, array: Any) -> Iterator[Any]:
    return map(sweep.item, itertools.repeat(array), range(len(array)))


def _items_of_object(sweep: Sweep, iterable: Any) -> Any:
    kind = type(iterable)
    if not hasattr(kind, "__iter__") and not _is_indexed(kind):
        return iterable
    if _is_plain_progress_bar(iterable):
        iterator = call_unseen(sweep, iter, (iterable,), {})
        if type(iterator) is GeneratorType:
            _progress_bars.add(iterator)
        return iterator
    iterator = make_iterator(sweep, iterable)
    return iterator if is_followed(sweep, iterator) else _Stepper(sweep, iterator)


def _is_indexed(kind: type) -> bool:
    """Whether Python would iterate by position, through code that a sweep has to see."""
    is_native = native_package(kind) and hasattr(kind, "__getitem__")
    return bool(is_native or python_method(kind, "__getitem__"))


def _is_plain_progress_bar(iterable: Any) -> bool:
    """Whether it only counts the items of a container, and hands them on as they are."""
    items = getattr(iterable, "iterable", None) if only_reports(type(iterable).__module__) else None
    return type(items) in _DIRECT


class _Stepper:
    """Takes each item of an iterator through the sweep."""

    def __init__(self, sweep: Sweep, iterator: Any) -> None:
        self.sweep, self.iterator = sweep, iterator

    def __iter__(self) -> _Stepper:
        return self

    def __next__(self) -> Any:
        return advance(self.sweep, self.iterator)

    def __getattr__(self, name: str) -> Any:
        """`yield from` passes on `send`, `throw` and `close`."""
        return self.sweep.link(getattr(self.iterator, name))


def make_iterator(sweep: Sweep, iterable: Any, sentinel: Any = MISSING, /) -> Any:
    """`iter`."""
    kind = type(iterable)
    if sentinel is not MISSING:
        return iter(sweep.link(iterable), sentinel)
    if kind in _DIRECT or kind is np.ndarray:
        return iter(iterate(sweep, iterable))
    if kind is np.memmap:
        return make_iterator(sweep, np.asarray(iterable))
    if python_method(kind, "__iter__"):
        return sweep.call(special_method(iterable, "__iter__"))
    if not hasattr(kind, "__iter__") and _is_indexed(kind):
        return _by_position(sweep, iterable)
    if hasattr(kind, "__next__") or issubclass(kind, _CONTAINERS):
        return iter(iterable)
    return call_opaque(sweep, iter, (iterable,), {}, what=f"iteration over {kind.__name__}")


def _by_position(sweep: Sweep, sequence: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            item = sweep.item(sequence, position)
        except (IndexError, StopIteration):
            return
        yield item


def advance(sweep: Sweep, iterator: Any, default: Any = MISSING, /) -> Any:
    """`next`."""
    try:
        if is_followed(sweep, iterator):
            return next(iterator)
        if python_method(type(iterator), "__next__"):
            return sweep.call(special_method(iterator, "__next__"))
        return call_opaque(
            sweep, next, (iterator,), {}, _UNFOLLOWED, "this iteration", _MAKE_INSIDE
        )
    except StopIteration:
        if default is MISSING:
            raise
    return default


def resume(sweep: Sweep, method: Any, generator: Any, /, *args: Any) -> Any:
    """A generator's `send`, `throw` or `close`."""
    if is_followed(sweep, generator):
        return method(generator, *args)
    return call_opaque(
        sweep, method, (generator, *args), {}, _UNFOLLOWED, "this generator", _MAKE_INSIDE
    )


def is_followed(sweep: Sweep, iterator: Any) -> bool:
    """Whether the sweep sees all that this iterator does as it advances."""
    kind = type(iterator)
    if kind in _MOVERS:
        return True
    if kind is _Stepper:
        return iterator.sweep is sweep
    if kind is GeneratorType:
        frame, name = iterator.gi_frame, is_general(iterator.gi_code)
        if frame is None or iterator.gi_code in (_by_position.__code__, checkpoints.steps.__code__):
            return True
        if iterator in _progress_bars:
            return True
        if name is not None and name not in iterator.gi_code.co_freevars:
            # It does no operation of its own, and only passes on what it is given.
            return all(_is_followed_part(sweep, part) for part in frame.f_locals.values())
        return name is not None and frame.f_locals.get(name) is sweep
    if kind is _SEQUENCE_ITERATOR:
        return all(
            type(s) is np.ndarray and (s.ndim > 1 or s.dtype.kind in "biuO")
            for s in gc.get_referents(iterator)
        )
    if kind in _WRAPPERS or kind.__module__ == "itertools":
        parts = gc.get_referents(iterator)
        if id(iterator) in sweep.tainted or (
            kind in _CALLERS
            and not all(_is_linked(sweep, part) for part in parts if callable(part))
        ):
            return False
        return all(_is_followed_part(sweep, part) for part in parts)
    return False


def _is_linked(sweep: Sweep, function: Any) -> bool:
    """Whether this came from `link`, and so needs no sweep around its calls."""
    while isinstance(function, MethodType | functools.partial):
        function = function.__func__ if isinstance(function, MethodType) else function.func
    is_own = type(function) is FunctionType and module_of(function).startswith("srcad.")
    return is_own or sweep.link(function) is function


def _is_followed_part(sweep: Sweep, part: Any) -> bool:
    if type(part) is tuple:
        return all(is_followed(sweep, item) for item in part if hasattr(type(item), "__next__"))
    return not hasattr(type(part), "__next__") or is_followed(sweep, part)


def backward(sweep: Sweep, sequence: Any, /) -> Any:
    """`reversed`."""
    kind = type(sequence)
    if kind is np.ndarray and sequence.ndim:
        return make_iterator(sweep, sequence[::-1])
    if python_method(kind, "__reversed__"):
        return sweep.call(special_method(sequence, "__reversed__"))
    if python_method(kind, "__getitem__") and not hasattr(kind, "__reversed__"):
        return map(sweep.item, itertools.repeat(sequence), reversed(range(len(sequence))))
    if issubclass(kind, (*_CONTAINERS, *_VIEWS)) or not is_involved(sweep, (sequence,)):
        return reversed(sequence)
    return call_opaque(sweep, reversed, (sequence,), {})


def unpack(sweep: Sweep, value: Any, pattern: tuple[Any, ...]) -> Any:
    """What to assign to a target of this pattern in place of `value`."""
    items = value if type(value) is tuple else iterate(sweep, value)
    for part in pattern:
        if type(part) is tuple:
            return _unpacked(sweep, items, pattern) if hasattr(items, "__iter__") else items
    return items


def _unpacked(sweep: Sweep, items: Any, pattern: tuple[Any, ...]) -> list[Any]:
    # One more than is needed is enough for Python to report too many.
    taken = list(items if "*" in pattern else itertools.islice(items, len(pattern) + 1))
    star = pattern.index("*") if "*" in pattern else len(pattern)
    if len(taken) == len(pattern) or (star < len(pattern) <= len(taken) + 1):
        for position, part in enumerate(pattern):
            if type(part) is tuple:
                at = position if position < star else position - len(pattern)
                taken[at] = unpack(sweep, taken[at], part)
    return taken


def share(sweep: Sweep, value: Any, patterns: tuple[Any, ...]) -> list[Any]:
    """For `a = b, c = value`: what each of the targets gets."""
    return [value if pattern is None else unpack(sweep, value, pattern) for pattern in patterns]


def mapping(sweep: Sweep, value: Any) -> Any:
    """For `**value`."""
    if isinstance(value, dict) or not hasattr(value, "keys"):
        return value
    return {key: sweep.item(value, key) for key in iterate(sweep, sweep.call(value.keys))}


def pairs(sweep: Sweep, value: Any) -> Any:
    """For the argument of `dict` and `dict.update`."""
    return mapping(sweep, value) if hasattr(value, "keys") else iterate(sweep, value, (None, None))
