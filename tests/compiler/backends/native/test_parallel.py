"""Kernels that are large enough to run on threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

import srcad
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


PROGRAMS = [total, rows_and_columns, neighbours, gathered]


@pytest.mark.parametrize("function", PROGRAMS)
def test_gradient(function):
    derivative = srcad.value_and_grad(function, backend="native")
    value, gradient = derivative(X)
    assert_close(value, function(X))
    assert_close(gradient, derivative.general(X)[1])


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
assert "@chunks" in text_at("llvm", Subject.of("", derivatives[0], (X,), {}))
print(hashlib.sha256(pickle.dumps([each(X) for each in derivatives])).hexdigest())
"""


def test_results_do_not_depend_on_the_number_of_threads(request):
    def digest(threads):
        environment = os.environ | {"SRCAD_NUM_THREADS": threads}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, cwd=request.config.rootpath)

    assert digest("1") == digest("3")
