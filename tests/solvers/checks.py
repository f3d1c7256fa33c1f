"""Compares the derivatives of a program that calls a solver with those of a closed form."""

import numpy as np
import pytest

import srcad


def differences(f, x, h):
    """The Jacobian, by a central rule of fourth order."""

    def along(step):
        near, far = (np.subtract(f(x + k * step), f(x - k * step)) for k in (1, 2))
        return (8 * near - far) / (12 * h)

    return np.stack([along(step) for step in h * np.eye(x.size)], -1)


def assert_near(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, 0, tolerance * max(np.max(np.abs(expected)), 1e-3))


def check(f, exact, x, tolerance=1e-6, order=2, h=1e-3, backend="python"):
    """`f` and `exact` are the same scalar function of the vector `x`."""
    x = np.array(x, float)
    value, gradient = srcad.value_and_grad(f, backend=backend)(x)
    assert value == f(x)
    expected = differences(exact, x, h)
    assert_near(gradient, expected, tolerance)
    direction = np.linspace(1, 2, x.size)
    tangent = srcad.jvp(f, (x,), (direction,), backend=backend)[1]
    assert tangent == pytest.approx(expected @ direction, abs=tolerance * (1 + abs(expected).sum()))
    if order > 1:
        curvature = differences(lambda x: differences(exact, x, h), x, h)
        assert_near(srcad.hessian(f, backend=backend)(x), curvature, 20 * tolerance)


def check_refused(f, x, words):
    """In both modes, at a line of the test's own file."""
    x = np.array(x, float)
    for derivative in (srcad.grad(f), lambda x: srcad.jvp(f, (x,), (np.ones_like(x),))):
        with pytest.raises(srcad.SrcadError, match=words) as raised:
            derivative(x)
        assert f.__code__.co_filename in str(raised.value)
