"""Checks that several ways to compute one result agree, and then measures each."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from harness.workers import Worker, best_times

RTOL = 1e-7


@dataclass
class Contestant:
    """`prepare(*args)` gives the call to measure, in a process that has imported `modules`."""

    modules: list[str]
    prepare: Callable
    args: tuple
    expected: list | None = None  # the arrays that it must give; None for a baseline
    rtol: float = RTOL
    atol: float = 1e-11  # relative to the largest entry: admits rounding where terms cancel
    backend: str | None = None  # for srcad


@dataclass
class Outcome:
    """In seconds and bytes. A contestant that fails is not measured."""

    failure: str | None = None
    time: float | None = None
    cold: float | None = None
    cached: float | None = None
    memory: int | None = None


def result_of(contestant):
    with tempfile.TemporaryDirectory() as cache, Worker(contestant.modules, cache) as worker:
        return worker.start(contestant.prepare, *contestant.args)[1]


def hold(contestants, rounds, *, all_cores=False, memory=False, cached=False):
    """An `Outcome` for each name in `contestants`."""
    outcomes = {name: Outcome() for name in contestants}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def hire(name, cache):
            return stack.enter_context(Worker(contestants[name].modules, folder / cache, all_cores))

        workers = {name: hire(name, name) for name in contestants}
        ours = [name for name, contestant in contestants.items() if contestant.backend]
        restarts = {name: [hire(name, name) for _ in range(rounds)] for name in ours if cached}
        for worker in [*workers.values(), *itertools.chain(*restarts.values())]:
            worker.wait()

        for name, contestant in contestants.items():
            try:
                outcomes[name].cold = _checked_start(workers[name], contestant)
                if name in restarts:
                    starts = [_checked_start(worker, contestant) for worker in restarts[name]]
                    outcomes[name].cached = min(starts)
            except Exception as error:
                outcomes[name] = Outcome(f"{type(error).__name__}: {error}")
                del workers[name]

        for name, seconds in best_times(workers, rounds).items():
            outcomes[name].time = seconds
        for name, worker in workers.items() if memory else ():
            contestant = contestants[name]
            if contestant.backend == "native":
                worker = hire(name, f"{name} without kept buffers")
                worker.start(_without_kept_buffers, contestant.prepare, contestant.args)
            outcomes[name].memory = worker.memory()
    return outcomes


def _without_kept_buffers(prepare, args):
    """Machine code keeps its buffers for the next call, which would then seem to need none."""
    from srcad.compiler.backends.native.support import heap

    mock.patch.object(heap, "KEPT_BYTES", (0,) * len(heap.KEPT_BYTES)).start()
    return prepare(*args)


def _checked_start(worker, contestant):
    seconds, first = worker.start(contestant.prepare, *contestant.args)
    if contestant.expected is not None:
        for result in first, worker.result():  # the second shows state that the first left behind
            for got, expected in zip(result, contestant.expected, strict=True):
                atol = contestant.atol * np.max(np.abs(expected))
                np.testing.assert_allclose(got, expected, contestant.rtol, atol, strict=True)
    return seconds
