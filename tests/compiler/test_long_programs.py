"""Programs so long that the compiler spares itself some work, and still has to be right."""

import runpy

import numpy as np
import pytest

import srcad
from srcad.compiler.analysis import aliasing
from srcad.compiler.backends.native.codegen import program
from srcad.inspection.sources import Subject, text_at

BACKENDS = ["python", "native"]
STEP = "y = 0.5 * np.sin(y) + x"


@pytest.fixture(autouse=True)
def _short_is_long(monkeypatch):
    monkeypatch.setattr(aliasing, "_MOST_POLISHED", 20)
    monkeypatch.setattr(program, "_LONGEST", 40)


def function_of(folder, lines):
    path = folder / "long.py"
    path.write_text("import numpy as np\ndef f(x):\n" + "".join(f"    {line}\n" for line in lines))
    return runpy.run_path(str(path))["f"]


def slope_and_curvature(x, steps):
    y, slope, curvature = x, 1.0, 0.0
    for _ in range(steps):
        curvature = 0.5 * (np.cos(y) * curvature - np.sin(y) * slope**2)
        y, slope = 0.5 * np.sin(y) + x, 0.5 * np.cos(y) * slope + 1
    return slope, curvature


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_straight_run(backend, tmp_path):
    f = function_of(tmp_path, ["y = x", *[STEP, "unused = y * y"] * 30, "return y"])
    slope, curvature = slope_and_curvature(0.3, 30)
    gradient = srcad.grad(f, backend=backend)
    assert gradient(0.3) == pytest.approx(slope, rel=1e-12)
    assert srcad.grad(gradient, backend=backend)(0.3) == pytest.approx(curvature, rel=1e-12)
    assert "unused" not in srcad.source(gradient)


def test_a_long_body_with_a_short_loop_in_it(tmp_path):
    body = [f"    {STEP}"] * 30 + ["    for _ in range(5):", f"        {STEP}"]
    f = function_of(tmp_path, ["y = x", "for _ in range(7):", *body, "return y"])
    gradient = srcad.grad(f, backend="native")
    assert gradient(0.3) == pytest.approx(slope_and_curvature(0.3, 7 * 35)[0], rel=1e-12)
    assert "optnone" in text_at("llvm", Subject.of("source", gradient, (0.3,), {}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_branches_that_read_entries_share_one_gradient(backend):
    def f(x):
        y = x[0]
        y = y * x[1] if y > 0 else np.sin(y)
        y = y * x[2] if y > 1 else np.sin(y)
        return y * x[1] if y > 0 else np.sin(y)

    gradient, x = srcad.grad(f, backend=backend), np.array([0.5, 1.5, 3.0])
    expected = [2.25 * np.cos(0.75), 0.75 * np.cos(0.75) + np.sin(0.75), 0]
    np.testing.assert_allclose(gradient(x), expected)
    assert ".copy()" not in srcad.source(gradient)


def test_deep_branches_around_loops(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "_MOST_BRANCHES", 3)
    lines = ["y = x"]
    for depth in range(8):
        arm = [STEP, "for _ in range(20):", f"    {STEP}"]
        lines += [
            4 * depth * " " + line for line in (f"if x > {depth}:", *(f"    {s}" for s in arm))
        ]
    gradient = srcad.grad(function_of(tmp_path, [*lines, "return y"]), backend="native")
    for x in -0.5, 0.5, 3.5, 7.5:
        slope, _ = slope_and_curvature(x, 21 * int(np.ceil(x)))
        assert gradient(x) == pytest.approx(slope, rel=1e-12)
