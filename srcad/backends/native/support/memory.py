"""Memory for temporaries and tapes. It needs no GIL, and is aligned to 64 bytes.

Whatever is still held when the call ends, in any way, is released then. Running out, or asking for
a negative size, raises `MemoryError`. Fresh memory is not zeroed.
"""

from collections.abc import Sequence

from srcad.backends.native.support import heap
from srcad.backends.native.support.emit import (
    I64,
    NULL,
    PTR,
    Record,
    Term,
    Type,
    Value,
    Variable,
    coerce,
    known,
    stack_slot,
)
from srcad.backends.native.support.frame import Frame

EXHAUSTED = "not enough memory for the compiled gradient"


def byte_size(frame: Frame, shape: Sequence[Value], itemsize: int) -> Value:
    """The size of an array whose lengths are not negative; too much to allocate on overflow."""
    builder, too_much = frame.builder, heap.LARGEST + 1
    size: Value = itemsize
    for length in shape:
        if known(size) is not None and known(length) is not None:
            size = min(known(size) * known(length), too_much)
        else:
            pair = builder.smul_with_overflow(coerce(size), coerce(length))
            overflowed = builder.extract_value(pair, 1)
            size = builder.select(overflowed, I64(too_much), builder.extract_value(pair, 0))
    return coerce(size)


def allocate(frame: Frame, size: Value) -> Value:
    """Room for `size` bytes that aliases nothing else. It takes a few nanoseconds."""
    heap.allocate.declared_in(frame.builder.module).return_value.add_attribute("noalias")
    data = heap.allocate(frame.builder, frame.state.field("heap"), size)
    frame.raise_if(data.eq(NULL), MemoryError, EXHAUSTED)
    return data.value


def free(frame: Frame, data: Value) -> None:
    """Frees what `allocate` returned, in any order. Null is ignored."""
    heap.free(frame.builder, frame.state.field("heap"), data)


def mark(frame: Frame) -> Value:
    return heap.mark(frame.builder, frame.state.field("heap")).value


def release(frame: Frame, since: Value) -> None:
    """Frees all that was allocated after `since = mark(frame)`. Tapes are not affected."""
    heap.release(frame.builder, frame.state.field("heap"), since)


def reserve(frame: Frame, block: Value, size: Value) -> None:
    """Grows a block to at least `size` bytes, keeping its contents.

    `block` is the address of three words, zero at first: its data, its capacity and a private one.
    """
    builder = frame.builder
    fields = Record(builder, block, {"data": PTR, "capacity": I64, "spool": PTR})
    with builder.if_then(
        builder.icmp_unsigned("<", fields["capacity"], coerce(size)), likely=False
    ):
        spool = _grown(frame, fields["spool"], fields["capacity"], size - fields["capacity"])
        fields["spool"], fields["data"] = spool.address, spool["data"]
        fields["capacity"] = spool["size"]


def _grown(frame: Frame, spool: Value, used: Value, extra: Value) -> Record:
    address = heap.grow(frame.builder, frame.state.field("heap"), spool, used, extra)
    frame.raise_if(address.eq(NULL), MemoryError, EXHAUSTED)
    return Record(frame.builder, address, heap.SPOOL)


class Tape:
    """A stack of bytes, contiguous and growable. Growing moves it: keep offsets, not addresses.

    It starts empty where it is made, which must not be inside a loop; `clear` empties it again.
    Its three words live at `address`, through which a subroutine can use it: `Tape(sub, address)`.
    """

    _LAYOUT = {"top": PTR, "end": PTR, "spool": PTR}  # noqa: RUF012

    def __init__(self, frame: Frame, address: Value | None = None) -> None:
        self._frame, builder = frame, frame.builder
        self.address = stack_slot(builder, PTR, 3).value if address is None else address
        self._fields = Record(builder, self.address, self._LAYOUT)
        if address is None:
            for name in self._LAYOUT:
                self._fields[name] = NULL

    def reserve(self, size: Value) -> None:
        """Makes room to push `size` more bytes. Call it once for many pushes."""
        builder, fields = self._frame.builder, self._fields
        room = fields["end"].cast("ptrtoint", I64) - fields["top"].cast("ptrtoint", I64)
        with builder.if_then(builder.icmp_unsigned("<", room, coerce(size)), likely=False):
            used = self.size()
            spool = _grown(self._frame, fields["spool"], used, size)
            fields["spool"], fields["top"] = spool.address, spool["data"].offset(used)
            fields["end"] = spool["data"].offset(spool["size"])

    def push_bytes(self, size: Value) -> Value:
        """Takes `size` reserved bytes, and returns their address."""
        top = self._fields["top"]
        self._fields["top"] = top.offset(size)
        return top.value

    def pop_bytes(self, size: Value) -> Value:
        """Drops `size` bytes, and returns their address, good until the next push or `reserve`."""
        top = self._fields["top"].offset(-Term(self._frame.builder, size))
        self._fields["top"] = top
        return top.value

    def push(self, value: Value) -> None:
        """Pushes a scalar, into 8 reserved bytes."""
        self._frame.builder.store(value, self.push_bytes(8), align=1)

    def pop(self, type: Type) -> Value:
        return self._frame.builder.load(self.pop_bytes(8), typ=type, align=1)

    def base(self) -> Value:
        builder = self._frame.builder
        start, spool = Variable(builder, NULL), self._fields["spool"]
        with builder.if_then(spool.ne(NULL)):
            start.set(Record(builder, spool, heap.SPOOL)["data"])
        return start.get().value

    def size(self) -> Value:
        """How many bytes it holds."""
        start = self._frame.builder.ptrtoint(self.base(), I64)
        return (self._fields["top"].cast("ptrtoint", I64) - start).value

    def clear(self) -> None:
        self._fields["top"] = self.base()
