"""`source`, `explain`, notebooks, tracebacks, `check_finite` and the command."""

import ast
import io
import pdb
import subprocess
import sys
import traceback

import numpy as np
import pytest

import srcad
from srcad.cli import main
from tests.reference import assert_close

X, W, B = np.ones((2, 3)), np.linspace(-1, 1, 12).reshape(3, 4), np.arange(4.0)


def layer(x, w, b):
    return np.sum(np.tanh(x @ w + b) ** 2)


def smooth(x, k, unused):
    u = x.copy()
    for i in range(1, len(u)):
        u[i] += k * np.sin(u[i - 1])
    return u[np.argmax(u)] * srcad.stop_gradient(k)


def test_source_is_short_plain_numpy_that_runs():
    text = srcad.source(srcad.grad(layer, (1, 2)), X, W, B)
    assert "srcad" not in text
    assert "return np.sum(np.tanh(x @ w + b) ** 2)" in text
    assert len(ast.parse(text).body[-1].body) <= 10
    namespace = {}
    exec(text, namespace)
    slope = 2 * np.tanh(X @ W + B) / np.cosh(X @ W + B) ** 2
    d_w, d_b = namespace["layer_grad"](X, W, B)
    assert_close([*d_w, d_b], [*X.T @ slope, slope.sum(0)])


def test_source_keeps_loops_and_names():
    text = srcad.source(srcad.grad(smooth, "k"), B, 0.5, 1.0)
    assert "for i in reversed(range(1, " in text
    assert "d_u[i - 1] +=" in text


def test_nothing_of_the_function_runs(capsys):
    def helper(x):
        x[0] = 9
        return np.sin(x)

    def f(x):
        print("ran")
        return np.sum(helper(x))

    x, derivative = B.copy(), srcad.grad(f)
    assert "np.cos" in srcad.source(derivative, x)
    assert "np.cos" in srcad.source(derivative)
    srcad.explain(derivative, x)
    assert (capsys.readouterr().out, x[0]) == ("", 0)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (lambda f: srcad.grad(srcad.grad(f)), "records all that layer_grad does"),
        (srcad.hessian, "second tape"),
        (srcad.hvp, "along the vector"),
    ],
)
def test_a_second_derivative_in_pieces_says_what_is_added(operator, expected):
    def layer(x):
        with open(__file__):
            return np.sum(x)

    heading = srcad.source(operator(layer)).partition("\n\n")[0]
    assert expected in heading.replace("\n# ", " ")


def test_pdb_steps_into_the_generated_code():
    derivative, shown = srcad.grad(layer, "b"), io.StringIO()
    derivative(X, W, B)
    debugger = pdb.Pdb(
        stdin=io.StringIO("step\n" * 60 + "continue\n"),
        stdout=shown,
        skip=["srcad.api.*", "srcad.dispatch.*", "numpy.*"],
        nosigint=True,
        readrc=False,
    )
    debugger.runcall(lambda: derivative(X, W, B))
    assert "-> tanh = np.tanh(x @ w + b)" in shown.getvalue()


@pytest.mark.parametrize(
    ("args", "message"), [((layer,), "made by srcad.grad"), ((srcad.grad(layer), X), "do not fit")]
)
def test_bad_subjects(args, message):
    with pytest.raises(srcad.SrcadError, match=message):
        srcad.source(*args)


def test_explain_gives_reasons():
    report = srcad.explain(srcad.grad(smooth, (1, 2), backend="native"), B, 0.5, 1.0)
    saved, zero, native = report.split("\n\n")[1:]
    assert "on every pass" in saved
    assert all(part in zero for part in ("`unused`", "argmax is piecewise", "stop_gradient blocks"))
    assert native.startswith("Runs as machine code:") and "u[i] += k" in native
    assert "Python" not in native


def test_explain_says_why_code_is_not_compiled():
    def f(x):
        with open(__file__):
            return np.sum(np.floor(x))

    report = srcad.explain(srcad.grad(f), B)
    assert "`with` statement" in report and "numpy.floor has no gradient" in report


def test_a_notebook_shows_escaped_code():
    def f(x):
        return np.sum(x * len("<script>"))

    derivative = srcad.grad(f)
    before = derivative._repr_html_()
    derivative(B)
    for html in (before, derivative._repr_html_()):
        assert "<script>" not in html and "&lt;script&gt;" in html
    assert "guess" in before and "guess" not in derivative._repr_html_()


def test_a_traceback_through_generated_code_names_the_users_line():
    def f(x, i):
        print(end="")
        return x[i] ** 2

    with pytest.raises(IndexError) as caught:
        srcad.grad(f)(B, 7)
    shown = "".join(traceback.format_exception(caught.value))
    assert f"{__file__}:{f.__code__.co_firstlineno + 2}: return x[i] ** 2" in shown
    assert "= x[i]" in shown


def test_check_finite_stops_at_the_first_infinity():
    def f(x):
        y = x - 1
        return np.sum(np.sqrt(np.abs(y)))

    derivative = srcad.grad(f, check_finite=True)
    assert_close(derivative(np.array([2.0, 5.0])), [0.5, 0.25])
    with pytest.raises(FloatingPointError, match=r"sqrt.* inf at index \[1\]") as caught:
        derivative(B)
    assert isinstance(caught.value, srcad.SrcadError)
    assert "return np.sum(np.sqrt" in str(caught.value) and "operand 1: 0.0" in str(caught.value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "for i in reversed(range(1, "),
        (["--optimized"], "A call tries this first"),
        (["B", "-0.5", "1.0", "--wrt", "x,k"], "return d_u, "),
        (["--wrt", "1", "--stage", "ir", "B", "0.5", "1.0"], "runtime.arrays.push("),
        (["np.ones(50)", "0.5", "1.0", "--stage", "llvm"], "define "),
        (["B", "0.5", "1.0", "--explain"], "Zero gradient"),
    ],
)
def test_show(options, expected, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["show", f"{__file__}:smooth", *options]) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["show", "nowhere.py:f"], "not a Python file"),
        (["show", __file__], "FILE.py:FUNCTION"),
        (["show", f"{__file__}:missing"], "it has layer, smooth"),
        (["show", f"{__file__}:layer", "np.ones("], "cannot evaluate"),
        (["show", f"{__file__}:layer", "--operator", "hvp", "--wrt", "x"], "no option wrt"),
        (["show", f"{__file__}:layer", "X", "W", "B", "--wrt", "q"], "'q'"),
        (["rules", "no such name"], "no rule"),
    ],
)
def test_the_command_refuses_clearly(arguments, expected, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(arguments) == 1
    assert expected in capsys.readouterr().err


def test_show_takes_any_extension_and_names_a_syntax_error(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "good.PY").write_text("def f(x):\n    return 3 * x\n")
    (tmp_path / "bad.py").write_text("\ndef f(x:\n")
    assert main(["show", f"{tmp_path}/good.PY:f", "1.0"]) == 0
    assert main(["show", f"{tmp_path}/bad.py:f"]) == 1
    shown = capsys.readouterr()
    assert "return 3.0" in shown.out and "bad.py, line 2" in shown.err


def test_rules_are_searched(capsys):
    main(["rules", "ARGMAX"])
    rows = capsys.readouterr().out.splitlines()
    assert rows and all("argmax" in row and row.endswith("no gradient") for row in rows)


def test_cache_commands(tmp_path, monkeypatch):
    def run(action):
        return subprocess.check_output([sys.executable, "-m", "srcad", "cache", action], text=True)

    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path))
    srcad.grad(lambda x: x * x * 3)(1.0)
    assert "entries  1" in run("info")
    assert run("clear") == "removed 1 entries\n"
