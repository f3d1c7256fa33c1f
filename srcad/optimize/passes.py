"""The order of the passes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from srcad import runtime as rt
from srcad.analysis.shapes import Shapes
from srcad.ir.nodes import Block, Call
from srcad.optimize import algebra, broadcasts
from srcad.optimize.carried import drop_unchanged
from srcad.optimize.copies import drop_copies
from srcad.optimize.dead_code import drop_dead_code
from srcad.optimize.rewriting import Rewrite, Rewriter
from srcad.optimize.share import share_repeats
from srcad.rules import table


@dataclass(frozen=True)
class Settings:
    optimize: bool = True
    # A zero cotangent cancels an undefined slope. Otherwise the caller checks the result for NaN.
    careful: bool = False
    # The backward sweep may undo writes, where that saves less than copying what they overwrite.
    undoes_writes: bool = True
    # The code runs through NumPy, which warns of each undefined value.
    warns: bool = True
    # Lengths that are equal in this call may be assumed equal, under a guard.
    speculates: bool = True


_REWRITES: dict[Any, list[Rewrite]] = {
    function: [*broadcasts.REWRITES.get(function, ()), *algebra.REWRITES.get(function, ())]
    for function in (*broadcasts.REWRITES, *algebra.REWRITES)
}


def relax_chains(calls: Iterable[Call]) -> bool:
    """Turns `chain` into `*` and `chain_matmul` into `@`. Returns whether there were any."""
    found = False
    for call in calls:
        if call.function is rt.chain or call.function is rt.chain_matmul:
            call.function = operator.mul if call.function is rt.chain else operator.matmul
            entry = table.builtin(call.function)
            assert entry is not None
            call.entry, call.args, found = entry, call.args[:2], True
    return found


def simplify(block: Block, shapes: Shapes) -> None:
    """Valid also while the backward sweep still reads values of the forward one out of scope."""
    drop_unchanged(block)
    shapes.analyse(block)
    drop_dead_code(block, shapes)
    Rewriter(block, shapes, _REWRITES)
    drop_dead_code(block, shapes)


def optimize(block: Block, shapes: Shapes) -> None:
    simplify(block, shapes)
    share_repeats(block)
    drop_copies(block)
