"""Functions that keep state between a solver's calls: caches, warm starts, logs and iterators."""

import io
import itertools
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize
from scipy.integrate import odeint, quad, quad_vec, solve_ivp
from scipy.sparse import linalg

import srcad
from tests.solvers.checks import check, check_refused

pytestmark = pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
FIXED_STEPS = {"first_step": 0.1, "max_step": 0.1, "rtol": 1, "atol": 1}


class Box:
    def __init__(self, k):
        self.k = k


BOX = Box(0.0)
PROXY = weakref.proxy(BOX)

# Each of these gives a function that returns the square root of `a`.


def a_lazy_attribute(a):
    box = Box(None)

    def read():
        if box.k is None:
            box.k = np.sqrt(a)
        return box.k

    return read


def a_lazy_class_attribute(a):
    class Settings:
        pass

    def read():
        if not hasattr(Settings, "k"):
            Settings.k = np.sqrt(a)
        return Settings.k

    return read


def a_lazy_array(a):
    kept = np.zeros(1)

    def read():
        if not kept[0]:
            kept[0] = np.sqrt(a)
        return kept[0]

    return read


def a_warm_start(a):
    box = Box(1.0)

    def read():
        while abs(box.k**2 - a) > 1e-13:
            box.k = (box.k + a / box.k) / 2
        return box.k

    return read


def a_warm_array(a):
    guess = np.ones(1)

    def read():
        while abs(guess[0] ** 2 - a) > 1e-13:
            guess[:] = (guess + a / guess) / 2
        return guess[0]

    return read


def the_head_of_a_log(a):
    log = [np.sqrt(a)]
    return lambda: log.append(1.5) or log[0]


def an_iterator(a):
    repeated = itertools.repeat(np.sqrt(a))
    return lambda: next(repeated)


def an_iterator_of_data(a):
    data = iter([0.5] * 100_000)
    return lambda: a ** next(data)


def a_proxy(a):
    BOX.k = np.sqrt(a)
    return lambda: PROXY.k


@srcad.implicit(lambda x, read: x - read())
def own_solver(read):
    return read()


def by_cg(read):
    matrix = linalg.LinearOperator((2, 2), lambda v: v / read(), dtype=float)
    return linalg.cg(matrix, np.ones(2))[0][0]


def by_event(read):
    return solve_ivp(lambda t, y: 1, (0, 3), [0.0], events=lambda t, y: y[0] - read()).t_events[0][
        0
    ]


# Each of these finds the number that `read` gives.
SOLVERS = {
    "brentq": lambda read: optimize.brentq(lambda x: x**3 - read() ** 3, 0, 2),
    "fsolve": lambda read: optimize.fsolve(lambda x: x**3 - read() ** 3, [1.0])[0],
    "minimize": lambda read: optimize.minimize(lambda x: (x[0] - 1) ** 2 + read(), [0.0]).fun,
    "least_squares": lambda read: optimize.least_squares(lambda x: x - read(), [0.0]).x[0],
    "implicit": own_solver,
    "solve_ivp": lambda read: solve_ivp(lambda t, y: read(), (0, 1), [0.0]).y[0, -1],
    "odeint": lambda read: odeint(lambda y, t: read(), 0.0, [0, 1])[-1, 0],
    "quad": lambda read: quad(lambda x: 2 * x * read(), 0, 1)[0],
    "event": by_event,
    "cg": by_cg,
}
STATES = (
    *(a_lazy_attribute, a_lazy_array, a_warm_start, a_warm_array, the_head_of_a_log),
    *(an_iterator, an_iterator_of_data, a_proxy, a_lazy_class_attribute),
)


@pytest.mark.filterwarnings("error::srcad.SrcadWarning", "ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("state", STATES)
def test_state_that_does_not_change_the_value(state, solver):
    def f(a):
        return SOLVERS[solver](state(a))

    assert srcad.grad(f)(0.64) == pytest.approx(0.625, rel=1e-5)
    assert srcad.jvp(f, (0.64,), (1.0,))[1] == pytest.approx(0.625, rel=1e-5)


@pytest.mark.parametrize("solver", ["brentq", "minimize", "odeint"])
@pytest.mark.parametrize("state", [a_lazy_attribute, a_warm_array])
def test_second_order(state, solver):
    curvature = srcad.grad(srcad.grad(lambda a: SOLVERS[solver](state(a))))(0.64)
    assert curvature == pytest.approx(-0.25 / 0.512, rel=1e-4)


def test_a_warm_start_that_is_kept_from_solve_to_solve():
    def f(p):
        inner, total = Box(1.0), 0.0

        def residual(x, k):
            step = 1.0
            while abs(step) > 1e-13:
                step = (inner.k**2 - p[0] * x) / (2 * inner.k)
                inner.k -= step
            return inner.k * x - k * p[1]

        for k in range(1, 5):
            total += optimize.brentq(residual, 0.1, 9, (k,)) + inner.k
        return total

    def exact(p):
        roots = (np.arange(1, 5) * p[1] / np.sqrt(p[0])) ** (2 / 3)
        return np.sum(roots + np.sqrt(p[0] * roots))

    check(f, exact, [0.7, 1.2])


def test_what_only_the_first_call_stores_does_not_move_with_the_root():
    def f(p):
        first = Box(0.0)

        def residual(x):
            first.k = first.k or p[0] * x[0]
            return x - p[0]

        optimize.fsolve(residual, [0.7])
        return first.k

    check_refused(f, [0.7], "kept this number aside")


def delay(p):
    times, values = [-1.0, 0.0], [p[1], p[1]]

    def slope(t, y):
        if t > times[-1]:
            times.append(t)
            values.append(y[0])
        return [-p[0] * np.interp(t - 0.33, times, values)]

    first = solve_ivp(slope, (0, 0.5), [p[1]], **FIXED_STEPS)
    return solve_ivp(slope, (0.5, 1), first.y[:, -1], **FIXED_STEPS).y[0, -1]


def controller(p):
    state = types.SimpleNamespace(integral=0.0, time=0.0)

    def slope(t, y):
        state.integral += (1 - y[0]) * (t - state.time)
        state.time = t
        return [p[0] * (1 - y[0]) + p[1] * state.integral]

    solution = solve_ivp(slope, (0, 1), [0.0], dense_output=True, **FIXED_STEPS)
    return solution.sol(0.77)[0] + state.integral


def noise(p):
    rng = np.random.default_rng(0)
    return solve_ivp(lambda t, y: p[1] * rng.normal() - p[0] * y, (0, 1), [1], **FIXED_STEPS).y[
        0, -1
    ]


def noise_from_an_iterator(p):
    def slope(t, y, kicks):
        return p[1] * next(kicks) - p[0] * y

    kicks = iter(np.sin(np.arange(200.0)).tolist())
    return solve_ivp(slope, (0, 1), [1.0], args=(kicks,), **FIXED_STEPS).y[0, -1] + next(kicks)


def views_of_a_buffer(p):
    work = np.zeros(2)
    head = work[:1]

    def slope(t, y):
        head[:] = p[0] * y
        return p[1] - work[:1]

    return solve_ivp(slope, (0, 1), [1.0], **FIXED_STEPS).y[0, -1]


def pinned_state(p):
    def slope(t, y):
        y[0] = p[0] * t
        return [0.0, y[0] - p[1] * y[1]]

    return solve_ivp(slope, (0, 1), [0.0, 1.0], **FIXED_STEPS).y[:, -1].sum()


def first_state(p):
    first = Box(None)

    def slope(t, y):
        if first.k is None:
            first.k = y[1] * 1
        return [p[0] * first.k - y[0], 0.0]

    return solve_ivp(slope, (0, 1), [1.0, p[1]], **FIXED_STEPS).y[0, -1]


def an_event_that_sets_a_flag(p):
    share = Box(1.0)

    def event(t, y):
        if t > 0.45:
            share.k = 0.5
        return 1.0

    return solve_ivp(
        lambda t, y: -p[0] * share.k * y, (0, 1), p[1:], events=event, **FIXED_STEPS
    ).y[0, -1]


def peak(p):
    highest = [0.0]

    def slope(t, y):
        highest[0] = max(highest[0], y[0])
        return p[0] * y

    return solve_ivp(slope, (0, 1), [p[1]], **FIXED_STEPS).t[-1] * highest[0]


def logged_states(p):
    log = []
    solve_ivp(lambda t, y: log.append(y) or -1j * p[0] * y, (0, 1), [p[1] + 0j], **FIXED_STEPS)
    return log[-1][0].real + log[20][0].imag


def logged_integrand(p):
    log = []
    quad_vec(lambda x: log.append(p[0] * x + p[1] ** 2) or np.ones(2) * p[0], 0, 1)
    return log[3]


@pytest.mark.filterwarnings("ignore:a higher derivative is taken exactly at a kink")
@pytest.mark.parametrize(
    "f",
    [
        *(delay, controller, noise, noise_from_an_iterator, views_of_a_buffer),
        *(pinned_state, first_state, an_event_that_sets_a_flag),
        *(peak, logged_states, logged_integrand),
    ],
)
def test_the_steps_are_the_last_resort(f):
    with pytest.warns(srcad.SrcadWarning, match="its steps are differentiated") as caught:
        check(f, f, [0.7, 1.2])
    assert {each.filename for each in caught if "its steps" in str(each.message)} == {__file__}


@pytest.mark.filterwarnings("error")
def test_a_log_that_is_not_used_costs_no_steps():
    def f(p):
        log = []
        first = solve_ivp(lambda t, y: log.append(y[0]) or -p[0] * y, (0, 1), [1.0], **TIGHT)
        y = first.y[:, -1]
        return solve_ivp(lambda t, y: log.append(y[0]) or -p[1] * y, (0, 1), y, **TIGHT).y[0, -1]

    check(f, lambda p: np.exp(-p.sum()), [0.7, 1.2])


def test_a_write_to_the_state_matters_only_if_it_changes_it():
    def solve(edge, start):
        def slope(y, t):
            y[0] = edge
            return [0.0, y[0] - y[1]]

        return odeint(slope, [start, 0.0], [0, 1], **TIGHT)[-1, 1]

    with warnings.catch_warnings(action="error"):
        assert srcad.grad(lambda a: solve(a, a))(0.7) == pytest.approx(1 - 1 / np.e)
    with pytest.warns(srcad.SrcadWarning, match="writes to the state"):
        srcad.grad(solve)(0.7, 0.71)


@pytest.mark.filterwarnings("error::srcad.SrcadWarning", "ignore::srcad.PerformanceWarning")
def test_a_function_that_is_scaled_by_its_first_value():
    def scaled(function):
        first = Box(None)

        def relative(x):
            value = function(x[0])
            first.k = abs(value) if first.k is None else first.k
            return value / first.k

        return relative

    root = srcad.grad(lambda a: optimize.fsolve(scaled(lambda x: x**3 - a), [1.0])[0])
    least = srcad.grad(lambda a: optimize.minimize(scaled(lambda x: (x - a) ** 2 + 1), [0.0]).fun)
    assert root(8.0) == pytest.approx(1 / 12)
    assert least(2.0) == pytest.approx(-4 / 25)


def test_one_function_reads_what_another_has_stored():
    # In each, the number from an earlier run is the right one, but has no derivative.
    def storing(box, a, function):
        def stores(*args):
            box.k = a * 1
            return function(*args)

        return stores

    def constrained(a):
        box = Box(0.7)
        limit = {"type": "ineq", "fun": lambda x: x[0] - box.k}
        return optimize.minimize(storing(box, a, lambda x: x @ x), [2.0], constraints=limit).x[0]

    def boundary(a):
        box, mesh = Box(0.7), np.linspace(0, 1, 5)
        rate = storing(box, a, lambda x, y: 0 * y + 1)
        return integrate.solve_bvp(rate, lambda y, _: y - box.k, mesh, np.zeros((1, 5))).y[0, -1]

    def crossing(a):
        box = Box(0.7)
        rate = storing(box, a, lambda t, y: 1.0)
        return solve_ivp(rate, (0, 3), [0.0], events=lambda t, y: y[0] - box.k).t_events[0][0]

    for f in (constrained, boundary, crossing):
        assert srcad.grad(f)(0.7) == pytest.approx(1, rel=1e-5)


def test_the_steps_repeat_no_side_effect(capsys):
    def f(a):
        hidden, calls = slice(a), []

        def slope(t, y):
            print("called")
            calls.append(t)
            return hidden.stop * t - y

        return solve_ivp(slope, (0, 1), [1.0], **TIGHT).y[0, -1], len(calls)

    plain = f(0.7)[1], capsys.readouterr().out
    with pytest.warns(srcad.SrcadWarning, match="cannot be replaced"):
        slope, count = srcad.grad(f, has_aux=True)(0.7)
    assert slope == pytest.approx(1 / np.e)
    assert (count, capsys.readouterr().out) == plain


def test_a_file_among_the_arguments_is_written_once():
    def f(a, file):
        return optimize.brentq(lambda x, out: out.write("x") * (x - a), 0, 2, (file,))

    files = io.StringIO(), io.StringIO()
    f(0.7, files[0])
    assert srcad.grad(f)(0.7, files[1]) == pytest.approx(1)
    assert files[0].getvalue() == files[1].getvalue()


@pytest.mark.parametrize("solver", ["brentq", "minimize", "odeint"])
@pytest.mark.parametrize("change", ["column", "row", "entry", "drop"])
def test_a_table_that_the_function_changes(change, solver):
    def f(a):
        table, calls = pd.DataFrame({"x": [1.0, 2.0], "n": [1, 2]}), itertools.count()

        def read():
            if change == "column":
                table[f"column {next(calls) % 50}"] = 1.0
            elif change == "row":
                table.loc[len(table)] = 1
            elif change == "entry":
                table.loc[0, "n"] += 1
            elif "n" in table:
                del table["n"]
            return a * table["x"].iloc[0]

        return SOLVERS[solver](read), table

    slope, table = srcad.grad(f, has_aux=True)(0.7)
    assert slope == pytest.approx(1)
    pd.testing.assert_frame_equal(table, f(0.7)[1])


def test_a_warning_comes_out_of_another_solver():
    def end(k):
        stepper = integrate.RK45(lambda t, y: -k * y, 0, [1.0], 1, **TIGHT)
        while stepper.status == "running":
            stepper.step()
        return stepper.y[0]

    with pytest.warns(srcad.SrcadWarning, match="steps of an OdeSolver"):
        slope = srcad.grad(lambda a: optimize.brentq(lambda k: end(k) - a, 0, 3))(0.5)
    assert slope == pytest.approx(-2)


@pytest.mark.parametrize(
    "ranges",
    [
        lambda a: [(0, 1, None), (1, 2 + a, None)],
        lambda a: [(a, np.inf, None), (2, 0, [a]), (0, 1, None)],
    ],
)
def test_a_warm_start_that_is_kept_from_one_integral_to_the_next(ranges):
    def f(p):
        kept, total = [1.0], 0.0

        def integrand(t):
            for _ in range(25):
                kept[0] = 0.3 * np.cos(kept[0]) + p[0] * np.exp(-t)
            return kept[0] * np.exp(-t)

        for low, high, points in ranges(p[0]):
            total += quad(integrand, low, high, points=points)[0] + kept[0]
        return total

    check(f, f, [0.7], order=1, h=1e-4)


def test_a_total_that_an_integrand_keeps():
    def f(p):
        kept = [0.0, 0.0]

        def integrand(t):
            kept[:] = kept[0] + p[0] * t, max(kept[1], p[0] * t)
            return t

        quad(integrand, 0, p[1])
        return sum(kept)

    with pytest.warns(srcad.SrcadWarning, match="its steps are differentiated"):
        check(f, f, [0.7, 1.2], order=1)


def test_a_first_state_that_is_stored_at_an_equilibrium():
    def f(a):
        first = Box(None)

        def rate(t, y):
            if first.k is None:
                first.k = y[0] * 1
            return (a - 0.7) + first.k - y

        return solve_ivp(rate, (0, 1), [1.0]).y[0, -1]

    with pytest.warns(srcad.SrcadWarning, match="its steps are differentiated"):
        assert srcad.grad(f)(0.7) == pytest.approx(1 - np.exp(-1), rel=1e-3)


def test_an_operator_that_draws_is_not_silent():
    def f(a):
        rng = np.random.default_rng(0)
        noisy = linalg.LinearOperator((3, 3), lambda x: (a + 1e-7 * rng.random()) * x, dtype=float)
        return linalg.cg(noisy, np.ones(3))[0][0]

    with pytest.warns(srcad.SrcadWarning, match="random"):
        assert srcad.grad(f)(2.0) == pytest.approx(-0.25)


def test_a_root_of_a_function_that_draws_is_not_silent():
    def f(a):
        rng = np.random.default_rng(0)
        return optimize.brentq(lambda x: x - a + 1e-3 * rng.normal(), 0, 2)

    with pytest.warns(srcad.SrcadWarning, match="random"):
        assert srcad.grad(f)(0.7) == pytest.approx(1)


@pytest.mark.parametrize("method", ["LSODA", "odeint"])
def test_compiled_steps_are_no_resort(method):
    def f(p):
        hidden = slice(p[0])
        if method == "odeint":
            return odeint(lambda y, t: -hidden.stop * y, 1.0, [0, 1])[-1, 0]
        return solve_ivp(lambda t, y: -hidden.stop * y, (0, 1), [1.0], method).y[0, -1]

    check_refused(f, [1.0], "it cannot be replaced")


def test_an_event_that_jumps():
    def until(is_over):
        def event(t, y):
            return -1.0 if is_over(t, y) else 1.0

        event.terminal = True
        return lambda p: solve_ivp(lambda t, y: -p * y, (0, 3), [1.0], events=event, **TIGHT).y[
            0, -1
        ]

    check(until(lambda t, y: t > 0.5), lambda p: np.exp(-p[0] / 2), [0.7])
    check_refused(until(lambda t, y: y[0] < 0.5), [0.7], "does not cross")


def test_a_mock_in_place_of_a_logger():
    """Each look at a special method of a `MagicMock` makes another, with a class of its own."""
    log = mock.MagicMock()

    def f(p):
        def residual(x):
            log.info("trying")
            return x * x - p[0]

        return optimize.brentq(residual, 0, 5, xtol=1e-14)

    f([2.0])
    calls = log.info.call_count
    assert srcad.grad(f)(np.array([2.0])) == pytest.approx([0.5 / np.sqrt(2)])
    assert log.info.call_count == 2 * calls
