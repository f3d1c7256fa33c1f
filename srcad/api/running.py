"""What the operators share: recording a call, and giving shadows the caller's structures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from srcad.api.options import ArgumentError, Slot
from srcad.errors import SrcadError
from srcad.structures import contains_floats, warn_of_other_route
from srcad.tape.arguments import Leaf, holds_integers
from srcad.tape.levels import Level
from srcad.tape.recording import Recording
from srcad.tape.refusals import place, quote
from srcad.tape.values import structures


def prepare(
    level: Level, slots: Sequence[Slot], args: list[Any], kwargs: dict[str, Any]
) -> Recording:
    """A recording in which the arguments at `slots` are active; they are replaced in the call."""
    holders: list[Any] = [args if isinstance(slot.key, int) else kwargs for slot in slots]
    values = {slot: holder[slot.key] for slot, holder in zip(slots, holders, strict=True)}
    recording = Recording(level, any(map(holds_integers, values.values())))
    for slot, value in values.items():
        if structures.parts_of(value) is None and not (
            structures.holds_floats(value)
            or holds_integers(value)
            or isinstance(value, np.ndarray | float)
        ):
            raise ArgumentError(
                f"cannot differentiate with respect to `{slot.name}`, which is a "
                f"{type(value).__name__}. Pass numbers and NumPy arrays, or containers and "
                "objects that hold them, or choose another argument with wrt."
            )
        holder: Any = args if isinstance(slot.key, int) else kwargs
        holder[slot.key] = recording.arguments.adopt(slot.name, value, integers=True)
    return recording


def per_slot(slots: Sequence[Slot], found: Sequence[Any]) -> list[Any]:
    """`found` has an item for each different slot; `wrt` may name one twice."""
    different = list(dict.fromkeys(slots))
    return [found[different.index(slot)] for slot in slots]


def owned(level: Level, shadow: Any, like: Any) -> Any:
    """A new number or array of the type of `like`. None is zero."""
    if isinstance(like, np.ndarray):
        if shadow is None:
            return np.zeros(like.shape, like.dtype)
        return level.call(np.array, shadow, like.dtype, order="C")
    return type(like)(0) if shadow is None else level.call(type(like), _scalar(level, shadow))


def _scalar(level: Level, shadow: Any) -> Any:
    return level.call(np.ndarray.__getitem__, shadow, ()) if type(shadow) is np.ndarray else shadow


def arranged(
    recording: Recording, found: Sequence[Any], finish: Callable[[Leaf, Any], Any]
) -> list[Any]:
    """For each argument, its structure around `finish(leaf, item of found)`; None for settings."""
    by_leaf = dict(zip(recording.inputs, found, strict=True))

    def each(leaf: Leaf) -> Any:
        return finish(leaf, by_leaf[leaf]) if leaf in by_leaf and not leaf.is_hidden else None

    return [
        structures.with_leaves(like, map(each, leaves))
        for like, leaves in recording.arguments.layouts
    ]


def gradients(
    level: Level, recording: Recording, found: Sequence[Any], unconnected: str = "zero"
) -> list[Any]:
    """One for each argument, as the caller's own."""
    if unconnected == "error":
        _require_connected(recording, found)
    for path, leaf in _unconnected_leaves(recording, found):
        if leaf.is_read_elsewhere:
            warn_of_other_route(path)
            break

    def finish(leaf: Leaf, g: Any) -> Any:
        if g is None:
            return None if unconnected == "none" else owned(level, None, leaf.value)
        return owned(level, g, leaf.adopted)

    result = arranged(recording, found, finish)
    if unconnected == "none":
        return [
            None if all(g is None for g in structures.leaves(each)) else each for each in result
        ]
    return result


def _require_connected(recording: Recording, found: Sequence[Any]) -> None:
    for path, leaf in _unconnected_leaves(recording, found):
        assert leaf.holder is not None
        raise SrcadError(_unconnected(recording, path, leaf.holder.origins))


def _unconnected_leaves(recording: Recording, found: Sequence[Any]) -> Iterator[tuple[str, Leaf]]:
    pairs = zip(recording.inputs, found, strict=True)
    missed = {leaf for leaf, g in pairs if g is None and not leaf.is_derived}
    arguments = recording.arguments
    for name, (like, leaves) in zip(arguments.names, arguments.layouts, strict=False):
        for path, leaf in zip(structures.paths(like), leaves, strict=True) if missed else ():
            if leaf in missed:
                yield name + path, leaf


def _unconnected(recording: Recording, name: str, origins: int) -> str:
    lines = [f"no differentiable path leads from argument `{name}` to the result"]
    cuts = {(c.what, c.trail[:1]): c for c in recording.sweep.cuts or () if c.origins & origins}
    for cut in list(cuts.values())[:5]:
        where = f" at {place(*cut.trail[0])}" if cut.trail else ""
        lines += [
            f"  the path is cut by {cut.what}{where}",
            *(quote(*cut.trail[0]) if where else ()),
        ]
    if not cuts:
        lines.append("  it is unused, or only in values that the result does not depend on")
    return "\n".join([*lines, 'Pass unconnected="zero" or "none" to allow this.'])


def shadows_for(level: Level, like: Any, given: Any, what: str) -> list[Any]:
    """A caller's tangent or cotangent for each leaf of `like`, checked. None is zero."""
    found: list[Any] = []
    parts = structures.matching_leaves(like, given, what, ArgumentError)
    for leaf, path, part in zip(
        structures.leaves(like), structures.paths(like), parts, strict=True
    ):
        if part is not None and not structures.is_plain(leaf) and contains_floats(leaf):
            raise ArgumentError(
                f"{what}{path} is for a {type(leaf).__name__}, whose numbers srcad cannot follow. "
                "Give None to hold it constant, or use a NumPy array in its place."
            )
        if part is None or not (structures.holds_floats(leaf) or holds_integers(leaf)):
            found.append(None)
            continue
        if not structures.is_plain(part):
            part = level.call(np.asarray, part)
        if not structures.is_plain(part) or np.shape(part) != np.shape(leaf):
            came = f"has shape {np.shape(part)}" if structures.is_plain(part) else "is not numeric"
            raise ArgumentError(f"{what}{path} must have shape {np.shape(leaf)}, but {came}")
        found.append(level.call(np.float64, part) if type(part) is bool else part)
    return found
