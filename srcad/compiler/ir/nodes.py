"""The nodes of the IR.

Each `Value` is assigned once. Branches and loops hand values on through `yields` and `results`.
Arrays are references to memory, as in NumPy: a view shares it, and a write changes it for all.

An *operand* is a `Value`, a Python constant, or a tuple, list, dict or slice of operands.
"""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from types import EllipsisType
from typing import Any, TypeAlias, final

import numpy as np

from srcad.datatypes import dataclass
from srcad.kinds import Kind, is_integer, kind_of
from srcad.rules.entry import Entry

_COMPOUND = frozenset({tuple, list, slice, dict})


class Undefined(enum.Enum):
    """Yielded for a variable that has no value on this path, and is not read after it."""

    UNDEFINED = "undefined"


UNDEFINED = Undefined.UNDEFINED


@dataclass(frozen=True, slots=True)
class Origin:
    """The user's statement that an operation, or the operation it is the adjoint of, came from."""

    filename: str
    line: int
    text: str
    # The keywords of the `np.errstate` blocks around it.
    errstate: tuple[tuple[str, str], ...] = ()


@final
@dataclass(eq=False, slots=True)
class Value:
    """One result. It has the user's `name`, or is the `role` (as "d", "saved") `of` another."""

    kind: Kind
    name: str | None = None
    role: str | None = None
    of: Value | None = None

    def __repr__(self) -> str:
        return f"<{self.name or self.role or 'value'}: {self.kind}>"


Number: TypeAlias = int | float | complex | np.generic
# The settings of a call, such as a dtype or the name of a mode, are constants too.
Constant: TypeAlias = Number | str | type | np.dtype[Any] | EllipsisType | Undefined | None
# The abstract containers let a `list[Value]` be an operand. Only the builtin ones hold values.
Operand: TypeAlias = Value | Constant | slice | Sequence["Operand"] | Mapping[str, "Operand"]


@dataclass(eq=False, slots=True)
class Block:
    body: list[Statement] = field(default_factory=list)
    yields: list[Operand] = field(default_factory=list)
    params: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Call:
    """`results = function(*args, **kwargs)`. `entry.function` is the callable's main spelling."""

    function: Any
    entry: Entry
    args: tuple[Operand, ...]
    kwargs: dict[str, Operand]
    results: list[Value]
    origin: Origin | None = None
    # The function returns a sequence, with one item per result.
    unpack: bool = False
    # Made by differentiation: it is dropped if unused, and may give NaN where Python would raise.
    derived: bool = False
    # It stays even if unread, since a floating-point error in it would be seen.
    is_watched: bool = False

    @property
    def subject(self) -> Value:
        """The array or stack that a read, a write, a view, a push or a pop acts on."""
        first = self.args[0]
        assert type(first) is Value, self
        return first

    def copy(self) -> Call:
        return Call(*_fields_of_call(self))


# `dataclasses.replace` takes several times as long.
_fields_of_call = operator.attrgetter(*(each.name for each in dataclasses.fields(Call)))


@dataclass(eq=False, slots=True)
class If:
    """`results` are the yields of the block that ran. `condition` is a scalar."""

    condition: Operand
    then: Block
    orelse: Block
    results: list[Value]
    origin: Origin | None = None
    derived: bool = False
    # In a backward sweep under construction, the forward statement that this one undoes.
    mirror: If | None = None


@dataclass(eq=False, slots=True)
class Loop:
    """Runs `body` for `index` in `range(*bounds)`, or without end if there are no bounds.

    `body.params` start as `inits` and become `body.yields` after each pass; `results` are their
    last values. If `condition` is set, the loop also ends as soon as that parameter is false.
    """

    bounds: tuple[Operand, Operand, Operand] | None
    index: Value | None
    inits: list[Operand]
    body: Block
    results: list[Value]
    condition: int | None = None
    reverse: bool = False  # over `reversed(range(*bounds))`
    origin: Origin | None = None
    derived: bool = False
    mirror: Loop | None = None
    # The backward sweep saves only what each pass starts from, and runs the pass again.
    recomputes: bool = False
    # It is a `vmap`, whose passes are to run together wherever they can.
    is_map: bool = False

    @property
    def step(self) -> int:
        """Of a loop that counts by a constant."""
        assert self.bounds is not None and type(self.bounds[2]) is int, self
        return self.bounds[2]


Statement = Call | If | Loop


@dataclass(eq=False, slots=True)
class Function:
    """Takes `body.params` by position and returns the one operand in `body.yields`."""

    name: str
    body: Block
    doc: str = ""

    @property
    def params(self) -> list[Value]:
        return self.body.params


def as_value(operand: object) -> Value:
    """An operand that cannot be a constant, such as an array."""
    assert type(operand) is Value, operand
    return operand


def index_items(index: Operand) -> tuple[Operand, ...]:
    """What stands between the commas of a subscript."""
    return index if type(index) is tuple else (index,)


def operand_kind(operand: object) -> Kind | None:
    """The kind of a value or a numeric constant; None for any other operand."""
    return operand.kind if type(operand) is Value else kind_of(operand)


def values_in(operand: Operand) -> list[Value]:
    found: list[Value] = []
    _collect(operand, found)
    return found


def _collect(operand: Operand, found: list[Value]) -> None:
    if type(operand) is Value:
        found.append(operand)
    elif type(operand) is tuple or type(operand) is list:
        for item in operand:
            if type(item) is Value:
                found.append(item)
            elif type(item) in _COMPOUND:
                _collect(item, found)
    elif type(operand) is slice:
        _collect((operand.start, operand.stop, operand.step), found)
    elif type(operand) is dict:
        for item in operand.values():
            _collect(item, found)


def map_values(operand: object, replace: Callable[[Value], Any]) -> Any:
    if type(operand) is Value:
        return replace(operand)
    if type(operand) is tuple or type(operand) is list:
        items = [replace(x) if type(x) is Value else map_values(x, replace) for x in operand]
        return items if type(operand) is list else tuple(items)
    if type(operand) is slice:
        return slice(*map_values((operand.start, operand.stop, operand.step), replace))
    if type(operand) is dict:
        return {key: map_values(item, replace) for key, item in operand.items()}
    return operand


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, Call):
        return ()
    if isinstance(statement, If):
        return statement.then, statement.orelse
    return (statement.body,)


def inputs_of(statement: Statement) -> list[Value]:
    """The values that a statement reads itself, not counting its blocks."""
    if isinstance(statement, Call):
        # Every pass calls this for every statement, so the usual case makes no further call.
        found: list[Value] = []
        for item in statement.args:
            if type(item) is Value:
                found.append(item)
            elif type(item) in _COMPOUND:
                _collect(item, found)
        if statement.kwargs:
            _collect(statement.kwargs, found)
        return found
    if isinstance(statement, If):
        return values_in(statement.condition)
    return values_in((statement.bounds, statement.inits))


def replace_inputs(statement: Statement, replace: Callable[[Value], Any]) -> None:
    if isinstance(statement, Call):
        statement.args = map_values(statement.args, replace)
        if statement.kwargs:
            statement.kwargs = map_values(statement.kwargs, replace)
    elif isinstance(statement, If):
        statement.condition = map_values(statement.condition, replace)
    else:
        statement.bounds = map_values(statement.bounds, replace)
        statement.inits = map_values(statement.inits, replace)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in program order, each before those nested in it."""
    pending = [iter(block.body)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if type(statement) is not Call:
                pending += [iter(inner.body) for inner in reversed(blocks_of(statement))]
                break
        else:
            pending.pop()


def free_values(statement: Statement) -> list[Value]:
    """The values from outside that a statement or its blocks read, in order of first use."""
    used: dict[Value, None] = {}
    defined: set[Value] = set()
    for inner in walk(Block([statement])):
        used.update(dict.fromkeys(inputs_of(inner)))
        defined.update(inner.results)
        if isinstance(inner, Loop) and inner.index is not None:
            defined.add(inner.index)
        for block in blocks_of(inner):
            defined.update(block.params)
            used.update(dict.fromkeys(values_in(block.yields)))
    return [value for value in used if value not in defined]


def is_basic_index(index: Operand) -> bool:
    """Whether indexing with this gives a view or one element, and so names no entry twice."""
    return all(
        item is None or item is ... or type(item) is slice or is_integer(operand_kind(item))
        for item in index_items(index)
    )


def selects_rows(index: Operand) -> bool:
    """Whether `a[index][more]` is `a[*index, *more]`."""
    return all(is_integer(operand_kind(item)) for item in index_items(index))


def substitute(block: Block, replacements: Mapping[Value, Operand]) -> None:
    """Makes everything in the block read the replacements in place of the values."""

    def replace(value: Value) -> Operand:
        return replacements.get(value, value)

    for statement in walk(block):
        replace_inputs(statement, replace)
        for inner in blocks_of(statement):
            inner.yields = map_values(inner.yields, replace)
    block.yields = map_values(block.yields, replace)


def calls_in(block: Block) -> Iterator[Call]:
    return (statement for statement in walk(block) if type(statement) is Call)


def all_blocks(block: Block) -> list[Block]:
    regions = [statement for statement in walk(block) if type(statement) is not Call]
    return [block, *(inner for region in regions for inner in blocks_of(region))]


def clone(block: Block, replacements: dict[Value, Operand]) -> Block:
    """The same statements with new values, which are added to `replacements`."""

    def new(value: Value) -> Value:
        made = replacements[value] = Value(value.kind, value.name, value.role, value.of)
        return made

    def read(value: Value) -> Operand:
        return replacements.get(value, value)

    copy = Block(params=[*map(new, block.params)])
    for original in block.body:
        statement = original.copy() if type(original) is Call else dataclasses.replace(original)
        replace_inputs(statement, read)
        if isinstance(statement, If):
            statement.then, statement.orelse = (
                clone(arm, replacements) for arm in blocks_of(original)
            )
        elif isinstance(statement, Loop):
            statement.index = statement.index and new(statement.index)
            statement.body = clone(statement.body, replacements)
        statement.results = [*map(new, original.results)]
        copy.body.append(statement)
    copy.yields = map_values(block.yields, read)
    return copy
