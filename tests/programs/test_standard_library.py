"""Generators, object protocols, the standard library and foreign data, in both forms."""

import collections
import copy
import functools
import heapq
import itertools
import math
import operator
import statistics
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import srcad
from tests.reference import assert_close, differences

X = np.array([0.6, -1.4, 2.05, 0.8])
MATRIX = np.array([[1.0, 2.0], [3.0, 4.0]]).view(np.matrix)


def check(f):
    expected = differences(f, (X,))
    derivative = srcad.value_and_grad(f)
    for value, gradient in (derivative(X.copy()), derivative.general(X.copy())):
        assert_close(value, f(X.copy()))
        assert_close(gradient, expected)
    assert_close(srcad.jvp(f, (X.copy(),), (X**2,))[1], expected @ X**2)


def only(value):
    yield value


@pytest.mark.parametrize(
    "consume",
    [
        *(min, max, sum, math.prod, math.fsum, next, statistics.fmean),
        lambda items: sorted(items)[1],
        lambda items: np.fromiter(items, float)[2],
        lambda items: math.hypot(*items),
        lambda items: math.dist(items, [1, 2, 3, 4]),
        lambda items: functools.reduce(operator.mul, items),
        lambda items: heapq.nsmallest(2, items)[1],
        lambda items: max(itertools.accumulate(items)),
        lambda items: max(item for item in items),
    ],
)
def test_a_generator_that_only_passes_items_on(consume):
    check(lambda x: consume(v for v in x) ** 2 + sum(only(x[0])))


def test_a_generator_from_outside_is_still_refused():
    def f(x):
        held.append(x[0])
        return min(v for v in outside)

    held = []
    outside = (2 * v for v in held)
    with pytest.raises(srcad.SrcadError, match="made outside"):
        srcad.grad(f).general(X)


@pytest.mark.parametrize(
    "name", ["mean", "variance", "pvariance", "stdev", "pstdev", "harmonic_mean"]
)
def test_statistics_keep_their_exact_values(name):
    def f(x):
        return getattr(statistics, name)(v * v for v in x)

    check(f)
    assert srcad.value_and_grad(f)(X)[0] == f(X)
    assert_close(srcad.hessian(f)(X), differences(srcad.grad(f), (X,)))


class Fields(dict):
    __getattr__ = dict.__getitem__


class Packed:
    def __init__(self, v):
        self.v = v

    def __getstate__(self):
        return {"half": self.v / 2}

    def __setstate__(self, state):
        self.v = 2 * state["half"]


class Remade(Packed):
    def __reduce__(self):
        return Packed, (self.v * 1.0,)


@dataclass
class Squared:
    k: float

    def __post_init__(self):
        self.square = self.k**2


Pair = collections.namedtuple("Pair", "a b")


def assigned(x):
    y = x.reshape(2, 2) * 1
    y[:1] = MATRIX[0]
    return y.prod()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: Fields(a=x[0]).a ** 2,
        lambda x: sum(i * v * v for (i, _), v in np.ndenumerate(x.reshape(2, 2))),
        lambda x: operator.call(math.sin, x[0]),
        lambda x: Fraction(1, 3) * float(x[0]) + x[1] ** Fraction(2),
        lambda x: statistics.variance(x, x[0]) + statistics.harmonic_mean(abs(x), weights=x * x),
        lambda x: copy.deepcopy(Packed(x[0])).v * copy.copy(Remade(x[1])).v,
        lambda x: math.prod(copy.deepcopy(Pair(x[0], x[1]))),
        lambda x: np.linalg.solve(MATRIX, x[:2])[0] * np.einsum("ij,j", MATRIX, x[2:])[1],
        lambda x: srcad.grad(lambda y: y * y * x[0], unconnected="none")(x[1]),
        assigned,
    ],
)
def test_programs(f):
    check(f)


def test_pandas_data_that_numpy_reads_as_arrays():
    import pandas as pd

    table = pd.DataFrame({"a": [1.0, 2.0, 3.0, 4.0], "b": [0.5, 0.1, 0.2, 0.9]})
    check(lambda x: np.interp(x[2], table.a, table.b) * np.interp(1.5, xp=table.a, fp=x))
    check(lambda x: np.linalg.lstsq(table, x, rcond=None)[0][0])
    check(lambda x: (x * table.a).sum())


def test_stop_gradient_stops_derived_attributes():
    assert srcad.grad(lambda k: k * srcad.stop_gradient(Squared(k)).square).general(3.0) == 9


class Node:
    def __init__(self, q):
        self.q = q

    @functools.cached_property
    def cost(self):
        return self.q**2

    def __lt__(self, other):
        return self.cost < other.cost

    def __bool__(self):
        return bool(self.cost)

    def __repr__(self):
        return f"Node({self.cost})"


@pytest.mark.parametrize(
    "look", [list.sort, heapq.heapify, all, lambda nodes: f"{nodes}", lambda n: n[0] < n[1] < n[2]]
)
def test_a_cached_property_that_a_special_method_fills(look):
    def f(x):
        nodes = [Node(v) for v in x]
        look(nodes)
        return nodes[0].cost * nodes[1].cost

    check(f)


class LazyNode(Node):
    _cost = None

    @property
    def cost(self):
        if self._cost is None:
            self._cost = self.q**2
        return self._cost


def test_another_attribute_that_a_special_method_stores():
    check(lambda x: sorted(map(LazyNode, x))[1].q)
    check(lambda x: sorted(map(LazyNode, x), key=lambda node: node.cost)[1].cost)
    with pytest.raises(srcad.SrcadError, match="stored by a special method"):
        srcad.grad(lambda x: sorted(map(LazyNode, x))[1].cost)(X)


@pytest.mark.parametrize(
    "pairs",
    [lambda items: itertools.product(items, items), lambda items: itertools.combinations(items, 2)],
)
def test_many_pairs_from_a_list(pairs):
    def f(x):
        total = 0.0
        for a, b in pairs([0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5]):
            total = total + np.sin(a * x + b).sum() * np.cos(b * x - a).sum()
        return total

    check(f)


def test_hasattr_with_a_name_that_is_made_at_run_time():
    # A precision of 0 leaves nothing of the number's text.
    check(lambda x: x.sum() * (1 + hasattr(x, f"shape{x[0]!s:.0}")))
    check(lambda x: x.sum() * (1 + hasattr({"x": x}, f"keys{x[0]!s:.0}")))
