"""Runs a call, an expression or some statements as a piece, where that is possible and pays."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING, Any

import gast
import numpy as np

from srcad.compiler.specialize.outlines import LOOP_ENDS, Outline
from srcad.context import Lines
from srcad.datatypes import dataclass
from srcad.dispatch.outcomes import Declined
from srcad.dispatch.pieces import Entered, Piece, Variants
from srcad.dispatch.pools import rules_in_force
from srcad.rules import user
from srcad.tape.operations.opaque import NO_RULE, taint, taint_if_hiding
from srcad.tape.pieces import admission, caches, committing, lists, pacing
from srcad.tape.pieces.executions import Compiled, Execution, Stopped
from srcad.tape.pieces.journal import Journal, restore
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, trail

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# Entering a piece costs about as much as this many operations on the tape.
_LEAST_SIZE = 12
# An operation on the tape costs about as much as copying this many bytes.
_BYTES_PER_OPERATION = 20_000
_FREE_ENTRIES = 8
_MAX_RULE_SETS = 16
# After this many failures in a row, it is left to the tape for good.
_MOST_FAILURES = 4
_KEEPS_A_VIEW = Declined("it keeps a view that is chosen at run time", has_run=True)


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(eq=False)
class Candidate:
    """Code that may become a piece. It stands at `line` of `filename`."""

    outline: Outline | None
    name: str
    filename: str
    line: int
    # With a path that cannot be compiled, it is better served by smaller pieces.
    allows_gaps: bool = False
    failures: int = 0
    declined: Declined | None = None
    _variants: dict[Hashable, Variants] = field(default_factory=dict)

    def variants(self) -> Variants:
        key = rules_in_force()
        if key not in self._variants:
            if len(self._variants) >= _MAX_RULE_SETS:
                self._variants = {}
            self._variants[key] = Variants(self.outline, self.name, user.overrides.get())
        return self._variants[key]

    def lines(self, function: Any) -> Lines:
        if self.outline is None:
            return Lines.of(function.__code__, self.filename)
        *others, last = self.outline.nodes
        is_loop = not others and isinstance(last, gast.For | gast.While | gast.expr)
        label = "the loop" if is_loop else "the code"
        return Lines(self.filename, self.line, last.end_lineno, label)

    def forget(self) -> None:
        for variants in self._variants.values():
            variants.forget()

    def attempt(
        self, sweep: Sweep, function: Any, args: Any = (), kwargs: Any = None, is_last: bool = False
    ) -> Done | Declined:
        """All or nothing. If it stops, the tape answers the calls that it has made."""
        if self.failures >= _MOST_FAILURES and self.declined is not None:
            sweep.account.note_reason(self.lines(function), self.declined)
            return self.declined
        journal = Journal()
        outcome = self.run(sweep, function, args, kwargs or {}, journal, is_last)
        if isinstance(outcome, Done):
            self.failures = 0
            return outcome
        sweep.watcher.replay(journal.made)
        # Work that is thrown away costs far more than a guard that fails.
        self.failures += _MOST_FAILURES // 2 if outcome.has_run else not sweep.account.pending
        self.declined = outcome
        return outcome

    def run(
        self,
        sweep: Sweep,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        journal: Journal,
        is_last: bool = False,
        pace: pacing.Pace | None = None,
    ) -> Done | Declined:
        variants = self.variants()
        while True:
            found = variants.enter(function, args, kwargs)
            try:
                if isinstance(found, Entered):
                    return self._run(sweep, function, found, journal, is_last, pace)
            except Stopped as stopped:
                if stopped.declined is _KEEPS_A_VIEW and not variants.peels_last:
                    variants.peels_last = True
                    variants.forget()
                    continue
                found = stopped.declined
            except admission.Refused as refused:
                blocked = variants.blocked | {site.where for site in refused.sites}
                if blocked != variants.blocked:
                    variants.blocked = blocked
                    variants.forget()
                    continue
                found = Declined(str(refused))
            assert isinstance(found, Declined)
            if found.reason != LOOP_ENDS:
                sweep.account.note_reason(self.lines(function), found)
            return found

    def _run(
        self,
        sweep: Sweep,
        function: Any,
        entered: Entered,
        journal: Journal,
        is_last: bool,
        pace: pacing.Pace | None,
    ) -> Done:
        piece, inputs = entered.piece, list(entered.inputs)
        if piece.gap is not None and piece.has_loop and not self.allows_gaps:
            raise admission.Refused(piece.gap)
        is_checkpoint = piece.has_loop and sweep.saved.meter is not None
        if not (is_last or is_checkpoint) and not self._pays(sweep, piece, inputs):
            raise admission.Refused("it does too little to be worth compiling")
        if sweep.renamed and self.outline and any(c.name in sweep.renamed for c in piece.changes):
            raise admission.Refused("calc_gradient follows one of its variables")
        for position, source in piece.converted.items():
            inputs[position] = lists.as_array(sweep, entered.given[source])
        marked = admission.admit(sweep, entered, inputs)
        kernel = caches.kernel_for(sweep, entered, inputs, function)
        execution = Execution(sweep, kernel, inputs, entered.given, journal)
        if is_checkpoint:
            pacing.admit(sweep, execution, inputs, pace)
        if piece.kernel.sites:
            for each in sweep.sweeps:
                each.saved.copy_all(each.owns)
        wanted = piece.result_outputs if is_last else None
        outputs = Compiled(execution, (), wanted).at_level(sweep, *inputs)
        if not committing.keeps_identities(entered, outputs):
            restore(execution.generators, execution.states)
            raise Stopped(_KEEPS_A_VIEW)
        for each, site in marked:
            _mark(each, [made for made in journal.made if made.site is site], inputs)
        value = committing.commit(sweep, entered, outputs, journal.handles)
        del journal.made[: journal.position]
        journal.rewind()
        return Done(value)

    def _pays(self, sweep: Sweep, piece: Piece, inputs: list[Any]) -> bool:
        """A piece copies what it writes, and has a dense gradient for each array that it reads.

        So one that is entered often with large arrays is compared, once, with the tape.
        """
        if not piece.has_loop and piece.size < _LEAST_SIZE:
            return False
        entries, mark, verdict = sweep.entries.get(self, (0, None, None))
        if verdict is None and entries >= _FREE_ENTRIES:
            written = [inputs[k] for k in piece.written]
            arrays = (a for a in inputs if type(a) is np.ndarray and sweep.origins_of(a))
            moved = sum(array.nbytes for array in (*written, *arrays))
            work = len(sweep.tape) * _BYTES_PER_OPERATION + sweep.bytes_made
            if mark is not None:
                verdict = moved <= work - mark
            elif moved > _LEAST_SIZE * _BYTES_PER_OPERATION:
                sweep.entries[self] = entries, work, None
                return False
        sweep.entries[self] = entries + 1, None, verdict
        return verdict is not False


def _mark(sweep: Sweep, calls: list[Any], inputs: list[Any]) -> None:
    """Marks the objects that these calls may have left active numbers in."""
    origins = 0
    for value in inputs:
        origins |= sweep.origins_of(value)
    for made in calls:
        name = getattr(made.function, "__qualname__", "a library's function")
        refusal = Refusal(name, NO_RULE, REGISTER_OR_STOP, trail(), origins or ~0)
        if isinstance(made.result, str | bytes):
            taint(sweep, made.result, refusal)
        for item in (made.result, getattr(made.function, "__self__", None), *made.objects):
            taint_if_hiding(sweep, item, refusal)
