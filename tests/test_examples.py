"""Each example, run as a script at a small size."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *options):
        """The numbers on each line of output, by the text before them."""
        command = [sys.executable, EXAMPLES / f"{name}.py", *options]
        shown = subprocess.check_output(command, cwd=tmp_path, text=True)
        rows = re.findall(r"^([A-Za-z][^\d:\n]*?)(?::| {2}) *(-?\d.*)$", shown, re.MULTILINE)
        number = r"-?\d+\.?\d*(?:e[-+]\d+)?"
        return {label: [*map(float, re.findall(number, rest))] for label, rest in rows}

    return run


def has_picture(folder):
    return next(folder.rglob("*.png")).read_bytes().startswith(b"\x89PNG")


def test_nile(run):
    shown = run("nile")
    for backend in ("python", "native"):
        assert shown[f"fitted, {backend}"] == pytest.approx([15099, 1469.1], rel=1e-3)


def test_digits(run):
    assert run("digits")["Held-out accuracy"][0] > 95


def test_guided_backpropagation(run, tmp_path):
    shown = run("guided_backpropagation", "--epochs", "3")
    plain, guided = (shown[f"Share of positive evidence, {k}"] for k in ("gradient", "guided ReLU"))
    assert guided > plain
    assert has_picture(tmp_path)


def test_grad_cam(run, tmp_path):
    shown = run("grad_cam", "--epochs", "2")
    assert shown["Held-out accuracy"][0] > 75
    heat, area = (
        shown["Share of the heat on the digit"],
        shown["Share of the canvas under the digit"],
    )
    assert heat[0] > 3 * area[0]
    assert has_picture(tmp_path)


def test_straight_through(run):
    shown = run("straight_through", "--epochs", "10")
    assert shown["Held-out accuracy, straight through"] > shown["Held-out accuracy, true gradient"]


def test_conflicting_tasks(run):
    shown = run("conflicting_tasks", "--steps", "200")
    assert shown["Steps with a conflict"][0] > 0
    for task in ("parity", "size", "probe"):
        before, after = shown[f"Held-out loss, {task}"]
        assert after < before


def test_learning_to_learn(run, tmp_path):
    shown = run("learning_to_learn", "--updates", "300")
    assert shown["Final loss, learned optimiser"] < shown["Final loss, tuned SGD"]
    assert has_picture(tmp_path)


def test_curve_fit(run):
    shown = run("curve_fit")
    for name in ("amplitude", "decay", "frequency", "phase"):
        true, by_jacobian, by_hvp, error = shown[name]
        assert by_jacobian == pytest.approx(by_hvp, abs=1e-5)
        assert abs(by_jacobian - true) < 3 * error < 0.1


def test_heat_equation(run, tmp_path):
    shown = run("heat_equation", "--size", "24", "--iterations", "20")
    label = "Distance from the initial state"
    assert shown[f"{label}, recovered"][0] < shown[f"{label}, observed"][0] / 2
    assert has_picture(tmp_path)


def test_bratu(run, tmp_path):
    shown = run("bratu", "--size", "49")
    assert shown["Stored entries"] == [5 * 49**2 - 4 * 49]
    assert shown["Newton steps"][0] <= 6
    # The known height of the lower solution at a source strength of 6.
    assert shown["Highest temperature"][0] == pytest.approx(0.7971, abs=2e-4)
    assert has_picture(tmp_path)


def test_dask_shards(run):
    shown = run("dask_shards")
    assert shown["Workers"] == [2]
    assert shown["Largest difference from the single-process fit"][0] < 1e-8


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_every_example_is_run(run, path):
    """One that has no test of its own above is run as it is, and must print figures."""
    assert f"test_{path.stem}" in globals() or run(path.stem)
