"""Under a budget, how much of a loop one piece may run.

A piece saves only its inputs, so it is a checkpoint, and its derivative places more inside. That
cannot be done in a loop that draws, calls out or adds to a list, or under nested derivatives.
Unless such a loop is short, it runs in stretches, each short enough to be reversed whole.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.budgets import MEASURE, OverBudget
from srcad.compiler.autodiff.footprints import can_run_twice, loops_in
from srcad.compiler.specialize import arrays
from srcad.dispatch import jobs
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.requests import Request
from srcad.dispatch.variants import Pool
from srcad.tape.pieces.admission import Refused
from srcad.tape.pieces.executions import Execution, crossings_of
from srcad.tape.pieces.journal import RepeatedCall

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Of the room that a piece's derivative has, as later passes may save a little more.
_FILLED = 0.75
# Each further order of derivative saves up to about this many times as much.
_GROWTH_PER_ORDER = 6
# To measure a piece takes a compilation. One whose inputs keep changing is taken not to fit.
_MOST_MEASURES = 32

_measured: weakref.WeakKeyDictionary[Kernel, dict[Any, float]] = weakref.WeakKeyDictionary()


class Pace:
    """For one run of a loop. The next stretch is to have `count` passes, and at most `most`."""

    def __init__(self) -> None:
        self.most = self.count = 1
        # The first measure is of one pass, and counts what is saved only once as well.
        self.measures_left = 2

    def limit(self, count: int) -> int:
        self.count = min(count, self.most)
        return self.count


def admit(sweep: Sweep, execution: Execution, inputs: Sequence[Any], pace: Pace | None) -> None:
    """Refuses a piece with a loop whose derivative could not keep to the budget."""
    kernel, meter = execution.kernel, sweep.saved.meter
    assert meter is not None and execution.budget is not None
    if pace is None or (pace.measures_left and pace.count == pace.most):
        is_cut = _can_be_cut(kernel, pace is not None) and not sweep.is_nested
        share = 0.0 if is_cut and pace is None else _share(sweep, execution, inputs, bool(pace))
        if share > 1 and not is_cut and (pace is None or pace.count == 1):
            raise Refused("under a budget, this loop runs in stretches")
        if pace is not None:
            pace.measures_left -= share > 0
            pace.most = max(int(pace.count * _FILLED / share), 1) if share else 2 * pace.count
    meter.reserve(execution.budget.size)
    meter.check()


@functools.lru_cache(maxsize=256)
def _can_be_cut(kernel: Kernel, is_stretch: bool) -> bool:
    """The outermost loop of a stretch need not be."""
    loops = list(loops_in(kernel.block.body))
    if is_stretch:
        loops = [inner for loop in loops for inner in loops_in(loop.body.body)]
    return all(map(can_run_twice, loops))


def _share(sweep: Sweep, execution: Execution, inputs: Sequence[Any], is_stretch: bool) -> float:
    """How much of its budget the derivative would take without checkpoints."""
    kernel, budget = execution.kernel, execution.budget
    assert budget is not None
    active = tuple(k for k, x in enumerate(inputs) if any(s.origins_of(x) for s in sweep.sweeps))
    outputs = tuple(crossings_of(kernel, active).outputs) if active else ()
    if not outputs:
        return 0
    counts = (x if type(x) is int else np.shape(x) for x in inputs)
    key, known = (active, execution.backend, *counts), _measured.setdefault(kernel, {})
    if key not in known:
        if len(known) >= _MOST_MEASURES:
            if not is_stretch:
                return math.inf
            del known[next(iter(known))]
        known[key] = _saved(execution, jobs.Transform(jobs.Mode.PULL, active, outputs), inputs)
    return float(known[key] * _GROWTH_PER_ORDER ** (len(sweep.sweeps) - 1) / budget.size)


def _saved(execution: Execution, pull: jobs.Transform, inputs: Sequence[Any]) -> float:
    kernel = execution.kernel
    job = jobs.Derived(kernel, (pull,))
    request = Request(job, execution.backend, execution.overrides, kernel.name, budget=MEASURE)
    # Compiled code takes the shape of a cotangent from that of its value.
    kinds = (arrays.numeric_kind(kernel.block.yields[k]) for k in pull.outputs)
    seeds = [np.zeros((1,) * kind.ndim, kind.dtype)[()] for kind in kinds]
    try:
        Pool(request).unit(_saved, (*inputs, *seeds, *(RepeatedCall([]) for _ in kernel.sites)), {})
    except OverBudget as measured:
        return measured.needed
    return 0
