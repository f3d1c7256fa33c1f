"""How parameters reach a solver's function, and what calling it again must not change."""

import functools
import io
import itertools
import logging
import types
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq, least_squares, minimize

import srcad
from srcad.solvers import derivatives
from tests.solvers.checks import check, check_refused

RATE = None
Pair = namedtuple("Pair", "rate other")


def by_global(y, t):
    return -RATE * y


@dataclass
class Model:
    rate: float

    def __call__(self, y, t):
        return -self.rate * y


class Slotted:
    __slots__ = ("rates",)

    def slope(self, y, t):
        return -self.rates["k"][0] * y


def through_global(k):
    global RATE
    RATE = k
    return by_global


def through_slots(k):
    model = Slotted()
    model.rates = {"k": [k]}
    return model.slope


def through_view(k):
    table = np.outer([1.0, 2.0], [k, 3.0]).T[0]
    return lambda y, t: -table[0] * y


def through_long_list(k):
    rates = [k * 1.0 for _ in range(40)]
    return lambda y, t: -rates[int(t > 9)] * y


def through_spline(k):
    spline = CubicSpline([0.0, 1.0, 2.0, 3.0], k * np.ones(4))
    return lambda y, t: -spline(t) * y


def through_cache(k):
    kept = types.SimpleNamespace(rate=None)

    def slope(y, t):
        if kept.rate is None:
            kept.rate = np.sqrt(k * k)
        return -kept.rate * y

    return slope


def through_buffer(k):
    out = np.zeros(1)

    def slope(y, t):
        out[:] = -k * y
        return out

    return slope


def with_a_log(k):
    log, rates = [], [k]
    return lambda y, t: log.append(t) or -rates[0] * y


class Counted(Model):
    calls = 0

    def __call__(self, y, t):
        self.calls += 1
        return -self.rate * y


ROUTES = {
    "counter": Counted,
    "log": with_a_log,
    "object": Model,
    "global": through_global,
    "slots": through_slots,
    "view": through_view,
    "long list": through_long_list,
    "spline": through_spline,
    "cache": through_cache,
    "buffer": through_buffer,
    "default": lambda k: lambda y, t, k=k: -k * y,
    "partial": lambda k: functools.partial(lambda pair, y, t: -pair.rate * y, Pair(k, 2.0)),
    "keyword": lambda k: functools.partial(lambda y, t, k: -k * y, k=k),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_parameter_arrives_by_any_route(route):
    def f(p):
        slope = ROUTES[route](p[0])
        first = odeint(slope, 1.0, [0, 0.5])[-1]
        return odeint(slope, first, [0.5, 1])[-1, 0]

    check(f, lambda p: np.exp(-p[0]), [0.7], order=1)


def test_an_array_as_args():
    def f(p):
        y = solve_ivp(lambda t, y, a, b: a - b * y, (0, 1), [0], args=p, rtol=1e-9).y[0, -1]
        return y + least_squares(lambda x, a, b: b * x - a, [1.0], args=p).x[0]

    check(f, lambda p: p[0] / p[1] * (2 - np.exp(-p[1])), [1, 2], 1e-5, order=1)


def test_second_derivatives_of_a_function_that_does_not_compile():
    def f(p):
        log = set()
        slope = lambda y, t: log.add(t) or [p[0] * y[1], p[1]]  # noqa: E731
        return odeint(slope, [0.0, 0.0], [0, 1])[-1, 0]

    check(f, lambda p: p[0] * p[1] / 2, [1, 2])


def test_the_same_function_with_other_parameters_active():
    def f(a, b):
        return odeint(lambda y, t: a - b * y, 0.0, [0, 1])[-1, 0]

    assert srcad.grad(f, 0)(1.0, 1.0) == pytest.approx(1 - 1 / np.e)
    assert srcad.grad(f, 1)(1.0, 1.0) == pytest.approx(2 / np.e - 1)


def test_parameters_that_change_after_the_solve():
    def f(p):
        total, weights = 0.0, np.ones(1)
        for k in p:
            total += odeint(lambda y, t: -k * weights * y, 1.0, [0, 1])[-1, 0]  # noqa: B023
            weights *= 2
        return total + weights[0]

    check(f, lambda p: np.exp(-p[0]) + np.exp(-2 * p[1]), [0.5, 0.8], order=1)


SOLVERS = {
    "odeint": lambda g: odeint(lambda y, t: g(t), 0.0, [0, 1])[-1, 0],
    "quad": lambda g: quad(g, 0, 1)[0],
    "brentq": lambda g: brentq(g, 0, 3),
    "minimize": lambda g: minimize(lambda x: g(x[0]) ** 2, [1.0]).x[0],
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_side_effects_are_those_of_the_plain_call(solver, capsys, caplog, tmp_path):
    def effects(operator):
        log, counts, stream, ticks = [], np.zeros(1), io.StringIO(), itertools.count()
        logger, path, calls = logging.getLogger("model"), tmp_path / "log", 0
        path.write_text("")

        def f(a):
            def g(t):
                nonlocal calls
                calls += 1
                counts[0] += 1
                log.append(t)
                next(ticks)
                print("called")
                stream.write("called")
                logger.warning("called")
                with open(path, "a") as file:
                    file.write("called")
                return t * t - a

            return SOLVERS[solver](g)

        caplog.clear()
        found = operator(f)(2.0)
        seen = capsys.readouterr().out, stream.getvalue(), path.read_text(), len(caplog.records)
        return found, (calls, counts[0], log, next(ticks), *seen)

    slope, seen = effects(srcad.grad)
    assert seen == effects(lambda f: f)[1]
    assert slope == pytest.approx(-1 if solver in ("odeint", "quad") else 8**-0.5, rel=1e-5)


def test_a_print_alone_is_not_repeated(capsys):
    def f(a):
        return brentq(lambda x: print("called") or x * x - a, 0, 3)

    f(2.0)
    plain = capsys.readouterr().out
    assert srcad.grad(f)(2.0) == pytest.approx(8**-0.5)
    assert capsys.readouterr().out == plain


def test_numbers_kept_aside_and_memory_are_refused():
    def kept(p):
        log = []
        odeint(lambda y, t: log.append(p[0] * y[0]) or -y, 1.0, [0, 1])
        return log[-1]

    def remembering(p):
        state = {"peak": 0.0}

        def slope(y, t):
            state["peak"] = max(state["peak"], y[0])
            return p[0] - state["peak"]

        return solve_ivp(lambda t, y: slope(y, t), (0, 1), [0.0], "LSODA", [0.1]).y[0, 0]

    def drawing(p):
        rng = np.random.default_rng(0)
        return odeint(lambda y, t: p + 1e-4 * rng.normal(), 0.0, [0, 1], rtol=0.1, atol=0.1)[-1, 0]

    check_refused(kept, [1.0], "kept this number aside")
    check_refused(remembering, [1.0], "memory")
    check_refused(drawing, [1.0], "random")


@pytest.mark.parametrize("route", ["counter", "log", "global", "view", "partial"])
def test_the_extra_solve_runs_compiled_code(route, monkeypatch):
    monkeypatch.setattr(derivatives, "_recorded_tangents", None)
    gradient = srcad.grad(lambda k: odeint(ROUTES[route](k), 1.0, [0, 1])[-1, 0])
    assert gradient(1.0) == pytest.approx(-1 / np.e)
    assert srcad.grad(gradient)(1.0) == pytest.approx(1 / np.e)


def test_a_long_solve_on_the_tape_warns_at_the_call(monkeypatch):
    monkeypatch.setattr(derivatives, "_SLOW_CALLS", 10)
    seen = set()
    with pytest.warns(srcad.PerformanceWarning, match="runs on the tape") as caught:
        srcad.grad(lambda k: odeint(lambda y, t: seen.add(t) or -k * y, 1.0, [0, 1])[-1, 0])(1.0)
    assert [each.filename for each in caught] == [__file__]
