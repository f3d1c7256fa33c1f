"""Runs kernels and their derivatives, and records each run as one step.

The step keeps only the kernel's inputs. Its derivative computes the rest again, so it can be taken
any number of times, in either mode, and under another sweep.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import context, runtime
from srcad.compiler.ir.nodes import calls_in
from srcad.compiler.sites import SiteCall
from srcad.datatypes import dataclass
from srcad.dispatch import jobs, outcomes
from srcad.dispatch.crossings import Crossings, crossings
from srcad.dispatch.jobs import Mode, Transform
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.outcomes import Counts, Declined, Outcome
from srcad.dispatch.requests import Request
from srcad.dispatch.variants import Dispatcher, Pool
from srcad.rules import user
from srcad.tape.levels import PLAIN, Level, Operator
from srcad.tape.pieces import expanding
from srcad.tape.pieces.journal import Journal, LiveCall, RepeatedCall, restore, state_of
from srcad.tape.steps.basic import Holder, Step
from srcad.tape.steps.shadows import Shadows
from srcad.tape.values import structures
from srcad.tape.values.buffers import Ref
from srcad.tape.values.saving import restored

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


class Stopped(Exception):
    """The kernel did not finish, and has changed nothing but its journal."""

    def __init__(self, declined: Declined) -> None:
        self.declined = declined


@functools.lru_cache(maxsize=1024)
def crossings_of(kernel: Kernel, active: tuple[int, ...], reaching: Any = frozenset()) -> Crossings:
    return crossings(kernel, active, reaching)


class Execution:
    """One run of a kernel, with the draws and the results of plain calls that it depended on."""

    def __init__(
        self, sweep: Sweep, kernel: Kernel, inputs: Sequence[Any], given: Any, journal: Journal
    ) -> None:
        self.kernel, self.backend, self.overrides = kernel, sweep.backend, user.overrides.get()
        # The other half is for what the tape holds.
        self.budget = sweep.saved.meter.budget.half() if sweep.saved.meter else None
        self.generators = [inputs[k] for k in kernel.generators]
        self.states = [*map(state_of, self.generators)]
        self.journal: Journal | None = journal
        self.calls = [
            LiveCall(site, journal, given, self.generators * kernel.moves_generators(site))
            for site in kernel.sites
        ]
        self.results = [call.results for call in self.calls]

    def run_live(self, transforms: tuple[Transform, ...], args: Sequence[Any]) -> Any:
        journal, calls = self.journal, self.calls
        assert journal is not None

        def rewind() -> None:
            restore(self.generators, self.states)
            journal.rewind()
            for results in self.results:
                results.clear()

        self.journal, self.calls = None, []
        try:
            found = self._dispatch(transforms, rewind, (*args, *calls))
        except BaseException as error:
            journal.close_managers(error)
            raise
        if isinstance(found, Declined):
            rewind()
            raise Stopped(found)
        return found

    def run_again(self, transforms: tuple[Transform, ...], args: Sequence[Any]) -> Any:
        with self.repeating() as calls:

            def rewind() -> None:
                restore(self.generators, self.states)
                for call, results in zip(calls, self.results, strict=True):
                    call.__init__(results)  # type: ignore[misc]

            found = self._dispatch(transforms, rewind, (*args, *calls))
        if not isinstance(found, Declined):
            return found
        account = context.account()
        at = next((call.origin for call in calls_in(self.kernel.block) if call.origin), None)
        lines = at and context.Lines(at.filename, at.line, at.line, "the derivative of the code")
        account.note_reason(lines or account.function, found)
        return self.expanded(PLAIN, transforms, args)

    @contextlib.contextmanager
    def repeating(self) -> Iterator[list[SiteCall]]:
        """The generators are as they were at the start, and are put back afterwards."""
        now = [*map(state_of, self.generators)]
        restore(self.generators, self.states)
        try:
            yield [*map(RepeatedCall, self.results)]
        finally:
            restore(self.generators, now)

    def expanded(self, level: Level, transforms: tuple[Transform, ...], args: Sequence[Any]) -> Any:
        with self.repeating() as calls:
            return expanding.on_tape(level, self.kernel, transforms, args, calls, self.overrides)

    def _dispatch(self, transforms: Any, rewind: Callable[[], None], args: tuple[Any, ...]) -> Any:
        kernel, key = self.kernel, (transforms, self.backend, self.budget)
        dispatcher = kernel.dispatchers.get(key)
        if dispatcher is None:
            name = "_".join([kernel.name, *(each.mode.value for each in transforms)])
            job, budget = jobs.Derived(kernel, transforms), self.budget
            request = Request(job, self.backend, self.overrides, name, budget=budget)
            dispatcher = kernel.dispatchers.setdefault(key, Dispatcher(Pool(request), Counts()))
        found = dispatcher.call(rewind, args, {})
        if type(found) is Outcome:
            return outcomes.latest.declined
        context.account().compiled[dispatcher.counts.last] = None
        return found


@dataclass(frozen=True, eq=False)
class Compiled(Operator):
    """A kernel under some transforms, as a function that a sweep can record."""

    execution: Execution
    transforms: tuple[Transform, ...] = ()
    # If set, no derivative is wanted of the outputs from this position on.
    wanted: int | None = None

    def __call__(self, *args: Any) -> Any:
        execution = self.execution
        return (execution.run_again if self.transforms else execution.run_live)(
            self.transforms, args
        )

    def at_level(self, level: Level, /, *args: Any) -> Any:
        sweep = level.sweeps[0]
        refs = [sweep.ref(arg) for arg in args]
        active = tuple(k for k, ref in enumerate(refs) if ref is not None)
        if not active:
            return sweep.outer.call(self, *args)
        saved = [sweep.saved.save(arg) for arg in args]
        origins = self._origins(refs, active)
        gradients = None
        if origins is not None and self._is_loss(sweep, origins):
            fused = Transform(Mode.FUSED, active, tuple(origins))
            found = self.execution.run_live((fused,), args)
            outputs, gradients = list(found[: -len(active)]), found[-len(active) :]
        else:
            outputs = list(sweep.outer.call(self, *args))
        if origins is None:
            every = functools.reduce(int.__or__, (ref.holder.origins for ref in refs if ref))
            origins = {
                k: every for k, output in enumerate(outputs) if structures.holds_floats(output)
            }
        results = {}
        for k, origin in origins.items():
            if outputs[k] is None:  # it is for a variable that this run did not assign
                continue
            if outputs[k] is None:  # a variable that this path has not assigned
                continue
            # Python code hands on an integer as it is, where the kernel's kind says float.
            output = outputs[k] if structures.holds_floats(outputs[k]) else float(outputs[k])
            outputs[k], results[k] = sweep.adopt(output, origin)
        inputs = {k: ref for k, ref in enumerate(refs) if ref is not None}
        sweep.tape.append(PieceStep(self, saved, inputs, results, gradients, sweep.doubts))
        return tuple(outputs)

    def _origins(self, refs: list[Ref | None], active: tuple[int, ...]) -> dict[int, int] | None:
        """For each output that has a derivative, the arguments that it depends on."""
        if self.transforms:
            return None
        groups: dict[int, tuple[int, ...]] = {}
        for k, ref in enumerate(refs):
            if ref is not None:
                groups[ref.holder.origins] = (*groups.get(ref.holder.origins, ()), k)
        found: dict[int, int] = {}
        for origins, group in groups.items():
            for k in crossings_of(self.execution.kernel, group).outputs:
                if self.wanted is None or k < self.wanted:
                    found[k] = found.get(k, 0) | origins
        return dict(sorted(found.items()))

    def _is_loss(self, sweep: Sweep, varied: dict[int, int]) -> bool:
        """The gradient of one real number is found at once, which saves the second run."""
        if len(varied) != 1 or sweep.is_nested or not sweep.expects_gradient:
            return False
        kind: Any = self.execution.kernel.block.yields[next(iter(varied))].kind  # type: ignore[union-attr]
        return not kind.ndim and kind.dtype == float and hasattr(kind, "python")


@dataclass(slots=True, eq=False)
class PieceStep(Step):
    """`inputs` and `results` are by position. `gradients` are the only result's, if known."""

    compiled: Compiled
    args: list[Any]
    inputs: dict[int, Ref]
    results: dict[int, Holder]
    gradients: Sequence[Any] | None
    # Tells a gradient that has to be found again, one operation at a time.
    doubts: Callable[[Any], bool] | None

    @property
    def prefers_reverse(self) -> bool:
        entries = (call.entry for call in calls_in(self.compiled.execution.kernel.block))
        return any(entry.user and entry.gradient and not entry.jvp for entry in entries)

    def backward(self, shadows: Shadows) -> None:
        taken = {k: shadows.take(result) for k, result in self.results.items()}
        given = {k: g for k, g in taken.items() if g is not None}
        inputs = {k: ref for k, ref in self.inputs.items() if ref.holder.origins & shadows.origins}
        if not given or not inputs:
            return
        transform = Transform(Mode.PULL, tuple(inputs), tuple(given))

        def pull(cotangents: list[Any]) -> list[Any]:
            if self.gradients is None or shadows.level is not PLAIN:
                found = self._apply(shadows.level, transform, cotangents)
            else:
                known, g = dict(zip(self.inputs, self.gradients, strict=True)), cotangents[0]
                found = [
                    known[k] if known[k] is None or g == 1 else runtime.chain(g, known[k])
                    for k in inputs
                ]
            if self.doubts is not None and any(g is not None and self.doubts(g) for g in found):
                transforms = (*self.compiled.transforms, transform)
                args = (*map(restored, self.args), *cotangents)
                return list(self.compiled.execution.expanded(shadows.level, transforms, args))
            return found

        for ref, g in zip(inputs.values(), shadows.each(pull, [*given.values()]), strict=True):
            if g is not None:
                shadows.contribute(ref, g)

    def forward(self, shadows: Shadows) -> None:
        given = {k: t for k, ref in self.inputs.items() if (t := shadows.get(ref)) is not None}
        if not given or not self.results:
            return
        transform = Transform(Mode.PUSH, tuple(given), tuple(self.results))
        push = functools.partial(self._apply, shadows.level, transform)
        found = shadows.each(push, [*given.values()])
        for result, tangent in zip(self.results.values(), found, strict=True):
            if tangent is not None:
                shadows.define(result, tangent)

    def _apply(self, level: Level, transform: Transform, shadows: list[Any]) -> list[Any]:
        derived = Compiled(self.compiled.execution, (*self.compiled.transforms, transform))
        # One layout for them all means one compilation.
        packed = [
            level.call(np.array, each, order="C")
            if type(each) is np.ndarray and not each.flags.c_contiguous
            else each
            for each in shadows
        ]
        return list(level.call(derived, *map(restored, self.args), *packed))
