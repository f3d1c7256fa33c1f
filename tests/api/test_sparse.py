"""Sparse Jacobians and Hessians, against finite differences and the dense ones."""

import pickle
import tracemalloc

import numpy as np
import pytest

import srcad
from srcad.compiler.batching.colouring import colour_columns
from srcad.compiler.batching.patterns import Structure

sparse = pytest.importorskip("scipy.sparse")

RNG = np.random.default_rng(0)
X = RNG.normal(size=36)
EDGES = RNG.integers(0, 36, size=(50, 2))
BAND = np.eye(36) - np.eye(36, k=2) / 2


def stencil(x):
    n = round(len(x) ** 0.5)
    u = np.pad(x.reshape(n, n), 1)
    inner = u[1:-1, 1:-1]
    return 4 * inner - u[2:, 1:-1] - u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2] - np.exp(inner) / 9


def upwind(x):
    flux = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        if x[i] > 0:
            flux[i] = x[i] * (x[i] - x[i - 1])
        else:
            flux[i] = x[i] * (x[i + 1] - x[i])
    return flux


def chooses(x):
    y = np.where(x > 0, np.roll(x, 3), np.roll(x, -1)) * np.maximum(x, 0.1)
    y[y > 2] = 2.0
    return np.concatenate([y, np.diff(x) ** 2])


def graph(x):
    flow = np.sin(x[EDGES[:, 0]] - x[EDGES[:, 1]])
    total = np.zeros(len(x))
    np.add.at(total, EDGES[:, 0], flow)
    return total


def in_steps(x):
    u = x.copy()
    for _ in range(2):
        u[1:] += 0.1 * u[:-1] ** 2
    return u[::2]


def products(x):
    rows = x.reshape(12, 3)
    mixed = np.tanh(rows @ np.arange(1.0, 10).reshape(3, 3) / 9)
    return np.concatenate([BAND @ x**2, np.linalg.norm(mixed, axis=1), rows.mean(0)])


def filtered(x):
    return np.convolve(x * x, [1.0, -2.0, 1.0], "same")


def bordered(x):
    return np.append(x[1:] * x[0] + x[:-1], x @ x)


def small_systems(x):
    out = np.empty((12, 3))
    for k in range(12):
        v = x[3 * k : 3 * k + 3]
        out[k] = np.linalg.solve(np.outer(v, v) + np.eye(3), v)
    return out


def along_rows(x):
    rows = x.reshape(12, 3)
    table = np.interp(rows, np.arange(-4.5, 5), np.arange(10.0) ** 2)
    return srcad.nn.softmax(rows) * table + np.cumprod(rows, 1) + np.sort(rows)


def sorts(x):
    return x[np.argsort(x)] * x


def masks(x):
    y = x.copy()
    y[x > 0] = np.cumsum(x[x > 0])
    return y * y


def iterates(x):
    y = np.ones(len(x))
    while np.max(np.abs(y * y - 1 - x * x)) > 1e-13:
        y = (y + (1 + x * x) / y) / 2
    return y[1:] * y[:-1]


STATIC = [stencil, upwind, chooses, graph, in_steps, products, filtered, bordered, small_systems]
STATIC += [along_rows]


def differences(f, x, step=1e-6):
    columns = [np.ravel(f(x + e) - f(x - e)) / (2 * step) for e in np.eye(x.size) * step]
    return np.transpose(columns)


def stored(matrix):
    return sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


@pytest.fixture
def searches(monkeypatch):
    """The searches for a pattern in compiled code."""
    made, search = [], Structure.pattern
    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr(Structure, "pattern", lambda *args: (made.append(1), search(*args))[1])
    return made


@pytest.mark.parametrize("mode", ["auto", "reverse"])
@pytest.mark.parametrize("f", STATIC)
def test_one_pattern_serves_every_point(f, mode):
    jacobian = srcad.jacobian(f, sparse=True, mode=mode)
    first = jacobian(np.zeros(36) + (f is products))
    assert type(first) is sparse.csr_array
    assert first.nnz < 0.2 * np.prod(first.shape)
    for x in (X, -X):
        found = jacobian(x)
        np.testing.assert_allclose(found.toarray(), differences(f, x), atol=1e-6)
        assert (stored(found) != stored(first)).nnz == 0


@pytest.mark.parametrize("f", [*STATIC, sorts, masks, iterates])
def test_the_general_form(f):
    for mode in ("forward", "reverse"):
        found = srcad.jacobian(f, sparse=True, mode=mode).general(X)
        np.testing.assert_allclose(found.toarray(), differences(f, X), atol=1e-6)


@pytest.mark.parametrize("f", [sorts, masks, iterates])
def test_a_pattern_that_the_argument_decides(f):
    jacobian = srcad.jacobian(f, sparse=True)
    for x in (X, -X):
        np.testing.assert_allclose(jacobian(x).toarray(), differences(f, x), atol=1e-6)


@pytest.mark.parametrize("f", [stencil, upwind, bordered])
def test_machine_code(f):
    jacobian = srcad.jacobian(f, sparse=True, backend="native")
    np.testing.assert_allclose(jacobian(X).toarray(), differences(f, X), atol=1e-6)
    assert jacobian(np.zeros(36)).nnz == jacobian(X).nnz


@pytest.mark.parametrize("f", [stencil, upwind, chooses, graph, in_steps, filtered])
def test_hessians(f):
    def energy(x):
        return np.sum(f(x) ** 2) + np.sum(x[0] * np.sin(x))

    hessian = srcad.hessian(energy, sparse=True)
    assert hessian(np.zeros(36)).nnz == hessian(X).nnz < 36 * 36 * 0.6
    expected = differences(srcad.grad(energy), X)
    np.testing.assert_allclose(hessian(X).toarray(), expected, atol=1e-5)
    np.testing.assert_allclose(hessian.general(X).toarray(), expected, atol=1e-5)


def test_the_pattern_follows_indices_and_lengths_but_not_numbers(searches):
    def f(x, order, weights, scale):
        return x[order] * weights + (scale * x if scale > 0 else np.roll(x, 1))

    jacobian, order = srcad.jacobian(f, sparse=True), np.arange(36)
    for weights, scale, count in [(X, 1.0, 1), (2 * X, -1.0, 1), (0 * X, 3.0, 1), (X, 1.0, 2)]:
        if count == 2:
            order[:] = order[::-1].copy()
        expected = differences(lambda x: f(x, order, weights, scale), X)  # noqa: B023
        found = jacobian(X, order, weights, scale)
        np.testing.assert_allclose(found.toarray(), expected, atol=1e-6)
        assert len(searches) == count
        found.indices[:] = 0
    assert jacobian(X[:5], np.arange(5), X[:5], 1.0).shape == (5, 5)


def test_a_large_stencil_needs_little_memory():
    jacobian, x = srcad.jacobian(stencil, sparse=True), np.zeros(200 * 200)
    jacobian(x)
    tracemalloc.start()
    found = jacobian(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.nnz == 5 * x.size - 4 * 200
    assert peak < 150 * found.nnz
    assert colour_columns(found)[1] <= 7
    v = RNG.normal(size=x.size)
    np.testing.assert_allclose(found @ v, srcad.jvp(stencil, (x,), (v,))[1].ravel(), atol=1e-12)


def test_a_dense_row_and_column_take_a_few_products():
    x = RNG.normal(size=20_000)
    found = srcad.jacobian(bordered, sparse=True)(x)
    np.testing.assert_allclose(found[[-1]].toarray()[0], 2 * x)
    np.testing.assert_allclose(found[1:-1, [0]].toarray()[:, 0], x[2:])


def test_searching_on_every_call_warns():
    x = RNG.normal(size=2000)
    with pytest.warns(srcad.PerformanceWarning, match="on every call"):
        found = srcad.jacobian(sorts, sparse=True)(x)
    np.testing.assert_allclose(found @ x, 2 * sorts(x))


@pytest.mark.parametrize("how", ["__call__", "general"])
def test_the_function_runs_once_and_gives_its_aux(how):
    def f(x):
        x *= 2
        return bordered(x), {"first": x[0]}

    x = X.copy()
    found, aux = getattr(srcad.jacobian(f, sparse=True, has_aux=True), how)(x)
    np.testing.assert_allclose(found.toarray(), 2 * differences(bordered, 2 * X), atol=1e-6)
    np.testing.assert_array_equal(x, 2 * X)
    assert aux == {"first": 2 * X[0]}


def test_structures_give_a_block_for_each_leaf():
    def f(p, s):
        return {"y": p["a"] * s, "z": p["a"][:2] + p["b"]}

    found = srcad.jacobian(f, (0, 1), sparse=True)({"a": X[:3], "b": X[:2]}, 2.0)
    np.testing.assert_array_equal(found["y"][0]["a"].toarray(), 2 * np.eye(3))
    np.testing.assert_array_equal(found["y"][1].toarray(), X[:3, None])
    np.testing.assert_array_equal(found["z"][0]["b"].toarray(), np.eye(2))
    assert found["y"][0]["b"].nnz == 0


def test_types_pickles_and_empty_matrices():
    jacobian = pickle.loads(pickle.dumps(srcad.jacobian(stencil, sparse=True)))
    assert jacobian(X.astype(np.float32)).dtype == np.float32
    assert srcad.jacobian(lambda x: np.ones(3), sparse=True)(X).nnz == 0
    assert srcad.jacobian(lambda x: x * x, sparse=True)(X[:0]).shape == (0, 0)
    assert srcad.hessian(lambda x: x**3, sparse=True)(2.0).toarray() == [[12.0]]


def test_refusals():
    with pytest.raises(srcad.SrcadError, match="real arguments"):
        srcad.jacobian(lambda x: x * 1j, sparse=True)(X)
    with pytest.raises(srcad.SrcadError, match="cannot be differentiated"):
        srcad.grad(lambda x: srcad.jacobian(stencil, sparse=True)(x).sum())(X)
