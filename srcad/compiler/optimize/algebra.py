"""Simplifies the arithmetic that differentiation leaves. The user's own is never reordered."""

from __future__ import annotations

import cmath
import operator
from typing import Any, TypeGuard

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.effects import raises_on_builtins
from srcad.compiler.ir.nodes import Call, Operand, Value, operand_kind
from srcad.compiler.optimize.rewriting import Rewrite, Rewriter, turn_into
from srcad.kinds import INT, Array, Scalar, is_inexact, is_integer


def is_number(operand: Operand, *wanted: Any) -> TypeGuard[complex]:
    """Whether it is a constant number, of Python's or NumPy's, and one of those wanted."""
    if type(operand) is Value or not isinstance(operand_kind(operand), Scalar):
        return False
    return not wanted or operand in wanted


def is_scalar(operand: Operand) -> bool:
    return type(operand.kind if type(operand) is Value else operand_kind(operand)) is Scalar


def _derived(rewrite: Rewrite) -> Rewrite:
    def guarded(rewriter: Rewriter, call: Call) -> Operand | None:
        return rewrite(rewriter, call) if call.derived and not call.kwargs else None

    return guarded


def _chain(rewriter: Rewriter, call: Call) -> Operand | None:
    g, slope = call.args
    is_plain = is_number(slope) and cmath.isfinite(slope)
    if is_plain or (is_number(g) and g != 0) or not is_inexact(operand_kind(slope)):
        return rewriter.make(operator.mul, g, slope)
    return None


def _multiply(rewriter: Rewriter, call: Call) -> Operand | None:
    make, (a, b) = rewriter.make, call.args
    if is_number(a) and is_number(b):
        return make(operator.mul, a, b)
    for this, other in ((a, b), (b, a)):
        if is_number(this, 1, -1):
            if this == 1:
                return other
            if is_inexact(operand_kind(other)):
                return make(operator.neg, other)
        # One division and many products are quicker than many divisions.
        inner = rewriter.made_by(this, np.divide)
        if inner and is_scalar(this) == is_scalar(other) and is_number(inner.args[0], 1):
            return make(operator.truediv, other, inner.args[1])
        if (inner := rewriter.made_by(this, np.negative, only_here=False)) and not is_scalar(other):
            # The sign moves outwards, where an addition can take it in.
            if not is_scalar(this) and is_inexact(operand_kind(other)):
                return make(operator.neg, make(operator.mul, inner.args[0], other))
        elif inner and is_number(other):
            return make(operator.mul, -other, inner.args[0])
        if (inner := rewriter.made_by(other, np.multiply)) and is_scalar(this):
            for factor, rest in (inner.args, inner.args[::-1]):
                both_known = is_number(this) and is_number(factor)
                if both_known or (is_number(factor) and not is_scalar(rest)):
                    return make(operator.mul, make(operator.mul, this, factor), rest)
    return None


def _scale_the_smaller(rewriter: Rewriter, call: Call) -> Operand | None:
    """`g[:, None] * (2 * x)` becomes `2 * g[:, None] * x`, which makes one large array, not two."""
    for this, other in () if is_scalar(call.results[0]) else (call.args, call.args[::-1]):
        inner = rewriter.made_by(other, np.multiply)
        for factor, rest in (inner.args, inner.args[::-1]) if inner else ():
            small, large = rewriter.shapes.of(this), rewriter.shapes.of(rest)
            is_stretched = small and len(small) - small.count(1) < len(large) - large.count(1)
            if is_number(factor) and is_stretched and is_inexact(operand_kind(this)):
                return rewriter.make(operator.mul, rewriter.make(operator.mul, factor, this), rest)
    return None


def _add(rewriter: Rewriter, call: Call) -> Operand | None:
    a, b = call.args
    if a is b and is_inexact(operand_kind(a)):
        return rewriter.make(operator.mul, 2.0 if is_scalar(a) else 2, a)
    for this, other in ((b, a), (a, b)):
        if is_number(this, 0):
            return other
        if type(this) is int and this < 0 and operand_kind(other) == INT:
            return rewriter.make(operator.sub, other, -this)
        if inner := rewriter.made_by(this, np.negative, only_here=False):
            return rewriter.make(operator.sub, other, inner.args[0])
    return None


def _offsets(rewriter: Rewriter, call: Call) -> Operand | None:
    """`i - 1 + 1` is `i`. Python's integers are exact, so this holds for the user's too."""
    outer = _as_offset(call) if is_integer(call.results[0].kind) else None
    inner = outer and _as_offset(rewriter.maker(outer[0]))
    if not outer or not inner:
        return None
    offset = outer[1] + inner[1]
    sign = operator.add if offset > 0 else operator.sub
    return rewriter.make(sign, inner[0], abs(offset)) if offset else inner[0]


def _as_offset(call: Call | None) -> tuple[Value, int] | None:
    """The integer to which a call adds a constant, and that constant."""
    if call is None or call.function not in (operator.add, operator.sub):
        return None
    is_sum = call.function is operator.add
    for value, number in (call.args, call.args[::-1])[: 1 + is_sum]:
        if type(value) is Value and value.kind == INT and type(number) is int:
            return value, number if is_sum else -number
    return None


def transposed_twice(rewriter: Rewriter, call: Call) -> Operand | None:
    inner = rewriter.maker(call.args[0])
    return inner.args[0] if call.derived and is_transpose(call) and is_transpose(inner) else None


def is_transpose(call: Call | None) -> TypeGuard[Call]:
    """Whether it is `a.T`, however that is spelled."""
    if call is None or call.entry.function is not np.transpose or call.entry.user:
        return False
    return len(call.args) == 1 and not call.kwargs and isinstance(operand_kind(call.args[0]), Array)


def _subtract(rewriter: Rewriter, call: Call) -> Operand | None:
    a, b = call.args
    if inner := rewriter.made_by(b, np.negative, only_here=False):
        return rewriter.make(operator.add, a, inner.args[0])
    return a if is_number(b, 0) else None


def _negative(rewriter: Rewriter, call: Call) -> Operand | None:
    if inner := rewriter.made_by(call.args[0], np.negative, only_here=False):
        return inner.args[0]
    if inner := rewriter.made_by(call.args[0], np.multiply):
        for factor, rest in (inner.args, inner.args[::-1]):
            if is_number(factor) and is_inexact(operand_kind(rest)):
                return rewriter.make(operator.mul, -factor, rest)
    return -call.args[0] if is_number(call.args[0]) else None


def _unless_one(rewriter: Rewriter, call: Call) -> Operand | None:
    return call.args[0] if is_number(call.args[1], 1) else None


def _sum_of_negated(rewriter: Rewriter, call: Call) -> Operand | None:
    inner = rewriter.made_by(call.args[0], np.negative, only_here=False)
    if not call.derived or inner is None:
        return None
    total = rewriter.make(np.sum, inner.args[0], *call.args[1:], kind=None, **call.kwargs)
    return rewriter.make(operator.neg, total)


def _sum_of_scaled(rewriter: Rewriter, call: Call) -> Operand | None:
    """The forward sweep has often found the sum already."""
    inner = rewriter.made_by(call.args[0], np.multiply, only_here=False)
    if not call.derived or inner is None or len(call.args) > 1 or call.kwargs:
        return None
    for factor, rest in (inner.args, inner.args[::-1]):
        if is_scalar(factor) and not is_scalar(rest) and is_inexact(operand_kind(rest)):
            return rewriter.make(operator.mul, factor, rewriter.make(np.sum, rest))
    return None


def _sum_of_product(rewriter: Rewriter, call: Call) -> Operand | None:
    """The sum of the rows of `a @ b` is the sum of those of `a`, times `b`; and so for columns."""
    inner, axis = rewriter.made_by(call.args[0], np.matmul), call.kwargs.get("axis")
    if not call.derived or inner is None or inner.kwargs or type(axis) is not int:
        return None
    kinds = [operand_kind(each) for each in (*inner.args, *call.results)]
    are_matrices = all(isinstance(kind, Array) and kind.ndim == 2 for kind in kinds[:2])
    if not are_matrices or len({getattr(kind, "dtype", None) for kind in kinds}) > 1:
        return None
    factors = list(inner.args)
    factors[axis] = rewriter.make(np.sum, factors[axis], kind=None, **call.kwargs)
    return rewriter.make(operator.matmul, *factors)


def _update(rewriter: Rewriter, call: Call) -> None:
    """`a[i] += -x` becomes `a[i] -= x`."""
    array, index, value = call.args
    if inner := rewriter.made_by(value, np.negative, only_here=False):
        turn_into(call, _OPPOSITES[call.function], array, index, inner.args[0])


def _unused_division(rewriter: Rewriter, call: Call) -> None:
    """A division that is kept only for its exception does not need its dividend."""
    if not (rewriter.uses[call.results[0]] or call.is_watched) and raises_on_builtins(call):
        call.results[0].name = None
        call.args = 1, call.args[1]


def _compare_known(rewriter: Rewriter, call: Call) -> Operand | None:
    """Lengths become constants as the shapes are worked out."""
    return call.function(*call.args) if all(type(arg) is int for arg in call.args) else None


_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_OPPOSITES = {rt.add_to: rt.subtract_from, rt.subtract_from: rt.add_to}

REWRITES: dict[Any, list[Rewrite]] = {
    **{comparison: [_compare_known] for comparison in _COMPARISONS},
    rt.chain: [_chain],
    np.multiply: [_derived(_multiply), _derived(_scale_the_smaller)],
    np.add: [_offsets, _derived(_add)],
    np.subtract: [_offsets, _derived(_subtract)],
    np.transpose: [transposed_twice],
    np.negative: [_derived(_negative)],
    np.divide: [_derived(_unless_one), _unused_division],
    np.power: [_derived(_unless_one)],
    np.sum: [_sum_of_negated, _sum_of_scaled, _sum_of_product],
    rt.add_to: [_derived(_update)],
    rt.subtract_from: [_derived(_update)],
}
