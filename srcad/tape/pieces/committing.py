"""Carries out, on the tape, the changes that a finished kernel has worked out."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.compiler.recipes import Built, Parts
from srcad.compiler.specialize.outside import Access
from srcad.dispatch.pieces import Entered
from srcad.tape.operations import indexing, unseen_stores
from srcad.tape.pieces import lists

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def keeps_identities(entered: Entered, outputs: Sequence[Any]) -> bool:
    """False if a result is a view of memory that has another name, which a copy would not be."""
    piece = entered.piece
    if not piece.arrays and not piece.columns:
        return True
    parts = Parts(outputs, (), ())
    tags = [
        [tag.make(parts) for _, tag in piece.arrays],
        *(t.make(parts) for _, t in piece.columns),
    ]
    every = np.concatenate(tags).astype(int)
    viewed = every[every % 2 == 1] // 2
    if not viewed.size:
        return True
    counts = collections.Counter((every // 2).tolist())
    return all(memory > 0 and counts[memory] == 1 for memory in viewed.tolist())


def commit(
    sweep: Sweep,
    entered: Entered,
    outputs: Sequence[Any],
    handles: Sequence[Any],
) -> Any:
    """Returns the piece's result."""
    piece, given = entered.piece, entered.given
    outputs = list(outputs)
    contents = outputs[len(outputs) - len(piece.written) :]
    for position, new in zip(piece.written, contents, strict=True):
        indexing.write(sweep, operator.setitem, entered.inputs[position], ..., new)
    parts = Parts(outputs, given, handles, sweep.call, functools.partial(lists.items_of, sweep))
    for position, is_integer in piece.integers:
        if is_integer.make(parts):
            number = outputs[position]
            outputs[position] = number.real.astype(int) if np.ndim(number) else int(number.real)
    _share_arrays(entered, outputs, parts)
    result = piece.result.make(parts)
    made = [
        (change, change.value.make(parts))
        for change in piece.changes
        if change.condition.make(parts)
    ]
    for (access, position, name, _, _), value in made:
        owner = given[position]
        if access is Access.ATTRIBUTE:
            sweep.set_attr(owner, name, value)
        elif access is Access.GLOBAL:
            owner[name] = value
        elif access is Access.CELL:
            owner.cell_contents = value
        elif access is Access.APPEND:
            owner.extend(value)
        elif access is Access.UPDATE:
            for key, item in value:
                owner[key] = item
        else:
            _refill(owner, value)
    for recipe, value in parts.made.items():
        if type(recipe) is Built and recipe.keys is not None and not isinstance(value, dict):
            unseen_stores.watch(sweep, value)
    return result


def _share_arrays(entered: Entered, outputs: list[Any], parts: Parts) -> None:
    """Makes one object of the results that the plain call would have had as one."""
    first: dict[int, Any] = {}

    def shared(tag: int, array: Any) -> Any:
        return entered.given[-tag // 2 - 1] if tag < 0 else first.setdefault(tag, array)

    for position, tag in entered.piece.arrays:
        outputs[position] = shared(int(tag.make(parts)), outputs[position])
    for column, tags in entered.piece.columns:
        rows = column.make(parts)
        rows[:] = map(shared, tags.make(parts).tolist(), rows)


def _refill(container: Any, new: Any) -> None:
    if isinstance(container, list):
        container[:] = new
        return
    if isinstance(container, collections.deque):
        container.clear()
        container.extend(new)
        return
    # A loop on the tape may be running over the dict, so its keys stay where they can.
    if list(container) != list(new)[: len(container)]:
        container.clear()
    for key, item in new.items():
        container[key] = item
