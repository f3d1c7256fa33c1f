"""`stop_gradient`, `map_gradient`, and functions registered as having no gradient."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import gc
import operator
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import markers
from srcad.rules.entry import Entry
from srcad.structures import is_structure
from srcad.tape.levels import new_scalar
from srcad.tape.operations.opaque import record_unknown_write, taint
from srcad.tape.refusals import Refusal, trail
from srcad.tape.steps.basic import Write
from srcad.tape.steps.user_steps import Mapped
from srcad.tape.values import buffers, structures
from srcad.tape.values.reach import origins_within
from srcad.tape.values.saving import restored

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def stop_gradient(sweep: Sweep, x: Any) -> Any:
    sweep.note_cut("stop_gradient", (x,))
    return stopped(sweep.sweeps, x)


def stopped(sweeps: Sequence[Sweep], value: Any, within: tuple[int, ...] = ()) -> Any:
    """`value` under identities that are constant for these sweeps."""
    if not any(origins_within(sweep, (value,)) for sweep in sweeps):
        return value
    structures.check_depth(len(within))
    if type(value) in structures.FLOATS:
        new = new_scalar(value)
        return sweeps[-1].outer.alias(new, value)
    if type(value) is np.ndarray and value.dtype != object:
        return buffers.rerooted(value, [sweep.key for sweep in sweeps])
    items = structures.children(value)
    if items is not None:
        within = (*within, id(value))
        if dataclasses.is_dataclass(value):  # what it has computed from its fields is stopped too
            items |= {
                name: item
                for name, item in structures.stored(value).items()
                if id(item) not in within and not isinstance(item, FunctionType | MethodType)
            }
        items = {key: stopped(sweeps, item, within) for key, item in items.items()}
        return structures.rebuilt(value, items)
    if is_structure(value):
        return structures.map_leaves(lambda leaf: stopped(sweeps, leaf, (*within, 0)), value)
    if not isinstance(value, FunctionType | MethodType):
        with contextlib.suppress(Exception):
            return copy.deepcopy(value)
    for sweep in sweeps:
        cause = f"a {type(value).__name__} that holds an active value cannot be copied"
        origins = origins_within(sweep, (value,))
        sweep.refuse("stop_gradient", cause, origins, "Apply it to the numbers themselves.")
    return value


def refuse_reads(sweep: Sweep, leaf: Any, path: str, origins: int) -> None:
    """For a leaf of an argument that can get no gradient: what is read from it is unknown."""
    cause = f"it is a {type(leaf).__name__}, whose numbers srcad cannot follow"
    way_out = (
        "Hold it as a NumPy array. If it is constant, pass it in another argument, or read it "
        "through srcad.stop_gradient."
    )
    refusal = Refusal(f"`{path}`", cause, way_out, (), origins)
    taint(sweep, leaf, refusal)
    # It may hand out the memory of arrays that it wraps.
    pending, seen = [leaf], set()
    for item in pending:
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        if structures.holds_floats(item) and type(item) is np.ndarray:
            record_unknown_write(sweep, item, [sweep.own_target(item, origins)], refusal)
        pending += gc.get_referents(item)


def map_gradient(sweep: Sweep, x: Any, fn: Any) -> Any:
    x = sweep.outer.call(markers.map_gradient, x, fn)
    parts = list(structures.leaves(x))
    sources = [sweep.ref(part) for part in parts]
    if origins := origins_within(sweep, [p for p in parts if not structures.is_plain(p)]):
        cause = "it is given a function or a library's object, which has no cotangent"
        sweep.refuse("map_gradient", cause, origins, "Apply it to the numbers themselves.")
    if not any(sources):
        return x
    results: list[Any] = [None] * len(parts)
    for k, source in enumerate(sources):
        if source is not None:
            parts[k], results[k] = sweep.adopt(parts[k], source.holder.origins, private=False)
    like = structures.map_leaves(lambda part: restored(sweep.saved.save(part, False)), x)
    sweep.tape.append(Mapped(fn, like, results, sources, trail()))
    return structures.with_leaves(x, parts)


@contextlib.contextmanager
def watching_writes(sweep: Sweep, arguments: Any) -> Iterator[list[tuple[Any, Any]]]:
    """Gives, once the block is over, each float array that it changed with a mask of where."""
    arrays = [
        leaf
        for leaf in structures.leaves(arguments)
        if type(leaf) is np.ndarray and leaf.dtype.kind in "fc" and leaf.flags.writeable
    ]
    contents = [array.copy() for array in arrays]
    written: list[tuple[Any, Any]] = []
    yield written
    for array, old in zip(arrays, contents, strict=True):
        changed = np.asarray((array != old) & ((array == array) | (old == old)))
        if changed.any():
            written.append((array, changed))


def call_without_gradient(
    sweep: Sweep, function: Any, entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    sweep.note_cut(entry.name, args)
    for each in sweep.sweeps:
        each.saved.copy_all()
    with watching_writes(sweep, (args, kwargs)) as written:
        result = function(*args, **kwargs)
    for array, changed in written:
        for each in sweep.sweeps:
            each.tape.append(Write(operator.setitem, each.targets(array, 0), (changed,), None))
    return stopped(sweep.sweeps, result)
