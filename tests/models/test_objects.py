"""Objects as the arguments that are differentiated."""

import collections
import copy
import dataclasses
import functools
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import srcad
from srcad import tree
from tests.models.layers import (
    Linear,
    Remembering,
    RememberingTanh,
    Scale,
    Sequential,
    Tanh,
    X,
    by_differences,
    loss,
)
from tests.reference import BACKENDS, assert_close, is_compiled

W = np.array([1.0, 2.0])


def network():
    inner = Sequential(Linear(3, 2, 1), lambda x: x * x, Scale(0.5))
    return Sequential(Linear(2, 3, 0), Tanh(), inner, np.sin)


def each_form(f, **options):
    return [
        *(srcad.grad(f, backend=b, **options) for b in BACKENDS),
        srcad.grad(f, **options).general,
    ]


def flat(structure):
    return tree.ravel(structure)[0]


def test_nested_layers():
    model = network()
    for derivative in each_form(loss):
        g = derivative(model)
        assert_close(flat(g), by_differences(loss, model))
        assert [type(each) for each in g.layers] == [Linear, type(None), Sequential, type(None)]
        assert g.layers[0].name is None and g.layers[0].sizes is None
        assert type(g.layers[2].layers[2].gain) is float
        assert not any(np.shares_memory(a, b) for a in tree.leaves(g) for b in tree.leaves(model))
    assert is_compiled(srcad.grad(loss), model)


def test_other_operators():
    model = network()
    direction = tree.map(np.cos, model)
    gradient = flat(srcad.grad(loss)(model))
    assert_close(srcad.jvp(loss, (model,), (direction,))[1], gradient @ flat(direction))
    assert_close(flat(srcad.vjp(loss, model)[1](2.0)[0]), 2 * gradient)
    expected = by_differences(lambda m: flat(srcad.grad(loss)(m)) @ flat(direction), model)
    for product in (srcad.hvp(loss), srcad.hvp(loss).general):
        np.testing.assert_allclose(flat(product(model, direction)), expected, rtol=1e-5, atol=1e-6)
    assert srcad.jacobian(lambda m: m(X))(model).layers[0].w.shape == (4, 2, 2, 3)
    srcad.check_grad(loss, model)


def test_a_step_of_descent_is_differentiated():
    def adapted(model):
        return loss(tree.map(lambda p, g: p - 0.01 * g, model, srcad.grad(loss)(model)))

    model = Sequential(Linear(2, 2, 0), Tanh())
    for derivative in (srcad.grad(adapted), srcad.grad(adapted).general):
        assert_close(flat(derivative(model)), by_differences(adapted, model))
    assert is_compiled(srcad.grad(adapted), model)


def test_tied_weights_and_shared_layers_each_get_their_part():
    first, second = Linear(2, 2, 0), Linear(2, 2, 1)
    second.w = first.w.T
    model = Sequential(first, Tanh(), second, first)
    for derivative in each_form(loss):
        assert_close(flat(derivative(model)), by_differences(loss, model))


@pytest.mark.filterwarnings("error")
def test_layers_that_keep_their_inputs_are_trained():
    for derivative in each_form(lambda model, batch: loss(model, batch[0])):
        activation = RememberingTanh()
        model = Sequential(Remembering(2, 3, 0), activation, Remembering(3, 2, 1), activation)
        plain = Sequential(Linear(2, 3, 0), Tanh(), Linear(3, 2, 1), Tanh())
        for x in (X, X, X[:3]):
            twin = copy.deepcopy(model)
            g = derivative(model, (x,))
            twin(x)
            assert model.layers[0].x is x
            assert_close(flat(model), flat(twin))
            model = tree.map(lambda p, g: p - 0.1 * g, model, g)
            plain = tree.map(lambda p, g: p - 0.1 * g, plain, srcad.grad(loss)(plain, x))
            assert_close(model.layers[0].w, plain.layers[0].w)
            assert_close(model.layers[2].b, plain.layers[2].b)


class Counter:
    def __init__(self):
        self.w, self.calls, self.total = 2.0, 0, 0.0

    def __call__(self, x):
        self.calls += 1
        self.total = self.total + x * self.w
        return self.total * self.calls


def test_a_shared_layer_has_one_state():
    for derivative in each_form(lambda model: model(1.0)):
        layer = Counter()
        first, second = derivative(Sequential(layer, layer)).layers
        # The result is 2 * (t + w) * (1 + w).
        assert (first.w + second.w, first.total + second.total) == (10, 6)
        assert (layer.calls, layer.total) == (2, 6)


def test_a_shared_layer_has_one_state_in_a_compiled_loop():
    def f(model):
        total = 0.0
        for _ in range(50):
            total += model.layers[0](1.0) + model.layers[1](1.0)
        return total

    layer, plain = Counter(), Counter()
    value, g = srcad.value_and_grad(f)(Sequential(layer, layer))
    assert value == f(Sequential(plain, plain)) and vars(layer) == vars(plain)
    assert g.layers[0].w + g.layers[1].w == value / 2


def test_references_back_to_the_parent():
    model = SimpleNamespace(gain=3.0, parts=[])
    model.parts += [SimpleNamespace(w=float(k), parent=model, peers=model.parts) for k in range(12)]
    g = srcad.grad(lambda m: m.parts[2].w * m.parts[1].parent.gain + m.parts[0].peers[5].w)(model)
    assert (g.gain, g.parts[2].w, g.parts[5].w, g.parts[4].w) == (2, 3, 1, 0)


def test_attributes_read_through_the_dict():
    for read in (lambda p: p.__dict__["w"] @ p.w, lambda p: vars(p)["w"] @ p.w):
        for derivative in each_form(read):
            assert_close(derivative(SimpleNamespace(w=W)).w, 2 * W)


class Lazy:
    def __init__(self, w):
        self.w = w

    @functools.cached_property
    def square(self):
        return self.w**2


def test_a_cached_property_follows_the_attributes():
    model, derivative = Lazy(3.0), srcad.grad(lambda m: m.square)
    assert [vars(derivative(model)) for _ in range(2)] == [{"w": 6}] * 2
    assert tree.map(lambda w: w + 1, model).square == 16


@dataclasses.dataclass
class Sized:
    n: int

    def __post_init__(self):
        self.w = np.arange(1.0, self.n + 1)


def test_an_attribute_of_a_dataclass_that_is_no_field():
    for derivative in each_form(lambda p: p.w @ p.w):
        assert vars(derivative(Sized(2))).keys() == {"n", "w"}
        assert_close(derivative(Sized(2)).w, 2 * W)
    assert is_compiled(srcad.grad(lambda p: p.w @ p.w), Sized(2))


def test_functions_and_ordered_dicts_compile():
    def f(p):
        return np.sum(p["layer"](p["rest"][1](p["w"] * p["rest"][0])))

    given = collections.OrderedDict(w=W, layer=Tanh(), rest=[0.5, lambda x: x + 1])
    for derivative in each_form(f):
        g = derivative(given)
        assert type(g) is collections.OrderedDict and g["layer"] is None and g["rest"][1] is None
        assert_close(flat(g), by_differences(f, given))
    assert is_compiled(srcad.grad(f), given)


def test_a_setting_that_gains_floats_becomes_a_structure():
    model, derivative = Sequential(Linear(2, 2, 0), Tanh()), srcad.grad(loss)
    assert derivative(model).layers[1] is None
    model.layers[1].unused = 1.0
    assert derivative(model).layers[1].unused == 0


def test_stop_gradient_of_a_model():
    def f(model):
        return np.sum(model(X) * srcad.stop_gradient(model)(X))

    for derivative in each_form(f):
        assert_close(2 * flat(derivative(network())), by_differences(loss, network()))
    assert is_compiled(srcad.grad(f), network())


class Foreign:
    __slots__ = ()

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


def test_numbers_that_cannot_be_followed_are_refused_if_read():
    pandas = pytest.importorskip("pandas")
    reads = [lambda p: np.sum(np.asarray(p.data) * p.w), lambda p: p.w @ np.array(p.data)]
    cases = [(Foreign(), read) for read in reads]
    reads += [lambda p: p.data.to_numpy() @ p.w, lambda p: p.data.iloc[0]]
    for data, read in cases + [(pandas.Series([1.0, 1.0]), read) for read in reads]:
        model = SimpleNamespace(w=W, data=data)
        with pytest.raises(srcad.SrcadError, match=r"`p.data`: it is a \w+, whose numbers"):
            srcad.grad(read)(model)
        assert srcad.grad(lambda p: p.w.sum())(model).data is None
        constant = srcad.grad(lambda p: p.w @ np.asarray(srcad.stop_gradient(p.data)))
        assert constant(model).w.tolist() == [1, 1]


def test_reading_a_leaf_by_another_route_warns_once():
    model = Linear(2, 2, 0)
    kept = []
    for backend in BACKENDS:
        for f in (lambda params: np.sum(model(X)), lambda params: kept.append(1) or loss(model)):
            derivative = srcad.grad(f, backend=backend)
            with warnings.catch_warnings(record=True, action="always") as caught:
                for _ in range(2):
                    derivative([model.w, model.b])
                derivative([model.w.copy(), model.b.copy()])
            assert [(each.category, each.filename) for each in caught] == [
                (srcad.SrcadWarning, __file__)
            ]
            assert "`params[0]` gets no gradient" in str(caught[0].message)


@pytest.mark.filterwarnings("error")
def test_an_array_that_is_passed_twice_does_not_warn():
    for derivative in each_form(lambda a, b: np.sum(b * b)):
        assert derivative(W, W).tolist() == [0, 0]


class Module:
    def __init__(self, **parts):
        vars(self).update(parts)

    def parameters(self):
        for value in self.__dict__.values():
            if isinstance(value, np.ndarray):
                yield value
            elif isinstance(value, Module):
                yield from value.parameters()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_that_lists_its_own_parameters_compiles(backend):
    def decay(model):
        return sum(np.sum(p**2) for p in model.parameters()) + len(vars(model)) * model.w[0]

    model = Module(w=np.array([1.0, 2.0]), name="outer", inner=Module(b=np.array([3.0])))
    derivative = srcad.grad(decay, backend=backend)
    g = derivative(model)
    assert_close(np.append(g.w, g.inner.b), [5, 4, 6])
    assert is_compiled(derivative, model)
    model.inner.c = np.array([4.0])
    assert_close(derivative(model).inner.c, [8])


def test_a_write_through_vars_reaches_the_object():
    def f(model):
        vars(model)["scale"] = 3.0
        return model.scale * model.w[0]

    model = Module(w=np.ones(1), scale=1.0)
    assert srcad.grad(f)(model).w == 3
    assert model.scale == 3


@pytest.mark.filterwarnings("error")
def test_an_array_that_is_overwritten_gives_no_warning():
    def fill(x, out):
        out[:] = 2 * x
        return out.sum()

    by_x, by_out = srcad.vjp(fill, np.ones(2), np.ones(2))[1](1.0)
    assert (by_x.tolist(), by_out.tolist()) == ([2, 2], [0, 0])
