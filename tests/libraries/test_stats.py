"""`scipy.stats` as models use it: what compiles, the edges of supports, and refusals."""

import numpy as np
import pytest
from scipy import special, stats

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DATA = np.random.default_rng(0).normal(size=(6, 2))
COUNTS = np.array([0, 3, 1, 5])
P = np.array([0.3, 0.8, 1.4])
PRIOR, VECTORS = stats.gamma(2, scale=3), stats.multivariate_normal([0, 1], [[2, 1], [1, 3]])


class Ramp(stats.rv_continuous):
    def _pdf(self, x, a):
        return (a + 1) * x**a


RAMP = Ramp(a=0, b=1)


def common_priors(p):
    prior = stats.norm.logpdf(p[0], 0, 5) + stats.halfcauchy.logpdf(p[1], scale=2)
    prior += PRIOR.logpdf(p[2]) + stats.beta(2, p[2]).logpdf(p[0]) + stats.uniform.logpdf(p[0])
    return prior + stats.t(4, loc=p[0], scale=p[1]).logpdf(DATA).sum()


def other_priors(p):
    prior = stats.truncnorm.logpdf(p[0], -p[1], np.inf) + stats.pareto(p[1]).logpdf(p[2])
    counts = stats.betabinom.logpmf(COUNTS, 5, p[1], p[2]) + stats.poisson(p[2]).logpmf(COUNTS)
    return prior + counts.sum() + RAMP.logpdf(p[0], p[2]) + stats.gumbel_l.ppf(0.3, p[0], p[1])


def vectors(p):
    cov = np.array([[p[2], p[0]], [p[0], p[1]]])
    frozen = stats.multivariate_normal(p[:2], cov).logpdf(DATA).sum() + VECTORS.logpdf(p[:2])
    shares = stats.dirichlet(p).logpdf(special.softmax(p))
    return frozen + shares + stats.multivariate_normal.pdf(DATA[0], p[:2], p[2])


def simulated(p):
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(20):
        total += np.sum(stats.norm.rvs(p[0], p[1], size=3, random_state=rng) ** 2)
    return total


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", [common_priors, other_priors, vectors, simulated])
def test_models_compile(model, backend):
    check_gradient(model, P, backend=backend, compiled=True)


def on_a_line(p):
    one = stats.multivariate_normal.logpdf(DATA[:1], p[:2], p[2])
    return one * np.ndim(one + DATA) + stats.multivariate_normal(p[0], p[1]).logpdf(p).sum()


def singular(p):
    return stats.multivariate_normal.logpdf([p[0], p[0]], None, p[1] * np.ones((2, 2)), True)


def by_factors(p):
    factor = stats.Covariance.from_cholesky(np.array([[p[2], 0], [p[0], p[1]]]))
    narrow = stats.Covariance.from_diagonal([1e-12 * p[0], p[1]])
    total = stats.multivariate_normal(p[:2], factor).logpdf(DATA).sum()
    return total + stats.multivariate_normal.logpdf([0.0, 1.0], [0.0, p[0]], narrow)


def draws_and_quantiles(p):
    normal = stats.multivariate_normal(p[:2], np.diag(p[1:]), seed=1)
    low, high = stats.invgauss(0.5, p[0], p[1]).interval(0.9)
    return normal.rvs().sum() + normal.entropy() + low * high + stats.chi(p[2]).mean()


def other_densities(p):
    total = stats.multinomial.logpmf([1, 2, 0], 3, special.softmax(p))
    return total + stats.matrix_normal.logpdf(DATA, None, p[0] * np.eye(6), p[1] * np.eye(2))


@pytest.mark.parametrize(
    "model", [on_a_line, singular, by_factors, draws_and_quantiles, other_densities]
)
def test_models_that_need_the_tape(model):
    check_gradient(model, P)


def reseeded(p):
    frozen = stats.norm(p[0], p[1])
    frozen.random_state = 4
    return frozen.rvs()


def test_a_frozen_distribution_has_a_random_state_of_its_own():
    shared = stats.norm.random_state
    check_gradient(reseeded, P)
    assert stats.norm.random_state is shared


UNIT, LINE = np.linspace(0, 1, 5), np.array([-np.inf, 0.0, 1.0, np.inf])
EDGES = {
    "gamma": lambda p: stats.gamma.pdf(UNIT, 1 + p[0], scale=p[1]),
    "gamma of shape 1": lambda p: stats.gamma.pdf(UNIT, 1, scale=p[1]),
    "beta": lambda p: stats.beta.pdf(UNIT, 1 + p[0], 1 + p[2]),
    "weibull": lambda p: stats.weibull_min.pdf(UNIT, 1 + p[0], scale=p[1]),
    "lognorm": lambda p: stats.lognorm.pdf(UNIT, p[0], scale=p[1]),
    "chi": lambda p: stats.chi.pdf(UNIT, 1 + p[0], scale=p[1]),
    "power law": lambda p: stats.powerlaw.pdf(UNIT, 1 + p[0], scale=1 + p[1]),
    "exp of a log": lambda p: np.exp(stats.nakagami.logpdf(UNIT, 1 + p[0], scale=p[1])),
    "dirichlet": lambda p: stats.dirichlet.pdf([UNIT, 1 - UNIT], 1 + p[:2]),
    "normal": lambda p: stats.norm.pdf(LINE, p[0], p[1]),
    "probit": lambda p: np.log(np.diff(stats.norm.cdf(LINE, p[0], p[1]))),
    "tail": lambda p: stats.gumbel_l.sf(LINE, p[0], p[1]),
    "quantile": lambda p: np.arctan(stats.expon.ppf(UNIT, p[0], p[1])[:-1]),
}


@pytest.mark.parametrize("name", EDGES)
def test_the_edge_of_a_support(name):
    density = EDGES[name]
    for mode in ("forward", "reverse"):
        assert_close(srcad.jacobian(density, mode=mode)(P), differences(density, (P,)))

    def total(p):
        return np.sum(density(p))

    assert_close(srcad.hessian(total)(P), differences(srcad.grad(total), (P,)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(("shape", "slope"), [(0.5, 0), (1, -1), (1.5, 0), (3, 0)])
def test_the_slope_in_the_point_at_the_edge(shape, slope, mode):
    assert srcad.jacobian(lambda x: stats.gamma.pdf(x, shape), mode=mode)(0.0) == slope


@pytest.mark.parametrize(
    "lost",
    [
        lambda h: stats.kappa4.logpdf(0.5, h, 0.2),
        lambda skew: stats.pearson3.pdf(0.5, skew),
        lambda c: stats.genextreme.stats(c, moments="s"),
        lambda scale: stats.norm.rvs(1.0, scale),
    ],
)
def test_a_slope_that_scipy_loses_at_a_limit_is_refused(lost):
    with pytest.raises(srcad.SrcadError, match="SciPy uses"):
        srcad.grad(lost)(0.0)
    with pytest.raises(srcad.SrcadError, match="SciPy uses"):
        srcad.jvp(lost, (0.0,), (1.0,))


def test_the_other_slopes_at_such_a_limit_are_given():
    check_gradient(lambda loc: stats.kappa4.logpdf(0.5, 0.0, 0.2, loc), 0.1)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: stats.lomax.logpdf(x),
        lambda x: stats.lomax(1.0, x, loc=2).mean(),
        lambda x: stats.planck.pmf(1, x, scale=2),
    ],
)
def test_wrong_arguments_raise_what_scipy_raises(wrong):
    with pytest.raises(TypeError, match="_parse_args"):
        srcad.grad(wrong)(1.0)
