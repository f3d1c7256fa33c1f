"""Runs the loops of a function that is on the tape.

A loop is first tried whole. Failing that, compiled stretches of passes take turns with the passes
that only the tape can run. If those are most of them, the tape runs each pass, and the statements
between the ones that it is needed for are pieces.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from srcad.compiler import sites
from srcad.compiler.sites import Where
from srcad.compiler.specialize.abstract import Extent
from srcad.compiler.specialize.outlines import Outline
from srcad.dispatch.outcomes import Declined
from srcad.libraries import is_installed
from srcad.tape.pieces import iterables, pacing
from srcad.tape.pieces.entering import Candidate, Done
from srcad.tape.pieces.journal import Journal
from srcad.tape.rewriting.regions import Region, regions
from srcad.tape.values.reach import BOOKKEEPING_TYPES

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_ENDLESS = 1 << 40
# Machine code makes room for the saved values of every pass that it may come to.
_LONGEST_STRETCH = 1 << 16
# Stretches are paused after this many have been this short on average.
_FREE_EXITS, _LEAST_STRETCH, _SHORTEST_PAUSE = 4, 8, 4
_MOST_IDLE_PROFILES = 3
# A library's loop, and the statements of any loop, are compiled after this many passes on the tape.
_HOT_PASSES = 64
_MOST_STOPS = 3
_END = object()


class Plans:
    """What has been learnt about one loop or comprehension."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.is_users = not is_installed(region.module)
        self.passes = self.idle_profiles = self.exits = 0
        # Stretches are not tried again before this many passes. Each pause is longer than the last.
        self.paused_until, self.pause = 0, _SHORTEST_PAUSE
        # By their positions in the body: the statements left to the tape, and how often each stops.
        self.taped: set[int] = set()
        self.stops: collections.Counter[int] = collections.Counter()
        self._spans: dict[tuple[int, int], Candidate] = {}

    def _candidate(
        self, extent: Extent, nodes: Any, live: frozenset[str], first: int = 0
    ) -> Candidate:
        region, line = self.region, nodes[0].lineno
        outline = Outline(extent, region.source, tuple(nodes), live, first)
        return Candidate(outline, f"{region.name}_line_{line}", region.source.filename, line)

    @functools.cached_property
    def whole(self) -> Candidate:
        extent = Extent.STATEMENTS if self.region.is_loop else Extent.EXPRESSION
        return self._candidate(extent, [self.region.node], self.region.live_after)

    @functools.cached_property
    def stretch(self) -> Candidate:
        candidate = self._candidate(Extent.PASSES, [self.region.node], self.region.live_at(0))
        candidate.allows_gaps = True
        return candidate

    def span(self, start: int, stop: int) -> Candidate:
        if (start, stop) not in self._spans:
            nodes, live = self.region.node.body[start:stop], self.region.live_at(stop)
            self._spans[start, stop] = self._candidate(Extent.STATEMENTS, nodes, live, start)
        return self._spans[start, stop]

    def note_stretch(self, passes: int) -> None:
        """Compiled passes make up for exits."""
        self.exits = max(self.exits - passes // _LEAST_STRETCH, 0)
        if not self.exits:
            self.pause = _SHORTEST_PAUSE

    @property
    def is_hot(self) -> bool:
        return self.is_users or self.passes >= _HOT_PASSES


def plans_for(region: Region) -> Plans:
    if region.plans is None:
        region.plans = Plans(region)
    plans: Plans = region.plans
    return plans


def whole(sweep: Sweep, number: int, scope: Any) -> tuple[Any] | None:
    """The value of the loop or comprehension, if it has run as one piece."""
    if not sweep.compiles:
        return None
    region = regions[number]
    plans = plans_for(region)
    if not region.is_loop:
        plans.passes += _HOT_PASSES // 8
    if not (region.can_compile and plans.is_hot):
        return None
    outcome = _attempt(sweep, plans.whole, scope, region)
    return (outcome.value,) if isinstance(outcome, Done) else None


def start(sweep: Sweep, number: int, scope: Any) -> Loop | None:
    """None if the loop has run."""
    return None if whole(sweep, number, scope) else Loop(sweep, regions[number], scope)


def _attempt(sweep: Sweep, candidate: Candidate, scope: Any, region: Region) -> Done | Declined:
    before = _watched_values(scope, region)
    outcome = candidate.attempt(sweep, scope)
    _show_watched(sweep, scope, region, before)
    return outcome


def _watched_values(scope: Any, region: Region) -> dict[str, Any]:
    if not region.watched:
        return {}
    cells = zip(scope.__code__.co_freevars, scope.__closure__ or (), strict=True)
    found = ((name, cell) for name, cell in cells if name in region.watched)
    return {name: cell.cell_contents for name, cell in found if cell != type(cell)()}


def _show_watched(sweep: Sweep, scope: Any, region: Region, before: dict[str, Any]) -> None:
    for name, value in _watched_values(scope, region).items():
        if before.get(name, _END) is not value:
            sweep.assigned(name, value)


class Loop:
    """One run of a loop. `scope` is a function that closes over its variables."""

    def __init__(self, sweep: Sweep, region: Region, scope: Any) -> None:
        self.sweep, self.region, self.scope = sweep, region, scope
        self.plans = plans_for(region)
        self.compiles = sweep.compiles and region.can_compile
        self.by_statement = False
        self._position = 0
        self._limit = _LONGEST_STRETCH
        self._pace = pacing.Pace() if sweep.saved.meter else None
        self._news: int | None = None
        self._compiled_to = self._taped_to = 0

    # The general form's vocabulary

    def wrapping(self, function: Any, span: tuple[int, ...]) -> Callable[..., Any]:
        """For `enumerate` in `for i, x in enumerate(xs)`."""
        sweep = self.sweep
        if any(function is each for each in iterables.WRAPPERS) and not sweep.watcher.is_on:
            return lambda *args, **kwargs: iterables.Wrapped(function, args, kwargs)
        where = Where(self.region.source.filename, span, "call")
        call = functools.partial(sweep.watcher.carry_out, where, function, sweep.link(function))
        return lambda *args, **kwargs: call(*(iterables.made(sweep, a) for a in args), **kwargs)

    def passes(self, iterable: Any, pattern: Any = None) -> Any:
        """The items for the passes that are left to the tape."""
        sweep = self.sweep
        items = iterables.described(sweep, iterable) if self.compiles else None
        if items is not None and not sweep.account.pending:
            found = self._by_position(items)
        elif self.compiles or sweep.account.pending:
            found = self._one_by_one(iterable)
        else:
            return sweep.iterate(iterables.made(sweep, iterable), pattern)
        return found if pattern is None else (sweep.unpack(item, pattern) for item in found)

    def ahead(self) -> bool:
        """Before the test of a `while` loop."""
        if self.compiles:
            self._advance(None, _ENDLESS)
        return True

    def is_due(self, position: int) -> bool:
        """Whether the tape has to run this statement of the body."""
        if not self.by_statement:
            return True
        if position == 0:
            self._compiled_to = self._taped_to = 0
        if position < self._compiled_to:
            return False
        plans = self.plans
        if position < self._taped_to or plans.passes < _HOT_PASSES or self.sweep.watcher.is_on:
            return True
        while position not in plans.taped:
            stop = min((k for k in plans.taped if k > position), default=len(self.region.node.body))
            candidate = plans.span(position, stop)
            outcome = _attempt(self.sweep, candidate, self.scope, self.region)
            if isinstance(outcome, Done):
                self._compiled_to = stop
                return False
            culprit = outcome.progress
            if culprit is not None and position <= culprit < stop:
                plans.stops[culprit] += 1 if outcome.has_run else _MOST_STOPS
                candidate.failures = 0
                if plans.stops[culprit] >= _MOST_STOPS:
                    plans.taped.add(culprit)
                    if not outcome.has_run:
                        continue
            self._taped_to = stop
            break
        return True

    def _by_position(self, items: iterables.Description) -> Iterator[Any]:
        is_count = items[0] == "range" and items[2] == 1
        first = self._position = items[1] if is_count else 0
        given = None if is_count else iterables.for_piece(items)
        try:
            while self._position < first + iterables.length(items):
                with self._before_last_pass() as keeps_last:
                    position = self._advance(given, first + iterables.length(items) - keeps_last)
                if position < first + iterables.length(items):
                    yield iterables.item_at(self.sweep, items, position - first)
                else:
                    self._position = position
        finally:
            self._stop_profile()

    def _before_last_pass(self) -> contextlib.AbstractContextManager[bool]:
        """Gives whether `calc_gradient` needs the last pass on the tape."""
        variables, region = self.sweep.variables, self.region
        if variables is None:
            return contextlib.nullcontext(False)
        return variables.before_last_pass(region.node, region.tree)

    def _one_by_one(self, described: Any) -> Iterator[Any]:
        sweep, where = self.sweep, self.region.where("next")
        iterable = iterables.made(sweep, described)
        if made := sweep.watcher.take(where._replace(operation="iter"), iter, (iterable,)):
            iterable = sweep.watcher.answer(made, (iterable,), {})
        if any(made.site.where == where for made in sweep.account.pending):
            # The piece has found that no derivative passes through this iterator.
            return self._fetched(iterable, where)
        return self._fetched(iter(sweep.iterate(iterable)), where)

    def _fetched(self, iterator: Any, where: Where) -> Iterator[Any]:
        sweep = self.sweep
        try:
            while True:
                if self.compiles:
                    self._advance(("next", iterator), _ENDLESS)
                    if self._position > _ENDLESS:
                        return
                if made := sweep.watcher.take(where, next, (iterator,)):
                    has_item, item = sweep.watcher.answer(made, (), {})
                else:
                    item = next(iterator, _END)
                    has_item = item is not _END
                if not has_item:
                    return
                if self._news is not None:
                    sweep.watcher.news += sites.note(where, item)
                yield item
                del item
        finally:
            self._stop_profile()

    def _advance(self, items: Any, end: int) -> int:
        """Runs what passes it can as pieces, and returns the position of the tape's next pass."""
        plans, sweep = self.plans, self.sweep
        self._stop_profile()
        self.by_statement = plans.passes < plans.paused_until
        if (
            not self.by_statement
            and plans.is_hot
            and self._position < end
            and not sweep.account.pending
        ):
            before = _watched_values(self.scope, self.region)
            declined = self._stretches(items, end)
            _show_watched(sweep, self.scope, self.region, before)
            if declined is not None:
                self._after(declined)
        plans.passes += 1
        self._position += 1
        return self._position - 1

    def _stretches(self, items: Any, end: int) -> Declined | None:
        journal, is_searching = Journal(), False

        def run(stop: int) -> Declined | None:
            args = items, self._position, stop
            outcome = self.plans.stretch.run(
                self.sweep, self.scope, args, {}, journal, pace=self._pace
            )
            if isinstance(outcome, Declined):
                return outcome
            self.plans.note_stretch(stop - self._position)
            self._position = stop if outcome.value else _ENDLESS
            return None

        while self._position < end:
            count = min(self._limit, end - self._position)
            count = self._pace.limit(count) if self._pace else count
            declined = run(self._position + count)
            if declined is None:
                self._limit = (
                    self._limit if is_searching else min(2 * self._limit, _LONGEST_STRETCH)
                )
                continue
            reached = declined.progress if declined.has_run else self._position
            if reached is None and journal.made:
                reached = journal.made[-1].progress
            if reached is None and count > 1:
                # An exception does not say in which pass it was raised.
                is_searching = self._limit < _LONGEST_STRETCH
                self._limit = count // 2 if is_searching else 1
                continue
            if reached is not None and reached > self._position:
                run(reached)
            self.sweep.watcher.replay(journal.made)
            return declined
        return None

    def _after(self, declined: Declined) -> None:
        plans = self.plans
        if plans.idle_profiles < _MOST_IDLE_PROFILES:
            self._news = self.sweep.watcher.news
            self.sweep.watcher.profile(True)
        plans.exits = min(plans.exits, _FREE_EXITS) + (1 if declined.has_run else _FREE_EXITS // 2)
        if plans.exits > _FREE_EXITS:
            plans.paused_until, plans.pause = plans.passes + plans.pause, 2 * plans.pause

    def _stop_profile(self) -> None:
        if self._news is None:
            return
        watcher, plans = self.sweep.watcher, self.plans
        if watcher.news > self._news and self.sweep.is_open:
            plans.stretch.forget()
            plans.exits = plans.paused_until = 0
        else:
            plans.idle_profiles += 1
        self._news = None
        watcher.profile(False)


BOOKKEEPING_TYPES.add(Loop)
