"""Under a budget, how much of a loop one piece may run.

A piece saves only its inputs, so it is a checkpoint, and its derivative places more inside. That
cannot be done in a loop that draws, calls out or adds to a list. Such a loop runs in stretches,
each short enough to be reversed whole. So does any loop under nested derivatives.
"""

from __future__ import annotations

import functools
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.budgets import MEASURE, OverBudget
from srcad.compiler.autodiff.footprints import can_run_twice, loops_in
from srcad.dispatch import jobs
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.requests import Request
from srcad.dispatch.variants import Pool
from srcad.recursion import compiling
from srcad.tape.pieces.executions import PieceStep
from srcad.tape.values.saving import restored

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Of the room that a piece's derivative has, as later passes may save a little more.
_FILLED = 0.75
# Each further order of derivative saves up to about this many times as much.
_GROWTH_PER_ORDER = 6

_measured: weakref.WeakKeyDictionary[Kernel, dict[Any, float]] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=256)
def takes_checkpoints(kernel: Kernel, is_stretch: bool, is_nested: bool) -> bool:
    """Whether its loops can be cut. The outermost loop of a stretch need not be."""
    loops = list(loops_in(kernel.block.body))
    if is_stretch:
        loops = [inner for loop in loops for inner in loops_in(loop.body.body)]
    elif is_nested:
        return False
    return all(map(can_run_twice, loops))


class Pace:
    """The most passes for the next stretch of one run of a loop."""

    def __init__(self) -> None:
        self.passes, self._trials = 1, 2

    def update(self, sweep: Sweep, mark: int, passes: int) -> None:
        """After a stretch of `passes`, whose steps are those from `mark` on."""
        meter = sweep.saved.meter
        step = next((each for each in sweep.tape[mark:] if isinstance(each, PieceStep)), None)
        if meter is None or not self._trials or passes < self.passes:
            return
        size = _saved_by(step) * _GROWTH_PER_ORDER ** (len(sweep.sweeps) - 1) if step else 0
        if size:
            self._trials -= 1
            self.passes = max(int(passes * _FILLED * meter.budget.half().size / size), 1)
        else:
            self.passes *= 2


def _saved_by(step: PieceStep) -> float:
    """By its derivative, without checkpoints."""
    execution, args = step.compiled.execution, [*map(restored, step.args)]
    kernel = execution.kernel
    transform = jobs.Transform(jobs.Mode.PULL, tuple(step.inputs), tuple(step.results))
    counts = [arg for arg in args if type(arg) is int]
    key = transform, execution.backend, (*map(np.shape, args),), (*counts,)
    known = _measured.setdefault(kernel, {})
    if key not in known:
        if len(known) >= 64:
            known.clear()
        job = jobs.Derived(kernel, (transform,))
        request = Request(job, execution.backend, execution.overrides, kernel.name, budget=MEASURE)
        seeds = [np.zeros(holder.shape, holder.dtype)[()] for holder in step.results.values()]
        try:
            with compiling, execution.repeating() as calls:
                Pool(request).unit(_saved_by, (*args, *seeds, *calls), {})
            known[key] = 0
        except OverBudget as measured:
            known[key] = measured.needed
    return known[key]
