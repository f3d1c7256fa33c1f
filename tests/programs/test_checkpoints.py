import tracemalloc

import numpy as np
import pytest

import srcad
from srcad.tape.values.replay import Recomputed
from tests.reference import BACKENDS, assert_close, check_gradient, differences

X = np.cos(np.arange(6.0))


def in_place(x, steps):
    u = x.copy()
    inner = u[1:-1]
    for _ in srcad.checkpointed(range(steps)):
        inner += 0.1 * np.sin(u[2:] - u[:-2]) * x[0]
    u *= u
    return np.sum(u * u)


def rebound(x, steps):
    u, total = x, 0.0
    for t in srcad.checkpointed(range(3, 2 * steps, 2)):
        u = np.sin(u) + x / t
        total += u[t % 6] ** 2
    return total


def swapped_buffers(x, steps):
    u, v = x.copy(), np.zeros(6)
    for _ in srcad.checkpointed(range(steps)):
        v[:] = np.sin(u[::-1]) + 0.3 * u
        u, v = v, u
    return np.sum(u * v)


def leaves_early(x, steps):
    s = x[0]
    for t, y in enumerate(srcad.checkpointed(np.ones(steps))):
        s = s + 0.1 * y * np.cos(s * x[1])
        if t == 6:
            break
    return s


def writes_its_argument(x, steps):
    for _ in srcad.checkpointed(range(steps)):
        x[1:] += 0.1 * np.sin(x[:-1])
    return np.sum(x**2)


def layer(u, w):
    return np.tanh(np.sin(u) * w), u[0]


saved_layer = srcad.checkpoint(layer)


def function_in_a_loop(x, steps):
    u, total = x, 0.0
    for _ in range(steps):
        u, first = saved_layer(u, w=x)
        total += first
    return total + np.sum(u)


def function_that_writes(x, steps):
    def step(u):
        u[1:] *= np.cos(u[:-1])

    u = x * steps
    srcad.checkpoint(step)(u)
    srcad.checkpoint(step)(u[::-1])
    return np.sum(u**2)


def nested(x, steps):
    u = x.copy()
    for _ in srcad.checkpointed(range(steps)):
        for _ in srcad.checkpointed(range(3)):
            u[:] = saved_layer(u, x)[0] + 0.5
    return np.sum(u**2)


PROGRAMS = [
    *(in_place, rebound, swapped_buffers, leaves_early, writes_its_argument),
    *(function_in_a_loop, function_that_writes, nested),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", PROGRAMS)
def test_gradient(function, backend):
    for steps in (11, 0, 1):
        check_gradient(function, X, steps, backend=backend, compiled=True)


@pytest.mark.parametrize("function", PROGRAMS)
def test_general_form(function):
    assert_close(srcad.grad(function).general(X.copy(), 11), differences(function, (X, 11)))


@pytest.mark.parametrize("function", [in_place, rebound, function_in_a_loop])
def test_second_order(function):
    expected = differences(srcad.grad(function), (X, 7))
    assert_close(srcad.hvp(function)(X, X, 7), expected @ X)
    twice = srcad.grad(lambda x: np.sum(srcad.grad(function)(x, 7) * X))
    assert_close(twice(X), expected @ X)


def test_effects_and_draws_happen_once(capsys):
    def noisy(x, rng):
        for t in srcad.checkpointed(range(9)):
            print(t)
            x = np.sin(x) * rng.normal()
        return np.sum(x)

    gradient = srcad.grad(noisy)(X, np.random.default_rng(0))
    assert capsys.readouterr().out.split() == list("012345678")
    assert_close(gradient, differences(noisy, (X, np.random.default_rng(0))))


@pytest.mark.parametrize("form", ["__call__", "general"])
def test_saves_the_square_root_of_the_states(form):
    x, steps = np.linspace(0, 1, 20_000), 400
    derivative = getattr(srcad.grad(in_place), form)
    derivative(x, 2)
    tracemalloc.start()
    try:
        derivative(x, steps)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < steps * x.nbytes / 2


def test_a_loop_that_is_left_and_collected_while_an_array_is_logged(monkeypatch):
    kept = []

    def f(x):
        kept.append(iter(srcad.checkpointed(range(9))))
        u = x
        for _ in kept[0]:
            u = np.sin(u) * x
            break
        kept.append(None)
        return np.sum(np.sin(u * x) * u)

    def collect(self, segment, part):
        if len(kept) > 1:
            kept.clear()
        self.segment, self.part = segment, part

    expected = differences(lambda x: np.sum(np.sin(np.sin(x) * x * x) * np.sin(x) * x), (X,))
    monkeypatch.setattr(Recomputed, "__init__", collect)
    np.testing.assert_allclose(srcad.grad(f).general(X), expected, 1e-6, 1e-8)
    assert not kept


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_array_that_only_decides_a_branch_and_is_later_swapped(backend):
    def f(x):
        x, u, v = x.copy(), 0.3 * x, np.cos(x)
        for i in srcad.checkpointed(range(3)):
            if v[0] > 0.1:
                x[:2] -= v[1:3]
            if x[1] * u[i] > 0.5:
                continue
        if np.sin(x @ (u + v)) > 0.1:
            x, u = u, x
        return np.sum(np.sin(x) * u * v)

    np.testing.assert_allclose(srcad.grad(f, backend=backend)(X), differences(f, (X,)), 1e-6, 1e-8)
