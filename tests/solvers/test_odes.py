"""`solve_ivp` and `odeint` against closed forms."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import linalg
from scipy.integrate import odeint, quad, solve_ivp

import srcad
from srcad.solvers import switches, watching
from tests.solvers.checks import assert_near, check, check_refused, differences

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.array([0.0, 0.4, 1.0, 1.5])


def tank(t, y, inflow, rate):
    return inflow - rate * y


def level(p, t):
    return p[0] / p[1] + (p[2] - p[0] / p[1]) * np.exp(-p[1] * t)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_every_method_from_an_equilibrium(method):
    def f(p):
        return solve_ivp(tank, (0, 10), [p[2]], method, args=(p[0], p[1]), **TIGHT).y[0, -1]

    check(f, lambda p: level(p, 10), [1, 2, 0.5], order=1 + (method == "RK45"))


@pytest.mark.parametrize("backend", ["python", "native"])
def test_odeint_by_parameters_and_start(backend):
    def f(p):
        return np.sum(odeint(lambda y, t: p[0] - p[1] * y, p[2], TIMES) ** 2)

    check(f, lambda p: np.sum(level(p, TIMES) ** 2), [1, 2, 3], backend=backend)


def test_times_that_move():
    def by_span(p):
        solution = solve_ivp(lambda t, y: t * y, (p[0], p[1]), [2.0], **TIGHT)
        return solution.y[0, -1] * solution.t[-1] + solution.y[0, 0]

    def by_grid(p):
        return np.sum(odeint(lambda y, t: t * y, 2.0, np.linspace(p[0], p[1], 3)))

    def by_t_eval(p):
        return solve_ivp(lambda t, y: t * y, (2, 0), [2.0], t_eval=p[::-1], **TIGHT).y.sum()

    def y(start, t):
        return 2 * np.exp((t**2 - start**2) / 2)

    check(by_span, lambda p: y(*p) * p[1] + 2, [0.3, 1.2])
    check(by_grid, lambda p: np.sum(y(p[0], np.linspace(*p, 3))), [0.3, 1.2])
    check(by_t_eval, lambda p: np.sum(y(2, p)), [0.3, 1.2])


def test_reverse_over_reverse_and_third_order():
    def f(k):
        return odeint(lambda y, t: -k * y, 1.0, [0, 2.0], rtol=1e-10, atol=1e-12)[-1, 0]

    assert srcad.grad(srcad.grad(f))(0.5) == pytest.approx(4 / np.e)
    assert srcad.grad(srcad.grad(srcad.grad(f)))(0.5) == pytest.approx(-8 / np.e)


def test_a_complex_state_and_a_vectorized_function():
    def f(p):
        turn = -1j * p[0] - p[1]
        y = solve_ivp(lambda t, y: turn * y, (0, 2), [p[2] + 1j], vectorized=True, **TIGHT).y
        return y[0, -1].real + 2 * y[0, -1].imag

    def exact(p):
        y = (p[2] + 1j) * np.exp(-2j * p[0] - 2 * p[1])
        return y.real + 2 * y.imag

    check(f, exact, [1.3, 0.2, 0.7])


def test_dense_output_at_any_time_and_in_another_solver():
    def solution(p):
        return solve_ivp(tank, (0, 3), [0.5], args=(p[0], p[1]), dense_output=True, **TIGHT).sol

    def read(p):
        sol = solution(p)
        return sol(p[2])[0] + np.sum(sol(TIMES[::-1]) ** 2)

    def exact(p):
        return level([*p[:2], 0.5], p[2]) + np.sum(level([*p[:2], 0.5], TIMES) ** 2)

    def integrated(p):
        sol = solution(p)
        return quad(lambda t: sol(t)[0], 0, 3)[0]

    check(read, exact, [1, 2, 0.8])
    check(integrated, lambda p: quad(lambda t: level([*p, 0.5], t), 0, 3)[0], [1, 2], order=1)
    beyond = np.array([3.01, -1e-3, 1.0, -2e-3])
    check(
        lambda p: solution(p)(beyond).sum(),
        lambda p: level([*p, 0.5], beyond).sum(),
        [1, 2],
        order=1,
    )
    check(
        lambda p: solution(p).interpolants[-1](3.0)[0],
        lambda p: level([*p, 0.5], 3),
        [1, 2],
        order=1,
    )
    check_refused(lambda p: solution(p).interpolants[-1].y_old[0], [1, 2], "only calls")
    kept = []
    srcad.grad(lambda p: kept.append(solution(p)) or p[0])(np.array([1.0, 2.0]))
    assert pickle.loads(pickle.dumps(kept[0]))(1.0) == pytest.approx(0.5)


def test_events_and_a_bounce():
    def f(p):
        def ground(t, y):
            return y[0] - p[2]

        ground.terminal, ground.direction = True, -1
        fall = lambda t, y: [y[1], -p[0]]  # noqa: E731
        first = solve_ivp(fall, (0, 9), [p[1], 0.0], events=ground, **TIGHT)
        start = [first.y[0, -1], -0.5 * first.y_events[0][0, 1]]
        second = solve_ivp(fall, (first.t[-1], 9), start, events=[lambda t, y: y[1]], **TIGHT)
        return second.t_events[0][0] + second.y_events[0][0, 0]

    def exact(p):
        return 1.5 * np.sqrt(2 * (p[1] - p[2]) / p[0]) + p[2] + (p[1] - p[2]) / 4

    check(f, exact, [9.8, 5, 1])


def test_an_event_that_does_not_cross_is_refused_only_if_it_is_used():
    def solution(p):
        return solve_ivp(lambda t, y: p, (0, 2), [0.0], events=lambda t, y: 1.0 - 2 * (y[0] > 1))

    check(lambda p: solution(p).y[0, -1], lambda p: 2 * p[0], [1.0], order=1)
    check_refused(lambda p: solution(p).t_events[0][0], [1.0], "does not cross")


TAPS = {
    "if": lambda t, stop: 1.0 if t < stop else 0.0,
    "product": lambda t, stop: (t <= stop) * 1.0,
    "heaviside": lambda t, stop: np.heaviside(stop - t, 0.5),
    "sign": lambda t, stop: (1 + np.sign(stop - t)) / 2,
    "int": lambda t, stop: [1.0, 0.0, 0.0][int(t / stop)],
    "astype": lambda t, stop: np.array([1.0, 0.0, 0.0])[np.asarray(t / stop).astype(int)],
    "floor division": lambda t, stop: 1.0 - min(t // stop, 1),
    "searchsorted": lambda t, stop: [1.0, 0.0][np.searchsorted([stop], t)],
    "chain": lambda t, stop: 1.0 if -1 < t < stop else 0.0,
    "gradient": lambda t, stop: srcad.grad(lambda x: x if x < stop else 0 * x)(t),
    "twice": lambda t, stop: 0.5 * (t < stop) + np.where(2 * t >= 2 * stop, 0, 0.5),
}


@pytest.mark.parametrize("name", TAPS)
def test_a_switch_in_time_adds_its_jump(name):
    def f(p):
        tap = TAPS[name]
        return odeint(lambda y, t: p[0] * tap(t, p[1]) - y, 0.0, [0, 2], **TIGHT)[-1, 0]

    check(f, lambda p: p[0] * np.expm1(p[1]) * np.exp(-2), [2, 0.9], order=1 + (name == "if"))


def test_every_switch_that_is_watched_for_has_an_entry():
    watched = {*watching._JUMPS, *watching._KINKS, *watching._CONVERSIONS}
    assert watched - {entry.name for entry in srcad.registry.entries()} == set()


def test_doses_with_a_period_and_a_width():
    def f(p):
        rate = lambda t, y: (t % p[0] < p[1]) - y  # noqa: E731
        return solve_ivp(rate, (0, 2.5), [0.0], max_step=0.1, **TIGHT).y[0, -1]

    check(
        f, lambda p: np.expm1(p[1]) * np.sum(np.exp(p[0] * np.arange(3) - 2.5)), [1, 0.3], order=1
    )


def test_the_scan_for_switches_runs_compiled_code(monkeypatch):
    def f(p):
        return odeint(lambda y, t: -p[0] * y if y[0] > 0 else 0 * y, 1.0, [0, 1])[-1, 0]

    monkeypatch.setattr(switches, "Watched", None)
    check(f, lambda p: np.exp(-p[0]), [1.0])


def test_a_switch_in_the_state_and_a_kink():
    def switched(p):
        rate = lambda t, y: -p[0] * y if y[0] > p[1] else -3 * y  # noqa: E731
        return solve_ivp(rate, (0, 1), [1.0], **TIGHT).y[0, -1]

    def kinked(p):
        return odeint(lambda y, t: -p[0] * np.minimum(y, p[1]), 1.0, [0, 1], **TIGHT)[-1, 0]

    check(switched, lambda p: p[1] * np.exp(-3 * (1 + np.log(p[1]) / p[0])), [1, 0.5])
    check(kinked, lambda p: p[1] * np.exp(-p[0] + (1 - p[1]) / p[1]), [2, 0.5])


def test_switches_without_a_derivative_are_refused():
    def final(rate):
        return solve_ivp(rate, (0, 2), [1.0]).y[0, -1]

    check_refused(lambda p: final(lambda t, y: (t < p[0]) + 2.0 * (t < 1)), [1], "coincide")
    check_refused(lambda p: final(lambda t, y: 1.0 * np.argmax([t, p[0]])), [1], "argmax")
    check_refused(lambda p: final(lambda t, y: -p[0] * np.sign(y - 0.5)), [1], "slides")


@pytest.mark.parametrize("size", [5, 24])
def test_many_parameters_take_the_adjoint(size):
    rng = np.random.default_rng(0)
    a, v = rng.normal(size=(2, size, size)) / size
    start = np.linspace(1, 2, size)

    def f(a):
        y = solve_ivp(lambda t, y: a @ y, (0, 1.5), start, t_eval=TIMES, **TIGHT).y
        return np.sum(y**2)

    def exact(a):
        return sum(np.sum((linalg.expm(a * t) @ start) ** 2) for t in TIMES)

    def along(e):
        return exact(a + e[0] * v + e[1] * v.T)

    slopes = differences(along, np.zeros(2), 1e-2)
    assert_near([np.sum(srcad.grad(f)(a) * each) for each in (v, v.T)], slopes, 1e-6)
    bend = differences(lambda e: differences(along, e, 1e-2), np.zeros(2), 1e-2)[0, 1]
    assert_near(np.sum(srcad.hvp(f)(a, v) * v.T), bend, 1e-5)
    if size == 5:
        assert_near(np.sum(srcad.grad(lambda a: np.sum(srcad.grad(f)(a) * v))(a) * v.T), bend, 1e-5)


def test_stiff_kinetics():
    def f(scales):
        k = scales * [0.04, 3e7, 1e4]

        def rates(t, y):
            a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
            return [c - a, a - b - c, b]

        return solve_ivp(rates, (0, 40), [1, 0, 0], "LSODA", rtol=1e-10, atol=1e-14).y[2, -1]

    check(f, f, [1, 1, 1], 1e-5, order=1, h=1e-2)


@pytest.mark.parametrize("by_cell", [False, True])
def test_a_large_stiff_system(by_cell):
    size = 260
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    decay = 4 * np.sin(np.pi / 2 / (size + 1)) ** 2 * size**2

    def f(k):
        def rate(t, u):
            padded = np.concatenate([np.zeros(1), u, np.zeros(1)])
            return k * size**2 * (padded[2:] - 2 * u + padded[:-2])

        return solve_ivp(rate, (0, 0.1), mode, "BDF", rtol=1e-6, atol=1e-9).y[:, -1] @ mode

    slope = np.sum(srcad.grad(f)(np.ones(size) if by_cell else 1.0))
    assert slope == pytest.approx(-0.1 * decay * np.exp(-0.1 * decay) * (mode @ mode), rel=1e-4)


def test_a_failed_solve_is_refused():
    check_refused(lambda p: solve_ivp(lambda t, y: p * y**2, (0, 2), [1]).y[0, -1], [1], "failed")
    with pytest.warns(Warning, match="Excess work"):
        check_refused(lambda p: odeint(tank, 1, [0, 9], tuple(p), mxstep=2)[1, 0], [1, 2], "failed")


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
def test_the_time_at_which_a_solution_blows_up():
    def solution(a):
        return solve_ivp(lambda t, y: a * y**2, (0, 3), [1.0])

    with pytest.warns(srcad.SrcadWarning, match="the solve failed"):
        assert srcad.grad(lambda a: solution(a).t[-1])(0.7) == pytest.approx(-1 / 0.49, rel=1e-2)
    with warnings.catch_warnings(action="error"):
        assert srcad.grad(lambda a: 0.0 if solution(a).success else 3 * a)(0.7) == 3


def test_errors_are_those_of_the_plain_call():
    with pytest.raises(ValueError, match="not within"):
        srcad.grad(lambda k: solve_ivp(tank, (0, 1), [1], args=(k, k), t_eval=[2]).y.sum())(1.0)


def test_a_tank_that_runs_dry():
    times = np.linspace(0, 9, 7)

    def f(p):
        return np.sum(odeint(lambda h, t: -p[0] * np.sqrt(np.maximum(h, 0)), p[1], times))

    def exact(p):
        return np.sum(np.maximum(np.sqrt(p[1]) - p[0] * times / 2, 0) ** 2)

    check(f, exact, [0.5, 2], 1e-5, order=1)


def test_a_faint_pulse_that_only_the_plain_solver_was_told_of():
    def f(p):
        times, rate = [0, 5.001, 5.02, 9], lambda y, t: p[0] * (5 < t < 5.03) + 0 * y
        return odeint(rate, 1.0, times, tcrit=times[1:3], **TIGHT)[-1, 0]

    check(f, lambda p: 0.03 * p[0], [1.0], order=1)


def test_the_times_reached_before_a_failure():
    def f(p):
        solution = solve_ivp(lambda t, y: p * y * y, (0, 3), [1.0], t_eval=[0.5, 1, 2], rtol=1e-10)
        assert not solution.success
        return solution.y.sum()

    check(f, lambda p: np.sum(1 / (1 - p * [0.5, 1])), [0.7], 1e-5)
