"""Attributes that are stored where no sweep sees it.

The interpreter itself calls `__lt__` for a sort or `__bool__` for an `if`. Their results have no
derivative, but on the way they may fill a lazy attribute that is read later.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from srcad.structures import cached_properties
from srcad.tape.refusals import Refusal, trail
from srcad.tape.steps.basic import Unknown
from srcad.tape.values import structures
from srcad.tape.values.classes import MISSING, find
from srcad.tape.values.reach import origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

Listener = Callable[[Any, str, Any], None]

_IMPLICIT = (
    *("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__", "__hash__", "__contains__"),
    *("__bool__", "__len__", "__index__", "__int__", "__repr__", "__str__", "__format__"),
)
_CAUSE = "it was stored by a special method, such as `__lt__` or `__bool__`, that Python ran unseen"
_WAY_OUT = "Compute it before the object is compared, tested or shown."


@functools.lru_cache(maxsize=1024)
def _names_at_risk(cls: Any) -> frozenset[str]:
    """Its cached properties, and what its implicit methods, or those that they name, assign."""
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    found = {name for name in members if isinstance(members[name], functools.cached_property)}
    pending = list(_IMPLICIT)
    for name in pending:
        member = members.get(name)
        function = member.fget if isinstance(member, property) else member
        if type(function) is FunctionType:
            steps = dis.get_instructions(function)
            found |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
            pending += [each for each in function.__code__.co_names if each not in pending]
    return frozenset(found)


def watch(sweep: Sweep, owner: Any, distrust_cached: bool = False) -> None:
    """From now on, a change to this object that the sweep did not make is noticed.

    With `distrust_cached`, so is what its cached properties hold already.
    """
    cls: Any = type(owner)
    if (type(cls) is type or isinstance(cls, Hashable)) and (names := _names_at_risk(cls)):
        stored = structures.stored(owner)
        for name in cached_properties(type(owner)) if distrust_cached else ():
            stored.pop(name, None)
        for each in sweep.sweeps:
            seen = {name: stored.get(name, MISSING) for name in names}
            each.last_seen.setdefault(id(owner), (owner, seen))


def listen(sweep: Sweep, owner: Any, original: Any, listener: Listener) -> None:
    """Calls `listener(original, name, value)` for each attribute of `owner` that is set.

    `owner` is an object in an argument, or a copy of it that the function is given.
    """
    sweep.memos.setdefault(listen, {})[id(owner)] = original, listener


def original(sweep: Sweep, owner: Any) -> Any:
    """The caller's object, if `owner` is a copy of one."""
    return sweep.memos.get(listen, {}).get(id(owner), (owner,))[0]


def note(sweep: Sweep, owner: Any, name: str) -> None:
    """The sweep has seen how this attribute came by its value."""
    if id(owner) not in sweep.last_seen:
        watch(sweep, owner)
    for each in sweep.sweeps:
        if (known := each.last_seen.get(id(owner))) and name in known[1]:
            known[1][name] = structures.stored(owner).get(name, MISSING)
        watched = each.memos[listen].get(id(owner)) if listen in each.memos else None
        if watched and name in (stored := structures.stored(owner)):
            source, listener = watched
            listener(source, name, stored[name])


def check(sweep: Sweep, owner: Any, name: str) -> None:
    """Before a read of a watched object: gives the attribute its derivative, or a refusal."""
    seen = sweep.last_seen[id(owner)][1]
    value = structures.stored(owner).get(name, MISSING) if name in seen else MISSING
    if value is MISSING or value is seen[name]:
        return
    origins = origins_within(sweep, (owner, seen[name]))
    seen[name] = value
    if not origins or origins_within(sweep, (value,)):
        return
    from srcad.tape import derived

    member = find(type(owner).__mro__, name)
    is_cached = isinstance(member, functools.cached_property)
    twin = derived.computed_again(sweep, member.func, owner, value) if is_cached else MISSING
    if twin is MISSING:
        refusal = Refusal(f"`{name}`", _CAUSE, _WAY_OUT, trail(), origins)
        twin = structures.map_leaves(functools.partial(_unknown, sweep, refusal), value)
    object.__setattr__(owner, name, twin)
    note(sweep, owner, name)


def _unknown(sweep: Sweep, refusal: Refusal, leaf: Any) -> Any:
    if structures.holds_floats(leaf):
        leaf, holder = sweep.adopt(leaf, refusal.origins, private=False)
        sweep.tape.append(Unknown((holder,), refusal))
    return leaf
