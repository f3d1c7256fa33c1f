"""Callables with no derivative: comparisons, rounding, searches, and questions about kinds."""

import cmath
import math
import operator
from typing import Any

import numpy as np

from srcad.rules import layouts, shapes
from srcad.rules.declare import declare, zero_gradient
from srcad.rules.entry import Effect, Form


def _named(owner: Any, names: str) -> list[Any]:
    """Those of the names that this version of the library has, without repeats."""
    found = [getattr(owner, name) for name in names.split() if hasattr(owner, name)]
    return list(dict.fromkeys(found))


_spellings: tuple[Any, ...]
for _spellings in (
    (np.less, operator.lt),
    (np.less_equal, operator.le),
    (np.greater, operator.gt),
    (np.greater_equal, operator.ge),
    (np.equal, operator.eq),
    (np.not_equal, operator.ne),
    (np.bitwise_and, operator.and_),
    (np.bitwise_or, operator.or_),
    (np.bitwise_xor, operator.xor),
    (np.invert, operator.invert, operator.inv),
):
    declare(*_spellings, form=Form.ZERO, shape=shapes.broadcast, total=True)

# Python's forms of these raise for a zero divisor or a negative shift.
for _spellings in (
    (np.floor_divide, operator.floordiv),
    (np.left_shift, operator.lshift),
    (np.right_shift, operator.rshift),
):
    declare(*_spellings, form=Form.ZERO, shape=shapes.broadcast)

zero_gradient(
    *_named(np, "floor ceil trunc rint fix spacing signbit isnan isinf isfinite isposinf isneginf"),
    *_named(np, "logical_and logical_or logical_xor logical_not gcd lcm bitwise_count"),
    *_named(np, "isreal iscomplex"),
    shape=shapes.broadcast,
    total=True,
)
declare(np.round, np.around, form=Form.ZERO, shape=shapes.same, total=True)
zero_gradient(np.ndarray.round, shape=shapes.same, total=True)


def complex_sign(z: Any) -> Any:
    length = np.abs(z)
    return z / (length + (length == 0))


# Only the sign of a real number is piecewise constant; `definition` serves a complex one.
zero_gradient(np.sign, definition=complex_sign, shape=shapes.same, total=True)

for _name in ("any", "all", "argmax", "argmin"):
    declare(
        getattr(np, _name),
        getattr(np.ndarray, _name),
        form=Form.ZERO,
        shape=shapes.reduced,
        total=_name in ("any", "all"),
    )
zero_gradient(np.nanargmax, np.nanargmin, np.count_nonzero, shape=shapes.reduced)
for _name in ("argsort", "argpartition", "nonzero", "searchsorted"):
    declare(getattr(np, _name), getattr(np.ndarray, _name), form=Form.ZERO)
zero_gradient(
    *_named(np, "argwhere flatnonzero lexsort digitize isin"),
    *_named(np, "isclose allclose array_equal array_equiv"),
    *_named(np, "shares_memory may_share_memory min_scalar_type packbits unpackbits"),
)

zero_gradient(
    *_named(math, "floor ceil trunc ulp isnan isinf isfinite isclose"),
    *_named(math, "factorial comb perm gcd lcm isqrt"),
    *_named(cmath, "isnan isinf isfinite isclose"),
    int,
    round,
    operator.index,
)
zero_gradient(bool, operator.not_, operator.truth)
zero_gradient(*_named(np, "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 intp longlong"))

zero_gradient(
    *_named(np, "ndim isscalar iterable iscomplexobj isrealobj"),
    *_named(np, "result_type promote_types can_cast common_type issubdtype isdtype"),
    *_named(np, "dtype finfo iinfo"),
    *_named(np.ndarray, "ndim dtype itemsize"),
    inspects=True,
    total=True,
)
zero_gradient(np.shape, np.size, *_named(np.ndarray, "shape size nbytes strides"), total=True)
zero_gradient(np.ndarray.__len__)
# They tell how an array lies in memory, which its kind does not.
zero_gradient(np.ndarray.flags, np.isfortran, result=layouts.unknown)
zero_gradient(np.ndarray.device, inspects=True, total=True)
zero_gradient(
    *_named(np, "array2string array_repr array_str"),
    *_named(np, "format_float_positional format_float_scientific"),
)

# They read or change NumPy's error state, so they happen in order.
zero_gradient(np.errstate, np.seterr, np.geterr, effect=Effect.OBSERVABLE)
