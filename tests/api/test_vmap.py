"""`vmap` gives what a loop gives, and runs the examples together where it can."""

import math
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import srcad
from srcad import nn
from srcad.compiler.ir.nodes import Loop, walk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 4))
W = RNG.normal(size=(4, 4)) + 3 * np.eye(4)


def layers(w, x):
    hidden = nn.relu(w @ x) + np.tanh(x @ w)
    return nn.log_softmax(hidden)[1] + np.linalg.norm(hidden) + np.max(x) * np.std(w @ x)


def branches(w, x):
    if x[0] > 0.3:
        y = np.sqrt(x[0]) * (w @ x)
    elif x[1] < 0:
        y = w[0] * math.exp(x[1])
    else:
        return np.sum(x * x) * w[1, 1]
    return np.sum(np.sin(y))


def recurrence(w, x):
    state = np.zeros(4)
    for t in range(len(x)):
        state = np.tanh(w @ state + x[t])
        if state[0] < 0:
            state = state * state
    return state.sum()


def until_converged(w, x):
    target, root = w[0, 0] ** 2 + x @ x * 30, 1.0
    while abs(root * root - target) > 1e-9:
        root = (root + target / root) / 2
    return root


def ragged(w, x):
    total = 1.0
    for k in range(int(abs(x[0]) * 2), int(abs(x[1]) * 4)):
        total = np.sin(total) + w[k % 4, 1] * x[k % 4]
    return total


def leaves_early(w, x):
    total = 0.5
    for k in range(4):
        if x[k] > 0.4:
            break
        total = total * np.cos(x[k] * w[k, k])
    return total


def writes(w, x):
    u = np.outer(x, w[0]) / 5
    for _ in range(3):
        u[1:-1] += 0.1 * (u[2:] - u[:-2]) ** 2
        u.T[0] *= w[1]
    if x[2] > 0:
        u[0, 1:] = x[1:] * u[3, 3]
    u[np.argmax(x)] = 0.0
    return np.sum(u * u)


def linear_algebra(w, x):
    a = w @ w.T + np.diag(x * x)
    solved = np.linalg.solve(a, x) + np.linalg.solve(w, x)
    return solved @ solved + np.linalg.slogdet(a)[1] + np.trace(np.linalg.cholesky(a))


def without_a_rule(w, x):
    return np.sum(np.convolve(x, w[0]) ** 2) + np.sum(np.cumsum(np.pad(x, 1)) ** 2)


def grows_a_list(w, x):
    seen, state = [], x
    for _ in range(20):
        state = np.sin(w @ state) * 0.3
        seen.append(state)
    return np.sum(np.array(seen) ** 2)


def activations(w, x):
    h = w @ x
    return nn.softmax(h)[0] + nn.sigmoid(h[1]) + nn.softplus(h[2]) + nn.rsqrt(h @ h) + nn.relu(h[3])


def spectra(w, x):
    smooth = np.fft.irfft(np.fft.rfft(w @ x) ** 2)
    return np.sum(np.abs(np.fft.ifft(np.fft.fft(smooth) * x)) ** 2)


TOGETHER = [layers, branches, recurrence, until_converged, ragged, leaves_early, writes]
TOGETHER += [linear_algebra, without_a_rule, grows_a_list]


def maps_left(mapped, *args):
    """How many loops over the examples the compiled code has."""
    unit = mapped.compiled.dispatcher().pool.unit(mapped.function, args, {})
    assert unit.function is not None, unit.reason
    return sum(isinstance(each, Loop) and each.is_map for each in walk(unit.function.body))


def ran_together(mapped, *args):
    variants = mapped.compiled.dispatcher().variants
    return not maps_left(mapped, *args) and all(each.careful is None for each in variants)


def slope(f, w, step=1e-6):
    basis = np.eye(w.size).reshape(-1, *w.shape) * step
    return np.reshape([(f(w + e) - f(w - e)) / (2 * step) for e in basis], w.shape)


@pytest.mark.parametrize("f", TOGETHER)
def test_values(f):
    mapped, expected = srcad.vmap(f, (None, 0)), [f(W, x) for x in X]
    np.testing.assert_allclose(mapped(W, X), expected, rtol=1e-12)
    np.testing.assert_allclose(mapped.general(W, X), expected, rtol=1e-12)
    assert ran_together(mapped, W, X)


@pytest.mark.parametrize("f", [activations, spectra])
def test_activations_and_transforms_need_no_loop(f):
    mapped = srcad.vmap(f, (None, 0))
    np.testing.assert_allclose(mapped(W, X), [f(W, x) for x in X], rtol=1e-12)
    unit = mapped.compiled.dispatcher().pool.unit(f, (W, X), {})
    assert not any(isinstance(each, Loop) for each in walk(unit.function.body))


@pytest.mark.parametrize("f", TOGETHER)
def test_per_example_gradients(f):
    mapped = srcad.vmap(srcad.grad(f), (None, 0))
    expected = [slope(lambda w, x=x: f(w, x), W) for x in X]
    np.testing.assert_allclose(mapped(W, X), expected, rtol=1e-5, atol=1e-6)
    assert ran_together(mapped, W, X)


@pytest.mark.parametrize("f", TOGETHER)
def test_a_map_is_differentiated(f):
    def loss(w):
        return np.sum(np.sin(srcad.vmap(f, (None, 0))(w, X)))

    expected = slope(lambda w: sum(np.sin(f(w, x)) for x in X), W)
    np.testing.assert_allclose(srcad.grad(loss)(W), expected, rtol=1e-4, atol=1e-5)
    assert srcad.jvp(loss, (W,), (W,))[1] == pytest.approx(np.sum(expected * W), 1e-4, 1e-4)


@pytest.mark.parametrize("f", [layers, recurrence])
def test_machine_code(f):
    mapped = srcad.vmap(srcad.grad(f, backend="native"), (None, 0))
    assert mapped.backend == "native"
    expected = [slope(lambda w, x=x: f(w, x), W) for x in X]
    np.testing.assert_allclose(mapped(W, X), expected, rtol=1e-5, atol=1e-6)
    assert maps_left(mapped, W, X) == 1


@pytest.mark.parametrize("f", [branches, recurrence, until_converged])
def test_second_derivatives(f):
    one = srcad.hessian(f, 1)
    expected = [one.general(W, x) for x in X]
    np.testing.assert_allclose(srcad.vmap(one, (None, 0))(W, X), expected, atol=1e-9)


def test_the_tape_follows_a_map():
    def loss(w):
        return np.sum(srcad.vmap(srcad.grad(branches, 1), (None, 0))(w, X) ** 2)

    gradient = srcad.grad(loss)
    expected = slope(loss, W)
    np.testing.assert_allclose(gradient.general(W), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gradient(W), expected, rtol=1e-5, atol=1e-5)


def test_maps_nest():
    def distance(a, b):
        return np.sqrt(np.sum((a - b) ** 2))

    pairs = srcad.vmap(srcad.vmap(distance, (None, 0)), (0, None))
    np.testing.assert_allclose(pairs(X, X[:9] + 1), np.linalg.norm(X[:, None] - X[:9] - 1, axis=2))
    assert ran_together(pairs, X, X[:9] + 1)


class Point(NamedTuple):
    position: np.ndarray
    name: str


def described(point, table, *, scale=1):
    size = np.sum(point.position * table["a"]) * scale
    return {"size": size, "pair": (point.position * 2, int(size > 0)), "name": point.name}, None


@pytest.mark.parametrize("how", ["__call__", "general"])
def test_structures_axes_and_keywords(how):
    call = getattr(srcad.vmap(described, (0, -1)), how)
    found, nothing = call(Point(X, "p"), {"a": X.T + 1}, scale=3)
    sizes = 3 * np.sum(X * (X + 1), axis=1)
    np.testing.assert_allclose(found["size"], sizes)
    np.testing.assert_array_equal(found["pair"][0], 2 * X)
    np.testing.assert_array_equal(found["pair"][1], (sizes > 0).astype(int), strict=True)
    assert (found["name"], nothing) == ("p", None)


def test_a_layer_that_keeps_its_input():
    class Layer:
        def __init__(self):
            self.weights = W

        def __call__(self, x):
            self.x = x
            return np.sum(self.weights @ self.x)

    found = srcad.vmap(srcad.grad(lambda layer, x: layer(x)), (None, 0))(Layer(), X)
    np.testing.assert_allclose(found.weights, np.ones((4, 1)) * X[:, None])


def test_only_second_derivatives_warn_of_a_kink():
    def f(x):
        return np.cos(np.linalg.norm(x))

    batch = X * (np.arange(12) != 3)[:, None]
    with warnings.catch_warnings(action="error"):
        assert not srcad.vmap(srcad.grad(f))(batch)[3].any()
        srcad.vmap(srcad.hessian(f))(X)
    with pytest.warns(srcad.SrcadWarning, match="norm"):
        srcad.vmap(srcad.hessian(f))(batch)


def test_results_are_the_caller_s_own():
    found = srcad.vmap(lambda x, w: (x, w, x * 2, x * 2), (0, None))(X, W)
    for k, each in enumerate(found):
        assert each.flags.writeable
        assert not any(np.shares_memory(each, other) for other in (X, W, *found[:k]))


def test_single_precision_is_kept():
    def f(w, x):
        return np.sum(np.tanh(w @ x) * 0.1) * float(x[0])

    w, x = W.astype(np.float32), X.astype(np.float32)
    mapped = srcad.vmap(srcad.value_and_grad(f), (None, 0))
    values, gradients = mapped(w, x)
    np.testing.assert_allclose(values, np.array([f(w, row) for row in x]), 1e-4, 1e-6, strict=True)
    assert gradients.dtype == np.float32


def test_writes_to_the_examples_happen_once():
    def doubled(x):
        x *= 2
        return x[1:]

    given = X.copy()
    np.testing.assert_array_equal(srcad.vmap(doubled)(given), 2 * X[:, 1:])
    np.testing.assert_array_equal(given, 2 * X)


def test_examples_run_in_order():
    def running(total, x):
        total += x
        return total

    np.testing.assert_allclose(srcad.vmap(running, (None, 0))(np.zeros(4), X), np.cumsum(X, 0))


def test_draws_are_those_of_a_loop():
    def noisy(x, rng):
        return x + rng.normal(size=4)

    found = srcad.vmap(noisy, (0, None))(X, np.random.default_rng(1))
    np.testing.assert_array_equal(found, X + np.random.default_rng(1).normal(size=X.shape))


def test_an_example_raises():
    with pytest.raises(ValueError, match=r"math domain|expected a"):
        srcad.vmap(lambda x: (math.log(x[0]), x)[1])(X)


def test_a_large_batch_is_taken_in_chunks(monkeypatch):
    monkeypatch.setattr("srcad.compiler.batching.chunks._LARGEST_ARRAY", 160)

    def f(x):
        return np.sum(np.outer(x, x) ** 2)

    mapped, batch = srcad.vmap(srcad.grad(f)), RNG.normal(size=(45, 4))
    np.testing.assert_allclose(mapped(batch), 4 * batch * np.sum(batch**2, 1, keepdims=True))
    assert ran_together(mapped, batch)
    assert "range(0, x_rows, 10)" in srcad.source(mapped, optimized=True)


def test_a_method_and_a_pickle():
    class Model:
        weights = W

        @srcad.vmap
        def predict(self, x):
            return self.weights @ x

    np.testing.assert_allclose(Model().predict(X), X @ W.T)
    restored = pickle.loads(pickle.dumps(srcad.vmap(srcad.grad(layers), (None, 0))))
    np.testing.assert_allclose(restored(W, X)[3], srcad.grad(layers)(W, X[3]))


@pytest.mark.parametrize(
    ("f", "in_axes", "args", "message"),
    [
        (layers, 0, (W, X), "`w` has 4 and `x` has 12"),
        (layers, (0,), (W, X), "has 1 entries, but layers_vmap got 2"),
        (layers, (None, 2), (W, X), r"axis 2 of `x`, which has shape \(12, 4\)"),
        (layers, 0, (2.0, X), "`w`: it is a float that holds no array"),
        (layers, (None, 0), (W, X[:0]), "no examples"),
        (layers, None, (W, X), "must give an axis"),
        (layers, "x", (W, X), "must be an axis"),
        (lambda x: x[x > 0], 0, (X,), r"test_vmap.py:\d+: .* has shape \(\d,\) for example"),
        (lambda x: x[:1] * 2 if x[0] > 0 else x, 0, (X,), r"has shape \(4,\) for example 1"),
        (lambda x: {bool(x[0] > 0): x}, 0, (X,), r"has no entry \[True\] for example 1"),
        (lambda x: x if x[0] > 0 else None, 0, (X,), "is a NoneType for example"),
    ],
)
def test_bad_calls(f, in_axes, args, message):
    with pytest.raises(srcad.SrcadError, match=message):
        srcad.vmap(f, in_axes)(*args)
