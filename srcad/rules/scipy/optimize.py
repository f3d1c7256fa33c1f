"""The root finders and minimisers of `scipy.optimize`.

Only the commonest scalar root finders compile. Every other call runs on the tape.
"""

import sys
from typing import Any

import numpy as np
from scipy import optimize

from srcad.rules import nesting
from srcad.rules.declare import composite
from srcad.rules.solvers import scalar_roots
from srcad.rules.solvers.entries import declare_solvers, on_the_tape

declare_solvers(optimize, "ridder toms748", "roots", "bracketed")
declare_solvers(optimize, "anderson broyden1 broyden2 newton_krylov", "roots", "large_scale")
declare_solvers(optimize, "diagbroyden excitingmixing linearmixing", "roots", "large_scale")
declare_solvers(optimize, "brent fminbound golden", "minimizers", "older_scalar")
for _module, _names in (
    ("roots", "root_scalar fsolve root fixed_point"),
    ("minimizers", "minimize minimize_scalar"),
    ("fitting", "least_squares leastsq curve_fit lsq_linear nnls"),
):
    for _name in _names.split():
        declare_solvers(optimize, _name, _module, _name)

_LEAST_RTOL = 4 * sys.float_info.epsilon


def _declare_bracketing(solver: Any, search: Any) -> None:
    name = f"scipy.optimize.{solver.__name__}"
    in_general = on_the_tape(solver, name, "roots", "bracketed")

    @composite(solver, name=name)
    def definition(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = 2e-12,
        rtol: Any = _LEAST_RTOL,
        maxiter: Any = 100,
        full_output: Any = False,
        disp: Any = True,
    ) -> Any:
        if nesting.is_on_tape() or full_output or not (xtol > 0 and rtol >= _LEAST_RTOL):
            return in_general(f, a, b, args, xtol, rtol, maxiter, full_output, disp)
        more = args if isinstance(args, tuple) else (args,)

        def residual(x: float) -> float:
            return float(f(x, *more))

        found = search(residual, float(a), float(b), (xtol, rtol, maxiter))
        return scalar_roots.followed(residual, found, max(abs(float(a)), abs(float(b))))


def _by_brent(f: Any, a: float, b: float, limits: Any) -> float:
    return scalar_roots.by_brent(f, a, b, limits, False)


def _by_hyperbolas(f: Any, a: float, b: float, limits: Any) -> float:
    return scalar_roots.by_brent(f, a, b, limits, True)


_declare_bracketing(optimize.brentq, _by_brent)
_declare_bracketing(optimize.brenth, _by_hyperbolas)
_declare_bracketing(optimize.bisect, scalar_roots.by_bisection)
_newton_in_general = on_the_tape(optimize.newton, "scipy.optimize.newton", "roots", "newton")


@composite(optimize.newton, name="scipy.optimize.newton")
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-08,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    is_plain = fprime2 is None and x1 is None and not full_output and isinstance(x0, float | int)
    if not nesting.is_on_tape() and is_plain and tol > 0:
        start, limits = np.float64(x0), (tol, rtol, maxiter)

        def residual(x: Any) -> Any:
            return func(x, *args)

        if fprime is None:
            found = scalar_roots.by_secant(residual, start, limits)
        else:
            found = scalar_roots.by_newton(residual, lambda x: fprime(x, *args), start, limits)
        if isinstance(found, float):
            return scalar_roots.followed(residual, found, abs(start))
    given = fprime, args, tol, maxiter, fprime2, x1, rtol, full_output, disp
    return _newton_in_general(func, x0, *given)
