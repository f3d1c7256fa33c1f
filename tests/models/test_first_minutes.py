"""What a newcomer tries first."""

import os
import subprocess
import sys

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, is_compiled

V = np.array([0.3, -1.2, 2.6])
SCRIPT = """\
import srcad
def f(x):
    total = 0.0
    for k in range(3):
        total += x**k
    return total

print("slopes", srcad.grad(lambda x: x * x)(3.0), srcad.grad(f)(2.0))
"""


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_a_command_and_redirected_input(tmp_path):
    assert python("-c", SCRIPT).stdout == "slopes 6.0 5.0\n"
    (tmp_path / "script").write_text(SCRIPT)
    with open(tmp_path / "script") as file:
        assert python(stdin=file).stdout == "slopes 6.0 5.0\n"


def test_the_prompt(tmp_path):
    pytest.importorskip("readline")
    leader, follower = pytest.importorskip("pty").openpty()
    # An earlier definition of the same name must not be taken for the later one.
    os.write(leader, f"def f(x):\n    return x\n\n{SCRIPT}exit()\n".encode())
    environment = {"HOME": str(tmp_path), "TERM": "dumb", "PYTHON_BASIC_REPL": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), follower)
    subprocess.run([sys.executable], env=os.environ | environment, timeout=120, **streams)
    os.write(follower, b"finished")
    shown = b""
    while not shown.endswith(b"finished"):
        shown += os.read(leader, 1 << 16)
    os.close(leader)
    os.close(follower)
    assert b"slopes 6.0 5.0" in shown, shown.decode()


def test_timed_cells(tmp_path):
    pytest.importorskip("IPython")
    cells = [
        "import srcad",
        "%time a = srcad.grad(lambda x: x * x)(3.0)",
        "%%time\ndef f(x):\n    return x**3\nb = srcad.grad(f)(2.0)",
        "%%time\ndef g(x):\n    return 5 * x",
        "%timeit -n 1 -r 1 srcad.grad(lambda x: 7 * x)(1.0)",
        "print('slopes', a, b, srcad.grad(g)(1.0))",
    ]
    program = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell).raise_error()"
    )
    (tmp_path / "cells.py").write_text(program)
    done = python(tmp_path / "cells.py", env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    assert "slopes 6.0 12.0 5.0" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("backend", BACKENDS)
def test_elementwise_grad(backend):
    slope = srcad.elementwise_grad(np.tanh, backend=backend)
    curvature = srcad.elementwise_grad(slope, backend=backend)
    for form in (curvature, curvature.general):
        assert_close(form(V), -2 * np.tanh(V) / np.cosh(V) ** 2)
    assert_close(slope(0.0), 1)
    assert is_compiled(curvature, V)
    paired = srcad.elementwise_grad(lambda k, x: (k * x, len(x)), "x", has_aux=True)
    assert_close(np.hstack(paired(2.0, V)), [2, 2, 2, 3])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_result_of_size_one(backend):
    derivative = srcad.value_and_grad(lambda x: (x.T @ x, "aux"), has_aux=True, backend=backend)
    for form in (derivative, derivative.general):
        (value, aux), gradient = form(V[:, None])
        assert (value.shape, aux) == ((1, 1), "aux")
        assert_close(gradient, 2 * V[:, None])
        with pytest.raises(srcad.SrcadError, match=r"shape \(2, 2\).*elementwise_grad"):
            form(np.ones((3, 2)))
    assert is_compiled(derivative, V[:, None])


@pytest.mark.parametrize("backend", BACKENDS)
def test_products_with_aux(backend):
    def f(x):
        return x**3, {"sum": np.sum(x), "name": "cubes"}

    def slope(x):
        return np.sum(srcad.jvp(f, (x,), (V,), has_aux=True)[1])

    value, tangent, aux = srcad.jvp(f, (V,), (V,), has_aux=True, backend=backend)
    same, pullback, also = srcad.vjp(f, V, has_aux=True, backend=backend)
    assert_close([value, same, tangent / 3, pullback(V)[0] / 3], [V**3] * 4)
    assert aux == also == {"sum": pytest.approx(V.sum()), "name": "cubes"}
    derivative = srcad.grad(slope, backend=backend)
    assert_close([derivative(V), derivative.general(V)], [6 * V**2] * 2)
    assert is_compiled(derivative, V)
    with pytest.raises(srcad.SrcadError, match="must return a pair"):
        srcad.jvp(np.sin, (V,), (V,), has_aux=True, backend=backend)


def test_names_from_other_libraries():
    for name, advice in (("jit", "native"), ("jacfwd", "forward"), ("custom_vjp", "register_gr")):
        with pytest.raises(AttributeError, match=advice):
            getattr(srcad, name)
