"""Symbolic shapes, against those that NumPy gives, and the bounds that follow from them."""

import numpy as np

from srcad.compiler.analysis.bounds import Bounds, value_of
from tests.compiler.staging import Staged

A = np.ones((5, 3))


def test_shapes_follow_from_the_inputs():
    def f(a):
        return a[1:, ::2], a.T @ a, np.sum(a, axis=0), a[:, None] * a, np.zeros(len(a) + 2)

    staged = Staged(f, A)
    found = [tuple(map(value_of, staged.shapes.of(each))) for each in staged.block.yields]
    assert found == [each.shape for each in f(A)]


def test_lengths_that_the_data_decide_are_not_guessed():
    def f(a, n):
        grown = a[0]
        for _ in range(n):
            grown = np.concatenate([grown, a[0]])
        return a[a > 0], grown

    staged = Staged(f, A, 50)
    assert not any(map(staged.shapes.is_fixed, staged.block.yields))


def test_an_equality_is_assumed_only_under_a_guard():
    for speculates in (True, False):
        staged = Staged(lambda a, b: a[0] * b, A, np.ones(3), speculates=speculates)
        assert bool(staged.shapes.lengths.assumed) == speculates
        assert bool(staged.shapes.may_mismatch) != speculates


def test_indices_are_proved_inside_from_the_bounds_of_loops():
    def f(a):
        total = 0.0
        for i in range(1, len(a)):
            before, after = i - 1, i + 1
            total += a[before, 0] * after
        return total

    staged = Staged(f, A)
    bounds, rows = Bounds(staged.block, staged.shapes), staged.shapes.of(staged.params[0])[0]
    assert bounds.is_inside(staged["before"], rows)
    assert not bounds.is_inside(staged["after"], rows)
    assert value_of(bounds.most(bounds.span(staged.loops[0]))) == 4
