"""The statements of the loop IR, and the buffers that they read and write.

Variables are assigned once and stay inside their block. Whatever changes, or outlives a branch,
is kept in a buffer; one without axes is a *cell*, which LLVM turns into a register.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, TypeVar

from srcad.compiler.affine.forms import DType, Index, Var, next_serial, variables_in
from srcad.compiler.backends.native.loops.indices import TRUE, Atom
from srcad.datatypes import dataclass


class Role(enum.Enum):
    """Who provides a buffer's memory, and how long it lasts."""

    TEMPORARY = "temporary"  # from its `Allocate` to its last use in the same pass of a loop
    ESCAPING = "escaping"  # new memory at each `Allocate`, kept until the call ends
    TAPE = "tape"  # grows at `Reserve`, and keeps its contents
    RESULT = "result"  # a new NumPy array
    FOREIGN = "foreign"  # NumPy's, at `address`; written only as the call ends
    POINTER = "pointer"  # at `address`, inside one of `targets`
    PART = "part"  # at `offset` in `base`; if that alone is complex, its real or imaginary parts


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory with axes. Strides count entries, and no two subscripts name the same entry."""

    dtype: DType
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    role: Role = Role.TEMPORARY
    base: Buffer | None = None
    offset: Index = 0
    address: Index = 0
    targets: list[Buffer] = field(default_factory=list)
    # Pointers with the same `rotation` trade places, and so never meet.
    rotation: object = None
    # Made by differentiation, so the sign of a zero in it does not matter.
    derived: bool = False
    # The program may read entries that it never wrote.
    blank: bool = False
    # It holds what a loop saves for the backward sweep, which reads only what was written.
    saved: bool = False
    # It is a sum whose only use is to be NaN if a term is.
    is_probe: bool = False
    serial: int = field(default_factory=next_serial)

    def __repr__(self) -> str:
        return f"b{self.serial}"

    def owners(self) -> list[Buffer]:
        """The buffers with memory of their own that this one may lie in."""
        if self.role is not Role.PART and self.role is not Role.POINTER:
            return [self]
        seen, pending = {self: None}, [self]
        while pending:
            buffer = pending.pop()
            for inner in buffer.targets if buffer.base is None else [buffer.base]:
                if inner not in seen:
                    seen[inner] = None
                    pending.append(inner)
        return [buffer for buffer in seen if buffer.role not in (Role.PART, Role.POINTER)]

    def placement(self) -> list[Index]:
        """Everything that the address of an entry is computed from."""
        own = [*self.strides, self.offset, self.address]
        return own if self.base is None else own + self.base.placement()


Subscripts = tuple[Index, ...]


@dataclass(eq=False, slots=True)
class Let:
    """A pure scalar operation. Most are named after the ufunc that they compute."""

    result: Var
    operation: str
    args: tuple[Atom, ...]


@dataclass(eq=False, slots=True)
class Load:
    """Gives 0, and touches nothing, unless `mask` holds. Only a kernel has masks."""

    result: Var
    buffer: Buffer
    index: Subscripts
    mask: Atom = TRUE


@dataclass(eq=False, slots=True)
class Store:
    """Overwrites an entry, or else updates it by `combine`, a commutative operation."""

    buffer: Buffer
    index: Subscripts
    value: Atom
    combine: str | None = None
    mask: Atom = TRUE


@dataclass(eq=False, slots=True)
class Address:
    result: Var
    buffer: Buffer
    index: Subscripts


@dataclass(eq=False, slots=True)
class Allocate:
    buffer: Buffer
    size: Index


@dataclass(eq=False, slots=True)
class Reserve:
    """Makes a tape hold at least `size` entries."""

    buffer: Buffer
    size: Index


@dataclass(eq=False, slots=True)
class Check:
    """Abandons the call unless `condition` holds."""

    condition: Atom
    # Later accesses to memory may rely on it.
    guards: bool = True


@dataclass(eq=False, slots=True)
class Commit:
    """Nothing moves across this. After it, the call is never abandoned and may write arguments."""


@dataclass(frozen=True, slots=True)
class Stride:
    """How far apart in memory two subscripts lie that differ by `step`."""

    buffer: Buffer
    step: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Invoke:
    """Calls outside code. The first part of `routine` says what sort:

    `rt.`        a routine of `support.textual`, which is given a pointer for each result
    `callback.`  Python, likewise
    `ufunc.`     a ufunc's inner loop, given its operands' addresses, its lengths and its strides
    `c.`         a C function, with at most one result
    `draw.<k>.`  likewise, given first the random generator of the function's draw number k
    `procedure.` the `procedure`, given its parameters and then the address of each of `writes`
    """

    routine: str
    args: tuple[Any, ...]  # atoms and strides
    results: list[Var]
    reads: list[Buffer]
    writes: list[Buffer]
    procedure: Program | None = None

    @property
    def calls_python(self) -> bool:
        return self.routine.startswith("callback.")

    @property
    def has_effect(self) -> bool:
        """Whether it must run, and in its turn, whatever memory it touches."""
        return self.calls_python or self.routine.startswith(("draw.", "procedure."))

    @property
    def is_foreign(self) -> bool:
        """Whether it stands for the user's own call, and must get just what NumPy would."""
        return not self.routine.startswith("rt.")


@dataclass(eq=False, slots=True)
class Kernel:
    """Runs `body` at every point of a box, in any order and many at once.

    Two points never touch the same entry, unless both read it or both combine into it.
    """

    axes: tuple[Var, ...]
    extents: tuple[Index, ...]
    body: list[Statement]


@dataclass(eq=False, slots=True)
class For:
    """Runs `body` for `counter` in `range(count)`, in order; without end if `count` is None."""

    counter: Var
    count: Index | None
    body: list[Statement]


@dataclass(eq=False, slots=True)
class While:
    """Ends the `For` whose body it is in, unless `condition` holds."""

    condition: Atom


@dataclass(eq=False, slots=True)
class Branch:
    condition: Atom
    then: list[Statement]
    orelse: list[Statement]


Simple = Let | Load | Store | Address | Allocate | Reserve | Check | Commit | Invoke | While
Statement = Simple | Kernel | For | Branch
S = TypeVar("S", bound=Statement)


def bodies_of(statement: Statement) -> tuple[list[Statement], ...]:
    if type(statement) is Kernel or type(statement) is For:
        return (statement.body,)
    return (statement.then, statement.orelse) if type(statement) is Branch else ()


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if type(statement) is not Let:
            for inner in bodies_of(statement):
                yield from walk(inner)


def rewrite(
    body: list[Statement], kind: type[S], rule: Callable[[S], list[Statement] | None]
) -> None:
    """Puts what the rule gives, if anything, in each such statement's place. Inner ones first."""
    rebuilt: list[Statement] = []
    for statement in body:
        for inner in bodies_of(statement):
            rewrite(inner, kind, rule)
        rebuilt += (isinstance(statement, kind) and rule(statement)) or [statement]
    body[:] = rebuilt


def defined_by(statement: Statement) -> list[Var]:
    if type(statement) is Let or type(statement) is Load or type(statement) is Address:
        return [statement.result]
    return statement.results if isinstance(statement, Invoke) else []


def operands_of(statement: Statement) -> tuple[Atom, ...]:
    """The scalars that a statement reads itself, not counting its bodies."""
    match statement:
        case Let() | Invoke():
            return statement.args
        case Load():
            return (statement.mask, *statement.index, *statement.buffer.placement())
        case Address():
            return (*statement.index, *statement.buffer.placement())
        case Store():
            place = *statement.index, *statement.buffer.placement()
            return (statement.value, statement.mask, *place)
        case Allocate():
            return (statement.size, *statement.buffer.shape)
        case Reserve():
            return (statement.size,)
        case Kernel():
            return statement.extents
        case For():
            return () if statement.count is None else (statement.count,)
        case Commit():
            return ()
        case _:
            return (statement.condition,)


def used_by(statement: Statement) -> list[Var]:
    return variables_in(operands_of(statement))


def bound_by(statement: Statement) -> tuple[Var, ...]:
    """The variables that a loop runs over."""
    if isinstance(statement, Kernel):
        return statement.axes
    return (statement.counter,) if isinstance(statement, For) else ()


def locals_of(body: list[Statement]) -> set[Var]:
    return {v for statement in walk(body) for v in (*defined_by(statement), *bound_by(statement))}


@dataclass(eq=False, slots=True)
class Program:
    parameters: list[Var]
    body: list[Statement]
    # What the caller sees: the cells and arrays to return, and the arguments that are written.
    outputs: list[Buffer]
    # How many entries each tape can come to hold; it may be infinite.
    capacities: dict[Buffer, float]


def programs_in(program: Program) -> list[Program]:
    """The procedures that it leads to, each before its callers, and then itself."""
    called = dict.fromkeys(s.procedure for s in program.body if type(s) is Invoke and s.procedure)
    return [*dict.fromkeys(inner for each in called for inner in programs_in(each)), program]
