"""What a unit reads from outside, and the checks that make the compiled code valid for a call."""

from __future__ import annotations

import contextlib
import enum
import inspect
import types
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np

from srcad.compiler.ir.nodes import Value, as_value
from srcad.compiler.sites import SiteCall
from srcad.compiler.specialize.abstract import (
    Abstract,
    External,
    is_immutable,
    reads_as_tuple,
    rebuild_tuple,
)
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Opaque, is_integer, kind_of
from srcad.rules import table

MAX_UNROLLED_ITEMS = 256
_OPAQUE_TYPES = (np.random.Generator, np.random.RandomState)


class Check(enum.Enum):
    IDENTITY = "identity"
    EQUAL = "equal"  # and of the same type
    TYPE = "type"
    KIND = "kind"


@dataclass(eq=False)
class Read:
    """One step from the called function, its arguments or a constant to an outside object.

    `path` is Python text in which `{0}` stands for the parent and `{1}` for `key`.
    """

    parent: Read | None
    path: str
    key: Any
    value: Any
    label: str
    checks: set[Check] = field(default_factory=set)
    param: Value | None = None
    abstract: Abstract = None
    loaded: bool = False
    # Its value is the array that a list of numbers is copied into.
    is_converted: bool = False


class Inputs:
    """Every outside read so far, in an order in which they can be repeated."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = Read(None, "function", None, function, "function")
        self.args = Read(None, "args", None, args, "")
        self.kwargs = Read(None, "kwargs", None, kwargs, "")
        self._reads: dict[tuple[Read | None, str, Any], Read] = {}
        self.read_of: dict[Value, Read] = {}
        self._assumed: list[Read] = []
        # The objects that a piece hands on as they are, with their positions.
        self.given: dict[Read, int] = {}
        # The lists that are copied into columns.
        self.tables: dict[Read, None] = {}
        # Tuples of a dict's keys that may hold floats, which compiled code takes for constants.
        self.constant_keys: dict[Read, None] = {}
        # The pairs of objects of which the code has asked whether they are the same.
        self.compared: dict[tuple[Read, Read], bool] = {}

    def needed(self) -> list[Read]:
        """The reads that are checked or passed to the code, and those that lead to them."""
        kept: set[Read | None] = {*self.given}
        for read in reversed(self._reads.values()):
            if read in kept or read.param is not None or (read.checks and read.parent is not None):
                kept.update((read, read.parent))
        return [read for read in self._reads.values() if read in kept]

    @property
    def params(self) -> list[Value]:
        return list(self.read_of)

    def arguments(self) -> tuple[tuple[Abstract, ...], dict[str, Abstract]]:
        """The call's arguments, named after the parameters that they are for."""
        code = getattr(inspect.unwrap(self.function.value), "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        names = names[isinstance(self.function.value, types.MethodType) :]
        args = tuple(
            self.load(self.item(self.args, k, names[k] if k < len(names) else f"arg{k}"))
            for k in range(len(self.args.value))
        )
        return args, {name: self.load(self.item(self.kwargs, name)) for name in self.kwargs.value}

    def step(self, parent: Read | None, path: str, key: Any, value: Any, label: str) -> Read:
        identity = parent, path, id(key) if parent is None else (type(key), key)
        if identity not in self._reads:
            self._reads[identity] = Read(parent, path, key, value, label)
        return self._reads[identity]

    def give(self, read: Read) -> int:
        return self.given.setdefault(read, len(self.given))

    def constant(self, value: Any) -> Read:
        return self.step(None, "{1}", value, value, "")

    def attribute(self, parent: Read, name: str, label: str | None = None) -> Read:
        value = getattr(parent.value, name)
        return self.step(parent, f"{{0}}.{name}", None, value, name if label is None else label)

    def item(self, parent: Read, key: Any, label: str | None = None) -> Read:
        if label is None:
            label = key if isinstance(key, str) else f"{parent.label}_{key}"
        return self.step(parent, "{0}[{1}]", key, parent.value[key], label)

    def fact(self, parent: Read, path: str, key: Any, value: Any) -> Any:
        """Something computed from an outside object, which must be the same on every call."""
        self._assume(self.step(parent, path, key, value, ""))
        return value

    def length(self, parent: Read) -> int:
        length: int = self.fact(parent, "len({0})", None, len(parent.value))
        return length

    def count(self, parent: Read) -> Value:
        """The length of an outside object, as a number that may differ from call to call."""
        read = self.step(parent, "{1}({0})", len, len(parent.value), f"{parent.label}_length")
        return as_value(self.load(read))

    def keys(self, parent: Read) -> tuple[Any, ...]:
        keys = tuple(parent.value)
        self._assume(read := self.step(parent, "tuple({0})", None, keys, ""))
        if not all(type(key) is int or (type(key) is str and key.isidentifier()) for key in keys):
            self.constant_keys[read] = None
        if not all(type(key) is str for key in keys):  # 1, 1.0 and True are equal
            self.fact(parent, "tuple(map(repr, {0}))", None, tuple(map(repr, keys)))
        return keys

    def has_key(self, parent: Read, key: Any) -> bool:
        return bool(self.fact(parent, "{1} in {0}", key, key in parent.value))

    def is_taken_apart(self, parent: Read) -> bool:
        return (parent, "{0}[{1}]", (int, 0)) in self._reads

    def as_array(self, parent: Read) -> Value:
        """A list of numbers of one type, which is copied into an array on each call."""
        self.fact(parent, "frozenset(map(type, {0}))", None, frozenset(map(type, parent.value)))
        read = self.step(parent, "{1}({0})", np.array, np.array(parent.value), parent.label)
        read.is_converted = True
        return as_value(self.load(read))

    def pin(self, param: Value) -> Any:
        """The value of an integer parameter, which the compiled code now assumes; else None."""
        read = self.read_of.get(param)
        if read is None or not is_integer(param.kind):
            return None
        self._assume(read)
        return read.value

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """Withdraws the assumptions made inside the block if it fails."""
        count, assumed = len(self._assumed), self._assumed
        try:
            yield
        except NotStatic:
            for read in assumed[count:]:
                read.checks.discard(Check.EQUAL)
            del assumed[count:]
            raise

    def _assume(self, read: Read) -> None:
        if Check.EQUAL not in read.checks:
            read.checks.add(Check.EQUAL)
            self._assumed.append(read)

    def load(self, read: Read) -> Abstract:
        if not read.loaded:
            read.abstract, read.loaded = self._abstract(read), True
        return read.abstract

    def _abstract(self, read: Read) -> Abstract:
        value = read.value
        itself: Abstract = value
        if type(value) in (bool, np.bool_, str, bytes, range, frozenset):
            read.checks.add(Check.EQUAL)
            return itself
        kind = Opaque(type(value)) if type(value) in _OPAQUE_TYPES else kind_of(value)
        kind = Opaque(SiteCall) if issubclass(type(value), SiteCall) else kind
        if kind is not None:
            read.checks.add(Check.KIND)
            read.param = Value(kind, read.label if read.label.isidentifier() else None)
            self.read_of[read.param] = read
            return read.param
        if is_immutable(value) and not isinstance(value, int | float | complex | np.number):
            # Bound builtins, such as `np.add.at`, are made anew by each attribute read.
            is_bound = not isinstance(getattr(value, "__self__", None), types.ModuleType | None)
            remade = is_bound or isinstance(value, np.dtype)
            read.checks.add(Check.EQUAL if remade else Check.IDENTITY)
            return itself
        read.checks.add(Check.TYPE)
        if type(value) is slice:
            parts = (self.attribute(read, part) for part in ("start", "stop", "step"))
            return slice(*map(self.load, parts))
        if is_plain_tuple(value) and len(value) <= MAX_UNROLLED_ITEMS:
            labels = getattr(value, "_fields", [None] * self.length(read))
            items = [self.load(self.item(read, k, label)) for k, label in enumerate(labels)]
            return rebuild_tuple(value, items)
        if not isinstance(value, types.MethodType) and table.builtin(value) is not None:
            read.checks.add(Check.IDENTITY)
        return External(read)


def is_plain_tuple(value: object) -> bool:
    """A tuple or a namedtuple: its items are all its state."""
    if type(value) is tuple:
        return True
    return (
        reads_as_tuple(type(value)) and hasattr(value, "_fields") and not hasattr(value, "__dict__")
    )
