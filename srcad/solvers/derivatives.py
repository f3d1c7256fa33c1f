"""Derivatives of the user's function for the extra solves, as compiled code where it compiles.

A *field* is a function `f(t, y, theta)` of two real vectors that returns a third.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from srcad import context
from srcad.api import general_products
from srcad.api.derivative import Derivative
from srcad.api.gradients import grad
from srcad.api.products import jvp
from srcad.compiler.ir.nodes import Block, Loop, Value, calls_in
from srcad.compiler.optimize.passes import relax_chains
from srcad.compiler.specialize import Machine, builtins, calls
from srcad.dispatch import jobs
from srcad.dispatch.outcomes import Outcome, latest
from srcad.dispatch.pools import Compiled, dispatcher_for, function_name
from srcad.solvers.closures import Closed, evaluate
from srcad.solvers.inlining import inline_and_rewind, inline_evaluate
from srcad.solvers.rewinding import call_and_rewind
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.pieces.entering import Candidate, Done
from srcad.tape.recording import Recording
from srcad.tape.values.buffers import Array

# After this many calls on the tape in one solve, the user is told why.
_SLOW_CALLS = 500
_CALLS_BEFORE_PIECE = 2

Field = Callable[[Any, Any, Any], Any]


def field_of(closed: Closed) -> Field:
    """For a function of `t` and `y`."""

    def field(t: Any, y: Any, theta: Any) -> Any:
        return evaluate(closed, theta, t, y)

    return field


def with_tangents(field: Field, count: int, size: int) -> Field:
    """Each vector is followed by `count` tangents. `size` is the length of the field's result."""

    def extended(t: Any, y: Any, theta: Any) -> Any:
        return _tangents(field, t, y, theta, _pinned(count), size)

    return extended


def pullback_of(field: Field) -> Callable[..., Any]:
    """`pullback(t, y, theta, g)` gives the gradients of `g @ field` in `y` and `theta`, joined."""

    def weighted(t: Any, y: Any, theta: Any, g: Any) -> Any:
        return np.dot(g, field(t, y, theta))

    def pullback(t: Any, y: Any, theta: Any, g: Any) -> Any:
        return np.concatenate(_gradients(weighted, t, y, theta, g))

    return pullback


class Repeated:
    """`function` as compiled code, for many calls while `closed` stays installed.

    The arguments have to keep their kinds and lengths, since only the first call passes the guard.
    `function` returns an array and a number. A call gives these first and third, or None if the
    code cannot run. After one has, `run(*args, *rest)` does the same, but may raise.
    """

    def __init__(self, function: Callable[..., Any], closed: Closed, backend: str = "") -> None:
        self.function, self.closed = function, closed
        # Without tangents, the code for `jvp` is that of the function alone.
        job, backend = jobs.Tangent(has_aux=True), backend or closed.caller.backend
        self.dispatcher = dispatcher_for(closed.owner, job, backend, {}, "solve")
        self.run: Any = None
        self.rest: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        if self.run is not None:
            with contextlib.suppress(Exception):
                return self.run(*args, *self.rest)
        self.closed.put({})
        given = args + (None,) * len(args)
        result = self.dispatcher.call(self.function, given, {})
        if type(result) is Outcome:
            return None
        variant = self.dispatcher.counts.last
        inputs = result[0] is not None and variant.program.inputs(self.function, given)
        if inputs and [*map(id, inputs[: len(args)])] == [*map(id, args)]:
            self.run, self.rest = variant.code, inputs[len(args) :]
        return result


def compiled(function: Callable[..., Array], closed: Closed, *fixed: Any) -> Callable[..., Any]:
    """`function(*args, *fixed)`, a derivative of a field, in the quickest way that works.

    It is used as `Repeated` is. The first way multiplies plainly, and gives way to a careful one
    if that shows a NaN. The last is the tape.
    """

    def hopeful(*args: Any) -> Any:
        found = _hopefully(closed, function, *args)
        return found, np.dot(found, found)

    def careful(*args: Any) -> Any:
        return function(*args), 0.0

    way, calls_on_tape, cause = Repeated(hopeful, closed), 0, ""
    run: Any = None
    rest: tuple[Any, ...] = ()

    def quickly(*args: Any) -> Any:
        try:
            found, _, total = run(*args, *rest)
        except Exception:
            return slowly(*args)
        return found if total == total else slowly(*args)

    def slowly(*args: Any) -> Any:
        nonlocal way, run, rest, calls_on_tape, cause
        if not calls_on_tape:
            result = way(*args, *fixed)
            if result is not None and result[2] != result[2]:
                way = Repeated(careful, closed)
                result = way(*args, *fixed)
            run, rest = result and way.run, (*fixed, *way.rest)
            if result is not None:
                return result[0]
            cause = latest.declined.reason
        calls_on_tape += 1
        if calls_on_tape == _SLOW_CALLS and closed.caller.compiles:
            closed.slow_because = cause
        return function(*args, *fixed)

    return quickly


def filed(derivative: Derivative[...], owner: Any) -> Derivative[...]:
    """The derivative of one of srcad's wrappers around `owner`, the user's function.

    Its code is filed under `owner`, since all users share the wrapper.
    """
    assert derivative.job is not None
    name, backend = function_name(owner, derivative.suffix), context.caller().backend
    derivative.compiled = Compiled(owner, derivative.job, backend, {}, name)
    return derivative


def as_piece(level: Level, function: Any, owner: Any, *args: Any) -> Any:
    """`level.call(function, *args)` for a wrapper around `owner`, compiled once it is in use."""
    key: Any = getattr(owner, "__code__", None) or type(owner)
    record = _piece_for(function.__code__, key)
    record[0] += 1
    sweep = level.sweeps[0]
    is_due = record[0] > _CALLS_BEFORE_PIECE and sweep.compiles and not sweep.watcher.is_on
    outcome = is_due and record[1].attempt(sweep, function, args)
    return outcome.value if isinstance(outcome, Done) else level.call(function, *args)


@functools.lru_cache(maxsize=512)
def _piece_for(code: CodeType, owner: Any) -> list[Any]:
    """How often it was asked for, and the candidate."""
    return [0, Candidate(None, "solver", code.co_filename, code.co_firstlineno)]


def tangent_at(function: Callable[[Array], Any], owner: Any, x: Array, direction: Array) -> Array:
    dispatcher = dispatcher_for(owner, jobs.Tangent(), context.caller().backend, {}, "jvp")
    result = dispatcher.call(function, (x, direction), {})
    if type(result) is Outcome:
        result = general_products.general_jvp(PLAIN, function, (x,), (direction,))
    return np.asarray(result[1])


def gradient_of(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    of_function = grad(function)

    def gradient(x: Any) -> Any:
        return of_function(x)

    return gradient


def _pinned(count: int) -> int:
    """Compiled code takes it for a constant, and so can run the directions side by side."""
    return count


def _tangents(*args: Any) -> Any:
    return _recorded_tangents(PLAIN, *args)


def _recorded_tangents(
    level: Level, field: Field, t: Any, y: Any, theta: Any, count: int, size: int
) -> Any:
    ys, thetas = (level.call(np.reshape, each, (count + 1, -1)) for each in (y, theta))
    recording = Recording(level)
    y, theta = (recording.arguments.adopt("", each[0], integers=False) for each in (ys, thetas))
    value = recording.run(field, (t, y, theta), {})
    (found,) = recording.push(level, [ys[1:].T, thetas[1:].T], count)
    rows = np.zeros((count, size)) if found is None else found.T
    return level.call(np.ravel, level.call(np.concatenate, [value[None], rows]))


def _looped_tangents(field: Field, t: Any, y: Any, theta: Any, count: int, size: int) -> Any:
    ys = y.reshape(count + 1, len(y) // (count + 1))
    thetas = theta.reshape(count + 1, len(theta) // (count + 1))
    y, theta, out = ys[0], thetas[0], np.empty((count + 1, size))
    out[0] = field(t, y, theta)
    for k in range(1, count + 1):
        out[k] = jvp(field, (t, y, theta), (None, ys[k], thetas[k]))[1]
    return out.reshape(-1)


def _inline_tangents(machine: Machine, *args: Any) -> Any:
    with machine.inside(Block()) as block:
        result = _inlined(_looped_tangents)(machine, *args)
    for loop in (each for each in block.body if isinstance(each, Loop) and each.origin):
        loop.is_map |= getattr(loop.origin, "filename", "") == __file__
    machine.block.body += block.body
    return result


def _hopefully(closed: Closed, function: Any, *args: Any) -> Any:
    return function(*args)


def _inline_hopefully(machine: Machine, closed: Any, function: Any, *args: Any) -> Any:
    with machine.inside(Block()) as block:
        result = calls.call(machine, function, args, {})
    if not closed.read.value.may_hide_nan:
        relax_chains(calls_in(block))
    machine.block.body += block.body
    return result


def _gradients(weighted: Any, t: Any, y: Any, theta: Any, g: Any) -> Any:
    at_time = functools.partial(weighted, t)
    return general_products.general_vjp(PLAIN, at_time, y, theta, g)[1](1.0)[:2]


def _compiled_gradients(weighted: Any, t: Any, y: Any, theta: Any, g: Any) -> Any:
    return grad(weighted, (1, 2))(t, y, theta, g)


def _inlined(definition: Any) -> Callable[..., Value]:
    def inline(machine: Machine, *args: Any) -> Any:
        # Higher derivatives nest these wrappers inside loops, which would pass for a recursion.
        running = machine.activations, machine.active_frames
        machine.activations, machine.active_frames = {}, [(None, f) for _, f in running[1]]
        try:
            return calls.call(machine, machine.trust(definition), args, {})
        finally:
            machine.activations, machine.active_frames = running

    return inline


levels.at_level[_tangents] = _recorded_tangents
builtins._handles(_tangents)(_inline_tangents)
builtins._handles(_gradients)(_inlined(_compiled_gradients))
builtins._handles(_pinned)(Machine.pin)
builtins._handles(_hopefully)(_inline_hopefully)
builtins._handles(evaluate)(inline_evaluate)
builtins._handles(call_and_rewind)(inline_and_rewind)
