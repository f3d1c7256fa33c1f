"""SciPy's adaptive routines that have no rule. The tape refuses them or warns."""

_THROUGH_STEPS = (
    "this differentiates the steps of {}, which stops when its value has converged. Its derivative "
    "has no error control, and may be far off from an equilibrium or a warm start. {}"
)
_USE_QUAD = "Use quad or quad_vec."
_USE_IMPLICIT = "Use root or minimize, or wrap the call with srcad.implicit."

# By module, the functions that take the steps, what the user calls them, and the way out.
_ADAPTIVE = {
    "scipy.integrate._ivp.base": ("step", "an OdeSolver", "Use solve_ivp."),
    "scipy.integrate._ode": ("integrate", "scipy.integrate.ode", "Use solve_ivp."),
    "scipy.integrate._quadrature": ("quadrature romberg", "a quadrature", _USE_QUAD),
    "scipy.integrate._tanhsinh": ("tanhsinh _tanhsinh nsum", "tanhsinh or nsum", _USE_QUAD),
    "scipy.integrate._cubature": ("cubature", "cubature", "Use nquad."),
    "scipy.optimize._nonlin": ("nonlin_solve", "a nonlinear solver", _USE_IMPLICIT),
    "scipy.optimize._linesearch": ("line_search_wolfe2", "a line search", _USE_IMPLICIT),
    "scipy.optimize._elementwise": ("find_root find_minimum", "a search", _USE_IMPLICIT),
    "scipy.optimize._linprog": ("linprog", "linprog", _USE_IMPLICIT),
    "scipy.optimize._qap": ("quadratic_assignment", "quadratic_assignment", _USE_IMPLICIT),
}

_SEARCHES = (
    *("minimize", "fmin", "golden", "brute", "direct", "shgo"),
    *("differential_evolution", "basinhopping", "dual_annealing"),
)


def is_search(module: str, name: str) -> bool:
    """Whether this is one of SciPy's minimisers, which pick their steps by comparing values."""
    return module.startswith("scipy.optimize.") and name.lstrip("_").startswith(_SEARCHES)


def warning_for(module: str, name: str) -> str | None:
    """What to say when a derivative passes through this function, if anything."""
    names, what, way_out = _ADAPTIVE.get(module, ("", "", ""))
    return _THROUGH_STEPS.format(what, way_out) if name in names.split() else None
