"""Specialises part of a function that is already running on the tape.

The part comes with a function that closes over its variables. To the specialiser they are
therefore outside cells, which it reads under guards and writes when the piece is committed.
"""

from __future__ import annotations

import operator
from typing import Any

import gast

from srcad import libraries
from srcad.compiler.ir.nodes import as_value
from srcad.compiler.specialize import (
    arrays,
    assignments,
    calls,
    containers,
    control,
    expressions,
    iteration,
    plain,
    primitives,
    regions,
    statements,
)
from srcad.compiler.specialize.abstract import DEAD, Abstract, Extent, Frame, Owner, as_operand
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.specialize.outside import Access, Place
from srcad.compiler.specialize.scopes import Scope
from srcad.datatypes import dataclass
from srcad.sources.finding import Source

LOOP_ENDS = "the loop ends"


@dataclass(frozen=True, eq=False)
class Outline:
    """`live` are the variables that may be read after it. `first` numbers its first statement."""

    extent: Extent
    source: Source
    nodes: tuple[Any, ...]
    live: frozenset[str]
    first: int = 0

    @property
    def name(self) -> str:
        return str(getattr(self.source.tree, "name", "<lambda>"))


def run(machine: Machine, outline: Outline | None) -> Abstract:
    """Without an outline, the piece is a call of the function."""
    inputs, store = machine.inputs, machine.store
    machine.progress = progress = Owner(), "passes"
    store[progress] = 0
    args, kwargs = inputs.arguments()
    if outline is None:
        return calls.call(machine, inputs.load(inputs.function), args, kwargs)
    assert machine.outside is not None
    machine.outside.loop_variables = _loop_variables(outline)
    frame = Frame(Scope(frozenset()), outline.source, inputs.function, extent=outline.extent)
    frame.trusted = libraries.module_of(inputs.function.value).startswith("srcad.")
    store[frame.skipping] = store[frame.returned] = False
    store[frame.result] = DEAD
    machine.active_frames.append((outline, frame))
    with machine.in_frame(frame):
        statements.locate(machine, outline.nodes[0])
        if outline.extent is Extent.EXPRESSION:
            return expressions.evaluate(machine, outline.nodes[0])
        if outline.extent is Extent.PASSES:
            return _passes(machine, outline.nodes[0], *args)
        for position, node in enumerate(outline.nodes, outline.first):
            store[progress] = position
            statements.execute(machine, [node])
    return None


def _loop_variables(outline: Outline) -> frozenset[str]:
    """Those that are assigned by the loop that the outline is, or is a part of the body of."""
    first, names = outline.nodes[0], set()
    is_loop = isinstance(first, gast.For | gast.While) and len(outline.nodes) == 1
    for node in gast.walk(outline.source.tree):
        if isinstance(node, gast.For | gast.While) and (
            node is first if is_loop else first in node.body
        ):
            targets = (n for n in gast.walk(node) if isinstance(n, gast.Name))
            names |= {name.id for name in targets if isinstance(name.ctx, gast.Store)}
    return frozenset(names)


def is_dead(machine: Machine, outline: Outline, place: Place) -> bool:
    """Whether this is a variable of the outlined function that nothing reads afterwards."""
    own = machine.inputs.function.value.__closure__ or ()
    is_own = place.access is Access.CELL and any(cell is place.owner.value for cell in own)
    return is_own and place.name not in outline.live


def _passes(
    machine: Machine, node: Any, items: Abstract, start: Abstract, stop: Abstract
) -> Abstract:
    """Returns False if an iterator has come to its end."""
    frame, store, origin = machine.frame, machine.store, machine.origin
    advance = None
    if isinstance(items, tuple) and items[0] == "next":
        advance = plain.items(machine, node.iter, items[1])
    running = Owner(), "$running"
    store[running] = True

    def one_pass(item: Abstract) -> bool:
        if hasattr(node, "target"):
            assignments.assign(machine, node.target, item)
        control.resume(machine, node.body)
        store[frame.skipping] = False
        return True

    def consume(position: Abstract) -> None:
        assert machine.progress is not None
        store[machine.progress], machine.origin = position, origin
        if not hasattr(node, "target"):
            regions.require(machine, expressions.condition(machine, node.test), LOOP_ENDS)
            one_pass(None)
        elif advance is None:
            one_pass(_item(machine, node, items, position))
        else:
            has_item, item = advance()
            store[running] = regions.branch(machine, has_item, lambda: one_pass(item), bool)

    positions = iteration.Counted((as_operand(start), as_operand(stop), 1), lambda k: k)
    # Unrolled, it would serve only these positions.
    flag = None if advance is None else running
    iteration.run_counted(machine, node, positions, consume, flag, may_unroll=False)
    goes_on: Abstract = store[running]
    return goes_on


def _item(machine: Machine, node: Any, items: Abstract, position: Abstract) -> Abstract:
    """`items` describes an iterable as `srcad.tape.pieces.iterables` does."""

    def plus(a: Abstract, b: Abstract, sign: Any = operator.add) -> Abstract:
        return primitives.apply(machine, sign, a, b)

    match items:
        case None:
            return position
        case ("range", start, step):
            return plus(start, plus(position, step, operator.mul))
        case ("zip", *parts):
            return tuple(_item(machine, node, part, position) for part in parts)
        case ("enumerate", part, start):
            return plus(position, start), _item(machine, node, part, position)
        case ("reversed", part, last):
            return _item(machine, node, part, plus(last, position, operator.sub))
        case ("numbers", array):
            return arrays.as_builtin(machine, arrays.read(machine, as_value(array), position))
    assert isinstance(items, tuple), items
    sequence = items[1]
    return plain.either(
        machine,
        lambda: containers.get_item(machine, sequence, position),
        plain.where(machine, node.iter, "element"),
        operator.getitem,
        (sequence, position),
    )
