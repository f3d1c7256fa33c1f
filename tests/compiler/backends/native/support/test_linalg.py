import numpy as np
import pytest

from srcad.compiler.backends.native.support.cpython import permanent
from srcad.compiler.backends.native.support.linalg import (
    emit_cholesky,
    emit_inverse,
    emit_slogdet,
    emit_solve,
    emit_solve_triangular,
)
from srcad.compiler.backends.native.support.objects import (
    make_array,
    make_scalar,
    make_tuple,
    read_array,
)
from tests.compiler.backends.native.support.builders import compiled

ORDERS = [0, 1, 2, 5, 8, 9, 40]


@pytest.fixture(scope="module", params=[np.float64, np.float32])
def dtype(request):
    return np.dtype(request.param)


def build(emit, dtype, inputs, **options):
    """A function that gives the result, shaped like its last operand, or None on failure."""

    @compiled(inputs)
    def run(frame, *items):
        operands = [read_array(frame, item, dtype, 2) for item in items]
        result, out = make_array(frame, operands[-1].shape, dtype)
        failed = emit(frame, *operands, out, **options)
        return frame.builder.select(failed, permanent(frame.builder, None), result)

    return run


def matrix(n, dtype):
    """Well conditioned, in need of pivoting, and not contiguous."""
    rng = np.random.default_rng(n)
    return (rng.normal(size=(n, n)) + 3 * n * np.eye(n))[rng.permutation(n)].astype(dtype)[:, ::-1]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=300 * np.finfo(got.dtype).eps)


def test_solve_and_inverse(dtype):
    solve, inverse = build(emit_solve, dtype, 2), build(emit_inverse, dtype, 1)
    for n in ORDERS:
        a = matrix(n, dtype)
        assert_close(inverse(a), np.linalg.inv(a))
        for width in (0, 1, 3, 19):
            b = np.random.default_rng(0).normal(size=(width, n)).astype(dtype).T
            assert_close(solve(a, b), np.linalg.solve(a, b))
        if n:
            a[:, n // 2] = 0
            assert solve(a, b) is None
            assert inverse(a) is None


def test_cholesky_reads_the_lower_triangle(dtype):
    cholesky = build(emit_cholesky, dtype, 1)
    for n in ORDERS:
        a = matrix(n, dtype) @ matrix(n, dtype).T / max(9 * n * n, 1)
        expected = np.linalg.cholesky(a)
        a[np.triu_indices(n, 1)] = np.nan
        assert_close(cholesky(a), expected)
        if n:
            a[-1, -1] = -1
            assert cholesky(a) is None


@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular(dtype, lower, unit):
    solve = build(emit_solve_triangular, dtype, 2, lower=lower, unit=unit)
    for n in ORDERS[1:]:
        rng = np.random.default_rng(n)
        a, b = (rng.normal(size=(n, n)) / n + 4 * np.eye(n)).astype(dtype), np.ones((n, 2), dtype)
        triangle = np.tril(a) if lower else np.triu(a)
        if unit:
            np.fill_diagonal(triangle, 1)
        assert_close(solve(a, b), np.linalg.solve(triangle, b))
        a[0, 0] = 0
        assert (solve(a, b) is None) == (not unit)


def test_slogdet(dtype):
    @compiled(1)
    def slogdet(frame, item):
        pair = emit_slogdet(frame, read_array(frame, item, dtype, 2))
        return make_tuple(frame, [make_scalar(frame, x, dtype, python=False) for x in pair])

    for n in ORDERS:
        for a in (matrix(n, dtype), -matrix(n, dtype)[::-1], np.zeros((n, n), dtype)):
            np.testing.assert_allclose(
                slogdet(a), np.linalg.slogdet(a), rtol=20 * np.finfo(dtype).eps
            )
