"""Calls: chosen by the object called, and inlined where there is source."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import gast

from srcad import libraries
from srcad.compiler.specialize import (
    attributes,
    builtins,
    expressions,
    generators,
    names,
    primitives,
    recursion,
    statements,
)
from srcad.compiler.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Builtin,
    Closure,
    Conflict,
    Consumption,
    External,
    Frame,
    Partial,
    Ref,
    describe,
    is_constant,
    is_immutable,
)
from srcad.compiler.specialize.inputs import Check, Read
from srcad.compiler.specialize.machine import Machine, NeverStatic
from srcad.compiler.specialize.scopes import always_exits, only_yields_plainly, scope_of
from srcad.errors import NotStatic
from srcad.rules import user
from srcad.rules.solvers import adaptive
from srcad.sources.finding import NoSource, find_source

MAX_CALL_DEPTH = 32

Arguments = tuple[Abstract, ...]
Keywords = dict[str, Abstract]

_TRUSTED_MODULES = ("srcad.rules.", "srcad.runtime.", "srcad.compiler.", "srcad.nn")


class _Defaults(NamedTuple):
    """Looks up a default only if it is needed: by position from the end, or by name."""

    positional: Callable[[int], Abstract]
    keyword: Callable[[str], Abstract]


def call(machine: Machine, callee: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
    machine.step()
    if isinstance(callee, Partial):
        return call(machine, callee.function, (*callee.args, *args), callee.kwargs | kwargs)
    if isinstance(callee, Builtin):
        return _run_builtin(machine, callee.run, args, kwargs)
    if isinstance(callee, Closure):
        outer = callee.frame
        frame = Frame(scope_of(callee.node), outer.source, outer.function, outer, outer.trusted)
        frame.is_sealed = outer.is_sealed
        defaults = _Defaults(callee.defaults.__getitem__, callee.keyword_defaults.__getitem__)
        return _enter(machine, callee.node, frame, defaults, args, kwargs)
    if isinstance(callee, External):
        return _call_object(machine, callee.read.value, callee.read, args, kwargs)
    if is_immutable(callee):
        return _call_object(machine, callee, None, args, kwargs)
    if isinstance(callee, Ref) and user.rule_for_instances(callee.cls, machine.overrides):
        raise NotStatic(f"{describe(callee)} that it makes has a rule of the user's")
    return attributes.call_special(machine, callee, "__call__", *args, **kwargs)


def _run_builtin(
    machine: Machine, run: Callable[..., Abstract], args: Arguments, kwargs: Keywords
) -> Abstract:
    try:
        return run(machine, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise NotStatic("the arguments of a builtin do not fit it") from None


def _call_object(
    machine: Machine, function: Any, read: Read | None, args: Arguments, kwargs: Keywords
) -> Abstract:
    entry = machine.lookup(function)
    if entry is None or not entry.user:
        handler = builtins.handler(function) or machine.operators(function)
        if handler:
            if read is not None:
                read.checks.add(Check.IDENTITY)
            result = _run_builtin(machine, handler, args, kwargs)
            if result is not builtins.DECLINED:
                return result
    if entry is not None:
        if read is not None:
            read.checks.add(
                Check.EQUAL if isinstance(function, types.MethodType) else Check.IDENTITY
            )
        return primitives.call_entry(machine, entry, function, args, kwargs)
    if isinstance(function, type):
        return attributes.construct(machine, function, args, kwargs)
    if read is not None:
        return _call_external(machine, read, args, kwargs)
    if is_constant(owner := getattr(function, "__self__", None)) and isinstance(owner, str):
        return builtins.call_string_method(machine, function, args, kwargs)
    raise NotStatic(f"{getattr(function, '__name__', describe(function))} has no rule")


def _call_external(machine: Machine, read: Read, args: Arguments, kwargs: Keywords) -> Abstract:
    inputs, function = machine.inputs, read.value

    def part(name: str) -> Abstract:
        return inputs.load(inputs.attribute(read, name, read.label))

    if isinstance(function, types.FunctionType):
        return inline(machine, read, args, kwargs)
    if isinstance(function, types.MethodType):
        return call(machine, part("__func__"), (part("__self__"), *args), kwargs)
    if type(function) is functools.partial:
        keywords = expressions.keywords_of(machine, part("keywords"))
        callee, leading = part("func"), part("args")
        if not isinstance(leading, tuple):
            raise NotStatic("a partial holds too many arguments")
        return call(machine, callee, (*leading, *args), keywords | kwargs)
    if machine.may_have_own_rule(type(function)):
        read.checks.add(Check.IDENTITY)
    if libraries.is_jitted(function):
        from srcad.compiler.specialize import jitted  # it imports Numba

        return jitted.call(machine, read, args, kwargs)
    return attributes.call_special(machine, External(read), "__call__", *args, **kwargs)


def adopt(machine: Machine, value: Any) -> Abstract:
    """The abstract value for a real object that cannot change between calls."""
    if type(value) is list:
        return machine.new_ref(list, tuple(adopt(machine, item) for item in value))
    if type(value) is tuple:
        return tuple(adopt(machine, item) for item in value)
    if type(value) is dict and is_constant(tuple(value)):
        return machine.new_ref(dict, {key: adopt(machine, item) for key, item in value.items()})
    return value if is_constant(value) else machine.inputs.load(machine.inputs.constant(value))


def inline(machine: Machine, read: Read, args: Arguments, kwargs: Keywords) -> Abstract:
    function, inputs = read.value, machine.inputs
    if str(function.__globals__.get("__name__")).startswith("srcad.api."):
        raise NotStatic(f"it calls srcad's {function.__qualname__}")
    named = libraries.module_of(function), function.__name__
    if adaptive.is_search(*named) or adaptive.warning_for(*named):
        raise NotStatic(f"{function.__qualname__} chooses its steps as it goes")
    try:
        source = find_source(function)
    except NoSource as error:
        raise NotStatic(str(error)) from None
    frame = Frame(scope_of(source.tree), source, read)
    frame.trusted = str(function.__globals__.get("__name__")).startswith(_TRUSTED_MODULES)
    frame.is_sealed = frame.trusted or libraries.is_sealed(libraries.module_of(function))
    if frame.trusted:
        # Its code and its cells are built in, and a variable may hold another such function later.
        read.checks.add(Check.IDENTITY)
    else:
        # Closures made afresh for each call share their code, and so share a compilation.
        inputs.attribute(read, "__code__").checks.add(Check.IDENTITY)
        if machine.may_have_rule(function.__code__):
            read.checks.add(Check.IDENTITY)

    def default(attribute: str, key: Any) -> Abstract:
        value: Abstract = (getattr(function, attribute) or {})[key]
        if frame.trusted and is_constant(value):
            return value
        return inputs.load(inputs.item(inputs.attribute(read, attribute), key, ""))

    defaults = _Defaults(
        functools.partial(default, "__defaults__"), functools.partial(default, "__kwdefaults__")
    )
    return _enter(machine, source.tree, frame, defaults, args, kwargs)


def _enter(
    machine: Machine,
    node: Any,
    frame: Frame,
    defaults: _Defaults,
    args: Arguments,
    kwargs: Keywords,
) -> Abstract:
    name = getattr(node, "name", "a lambda")
    if isinstance(node, gast.AsyncFunctionDef):
        raise NotStatic(f"{name} is a coroutine")
    bound = _bind(machine, node.args, defaults, args, kwargs)
    frame.first_argument = args[0] if args else UNBOUND

    def resume(consumption: Consumption) -> None:
        if not consumption.is_managed and not only_yields_plainly(node):
            raise NotStatic(f"{name} is a generator that yields in a `try` or `with`")
        # A loop may specialise its consumer more than once, so each time has a frame of its own.
        _run(machine, node, dataclasses.replace(frame, consumption=consumption, loops=[]), bound)

    if frame.scope.is_generator:
        return generators.suspended(machine, resume)
    result = recursion.enter(machine, node, frame, bound, functools.partial(_run, machine, node))
    if isinstance(result, Conflict):
        raise NotStatic(f"the result of {name} {result.reason}")
    return result


def _require_bounded_depth(machine: Machine, node: Any) -> None:
    for running, frame in machine.active_frames:
        if running is node and frame.regions < machine.regions and not frame.trusted:
            raise NeverStatic("the depth of a recursion is decided at run time")
    if len(machine.active_frames) >= MAX_CALL_DEPTH:
        raise NeverStatic(f"calls nest more than {MAX_CALL_DEPTH} deep")


def _run(machine: Machine, node: Any, frame: Frame, bound: Keywords) -> Abstract:
    _require_bounded_depth(machine, node)
    store, frame.regions = machine.store, machine.regions
    for name, value in bound.items():
        names.give_name(frame, value, name)
        store[frame, name] = value
    store[frame.skipping] = store[frame.returned] = False
    store[frame.result] = DEAD
    machine.active_frames.append((node, frame))
    try:
        with machine.in_frame(frame):
            if not isinstance(node.body, list):
                statements.locate(machine, node.body)
                return expressions.evaluate(machine, node.body)
            ending = [] if always_exits(node.body) else [statements.RETURN_NONE]
            statements.execute(machine, [*node.body, *ending])
    finally:
        machine.active_frames.pop()
    result: Abstract = store[frame.result]
    return result


def _bind(
    machine: Machine, spec: Any, defaults: _Defaults, args: Arguments, kwargs: Keywords
) -> Keywords:
    positional = [parameter.id for parameter in (*spec.posonlyargs, *spec.args)]
    bound = dict(zip(positional, args, strict=False))
    by_name = {parameter.id for parameter in (*spec.args, *spec.kwonlyargs)}
    extra = {name: value for name, value in kwargs.items() if name not in by_name}
    repeated = by_name.intersection(bound, kwargs)
    if repeated or (extra and not spec.kwarg) or (len(args) > len(positional) and not spec.vararg):
        raise NotStatic("the arguments of a call do not fit the function")
    bound |= {name: value for name, value in kwargs.items() if name in by_name}
    try:
        for position, name in enumerate(positional, -len(positional)):
            if name not in bound:
                bound[name] = defaults.positional(position)
        for parameter in spec.kwonlyargs:
            if parameter.id not in bound:
                bound[parameter.id] = defaults.keyword(parameter.id)
    except LookupError:
        raise NotStatic("a call lacks an argument") from None
    if spec.vararg:
        bound[spec.vararg.id] = tuple(args[len(positional) :])
    if spec.kwarg:
        bound[spec.kwarg.id] = machine.new_ref(dict, extra)
    return bound
