"""Python lists used as arrays: buffers that are swapped or rebuilt, and rows with two names."""

import math

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences

X = np.cos(np.arange(40.0))
SINGLES = np.full(40, 1.1, np.float32)


def swapped(x, steps=41):
    n = len(x)
    prev, cur = [0.0] * n, [0.0] * n
    for _ in range(steps):
        for j in range(1, n - 1):
            cur[j] = 0.3 * (prev[j - 1] + prev[j + 1]) + math.sin(x[j] * prev[j] / 4 + x[j - 1])
        prev, cur = cur, prev
    return sum(prev) + cur[3]


def three_buffers(x):
    n, t = len(x), 0
    old, u, new = [0.0] * n, list(x), [0.0] * n
    while t < 40:
        for j in range(1, n - 1):
            new[j] = 2 * u[j] - old[j] + 0.1 * (u[j - 1] - 2 * u[j] + u[j + 1])
        old, u, new = u, new, old
        t += 1
    return u[5] ** 2


def swapped_grids(x, n=12):
    a = [[x[i] * x[j] for j in range(n)] for i in range(n)]
    b = [[0.0] * n for _ in range(n)]
    for value in x:
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                b[i][j] = (a[i - 1][j] + a[i + 1][j] + a[i][j - 1] + a[i][j + 1] + value) / 4
        a, b = b, a
    return a[3][4] ** 2


def rebuilt(x):
    n = len(x)
    prev = [0.5 * j for j in range(n + 1)]
    for i in range(n):
        cur = [0.5 * (i + 1)] + [0.0] * n
        for j in range(1, n + 1):
            cur[j] = np.logaddexp(prev[j], cur[j - 1]) / 2 + x[i] * x[j - 1]
        prev = cur
    return cur[-1]


def rebuilt_by_a_comprehension(x):
    u = x.tolist()
    for _ in range(40):
        inner = [
            u[i] + 0.1 * math.sin(u[i - 1] - 2 * u[i] + u[i + 1]) for i in range(1, len(u) - 1)
        ]
        u = [0.0] + inner + [0.0]  # noqa: RUF005
    return sum(value * value for value in u)


def rebuilt_by_appending(x):
    prev = list(x)
    for value in x:
        cur = [value]
        for j in range(1, len(prev)):
            cur.append(0.5 * cur[-1] + 0.4 * math.sin(prev[j]))
        prev = cur
    return prev[-1] + prev[2]


def copied_and_written_back(x):
    u, history = list(x), []
    for _ in range(40):
        new = u.copy()
        for j in range(1, len(u) - 1):
            new[j] = 0.5 * u[j - 1] + 0.4 * math.sin(u[j + 1])
        u[:] = new
        history.append(u[:])
    return np.sum(np.array(history) ** 2)


def best_path(x):
    scores = [value * value for value in x]
    for t in range(3):
        scores = [
            max(s - (k - j) ** 2 / 99 for k, s in enumerate(scores)) * x[j - t] for j in range(40)
        ]
    return min(scores)


def made_in_the_arm_that_goes_on(x):
    if x[0] > 0:
        squares = [value * value for value in x]
    else:
        raise ValueError("negative")
    return sum(squares[i] * x[i] for i in range(len(x)))


def one_buffer_under_both_names(x):
    prev, cur = [0.0] * 40, [0.0] * 40
    for _ in range(40):
        for j in range(40):
            cur[j] = 0.5 * prev[j - 1] + x[j] ** 2
        prev = cur
    return sum(prev)


def swapped_and_read_by_a_third_name(x):
    prev = first = [0.0] * 40
    cur = [0.0] * 40
    for t in range(41):
        for j in range(40):
            cur[j] = 0.5 * prev[j - 1] + t * x[j] ** 2
        prev, cur = cur, prev
    return sum(first)


def swapped_and_kept_in_a_history(x):
    prev, cur, history = [0.0] * 40, [0.0] * 40, []
    for _ in range(41):
        for j in range(40):
            cur[j] = 0.5 * prev[j - 1] + x[j] ** 2
        history.append(cur)
        prev, cur = cur, prev
    return np.sum(np.array(history))


def slice_that_shortens(x):
    u = list(x)
    u[:5] = [x[0] ** 2]
    return u[1] * u[0] * len(u)


def array_inside_an_appended_pair(x):
    u, history = x[:2].copy(), []
    for value in x:
        u += value
        history.append((u, 2 * u))
    return np.sum(np.array(history) ** 2)


def list_inside_an_appended_row(x):
    cell, history = [0.0, 0.0], []
    for value in x:
        cell[0] = value
        history.append([cell, [value, value]])
    return np.sum(np.array(history) ** 2)


def appended_row_written_through_its_table(x):
    table, rows = [[0.0] * 40 for _ in range(40)], []
    for i in range(40):
        rows.append(table[i])
        table[i][i] = x[i] ** 2
    return np.sum(np.array(rows))


def table_written_through_an_appended_row(x):
    table = [[0.0] * 40 for _ in range(40)]
    rows = [table[i] for i in range(40)]
    for i in range(40):
        rows[i][i] = x[i] ** 2
    return np.sum(np.array(table))


def rows_shared_by_two_tables(x):
    a = [*([0.0] * 40 for _ in "123456789")]
    b = a[:]
    for i in range(40):
        a[i % 9][i] = x[i]
        b[i % 9][i] *= x[i]
    return np.sum(np.array(a))


def shared_rows_on_one_path(x):
    row = [0.0] * 40
    shared, separate = [row for _ in range(40)], [[0.0] * 40 for _ in range(40)]
    total = np.sum(np.array(shared)) + np.sum(np.array(separate))
    chosen = shared if x[0] > 0 else separate
    for i in range(40):
        chosen[i][i] = x[i] ** 2
    return sum(chosen[0]) + total


def grown_in_both_arms(x):
    return ([value * value for value in x] if x[0] > 0 else list(x))[3]


def numpy_floats_times_singles(x):
    table = [0.0] * 40
    for i in range(40):
        table[i] = x[i] + 1000
    return sum(float(table[i] * SINGLES[i]) - 1100 for i in range(40))


def integer_left_in_a_table(x):
    table = [0] * 40
    for i in range(1, 40):
        table[i] = x[i]
    return x[0] * (1 if isinstance(table[0], int) else 2)


def integer_left_in_a_grown_list(x):
    items = [0]
    items.extend(x)
    return x[0] * (1 if isinstance(items[0], int) else 2)


COMPILED = [
    *(swapped, three_buffers, swapped_grids, rebuilt, rebuilt_by_a_comprehension),
    *(rebuilt_by_appending, copied_and_written_back, best_path, made_in_the_arm_that_goes_on),
]
UNLIKE_ARRAYS = [
    *(one_buffer_under_both_names, swapped_and_read_by_a_third_name, swapped_and_kept_in_a_history),
    *(slice_that_shortens, array_inside_an_appended_pair, list_inside_an_appended_row),
    *(appended_row_written_through_its_table, table_written_through_an_appended_row),
    *(rows_shared_by_two_tables, shared_rows_on_one_path, grown_in_both_arms),
    *(numpy_floats_times_singles, integer_left_in_a_table, integer_left_in_a_grown_list),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", COMPILED)
def test_compiles_in_one_piece(function, backend):
    check_gradient(function, X, backend=backend, compiled=True)


@pytest.mark.parametrize("function", UNLIKE_ARRAYS)
def test_is_right_where_an_array_would_differ(function):
    check_gradient(function, X)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_few_swaps(steps, backend):
    check_gradient(swapped, X, steps, backend=backend, compiled=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [swapped, rebuilt_by_appending])
def test_second_order(function, backend):
    x, v = X[:12], np.sin(np.arange(12.0))
    expected = differences(srcad.grad(function), (x,)) @ v
    assert_close(srcad.hvp(function, backend=backend)(x, v), expected)
