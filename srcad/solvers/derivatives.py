"""Derivatives of the user's function for the extra solves, as compiled code where it compiles.

A *field* is a function `f(t, y, theta)` of two real vectors that returns a third.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import context, runtime
from srcad.api import general_products
from srcad.api.derivative import Derivative
from srcad.api.gradients import grad
from srcad.api.products import jvp
from srcad.compiler.ir.nodes import Block, Value, calls_in, map_values, substitute
from srcad.compiler.optimize.passes import relax_chains
from srcad.compiler.specialize import Machine, builtins, calls
from srcad.compiler.specialize.outside import Outside
from srcad.dispatch import jobs
from srcad.dispatch.outcomes import Outcome, latest
from srcad.dispatch.pools import Compiled, dispatcher_for, function_name
from srcad.errors import NotStatic, PerformanceWarning
from srcad.solvers.closures import Closed, evaluate, unpacked
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.recording import Recording
from srcad.tape.refusals import warn
from srcad.tape.values.buffers import Array

# After this many calls on the tape in one solve, the user is told why.
_SLOW_CALLS = 500

Field = Callable[[Any, Any, Any], Any]


def field_of(closed: Closed) -> Field:
    """For a function of `t` and `y`."""

    def field(t: Any, y: Any, theta: Any) -> Any:
        return evaluate(closed, theta, t, y)

    return field


def with_tangents(field: Field, count: int, size: int) -> Field:
    """Each vector is followed by `count` tangents. `size` is the length of the field's result."""

    def extended(t: Any, y: Any, theta: Any) -> Any:
        return _tangents(field, t, y.reshape(count + 1, -1), theta.reshape(count + 1, -1), size)

    return extended


def pullback_of(field: Field) -> Callable[..., Any]:
    """`pullback(t, y, theta, g)` gives the gradients of `g @ field` in `y` and `theta`, joined."""

    def weighted(t: Any, y: Any, theta: Any, g: Any) -> Any:
        return np.dot(g, field(t, y, theta))

    def pullback(t: Any, y: Any, theta: Any, g: Any) -> Any:
        return np.concatenate(_gradients(weighted, t, y, theta, g))

    return pullback


def repeated(function: Callable[..., Any], closed: Closed, backend: str = "") -> Any:
    """`function` as compiled code, which returns None where it cannot run.

    It is for many calls while `closed` stays installed, whose arguments keep their kinds and
    lengths. So only the first has to pass the guard. `function` returns a float and anything else.
    """
    # Without tangents, the code for `jvp` is that of the function alone.
    job = jobs.Tangent(has_aux=True)
    dispatcher = dispatcher_for(closed.owner, job, backend or closed.caller.backend, {}, "solve")
    run: Any = None
    rest: tuple[Any, ...] = ()

    def call(*args: Any) -> Any:
        nonlocal run, rest
        if run is not None:
            try:
                return run(*args, *rest)
            except Exception:
                run = None  # the guard deals with it
        closed.put({})
        given = args + (None,) * len(args)
        result = dispatcher.call(function, given, {})
        if type(result) is Outcome:
            return None
        variant = dispatcher.counts.last
        inputs = variant.program.inputs(function, given) or ()
        if type(result[2]) is np.ndarray and [*map(id, inputs[: len(args)])] == [*map(id, args)]:
            run, rest = variant.code, inputs[len(args) :]
        return result

    return call


def compiled(function: Callable[..., Array], closed: Closed) -> Callable[..., Any]:
    """A derivative of a field, for use as `repeated` says, in the quickest way that works.

    The first way multiplies plainly, and gives way to the second if that shows a NaN.
    """

    def hopeful(*args: Any) -> Any:
        found = _hopefully(closed, function, *args)
        return np.dot(found, found), found

    def careful(*args: Any) -> Any:
        return 0.0, function(*args)

    way, may_mend, on_tape = repeated(hopeful, closed), True, 0

    def call(*args: Any) -> Any:
        nonlocal way, may_mend, on_tape
        result = None if on_tape else way(*args)
        if result is None:
            on_tape += 1
            if on_tape == 1:
                closed.declined = latest.declined.reason
            elif on_tape == _SLOW_CALLS and closed.caller.compiles:
                message = f"{closed.refusal.what}: its function runs on the tape, which is far "
                message += f"slower than compiled code. The cause: {closed.declined}."
                warn(message, closed.refusal.trail, PerformanceWarning)
            return function(*args)
        if result[0] != result[0] and may_mend:
            way, may_mend = repeated(careful, closed), False
            return call(*args)
        return result[2]

    return call


def filed(derivative: Derivative[...], owner: Any) -> Derivative[...]:
    """The derivative of one of srcad's wrappers around `owner`, the user's function.

    Its code is filed under `owner`, since all users share the wrapper.
    """
    assert derivative.job is not None
    name, backend = function_name(owner, derivative.suffix), context.caller().backend
    derivative.compiled = Compiled(owner, derivative.job, backend, {}, name)
    return derivative


def derivative_at(derivative: Derivative[...], owner: Any, *args: Any) -> Any:
    return filed(derivative, owner)(*args)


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


def _tangents(field: Field, t: Any, ys: Any, thetas: Any, size: int) -> Any:
    return _recorded_tangents(PLAIN, field, t, ys, thetas, size)


def _recorded_tangents(level: Level, field: Field, t: Any, ys: Any, thetas: Any, size: int) -> Any:
    recording, count = Recording(level), len(ys) - 1
    y, theta = (recording.arguments.adopt("", each[0], integers=False) for each in (ys, thetas))
    value = recording.run(field, (t, y, theta), {})
    (found,) = recording.push(level, [ys[1:].T, thetas[1:].T], count)
    rows = np.zeros((count, size)) if found is None else found.T
    return level.call(np.ravel, level.call(np.concatenate, [value[None], rows]))


def _looped_tangents(field: Field, t: Any, ys: Any, thetas: Any, size: int) -> Any:
    out = np.empty((len(ys), size))
    y, theta = ys[0], thetas[0]
    out[0] = field(t, y, theta)
    for k in range(1, len(ys)):
        out[k] = jvp(field, (t, y, theta), (None, ys[k], thetas[k]))[1]
    return out.reshape(-1)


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


def inline_evaluate(machine: Machine, closed: Any, theta: Any, *args: Any) -> Any:
    """Inlines the function, and feeds each outside read of an active value from `theta`."""
    if machine.outside is not None:
        raise NotStatic("a piece cannot tell what a solver's function reaches")
    inputs, found = machine.inputs, closed.read.value
    inputs.fact(closed.read, "{0}.pattern", None, found.pattern)
    function = inputs.load(inputs.attribute(closed.read, "function"))
    with machine.inside(Block()) as block:
        result = _without_changes(machine, function, args)
    # A derivative or a rule of the user's could turn a NaN into a wrong number.
    chains = runtime.chain, runtime.chain_matmul
    found.may_hide_nan = any(c.entry.user or c.function in chains for c in calls_in(block))
    slots, replacements = dict(zip(found.leaves, found.slots, strict=True)), {}
    for read in inputs.needed():
        if read.param is None:
            continue
        if id(read.value) in slots and read.param not in machine.unseen_by_rules:
            given = theta, *slots[id(read.value)]
            replacements[read.param] = calls.call(machine, machine.trust(unpacked), given, {})
        elif _may_hide_slots(found, read):
            raise NotStatic("a solver's function reads active values in one piece")
    for call in calls_in(block):
        if not found.leading.isdisjoint(map(id, (call.function, *call.args))):
            raise NotStatic("a solver's function makes a plain call that reaches active values")
    substitute(block, replacements)
    machine.block.body += block.body
    return map_values(result, lambda value: replacements.get(value, value))


def _without_changes(machine: Machine, function: Any, args: Any) -> Any:
    """Inlines the call as a piece would, and drops what the piece would commit."""
    outside, mark = Outside(), machine.store.mark()
    machine.outside = outside
    try:
        result = calls.call(machine, function, args, {})
    finally:
        machine.outside = None
    changed: list[Any] = [(p.access, p.name) for p in outside.places.values() if p.is_written]
    changed += [twin.ref.cls for twin in outside.twins.values() if twin.access]
    if any(len(outside.rivals[key]) > 1 for key in changed):
        raise NotStatic("a solver's function changes one of several objects that may be the same")
    machine.store.roll_back(mark)
    return result


def _may_hide_slots(closed: Closed, read: Any) -> bool:
    """Whether an input holds active values, or was computed from something that does."""
    if id(read.value) in closed.leading:
        return True
    is_computed = id(read.value) not in closed.snapshot.nodes and np.asarray(
        read.value
    ).dtype.kind in ("f", "c")
    return is_computed and read.parent is not None and id(read.parent.value) in closed.leading


def _inlined(definition: Any) -> Callable[..., Value]:
    def inline(machine: Machine, *args: Any) -> Any:
        # Higher derivatives nest these wrappers inside loops, which would pass for a recursion.
        running = machine.active_frames
        machine.active_frames = [(None, frame) for _, frame in running]
        try:
            return calls.call(machine, machine.trust(definition), args, {})
        finally:
            machine.active_frames = running

    return inline


levels.at_level[_tangents] = _recorded_tangents
builtins._handles(_tangents)(_inlined(_looped_tangents))
builtins._handles(_gradients)(_inlined(_compiled_gradients))
builtins._handles(_hopefully)(_inline_hopefully)
builtins._handles(evaluate)(inline_evaluate)
