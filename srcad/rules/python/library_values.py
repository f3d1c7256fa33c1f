"""Definitions that give only the derivative, while the library itself gives the value.

This is for `composite(..., library_value=True)`: a definition that cannot repeat the library's
rounding, scaling or treatment of NaN. The call then costs both, and machine code has to go back to
Python for the library's part, so a definition that can agree with the library should.
"""

import functools
import pkgutil
from typing import Any

import numpy as np

from srcad.kinds import Array, Scalar, kind_of
from srcad.rules import shapes
from srcad.rules.declare import explicit, zero_gradient
from srcad.rules.entry import Complex, Rule, UnhandledArgument
from srcad.rules.numpy.linalg_parts import refuse_if

_OUT_OF_RANGE = (
    "cannot differentiate at these values: the formula for the derivative overflows or is "
    "undefined, although the result is finite. Scale the arguments, or leave out their NaNs and "
    "infinities."
)


def with_library_value(definition: Rule, name: str) -> Rule:
    """`definition` with the values of the function of that dotted name.

    It returns new numbers and arrays, bare or in a plain tuple, and writes to no argument.
    """

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        defined = definition(*args, **kwargs)
        values = library_result(defined, name, *args, **kwargs)
        if isinstance(defined, tuple):
            return tuple([_valued(defined[k], values[k]) for k in range(len(defined))])
        return _valued(defined, values)

    return call


def _valued(defined: Any, value: Any) -> Any:
    return with_value(defined, value) if np.result_type(defined).kind in "fc" else value


def library_result(like: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The plain call, whose result must have the shapes of `like`, and is given its types."""
    result = pkgutil.resolve_name(name)(*args, **kwargs)
    if isinstance(like, tuple):
        return tuple(_converted(*pair) for pair in zip(result, like, strict=True))
    return _converted(result, like)


def _converted(value: Any, like: Any) -> Any:
    if np.shape(value) != np.shape(like) or np.iscomplexobj(value) != np.iscomplexobj(like):
        raise UnhandledArgument("its rule gives a result of another shape or type for this call")
    return np.array(value, like.dtype) if isinstance(like, np.ndarray) else type(like)(value)


def _kind_of_first(like: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(like, tuple):
        return tuple(map(_kind_of_first, like))
    kind = like if isinstance(like, Scalar | Array) else kind_of(like)
    return Array(kind.dtype, kind.ndim) if isinstance(kind, Array) else kind


zero_gradient(library_result, result=_kind_of_first)


def with_value(defined: Any, value: Any) -> Any:
    """A copy of `value`, with the derivative of `defined`."""
    return value.copy("K") if isinstance(value, np.ndarray) else value


def _unless_lost(d: Any, defined: Any, value: Any) -> Any:
    return refuse_if(d, np.isfinite(value) & ~np.isfinite(defined) & (d != 0), _OUT_OF_RANGE)


def with_value_tangent(tangents: Any, out: Any, defined: Any, value: Any) -> Any:
    return _unless_lost(tangents[0], defined, value)


@explicit(
    with_value,
    jvp=with_value_tangent,
    complex=Complex.HANDLED,
    shape=shapes.same,
    result=_kind_of_first,
    total=True,
)
def with_value_gradient(g: Any, out: Any, defined: Any, value: Any) -> Any:
    return _unless_lost(g, defined, value)
