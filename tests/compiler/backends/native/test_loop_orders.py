"""Loops that are reordered or put in vectors, and arrays that are stored by column."""

import importlib

import numpy as np
import pytest

from srcad.compiler.backends.native.loops.indices import is_static
from srcad.compiler.backends.native.loops.nodes import Allocate, For, Invoke, Kernel, walk
from tests.compiler.backends.native.checking import assert_slope, check, unseen
from tests.compiler.backends.native.test_stencils import relaxed

translation = importlib.import_module("srcad.compiler.backends.native.translate")
RNG = np.random.default_rng(0)


@pytest.fixture
def programs(monkeypatch):
    """The loop IR of all that the test compiles, once it is optimised."""
    found, optimize = [], translation.optimize
    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr(translation, "optimize", lambda *a: found.append(a[0]) or optimize(*a))
    return found


def scalar_loops(program):
    loops = [statement for statement in walk(program.body) if isinstance(statement, For)]
    return [loop for loop in loops if not any(isinstance(s, Kernel) for s in walk(loop.body))]


def oscillators(x):
    total, ends = 0.5, np.zeros(len(x))
    for i in range(len(x)):
        state, scale = np.array([x[i], 0.0]), np.cos(x[i])
        for t in range(9):
            force = -np.sin(state[0]) * scale
            if state[1] > 0.05:
                force -= state[1] * x[0]
            state = state + 0.1 * np.array([state[1], force + 0.1 * t])
        ends[i] = state[1]
        total += state[0] ** 2 * scale
    return total + ends @ x


def triangle_of_steps(x):
    total = 0.0
    for start in x:
        for k in range(6):
            z = start + 0.1j
            for _ in range(k):
                z = np.sinh(z * x[k]) / 2
            total += z.real * z.imag
    return total


@pytest.mark.parametrize(
    ("function", "length"), [(oscillators, 13), (oscillators, 48), (triangle_of_steps, 75)]
)
def test_independent_recurrences_run_in_lanes(programs, function, length):
    check(unseen(function), RNG.uniform(-1, 1, length))
    assert not scalar_loops(programs[0])


def test_lanes_of_a_run_time_length():
    derivative = check(unseen(oscillators), RNG.uniform(-1, 1, 20))
    for length in 37, 3, 32:
        x = RNG.uniform(-1, 1, length)
        np.testing.assert_allclose(derivative(x)[1], derivative.general(x)[1], 1e-11)


def test_recurrences_that_depend_on_each_other_stay_in_order():
    def function(x):
        y = x.copy()
        for i in range(1, len(x)):
            z = y[i - 1]
            for _ in range(7):
                z = np.sin(z + x[i])
            y[i] = z
        return y @ x

    check(function, RNG.normal(size=32))


def test_a_sum_under_a_condition_is_vectorised(programs):
    def function(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 0:
                total += x[i] ** 3
        return total

    check(function, RNG.normal(size=50))
    assert not scalar_loops(programs[0])


def triangle_times_matrix(a, b):
    b = np.sin(b * a[0, 0])
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    return np.sum(np.sin(b))


@pytest.mark.parametrize("shape", [(11, 21), (5, 300)])
def test_dot_products_down_columns_run_in_lanes(programs, shape):
    b, a = RNG.normal(size=shape), RNG.normal(size=(shape[0],) * 2) / 3
    derivative = check(unseen(triangle_times_matrix), a, b)
    kernels = [s for s in walk(programs[0].body) if isinstance(s, Kernel)]
    assert any(len(k.axes) == 2 and not is_static(k.extents[:1]) for k in kernels)
    # The writes are undone, so no column is saved for each product.
    sizes = [s.size for s in walk(programs[0].body) if isinstance(s, Allocate)]
    assert max(sizes) < 2 * b.size
    assert_slope(triangle_times_matrix, derivative(a, b[:, 1:])[1], a, b[:, 1:])


def bin_means(x, places, count):
    total = 0.0
    for k in range(count):
        chosen = x[(places >= k / count) & (places < (k + 1) / count)]
        total += (k + chosen.mean()) ** 2
    return total


@pytest.mark.parametrize(("length", "count"), [(70_001, 9), (20_480, 150)])
def test_bins_need_no_list_of_positions_and_no_saved_mask(programs, length, count):
    check(unseen(bin_means), RNG.normal(size=length), RNG.random(length), count)
    statements = list(walk(programs[0].body))
    assert not any(isinstance(statement, Invoke) for statement in statements)
    assert sum(s.size for s in statements if isinstance(s, Allocate)) < 2 * length


def by_columns(a):
    q = a.copy()
    for k in range(a.shape[1]):
        for j in range(k):
            q[:, k] -= (q[:, j] @ q[:, k]) * q[:, j] + 0.01 * a[:, j]
        q[:, k] /= np.linalg.norm(q[:, k])
    return np.sum(np.sin(q.T @ a))


def sparse_rows(x, starts, columns):
    total = 0.0
    for i in range(len(starts) - 1):
        row = slice(starts[i], starts[i + 1])
        total += np.sin(x[row] @ x[columns[row]])
    return total


def uneven_stencil(u):
    v = u.copy()
    for _ in range(3):
        v[1:, 2:-1] += v[:-1, :-3] * v[1:, 3:] - 0.3 * v[1:, 1:-2] + u[0, 0]
    return np.sum(np.sin(v))


def test_kernels_that_run_from_their_ends():
    def function(u):
        a, b = np.sin(u), np.zeros_like(u)
        for _ in range(5):
            b[1:-1] = (a[:-2] + a[2:] * a[1:-1]) / 2
            a[1:-1] = b[2:] - 0.3 * b[:-2] + b[1:-1] / 2 - b[2:] / 4
        return np.sum(np.sin(a))

    check(function, RNG.normal(size=1333))


def test_work_by_columns():
    check(by_columns, RNG.normal(size=(41, 19)))


def test_rows_of_any_length():
    starts = np.cumsum([0, 0, 1, 2, 5, 17, 3, 40, 0, 16])
    check(sparse_rows, RNG.normal(size=84), starts, RNG.integers(84, size=84))


@pytest.mark.parametrize("shape", [(2, 9), (7, 23), (41, 47)])
def test_a_stencil_at_its_edges(shape):
    check(unseen(uneven_stencil), RNG.normal(size=shape) / 3)


@pytest.mark.parametrize("count", [128, 203, 20_001])
def test_a_kernel_with_many_sums_is_split(programs, count):
    points = RNG.normal(size=(count, 9))

    def whitened(w):
        sizes = np.zeros((count, 2))
        for k in range(2):
            z = (points - w[k, 0]) @ w[k].T
            sizes[:, k] = np.sum(z * z, axis=1)
        return np.sum(np.log(sizes @ [1.0, 2.0]))

    check(unseen(whitened), RNG.normal(size=(2, 9, 9)))
    kernels = [s for s in walk(programs[0].body) if isinstance(s, Kernel)]
    sums = [sum(bool(getattr(s, "combine", None)) for s in kernel.body) for kernel in kernels]
    assert sum(sums) > 81 and max(sums) <= 20


def tables_of(program, shape):
    births = (s.buffer for s in walk(program.body) if isinstance(s, Allocate))
    return [buffer for buffer in births if buffer.shape[-2:] == shape]


def test_narrow_tables_are_stored_by_columns_together(programs):
    samples = RNG.normal(size=300)

    def mixture(means):
        logs = -((samples[:, None] - means) ** 2)
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.sum(np.log(shares.sum(axis=1)) + logs.max(axis=1))

    check(mixture, RNG.normal(size=13))
    assert {buffer.strides[0] for buffer in tables_of(programs[0], (300, 13))} == {1}


def test_a_narrow_product_is_merged_with_what_reads_it(programs):
    points, wanted = RNG.normal(size=(2, 301, 3))

    def misfit(turn):
        gaps = points @ turn.T - wanted
        return np.sum(np.sqrt(1 + np.sum(gaps * gaps, axis=1)))

    check(misfit, RNG.normal(size=(3, 3)))
    kernels = [s for s in walk(programs[0].body) if isinstance(s, Kernel)]
    assert len([kernel for kernel in kernels if 301 in kernel.extents]) <= 2


def test_an_argument_and_its_gradient_are_copied_to_lie_by_diagonals(programs):
    check(unseen(relaxed), RNG.normal(size=(40, 41)))
    assert len([b for b in tables_of(programs[0], (40, 41)) if 1 not in b.strides]) >= 3
