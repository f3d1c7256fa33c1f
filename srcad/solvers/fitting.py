"""Least squares: a minimum like any other, of an objective that is made from residuals.

The full Hessian is used, so the derivative is right also where the residuals are large.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from srcad.api.gradients import grad
from srcad.api.jacobians import jacobian
from srcad.api.products import jvp
from srcad.solvers import steps
from srcad.solvers.calls import Call
from srcad.solvers.deferring import defer
from srcad.solvers.derivatives import as_piece
from srcad.solvers.minimizers import Limit, box, minimum
from srcad.solvers.problems import Unsolved, with_value
from srcad.solvers.roots import as_arguments


def _huber(z: Any) -> Any:
    return np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1)


_LOSSES: dict[str, Callable[[Any], Any]] = {
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": _huber,
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost_of(residual: Any, loss: Any = "linear", f_scale: Any = 1.0) -> Callable[[Any], Any]:
    def squares(x: Any) -> Any:
        values = np.asarray(residual(x))
        return 0.5 * np.sum(values * values)

    if loss == "linear":
        return squares
    rho = _LOSSES[loss] if isinstance(loss, str) else lambda z: loss(z)[0]

    def robust(x: Any) -> Any:
        values = np.asarray(residual(x)).reshape(-1) / f_scale
        return 0.5 * f_scale * f_scale * np.sum(rho(values * values))

    return robust


def _limits_of(call: Call, bounds: Any) -> list[Limit]:
    if isinstance(bounds, optimize.Bounds):
        return box(bounds.lb, bounds.ub)
    return box(*call.level.call(_pair, bounds))


def _pair(ends: Any) -> tuple[Any, Any]:
    return ends[0], ends[1]


def _residuals_at(call: Call, residual: Any, x: Any, plain: Any) -> Any:
    with call.rewound():
        found = as_piece(call.level, residual, _owner(call), call.level.copy(x))
        return with_value(call.level, plain, found)


def _owner(call: Call) -> Any:
    """The user's function, which is the first argument if there is one."""
    return next(iter(vars(call.given).values()))


def fitted(
    call: Call, residual: Any, owner: Any, result: Any, start: Any, limits: Sequence[Limit] = ()
) -> tuple[Any, Any, Any]:
    """The point and the residuals of `result`, and the cost, with their derivatives."""
    x, cost = minimum(call, _cost_of(residual), owner, result["x"], start, limits)
    return x, _residuals_at(call, residual, x, result["fun"]), cost


def least_squares(call: Call) -> Any:
    given, result = call.given, call.result
    try:
        return _least_squares(call)
    except Unsolved:
        if result.status or given.max_nfev is None or given.method == "lm":
            raise
    # A fixed budget of steps is a function of its own.
    return steps.by_steps(call, Unsolved("it stopped at max_nfev", "Let it converge."))


def _least_squares(call: Call) -> Any:
    given, result = call.given, call.result
    fun, args, kwargs = given.fun, call.unpacked(given.args), dict(given.kwargs or {})

    def residual(x: Any) -> Any:
        return fun(x, *args, **kwargs)

    objective = _cost_of(residual, given.loss, given.f_scale)
    x, cost = minimum(call, objective, fun, result.x, given.x0, _limits_of(call, given.bounds))
    result.update(x=x, cost=with_value(call.level, result.cost, cost))
    result["fun"] = _residuals_at(call, residual, x, result.fun)
    loss, f_scale = given.loss, given.f_scale

    def slopes() -> Any:
        matrix = _weighted_slopes(residual, x, loss, f_scale)
        return np.concatenate([matrix.reshape(-1), grad(objective)(x)])

    is_plain = type(result.jac) is np.ndarray and call.first_call is None
    if not (is_plain and defer(call, [result.jac, result.grad], slopes)):
        call.refuse_fields(result, ("jac", "grad"))
    return result


def _weighted_slopes(residual: Any, x: Any, loss: Any, f_scale: Any) -> Any:
    """The Jacobian, with each row scaled by the root of the loss's curvature, as SciPy has it."""
    slopes = jacobian(residual)(x).reshape(-1, x.size)
    if loss == "linear":
        return slopes
    values = np.asarray(residual(x)).reshape(-1)
    slope = grad(_cost_of(np.asarray, loss, f_scale))
    curvature = jvp(slope, (values,), (np.ones(values.size),))[1]
    return slopes * np.sqrt(np.maximum(curvature, np.finfo(float).eps))[:, None]


def leastsq(call: Call) -> Any:
    given, result = call.given, call.result
    func, args = given.func, as_arguments(given.args)

    def residual(x: Any) -> Any:
        return func(x, *args)

    x, _ = minimum(call, _cost_of(residual), func, result[0], given.x0)
    if not given.full_output:
        return x, *result[1:]
    return x, _covariance(call, residual, x, result[1], False), *_reported(call, residual, x)


def _reported(call: Call, residual: Any, x: Any) -> tuple[Any, ...]:
    """The rest of the full output of `leastsq` and `curve_fit`."""
    report = call.result[2]
    report["fvec"] = _residuals_at(call, residual, x, report["fvec"])
    call.refuse_fields(report, ("fjac", "qtf"))
    return tuple(call.result[2:])


def _inverse_information(residual: Any, x: Any, is_scaled: bool, loss: Any, f_scale: Any) -> Any:
    slopes = _weighted_slopes(residual, x, loss, f_scale)
    inverse = np.linalg.inv(slopes.T @ slopes)
    if not is_scaled:
        return inverse
    return inverse * 2 * _cost_of(residual, loss, f_scale)(x) / (len(slopes) - x.size)


def _covariance(
    call: Call,
    residual: Any,
    x: Any,
    plain: Any,
    is_scaled: bool,
    loss: Any = "linear",
    f_scale: Any = 1.0,
) -> Any:
    if plain is None:
        return None
    try:
        if not np.isfinite(plain).all():
            raise Unsolved("the covariance could not be estimated", "Use only the parameters.")
        with call.rewound():
            residual = call.afresh(residual)
            found = as_piece(
                call.level,
                _inverse_information,
                _owner(call),
                residual,
                call.level.copy(x),
                *(is_scaled, loss, f_scale),
            )
        return with_value(call.level, plain, found)
    except Exception as error:
        return call.refused(plain, error)


def _curve_residual(f: Any, xdata: Any, ydata: Any, sigma: Any, omits_nan: bool) -> Any:
    """Runs on the tape, and prepares the data as `curve_fit` does."""
    ydata = np.asarray(ydata, float)
    xdata = np.asarray(xdata, float) if isinstance(xdata, list | tuple | np.ndarray) else xdata
    sigma = np.asarray(1.0 if sigma is None else sigma, float)
    if omits_nan:
        kept = ~(np.isnan(xdata).reshape(-1, ydata.size).any(axis=0) | np.isnan(ydata))
        xdata, ydata = xdata[..., kept], ydata[kept]
        sigma = sigma if sigma.size == 1 else sigma[np.ix_(*[kept] * sigma.ndim)]
    is_correlated = sigma.ndim == 2 and sigma.size > 1
    weights = np.linalg.inv(np.linalg.cholesky(sigma)) if is_correlated else 1 / sigma.reshape(-1)
    return xdata, ydata, weights


def curve_fit(call: Call) -> Any:
    given, result = call.given, call.result
    f, omits_nan = given.f, given.nan_policy == "omit"
    prepared = call.level.call(_curve_residual, f, given.xdata, given.ydata, given.sigma, omits_nan)
    (xdata, ydata, weights), positions = prepared, tuple(range(len(result[0])))

    def residual(x: Any) -> Any:
        errors = np.asarray(f(xdata, *[x[k] for k in positions])) - ydata
        return weights @ errors if weights.ndim == 2 else weights * errors

    loss, f_scale = given.kwargs.get("loss", "linear"), given.kwargs.get("f_scale", 1.0)
    objective = _cost_of(residual, loss, f_scale)
    x, _ = minimum(call, objective, f, result[0], given.p0, _limits_of(call, given.bounds))
    covariance = _covariance(call, residual, x, result[1], not given.absolute_sigma, loss, f_scale)
    return x, covariance, *(_reported(call, residual, x) if given.full_output else ())


def lsq_linear(call: Call) -> Any:
    given, result = call.given, call.result
    matrix, b = given.A, call.level.call(np.asarray, given.b)
    if isinstance(matrix, list | tuple):
        matrix = call.level.call(np.array, matrix)
    limits = _limits_of(call, given.bounds)
    x, values, cost = fitted(call, lambda x: matrix @ x - b, lsq_linear, result, None, limits)
    result.update(x=x, fun=values, cost=with_value(call.level, result.cost, cost))
    call.refuse_fields(result, ("unbounded_sol",))
    return result


def _on_support(a: Any, b: Any, support: Any) -> tuple[Any, Any]:
    a, b = np.asarray(a, float), np.asarray(b, float).reshape(-1)
    x = np.zeros(a.shape[1])
    if support.any():
        x[support] = np.linalg.lstsq(a[:, support], b)[0]
    return x, np.linalg.norm(a @ x - b)


def nnls(call: Call) -> Any:
    """The entries that are not held at 0 solve an ordinary least-squares problem."""
    found = call.level.call(_on_support, call.given.A, call.given.b, call.result[0] > 0)
    return tuple(with_value(call.level, *pair) for pair in zip(call.result, found, strict=True))
