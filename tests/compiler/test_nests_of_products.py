"""Nests of dot products, and loops that update a factor in place, as one product of matrices."""

import contextlib
import itertools
import warnings
from unittest import mock

import numpy as np
import pytest

import srcad
from srcad.compiler.loops import products
from tests.compiler.backends.native.checking import assert_slope, only_machine_code, unseen

N = 70
X, Y = np.random.default_rng(0).normal(size=(2, N, N)) / 9
backends = pytest.mark.parametrize("backend", ["python", "native"])


def gram(x):
    c = np.zeros((len(x), len(x)), x.dtype)
    for i in range(len(x)):
        for j in range(i, len(x)):
            c[i, j] = c[j, i] = np.dot(x[i], x[j])
    return np.sum(np.abs(np.sin(c)) ** 2)


def pairs_of_columns(x):
    return sum(np.sin(x[:, i] @ x[:, j]) for i, j in itertools.combinations(range(N), 2))


def all_other_rows(x):
    total = 0.0
    for i, a in enumerate(x):
        for j, b in enumerate(Y):
            if i == j:
                continue
            total += np.sin(np.sum(a * b))
    return total


def correlations(x):
    mean, total = x.mean(axis=0), 0.0
    for i in range(N):
        for j in range(i):
            a, b = x[:, i] - mean[i], x[:, j] - mean[j]
            total += (a @ b / (np.linalg.norm(a) * np.linalg.norm(b))) ** 3
    return total


def quadratic_forms(x):
    return sum(np.sin(x[i] @ Y @ x[j]) for i in range(N) for j in range(i + 1))


def factor_times_its_transpose(x):
    return sum(np.sin(x[i, : j + 1] @ x[j, : j + 1]) for i in range(N) for j in range(i + 1))


def triangular_in_place(x):
    b = np.sin(x)
    for i in range(N):
        for j in range(N):
            b[i, j] += np.dot(x[i + 1 :, i], b[i + 1 :, j])
    return np.sum(np.sin(b))


def rows_in_place(x):
    b = np.sin(x)
    for i in reversed(range(N)):
        b[i] = x[i, : i + 1] @ b[: i + 1]
    return np.sum(np.sin(b))


def substitution(x):
    b = np.sin(x)
    for i in range(N):
        b[i] -= x[i, :i] @ b[:i]
    return np.sum(np.sin(b))


def written_just_before(x):
    b = np.sin(x)
    for k in range(N):
        b[:, k] *= 2
        b[:, k] = x @ b[:, k]
    return np.sum(np.sin(b))


def a_narrow_band(x):
    return sum(np.sin(x[i] @ x[j]) for i in range(3, N) for j in range(i - 3, i))


def a_rare_branch(x):
    return sum(np.sin(x[i] @ x[j]) for i in range(N) for j in range(N) if Y[i, j] > 0.3)


JOINED = [gram, pairs_of_columns, all_other_rows, correlations, quadratic_forms]
JOINED += [factor_times_its_transpose, triangular_in_place, rows_in_place]
LEFT = [substitution, written_just_before, a_narrow_band, a_rare_branch]


@pytest.fixture
def joined(monkeypatch):
    """The loops that work is taken from, with the lengths of the bands that any is cut into."""
    found, commit = [], products._Joiner.commit

    def noted(joiner, home):
        found.append(joiner.band)
        commit(joiner, home)

    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr(products._Joiner, "commit", noted)
    return found


@backends
@pytest.mark.parametrize("function", [*JOINED, *LEFT])
def test_value_and_slope(function, backend, joined):
    derivative = srcad.value_and_grad(unseen(function), backend=backend)
    with only_machine_code() if backend == "native" else contextlib.nullcontext():
        value, gradient = derivative(X)
    assert value == pytest.approx(function(X), rel=1e-11)
    assert_slope(function, gradient, X)
    assert bool(joined) == (function in JOINED)
    assert not any(variant.careful for variant in derivative.compiled.dispatcher().variants)
    assert "products = " not in srcad.source(derivative)


@pytest.mark.parametrize("function", JOINED)
def test_no_thin_product_stays_in_a_nest(function):
    lines = srcad.source(srcad.grad(function), X, optimized=True).splitlines()
    nested = [line for line in lines if line.startswith(12 * " ") and "#" not in line]
    assert "products = " in "".join(lines)
    assert not [line for line in nested if any(word in line for word in ("@", "dot(", "norm("))]


@backends
def test_a_later_and_larger_call_is_joined(backend, joined):
    derivative = srcad.grad(unseen(gram), backend=backend)
    assert_slope(gram, derivative(X[:9].copy()), X[:9])
    assert not joined
    assert_slope(gram, derivative(X), X)
    assert joined


@backends
def test_too_many_products_are_made_in_bands(backend, joined):
    limits = {"MOST_ENTRIES": 2000, "_BAND_ENTRIES": 1000, "_FEWEST_BAND_ROWS": 16}
    with mock.patch.multiple(products, _LEAST_WORK=0, **limits):
        value, gradient = srcad.value_and_grad(unseen(all_other_rows), backend=backend)(X)
    assert joined == [16, 0]
    assert value == pytest.approx(all_other_rows(X), rel=1e-11)
    assert_slope(all_other_rows, gradient, X)


@backends
@pytest.mark.parametrize("x", [X + 1j * Y, X.astype(np.float32)], ids=["complex", "single"])
def test_other_dtypes(x, backend):
    gradient = srcad.grad(gram, backend=backend)(x)
    assert gradient.dtype == x.dtype
    assert_slope(gram, gradient, x.astype(np.result_type(x, float)), rtol=1e-4)


@backends
def test_other_operators(backend):
    def by_rows(x):
        return np.array([x[i, : i + 1] @ Y[: i + 1, j] for i in range(N) for j in range(N)])

    tangent = srcad.jvp(by_rows, (X,), (Y,), backend=backend)[1]
    np.testing.assert_allclose(tangent, (np.tril(Y) @ Y).ravel(), atol=1e-13)
    gradient = srcad.grad(triangular_in_place, backend=backend)
    difference = (gradient(X + 1e-6 * Y) - gradient(X - 1e-6 * Y)) / 2e-6
    product = srcad.hvp(triangular_in_place, backend=backend)(X, Y)
    np.testing.assert_allclose(product, difference, atol=1e-6)
    each = srcad.vmap(gradient)(np.array([X, Y]))
    np.testing.assert_allclose(each, [gradient(X), gradient(Y)], atol=1e-12)


def lower_times(b, weights):
    total = 0.0
    for i in range(N - 1):
        for j in range(N):
            total += weights[i, j] * (X[i, : i + 1] @ b[: i + 1, j])
    return total


@backends
@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_padding_does_not_meet_an_entry_that_no_pass_reads(odd, backend):
    b, derivative = Y.copy(), srcad.value_and_grad(lower_times, backend=backend)
    b[-1] = odd
    with warnings.catch_warnings(action="error"):
        value, gradient = derivative(b, X)
    assert value == pytest.approx(lower_times(Y, X))
    np.testing.assert_allclose(gradient, np.tril(X)[:-1].T @ X[:-1], atol=1e-13)
    assert derivative.compiled.dispatcher().counts.last.settings.careful


@backends
def test_padding_does_not_meet_an_infinite_cotangent(backend):
    weights = X.copy()
    weights[0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        gradient = srcad.grad(lower_times, backend=backend)(Y, weights)
    np.testing.assert_allclose(gradient[1:], (np.tril(X)[:-1].T @ X[:-1])[1:], atol=1e-13)
    assert np.isinf(gradient[0, 0])


@backends
def test_a_row_that_is_missing_raises_though_no_product_reads_it(backend):
    def f(x):
        total = 0.0
        for i in range(N + 1):
            row = x[i]
            for j in range(i, N):
                total += row @ x[j]
        return total

    with pytest.raises(IndexError):
        srcad.grad(f, backend=backend)(X)


@backends
def test_a_nest_without_passes_has_nothing_to_tabulate(backend):
    def f(x):
        pairs = ((i, j) for i in range(-N, 0) for j in range(i + 1))
        return x.sum() + sum(x[i] @ x[j] * np.linalg.norm(x[j]) for i, j in pairs)

    np.testing.assert_array_equal(srcad.grad(f, backend=backend)(X), 1)


@backends
def test_the_square_of_a_norm_keeps_its_curvature_at_zero(backend):
    def f(x):
        return sum(np.linalg.norm(x[j]) ** 2 + x[i] @ Y[j] for i in range(N) for j in range(N))

    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(srcad.hvp(f, backend=backend)(0 * X, Y), 2 * N * Y)


@backends
def test_an_unused_product_does_not_overflow(backend):
    def f(x):
        return sum(x[i] @ x[j] for i in range(N) for j in range(i))

    x = X.copy()
    x[0] *= 1e200
    for over in "warn", "raise":
        with np.errstate(over=over), warnings.catch_warnings(action="error"):
            gradient = srcad.grad(f, backend=backend)(x)
        np.testing.assert_allclose(gradient[0], X[1:].sum(axis=0))
