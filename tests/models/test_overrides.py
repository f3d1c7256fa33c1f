"""An override applies however its function is called, and whatever that returns."""

import pickle

import numpy as np
import pytest

import srcad
from srcad import nn
from tests.models.layers import Linear, RememberingTanh, Scale, Sequential, Tanh
from tests.reference import BACKENDS, assert_close, is_compiled

V = np.array([0.3, -1.2, 2.6])


def straight(g, out, x, *settings, **named):
    return g


def each_form(f, overrides):
    made = [srcad.value_and_grad(f, overrides=overrides, backend=b) for b in BACKENDS]
    return [*made, made[0].general]


def check(f, overrides, expected, compiled=True, x=V):
    for derivative in each_form(f, overrides):
        value, gradient = derivative(x)
        assert_close(value, f(x))
        assert_close(gradient, expected)
    if compiled:
        derivative = srcad.grad(f, overrides=overrides)
        assert is_compiled(derivative, x), srcad.explain(derivative, x)


PLAIN = "sum prod max min mean std var cumsum cumprod round conj conjugate copy ravel squeeze"
METHODS = {
    **dict.fromkeys(f"{PLAIN} transpose argmax argmin argsort any all".split(), ()),
    **{"clip": (0, 1), "astype": (np.int8,), "reshape": ((3, 1),), "repeat": (2,), "take": (1,)},
    **{"swapaxes": (0, 0)},
}


@pytest.mark.parametrize("name", METHODS)
def test_the_method_spelling(name):
    def f(x):
        return np.linalg.norm(getattr(x, name)(*METHODS[name]) + 9.0)

    def rule(g, out, x, *settings):
        return np.full(x.shape, 7.0)

    derivative = srcad.grad(f, overrides={getattr(np, name): rule})
    assert derivative(V).tolist() == derivative.general(V).tolist() == [7, 7, 7]


def test_the_method_of_a_scalar():
    check(lambda x: x[0].round() + x.round(1)[1], {np.round: straight}, [1, 1, 0])


def spike(x):
    return x > 0


def level(x):
    return np.round(x).astype(int)


def test_bool_and_integer_results():
    check(lambda x: np.sum(spike(x) * x), {spike: straight}, V + (V > 0))
    check(lambda x: np.sum(spike(x).astype(float) * 2), {spike: straight}, [2, 2, 2])
    check(lambda x: np.sum(level(x) ** 2), {level: straight}, 2 * np.round(V))
    check(lambda x: np.sum(1.0 * (x > 0)), {np.greater: straight}, [1, 1, 1])
    check(lambda x: 3.0 * spike(x), {spike: straight}, 3, x=0.5)
    _, tangent = srcad.jvp(lambda x: spike(x) * 2.0, (V,), (V,), overrides={spike: straight})
    assert_close(tangent, 2 * V)


def test_such_results_still_index_and_combine():
    def masks(x):
        fired = spike(x)
        both = fired + spike(x - 1)
        return (
            x[fired].sum()
            + x[~fired & (x < 0)].sum()
            + np.sum(fired)
            + srcad.stop_gradient(both)[2]
        )

    def indices(x):
        levels = level(x)
        return x[levels - 1][0] + sum(range(levels[2])) + np.sum(levels // 2) + levels[1]

    check(masks, {spike: straight}, [2, 2, 2], compiled=False)
    check(indices, {level: straight}, [0, 1, 1], compiled=False)


def test_a_spiking_neuron_at_second_order():
    def smooth(g, out, x):
        return g * np.cos(x)

    def f(x):
        return np.sum(spike(x) * 1.0)

    product = srcad.hvp(f, overrides={spike: smooth})
    for form in (product, product.general):
        assert_close(form(V, np.ones(3)), -np.sin(V))


class Steep(Tanh):
    pass


def test_a_class_covers_its_instances():
    layer, child, other = Tanh(), Steep(), RememberingTanh()
    check(lambda x: np.sum(layer(x) + child.__call__(x)), {Tanh: straight}, [2, 2, 2])
    check(lambda x: np.sum(Tanh()(x)), {Tanh: straight}, [1, 1, 1], compiled=False)
    check(lambda x: np.sum(other(other(x))), {RememberingTanh: straight}, [1] * 3, compiled=False)
    check(lambda x: np.sum(layer(x)), {Steep: straight}, np.cosh(V) ** -2)
    restored = pickle.loads(pickle.dumps(srcad.grad(total, overrides={Tanh: straight})))
    assert restored(V, layer).tolist() == [1, 1, 1]


def total(x, layer):
    return np.sum(layer(x))


def test_one_instance_is_told_from_another():
    chosen = Tanh()
    derivative = srcad.grad(total, overrides={chosen: straight})
    assert_close(derivative(V, Tanh()), np.cosh(V) ** -2)
    assert_close(derivative(V, chosen), 1)


def test_attributes_keep_their_own_derivative():
    model = Sequential(Linear(3, 1, 0), Scale(5.0))
    for key in (Scale, model.layers[1]):
        for derivative in each_form(lambda m: m(V)[0], {key: straight}):
            first, second = derivative(model)[1].layers
            assert_close([*first.w[:, 0], second.gain], [*V, model.layers[0](V)[0]])


def test_a_rule_may_take_an_object():
    def applied(layer, x):
        return layer.gain * x

    def rule(g, out, layer, x):
        return Scale(2 * g), g * layer.gain

    derivative = srcad.grad(lambda s: applied(s, s.gain), overrides={applied: rule})
    assert derivative(Scale(3.0)).gain == 5


def test_a_class_whose_instances_are_not_called():
    class Layer:
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match=r"no __call__.*Layer\.forward"):
        srcad.grad(total, overrides={Layer: straight})


def test_trailing_settings_may_be_left_out():
    def spread(g, out, x, size, stride):
        return np.repeat(np.repeat(g, size, 2), size, 3)

    images = np.arange(16.0).reshape(1, 1, 4, 4)
    check(lambda x: nn.max_pool2d(x, 2, 2).sum(), {nn.max_pool2d: spread}, 1, x=images)
    for derivative in each_form(lambda x: np.sum(np.hypot(x, 2.0)), {np.hypot: straight}):
        with pytest.raises(srcad.RuleError, match="must return 2 gradients"):
            derivative(V)
