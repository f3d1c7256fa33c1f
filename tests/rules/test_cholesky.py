"""The Cholesky factorisation's gradient, at each size where it is found in another way."""

import numpy as np
import pytest
import scipy.linalg

import srcad
from tests.compiler.backends.native.checking import assert_slope, check, unseen
from tests.reference import BACKENDS, assert_close, differences

RNG = np.random.default_rng(0)


def definite(*shape, dtype=float):
    """Its triangles differ, so that reading the wrong one shows."""
    noise = RNG.uniform(-1, 1, shape) + (1j * RNG.uniform(-1, 1, shape) if dtype is complex else 0)
    return (noise / shape[-1] ** 0.5 + 4 * np.eye(shape[-1])).astype(dtype)


def lower(a):
    return np.sum(np.real(np.sin(np.linalg.cholesky(a) * 3 + 1)))


def upper(a):
    return np.sum(np.real(np.sin(np.linalg.cholesky(a, upper=True) * 3 + 1)))


def by_scipy(a):
    return np.sum(np.real(np.sin(scipy.linalg.cholesky(a) * 3 + 1)))


@pytest.mark.parametrize(
    "shape", [(1, 1), (4, 4), (50, 3, 3), (5, 5), (3, 17, 17), (48, 48), (333, 333)], ids=str
)
def test_machine_code(shape):
    check(unseen(lower), definite(*shape))


@pytest.mark.parametrize("function", [upper, by_scipy])
def test_machine_code_for_any_length(function):
    derivative = check(function, definite(20, 20))
    for n in 21, 1, 16, 129, 150:
        a = definite(n, n)
        assert_slope(function, derivative(a)[1], a)


@pytest.mark.parametrize("function", [lower, upper, by_scipy])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_large_matrix_in_python(function, dtype):
    a = definite(151, 151, dtype=dtype)
    assert_slope(function, srcad.grad(function)(a), a)


@pytest.mark.parametrize("backend", BACKENDS)
def test_single_precision_is_kept(backend):
    a = definite(70, 70)
    gradient = srcad.grad(lower, backend=backend)(a.astype(np.float32))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, srcad.grad(lower)(a), atol=2e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("n", [3, 6])
def test_second_derivatives_and_jacobians(n, backend):
    def factor(a):
        return np.linalg.cholesky(a)[-1, :2]

    a = definite(n, n)
    assert_close(srcad.hessian(lower, backend=backend)(a), differences(srcad.grad(lower), [a]))
    assert_close(srcad.jacobian(factor, backend=backend)(a), differences(factor, [a]))


def test_a_stack_has_a_sparse_hessian():
    def stacked(x):
        return lower(x.reshape(-1, 2, 2))

    x = definite(80, 2, 2).ravel()
    hessian = srcad.hessian(stacked, sparse=True)(x)
    assert hessian.nnz <= 16 * 80
    assert_close(hessian.toarray(), differences(srcad.grad(stacked), [x]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_leading_blocks_in_a_loop(backend):
    def function(a):
        total = 0.0
        for n in range(1, len(a), 3):
            total += lower(a[:n, :n] * (1 + total**2 / 999))
        return total

    a = definite(40, 40)
    assert_slope(function, srcad.grad(function, backend=backend)(a), a)
