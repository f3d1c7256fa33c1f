"""Removes the broadcasting and unbroadcasting that the shapes show to be needless."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.shapes import Shape
from srcad.compiler.ir.nodes import Call, Operand, Value, operand_kind
from srcad.compiler.optimize.rewriting import Rewrite, Rewriter
from srcad.kinds import INT, Array, Scalar


def _earliest_length(rewriter: Rewriter, call: Call) -> Operand | None:
    """Reads a length where it first appears, so that no array is kept for its shape alone."""
    array, axis = call.subject, call.args[1]
    if type(axis) is not int or not isinstance(array.kind, Array):
        return None
    source = rewriter.shapes.source(array, axis)
    if not call.derived and not rewriter.is_temporary(array):
        return None
    source = rewriter.renewed(source)
    if type(source) is not tuple:
        return source if operand_kind(source) == INT else None
    return None if source == (array, axis) else rewriter.length(*source)


def _wanted(rewriter: Rewriter, shape: Operand) -> Shape | None:
    return tuple(map(rewriter.shapes.integer, shape)) if type(shape) is tuple else None


def _unbroadcast(rewriter: Rewriter, call: Call) -> Operand | None:
    g, shape = call.args
    given, wanted = rewriter.shapes.of(g), _wanted(rewriter, shape)
    if wanted is None or len(given) < len(wanted):
        return None
    extra, stretched = len(given) - len(wanted), []
    for axis, length in enumerate(wanted):
        if length == 1 and given[extra + axis] != 1:
            stretched.append(axis)
        elif not rewriter.shapes.lengths.same(length, given[extra + axis]):
            return None
    if extra:
        g = rewriter.make(np.sum, g, axis=_axes(list(range(extra))))
    return rewriter.make(np.sum, g, axis=_axes(stretched), keepdims=True) if stretched else g


def _axes(axes: list[int]) -> Any:
    return axes[0] if len(axes) == 1 else tuple(axes)


def _needless_spread(rewriter: Rewriter, call: Call) -> Operand | None:
    wanted = _wanted(rewriter, call.args[1])
    if not call.derived or wanted is None:
        return None
    if rewriter.shapes.same(rewriter.shapes.of(call.args[0]), wanted):
        return call.args[0]
    inner = rewriter.made_by(call.args[0], np.broadcast_to, only_here=False)
    return rewriter.make(np.broadcast_to, inner.args[0], call.args[1]) if inner else None


def _spread_operands(rewriter: Rewriter, call: Call) -> Operand | None:
    """Works on what was broadcast, and broadcasts the result only if it is still too small."""
    if not call.derived or call.kwargs or type(call.results[0].kind) is Scalar:
        return None
    spreads = [rewriter.made_by(each, np.broadcast_to, only_here=False) for each in call.args]
    if not any(spreads):
        return None
    shapes, (result,) = rewriter.shapes, call.results
    full = shapes.of(result)
    target = next(spread for spread in spreads if spread)
    pairs = zip(spreads, call.args, strict=True)
    small = rewriter.make(call.function, *(spread.args[0] if spread else x for spread, x in pairs))
    if shapes.same(shapes.of(small), full):
        return small
    if not shapes.same(shapes.of(target.results[0]), full):
        return None
    return rewriter.make(np.broadcast_to, small, target.args[1])


def _spread_update(rewriter: Rewriter, call: Call) -> None:
    array, index, value = call.args
    spread = rewriter.made_by(value, np.broadcast_to, only_here=False)
    if call.derived and spread:
        call.args = array, index, spread.args[0]


def _part_of_spread(rewriter: Rewriter, call: Call) -> Operand | None:
    spread = rewriter.made_by(call.args[0], np.broadcast_to, only_here=False)
    if call.derived and spread and isinstance(call.results[0].kind, Scalar):
        return spread.args[0]
    return None


def _checked_by_shapes(rewriter: Rewriter, call: Call) -> Operand | None:
    g, shape, dtype, _ = call.args
    kind, wanted = operand_kind(g), _wanted(rewriter, shape)
    if not isinstance(kind, Array | Scalar) or wanted is None or kind.dtype != dtype:
        return None
    return g if rewriter.shapes.same(rewriter.shapes.of(g), wanted) else None


def _new_axis(rewriter: Rewriter, call: Call) -> Operand | None:
    """`x[:, None]` reads better than `np.expand_dims(x, 1)`, and is ten times as fast."""
    result = call.results[0].kind
    if not call.derived or len(call.args) != 2 or not isinstance(result, Array):
        return None
    array, axis = call.args
    if type(axis) is not int or type(array) is not Value or not isinstance(array.kind, Array):
        return None
    index = (*[slice(None)] * (axis % result.ndim), None)
    return rewriter.make(operator.getitem, array, index if index[1:] else None, kind=result)


REWRITES: dict[Any, list[Rewrite]] = {
    rt.dim: [_earliest_length],
    rt.unbroadcast: [_unbroadcast],
    rt.conform: [_checked_by_shapes],
    np.broadcast_to: [_needless_spread],
    np.expand_dims: [_new_axis],
    operator.getitem: [_part_of_spread],
    **{write: [_spread_update] for write in (rt.add_to, rt.subtract_from, operator.setitem)},
    **{
        function: [_spread_operands]
        for function in (np.add, np.subtract, np.multiply, np.divide, np.negative, np.where)
    },
    rt.chain: [_spread_operands],
}
