"""Caches that the differentiated code keeps: a hit is refused, and is never a zero."""

import collections
import functools
import math
import types
import zlib

import numpy as np
import pytest
import scipy.sparse.linalg

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences, is_compiled

X = np.array([0.6, -1.4, 2.0, 0.8])
last_x = last_y = None


@pytest.mark.parametrize(
    "key_of",
    [
        lambda x: (x[0], "tag"),
        lambda x: x.tobytes(),
        lambda x: repr(x[0]),
        lambda x: hash((x[0], x[1])),
        lambda x: hash((zlib.crc32(x.tobytes()), "tag")),
    ],
)
def test_a_cache_that_a_plain_call_filled_is_refused(key_of):
    cache = {}

    def f(x):
        key = key_of(x)
        if key not in cache:
            cache[key] = x * x
        return np.sum(cache[key])

    assert_close(srcad.grad(f)(X), 2 * X)
    f(X + 1)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        srcad.grad(f)(X + 1)


def popped(cache, key):
    found = cache[key] = cache.pop(key)
    return found


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
@pytest.mark.parametrize(
    ("packed", "found"),
    [
        (lambda y: [y], lambda cache, key: cache[key][0]),
        (lambda y: {"y": np.array([y])}, lambda cache, key: cache.get(key)["y"][0]),
        (lambda y: types.SimpleNamespace(y=y), lambda cache, key: cache[key].y),
        (lambda y: y, lambda cache, key: cache.setdefault(key, key * key)),
        (lambda y: y, popped),
    ],
)
def test_a_hit_is_refused_however_it_is_packed_and_found(kind, packed, found):
    cache = kind()

    def f(x):
        if x not in cache:
            cache[x] = packed(x * x)
        return found(cache, x)

    assert srcad.grad(f)(2.0) == 4
    f(3.0)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        srcad.grad(f)(3.0)


class Model:
    def __init__(self):
        self.x = self.y = self.pair = self.__x = None
        self.is_stale, self.entries = True, []
        self.kept, self.squares = np.zeros(4), np.zeros(4)

    def early_return(self, x):
        if x[0] == self.x:
            return self.y
        self.x, self.y = x[0], x[0] ** 2
        return self.y

    def unequal(self, x):
        if self.__x is None or np.any(x != self.__x):
            self.__x = x.copy()
            self.y = x * x
        return np.sum(self.y)

    def same_object(self, x):
        if x is not self.x:
            self.x, self.y = x, np.sum(x * x)
        return self.y

    def key_is_used(self, x):
        if not np.array_equal(x, self.x):
            self.x = x
        return np.sum(self.x**2)

    def in_place(self, x):
        if not np.all(x == self.kept):
            self.kept[:] = x
            np.copyto(self.squares, x * x)
        return np.sum(self.squares)

    def tolerance(self, x):
        if np.linalg.norm(x - self.kept) > 1e-12:
            self.kept, self.y = x.copy(), np.sum(x * x)
        return self.y

    def through_locals(self, x):
        pair = self.pair
        is_hit = pair is not None and pair[0] == tuple(x)
        if is_hit:
            return pair[1]
        self.pair = tuple(x), np.sum(x * x)
        return self.pair[1]

    def by_bytes(self, x):
        if x.tobytes() != self.x:
            self.x, self.y = x.tobytes(), np.sum(x * x)
        return self.y

    def through_helpers(self, x):
        if not self.knows(x):
            self.learn(x)
        return self.y

    def knows(self, point):
        return self.x is not None and np.allclose(self.x, point, rtol=0)

    def learn(self, point):
        own = np.asarray(point)
        own = own.copy()
        self.x, self.y = own, np.sum(point * point)

    def with_a_flag(self, x):
        if not np.array_equal(x, self.x):
            self.x, self.is_stale = x.copy(), True
        if self.is_stale:
            self.y, self.is_stale = np.sum(self.x**2), False
        return self.y

    def conditional_expression(self, x):
        self.y = self.y if x[0] == self.x else x[0] ** 3
        self.x = x[0]
        return self.y

    def in_a_while(self, x):
        while x[0] != self.x:
            self.x, self.y = x[0], x[0] ** 3
        return self.y

    def from_both_sides(self, x):
        if self.x is None or x[0] < self.x or x[0] > self.x:
            self.x, self.y = x[0], x[0] ** 3
        return self.y

    def by_membership(self, x):
        if x[0] not in (self.x,):
            self.x, self.y = x[0], x[0] ** 3
        return self.y

    def by_truth(self, x):
        if np.sum(np.abs(x - self.kept)):
            self.kept, self.y = x.copy(), np.sum(x * x)
        return self.y

    def by_hash(self, x):
        if hash(x.tobytes()) != self.x:
            self.x, self.y = hash(x.tobytes()), np.sum(x * x)
        return self.y

    def by_a_computed_key(self, x):
        if self.x is None or not math.isclose(np.exp(x[0]), self.x, rel_tol=1e-14):
            self.x, self.y = np.exp(x[0]), x[0] ** 3
        return self.y

    def chosen_then_stored(self, x):
        if x[0] == self.x:  # noqa: SIM108
            y = self.y
        else:
            y = x[0] ** 3
        self.x, self.y = x[0], y
        return y

    def searched_in_a_loop(self, x):
        for key, value in self.entries:
            if key == x[0]:
                return value
        self.entries.append((x[0], x[0] ** 3))
        return self.entries[-1][1]

    def entry_by_entry(self, x):
        for i in range(len(x)):
            if abs(x[i] - self.kept[i]) > 1e-12:
                self.kept[i], self.squares[i] = x[i], x[i] ** 2
        return np.sum(self.squares)

    def by_a_sum_in_a_loop(self, x):
        distance = 0.0
        for i in range(len(x)):
            distance += (x[i] - self.kept[i]) ** 2
        if distance > 1e-24:
            self.kept[:], self.squares[:] = x, x * x
        return np.sum(self.squares)

    def by_any(self, x):
        if any(x - self.kept):
            self.kept, self.y = x.copy(), np.sum(x * x)
        return self.y

    def by_position(self, x):
        try:
            return self.entries[self.entries.index(x[0]) + 1]
        except ValueError:
            self.entries += [x[0], x[0] ** 3]
        return self.entries[-1]

    def in_a_recursion(self, x, depth=3):
        if depth > x[0]:
            return self.in_a_recursion(x, depth - 1)
        if x[0] != self.x:
            self.x, self.y = x[0], x[0] ** 3
        return self.y

    def in_a_repeated_helper(self, x):
        return sum(self.in_place(x) * k for k in range(6))

    def through_a_property(self, x):
        if not np.array_equal(x, self.point):
            self.point = x
        return self.y

    @property
    def point(self):
        return self.x

    @point.setter
    def point(self, x):
        self.x, self.y = x.copy(), np.sum(x * x)


def in_scipy():
    from scipy.optimize._optimize import MemoizeJac

    memoized = MemoizeJac(lambda x: (np.sum(x * x), 2 * x))
    return lambda x: memoized(x)


def in_globals():
    def f(x):
        global last_x, last_y
        if np.array_equal(x, last_x):
            return last_y
        last_x, last_y = x.copy(), np.sum(x * x)
        return last_y

    f(X * 0)
    return f


def in_cells():
    key = value = None

    def f(x):
        nonlocal key, value
        if key is None or (key != x).any():
            key, value = x.copy(), np.sum(x * x)
        return value

    return f


def in_a_dict():
    state = {}

    def f(x):
        if not np.array_equal(state.get("x"), x):
            state.update(x=x.copy(), y=np.sum(x * x))
        return state["y"]

    return f


def in_a_default():
    def f(x, last=[0.0, 0.0]):  # noqa: B006
        if x[0] != last[0]:
            last[0], last[1] = x[0], x[0] ** 2
        return last[1]

    return f


def in_an_inner_function():
    state = types.SimpleNamespace(x=0.0, y=0.0)

    def f(x):
        def square(t):
            if t != state.x:
                state.x, state.y = t, t * t
            return state.y

        return square(x[0]) + x[1]

    return f


def method(name):
    return getattr(Model(), name)


METHODS = (
    *("early_return", "unequal", "key_is_used", "in_place", "tolerance"),
    *("through_locals", "by_bytes", "through_helpers", "with_a_flag"),
    *("conditional_expression", "in_a_while", "from_both_sides", "by_membership", "by_truth"),
    *("by_hash", "by_a_computed_key", "chosen_then_stored", "searched_in_a_loop"),
    *("entry_by_entry", "by_a_sum_in_a_loop", "through_a_property", "by_any", "by_position"),
    *("in_a_recursion", "in_a_repeated_helper"),
)
MAKERS = {name: functools.partial(method, name) for name in METHODS} | {
    make.__name__: make
    for make in (in_globals, in_cells, in_a_dict, in_a_default, in_an_inner_function, in_scipy)
}
OPERATORS = {
    "compiled": lambda f, x: srcad.grad(f)(x),
    "general": lambda f, x: srcad.grad(f).general(x),
    "forward": lambda f, x: srcad.jacobian(f, mode="forward")(x),
}


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("name", MAKERS)
def test_a_last_value_cache_is_right_on_a_miss_and_refused_on_a_hit(name, operator):
    f, gradient = MAKERS[name](), OPERATORS[operator]
    assert_close(gradient(f, X), differences(MAKERS[name](), (X,)))
    point = X + 1
    f(point)
    with pytest.raises(srcad.SrcadError, match=r"(?s)test_caches.py:\d+: .*bypass the cache"):
        gradient(f, point)


@pytest.mark.parametrize("name", ["in_place", "entry_by_entry", "by_a_sum_in_a_loop"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_miss_stays_compiled(name, backend):
    derivative = srcad.grad(method(name), backend=backend)
    assert_close(derivative(X), 2 * X)
    assert is_compiled(derivative, X + 1)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        derivative(X + 1)


def are_alike(a, b):
    size = np.abs(a).max()
    return np.array_equal(a / size, b / size)


TRANSFORMED = {
    "scaled in a helper": lambda x, key: are_alike(x, key.copy()),
    "logarithms": lambda x, key: np.allclose(np.log(x**2), np.log(key**2)),
    "norms": lambda x, key: np.linalg.norm(x) == np.linalg.norm(key),
    "a slice": lambda x, key: np.array_equal(x[1:], key[1:]),
    "single precision": lambda x, key: np.all(x.astype(np.float32) == key.astype(np.float32)),
    "a relative change": lambda x, key: np.max(np.abs(1 - key / x)) < 1e-12,
    "a ratio": lambda x, key: np.allclose(x / (key + 1e-300), 1),
    "the logarithm of a ratio": lambda x, key: abs(np.log(x[0] / key[0])) < 1e-12,
    "an angle": lambda x, key: np.max(np.abs(np.sin(x - key))) < 1e-12,
}


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_key_may_be_transformed_before_it_is_tested(name, operator):
    state, is_same = types.SimpleNamespace(key=np.ones(4), y=0.0), TRANSFORMED[name]

    def f(x):
        if not is_same(x, state.key):
            state.key, state.y = x.copy(), np.sum(x * x)
        return state.y + x[0]

    assert_close(OPERATORS[operator](f, X), 2 * X + [1, 0, 0, 0])
    f(X + 1)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        OPERATORS[operator](f, X + 1)


def test_a_hit_at_zero_is_refused():
    f = Model().tolerance
    f(X), f(0 * X)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        srcad.grad(f)(0 * X)


class Reactor:
    """Its cache is looked up in a hot loop."""

    def __init__(self):
        self.temperature, self.rate = -1.0, 0.0

    def run(self, temperature):
        amount = 1.0
        for _ in range(200):
            if temperature != self.temperature:
                self.temperature, self.rate = temperature, math.exp(-5 / temperature)
            amount -= self.rate * amount
        return amount


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cache_in_a_loop_is_compiled_until_an_earlier_call_is_hit(backend):
    derivative = srcad.grad(Reactor().run, backend=backend)
    assert_close(derivative(0.9), differences(Reactor().run, (0.9,)))
    assert derivative.caller.last.taped.total() < 10
    with pytest.raises(srcad.SrcadError, match="`temperature` already equals"):
        derivative(0.9)


class Ball:
    def __init__(self):
        self.height = self.speed = self.floor = 0.0

    def drop(self, gravity):
        for _ in range(200):
            self.speed -= gravity
            self.height += self.speed
            if self.height < self.floor:
                self.height, self.speed = self.floor * gravity, 0.0
            if abs(self.height - self.floor) < 1e-9:
                self.speed *= gravity
        return self.height + gravity


def test_a_body_at_rest_on_a_setting_stays_compiled():
    derivative = srcad.grad(Ball().drop)
    assert derivative(9.8) == 1
    assert derivative.caller.last.taped.total() < 10


class Controls:
    """Each ties its state at 2, and has a derivative there."""

    def __init__(self):
        self.position, self.cost, self.low, self.speed, self.calls = 2.0, 5.0, 2.0, 0.0, 0

    def deadband(self, x):
        if abs(x - self.position) > 1.0:
            self.position, self.cost = x, self.cost + x
        return self.cost * x * self.position / 2

    def wide_tolerance(self, x):
        if not np.isclose(x, self.position, atol=0.5):
            self.position = x
        return 2.5 * x * self.position

    def running_extremes(self, x):
        if x > self.position:
            self.position = x
        if x < self.low:
            self.low = x
        return x * (self.position + self.low + 1)

    def penalises_change(self, x):
        penalty = (x - self.position) ** 2
        if self.calls:
            self.position = x
        return penalty + 2.5 * self.position * x

    def counts_new_points(self, x):
        if x != self.position:
            self.position, self.calls = x, self.calls + 1
        if self.calls > 9:
            self.cost = 0.0
        return self.cost * x

    def rests(self, x):
        if abs(self.speed * x) > 1e-12:
            self.speed -= x * self.speed
        return 5 * x + self.speed


@pytest.mark.parametrize("name", [name for name in vars(Controls) if not name.startswith("_")])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_tie_is_not_always_a_hit(name, operator):
    assert_close(OPERATORS[operator](getattr(Controls(), name), 2.0), 5.0)


def test_a_cache_by_identity_misses():
    f = Model().same_object
    f(X)
    assert_close(srcad.grad(f)(X), 2 * X)


def test_a_hit_is_refused_in_a_second_derivative():
    f = Model().unequal
    f(X)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        srcad.hessian(f)(X)


def test_a_hit_within_one_call_is_right_unless_it_mixes_up_arguments():
    f = Model().unequal
    assert_close(srcad.grad(lambda x: f(x) + f(x.copy()))(X), 4 * X)
    with pytest.raises(srcad.SrcadError, match="argument `b`"):
        srcad.grad(lambda a, b: f(a) + 3 * f(b), wrt=(0, 1))(X + 1, X + 1)


def test_a_cached_factorisation_is_refused():
    state = types.SimpleNamespace(k=None)

    def f(k):
        if k != state.k:
            state.k, state.lu = k, scipy.sparse.linalg.splu(scipy.sparse.csc_array(k * np.eye(2)))
        return state.lu.solve(np.ones(2))[0]

    f(2.0)
    with pytest.raises(srcad.SrcadError, match="bypass the cache"):
        srcad.grad(f)(2.0)


class Innocent:
    def __init__(self):
        self.threshold, self.gain, self.size = X[0], 3.0, 0
        self.previous, self.repeats = None, 0

    def compares_with_a_setting(self, x):
        if x[0] == self.threshold or x[1] == 0:
            return self.gain * self.threshold * x[0]
        return x[0] * self.gain * self.threshold

    def stores_something_else(self, x):
        if x[0] != self.threshold:
            self.threshold = 0.2 * self.gain
        return x[0] * self.threshold

    def caches_an_order(self, x):
        if not np.array_equal(x, self.previous):
            self.previous, self.order = x, np.argsort(x)
        return x[self.order[0]] * x[2]

    def caches_by_size(self, x):
        if len(x) != self.size:
            self.size, self.weights = len(x), np.linspace(0, 1, len(x))
        return self.weights @ x**2

    def caches_by_a_constant(self, x):
        if self.gain != self.previous:
            self.previous, self.scale = self.gain, np.exp(self.gain)
        return self.scale * x[0]

    def compares_a_cyclic_structure(self, x):
        node = [1.0]
        node.append(node)
        if node is not self.previous:
            self.previous = node
        return x[0] * node[0]

    def converges(self, x):
        root = 1.0
        while True:
            root = (root + x[2] / root) / 2
            if root == self.previous:
                return self.previous
            self.previous = root


@pytest.mark.parametrize("name", [name for name in vars(Innocent) if not name.startswith("_")])
def test_other_comparisons_are_not_refused(name):
    f = getattr(Innocent(), name)
    f(X)
    assert_close(srcad.grad(f)(X), differences(f, (X,)))


@pytest.mark.parametrize("name", ["compares_with_a_setting", "caches_by_size"])
def test_other_comparisons_still_compile(name):
    f = getattr(Innocent(), name)
    f(X)
    assert is_compiled(srcad.grad(f), X)


def is_last(grid, point):
    return point == grid[-1]


def thickness(nodes, radius, out):
    grid = [node / (radius + node) for node in nodes]
    point = nodes[-1] / (radius + nodes[-1])
    out[0] = point
    if not is_last(grid, point):
        out[0] = grid[0] + point
    return out[0]


def test_two_results_of_one_formula_are_no_hit():
    def f(radius):
        return thickness([0.0, 1.0, 3.0], radius, [0.0])

    assert_close(srcad.grad(f).general(2.0), -3 / 25)


def test_a_key_of_this_call_does_not_tie_itself():
    def f(height, radius):
        state = types.SimpleNamespace()
        state.height = height
        if state.height > 0:
            state.density = radius**2
        if state.height > 0 and radius - radius == 0:
            return state.density * state.height

    assert_close(srcad.grad(f, wrt=(0, 1)).general(1.5, 2.0), (4.0, 6.0))


def test_a_convergence_test_on_locals_still_compiles():
    def root(a):
        guess = previous = a
        for _ in range(50):
            guess = (guess + a / guess) / 2
            if abs(guess - previous) < 1e-14:
                return guess
            previous = guess
        return guess

    check_gradient(root, 2.0, compiled=True)
