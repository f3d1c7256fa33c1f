"""Helpers that stay functions in machine code.

For a long run: `python -m tests.compiler.backends.native.test_procedures FIRST COUNT`.
"""

import random
import re
import sys

import numpy as np
import pytest
import scipy.linalg

import srcad
from srcad.compiler.autodiff import outlining
from srcad.compiler.backends.native import translate
from srcad.compiler.backends.native.loops.nodes import programs_in
from tests.compiler import test_repeated_code as repeated
from tests.programs import generator, test_random_programs
from tests.reference import assert_close, check_gradient, differences

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(5, 4)), RNG.normal(size=(4, 4)) / 2


@pytest.fixture
def procedures(monkeypatch):
    """Lists how many procedures each compilation has, and lets even a few calls share one."""
    counts, build_module = [], translate.build_module

    def counting(function, signature, lowered):
        counts.append(len(programs_in(lowered.program)) - 1)
        return build_module(function, signature, lowered)

    monkeypatch.setattr(translate, "build_module", counting)
    monkeypatch.setattr(outlining, "_LEAST_NATIVE_SAVING", 1)
    return counts


def attend(x, w):
    n = len(x)
    heads = (x @ w).reshape(n, 2, -1).transpose(1, 0, 2)
    scores = heads @ heads.transpose(0, 2, 1)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = weights / weights.sum(axis=-1, keepdims=True) @ heads
    return np.tanh(x[::-1] + mixed.transpose(1, 0, 2).reshape(n, 4) @ w.T) * 0.7


def twice_attended(x, w):
    return attend(attend(x, w), w.T)


def stacked(x):
    return np.sum(twice_attended(twice_attended(x, W), W) * x)


def waves(z, k):
    field = np.exp(1j * k * z) * (1 + z * z) / (2 + np.cos(z)) + np.roll(z, 1, 0) * 0.1j
    return np.conj(field) * np.sin(field * 0.1) * 0.3 + z / (3 + np.abs(field)) - field * 0.01


def complex_arrays(x):
    return np.sum(np.abs(waves(waves(x + 0.1j, x[0, 0]), x[1, 1])) ** 2)


def selected(x):
    h = np.tanh(x * 2 + 1) * np.cos(x) + np.sin(x * x) / (2 + np.cos(x * 3)) - np.exp(-x * x)
    return np.sum(np.sin(h[h > 0.1]) ** 2) * x + h


def lengths_from_data(x):
    return np.sum(selected(np.sin(selected(x))))


def special(x):
    h = np.tanh(x * 2 + 1) * np.cos(x) + np.sin(x * x) / (2 + np.cos(x * 3)) - np.exp(-x * x)
    return scipy.linalg.expm(h.T @ h / 9)[0] * x


def calls_python(x):
    return np.sum(special(np.sin(special(x))))


def checked(x):
    if x[0, 0] > 50:
        raise ValueError("too large")
    return np.tanh(x * 2 + 1) * np.cos(x) + np.sin(x * x) / (2 + np.cos(x * 3)) - np.exp(-x * x)


def may_raise(x):
    return np.sum(checked(checked(x) * x))


@pytest.mark.parametrize("program", [stacked, complex_arrays, may_raise])
def test_arguments_of_other_lengths_and_layouts(program, procedures):
    derivative = srcad.grad(program, backend="native")
    for x in X, X[:3], np.vstack([X, X + 1]), np.asfortranarray(X[1:]):
        assert_close(derivative(x), differences(program, (x,)))
    assert procedures and min(procedures) >= 2


def test_forward_mode(procedures):
    _, tangent = srcad.jvp(stacked, (X,), (X * X,), backend="native")
    assert_close(tangent, np.sum(differences(stacked, (X,)) * X * X))
    assert procedures and min(procedures) >= 1


def test_an_error_in_a_procedure_is_the_plain_one(procedures):
    with pytest.raises(ValueError, match="too large"):
        srcad.grad(may_raise, backend="native")(X + 100)


@pytest.mark.parametrize("program", [lengths_from_data, calls_python])
def test_what_cannot_be_a_procedure_is_inlined(program, procedures):
    for _ in range(2):  # the second comes from the disk
        check_gradient(program, X, backend="native", compiled=True)
    assert procedures == [0]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "name",
    [
        *("three_times", "different_shapes", "argument_overwritten", "result_overwritten"),
        *("returns_its_argument", "masked", "reads_rows", "loops_inside"),
    ],
)
def test_shared_and_written_arrays(name, procedures):
    check_gradient(getattr(repeated, name), repeated.X, backend="native", compiled=True)


def test_many_calls_make_one_pair(procedures, monkeypatch):
    monkeypatch.setattr(outlining, "_LEAST_NATIVE_SAVING", 300)

    def deep(x):
        x = twice_attended(twice_attended(twice_attended(twice_attended(x, W), W), W), W)
        x = attend(attend(attend(attend(attend(attend(x, W), W), W), W), W), W)
        x = attend(attend(attend(attend(attend(attend(x, W), W), W), W), W), W)
        return np.sum(x * x)

    check_gradient(deep, X, backend="native", compiled=True)
    assert 2 <= procedures[0] <= 4


RETURN = "return np.sin({n} + s * a), np.tanh({v} + x * v), np.cos({m} + w * m).T, ({v} * u)[::-1]"


def random_program(seed):
    """A helper without loops or writes, and a function that calls it and changes what it gives."""
    writer = generator.Writer(random.Random(seed))
    for line in ("a = {n}", "u = {v}", "m = {m}", "v = {v}", RETURN):
        writer.write(line)
        while re.search(r" if | for |larger|decay", writer.lines[-1]):
            del writer.lines[-1]
            writer.write(line)
    helper = "def g(x, w, s):\n" + "".join(f"    {line}\n" for line in writer.lines)
    writer = generator.Writer(writer.random)
    for _ in range(3):
        names = [writer.fresh(stem) for stem in "nvmv"]
        writer.write(f"{', '.join(names)} = g({{v}} * s, {{M}} + s, {{N}} * s)")
        writer.write(f"{names[2]} = {names[2]}.T")
        writer.numbers.append(names[0])
        writer.vectors += names[1::2]
        writer.matrices.append(names[2])
        writer.pick(writer.define, writer.define, writer.statement)()
    return generator.HEADER + helper + generator.function(writer)


def test_random_helpers(procedures):
    for seed in range(3):
        test_random_programs.check(random_program(seed), ["native"], ["native"][: seed % 2])
    assert any(procedures)


if __name__ == "__main__":
    outlining._LEAST_NATIVE_SAVING = 1
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        test_random_programs.check(random_program(seed), ["native"], ["native"])
