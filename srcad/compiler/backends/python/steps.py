"""The form between the IR and the syntax tree: whole expressions, over variables not yet named."""

from __future__ import annotations

import ast
from dataclasses import field
from typing import Any

from srcad.compiler.ir.nodes import Function, Operand, Origin, Value
from srcad.datatypes import dataclass

# The keywords of an `np.errstate` block. None means that it makes no difference.
Errstate = tuple[tuple[str, str], ...] | None


@dataclass(eq=False, slots=True, kw_only=True)
class Step:
    origin: Origin | None = None
    derived: bool = False
    errstate: Errstate = None
    # The variables that it reads itself, not counting nested steps.
    reads: list[Value] = field(default_factory=list)
    # What it does that fixes its order among other steps: see `folding`.
    hazards: int = 0
    # Orders the steps of a block; after `liveness`, the point at which the step has finished.
    position: int = 0
    # It has become part of a later step.
    folded: bool = False


@dataclass(eq=False, slots=True)
class Compute(Step):
    """Assigns `node` to `targets`. Without targets, `node` may be a statement."""

    node: Any
    targets: list[Value]
    width: int = 0
    unpack: bool = False
    # It only keeps a value for the backward sweep.
    saves: bool = False
    # Its result is unused and it has no effect, so it is there only because it can raise.
    only_checks: bool = False
    # The result is an array with memory of its own.
    allocates: bool = False


@dataclass(eq=False, slots=True)
class Moves(Step):
    """Assigns all `sources`, spelled as `nodes`, to `targets` at once."""

    targets: list[Value]
    sources: list[Operand]
    nodes: list[ast.expr]
    enters_loop: bool = False


@dataclass(eq=False, slots=True)
class Branch(Step):
    """Both arms end in `Moves` to the same targets."""

    test: ast.expr
    then: list[Step]
    orelse: list[Step]
    results: list[Value]


@dataclass(eq=False, slots=True)
class Repeat(Step):
    """`for targets in header`, or `while header`. `Moves` before it and in it set `carried`."""

    header: ast.expr
    is_while: bool
    targets: list[Value]
    carried: list[Value]
    body: list[Step]


@dataclass(eq=False, slots=True)
class Break(Step):
    """Leaves the loop if `test` holds. It comes first or last in the body."""

    test: ast.expr
    # If the test is a flag, nothing else reads that flag.
    is_only_reader: bool = False


@dataclass(eq=False, slots=True)
class Release(Step):
    names: list[str]


@dataclass(eq=False, slots=True)
class Body:
    """One function. Every mention of a value is the one node in `names`."""

    function: Function
    steps: list[Step] = field(default_factory=list)
    names: dict[Value, ast.Name] = field(default_factory=dict)
    moves: list[Moves] = field(default_factory=list)
    # A loop's result is the variable that carried it.
    carriers: dict[Value, Value] = field(default_factory=dict)
    # For a value that comes off a tape, the one that went on it.
    twins: dict[Value, Operand] = field(default_factory=dict)
    # Values that are passed on without being looked at, so must be bound even if undefined.
    passed_on: list[Value] = field(default_factory=list)

    def variable(self, value: Value) -> Value:
        return self.carriers.get(value, value)

    def name(self, value: Value) -> ast.Name:
        value = self.variable(value)
        if value not in self.names:
            self.names[value] = ast.Name("")
        return self.names[value]
