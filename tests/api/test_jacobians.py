import collections

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, differences, is_compiled

X = np.cos(np.arange(6.0) + 0.3)
A = np.sin(np.arange(18.0)).reshape(3, 6)
INDEX = np.array([4, 0, 4, 2])


def products(x):
    m = x.reshape(2, 3)
    return np.tanh(A @ x) * (x @ A.T) + (m.T @ m)[0] + np.sum(m @ A, axis=0)[:3] + x @ x


def in_place(x):
    u = np.zeros((3, 2))
    u[0] = x[:2]
    for i in range(1, 3):
        for j in range(2):
            u[i, j] = u[i - 1, 1 - j] * x[2 * i + j] if x[i] > 0 else np.sin(u[i - 1, j])
    u.ravel()[1:] += x[1:] ** 2
    return u.T


def gathers(x):
    u = np.where(x > 0, x**2, np.exp(x))
    np.add.at(u, INDEX, x[INDEX] * x[:4])
    return np.concatenate([np.cumsum(u), np.roll(u, 1) * x, np.array([x[0] * x[1], 2.0])])


def broadcasts(x):
    m = np.stack([x, x * x], axis=1)
    return np.mean(m[:, None, :] * m, axis=(0, 2)) + np.max(m, axis=1) + np.outer(x, x).sum(0)


def solves(x):
    m = np.outer(x[:3], x[3:]) + 2 * np.eye(3)
    return np.linalg.solve(m, x[:3]) * np.linalg.det(m)


def recurrence(x):
    s, t = 1.0, x[0]
    while s < 30:
        s, t = 2 * s + t * t, np.cos(t * x[1])
    return s * t


def mixtures(x):
    t, (a, d) = np.linspace(0, 1, 4), x.reshape(2, 3)
    rows = np.sum(a * np.exp(-d * t[:, None]) / (2 + a), axis=1)
    columns = np.sum(np.cos(a[:, None] * t - d[:, None]), axis=0)
    return rows * columns + np.exp(-((t[:, None] - a) ** 2)) @ d + np.sum(a * t[:, None], -1)


def constant(x):
    return np.ones(2)


PROGRAMS = [products, in_place, gathers, broadcasts, solves, recurrence, mixtures, constant]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("function", PROGRAMS)
def test_jacobian(function, mode, backend):
    derivative = srcad.jacobian(function, mode=mode, backend=backend)
    expected = differences(function, (X,))
    for found in (derivative(X), derivative.general(X)):
        assert found.shape == expected.shape
        assert_close(found, expected)
    assert is_compiled(derivative, X), srcad.explain(derivative, X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", PROGRAMS)
def test_hessian_and_its_product(function, backend):
    def total(x):
        return np.sum(np.sin(function(x)))

    expected = differences(srcad.grad(total), (X,), step=1e-6)
    scale = max(np.abs(expected).max(), 1)
    assert_close(srcad.hessian(total, backend=backend)(X) / scale, expected / scale)
    assert_close(srcad.hvp(total, backend=backend)(X, A[0]) / scale, expected @ A[0] / scale)


Pair = collections.namedtuple("Pair", "u v")


@pytest.mark.parametrize("form", ["__call__", "general"])
@pytest.mark.parametrize("mode", ["forward", "reverse", "auto"])
def test_structures(mode, form):
    def f(p, s):
        return Pair(p["w"] * s, s * s)

    derivative = getattr(srcad.jacobian(f, wrt=(0, "s"), mode=mode), form)
    u, v = found = derivative({"w": X[:2].astype(np.float32), "n": 3}, 1.5)
    assert type(found) is Pair
    assert u[0]["n"] is None
    assert u[0]["w"].dtype == np.float32
    assert_close(u[0]["w"], 1.5 * np.eye(2))
    assert_close(u[1], X[:2])
    assert_close(v[0]["w"], [0, 0])
    assert (v[1], np.ndim(v[1])) == (3.0, 0)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_the_function_runs_once(mode, capsys):
    def f(x):
        print("ran")
        x *= 2
        return x * x

    x = X.copy()
    assert_close(srcad.jacobian(f, mode=mode)(x), np.diag(8 * X))
    assert_close(x, 2 * X)
    assert capsys.readouterr().out == "ran\n"


def test_an_empty_argument():
    derivative = srcad.jacobian(lambda x: np.cumsum(x * x), mode="forward")
    assert_close(derivative(X[:2]), [[2 * X[0], 0], 2 * X[:2]])
    assert derivative(X[:0]).shape == (0, 0)


def test_a_jacobian_is_differentiated_again():
    def trace(x):
        return np.trace(srcad.jacobian(gathers)(x))

    assert_close(srcad.grad(trace)(X), differences(trace, (X,)))


def test_an_unknown_mode_is_refused():
    with pytest.raises(srcad.SrcadError, match="'auto' or 'forward' or 'reverse'"):
        srcad.jacobian(products, mode="backward")
