"""A simulation that asks SciPy for its neighbours now and then."""

import numpy as np
from scipy.spatial import cKDTree

import srcad
from tests.reference import differences

POINTS = np.random.default_rng(0).uniform(size=(12, 2))


def spread(p):
    x = POINTS.copy()
    for step in range(60):
        if step % 25 == 0:
            i, j = cKDTree(x).query_pairs(0.4, output_type="ndarray").T
        np.add.at(x, i, 0.001 * np.sin(p * (x[i] - x[j])))
    return np.sum(x**2)


def test_it_is_one_piece_once_the_tape_has_seen_what_the_tree_gives():
    p, df = np.array([1.0, 2.0]), srcad.grad(spread)
    for _ in range(2):
        np.testing.assert_allclose(df(p), differences(spread, (p,)), rtol=1e-6)
    assert "on the tape, 1 operation in all" in str(srcad.explain(df))
