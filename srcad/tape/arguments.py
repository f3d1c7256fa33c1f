"""The differentiated arguments, as the function is given them.

Each number and array gets an identity of its own, so each container around one is a copy. What
the function does to a copy is afterwards done to the caller's container.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, is_dataclass
from types import MethodType
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.tape import derived
from srcad.tape.operations import unseen_stores
from srcad.tape.refusals import Refusal
from srcad.tape.steps.basic import Rename, Unknown, Write
from srcad.tape.sweep import Sweep
from srcad.tape.values import buffers, structures
from srcad.tape.values.activity import Sharing
from srcad.tape.values.buffers import Buffer, BufferView, Cell, Ref
from srcad.tape.values.reach import LEAVES, reachable


@dataclass(eq=False)
class Leaf:
    """One leaf of an argument. `holder` is None for a setting."""

    value: Any
    adopted: Any
    holder: Cell | Buffer | None = None
    is_integer: bool = False
    # Once the function has written to its memory: the same place under each other identity.
    twins: tuple[Ref, ...] = ()
    # Whether its dataclass computed it from other leaves, which then get its derivative.
    is_derived: bool = False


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
        self._attributes: list[Leaf] = []  # those of derived attributes that are no fields
        self._methods: list[MethodType] = []  # bound to copies; kept, as their ids are keys
        self._copies: list[_Copy] = []
        self._originals: dict[int, Any] = {}

    def next_origin(self, name: str) -> int:
        self.names.append(name)
        return 1 << len(self.names)

    def adopt(self, name: str, value: Any, integers: bool) -> Any:
        """What to pass for `value`. With `integers`, those in it are taken as floats."""
        start, copies, origins = len(self.leaves), len(self._copies), self.next_origin(name)
        adopted = self._adopt(value, origins, integers, 0)
        layout = structures.map_leaves(lambda _: None, value)
        if any(is_dataclass(each.copy) for each in self._copies[copies:]):
            derived.forget(layout)
            self._derive_within(adopted, origins)
            for each in self._copies[copies:]:
                each.state = _state(each.copy)
                unseen_stores.watch(self.sweep, each.copy)
        self.layouts.append((layout, self.leaves[start:]))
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

    def _derive_within(self, node: Any, origins: int, depth: int = 0) -> None:
        """Each dataclass comes after those that it is given, and before those that it makes."""
        if id(node) not in self._originals:
            return
        structures.check_depth(depth)
        items = structures.children(node) or {}
        given = derived.given_fields(node) if is_dataclass(node) else items
        for item in given.values():
            self._derive_within(item, origins, depth + 1)
        if given is not items:
            sources = derived.sources(self.sweep, node)
            for name, source in sources.items():
                self._derive(node, name, source, origins, is_field=name in items)
            for name, value in structures.stored(node).items():
                if name not in given and (name in sources or name in items):
                    self._derive_within(value, origins, depth + 1)

    def _derive(self, owner: Any, name: str, source: Any, origins: int, is_field: bool) -> None:
        """Gives an attribute the derivative of `source`, or a refusal in its place."""
        value, original = structures.stored(owner)[name], self.original(owner)
        if type(value) is MethodType and value.__self__ is original:
            method = MethodType(value.__func__, owner)
            self._originals[id(method)] = value
            self._methods.append(method)
            object.__setattr__(owner, name, method)
            return
        if isinstance(source, Refusal) and (
            not derived.is_numeric(value) or derived.leads_to(value, original)
        ):
            self.sweep.withheld.setdefault((type(owner), name), []).append((value, source))
            return
        if not is_field:
            start = len(self.leaves)
            value = self._adopt(value, origins, False, 0)
            object.__setattr__(owner, name, value)
            self._attributes += self.leaves[start:]
            del self.leaves[start:]
        known = {id(leaf.adopted): leaf for leaf in (*self.leaves, *self._attributes)}
        parts = list(structures.leaves(value))
        twins = [source] * len(parts) if isinstance(source, Refusal) else structures.leaves(source)
        for part, twin in zip(parts, twins, strict=True):
            leaf = known[id(part)]
            if leaf.holder is None:
                continue
            ref = None if isinstance(twin, Refusal) else self.sweep.ref(twin)
            if isinstance(twin, Refusal):
                self.sweep.tape.append(Unknown((leaf.holder,), twin))
            elif ref is None:
                continue
            elif isinstance(leaf.holder, Cell):
                self.sweep.tape.append(Rename(leaf.holder, ref))
            else:
                self.sweep.tape.append(Write(operator.setitem, [leaf.holder], (...,), ref))
            leaf.is_derived = True
            leaf.holder.origins |= ref.holder.origins if ref else 0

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
            fields = structures.stored(copy)
            structures.refilled(original, {name: self.original(v) for name, v in fields.items()})
        if hasattr(copy, "__dict__") and vars(copy) is not vars(original):
            vars(original).clear()
            vars(original).update({name: self.original(v) for name, v in vars(copy).items()})

    def original(self, value: Any) -> Any:
        """The caller's own object, if `value` stood for one."""
        return self._originals.get(id(value), value)

    def _find_twins(self) -> None:
        sharings = self.sweep.sharings
        leaves = (*self.leaves, *self._attributes)
        arrays = {leaf.holder: leaf for leaf in leaves if isinstance(leaf.holder, Buffer)}
        for sharing in [each for each in list(sharings.values()) if each.written]:
            for buffer in sharing.arguments:
                arrays[buffer].twins = self._twins(sharing, arrays[buffer].adopted, buffer)

    def _twins(self, sharing: Sharing, array: Any, own: Buffer) -> tuple[Ref, ...]:
        group = [other for other in sharing.arguments if buffers.shares_memory(other.root(), array)]
        if sharing.written.isdisjoint(group):
            return ()
        if direct := self.sweep.buffers.get(id(sharing.owner())):
            group.append(direct)
        return tuple(BufferView(other, array, array) for other in group if other is not own)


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
    attributes = structures.stored(container)
    return [*names, *items.values(), *attributes, *attributes.values()]


def _is_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True))
