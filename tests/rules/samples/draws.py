import numpy as np
from numpy.random import Generator, RandomState

from tests.rules.sampling import normal, positive, positive_definite, sample

GENERATOR, LEGACY = np.random.default_rng(), RandomState()
SOURCES = {Generator: GENERATOR, RandomState: LEGACY, np.random: np.random}


def reseed():
    GENERATOR.bit_generator.state = np.random.PCG64(5).state
    LEGACY.seed(5)
    np.random.seed(5)


def drawing(source, name):
    """The draw, and one more that shows the state it left."""

    def draw(*args, **kwargs):
        return getattr(source, name)(*args, **kwargs), source.random()

    return draw


def draws(name, *args, **kwargs):
    return [
        sample(getattr(owner, name), *args, **kwargs).through(drawing(source, name), reseed)
        for owner, source in SOURCES.items()
        if hasattr(owner, name)
    ]


def after_seeding(x):
    np.random.seed(5)
    return x * np.random.rand()


def scaled(draw, parameters):
    return lambda x: x * draw(*parameters)[0]


def noise(names, *parameters):
    """Draws that take no derivative in their parameters, beside a value that has one."""
    return [
        sample(one.function, normal()).through(scaled(one.caller, parameters), reseed)
        for name in names.split()
        for one in draws(name)
    ]


SAMPLES = [
    *noise("random random_sample standard_cauchy standard_exponential standard_normal"),
    *noise("chisquare pareto power standard_gamma standard_t weibull", 2.5),
    *noise("beta f noncentral_chisquare vonmises wald", 2.5, 3.5),
    *noise("noncentral_f triangular", 1.5, 2.5, 3.5),
    *noise("poisson zipf randint", 3),
    *noise("geometric logseries", 0.5),
    *noise("binomial negative_binomial", 9, 0.5),
    *noise("hypergeometric", 5, 4, 6),
    *noise("multinomial", 5, [0.4, 0.6]),
    *noise("rand randn", 2),
    sample(np.random.seed, normal()).through(after_seeding),
    sample(np.random.bytes, normal()).through(lambda x: x * len(np.random.bytes(3))),
    *noise("dirichlet", [1.5, 2.5]),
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
