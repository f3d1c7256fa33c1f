"""The root finders and minimisers of `scipy.optimize`.

The usual calls of the root finders compile, with the code around them. All others run on the tape.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from srcad.rules.declare import composite
from srcad.rules.nesting import call_back, is_compiled
from srcad.rules.solvers import compiled_roots
from srcad.rules.solvers.compiled_roots import followed, require
from srcad.rules.solvers.entries import declare_solvers, on_the_tape

declare_solvers(optimize, "anderson broyden1 broyden2 newton_krylov", "roots", "large_scale")
declare_solvers(optimize, "diagbroyden excitingmixing linearmixing", "roots", "large_scale")
declare_solvers(optimize, "brent fminbound golden", "minimizers", "older_scalar")
declare_solvers(optimize, "minimize", "minimizers", "minimize")
for _name in ("least_squares", "leastsq", "curve_fit", "lsq_linear", "nnls"):
    declare_solvers(optimize, _name, "fitting", _name)

_LEAST_RTOL = 4 * sys.float_info.epsilon
_SLOPES = ("fprime", "fprime2", "jac")


def _compiles(solver: Any, rule: str = "", module: str = "roots") -> Callable[[Any], Any]:
    """Decorates the solver's form in compiled code. A call that does not fit goes to the tape."""
    name = f"scipy.optimize.{solver.__name__}"
    in_general = on_the_tape(solver, name, module, rule or solver.__name__)

    def declare(compiled: Any) -> Any:
        @composite(solver, name=name)
        def definition(*args: Any, **kwargs: Any) -> Any:
            return (compiled if is_compiled() else in_general)(*args, **kwargs)

        return compiled

    return declare


class _Report:
    """Stands for SciPy's report in compiled code. Any other use sends the call to the tape."""

    def __init__(self, **fields: Any) -> None:
        self._stays_inside = lambda: None  # compiled code cannot hand out a function
        for name, value in fields.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        require(False)


def _bound(f: Any, args: Any) -> Any:
    more = args if isinstance(args, tuple) else (args,)
    return lambda x: f(x, *more)


def _searched(solve: Any, like: Any, f: Any, args: Any, **options: Any) -> Any:
    """What SciPy itself finds."""
    slopes = {k: _bound(v, args) for k, v in options.items() if k in _SLOPES and v is not None}
    settings = {k: v for k, v in options.items() if k not in _SLOPES}
    return call_back(solve, like, {"f": _bound(f, args), **slopes}, settings)


def _size(a: Any, b: Any) -> float:
    return max(abs(float(a)), abs(float(b)))


def _by_own_steps(search: Any) -> Any:
    def compiled(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = 2e-12,
        rtol: Any = _LEAST_RTOL,
        maxiter: Any = 100,
    ) -> Any:
        require(xtol > 0 and rtol >= _LEAST_RTOL)
        function = _bound(f, args)

        def residual(x: float) -> float:
            return float(function(x))

        found = search(residual, float(a), float(b), (xtol, rtol, maxiter))
        return followed(residual, found, _size(a, b))

    return compiled


def _by_scipy(solver: Any, like: Any) -> Any:
    def compiled(f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
        found = _searched(solver, like, f, args, a=a, b=b, **options)
        return followed(_bound(f, args), found, _size(a, b))

    return compiled


for _solver, _compiled in (
    (optimize.brentq, _by_own_steps(compiled_roots.by_brent)),
    (optimize.bisect, _by_own_steps(compiled_roots.by_bisection)),
    (optimize.brenth, _by_scipy(optimize.brenth, 0.0)),
    (optimize.ridder, _by_scipy(optimize.ridder, 0.0)),
    (optimize.toms748, _by_scipy(optimize.toms748, np.float64(0))),
):
    _compiles(_solver, "bracketed")(_compiled)


@_compiles(optimize.newton)
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-08,
    maxiter: Any = 50,
    *,
    rtol: Any = 0.0,
) -> Any:
    require(isinstance(x0, float | int) and isinstance(args, tuple) and tol > 0)
    start, limits, residual = np.float64(x0), (tol, rtol, maxiter), _bound(func, args)
    if fprime is None:
        found = compiled_roots.by_secant(residual, start, limits)
    else:
        found = compiled_roots.by_newton(residual, _bound(fprime, args), start, limits)
    require(isinstance(found, float))
    return followed(residual, found, abs(start))


def _run_root_scalar(f: Any, **options: Any) -> Any:
    report = optimize.root_scalar(f, **options)
    return report.root if report.converged else None


@_compiles(optimize.root_scalar)
def _root_scalar(f: Any, args: Any = (), **options: Any) -> Any:
    ends = options.get("bracket")
    is_builtin = ends is not None and options.get("method") not in ("toms748", "newton", "secant")
    found = _searched(_run_root_scalar, 0.0 if is_builtin else np.float64(0), f, args, **options)
    scale = abs(float(options["x0"])) if ends is None else _size(ends[0], ends[1])
    return _Report(root=followed(_bound(f, args), found, scale), converged=True)


def _run_fixed_point(f: Any, **options: Any) -> Any:
    return optimize.fixed_point(f, **options)


@_compiles(optimize.fixed_point)
def _fixed_point(func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    start, step = np.asarray(x0, float), _bound(func, args)
    require(start.ndim < 2 and isinstance(args, tuple))
    if start.ndim:
        found = _searched(_run_fixed_point, start, func, args, x0=x0, **options)
        return followed(lambda x: np.asarray(step(x)) - x, found, 0.0)
    found = _searched(_run_scalar_fixed_point, start[()], func, args, x0=x0, **options)
    root = followed(lambda x: step(x) - x, found, abs(start[()]))
    return root if options.get("method") == "iteration" else np.array(root)


def _run_scalar_fixed_point(f: Any, **options: Any) -> Any:
    return optimize.fixed_point(f, **options)[()]


def _of_system(solve: Any, f: Any, x0: Any, args: Any, options: Any) -> Any:
    start, function = np.asarray(x0, float).reshape(-1), _bound(f, args)
    found = _searched(solve, start, f, args, x0=x0, **options)
    return followed(lambda x: np.asarray(function(x)).reshape(-1), found, 0.0)


def _run_fsolve(f: Any, **options: Any) -> Any:
    x, _, status, _ = optimize.fsolve(f, full_output=True, **options)
    return x if status == 1 else None


@_compiles(optimize.fsolve)
def _fsolve(func: Any, x0: Any, args: Any = (), *, full_output: Any = 0, **options: Any) -> Any:
    x = _of_system(_run_fsolve, func, x0, args, options)
    return (x, _Report(), 1, "The solution converged.") if full_output else x


def _run_root(f: Any, **options: Any) -> Any:
    report = optimize.root(f, **options)
    return report.x if report.success else None


@_compiles(optimize.root)
def _root(fun: Any, x0: Any, args: Any = (), method: Any = "hybr", **options: Any) -> Any:
    require(method in ("hybr", "lm"))
    x = _of_system(_run_root, fun, x0, args, {"method": method, **options})
    return _Report(x=x, success=True)


def _run_minimize_scalar(f: Any, **options: Any) -> Any:
    report = optimize.minimize_scalar(f, **options)
    return report.x if report.success else None


@_compiles(optimize.minimize_scalar, module="minimizers")
def _minimize_scalar(fun: Any, *, args: Any = (), **options: Any) -> Any:
    objective, bounds = _bound(fun, args), options.get("bounds")
    found = _searched(_run_minimize_scalar, np.float64(0), fun, args, **options)
    x, value = compiled_roots.lowest(objective, found, bounds)
    return _Report(x=x, fun=value, success=True)
