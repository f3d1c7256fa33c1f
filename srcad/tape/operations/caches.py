"""Hits in the user's caches. What was stored without a derivative is marked as unknown."""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from srcad.structures import is_structure
from srcad.tape.operations.opaque import record_unknown_write, taint_if_hiding
from srcad.tape.operations.operands import is_involved
from srcad.tape.refusals import Refusal, trail
from srcad.tape.steps.basic import Unknown
from srcad.tape.values import structures
from srcad.tape.values.reach import origins_within, reachable

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_WAY_OUT = "Clear or bypass the cache, or wrap the key in srcad.stop_gradient."


def _key_origins(sweep: Sweep, key: Any) -> int:
    if type(key) is tuple:
        return functools.reduce(operator.or_, (_key_origins(sweep, part) for part in key), 0)
    if type(key) is int:
        return sweep.digests.get(key, 0)
    return origins_within(sweep, (key,)) if is_involved(sweep, (key,)) else 0


def hash_of(sweep: Sweep, value: Any, /) -> int:
    digest: int = sweep.outer.call(hash, value)
    if origins := _key_origins(sweep, value):
        sweep.digests[digest] = origins
    return digest


def looked_up(sweep: Sweep, value: Any, key: Any) -> Any:
    """A constant that is found under an active key was cached by an earlier call."""
    if type(key) is str and id(key) not in sweep.tainted:
        return value
    is_identity = operator.is_(type(key).__hash__, object.__hash__)
    origins = 0 if is_identity else _key_origins(sweep, key)
    if not origins or any(map(sweep.origins_of, reachable((value,)))):
        return value
    cause = "its key comes from an active value, and what it finds was stored without a derivative"
    refusal = Refusal("this lookup", cause, _WAY_OUT, trail(), origins)

    def marked(leaf: Any) -> Any:
        if not structures.holds_floats(leaf):
            _mark_contents(sweep, leaf, refusal)
            return leaf
        leaf, holder = sweep.adopt(leaf, refusal.origins, private=False)
        sweep.tape.append(Unknown((holder,), refusal))
        return leaf

    if not (isinstance(value, list | dict) or is_structure(value)):
        return structures.map_leaves(marked, value)
    _mark_contents(sweep, value, refusal)  # the program may write to it, so it cannot be a copy
    return value


def taken_from(method: Any, sweep: Sweep, mapping: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A dict's `get`, `pop` or `setdefault`."""
    found = method(mapping, *args, **kwargs)
    key, *default = (*args, *kwargs.values())
    is_default = found is None or any(found is each for each in default)
    return found if is_default else looked_up(sweep, found, key)


def mark_hit(sweep: Sweep, key: str, cached: Any, origins: int) -> None:
    """For a last-value cache, whose key has this name."""
    cause = (
        f"`{key}` already equals the active value, and what was cached with it was stored "
        "without that value's derivative"
    )
    refusal = Refusal("this cache", cause, _WAY_OUT, trail(), origins)
    for item in reachable(cached, _own_parts):
        _mark(sweep, item, refusal)


def _own_parts(item: Any) -> Iterable[Any]:
    """What an object holds, without the classes and globals that it shares with other code."""
    if type(item) is FunctionType:
        return (*(item.__closure__ or ()), *(item.__defaults__ or ()))
    return () if isinstance(item, type | ModuleType) else gc.get_referents(item)


def _mark_contents(sweep: Sweep, value: Any, refusal: Refusal) -> None:
    """Marks the leaves of a structure, and those in the attributes of each."""
    for leaf in structures.leaves(value):
        is_instance = not isinstance(leaf, type | ModuleType | FunctionType)
        attributes = getattr(leaf, "__dict__", None) if is_instance else None
        for item in (leaf, *structures.leaves(attributes)):
            _mark(sweep, item, refusal)


def _mark(sweep: Sweep, item: Any, refusal: Refusal) -> None:
    """In place, since no sweep sees a variable being read."""
    if type(item) in structures.FLOATS:
        cell = sweep.cells.get(id(item)) or sweep.activate(item, 0)
        cell.origins |= refusal.origins
        sweep.tape.append(Unknown((cell,), refusal))
    elif structures.holds_floats(item):
        record_unknown_write(sweep, item, [sweep.own_target(item, refusal.origins)], refusal)
    else:
        taint_if_hiding(sweep, item, refusal)
