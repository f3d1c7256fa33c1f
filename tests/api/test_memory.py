"""`memory=`: the same derivatives as a closed form gives, in no more than the budget."""

import gc
import itertools
import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import srcad
from srcad import capacity

STEPS, RATE = 600, 0.01
U = np.random.default_rng(0).random(1500)
# Every step saves at least one array, so this is less than a quarter of what they all save.
BUDGET = 1.5e6
seen = []


def slopes(u, steps=STEPS):
    """The final state, and its first and second derivatives by the first, entry by entry."""
    first, second = np.ones_like(u), np.zeros_like(u)
    for _ in range(steps):
        factor = 1 + RATE * np.cos(u)
        second = second * factor - RATE * np.sin(u) * first**2
        u, first = u + RATE * np.sin(u), first * factor
    return u, first, second


def step(u):
    return u + RATE * np.sin(u)


def counted(u, steps=STEPS):
    for _ in range(steps):
        u = step(u)
    return np.sum(u)


def in_place(u, steps=STEPS):
    u = u.copy()
    for t in range(3 * steps, 0, -3):
        u += RATE * np.sin(u) * (t % 3 + 1)
    return np.sum(u)


def until(u, steps=STEPS):
    time = 0.0
    while time < steps:
        u, time = step(u), time + 1
    return np.sum(u)


def breaks(u, steps=STEPS):
    for t in range(10**12):
        if t == steps:
            break
        u = step(u)
    return np.sum(u)


def length_from_data(u, steps=STEPS):
    for _ in reversed(range(steps + int(u[0]))):
        u = step(u)
    return np.sum(u)


def nested(u, steps=STEPS):
    for _ in range(steps // 20):
        k = 0
        while k < 20:
            u, k = step(u), k + 1
    return np.sum(u)


def in_turn(u, steps=STEPS):
    for _ in srcad.checkpointed(range(steps // 2)):
        u = step(u)
    return until(u, steps // 2)


def draws(u, steps=STEPS):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        u = step(u) + 0 * rng.normal()
    return np.sum(u)


def draws_in_substeps(u, steps=STEPS):
    rng = np.random.default_rng(0)
    for _ in range(steps // 3):
        for _ in range(3):
            u = step(u) + 0 * rng.normal()
    return np.sum(u)


def iterates(u, steps=STEPS):
    for _ in itertools.repeat(None, steps):
        u = step(u)
        seen.append(None)
    return np.sum(u)


def lists(u, steps=STEPS):
    totals = []
    for t in range(steps):
        u = step(u)
        if t % 100 == 99:
            totals.append(np.sum(u))
    return np.array(totals)[-1]


def reports(u, steps=STEPS):
    t = 0
    while t < steps:
        u, t = step(u), t + 1
        seen.append(t)
    return np.sum(u)


def under_the_tape(u, steps=STEPS):
    seen.append(steps)
    return until(u, steps)


WHOLE = [counted, in_place, until, breaks, length_from_data, nested, in_turn]


def traced(call, *args):
    """The result of a call after the first, and the most memory that it took."""
    call(*args)
    thresholds = gc.get_threshold()
    gc.set_threshold(700, 10, 10)  # Python's own, so that garbage lasts as long as a user's would
    tracemalloc.start()
    try:
        return call(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.set_threshold(*thresholds)


@pytest.mark.parametrize(
    "f", [*WHOLE, draws, draws_in_substeps, iterates, lists, reports, under_the_tape]
)
def test_loops_keep_to_the_budget(f):
    gradient = srcad.grad(f, memory=BUDGET)
    found, peak = traced(gradient, U)
    np.testing.assert_allclose(found, slopes(U)[1], rtol=1e-10)
    assert peak < BUDGET
    assert (gradient.compiled.counts.last is not None) == (f in WHOLE)


@pytest.mark.parametrize("f", [in_place, until, draws])
def test_machine_code(f):
    gradient = srcad.grad(f, memory=BUDGET, backend="native")
    np.testing.assert_allclose(gradient(U), slopes(U)[1], rtol=1e-10)


def test_a_list_of_arrays_that_the_loop_reads_is_no_saved_value():
    rates = [np.full(len(U), RATE) for _ in range(200)]

    def forced(u):
        for rate in rates:
            u = u + rate * np.sin(u)
        return np.sum(u)

    gradient, peak = traced(srcad.grad(forced, memory=BUDGET), U)
    np.testing.assert_allclose(gradient, slopes(U, 200)[1])
    assert peak < BUDGET


def test_effects_and_draws_happen_once():
    def noisy(u, rng):
        for t in range(STEPS):
            u = u + RATE * np.sin(u) * rng.normal(size=u.shape)
            seen.append(t)
        return np.sum(u)

    plain, rng, first, u = np.random.default_rng(1), np.random.default_rng(1), 1.0, U
    for _ in range(STEPS):
        noise = RATE * plain.normal(size=u.shape)
        u, first = u + noise * np.sin(u), first * (1 + noise * np.cos(u))
    seen.clear()
    np.testing.assert_allclose(srcad.grad(noisy, memory=BUDGET)(U, rng), first, rtol=1e-10)
    assert seen == [*range(STEPS)]
    assert rng.normal() == plain.normal()


def test_an_argument_is_written_once_when_a_loop_runs_longer():
    def advance(u):
        t = 0
        while t < STEPS:
            u += RATE * np.sin(u)
            t += 1
        return np.sum(u)

    u, (final, first, _) = U.copy(), slopes(U)
    np.testing.assert_allclose(srcad.grad(advance, memory=BUDGET)(u), first, rtol=1e-10)
    np.testing.assert_allclose(u, final, rtol=1e-13)


@pytest.mark.parametrize("f", [counted, until])
def test_later_calls_may_be_larger_or_smaller(f):
    gradient = srcad.grad(f, memory=BUDGET)
    for u, steps in [(U[:10], 50), (U[:10], 0), (U, 50), (U, STEPS), (U, 1), (U[:7], 2000)]:
        found, peak = traced(gradient, u, steps)
        np.testing.assert_allclose(found, slopes(u, steps)[1], rtol=1e-9)
        assert peak < BUDGET


def test_code_that_fits_is_not_run_twice():
    assert srcad.source(srcad.grad(counted, memory=1e12), U) == srcad.source(srcad.grad(counted), U)
    assert "for segment in" in srcad.source(srcad.grad(counted, memory=BUDGET), U)


def test_arrays_whose_size_the_data_decide():
    def f(p):
        return counted(np.repeat(p, np.ceil(p).astype(int) * 300))

    found, peak = traced(srcad.grad(f, memory=BUDGET), U[:5])
    np.testing.assert_allclose(found, 300 * slopes(U[:5])[1], rtol=1e-10)
    assert peak < BUDGET


def test_layers_without_a_loop():
    def deep(u):
        for name in "a deep stack of layers which the compiler unrolls one after another":
            u = step(u) if name != "?" else u
        return np.sum(u)

    u = np.tile(U, 10)
    found, peak = traced(srcad.grad(deep, memory=24 * u.nbytes), u)
    np.testing.assert_allclose(found, slopes(u, 67)[1], rtol=1e-10)
    assert peak < 28 * u.nbytes < traced(srcad.grad(deep), u)[1] / 2


def test_the_tape_alone():
    def rolls(u):
        for _ in range(100):
            u = np.roll(step(np.roll(u, 1)), -1)
        return np.sum(u)

    u = np.tile(U, 10)
    found, peak = traced(srcad.grad(rolls, memory=6e6).general, u)
    np.testing.assert_allclose(found, slopes(u, 100)[1], rtol=1e-10)
    assert peak < 6e6 < traced(srcad.grad(rolls).general, u)[1] / 2


def ends(u):
    for _ in range(STEPS):
        u = step(u)
    return u[:2]


OPERATORS = {
    "value_and_grad": (lambda **m: lambda: srcad.value_and_grad(counted, **m)(U)[1], 1),
    "elementwise_grad": (lambda **m: lambda: srcad.elementwise_grad(counted, **m)(U), 1),
    "vjp": (lambda **m: lambda: srcad.vjp(until, U, **m)[1](1.0)[0], 1),
    "jacobian": (lambda **m: lambda: srcad.jacobian(ends, **m)(U).sum(0)[:2], 1),
    "hvp": (lambda **m: lambda: srcad.hvp(until, **m)(U, np.ones_like(U)), 2),
    "calc_gradient": (
        lambda **m: lambda: srcad.calc_gradient(under_the_tape, "return", "u", **m)(U)[0],
        1,
    ),
    "vmap": (lambda **m: lambda: srcad.vmap(srcad.grad(until, **m))(np.array([U, U]))[1], 1),
    "nested": (
        lambda **m: lambda: srcad.grad(lambda u: np.sum(srcad.grad(counted)(u)), **m)(U),
        2,
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_every_reverse_operator(name):
    make, order = OPERATORS[name]
    found, peak = traced(make(memory=2 * BUDGET))
    np.testing.assert_allclose(found, slopes(U)[order][: len(found)], rtol=1e-8)
    # Each backward sweep has the budget.
    assert peak < 2 * BUDGET * (2 if name == "nested" else 1)


def test_a_hessian_takes_as_many_directions_as_fit():
    def f(p):
        return counted(np.repeat(p, 300))

    found, peak = traced(srcad.hessian(f, memory=2 * BUDGET), U[:5])
    np.testing.assert_allclose(found, np.diag(300 * slopes(U[:5])[2]), rtol=1e-8, atol=1e-9)
    assert peak < 2 * BUDGET


@pytest.mark.parametrize("f", [counted, draws, lambda u: np.sum(np.sin(np.exp(u)))])
def test_a_budget_that_cannot_be_met_says_what_is_needed(f):
    with pytest.raises(srcad.SrcadError, match=r"test_memory.py:\d+: memory=5_000 cannot") as info:
        srcad.grad(f, memory=5e3)(U)
    enough = int(re.search(r"Pass memory=([\d_]+)", str(info.value))[1])
    np.testing.assert_allclose(srcad.grad(f, memory=enough)(U), srcad.grad(f)(U), rtol=1e-10)


def test_a_loop_that_outruns_every_plan():
    line = until.__code__.co_firstlineno + 2
    with pytest.raises(srcad.SrcadError, match=rf"py:{line}: .* this loop of at least \d"):
        srcad.grad(until, memory=8 * U.nbytes)(U)


def test_no_handler_swallows_the_error():
    def careless(u):
        try:
            return counted(u)
        except BaseException:
            return np.sum(u)

    with pytest.raises(srcad.SrcadError, match="cannot be met"):
        srcad.grad(careless, memory=1e5).general(U)


@pytest.mark.parametrize("memory", [0, -1, "1GB", True, float("nan")])
def test_bad_budgets(memory):
    with pytest.raises(srcad.SrcadError, match="number of bytes"):
        srcad.grad(counted, memory=memory)
    with pytest.raises(srcad.SrcadError, match="number of bytes"):
        srcad.vjp(counted, U, memory=memory)


def test_pickles_keep_the_budget():
    for operator in (srcad.grad, srcad.jacobian, srcad.hessian, srcad.hvp):
        assert pickle.loads(pickle.dumps(operator(counted, memory=BUDGET))).memory == BUDGET
        assert b"memory" not in pickle.dumps(operator(np.sum))


def test_the_source_has_the_checkpoints_of_the_last_call(tmp_path):
    gradient = srcad.grad(until, memory=BUDGET)
    gradient(U)
    srcad.export(gradient, U, STEPS, path=tmp_path / "exported.py")
    text = (tmp_path / "exported.py").read_text()
    assert "for segment in" in text
    assert "for segment in" in srcad.source(gradient)
    exec(text, namespace := {})
    found = namespace["until_grad"](U[:3], 10 * STEPS)
    np.testing.assert_allclose(found, slopes(U[:3], 10 * STEPS)[1], rtol=1e-9)


@pytest.mark.parametrize("backend", ["python", "native"])
def test_a_loop_that_cannot_fit_is_refused_at_once(backend, monkeypatch):
    monkeypatch.setattr(capacity, "total", lambda: 1e9)
    gradient, line = srcad.grad(counted, backend=backend), counted.__code__.co_firstlineno + 1
    np.testing.assert_allclose(gradient(U, STEPS), slopes(U)[1], rtol=1e-10)
    with pytest.raises(MemoryError, match=rf"py:{line}: .* loop saves at least 12.0 GB.* memory="):
        gradient(U, 10**6)


def test_the_tape_stops_before_the_system_kills_it(monkeypatch):
    sizes = iter([0, 10**9])
    monkeypatch.setattr(capacity, "resident", lambda: next(sizes))
    monkeypatch.setattr(capacity, "available", lambda: 10**6)
    line = counted.__code__.co_firstlineno + 1
    with pytest.raises(MemoryError, match=rf"py:{line}: .* this loop .* memory="):
        srcad.grad(counted).general(np.zeros(10**6), 100)


def test_the_function_s_own_memory_error_is_kept():
    def f(u):
        counted(u)
        return np.sum(np.ones(2**50) * counted(u))

    with pytest.raises(MemoryError, match="Unable to allocate"):
        srcad.grad(f)(U)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory works only on Linux")
def test_a_failed_allocation_names_the_loop(tmp_path):
    (tmp_path / "long.py").write_text(
        """
import resource, numpy as np, srcad
def f(u, end):
    while u[0] < end:
        u = u + 1 + 1e-3 * np.sin(u)
    return np.sum(u)
u, gradient = np.zeros(10**5), srcad.grad(f)
for call in (gradient, gradient.general):
    call(u, 3.0)
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 10**8, resource.RLIM_INFINITY))
    try:
        call(u, 1e9)
    except MemoryError as error:
        print(error)
"""
    )
    shown = subprocess.check_output([sys.executable, tmp_path / "long.py"], text=True)
    assert len(re.findall(r"long.py:4: .* this loop .* memory=", shown)) == 2
