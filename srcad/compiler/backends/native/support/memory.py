"""Memory for temporaries and tapes. It needs no GIL, and is aligned to 64 bytes.

Whatever is still held when the call ends, in any way, is released then. Running out, or asking for
a negative size, raises `MemoryError`. Fresh memory is not zeroed.
"""

from srcad.compiler.backends.native.support import heap
from srcad.compiler.backends.native.support.emit import I64, NULL, PTR, Record, Value, coerce
from srcad.compiler.backends.native.support.frame import Frame

EXHAUSTED = "not enough memory for the compiled gradient"


def allocate(frame: Frame, size: Value) -> Value:
    """Room for `size` bytes that aliases nothing else. It takes a few nanoseconds."""
    heap.allocate.declared_in(frame.builder.module).return_value.add_attribute("noalias")
    data = heap.allocate(frame.builder, frame.state.field("heap"), size)
    frame.raise_if(data.eq(NULL), MemoryError, EXHAUSTED)
    return data.value


def free(frame: Frame, data: Value) -> None:
    """Frees what `allocate` returned, in any order. Null is ignored."""
    heap.free(frame.builder, frame.state.field("heap"), data)


def reserve(frame: Frame, block: Value, size: Value) -> None:
    """Grows a block to at least `size` bytes, keeping its contents.

    `block` is the address of three words, zero at first: its data, its capacity and a private one.
    """
    builder = frame.builder
    fields = Record(builder, block, {"data": PTR, "capacity": I64, "spool": PTR})
    with builder.if_then(
        builder.icmp_unsigned("<", fields["capacity"], coerce(size)), likely=False
    ):
        owner, capacity = frame.state.field("heap"), fields["capacity"]
        address = heap.grow(builder, owner, fields["spool"], capacity, size - capacity)
        frame.raise_if(address.eq(NULL), MemoryError, EXHAUSTED)
        spool = Record(builder, address, heap.SPOOL)
        fields["spool"], fields["data"], fields["capacity"] = address, spool["data"], spool["size"]
