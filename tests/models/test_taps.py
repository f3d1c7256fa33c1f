"""`calc_gradient`: a variable means its value, in the function or in any that it calls."""

import numpy as np
import pytest

import srcad
from srcad import nn
from tests.reference import BACKENDS, assert_close

X = np.array([1.0, 2.0])


def slopes(f, inputs, *args, targets="return", **options):
    found = srcad.calc_gradient(f, targets, inputs, **options)(*(args or [X.copy()]))
    return [g if g is None else np.asarray(g).tolist() for g in found]


def two_heads(x):
    x = 2 * x
    features = x
    x = 2 * x
    return np.sum(4 * x + 3 * features)


def used_first(x):
    y = 2 * x
    z = 5 * y
    features = y
    return np.sum(z + 3 * features)


def listed(x):
    outputs = []
    for k in (2, 3, 5):
        x = k * x
        outputs.append(x)
    features = outputs[0]
    return np.sum(x) + len(features)


def through_a_view(x):
    flat = (2 * x).reshape(-1)
    early = 5 * flat
    features = flat
    return np.sum(early + features)


def own_view(x):
    y = 2 * x
    features = y[:]
    return np.sum(3 * features + 5 * y)


def a_parameter(x):
    early = 5 * x
    features = x
    return np.sum(early + features)


CASES = {two_heads: 11, used_first: 8, listed: 15, through_a_view: 6, own_view: 3, a_parameter: 6}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", CASES)
def test_a_variable_means_its_value(f, backend):
    expected = [CASES[f]] * 2
    assert slopes(f, "features", backend=backend) == [expected]
    by_x = srcad.grad(f)(X).tolist()
    assert slopes(f, ["features", "x"], backend=backend) == [expected, by_x]


def test_numbers():
    def f(x):
        a, b = 2.0, 2.0
        features = x * a
        return features * b + a

    assert slopes(two_heads, "features", 1.0) == [11]
    assert slopes(used_first, "features", 1.0) == [8]
    assert slopes(f, ["a", "b"], 3.0) == [7, 6]


def test_nothing_flows_through_a_blocked_value():
    assert slopes(two_heads, "x", no_grad_set="features") == [None]
    assert slopes(own_view, "x", no_grad_set="features") == [[10, 10]]


def test_what_an_input_does_not_depend_on_needs_no_rule():
    def f(x, k):
        before = float(str(k))
        features = block(x * before, 1)
        return np.sum(features * float(str(k)))

    assert slopes(f, "features", X, 2.0) == [[2, 2]]


def block(x, k):
    h = k * x
    return h + x


def stack(x):
    for k in (1, 2, 3):
        x = block(x, k)
    return np.sum(x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_variables_of_callees(backend):
    names = ["block.h", "block.h[0]", "block.h[-2]", "block.return[0]", "block.x[0]", "block.x"]
    assert [g[0] for g in slopes(stack, names, backend=backend)] == [1, 12, 4, 12, 24, 4]
    assert slopes(stack, "block.h[0]", targets="block.h[2]") == [[9, 9]]
    assert slopes(stack, "x", no_grad_set="block.h[1]") == [[8, 8]]


def test_a_result_that_its_caller_overwrites():
    def f(x):
        y = block(x, 1)
        y *= 3
        y[0] = 0
        return np.sum(y)

    assert slopes(f, ["block.return", "y"]) == [[0, 3], [1, 1]]
    assert slopes(f, "x", targets="block.return") == [[2, 2]]
    values, _ = srcad.calc_gradient(f, "return", ["x", "block.return", "y"], with_values=True)(X)
    assert_close(values, [X, 2 * X, [0, 12]])


class Layer:
    def __init__(self, w):
        self.w = w

    def forward(self, x):
        h = self.w * x
        return nn.relu(h)


class Head(Layer):
    pass


class Model:
    def __init__(self):
        self.body, self.head = Layer(2.0), Head(-X + 1.5)

    def forward(self, x):
        h = self.body.forward(x)
        return np.sum(self.head.forward(h))


def test_methods():
    model = Model()
    names = ["Model.forward.h", "Head.forward.h", "Layer.forward.h[0]", "relu.return"]
    expected = [[0.5, 0], [1, 0], [0.5, 0], [1, 1]]
    assert slopes(model.forward, names) == expected
    assert slopes(Model.forward, names, model, X) == expected
    (head,) = srcad.calc_gradient(Model.forward, "return", "Head.forward.self")(model, X)
    assert head.w.tolist() == [2, 0]
    (constant,) = srcad.calc_gradient(lambda: model.forward(X), "return", "Head.forward.h")()
    assert constant.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("forward.h", "ambiguous; write 'Layer.forward.h' or 'Model.forward.h'"),
        ("Layer.forward.z", "has no variable 'z'; it has self, x, h, return"),
        ("backward.h", "those were: Layer.forward, Model.forward"),
        ("Layer.forward.h[2]", "called 2 times"),
        ("relu.x.", "has no variable"),
    ],
)
def test_names_that_do_not_fit(name, message):
    with pytest.raises(srcad.SrcadError, match=message):
        slopes(lambda x: Model.forward(MODEL, x), name)


MODEL = Model()


def test_a_tap_is_differentiated_again():
    def square(x):
        h = np.sin(x)
        return np.sum(h**3)

    by_h = srcad.calc_gradient(lambda x: 2 * square(x), "return", "square.h")
    assert_close(srcad.grad(lambda x: np.sum(by_h(x)[0]))(X), 12 * np.sin(X) * np.cos(X))


def long_history(x):
    states = []
    for _ in range(40):
        x = 0.5 * x + 0.5 * x
        states.append(x)
    return states


def test_values_and_calls_inside_loops_that_could_be_compiled():
    def f(x):
        states = long_history(x)
        features = states[3]
        return np.sum(states[-1] + 2 * features)

    def many(x):
        for _ in range(200):
            x = np.positive(block(x, 0))
        return np.sum(3 * x)

    for point in (X, 1.0):
        assert_close(slopes(f, ["features", "x"], point), 3)
        assert_close(slopes(f, "features", point), 3)
        assert_close(slopes(many, ["block.h[120]", "positive.return[199]"], point), 3)
        assert_close(slopes(many, "positive.return[100]", point), 3)


def decays(rate, steps):
    u, total = 1.0, 0.0
    for _ in range(steps):
        u = u - rate * u
        total += u * u
    return total + 3 * u


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_of_a_hot_loop_leaves_all_but_the_last_pass_compiled(backend):
    tap = srcad.calc_gradient(decays, "return", ["u", "rate"], backend=backend)
    by_u, by_rate = tap(0.001, 500)
    assert_close([by_u, by_rate], [2 * 0.999**500 + 3, srcad.grad(decays)(0.001, 500)])
    assert tap.caller.last.taped.total() < 20
    assert_close(srcad.calc_gradient(decays, "return", "u", backend=backend)(0.001, 500), [by_u])


def test_every_value_of_a_blocked_variable_of_a_hot_loop_is_blocked():
    def f(rate):
        total = 0.0
        for i in range(200):
            u = rate * i
            total += u + rate
        return total

    assert srcad.calc_gradient(f, "return", "rate", no_grad_set="u")(0.5) == [200]
