"""Helpers that stay functions, and loops over lists that stay loops."""

import copy
import itertools
import runpy

import numpy as np
import pytest

import srcad
from srcad.compiler.specialize.machine import MAX_STEPS, Machine
from tests.reference import BACKENDS, assert_close, check_gradient, differences, is_compiled

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3))


def norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 0.1)


def block(x, w, b):
    h = np.tanh(norm(x) @ w + b)
    gate = 1 / (1 + np.exp(-norm(h) * b))
    h = norm(h * gate + np.sin(h) * (1 - gate)) @ w.T
    return 0.5 * x + np.cos(norm(h)) * 0.3 + 0.1 * h * h / (1 + h * h)


def layers(count):
    return [{"w": RNG.normal(size=(3, 3)), "b": RNG.normal(size=3)} for _ in range(count)]


def check_direction(function, tree, *rest, backend="python"):
    """Compares the gradient of a structure with a difference along one random direction."""
    derivative = srcad.grad(function, backend=backend)
    gradient = derivative(copy.deepcopy(tree), *copy.deepcopy(rest))
    assert is_compiled(derivative, tree, *rest), srcad.explain(derivative, tree, *rest)
    point, unravel = srcad.tree.ravel(tree)
    direction = np.random.default_rng(1).normal(size=point.size)

    def along(t):
        return function(unravel(point + t * direction), *copy.deepcopy(rest))

    slope = srcad.tree.ravel(gradient)[0] @ direction
    np.testing.assert_allclose(slope, differences(along, (0.0,), step=1e-6), rtol=1e-5)
    return srcad.source(derivative, tree, *rest)


W, B = RNG.normal(size=(3, 3)), RNG.normal(size=3)


def three_times(x):
    return np.sum(block(block(block(x, W, B), W.T, B), W, x[0]) ** 2)


def different_shapes(x):
    return np.sum(block(x, W, B)) * np.sum(block(x[:1], W, B)) + np.sum(block(x, W, B[:1]) ** 2)


def argument_overwritten(x):
    h = x * 2.0
    first = block(h, W, B)
    h[0] = first[1]
    return np.sum(first * block(h, W, B) * block(x, W, B))


def result_overwritten(x):
    first, second = block(x, W, B), block(x * 2, W, B)
    first[0] *= second[1]
    return np.sum(first * second)


def with_input(x):
    return block(x, W, B), x


def returns_its_argument(x):
    h = x * 1.0
    first, same = with_input(h)
    second, _ = with_input(x)
    same[0] = 3.0
    return np.sum(first * second * h)


def picks(table, k):
    row = np.tanh(table[k] * table[k - 1]) + np.sin(table[0])
    return np.exp(-row * row) * table[k, 0] + np.cos(row)


def reads_rows(x):
    n = len(x)
    return np.sum(picks(x, n - 1) * picks(x, n - 2) + picks(x.T.T, n - 1) * picks(x, n - 2))


def solve(x):
    total = np.zeros(3)
    for i in range(len(x)):
        if x[i, 0] > 0:
            total += np.sin(total * x[i]) + x[i]
        else:
            total[1:] = total[:-1] * x[i, 1] + np.exp(x[i, 2])
    return total


def loops_inside(x):
    return np.sum(solve(x) * solve(x * x) + solve(-x) * solve(x[::-1] + 1))


def in_a_branch_of_a_loop(x):
    for i in range(3):
        if x[0, 0] + i > 1:
            x = block(block(x, W, B), W, B)
    return np.sum(x * x)


def masked(x):
    roots = np.sqrt(block(x, W, B) - 0.1) * np.sqrt(block(x * 2, W, B) ** 2)
    return np.sum(np.where(np.isnan(roots), 0.0, roots))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "program",
    [
        *(three_times, different_shapes, argument_overwritten, result_overwritten, masked),
        *(returns_its_argument, reads_rows, loops_inside, in_a_branch_of_a_loop),
    ],
)
def test_a_repeated_helper(program):
    check_gradient(program, X, compiled=True)
    _, tangent = srcad.jvp(program, (X,), (X * X,))
    assert_close(tangent, np.sum(differences(program, (X,)) * X * X))


@pytest.mark.parametrize(
    ("program", "name"),
    [(different_shapes, "block"), (reads_rows, "picks"), (loops_inside, "solve")],
)
def test_a_repeated_helper_is_shown_as_a_pair(program, name):
    text = srcad.source(srcad.grad(program), X)
    assert f"def {name}_forward(" in text
    assert f"def {name}_backward(" in text


def test_a_small_helper_and_one_in_a_loop_on_numbers_stay_inlined():
    def force(x, v):
        return -np.sin(x) - 0.1 * v * abs(v) + 0.01 * x * x * np.cos(v) - 0.02 * x * v

    def swing(x):
        v = 0.0
        for _ in range(100):
            v += 0.01 * (force(x, v) + force(x + 0.1, v) + force(x, v + 0.1) + force(v, x))
            x += 0.01 * v
        return x

    assert "_forward" not in srcad.source(srcad.grad(swing), 1.0)


def network(params, x):
    for p in params:
        x = block(x, p["w"], p["b"])
    return np.sum(x * x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_source_does_not_grow_with_the_layers(backend):
    short, long = (check_direction(network, layers(n), X, backend=backend) for n in (4, 12))
    assert len(short.splitlines()) == len(long.splitlines())


def by_position(params, x):
    for i in range(len(params)):
        x = np.tanh(x @ params[i]["w"] + params[-1 - i]["b"])
    return np.sum(x * x)


def numbered_and_reversed(params, x):
    outputs = []
    for i, (p, q) in enumerate(zip(params, reversed(params), strict=True)):
        x = block(x, p["w"], q["b"]) / (i + 1)
        if i < len(params) - 1:
            x = np.tanh(x)
        outputs.append(np.sum(x * x))
    return sum(outputs)


def stops_early(params, x):
    for p in params:
        x = block(x, p["w"], p["b"])
        if np.sum(x * x) < 1.0:
            break
    return np.sum(x * p["b"])


def used_elsewhere(params, x):
    decay = sum(np.sum(p["w"] ** 2) for p in params)
    return network(params, x + params[0]["b"]) + 0.01 * decay


def computed(params, x):
    return network([{"w": p["w"] * 0.5, "b": p["b"] + 1} for p in params], x)


def inside_a_loop(params, x):
    for _ in range(len(x)):
        x = x * 0.1 * network(params, x)
    return np.sum(x)


@pytest.mark.parametrize(
    ("program", "count"),
    [
        *((by_position, 40), (numbered_and_reversed, 10), (stops_early, 6)),
        *((used_elsewhere, 6), (computed, 6), (inside_a_loop, 6)),
    ],
)
def test_a_loop_over_layers_stays_a_loop(program, count):
    text = check_direction(program, layers(count), X)
    assert f"in range({count})" in text


def writes_to_a_layer(params, x):
    for p in params:
        x = block(x, p["w"], p["b"])
        params[-1]["b"][0] = x[0, 0]
    return np.sum(x * x)


def replaces_a_layer(params, x):
    params = [dict(p) for p in params]
    for p in params:
        x = block(x, p["w"], p["b"])
        params[-1]["b"] = x[0]
    return np.sum(x * x)


def needs_the_position(params, x):
    for i, p in enumerate(params):
        x = block(x, p["w"], p["b"])
        if x[0, 0] < 100:
            x = (np.sin, np.cos)[i % 2](x)
    return np.sum(x * x)


@pytest.mark.parametrize("program", [writes_to_a_layer, replaces_a_layer, needs_the_position])
def test_a_loop_that_cannot_stay_one_is_unrolled(program):
    assert "in range(5)" not in check_direction(program, layers(5), X)


class Layer:
    def __init__(self, w, b):
        self.w, self.b, self.rate, self.repeats, self.activation = w, b, float(b[0]), 2, np.tanh

    def __call__(self, x):
        return self.activation(block(x, self.w, self.b)) * self.rate / self.repeats


def objects(model, x):
    for layer in model:
        x = x + layer(x)
    return np.sum(x * x)


def test_layers_may_be_objects():
    model = [Layer(**p) for p in layers(5)]
    assert "in range(5)" in check_direction(objects, model, X)
    model[3].activation, model[2].repeats = np.sin, 3
    check_direction(objects, model, X)


def by_name(params, x):
    for p in params:
        x = block(x, p["w"], p["b"]) * (2.0 if p["name"] == "layer 2" else 1.0)
    return np.sum(x * x)


def test_layers_may_differ_in_what_the_loop_does_not_read():
    params = [p | {"name": f"layer {k}"} for k, p in enumerate(layers(4))]
    assert "in range(4)" in check_direction(network, params, X)
    assert "in range(4)" not in check_direction(by_name, params, X)


def test_what_a_field_is_may_differ_from_layer_to_layer():
    def activated(params, x):
        for p in params:
            x = block(x, p["w"], p["b"]) * (2.0 if callable(p["after"]) else 1.0)
        return np.sum(x * x)

    params = [p | {"after": f} for p, f in zip(layers(4), [None, np.sin] * 2, strict=True)]
    check_direction(activated, params, X)


def test_a_layer_that_is_listed_several_times_has_a_gradient_at_each_place():
    tied = layers(1) * 4
    found = srcad.grad(network)(tied, X)
    expected = srcad.grad(network).general([copy.deepcopy(p) for p in tied], X)
    assert_close(srcad.tree.ravel(found)[0], srcad.tree.ravel(expected)[0])


def test_layers_may_refer_to_the_list_that_holds_them():
    model = [Layer(**p) for p in layers(4)]
    for layer in model:
        layer.siblings = model
    check_gradient(lambda x: objects(model, x), X, compiled=True)


def test_a_later_call_may_have_layers_of_other_shapes():
    derivative, params = srcad.grad(network), layers(5)
    derivative(params, X)
    params[2]["b"] = np.array([0.3])
    found, expected = derivative(params, X), derivative.general(params, X)
    assert found[2]["b"].shape == (1,)
    assert_close(srcad.tree.ravel(found)[0], srcad.tree.ravel(expected)[0])


def with_an_unused_root(params, x):
    for p in params:
        x = block(x, p["w"], B) * np.maximum(np.sqrt(p["b"]), 0.5)
    return np.sum(x * x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_infinite_slope_in_one_layer_that_is_thrown_away_gives_zero(backend):
    params = [{"w": p["w"], "b": p["b"] ** 2} for p in layers(4)]
    params[2]["b"][1] = 0.0
    with np.errstate(all="ignore"):
        gradient = srcad.grad(with_an_unused_root, backend=backend)(params, X)
    assert gradient[2]["b"][1] == 0
    assert np.isfinite(srcad.tree.ravel(gradient)[0]).all()


def test_the_gradients_of_layers_share_no_memory():
    def shifted(params, x):
        for p in params:
            x = block(x, W, B) + p["a"] + p["b"]
        return np.sum(x * x)

    params = [{"a": X * k, "b": X + k} for k in range(4)]
    leaves = srcad.tree.leaves(srcad.grad(shifted)(params, X))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(leaves, 2))
    check_direction(shifted, params, X)


def test_explain_lists_what_a_helper_saves():
    assert "`gate`, on every call" in srcad.explain(srcad.grad(different_shapes), X)


FUNCTIONS = [np.sin, np.cos] * 100


def test_too_much_unrolling_is_seen_from_the_first_passes(monkeypatch):
    def nest(x):
        for first in FUNCTIONS:
            for second in FUNCTIONS:
                x = first(x) + second(x)
        return x

    steps, step = [], Machine.step
    monkeypatch.setattr(Machine, "step", lambda *args: steps.append(step(*args)))
    unit = srcad.grad(nest).compiled.dispatcher().pool.unit(nest, (0.5,), {})
    assert "too large" in unit.reason
    assert len(steps) < MAX_STEPS / 10


def recurrent(w, data):
    total = 0.0
    for sequence, label in data:
        h = np.zeros(3)
        for row in sequence:
            h = np.tanh(w @ h + row * np.cos(h))
        total += (np.sum(h) - label) ** 2 / len(sequence)
    return total


def sequences(count):
    return [(RNG.normal(size=(1 + k % 5, 3)), float(k % 3)) for k in range(count)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_sequences_of_different_lengths(backend):
    short, long = (check_direction(recurrent, W, sequences(n), backend=backend) for n in (20, 40))
    assert len(short.splitlines()) == len(long.splitlines())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_list_too_long_to_take_apart_is_compiled_once_for_any_length(backend):
    derivative = srcad.grad(recurrent, backend=backend)
    for data in (sequences(260), sequences(300)):
        check = derivative(W, data), differences(lambda w, data=data: recurrent(w, data), (W,))
        assert_close(*check)
    assert derivative.cache_info().misses == 1
    assert is_compiled(derivative, W, data)


def scales_in_place(w, data, first):
    total = 0.0
    for row in data:
        first[0] = 2.0
        total += np.sum(row * w)
    return total


def clears_the_items(w, data, first):
    total = 0.0
    for row in data:
        total += np.sum(row * w)
        row[0] = 0.0
    return total


@pytest.mark.parametrize("program", [scales_in_place, clears_the_items])
def test_a_write_to_an_item_of_a_long_list_is_seen(program):
    data, plain = ([np.ones(3) for _ in range(260)] for _ in range(2))
    value, _ = srcad.value_and_grad(program)(B, data, data[-1])
    assert_close(value, program(B, plain, plain[-1]))
    assert_close(data, plain)


def writes_before_an_inner_gradient(x, params):
    params[2]["b"][0] = 0.25
    return np.sum(srcad.grad(lambda x: network(params, x))(x) ** 2)


def test_an_inner_gradient_sees_an_earlier_write_to_a_layer():
    check_gradient(writes_before_an_inner_gradient, X, layers(4), compiled=True)


def test_second_order_through_a_loop_over_layers():
    params = layers(4)

    def loss(x):
        return network(params, x)

    curvature = differences(srcad.grad(loss), (X,))
    assert_close(srcad.hvp(loss)(X, X), np.tensordot(curvature, X))


def test_layers_and_sequences_can_be_exported(tmp_path):
    for function, args in ((network, (layers(4), X)), (recurrent, (W, sequences(20)))):
        derivative = srcad.grad(function)
        srcad.export(derivative, *args, path=tmp_path / "out.py")
        found = runpy.run_path(str(tmp_path / "out.py"))[derivative.__name__](*args)
        assert_close(srcad.tree.ravel(found)[0], srcad.tree.ravel(derivative.general(*args))[0])
