"""Away from ties; `test_special_points.py` checks these at them."""

import numpy as np

from srcad.markers import stop_gradient
from srcad.rules.numpy import linalg_ties as ties
from tests.rules.sampling import normal, sample


def symmetric(a):
    a = a + np.conj(a.T)
    return a, stop_gradient(np.linalg.eigvalsh(a))


def eigenvalues(a):
    a, values = symmetric(a)
    return ties.tied_eigenvalues(a, values)


def with_eigenvalues(a, weights):
    a, values = symmetric(a)
    return ties.with_eigenvalues(a, weights, values)


SAMPLES = [
    sample(ties.tied_eigenvalues, normal(3, 3)).through(eigenvalues).also_complex(),
    sample(ties.with_eigenvalues, normal(3, 3), normal(3)).through(with_eigenvalues),
    sample(ties.undifferentiable, normal(2, 2), False),
]
