"""`map_gradient` in compiled code gives what the tape gives."""

import functools

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, is_compiled

RNG = np.random.default_rng(0)
W, XS = 2 * RNG.normal(size=(3, 3)), RNG.normal(size=(100, 3))
X = np.array([0.5, -2.0, 3.0])


def clipped(g, limit=0.1):
    return np.clip(g, -limit, limit)


def recurrent(w, limit):
    h, total = np.zeros(3), 0.0
    for x in XS:
        h = srcad.map_gradient(np.tanh(w @ h + x), lambda g: np.clip(g, -limit, limit))
        total += h[0]
    return total


def by_hand(w, limit):
    states = [np.zeros(3)]
    for x in XS:
        states.append(np.tanh(w @ states[-1] + x))
    d_w, d_h = np.zeros((3, 3)), np.zeros(3)
    for before, h in zip(states[-2::-1], states[:0:-1], strict=True):
        d_sum = clipped(d_h + np.eye(3)[0], limit) * (1 - h**2)
        d_w, d_h = d_w + np.outer(d_sum, before), w.T @ d_sum
    return d_w


@pytest.mark.parametrize("backend", BACKENDS)
def test_clipping_in_a_loop_compiles(backend):
    derivative = srcad.grad(recurrent, backend=backend)
    for limit in (0.1, 0.5):
        assert_close(derivative(W, limit), by_hand(W, limit))
    assert is_compiled(derivative, W, 0.1)
    assert derivative.cache_info().misses <= 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("check_finite", [False, True])
def test_it_compiles_in_a_piece(backend, check_finite):
    log = []
    derivative = srcad.grad(
        lambda w: log.append(1) or recurrent(w, 0.1), backend=backend, check_finite=check_finite
    )
    assert_close(derivative(W), by_hand(W, 0.1))
    assert derivative.caller.last.taped.total() < 10
    assert_close(srcad.vjp(recurrent, W, 0.1, backend=backend)[1](1.0)[0], by_hand(W, 0.1))


def halved_in_place(g):
    g *= 0.5
    return g


class Reversal:
    def __init__(self):
        self.strength = 2.0

    def __call__(self, g):
        return -self.strength * g


REVERSAL, TIGHT = Reversal(), functools.partial(clipped, limit=0.01)


def twice_on_one_value(x):
    return np.sum(3 * srcad.map_gradient(x, clipped) + srcad.map_gradient(x, clipped))


def on_an_invariant(x):
    total = 0.0
    for i in range(100):
        total += i * srcad.map_gradient(x[0], TIGHT)
    return total


def in_place(x):
    y = x * x
    return np.sum(srcad.map_gradient(y, halved_in_place) + y)


def reversed_by_an_object(x):
    return np.sum(srcad.map_gradient(x, REVERSAL) ** 2)


def normalised_where_a_cotangent_arrives(x):
    total, h = 0.0, x[0]
    for _ in range(40):
        total += h
        h = srcad.map_gradient(0.5 * h, lambda g: g / abs(g))
    return total


def reads_a_later_value(x):
    scale = 1.0
    y = srcad.map_gradient(x, lambda g: g * scale)
    scale = 3.0
    return np.sum(y)


def written_afterwards(x):
    y = x * 2
    z = srcad.map_gradient(y, clipped)
    y[0] = 1.0
    return np.sum(z * z)


CASES = [
    (twice_on_one_value, [0.2, 0.2, 0.2], True),
    (on_an_invariant, [0.99, 0, 0], True),
    (in_place, 3 * X, True),
    (reversed_by_an_object, -4 * X, True),
    (normalised_where_a_cotangent_arrives, [1.5, 0, 0], False),
    (reads_a_later_value, [3, 3, 3], False),
    (written_afterwards, [0, -0.2, 0.2], False),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("f", "expected", "compiles"), CASES)
def test_both_forms_agree(f, expected, compiles, backend):
    derivative = srcad.grad(f, backend=backend)
    assert_close([derivative(X), derivative.general(X)], [np.array(expected, float)] * 2)
    assert is_compiled(derivative, X) == compiles


@pytest.mark.parametrize("backend", BACKENDS)
def test_other_operators(backend):
    def f(x):
        return srcad.map_gradient(x, REVERSAL) ** 3

    assert_close(srcad.jvp(f, (X,), (X,), backend=backend)[1], 3 * X**3)
    assert_close(srcad.jacobian(f, backend=backend)(X), np.diag(-6 * X**2))
    second = srcad.grad(lambda x: np.sum(srcad.elementwise_grad(f)(x)), backend=backend)
    assert_close([second(X), second.general(X)], [24 * X] * 2)
    assert_close(srcad.vmap(srcad.grad(f), backend=backend)(X), -6 * X**2)
