"""One run of a function under a sweep, and the passes over its tape."""

from __future__ import annotations

import contextlib
import functools
import operator
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from srcad import context
from srcad.errors import SrcadError
from srcad.recursion import MAX_CALL_DEPTH
from srcad.rules import user
from srcad.tape.arguments import Arguments, Leaf
from srcad.tape.integers import IntegerSweep
from srcad.tape.levels import PLAIN, Level
from srcad.tape.operations.opaque import refusal_for
from srcad.tape.refusals import Refusal
from srcad.tape.rewriting import is_general
from srcad.tape.steps.basic import Step
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.activity import ALIASED
from srcad.tape.values.buffers import Ref
from srcad.tape.values.classes import python_method
from srcad.tape.values.meter import blame_tape
from srcad.tape.values.reach import reachable

# While it is set, every step notes its place, and this is called to take each step backward.
observer: ContextVar[Callable[[Step, Shadows], None] | None] = ContextVar(
    "srcad_observer", default=None
)


class TooDeep(SrcadError, RecursionError):
    @staticmethod
    def after(error: RecursionError) -> RecursionError:
        if isinstance(error, TooDeep):
            return error
        frames = [
            pair for pair in traceback.walk_tb(error.__traceback__) if is_general(pair[0].f_code)
        ]
        place = f"{frames[-1][0].f_code.co_filename}:{frames[-1][1]}: " if frames else ""
        return TooDeep(
            f"{place}calls nest too deeply; srcad follows them to a depth of {MAX_CALL_DEPTH:,}. "
            "Check that the recursion ends, or write it as a loop."
        )


class Recording:
    """Adopt the arguments, `run` the function, and then `pull` or `push` any number of times."""

    def __init__(self, level: Level, integers: bool = False) -> None:
        self.sweep = (IntegerSweep if integers else Sweep)(level, record_linear)
        if observer.get() is not None:
            self.sweep.keeps_places, self.sweep.is_simple = True, False
            self.sweep.doubts = _is_not_finite
        elif integers:
            self.sweep.doubts = is_zero
        self.arguments = Arguments(self.sweep)
        self.returned: Any = None
        self.result: Any = None  # the part of that which is differentiated
        self.outputs: list[Any] = []  # the leaves of the result
        self.refs: list[Ref | None] = []
        self.origins = ~ALIASED

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.arguments.leaves if leaf.holder is not None]

    def run(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        select: Callable[[Any], Any] | None = None,
        through: Callable[..., Any] | None = None,
    ) -> Any:
        """Calls the function. `select` picks the part of what it returns that is differentiated."""
        sweep = self.sweep
        if isinstance(sweep, IntegerSweep):
            sweep.integers = self.arguments.integers
        sweep.expects_gradient = select is not None
        # Whoever watches the backward sweep is better served by the user's own lines.
        sweep.whole_call = None if sweep.keeps_places else _body_of(function)
        sweep.compiles &= sweep.cuts is None
        try:
            try:
                returned = (through or sweep.link(function))(*args, **kwargs)
            except RecursionError as error:
                raise TooDeep.after(error) from None
            except MemoryError as error:
                raise blame_tape(error, sweep.tape, sweep.bytes_made) from None
            finally:
                self.arguments.finish((function, args, kwargs))
            self.returned = returned
            self.result = returned if select is None else select(returned)
            self.outputs = list(structures.leaves(self.result))
            self.refs = [self._ref(output) for output in self.outputs]
        finally:
            sweep.close()
            if not sweep.is_nested and through is None:
                sweep.account.pending.clear()
        sweep.saved.finish()
        if any(leaf.twins for leaf in self.arguments.leaves):
            self.origins |= ALIASED
        for refusal in sweep.failures:
            if refusal.origins & self.origins:
                raise self.error(refusal)
        context.warn_if_slow(len(sweep.tape))
        return returned

    def _ref(self, output: Any) -> Ref | None:
        if structures.is_plain(output):
            return self.sweep.ref(output)
        active = [item for item in reachable((output,)) if self.sweep.origins_of(item)]
        if active and not isinstance(output, str):
            cause = f"it holds a {type(output).__name__}, which cannot have a derivative"
            way_out = "Return numbers and arrays, in tuples, lists, dicts or dataclasses."
            self.sweep.failures.append(
                refusal_for(self.sweep, active, "the result", cause, way_out)
            )
        return None

    def error(self, refusal: Refusal) -> SrcadError:
        return refusal.error(self.arguments.names)

    @property
    def prefers_reverse(self) -> bool:
        return any(step.prefers_reverse for step in self.sweep.tape)

    def keep(self) -> None:
        """Copies the arrays that the tape refers to, before the caller can change it."""
        self.sweep.saved.copy_all()

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """The setting in which a tape is read."""
        # Overrides are for the user's operations, not for those of the built-in rules.
        token = user.overrides.set(None)
        try:
            with np.errstate(all="ignore"):
                yield
        except Refused as refused:
            raise self.error(refused.refusal) from None
        finally:
            user.overrides.reset(token)

    def pull(
        self, level: Level, cotangents: Sequence[Any], directions: int | None = None
    ) -> list[Any]:
        """From a cotangent for each of `outputs` to a gradient for each of `inputs`; None is zero.

        With `directions`, all of them have a last axis of that length.
        """
        shadows = Shadows(level, directions, self.origins)
        with self.passing():
            for ref, g in zip(self.refs, cotangents, strict=True):
                if ref is not None and g is not None:
                    shadows.contribute(ref, g)
            observe = observer.get()
            for step in reversed(self.sweep.tape):
                if observe is None:
                    step.backward(shadows)
                else:
                    observe(step, shadows)
            gradients = [gathered(shadows, leaf) for leaf in self.inputs]
        for leaf, gradient in zip(self.inputs, gradients, strict=True):
            if leaf.is_integer and gradient is not None and leaf.holder is not None:
                self._check_integer(leaf.holder.origins)
        return gradients

    def push(
        self, level: Level, tangents: Sequence[Any], directions: int | None = None
    ) -> list[Any]:
        """From a tangent for each of `inputs` to one for each of `outputs`."""
        for is_thorough in (False, True):
            shadows = Shadows(level, directions, self.origins)
            shadows.is_thorough = is_thorough
            found = self._pushed(shadows, tangents)
            if not (
                shadows.has_put_off and any(t is not None and np.isnan(t).any() for t in found)
            ):
                break
        if shadows.refusals:
            self._check_known(found, shadows)
        if isinstance(self.sweep, IntegerSweep) and self.sweep.integer_uses:
            self._pull_ones()
        elif self.sweep.has_met_kink:
            with contextlib.suppress(SrcadError):
                self._pull_ones()
        return found

    def _pushed(self, shadows: Shadows, tangents: Sequence[Any]) -> list[Any]:
        with self.passing():
            for leaf, tangent in zip(self.inputs, tangents, strict=True):
                if tangent is not None and leaf.holder is not None and not leaf.is_derived:
                    for ref in (leaf.holder, *leaf.twins):
                        shadows.contribute(ref, tangent)
            for step in self.sweep.tape:
                step.forward(shadows)
            return [ref and shadows.peek(ref) for ref in self.refs]

    def _pull_ones(self) -> None:
        """Only going back shows which steps the result depends on."""
        self.pull(PLAIN, [ref and np.ones(ref.shape)[()] for ref in self.refs])

    def _check_known(self, tangents: list[Any], shadows: Shadows) -> None:
        """An unknown tangent is NaN. If one reached the result, going back finds which."""
        axes = -1 if shadows.tail else ()
        unknown = [None if t is None else np.any(np.isnan(t), axis=axes) * 1.0 for t in tangents]
        if any(np.any(mask) for mask in unknown):
            if len(shadows.refusals) > 1:
                self.pull(PLAIN, unknown)
            raise self.error(shadows.refusals[-1])

    def _check_integer(self, origins: int) -> None:
        assert isinstance(self.sweep, IntegerSweep)
        for used, where in self.sweep.integer_uses.items():
            if used & origins:
                cause = (
                    "it is needed as an integer here, and is differentiated as a float elsewhere"
                )
                way_out = "Pass the two uses as separate arguments."
                raise self.error(Refusal("an integer argument", cause, way_out, where, origins))

    def is_linear(self) -> bool:
        """Whether the function, at these arguments, equals its own derivative."""
        tangents = self.push(PLAIN, [leaf.value for leaf in self.inputs])
        for output, tangent in zip(self.outputs, tangents, strict=True):
            if structures.holds_floats(output):
                tolerance = float(np.finfo(np.result_type(output)).eps) ** 0.5
                scale = np.max(np.abs(output), initial=0, where=np.isfinite(output))
                expected = 0 if tangent is None else tangent
                if not np.allclose(output, expected, tolerance, tolerance * scale, equal_nan=True):
                    return False
        return True


def is_zero(gradient: Any) -> bool:
    """Only the tape can tell such a gradient from one that no path leads to."""
    return not np.any(gradient)


def _is_not_finite(gradient: Any) -> bool:
    return not np.all(np.isfinite(gradient))


def _body_of(function: Any) -> Any:
    """The Python function whose result a call of this one returns as it is, if there is one."""
    while isinstance(function, functools.partial | MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    return function if type(function) is FunctionType else python_method(type(function), "__call__")


def gathered(shadows: Shadows, leaf: Leaf) -> Any:
    total = None
    for ref in () if leaf.is_derived else (leaf.holder, *leaf.twins):
        if ref is not None and (part := shadows.peek(ref)) is not None:
            total = part if total is None else shadows.level.call(operator.add, total, part)
    return total


def record_linear(
    level: Level, rule: Callable[[Level, list[Any]], list[Any]], probe: list[Any]
) -> Recording:
    """Records a user's rule as a function of its shadows, so that it can be transposed."""
    recording = Recording(level)
    adopted = recording.arguments.adopt("shadows", probe, integers=False)
    recording.run(None, (adopted,), {}, through=lambda given: rule(recording.sweep, given))
    return recording
