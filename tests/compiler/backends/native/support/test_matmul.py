import itertools

import numpy as np
import pytest

from srcad.compiler.backends.native.support.matmul import emit_matmul
from srcad.compiler.backends.native.support.objects import read_array, read_scalar
from srcad.compiler.backends.native.support.tiles import TILED_PRODUCTS
from tests.compiler.backends.native.support.builders import compiled

SHAPES = [(3, 3, 3), (1, 40, 30), (40, 1, 30), (40, 30, 1), (1, 1, 200), (200, 1, 1), (1, 200, 1)]
SHAPES += [(17, 10, 10), (10, 10, 131), (33, 47, 29), (70, 90, 80), (0, 4, 4), (4, 0, 4), (9, 9, 0)]
# In tiles: with partial ones, with several blocks each way, and shared out by rows and by columns.
SHAPES += [(131, 123, 71), (19, 571, 259)]


def layouts(matrix):
    """The same numbers in C order, in Fortran order, padded, spaced out and reversed."""
    rows, columns = matrix.shape
    stores = [
        np.empty_like(matrix),
        np.empty_like(matrix, order="F"),
        np.full((rows + 1, columns + 3), np.nan, matrix.dtype)[1:, 1:-2],
        np.full((2 * rows, 3 * columns), np.nan, matrix.dtype)[::2, ::3],
        np.empty_like(matrix)[::-1, ::-1],
    ]
    for store in stores:
        store[...] = matrix
    return stores


@pytest.fixture(scope="module", params=[np.float64, np.float32])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(scope="module")
def product(dtype):
    @compiled(5)
    def run(frame, *items):
        matrices = [read_array(frame, item, dtype, 2) for item in items[:3]]
        numbers = [read_scalar(frame, item, dtype) for item in items[3:]]
        emit_matmul(frame, *matrices, *numbers, TILED_PRODUCTS)

    return run


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_every_layout(product, dtype, m, n, k):
    rng = np.random.default_rng(0)
    # Small integers make every order of summation exact.
    a, b, c = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
    for left, right in itertools.product(layouts(a), layouts(b)):
        for out in layouts(c):
            product(left, right, out, 2.0, -0.5)
            assert np.array_equal(out, 2 * a @ b - 0.5 * c)
            out[...] = np.nan
            product(left, right, out, 1.0, 0.0)
            assert np.array_equal(out, a @ b)
            if out.base is not None and out.base.size > out.size:
                assert np.isnan(out.base).sum() == out.base.size - out.size


def test_random_small_shapes(product, dtype):
    rng = np.random.default_rng(1)
    for m, n, k in rng.integers(1, 40, (300, 3)):
        a, b, c = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
        left, right, out = (layouts(matrix)[rng.integers(3)] for matrix in (a, b, c))
        product(left, right, out, 1.0, 1.0)
        assert np.array_equal(out, a @ b + c)


def test_broadcast_operands(product, dtype):
    a = np.broadcast_to(np.arange(20, dtype=dtype), (30, 20))
    for b in (np.broadcast_to(dtype.type(2), (20, 1)), a.T):
        out = np.empty((30, b.shape[1]), dtype)
        product(a, b, out, 1.0, 0.0)
        assert np.array_equal(out, a @ b)


@pytest.mark.parametrize("n", [1, 3, 12, 70, 3001])
def test_zero_times_infinity_is_nan(product, dtype, n):
    a, b, out = np.zeros((20, 20), dtype), np.zeros((20, n), dtype), np.empty((20, n), dtype)
    a[3, 4] = np.inf
    product(a, b, out, 1.0, 0.0)
    assert np.isnan(out[3]).all()
    assert np.isnan(out).sum() == n
