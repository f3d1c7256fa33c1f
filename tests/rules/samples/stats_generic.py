import numpy as np
from scipy import stats
from scipy.stats import _continuous_distns

from srcad.rules import table
from srcad.rules.scipy.stats_parts import lost_slope, private_copy
from tests.rules.sampling import at, between, normal, positive, sample

POINTS = at([-0.7, 0.4, 0.8, 2.6])
CHANCES = between(0.05, 0.95, 3)
COUNTS = np.array([-1, 0, 1, 1.5, 3, 7])
PLACE = between(0.0, 0.1), between(1.1, 1.4)
TAILS = ("cdf", "sf", "logcdf", "logsf")
CONTINUOUS, DISCRETE = stats.rv_continuous, stats.rv_discrete


def formula(name, method, public, *args):
    """One of SciPy's formulas that has a replacement, through a method that calls it."""
    distribution = getattr(stats, name)
    function = getattr(type(distribution), method)
    base = DISCRETE if isinstance(distribution, DISCRETE) else CONTINUOUS
    if table.builtin(function):
        yield sample(function, distribution, *args).through(getattr(base, public))


def drawn(shape, loc, scale):
    rng = np.random.default_rng(0)
    return stats.lognorm.rvs(shape, loc, scale, size=(2, 3), random_state=rng)


def drawn_from_frozen(loc, scale):
    each = stats.gamma(2, loc, scale).rvs(random_state=3)
    return each, stats.norm.rvs(loc[0], 2, 3, random_state=0)


def frozen(shape, scale):
    distribution = stats.truncexpon(shape, scale=scale)
    return distribution.logpdf(0.1), distribution.b


branch = getattr(_continuous_distns, "_lazywhere", None) or _continuous_distns.xpx.apply_where
BOUNDS = at([[-0.5], [0.3], [-np.inf]]), at([[1.0], [np.inf], [0.5]])

SAMPLES = [
    one.float64_only()
    for one in [
        *[
            sample(getattr(CONTINUOUS, name), stats.lomax, POINTS, positive(), *PLACE)
            for name in ("logpdf", "pdf", *TAILS)
        ],
        sample(CONTINUOUS.logpdf, stats.truncexpon, POINTS, b=at([[1.0], [-1.0]]), scale=at(1.2)),
        sample(CONTINUOUS.ppf, stats.lomax, CHANCES, positive(), *PLACE),
        sample(CONTINUOUS.ppf, stats.truncexpon, np.array([0, 1, 2]), positive(), *PLACE),
        sample(CONTINUOUS.isf, stats.rayleigh, CHANCES, *PLACE),
        *[
            sample(getattr(DISCRETE, name), stats.planck, COUNTS, positive(), loc=1)
            for name in ("logpmf", "pmf", *TAILS)
        ],
        sample(CONTINUOUS.stats, stats.gamma, positive(), *PLACE, moments="mvs"),
        sample(CONTINUOUS.stats, positive(), *PLACE).through(stats.lognorm.std),
        sample(CONTINUOUS.moment, stats.gamma, 2, positive(), *PLACE),
        sample(CONTINUOUS.entropy, stats.norm, *PLACE),
        sample(CONTINUOUS.support, stats.truncexpon, positive(), *PLACE),
        sample(CONTINUOUS.rvs, positive(), normal(3), positive()).through(drawn),
        sample(CONTINUOUS.rvs, normal(2), positive()).through(drawn_from_frozen),
        sample(stats.distributions.rv_frozen.__init__, positive(), positive()).through(frozen),
        sample(private_copy, positive(), positive()).through(frozen),
        sample(lost_slope, positive()).through(lambda h: stats.kappa4.cdf(0.1, h, 0.2)),
        sample(branch, POINTS, positive(), positive()).through(stats.gengamma.logpdf),
        *formula("genpareto", "_logpdf", "logpdf", POINTS, at([[0], [0.3], [-0.5]])),
        *formula("genpareto", "_logsf", "logsf", POINTS, at([[0], [0.3], [-0.5]])),
        *formula("genextreme", "_logpdf", "logpdf", POINTS, at([[0], [0.3], [-0.5]])),
        *formula("genextreme", "_loglogcdf", "cdf", POINTS, at([[0], [0.3], [-0.5]])),
        *formula("genextreme", "_ppf", "ppf", CHANCES, at([[0], [0.3]])),
        *formula("genextreme", "_isf", "isf", CHANCES, at([[0], [0.3]])),
        *formula("skewnorm", "_logpdf", "logpdf", POINTS, at([[0], [2]])),
        *formula("skewnorm", "_pdf", "pdf", POINTS, at([[0], [2]])),
        *formula("truncnorm", "_logpdf", "logpdf", POINTS, *BOUNDS),
        *formula("truncnorm", "_logcdf", "logcdf", POINTS, *BOUNDS),
        *formula("truncnorm", "_logsf", "logsf", POINTS, *BOUNDS),
        *formula("truncnorm", "_ppf", "ppf", CHANCES, *BOUNDS),
        *formula("truncnorm", "_isf", "isf", CHANCES, *BOUNDS),
        *formula("cauchy", "_ppf", "ppf", at([0.1, 0.5, 0.9])),
        *formula("cauchy", "_isf", "isf", at([0.1, 0.5, 0.9])),
        *formula("beta", "_pdf", "pdf", POINTS, positive(), positive()),
        *formula("beta", "_ppf", "ppf", CHANCES, positive(), positive()),
        *formula("binom", "_cdf", "cdf", COUNTS, 5, between(0.2, 0.8)),
        *formula("binom", "_sf", "sf", COUNTS, 5, between(0.2, 0.8)),
        *formula("nbinom", "_cdf", "cdf", COUNTS, positive(), between(0.2, 0.8)),
        *formula("nbinom", "_sf", "sf", COUNTS, positive(), between(0.2, 0.8)),
    ]
]
