"""The state that a user's function can reach, kept so that the function can be called again.

A derivative needs more calls than the solver made, some of them long after it returned. While a
snapshot is installed the function sees the state of the first call, and afterwards all that it
changed is put back. What cannot be put back, such as a file, is replaced by a stand-in.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import io
import logging
import operator
import random
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from srcad import context
from srcad.libraries import module_of
from srcad.tape import draws
from srcad.tape.keeping import ABSENT, Holder, Items, Namespace, attribute
from srcad.tape.levels import Level, Operator
from srcad.tape.values import structures
from srcad.tape.values.libraries import is_followed, only_observes
from srcad.tape.values.reach import (
    LEAVES,
    global_names,
    is_closed_class,
    is_closed_module,
    referent_of,
)

_DATA_LIBRARIES = ("scipy.sparse", "pandas")
# The compiled fields that lay out a table. Putting back only its other parts would corrupt memory.
_PANDAS_FIELDS = (
    *("blocks", "axes", "_blknos", "_blklocs", "_known_consolidated", "_is_consolidated"),
    *("_mgr_locs", "values"),
)
# Snapshots change objects that threads may share, and the state of `warnings`.
_lock = threading.RLock()


class Sealed:
    """Holds a snapshot of its own, so another does not look inside."""


class _Sink(io.StringIO):
    def write(self, data: Any, /) -> int:
        return len(data)

    def close(self) -> None:
        pass


def _print_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _open_to_read(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    return open(file, mode, *args, **kwargs) if set(mode) <= set("rbt") else _Sink()


_BUILTINS = {"print": _print_nothing, "open": _open_to_read}


def _stand_in(item: Any) -> Any:
    """What takes the place of an object whose use cannot be undone; None for any other."""
    if isinstance(item, io.IOBase):
        return _Sink()
    if isinstance(item, logging.Logger | logging.LoggerAdapter):
        return logging.Logger("silent", logging.CRITICAL + 1)
    return draws.Replay() if draws.cannot_go_back(type(item)) else None


class Snapshot:
    """The lists with the ids in `logs` are put back like any other, but not looked into."""

    def __init__(self, root: Any, logs: Container[int] = ()) -> None:
        self._logs = logs
        self.holders: list[Holder] = []
        self.arrays: list[tuple[Any, Any]] = []  # each with a copy
        # How to read and write the state of each random generator, and what it was.
        self.generators: list[tuple[Callable[[], Any], Callable[[Any], None], Any]] = []
        self.stand_ins: dict[int, Any] = {}
        self.nodes: dict[int, Any] = {}
        # From an object, by a key, to another. The key is None where that cannot be replaced.
        self.edges: list[tuple[int, Any, Any]] = []
        self.unread: list[Any] = []  # objects that were not looked into
        self.text: list[Any] = []  # strings, bytes and integers, which may spell a float
        self.has_closed_operators = False  # such as a pullback, which keeps values of its own
        self.changed: list[Holder] = []
        self.written: list[tuple[Any, Any]] = []  # those of `arrays` that have changed
        self._shadowed: dict[int, Items] = {}
        self._names: set[str] = set()
        self._walk(root)

    def _walk(self, root: Any) -> None:
        pending = [root]
        self.nodes[id(root)] = root
        for item in pending:
            for key, child in self._children(item):
                kind = type(child)
                if kind in (str, bytes, int):
                    self.text.append(child)
                if kind in LEAVES and kind not in structures.FLOATS:
                    continue
                self.edges.append((id(item), key, child))
                if id(child) not in self.nodes:
                    self.nodes[id(child)] = child
                    if kind not in LEAVES:
                        pending.append(child)
        if "random" in self._names:
            self._keep_generator(np.random.get_state, np.random.set_state)
            self._keep_generator(random.getstate, random.setstate)

    def _held(self, owner: Any, keys: Any = None) -> list[tuple[Any, Any]]:
        self.holders.append(holder := Holder(owner, keys))
        parts: list[tuple[Any, Any]] = []
        for position, (key, item) in enumerate(holder.items.items()):
            parts.append((key if type(key) in (str, int) else repr(key), item))
            if holder.is_dict and not (type(key) is str and key.isidentifier()):
                parts.append((f"key {position}", key))
        return parts

    def _keep_generator(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self.generators.append((read, write, read()))

    def _children(self, item: Any) -> list[tuple[Any, Any]]:
        kind = type(item)
        if kind is tuple:
            return list(enumerate(item))
        if kind is list or kind is dict:
            parts = self._held(item)
            return [] if id(item) in self._logs else parts
        if kind is CellType:
            return self._held(item, ("cell_contents",))
        if kind is FunctionType:
            return self._function_parts(item)
        if kind is MethodType:
            return [("__func__", item.__func__), ("__self__", item.__self__)]
        if issubclass(kind, np.ndarray):
            if item.dtype == object or kind is not np.ndarray:
                self.unread.append(item)
            elif item.flags.writeable:
                self.arrays.append((item, item.copy()))
            return []
        if issubclass(kind, ModuleType | type):
            return self._namespace_parts(item)
        if kind is weakref.ref or kind in weakref.ProxyTypes:
            return [("referent", referent_of(item))]
        if kind is np.flatiter:
            return [(None, item.base)]
        if item is ABSENT or issubclass(kind, Sealed | Level):
            return []
        if (stand_in := _stand_in(item)) is not None:
            self.stand_ins[id(item)] = stand_in
            return []
        return self._instance_parts(item)

    def _function_parts(self, function: FunctionType) -> list[tuple[Any, Any]]:
        code, scope = function.__code__, function.__globals__
        parts: list[Any] = list(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if function.__defaults__ or function.__kwdefaults__:
            parts += self._held(function, ("__defaults__", "__kwdefaults__"))
        if is_closed_module(module_of(function)):
            return parts
        read, imported = global_names(code)
        self._names |= _names_in(code)
        names = _public(scope) if read & {"globals", "eval", "exec"} else _public_in(code)
        parts += self._held(scope, names)
        self._shadowed[id(self.holders[-1])] = {
            name: new for name, new in _BUILTINS.items() if name in read and name not in scope
        }
        parts += [(f"import {name}", sys.modules.get(name)) for name in sorted(imported)]
        return [*parts, ("__dict__", vars(function))]

    def _namespace_parts(self, space: Any) -> list[tuple[Any, Any]]:
        is_class = isinstance(space, type)
        if is_closed_class(space) if is_class else is_closed_module(space.__name__):
            return []
        self.holders.append(holder := Namespace(space if is_class else vars(space)))
        parts: list[tuple[Any, Any]] = list(holder.items.items())
        return [*parts, *enumerate(space.__bases__)] if is_class else parts

    def _instance_parts(self, item: Any) -> list[tuple[Any, Any]]:
        kind, module = type(item), str(type(item).__module__)
        if isinstance(item, Operator):
            self.has_closed_operators |= not hasattr(item, "function")
            return [("function", getattr(item, "function", None))]
        if isinstance(item, np.random.Generator):
            bits = item.bit_generator
            self._keep_generator(lambda: bits.state, functools.partial(setattr, bits, "state"))
        elif isinstance(item, np.random.RandomState):
            self._keep_generator(item.get_state, item.set_state)
        elif type(item) is random.Random:
            self._keep_generator(item.getstate, item.setstate)
        elif only_observes(module) or not (
            is_followed(module) or module.startswith(_DATA_LIBRARIES)
        ):
            self.unread.append(item)
        else:
            parts = [("__class__", kind), *self._contents(item)]
            if type(attributes := attribute(item, "__dict__")) is dict:
                parts += self._held(attributes)
            if module.startswith("pandas.core.internals"):
                self._held(item, _PANDAS_FIELDS)
            known = {id(attributes), *(id(child) for _, child in parts)}
            others = (each for each in gc.get_referents(item) if id(each) not in known)
            return parts + [(None, part) for other in others for part in _untupled(other)]
        return []

    def _contents(self, item: Any) -> list[tuple[Any, Any]]:
        if isinstance(item, tuple):
            return list(enumerate(item))
        if isinstance(item, list | dict | set | collections.deque):
            return self._held(item)
        if type(item) is functools.partial:
            return [*self._held(item, ("args",)), ("func", item.func), ("keywords", item.keywords)]
        slots = _slots_of(type(item))
        return self._held(item, slots) if slots else []

    @property
    def _replays(self) -> dict[int, draws.Replay]:
        return {key: each for key, each in self.stand_ins.items() if type(each) is draws.Replay}

    @contextlib.contextmanager
    def noting_draws(self) -> Iterator[Callable[[Any], Any]]:
        """Around the solver's own calls. It gives a function that prepares their arguments."""
        new = {key: draws.Noting(self.nodes[key], each) for key, each in self._replays.items()}

        def exchange(by_id: Mapping[int, Any]) -> None:
            for holder in self.holders if by_id else ():
                holder.write(_replaced_items(holder.read(), by_id))

        exchange(new)
        try:
            yield functools.partial(_replaced, new=new)
        finally:
            exchange({id(noting): self.nodes[key] for key, noting in new.items()})

    def with_stand_ins(self, item: Any) -> Any:
        """For a tuple, which no holder can change."""
        return _replaced(item, self.stand_ins)

    def note_changes(self) -> None:
        """After the solver's own calls: what they changed, each further call may change too."""
        self.written = [(array, kept) for array, kept in self.arrays if not _is_same(array, kept)]
        self.changed = [holder for holder in self.holders if not holder.holds(holder.items)]
        for holder in self.changed:
            holder.has_grown = type(holder.owner) is list and len(holder.owner) > len(holder.items)

    def contents(self, holder: Holder, new: Mapping[int, Any], items: Items | None = None) -> Items:
        """What `holder` is to hold, with the objects of these ids replaced."""
        items = holder.items if items is None else items
        items = _replaced_items(items, new) if new else items
        shadowed = self._shadowed.get(id(holder))
        return items | shadowed if shadowed else items

    @contextlib.contextmanager
    def installed(self, rewinds: bool = True) -> Iterator[None]:
        """Changes last only for the block, which starts from the kept state if it `rewinds`."""
        with (
            _lock,
            context.muting(),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            present = [holder.read() for holder in self.holders]
            arrays = [kept if _is_same(a, kept) else a.copy() for a, kept in self.arrays]
            states = [read() for read, _, _ in self.generators]
            try:
                for holder, now in zip(self.holders, present, strict=True):
                    wanted = self.contents(holder, self.stand_ins, None if rewinds else now)
                    if not holder.are_identical(wanted, now):
                        holder.write(wanted)
                if rewinds:
                    self._put([kept for _, kept in self.arrays], [s for *_, s in self.generators])
                for replay in self._replays.values():
                    replay.position = 0 if rewinds else replay.first_change()
                with self._silenced():
                    yield
            finally:
                for holder, items in zip(self.holders, present, strict=True):
                    holder.write(items)
                self._put(arrays, states)

    def rewind(self) -> None:
        """While it is installed: undoes changes of the kind that the solver's own calls made."""
        for holder in self.changed:
            holder.write(self.contents(holder, self.stand_ins))
        for array, kept in self.written:
            array[...] = kept
        for _, write, state in self.generators:
            write(state)
        for replay in self._replays.values():
            replay.position = 0

    def _put(self, arrays: list[Any], states: list[Any]) -> None:
        for (array, _), kept in zip(self.arrays, arrays, strict=True):
            if not _is_same(array, kept):
                array[...] = kept
        for (_, write, _), state in zip(self.generators, states, strict=True):
            write(state)

    def _silenced(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        if not self._names.isdisjoint(("stdout", "stderr", "pprint")):
            stack.enter_context(contextlib.redirect_stdout(_Sink()))
            stack.enter_context(contextlib.redirect_stderr(_Sink()))
        if not self._names.isdisjoint(("logging", "getLogger")):
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        return stack

    @property
    def is_current(self) -> bool:
        """Whether nothing that was kept has changed, as far as `note_changes` saw."""
        has_drawn = any(replay.items for replay in self._replays.values())
        return not (self.written or self.changed or self.generators or has_drawn)

    @property
    def grown(self) -> list[Any]:
        """The lists that the solver's own calls made longer."""
        return [holder.owner for holder in self.changed if holder.has_grown]

    @property
    def drawn(self) -> list[Any]:
        """The items that the solver's own calls took from iterators."""
        return [item for replay in self._replays.values() for item in replay.items]


def _untupled(item: Any) -> list[Any]:
    """What is in a tuple can be replaced only where the tuple can."""
    return [part for each in item for part in _untupled(each)] if type(item) is tuple else [item]


def _replaced(item: Any, new: Mapping[int, Any]) -> Any:
    if isinstance(item, tuple):
        parts = [_replaced(part, new) for part in item]
        if not all(map(operator.is_, parts, item)):
            return structures.rebuilt(item, dict(enumerate(parts)))
    return new.get(id(item), item)


def _replaced_items(items: Items, new: Mapping[int, Any]) -> Items:
    return {_replaced(key, new): _replaced(item, new) for key, item in items.items()}


def _is_same(array: Any, kept: Any) -> bool:
    return bool(array.tobytes() == kept.tobytes())


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(part) for part in code.co_consts if type(part) is CodeType)
    return frozenset(code.co_names).union(*inner)


def _public(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("__")]


@functools.lru_cache(maxsize=4096)
def _public_in(code: CodeType) -> list[str]:
    return _public(sorted(global_names(code)[0]))


def _slots_of(kind: type) -> list[str]:
    return [
        name
        for cls in kind.__mro__
        if "__slots__" in vars(cls)
        for name, member in vars(cls).items()
        if type(member).__name__ == "member_descriptor"
    ]
