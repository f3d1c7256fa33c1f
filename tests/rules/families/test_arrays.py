"""What finite differences on samples cannot show: NaN thrown away, aliases, and refusals."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROWS = np.array([[1.0, 2.0], [np.nan, np.inf]])
SIGNAL = np.array([1.0, 2.0, 3.0, np.nan])

DISCARDED = {
    "dot": (lambda x: np.dot(ROWS, x)[0], [1, 2]),
    "outer": (lambda x: np.sum(np.outer(x, SIGNAL)[:, :2]), [3, 3]),
    "einsum": (lambda x: np.einsum("ij,j->i", ROWS, x)[0], [1, 2]),
    "tensordot": (lambda x: np.tensordot(ROWS, x, 1)[0], [1, 2]),
    "convolve": (lambda x: np.convolve(SIGNAL, x, "valid")[0], [2, 1]),
    "interp": (lambda x: np.interp(x, np.arange(4.0), SIGNAL * 2)[0], [2, 0]),
    "tril": (lambda x: np.sum(np.tril(x * [[1.0, np.nan], [2.0, 3.0]])), [3, 3]),
    "trace": (lambda x: np.trace(x * [[1.0, np.nan], [np.inf, 3.0]]), [1, 3]),
    "take": (lambda x: np.take(np.sqrt(1.5 - x), 0), [-0.5, 0]),
    "select": (lambda x: np.sum(np.select([x < 1], [np.sqrt(1.5 - x)])), [-0.5, 0]),
}


@pytest.mark.parametrize(("f", "expected"), DISCARDED.values(), ids=DISCARDED)
def test_what_is_thrown_away_contributes_zero(f, expected):
    np.testing.assert_allclose(srcad.grad(f)(np.array([0.5, 2.5])), expected)


MAY_ALIAS = {
    "asarray": lambda a: np.asarray(a, float),
    "array": lambda a: np.array(a, copy=None, ndmin=3),
    "array copy": lambda a: np.array(a, ndmin=3),
    "astype": lambda a: a.astype(float, copy=False),
    "astype copy": lambda a: a.astype(float),
    "contiguous": lambda a: np.ascontiguousarray(a),
    "contiguous copy": lambda a: np.ascontiguousarray(a.T),
    "reshape F": lambda a: np.reshape(a.T, -1, order="F"),
    "reshape F copy": lambda a: np.reshape(a, -1, order="F"),
    "flatten": lambda a: a.flatten(),
    "split": lambda a: np.hsplit(a, 2)[1],
    "rot90": lambda a: np.rot90(a),
    "einsum": lambda a: np.einsum("ij->ji", a),
    "einsum diagonal": lambda a: np.einsum("ii->i", a),
    "einsum copy": lambda a: np.einsum("ij,j->ij", a, np.ones(2)),
    "strided": lambda a: as_strided(a, (2,), (3 * a.itemsize,)),
}


@pytest.mark.parametrize("convert", MAY_ALIAS.values(), ids=MAY_ALIAS)
def test_a_write_through_the_result_reaches_what_it_does_in_numpy(convert):
    def f(x):
        a = x * x
        b = convert(a)
        b *= x[0, 1]
        return np.sum(np.sin(a)) + np.sum(b)

    x = np.array([[0.3, 0.7], [1.1, -0.4]])
    steps = 1e-6 * np.eye(4).reshape(4, 2, 2)
    value, gradient = srcad.value_and_grad(f)(x)
    assert value == pytest.approx(f(x))
    expected = [(f(x + step) - f(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-7)


def test_a_view_as_complex_numbers_follows_the_memory():
    gradient = srcad.grad(lambda x: np.sum(x.view(np.complex128)).imag)(np.ones(2))
    np.testing.assert_array_equal(gradient, [0, 1])


def padded_by_function(x):
    return np.sum(np.pad(x, 1, lambda *arguments: None))


def by_signature(x):
    return np.vectorize(np.sum, signature="(n)->()")(x)


def as_matrix(x):
    return np.r_["r", x][0, 0]


@pytest.mark.parametrize("f", [padded_by_function, by_signature, as_matrix])
def test_unsupported_forms_are_refused_at_the_users_line(f):
    with pytest.raises(srcad.SrcadError, match=r"test_arrays\.py"):
        srcad.grad(f)(np.ones(2))


def test_unsupported_forms_run_on_constants():
    def f(x, counts):
        return x * (np.sum(counts.view(np.uint8)) + np.pad(counts, 1, "mean")[0])

    assert srcad.grad(f)(1.0, np.array([1, 2, 4])) == 9


def test_vectorize_calls_the_function_as_often_as_numpy_does():
    calls = []

    def square(v):
        calls.append(float(v))
        return v * v

    squares = np.vectorize(square)
    gradient = srcad.grad(lambda x: np.sum(squares(x)))(np.array([1.0, 2.0]))
    np.testing.assert_allclose(gradient, [2, 4])
    assert calls == [1, 1, 2]
