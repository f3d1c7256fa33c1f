"""How the compiler carries out `evaluate`: the user's function, with its parameters in `theta`."""

from __future__ import annotations

from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.ir.nodes import Block, calls_in, map_values, substitute
from srcad.compiler.specialize import Machine, calls
from srcad.compiler.specialize.abstract import as_operand
from srcad.compiler.specialize.outside import Access, Outside
from srcad.errors import NotStatic
from srcad.solvers.closures import Closed, unpacked
from srcad.tape.values.reach import reachable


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
    if found.writes_arrays:  # they are views of it, and each call starts afresh
        theta = calls.call(machine, machine.trust(np.copy), (theta,), {})
    slots, replacements = dict(zip(found.leaves, found.slots, strict=True)), {}
    for read in inputs.needed():
        if read.param is None:
            continue
        if id(read.value) in slots and read.param not in machine.unseen_by_rules:
            given = theta, *slots[id(read.value)]
            replacements[read.param] = as_operand(
                calls.call(machine, machine.trust(unpacked), given, {})
            )
        elif _may_hide_slots(found, read):
            raise NotStatic("a solver's function reads active values in one piece")
    if not slots.keys().isdisjoint(map(id, reachable([r.value for r in inputs.constant_keys]))):
        raise NotStatic("the keys of a dict hold a derivative")
    for call in calls_in(block):
        if not found.leading.isdisjoint(map(id, (call.function, *call.args))):
            raise NotStatic("a solver's function makes a plain call that reaches active values")
    substitute(block, replacements)
    machine.block.body += block.body
    return map_values(result, lambda value: replacements.get(value, value))


def inline_and_rewind(machine: Machine, start: Any, function: Any, *args: Any) -> Any:
    is_simple = start.read.value.changes_only_variables
    machine.inputs.fact(start.read, "{0}.changes_only_variables", None, is_simple)
    if machine.outside is not None or not is_simple:
        raise NotStatic("what a solver's function changes has to be put back after each call")
    return _without_changes(machine, function, args)


def _without_changes(machine: Machine, function: Any, args: Any) -> Any:
    """Inlines the call as a piece would, and drops what the piece would commit."""
    outside, mark = Outside(), machine.store.mark()
    machine.outside = outside
    try:
        result = calls.call(machine, function, args, {})
    finally:
        machine.outside = None
    changed: list[Any] = [(p.access, p.name) for p in outside.places.values() if p.is_written]
    # The pattern of a `Closed` tells which ways lead to a list that is only appended to.
    changed += [t.cls for t in outside.twins.values() if t.access not in (None, Access.APPEND)]
    types = [[type(read.value) for read in outside.rivals[key]] for key in changed]
    if any(len(set(each)) < len(each) for each in types):
        raise NotStatic("a solver's function changes one of several objects that may be the same")
    machine.store.roll_back(mark)
    return result


def _may_hide_slots(closed: Closed, read: Any) -> bool:
    """Whether an input holds active values, or was computed from something that does."""
    if id(read.value) in closed.leading:
        return True
    if id(read.value) in closed.snapshot.nodes or np.asarray(read.value).dtype.kind not in "fc":
        return False
    while read is not None and id(read.value) not in closed.snapshot.nodes:
        read = read.parent
    return read is not None and id(read.value) in closed.leading
