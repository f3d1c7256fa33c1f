"""Loads and stores of many lanes at once."""

from srcad.compiler.backends.native.codegen.arithmetic import LANE
from srcad.compiler.backends.native.codegen.places import BYTE, Unit, stored_dtype
from srcad.compiler.backends.native.codegen.shortcuts import Shortcuts
from srcad.compiler.backends.native.codegen.text import (
    Operand,
    literal,
    literals,
    type_name,
    type_suffix,
)
from srcad.compiler.backends.native.loops.costs import BEYOND_CACHE, CACHE_LINE
from srcad.compiler.backends.native.loops.indices import ADDRESS, FLAG, is_static, largest_size
from srcad.compiler.backends.native.loops.nodes import Buffer, Subscripts

# In bytes.
_AHEAD = 4096


class Vectors(Shortcuts):
    """`step` is the distance between the entries of neighbouring lanes, or None if it varies."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # Masks that keep only their first lanes, with how many, if they are best stored in pieces.
        self.prefixes: dict[Operand, Operand] = {}

    def both(self, first: Operand | None, second: Operand | None) -> Operand | None:
        if first is None or second is None:
            return first or second
        return self.apply("bitwise_and", first, second)

    def load_lanes(
        self, buffer: Buffer, index: Subscripts, step: int | None, mask: Operand | None
    ) -> Operand:
        """Where the mask is false, the result is 0."""
        if self.lanes == 1 or (step == 0 and (mask is None or mask.lanes == 1)):
            return self._load_one(buffer, self.address(buffer, index, True), mask)
        if step == 1 or step == -1:
            address, mask = self._run(buffer, index, step, mask)
            self._prefetch(buffer, address, step, False)
            return self._in_order(self._load_run(buffer, address, mask), step)
        if step == 2 and mask is None:
            return self._every_other(buffer, self.address(buffer, index, True))
        if mask is not None:
            addresses = self.spread(self.address(buffer, index), self.lanes)
            return self._masked_load("gather", buffer, addresses, mask)
        result = Operand("poison", buffer.dtype, self.lanes)
        for lane, address in enumerate(self._addresses(buffer, index, step)):
            instruction = f"insertelement {result}, {self.load(buffer, address)}, i32 {lane}"
            result = self.define(buffer.dtype, self.lanes, instruction)
        return result

    def _prefetch(self, buffer: Buffer, address: Operand, step: int, writes: bool) -> None:
        """The processor does this too, but not far enough ahead to keep its memory busy."""
        size = buffer.dtype.itemsize
        is_known = is_static(buffer.shape)
        if not (largest_size(buffer.shape) * size >= BEYOND_CACHE and (is_known or buffer.saved)):
            return
        for offset in range(0, self.lanes * size, CACHE_LINE):
            ahead = self.moved(address, literal(step * _AHEAD + offset), BYTE)
            options = (literal(n, LANE) for n in (writes, 3, 1))  # data, into the nearest cache
            self.emit(self.intrinsic("prefetch.p0", "void", ahead, *options))

    def _every_other(self, buffer: Buffer, first: Operand) -> Operand:
        """From two runs that overlap by one entry, so that nothing past the last is read."""
        lanes = self.lanes
        second = self.moved(first, literal(lanes - 1), buffer.dtype)
        low, high = (self.load(buffer, address, lanes) for address in (first, second))
        picks = literals([2 * k + (2 * k >= lanes) for k in range(lanes)], LANE)
        return self.define(buffer.dtype, lanes, f"shufflevector {low}, {high}, {picks}")

    def store_lanes(
        self,
        buffer: Buffer,
        index: Subscripts,
        step: int | None,
        value: Operand,
        combine: str | None,
        mask: Operand | None,
    ) -> None:
        value = self.spread(value, self.lanes)
        if mask in self.prefixes and (step == 1 or step == -1):
            self._store_some(buffer, index, step, value, combine, self.prefixes[mask])
            return
        if self.lanes > 1 and (step == 1 or step == -1):
            address, mask = self._run(buffer, index, step, mask)
            self._prefetch(buffer, address, step, True)
            self._store_run(buffer, address, self._in_order(value, step), combine, mask)
            return
        # One lane after another, since two may name the same entry.
        for lane, address in enumerate(self._addresses(buffer, index, step)):
            if mask is not None:
                address = self._or_dummy(address, self.lane(mask, lane))
            self.store(buffer, address, self.lane(value, lane), combine)

    def _addresses(self, buffer: Buffer, index: Subscripts, step: int | None) -> list[Operand]:
        lanes = range(self.lanes)
        if step is not None:
            first = self.address(buffer, index, True)
            return [self.moved(first, literal(lane * step), buffer.dtype) for lane in lanes]
        base, distances = self.base(buffer), self.distance(buffer, index)
        return [
            self.moved(self.lane(base, lane), self.lane(distances, lane), buffer.dtype)
            for lane in lanes
        ]

    def _or_dummy(self, address: Operand, wanted: Operand) -> Operand:
        return self.select(wanted, address, Operand(self.slot("i64", zeroed=True), ADDRESS))

    def _load_one(self, buffer: Buffer, address: Operand, mask: Operand | None) -> Operand:
        return self.load(buffer, address if mask is None else self._or_dummy(address, mask))

    def _in_order(self, vector: Operand, step: int) -> Operand:
        return vector if step == 1 else self.shuffle(vector, list(range(self.lanes))[::-1])

    def _run(
        self, buffer: Buffer, index: Subscripts, step: int, mask: Operand | None
    ) -> tuple[Operand, Operand | None]:
        """The lowest address of adjacent entries, and the mask in their order."""
        address = self.address(buffer, index, True)
        if step == -1:
            address = self.moved(address, literal(1 - self.lanes), buffer.dtype)
        return address, mask and self._in_order(self.spread(mask, self.lanes), step)

    def _load_run(self, buffer: Buffer, address: Operand, mask: Operand | None) -> Operand:
        if mask is None:
            return self.load(buffer, address, self.lanes)
        return self._masked_load("load", buffer, address, mask)

    def _masked_load(self, how: str, buffer: Buffer, address: Operand, mask: Operand) -> Operand:
        dtype, lanes = stored_dtype(buffer.dtype), self.lanes
        pointers = "p0" if address.lanes == 1 else f"v{lanes}p0"
        name = f"masked.{how}.{type_suffix(dtype, lanes)}.{pointers}"
        rest = literal(dtype.itemsize, LANE), self.spread(mask, lanes), literal(0, dtype, lanes)
        call = self.intrinsic(name, type_name(dtype, lanes), address, *rest)
        return self.unpacked(self.define(dtype, lanes, call), buffer.dtype)

    def _store_run(
        self,
        buffer: Buffer,
        address: Operand,
        value: Operand,
        combine: str | None,
        mask: Operand | None,
    ) -> None:
        if mask is None:
            self.store(buffer, address, value, combine)
            return
        if count := _known_prefix(mask):
            self._store_first(buffer, address, value, combine, count)
            return
        if combine is not None:
            value = self.combined(buffer, combine, self._load_run(buffer, address, mask), value)
        value = self.packed(value)
        name = f"masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
        alignment = literal(value.dtype.itemsize, LANE)
        self.emit(self.intrinsic(name, "void", value, address, alignment, mask))

    def _store_first(
        self, buffer: Buffer, address: Operand, value: Operand, combine: str | None, count: int
    ) -> None:
        """In pieces, since some processors take dozens of cycles over a masked store."""
        done = 0
        while done < count:
            size = 1 << (count - done).bit_length() - 1
            piece = self.shuffle(value, list(range(done, done + size)))
            self.store(buffer, self.moved(address, literal(done), buffer.dtype), piece, combine)
            done += size

    def _store_some(
        self,
        buffer: Buffer,
        index: Subscripts,
        step: int,
        value: Operand,
        combine: str | None,
        count: Operand,
    ) -> None:
        """The same for a count that is known only at run time: a piece for each of its bits."""
        address, size = self.address(buffer, index, True), value.lanes
        count = self.apply("maximum", self.apply("minimum", count, literal(size)), literal(0))
        while size:
            taken = self.apply("bitwise_and", count, literal(size))
            is_taken = self.apply("not_equal", taken, literal(0))
            with self.when(is_taken):
                lowest = self.moved(address, literal(0 if step == 1 else 1 - size), buffer.dtype)
                self.store(buffer, lowest, self.shuffle(value, [*range(size)][::step]), combine)
            if 1 < size < value.lanes:
                low, high = (self.shuffle(value, [*range(k, k + size)]) for k in (0, size))
                value = self.select(is_taken, high, low)
            address = self.moved(address, self.scaled(taken, step), buffer.dtype)
            size //= 2


def _known_prefix(mask: Operand) -> int:
    """How many lanes a constant mask keeps, if they are the first ones; else 0."""
    count = mask.text.count("true")
    return count if mask == literals([k < count for k in range(mask.lanes)], FLAG) else 0
