"""Carries out statements. `break`, `continue` and `return` set flags that guard what follows."""

from __future__ import annotations

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from srcad import runtime as rt
from srcad.errors import NotStatic
from srcad.frontend.specialize import (
    arrays,
    attributes,
    calls,
    containers,
    expressions,
    iteration,
    looping,
    names,
    operators,
    primitives,
    regions,
)
from srcad.frontend.specialize.abstract import (
    DEAD,
    UNBOUND,
    Abstract,
    Frame,
    Location,
    Owner,
    Ref,
    is_constant,
)
from srcad.frontend.specialize.machine import Machine
from srcad.frontend.specialize.scopes import always_exits
from srcad.ir.nodes import Call, Origin, Value, is_basic_index, walk
from srcad.kinds import Opaque
from srcad.rules.entry import Effect

RETURN_NONE = gast.Return(value=None)

Executor = Callable[[Machine, Any], None]
_EXECUTORS: dict[type, Executor] = {}


def _executes(*nodes: type) -> Callable[[Executor], Executor]:
    def register(executor: Executor) -> Executor:
        _EXECUTORS.update(dict.fromkeys(nodes, executor))
        return executor

    return register


def execute(machine: Machine, nodes: list[Any]) -> None:
    for position, node in enumerate(nodes):
        skipping = machine.store[machine.frame.skipping]
        if skipping is not False:
            rest = nodes[position:]
            regions.branch(machine, skipping, regions.nothing, lambda: _resume(machine, rest))  # noqa: B023
            return
        machine.step()
        locate(machine, node)
        try:
            if isinstance(node, gast.If):
                if _execute_if(machine, node, nodes[position + 1 :]):
                    return
            elif type(node) in _EXECUTORS:
                _EXECUTORS[type(node)](machine, node)
            else:
                raise NotStatic(f"it holds a `{type(node).__name__.lower()}` statement")
        except NotStatic as failure:
            if failure.place is None and not machine.frame.trusted and node is not RETURN_NONE:
                failure.place = f"{os.path.basename(machine.frame.source.filename)}:{node.lineno}"
            raise


def _resume(machine: Machine, nodes: list[Any]) -> None:
    """Runs statements at a point where no exit has been taken, and says so to the flags."""
    frame, store = machine.frame, machine.store
    store[frame.skipping] = store[frame.returned] = False
    store[frame.result] = DEAD
    for running in frame.loops:
        store[running] = True
    execute(machine, nodes)


def locate(machine: Machine, node: Any) -> None:
    """Attributes what is emitted next to this piece of the user's code."""
    if machine.frame.trusted or machine.derived or node is RETURN_NONE:
        return
    source = machine.frame.source
    simple = not isinstance(getattr(node, "body", None), list)
    lines = source.lines[node.lineno - 1 : node.end_lineno if simple else node.lineno]
    text = " ".join(line.strip() for line in lines[:4])
    errstate = machine.origin.errstate if machine.origin else ()
    machine.origin = Origin(source.filename, node.lineno, text, errstate)


def give_name(frame: Frame, value: Abstract, name: str) -> None:
    if frame.trusted or name == "_":
        return
    if isinstance(value, Value) and value.name is None and value.of is None:
        value.name = name


def assign(machine: Machine, target: Any, value: Abstract) -> None:
    if isinstance(target, gast.Name):
        give_name(machine.frame, value, target.id)
        names.store(machine, target.id, value)
    elif isinstance(target, gast.Subscript):
        container = expressions.evaluate(machine, target.value)
        containers.set_item(machine, container, expressions.evaluate(machine, target.slice), value)
    elif isinstance(target, gast.Attribute):
        instance = expressions.evaluate(machine, target.value)
        attributes.set_attribute(machine, instance, target.attr, value)
    else:
        _unpack(machine, target.elts, value)


def _unpack(machine: Machine, targets: list[Any], value: Abstract) -> None:
    stars = [k for k, target in enumerate(targets) if isinstance(target, gast.Starred)]
    items = iteration.unroll(machine, value, None if stars else len(targets))
    if stars:
        start, stop = stars[0], len(items) - (len(targets) - stars[0] - 1)
        if stop < start:
            raise NotStatic("there are too few items to unpack")
        items = (*items[:start], machine.new_ref(list, items[start:stop]), *items[stop:])
    for target, item in zip(targets, items, strict=True):
        assign(machine, target.value if isinstance(target, gast.Starred) else target, item)


@_executes(gast.Pass, gast.Global, gast.Nonlocal)
def _declaration(machine: Machine, node: Any) -> None:
    return None


@_executes(gast.Expr)
def _expression(machine: Machine, node: Any) -> None:
    expressions.evaluate(machine, node.value)


@_executes(gast.Assign, gast.AnnAssign)
def _assignment(machine: Machine, node: Any) -> None:
    if node.value is not None:
        value = expressions.evaluate(machine, node.value)
        for target in node.targets if isinstance(node, gast.Assign) else [node.target]:
            assign(machine, target, value)


@_executes(gast.AugAssign)
def _augmented(machine: Machine, node: Any) -> None:
    function, target = operators.FUNCTIONS[type(node.op)], node.target
    if isinstance(target, gast.Subscript):
        _augment_item(machine, function, target, node.value)
        return
    instance = (
        None if isinstance(target, gast.Name) else expressions.evaluate(machine, target.value)
    )
    if instance is None:
        old = names.load(machine, target.id)
    else:
        old = attributes.get_attribute(machine, instance, target.attr)
    new = operators.in_place(machine, function, old, expressions.evaluate(machine, node.value))
    if instance is None:
        assign(machine, target, new)
    elif isinstance(instance, Ref) or not (
        new is old and attributes.is_plain_field(instance, target.attr)
    ):
        attributes.set_attribute(machine, instance, target.attr, new)


def _augment_item(machine: Machine, function: Any, target: Any, operand: Any) -> None:
    container = expressions.evaluate(machine, target.value)
    index = expressions.evaluate(machine, target.slice)
    if arrays.is_array(container):
        index = arrays.to_index(machine, index)
    old = containers.get_item(machine, container, index)
    mark = len(machine.block.body)
    value = expressions.evaluate(machine, operand)
    in_array = arrays.is_array(container) and is_basic_index(index)
    # One element is read before the right-hand side runs, which may then overwrite it.
    if (
        in_array
        and arrays.can_accumulate(machine, function, old, value)
        and (arrays.is_array(old) or not _writes_since(machine, mark))
    ):
        machine.definitions[old].derived = True  # the write makes the same checks
        arrays.accumulate(machine, function, container, index, value)
        return
    if arrays.is_array(container) and arrays.is_array(old):
        arrays.write(machine, container, index, arrays.updated(machine, function, old, value))
        return
    new = operators.in_place(machine, function, old, value)
    if new is not old or not (
        containers.is_dict(container) or containers.class_of(container) is list
    ):
        containers.set_item(machine, container, index, new)


def _writes_since(machine: Machine, mark: int) -> bool:
    emitted = walk(dataclasses.replace(machine.block, body=machine.block.body[mark:]))
    return any(isinstance(call, Call) and call.entry.effect is Effect.WRITES for call in emitted)


@_executes(gast.Delete)
def _delete(machine: Machine, node: Any) -> None:
    for target in node.targets:
        if isinstance(target, gast.Name):
            names.load(machine, target.id)
            names.store(machine, target.id, UNBOUND)
        elif isinstance(target, gast.Subscript):
            container = expressions.evaluate(machine, target.value)
            containers.delete_item(machine, container, expressions.evaluate(machine, target.slice))
        else:
            raise NotStatic("it deletes an attribute or a tuple of names")


@_executes(gast.FunctionDef)
def _definition(machine: Machine, node: Any) -> None:
    decorators = [expressions.evaluate(machine, item) for item in node.decorator_list]
    function = expressions.closure(machine, node)
    for decorator in reversed(decorators):
        function = calls.call(machine, decorator, (function,), {})
    names.store(machine, node.name, function)


def _loaded_module(machine: Machine, name: str) -> Any:
    if name not in sys.modules and not machine.frame.trusted:
        raise NotStatic(f"importing {name} would run its code")
    return importlib.import_module(name)


@_executes(gast.Import)
def _import(machine: Machine, node: Any) -> None:
    for alias in node.names:
        module, top = _loaded_module(machine, alias.name), alias.name.partition(".")[0]
        names.store(machine, alias.asname or top, module if alias.asname else sys.modules[top])


@_executes(gast.ImportFrom)
def _import_from(machine: Machine, node: Any) -> None:
    if node.level:
        raise NotStatic("it holds a relative import")
    module = _loaded_module(machine, node.module)
    for alias in node.names:
        value = attributes.get_attribute(machine, module, alias.name)
        names.store(machine, alias.asname or alias.name, value)


def _execute_if(machine: Machine, node: Any, following: list[Any]) -> bool:
    """Returns whether it ran `following` too, in the one arm that reaches it."""
    condition = expressions.condition(machine, node.test)
    arms = [node.body, node.orelse]
    jumps = [always_exits(arm) and not isinstance(arm[-1], gast.Raise) for arm in arms]
    absorbs = isinstance(condition, Value) and jumps[0] != jumps[1] and machine.regions < 8
    if absorbs:
        arms = [arm if jump else [*arm, *following] for arm, jump in zip(arms, jumps, strict=True)]
    regions.branch(
        machine, condition, lambda: execute(machine, arms[0]), lambda: execute(machine, arms[1])
    )
    return absorbs


@_executes(gast.Return)
def _return(machine: Machine, node: Any) -> None:
    frame, store = machine.frame, machine.store
    store[frame.result] = None if node.value is None else expressions.evaluate(machine, node.value)
    store[frame.skipping] = store[frame.returned] = True
    for running in frame.loops:
        store[running] = False


@_executes(gast.Break, gast.Continue)
def _jump(machine: Machine, node: Any) -> None:
    machine.store[machine.frame.skipping] = True
    if isinstance(node, gast.Break):
        machine.store[machine.frame.loops[-1]] = False


def _start_loop(machine: Machine) -> Location:
    running: Location = Owner(), "$running"
    machine.store[running] = True
    return running


def _one_pass(machine: Machine, running: Location, nodes: list[Any]) -> None:
    frame = machine.frame
    frame.loops.append(running)
    try:
        _resume(machine, nodes)
    finally:
        frame.loops.pop()
    machine.store[frame.skipping] = False


def _finish_loop(machine: Machine, running: Location, orelse: list[Any]) -> None:
    frame, store = machine.frame, machine.store
    store[frame.skipping] = store[frame.returned]
    if orelse:
        regions.branch(machine, store[running], lambda: _resume(machine, orelse), regions.nothing)


@_executes(gast.For)
def _for(machine: Machine, node: Any) -> None:
    iterable = expressions.evaluate(machine, node.iter)
    items = iteration.items_of(machine, iterable)
    running, frame, origin = _start_loop(machine), machine.frame, machine.origin

    def consume(item: Abstract) -> None:
        with machine.in_frame(frame):
            machine.origin = origin
            assign(machine, node.target, item)
            _one_pass(machine, running, node.body)

    iteration.for_each(machine, node, items, consume, running)
    _finish_loop(machine, running, node.orelse)


@_executes(gast.While)
def _while(machine: Machine, node: Any) -> None:
    running, store = _start_loop(machine), machine.store
    test: Location = running[0], "$test"

    def next_test() -> Abstract:
        locate(machine, node)
        return expressions.condition(machine, node.test)

    def body(index: Value | None) -> None:
        _one_pass(machine, running, node.body)
        store[test] = regions.branch(machine, store[running], next_test, lambda: False)

    def whole(may_peel: bool) -> None:
        if store[test] is not False:
            regions.loop(machine, node, None, body, test, may_peel=may_peel)

    def peel() -> looping.Step:
        regions.require(machine, store[test], "a loop has no passes")
        body(None)
        return lambda: whole(False)

    store[test] = next_test()
    looping.specialise(machine, whole, peel)
    _finish_loop(machine, running, node.orelse)


@_executes(gast.With)
def _with(machine: Machine, node: Any) -> None:
    outer = machine.origin
    inner = outer or Origin(machine.frame.source.filename, node.lineno, "with np.errstate(...):")
    errstate = dict(inner.errstate)
    for item in node.items:
        manager = item.context_expr
        called = isinstance(manager, gast.Call) and item.optional_vars is None
        if not (called and expressions.evaluate(machine, manager.func) is np.errstate):
            raise NotStatic("it holds a `with` statement")
        args, settings = expressions.call_arguments(machine, manager)
        if args or not all(mode in ("ignore", "warn") for mode in settings.values()):
            raise NotStatic("np.errstate is asked to do more than ignore or warn")
        errstate = settings if "all" in settings else errstate | settings
    machine.origin = dataclasses.replace(inner, errstate=tuple(errstate.items()))
    try:
        execute(machine, node.body)
    finally:
        machine.origin = outer


@_executes(gast.Try)
def _try(machine: Machine, node: Any) -> None:
    """The handlers are left to the general form, which any exception sends the call to."""
    if node.finalbody:
        raise NotStatic("it holds a `finally` clause")
    machine.ignored_handlers = True
    execute(machine, [*node.body, *node.orelse])


@_executes(gast.Raise)
def _raise(machine: Machine, node: Any) -> None:
    if node.exc is None or node.cause is not None:
        raise NotStatic("it re-raises or chains an exception")
    error = expressions.evaluate(machine, node.exc)
    if is_constant(error):
        error = calls.call(machine, error, (), {})
    kind = getattr(error, "kind", None)
    if not (isinstance(kind, Opaque) and issubclass(kind.type, BaseException)):
        raise NotStatic("it raises something that is not an exception")
    raise machine.terminate(rt.throw, error)


@_executes(gast.Assert)
def _assert(machine: Machine, node: Any) -> None:
    def fail() -> None:
        message = () if node.msg is None else (expressions.evaluate(machine, node.msg),)
        error = machine.exception(AssertionError, *primitives.to_operand(machine, message))
        raise machine.terminate(rt.throw, error)

    if not sys.flags.optimize:
        regions.branch(machine, expressions.condition(machine, node.test), regions.nothing, fail)
