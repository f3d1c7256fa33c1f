"""A value is active if it depends on an input, and an output depends on it."""

import numpy as np

from srcad.compiler.analysis.activity import active_values, cuts_in
from srcad.compiler.analysis.aliasing import Memory
from tests.compiler.staging import Staged

X = np.arange(1.0, 4)


def active_names(staged):
    block = staged.block
    return {v.name for v in active_values(block, Memory(block), staged.params[:1], block.yields)}


def test_both_directions_are_needed():
    def f(x, y):
        used, unused, constant = np.sin(x), np.log(x), np.cos(y)  # noqa: F841
        return np.sum(used * constant)

    assert active_names(Staged(f, X, X + 1)) & {"used", "unused", "constant"} == {"used"}


def test_a_write_through_a_view_reaches_the_whole_array():
    def f(x):
        whole = np.zeros(5)
        part = whole[1:4]
        part[:] = x
        return np.sum(whole)

    assert {"whole", "part"} <= active_names(Staged(f, X))


def test_a_step_function_cuts_the_path():
    def f(x):
        doubled = 2 * x
        return np.sum(np.floor(doubled))

    staged = Staged(f, X)
    assert "doubled" not in active_names(staged)
    assert cuts_in(staged.block, staged.params) == staged.calls(np.floor) != []
