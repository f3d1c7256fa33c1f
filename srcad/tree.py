"""Functions over the floats in a structure, for optimisers. They work in differentiated code too.

A structure is whatever `grad` takes: containers, dataclasses and objects, nested in any way. Its
float leaves are its floats and its NumPy arrays of them. Everything else in it is a setting.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from srcad.api.options import ArgumentError
from srcad.structures import contains_floats
from srcad.tape import levels
from srcad.tape.values import structures
from srcad.tape.values.structures import Branch, Link

__all__ = ["leaves", "map", "ravel"]

T = TypeVar("T")


def leaves(tree: Any) -> list[Any]:
    """The float leaves, in the order in which the structure holds them."""
    return [leaf for leaf in structures.leaves(tree) if _is_float(leaf)]


def map(fn: Callable[..., Any], tree: T, *others: Any) -> T:
    """A new structure like `tree`, with `fn(leaf, *matching leaves of others)` for each float leaf.

    Settings are kept as `tree` has them. So is an object's attribute for which one of `others` has
    nothing, such as an input that a layer kept after the gradient's structure was taken.
    """
    columns = [_counterparts(tree, other) for other in others]
    mapped = []
    for k, leaf in enumerate(leaves(tree)):
        found = [column[k] for column in columns]
        mapped.append(fn(leaf, *[each[0] for each in found]) if all(found) else leaf)
    return _with_leaves(tree, mapped)  # type: ignore[no-any-return]


def ravel(tree: T) -> tuple[NDArray[Any], Callable[[Any], T]]:
    """All the floats as one vector, and a function that makes a structure like `tree` from one.

    The new structure has the shapes and dtypes of `tree`, and shares no memory with the vector.
    """
    parts = leaves(tree)
    # The caller's own objects may gain attributes later.
    like = _with_leaves(tree, parts)
    size = sum([np.size(part) for part in parts])

    def unravel(vector: Any) -> T:
        vector = np.asarray(vector)
        if vector.ndim != 1 or len(vector) != size:
            raise ArgumentError(f"unravel takes a vector of length {size}, not {vector.shape}")
        pieces, start = [], 0
        for part in parts:
            stop = start + math.prod(np.shape(part))
            pieces.append(_shaped_like(vector[start:stop], part))
            start = stop
        return _with_leaves(like, pieces)  # type: ignore[no-any-return]

    return np.concatenate([np.ravel(part) for part in parts]) if parts else np.zeros(0), unravel


def _shaped_like(entries: Any, like: Any) -> Any:
    if np.iscomplexobj(entries) and not np.iscomplexobj(like):
        entries = np.real(entries)
    if isinstance(like, np.ndarray):
        return entries.reshape(like.shape).astype(like.dtype)
    return type(like)(entries[0])


def _is_float(leaf: Any) -> bool:
    if structures.holds_floats(leaf) or (type(leaf) is np.memmap and leaf.dtype.kind in "fc"):
        return True
    if not structures.is_plain(leaf) and contains_floats(leaf):
        raise ArgumentError(
            f"srcad.tree cannot follow the numbers of a {type(leaf).__name__}. Hold them as a "
            "NumPy array, or keep them out of the structure."
        )
    return False


def _with_leaves(tree: Any, new: list[Any]) -> Any:
    remaining = iter(new)
    return structures.map_leaves(lambda leaf: next(remaining) if _is_float(leaf) else leaf, tree)


def _counterparts(tree: Any, other: Any) -> list[tuple[Any, ...]]:
    """For each float leaf of `tree`, a tuple of its match in `other`; empty if it is to be kept."""
    return list(_matches(structures.parse(tree), other, "", False))


def _matches(tree: Any, other: Any, path: str, in_object: bool) -> Iterator[tuple[Any, ...]]:
    if type(tree) is Link:
        return
    if type(tree) is not Branch:
        if _is_float(tree):
            is_resized = type(other) is np.ndarray and _differ_in_lengths(tree, other)
            yield (
                () if in_object and (other is None or is_resized) and _is_zero(other) else (other,)
            )
        return
    node, parts = tree.node, tree.parts
    is_object = not isinstance(node, structures.CONTAINERS)
    given = structures.children(other)
    if is_object and isinstance(other, type(node)):
        given = dict.fromkeys(parts) | structures.stored(other) | (given or {})
    elif given is None or given.keys() != parts.keys():
        if other is not None and not (in_object and _is_zero(other)):
            came = type(other).__name__ + ("" if given is None else f" with entries {list(given)}")
            raise ArgumentError(
                f"the structures differ: `tree{path}` is a {type(node).__name__} with entries "
                f"{list(parts)}, but its match is a {came}"
            )
        given = dict.fromkeys(parts)
    for key, part in parts.items():
        step = structures.step_to(node, key)
        yield from _matches(part, given[key], path + step, in_object or is_object)


def _differ_in_lengths(a: Any, b: NDArray[Any]) -> bool:
    return np.ndim(a) == b.ndim and np.shape(a) != b.shape


def _is_zero(value: Any) -> bool:
    """What a call overwrites, such as a batch that a layer keeps, has a gradient of zeros."""
    return not any(np.any(leaf) for leaf in leaves(value))


# These only move objects about, so no sweep needs to follow them. The compiler has its own forms.
for _function in (leaves, _with_leaves, _counterparts):
    levels.at_level[_function] = lambda level, /, *args, _plain=_function, **kwargs: _plain(
        *args, **kwargs
    )
