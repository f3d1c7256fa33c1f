"""Namedtuples with methods of their own, and names that could be found in two places."""

from typing import NamedTuple

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, check_gradient

X = np.array([0.6, -1.4, 2.0, 0.8])
scale = 3.0


class Spinor(NamedTuple):
    up: float
    down: float

    def __add__(self, other):
        return Spinor(self.up + other.up, self.down + other.down)

    def __mul__(self, k):
        return Spinor(self.up * k, -self.down * k)

    def __rmul__(self, k):
        return Spinor(self.down * k, self.up)

    def __neg__(self):
        return Spinor(self.down, -self.up)

    def __lt__(self, other):
        return self.down < other.down


class Line(NamedTuple):
    slope: float
    offset: float

    def __getitem__(self, k):
        return self.slope * k + self.offset


def scaled_by_its_own_rule(x):
    return (Spinor(x[0], x[1]) * x[2])[1]


def summed_in_a_loop(x):
    total = Spinor(0.0, 1.0)
    for value in x:
        total += 2 * -total * value
    return total.up * total.down


def compared_by_its_own_rule(x):
    return x[2] ** 2 if Spinor(x[0], x[1]) < Spinor(x[1], x[0]) else x[3]


def indexed_by_its_own_rule(x):
    return Line(x[0], x[1])[1]


def with_a_cell_and_a_global():
    scale = 2.0

    def function(x):
        def read_global():
            global scale
            return scale

        return x[0] * read_global() + x[1] * scale

    return function


def attribute_of_none_in_a_branch_not_taken(x, tally=None):
    if x[0] > 5:
        tally.count += 1
    return x[0] ** 2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [
        *(scaled_by_its_own_rule, summed_in_a_loop, compared_by_its_own_rule),
        *(with_a_cell_and_a_global(), attribute_of_none_in_a_branch_not_taken),
    ],
)
def test_compiles_in_one_piece(function, backend):
    check_gradient(function, X, backend=backend, compiled=True)


def test_a_namedtuple_that_indexes_itself():
    check_gradient(indexed_by_its_own_rule, X)
    check_gradient(lambda x, line: line[1] * x[0], X, Line(2.0, 5.0))


def test_a_raised_exception_is_called_error():
    def checked(x):
        if x[0] > 0:
            y = x[1]
        return y * y

    assert "Error_value" not in srcad.source(srcad.grad(checked), X)
