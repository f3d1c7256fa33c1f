import os
import re
import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import srcad
from srcad.compiler.backends.native.codegen import program
from srcad.compiler.backends.native.function import CompilerFault
from srcad.inspection.sources import Subject, text_at
from tests.compiler.backends.native.checking import check, unseen


def test_a_long_loop_answers_an_interrupt():
    def spin(x, n):
        s = 1.0
        for _ in range(n):
            s = s * 0.5 + 1.0
        return s * x

    derivative = srcad.grad(spin, backend="native")
    assert [derivative(1.0, n) for n in (1, 2)] == [1.5, 1.75]
    # The timer's thread can run only because the loop has released the GIL.
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            derivative(1.0, 10**11)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert derivative(1.0, 3) == 1.875


def test_running_out_of_memory():
    def f(x, n):
        return np.sum(np.cumsum(np.ones(n) * x)[::-1] ** 2)

    with pytest.raises(MemoryError):
        srcad.grad(f, backend="native")(1.0, 10**15)


def written_out(path, lines):
    namespace = {"np": np}
    path.write_text("def f(x):\n    y = x\n" + "".join(f"    {line}\n" for line in lines))
    exec(compile(path.read_text(), path, "exec"), namespace)
    return namespace["f"]


def test_thousands_of_operations(tmp_path):
    check(written_out(tmp_path / "long.py", ["y = y * x + x"] * 800 + ["return y"]), 0.5)


LAYER = [
    "y = np.tanh(y - y.mean(0)) + x",
    "for k in range(1, 40): y[k] += 0.1 * y[k - 1] * (y[k, 0] > 0)",
]


@pytest.mark.parametrize("huge", [250, 4])
def test_a_large_function_is_cut_up(tmp_path, monkeypatch, huge):
    monkeypatch.setattr(program, "_HUGE", huge)
    monkeypatch.setenv("SRCAD_CACHE", "0")
    growing = ["while np.sum(y**2) > 1:", "    y = np.sort(y / 2, 0) - y.mean(1)[:, None] / 9"]
    function = written_out(tmp_path / "deep.py", [*LAYER * 7, *growing, "return np.sum(y * x)"])
    x = np.random.default_rng(0).normal(size=(40, 5))
    text = text_at("llvm", Subject.of("", check(function, x), (x,), {}))
    assert 0 < 2 * len(re.findall("define .*@part", text)) < len(re.findall("call .*@part", text))


FORKING = """
import os, signal, threading, numpy as np, srcad
from srcad.compiler.backends.native import translate
from tests.compiler.backends.native.test_parallel import total

derivative = srcad.grad(total, backend="native")
started, optimize = threading.Event(), translate.optimize
translate.optimize = lambda *args: (started.set(), optimize(*args))
threading.Thread(target=derivative, args=[np.ones(9)]).start()
started.wait()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(not np.allclose(derivative(np.zeros(7)), 1 + 1 / 7)))
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles(request):
    command, environment = [sys.executable, "-c", FORKING], os.environ | {"SRCAD_CACHE": "0"}
    output = subprocess.check_output(
        command, env=environment, cwd=request.config.rootpath, timeout=120
    )
    assert output.strip() == b"0"


def test_a_fault_in_the_compiler_is_reported_once(monkeypatch):
    def function(x):
        return np.sum(x**3)

    broken = mock.Mock(side_effect=KeyError("a fault"))
    monkeypatch.setenv("SRCAD_CACHE", "0")
    monkeypatch.setattr("srcad.compiler.backends.native.translate.optimize", broken)
    with pytest.raises(CompilerFault):
        srcad.grad(unseen(function), backend="native")(np.arange(3.0))
    monkeypatch.setenv("SRCAD_STRICT", "0")
    derivative = srcad.grad(function, backend="native")
    with pytest.warns(srcad.PerformanceWarning, match="the compiler failed with KeyError"):
        assert derivative(np.arange(3.0)).tolist() == [0, 3, 12]
    assert derivative(np.ones(3)).tolist() == [3, 3, 3]
    assert broken.call_count == 2


WITHOUT_LLVMLITE = """
import sys
sys.modules["llvmlite"] = None
import numpy as np, pytest, srcad

def f(x):
    return np.sum(x**3)

derivative, x = srcad.grad(f, backend="native"), np.arange(3.0)
with pytest.warns(srcad.PerformanceWarning, match="needs llvmlite") as caught:
    assert derivative(x).tolist() == [0, 3, 12]
assert [warning.filename for warning in caught] == [__file__]
assert "llvmlite is not installed" in srcad.explain(derivative, x)
assert srcad.grad(f)(x).tolist() == [0, 3, 12]
"""


def test_python_serves_where_llvmlite_is_missing(tmp_path):
    (script := tmp_path / "script.py").write_text(WITHOUT_LLVMLITE)
    subprocess.run([sys.executable, script], check=True)
