"""Whole programs stay compiled, and do just what the plain call does."""

import copy
import gc
import tracemalloc
import warnings

import numpy as np
import pytest

import srcad
from tests.pieces import programs
from tests.pieces.programs import PROGRAMS, STEPS, P, swing
from tests.programs.test_random_whole_programs import assert_alike
from tests.reference import BACKENDS, assert_close, differences

DIRECTION = np.array([0.3, -0.7])


def afresh(function):
    def run(*args):
        programs.reset()
        return function(*args)

    return run


def taped(df):
    """How many operations the last call put on the tape."""
    return 0 if df.compiled.counts.last else df.caller.last.taped.total()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_value_gradient_and_state(f, backend):
    value, left = afresh(f)(P), copy.deepcopy(programs.state())
    expected, df = differences(afresh(f), (P,)), srcad.value_and_grad(f, backend=backend)
    for _ in range(2):
        found, gradient = afresh(df)(P)
        assert_alike((found, programs.state()), (value, left))
        np.testing.assert_allclose(gradient, expected, 1e-5)
    assert taped(df) < 100, srcad.explain(df)


@pytest.mark.parametrize("f", PROGRAMS[::3], ids=lambda f: f.__name__)
def test_forward_mode_and_second_order(f):
    df = srcad.grad(f)
    _, tangent = afresh(srcad.jvp)(f, (P,), (DIRECTION,))
    assert_close(tangent, afresh(df)(P) @ DIRECTION)
    product = srcad.hvp(f)
    expected = differences(afresh(df), (P,)) @ DIRECTION
    np.testing.assert_allclose(afresh(product)(P, DIRECTION), expected, 1e-5)
    assert taped(product) < 500, srcad.explain(product)


def relax(u):
    for _ in range(300):
        u[1:] += 0.01 * np.sin(u[:-1])
    return u


@pytest.mark.parametrize("backend", BACKENDS)
def test_pullback_outlives_its_arguments_and_result(backend):
    start = np.linspace(0, 1, 5)
    jacobian, given = differences(lambda u: relax(u.copy()), (start,)), start.copy()
    result, pullback = srcad.vjp(relax, given, backend=backend)
    given[:] = result[:] = np.nan
    for row in (4, 2, 4):
        assert_close(pullback(np.eye(5)[row])[0], jacobian[row])


def test_memory_goes_with_the_pullback():
    u = np.linspace(0, 1, 20_000)
    srcad.vjp(relax, u.copy())[1](u)
    tracemalloc.start()
    try:
        pullback = srcad.vjp(relax, u.copy())[1]
        pullback(u)
        held = tracemalloc.get_traced_memory()[0]
        del pullback
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < u.nbytes / 2 < held < 10 * u.nbytes
    finally:
        tracemalloc.stop()


def test_a_list_of_rows_may_hold_a_derivative():
    def f(p):
        with warnings.catch_warnings():
            rows = [(k, 1.0) for k in range(300)]
            rows[7] = 7, float(p[0])
            total = 0.0
            for k, weight in rows:
                total += k * weight * p[1]
        return total

    assert_close(srcad.grad(f)(P), differences(f, (P,)))


def test_a_row_that_changes_under_another_name_is_read_anew():
    def f(p):
        with warnings.catch_warnings():
            rows = [[k, 1] for k in range(300)]
            total, last = 0.0, rows[-1]
            for k, weight in rows:
                last[1] = 5
                total += k * weight * p[0]
        return total

    assert_close(srcad.grad(f)(P), differences(f, (P,)))


def sorts_on_every_pass(p):
    x = 0.0
    for _ in range(2 * STEPS):
        for _ in range(3):
            x = 0.1 * sorted([x * p[0], np.sin(p[1] + x), 0.5], key=abs)[1] + p[1]
    return x


def test_a_slow_call_warns_once_at_the_line():
    df = srcad.grad(sorts_on_every_pass)
    with pytest.warns(srcad.PerformanceWarning, match="operations on the tape") as caught:
        df(P), df(P)
    assert [each.lineno - sorts_on_every_pass.__code__.co_firstlineno for each in caught] == [4]


def section(report, title):
    return next(part for part in str(report).split("\n\n") if part.startswith(title))


@pytest.mark.parametrize("backend", BACKENDS)
def test_explain_says_where_each_line_ran(backend):
    df = srcad.grad(programs.leaves_now_and_then, backend=backend)
    df(P)
    report = srcad.explain(df)
    compiled = "Ran as machine code" if backend == "native" else "Ran as generated Python"
    assert "math.sin(x)" in section(report, compiled)
    assert "keys that are known only at run time" in section(report, "Ran on the tape")
    assert "in one piece" not in report


def test_explain_follows_the_path_that_the_call_took():
    seen = []

    def f(p):
        if p[0] > 5:
            seen.append(1)
        return swing(p)

    df = srcad.grad(f)
    assert "in one piece" not in srcad.explain(df, P)
    assert "it changes a list" in srcad.explain(df, P)
    df(P)
    assert "in one piece" in srcad.explain(df)
    df(P + 5)
    assert "in one piece" not in srcad.explain(df) and seen == [1]


def test_a_cause_in_a_library_names_it_and_the_users_line():
    df = srcad.grad(programs.reads_a_frame_and_settings)
    df(P)
    assert "programs.py" in (heading := str(srcad.explain(df)).splitlines()[0])
    assert "it calls code in json" in heading
