"""Users' rules, overrides, stopped gradients and partial graphs."""

import ast
import threading

import numpy as np
import pytest
from scipy import special

import srcad
from srcad import nn
from tests.reference import BACKENDS, assert_close

X = np.array([0.5, -1.5, 2.0])
both_backends = pytest.mark.parametrize("backend", BACKENDS)


def scale(x, k):
    return x * k


@srcad.register_gradient(scale)
def scale_gradient(g, out, x, k):
    return 10 * g * k, np.sum(g * x)


@srcad.register_zero_gradient
def bucket(x):
    return x * 0.25


def cube(x):
    return x**3


@srcad.register_jvp(cube)
def cube_jvp(tangents, out, x):
    return tangents[0] * 30 * x**2


@both_backends
def test_registered_rules_serve_both_modes(backend):
    def f(x, k):
        return np.sum(scale(x, k) + bucket(x) + cube(x))

    d_x, d_k = srcad.grad(f, (0, 1), backend=backend)(X, 2.0)
    assert_close([*d_x, d_k], [*(20 + 30 * X**2), 1.0])
    assert_close(srcad.jvp(f, (X, 2.0), (X, 0.0), backend=backend)[1], d_x @ X)
    assert_close(srcad.hessian(f, backend=backend)(X, 2.0), np.diag(60 * X))


def test_the_registry_lists_users_and_built_in_rules():
    entry = srcad.registry.lookup(np.tanh)
    assert (entry.name, entry.function) == ("numpy.tanh", np.tanh)
    assert entry.reverse and entry.forward
    assert srcad.registry.lookup(lambda: 0) is None
    assert {np.tanh, scale} <= {e.function for e in srcad.registry.entries() if e.reverse}


@both_backends
def test_overrides_cover_every_spelling_and_end_with_their_block(backend):
    derivative = srcad.grad(lambda x: (x * X).sum(), backend=backend)
    assert_close(derivative(X), X)
    with srcad.override_gradients({np.multiply: lambda g, out, a, b: (g, g)}):
        assert_close(derivative(X), [1, 1, 1])
        with srcad.override_gradients({np.sum: lambda g, out, a: np.full(3, 5 * g)}):
            assert_close(derivative(X), [5, 5, 5])
        assert_close(derivative(X), [1, 1, 1])
    assert_close(derivative(X), X)


@both_backends
def test_overrides_bound_to_one_function(backend):
    def f(x):
        return nn.relu(x) @ np.array([-1.0, 1.0, 2.0])

    guided = {nn.relu: lambda g, out, x: g * (x > 0) * (g > 0)}
    assert_close(srcad.grad(f, overrides=guided, backend=backend)(X), [0, 0, 2])
    assert_close(srcad.grad(f, backend=backend)(X), [-1, 0, 2])


def test_threads_do_not_see_each_others_overrides():
    derivative, found = srcad.grad(lambda x: np.sin(x)), []
    with srcad.override_gradients({np.sin: lambda g, out, x: 7 * g}):
        thread = threading.Thread(target=lambda: found.append(derivative(0.0)))
        thread.start()
        thread.join()
        found.append(derivative(0.0))
    assert found == [1, 7]


@both_backends
@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda g, out, a, b: (g,), "2 gradients"), (lambda g, out, a, b: (g[:2], g), r"\(3,\)")],
)
def test_a_broken_rule(rule, message, backend):
    derivative = srcad.grad(
        lambda x: np.sum(np.hypot(x, X)), overrides={np.hypot: rule}, backend=backend
    )
    with pytest.raises(srcad.RuleError, match=message):
        derivative(X)


def test_an_unwanted_gradient_of_a_users_rule_is_not_computed():
    def f(x, k):
        return scale(x, k)[0]

    assert "sum" in srcad.source(srcad.grad(f, 1), X, 2.0).replace(".dot(", "sum")
    assert "sum" not in srcad.source(srcad.grad(f, 0), X, 2.0).replace(".dot(", "sum")


@both_backends
def test_stop_gradient_needs_no_rule_upstream(backend):
    def f(params):
        frozen = srcad.stop_gradient({"a": special.itstruve0(params["a"]), "b": [params["b"]]})
        return np.sum(frozen["a"] * params["c"]) * frozen["b"][0]

    found = srcad.grad(f, backend=backend)({"a": X, "b": 2.0, "c": X})
    assert_close([*found["a"], found["b"]], [0, 0, 0, 0])
    assert_close(found["c"], 2 * special.itstruve0(X))


@both_backends
def test_stop_gradient_holds_at_higher_order(backend):
    def f(x):
        return np.sum(x**2 * srcad.stop_gradient(x))

    assert_close(srcad.hessian(f, backend=backend)(X), np.diag(2 * X))
    code = ast.unparse(ast.parse(srcad.source(srcad.grad(f), X)))  # without its comments
    assert "stop_gradient" not in code


def test_a_call_without_a_rule_is_refused_at_its_line():
    def inner(x):
        try:
            return special.itstruve0(x)
        except Exception:
            return x

    def f(x, other):
        return np.sum(inner(x) * other)

    with pytest.raises(srcad.SrcadError) as caught:
        srcad.grad(f)(X, X)
    for part in (
        __file__,
        "return special.itstruve0(x)",
        "^^^",
        "in f",
        "`x`",
        "register_gradient",
    ):
        assert part in str(caught.value)
    assert_close(srcad.grad(f, 1)(X, X.copy()), special.itstruve0(X))


@both_backends
def test_map_gradient(backend):
    seen = []

    def clip(g):
        seen.append(g.copy())
        return np.clip(g, -1, 2)

    assert_close(
        srcad.grad(lambda x: np.sum(srcad.map_gradient(x, clip) ** 2), backend=backend)(X),
        [1, -1, 2],
    )
    assert_close(seen, [2 * X])


def network(x, w):
    hidden = x * w
    out = hidden**2
    return np.sum(out + hidden)


@both_backends
def test_calc_gradient(backend):
    def gradients(*names, **options):
        return srcad.calc_gradient(network, *names, backend=backend, **options)(X, 2.0)

    assert_close(gradients("return", ["hidden", "x"]), [4 * X + 1, 8 * X + 2])
    assert_close(gradients("out", "hidden", target_gradients=X), [4 * X * X])
    assert_close(gradients("return", "x", no_grad_set="out"), [[2, 2, 2]])
    assert gradients("hidden", "out") == [None]
    with pytest.raises(srcad.SrcadError, match="it has x, w, hidden, out, return"):
        gradients("loss", "x")


def test_calc_gradient_is_differentiated_again():
    by_hidden = srcad.calc_gradient(network, "return", "hidden")
    assert_close(
        srcad.grad(lambda w: np.sum(by_hidden(X, w)[0] ** 2))(2.0), np.sum(4 * X * (4 * X + 1))
    )
