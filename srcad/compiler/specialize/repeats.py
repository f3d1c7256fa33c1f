"""What the specialiser notes of code that runs more than once, so that it is compiled only once."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.ir.nodes import Call, Operand, Origin, Statement, Value
from srcad.datatypes import dataclass

if TYPE_CHECKING:
    from srcad.compiler.specialize.machine import Machine


class Inlined(NamedTuple):
    """The statements that one call of a function left. `origin` is the line of the call."""

    node: Any
    origin: Origin | None
    statements: list[Statement]


@dataclass
class Repeats:
    """There is one for each function that is traced to be differentiated."""

    # Whether what comes after the specialiser can take calls of subroutines.
    keeps_calls: bool = False
    # Without this, loops over lists are unrolled.
    shapes: Shapes | None = None
    # Whether it also has Python's lists and stack: for columns without copies, and for recursion.
    passes_objects: bool = False
    inlined: list[Inlined] = field(default_factory=list)
    # The calls that join one field of every item of a list into an array.
    columns: list[Call] = field(default_factory=list)
    # The columns of arrays that the guard copies out of lists that are too long to take apart.
    copied: list[Value] = field(default_factory=list)
    # The calls that join only inputs, and so belong before everything else.
    leading: dict[Hashable, Call] = field(default_factory=dict)


@contextlib.contextmanager
def noting(machine: Machine, repeats: Repeats) -> Iterator[None]:
    outer, machine.repeats = machine.repeats, repeats
    try:
        yield
    finally:
        machine.repeats = outer
        outer.copied += repeats.copied  # the code around it runs after the guard too


def note_copies(machine: Machine, copies: Mapping[Value, Operand]) -> None:
    """Tells the machine of the values of a cloned block."""
    for value, copy in copies.items():
        if value in machine.containers and type(copy) is Value:
            machine.containers[copy] = machine.containers[value]
