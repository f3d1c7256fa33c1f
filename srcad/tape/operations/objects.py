"""Calls of classes, of callable objects, and of the methods that Python writes for a class."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.rules.python.containers import CONTAINERS
from srcad.tape.operations import unseen_stores
from srcad.tape.operations.opaque import call_opaque, call_unseen
from srcad.tape.values.classes import find, python_method, special_method
from srcad.tape.values.libraries import is_followed, only_observes
from srcad.tape.values.reach import origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

Linked = Callable[..., Any]

CACHED = type(functools.cache(len))
_DISPATCHER = type(np.sum)


def callable_object(sweep: Sweep, function: Any) -> Linked | None:
    """What to call in place of a class or an instance; None if it cannot be followed."""
    kind = type(function)
    if issubclass(kind, type) and not python_method(kind, "__call__"):
        return _class(sweep, function)
    if id(function) in sweep.tainted:
        return None
    if python_method(kind, "__call__"):
        return sweep.link(special_method(function, "__call__"))
    if isinstance(function, functools.partial):
        return functools.partial(sweep.link(function.func), *function.args, **function.keywords)
    if kind is staticmethod:
        return sweep.link(function.__func__)
    if kind is CACHED:
        return _memoized(sweep, function)
    if kind is _DISPATCHER and type(function._implementation) is FunctionType:
        return sweep.link(function._implementation)
    if kind in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
        return _getter(sweep, function)
    return None


def _class(sweep: Sweep, cls: Any) -> Linked | None:
    module = str(cls.__module__)
    if cls is object or only_observes(module):
        return cls  # type: ignore[no-any-return]
    if cls is itertools.accumulate:
        return functools.partial(sweep.call, _accumulate)
    if cls is itertools.count:
        return functools.partial(sweep.call, _count)
    is_python = python_method(cls, "__init__") or isinstance(
        find(cls.__mro__, "__new__"), staticmethod
    )
    is_container = issubclass(cls, (BaseException, *(CONTAINERS - {object})))
    is_empty = cls.__new__ is object.__new__
    if (is_python or is_container or is_empty) and is_followed(module):
        return functools.partial(construct, sweep, cls)
    return None


def construct(sweep: Sweep, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    if cls.__new__ is not object.__new__:
        made = sweep.call(cls.__new__, cls, *args, **kwargs)
    elif cls.__init__ is object.__init__:
        return type.__call__(cls, *args, **kwargs)
    else:
        made = object.__new__(cls)
    unseen_stores.watch(sweep, made)
    if isinstance(made, cls) and type(made).__init__ is not object.__init__:
        sweep.call(special_method(made, "__init__"), *args, **kwargs)
    return made


def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total, has_started = initial, initial is not None
    if has_started:
        yield total
    for item in iterable:
        total = item if not has_started else total + item if func is None else func(total, item)
        has_started = True
        yield total


def _count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def _getter(sweep: Sweep, getter: Any) -> Linked:
    maker, parts = getter.__reduce__()

    def linked(owner: Any, /) -> Any:
        if type(getter) is operator.methodcaller:
            given: list[Any] = [*getattr(maker, "args", []), *parts]
            name, *args = given
            return sweep.call(sweep.attr(owner, name), *args, **getattr(maker, "keywords", {}))
        if type(getter) is operator.itemgetter:
            found = [sweep.item(owner, key) for key in parts]
        else:
            found = [functools.reduce(sweep.attr, path.split("."), owner) for path in parts]
        return found[0] if len(found) == 1 else tuple(found)

    return linked


def _memoized(sweep: Sweep, cached: Any) -> Linked:
    """`lru_cache`. An equal number is another variable, so active calls have their own memo."""
    memo = sweep.memos.setdefault(cached, {})

    def identify(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(identify, value))
        return (id(value), None) if any(id(value) in s.cells for s in sweep.sweeps) else value

    def linked(*args: Any, **kwargs: Any) -> Any:
        roots = args, kwargs, cached.__wrapped__
        if not origins_within(sweep, roots):
            return call_unseen(sweep, cached, args, kwargs)
        key = identify((args, tuple(kwargs.items())))
        if key not in memo:
            memo[key] = sweep.call(cached.__wrapped__, *args, **kwargs)
        return memo[key]

    return linked


def generated_function(sweep: Sweep, function: FunctionType) -> Linked | None:
    """What to call in place of a dataclass's `__init__` or a namedtuple's `__new__`."""
    code = function.__code__
    if not code.co_filename.startswith("<"):
        return None
    if code.co_names == ("_tuple_new",):
        return function
    if code.co_qualname.startswith("__create_fn__."):
        return functools.partial(_dataclass_method, sweep, function)
    return None


def _defaults(function: FunctionType) -> dict[str, Any]:
    code, last = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(last) : code.co_argcount]
    return dict(zip(names, last, strict=True)) | (function.__kwdefaults__ or {})


def _dataclass_method(
    sweep: Sweep, method: FunctionType, made: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if method.__name__ != "__init__":
        return method(made, *args, **kwargs)
    owner = next((c for c in type(made).__mro__ if c.__dict__.get("__init__") is method), None)
    if owner is None or not dataclasses.is_dataclass(owner):
        return call_opaque(sweep, method, (made, *args), kwargs)
    try:
        given = _signature(method).bind(made, *args, **kwargs).arguments
    except TypeError:
        return method(made, *args, **kwargs)
    is_frozen = owner.__dataclass_params__.frozen  # type: ignore[attr-defined]
    store, stored = (
        sweep.link(object.__setattr__ if is_frozen else setattr),
        dataclasses.fields(owner),
    )
    passed_on = []
    for field in owner.__dataclass_fields__.values():
        is_stored = field in stored
        if not is_stored and field.name not in _signature(method).parameters:
            continue
        if field.init and field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = sweep.call(field.default_factory)
        elif field.default is dataclasses.MISSING or not (field.init or "__slots__" in vars(owner)):
            continue
        else:
            value = _defaults(method).get(field.name, field.default)
        if is_stored:
            store(made, field.name, value)
        else:
            passed_on.append(value)
    if "__post_init__" in method.__code__.co_names:
        sweep.call(made.__post_init__, *passed_on)
    return None


_signature = functools.lru_cache(maxsize=256)(inspect.signature)
