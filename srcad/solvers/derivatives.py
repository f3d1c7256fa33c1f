"""Derivatives of the user's function for the extra solves, as compiled code where it compiles.

A *field* is a function `f(t, y, theta)` of two real vectors that returns a third.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import context
from srcad.api import general_products
from srcad.api.derivative import Derivative
from srcad.api.gradients import grad
from srcad.api.products import jvp
from srcad.compiler.ir.nodes import Block, Value, calls_in, map_values, substitute
from srcad.compiler.specialize import Machine, builtins, calls
from srcad.dispatch import jobs
from srcad.dispatch.outcomes import Outcome
from srcad.dispatch.pools import dispatcher_for
from srcad.errors import NotStatic
from srcad.solvers.closures import Closed, evaluate, unpacked
from srcad.tape import levels
from srcad.tape.levels import PLAIN, Level
from srcad.tape.recording import Recording
from srcad.tape.values.buffers import Array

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


def compiled(function: Callable[..., Any], owner: Any, backend: str = "") -> Callable[..., Any]:
    """`function` as compiled code, or as it is once that has failed."""
    # Without tangents, the code for `jvp` is that of the function alone.
    run = _dispatcher(owner, jobs.Tangent(), function, backend).call
    compiles = True

    def call(*args: Any) -> Any:
        nonlocal compiles
        if compiles:
            result = run(function, args + (None,) * len(args), {})
            if type(result) is not Outcome:
                return result[0]
            compiles = False
        return function(*args)

    return call


def derivative_at(derivative: Derivative[...], owner: Any, *args: Any) -> Any:
    """Calls the derivative of one of srcad's wrappers around `owner`, the user's function."""
    assert derivative.job is not None
    function = derivative.function
    result = _dispatcher(owner, derivative.job, function).call(function, args, {})
    return derivative.general(*args) if type(result) is Outcome else result


def tangent_at(function: Callable[[Array], Any], owner: Any, x: Array, direction: Array) -> Array:
    result = _dispatcher(owner, jobs.Tangent(), function).call(function, (x, direction), {})
    if type(result) is Outcome:
        result = general_products.general_jvp(PLAIN, function, (x,), (direction,))
    return np.asarray(result[1])


def gradient_of(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    of_function = grad(function)

    def gradient(x: Any) -> Any:
        return of_function(x)

    return gradient


def _dispatcher(owner: Any, job: jobs.Job, wrapper: Any, backend: str = "") -> Any:
    """Code is filed under the user's function, for all users share the wrapper's own."""
    name = getattr(wrapper, "__name__", "solve")
    return dispatcher_for(owner, job, backend or context.caller().backend, {}, name)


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
    for k in range(1, len(ys)):
        out[0], out[k] = jvp(field, (t, y, theta), (None, ys[k], thetas[k]))
    return out.reshape(-1)


def _gradients(weighted: Any, t: Any, y: Any, theta: Any, g: Any) -> Any:
    at_time = functools.partial(weighted, t)
    return general_products.general_vjp(PLAIN, at_time, y, theta, g)[1](1.0)[:2]


def _compiled_gradients(weighted: Any, t: Any, y: Any, theta: Any, g: Any) -> Any:
    return grad(weighted, (1, 2))(t, y, theta, g)


def inline_evaluate(machine: Machine, closed: Any, theta: Any, *args: Any) -> Any:
    """Inlines the function, and feeds each outside read of an active value from `theta`."""
    if getattr(machine, "outside", None) is not None:
        raise NotStatic("a piece cannot tell what a solver's function reaches")
    inputs, found = machine.inputs, closed.read.value
    inputs.fact(closed.read, "{0}.pattern", None, found.pattern)
    function = inputs.load(inputs.attribute(closed.read, "function"))
    with machine.inside(Block()) as block:
        result = calls.call(machine, function, args, {})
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
builtins._handles(evaluate)(inline_evaluate)
