"""The operators' options, structures and conventions."""

import collections
import dataclasses
import inspect
import math
import threading

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close

X = np.array([0.5, -1.5, 2.0])
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    bias: float
    layers: int = 2
    name: str = "m"


@pytest.fixture(params=[*BACKENDS, "general"])
def grad(request):
    """`srcad.grad` on each back end, and in the general form."""
    if request.param == "general":
        return lambda *args, **options: srcad.grad(*args, **options).general
    return lambda *args, **options: srcad.grad(*args, backend=request.param, **options)


def scaled(x, k=2.0, *, shift=0.0):
    """Scales."""
    return np.sum(k * (x + shift) ** 2)


def test_wrt_takes_positions_names_and_defaults(grad):
    assert_close(grad(scaled)(X), 4 * X)
    assert_close(grad(scaled, "k")(X), X @ X)
    assert_close(grad(scaled, argnums=1)(k=3.0, x=X), X @ X)
    d_shift, d_x = grad(scaled, ("shift", 0))(X, 1.0, shift=1.0)
    assert_close([d_shift, *d_x], [np.sum(2 * X + 2), *(2 * X + 2)])


def test_aux(grad):
    def f(x):
        return x @ x, {"largest": np.max(x)}

    gradient, aux = grad(f, has_aux=True)(X)
    assert_close(gradient, 2 * X)
    assert aux == {"largest": 2.0}
    assert srcad.value_and_grad(f, has_aux=True)(X)[0] == (6.5, aux)


def test_a_gradient_has_its_arguments_structure_and_dtype(grad):
    def f(tree):
        model, point = tree["model"], tree["rest"][0]
        return np.sum(model.weights**model.layers) * model.bias + point.x * point.y[0]

    single = X.astype(np.float32)
    found = grad(f)({"model": Model(single, 3.0), "rest": [Point(2.0, (5.0,))], "on": True})
    assert found["rest"] == [Point(5.0, (2.0,))]
    assert (found["on"], found["model"].layers, found["model"].name) == (None, None, None)
    assert found["model"].weights.dtype == np.float32
    assert_close(found["model"].weights, 6 * X)


def test_gradients_are_the_callers_own(grad):
    a, b = grad(lambda x, y: np.sum(x + y), (0, 1))(X, X.copy())
    a += 1
    assert_close([a, b], [[2, 2, 2], [1, 1, 1]])
    assert not np.shares_memory(grad(lambda x, y: x @ y)(X * 2, X), X)


def test_integers(grad):
    assert grad(lambda x: x**2)(3) == 6.0
    found = grad(lambda i: np.sum(X[i]))(np.array([0, 2]))
    assert (found.tolist(), found.dtype.kind) == ([0, 0], "i")
    with pytest.raises(srcad.SrcadError, match="separate arguments"):
        grad(lambda i: X[i] * i)(1)


def test_complex_arguments_descend(grad):
    assert_close(grad(lambda z: abs(z) ** 2 + z.imag)(1 + 2j), 2 + 5j)


def test_arguments_that_share_memory(grad):
    assert_close(grad(lambda x, y: x @ y**2, (0, 1))(X, X), [X**2, 2 * X**2])


def test_kinks_and_ties(grad):
    def softplus(x):
        return max(x, 0) + math.log1p(math.exp(-abs(x)))

    assert grad(softplus)(0.0) == 0.5
    assert_close(grad(np.max)(np.array([1.0, 1.0, 0.0])), [0.5, 0.5, 0])
    assert_close(grad(np.linalg.norm)(np.zeros(2)), [0, 0])


def test_what_is_thrown_away_contributes_nothing(grad):
    def f(x):
        with np.errstate(all="ignore"):
            y = np.log(x)
            y[1] = 0
            return np.sum(np.where(x > 0, np.sqrt(x), 0)) + np.sum(y)

    assert_close(grad(f)(X), [0.5**-0.5 / 2 + 2, 0, 2**-0.5 / 2 + 0.5])


def test_unconnected(grad):
    def f(x, y):
        return np.sum(x) + np.argmax(y)

    assert_close(grad(f, 1)(X, X), 0 * X)
    assert grad(f, 1, unconnected="none")(X, X) is None
    assert_close(grad(lambda x: 0 * np.sum(x), unconnected="none")(X), 0 * X)
    with pytest.raises(srcad.SrcadError, match=r"`y`(?s:.*)argmax"):
        grad(f, 1, unconnected="error")(X, X)


def test_an_array_result_is_refused(grad):
    with pytest.raises(srcad.SrcadError, match=r"shape \(3,\).*jacobian or srcad.vjp"):
        grad(np.sin)(X)


def test_offsets_that_change_after_use(grad):
    def split(x):
        offsets, total = [0, 1], 0.0
        for k in range(3):
            total += (k + 1) * np.sum(x[offsets[0] : offsets[1]] ** 2 + x[offsets[:1]])
            offsets[0] += 1
            offsets[1] += 1
        return total

    assert_close(grad(split)(X), [1, 2, 3] * (2 * X + 1))


def test_decorators_and_methods():
    class Spring:
        stiffness = 3.0

        @srcad.grad
        def force(self, x):
            return self.stiffness * x**2 / 2

    @srcad.grad(wrt="w")
    def slope(x, w):
        return x * w

    assert (Spring().force(2.0), slope(4.0, 1.0)) == (6.0, 4.0)


def test_name_doc_and_signature():
    derivative = srcad.grad(scaled)
    assert derivative.__name__ == "scaled_grad"
    assert derivative.__doc__ == "The gradient of `scaled`.\n\nScales."
    assert inspect.signature(derivative) == inspect.signature(scaled)


def test_a_pullback_outlives_changes_to_the_arguments():
    x = X.copy()
    result, pullback = srcad.vjp(lambda x, n: {"a": x**n, "b": x[0]}, x, 3)
    x[:] = 7
    assert_close(result["a"], X**3)
    for seed in (1.0, 2.0):
        d_x, d_n = pullback({"a": np.full(3, seed), "b": 1.0})
        assert_close(d_x, seed * 3 * X**2 + [1, 0, 0])
        assert d_n is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_forward_over_reverse_through_writes(backend):
    def power(x):
        u = np.ones(3)
        for _ in range(4):
            u *= x
        return np.sum(u)

    gradient, tangent = srcad.jvp(srcad.grad(power), (X,), (X + 1,), backend=backend)
    assert_close([gradient, tangent], [4 * X**3, 12 * X**2 * (X + 1)])


def test_inner_derivatives_are_not_confused_with_outer(grad):
    assert grad(lambda x: x * srcad.grad(lambda y: x + y)(1.0))(1.0) == 1


@pytest.mark.parametrize("modes", ["rrrr", "ffff", "rfrf", "frrf"])
def test_fourth_order_in_any_mix_of_modes(modes):
    def derived(f, mode):
        return srcad.grad(f) if mode == "r" else lambda x: srcad.jvp(f, (x,), (1.0,))[1]

    def f(x):
        u = np.ones(2)
        for _ in range(5):
            u[0] *= x
        return u[0] + math.sin(x)

    for mode in modes:
        f = derived(f, mode)
    assert_close(f(0.7), 120 * 0.7 + math.sin(0.7))


def test_check_grad_names_the_worst_entry():
    def square(x):
        return x * x

    srcad.check_grad(lambda x: np.sum(square(x) ** 2), X, order=2)
    wrong = {square: lambda g, out, x: g * 2 * x * np.array([1, 1.1, 1])}
    with pytest.raises(AssertionError, match=r"x\[1\]"):
        srcad.check_grad(lambda x: np.sum(square(x)), X, overrides=wrong)


def test_a_new_length_compiles_nothing_and_a_new_global_is_seen(monkeypatch):
    monkeypatch.setenv("SRCAD_CACHE", "0")
    factor, inner = 2.0, np.sin

    def f(x):
        return factor * np.sum(inner(x))

    derivative = srcad.grad(f)
    derivative(X)
    factor = 3.0
    assert_close(derivative(np.ones(7)), 3 * np.cos(np.ones(7)))
    assert tuple(derivative.cache_info()) == (1, 1, 0)
    inner = np.exp
    assert_close(derivative(X), 3 * np.exp(X))


@pytest.mark.parametrize("backend", BACKENDS)
def test_exceptions_keep_their_type_and_the_users_line(backend):
    def f(x, i):
        x[0] += 1
        return math.log(x[i])

    derivative, x = srcad.grad(f, backend=backend), X.copy()
    for index, error in ((3, IndexError), (-4, IndexError), (1, ValueError)):
        with pytest.raises(error) as caught:
            derivative(x, index)
        assert any("math.log(x[i])" in str(entry.statement) for entry in caught.traceback)
    assert x[0] == 3.5
    assert_close(derivative(x, -1), [0, 0, 0.5])


@pytest.mark.parametrize("backend", BACKENDS)
def test_many_threads_share_one_gradient_function(backend):
    def f(x, n):
        u = x.copy()
        for _ in range(n):
            u *= x
        return np.sum(u)

    derivative, barrier, found = srcad.grad(f, backend=backend), threading.Barrier(6), {}

    def work(n):
        barrier.wait()
        found[n] = [(derivative if k % 2 else derivative.general)(X, n) for k in range(30)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in range(6):
        assert_close(found[n], [(n + 1) * X**n] * 30)


def test_an_interrupt_leaves_the_function_usable():
    def f(x, hook):
        y = np.sin(x)
        hook()
        return np.sum(y)

    def interrupt():
        raise KeyboardInterrupt

    derivative = srcad.grad(f)
    with pytest.raises(KeyboardInterrupt):
        derivative(X, interrupt)
    assert_close(derivative(X, dict), np.cos(X))


def test_a_huge_gradient_gives_no_warning(recwarn):
    gradient = srcad.grad(lambda x, w: np.sum(np.sin(x) * w))(np.zeros(3), np.full(3, 1e200))
    np.testing.assert_array_equal(gradient, np.full(3, 1e200))
    assert not recwarn.list
