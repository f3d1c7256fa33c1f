"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc that has an entry.

Each is a call of the matching NumPy function where there is one, and a loop otherwise.
"""

from typing import Any

import numpy as np

from srcad.rules.axes import along, lanes, masked, reduced_axes
from srcad.rules.declare import composite, declared, zero_gradient
from srcad.rules.entry import Effect, Form
from srcad.rules.numpy import (
    arithmetic,  # noqa: F401
    choices,  # noqa: F401
    complex_parts,  # noqa: F401
    elementary,  # noqa: F401
    piecewise_constant,  # noqa: F401
)
from srcad.runtime import scatter_add

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
}
_SCANS: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def _as_dtype(array: Any, dtype: Any) -> Any:
    return np.asarray(array) if dtype is None else np.asarray(array).astype(dtype)


def _fold(ufunc: Any, array: Any, axis: Any, initial: Any, where: Any) -> Any:
    is_reorderable = ufunc.identity is not None or ufunc in (np.fmax, np.fmin)
    if not is_reorderable and len(reduced_axes(array, axis)) > 1:
        raise ValueError("this reduction is not reorderable, so at most one axis may be specified")
    rows = lanes(array, axis)
    first = ufunc.identity if initial is None else initial
    if first is None and where is True and rows.shape[-1] > 0:
        total, start = rows[..., 0].astype(_result_dtype(ufunc, array)), 1
    else:
        if first is None:
            raise ValueError("a reduction with no identity needs an initial value here")
        total, start = np.full(rows.shape[:-1], first, _result_dtype(ufunc, array)), 0
    included = None if where is True else lanes(np.broadcast_to(where, array.shape), axis)
    for i in range(start, rows.shape[-1]):
        chosen = True if included is None else included[..., i]
        total[...] = masked(ufunc(total, rows[..., i]), chosen, total)
    return total[()]


def _result_dtype(ufunc: Any, array: Any) -> Any:
    one = np.ones(1, array.dtype)
    return ufunc(one, one).dtype


def _reduce(ufunc: Any) -> Any:
    function = _REDUCTIONS.get(ufunc)

    def reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        array = _as_dtype(array, dtype)
        if function is None:
            total = _fold(ufunc, array, axis, initial, where)
            return np.expand_dims(total, reduced_axes(array, axis)) if keepdims else total
        if initial is None:
            return function(array, axis, keepdims=keepdims, where=where)
        return function(array, axis, keepdims=keepdims, initial=initial, where=where)

    return reduce


def _accumulate(ufunc: Any) -> Any:
    function = _SCANS.get(ufunc)

    def accumulate(array: Any, axis: Any = 0, dtype: Any = None) -> Any:
        if axis is None and np.ndim(array) > 1:
            raise ValueError("accumulate does not allow multiple axes")
        if function is not None:
            return function(array, axis, dtype)
        array = _as_dtype(array, dtype)
        result = array.astype(_result_dtype(ufunc, array))
        for i in range(1, result.shape[axis]):
            here = along(axis, result.ndim, i)
            result[here] = ufunc(result[along(axis, result.ndim, i - 1)], array[here])
        return result

    return accumulate


def _segment_sums(array: Any, starts: Any, axis: int) -> Any:
    """A segment that does not end after its start is that one entry."""
    stops = np.full(len(starts), array.shape[axis])
    stops[:-1] = starts[1:]
    lengths = np.maximum(stops - starts, 1)
    segments = np.repeat(np.arange(len(starts)), lengths)
    positions = np.arange(len(segments)) + (starts + lengths - np.cumsum(lengths))[segments]
    shape = list(array.shape)
    shape[axis] = len(starts)
    sums = np.zeros(tuple(shape), array.dtype)
    entries = array[along(axis, array.ndim, positions)]
    scatter_add(sums, along(axis, array.ndim, segments), entries)
    return sums


def _reduceat(ufunc: Any) -> Any:
    reduce = ufunc.reduce

    def reduceat(array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
        array, starts = _as_dtype(array, dtype), np.asarray(indices)
        length = array.shape[axis]
        if np.any((starts < 0) | (starts >= length)):
            raise IndexError("index out-of-bounds in reduceat")
        if ufunc is np.add and array.dtype.kind in "fc":
            return _segment_sums(array, starts, axis)
        result = np.take(array, starts, axis).astype(_result_dtype(ufunc, array))
        for i in range(len(starts)):
            stop = starts[i + 1] if i + 1 < len(starts) else length
            if stop > starts[i] + 1:
                segment = array[along(axis, array.ndim, slice(starts[i], stop))]
                result[along(axis, array.ndim, i)] = reduce(segment, axis)
        return result

    return reduceat


def _outer(ufunc: Any) -> Any:
    def outer(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = np.asarray(a), np.asarray(b)
        return ufunc(a[(...,) + (None,) * b.ndim], b, **options)

    return outer


def _apply_in_turn(ufunc: Any, a: Any, indices: Any, b: Any) -> None:
    """Applies `ufunc` once for each time that an entry is named, in order."""
    places = np.reshape(np.arange(a.size), a.shape)[indices]
    flat = a.flatten()
    operands = None if b is None else np.broadcast_to(b, np.shape(places)).flatten()
    places = np.ravel(places)
    for i in range(len(places)):
        k = places[i]
        flat[k] = ufunc(flat[k]) if operands is None else ufunc(flat[k], operands[i])
    a[...] = np.reshape(flat, a.shape)


def _at(ufunc: Any) -> Any:
    def at(a: Any, indices: Any, b: Any = None, /) -> None:
        if ufunc is np.add:
            scatter_add(a, indices, b)
        elif ufunc is np.subtract:
            scatter_add(a, indices, np.negative(b))
        else:
            _apply_in_turn(ufunc, a, indices, b)

    return at


def _declare_methods(ufunc: Any, has_derivative: bool) -> None:
    # Even without a derivative of its own, `at` overwrites entries that have one.
    composite(ufunc.at, effect=Effect.WRITES)(_at(ufunc))
    if ufunc.nin == 1:
        return
    methods = {"outer": _outer, "reduce": _reduce, "accumulate": _accumulate, "reduceat": _reduceat}
    for name, define in methods.items():
        if not has_derivative:
            zero_gradient(getattr(ufunc, name))
        elif name == "outer" or "dd->d" in ufunc.types:
            composite(getattr(ufunc, name))(define(ufunc))


def _is_elementwise_ufunc(function: Any) -> bool:
    if not isinstance(function, np.ufunc) or function.__name__ not in vars(np):
        return False
    return function.nout == 1 and function.signature is None


for _function, _entry in list(declared):
    if _is_elementwise_ufunc(_function):
        _declare_methods(_function, _entry.form is not Form.ZERO)
