"""Finds the compiled variant that fits a call, or compiles one."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from srcad.backends.python import generate
from srcad.compiler.guards import write_guard
from srcad.compiler.outcomes import GENERAL, MISS, RAISED, RESHAPED, UNSURE, Counts, Enter, Outcome
from srcad.compiler.units import Request, Unit, build_unit
from srcad.ir.nodes import Function
from srcad.optimize.passes import Settings
from srcad.rules.entry import Entry

MAX_VARIANTS = 16
# Past this many, compilations must be earned by calls, or the general form serves.
_FREE_COMPILATIONS = 32
_CALLS_PER_COMPILATION = 20
_MAX_RESHAPES = 3

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


@dataclass(eq=False)
class Variant:
    enter: Enter
    settings: Settings
    careful: Variant | None = None
    # Each NaN that only the careful variant mends gives it a longer turn at going first.
    turn: int = 0
    calls_left: int = 0


class Dispatcher:
    """The variants of one operator on one function's code, under one set of rules."""

    def __init__(
        self, request: Request, backend: str, overrides: dict[Hashable, Entry] | None, optimize: bool
    ) -> None:
        self.request, self.backend, self.overrides = request, backend, overrides
        self.settings = Settings(optimize=optimize, interpreted=backend == "python")
        self.variants: tuple[Variant, ...] = ()
        self._compilations = self._refusals = 0
        self._lock = threading.RLock()

    def call(self, function: Any, args: Arguments, kwargs: Keywords, counts: Counts) -> Any:
        """The result, or GENERAL if the general form has to run. Then nothing has happened."""
        variants, reshapes = self.variants, 0
        for variant in variants:
            if variant.calls_left and variant.careful:
                result = variant.careful.enter(function, args, kwargs)
                variant.calls_left -= result is not MISS and variant.calls_left > 0
                if type(result) is not Outcome:
                    counts.hits += 1
                    return result
            result = variant.enter(function, args, kwargs)
            if type(result) is not Outcome:
                counts.hits += 1
                return result
            if result is RESHAPED:
                reshapes += 1
            elif result is not MISS:
                counts.hits += 1
                return self._recover(variant, result, function, args, kwargs)
        with self._lock:
            is_current = self.variants is variants
            added = self._add(function, args, kwargs, reshapes) if is_current else None
        if not is_current:
            return self.call(function, args, kwargs, counts)
        if added is None:
            return GENERAL
        counts.misses += 1
        result = added.enter(function, args, kwargs)
        is_outcome = type(result) is Outcome
        return self._recover(added, result, function, args, kwargs) if is_outcome else result

    def _add(self, function: Any, args: Arguments, kwargs: Keywords, reshapes: int) -> Variant | None:
        earned = _FREE_COMPILATIONS + self._refusals // _CALLS_PER_COMPILATION
        if self._compilations >= earned:
            self._refusals += 1
            return None
        self._compilations += 1
        settings = dataclasses.replace(self.settings, speculates=reshapes < _MAX_RESHAPES)
        variant = self._compile(function, args, kwargs, settings)
        self.variants = (variant, *self.variants[: MAX_VARIANTS - 1])
        return variant

    def _compile(self, function: Any, args: Arguments, kwargs: Keywords, settings: Settings) -> Variant:
        unit = self.unit(function, args, kwargs, settings)
        run = unit.function and load(unit.function, self.backend)
        return Variant(write_guard(unit).bind(run), settings)

    def unit(
        self, function: Any, args: Arguments, kwargs: Keywords, settings: Settings | None = None
    ) -> Unit:
        chosen = settings or self.settings
        return build_unit(self.request, function, args, kwargs, self.overrides, chosen)

    def _recover(
        self, variant: Variant, outcome: Outcome, function: Any, args: Arguments, kwargs: Keywords
    ) -> Any:
        # Python's numbers raise where NumPy's, and machine code, give NaN.
        may_mend = outcome is UNSURE or (outcome is RAISED and variant.settings.interpreted)
        if not may_mend or variant.settings.careful:
            return GENERAL
        if variant.careful is None:
            settings = dataclasses.replace(variant.settings, careful=True)
            variant.careful = self._compile(function, args, kwargs, settings)
        result = variant.careful.enter(function, args, kwargs)
        if type(result) is Outcome:
            return GENERAL
        variant.calls_left, variant.turn = variant.turn, 4 * variant.turn + 4
        return result


def load(function: Function, backend: str) -> Callable[..., Any]:
    if backend == "python":
        return generate(function).load()
    from srcad.backends.native import compile_function

    return compile_function(function, functools.cache(lambda: generate(function).load()))
