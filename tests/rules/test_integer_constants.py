"""A constant operand of integers gives the derivative that the same numbers give as floats."""

import numpy as np
import pytest
from scipy import linalg, special

import srcad

X = np.array([0.4, 0.7, 1.3])
BYTES = np.uint8([0, 3, 255])
MATRIX = np.array([[4, 1, 0], [2, 5, 1], [1, 1, 3]])

CASES = {
    "power": (lambda x, c: c**x, BYTES),
    "xlogy": (lambda x, c: special.xlogy(x, c), np.uint8([2, 3, 200])),
    "boxcox1p": (lambda x, c: special.boxcox1p(c, x), BYTES),
    "huber": (lambda x, c: special.huber(c, x), np.uint8([1, 1, 1])),
    "jv": (lambda x, c: special.jv(c, x), np.uint64([0, 1, 2])),
    "hyperu": (lambda x, c: special.hyperu(c, 0.5, x), np.uint8([1, 2, 3])),
    "owens_t": (lambda x, c: special.owens_t(c, x), np.uint8([0, 1, 2])),
    "ellipeinc": (lambda x, c: special.ellipeinc(c, x / 2), np.int8([1, 2, 3])),
    "solve": (lambda x, c: np.linalg.solve(c, x), MATRIX),
    "solve for integers": (lambda x, c: np.linalg.solve(MATRIX * x, c), BYTES),
    "lstsq": (lambda x, c: np.linalg.lstsq(c[:, :2], x, rcond=None)[0], MATRIX),
    "triangular": (lambda x, c: linalg.solve_triangular(c, x), MATRIX),
    "banded": (lambda x, c: linalg.solve_banded((1, 1), c, x), MATRIX),
    "sylvester": (lambda x, c: linalg.solve_sylvester(c, c, np.diag(x)), MATRIX),
    "lyapunov": (lambda x, c: linalg.solve_continuous_lyapunov(c, np.diag(x)), MATRIX),
}


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("name", CASES)
def test_against_differences_in_floats(name, mode):
    f, constant = CASES[name]
    floats = constant.astype(float)
    columns = [(f(X + step, floats) - f(X - step, floats)) / 2e-5 for step in 1e-5 * np.eye(3)]
    found = srcad.jacobian(f, mode=mode)(X, constant)
    np.testing.assert_allclose(found, np.stack(columns, axis=-1), rtol=1e-6, atol=1e-8)
