import numpy as np
from numpy.random import Generator, RandomState

from tests.rules.sampling import normal, positive, positive_definite, sample


def seeded(owner, name):
    """The draw from a fresh state, and one more that shows the state it left."""

    def draw(*args, **kwargs):
        if owner is np.random:
            np.random.seed(5)
        source = owner if owner is np.random else make(5)
        return getattr(source, name)(*args, **kwargs), source.random()

    make = np.random.default_rng if owner is Generator else RandomState
    return draw


def draws(name, *args, **kwargs):
    return [
        sample(getattr(owner, name), *args, **kwargs).through(seeded(owner, name))
        for owner in (Generator, RandomState, np.random)
        if hasattr(owner, name)
    ]


SAMPLES = [
    *draws("normal", normal(2), positive(), (3, 2)),
    *draws("exponential", positive(2)),
    *draws("gamma", 2.5, scale=positive(), size=2),
    *draws("multivariate_normal", normal(2), positive_definite(2, 2), 3),
    *draws("laplace", normal(), positive(2)),
    *draws("logistic", scale=positive(), size=2),
    *draws("gumbel", normal(2)),
    *draws("lognormal", normal(), positive()),
    *draws("uniform", -1, positive(2), size=(2, 2)),
    *draws("rayleigh", positive(), 2),
    *draws("permutation", normal(3, 2)),
    *draws("shuffle", normal(4)),
    *draws("permuted", normal(2, 3), axis=1),
    *draws("choice", normal(4), 6),
]
