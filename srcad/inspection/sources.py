"""The text of a gradient function, at each stage of the compiler."""

from __future__ import annotations

import inspect
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, locate
from srcad.api.products import jvp, vjp
from srcad.compiler.ir.printer import format_function
from srcad.context import Account
from srcad.dispatch import jobs
from srcad.dispatch.pools import dispatcher_for
from srcad.dispatch.units import Unit
from srcad.errors import SrcadError
from srcad.inspection import pieces
from srcad.inspection.general import Listing, general_text
from srcad.inspection.guessing.arguments import described, guesses
from srcad.inspection.interface import presented
from srcad.inspection.subject import Subject, as_native
from srcad.kinds import is_inexact
from srcad.recursion import deep_recursion
from srcad.rules import user

_MOST_GUESSES = 40
_MOST_PIECE_GUESSES = 4
_GUESSING_SECONDS = 4.0

_FORWARD_OVER_REVERSE = "records both sweeps, rules included, on a second tape, and reads it"
# The listing shows one backward sweep. These say how each operator builds on that.
_PASSES = {
    "jacobian": "reads the tape for each row from its end, or for each column from its start.",
    "hessian": f"{_FORWARD_OVER_REVERSE} for each column.",
    "hvp": f"{_FORWARD_OVER_REVERSE} from its start, along the vector.",
    "calc_gradient": "starts the backward sweep at its targets, and reads it at its inputs.",
    "vmap": "calls the function for each item.",
}


def source(df: Callable[..., Any], /, *args: Any, optimized: bool = False, **kwargs: Any) -> str:
    """The derivative that `df` computes for such arguments, as Python.

    Without arguments it is that of the last call, or before any call for a guess, which a comment
    states. Loops are as the user wrote them; `optimized=True` gives the faster twin that a call
    tries first. `df` may also be `jvp` or `vjp`, followed by their arguments. Nothing of the
    differentiated function runs.
    """
    if df is jvp or df is vjp:
        with deep_recursion():
            return (_of_jvp if df is jvp else _of_vjp)(optimized, *args, **kwargs)
    return text_at("python", Subject.of("source", df, args, kwargs), optimized)


def text_at(stage: str, subject: Subject, optimized: bool = False) -> str:
    """The stages below Python are always those of the code that runs."""
    derivative = subject.derivative
    with deep_recursion():
        if stage == "python" and (text := _with_floats(subject, optimized)):
            return text
        account = None if subject.has_examples else _ran_in_pieces(derivative)
        if account is not None and stage == "python":
            return _of_account(subject, account, optimized)
        subject, unit, notes = compiled_for(subject, lambda each: _unit(each, stage, optimized))
        if stage == "python" and _writes_shared_memory(unit):
            unit = Unit(unit.inputs, reason="it writes to an array that shares memory with another")
        if unit.function is None and stage == "python":
            return _before_a_call(subject, unit.reason, notes, optimized)
        if unit.function is None:
            raise SrcadError(f"{derivative.__name__} has no {stage} code here: {unit.reason}")
        if stage == "llvm":
            native, args = as_native(unit)
            return native.llvm_text(*args)
        if stage == "ir":
            return format_function(unit.function)
        return _whole(derivative, unit, notes, optimized)


def _whole(derivative: Derivative[...], unit: Unit, notes: list[str], optimized: bool) -> str:
    notes = [*notes, *_caveats(derivative, unit, optimized)]
    is_sparse = bool(derivative.options.get("sparse"))
    return presented(unit, derivative.__signature__, notes, optimized, is_sparse)


def _with_floats(subject: Subject, optimized: bool) -> str | None:
    """The tape takes a call with integers for floats, but that is no reason to show the tape."""
    known = subject if subject.has_examples else subject.as_last_called()
    floats = known and known.derivative.operator != "vmap" and known.with_floats()
    if not floats or (unit := _unit(floats, "python", optimized)).function is None:
        return None
    note = "It is for floats, which the integers that it is differentiated by stand for."
    return _whole(subject.derivative, unit, [note], optimized)


def compiled_for(
    subject: Subject, build: Callable[[Subject], Unit]
) -> tuple[Subject, Unit, list[str]]:
    """For the given arguments, those of the last call, or a guess, which the notes then state."""
    known = subject if subject.has_examples else subject.as_last_called()
    if known is not None:
        return known, build(known), []
    attempts = []
    for guess in _guessed(subject, _MOST_GUESSES):
        attempts.append((guess, build(guess)))
        if attempts[-1][1].function is not None:
            break
    guess, unit = attempts[-1 if attempts[-1][1].function is not None else 0]
    return guess, unit, [_guess_note(guess)]


def _guessed(subject: Subject, most: int) -> Iterator[Subject]:
    deadline = time.process_time() + _GUESSING_SECONDS
    for args, kwargs in itertools.islice(guesses(subject.derivative, subject.args), most):
        yield replace(subject, args=args, kwargs=kwargs, has_examples=True)
        if time.process_time() > deadline:
            return


def _guess_note(guess: Subject) -> str:
    given = guess.derivative.__signature__.bind_partial(*guess.args, **guess.kwargs).arguments
    listed = ", ".join(f"{name}: {described(value)}" for name, value in given.items())
    return f"The arguments are a guess, since none were given: {listed}."


def _unit(subject: Subject, stage: str, optimized: bool) -> Unit:
    if stage != "python":
        return subject.unit(**({"interpreted": False} if stage == "llvm" else {}))
    unit = subject.shown(optimized, subject.has_needed_care)
    if unit.function is not None and not (optimized or unit.is_careful) and _has_nan_or_inf(unit):
        return subject.shown(optimized, True)
    return unit


def _writes_shared_memory(unit: Unit) -> bool:
    reads = unit.inputs.read_of
    return any(
        np.may_share_memory(reads[written].value, read.value)
        for written in unit.written
        for value, read in reads.items()
        if value is not written and type(read.value) is np.ndarray
    )


def _has_nan_or_inf(unit: Unit) -> bool:
    given = (read.value for value, read in unit.inputs.read_of.items() if is_inexact(value.kind))
    return not all(np.isfinite(value).all() for value in given)


def _caveats(derivative: Derivative[...], unit: Unit, optimized: bool) -> Iterator[str]:
    if optimized and not unit.is_careful:
        yield (
            "A call tries this first. At a NaN or a floating-point error it starts again, with "
            "products in which a zero cancels anything, and with the loops as they were written."
        )
    if unit.gaps:
        yield "A call that comes to `leave` starts again, and runs in pieces."
    if unit.ignores_handlers:
        yield "`except` clauses are left out: a call that raises starts again, and runs in pieces."
    if getattr(derivative, "check_finite", False):
        yield "With check_finite, the call takes these steps on the tape, and checks each."


def _ran_in_pieces(derivative: Derivative[...]) -> Account | None:
    is_whole = derivative.compiled is not None and derivative.compiled.counts.last is not None
    return (
        None if is_whole or getattr(derivative, "check_finite", False) else derivative.caller.last
    )


def _of_account(subject: Subject, account: Account, optimized: bool) -> str:
    adjoints = pieces.of_last_call(account.compiled, optimized)
    reason = account.reasons.get(account.function)
    if not adjoints and (last := subject.as_last_called()) is not None:
        return _before_a_call(last, reason or _follows(subject.derivative), [], optimized)
    since = f", since {reason}" if reason else ""
    heading = f"The last call of {subject.derivative.__name__} ran in pieces{since}."
    listing = Listing(subject.derivative.function, subject.overrides)
    return general_text(listing, " ".join([heading, *_passes(subject.derivative)]), adjoints)


def _follows(derivative: Derivative[...]) -> str:
    return f"{derivative.operator} follows each operation as it runs"


def _before_a_call(subject: Subject, reason: str, notes: list[str], optimized: bool) -> str:
    """Which pieces there are shows only as the tape runs, so each function is tried as one."""
    derivative = subject.derivative
    listing = Listing(derivative.function, subject.overrides)
    adjoints = []
    for each in _guessed(replace(subject, args=()), _MOST_PIECE_GUESSES) if notes else [subject]:
        if adjoint := _as_one_piece(each, optimized):
            adjoints, notes = [adjoint], [_guess_note(each)] if notes else []
            break
    else:
        adjoints = _of_callees(listing, subject.overrides, optimized)
        notes = [*notes, "The callees' arguments are guessed."] if adjoints else notes
    heading = [f"{derivative.__name__} runs in pieces, since {reason}.", *_passes(derivative)]
    return general_text(listing, " ".join([*heading, *notes]), adjoints)


def _as_one_piece(subject: Subject, optimized: bool) -> pieces.Adjoint | None:
    function: Any = subject.derivative
    args, kwargs, innermost = list(subject.args), dict(subject.kwargs), subject.derivative
    while isinstance(function, Derivative):
        if function.operator == "vmap":
            return None
        if function.operator == "hvp":
            del args[1:2]
        innermost, function = function, function.function
    slots = locate(innermost.parameters, innermost.wrt, args, kwargs)
    varied = [args[slot.key] if isinstance(slot.key, int) else kwargs[slot.key] for slot in slots]
    given = varied or [args, kwargs]
    return pieces.of_function(function, tuple(args), kwargs, given, subject.overrides, optimized)


def _of_callees(
    listing: Listing, overrides: user.Overrides, optimized: bool
) -> list[pieces.Adjoint]:
    found: list[pieces.Adjoint] = []
    deadline = time.process_time() + _GUESSING_SECONDS
    for callee in list(listing.operations)[1:]:
        lines = {(callee.__code__.co_filename, line) for *_, line in callee.__code__.co_lines()}
        if time.process_time() > deadline or any(each.lines & lines for each in found):
            continue
        for args, kwargs in itertools.islice(
            guesses(callee, takes_array=True), _MOST_PIECE_GUESSES
        ):
            if adjoint := pieces.of_function(callee, args, kwargs, args, overrides, optimized):
                found.append(adjoint)
                break
    return found


def _passes(derivative: Derivative[...]) -> Iterator[str]:
    """What sets each operator apart from a plain gradient, from the innermost out."""
    inner = derivative.function
    if isinstance(inner, Derivative):
        yield from _passes(inner)
        yield (
            f"{derivative.__name__} records all that {inner.__name__} does on a tape of its own, "
            "rules included, and differentiates that."
        )
    if derivative.operator in _PASSES:
        yield f"{derivative.__name__} {_PASSES[derivative.operator]}"


def _of_jvp(optimized: bool, *args: Any, **kwargs: Any) -> str:
    given = _bound(jvp, args, kwargs)
    f, primals, tangents = given["f"], given["primals"], given["tangents"]
    are_sequences = isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)
    if not are_sequences or len(primals) != len(tangents):
        raise ArgumentError("jvp takes a tuple of primals and a tuple of as many tangents")
    overrides = user.as_overrides(given["overrides"])
    pool = dispatcher_for(f, jobs.Tangent(bool(given["has_aux"])), "python", overrides, "jvp").pool
    settings = pool.request.settings.to_show(optimized, False)
    unit = pool.unit(f, (*primals, *tangents), {}, settings)
    if unit.function is None:
        return _of_product(f, tuple(primals), overrides, f"jvp runs in pieces: {unit.reason}.")
    return presented(unit, inspect.Signature(), [], optimized)


def _of_vjp(optimized: bool, *args: Any, **kwargs: Any) -> str:
    given = _bound(vjp, args, kwargs)
    overrides = user.as_overrides(given["overrides"])
    heading = "vjp records the call on a tape, which its pullback reads from the end."
    return _of_product(given["f"], given["args"], overrides, heading, optimized)


def _of_product(
    f: Any, args: tuple[Any, ...], overrides: user.Overrides, heading: str, optimized: bool = False
) -> str:
    overrides = (user.overrides.get() or {}) | overrides
    listing = Listing(f, overrides)
    adjoint = pieces.of_function(f, args, {}, args, overrides, optimized)
    adjoints = [adjoint] if adjoint else _of_callees(listing, overrides, optimized)
    return general_text(listing, heading, adjoints)


def _bound(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(operator).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"the arguments do not fit {operator.__name__}: {error}") from None
    bound.apply_defaults()
    return bound.arguments
