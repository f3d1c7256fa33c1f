"""For each operation, the input entries that each entry of its result may depend on."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from srcad import nn
from srcad import runtime as rt
from srcad.compiler.analysis.activity import has_derivative
from srcad.compiler.batching.probing import probed
from srcad.compiler.batching.rules import SOLVE_SYMMETRIC, is_elementwise
from srcad.compiler.batching.unions import Unions, positions
from srcad.compiler.ir.nodes import Call, Value, inputs_of, map_values, operand_kind
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact
from srcad.markers import stop_gradient
from srcad.rules import shapes
from srcad.rules.entry import Form, View

# These only copy entries, or zeros, to other places; on names they do just the same.
_MOVES = {np.reshape, np.ravel, np.transpose, np.swapaxes, np.expand_dims, np.squeeze}
_MOVES |= {np.broadcast_to, np.concatenate, np.stack, np.roll, np.tile, np.repeat, np.resize}
_MOVES |= {np.take, np.delete, np.diagonal, np.diagflat, np.tril, np.triu, np.pad}
_MOVES |= {np.lib.stride_tricks.sliding_window_view, np.fft.fftshift, np.fft.ifftshift}
# These leave each entry where it is.
_CONVERSIONS: set[Any] = {np.array, np.copy, np.ascontiguousarray, np.real, np.imag, np.conjugate}
_CONVERSIONS |= {float, np.float32, np.float64, rt.snapshot, rt.cast, rt.conform, stop_gradient}
# These treat each matrix of a stack by itself, and give this many axes for it.
_ON_MATRICES = {np.linalg.inv: 2, np.linalg.cholesky: 2, np.linalg.eigvalsh: 1, np.linalg.det: 0}
# These mix the entries along one axis, and keep the shape.
_ALONG_AN_AXIS = {np.sort, np.cumprod, nn.softmax, nn.log_softmax}
# An operation of which nothing is known may join all of this many entries to each of its own.
_SMALL = 256


@dataclass(slots=True)
class Sets:
    """Stands for a number or array that is not known. See `unions` for the names."""

    names: Any


def no_entries(held: Any) -> Sets:
    """A known value depends on no entry of the input."""
    if type(held) is Sets:
        return held
    return Sets(np.zeros(held.shape, np.int64) if type(held) is np.ndarray else 0)


def _names(held: Any) -> Any:
    if type(held) is list or type(held) is tuple:
        return [*map(_names, held)]
    return no_entries(held).names


def _is_known(held: Any) -> bool:
    if type(held) is slice:
        held = held.start, held.stop, held.step
    return all(map(_is_known, held)) if type(held) in (list, tuple) else type(held) is not Sets


def _known(held: Any) -> Any:
    if not _is_known(held):
        raise NotStatic("the input decides where numbers go")
    return held


def write_sets(
    unions: Unions, how: Any, array: Sets, index: Any, value: Any, *, is_certain: bool
) -> None:
    target, given = array.names, _names(value)
    if not _is_known(index) and not np.ndim(given) and not given:
        return  # wherever a constant goes, no entry comes to depend on more than it did
    if how is operator.setitem and is_certain:
        target[_known(index)] = given
    elif all(type(item) is not np.ndarray for item in _items(_known(index))):
        target[index] = unions.union(target[index], given)
    else:
        places = positions(target.shape)[index]
        target[...] = unions.union(target, unions.by_group(places, given, target.shape))


def _items(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def result_sets(
    unions: Unions, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], is_fixed: bool
) -> list[Sets]:
    """`is_fixed` says that the results' shapes do not depend on any value."""
    found = None if call.entry.user or call.unpack else _by_rule(unions, call, args, kwargs)
    if found is None:
        return _all_to_all(unions, call, args, kwargs, is_fixed)
    kind = call.results[0].kind
    if np.ndim(found) != getattr(kind, "ndim", None):
        raise NotStatic(f"the pattern of {call.entry.name} is not known")
    if not has_derivative(call) or not is_inexact(kind):
        found = found * 0
    return [Sets(np.asarray(found) if type(kind) is Array else int(found))]


def _by_rule(unions: Unions, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    entry, function = call.entry, call.entry.function
    if function is operator.getitem:
        return args[0].names[_known(args[1])]
    if is_elementwise(call):
        return _elementwise(unions, function, args)
    first, rest = _names(args[0]), args[1:]
    if function in _CONVERSIONS:
        return np.array(first, order="C") if entry.view is View.NEVER else first
    if function in _MOVES:
        if {"A", "K"} & {each for each in (*rest, *kwargs.values()) if type(each) is str}:
            raise NotStatic("the layout of an array decides where numbers go")
        return function(first, *_known(rest), **{k: _known(v) for k, v in kwargs.items()})
    if function is rt.unbroadcast:
        return unions.by_group(positions(rest[0]), first, rest[0])
    if function in (np.matmul, rt.chain_matmul):
        return _product(unions, *args[:2])
    if entry.name == SOLVE_SYMMETRIC:  # It mixes both operands as an inverse does its one.
        return _by_matrix(unions, np.linalg.inv, unions.union(first, _names(rest[0])))
    if function is np.linalg.solve or function in _ON_MATRICES:
        return _by_matrix(unions, function, first, *rest[:1])
    if function is np.vecdot:
        return unions.along(unions.union(first, _names(rest[0])), -1)[..., 0]
    is_reduction = entry.shape is shapes.reduced or function is np.linalg.norm
    if is_reduction and entry.signature and _is_known((rest, *kwargs.values())):
        named = entry.arguments(args, kwargs)
        joined = unions.along(first, named.get("axis"))
        return joined if named.get("keepdims") else np.squeeze(joined, named.get("axis"))
    if function in _ALONG_AN_AXIS and entry.signature and _is_known((rest, *kwargs.values())):
        axis = entry.arguments(args, kwargs).get("axis")
        if type(axis) is int and first.shape[axis] <= _SMALL:
            return np.broadcast_to(unions.along(first, axis), first.shape).copy()
    if function is np.interp and not np.any([np.any(_names(each)) for each in rest]) and not kwargs:
        return np.array(first)
    is_linear = entry.form in (Form.LINEAR, Form.MULTILINEAR) and entry.view is View.NEVER
    if is_linear and type(call.results[0].kind) is Array:
        return _linear(unions, call, args, kwargs)
    return None


def _elementwise(unions: Unions, function: Any, args: tuple[Any, ...]) -> Any:
    names = [*map(_names, args)]
    if function is np.where and _is_known(args[0]):
        return np.where(args[0], *names[1:])
    found = functools.reduce(unions.union, names, 0)
    if function is np.multiply or function is rt.chain:
        for factor in filter(_is_known, args):
            found = found * (factor != 0)
    return found


def _product(unions: Unions, a: Any, b: Any) -> Any:
    left, right = _names(a), _names(b)
    if _is_known(a) and a.ndim == 2 and right.ndim <= 2:
        return _matrix_times(unions, a, right)
    if _is_known(b) and b.ndim == 2 and left.ndim <= 2:
        return _matrix_times(unions, b.T, left.T).T.copy()
    rows = unions.along(left[None] if left.ndim == 1 else left, -1)
    columns = unions.along(right[:, None] if right.ndim == 1 else right, -2)
    kept = (slice(None) if each.ndim > 1 else 0 for each in (left, right))
    return unions.union(rows, columns)[..., *kept]


def _by_matrix(unions: Unions, function: Any, matrices: Any, right: Any = None) -> Any:
    side = matrices.shape[-1]
    if side * side > _SMALL:
        return None
    joined = unions.along(matrices, (-2, -1))
    if function is np.linalg.solve:
        names = _names(right)
        found = unions.union(joined, unions.along(names if names.ndim > 1 else names[:, None], -2))
        found = np.repeat(found, side, -2)
        return found if names.ndim > 1 else found[..., 0]
    axes = _ON_MATRICES[function]
    found = np.broadcast_to(joined, matrices.shape)
    return (found, found[..., 0], found[..., 0, 0])[2 - axes].copy()


def _matrix_times(unions: Unions, matrix: Any, names: Any) -> Any:
    shape = len(matrix), *names.shape[1:]
    if matrix.all():
        return np.broadcast_to(unions.along(names, 0), shape).copy()
    rows, columns = np.nonzero(matrix)
    return unions.by_group(positions(shape)[rows], names[columns], shape)


def _samples(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Value, Any]:
    """For each of the call's inputs, its value, or else positive numbers with no pattern."""
    held: list[Any] = []
    _flatten((call.args, [*call.kwargs.values()]), (args, [*kwargs.values()]), held)
    random, samples = np.random.default_rng(0), dict[Value, Any]()
    for value, each in zip(inputs_of(call), held, strict=True):
        if type(each) is Sets and isinstance(value.kind, Scalar | Array):
            numbers = random.uniform(1, 2, np.shape(each.names)).astype(value.kind.dtype)
            samples[value] = each, numbers if type(value.kind) is Array else numbers[()]
        else:
            samples[value] = None, each
    return samples


def _flatten(operand: Any, held: Any, found: list[Any]) -> None:
    if type(operand) is Value:
        found.append(held)
    elif type(operand) in (list, tuple):
        for pair in zip(operand, held, strict=True):
            _flatten(*pair, found)


def _evaluate(call: Call, samples: dict[Value, Any], changed: dict[Value, Any]) -> Any:
    args, kwargs = map_values((call.args, call.kwargs), lambda v: changed.get(v, samples[v][1]))
    return call.function(*args, **kwargs)


def _linear(unions: Unions, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The matrix of a linear operation is the same at every point, so it can be measured."""
    samples = _samples(call, args, kwargs)
    unknown = {value: pair for value, pair in samples.items() if pair[0] is not None}
    count = len(args) if call.entry.operands is None else call.entry.operands
    _known((args[count:], *kwargs.values()))
    if not all(is_inexact(value.kind) for value in unknown):
        raise NotStatic("the input decides where numbers go")
    if len(inputs_of(call)) > len(samples) or (call.entry.form is Form.LINEAR and count > 1):
        return None
    result = _evaluate(call, samples, {})
    found = np.zeros(result.shape, np.int64)
    for value, (sets, sample) in unknown.items():

        def product(columns: Any, value: Value = value, sample: Any = sample) -> Any:
            given = (each.reshape(sample.shape).astype(sample.dtype) for each in columns.T)
            return np.stack([_evaluate(call, samples, {value: x}).ravel() for x in given], 1)

        if np.any(sets.names):
            matrix = probed(product, (result.size, sample.size), result.dtype).tocoo()
            members = np.ravel(sets.names)[matrix.col]
            found = unions.union(found, unions.by_group(matrix.row, members, found.shape))
    return found


def _all_to_all(
    unions: Unions, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], is_fixed: bool
) -> list[Sets]:
    failure = NotStatic(f"the pattern of {call.entry.name} is not known")
    samples, joined = _samples(call, args, kwargs), 0
    given = [sets.names for sets, _ in samples.values() if sets and np.any(sets.names)]
    for names in given if has_derivative(call) else ():
        joined = unions.union(joined, unions.along(names).item())
    if not any(type(operand_kind(result)) is Array for result in call.results):
        return [Sets(joined if is_inexact(result.kind) else 0) for result in call.results]
    if not is_fixed or call.entry.user or (joined and sum(map(np.size, given)) > _SMALL):
        raise failure
    found = _evaluate(call, samples, {})
    return [
        Sets(np.full(np.shape(each), joined) if type(result.kind) is Array else joined)
        for result, each in zip(call.results, found if call.unpack else [found], strict=True)
    ]
