"""The last vector of a loop, which is partly filled, writes its own entries and no others."""

import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.checking import only_machine_code, plan_for_vectors_of, unseen


def rows(unused, x):
    """Writes rows of every length, forwards and backwards, amid entries that must stay."""
    n = len(x)
    written, added = np.full((2, n, n + 2), 7, x.dtype), np.full((2, n, n + 2), 7, x.dtype)
    flags = np.ones((n, n + 2), bool)
    for i in range(n):
        written[0, i, 1 : i + 1] = x[:i] * x[i]
        written[1, i, i:0:-1] = x[:i] * x[i]
        added[0, i, 1 : i + 1] += x[:i]
        added[1, i, i:0:-1] += x[:i]
        flags[i, 1 : i + 1] = x[:i].real > x[i].real
    return unused, (written, added, flags)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128, np.int64])
@pytest.mark.parametrize("vector_bytes", [32, 64])
def test_rows_of_every_length(dtype, vector_bytes, monkeypatch):
    plan_for_vectors_of(vector_bytes, monkeypatch)
    x = np.random.default_rng(0).permutation(300).astype(dtype)
    with only_machine_code():
        found = srcad.grad(unseen(rows), has_aux=True, backend="native")(1.0, x)[1]
    for array, expected in zip(found, rows(1.0, x)[1], strict=True):
        np.testing.assert_array_equal(array, expected)
