"""Root finders, by the implicit function theorem.

The solver runs as plain Python. The user's function is then called again at the root: once per
unknown for its slope, and once for each order of derivative. A Newton step with that slope, less
its own value, leaves the root as it is and makes one more order of its derivative right.
"""

from typing import Any

import numpy as np
from scipy import optimize

from srcad.markers import stop_gradient
from srcad.rules import nesting
from srcad.rules.declare import composite, elementwise
from srcad.rules.entry import UnhandledArgument
from srcad.rules.python.intrinsics import plainly, refused

# A solution is a root if Newton's method would move it by less than this part of its size.
_CLOSE = 1e-3
_UNSOLVED = (
    "cannot differentiate a solver that did not stop at a simple root of its function. "
    "Tighten its tolerance or start it nearer, or wrap its result in stop_gradient."
)


def _slope(jvp: Any, residual: Any, root: Any, coupled: bool) -> Any:
    """The Jacobian of a coupled system, or each independent equation's slope."""
    if not coupled:
        ones = np.ones_like(root) if isinstance(root, np.ndarray) else type(root)(1)
        return jvp(residual, (root,), (ones,))[1]
    directions = np.eye(root.size, dtype=root.dtype).reshape(-1, *root.shape)
    return np.stack([np.ravel(jvp(residual, (root,), (d,))[1]) for d in directions], 1)


def _inverse_slope(jvp: Any, residual: Any, root: Any, coupled: bool) -> Any:
    slope = _slope(jvp, residual, root, coupled)
    if coupled and slope.shape[0] != slope.shape[1]:
        raise UnhandledArgument("there must be as many equations as unknowns")
    try:
        with np.errstate(all="ignore"):
            return np.linalg.inv(slope) if coupled else np.divide(1.0, slope)
    except np.linalg.LinAlgError:
        return np.full_like(slope, np.nan)


def _followed(residual: Any, found: Any, coupled: bool = False) -> Any:
    """The root that the solver `found`, with the derivative that keeps `residual` at zero."""
    depth, jvp = nesting.enclosing()
    if depth == 0:
        return found
    root = found * 1.0
    inverse = plainly(_inverse_slope, jvp, residual, root, coupled)
    is_simple = np.all(np.isfinite(inverse))
    for _ in range(depth):
        value = residual(root * 1.0)
        if not is_simple:
            return _moved(root, refused(value, _UNSOLVED))
        step = inverse @ np.ravel(value) if coupled else inverse * value
        if not np.all(np.abs(np.ravel(step)) <= _CLOSE * (1 + np.abs(np.ravel(root)))):
            return _moved(root, refused(value, _UNSOLVED))
        root = _moved(root, step)
    return root


def _moved(root: Any, step: Any) -> Any:
    """`root`, of the same type and value, with the derivative of `root - step`."""
    step = np.where(np.isfinite(step), step, 0)
    moved = root - np.reshape(step - stop_gradient(step), np.shape(root))
    return moved.astype(root.dtype) if isinstance(root, np.ndarray) else type(root)(moved)


def _as_arguments(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


def _residual(f: Any, args: Any, returns_slopes: Any = False) -> Any:
    def residual(x: Any) -> Any:
        value = f(x, *_as_arguments(args))
        return np.asarray(value[0] if returns_slopes else value)[()] * 1.0

    return residual


def _with_root(result: Any, residual: Any, coupled: bool = False) -> Any:
    """A solver's result, which is the root or a tuple that starts with it."""
    if not isinstance(result, tuple):
        return _followed(residual, result, coupled)
    root = _followed(residual, result[0], coupled)
    if isinstance(result[1], optimize.RootResults):
        result[1].root = root
    return (root, *result[1:]) if type(result) is tuple else type(result)(root, *result[1:])


def _bracketing(solver: Any) -> Any:
    def solve(f: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
        return _with_root(plainly(solver, f, a, b, args, *more, **options), _residual(f, args))

    return solve


for _name in ("bisect", "brenth", "brentq", "ridder", "toms748"):
    _solver = getattr(optimize, _name)
    composite(_solver, name=f"scipy.optimize.{_name}")(_bracketing(_solver))


@composite(optimize.newton, name="scipy.optimize.newton")
def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), *more: Any, **options: Any
) -> Any:
    result = plainly(optimize.newton, func, x0, fprime, args, *more, **options)
    return _with_root(result, _residual(func, tuple(args)))


@composite(optimize.root_scalar, name="scipy.optimize.root_scalar")
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    given = f, args, method, bracket, fprime, fprime2
    result = plainly(optimize.root_scalar, *given, *more, **options)
    returns_slopes = _is_flag(fprime) or _is_flag(fprime2)
    result.root = _followed(_residual(f, args, returns_slopes), result.root)
    return result


def _is_flag(slope: Any) -> bool:
    return not callable(slope) and bool(slope)


@composite(optimize.fsolve, name="scipy.optimize.fsolve")
def fsolve(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    result = plainly(optimize.fsolve, func, x0, args, *more, **options)
    if isinstance(result, tuple):
        _mark_unspecified(result[1], _residual(func, args)(result[0]))
    return _with_root(result, _residual(func, args), True)


@composite(optimize.root, name="scipy.optimize.root")
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = "hybr",
    jac: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    result = plainly(optimize.root, fun, x0, args, method, jac, *more, **options)
    residual = _residual(fun, args, _is_flag(jac))
    _mark_unspecified(result, residual(result["x"]))
    result["x"] = _followed(residual, result["x"], True)
    return result


def _mark_unspecified(report: Any, value: Any) -> None:
    """The solver's last Jacobian depends on the path it took, so its derivative is NaN."""
    for name in ("fjac", "r", "cov_x"):
        if report.get(name) is not None:
            total = np.sum(value)
            report[name] = report[name] + unspecified(total - stop_gradient(total))


def unspecified(x: Any) -> Any:
    return x * 1


@elementwise(unspecified)
def unspecified_partials(out: Any, x: Any) -> Any:
    return np.nan


@composite(optimize.fixed_point, name="scipy.optimize.fixed_point")
def fixed_point(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = plainly(optimize.fixed_point, func, x0, args, *more, **options)
    mapped = _residual(func, tuple(args))
    return _followed(lambda x: mapped(x) - x, found, np.ndim(found) > 0)
