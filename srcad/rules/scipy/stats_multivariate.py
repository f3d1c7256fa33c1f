"""Multivariate densities: normal, Dirichlet, inverse Wishart and kernel estimates."""

from typing import Any

import numpy as np
from scipy import linalg, special, stats
from scipy.stats._covariance import CovViaPSD
from scipy.stats._multivariate import _PSD

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.declare import composite
from srcad.rules.entry import Effect
from srcad.rules.scipy.stats_continuous import LOG_ROOT_TWO_PI
from srcad.rules.scipy.stats_parts import (
    constant_where,
    private_copy,
    scalar_if_single,
)
from srcad.rules.twins import without_rule

_Normal, _Dirichlet = type(stats.multivariate_normal()), type(stats.dirichlet([1, 1]))
_factorize_by_eigenvectors = without_rule(_PSD.__init__)


def _squeezed(values: Any) -> Any:
    """Drops the axes of length 1. Only the path on which there are none can be compiled."""
    for length in np.shape(values):
        if length == 1:
            return np.squeeze(values)[()]
    return scalar_if_single(values)


@composite(_PSD.__init__, name="scipy.stats._PSD.__init__", effect=Effect.WRITES)
def factorize(
    self: Any,
    M: Any,
    cond: Any = None,
    rcond: Any = None,
    lower: bool = True,
    check_finite: bool = True,
    allow_singular: bool = True,
) -> None:
    """Finds a `U` for which `U @ U.T` is the inverse of `M`, as several distributions need.

    SciPy takes eigenvectors, which have no derivative where eigenvalues tie, as those of the
    identity do. A Cholesky factor serves as well.
    """
    matrix = np.asarray(M)
    if cond is not None or rcond is not None or not lower or matrix.dtype != np.float64:
        _factorize_by_eigenvectors(self, M, cond, rcond, lower, check_finite, allow_singular)
        return
    if not np.all(np.isfinite(matrix)):
        raise ValueError("array must not contain infs or NaNs")
    # SciPy counts an eigenvalue as 0 well before the Cholesky factorisation fails.
    spectrum = np.linalg.eigvalsh(stop_gradient(matrix))
    tiny = 1e6 * np.finfo(np.float64).eps * np.max(np.abs(spectrum))
    if spectrum[0] < -tiny:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if spectrum[0] <= tiny:
        if not allow_singular:
            raise np.linalg.LinAlgError("The input matrix must be symmetric positive definite.")
        _factorize_by_eigenvectors(self, M, cond, rcond, lower, check_finite, allow_singular)
        return
    factor = np.linalg.cholesky(matrix)
    self._M, self.U, self.V = matrix, np.linalg.inv(factor).T, np.zeros((len(matrix), 0))
    self.rank, self.eps, self._pinv = len(matrix), 1e3 * tiny, None
    self.log_pdet = 2 * np.sum(np.log(np.diagonal(factor)))


def _mean_and_covariance(mean: Any, cov: Any, allow_singular: Any) -> Any:
    """A vector, and an instance of `Covariance`."""
    if isinstance(cov, stats.Covariance):
        return np.broadcast_to(0.0 if mean is None else mean, (cov.shape[-1],)), cov
    cov = np.asarray(1.0 if cov is None else cov, np.float64)
    if mean is None:
        mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
    mean = np.asarray(mean, np.float64)
    if mean.ndim > 1 and mean.size != 1:
        raise ValueError("Array 'mean' must be a vector.")
    if cov.ndim > 2:
        cov = np.reshape(cov, (1, 1))
    elif cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim == 1 else cov * np.eye(mean.size)
    if cov.shape != (mean.size, mean.size):
        raise ValueError("Dimension mismatch between the arrays 'mean' and 'cov'.")
    return np.ravel(mean), CovViaPSD(_PSD(cov, allow_singular=allow_singular))


def _log_density(x: Any, mean: Any, cov: Any, may_be_singular: Any) -> Any:
    """Each vector along the last axis of `x` is a point."""
    whitened = cov.whiten(x - mean)
    log = -0.5 * (np.sum(whitened * whitened, axis=-1) + cov.log_pdet) - cov.rank * LOG_ROOT_TWO_PI
    if may_be_singular and cov.rank < len(mean):
        log = np.where(cov._support_mask(x - mean), log, -np.inf)[()]
    return _squeezed(log)


def _normal(x: Any, mean: Any, cov: Any, may_be_singular: Any, is_on_a_line: bool) -> Any:
    x = np.asarray(x, np.float64)
    if x.ndim == 1 and is_on_a_line:
        return _log_density(x[:, None], mean, cov, may_be_singular)
    if x.ndim == 1 and len(mean) == 1:
        # `squeeze` leaves this path to the tape: its rank is not that of the usual one.
        return np.squeeze(_log_density(x[:, None], mean, cov, may_be_singular))[()]
    return _log_density(np.atleast_1d(x), mean, cov, may_be_singular)


@composite(
    stats.multivariate_normal.logpdf,
    name="scipy.stats.multivariate_normal.logpdf",
    result=layouts.unknown,
)
def normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    is_given = isinstance(cov, stats.Covariance)
    is_on_a_line = not is_given and np.ndim(mean) == 0 and np.ndim(cov) == 0
    mean, cov = _mean_and_covariance(mean, cov, allow_singular)
    return _normal(x, mean, cov, allow_singular or is_given, is_on_a_line)


@composite(
    stats.multivariate_normal.pdf,
    name="scipy.stats.multivariate_normal.pdf",
    result=layouts.unknown,
)
def normal_pdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.exp(normal_logpdf(x, mean, cov, allow_singular))


@composite(
    _Normal.__init__, name="scipy.stats.multivariate_normal_frozen.__init__", effect=Effect.WRITES
)
def freeze_normal(
    self: Any,
    mean: Any = None,
    cov: Any = 1,
    allow_singular: bool = False,
    seed: Any = None,
    maxpts: Any = None,
    abseps: Any = 1e-5,
    releps: Any = 1e-5,
) -> None:
    self._dist = _generator(stats.multivariate_normal, seed)
    self.mean, self.cov_object = _mean_and_covariance(mean, cov, allow_singular)
    self.allow_singular = allow_singular or self.cov_object._allow_singular
    self.dim = len(self.mean)
    self.maxpts, self.abseps, self.releps = maxpts or 1000000 * self.dim, abseps, releps


def _generator(distribution: Any, seed: Any) -> Any:
    return private_copy(distribution) if seed is None else type(distribution)(seed)


@composite(
    _Normal.logpdf, name="scipy.stats.multivariate_normal_frozen.logpdf", result=layouts.unknown
)
def frozen_normal_logpdf(self: Any, x: Any) -> Any:
    return _normal(x, self.mean, self.cov_object, self.allow_singular, False)


@composite(_Normal.pdf, name="scipy.stats.multivariate_normal_frozen.pdf", result=layouts.unknown)
def frozen_normal_pdf(self: Any, x: Any) -> Any:
    return np.exp(frozen_normal_logpdf(self, x))


def _concentrations(alpha: Any) -> Any:
    alpha = np.asarray(alpha)
    if alpha.ndim != 1 or np.min(alpha) <= 0:
        raise ValueError("'alpha' must be a vector of numbers greater than 0.")
    return alpha


@composite(stats.dirichlet.logpdf, name="scipy.stats.dirichlet.logpdf")
def dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = np.asarray(x), _concentrations(alpha)
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    if len(x) != len(alpha):
        raise ValueError("'x' must have as many entries as 'alpha', or one fewer.")
    if np.min(x) < 0 or np.max(x) > 1 or np.any(np.abs(np.sum(x, axis=0) - 1) > 1e-9):
        raise ValueError("'x' must lie within the normal simplex.")
    if np.any((x.T == 0) & (alpha < 1)):
        raise ValueError("Each entry in 'x' must be greater than zero if its alpha is below one.")
    scale = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    log = np.sum(special.xlogy(alpha - 1, x.T).T, axis=0) - scale
    return _squeezed(constant_where(np.isinf(log), log))


@composite(stats.dirichlet.pdf, name="scipy.stats.dirichlet.pdf")
def dirichlet_pdf(x: Any, alpha: Any) -> Any:
    return np.exp(dirichlet_logpdf(x, alpha))


@composite(_Dirichlet.__init__, name="scipy.stats.dirichlet_frozen.__init__", effect=Effect.WRITES)
def freeze_dirichlet(self: Any, alpha: Any, seed: Any = None) -> None:
    self.alpha, self._dist = _concentrations(alpha), _generator(stats.dirichlet, seed)


@composite(_Dirichlet.logpdf, name="scipy.stats.dirichlet_frozen.logpdf")
def frozen_dirichlet_logpdf(self: Any, x: Any) -> Any:
    return dirichlet_logpdf(x, self.alpha)


@composite(_Dirichlet.pdf, name="scipy.stats.dirichlet_frozen.pdf")
def frozen_dirichlet_pdf(self: Any, x: Any) -> Any:
    return dirichlet_pdf(x, self.alpha)


@composite(type(stats.invwishart)._logpdf, name="scipy.stats.invwishart._logpdf")
def inverse_wishart(self: Any, x: Any, dim: int, df: Any, log_det_scale: Any, C: Any) -> Any:
    """The matrices are along the last axis of `x`. `C` is the Cholesky factor of the scale."""
    factors = np.linalg.cholesky(np.moveaxis(x, -1, 0))
    log_det = 2 * np.sum(np.log(np.diagonal(factors, axis1=1, axis2=2)), axis=1)
    trace = np.sum(np.linalg.solve(factors, C[None]) ** 2, axis=(1, 2))
    twice = df * (log_det_scale - dim * np.log(2)) - trace - (df + dim + 1) * log_det
    return twice / 2 - special.multigammaln(df / 2, dim)


@composite(stats.gaussian_kde.logpdf, name="scipy.stats.gaussian_kde.logpdf")
def kernel_logpdf(self: Any, x: Any) -> Any:
    points, count = np.atleast_2d(x), len(self.dataset)
    points = points.T if points.shape == (1, count) else points
    if points.ndim != 2 or len(points) != count:
        raise ValueError("the points do not have the dimension of the dataset")
    centres = linalg.solve_triangular(self.cho_cov, self.dataset, lower=True)
    points = linalg.solve_triangular(self.cho_cov, points, lower=True)
    squares = np.sum((points[:, :, None] - centres[:, None, :]) ** 2, axis=0)
    scale = np.sum(np.log(np.diagonal(self.cho_cov))) + count * LOG_ROOT_TWO_PI
    return special.logsumexp(-squares / 2, axis=1, b=self.weights) - scale


@composite(stats.gaussian_kde.evaluate, name="scipy.stats.gaussian_kde.evaluate")
def kernel_pdf(self: Any, points: Any) -> Any:
    return np.exp(kernel_logpdf(self, points))
