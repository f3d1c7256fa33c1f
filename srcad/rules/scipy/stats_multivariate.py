"""The multivariate normal and Dirichlet densities."""

from typing import Any

import numpy as np
from scipy import special, stats

from srcad.markers import stop_gradient
from srcad.rules.declare import composite
from srcad.rules.entry import UnhandledArgument
from srcad.rules.scipy.stats_continuous import LOG_ROOT_TWO_PI

_Frozen = type(stats.multivariate_normal())


def _mean_and_covariance(mean: Any, cov: Any) -> Any:
    cov = cov.covariance if isinstance(cov, stats.Covariance) else cov
    cov = np.asarray(1.0 if cov is None else cov, np.float64)
    if mean is None:
        mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
    mean = np.asarray(mean, np.float64)
    if mean.ndim > 1 and mean.size != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {mean.size}.")
    if cov.ndim < 2:
        cov = np.diag(cov) if cov.ndim == 1 else cov * np.eye(mean.size)
    if cov.shape != (mean.size, mean.size):
        raise ValueError("Dimension mismatch between the arrays 'mean' and 'cov'.")
    return np.ravel(mean), cov


def _check_spectrum(cov: Any, allow_singular: bool) -> None:
    """SciPy counts an eigenvalue as 0 well before the Cholesky factorisation fails."""
    spectrum = np.linalg.eigvalsh(stop_gradient(cov))
    tiny = 1e6 * np.finfo(np.float64).eps * np.max(np.abs(spectrum))
    if spectrum[0] < -tiny:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if spectrum[0] <= tiny:
        if allow_singular:
            raise UnhandledArgument("the density has no derivative at a singular covariance")
        raise np.linalg.LinAlgError("The input matrix must be symmetric positive definite.")


@composite(stats.multivariate_normal.logpdf, name="scipy.stats.multivariate_normal.logpdf")
def normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    _check_spectrum(cov, allow_singular)
    x = np.asarray(x, np.float64)
    if x.ndim < 2:
        x = np.reshape(x, (-1, 1) if len(mean) == 1 else (1, -1))
    factor = np.linalg.cholesky(cov)
    whitened = (x - mean) @ np.linalg.inv(factor).T
    volume = np.sum(np.log(np.diagonal(factor))) + len(mean) * LOG_ROOT_TWO_PI
    return np.squeeze(-0.5 * np.sum(whitened * whitened, axis=-1) - volume)[()]


@composite(stats.multivariate_normal.pdf, name="scipy.stats.multivariate_normal.pdf")
def normal_pdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.exp(normal_logpdf(x, mean, cov, allow_singular))


@composite(_Frozen.logpdf, name="scipy.stats.multivariate_normal_frozen.logpdf")
def frozen_normal_logpdf(self: Any, x: Any) -> Any:
    return normal_logpdf(x, self.mean, self.cov, self.allow_singular)


@composite(_Frozen.pdf, name="scipy.stats.multivariate_normal_frozen.pdf")
def frozen_normal_pdf(self: Any, x: Any) -> Any:
    return np.exp(frozen_normal_logpdf(self, x))


@composite(stats.dirichlet.logpdf, name="scipy.stats.dirichlet.logpdf")
def dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = np.asarray(x), np.asarray(alpha)
    if alpha.ndim != 1 or np.min(alpha) <= 0:
        raise ValueError("'alpha' must be a vector of numbers greater than 0.")
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    if len(x) != len(alpha):
        raise ValueError("'x' must have as many entries as 'alpha', or one fewer.")
    if np.min(x) < 0 or np.any(np.abs(np.sum(x, axis=0) - 1) > 1e-9):
        raise ValueError("'x' must lie within the normal simplex.")
    if np.any((x.T == 0) & (alpha < 1)):
        raise ValueError("Each entry in 'x' must be greater than zero if its alpha is below one.")
    scale = np.sum(special.gammaln(alpha)) - special.gammaln(np.sum(alpha))
    return np.squeeze(np.sum(special.xlogy(alpha - 1, x.T).T, axis=0) - scale)[()]


@composite(stats.dirichlet.pdf, name="scipy.stats.dirichlet.pdf")
def dirichlet_pdf(x: Any, alpha: Any) -> Any:
    return np.exp(dirichlet_logpdf(x, alpha))
