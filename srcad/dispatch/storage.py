"""Keeps programs in the disk cache, with the outside reads that they were compiled for.

A guard holds live objects: functions, their code, classes. So a stored program starts with its
reads. Another process repeats them on its own call, compares the identity of each object that it
finds, and puts those objects where the first process had its own. An edited helper, a rebound
global or another rule fails that comparison, and the call is compiled afresh.
"""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType, GetSetDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from srcad import diskcache
from srcad.dispatch.identities import identity
from srcad.dispatch.programs import Program
from srcad.libraries import is_library
from srcad.rules import table
from srcad.rules.entry import Entry

if TYPE_CHECKING:
    from srcad.compiler.optimize.settings import Settings
    from srcad.compiler.specialize.inputs import Inputs, Read
    from srcad.dispatch.requests import Request

_PROGRAMS_PER_KEY = 8
_BY_VALUE = (bool, int, float, complex, str, bytes, tuple, frozenset, range, type(None))
# How much of a read's object the code depends on.
_NOTHING, _CLASS, _OBJECT = range(3)


class _Unstorable(Exception):
    pass


class StoredPrograms:
    """The stored programs that may fit one call."""

    def __init__(
        self,
        request: Request,
        settings: Settings,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.call = function, args, kwargs
        self.rules = [*table.registered(), *(request.overrides or {}).values()]
        self.stored: list[bytes] = []
        self.key: str | None = None
        with contextlib.suppress(Exception):  # a rule that has no identity
            options = request.job, request.backend, request.name, request.doc, settings
            kinds = [_kind(each) for each in (*args, *kwargs.values())]
            code = identity(getattr(function, "__code__", None) or type(function))
            self.key = diskcache.digest(
                ascii((options, kinds, [*kwargs])), code, identity(tuple(self.rules))
            )

    def take(self) -> Program | None:
        data = diskcache.load(self.key) if self.key else None
        # Whatever goes wrong with a stored program, the compiler can make another.
        with contextlib.suppress(Exception):
            self.stored = pickle.loads(data) if data else []
        for each in self.stored:
            with contextlib.suppress(Exception):
                program = _Reader(each, self).program()
                if program and program.fits(*self.call):
                    return program
        return None

    def put(self, inputs: Inputs, program: Program) -> None:
        if self.key is None:
            return
        file = io.BytesIO()
        try:
            _Writer(file, self).write(inputs, program)
        except Exception:  # it depends on an object that another process could not find
            return
        kept = [file.getvalue(), *self.stored[: _PROGRAMS_PER_KEY - 1]]
        diskcache.store(self.key, pickle.dumps(kept))

    def rule_objects(self) -> list[Any]:
        return [x for rule in self.rules for x in (rule, rule.function, rule.gradient, rule.jvp)]

    def seen(self, value: Any, depth: int) -> tuple[Any, list[Any]]:
        """What must be the same about an object, and the live objects that this vouches for."""
        if depth == _NOTHING:
            return None, []
        cls = type(value)
        rules = [k for k, rule in enumerate(self.rules) if _is_same(rule.function, value)]
        if depth == _CLASS:
            return (identity(cls), rules), list(cls.__mro__)
        bases = value.__mro__ if isinstance(value, type) else ()
        return (identity(value), rules), [*cls.__mro__, value, *bases]


def _is_same(function: Any, value: Any) -> bool:
    return function is value or (type(function) is type(value) and function == value)


def _kind(value: Any) -> str:
    return f"{type(value).__name__} {getattr(value, 'dtype', '')} {getattr(value, 'ndim', '')}"


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, store: StoredPrograms) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.store = store
        self.live: list[Any] = []
        self.places: dict[int, int] = {}
        self._know(store.rule_objects())

    def _know(self, objects: list[Any]) -> None:
        for each in objects:
            if type(each) not in _BY_VALUE:
                self.places.setdefault(id(each), len(self.live))
            self.live.append(each)

    def write(self, inputs: Inputs, program: Program) -> None:
        reads = [inputs.function, inputs.args, inputs.kwargs, *inputs.needed()]
        numbers = {read: number for number, read in enumerate(reads)}
        self.dump(len(reads))
        for number, read in enumerate(reads):
            depth = _depth(read, is_constant=read.parent is None and number > 2)
            expected, objects = self.store.seen(read.value, depth)
            self.dump((read.parent and numbers[read.parent], read.path, read.key, depth, expected))
            self._know(objects)
        self.dump(program)

    def persistent_id(self, value: Any) -> Any:
        if (place := self.places.get(id(value))) is not None:
            return place
        if type(value) is Entry and table.builtin(value.function) is value:
            return [value.function]
        return value.__name__ if isinstance(value, ModuleType) else None

    def reducer_override(self, value: Any) -> Any:
        """By its name alone, a function or class of the user's could be another by now."""
        if isinstance(value, GetSetDescriptorType):
            return getattr, (value.__objclass__, value.__name__)
        if isinstance(value, type | FunctionType) and not is_library(value.__module__):
            raise _Unstorable
        return NotImplemented


def _depth(read: Read, is_constant: bool) -> int:
    checks = {check.name for check in read.checks}
    if read.param is None and (is_constant or checks & {"IDENTITY", "EQUAL"}):
        return _OBJECT
    return _CLASS if checks else _NOTHING


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, store: StoredPrograms) -> None:
        super().__init__(io.BytesIO(data))
        self.store = store
        self.live = store.rule_objects()

    def program(self) -> Program | None:
        values: list[Any] = []
        for number in range(self.load()):
            parent, path, key, depth, expected = self.load()
            if parent is None:
                values.append(self.store.call[number] if number <= 2 else key)
            else:
                values.append(_step(path)(values[parent], key))
            found, objects = self.store.seen(values[-1], depth)
            if found != expected:
                return None
            self.live += objects
        program: Program = self.load()
        return program

    def persistent_load(self, place: Any) -> Any:
        if type(place) is int:
            return self.live[place]
        return sys.modules[place] if type(place) is str else _LateEntry(*place)


@functools.lru_cache(maxsize=256)
def _step(path: str) -> Callable[[Any, Any], Any]:
    step: Callable[[Any, Any], Any] = eval(f"lambda parent, key: {path.format('parent', 'key')}")
    return step


class _LateEntry:
    """Stands for a built-in entry. Cached machine code runs without reading the rules."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __getattr__(self, name: str) -> Any:
        return getattr(table.builtin(self.function), name)
