"""An operation that raises does so under a derivative too, even if nothing reads its result."""

import math

import numpy as np
import pytest

import srcad

X = np.sin(np.arange(40.0) + 4)

OPERATIONS = {
    "quotient": lambda i, v: i // (i % 3),
    "remainder": lambda i, v: i % (i - 7),
    "axis": lambda i, v: np.sum(np.ones((2, 2)), axis=i % 3),
    "step": lambda i, v: range(0, 5, i % 4),
    "logarithm": lambda i, v: math.log(v),
    "index": lambda i, v: X[i + 30],
    "inverse": lambda i, v: np.linalg.inv(np.eye(2) * (i % 5)),
    "empty": lambda i, v: np.max(X[:i]),
}


def unguarded(x, operation):
    total = 0.0
    for i in range(len(x)):
        operation(i, x[i])
        total += x[i] ** 2
    return total


def guarded(x, operation):
    total = 0.0
    for i in range(len(x)):
        try:
            operation(i, x[i])
        except (ArithmeticError, LookupError, ValueError):
            continue
        total += x[i] ** 2
    return total


def error_of(function, *args):
    try:
        function(*args)
    except (ArithmeticError, LookupError, ValueError) as error:
        return type(error)
    return None


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_error_is_raised(name):
    expected = error_of(unguarded, X, OPERATIONS[name])
    with pytest.raises(expected):
        srcad.grad(unguarded)(X, OPERATIONS[name])


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_handler_skips_the_same_passes(name):
    operation = OPERATIONS[name]
    kept = np.array([error_of(operation, i, v) is None for i, v in enumerate(X)])
    assert 0 < kept.sum() < len(X)
    np.testing.assert_allclose(srcad.grad(guarded)(X, operation), 2 * X * kept)
