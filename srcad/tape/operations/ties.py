"""Hits in last-value caches, found from values however the cache is spelled.

    if x == self.last_x:
        return self.last_y

A hit is a test that comes out as it does only because an active value exactly ties a float which
the code keeps from call to call. A little to either side the answer would be another, so what the
skipped code would have stored stands in for a function of `x`, without its derivative.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.compiler.analysis.ties import NARROW, SIDES, Test, test_of
from srcad.sources.flows import is_local
from srcad.tape.operations import caches
from srcad.tape.values import structures
from srcad.tape.values.activity import ALIASED
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import LEAVES
from srcad.tape.values.state import Running, State, running

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_MOST_LEAVES = 10_000
_INTEGRATORS = "scipy.integrate."
_TOLERANCES = ("rtol", "atol", "rel_tol", "abs_tol")


def compared(sweep: Sweep, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Shown the call of a piecewise-constant function, by its main spelling."""
    test = test_of(function)
    if test is None or not args:
        return
    if test is Test.CLOSE:
        tolerances = (*args[2:4], *(kwargs.get(name, 0) for name in _TOLERANCES))
        if not all(map(_is_narrow, tolerances)):
            return
    pair = (args[0], 0) if test is Test.NONZERO else args[:2]
    for each in sweep.sweeps if len(pair) == 2 else ():
        for position, (value, other) in enumerate((pair, pair[::-1])):
            if type(value) in LEAVES and not _origins(each, value):
                continue
            # An array of ratios is tested against the number 1.
            is_tie = _are_equal(value, other) or _is_all(value, other)
            if (is_tie or (_is_zero(value) and _is_narrow(other))) and _origins(each, value):
                side = SIDES[function] * (-1) ** position if is_tie and test is Test.ORDER else 0
                _find_hits(each, value, other, side)


def is_in(sweep: Sweep, value: Any, container: Any) -> bool:
    is_found = value in container
    if is_found and not isinstance(container, dict | str):
        _found(sweep, value)
    return is_found


def index_in(kind: Any, sweep: Sweep, sequence: Any, /, *args: Any) -> Any:
    position = kind.index(sequence, *args)
    _found(sweep, args[0])
    return position


def _found(sweep: Sweep, value: Any) -> None:
    for each in sweep.sweeps:
        if _origins(each, value):
            _find_hits(each, value, None, 0)


def is_not_in(sweep: Sweep, value: Any, container: Any) -> bool:
    return not is_in(sweep, value, container)


def condition(sweep: Sweep, value: Any) -> Any:
    """Shown what an `if` or a `while` is about to take the truth of."""
    if type(value) in structures.FLOATS and not value:
        compared(sweep, bool, (value,), {})
    return value


def may_be_keys(
    sweep: Sweep, inputs: Sequence[tuple[str | None, Any]], roots: Sequence[Any]
) -> list[bool]:
    """Whether each value, which was read under that name, may be the key of a cache.

    That cache is kept by code that is running, or that is among `roots`.
    """
    calls = running()
    state = State(calls, roots)
    held = state.values(calls)
    active = _active_names(sweep, held)
    names = {name for name in held if state.cached_with(name, active)}
    keys = [_numbers(held[name]) for name in names]
    if any(state.cached_with(name, active) for name in state.parameters):
        keys += [_numbers(root) for root in roots if isinstance(root, list | deque)]

    def may_be_key(name: str | None, value: Any) -> bool:
        is_setting = f".{name}" not in names and any(value is x for x in held.get(f".{name}", ()))
        return not is_setting and any(_one_is_part(_numbers(value), key) for key in keys)

    return [may_be_key(*pair) for pair in inputs]


def _find_hits(sweep: Sweep, value: Any, other: Any, side: int) -> None:
    """`value` is active, and on the edge of a test against `other`.

    If `side` is 1 or -1, only a move in that direction changes the answer, as for a running
    maximum. That is a kink and no hit, until the other side is tested against the same key too.
    """
    calls = running()
    # An integrator keeps no cache, though it tests its error against 0 at an equilibrium.
    is_integrator = calls and str(calls[0].frame.f_globals.get("__name__")).startswith(_INTEGRATORS)
    if is_integrator or (found := _state_at(sweep, calls)) is None:
        return
    state, read = found
    keys = state.values(calls, read)
    read = {name for name in keys if not _has_all(sweep, keys[name], value)}
    if read and not _is_zero(value) and _has_all(sweep, [other], value):
        # Two fresh values also tie by coming from one formula, as a clamped point does with the
        # end of its grid. What only a caller has read is then no key.
        read &= _at_hand(sweep, state, calls[0], keys)
    if not read:
        return
    held = state.values(calls)
    active = _active_names(sweep, held)
    for name in read:
        cached = state.cached_with(name, active)
        for key in held[name] if cached else ():
            stale = [held[each] for each in cached.intersection(held) - {name}]
            # Equal hashes cannot be told apart, so what is kept with one speaks for it.
            origins = _origins(sweep, value) & ~_origins(sweep, stale if type(key) is int else key)
            live = [held[each] for each in active]
            if not origins or not _is_tied(sweep, key, value, calls, live, origins):
                continue
            # A distance of zero has no other side.
            if side and (other is key or not _is_zero(value)):
                sweep.sides_tested.add((id(key), name, side))
                if (id(key), name, -side) not in sweep.sides_tested:
                    continue
            stale += [key] * (name in cached)
            caches.mark_hit(sweep, name.rpartition(":")[2].lstrip("."), stale, origins)


def _state_at(sweep: Sweep, calls: list[Running]) -> tuple[State, set[str]] | None:
    """The state, and the possible keys that the present lines read; None if there are none."""
    site = tuple([(call.flows, call.frame.f_lineno) for call in calls])
    known = sweep.states.setdefault(site, {})
    if known is None:
        return None
    owners = [call.frame.f_locals.get("self") for call in calls]
    if (identity := tuple(map(id, owners))) not in known:
        state = State(calls)
        read = state.feeding(name for flows, line in site for name in flows.lines[line])
        held = state.values(calls)
        active = _active_names(sweep, held)
        read = {name for name in read.intersection(held) if state.cached_with(name, active)}
        if not read:
            sweep.states[site] = None
            return None
        known[identity] = (state, read), owners  # their ids must not go to other objects
    found: tuple[State, set[str]] = known[identity][0]
    return found


def _has_all(sweep: Sweep, keys: list[Any], value: Any) -> bool:
    """Whether these floats depend on all that `value` depends on, and so are no stale keys."""
    wanted = _origins(sweep, value)
    return all(structures.holds_floats(k) and not wanted & ~_origins(sweep, k) for k in keys)


def _at_hand(sweep: Sweep, state: State, call: Running, keys: dict[str, list[Any]]) -> set[str]:
    """The keys that this call's present line is computed from, or of which it holds a constant."""
    constants = [item for item in call.variables().values() if not _origins(sweep, item)]
    held = {name for name in keys if any(_are_equal(x, y) for x in keys[name] for y in constants)}
    return held | state.feeding(call.flows.lines[call.frame.f_lineno])


def _active_names(sweep: Sweep, held: dict[str, list[Any]]) -> frozenset[str]:
    return frozenset(name for name, values in held.items() if _origins(sweep, values))


def _is_tied(
    sweep: Sweep, key: Any, value: Any, calls: list[Running], active: Any, lacking: int
) -> bool:
    """Whether the key holds the tested value, or an active one that it may be a distance from.

    That one must depend on something that the key is `lacking`, or a fresh key would tie itself.
    """
    digests = [leaf for leaf in _leaves(value) if type(leaf) in (str, bytes, int)]
    if any(_origins(sweep, x) and _are_equal(x, y) for x in digests for y in _leaves(key)):
        return True
    numbers = _numbers(key)
    candidates = list(_leaves(active))
    for call in calls:
        for name, item in call.variables().items():
            # Zeros tie by chance: a body at rest has a speed of zero whatever the arguments are.
            if name in call.flows.parameters or not is_local(name) or not _is_zero(item):
                candidates += _leaves(item)
    candidates += [] if _is_zero(value) else [value]
    fresher = (x for x in candidates if _origins(sweep, x) & lacking)
    return any(_one_is_part(_numbers(x), numbers) for x in fresher)


def _leaves(value: Any) -> Iterator[Any]:
    """What lies in containers, nearest first. Unlike an argument, these may contain themselves."""
    pending = [value]
    for item in pending:
        if not isinstance(item, list | tuple | deque | dict | set | frozenset):
            yield item
        elif len(pending) < _MOST_LEAVES:
            pending += item.values() if isinstance(item, dict) else item


def _origins(sweep: Sweep, value: Any) -> int:
    origins = 0
    for leaf in (value,) if type(value) in LEAVES else _leaves(value):
        origins |= sweep.digests.get(leaf, 0) if type(leaf) is int else sweep.origins_of(leaf)
    return origins & ~ALIASED


def _numbers(value: Any) -> Array:
    parts = [part for x in _leaves(value) for part in (structures.children(x) or {0: x}).values()]
    return np.concatenate([np.zeros(0), *map(np.ravel, filter(structures.holds_floats, parts))])


def _one_is_part(a: Array, b: Array) -> bool:
    """A key may be one entry of an argument, or lie in one tuple with the cached value."""
    part, whole = sorted((a, b), key=len)
    return bool(part.size and np.isin(part, whole).all())


def _are_equal(a: Any, b: Any) -> bool:
    """Whether both hold the same numbers and text, however those are packed."""
    if type(a) in LEAVES and type(b) in LEAVES:
        return bool(a == b)
    if structures.is_plain(a) and structures.is_plain(b):
        a, b = np.asarray(a), np.asarray(b)
        is_possible = a.size == b.size != 0 and a.flat[0] == b.flat[0]
        return bool(is_possible and np.all(a.ravel() == b.ravel()))
    left, right = ([x for x in _leaves(each) if type(x) in (str, bytes)] for each in (a, b))
    numbers = _numbers(a)
    return left == right and bool(left or numbers.size) and np.array_equal(numbers, _numbers(b))


def _is_all(value: Any, number: Any) -> bool:
    """Whether this is an array of floats which are all that number."""
    if type(value) is not np.ndarray or type(number) not in structures.NUMBERS:
        return False
    is_possible = structures.holds_floats(value) and value.size and value.flat[0] == number
    return bool(is_possible and np.all(value == number))


def _is_zero(value: Any) -> bool:
    return not value if type(value) in structures.FLOATS else _is_all(value, 0)


def _is_narrow(tolerance: Any) -> bool:
    if type(tolerance) is np.ndarray and structures.is_plain(tolerance):
        return bool(np.all(np.abs(tolerance) <= NARROW))
    return type(tolerance) in structures.NUMBERS and bool(abs(tolerance) <= NARROW)
