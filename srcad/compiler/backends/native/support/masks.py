"""Finds the true entries of a mask, 64 at a time."""

from llvmlite import ir

from srcad.compiler.backends.native.support.emit import (
    I1,
    I8,
    I64,
    PTR,
    Builder,
    Term,
    Value,
    Variable,
    count,
    repeat,
    spread,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.routines import Group

_WORD = 64


@Group("masks", Effort.SOME).routine(I64, PTR, I64, PTR)
def true_positions(builder: Builder, mask: Term, length: Term, out: Term) -> Value:
    """Returns how many there are. `out` has room for one more."""
    found, whole = Variable(builder, 0), length & -_WORD
    with count(builder, 0, whole, _WORD) as start:
        flags = mask.offset(start).load(ir.VectorType(I8, _WORD), 1).ne(0)
        bits = Variable(builder, flags.cast("bitcast", I64))
        with builder.if_then(bits.get().eq(-1)):
            positions = spread(start, _WORD) + ir.VectorType(I64, _WORD)([*range(_WORD)])
            out.offset(found.get(), I64).store(positions, 8)
            found.set(found.get() + _WORD)
            bits.set(0)
        with repeat(builder) as proceed_if:
            proceed_if(bits.get().ne(0))
            out.offset(found.get(), I64).store(start + builder.cttz(bits.get().value, I1(1)))
            found.set(found.get() + 1)
            bits.set(bits.get() & (bits.get() - 1))
    with count(builder, whole, length) as position:
        out.offset(found.get(), I64).store(position)
        found.set(found.get() + mask.offset(position).load(I8).ne(0).cast("zext", I64))
    return found.get()
