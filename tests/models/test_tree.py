"""`srcad.tree`."""

import collections

import numpy as np
import pytest

import srcad
from srcad import tree
from tests.models.layers import Linear, Sequential, Tanh, by_differences, loss
from tests.reference import BACKENDS, assert_close, is_compiled

Pair = collections.namedtuple("Pair", "gain steps")


def parameters():
    return {"w": np.ones((2, 2), "f"), "pair": Pair(2.0, 3), "rest": [np.float32(4), "relu", None]}


def test_map_keeps_settings():
    doubled = tree.map(lambda a, b: a + b, parameters(), parameters())
    assert doubled["pair"] == Pair(4.0, 3) and doubled["rest"] == [8, "relu", None]
    assert [np.sum(leaf) for leaf in tree.leaves(doubled)] == [8, 4, 8]


def test_ravel_restores_shapes_and_types():
    vector, unravel = tree.ravel(parameters())
    assert vector.tolist() == [1, 1, 1, 1, 2, 4]
    made = unravel(vector := vector * 2)
    assert [type(leaf) for leaf in tree.leaves(made)] == [np.ndarray, float, np.float32]
    assert made["w"].dtype == np.float32 and made["pair"] == Pair(4.0, 3)
    assert not np.shares_memory(tree.ravel(vector)[1](vector), vector)
    assert tree.ravel({"n": 1})[0].shape == (0,)
    with pytest.raises(TypeError, match=r"length 6, not \(5,\)"):
        unravel(np.ones(5))


def test_structures_that_differ():
    with pytest.raises(TypeError, match=r"`tree\['a'\]` is a list with entries \[0, 1\]"):
        tree.map(np.add, {"a": [1.0, 2.0]}, {"a": [1.0]})
    with pytest.raises(ValueError, match="broadcast"):
        tree.map(np.add, Linear(2, 2, 0), Linear(3, 2, 0))


@pytest.mark.parametrize("backend", BACKENDS)
def test_inside_differentiated_code(backend):
    model = Sequential(Linear(2, 2, 0), Tanh())
    start, unravel = tree.ravel(model)

    def penalised(model):
        vector, again = tree.ravel(tree.map(np.sin, model))
        return loss(again(2 * vector)) + sum(np.sum(w**2) for w in tree.leaves(model))

    def of_vector(vector):
        return penalised(unravel(vector))

    expected = by_differences(penalised, model)
    for f, point in ((penalised, model), (of_vector, start)):
        derivative = srcad.grad(f, backend=backend)
        assert_close(tree.ravel(derivative(point))[0], expected)
        assert_close(tree.ravel(derivative.general(point))[0], expected)
        assert is_compiled(derivative, point), srcad.explain(derivative, point)


def test_scipy_minimises_over_a_dict():
    optimize = pytest.importorskip("scipy.optimize")

    def distance(p):
        return np.sum((p["w"] - 3) ** 2) + (p["b"] + 1) ** 2

    start, unravel = tree.ravel({"w": np.zeros(2), "b": 0.0, "name": "fit"})
    objective = srcad.value_and_grad(lambda vector: distance(unravel(vector)))
    best = unravel(optimize.minimize(objective, start, jac=True).x)
    assert_close([*best["w"], best["b"]], [3, 3, -1])
    assert is_compiled(objective, start)
