"""Kernels and loops that are large enough to run on threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

import srcad
from srcad.inspection.sources import Subject, text_at
from tests.compiler.backends.native.checking import check
from tests.reference import assert_close

X = np.sin(np.arange(300_003.0))
INDEX = np.arange(len(X)) * 7 % 1001


def total(x):
    return np.sum(np.exp(x) * x) + np.max(np.tanh(x))


def rows_and_columns(x):
    table = np.exp(x[:300_000].reshape(500, 600))
    return np.sum(np.sum(table, axis=1) ** 2) / 1e6 + np.sum(np.log(np.sum(table * table, axis=0)))


def neighbours(x):
    return np.sum(np.exp(x[2:] - x[:-2]) * x[1:-1])


def gathered(x, index=INDEX):
    return np.sum(np.exp(x[index] * x))


def pair_forces(x):
    points, energy = x[:1500].reshape(500, 3), 0.0
    for i in range(len(points)):
        for j in range(i):
            d = points[i] - points[j]
            square = d @ d + 0.5
            if square < 3:
                energy += 1 / square**3 - 1 / square
    return energy


def per_sample(x):
    weights, samples, cost = x[:200].reshape(10, 20), X[:60_000].reshape(-1, 20), 1.0
    for sample in samples:
        scores = np.tanh(weights @ sample)
        cost -= scores[0] - np.log(np.sum(np.exp(scores)))
    return cost


def recurrences(x):
    total = 0.0
    for i in range(3000):
        y = x[i]
        for _ in range(40):
            y = np.sin(y + x[0])
        total += y
    return total


def dependent_passes(x):
    """Each carries something that is not a plain sum."""
    rows, decayed, capped, history = x[:300_000].reshape(600, 500), 0.0, 0.0, np.zeros(601)
    for row in rows:
        decayed = 0.5 * decayed + np.sum(np.exp(row))
    for row in rows:
        part = np.sum(np.exp(row))
        capped = capped + part if row[0] < 0.99 else part
    for k in range(600):
        history[k + 1] = history[k] / 2 + np.sum(np.exp(rows[k]))
    return decayed + capped + history[-1]


PROGRAMS = [total, rows_and_columns, neighbours, gathered, pair_forces, per_sample, recurrences]


@pytest.mark.parametrize("function", PROGRAMS[:4])
def test_gradient(function):
    derivative = srcad.value_and_grad(function, backend="native")
    value, gradient = derivative(X)
    assert_close(value, function(X))
    assert_close(gradient, derivative.general(X)[1])


@pytest.mark.parametrize("function", [pair_forces, per_sample, recurrences, dependent_passes])
def test_outer_loops(function):
    check(function, X)


def test_lengths_known_only_at_run_time():
    derivative = srcad.value_and_grad(neighbours, backend="native")
    for length in 5, 100_001, len(X), 37, 3, 2:
        value, gradient = derivative(X[:length])
        assert_close(value, neighbours(X[:length]))
        assert_close(gradient, derivative.general(X[:length])[1])
    assert "@chunks" in text_at("llvm", Subject.of("", derivative, (X,), {}))


def test_an_error_in_a_late_chunk():
    index = INDEX.copy()
    index[-5] = len(X)
    with pytest.raises(IndexError):
        srcad.grad(gathered, backend="native")(X, index)


def test_a_subnormal_divisor_has_no_reciprocal():
    derivative = srcad.value_and_grad(lambda x, c: np.sum(x / c), 1, backend="native")
    assert derivative(np.full(64, 2.0**-1060), 2.0**-1061)[0] == 128


SCRIPT = """
import hashlib, pickle, srcad
from tests.compiler.backends.native.test_parallel import PROGRAMS, X
from srcad.inspection.sources import Subject, text_at
derivatives = [srcad.value_and_grad(f, backend="native") for f in PROGRAMS]
for each in derivatives[0], *derivatives[-3:]:
    assert "@chunks" in text_at("llvm", Subject.of("", each, (X,), {}))
results = [each(X) for each in derivatives] + [derivatives[0](X[1:])]
print(hashlib.sha256(pickle.dumps(results)).hexdigest())
"""


def test_results_do_not_depend_on_the_number_of_threads(request):
    def digest(threads):
        environment = os.environ | {"SRCAD_NUM_THREADS": threads}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, cwd=request.config.rootpath)

    assert digest("1") == digest("3")
