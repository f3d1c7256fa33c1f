"""Finite differences, as the independent reference for derivatives."""

import copy

import numpy as np

import srcad

BACKENDS = ("python", "native")


def differences(function, args, position=0, step=1e-5):
    """The Jacobian by one argument, with shape `result.shape + argument.shape`."""
    point = np.array(args[position], float)

    def at(offset):
        given = list(copy.deepcopy(args))
        moved = point + offset
        given[position] = moved if isinstance(args[position], np.ndarray) else moved.tolist()
        return np.array(function(*given), float)

    columns = [
        (8 * (at(e) - at(-e)) - (at(2 * e) - at(-2 * e))) / (12 * step)
        for e in step * np.eye(point.size).reshape(-1, *point.shape)
    ]
    return np.stack(columns, -1).reshape(columns[0].shape + point.shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


def is_compiled(derivative, *args):
    """Whether a call like this runs compiled code to its end, and not the general form."""
    dispatcher = derivative.compiled.dispatcher()
    result = dispatcher.call(derivative.function, copy.deepcopy(args), {})
    return result is not srcad.dispatch.outcomes.GENERAL


def check_gradient(function, *args, backend="python", compiled=None):
    """Compares the value, the final state and the gradient by the first argument."""
    derivative = srcad.value_and_grad(function, backend=backend)
    plain_args, given = copy.deepcopy(args), copy.deepcopy(args)
    expected = function(*plain_args)
    value, gradient = derivative(*given)
    assert_close(value, expected)
    for after, plain in zip(given, plain_args, strict=True):
        if isinstance(plain, np.ndarray):
            assert_close(after, plain)
    assert_close(gradient, differences(function, args))
    if compiled is not None:
        assert is_compiled(derivative, *args) == compiled, srcad.explain(derivative, *args)
