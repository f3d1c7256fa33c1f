"""The C functions that draw random numbers: NumPy's own, and one that it does not export."""

import ctypes
import functools
import importlib

from srcad.compiler.backends.native.support.emit import (
    F64,
    I64,
    PTR,
    Builder,
    Record,
    Term,
    Value,
    Variable,
    call_pointer,
    intrinsic,
    repeat,
)
from srcad.compiler.backends.native.support.engine import Effort
from srcad.compiler.backends.native.support.libm import from_library
from srcad.compiler.backends.native.support.routines import Group
from srcad.compiler.backends.native.support.symbols import symbol_family

_BIT_GENERATOR = dict.fromkeys(("state", "next_uint64", "next_uint32", "next_double"), PTR)
_STREAM = {"source": PTR, "has_gauss": I64, "gauss": F64}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)


def _address(name: str) -> int:
    return ctypes.cast(_library()[name], ctypes.c_void_p).value or 0


_PREFIX = symbol_family(__name__, "numpy", _address)


def distribution_symbol(name: str) -> str | None:
    """That of a function in `numpy/random/distributions.h`; None if this build hides it."""
    return _PREFIX + name if hasattr(_library(), name) else None


@Group("legacy", Effort.SOME).routine(F64, PTR)
def legacy_normal(builder: Builder, address: Term) -> Value:
    """`RandomState.standard_normal`, whose stream NumPy has frozen: Marsaglia's polar method."""
    stream = Record(builder, address, _STREAM)
    with builder.if_then(stream["has_gauss"].ne(0)):
        spare = stream["gauss"]
        stream["has_gauss"], stream["gauss"] = 0, 0.0
        builder.ret(spare)
    source = Record(builder, stream["source"], _BIT_GENERATOR)
    x, y, square = (Variable(builder, 0.0, F64) for _ in range(3))
    with repeat(builder) as proceed_if:
        proceed_if((square.get() >= 1.0) | square.get().eq(0.0))
        for side in x, y:
            side.set(call_pointer(builder, source["next_double"], F64, source["state"]) * 2.0 - 1.0)
        square.set(x.get() * x.get() + y.get() * y.get())
    scale = intrinsic(builder, "sqrt", from_library("log", square.get()) * -2.0 / square.get())
    stream["has_gauss"], stream["gauss"] = 1, scale * x.get()
    return scale * y.get()
