"""The array operation that does one call's work in every lane."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Call, Operand, Value, as_value, operand_kind, values_in
from srcad.compiler.specialize import arrays
from srcad.kinds import Array, is_integer
from srcad.markers import stop_gradient
from srcad.rules import shapes
from srcad.rules.entry import Entry, Form

_ALL = slice(None)
# It goes by its name, since its family of rules is read only on demand.
SOLVE_SYMMETRIC = "srcad.rules.numpy.linalg_factors.solve_symmetric"


class Operands:
    """`wide` has, for each of a call's operands that varies, the array of all `count` lanes."""

    def __init__(self, builder: Builder, wide: dict[Value, Value], count: Operand) -> None:
        self.builder, self.wide, self.count = builder, wide, count

    def vary(self, operand: Operand) -> bool:
        return any(value in self.wide for value in values_in(operand))

    def __getitem__(self, operand: Operand) -> Value:
        return self.wide[as_value(operand)]

    def spread(self, operand: Operand) -> Value:
        """With the axis, whether or not it differs from one lane to the next."""
        if self.vary(operand):
            return self[operand]
        shape = self.count, *self.builder.shape(operand)
        return self.builder.compute(np.broadcast_to, operand, shape)

    def aligned(self, operand: Operand, ndim: int) -> Operand:
        """Ready to be broadcast against a wide value that had `ndim` axes."""
        if not self.vary(operand):
            return operand
        missing = ndim - ndim_of(operand)
        wide = self[operand]
        return self.builder.read(wide, (_ALL, *[None] * missing)) if missing else wide

    def in_lane(self, value: Value, lane: Operand) -> Operand:
        """The value in one lane, with the kind that it had."""
        found = self.builder.as_kind(self.builder.read(self.wide[value], lane), value)
        return self.builder.copy(found) if getattr(value.kind, "contiguous", False) else found


# A rule takes the call's own arguments, and returns None for a form that it does not handle.
Rule = Callable[..., Operand]
_RULES: dict[Any, Rule] = {}


def _rule(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def wide_results(operands: Operands, call: Call) -> list[Value] | None:
    """The call's results in every lane; None if no one operation gives them."""
    entry = call.entry
    if entry.user or not call.results or operands.vary(call.kwargs):
        return None
    found: Operand
    if call.function is stop_gradient:
        wide = operands[call.args[0]]
        found = operands.builder.machine.emit(stop_gradient, (wide,), wide.kind, entry=entry)
    elif rule := _RULES.get(entry.function) or _RULES.get(entry.name):
        try:
            found = rule(operands, entry.function, *call.args, **call.kwargs)
        except TypeError as error:  # a keyword that the rule does not take
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            found = None
    elif entry.shape is shapes.reduced or _is_among(entry, _ALONG_AN_AXIS):
        found = _along_axis(operands, call)
    else:
        found = _elementwise(operands, call)
    return None if found is None else values_in([*found] if isinstance(found, tuple) else found)


def ndim_of(operand: Operand) -> int:
    return arrays.numeric_kind(operand).ndim


def is_elementwise(call: Call) -> bool:
    """Whether each entry of the result comes from the same entry of the broadcast operands."""
    entry = call.entry
    if entry.user or call.unpack or len(call.results) != 1:
        return False
    is_step = entry.form is Form.ZERO and entry.shape is shapes.broadcast
    is_ufunc = isinstance(entry.function, np.ufunc) and entry.function.signature is None
    return entry.form is Form.ELEMENTWISE or is_step or is_ufunc or entry.function is np.where


# Here and below, names spare a first call the import of `srcad.nn` and `numpy.fft`.
_TAKE_ARRAYS = {
    *(np.where, rt.chain, np.sinc),
    *(f"srcad.nn.{name}" for name in ("relu", "sigmoid", "softplus", "rsqrt")),
}


def _is_among(entry: Entry, functions: set[Any]) -> bool:
    return entry.function in functions or entry.name in functions


def _elementwise(operands: Operands, call: Call) -> Operand:
    function = call.entry.function
    takes_arrays = isinstance(function, np.ufunc) or _is_among(call.entry, _TAKE_ARRAYS)
    if call.kwargs or not is_elementwise(call) or not all(map(operand_kind, call.args)):
        return None
    if not (takes_arrays or any(map(ndim_of, call.args))):
        return None
    args = [operands.aligned(arg, ndim_of(call.results[0])) for arg in call.args]
    is_operator = getattr(call.function, "__module__", None) == "_operator"
    return operands.builder.apply(call.function if is_operator else function, *args)


def _shifted(axis: Any) -> Any:
    return tuple(map(_shifted, axis)) if isinstance(axis, tuple | list) else axis + (axis >= 0)


# With `axis=None` these work on all the axes, and the others on the flattened array.
_OVER_ALL_AXES = (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std, np.any, np.all)
_ALONG_AN_AXIS = {
    *(np.cumsum, np.cumprod, np.sort, np.roll, np.take, np.repeat, np.linalg.norm),
    *("srcad.nn.softmax", "srcad.nn.log_softmax"),
    *(f"numpy.fft.{name}" for name in ("fft", "ifft", "rfft", "irfft")),
}


def _along_axis(operands: Operands, call: Call) -> Operand:
    (x, *rest), named, entry = call.args, dict(call.kwargs), call.entry
    position, default = 0, None
    if entry.signature and "axis" in entry.signature.parameters:
        position = list(entry.signature.parameters).index("axis") - 1
        default = entry.signature.parameters["axis"].default
    axis = rest[position] if position < len(rest) else named.get("axis", default)
    if operands.vary(rest) or values_in((axis, named)):
        return None
    if axis is None and ndim_of(x) == 1:
        axis = 0
    elif axis is None:
        is_matrix_norm = entry.function is np.linalg.norm and ndim_of(x) == 2
        if not (is_matrix_norm or entry.function in _OVER_ALL_AXES):
            return None
        axis = tuple(range(ndim_of(x)))
    elif not ndim_of(x):
        return None
    if position < len(rest):
        rest[position] = _shifted(axis)
    else:
        named["axis"] = _shifted(axis)
    return operands.builder.apply(entry.function, operands[x], *rest, **named)


@_rule(rt.snapshot, np.copy)
def _copy(operands: Operands, function: Any, x: Value) -> Operand:
    return operands.builder.copy(operands[x])


@_rule(rt.cast)
def _cast(operands: Operands, function: Any, x: Value, dtype: Any) -> Operand:
    converted = operands.builder.in_dtype(operands[x], np.dtype(dtype))
    return operands.builder.copy(converted) if converted is operands[x] else converted


@_rule(float, bool, np.float64, np.float32)
def _number(operands: Operands, function: Any, x: Value) -> Operand:
    return None if ndim_of(x) else _cast(operands, function, x, function)


@_rule(np.array)
def _array(operands: Operands, function: Any, items: Operand, dtype: Any = None) -> Operand:
    def gathered(item: Operand) -> Value:
        if not isinstance(item, list | tuple):
            return operands.spread(item)
        return operands.builder.compute(np.stack, tuple(map(gathered, item)), 1)

    found = gathered(items)
    builder = operands.builder
    return builder.copy(found if dtype is None else builder.in_dtype(found, np.dtype(dtype)))


@_rule(np.stack, np.concatenate)
def _join(operands: Operands, function: Any, items: Operand, axis: Any = 0) -> Operand:
    if type(axis) is not int or not isinstance(items, list | tuple):
        return None
    if not all(map(operand_kind, items)):
        return None
    return operands.builder.apply(function, tuple(map(operands.spread, items)), _shifted(axis))


@_rule(np.expand_dims, np.squeeze, np.swapaxes)
def _on_axes(operands: Operands, function: Any, x: Value, *axes: Any, axis: Any = None) -> Operand:
    axes = axes or (axis,)
    if values_in(axes) or None in axes:
        return None
    return operands.builder.apply(function, operands[x], *_shifted(axes))


@_rule(np.transpose)
def _transpose(operands: Operands, function: Any, x: Value, axes: Any = None) -> Operand:
    axes = range(ndim_of(x))[::-1] if axes is None else axes
    if values_in(axes):
        return None
    return operands.builder.apply(np.transpose, operands[x], (0, *_shifted(tuple(axes))))


@_rule(np.diagonal, np.trace)
def _diagonal(
    operands: Operands, function: Any, x: Value, offset: Any = 0, axis1: Any = 0, axis2: Any = 1
) -> Operand:
    if values_in((axis1, axis2)) or operands.vary(offset):
        return None
    return operands.builder.apply(function, operands[x], offset, *_shifted((axis1, axis2)))


@_rule(np.pad)
def _pad(operands: Operands, function: Any, x: Value, pad_width: Any) -> Operand:
    if values_in(pad_width):
        return None
    pairs = np.broadcast_to(pad_width, (ndim_of(x), 2)).tolist()
    return operands.builder.apply(np.pad, operands[x], ((0, 0), *map(tuple, pairs)))


@_rule(np.real, np.imag, np.conjugate, np.round, np.zeros_like, np.ones_like, np.empty_like)
def _entry_by_entry(
    operands: Operands, function: Any, x: Value, *rest: Operand, **named: Operand
) -> Operand:
    if operands.vary(rest) or len(rest) > 1 or "shape" in named:
        return None
    return operands.builder.apply(function, operands[x], *rest, **named)


@_rule(np.tril, np.triu, np.linalg.inv, np.linalg.det, np.linalg.slogdet, np.linalg.cholesky)
@_rule(np.linalg.eigh, np.linalg.eigvalsh)
def _on_matrices(
    operands: Operands, function: Any, x: Value, *rest: Operand, **named: Operand
) -> Operand:
    return None if ndim_of(x) < 2 else _entry_by_entry(operands, function, x, *rest, **named)


def _lengths(operands: Operands, shape: Operand) -> tuple[Operand, ...] | None:
    lengths = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    are_integers = all(is_integer(operand_kind(length)) for length in lengths)
    return lengths if are_integers and not operands.vary(lengths) else None


@_rule(np.reshape, np.ravel, np.broadcast_to)
def _reshape(operands: Operands, function: Any, x: Value, shape: Operand = -1) -> Operand:
    builder, lengths = operands.builder, _lengths(operands, shape)
    if lengths is None:
        return None
    if function is np.broadcast_to:
        wide = operands.aligned(x, len(lengths))
        return builder.apply(function, wide, (operands.count, *lengths))
    if lengths == (-1,):
        # NumPy cannot work the length out where no lane is left.
        lengths = (builder.size(builder.shape(operands[x])[1:]),)
    return builder.apply(np.reshape, operands[x], (operands.count, *lengths))


@_rule(rt.unbroadcast)
def _unbroadcast(operands: Operands, function: Any, x: Value, shape: Operand) -> Operand:
    if (lengths := _lengths(operands, shape)) is None:
        return None
    builder, wide = operands.builder, operands[x]
    if extra := tuple(range(1, 1 + ndim_of(x) - len(lengths))):
        wide = builder.compute(np.sum, wide, extra)
    kind = Array(arrays.numeric_kind(x).dtype, len(lengths) + 1)
    return builder.emit(rt.unbroadcast, wide, (operands.count, *lengths), kind=kind)


@_rule(np.matmul, rt.chain_matmul)
def _matmul(operands: Operands, function: Any, a: Operand, b: Operand, *side: int) -> Operand:
    builder, function = operands.builder, function if side else operator.matmul
    if not operands.vary(b) and ndim_of(b) <= 2:
        return builder.apply(function, operands[a], b, *side)
    if not operands.vary(a) and ndim_of(a) <= 2:
        if ndim_of(b) > 1:
            return builder.apply(function, a, operands[b], *side)
        other_side = (1 - each for each in side)
        return builder.apply(function, operands[b], builder.apply(np.transpose, a), *other_side)
    ndim = max(ndim_of(a), ndim_of(b), 2)
    product = builder.apply(function, operands.aligned(a, ndim), _columns(operands, b, ndim), *side)
    if ndim_of(a) > 1 and ndim_of(b) > 1:
        return product
    kept = (_ALL if ndim_of(x) > 1 else 0 for x in (a, b))
    return builder.read(product, (..., *kept))


def _columns(operands: Operands, x: Operand, ndim: int) -> Operand:
    """The right operand of a matrix operation, with a vector as one column."""
    if ndim_of(x) > 1:
        return operands.aligned(x, ndim)
    return operands.builder.read(operands.aligned(x, ndim - 1), (..., None))


@_rule(np.linalg.solve, SOLVE_SYMMETRIC)
def _solve(operands: Operands, function: Any, a: Operand, b: Operand) -> Operand:
    builder, ndim = operands.builder, max(ndim_of(a), ndim_of(b))
    if not operands.vary(a) and (ndim_of(a), ndim_of(b)) == (2, 1):
        # One factorisation serves all the lanes.
        columns = builder.apply(function, a, builder.apply(np.transpose, operands[b]))
        return builder.apply(np.transpose, columns)
    solution = builder.apply(function, operands.aligned(a, ndim), _columns(operands, b, ndim))
    return solution if ndim_of(b) > 1 else builder.read(solution, (..., 0))
