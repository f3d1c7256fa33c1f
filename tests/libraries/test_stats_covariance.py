"""Grids and covariance matrices compile in one piece."""

import numpy as np
import pytest

from tests.reference import BACKENDS, check_gradient

X = np.random.default_rng(0).normal(size=(3, 5))
WEIGHTS = np.arange(1.0, 6.0)


def constant_grid(x):
    rows, columns = np.mgrid[0:3, 0:1:5j]
    return np.sum(np.sin(x * rows + columns))


def grid_of_a_shape(x):
    rows, columns = np.mgrid[: x.shape[0], : x.shape[1]]
    return np.sum(np.sin(x * rows + columns))


def open_grid(x):
    rows, columns = np.ogrid[-1 : 1 : len(x) * 1j, 0:1:0.2]
    return np.sum(np.sin(x * rows + columns))


def moving_grid(x):
    return np.sum(np.sin(np.mgrid[x[0, 0] : x[0, 1] : 4j, 1:2:1j])) + np.sum(np.mgrid[0:5] * x)


def joined(x):
    return np.sum(np.r_[0.0, x[0], 1 : len(x)] ** 3) + np.sum(np.c_[x[0], x[1]] ** 3)


def covariance(x):
    return np.sum(np.cov(x) ** 2) + np.trace(np.cov(x, rowvar=False, ddof=0)) + np.cov(x[0])


def weighted_covariance(x):
    return np.cov(x[0], x[1], aweights=WEIGHTS, fweights=[1, 2, 1, 1, 3])[0, 1]


def correlation(x):
    return np.sum(np.corrcoef(x) ** 2) + np.corrcoef(x[0], x[1])[0, 1]


GRIDS = [constant_grid, grid_of_a_shape, open_grid, moving_grid, joined]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [*GRIDS, covariance, weighted_covariance, correlation])
def test_compiles(function, backend):
    check_gradient(function, X, backend=backend, compiled=True)


def variance_of_a_row(x):
    return np.cov(x[:1]) * np.ndim(np.cov(x[:1]) + x)


def test_a_single_variable_gives_no_matrix():
    check_gradient(variance_of_a_row, X)


def beside_a_row(x):
    return np.cov(x.T, x[:1] ** 2, rowvar=False)[0, 3]


def test_a_single_row_of_y_is_a_variable():
    check_gradient(beside_a_row, X)
