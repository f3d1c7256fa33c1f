"""Moves derivatives onto the results of plain calls, for every sweep that is running."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import runtime
from srcad.tape.levels import new_scalar
from srcad.tape.libraries import Unsupported
from srcad.tape.operations.indexing import record_write
from srcad.tape.operations.opaque import record_unknown_write
from srcad.tape.refusals import Refusal, trail
from srcad.tape.steps.basic import Rename, Unknown
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import origins_within

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


def is_active(sweep: Sweep, value: Any) -> bool:
    """Whether a number or an array has a derivative, or lies on memory that has one."""
    for each in sweep.sweeps:
        if each.touches(value) if isinstance(value, np.ndarray) else each.origins_of(value):
            return True
    return False


def any_active(sweep: Sweep, numbers: Iterable[Any]) -> bool:
    """`is_active` for many scalars at once."""
    identities = list(map(id, numbers))
    return not all(each.cells.keys().isdisjoint(identities) for each in sweep.sweeps)


def is_tainted(sweep: Sweep, value: Any) -> bool:
    return any(id(value) in each.tainted for each in sweep.sweeps)


def protect_saved(sweep: Sweep, written: Iterable[Array] = ()) -> None:
    """Before a plain call that may overwrite constants, and these active arrays."""
    for each in sweep.sweeps:
        each.saved.copy_all(each.owns)
    for array in written:
        for each in sweep.sweeps:
            each.saved.copy_before_write(array)


def carry(sweep: Sweep, array: Array, source: Any, index: Any = None) -> None:
    """Gives `array[index]` the derivative of `source`, and leaves its contents as they are."""
    if array.dtype.kind not in "fc":
        return
    for each in sweep.sweeps:
        ref, is_touched = each.ref(source), each.touches(array)
        is_new = index is None and array.base is None and not is_touched
        if ref and is_new and (ref.shape, ref.dtype) == (array.shape, array.dtype):
            each.tape.append(Rename(each.activate_root(array, ref.holder.origins), ref))
        elif ref or is_touched:
            record_write(each, operator.setitem, array, (...,) if index is None else index, ref)


def carried(sweep: Sweep, value: Any, source: Any) -> Any:
    """A plain call's number or array, with the derivative of `source`, which has its size."""
    if isinstance(value, np.ndarray):
        if not is_active(sweep, value):  # otherwise it is a view, and has its derivative
            carry(sweep, np.asarray(value), reshaped(sweep, source, value.shape))
        return value
    if type(value) not in structures.FLOATS:
        return value
    if type(source) is np.ndarray:
        source = sweep.item(source, (0,) * source.ndim)
    if type(source) is not type(value):
        source = sweep.call(type(value), source)
    return sweep.alias(new_scalar(value), source)


def reshaped(sweep: Sweep, value: Any, shape: tuple[int, ...]) -> Any:
    return value if np.shape(value) == shape else sweep.call(np.reshape, value, shape)


def as_zeros(sweep: Sweep, source: Array) -> Array:
    """Exact zeros that have the derivative of `source`."""
    zeros = np.zeros(source.shape, source.dtype)
    carry(sweep, zeros, source)
    return zeros


def summed_at(sweep: Sweep, values: Array, places: Array, count: int) -> Array:
    """`count` sums along the first axis, where `values[k]` is added to the one at `places[k]`."""
    sums = np.zeros((count, *values.shape[1:]), values.dtype)
    sweep.call(runtime.scatter_add, sums, places, values)
    return sums


def agrees(value: Any, again: Any, scale: float = 0.0) -> bool:
    """Whether two ways to compute these numbers differ only by rounding.

    `scale` is the size of the terms, where they may have cancelled.
    """
    value, again = np.asarray(value), np.asarray(again)
    if value.size != again.size:
        return False
    again = again.reshape(value.shape)
    differs = value != again
    if not differs.any():
        return True
    if value.dtype.kind not in "fc" or again.dtype.kind not in "biufc":
        return False
    eps = max(np.finfo(each.dtype).eps for each in (value, again) if each.dtype.kind in "fc")
    with np.errstate(all="ignore"):
        close = np.abs(value - again) <= eps**0.5 * max(scale, largest(value))
    return bool(np.all(close | ~differs | ~(np.isfinite(value) | np.isfinite(again))))


def largest(values: Any) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))


def unknown(sweep: Sweep, value: Any, sources: Any, what: str, cause: str, way_out: str) -> Any:
    """`value`, through which no derivative in what `sources` depend on may pass.

    An array is marked where it lies, and a number is returned anew.
    """
    if not structures.holds_floats(value):
        return value
    value = value if type(value) is np.ndarray else new_scalar(value)
    for each in sweep.sweeps:
        if origins := origins_within(each, (sources,)):
            refusal = Refusal(what, cause, way_out, trail(), origins)
            if type(value) is np.ndarray:
                record_unknown_write(each, value, each.targets(value, origins), refusal)
            else:
                each.tape.append(Unknown((each.activate(value, origins),), refusal))
    return value


def refuse(sweep: Sweep, sources: Any, what: str, cause: str, way_out: str) -> None:
    """Refuses every derivative in what `sources` depend on."""
    for each in sweep.sweeps:
        if origins := origins_within(each, (sources,)):
            each.refuse(what, cause, origins, way_out)


@contextlib.contextmanager
def computing_again() -> Iterator[None]:
    """Around an adapter's own arithmetic. Only the real call decides what warns or raises."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (TypeError, ValueError, LookupError, ArithmeticError, NotImplementedError) as error:
        raise Unsupported(f"its rule does not handle this call ({error})") from None
