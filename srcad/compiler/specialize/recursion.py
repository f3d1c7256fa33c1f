"""Specialises a recursive function once, as a subroutine.

The body is specialised again until its arguments and its result settle, as a loop's variables do.
An argument that every recursive call passes on unchanged stays what it was, whatever it is. Any
other must be a number, an array or a tuple of them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.ties import ties_in
from srcad.compiler.ir.iterating import as_loop
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Operand,
    Statement,
    Value,
    calls_in,
    free_values,
    substitute,
)
from srcad.compiler.ir.subroutines import Subroutine, calls_within
from srcad.compiler.specialize import regions
from srcad.compiler.specialize.abstract import DEAD, Abstract, Conflict, Frame, clock, is_leaf
from srcad.compiler.specialize.inputs import Check
from srcad.compiler.specialize.machine import Machine, NeverStatic, Terminated
from srcad.compiler.specialize.merging import Clash, Group, Path, Same, Template, instantiate
from srcad.compiler.specialize.repeats import Inlined, note_copies
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, Stack
from srcad.rules.entry import Effect, View

Bound = dict[str, Abstract]
Inline = Callable[[Frame, Bound], Abstract]

_MAX_TRIALS = 12
_GUESS = Same(0)
# A recursion whose depth is known at compile time is inlined, unless it makes more calls than this.
_MOST_INLINED_CALLS = 12


class _Recurs(NeverStatic):
    """Asks the outermost call of a function to start again as a subroutine."""

    def __init__(self, outermost: Activation, is_needed: bool) -> None:
        super().__init__("the depth of a recursion is decided at run time")
        self.outermost, self.is_needed = outermost, is_needed


@dataclass(eq=False)
class Activation:
    """The outermost call of a function, which may turn out to be recursive."""

    frame: Frame
    regions: int
    errstate: Any
    inlined_calls: int = 0
    # Set while it is specialised as a subroutine.
    subroutine: Subroutine | None = None
    arguments: dict[str, Template] = dataclasses.field(default_factory=dict)
    result: Template = dataclasses.field(default_factory=lambda: Same(DEAD))


def enter(machine: Machine, node: Any, frame: Frame, bound: Bound, inline: Inline) -> Abstract:
    """Carries out a call. `inline(frame, bound)` specialises the function's body in place."""
    if frame.trusted:
        return inline(frame, bound)
    key = node, frame.function.value, frame.parent
    if outermost := machine.activations.get(key):
        if outermost.subroutine is not None:
            return _call_itself(machine, outermost, frame, bound)
        outermost.inlined_calls += 1
        is_needed = outermost.regions < machine.regions
        if is_needed or outermost.inlined_calls == _MOST_INLINED_CALLS:
            raise _Recurs(outermost, is_needed)
        return inline(frame, bound)
    activation = machine.activations[key] = Activation(frame, machine.regions, _errstate(machine))
    body, start = machine.block.body, len(machine.block.body)
    try:
        result = _outermost(machine, activation, getattr(node, "name", "function"), bound, inline)
    finally:
        del machine.activations[key]
    if machine.repeats.keeps_calls and machine.active_frames:
        machine.repeats.inlined.append(Inlined(node, machine.origin, body[start:]))
    return result


def _outermost(
    machine: Machine, activation: Activation, name: str, bound: Bound, inline: Inline
) -> Abstract:
    frame = activation.frame
    while True:
        try:
            with machine.attempt():
                return inline(frame, bound)
        except _Recurs as request:
            if request.outermost is not activation:
                raise
            is_needed = request.is_needed
        try:
            with machine.attempt():
                return _as_subroutine(machine, activation, name, bound, inline)
        except NotStatic as failure:
            if isinstance(failure, _Recurs) or machine.is_exhausted:
                raise
            if is_needed:
                raise NeverStatic(failure.reason) from None
        activation.subroutine, frame = None, dataclasses.replace(frame, loops=[])


def _errstate(machine: Machine) -> Any:
    return machine.origin.errstate if machine.origin else ()


def _as_subroutine(
    machine: Machine, activation: Activation, name: str, bound: Bound, inline: Inline
) -> Abstract:
    activation.arguments = {key: Same(value) for key, value in bound.items()}
    activation.result = Same(DEAD)
    for _ in range(_MAX_TRIALS):
        arguments, result = dict(activation.arguments), activation.result
        subroutine = activation.subroutine = Subroutine(name, Block(), view=View.MAYBE)
        try:
            after, value = _trial(machine, activation, subroutine.body, inline)
        except (NotStatic, Terminated) as failure:
            if result != Same(DEAD) or isinstance(failure, NeverStatic):
                raise failure if isinstance(failure, NotStatic) else _never_ends(name) from None
            # No path avoids the recursive call, as in a sum over children. Guess a number.
            activation.result = _GUESS
            continue
        activation.result = after.widen(Same(DEAD) if result is _GUESS else result, value, after)
        if reason := _clash(activation.result):
            raise NotStatic(f"the result of the recursive function {name} {reason}")
        if (arguments, result) == (activation.arguments, activation.result):
            subroutine.body.yields = after.operands(result, value)
            has_gap = not machine.gaps.isdisjoint(calls_in(subroutine.body))
            if has_gap and ties_in(subroutine.body, machine.inputs.params):
                raise NotStatic(f"the recursive function {name} may keep a cache")
            returned = _emit_call(machine, activation, bound)
            _close(machine, subroutine)
            return returned
    raise NotStatic(f"the kinds that the recursive function {name} takes never settle")


def _never_ends(name: str) -> NotStatic:
    return NotStatic(f"the recursive function {name} never returns")


def _trial(
    machine: Machine, activation: Activation, body: Block, inline: Inline
) -> tuple[Path, Abstract]:
    start, mark = next(clock), machine.store.mark()
    try:
        with regions.region(machine, body):
            bound = {
                key: instantiate(machine, template, key, body.params.append)
                for key, template in activation.arguments.items()
            }
            value = inline(dataclasses.replace(activation.frame, loops=[]), bound)
    finally:
        changes = machine.store.roll_back(mark)
    if any(owner.birth < start for owner, _ in changes):
        raise NeverStatic("a recursive function changes a variable, list or object around it")
    if isinstance(value, Conflict):
        raise NeverStatic(f"the result of a recursive function {value.reason}")
    return Path(machine, changes, start), value


def _call_itself(machine: Machine, activation: Activation, frame: Frame, bound: Bound) -> Abstract:
    if frame.function is not activation.frame.function:
        for read in (frame.function, activation.frame.function):
            read.checks.add(Check.IDENTITY)
    if _errstate(machine) != activation.errstate:
        raise NeverStatic("a function calls itself inside np.errstate")
    path = Path(machine, {}, next(clock))
    for key, value in bound.items():
        template = activation.arguments[key]
        is_plain = _is_plain(value) and _is_plain(getattr(template, "value", 0))
        if template != Same(value) and not is_plain:
            raise NeverStatic(f"the argument `{key}` of a recursive call holds different objects")
        template = activation.arguments[key] = path.widen(template, value, path)
        if reason := _clash(template):
            raise NeverStatic(f"the argument `{key}` of a recursive call {reason}")
    if activation.result == Same(DEAD):
        raise machine.leave(NotStatic("the result of a recursive call is not known yet"))
    return _emit_call(machine, activation, bound)


def _is_plain(value: Abstract) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_leaf(value)


def _clash(template: Template) -> str | None:
    if isinstance(template, Group):
        return next(filter(None, map(_clash, template.parts)), None)
    return template.reason if isinstance(template, Clash) else None


def _emit_call(machine: Machine, activation: Activation, bound: Bound) -> Abstract:
    assert activation.subroutine is not None
    path, results = Path(machine, {}, next(clock)), list[Value]()
    templates = activation.arguments.items()
    args = [each for key, template in templates for each in path.operands(template, bound[key])]
    returned: Abstract = instantiate(machine, activation.result, None, results.append)
    for result in results:
        result.role = activation.subroutine.name
    machine.block.body.append(activation.subroutine.call(args, results, machine.origin))
    return returned


def _close(machine: Machine, subroutine: Subroutine) -> None:
    """Passes what the body reads from around it as more arguments, in the call just emitted."""
    body, first = subroutine.body, machine.block.body[-1]
    assert isinstance(first, Call)
    unfinished = {each.subroutine for each in machine.activations.values()} - {subroutine}
    if any(type(c.function) is Subroutine and c.function in unfinished for c in calls_in(body)):
        raise NeverStatic("two functions call themselves, and also each other")
    free = free_values(If(True, body, Block(), []))
    added = [dataclasses.replace(value) for value in free]
    substitute(body, dict(zip(free, added, strict=True)))
    body.params += added
    first.args += tuple(free)
    calls = [call for call in calls_in(body) if call.function is subroutine]
    for call in calls:
        call.args += tuple(added)
    if any(map(is_seen_outside, calls_within(body))):
        subroutine.effect = Effect.OBSERVABLE
        for call in (first, *calls):
            call.entry = dataclasses.replace(call.entry, effect=Effect.OBSERVABLE)
    if machine.repeats.passes_objects and _is_self_contained(machine, body):
        machine.has_shared_code = True
    else:
        machine.block.body[-1:] = expanded(machine, first)


def _is_self_contained(machine: Machine, body: Block) -> bool:
    if machine.has_long_lists or any(isinstance(param.kind, Stack) for param in body.params):
        return False
    memory = Memory(body)
    return not any(isinstance(p.kind, Array) and memory.is_written(p) for p in body.params)


def expanded(machine: Machine, call: Call) -> list[Statement]:
    """A loop that stands for the call of a recursive subroutine."""
    copies: dict[Value, Operand] = {}
    statements = as_loop(call, copies)
    note_copies(machine, copies)
    if any(each in machine.gaps for each in calls_in(call.function.body)):
        reasons = {gap.args[0] for gap in machine.gaps}
        leaves = (each for each in calls_in(Block(statements)) if each.function is rt.leave)
        machine.gaps.update(leave for leave in leaves if leave.args[0] in reasons)
    return statements
