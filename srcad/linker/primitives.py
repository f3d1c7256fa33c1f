"""Calls of functions that have a registry entry."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.linker import blocking, structures
from srcad.linker.classes import python_method
from srcad.linker.memory import root_of
from srcad.linker.opaque import call_opaque, call_unseen
from srcad.linker.plans import plan_for
from srcad.linker.reach import LEAVES, may_reach, origins_within
from srcad.linker.refusals import trail
from srcad.linker.rule_steps import Elementwise, Transposed
from srcad.linker.user_steps import UserRule
from srcad.rules import outputs, user
from srcad.rules.entry import Complex, Effect, Entry, Form, UnhandledArgument
from srcad.rules.families.writers import FlatEntries

if TYPE_CHECKING:
    from srcad.linker.sweep import Sweep

Args = Sequence[Any]
Kwargs = dict[str, Any]

OTHER_TYPE = "Convert it with np.asarray first, or wrap the value in srcad.stop_gradient."
_SEQUENCES = (list, tuple, range, collections.deque, FlatEntries)


def call_entry(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.user:
        if outputs.needs_out(function, args, kwargs):
            return sweep.call(outputs.call_with_out, function, args, kwargs)
        return _call_user_entry(sweep, function, entry, args, kwargs)
    if kwargs or len(args) > 1:
        entry = outputs.entry_for_call(function, entry, args, kwargs)
    if entry.form is Form.ZERO:
        return _call_zero(sweep, function, entry, args, kwargs)
    given = (*args, *kwargs.values()) if kwargs else args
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


def is_involved(sweep: Sweep, values: Args) -> bool:
    """Whether a call that is given these could read or overwrite a derivative."""
    others = []
    for value in values:
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            if sweep.touches(value):
                return True
        elif type(value) not in LEAVES:
            others.append(value)
        elif id(value) in sweep.cells or id(value) in sweep.tainted:
            return True
    return bool(others) and may_reach(sweep, others)


def _is_data(value: Any) -> bool:
    """Whether passing this to NumPy runs none of the user's code."""
    if type(value) is list or type(value) is tuple:
        return all(map(_is_data, value))
    return type(value) in LEAVES or isinstance(value, np.ndarray | np.dtype | slice | type)


def _call_constant(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.form is Form.COMPOSITE and not sweep.loans.is_empty:
        given = (*args, *kwargs.values())
        if not _is_data(given):
            return call_unseen(sweep, function, args, kwargs)
        for value in structures.leaves(given):
            if isinstance(value, np.ndarray):
                sweep.loans.recall(value)
    return _computed(sweep, function, entry, args, kwargs)


def _computed(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if not sweep.is_nested:
        out = function(*args, **kwargs)
        if sweep.loans.logger is not None and entry.effect is Effect.NONE:
            sweep.loans.logger.made(out, function, args, kwargs)
        return out
    return sweep.outer.call(function, *args, **kwargs)


def _call_zero(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if entry.definition is not None and len(args) == 1 and np.iscomplexobj(args[0]):
        return sweep.call(entry.definition, *args, **kwargs)
    if sweep.cuts is not None and not entry.inspects:
        sweep.note_cut(entry.name, args)
    if len(args) > 2 and isinstance(args[2], np.ndarray) and entry.name.endswith("round"):
        return sweep.call(outputs.call_with_out, function, args[:2], {**kwargs, "out": args[2]})
    if sweep.loans.logger is not None:
        return _computed(sweep, function, entry, args, kwargs)
    return function(*args, **kwargs)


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


def as_operand(sweep: Sweep, value: Any, keeps_lists: bool = False) -> Any:
    """`value` as NumPy would read it. Raises `UnhandledArgument` if that is not certain."""
    if structures.is_plain(value):
        return value
    kind = type(value)
    if kind is np.memmap:
        return np.asarray(value)
    if id(value) not in sweep.tainted and not isinstance(value, np.ndarray):
        if kind in LEAVES or isinstance(
            value, type | np.dtype | np.random.Generator | np.random.RandomState
        ):
            return value
        if isinstance(value, _SEQUENCES) or _is_sequence_class(kind):
            items = [as_operand(sweep, item, True) for item in sweep.iterate(value)]
            return items if keeps_lists else sweep.call(np.array, items)
        if not hasattr(kind, "__array_ufunc__") and not hasattr(kind, "__array_wrap__"):
            if method := python_method(kind, "__array__"):
                return as_operand(sweep, sweep.call(method, value))
            if isinstance(value, int | float) and not origins_within(sweep, (value,)):
                return int(value) if isinstance(value, int) else float(value)
            if method := python_method(kind, "__float__"):
                return sweep.call(method, value)
    if keeps_lists and not isinstance(value, np.ndarray) and not origins_within(sweep, (value,)):
        return np.asarray(value)
    name = f"array of dtype {value.dtype}" if kind is np.ndarray else kind.__name__
    raise UnhandledArgument(f"an operand is a {name}, for which operations may mean other things")


def _is_sequence_class(kind: type) -> bool:
    is_sequence = python_method(kind, "__getitem__") and python_method(kind, "__len__")
    return bool(is_sequence) and not any(
        hasattr(kind, name)
        for name in ("__array__", "__array_priority__", "__array_ufunc__", "keys")
    )


def _refs(sweep: Sweep, operands: Args) -> tuple[list[Any], int]:
    """For each operand, None or a ref for each of its leaves; and the origins of them all."""
    found: list[Any] = []
    origins = 0
    for operand in operands:
        if type(operand) is np.ndarray or type(operand) in LEAVES:
            ref = sweep.ref(operand)
            found.append(ref and (ref,))
            origins |= ref.holder.origins if ref else 0
            continue
        refs = [sweep.ref(leaf) for leaf in structures.leaves(operand)]
        found.append(refs if any(refs) else None)
        for ref in refs:
            origins |= ref.holder.origins if ref else 0
    return found, origins


def apply_rule(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """Calls a primitive on plain operands, and records the step."""
    operands = args[: entry.operands]
    refs, origins = _refs(sweep, operands)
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
    save = sweep.loans.save
    saved = [save(operand, read) for operand, read in zip(operands, plan.reads, strict=True)]
    saved += [save(arg) for arg in args[len(saved) :]]
    named = {name: save(arg) for name, arg in kwargs.items()} if kwargs else None
    step = Elementwise if entry.form is Form.ELEMENTWISE else Transposed
    where = trail() if plan.may_refuse or sweep.keeps_places else ()
    sweep.tape.append(step(plan, save(out, plan.reads_result), saved, named, refs, results, where))
    return out


def _viewed(sweep: Sweep, array: Any, operands: Args) -> Any:
    """The operand whose memory this result lies on. Its derivative then needs no step."""
    root = array if array.base is None else root_of(array, sweep.key)
    for operand in operands:
        if type(operand) is np.ndarray and (
            operand is root or (operand.base is not None and root_of(operand, sweep.key) is root)
        ):
            return operand
    return None


# Users' entries


def _call_user_entry(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if not is_involved(sweep, (*args, *kwargs.values(), function)):
        return call_unseen(sweep, function, args, kwargs)
    if entry.form is Form.ZERO:
        return blocking.call_without_gradient(sweep, function, entry, args, kwargs)
    args, kwargs = _by_position(sweep, function, args, kwargs)
    others = [leaf for leaf in structures.leaves(args) if not structures.is_plain(leaf)]
    if origins_within(sweep, (function, kwargs, others)):
        cause = (
            "its rule gives gradients for positional numbers and arrays, but it can also reach "
            "an active value through a keyword, an object, its closure or a global"
        )
        way_out = "Pass that value as a positional argument."
        return call_opaque(sweep, function, args, kwargs, cause, entry.name, way_out)
    refs, origins = _refs(sweep, args)
    save = sweep.loans.save
    saved, named = [save(arg) for arg in args], {name: save(arg) for name, arg in kwargs.items()}
    with blocking.watching_writes(sweep, (args, kwargs)) as written:
        sweep.loans.recall_all()
        out = sweep.outer.call(function, *args, **kwargs)
    if written:
        cause = "it writes to an argument, which a rule cannot describe"
        sweep.refuse(entry.name, cause, origins, "Make it return a new array.")
    if not origins:
        return out
    parts = list(structures.leaves(out))
    results: list[Any] = [None] * len(parts)
    for k, part in enumerate(parts):
        if structures.holds_floats(part):
            parts[k], results[k] = sweep.adopt(part, origins, private=False)
        elif not structures.is_plain(part) and type(part) not in LEAVES:
            cause = f"it returns a {type(part).__name__}, which cannot have a cotangent"
            sweep.refuse(entry.name, cause, origins, "Return numbers, arrays or containers.")
    out = structures.with_leaves(out, parts)
    plan = plan_for(entry, tuple([each is not None for each in refs]))
    context = user.overrides.get(), sweep.record_linear
    sweep.tape.append(UserRule(plan, save(out), saved, named, refs, results, trail(), *context))
    return out


def _by_position(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The same call, with its active keyword arguments given by position where they can be."""
    try:
        parameters = (
            list(inspect.signature(function).parameters.values())[len(args) :] if kwargs else []
        )
    except (TypeError, ValueError):
        return args, kwargs
    args, kwargs = list(args), dict(kwargs)
    for parameter in parameters:
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            break
        if not origins_within(sweep, (kwargs,)) or (
            parameter.name not in kwargs and parameter.default is parameter.empty
        ):
            break
        args.append(kwargs.pop(parameter.name, parameter.default))
    return args, kwargs
