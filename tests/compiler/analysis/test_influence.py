"""What can change with an input, and the values whose last bits decide a path."""

import numpy as np

from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.decisions import decisive_values
from srcad.compiler.analysis.influence import Influence
from tests.compiler.staging import Staged


def f(x, y):
    tested, table, zeros = np.sum(x), np.ones(3), np.zeros(len(x))
    apart = np.sum(y)
    if tested > 0:
        table[0] = 2.0
    return table, zeros, apart


def test_influence_passes_through_a_branch_but_not_a_length():
    staged = Staged(f, np.ones(4), np.ones(2))
    reached = Influence(staged.block, Memory(staged.block)).reached_from(staged.params[:1])
    assert [each in reached for each in staged.block.yields] == [True, False, False]


def test_what_a_comparison_reads_is_decisive():
    staged = Staged(f, np.ones(4), np.ones(2))
    decisive = decisive_values(staged.block)
    assert {staged["tested"], staged.params[0]} <= decisive
    assert decisive.isdisjoint([staged["apart"], staged.params[1]])
