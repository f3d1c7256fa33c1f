"""What `source` shows, with and without arguments, and that running it gives the call's result."""

import ast
import gc
import math
import os
import random
import warnings
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.typing import NDArray

import srcad
from srcad.cli import main
from tests.inspection.showcase import programs
from tests.inspection.texts import run
from tests.programs.generator import program
from tests.programs.test_random_programs import POINT, define
from tests.reference import assert_close, differences

X = np.array([0.5, 1.0, 4.0])
WITH_ZERO = np.array([0.0, 1.0, 4.0])
DATA = np.cos(np.arange(60.0)).reshape(20, 3)
RATE = 0.25


def code_of(text):
    return ast.unparse(ast.parse(text))


def sliced(x):
    return np.sum(np.sqrt(x)[1:] * 2)


def selected(x):
    return np.sum(np.where(x > 0, x * np.log(x), 0))


def overwritten(x):
    y = np.sqrt(x) * x
    y[0] = 0
    return np.sum(y)


def squared_root(x):
    return np.sum(np.sqrt(x) ** 2 * x)


def saturated(x):
    return np.sum(1 / (1 + np.exp(1000 * (1 - x))))


def clipped(x):
    return np.sum(np.sqrt(np.maximum(x - 0.5, 0)))


def powered(x):
    return np.sum(np.exp((1 + x) * np.log(x)))


def unused_rows(x):
    return np.sum(((1 / x)[:, None] * DATA[:3] @ DATA[3:6] * x)[1:])


def summed_poles(x):
    return np.exp(-np.sum(1 / x) * x[1]) + x[2]


def multiplied_poles(x):
    return np.sum(np.exp(-np.outer(1 / x, x + 1) @ (x + 1)))


def stored_poles(x):
    rates, total = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        rates[i] = 1 / x[i]
        total = total + np.exp(-rates[i // 2] * x[2])
    return total


@pytest.mark.parametrize(
    "function",
    [
        *(sliced, selected, overwritten, squared_root, saturated, clipped, powered, unused_rows),
        *(summed_poles, multiplied_poles, stored_poles),
    ],
)
def test_a_zero_cancels_an_undefined_slope_in_the_text_too(function):
    derivative = srcad.grad(function)
    text = srcad.source(derivative, X)
    with np.errstate(all="ignore"):
        expected = derivative.general(WITH_ZERO)
    assert np.isfinite(expected).all()
    assert_close(run(text, derivative, WITH_ZERO), expected)


def test_data_that_holds_nan_gets_every_product_guarded():
    def f(w, data):
        return np.sum((w * data)[1:])

    derivative, data = srcad.grad(f), np.array([np.nan, 2.0, 3.0])
    assert "chain" not in srcad.source(derivative, X, X)
    assert_close(run(srcad.source(derivative, X, data), derivative, X, data), [0, 2, 3])
    derivative(X, data)
    assert_close(run(srcad.source(derivative), derivative, X, data), [0, 2, 3])


def test_python_floats_divide_by_zero_as_in_the_call():
    derivative = srcad.grad(lambda x: math.sqrt(x))
    assert run(srcad.source(derivative, 1.0), derivative, 0.0) == derivative(0.0) == math.inf


def test_random_programs_give_what_their_text_gives():
    shown = 0
    for seed in range(16):
        derivative = srcad.grad(define(program(random.Random(seed))), (0, 1, 2))
        text = srcad.source(derivative, *POINT)
        if "in pieces" not in text:
            shown += 1
            expected = derivative.general(*(np.copy(p)[()] if np.ndim(p) else p for p in POINT))
            for found, each in zip(run(text, derivative, *POINT), expected, strict=True):
                assert_close(found, each)
    assert shown >= 6


@pytest.mark.parametrize(
    ("function", "messages"),
    [(sliced, []), (lambda x: np.sum(np.log(x)[1:]), ["divide by zero encountered in log"])],
)
def test_a_call_warns_as_the_plain_function_does(function, messages):
    derivative = srcad.value_and_grad(function)
    for _ in range(3):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert derivative(WITH_ZERO)[1][0] == 0
        assert [str(each.message) for each in caught] == messages


def test_loops_are_as_written_unless_the_twin_is_asked_for():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.sin(x[i])
        return total

    derivative, x = srcad.grad(f), np.linspace(0, 1, 200)
    plain, twin = (srcad.source(derivative, x, optimized=flag) for flag in (False, True))
    assert "for i in reversed(range(len(x))):" in plain and "for " not in code_of(twin)
    for text in (plain, twin):
        assert_close(run(text, derivative, x), np.cos(x))


Pair = namedtuple("Pair", "weight bias")


@dataclass
class Net:
    conv1: Pair
    conv2: Pair


def test_the_text_takes_and_returns_the_users_structures():
    def f(net, x, mode="deep", *, power=2):
        h = np.tanh(x * net.conv1.weight + net.conv1.bias)
        h = h * net.conv2.weight + net.conv2.bias if mode == "deep" else h
        return RATE * np.sum((DATA @ h) ** power)

    derivative, net = srcad.grad(f), Net(Pair(X / 9, 0.1), Pair(X + 1, 0.2))
    text = srcad.source(derivative, net, X)
    assert "conv1_weight = net.conv1.weight" in text
    assert "It holds for mode = 'deep'" in text and "RATE=0.25" in text
    found = run(text, derivative, net, X, "deep")
    assert type(found) is Net and type(found.conv2) is Pair
    assert_close(srcad.tree.ravel(found)[0], srcad.tree.ravel(derivative.general(net, X))[0])


def test_parameters_may_have_any_names():
    def f(type, np=2.0, len=None):
        return sum(type["type"][0] * np)

    derivative, given = srcad.grad(f), {"type": Pair(X, 1.0)}
    found = run(srcad.source(derivative, given), derivative, given)
    assert_close(found["type"].weight, [2, 2, 2])


def test_an_object_that_is_gone_is_named_in_the_error():
    data = np.ones(100)
    text = srcad.source(srcad.grad(lambda w, held=[data]: np.sum(w * held[0])), 1.0)
    assert "recall(" in text
    with pytest.raises(srcad.SrcadError, match="`elsewhere` is an object of the process"):
        exec(text.replace('recall("held"', 'recall("elsewhere"'), {})


def test_primitives_come_from_the_runtime():
    def f(x):
        return np.sum(srcad.nn.conv2d(x, x) ** 2) + np.linalg.det(x[0, 0])

    derivative, x = srcad.grad(f), DATA[:3].reshape(1, 1, 3, 3)
    assert_close(run(srcad.source(derivative, x), derivative, x), differences(f, (x,)))


def test_without_arguments_it_is_the_last_call_which_is_not_kept_alive():
    derivative = srcad.grad(lambda p: np.sum(p["a"] @ p["b"]))
    for b in (X, DATA[:3]):
        given = {"a": DATA.copy(), "b": b}
        derivative(given)
        array = weakref.ref(given["a"])
        expected = srcad.source(derivative, given)
        del given
        gc.collect()
        assert array() is None and srcad.source(derivative) == expected


@dataclass
class Settings:
    weights: NDArray[np.float64]
    steps: int
    decay: float


def annotated(settings: Settings, shifts: list[float]):
    y = settings.weights
    for _ in range(settings.steps):
        y = np.sin(y) * settings.decay + shifts[0]
    return y.sum()


def network(layers, x, labels, mode="train"):
    for W, b in layers:
        x = np.tanh(x @ W + b)
    return np.mean(x[np.arange(len(labels)), labels]) if mode == "train" else 0.0


@pytest.mark.parametrize(
    ("function", "guess"),
    [
        (np.tanh, "x: float"),
        (lambda x, n: sum(x**k for k in range(n)), "x: float, n: int"),
        (
            programs.kalman,
            "H: float64[:, :], Q: float64[:, :], R: float64[:, :], ys: float64[:, :]",
        ),
        (programs.diffusion, "u0: float64[:], k: float, target: float64[:], steps: int"),
        (programs.swing, "state: float64[:], damping: float, dt: float, steps: int"),
        (programs.transformer, "{'embedding': float64[:, :], 'blocks': [SimpleNamespace(query="),
        (annotated, "Settings(weights=float64[:], steps=int, decay=float), shifts: [float]"),
        (network, "[(float64[:, :], float64[:]), ...], x: float64[:, :], labels: int64[:], mode:"),
    ],
)
def test_before_any_call_the_arguments_are_guessed(function, guess):
    text = srcad.source(srcad.grad(function))
    assert guess in text.replace("\n# ", " ") and "in pieces" not in text


@pytest.mark.parametrize(
    ("operator", "args"),
    [
        (srcad.value_and_grad, (X,)),
        (srcad.elementwise_grad, (X,)),
        (srcad.jacobian, (X,)),
        (srcad.hessian, (X,)),
        (srcad.hvp, (X, X + 1)),
        (lambda f: srcad.jacobian(srcad.grad(f)), (X,)),
        (lambda f: srcad.vmap(srcad.grad(f)), (DATA,)),
        (lambda f: srcad.grad(f, check_finite=True), (X,)),
        (lambda f: srcad.grad(f, backend="native"), (X,)),
    ],
)
def test_every_operator_has_a_text_that_runs(operator, args):
    derivative = operator(lambda x: np.sum(np.sin(x) * x))
    guessed, expected = srcad.source(derivative), derivative(*args)
    last = srcad.source(derivative)
    assert "guess" in guessed and "guess" not in last
    for text in (guessed, last):
        assert_close(*(srcad.tree.ravel(r)[0] for r in (run(text, derivative, *args), expected)))


def relax(u, k):
    for _ in range(20):
        u = u + k * np.sin(u)
    return u


def test_jvp_and_vjp_are_shown_with_their_arguments():
    jacobian = differences(relax, (X, 0.1))
    text = srcad.source(srcad.jvp, relax, (X, 0.1), (X, 0.0))
    assert_close(run(text, "relax_jvp", X, 0.1, X, 0.0)[1], jacobian @ X)
    text = srcad.source(srcad.vjp, relax, X, 0.1)
    assert_close(run(text, "relax_backward", X, 0.1, X)[0], X @ jacobian)


def in_pieces(x, k):
    with open(os.devnull) as log:
        u = relax(x, k)
        exec("log.flush()", {"log": log})
    return np.tanh(u).sum()


@pytest.mark.parametrize("is_called", [False, True])
def test_a_program_in_pieces_shows_its_code_and_each_adjoint(is_called):
    derivative = srcad.grad(in_pieces)
    if is_called:
        derivative(X, 0.1)
    text = srcad.source(derivative)
    assert "with open(os.devnull) as log:" in text and "sweep." not in code_of(text)
    assert "u = u + k * np.sin(u)  # in relax_backward" in text and "1 - out * out" in text
    assert_close(run(text, "relax_backward", X, 0.1, X)[0], X @ differences(relax, (X, 0.1)))


def test_calc_gradient_shows_the_adjoint_that_it_reads():
    text = srcad.source(srcad.calc_gradient(programs.logistic, "return", "margin"))
    assert "d_w = " in text and "starts the backward sweep at its targets" in text.replace(
        "\n#", ""
    )


def test_show_needs_no_examples(capsys, monkeypatch):
    monkeypatch.syspath_prepend(os.curdir)
    assert main(["show", f"{programs.__file__}:logistic", "--operator", "hessian"]) == 0
    args = X, DATA, DATA[:, 0]
    expected = differences(srcad.grad(programs.logistic), args)
    assert_close(run(capsys.readouterr().out, "logistic_hessian", *args), expected)


def test_explain_speaks_only_of_what_the_user_wrote():
    from scipy.special import logsumexp

    block = srcad.stop_gradient
    inner = srcad.explain(srcad.grad(lambda x: logsumexp(x)), X)
    own = srcad.explain(srcad.grad(lambda x: block(x) @ x), X)
    assert "stop_gradient" not in inner and "stop_gradient blocks it" in own


def test_explain_lists_the_overrides_in_force():
    def doubled(g, out, x):
        return 2 * g

    derivative = srcad.grad(lambda x: np.sum(np.sin(np.cos(x))), overrides={np.sin: doubled})
    with srcad.override_gradients({np.cos: doubled}):
        report = srcad.explain(derivative)
    assert "numpy.sin: the rule doubled, from overrides=" in report
    assert "numpy.cos: the rule doubled, from override_gradients" in report
    assert "numpy.cos" not in srcad.explain(derivative)


def area(f, a, b, tolerance):
    middle = (a + b) / 2
    whole, halves = f(middle) * (b - a), (f((a + middle) / 2) + f((middle + b) / 2)) * (b - a) / 2
    if abs(whole - halves) < tolerance:
        return halves
    return area(f, a, middle, tolerance) + area(f, middle, b, tolerance)


def integral(k):
    return area(lambda t: math.sin(k * t), 0.0, 1.0, 1e-5)


@pytest.mark.parametrize("name", ["recursion", "helpers"])
def test_helpers_and_recursion_are_shown_once_and_exported(name, tmp_path):
    blocks = [programs.Block(*(DATA[k + j : k + j + 3] for j in range(5))) for k in range(12)]
    model = {"embedding": DATA, "blocks": blocks}, np.arange(4), np.arange(4)
    function, args = (integral, (1.3,)) if name == "recursion" else (programs.transformer, model)
    derivative = srcad.grad(function)
    srcad.export(derivative, *args, path=tmp_path / "exported.py")
    exported, text = (tmp_path / "exported.py").read_text(), srcad.source(derivative, *args)
    assert "srcad" not in "".join(line for line in exported.splitlines() if "import" in line)
    assert len(text.splitlines()) < 200
    expected = srcad.tree.ravel(derivative.general(*args))[0]
    for each in (exported, text):
        assert_close(srcad.tree.ravel(run(each, derivative, *args))[0], expected)


def test_a_loop_keeps_its_break_and_gains_no_idle_counter():
    def f(x, limit):
        level = 0.0
        for v in x:
            level = 0.5 * level + v * v
            if level > limit:
                break
        while level < 9 * limit:
            level = level * level + 1
        return level

    derivative = srcad.grad(f)
    text = srcad.source(derivative, X, 0.6)
    assert "if level > limit:\n            break" in text and code_of(text).count("+= 1") == 1
    assert_close(run(text, derivative, X, 0.6), differences(f, (X, 0.6)))


def test_a_definitions_loops_over_axes_and_its_checks_are_gone():
    def f(a):
        for _ in a:
            total = np.sum(np.tensordot(a, DATA[:3], axes=([0, 1], [1, 0])) ** 2)
        return total

    derivative, a = srcad.grad(f), DATA[3:6]
    text = srcad.source(derivative, a)
    assert "raise" not in text and "range(1" not in text
    assert_close(run(text, derivative, a), differences(f, (a,)))


def test_arguments_that_share_written_memory_get_no_function_that_assumes_otherwise():
    def f(a, b):
        a[0] = b[1] ** 2
        return b @ b

    x, derivative = X.copy(), srcad.grad(f, (0, 1))
    assert "def f_grad" in srcad.source(derivative, x, X)
    assert "shares memory with another" in srcad.source(derivative, x, x).replace("\n#", "")


def test_an_integer_is_shown_as_the_float_that_it_stands_for():
    derivative = srcad.grad(lambda x: x**3)
    assert derivative(2) == 12
    for text in (srcad.source(derivative), srcad.source(derivative, 2)):
        assert run(text, derivative, 2) == 12


def test_a_sparse_jacobian_is_a_matrix_in_the_text_too():
    derivative = srcad.jacobian(lambda x: np.diff(x**2), sparse=True)
    text = srcad.source(derivative, X)
    gc.collect()
    found = run(text, derivative, X)
    assert_close(found.toarray(), differences(derivative.function, (X,)))
