import numpy as np
from scipy import stats
from scipy.stats._multivariate import _PSD

from srcad.rules import table
from tests.rules.sampling import at, between, each, normal, positive, positive_definite, sample

# Past both ends of the bounded supports, and twice inside.
POINTS = at([-0.7, 0.4, 0.8, 2.6])
COUNTS = np.array([-1, 0, 1, 1.5, 3, 7])
PLACE = {"loc": between(0.0, 0.1), "scale": between(1.1, 1.4)}
CHANCE = between(0.2, 0.8)

SHAPE_COUNTS = dict.fromkeys(("norm", "cauchy", "laplace", "logistic", "gumbel_r"), 0)
SHAPE_COUNTS |= {"uniform": 0, "expon": 0, "halfnorm": 0, "halfcauchy": 0, "beta": 2}
SHAPE_COUNTS |= dict.fromkeys(("t", "lognorm", "gamma", "invgamma", "chi2", "weibull_min"), 1)


def continuous(name, count):
    distribution = getattr(stats, name)
    densities = [distribution.logpdf, distribution.pdf]
    tails = [distribution.cdf, distribution.sf, distribution.logcdf, distribution.logsf]
    shapes = [positive()] * count
    yield from each(densities + tails, POINTS, *shapes, **PLACE)
    if table.builtin(distribution.ppf):
        yield sample(distribution.ppf, between(0.1, 0.9, 2), *shapes, **PLACE)


def discrete(distribution, *shapes):
    return each([distribution.logpmf, distribution.pmf, distribution.cdf], COUNTS, *shapes)


def of_frozen(method):
    def call(x, loc, scale):
        return getattr(stats.logistic(loc, scale=scale), method)(x)

    return sample(getattr(type(stats.norm()), method), CHANCE, normal(), positive()).through(call)


def frozen_counts(mu):
    counts = stats.poisson(mu)
    return counts.logpmf(2), counts.pmf(k=[0, 3])


def frozen_vectors(x, mean, cov):
    vectors = stats.multivariate_normal(mean, cov)
    return vectors.logpdf(x), vectors.pdf(x)


def frozen_shares(x, alpha):
    shares = stats.dirichlet(alpha)
    return shares.logpdf(x), shares.pdf(x)


def heavy_tailed_vectors(x, mean, shape):
    return stats.multivariate_t.logpdf(x, mean, shape, 4)


FrozenShares = type(stats.dirichlet([1, 1]))
MULTIVARIATE = [stats.multivariate_normal.logpdf, stats.multivariate_normal.pdf]
FrozenCounts, FrozenVectors = type(stats.poisson(1)), type(stats.multivariate_normal())

SAMPLES = [
    one.float64_only()
    for one in [
        *[one for name, count in SHAPE_COUNTS.items() for one in continuous(name, count)],
        sample(stats.norm.logpdf, normal(2, 1), [normal(), 1.0], positive(2)),
        sample(stats.norm.cdf, x=normal()),
        sample(stats.t.logpdf, normal(2), df=np.inf),
        sample(stats.gamma.logpdf, POINTS, np.array([[-1], [2]]), 0, at([1.0, -1.0, 1.0, 1.0])),
        *discrete(stats.poisson, positive()),
        *discrete(stats.binom, 5, CHANCE),
        *discrete(stats.bernoulli, CHANCE),
        *discrete(stats.nbinom, positive(), CHANCE),
        *discrete(stats.geom, CHANCE),
        sample(stats.nbinom.logpmf, 4, n=positive(), p=CHANCE, loc=1),
        *map(of_frozen, ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "ppf")),
        *[
            sample(m, positive()).through(frozen_counts)
            for m in (FrozenCounts.logpmf, FrozenCounts.pmf)
        ],
        *each(MULTIVARIATE, normal(4, 2), normal(2), positive_definite(2, 2)),
        sample(MULTIVARIATE[0], normal(3), normal(3), positive()),
        sample(MULTIVARIATE[0], normal(3), cov=positive()),
        *[
            sample(method, normal(3, 2), normal(2), positive_definite(2, 2)).through(frozen_vectors)
            for method in (FrozenVectors.logpdf, FrozenVectors.pdf, FrozenVectors.__init__)
        ],
        sample(_PSD.__init__, normal(3, 2), normal(2), at(np.eye(2))).through(heavy_tailed_vectors),
        *[
            sample(method, between(0.2, 0.4, 2), positive(3)).through(frozen_shares)
            for method in (FrozenShares.logpdf, FrozenShares.pdf, FrozenShares.__init__)
        ],
        *each([stats.dirichlet.logpdf, stats.dirichlet.pdf], between(0.2, 0.4, 2, 4), positive(3)),
        sample(
            type(stats.invwishart)._logpdf,
            positive_definite(2, 2),
            positive_definite(2, 2),
            positive(),
        ).through(lambda x, scale, df: stats.invwishart.logpdf(x, df + 3, scale)),
        sample(stats.gaussian_kde.logpdf, normal(2, 6), normal(2, 3)).through(
            lambda data, x: stats.gaussian_kde(data).logpdf(x)
        ),
        sample(stats.gaussian_kde.evaluate, normal(5), positive(5), normal(2)).through(
            lambda data, weights, x: stats.gaussian_kde(data, weights=weights)(x)
        ),
    ]
]
