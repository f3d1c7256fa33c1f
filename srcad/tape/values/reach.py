"""Whether an active value can be reached from some objects."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import io
import logging
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.kinds import is_heap_type
from srcad.libraries import is_installed, is_jitted, is_library, module_of
from srcad.tape.levels import Level
from srcad.tape.rewriting.recompile import nested_code
from srcad.tape.values.libraries import is_followed, leads_nowhere, only_observes
from srcad.tape.values.structures import NUMBERS

if TYPE_CHECKING:
    from srcad.tape.values.activity import Activity

LEAVES = NUMBERS | {str, bytes, type(None), range, type(...), CodeType, FrameType, np.ufunc}
_READS_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_BOOKKEEPING = frozenset(
    {"__builtins__", "__loader__", "__spec__", "__dataclass_fields__", "__annotations__"}
)


# The tape's own objects, which lie among the user's variables and lead to none of them.
BOOKKEEPING_TYPES: set[type] = set()


def reachable_by_library(roots: Iterable[Any]) -> Iterator[Any]:
    """What a library's function could get at. It looks into loggers, but not into packages."""
    return reachable(roots, _referents_of_library)


def _referents_of_library(item: Any) -> Iterable[Any]:
    kind = type(item)
    if kind is FunctionType:
        return _function_referents(item, is_installed)
    if issubclass(kind, ModuleType | type):
        name = item.__name__ if issubclass(kind, ModuleType) else item.__module__
        return () if is_installed(str(name)) else _referents(item)
    if kind is logging.Manager or (issubclass(kind, io.IOBase) and is_installed(kind.__module__)):
        return ()
    return gc.get_referents(item) if only_observes(str(kind.__module__)) else _referents(item)


def reachable(
    roots: Iterable[Any], referents: Callable[[Any], Iterable[Any]] | None = None
) -> Iterator[Any]:
    """Every object that code given `roots` could get at, nearest first."""
    pending: list[Iterable[Any]] = [roots]
    seen: dict[int, Any] = {}
    for group in pending:
        for item in group:
            if type(item) in LEAVES:
                yield item
            elif id(item) not in seen:
                seen[id(item)] = item
                yield item
                pending.append((referents or _referents)(item))


def may_reach(
    sweep: Activity, roots: Iterable[Any], budget: float = float("inf"), by_library: bool = False
) -> bool:
    """False only if nothing active, and no memory with a derivative, is within reach of `roots`.

    It gives up, with True, after looking at `budget` objects.
    """
    cells, tainted = sweep.cells, sweep.tainted
    for count, item in enumerate(reachable_by_library(roots) if by_library else reachable(roots)):
        if id(item) in cells or id(item) in tainted or count > budget or item is sweep.watched:
            return True
        kind = type(item)
        if kind not in LEAVES and (
            sweep.touches(item)
            if issubclass(kind, np.ndarray)
            else _runs_later(item) or sweep.is_holder(item)
        ):
            return True
    return False


def origins_within(sweep: Activity, roots: Iterable[Any]) -> int:
    """The arguments that anything within reach of `roots` depends on."""
    origins = 0
    for item in reachable(roots):
        origins |= sweep.origins_of(item)
    return origins


def _runs_later(item: Any) -> bool:
    """A generator may be handed active values after it is made; a pullback keeps its own."""
    if type(item) is FunctionType:
        is_generator = bool(item.__code__.co_flags & inspect.CO_GENERATOR)
        return is_generator and not is_library(module_of(item))
    return type(item) is GeneratorType or issubclass(type(item), Level)


def _referents(item: Any) -> Iterable[Any]:
    kind = type(item)
    found: Iterable[Any]
    if kind is list or kind is tuple:
        found = item
    elif kind is dict:
        found = [*item.values(), *(k for k in item if type(k) is not str or not k.isidentifier())]
    elif kind is FunctionType:
        found = _function_referents(item, is_closed_module)
    elif issubclass(kind, np.ndarray):
        held = np.asarray(item).flat if item.dtype == object else ()
        found = held if kind is np.ndarray else (*held, *gc.get_referents(item))
    elif issubclass(kind, ModuleType):
        found = () if is_closed_module(item.__name__) else _attributes(item)
    elif issubclass(kind, type):
        found = () if is_closed_class(item) else (*_attributes(item), *item.__bases__)
    elif issubclass(kind, Level) or kind in BOOKKEEPING_TYPES or leads_nowhere(kind):
        found = ()
    elif is_jitted(item):  # Numba's whole compiler hangs from it
        found = (getattr(item, "_dispatcher", item).py_func,)
    elif kind is np.flatiter or kind is np.void:
        found = (item.base,)
    elif kind is np.broadcast:
        found = item.iters
    elif kind is np.nditer:
        found = item.operands
    elif kind is GeneratorType:
        found = _generator_referents(item)
    elif issubclass(kind, weakref.ref) or kind in weakref.ProxyTypes:
        found = (referent_of(item),)
    else:
        found = gc.get_referents(item)
    return found


def referent_of(weak: Any) -> Any:
    """What a weak reference or proxy stands for; None if that is gone."""
    if issubclass(type(weak), weakref.ref):
        return weakref.ref.__call__(weak)
    try:
        # A proxy hands on every attribute, so this is a method of the object itself.
        return getattr(weak, "mro" if isinstance(weak, type) else "__dir__").__self__
    except ReferenceError:
        return None


def is_closed_module(module: Any) -> bool:
    """Whether its variables are taken to hold nothing of the user's."""
    return is_library(module) or not is_followed(str(module))


def is_closed_class(cls: type) -> bool:
    """`type` and `namedtuple` give a class their caller's module, which may be srcad's."""
    if not is_closed_module(cls.__module__):
        return False
    module = sys.modules.get(str(cls.__module__))
    if module is None or not is_heap_type(cls) or "." in cls.__qualname__:
        return True
    return vars(module).get(cls.__qualname__) is cls


def _attributes(namespace: Any) -> list[Any]:
    return [value for name, value in list(vars(namespace).items()) if name not in _BOOKKEEPING]


def _generator_referents(generator: Any) -> list[Any]:
    return [item for item in gc.get_referents(generator) if type(item) is not FrameType]


def _function_referents(function: FunctionType, is_closed: Callable[[str], bool]) -> Iterator[Any]:
    yield from (function.__closure__ or ())
    yield from (function.__defaults__ or ())
    yield from (function.__kwdefaults__ or {}).values()
    if is_closed(module_of(function)):
        return
    yield from vars(function).values()
    (read, imported), scope = global_names(function.__code__), function.__globals__
    for name in list(scope) if read & _READS_ANY_GLOBAL else read:
        if name in scope and name not in _BOOKKEEPING:
            yield scope[name]
    package = scope.get("__package__")
    for name in imported:
        yield sys.modules.get(name) or sys.modules.get(f"{package}.{name}".rstrip("."))


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that this code uses, and the modules that it imports."""
    steps = [step for part in (code, *nested_code(code)) for step in dis.get_instructions(part)]
    return (
        frozenset(s.argval for s in steps if s.opname.endswith(("_GLOBAL", "LOAD_NAME"))),
        frozenset(s.argval for s in steps if s.opname == "IMPORT_NAME"),
    )


@functools.lru_cache(maxsize=4096)
def stored_globals(code: CodeType) -> frozenset[str]:
    steps = (step for part in (code, *nested_code(code)) for step in dis.get_instructions(part))
    return frozenset(s.argval for s in steps if s.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"))


def has_loops(function: FunctionType) -> bool:
    """True also for a library's functions, which are never worth following for their own sake."""
    return is_library(module_of(function)) or jumps_back(function.__code__)


@functools.lru_cache(maxsize=4096)
def jumps_back(code: CodeType) -> bool:
    parts = (code, *nested_code(code))
    return any("BACKWARD" in step.opname for part in parts for step in dis.get_instructions(part))
