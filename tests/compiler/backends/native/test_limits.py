import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import srcad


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


def test_a_very_large_function_runs_as_python(tmp_path):
    path, namespace = tmp_path / "long.py", {}
    path.write_text("def f(x):\n    y = x\n" + "    y = y * x + x\n" * 800 + "    return y\n")
    exec(compile(path.read_text(), path, "exec"), namespace)
    derivative = srcad.grad(namespace["f"], backend="native")
    assert derivative(0.5) == pytest.approx(4)
    assert "more than 3,000 operations" in srcad.explain(derivative, 0.5)


FORKING = """
import os, signal, threading, numpy as np, srcad
from srcad.compiler.backends.native import translate
from tests.compiler.backends.native.test_parallel import total

derivative = srcad.grad(total, backend="native")
started, optimize = threading.Event(), translate.optimize
translate.optimize = lambda program: (started.set(), optimize(program))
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
