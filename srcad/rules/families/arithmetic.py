"""The arithmetic operators, and the ufuncs that they stand for."""

import operator
from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.declare import declare, elementwise
from srcad.rules.entry import Form


@elementwise(np.add, operator.add, total=True)
def add(out: Any, x: Any, y: Any) -> Any:
    return 1, 1


@elementwise(np.subtract, operator.sub, total=True)
def subtract(out: Any, x: Any, y: Any) -> Any:
    return 1, -1


@elementwise(np.multiply, operator.mul, total=True)
def multiply(out: Any, x: Any, y: Any) -> Any:
    return y, x


@elementwise(np.divide, operator.truediv, total=True)
def divide(out: Any, x: Any, y: Any) -> Any:
    return 1 / y, -out / y


@elementwise(np.negative, operator.neg, total=True)
def negative(out: Any, x: Any) -> Any:
    return -1


@elementwise(np.power, operator.pow, total=True)
def power(out: Any, x: Any, y: Any) -> Any:
    # Adding the comparisons keeps both slopes at 0, not NaN, for x**0 and 0**y.
    return y * x ** (y - 1 + (y == 0)), out * np.log(x + (x == 0))


for _ufunc, _operator in (
    (np.less, operator.lt),
    (np.less_equal, operator.le),
    (np.greater, operator.gt),
    (np.greater_equal, operator.ge),
    (np.equal, operator.eq),
    (np.not_equal, operator.ne),
    (np.bitwise_and, operator.and_),
    (np.bitwise_or, operator.or_),
    (np.bitwise_xor, operator.xor),
    (np.invert, operator.invert),
):
    declare(_ufunc, _operator, form=Form.ZERO, shape=shapes.broadcast, total=True)
