"""Finds the compiled variant that fits a call, or has one compiled."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from srcad import diskcache
from srcad.compiler.optimize.settings import Settings
from srcad.datatypes import dataclass
from srcad.dispatch import memory
from srcad.dispatch.examples import Example
from srcad.dispatch.jobs import Derived
from srcad.dispatch.outcomes import (
    GENERAL,
    MISS,
    RESHAPED,
    RESIZED,
    UNSURE,
    Counts,
    Declined,
    Enter,
    Outcome,
    general,
    latest,
)
from srcad.dispatch.requests import Request
from srcad.dispatch.storage import StoredPrograms
from srcad.recursion import compiling, deep_recursion

if TYPE_CHECKING:
    from srcad.dispatch.programs import Program
    from srcad.dispatch.units import Unit

MAX_VARIANTS = 16
# Past this many, compilations must be earned by calls, or the general form serves.
_FREE_COMPILATIONS = 32
_CALLS_PER_COMPILATION = 20
_MAX_RESHAPES = 3
_MOST_SKIPPED_CALLS = 255
_MISFITS = (MISS, RESHAPED, RESIZED)

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


@dataclass(eq=False)
class Variant:
    program: Program
    enter: Enter
    settings: Settings
    code: Any  # what the guard runs
    # What it was compiled for, from which its text can be made again.
    request: Request
    example: Example
    is_from_disk: bool = False
    careful: Variant | None = None
    # After the careful variant mends a NaN, it is tried first for `calls_left` calls. Each time
    # that happens, `turn`, the next such number, grows.
    turn: int = 0
    calls_left: int = 0


class Pool:
    """The variants compiled for one request on one function's code, by whichever caller."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.variants: tuple[Variant, ...] = ()
        self._compilations = self._refusals = 0

    def unit(
        self, function: Any, args: Arguments, kwargs: Keywords, settings: Settings | None = None
    ) -> Unit:
        with deep_recursion():
            from srcad.dispatch.units import build_unit

            chosen = settings or self.request.settings
            return build_unit(self.request, function, args, kwargs, chosen)

    def compile(
        self, function: Any, args: Arguments, kwargs: Keywords, settings: Settings
    ) -> Variant:
        return memory.compiled(self._compile, (function, args, kwargs), settings)

    def _compile(
        self, function: Any, args: Arguments, kwargs: Keywords, settings: Settings
    ) -> Variant:
        store, about = None, (self.request, Example.of(args, kwargs))
        if diskcache.is_enabled() and not isinstance(self.request.job, Derived):
            store = StoredPrograms(self.request, settings, function, args, kwargs)
            if stored := store.take():
                code = stored.code.load() if stored.code else None
                enter = stored.guard.bind(code)
                return Variant(stored, enter, settings, code, *about, is_from_disk=True)
        unit = self.unit(function, args, kwargs, settings)
        from srcad.dispatch.loading import load

        program, enter, code = load(unit, self.request.backend)
        if store:
            store.put(unit.inputs, program)
        return Variant(program, enter, settings, code, *about)

    def extend(
        self, seen: tuple[Variant, ...], call: tuple[Any, Arguments, Keywords], reshapes: int
    ) -> Variant | Outcome:
        """A new variant for the call; MISS if another thread has added one meanwhile."""
        with compiling:
            if self.variants is not seen:
                return MISS
            if self._compilations >= _FREE_COMPILATIONS + self._refusals // _CALLS_PER_COMPILATION:
                self._refusals += 1
                return general(Declined("what it reads keeps changing in kind"))
            self._compilations += 1
            speculates = reshapes < _MAX_RESHAPES
            variant = self.compile(
                *call, dataclasses.replace(self.request.settings, speculates=speculates)
            )
            self.variants = (variant, *self.variants[: MAX_VARIANTS - 1])
            return variant


class Dispatcher:
    """One gradient function's view of a pool: the variants that it has used, and its tally."""

    def __init__(self, pool: Pool, counts: Counts) -> None:
        self.pool, self.counts = pool, counts
        self.variants: tuple[Variant, ...] = ()
        # Code that keeps coming to a path which it cannot run is passed over for some calls.
        self._left_at, self._streak, self._calls_to_skip = -1, 0, 0
        self._declined = latest.declined

    def call(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The result, or GENERAL if the general form has to run. Then nothing has happened."""
        if self._calls_to_skip:
            self._calls_to_skip -= 1
            self._left_at = self.counts.hits = self.counts.hits + 1
            return general(self._declined)
        misfits: tuple[Outcome, ...] = ()
        for variant in self.variants:
            if variant.calls_left and variant.careful:
                result = variant.careful.enter(function, args, kwargs)
                variant.calls_left -= result is not MISS and variant.calls_left > 0
                if type(result) is not Outcome:
                    self.counts.hits += 1
                    self.counts.last = variant.careful
                    return result
            result = variant.enter(function, args, kwargs)
            if type(result) is not Outcome:
                self.counts.hits += 1
                self.counts.last = variant
                return result
            if result not in _MISFITS:
                self.counts.hits += 1
                return self._recover(variant, result, function, args, kwargs)
            misfits += (result,)
        return self._first_call(function, args, kwargs, list(misfits))

    def _first_call(
        self, function: Any, args: Arguments, kwargs: Keywords, misfits: list[Outcome]
    ) -> Any:
        tried: set[Variant] = set(self.variants)
        # As in machine code, a new length is no miss, whatever is compiled for it.
        is_known = RESIZED in misfits
        while True:
            seen = self.pool.variants
            for variant in seen:
                if variant not in tried:
                    tried.add(variant)
                    result = variant.enter(function, args, kwargs)
                    if type(result) is not Outcome or result not in _MISFITS:
                        # The tally is what it would be if this function had a process to itself.
                        self._adopt(variant, diskcache.is_enabled(), is_known)
                        return self._recover(variant, result, function, args, kwargs)
                    misfits.append(result)
            added = self.pool.extend(seen, (function, args, kwargs), misfits.count(RESHAPED))
            if isinstance(added, Variant):
                self._adopt(added, added.is_from_disk, is_known)
                result = added.enter(function, args, kwargs)
                return self._recover(added, result, function, args, kwargs)
            if added is GENERAL:
                return GENERAL

    def _adopt(self, variant: Variant, was_stored: bool, is_known: bool) -> None:
        self.variants = (variant, *self.variants[: MAX_VARIANTS - 1])
        if is_known:
            self.counts.hits += 1
        elif was_stored:
            self.counts.disk_hits += 1
        else:
            self.counts.misses += 1

    def _note_leave(self) -> None:
        if isinstance(self.pool.request.job, Derived):
            return
        hits = self.counts.hits
        self._streak = self._streak + 1 if hits <= self._left_at + 1 else 0
        self._left_at, self._declined = hits, latest.declined
        self._calls_to_skip = min(4**self._streak - 1, _MOST_SKIPPED_CALLS)

    def _recover(
        self, variant: Variant, outcome: Any, function: Any, args: Arguments, kwargs: Keywords
    ) -> Any:
        self.counts.last, call = variant, (function, args, kwargs)
        outcome = memory.replanned(self.pool.compile, variant, outcome, call)
        if type(outcome) is not Outcome:
            return outcome
        if outcome is GENERAL and latest.declined.has_run:
            self._note_leave()
        if outcome is not UNSURE or variant.settings.careful:
            return GENERAL
        if variant.careful is None:
            settings = dataclasses.replace(variant.settings, careful=True)
            variant.careful = self.pool.compile(function, args, kwargs, settings)
        result = variant.careful.enter(function, args, kwargs)
        result = memory.replanned(self.pool.compile, variant.careful, result, call)
        if type(result) is Outcome:
            return GENERAL
        variant.calls_left, variant.turn = variant.turn, 4 * variant.turn + 4
        self.counts.last = variant.careful
        return result
