"""Entries for indexing, and for the operations that generated code is made of."""

import operator
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.errors import SrcadError
from srcad.kinds import INT
from srcad.rules import layouts, shapes
from srcad.rules.declare import declare, elementwise, linear, multilinear, zero_gradient
from srcad.rules.entry import Complex, Effect, Form, View
from srcad.rules.numpy.products import matmul_transposes

declare(operator.getitem, form=Form.MEMORY, complex=Complex.HANDLED, view=View.MAYBE)
for _write in (operator.setitem, rt.add_to, rt.subtract_from, rt.scatter_add, rt.push, rt.pop):
    declare(_write, form=Form.MEMORY, complex=Complex.HANDLED, effect=Effect.WRITES)
declare(rt.new_stack, form=Form.MEMORY, total=True)

zero_gradient(rt.dim, result=lambda array, axis: INT, total=True)
zero_gradient(rt.last_writes, result=lambda shape, index: None)
zero_gradient(rt.row_spans, sequence=True, total=True)
zero_gradient(rt.require)
zero_gradient(rt.leave, rt.throw, effect=Effect.OBSERVABLE)


def plainly(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that no sweep follows, for a definition that would otherwise call its own entry."""
    return function(*args, **kwargs)


zero_gradient(plainly, result=layouts.unknown, effect=Effect.OBSERVABLE)


def refused(x: Any, reason: str) -> Any:
    """A copy of `x`. A derivative that passes through it is refused for this reason."""
    return x * 1


@elementwise(refused, operands=1, shape=shapes.same)
def refused_partials(out: Any, x: Any, reason: str) -> Any:
    raise SrcadError(reason)


@elementwise(rt.chain, total=True)
def chain(out: Any, g: Any, slope: Any) -> Any:
    return slope, g


@multilinear(rt.chain_matmul, shape=shapes.matrix_product)
def chain_matmul(g: Any, out: Any, a: Any, b: Any, side: int) -> Any:
    return matmul_transposes(g, out, a, b)


@linear(rt.snapshot, shape=shapes.same, total=True)
def snapshot(g: Any, out: Any, array: Any) -> Any:
    return g


@linear(rt.cast, shape=shapes.same, complex=Complex.HANDLED, total=True)
def cast(g: Any, out: Any, x: Any, dtype: Any) -> Any:
    return g


@linear(rt.conform, shape=shapes.second_given, complex=Complex.HANDLED)
def conform(g: Any, out: Any, x: Any, shape: Any, dtype: Any, what: str) -> Any:
    return g


@linear(rt.unbroadcast, shape=shapes.second_given, view=View.MAYBE, total=True)
def unbroadcast(g: Any, out: Any, x: Any, shape: Any) -> Any:
    return np.broadcast_to(g, x.shape)
