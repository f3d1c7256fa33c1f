"""Calls of functions for which the user has registered a rule, or given an override."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from srcad.rules import user
from srcad.rules.entry import Entry, Form
from srcad.tape.operations import blocking
from srcad.tape.operations.opaque import call_opaque, call_unseen
from srcad.tape.operations.operands import Args, Kwargs, is_involved, refs_of
from srcad.tape.refusals import trail
from srcad.tape.steps.plans import plan_for
from srcad.tape.steps.user_steps import UserRule
from srcad.tape.values import structures
from srcad.tape.values.reach import LEAVES, origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def call_user_entry(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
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
    refs, origins = refs_of(sweep, args)
    save = sweep.saved.save
    saved, named = [save(arg) for arg in args], {name: save(arg) for name, arg in kwargs.items()}
    with blocking.watching_writes(sweep, (args, kwargs)) as written:
        sweep.saved.copy_all()
        out = sweep.outer.call(function, *args, **kwargs)
    if written:
        cause = "it writes to an argument, which a rule cannot describe"
        sweep.refuse(entry.name, cause, origins, "Make it return a new array.")
    if not origins:
        return out
    out, results = _adopted(sweep, entry, out, origins)
    plan = plan_for(entry, tuple([each is not None for each in refs]))
    context = user.overrides.get(), sweep.record_linear
    sweep.tape.append(UserRule(plan, save(out), saved, named, refs, results, trail(), *context))
    return out


def _adopted(sweep: Sweep, entry: Entry, out: Any, origins: int) -> tuple[Any, list[Any]]:
    """The result with its floats made active, and the holder of each leaf or None."""
    parts = list(structures.leaves(out))
    results: list[Any] = [None] * len(parts)
    for k, part in enumerate(parts):
        if structures.holds_floats(part):
            parts[k], results[k] = sweep.adopt(part, origins, private=False)
        elif not structures.is_plain(part) and type(part) not in LEAVES:
            cause = f"it returns a {type(part).__name__}, which cannot have a cotangent"
            sweep.refuse(entry.name, cause, origins, "Return numbers, arrays or containers.")
    return structures.with_leaves(out, parts), results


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
