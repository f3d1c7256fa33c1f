"""The attributes that a dataclass argument has computed from its fields before the call.

They hold no derivative, so the instance is made again from its active fields, as by
`dataclasses.replace`. An attribute that comes out equal takes the derivative of its twin.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from srcad.structures import contains_floats, store
from srcad.tape.dry_runs import DryRun, Visible, dry_running
from srcad.tape.refusals import Refusal
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.classes import MISSING, find, python_method
from srcad.tape.values.reach import origins_within, reachable

_COMPUTE_LATER = "Compute it in a property, or in the differentiated function."
_OR_DECLARE = " If it is independent, make it an ordinary field, or wrap it in srcad.stop_gradient."
_STALE = "making the instance again from its fields gives it another value"


def sources(sweep: Sweep, instance: Any) -> dict[str, Any]:
    """For each attribute that may depend on an active field: its twin, or a `Refusal`."""
    fields = given_fields(instance)
    held = {
        name: value
        for name, value in structures.stored(instance).items()
        if name not in fields and _reaches_floats(value)
    }
    origins = origins_within(sweep, fields.values()) if held else 0
    if not origins:
        return {}
    found = {}
    with dry_running(sweep, instance) as dry_run:
        twin = _attempt(_made_again, dry_run, instance, fields)
        for name, value in held.items():
            source = _source(sweep, dry_run, instance, twin, name, value)
            if isinstance(source, _Failure):
                what = f"`{name}` of a {type(instance).__name__}"
                cause = f"it may have been computed from the fields before the call, and {source}"
                way_out = _COMPUTE_LATER + (_OR_DECLARE if is_numeric(value) else "")
                found[name] = Refusal(what, cause, way_out, (), origins)
            elif source is not MISSING:
                found[name] = source
    return found


def computed_again(sweep: Sweep, method: Any, instance: Any, value: Any) -> Any:
    """`method(instance)`, if that changes nothing and equals `value`; else `MISSING`."""
    with dry_running(sweep, instance, method) as dry_run:
        twin = _attempt(dry_run.attempt, method, instance)
    if isinstance(twin, _Failure):
        return MISSING
    if not origins_within(sweep, (twin,)):
        return value
    return twin if is_numeric(value) and _is_equal(twin, value) else MISSING


class _Failure(Exception):
    """Why an attribute has no twin."""


def _attempt(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except _Failure as failure:
        return failure
    except Visible as effect:
        return _Failure(f"srcad does not repeat the code that did so, which {effect}")
    except Exception as error:
        return _Failure(f"computing it again raises {error!r}")


def given_fields(instance: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance) if field.init)
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def _reaches_floats(value: Any) -> bool:
    return not isinstance(value, type | enum.Enum) and any(
        item.dtype.kind in "fc" if isinstance(item, np.ndarray) else type(item) in structures.FLOATS
        for item in reachable((value,))
    )


def _made_again(dry_run: DryRun, instance: Any, fields: dict[str, Any]) -> Any:
    cls = type(instance)
    if set(inspect.signature(cls.__init__).parameters) & (
        cls.__dataclass_fields__.keys() - fields.keys()
    ):
        raise _Failure("the init-only values that it was made with are gone")
    twin = dry_run.attempt(cls, **fields)
    if any(getattr(twin, name) is not value for name, value in fields.items()):
        # A conversion is harmless. A scaling leaves some values as they are, but not those nearby.
        nearby = structures.map_leaves(_nudged, fields)
        other = _attempt(functools.partial(dry_run.attempt, cls, **nearby))
        for made, given in ((twin, fields), (other, nearby)):
            if not isinstance(made, _Failure) and not _is_equal(given_fields(made), given):
                raise _Failure("making the instance changes the fields that it is given")
    return twin


def _nudged(leaf: Any) -> Any:
    return leaf * (1 - 2.0**-10) + 2.0**-20 if structures.holds_floats(leaf) else leaf


def _source(sweep: Sweep, dry_run: DryRun, instance: Any, twin: Any, name: str, value: Any) -> Any:
    """The attribute's twin; a `_Failure`; or `MISSING` if it does not depend on the fields."""
    cls = type(instance)
    member = find(cls.__mro__, name)
    is_cached = isinstance(member, functools.cached_property)
    if isinstance(twin, _Failure):
        if is_cached or _initialiser_may_read(sweep, instance):
            return twin
        source = MISSING
    elif is_cached:
        source = _attempt(dry_run.attempt, member.func, twin)
    else:
        source = structures.stored(twin).get(name, member)
    if isinstance(source, _Failure):
        return source
    if origins_within(sweep, (source,)):
        if not is_numeric(value) or leads_to(source, twin):
            return _Failure(f"srcad cannot give a derivative to a {type(value).__name__}")
        return source if _is_equal(source, value) else _Failure(_STALE)
    if not _reaches_floats(source) and name in _assigned_later(cls):
        return _Failure("a method has set it since the instance was made")
    return MISSING


def is_numeric(value: Any) -> bool:
    """Whether all the floats that this leads to are leaves of its structure."""
    return all(
        structures.is_plain(leaf) or not _reaches_floats(leaf) for leaf in structures.leaves(value)
    )


def leads_to(value: Any, target: Any) -> bool:
    return any(item is target for item in reachable((value,)))


def _is_equal(a: Any, b: Any) -> bool:
    if list(structures.paths(a)) != list(structures.paths(b)):
        return False
    return all(
        structures.is_plain(y) and np.array_equal(x, y, equal_nan=True)
        for x, y in zip(structures.leaves(a), structures.leaves(b), strict=True)
        if structures.is_plain(x)
    )


def _initialiser_may_read(sweep: Sweep, instance: Any) -> bool:
    """False only if the code that makes the instance plainly looks at none of its active fields."""
    cls = type(instance)
    initialiser, after = python_method(cls, "__init__"), python_method(cls, "__post_init__")
    if initialiser is None or not initialiser.__code__.co_filename.startswith("<"):
        return True
    if after is None:
        return hasattr(cls, "__post_init__")
    code, fields = after.__code__, given_fields(instance)
    if not code.co_argcount or code.co_varnames[0] in code.co_cellvars or code.co_freevars:
        return True
    active = {name for name, value in fields.items() if origins_within(sweep, (value,))}
    harmless = structures.stored(instance).keys() - active
    return any(
        not (following.opname.endswith("_ATTR") and following.argval in harmless)
        or np.ravel(step.argval)[-1] != code.co_varnames[0]  # one step may load two variables
        for step, following in itertools.pairwise(dis.get_instructions(code))
        if "LOAD_FAST" in step.opname and code.co_varnames[0] in np.ravel(step.argval)
    )


def _assigned_later(cls: type) -> set[str]:
    """The attributes that methods other than the initialisers may assign."""
    return {
        step.argval
        for method in _methods(cls)
        if method.__name__ not in ("__init__", "__post_init__", "__annotate__")
        for step in dis.get_instructions(method)
        if step.opname in ("STORE_ATTR", "LOAD_CONST") and isinstance(step.argval, str)
    }


def _methods(cls: type) -> Iterator[FunctionType]:
    for member in (member for base in cls.__mro__ for member in vars(base).values()):
        function = member.fget if isinstance(member, property) else member
        if type(function) is FunctionType and not function.__code__.co_filename.startswith("<"):
            yield inspect.unwrap(function)


def layout_of(value: Any) -> Any:
    """The structure that the gradient of `value` will have, with none of its numbers.

    A 0.0 stands for each leaf with floats, since an object that holds none is no structure.
    """
    layout = structures.map_leaves(lambda leaf: 0.0 if contains_floats(leaf) else None, value)
    _forget(structures.parse(layout))
    return layout


def _forget(tree: Any) -> None:
    """Clears the attributes that are no parts, such as a closure or those of a list's subclass."""
    if type(tree) is structures.Branch:
        for part in tree.parts.values():
            _forget(part)
        for name, value in structures.stored(tree.node).items():
            if name not in tree.parts and not _is_layout(value) and _reaches_floats(value):
                store(tree.node, name, None)


def _is_layout(value: Any) -> bool:
    """A dataclass field that is a descriptor keeps its entry under another name."""
    return type(value) is float and value == 0
