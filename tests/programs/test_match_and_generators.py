"""`match` statements, and generator functions inlined around their consumers."""

import contextlib
import enum
import math

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences

X = np.cos(np.arange(40.0))


class Scheme(enum.Enum):
    EULER = enum.auto()
    MIDPOINT = enum.auto()


def activation(x, kind):
    match kind:
        case "tanh":
            return np.tanh(x)
        case "square" | "quadratic":
            return x * x
        case None:
            return x
        case Scheme.MIDPOINT:
            return x + np.sin(x / 2)
        case ("power", exponent):
            return np.abs(x) ** exponent
        case float() as slope:
            return slope * x
        case _:
            raise ValueError(f"unknown kind {kind}")


def activated(x, kind):
    return np.sum(activation(x, kind) * x)


def match_in_a_loop(x):
    total = 0.0
    for i, value in enumerate(x):
        match i % 7:
            case 0:
                continue
            case 1 | 2:
                total += value**2
            case 3 if value > 0:
                total *= math.cos(value)
            case 6 if i > 30:
                break
            case rest:
                total += rest * value
        total = math.sin(total)
    return total


def match_on_a_pair(x):
    total = 0.0
    for i in range(len(x)):
        match i % 2, i % 3:
            case 0, 0:
                total += x[i] ** 2
            case (1, k) if k > 0:
                total += k * x[i] * x[0]
    return total


def capture_outlives_its_guard(x):
    match x[1]:
        case value if value > 5:
            return 0.0
    return value * x[0]


def failed_pattern_binds_nothing(x):
    total, first = 0.0, 0.5
    for i in range(len(x)):
        match x[i], i % 4:
            case first, 3:
                pass
        total += first * x[i]
    return total


def sequence_pattern_on_an_array(x):
    match x[:2]:
        case [a, b]:
            return a * b
    return x[0] ** 3


def states(x, rate=0.5):
    u = 0.0
    for value in x:
        u = rate * math.sin(u) + value
        yield u


def large(values):
    yield 0.25
    for value in values:
        if value > 1.2:
            return
        if value > 0:
            yield value**2


def halvings(u):
    while True:
        yield u
        u = np.sin(u) / 2


def consumed_by_sum(x):
    return sum(states(x)) + sum(u * u for u in states(x, rate=x[0]))


def consumed_by_list(x):
    return np.sum(np.array(list(states(x))) ** 2) + max(states(x))


def chained(x):
    total = 0.0
    for k, value in enumerate(large(states(x[1:]))):
        total += k * value
    return total


def left_by_break(x):
    total = 0.0
    for u in halvings(x[:3]):
        if abs(u[0]) < 1e-2:
            break
        total += np.sum(u * u)
    else:
        total = 0.0
    return total


def left_by_return(x):
    for u in states(x):
        if u < -1:
            return u * u
    return x[0]


def nested_in_itself(x):
    total = 0.0
    for a in states(x):
        for b in states(x[:5], a):
            if b < 0:
                continue
            total += a * b
    return total


def runs_in_step_with_its_consumer(x):
    u, steps = x.copy(), 0

    def advance():
        nonlocal steps
        for i in range(1, len(u)):
            steps += 1
            yield i
            u[i] *= u[i - 1]

    later = advance()
    u *= 1.5
    for i in later:
        u[i] = np.sin(u[i]) + 1
        if i == 20:
            break
    return np.sum(u * u) * steps


def unpacked(x):
    def corners():
        yield x[0] * x[1]
        yield x[2:4] ** 2

    a, b = corners()
    return a * b[1]


def one_array_yielded_many_times(x):
    def frames():
        u = x[:2].copy()
        for value in x:
            u += value
            yield u

    return np.sum(np.array(list(frames())) ** 2)


def resumed_by_a_second_loop(x):
    items, total = states(x), 0.0
    for u in items:
        if u < 0:
            break
    for u in items:
        total += u * u
    return total


def handler_run_by_closing(x):
    u = x.copy()

    def items():
        try:
            yield u[0]
            yield u[1]
        except GeneratorExit:
            u[2] *= u[3]

    with contextlib.closing(items()) as values:
        for _ in values:
            break
    return u[2] ** 2


def delegating(x):
    def both():
        yield from states(x)
        yield from x[::-1]
        yield x[0]

    total = 0.0
    for k, value in enumerate(both()):
        if k > 50:
            break
        total += k * value**2
    return total


COMPILED = [
    *(match_in_a_loop, match_on_a_pair, capture_outlives_its_guard, failed_pattern_binds_nothing),
    *(consumed_by_sum, consumed_by_list, chained, left_by_break),
    *(left_by_return, nested_in_itself, runs_in_step_with_its_consumer, unpacked, delegating),
]
GENERAL = [
    one_array_yielded_many_times,
    resumed_by_a_second_loop,
    handler_run_by_closing,
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", COMPILED)
def test_compiles_in_one_piece(function, backend):
    check_gradient(function, X, backend=backend, compiled=True)


@pytest.mark.parametrize("function", GENERAL)
def test_is_right_where_it_does_not(function):
    check_gradient(function, X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["tanh", "quadratic", None, Scheme.MIDPOINT, ("power", 3), 0.5])
def test_match_on_a_setting(kind, backend):
    check_gradient(activated, X, kind, backend=backend, compiled=True)


def test_no_case_fits():
    with pytest.raises(ValueError, match="unknown kind"):
        srcad.grad(activated)(X, Scheme.EULER)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [match_in_a_loop, chained, left_by_break])
def test_second_order(function, backend):
    v = np.sin(np.arange(40.0))
    expected = differences(srcad.grad(function), (X,)) @ v
    assert_close(srcad.hvp(function, backend=backend)(X, v), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_array_is_a_sequence_only_where_numpy_says_so(backend):
    if sequence_pattern_on_an_array(X) == X[0] * X[1]:
        with pytest.raises(srcad.SrcadError, match="take an array apart"):
            srcad.grad(sequence_pattern_on_an_array, backend=backend)(X)
    else:
        check_gradient(sequence_pattern_on_an_array, X, backend=backend, compiled=True)


def test_arrays_inside_a_matched_tuple_stay_whole():
    def f(x):
        match x, list(x[:2]):
            case (whole, _):
                return np.sum(whole**2)

    np.testing.assert_allclose(srcad.grad(f).general(X), 2 * X)
