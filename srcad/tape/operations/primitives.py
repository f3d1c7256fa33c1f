"""Calls of functions that have a registry entry."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.rules import outputs
from srcad.rules.entry import Complex, Effect, Entry, Form, UnhandledArgument
from srcad.tape.libraries import Unsupported, adapter_for
from srcad.tape.operations import ties
from srcad.tape.operations.higher_order import revised
from srcad.tape.operations.opaque import as_text, call_opaque, call_unseen
from srcad.tape.operations.operands import (
    OTHER_TYPE,
    Args,
    Kwargs,
    as_operand,
    is_involved,
    refs_of,
)
from srcad.tape.operations.user_calls import call_user_entry
from srcad.tape.refusals import trail
from srcad.tape.steps.plans import plan_for
from srcad.tape.steps.rule_steps import Elementwise, Transposed
from srcad.tape.values import structures
from srcad.tape.values.buffers import root_of
from srcad.tape.values.classes import python_method
from srcad.tape.values.reach import LEAVES, origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def call_entry(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.user:
        if outputs.needs_out(function, args, kwargs):
            return sweep.call(outputs.call_with_out, function, args, kwargs)
        return call_user_entry(sweep, function, entry, args, kwargs)
    if kwargs or len(args) > 1:
        entry = outputs.entry_for_call(function, entry, args, kwargs)
    if entry.form is Form.ZERO:
        return _call_zero(sweep, function, entry, args, kwargs)
    given = (*args, *kwargs.values()) if kwargs else args
    others = [arg for arg in given if type(arg) is not np.ndarray and type(arg) not in LEAVES]
    if others and (adapter := adapter_for(None, others)):
        with contextlib.suppress(Unsupported):
            return adapter(sweep, function, args, kwargs)
    if not is_involved(sweep, given):
        return _call_constant(sweep, function, entry, args, kwargs)
    if handled := _handled_by_operand(sweep, function, args, kwargs):
        return handled[0]
    if entry.form is Form.COMPOSITE:
        return _call_composite(sweep, function, entry, args, kwargs)
    try:
        return apply_rule(sweep, function, entry, *_normalized(sweep, entry, args, kwargs))
    except UnhandledArgument as error:
        cause = str(error)
    return call_opaque(sweep, function, args, kwargs, cause, entry.name)


def _is_data(value: Any) -> bool:
    """Whether passing this to NumPy runs none of the user's code."""
    if type(value) is list or type(value) is tuple:
        return all(map(_is_data, value))
    return type(value) in LEAVES or isinstance(value, np.ndarray | np.dtype | slice | type)


def _call_constant(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.form is Form.COMPOSITE and not sweep.saved.is_empty:
        given = (*args, *kwargs.values())
        if not _is_data(given):
            return call_unseen(sweep, function, args, kwargs)
        for value in structures.leaves(given):
            if isinstance(value, np.ndarray):
                sweep.saved.copy_before_write(value)
    return _computed(sweep, function, entry, args, kwargs)


def _computed(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if not sweep.is_nested:
        out = function(*args, **kwargs)
        if sweep.saved.logger is not None and entry.effect is Effect.NONE:
            sweep.saved.logger.made(out, function, args, kwargs)
        return out
    return sweep.outer.call(function, *args, **kwargs)


def _call_zero(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.definition is not None and len(args) == 1 and np.iscomplexobj(args[0]):
        return sweep.call(entry.definition, *args, **kwargs)
    ties.compared(sweep, entry.function, args, kwargs)
    if sweep.cuts is not None and not entry.inspects:
        sweep.note_cut(entry.name, args)
    if len(args) > 2 and isinstance(args[2], np.ndarray) and entry.name.endswith("round"):
        return sweep.call(outputs.call_with_out, function, args[:2], {**kwargs, "out": args[2]})
    if sweep.saved.logger is not None:
        return _computed(sweep, function, entry, args, kwargs)
    return as_text(sweep, function, *args, **kwargs)


def _handled_by_operand(
    sweep: Sweep, function: Any, args: Args, kwargs: Kwargs
) -> tuple[Any] | None:
    """The result, if an argument's class takes over NumPy's functions."""
    for arg in args:
        if type(arg) is np.ndarray or type(arg) in LEAVES:
            continue
        if type(function) is np.ufunc:
            if method := python_method(type(arg), "__array_ufunc__"):
                result = sweep.call(method, arg, function, "__call__", *args, **kwargs)
                return None if result is NotImplemented else (result,)
        elif hasattr(function, "_implementation") and (
            method := python_method(type(arg), "__array_function__")
        ):
            result = sweep.call(method, arg, function, (type(arg),), tuple(args), kwargs)
            return None if result is NotImplemented else (result,)
    return None


def _call_composite(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    given = (*args, *kwargs.values())
    for value in given:
        if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            cause = f"it is given a {type(value).__name__}, for which operations mean other things"
            return call_opaque(sweep, function, args, kwargs, cause, entry.name, OTHER_TYPE)
    try:
        return sweep.run_source(entry.definition, args, kwargs)
    except UnhandledArgument as error:
        cause = str(error)
    except Exception as error:
        # The function itself decides whether the call is an error, and which.
        is_unbound = isinstance(error, TypeError) and not _binds(entry, args, kwargs)
        if not is_unbound and (entry.effect is not Effect.NONE or not _is_data(given)):
            raise
        cause = f"its rule does not handle this call ({error})"
    return call_opaque(sweep, function, args, kwargs, cause, entry.name)


def _binds(entry: Entry, args: Args, kwargs: Kwargs) -> bool:
    try:
        entry.normalize(args, kwargs)
    except UnhandledArgument:
        return False
    return True


def _normalized(sweep: Sweep, entry: Entry, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The call as its rule takes it: operands come by position, as numbers or arrays."""
    if kwargs or len(args) > 1:
        args, kwargs = entry.normalize(args, kwargs)
    operands = args[: entry.operands]
    settings = (*args[len(operands) :], *kwargs.values())
    if settings and origins_within(sweep, settings):
        named = entry.arguments(args, kwargs).items()
        name = next(n for n, value in list(named)[::-1] if origins_within(sweep, (value,)))
        raise UnhandledArgument(f"its rule has no derivative in `{name}`")
    converted = [as_operand(sweep, operand, entry.sequence) for operand in operands]
    return (*converted, *args[len(operands) :]), kwargs


def apply_rule(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """Calls a primitive on plain operands, and records the step."""
    operands = args[: entry.operands]
    refs, origins = refs_of(sweep, operands)
    if not origins:
        return _computed(sweep, function, entry, args, kwargs)
    if entry.complex is Complex.REFUSED and any(map(np.iscomplexobj, operands)):
        raise UnhandledArgument("its rule does not handle complex values")
    out = _computed(sweep, function, entry, args, kwargs)
    is_single = type(out) is np.ndarray or type(out) in LEAVES
    parts = [out] if is_single else list(structures.leaves(out))
    results: list[Any] = []
    for k, part in enumerate(parts):
        result = None
        if not structures.holds_floats(part):
            if not structures.is_plain(part) and part is not None:
                raise UnhandledArgument("its result is not a plain number or array")
        elif type(part) is not np.ndarray:
            parts[k], result = sweep.adopt(part, origins)
        elif (viewed := _viewed(sweep, part, operands)) is None or not sweep.origins_of(viewed):
            parts[k], result = sweep.adopt(part, origins, private=viewed is None)
        results.append(result)
    if not any(results):
        return out
    out = parts[0] if is_single else structures.with_leaves(out, parts)
    plan = plan_for(entry, tuple([each is not None for each in refs]))
    save = sweep.saved.save
    saved = [save(operand, read) for operand, read in zip(operands, plan.reads, strict=True)]
    saved += [save(arg) for arg in args[len(saved) :]]
    named = {name: save(arg) for name, arg in kwargs.items()} if kwargs else None
    step = Elementwise if entry.form is Form.ELEMENTWISE else Transposed
    where = trail() if plan.may_refuse or sweep.keeps_places else ()
    sweep.tape.append(step(plan, save(out, plan.reads_result), saved, named, refs, results, where))
    return revised(sweep, entry, out, args, kwargs) if sweep.is_nested else out


def _viewed(sweep: Sweep, array: Any, operands: Args) -> Any:
    """The operand whose memory this result lies on. Its derivative then needs no step."""
    root = array if array.base is None else root_of(array, sweep.key)
    for operand in operands:
        if type(operand) is np.ndarray and (
            operand is root or (operand.base is not None and root_of(operand, sweep.key) is root)
        ):
            return operand
    return None
