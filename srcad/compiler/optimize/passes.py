"""The order of the passes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import is_long_and_straight
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.analysis.singularities import Singularities
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Value,
    all_blocks,
    calls_in,
    map_values,
    substitute,
)
from srcad.compiler.ir.subroutines import bodies_in
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize import algebra, broadcasts, for_numpy, for_reading, halves
from srcad.compiler.optimize.carried import drop_unchanged, unwrap_single_passes
from srcad.compiler.optimize.copies import drop_copies
from srcad.compiler.optimize.dead_code import drop_dead_code
from srcad.compiler.optimize.rewriting import Rewrite, rewrite, turn_into
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.optimize.share import share_repeats
from srcad.markers import map_gradient, stop_gradient

_REWRITES: dict[Any, list[Rewrite]] = {
    function: [*broadcasts.REWRITES.get(function, ()), *algebra.REWRITES.get(function, ())]
    for function in (*broadcasts.REWRITES, *algebra.REWRITES)
}


def relax_chains(calls: Iterable[Call]) -> bool:
    """Turns `chain` into `*` and `chain_matmul` into `@`. Returns whether there were any."""
    found = False
    for call in calls:
        if call.function is rt.chain or call.function is rt.chain_matmul:
            plain = operator.mul if call.function is rt.chain else operator.matmul
            turn_into(call, plain, *call.args[:2])
            found = True
    return found


def relax_safe_chains(block: Block, calls: list[Call], settings: Settings) -> None:
    """For a reader: these calls keep `chain`, and NumPy's division, only where a NaN can arise."""
    found = Singularities(block)
    if not settings.careful:
        chains = (call for call in calls if call.function in (rt.chain, rt.chain_matmul))
        relax_chains([call for call in chains if not found.is_at_risk(call)])
    risky = {call for call in calls if settings.careful or found.may_be_undefined(call)}
    for_numpy.divide_as_numpy(block, risky)


def simplify(block: Block, shapes: Shapes) -> None:
    """Valid also while the backward sweep still reads values of the forward one out of scope."""
    drop_unchanged(block)
    shapes.analyse(block)
    drop_dead_code(block, shapes)
    rewrite(block, shapes, _REWRITES)


def optimize(block: Block, shapes: Shapes) -> None:
    simplify(block, shapes)
    drop_unchanged(block)
    share_repeats(block)
    drop_copies(block)


def finish(block: Block, shapes: Shapes, settings: Settings, may_raise: bool) -> None:
    """With `may_raise`, an exception from the backward sweep is met by another run."""
    for body in bodies_in(block):
        _finish_body(body, shapes, settings, may_raise)
    halves.separate(block)


def _finish_body(block: Block, shapes: Shapes, settings: Settings, may_raise: bool) -> None:
    _drop_markers(block)
    if settings.readable:
        for_reading.drop_checks(block, shapes)
    if settings.optimize:
        optimize(block, shapes)
    if not (settings.optimize and is_long_and_straight(block)):
        # Any sooner, what a checkpoint computes again would be shared with its first run, and kept.
        if unwrap_single_passes(block) or not settings.optimize:
            shapes.analyse(block)
        drop_dead_code(block, shapes)
    if settings.readable:
        for_reading.simplify(block, shapes)
        for_numpy.tune(block, shapes, may_raise=False)
        for_reading.spell_out(block)
        return
    if settings.optimize and settings.interpreted:
        for_numpy.tune(block, shapes, may_raise)
    if not may_raise:
        for_numpy.never_raise(block)


@verified
def _drop_markers(block: Block) -> None:
    """Once every derivative is taken, `stop_gradient` or `map_gradient` is only its argument."""
    functions = stop_gradient, map_gradient
    markers = {c: None for c in calls_in(block) if any(c.function is f for f in functions)}
    originals: dict[Value, Operand] = {}
    for call in markers:
        argument = call.args[0]
        originals[call.results[0]] = map_values(argument, lambda v: originals.get(v, v))
    if markers:
        for inner in all_blocks(block):
            inner.body = [statement for statement in inner.body if statement not in markers]
        substitute(block, originals)
