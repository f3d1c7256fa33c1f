"""Calls of functions for which the user has registered a rule, or given an override."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from srcad.rules import table, user
from srcad.rules.entry import Entry, Form
from srcad.structures import is_structure
from srcad.tape.operations import blocking, unseen_stores
from srcad.tape.operations.opaque import call_opaque, call_unseen
from srcad.tape.operations.operands import Args, Kwargs, is_involved, refs_of
from srcad.tape.refusals import trail
from srcad.tape.steps.plans import plan_for
from srcad.tape.steps.user_steps import Joined, UserRule
from srcad.tape.values import structures
from srcad.tape.values.classes import python_method
from srcad.tape.values.reach import LEAVES, origins_within
from srcad.tape.values.saving import Nested

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def entry_for(sweep: Sweep, function: Any) -> Entry | None:
    """The entry in force. The copy of an object in an argument has the rules of its original."""
    entry = user.lookup(function, sweep.overrides)
    if type(function) is FunctionType or not (sweep.overrides or table.version):
        return entry
    owner = function.__self__ if type(function) is MethodType else function
    original = owner
    for each in sweep.sweeps:
        original = unseen_stores.original(each, original)
    if original is owner:
        return entry
    same = original if owner is function else MethodType(function.__func__, original)
    return user.lookup(same, sweep.overrides)


def call_user_entry(sweep: Sweep, function: Any, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    if not is_involved(sweep, (*args, *kwargs.values(), function)):
        return call_unseen(sweep, function, args, kwargs)
    if entry.form is Form.ZERO:
        return blocking.call_without_gradient(sweep, function, entry, args, kwargs)
    args, kwargs = _by_position(sweep, function, args, kwargs)
    method = _method_of_structure(sweep, function)
    others = [leaf for leaf in structures.leaves(args) if not structures.is_plain(leaf)]
    if origins_within(sweep, (None if method else function, kwargs, others)):
        cause = (
            "its rule gives gradients for positional numbers and arrays, but it can also reach "
            "an active value through a keyword, an object, its closure or a global"
        )
        way_out = "Pass that value as a positional argument."
        return call_opaque(sweep, function, args, kwargs, cause, entry.name, way_out)
    # The rule is for the arguments. The object's own attributes keep their true derivative, so
    # its method is followed, with constant arguments, and each sweep adds the rule to the result.
    calls = [_Call(each, entry, args, kwargs) for each in sweep.sweeps[: None if method else 1]]
    with blocking.watching_writes(sweep, (args, kwargs)) as written:
        if method:
            constants = [blocking.stopped(sweep.sweeps, arg) for arg in args]
            out = sweep.run_source(method.__func__, (method.__self__, *constants), kwargs)
        else:
            sweep.saved.copy_all()
            out = sweep.outer.call(function, *args, **kwargs)
    if written:
        cause = "it writes to an argument, which a rule cannot describe"
        sweep.refuse(entry.name, cause, calls[0].origins, "Make it return a new array.")
    for call in reversed(calls):
        out = call.recorded(out, keeps_derivative=method is not None)
    return out


def _method_of_structure(sweep: Sweep, function: Any) -> MethodType | None:
    """The Python method that a call runs, if its object holds an active value."""
    method = function
    if type(function) is not MethodType and (call := python_method(type(function), "__call__")):
        method = MethodType(call, function)
    if type(method) is not MethodType or type(method.__func__) is not FunctionType:
        return None
    owner = method.__self__
    return method if is_structure(owner) and origins_within(sweep, (owner,)) else None


class _Call:
    """What one sweep keeps of a call's arguments, from before it runs."""

    def __init__(self, sweep: Sweep, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        self.sweep, self.entry = sweep, entry
        self.refs, self.origins = refs_of(sweep, args)
        self.saved = [
            _saved(sweep, structures.parse(arg) if refs else arg)
            for arg, refs in zip(args, self.refs, strict=True)
        ]
        self.named = {name: sweep.saved.save(arg) for name, arg in kwargs.items()}

    def recorded(self, out: Any, keeps_derivative: bool) -> Any:
        """The result, with the rule's derivative; perhaps added to the one that it has."""
        if not self.origins:
            return out
        from srcad.tape import surrogates  # it is built on the sweep, which is built on this

        sweep, entry, parts = self.sweep, self.entry, list(structures.leaves(out))
        if not any(map(structures.holds_floats, parts)):
            operands = [ref.dtype for refs in self.refs for ref in refs or () if ref is not None]
            parts = [surrogates.as_floats(sweep, part, operands) for part in parts]
        own = [sweep.ref(part) if keeps_derivative else None for part in parts]
        results: list[Any] = [None] * len(parts)
        for k, part in enumerate(parts):
            if structures.holds_floats(part):
                parts[k], results[k] = sweep.adopt(part, self.origins, private=False)
                surrogates.inherit(sweep, parts[k], part)
            elif not structures.is_plain(part) and type(part) not in LEAVES:
                cause = f"it returns a {type(part).__name__}, which cannot have a cotangent"
                way_out = "Return numbers, arrays or containers."
                sweep.refuse(entry.name, cause, self.origins, way_out)
        plan = plan_for(entry, tuple([each is not None for each in self.refs]))
        saved = _saved(sweep, structures.parse(structures.with_leaves(out, parts)))
        context = trail(), user.overrides.get(), sweep.record_linear
        sweep.tape.append(
            UserRule(plan, saved, self.saved, self.named, self.refs, results, *context)
        )
        for k, ref in enumerate(own):
            if ref is not None:
                origins = self.origins | ref.holder.origins
                parts[k], holder = sweep.adopt(parts[k], origins, private=False)
                sweep.tape.append(Joined(holder, [results[k], ref]))
        return structures.with_leaves(out, parts)


def _saved(sweep: Sweep, tree: Any) -> Any:
    """As `save`, which keeps an object by reference, for what `structures.parse` returned."""
    if type(tree) is not structures.Branch:
        return tree.target.node if type(tree) is structures.Link else sweep.saved.save(tree)
    like = structures.rebuilt(tree.node, dict.fromkeys(tree.parts))
    return Nested(like, {key: _saved(sweep, part) for key, part in tree.parts.items()})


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
