"""Carries out statements, one after another."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import gast
import numpy as np

from srcad import libraries
from srcad import runtime as rt
from srcad.compiler.ir.nodes import Block, Origin
from srcad.compiler.specialize import (
    assignments,
    attributes,
    calls,
    control,
    expressions,
    generators,
    handlers,
    names,
    patterns,
    plain,
    primitives,
    regions,
)
from srcad.compiler.specialize.abstract import Abstract, as_operand, is_constant
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import Opaque

RETURN_NONE = gast.Return(value=None)


def execute(machine: Machine, nodes: list[Any]) -> None:
    for position, node in enumerate(nodes):
        skipping = machine.store[machine.frame.skipping]
        if skipping is not False:
            rest = functools.partial(control.resume, machine, nodes[position:])
            regions.branch(machine, skipping, regions.nothing, rest)
            return
        machine.step(node)
        locate(machine, node)
        try:
            if not isinstance(node, gast.If):
                _execute_one(machine, node)
            elif control.execute_if(machine, node, nodes[position + 1 :]):
                return
        except NotStatic as failure:
            if not machine.frame.trusted and node is not RETURN_NONE:
                _place(machine, failure, node)
            raise


def _place(machine: Machine, failure: NotStatic, node: Any) -> None:
    """Names the user's innermost line, and the package if the cause lies in one."""
    module = libraries.module_of(machine.frame.function.value)
    place = f"{os.path.basename(machine.frame.source.filename)}:{node.lineno}"
    is_users = not libraries.is_installed(module)
    if failure.place is None:
        failure.place, failure.package = place, None if is_users else module.partition(".")[0]
    elif is_users and failure.package:
        # How a large library works inside is of no use to the reader.
        package, failure.package, failure.place = failure.package, None, place
        inside = f"it calls code in {package} that cannot be compiled"
        failure.reason = inside if libraries.is_sealed(package) else f"{inside}: {failure.reason}"


def _execute_one(machine: Machine, node: Any) -> None:
    match node:
        case gast.Assign() | gast.AnnAssign():
            assignments.execute_assign(machine, node)
        case gast.AugAssign():
            assignments.execute_augmented(machine, node)
        case gast.Delete():
            assignments.execute_delete(machine, node)
        case gast.Expr(value=gast.Yield() | gast.YieldFrom()):
            generators.execute_yield(machine, node.value)
        case gast.Expr(value=gast.Call()):
            expressions.evaluate_call(machine, node.value, is_used=False)
        case gast.Expr():
            expressions.evaluate(machine, node.value)
        case gast.Return():
            control.execute_return(machine, node)
        case gast.Break() | gast.Continue():
            control.execute_jump(machine, node)
        case gast.Match():
            patterns.execute_match(machine, node)
        case gast.For():
            control.execute_for(machine, node)
        case gast.While():
            control.execute_while(machine, node)
        case gast.FunctionDef():
            _definition(machine, node)
        case gast.Import():
            _import(machine, node)
        case gast.ImportFrom():
            _import_from(machine, node)
        case gast.With():
            _with(machine, node)
        case gast.Try():
            handlers.execute_try(machine, node)
        case gast.Raise():
            _raise(machine, node)
        case gast.Assert():
            _assert(machine, node)
        case gast.Pass() | gast.Global() | gast.Nonlocal():
            pass
        case _:
            raise NotStatic(f"it holds a `{type(node).__name__.lower()}` statement")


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


def _definition(machine: Machine, node: Any) -> None:
    decorators = [expressions.evaluate(machine, item) for item in node.decorator_list]
    function = expressions.closure(machine, node)
    for decorator in reversed(decorators):
        function = calls.call(machine, decorator, (function,), {})
    names.store(machine, node.name, function)


def _loaded_module(machine: Machine, name: str) -> Any:
    if machine.frame.trusted:
        return importlib.import_module(name)
    inputs = machine.inputs
    modules = inputs.attribute(inputs.constant(sys), "modules")
    if name not in sys.modules:
        inputs.has_key(modules, name)
        raise NotStatic(f"importing {name} would run its code")
    return inputs.load(inputs.item(modules, name, ""))


def _import(machine: Machine, node: Any) -> None:
    for alias in node.names:
        module, top = _loaded_module(machine, alias.name), alias.name.partition(".")[0]
        named = module if alias.asname else _loaded_module(machine, top)
        names.store(machine, alias.asname or top, named)


def _import_from(machine: Machine, node: Any) -> None:
    if node.level:
        raise NotStatic("it holds a relative import")
    module = _loaded_module(machine, node.module)
    for alias in node.names:
        value = attributes.get_attribute(machine, module, alias.name)
        names.store(machine, alias.asname or alias.name, value)


def _with(machine: Machine, node: Any, position: int = 0) -> None:
    if position == len(node.items):
        return execute(machine, node.body)
    item, inside = node.items[position], functools.partial(_with, machine, node, position + 1)
    manager = item.context_expr
    is_simple = isinstance(manager, gast.Call) and _is_dotted_name(manager.func)
    if is_simple and not item.optional_vars and _peek(machine, manager.func) is np.errstate:
        return _with_errstate(machine, node, manager, inside)
    if machine.outside is None or not machine.regions:
        # Around a loop, the tape does this at no cost, and also if the loop is interrupted.
        raise NotStatic("it holds a `with` statement")
    machine.ignored_handlers = True

    def enter(entered: Abstract) -> None:
        if item.optional_vars:
            assignments.assign(machine, item.optional_vars, entered)
        inside()

    if is_simple and (function := generators.of_manager(machine, _peek(machine, manager.func))):
        generator = calls.call(machine, function, *expressions.call_arguments(machine, manager))
        return generators.manage(machine, generator, enter)
    owner = expressions.evaluate(machine, manager)

    def special(name: str, *args: Abstract) -> Abstract:
        if plain.is_foreign(owner) and plain.is_allowed(machine):
            return plain.method(machine, manager, owner, name, item.optional_vars, *args)
        return attributes.call_special(machine, owner, name, *args)

    enter(special("__enter__"))
    special("__exit__", None, None, None)
    return None


def _is_dotted_name(node: Any) -> bool:
    return (
        _is_dotted_name(node.value) if isinstance(node, gast.Attribute) else type(node) is gast.Name
    )


def _peek(machine: Machine, name: Any) -> Abstract:
    """What a dotted name stands for, or None. Nothing is emitted or stored."""
    mark = machine.store.mark()
    try:
        with contextlib.suppress(NotStatic), machine.inside(Block()):
            return expressions.evaluate(machine, name)
        return None
    finally:
        machine.store.roll_back(mark)


def _with_errstate(machine: Machine, node: Any, manager: Any, inside: Callable[[], None]) -> None:
    outer = machine.origin
    inner = outer or Origin(machine.frame.source.filename, node.lineno, "with np.errstate(...):")
    args, settings = expressions.call_arguments(machine, manager)
    if args or not all(mode in ("ignore", "warn") for mode in settings.values()):
        raise NotStatic("np.errstate is asked to do more than ignore or warn")
    modes = {error: str(mode) for error, mode in settings.items()}
    errstate = modes if "all" in modes else dict(inner.errstate) | modes
    machine.origin = dataclasses.replace(inner, errstate=tuple(errstate.items()))
    try:
        inside()
    finally:
        machine.origin = outer


def _raise(machine: Machine, node: Any) -> None:
    if node.exc is None or node.cause is not None:
        raise NotStatic("it re-raises or chains an exception")
    error = expressions.evaluate(machine, node.exc)
    if is_constant(error):
        error = calls.call(machine, error, (), {})
    kind = getattr(error, "kind", None)
    if not (isinstance(kind, Opaque) and issubclass(kind.type, BaseException)):
        raise NotStatic("it raises something that is not an exception")
    raise machine.terminate(rt.throw, as_operand(error))


def _assert(machine: Machine, node: Any) -> None:
    def fail() -> None:
        message = () if node.msg is None else (expressions.evaluate(machine, node.msg),)
        error = machine.exception(AssertionError, *primitives.to_operand(machine, message))
        raise machine.terminate(rt.throw, error)

    if not sys.flags.optimize:
        regions.branch(machine, expressions.condition(machine, node.test), regions.nothing, fail)
