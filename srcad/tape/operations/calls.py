"""Resolves a call by the object called."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import types
from collections import OrderedDict, deque
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import markers
from srcad.compiler.analysis.ties import test_of
from srcad.libraries import module_of, only_reports, reads_variables
from srcad.rules import table
from srcad.rules.declare import name_of
from srcad.rules.entry import Entry, Form
from srcad.rules.python import containers
from srcad.rules.python.containers import Use, Uses
from srcad.rules.solvers import adaptive
from srcad.tape.levels import Operator, at_level
from srcad.tape.libraries.carrying import is_tainted
from srcad.tape.operations import (
    attributes,
    blocking,
    caches,
    checkpoints,
    frames,
    indexing,
    iteration,
    objects,
    ties,
)
from srcad.tape.operations.objects import Linked
from srcad.tape.operations.opaque import TEXT, as_text, call_opaque, call_unseen
from srcad.tape.operations.primitives import call_entry
from srcad.tape.operations.proxies import IN_PLACE
from srcad.tape.operations.substitutes import SUBSTITUTES
from srcad.tape.operations.user_calls import entry_for
from srcad.tape.pieces import callees, lists
from srcad.tape.refusals import trail, warn
from srcad.tape.values.classes import python_method, special_method
from srcad.tape.values.libraries import PRINTERS, is_followed, only_observes
from srcad.tape.values.reach import may_reach, origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
UNARY = ("neg", "pos", "invert")

# How many objects to look through before a function is simply run in its general form.
_REACH_BUDGET = 300

DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
OPERATORS = {getattr(operator, name): name for name in (*IN_PLACE, *COMPARISONS, *UNARY)} | {
    getattr(operator, f"i{name.rstrip('_')}"): f"i{name.rstrip('_')}" for name in IN_PLACE
}
_CONVERSIONS: dict[Any, str] = {
    **{float: "__float__", complex: "__complex__", abs: "__abs__", operator.abs: "__abs__"},
    **{round: "__round__", divmod: "__divmod__"},
}

# A long list of floats is given to these as an array, which takes one step and not one an item.
_TAKE_ARRAYS = frozenset({np.array, np.asarray, np.sum, np.mean, np.std, np.var, np.max, np.min})
_DICT_LOOKUPS = (dict.get, dict.pop, dict.setdefault, OrderedDict.pop, OrderedDict.setdefault)

# Callables that the sweep carries out itself.
_CARRIED_OUT: dict[Any, Linked] = {
    markers.stop_gradient: blocking.stop_gradient,
    markers.map_gradient: blocking.map_gradient,
    markers.call_checkpointed: checkpoints.call,
    markers.Checkpointed.__iter__: checkpoints.steps,
    operator.getitem: indexing.get_item,
    operator.setitem: indexing.set_item,
    operator.delitem: indexing.delete_item,
    dict.__getitem__: indexing.dict_item,
    **{method: functools.partial(caches.taken_from, method) for method in _DICT_LOOKUPS},
    hash: caches.hash_of,
    **{kind.index: functools.partial(ties.index_in, kind) for kind in (list, tuple, deque)},
    getattr: attributes.builtin_getattr,
    hasattr: attributes.builtin_hasattr,
    setattr: attributes.set_attribute,
    delattr: attributes.delete_attribute,
    object.__getattribute__: attributes.usual_attribute,
    object.__setattr__: attributes.set_as_usual,
    iter: iteration.make_iterator,
    next: iteration.advance,
    reversed: iteration.backward,
    np.ndarray.__iter__: iteration.make_iterator,
    type.__call__: objects.construct,
    locals: frames.visible_locals,
    vars: frames.visible_locals,
    dir: frames.visible_names,
    inspect.currentframe: lambda sweep: frames.user_frame(),
    eval: frames.evaluate,
    exec: frames.execute,
    **SUBSTITUTES,
}


def resolve(sweep: Sweep, function: Any) -> Linked:
    """What to call in place of `function`."""
    kind = type(function)
    if issubclass(kind, Operator):
        return functools.partial(function.at_level, sweep)
    entry = entry_for(sweep, function)
    if entry is not None and entry.user and function is not operator.getitem:
        return _with_entry(sweep, function, entry)
    key = table.key_of(function)
    if key in at_level:
        return functools.partial(at_level[key], sweep)
    if key in _CARRIED_OUT:
        return MethodType(_CARRIED_OUT[key], sweep)
    if key in OPERATORS:
        method: Linked = getattr(sweep, OPERATORS[key])
        return method
    if entry is not None:
        return _with_entry(sweep, function, entry)
    if kind is FunctionType:
        linked = _with_source(sweep, function)
        if reads_variables(str(function.__module__), function.__name__):
            return functools.partial(frames.with_variables, sweep, function, linked)
        return linked
    if kind is MethodType:
        return MethodType(sweep.link(function.__func__), function.__self__)
    if kind is types.BuiltinFunctionType or kind is types.MethodWrapperType:
        return _builtin(sweep, function)
    if kind in DESCRIPTORS:
        return _descriptor(sweep, function)
    return objects.callable_object(sweep, function) or opaque(sweep, function)


def opaque(sweep: Sweep, function: Any, *why: Any) -> Linked:
    def linked(*args: Any, **kwargs: Any) -> Any:
        return call_opaque(sweep, function, args, kwargs, *why)

    return linked if callable(function) else function


def _with_entry(sweep: Sweep, function: Any, entry: Entry) -> Linked:
    def linked(*args: Any, **kwargs: Any) -> Any:
        if takes_array and args and lists.is_long(args[0]) and not sweep.is_customized():
            args = (lists.as_array(sweep, args[0]), *args[1:])
        return call_entry(sweep, function, entry, args, kwargs)

    takes_array = table.key_of(function) in _TAKE_ARRAYS and not entry.user

    def converting(*args: Any, **kwargs: Any) -> Any:
        if args and python_method(type(args[0]), special):
            if is_tainted(sweep, args[0]):
                return call_opaque(sweep, function, args, kwargs)  # a Fraction holds only integers
            return sweep.call(special_method(args[0], special), *args[1:], **kwargs)
        if args and type(args[0]) is str:
            return call_opaque(sweep, function, args, kwargs, TEXT)
        return call_entry(sweep, function, entry, args, kwargs)

    if entry.user:
        return linked
    if entry.form is Form.STRUCTURAL:
        uses = containers.uses.get(function)
        return function if uses is None else _structural(sweep, function, uses)
    if entry.form is Form.MEMORY:
        is_write = function in indexing.WRITERS
        return functools.partial(indexing.write, sweep, function) if is_write else function
    if special := _CONVERSIONS.get(table.key_of(function), ""):
        return converting
    has_out = entry.name.startswith(("numpy.", "scipy."))
    is_idle = entry.form is Form.ZERO and not has_out and not test_of(entry.function)
    return function if is_idle and sweep.cuts is None else linked


def _structural(sweep: Sweep, function: Any, uses: Uses) -> Linked:
    def prepared(use: Use | None, value: Any) -> Any:
        if use is None or value is None:
            return value
        if use is Use.CALLS:
            return sweep.link(value)
        if use is Use.READS_PAIRS:
            return iteration.pairs(sweep, value)
        items = sweep.iterate(value)
        return items if use is Use.ITERATES else map(sweep.iterate, items)

    def linked(*args: Any, **kwargs: Any) -> Any:
        if function is any and args and type(args[0]) is np.ndarray:
            ties.compared(sweep, np.any, args, {})
        each = itertools.chain(uses.leading, itertools.repeat(uses.rest))
        named = {name: prepared(uses.named.get(name), value) for name, value in kwargs.items()}
        return function(*map(prepared, each, args), **named)

    return linked


def _with_source(sweep: Sweep, function: FunctionType) -> Linked:
    module = module_of(function)
    if only_observes(module):
        return functools.partial(as_text, sweep, function) if module in PRINTERS else function
    if not is_followed(module):
        return _handed_over(sweep, function)
    if adaptive.is_search(module, function.__name__):
        cause = "the steps of a search have no derivative that tells how its answer moves"
        return opaque(sweep, function, cause)
    if message := adaptive.warning_for(module, function.__name__):
        return functools.partial(_through_steps, sweep, function, message)
    if generated := objects.generated_function(sweep, function):
        return generated

    may_be_piece = sweep.compiles and not module.startswith("srcad.")

    def follow(args: Any, kwargs: dict[str, Any]) -> Any:
        done = may_be_piece and callees.as_piece(sweep, function, args, kwargs)
        return done[0] if done else sweep.run_source(function, args, kwargs)

    def linked(*args: Any, **kwargs: Any) -> Any:
        cells = sweep.cells
        for arg in args:
            if id(arg) in cells or (type(arg) is np.ndarray and sweep.touches(arg)):
                return follow(args, kwargs)
        if sweep.always_follows(function) or may_reach(
            sweep, (*args, *kwargs.values(), function), _REACH_BUDGET, only_reports(module)
        ):
            return follow(args, kwargs)
        return call_unseen(sweep, function, args, kwargs)

    return linked


def _through_steps(sweep: Sweep, function: Any, message: str, /, *args: Any, **kwargs: Any) -> Any:
    if not origins_within(sweep, (args, kwargs)):
        return call_unseen(sweep, function, args, kwargs)
    warn(message, trail(), lasts=not sweep.has_warned_of_steps)
    return sweep.run_source(function, args, kwargs)


def _handed_over(sweep: Sweep, function: Any) -> Linked:
    """Code that is not followed. Work that it starts may go on after it returns."""
    package = str(function.__module__).partition(".")[0]
    if function.__name__ not in ("start", "submit", "map", "apply_async", "start_new_thread") or (
        package not in ("threading", "_thread", "concurrent", "multiprocessing")
    ):
        return opaque(sweep, function, f"srcad does not follow numbers into {package}")

    def linked(*args: Any, **kwargs: Any) -> Any:
        if origins := origins_within(sweep, (args, kwargs)):
            cause = "it hands an active value to another thread or process"
            way_out = "Do that work in this thread, or take the derivative in each worker."
            sweep.refuse(name_of(function), cause, origins, way_out)
        return call_unseen(sweep, function, args, kwargs)

    return linked


def _builtin(sweep: Sweep, function: Any) -> Linked:
    owner, name = function.__self__, function.__name__
    is_method = hasattr(function, "__objclass__")
    if not is_method and (owner is None or isinstance(owner, types.ModuleType)):
        module = str(function.__module__)
        if function in (globals, sys._getframe, __import__) or only_observes(module.lstrip("_")):
            return function  # type: ignore[no-any-return]
        return _handed_over(sweep, function) if module == "_thread" else opaque(sweep, function)
    if isinstance(owner, type) and not is_method:
        is_structural = name == "__new__" and (
            owner in containers.CONTAINERS or issubclass(owner, BaseException)
        )
        return (
            function
            if is_structural or name in ("__subclasses__", "mro")
            else opaque(sweep, function)
        )
    classes = (function.__objclass__,) if is_method else type(owner).__mro__
    for cls in classes:
        descriptor = cls.__dict__.get(name)
        # A pybind11 function has an owner too, but is no method of it.
        if type(descriptor) in DESCRIPTORS and descriptor.__get__(owner, cls) == function:  # type: ignore[union-attr]
            return MethodType(sweep.link(descriptor), owner)
    return opaque(sweep, function)


def _descriptor(sweep: Sweep, method: Any) -> Linked:
    """A method of a class that is written in C."""
    owner, name = method.__objclass__, method.__name__
    if owner in containers.CONTAINERS or issubclass(owner, BaseException):
        return method  # type: ignore[no-any-return]
    if owner is types.GeneratorType:
        return functools.partial(iteration.resume, sweep, method)
    if name == "__next__":
        return MethodType(iteration.advance, sweep)
    if issubclass(owner, np.ndarray | np.generic | float | complex):
        return _numeric_method(sweep, method)
    return opaque(sweep, method)


def _numeric_method(sweep: Sweep, method: Any) -> Linked:
    name = method.__name__
    operation = name.strip("_")
    for spelled in (operation, f"{operation}_"):
        if name.startswith("__") and getattr(operator, spelled, None) in OPERATORS:
            return _when_plain(sweep, method, getattr(sweep, spelled), 1)
        if name.startswith("__r") and spelled[1:] in IN_PLACE:
            return _when_plain(sweep, method, getattr(sweep, spelled[1:]), -1)
    for conversion, special in _CONVERSIONS.items():
        if name == special:
            return _when_plain(sweep, method, sweep.link(conversion), 1)
    twin = getattr(np.ndarray, name, None)
    if twin is not None and (entry := entry_for(sweep, twin)):
        return _with_entry(sweep, method, entry)
    if name not in ("as_integer_ratio", "resize"):
        return opaque(sweep, method)

    def linked(number: Any, *args: Any, **kwargs: Any) -> Any:
        if origins := sweep.origins_of(number):
            sweep.refuse(name_of(method), "its effect on a derivative cannot be followed", origins)
        return call_unseen(sweep, method, (number, *args), kwargs)

    return linked


def _when_plain(sweep: Sweep, method: Any, operation: Linked, order: int) -> Linked:
    """A special method of a number or array, called by name, is its operator."""

    def linked(*args: Any) -> Any:
        kinds = (np.ndarray, np.generic, int, float, complex)
        if all(
            type(arg).__module__ in ("numpy", "builtins") and isinstance(arg, kinds) for arg in args
        ):
            return operation(*args[::order])
        return call_opaque(sweep, method, args, {})

    return linked


def is_lasting(function: Any) -> bool:
    """Whether a link can be kept: the object is not made anew for each call, and cannot change."""
    kind = type(function)
    if kind is FunctionType:
        return function.__closure__ is None
    if kind is types.BuiltinFunctionType:
        return isinstance(function.__self__, types.ModuleType | None)
    return kind in (np.ufunc, type(np.sum), *DESCRIPTORS) or issubclass(kind, type)
