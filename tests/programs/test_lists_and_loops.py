"""Lists that grow, variables that change their kind, and containers edited while iterated over."""

import math

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences

X = np.cos(np.arange(40.0))
DATA = [math.sin(k) for k in range(300)]


def appended_numbers(x):
    out = []
    for i in range(len(x)):
        if x[i] > -0.5:
            out.append(x[i] ** 2)
    return np.sum(np.array(out) ** 2) + len(out) * out[0]


def trajectory(x):
    states = [x[:2]]
    for t in range(len(x)):
        states.append(np.sin(states[-1]) + x[t])
    return np.sum(np.stack(states) ** 2) + np.vstack(states)[3, 1]


def copies_of_a_state(x):
    u, history = x[:3].copy(), []
    for value in x:
        u *= np.cos(value)
        u += 0.5
        history.append(u.copy())
    return np.sum(np.concatenate(history) ** 2) + np.column_stack(history)[1, 4]


def comprehension(x):
    squares = [x[i] * x[i - 1] for i in range(1, len(x))]
    return sum(s * s for s in squares[2:]) + np.mean(squares)


def table(x):
    return np.sum(np.array([[a * math.sin(b) for b in x] for a in x]) ** 2)


def points(x):
    path = []
    for i in range(len(x)):
        path.append((x[i], i * x[i] ** 2))
    return np.sum(np.array(path) ** 2)


def read_in_a_later_loop(x):
    out = [0]
    while len(out) < len(x):
        out.append(0.5 * out[-1] + x[len(out)])
    total = 0.0
    for i in range(len(out)):
        total += out[i] * x[i]
    return total


def nested_appends(x):
    out = []
    for i in range(len(x)):
        for j in range(i):
            out.append(x[i] * x[j])
    return np.sum(np.sin(out))


def unused_history(x):
    total, history = 0.0, []
    for value in x:
        total += value**2
        history.append(total)
    return total


def long_list_of_data(x):
    total = np.sum(np.asarray(DATA)[: len(x)] * x)
    for k, y in enumerate(DATA):
        total += (y - x[k % 40]) ** 2
    return total


def zero_becomes_array(x):
    total = 0
    for i in range(len(x) - 2):
        total += x[i : i + 2] ** 2
    return total[0] * total[1]


def none_becomes_number(x):
    previous, total = None, 0.0
    for value in x[::-1]:
        if previous is not None:
            total += previous * value
        previous = value
    return total


def none_in_a_while_loop(x):
    best, i = None, 0
    while i < len(x):
        if best is None or x[i] > best:
            best = x[i]
        i += 1
    return best**2


def sum_of_arrays(x):
    return np.sum(sum(x * k for k in range(len(x))) ** 2)


def first_assigned_in_the_loop(x):
    for i in range(len(x)):
        y = np.sin(x * i / 40)
    return np.sum(y * y)


def first_large_window(x):
    for i in range(len(x)):
        window = x[i : i + 2] ** 2
        if i > 3 and x[i] > 0.9:
            return window * x[0]
    return x[:2]


def array_returned_from_a_loop(x):
    return np.sum(first_large_window(x) ** 2)


def edited_under_enumerate(x):
    items = [x[0], x[1], x[2]]
    total = 0.0
    for i, item in enumerate(items):
        total += item**2
        items[(i + 1) % 3] = item * x[i + 3]
    return total


def edited_under_zip(x):
    u, total = x[:3].copy(), 0.0
    for k, value in zip([1, 2, 0], u, strict=False):
        total += value**2
        u[k] = value * x[k + 3]
    return total


def edited_under_items(x):
    parts, total = {"a": x[0], "b": x[1]}, 0.0
    for name, value in parts.items():
        total += value**2 if name == "b" else value
        parts["b"] = value * x[2]
    return total


def generator_under_enumerate(x):
    u, total = x.copy(), 0.0
    for i, value in enumerate(2 * u[k] for k in range(len(u) - 1)):
        u[i + 1] = np.sin(value)
        total += value * x[i]
    return total


def handler_not_reached(x):
    try:
        y = math.sqrt(x[0])
    except ValueError:
        y = 0.0
    return y * x[1]


def handler_reached(x):
    x[5] *= 2
    try:
        y = math.sqrt(x[3])
    except ValueError:
        y = x[5]
    return y * x[1]


def list_as_an_array(x):
    n = len(x)
    carried = [0] * n
    for i in range(1, n):
        carried[i] = math.sin(carried[i - 1]) + x[i]
    before = carried[:3]
    for i in range(n - 2, -1, -1):
        carried[i] -= 0.5 * carried[i + 1]
    return sum(value * value for value in carried) + before[2]


def table_of_lists(x, n=None):
    n = n or len(x)
    best = [[0.0] * (n + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        row = best[i]
        for j in range(1, n + 1):
            row[j] = np.logaddexp(best[i - 1][j], row[j - 1]) / 2 + x[i - 1] * x[n - j]
    return best[n][n] + best[-2][3]


def small_table_of_lists(x):
    return table_of_lists(x, 12) + table_of_lists(x, 4)


def short_list_unpacked(x):
    first, *_, last = [x[i] ** 2 for i in range(12)]
    return first * last


def table_of_large_integers(x):
    counts = [1] * len(x)
    for i in range(2, len(x)):
        counts[i] = (counts[i - 1] * counts[i - 2] * 31 + 7) % 1_000_000_007
    return x[0] ** 2 * (counts[-1] % 10)


def one_row_many_times(x):
    rows = [[0.0] * 40] * 40
    for i in range(40):
        rows[i][i] = x[i] ** 2
    return sum(rows[0])


def one_row_appended_many_times(x):
    row, rows = [0.0] * 40, []
    for _ in range(40):
        rows.append(row)
    for i in range(40):
        rows[i][i] = x[i] ** 2
    return sum(row)


def same_array_appended(x):
    u, history = x[:2].copy(), []
    for value in x:
        u += value
        history.append(u)
    u *= 2
    return np.sum(np.array(history) ** 2)


def row_written_through_the_list(x):
    rows = [x[i : i + 2] * 2 for i in range(len(x) - 1)]
    first = rows[0]
    np.array(rows)
    first *= x[5]
    return np.sum(np.array(rows) ** 2)


def ragged(x):
    return np.sum(np.concatenate([x[: i + 1] for i in range(len(x))]) ** 2)


def grows_while_iterated(x):
    items = [x[0], x[1]]
    for i, item in enumerate(items):
        if i == 1:
            items.append(item * x[2])
    return sum(item**2 for item in items) * i


def generators_zipped(x):
    u, total = x[:3].copy(), 0.0
    for a, b in zip((u[k] for k in range(3)), (u[2 - k] for k in range(3)), strict=True):
        total += a * b
        u *= x[4]
    return total


COMPILED = [
    *(appended_numbers, trajectory, copies_of_a_state, comprehension, table, points),
    *(read_in_a_later_loop, nested_appends, unused_history, long_list_of_data),
    *(zero_becomes_array, none_becomes_number, none_in_a_while_loop, sum_of_arrays),
    *(edited_under_enumerate, edited_under_zip, edited_under_items, generator_under_enumerate),
    *(handler_not_reached, first_assigned_in_the_loop, array_returned_from_a_loop),
    *(list_as_an_array, table_of_lists, small_table_of_lists, short_list_unpacked),
]
GENERAL = [
    *(handler_reached, same_array_appended, row_written_through_the_list, ragged),
    *(grows_while_iterated, generators_zipped, one_row_many_times, one_row_appended_many_times),
    table_of_large_integers,
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", COMPILED)
def test_compiles_in_one_piece(function, backend):
    check_gradient(function, X, backend=backend, compiled=True)


@pytest.mark.parametrize("function", GENERAL)
def test_is_right_where_it_does_not(function):
    check_gradient(function, X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [trajectory, appended_numbers, zero_becomes_array])
def test_second_order(function, backend):
    v = np.sin(np.arange(40.0))
    expected = differences(srcad.grad(function), (X,)) @ v
    assert_close(srcad.hvp(function, backend=backend)(X, v), expected)


def test_a_loop_without_passes_keeps_the_first_value():
    def total(x, n):
        found = 0
        for i in range(n):
            found += x * i
        return np.sum(found * x)

    derivative = srcad.grad(total)
    assert_close(derivative(X, 40), 2 * X * 780)
    assert_close(derivative(X, 0), 0 * X)


def test_a_long_list_that_is_differentiated():
    check_gradient(lambda items: sum(item**2 for item in items), DATA[:50])


def test_a_growing_list_does_not_copy_its_gradient_in_each_pass(monkeypatch):
    def powers(x):
        found = [1.0, 1.0]
        for _ in range(500):
            found.append(found[-1] * x + 0.0 * found[-2])
        return found[-1]

    derivative, made, zeros = srcad.grad(powers), [], np.zeros
    derivative(1.0)
    monkeypatch.setattr(np, "zeros", lambda *args: made.append(args) or zeros(*args))
    assert derivative(1.0) == 500
    assert 0 < len(made) < 30
