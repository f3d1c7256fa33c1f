"""Compiles a *piece*: a call, a loop or some statements that the tape has come to.

A piece is a transaction. Its kernel computes on the side, and recipes say what the tape then has to
write to variables, attributes, lists and arrays. If the kernel stops, none of that has happened.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.analysis.effects import is_seen_outside
from srcad.compiler.analysis.lengths import Lengths
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.analysis.transfers import first_shared_write
from srcad.compiler.autodiff.builder import Builder
from srcad.compiler.ir.nodes import Block, Function, Loop, Value, calls_in, substitute, walk
from srcad.compiler.ir.verifier import is_strict, verify
from srcad.compiler.optimize.settings import Settings
from srcad.compiler.recipes import Column, Constant, Recipe
from srcad.compiler.sites import Where
from srcad.compiler.specialize import (
    Inputs,
    Machine,
    Terminated,
    growing,
    identities,
    lists,
    outlines,
    populations,
    widened,
)
from srcad.compiler.specialize.abstract import UNBOUND, Abstract, MaybeBound
from srcad.compiler.specialize.handing_out import Results
from srcad.compiler.specialize.inputs import Read
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.machine import MAX_STEPS_IN_PIECE
from srcad.compiler.specialize.outlines import Outline
from srcad.compiler.specialize.outside import Access, Outside
from srcad.compiler.specialize.plain import SITE_CALL, PlainCalls
from srcad.datatypes import dataclass
from srcad.dispatch import units
from srcad.dispatch.guards import write_piece_guard
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.operators import Operators
from srcad.dispatch.outcomes import Declined, Enter
from srcad.errors import NotStatic
from srcad.kinds import Array
from srcad.recursion import compiling, deep_recursion
from srcad.rules.entry import Entry

_MAX_VARIANTS = 8
_MAX_COMPILATIONS = 24
# A derivative that the piece itself takes is compiled with it, and may assume nothing.
_SETTINGS = Settings(careful=True, speculates=False, vectorizes=False, shares_code=False)


class Change(NamedTuple):
    """One write to a given object. It is made only if `condition` makes a true value."""

    access: Access
    owner: int
    name: str
    value: Recipe
    condition: Recipe


@dataclass(eq=False)
class Piece:
    """Objects are named by their positions among those that the guard gives."""

    kernel: Kernel
    result: Recipe
    # How many of the first outputs the result is made of, if it is made of nothing else.
    result_outputs: int | None
    changes: list[Change]
    # The inputs that it writes to. The kernel's last outputs are their new contents.
    written: list[int]
    # The outputs that are floats on some paths only, each with whether it is an integer.
    integers: list[tuple[int, Recipe]]
    # The outputs that are arrays, and the lists of arrays, each with its tag or tags.
    arrays: list[tuple[int, Recipe]]
    columns: list[tuple[Column, Recipe]]
    # The inputs that are arrays made from lists, each with its list.
    converted: dict[int, int]
    # The lists that it reads by columns.
    tables: list[int]
    # The keys of the dicts whose keys may hold floats, or their text.
    constant_keys: list[int]
    relied_on: list[tuple[int, str]]
    read_by_libraries: list[tuple[int, str]]
    # The inputs that a function with a user's rule reads behind the rule's back.
    unseen_by_rules: list[int]
    inlined: frozenset[CodeType]
    # Why a path in it cannot be compiled, if there is such a path.
    gap: str | None
    has_loop: bool
    size: int


class Entered(NamedTuple):
    """A piece whose guard has passed: the kernel's inputs, the given objects, and all it read."""

    piece: Piece
    inputs: tuple[Any, ...]
    given: tuple[Any, ...]
    seen: tuple[Any, ...]


class Variants:
    """The pieces compiled for one outline, or for one function if `outline` is None."""

    def __init__(self, outline: Outline | None, name: str, overrides: dict[Hashable, Entry] | None):
        self.outline, self.name, self.overrides = outline, name, overrides
        # The operations that may not be plain calls, since a derivative could pass through them.
        self.blocked: frozenset[Where] = frozenset()
        self.peels_last = False
        self._variants: tuple[Enter, ...] = ()
        self._compilations = 0

    def forget(self) -> None:
        """More is known than when they were compiled."""
        self._variants = ()

    def enter(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Entered | Declined:
        for enter in self._variants:
            found = enter(function, args, kwargs)
            if isinstance(found, Entered | Declined):
                return found
        with compiling:
            if self._compilations >= _MAX_COMPILATIONS:
                return Declined("what it reads keeps changing in kind")
            self._compilations += 1
            with deep_recursion():
                enter = self._compile(function, args, kwargs)
            self._variants = (enter, *self._variants[: _MAX_VARIANTS - 1])
        found = enter(function, args, kwargs)
        return found if isinstance(found, Entered | Declined) else Declined("what it reads changed")

    def _compile(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        unrolls: bool = False,
        copies_lists: bool = False,
        fields: frozenset[Hashable] = frozenset(),
    ) -> Enter:
        machine = Machine(Inputs(function, args, kwargs), self.overrides)
        machine.step_limit, machine.changing_fields = MAX_STEPS_IN_PIECE, fields
        machine.outside = outside = Outside(copies_lists=copies_lists)
        machine.plain, machine.peels_last = PlainCalls(blocked=self.blocked), self.peels_last
        if unrolls:
            machine.longest_listed = MAX_UNROLLED_PASSES
        builder = Builder(machine, Shapes(Lengths(False), lambda value: None), _SETTINGS)
        units.recognize_operators(Operators(builder))
        made: Callable[..., Entered | Declined]
        try:
            piece, params = _build(machine, self.outline, self.name)
            if piece.gap and outside.reads_appended and not (copies_lists or unrolls):
                raise NotStatic(piece.gap)
            if piece.gap and machine.populations and not unrolls:
                raise NotStatic(piece.gap)
        except Exception as error:
            if machine.changed_fields - fields:
                fields |= machine.changed_fields
                return self._compile(function, args, kwargs, unrolls, copies_lists, fields)
            if outside.reads_appended and not (copies_lists or unrolls):
                return self._compile(function, args, kwargs, copies_lists=True, fields=fields)
            if machine.has_long_lists and not unrolls:
                return self._compile(function, args, kwargs, unrolls=True, fields=fields)
            reached = machine.progress and machine.store.peek(machine.progress)
            is_fault = not isinstance(error, NotStatic | RecursionError)
            position = reached if isinstance(reached, int) else None
            declined = Declined(units.fallback_reason(error), position, is_fault)
            made, params, written = lambda *read: declined, [], []
        else:
            made, written = lambda *read: Entered(piece, *read), piece.written
        return write_piece_guard(machine.inputs, params, written, _rivals(machine)).bind(made)


def _rivals(machine: Machine) -> list[list[Read]]:
    """The groups of objects among which it matters which are the same, since one is changed."""
    assert machine.outside is not None
    outside = machine.outside
    changed: set[Any] = {(p.access, p.name) for p in outside.places.values() if p.is_written}
    changed |= {twin.cls for twin in outside.twins.values() if twin.access}
    groups = [list(reads) for key, reads in outside.rivals.items() if key in changed]
    for read in (read for group in groups for read in group):
        machine.inputs.give(read)
    return [group for group in groups if len(group) > 1]


def _build(machine: Machine, outline: Outline | None, name: str) -> tuple[Piece, list[Value]]:
    inputs, block = machine.inputs, machine.block
    assert machine.plain is not None and machine.outside is not None
    try:
        value = outlines.run(machine, outline)
    except Terminated:
        raise NotStatic("it always raises an error, or comes to code that cannot compile") from None
    lists.require_faithful(machine, block)
    machine.origin = None
    out = Results(machine)
    result = out.recipe(value)
    result_outputs = None if out.used else len(out.outputs)
    changes = list(_changes(machine, out, outline))
    flags = widened.keep_types(machine, block, out.outputs)
    integers = [(out.outputs.index(value), out.output(flag)) for value, flag in flags.items()]
    arrays, columns = _tagged(machine, out)
    written = units.written_inputs(machine, block)
    _require_repeatable(machine, block, changes)
    block.yields = [*out.outputs, *(v for v in written if not inputs.read_of[v].is_converted)]
    populations.require_faithful(machine, block)
    params = units.used_inputs(inputs, block, with_arguments=False)
    sites = list(dict.fromkeys(call.subject for call in calls_in(block) if call.entry is SITE_CALL))
    _copy_on_entry(machine, written)
    block.params = [*params, *sites]
    if is_strict():
        verify(Function(name, Block(block.body, [block.yields], block.params)))
    if first_shared_write(Memory(block)):
        raise NotStatic("which arrays share memory is known only at run time")
    statements = list(walk(block))
    gaps = [call.args[0] for call in calls_in(block) if call in machine.gaps]
    reads = {k: inputs.read_of[param] for k, param in enumerate(params)}

    def given(pairs: list[tuple[Read, str]]) -> list[tuple[int, str]]:
        return [(inputs.give(read), name) for read, name in dict.fromkeys(pairs)]

    piece = Piece(
        Kernel(name, block, [machine.plain.sites[site] for site in sites], machine.containers),
        result,
        result_outputs,
        changes,
        [params.index(v) for v in written if not inputs.read_of[v].is_converted],
        integers,
        arrays,
        columns,
        {
            k: inputs.give(read.parent)
            for k, read in reads.items()
            if read.is_converted and read.parent
        },
        [*map(inputs.give, inputs.tables)],
        [*map(inputs.give, inputs.constant_keys)],
        given(machine.outside.relied_on),
        given(machine.outside.read_by_libraries),
        [params.index(value) for value in machine.unseen_by_rules if value in params],
        frozenset(read.value for read in inputs.needed() if type(read.value) is CodeType),
        str(gaps[0]) if gaps else None,
        any(isinstance(statement, Loop) for statement in statements),
        len(statements),
    )
    return piece, params


def _changes(machine: Machine, out: Results, outline: Outline | None) -> Any:
    assert machine.outside is not None
    give = machine.inputs.give
    for place in list(machine.outside.places.values()):
        value: Abstract = machine.store[place.location]
        is_dead = outline is not None and outlines.is_dead(machine, outline, place)
        if place.is_written and value is not UNBOUND and value is not place.initial and not is_dead:
            value, flag = (value.value, value.bound) if type(value) is MaybeBound else (value, True)
            try:
                made = out.recipe(value)
            except NotStatic as failure:
                raise NotStatic(f"`{place.name}` is needed later, and {failure.reason}") from None
            yield Change(place.access, give(place.owner), place.name, made, out.recipe(flag))
    for twin in list(machine.outside.twins.values()):
        if twin.access is not None:
            yield Change(twin.access, give(twin.owner), "", out.recipe(twin.ref), Constant(True))


def _tagged(
    machine: Machine, out: Results
) -> tuple[list[tuple[int, Recipe]], list[tuple[Column, Recipe]]]:
    if not out.arrays and not out.columns:
        return [], []
    inputs = machine.inputs
    known: dict[Value, Any] = {
        param: identities.parameter_tag(inputs.give(read))
        for param, read in inputs.read_of.items()
        if isinstance(param.kind, Array) and not read.is_converted
    }
    tags: Any = identities.add_tags(machine, known, out.arrays, [c[1] for c in out.columns])
    arrays = [
        (out.outputs.index(v), out.output(tags.get(v, identities.UNKNOWN))) for v in out.arrays
    ]
    columns = [
        (column, out.output(growing.unstacked(machine, tags[stack], length, ())))
        for column, stack, length in out.columns
    ]
    return arrays, columns


def _require_repeatable(machine: Machine, block: Block, changes: list[Change]) -> None:
    """The derivative runs the kernel again, and has to find all that it found the first time."""
    if machine.unseen_by_rules and any(change.access is not Access.CELL for change in changes):
        raise NotStatic("a function with a rule of the user's reads state that may be changed")
    memory = Memory(block)
    for call in filter(is_seen_outside, calls_in(block)):
        if call.entry is SITE_CALL:
            if any(map(memory.is_written, call.results)):
                raise NotStatic("it writes to an array that a library may still hold")
        elif not call.entry.name.startswith("numpy.random."):
            raise NotStatic(f"{call.entry.name} cannot be called twice")
        elif call.function is np.random.default_rng and None in (call.args or (None,))[:1]:
            raise NotStatic("it makes a generator without a seed")


def _copy_on_entry(machine: Machine, written: list[Value]) -> None:
    with machine.inside(Block()) as opening:
        copies = {value: machine.emit(np.copy, (value,), value.kind) for value in written}
    for value, copy in copies.items():
        copy.name = value.name
    substitute(machine.block, copies)
    machine.block.body[:0] = opening.body
