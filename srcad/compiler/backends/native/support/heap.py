"""The allocator behind `memory`. A call takes a heap for itself, so no step needs a lock.

A heap holds *blocks*, in four size classes to each power of two, and *spools*, the growable storage
of tapes. When the call ends they all become idle, and the heap waits for the next call.
"""

from llvmlite import ir

from srcad.compiler.backends.native.support.emit import (
    I1,
    I64,
    NULL,
    PTR,
    VOID,
    Builder,
    Record,
    Term,
    Value,
    Variable,
    call,
    count,
    move,
    repeat,
    static,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.routines import Group

_ALIGNMENT = 64
_LARGEST = 1 << 56
# How many bytes each waiting heap may keep. Only concurrent or nested calls use the later ones.
KEPT_BYTES = (256 << 20, *[16 << 20] * 7)
_CLASSES = 256

# The idle blocks of each class follow these fields.
HEAP = {"live": PTR, "bytes": I64, "spools": PTR, "idle_spools": PTR}
# Lies just before a block's data. Live blocks are linked newest first.
BLOCK = {"next": PTR, "previous": PTR, "class": I64, "size": I64, "raw": PTR}
SPOOL = {"next": PTR, "raw": PTR, "data": PTR, "size": I64}

_group = Group("heap", Effort.LEAST)


def _idle_list(heap: Record, size_class: Value) -> Term:
    return heap.address.offset(len(HEAP), I64).offset(size_class, PTR)


def _aligned(raw: Term) -> Term:
    return raw.offset(-raw.cast("ptrtoint", I64) & (_ALIGNMENT - 1))


def _waiting(builder: Builder, index: Value) -> Term:
    slots = static(builder, "waiting", ir.ArrayType(I64, len(KEPT_BYTES))(None))
    return slots.offset(index, I64)


def _exchange(slot: Term, heap: Value) -> Term:
    builder = slot.builder
    word = builder.ptrtoint(heap, I64)
    return Term(builder, builder.atomic_rmw("xchg", slot, word, "acq_rel")).cast("inttoptr", PTR)


def _fail_if(builder: Builder, condition: Term) -> None:
    with builder.if_then(condition, likely=False):
        builder.ret(NULL)


@_group.routine(PTR, PTR)
def _take(builder: Builder, owner: Term) -> Value:
    """Gives `*owner` a heap, and returns it."""
    with count(builder, 0, len(KEPT_BYTES)) as index:
        found = _exchange(_waiting(builder, index), NULL)
        with builder.if_then(found.ne(NULL)):
            owner.store(found)
            builder.ret(found)
    owner.store(call(builder, "calloc", PTR, len(HEAP) + _CLASSES, 8))
    return owner.load(PTR)


def _heap_of(builder: Builder, owner: Term) -> Record:
    with builder.if_then(owner.load(PTR).eq(NULL), likely=False):
        _fail_if(builder, _take(builder, owner).eq(NULL))
    return Record(builder, owner.load(PTR), HEAP)


def _free_list(heap: Record, head: Term, layout: dict[str, Value]) -> None:
    builder = head.builder
    with repeat(builder) as proceed_if:
        item = Record(builder, head.load(PTR), layout)
        proceed_if(item.address.ne(NULL))
        head.store(item["next"])
        heap["bytes"] -= item["size"]
        call(builder, "free", VOID, item["raw"])
        if layout is SPOOL:
            call(builder, "free", VOID, item.address)


@_group.routine(VOID, PTR)
def _trim(builder: Builder, address: Term) -> None:
    """Hands all that is idle back to the system."""
    heap = Record(builder, address, HEAP)
    with count(builder, 0, _CLASSES) as size_class:
        _free_list(heap, _idle_list(heap, size_class), BLOCK)
    _free_list(heap, heap.field("idle_spools"), SPOOL)


def _make_room(builder: Builder, heap: Record, size: Term) -> None:
    with builder.if_then((size > 1 << 16) & (heap["bytes"] + size > KEPT_BYTES[0])):
        _trim(builder, heap.address)


@_group.routine(PTR, PTR, I64)
def allocate(builder: Builder, owner: Term, size: Term) -> Value:
    """Returns aligned room for `size` bytes from the heap `*owner`, or null."""
    _fail_if(builder, (size < 0) | (size > _LARGEST))
    heap = _heap_of(builder, owner)
    last = size.at_least(_ALIGNMENT) - 1
    shift = 61 - Term(builder, builder.ctlz(last.value, I1(1)))
    size_class, rounded = shift * 4 + (last >> shift), ((last >> shift) + 1) << shift
    idle = _idle_list(heap, size_class)
    with builder.if_then(idle.load(PTR).eq(NULL), likely=False):
        _make_room(builder, heap, rounded)
        raw = call(builder, "malloc", PTR, rounded + 2 * _ALIGNMENT)
        _fail_if(builder, raw.eq(NULL))
        fresh = Record(builder, _aligned(raw), BLOCK)
        fresh["next"], fresh["raw"], fresh["class"], fresh["size"] = NULL, raw, size_class, rounded
        heap["bytes"] += rounded
        idle.store(fresh.address)
    block = Record(builder, idle.load(PTR), BLOCK)
    idle.store(block["next"])
    block["next"], block["previous"] = heap["live"], NULL
    with builder.if_then(block["next"].ne(NULL)):
        Record(builder, block["next"], BLOCK)["previous"] = block.address
    heap["live"] = block.address
    return block.address.offset(_ALIGNMENT)


@_group.routine(VOID, PTR, PTR)
def free(builder: Builder, owner: Term, data: Term) -> None:
    with builder.if_then(data.ne(NULL)):
        heap = Record(builder, owner.load(PTR), HEAP)
        block = Record(builder, data.offset(-_ALIGNMENT), BLOCK)
        older, newer = block["next"], block["previous"]
        link = newer.eq(NULL).select(
            heap.field("live"), Record(builder, newer, BLOCK).field("next")
        )
        link.store(older)
        with builder.if_then(older.ne(NULL)):
            Record(builder, older, BLOCK)["previous"] = newer
        idle = _idle_list(heap, block["class"])
        block["next"] = idle.load(PTR)
        idle.store(block.address)


def _transfer(builder: Builder, source: Term, target: Term) -> Term:
    """Moves the first spool of one list to the front of another."""
    spool = Record(builder, source.load(PTR), SPOOL)
    source.store(spool["next"])
    spool["next"] = target.load(PTR)
    target.store(spool.address)
    return spool.address


@_group.routine(PTR, PTR, PTR, I64, I64, cold=True)
def grow(builder: Builder, owner: Term, address: Term, used: Term, extra: Term) -> Value:
    """Returns the spool, or a new one for null, with `extra` bytes free after the first `used`."""
    _fail_if(builder, (extra < 0) | (extra > _LARGEST))
    heap, chosen = _heap_of(builder, owner), Variable(builder, address)
    with builder.if_then(address.eq(NULL)):
        with builder.if_then(heap["idle_spools"].eq(NULL)):
            heap["idle_spools"] = call(builder, "calloc", PTR, len(SPOOL), 8)
            _fail_if(builder, heap["idle_spools"].eq(NULL))
        chosen.set(_transfer(builder, heap.field("idle_spools"), heap.field("spools")))
    spool = Record(builder, chosen.get(), SPOOL)
    with builder.if_then(used + extra > spool["size"]):
        size = (used + extra).at_least(spool["size"] * 2).at_least(256)
        _make_room(builder, heap, size - spool["size"])
        padding = spool["data"].cast("ptrtoint", I64) - spool["raw"].cast("ptrtoint", I64)
        raw = call(builder, "realloc", PTR, spool["raw"], size + _ALIGNMENT)
        _fail_if(builder, raw.eq(NULL))
        with builder.if_then(raw.offset(padding).ne(_aligned(raw))):
            move(builder, _aligned(raw), raw.offset(padding), used)
        heap["bytes"] += size - spool["size"]
        spool["raw"], spool["data"], spool["size"] = raw, _aligned(raw), size
    return spool.address


@_group.routine(VOID, PTR)
def give_back(builder: Builder, owner: Term) -> None:
    """Ends a call's use of the heap `*owner`, which must not be null."""
    heap = Record(builder, owner.load(PTR), HEAP)
    with repeat(builder) as proceed_if:
        proceed_if(heap["live"].ne(NULL))
        free(builder, owner, heap["live"].offset(_ALIGNMENT))
    # This reverses the list, so the next call's tapes get the spools that fitted them this time.
    with repeat(builder) as proceed_if:
        proceed_if(heap["spools"].ne(NULL))
        _transfer(builder, heap.field("spools"), heap.field("idle_spools"))
    # Each heap that this one displaces moves on to the next place.
    homeless = Variable(builder, heap.address)
    with count(builder, 0, len(KEPT_BYTES)) as index:
        limit = index.eq(0).select(*KEPT_BYTES[:2])
        with builder.if_then(Record(builder, homeless.get(), HEAP)["bytes"] > limit):
            _trim(builder, homeless.get())
        homeless.set(_exchange(_waiting(builder, index), homeless.get()))
        with builder.if_then(homeless.get().eq(NULL)):
            builder.ret_void()
    _trim(builder, homeless.get())
    call(builder, "free", VOID, homeless.get())
