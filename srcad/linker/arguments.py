"""The differentiated arguments, as the function is given them.

Each number and array gets an identity of its own, so each container around one is a copy. What
the function does to a copy is afterwards done to the caller's container.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.linker import memory, structures
from srcad.linker.activity import Sharing
from srcad.linker.memory import Buffer, Cell, Ref, View
from srcad.linker.reach import LEAVES, reachable
from srcad.linker.refusals import Refusal
from srcad.linker.sweep import Sweep


@dataclass(eq=False)
class Leaf:
    """One leaf of an argument. `holder` is None for a setting."""

    value: Any
    adopted: Any
    holder: Cell | Buffer | None = None
    is_integer: bool = False
    # Once the function has written to its memory: the same place under each other identity.
    twins: tuple[Ref, ...] = ()


@dataclass(eq=False)
class _Copy:
    original: Any
    copy: Any
    state: list[Any]  # of the copy, on entry
    original_state: list[Any]
    origins: int


class Arguments:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.names: list[str] = []
        # For each argument, its structure on entry and its leaves.
        self.layouts: list[tuple[Any, list[Leaf]]] = []
        self.leaves: list[Leaf] = []
        self.integers = 0  # the origins of arguments that hold integers taken as floats
        self._copies: list[_Copy] = []
        self._originals: dict[int, Any] = {}

    def next_origin(self, name: str) -> int:
        self.names.append(name)
        return 1 << len(self.names)

    def adopt(self, name: str, value: Any, integers: bool) -> Any:
        """What to pass for `value`. With `integers`, those in it are taken as floats."""
        start = len(self.leaves)
        adopted = self._adopt(value, self.next_origin(name), integers, 0)
        self.layouts.append((structures.map_leaves(lambda _: None, value), self.leaves[start:]))
        return adopted

    def _adopt(self, value: Any, origins: int, integers: bool, depth: int) -> Any:
        items = structures.children(value)
        if items is None:
            leaf = self._leaf(value, origins, integers)
            self.leaves.append(leaf)
            self._originals[id(leaf.adopted)] = value
            return leaf.adopted
        structures.check_depth(depth)
        # The integers in a dict, a dataclass or a namedtuple are settings.
        integers = integers and type(value) in (list, tuple)
        new = {key: self._adopt(item, origins, integers, depth + 1) for key, item in items.items()}
        if all(new[key] is item for key, item in items.items()):
            return value
        copy = structures.rebuilt(value, new)
        self._originals[id(copy)] = value
        self._copies.append(_Copy(value, copy, _state(copy), _state(value), origins))
        return copy

    def _leaf(self, value: Any, origins: int, integers: bool) -> Leaf:
        sweep, number = self.sweep, value
        is_integer = integers and is_integral(value)
        if is_integer:
            self.integers |= origins
            number = (
                value.astype(float) if isinstance(value, np.ndarray | np.generic) else float(value)
            )
        elif type(value) is np.memmap:
            number = np.asarray(value)
        if not structures.holds_floats(number):
            if (
                isinstance(value, np.ndarray | float | complex)
                and np.asarray(value).dtype.kind in "fc"
            ):
                raise SrcadError(
                    f"cannot differentiate with respect to `{self.names[-1]}`: it holds a "
                    f"{type(value).__name__}, for which operations may mean other things. "
                    "Pass a plain array or float."
                )
            return Leaf(value, value)
        adopted, holder = sweep.adopt(number, origins, private=False)
        if isinstance(holder, Buffer) and adopted.base is not None:
            sweep.sharing_of(adopted).arguments.append(holder)
        return Leaf(value, adopted, holder, is_integer)

    def finish(self, roots: Iterable[Any]) -> None:
        """After the call. `roots` are the function and its arguments as it was given them."""
        self._find_twins()
        changed = [each for each in self._copies if not _is_same(_state(each.copy), each.state)]
        stale = [
            each
            for each in self._copies
            if not _is_same(_state(each.original), each.original_state)
        ]
        if changed:
            seen = {id(item) for item in reachable(roots) if type(item) not in LEAVES}
            originals = [id(each.original) for each in self._copies]
            stale += [
                c for c in changed if id(c.original) in seen or originals.count(id(c.original)) > 1
            ]
        for each in changed:
            self._write_back(each)
        for leaf in self.leaves:
            if (
                leaf.is_integer
                and type(leaf.value) is np.ndarray
                and not np.array_equal(leaf.value, leaf.adopted)
            ):
                leaf.value[...] = leaf.adopted
        for each in stale[:1]:
            what = type(each.copy).__name__
            cause = f"the function changes a {what} in it that it also reaches under another name"
            refusal = Refusal("this argument", cause, "Pass a copy of it.", (), each.origins)
            self.sweep.failures.append(refusal)

    def _write_back(self, each: _Copy) -> None:
        original, copy = each.original, each.copy
        if isinstance(original, list):
            original[:] = map(self.original, copy)
        elif isinstance(original, dict):
            original.clear()
            original.update({key: self.original(item) for key, item in copy.items()})
        elif not isinstance(original, tuple):
            fields = structures.children(copy) or {}
            structures.refilled(original, {name: self.original(v) for name, v in fields.items()})
        if hasattr(copy, "__dict__") and vars(copy) is not vars(original):
            vars(original).clear()
            vars(original).update({name: self.original(v) for name, v in vars(copy).items()})

    def original(self, value: Any) -> Any:
        """The caller's own object, if `value` stood for one."""
        return self._originals.get(id(value), value)

    def _find_twins(self) -> None:
        sharings = self.sweep.sharings
        arrays = {leaf.holder: leaf for leaf in self.leaves if isinstance(leaf.holder, Buffer)}
        for sharing in [each for each in list(sharings.values()) if each.written]:
            for buffer in sharing.arguments:
                arrays[buffer].twins = self._twins(sharing, arrays[buffer].adopted, buffer)

    def _twins(self, sharing: Sharing, array: Any, own: Buffer) -> tuple[Ref, ...]:
        group = [other for other in sharing.arguments if memory.shares_memory(other.root(), array)]
        if sharing.written.isdisjoint(group):
            return ()
        if direct := self.sweep.buffers.get(id(sharing.owner())):
            group.append(direct)
        return tuple(View(other, array, array) for other in group if other is not own)


def is_integral(value: Any) -> bool:
    return (
        value.dtype.kind in "iu"
        if type(value) is np.ndarray
        else type(value) in structures.INTEGERS
    )


def holds_integers(value: Any, depth: int = 0) -> bool:
    """Whether this is an integer, an integer array, or a list or tuple with one in it."""
    if type(value) in (list, tuple) and depth < structures.MAX_DEPTH:
        return any(holds_integers(item, depth + 1) for item in value)
    return is_integral(value)


def _state(container: Any) -> list[Any]:
    """The objects that a container holds, and their names."""
    items = structures.children(container) or {}
    names = () if isinstance(container, list | tuple) else items
    attributes = getattr(container, "__dict__", {})
    return [*names, *items.values(), *attributes, *attributes.values()]


def _is_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))
