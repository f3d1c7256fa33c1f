"""No adaptive routine of SciPy's is differentiated through its steps in silence."""

import warnings

import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.sparse import linalg

import srcad
from tests.solvers.checks import check


def stepped(k):
    solver = integrate.RK45(lambda t, y: -k * y, 0, [1.0], 1, rtol=1e-8)
    while solver.status == "running":
        solver.step()
    return solver.y[0]


def test_a_solver_that_is_stepped_by_hand_warns_at_that_line():
    with pytest.warns(srcad.SrcadWarning, match="steps of an OdeSolver") as caught:
        assert srcad.grad(stepped)(1.0) == pytest.approx(-1 / np.e, rel=1e-4)
    assert [each.filename for each in caught] == [__file__]


def test_the_warning_outlasts_the_compilation_of_hot_code():
    for _ in range(3):
        with pytest.warns(srcad.SrcadWarning, match="steps of an OdeSolver"):
            srcad.grad(stepped)(9.0)


def by_ode(k):
    solver = integrate.ode(lambda t, y: -k * y).set_initial_value([1.0])
    return solver.integrate(1.0)[0]


def elementwise():
    return pytest.importorskip("scipy.optimize.elementwise")


def bowl(k):
    return lambda x: np.sum((x - k) ** 2)


OTHERS = {
    "ode": by_ode,
    "tanhsinh": lambda k: elementwise() and integrate.tanhsinh(lambda t: k * t, 0, 1).integral,
    "nsum": lambda k: elementwise() and integrate.nsum(lambda n: k / n**2, 1, np.inf).sum,
    "cubature": lambda k: (
        elementwise() and integrate.cubature(lambda t: k * t, [0], [1]).estimate[0]
    ),
    "find_root": lambda k: elementwise().find_root(lambda x: x**3 - k, (0, 3)).x,
    "find_minimum": lambda k: elementwise().find_minimum(lambda x: (x - k) ** 2, (-3, 0, 5)).x,
    "fmin_bfgs": lambda k: optimize.fmin_bfgs(bowl(k), [1.0], disp=False)[0],
    "fmin_slsqp": lambda k: optimize.fmin_slsqp(bowl(k), [1.0], iprint=0)[0],
    "brute": lambda k: optimize.brute(bowl(k), [(0, 2)])[0],
    "direct": lambda k: optimize.direct(bowl(k), [(0, 2)], maxfun=20).x[0],
    "evolution": lambda k: optimize.differential_evolution(bowl(k), [(0, 2)], maxiter=1).x[0],
    "linprog": lambda k: optimize.linprog([1.0], bounds=[(k, 9)]).x[0],
    "milp": lambda k: optimize.milp([1.0], bounds=optimize.Bounds(k, 9)).x[0],
    "line_search": lambda k: optimize.line_search(bowl(k), lambda x: 2 * (x - k), *np.eye(2))[0],
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_routine_without_a_rule_warns_or_is_refused(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", srcad.SrcadWarning)
        with pytest.raises((srcad.SrcadError, srcad.SrcadWarning)):
            srcad.grad(OTHERS[name])(1.0)


@pytest.mark.parametrize(("name", "positions"), [("lsqr", (3, 4, 8)), ("lsmr", (3, 7))])
def test_the_norms_that_a_sparse_fit_reports(name, positions):
    def f(p):
        matrix = np.array([[3.0, 1], [1, 4], [0, 1]]) + p[0]
        result = getattr(linalg, name)(matrix, np.arange(3.0), p[1], atol=1e-13, btol=1e-13)
        return sum(k * result[k] for k in positions)

    check(f, f, [0.7, 0.5], order=1)
