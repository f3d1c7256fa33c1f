"""The differentiated arguments, as the function is given them.

Each number and array gets an identity of its own, so each container or object around one is a
copy. What the function does to a copy is also done to the caller's: at once if it sets an
attribute, and otherwise afterwards.
"""

from __future__ import annotations

import collections
import operator
from dataclasses import is_dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from srcad.datatypes import dataclass
from srcad.errors import SrcadError
from srcad.libraries import is_library
from srcad.rules import user
from srcad.structures import contains_floats, store
from srcad.tape import derived
from srcad.tape.operations import blocking, unseen_stores
from srcad.tape.refusals import Refusal
from srcad.tape.steps.basic import Rename, Unknown, Write
from srcad.tape.sweep import Sweep
from srcad.tape.values import buffers, structures
from srcad.tape.values.activity import Sharing
from srcad.tape.values.buffers import Buffer, BufferView, Cell, Ref, root_of
from srcad.tape.values.reach import LEAVES, reachable
from srcad.tape.values.structures import Branch, Link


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
    # Whether it is derived and no declared field, so that its entry in a gradient is None.
    is_hidden: bool = False
    # Whether the function also read its memory, but not through the argument.
    is_read_elsewhere: bool = False


class _State(NamedTuple):
    items: list[Any]
    attributes: dict[str, Any]


@dataclass(eq=False)
class _Copy:
    original: Any
    copy: Any
    state: _State  # of the copy, when it last agreed with the original
    original_state: _State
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
        self._adopted: list[Any] = []
        # By the id of a caller's object: its copies, and the attributes that the function set.
        self._copies_of: dict[int, list[_Copy]] = {}
        self._assigned: dict[int, set[str]] = {}

    def next_origin(self, name: str) -> int:
        self.names.append(name)
        return 1 << len(self.names)

    def adopt(self, name: str, value: Any, integers: bool) -> Any:
        """What to pass for `value`. With `integers`, those in it are taken as floats."""
        start, copies, origins = len(self.leaves), len(self._copies), self.next_origin(name)
        adopted = self._adopt(structures.parse(value), name, origins, integers, {})
        layout = derived.layout_of(value)
        made = self._copies[copies:]
        if any(is_dataclass(each.copy) for each in made):
            self._derive_within(adopted, origins, set())
        for each in made:
            if not isinstance(each.copy, structures.CONTAINERS):
                self._watch(each)
        self.layouts.append((layout, self.leaves[start:]))
        self._adopted.append(adopted)
        return adopted

    def _adopt(
        self, tree: Any, path: str, origins: int, integers: bool, made: dict[Branch, Any]
    ) -> Any:
        if type(tree) is Link:
            return made[tree.target]
        if type(tree) is not Branch:
            leaf = self._leaf(tree, path, origins, integers)
            self.leaves.append(leaf)
            self._originals[id(leaf.adopted)] = tree
            return leaf.adopted
        value = tree.node
        # The integers in a dict, an object or a namedtuple are settings.
        integers = integers and type(value) in (list, tuple)
        if not isinstance(value, tuple):
            made[tree] = structures.shallow_copy(value)
        new = {
            key: self._adopt(part, path + structures.step_to(value, key), origins, integers, made)
            for key, part in tree.parts.items()
        }
        if all(new[key] is (p.node if type(p) is Branch else p) for key, p in tree.parts.items()):
            return value
        is_tuple = isinstance(value, tuple)
        copy = structures.rebuilt(value, new) if is_tuple else structures.refilled(made[tree], new)
        self._originals[id(copy)] = value
        self._copies.append(_Copy(value, copy, _state(copy), _state(value), origins))
        return copy

    def _watch(self, each: _Copy) -> None:
        """Keeps an object and its copies alike, so that the function may use any of them."""
        each.state = _state(each.copy)
        unseen_stores.watch(self.sweep, each.copy, distrust_cached=not is_dataclass(each.copy))
        if user.has_own_rule(each.original):  # compiled code would not know the copy for it
            self.sweep.compiles = False
        self._copies_of.setdefault(id(each.original), []).append(each)
        for owner in (each.copy, each.original):
            unseen_stores.listen(self.sweep, owner, each.original, self._on_store)

    def _on_store(self, original: Any, name: str, value: Any) -> None:
        store(original, name, value)
        self._assigned.setdefault(id(original), set()).add(name)
        for each in self._copies_of[id(original)]:
            store(each.copy, name, value)
            each.state.attributes[name] = each.original_state.attributes[name] = value

    def _derive_within(self, node: Any, origins: int, seen: set[int]) -> None:
        """Each dataclass comes after those that it is given, and before those that it makes."""
        if id(node) not in self._originals or id(node) in seen:
            return
        seen.add(id(node))
        items = structures.parts_of(node) or {}
        given = derived.given_fields(node) if is_dataclass(node) else items
        for item in given.values():
            self._derive_within(item, origins, seen)
        if given is not items:
            sources = derived.sources(self.sweep, node)
            for name, source in sources.items():
                self._derive(node, name, source, origins, is_part=name in items)
            for name, value in structures.stored(node).items():
                if name not in given and (name in sources or name in items):
                    self._derive_within(value, origins, seen)

    def _derive(self, owner: Any, name: str, source: Any, origins: int, is_part: bool) -> None:
        """Gives an attribute the derivative of `source`, or a refusal in its place."""
        value, original = structures.stored(owner)[name], self.original(owner)
        if type(value) is MethodType and value.__self__ is original:
            method = MethodType(value.__func__, owner)
            self._originals[id(method)] = value
            self._methods.append(method)
            object.__setattr__(owner, name, method)
            return
        leads_back = derived.leads_to(value, original) or derived.leads_to(value, owner)
        if isinstance(source, Refusal) and (leads_back or not derived.is_numeric(value)):
            self.sweep.withheld.setdefault((type(owner), name), []).append((value, source))
            return
        if not is_part:
            start = len(self.leaves)
            value = self._adopt(structures.parse(value), name, origins, False, {})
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
            leaf.is_derived, leaf.is_hidden = True, name not in owner.__dataclass_fields__
            leaf.holder.origins |= ref.holder.origins if ref else 0

    def _leaf(self, value: Any, path: str, origins: int, integers: bool) -> Leaf:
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
            # `vjp` has no `wrt`, so a constant frame or sparse matrix is one of its arguments.
            is_data = path == self.names[-1] and is_library(type(value).__module__)
            if not is_data and contains_floats(value):
                blocking.refuse_reads(sweep, value, path, origins)
            return Leaf(value, value)
        adopted, holder = sweep.adopt(number, origins, private=False)
        if isinstance(holder, Buffer) and adopted.base is not None:
            sweep.sharing_of(adopted).arguments.append(holder)
        return Leaf(value, adopted, holder, is_integer)

    def finish(self, roots: tuple[Any, ...]) -> None:
        """After the call. `roots` are the function and its arguments as it was given them."""
        self._find_twins()
        self._find_other_routes(roots)
        changed = [each for each in self._copies if not _is_same(_state(each.copy), each.state)]
        stale = [
            each
            for each in self._copies
            if not _is_same(_state(each.original), each.original_state)
        ]
        if changed:
            seen = {id(item) for item in reachable(roots) if type(item) not in LEAVES}
            counts = collections.Counter(id(each.original) for each in self._copies)
            stale += [c for c in changed if id(c.original) in seen or counts[id(c.original)] > 1]
        for each in changed:
            self._write_back(each)
        for key, names in self._assigned.items():
            original = self._copies_of[key][0].original
            for name, value in structures.stored(original).items():
                if name in names:
                    store(original, name, self.original(value))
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
        if isinstance(original, list | collections.deque):
            original.clear()
            original.extend(map(self.original, copy))
        elif isinstance(original, dict):
            original.clear()
            original.update({key: self.original(item) for key, item in copy.items()})
        elif not isinstance(original, tuple):
            for name, value in structures.stored(copy).items():
                store(original, name, self.original(value))
        if type(copy).__dictoffset__ and vars(original) is not original:
            vars(original).clear()
            vars(original).update({name: self.original(v) for name, v in vars(copy).items()})

    def original(self, value: Any) -> Any:
        """The caller's own object, if `value` stood for one."""
        return self._originals.get(id(value), value)

    def _find_other_routes(self, roots: tuple[Any, ...]) -> None:
        """An array that is passed twice, as in `k(x, x)`, written or replaced is exempt."""
        read = [
            leaf
            for leaf in self.leaves
            if isinstance(leaf.holder, Buffer) and id(root_of(leaf.adopted)) in self.sweep.buffers
            if not (leaf.is_integer or leaf.twins) and root_of(leaf.adopted) is not leaf.adopted
        ]
        if read:
            _, args, kwargs = roots
            given = {id(root_of(x)) for x in (*args, *kwargs.values()) if self._is_constant(x)}
            held = {id(leaf) for each in self._adopted for leaf in structures.leaves(each)}
            for leaf in read:
                is_given = id(root_of(leaf.adopted)) in given
                leaf.is_read_elsewhere = id(leaf.adopted) in held and not is_given

    def _is_constant(self, value: Any) -> bool:
        return type(value) is np.ndarray and id(value) not in self._originals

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


def _state(container: Any) -> _State:
    """The objects that a container holds, and their names."""
    items = structures.children(container) if isinstance(container, structures.CONTAINERS) else {}
    names = items if isinstance(container, dict) else ()
    return _State([*(names or ()), *(items or {}).values()], structures.stored(container))


def _is_same(now: _State, before: _State) -> bool:
    return (
        len(now.items) == len(before.items)
        and all(map(operator.is_, now.items, before.items))
        and now.attributes.keys() == before.attributes.keys()
        and all(value is before.attributes[name] for name, value in now.attributes.items())
    )
