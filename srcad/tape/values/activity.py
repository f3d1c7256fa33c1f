"""Which objects hold a derivative in one sweep.

Several identities may lie on the same memory: each differentiated argument has its own, and so
has the result of `stop_gradient`. A read goes to one of them, and a write goes to all.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.tape.levels import Level
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail
from srcad.tape.values import buffers
from srcad.tape.values.buffers import Array, Buffer, BufferView, Cell, Ref, Region, root_of
from srcad.tape.values.holders import Holders, native_package
from srcad.tape.values.structures import FLOATS

DTYPES = {kind: np.dtype(kind) for kind in FLOATS}

# The origin of what is read from an argument's memory under another name. It counts only if the
# function turns out to write to that memory. The arguments themselves have the higher bits.
ALIASED = 1


@dataclass(eq=False)
class Sharing:
    """The identities on the memory of one owner."""

    owner: weakref.ref[Array]
    members: list[Buffer] = field(default_factory=list)
    arguments: list[Buffer] = field(default_factory=list)
    written: set[Buffer] = field(default_factory=set)


class Activity(Level):
    def __init__(self, outer: Level) -> None:
        self.outer = outer
        self.key = object()
        self.cells: dict[int, Cell] = {}
        self.aliases: list[Any] = []  # keeps alive the scalars that share another's cell
        self.buffers: dict[int, Buffer] = {}
        self.sharings: dict[int, Sharing] = {}
        self.holders = Holders()
        # Objects made from active values by code that no sweep could follow.
        self.tainted: dict[int, tuple[Any, Refusal]] = {}
        # By class and name: attributes that hold floats without their derivative, and why.
        self.withheld: dict[tuple[type, str], list[tuple[Any, Refusal]]] = {}
        # For objects that may change unseen: each, and the last known values of some attributes.
        self.last_seen: dict[int, tuple[Any, dict[str, Any]]] = {}
        # The hashes of active values, with their origins. A cache may be keyed by one.
        self.digests: dict[int, int] = {}
        # For caches: the state that each test may read, and the sides from which keys were tested.
        self.states: dict[Any, dict[Any, Any] | None] = {}
        self.sides_tested: set[tuple[int, str, int]] = set()
        # A function that is followed even if it can reach nothing active.
        self.watched: Any = self.key
        # For `operations/higher_order.py`.
        self.has_met_kink = self.is_revising = False
        self.magnitudes: dict[int, tuple[Any, Any, Any]] = {}
        self.bytes_made = 0
        self.failures: list[Refusal] = []

    def close(self) -> None:
        """From now on nothing is active, so code that outlives the sweep runs as if plain."""
        for buffer in list(self.buffers.values()):
            buffer.root = None
        for table in (self.cells, self.buffers, self.sharings, self.tainted, self.withheld):
            table.clear()
        self.last_seen.clear()
        self.holders = Holders()
        self.states.clear()
        self.magnitudes.clear()
        self.aliases.clear()

    # Reading

    def ref(self, value: Any) -> Ref | None:
        """Where the derivative of a plain number or array is; None if it has none."""
        if type(value) is not np.ndarray:
            return self.cells.get(id(value))
        if value.dtype.kind not in "fc":
            return None
        root = value if value.base is None else root_of(value, self.key)
        buffer = self.buffers.get(id(root)) or self._aliased(root, value)
        return None if buffer is None else self._region(buffer, value, root)

    def _aliased(self, root: Array, array: Array) -> Buffer | None:
        sharing = self.sharings.get(id(root))
        if sharing is not None and _overlapping(sharing.arguments, array):
            return self._activate_memory(root, root, array, ALIASED)
        if self.holders.filled:
            self._require_one_owner(root)
        return None

    def _require_one_owner(self, root: Array) -> None:
        """Two arrays that are made over the same foreign memory have no root in common."""
        is_possible = root.base is not None or self.holders.foreign
        if is_possible and (origins := self._origins_in(self.holders.twins_of(root_of(root)))):
            cause = "active values were written to its memory through an unrelated array"
            self.refuse("this array", cause, origins, "Use one array, or views of it, for both.")

    def _origins_in(self, owners: list[Array]) -> int:
        origins = 0
        for owner in owners:
            origins |= self.buffers[id(owner)].origins
        return origins & ~ALIASED

    def is_holder(self, item: Any) -> bool:
        """Whether this object is written in C, and holds memory that has got active values.

        If so it is marked, so that whatever comes out of it is unknown.
        """
        if not self.holders.filled or not native_package(type(item)):
            return False
        if origins := self._origins_in(self.holders.filled_in(item)):
            what = f"this {type(item).__name__}"
            cause = "it is compiled code that holds an array to which active values were written"
            way_out = (
                "Wrap the write and the read in one function, and register a rule for it with "
                "srcad.register_gradient."
            )
            self.tainted[id(item)] = item, Refusal(what, cause, way_out, (), origins)
        return bool(origins)

    def _region(self, buffer: Buffer, array: Array, root: Array) -> Region:
        if array is root and array.shape == buffer.shape:
            return buffer
        if array.dtype != buffer.dtype and (
            buffers.part_of(array.dtype) != buffers.part_of(buffer.dtype)
        ):
            cause = f"it reads or writes {buffer.dtype} memory as {array.dtype}"
            self.refuse("a view with another dtype", cause, buffer.origins, "Use .astype instead.")
            return Buffer(np.empty(array.shape, array.dtype), 0)
        return BufferView(buffer, array, root)

    def origins_of(self, value: Any) -> int:
        """The arguments that this object itself depends on, as bits; 0 if it is not active."""
        if issubclass(type(value), np.ndarray) and value.dtype.kind in "fcV":
            root = root_of(value, self.key)
            buffer = self.buffers.get(id(root)) or self._aliased(root, value)
            if buffer is not None:
                return buffer.origins
        if id(value) in self.cells:
            return self.cells[id(value)].origins
        if id(value) in self.tainted or self.is_holder(value):
            return self.tainted[id(value)][1].origins
        return 0

    def touches(self, array: Array) -> bool:
        """Whether a write to this array could change a derivative."""
        if array.base is not None:
            if id(root_of(array, self.key)) in self.buffers:
                return True
            owner = root_of(array)
        else:
            owner = array
        if id(owner) in self.buffers:
            return True
        if self.holders.filled:
            self._require_one_owner(owner)
        sharing = self.sharings.get(id(owner))
        return sharing is not None and bool(_overlapping(sharing.members, array))

    def owns(self, array: Array) -> bool:
        """Whether the whole memory of this array is active, under every name that it has."""
        return id(root_of(array)) in self.buffers

    # Making values active

    def share_cell(self, new: Any, old: Any) -> None:
        cell = self.cells.get(id(old))
        if cell is not None:
            self.cells[id(new)] = cell
            self.aliases.append(new)

    def activate(self, value: Any, origins: int) -> Cell | Buffer:
        """Marks a scalar or a root array, which nothing else refers to yet."""
        if type(value) in DTYPES:
            cell = self.cells[id(value)] = Cell(value, DTYPES[type(value)], origins)
            return cell
        return self.activate_root(value, origins)

    def activate_root(self, root: Array, origins: int) -> Buffer:
        buffer = self.buffers[id(root)] = Buffer(root, origins)
        self.bytes_made += buffer.size
        buffer.root = weakref.ref(root, functools.partial(self.buffers.pop, id(root)))
        return buffer

    def adopt(self, value: Any, origins: int, private: bool = True) -> tuple[Any, Cell | Buffer]:
        """An equal value with a new identity, which is active.

        An array that is not `private` may be known under other names too.
        """
        if type(value) is not np.ndarray:
            value = self.outer.fresh(value)
        elif value.base is not None and buffers.overlaps_itself(value):
            value, writeable = self.outer.copy(value), value.flags.writeable
            value.flags.writeable = writeable
        elif not private or value.base is not None:
            root = buffers.rerooted(value, (self.key,))
            return root, self._activate_memory(root, root_of(value), root, origins)
        return value, self.activate(value, origins)

    def _activate_memory(self, root: Array, owner: Array, part: Array, origins: int) -> Buffer:
        """Activates a root of any dtype, of which `part` holds floats."""
        buffer = self.activate_root(root, origins)
        buffer.frame(root, owner)
        if root.dtype.kind not in "fc":
            buffer.dtype, buffer.shape, buffer.strides = part.dtype, (0,), (0,)
        if root is not owner:
            sharing = self.sharing_of(owner)
            if len(sharing.members).bit_count() == 1:
                sharing.members = [m for m in sharing.members if m.root() is not None]
            sharing.members.append(buffer)
        return buffer

    def sharing_of(self, array: Array) -> Sharing:
        owner = root_of(array)
        sharing = self.sharings.get(id(owner))
        if sharing is None or sharing.owner() is not owner:
            forget = functools.partial(self.sharings.pop, id(owner))
            sharing = self.sharings[id(owner)] = Sharing(weakref.ref(owner, forget))
        return sharing

    # Writing

    def targets(self, array: Array, origins: int) -> list[Region]:
        """Every region that a write to `array` changes. `origins` is 0 for a constant."""
        if array.dtype.kind not in "fc":
            return self._bitwise_targets(array)
        root, owner = root_of(array, self.key), root_of(array)
        roots = {id(root): root, id(owner): owner}
        sharing = self.sharings.get(id(owner))
        is_argument = False
        if sharing is not None:
            for member in _overlapping(sharing.members, array, root):
                if (each := member.root()) is not None:
                    roots[id(each)] = each
                if member in sharing.arguments:
                    sharing.written.add(member)
                    is_argument = True
        regions = []
        for identity, each in roots.items():
            buffer = self.buffers.get(identity)
            had = buffer.origins if buffer else 0
            if buffer is None:
                if is_argument and each is owner:
                    buffer = self._activate_memory(each, owner, array, ALIASED)
                elif origins:
                    buffer = self._activate_memory(each, owner, array, origins)
            if buffer is not None:
                if each is owner and origins & ~ALIASED and not had & ~ALIASED:
                    self.holders.note_filled(owner)
                buffer.origins |= origins
                regions.append(self._region(buffer, array, each))
        return regions

    def own_target(self, array: Array, origins: int) -> Region:
        """The region of `array` under its own identity alone, which becomes active."""
        root = root_of(array, self.key)
        buffer = self.buffers.get(id(root)) or self._activate_memory(root, root_of(array), array, 0)
        buffer.origins |= origins
        return self._region(buffer, array, root)

    def _bitwise_targets(self, array: Array) -> list[Region]:
        root = root_of(array, self.key)
        buffer = self.buffers.get(id(root))
        if buffer is not None and root.dtype.kind in "fc":
            cause = f"it writes to {buffer.dtype} memory as {array.dtype}"
            self.refuse("a view with another dtype", cause, buffer.origins, "Write to a copy.")
        return []

    def refuse(self, what: str, cause: str, origins: int, way_out: str = REGISTER_OR_STOP) -> None:
        """Refuses the whole derivative, once the user's function has returned."""
        self.failures.append(Refusal(what, cause, way_out, trail(), origins))


def _overlapping(among: Sequence[Buffer], array: Array, own: Array | None = None) -> list[Buffer]:
    """Those that share memory with `array`, which is known to be part of the root `own`."""
    found = []
    for buffer in among:
        root = buffer.root()
        if root is not None and (root is own or buffers.shares_memory(root, array)):
            found.append(buffer)
    return found
