"""Which arrays share memory, when it is overwritten, and when sharing cannot be followed."""

import numpy as np
import pytest

from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.transfers import first_shared_write
from tests.compiler.staging import Staged

X = np.arange(1.0, 5)


def test_a_slice_is_a_view_and_a_gather_is_not():
    def f(x, order):
        view, gathered = x[1:], x[order]
        return view, gathered

    staged = Staged(f, X, np.arange(2))
    memory = Memory(staged.block)
    assert memory.family(staged["view"]).root is staged.params[0]
    assert memory.region(staged["view"]).external
    assert not memory.region(staged["gathered"]).external


def test_only_later_writes_overwrite():
    def f(x):
        u = x * 2
        before = np.sin(u)
        u[0] = 1.0
        return before + np.cos(u)

    staged = Staged(f, X)
    memory, (early,), (late,) = Memory(staged.block), staged.calls(np.sin), staged.calls(np.cos)
    assert memory.overwritten(early.args[0], memory.site[early])
    assert not memory.overwritten(late.args[0], memory.site[late])


def test_the_next_pass_of_a_loop_comes_later():
    def f(x, n):
        u, total = x * 2, 0.0
        for _ in range(n):
            u[0] = total
            total += np.sum(np.cos(u))
        return total

    staged = Staged(f, X, 50)
    memory, (read,) = Memory(staged.block), staged.calls(np.cos)
    assert memory.overwritten(read.args[0], memory.site[read])


@pytest.mark.parametrize("reads_both", [False, True])
def test_a_write_while_a_branch_shares_an_array(reads_both):
    def f(x):
        a, b = x * 2, x * 3
        chosen = a if x[0] > 0 else b
        chosen[0] = 1.0
        return chosen + a if reads_both else chosen

    assert (first_shared_write(Memory(Staged(f, X).block)) is not None) == reads_both
