"""What the specialiser holds in place of a run-time object.

An abstract value is an IR `Value`, an immutable constant, a tuple or slice of abstract values, or
one of the classes here.
"""

from __future__ import annotations

import enum
import itertools
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from srcad.compiler.ir.nodes import Operand, Value, operand_kind
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import is_heap_type

if TYPE_CHECKING:
    from srcad.compiler.specialize.inputs import Read
    from srcad.compiler.specialize.populations import Item
    from srcad.compiler.specialize.scopes import Scope
    from srcad.sources.finding import Source

# What the store holds: an abstract value for a variable, and for a `Ref` its contents, which are a
# tuple, a dict, `Growing`, `Packed`, `Buffered` or `Records`. Only the location tells which.
Stored: TypeAlias = Any

clock = itertools.count(1)

DICTS = (dict, OrderedDict, defaultdict, Counter)


class Missing(enum.Enum):
    UNBOUND = "unbound"  # reading it is the user's error
    DEAD = "dead"  # this path never reads it


UNBOUND, DEAD = Missing.UNBOUND, Missing.DEAD


@dataclass(eq=False)
class Owner:
    """Something with mutable state in the store. `birth` tells which regions it is local to."""

    birth: int = field(default_factory=clock.__next__, init=False)


Location = tuple[Owner, str]


@dataclass(eq=False)
class Ref(Owner):
    """A list, dict or instance that exists only at compile time.

    Its contents are a tuple for a list, else a dict. Where two paths or passes each made their
    own, one stands for both, and all are `frozen`: new contents could not reach the right one.
    """

    cls: type
    regions: int  # how many run-time branches and loops were open when it was made
    frozen: bool = False
    # Its contents live on in another object, so it cannot itself leave the compiled code.
    is_copied: bool = False
    # That object stands for it after a branch or loop, and is not an item of a list.
    is_joined: bool = False
    # From this time a path that changes its keys is left to the tape, as they would differ by path.
    keeps_keys_from: int | None = None
    # It is stored in an outside object, or stands for one.
    is_kept: bool = False
    # The shape of what was last appended to it inside a branch or loop.
    row: Any = None
    # What a `defaultdict` calls for a missing key; UNBOUND if that is not known.
    factory: Any = UNBOUND
    # It was read from a list of records. With `item`, its contents are in that list's columns.
    is_record: bool = False
    item: Item | None = None

    @property
    def location(self) -> Location:
        return self, "contents"


class Extent(enum.Enum):
    """How much of a function an outline holds."""

    STATEMENTS = "statements"
    EXPRESSION = "expression"
    # Whole passes of a loop, given `(items, start, stop)`. The tape runs the one that ends it.
    PASSES = "passes"


class Consumption(NamedTuple):
    """What a generator hands its items to, and the flag that is true while more are wanted."""

    consume: Callable[[Abstract], None]
    running: Location | None
    # It is a context manager, which is always resumed.
    is_managed: bool = False


@dataclass(eq=False)
class Frame(Owner):
    """One activation of a function or comprehension."""

    scope: Scope
    source: Source
    function: Read  # the real function whose globals and closure cells are in reach
    parent: Frame | None = None
    trusted: bool = False  # srcad's own code: its globals need no guards
    is_sealed: bool = False  # a library's: it may neither change outside state nor make plain calls
    regions: int = 0  # how many run-time branches and loops were open when it began
    captured: bool = False  # a closure may read its variables after it has returned
    first_argument: Abstract = None
    loops: list[Location] = field(default_factory=list)
    consumption: Consumption | None = None
    # Set if these are only some statements of a function, which the tape is running.
    extent: Extent | None = None

    @property
    def skipping(self) -> Location:
        """True once `continue`, `break` or `return` has cut the current statements short."""
        return self, "$skip"

    @property
    def returned(self) -> Location:
        return self, "$returned"

    @property
    def result(self) -> Location:
        return self, "$result"


@dataclass(eq=False)
class Closure(Owner):
    """A function defined by the code being specialised."""

    node: Any
    frame: Frame
    defaults: tuple[Abstract, ...]
    keyword_defaults: dict[str, Abstract]


@dataclass(frozen=True, eq=False)
class Partial:
    """A bound method or a `functools.partial`."""

    function: Abstract
    args: tuple[Abstract, ...]
    kwargs: dict[str, Abstract] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Builtin:
    """A callable that the specialiser carries out itself: `run(machine, *args, **kwargs)`."""

    run: Callable[..., Abstract]


@dataclass(frozen=True, eq=False)
class External:
    """A mutable object from outside the unit. Each read of it is guarded."""

    read: Read


@dataclass(frozen=True, eq=False)
class Handle:
    """An object that a plain call returned, by its position in the table of such objects."""

    number: Operand


@dataclass(frozen=True, eq=False)
class Member:
    """A method of an object of a library's, about to be called."""

    owner: Abstract
    name: str


@dataclass(frozen=True, eq=False)
class Super:
    cls: type
    instance: Abstract


@dataclass(frozen=True, eq=False)
class Span:
    """A `range` with run-time bounds."""

    start: Operand
    stop: Operand
    step: Operand


@dataclass(eq=False)
class Iterator(Owner):
    """Can be consumed once. `items` is a `Sequence` or a `Stream`."""

    items: Any


@dataclass(eq=False)
class Pile(Owner):
    """The run-time stack of a list that grows in a loop. It was made inside `regions` regions."""

    stack: Value
    regions: int
    has_kind: bool = False
    # Its items were lists or tuples, and whether each was a list of its own, with no other name.
    is_nested: bool = False
    owns_rows: bool = True
    # It is a column of a population, whose rows may be written.
    is_written: bool = False


class Growing(NamedTuple):
    """The contents of a list whose length is known only at run time."""

    pile: Pile
    length: Operand
    last: Abstract


class Packed(NamedTuple):
    """The contents of such a list once it has been read: `array` has a row for each item."""

    array: Value
    is_builtin: bool | Value  # the items are Python's numbers; a Value where paths differ
    is_nested: bool = False
    owns_rows: bool = False


class Buffered(NamedTuple):
    """The contents of a list that is read while it grows: the first rows of `array`."""

    array: Value
    length: Operand
    is_builtin: bool


@dataclass(frozen=True, eq=False)
class Either:
    """`value` if the tag is 0, and else the one of `options` whose number the tag is."""

    value: Abstract
    tag: Abstract
    options: tuple[Any, ...]


def is_option(value: Abstract) -> bool:
    is_member = isinstance(value, enum.Enum) and not isinstance(value, Missing | int | float)
    return value is None or type(value) is str or is_member


@dataclass(frozen=True, eq=False)
class MaybeBound:
    value: Abstract
    bound: Abstract


@dataclass(frozen=True, eq=False)
class Conflict:
    """Different paths left values that no one kind describes. Only reading it is a failure."""

    reason: str


@dataclass(frozen=True, eq=False)
class NumberType(Conflict):
    """The type of a number that is Python's on some paths and NumPy's on others."""

    reason: str = "is the type of a number that differs from path to path"


# The constants that `Operand` does not list. The callables are classes and functions written in C.
Immutable: TypeAlias = (
    "bytes | range | frozenset[Any] | enum.Enum | types.ModuleType | types.UnionType"
    " | np.finfo[Any] | np.iinfo[Any] | Callable[..., Any]"
)
# What exists only while code is specialised, so that no `Call` can hold it.
Symbolic: TypeAlias = (
    Ref
    | Closure
    | Partial
    | Builtin
    | External
    | Handle
    | Member
    | Super
    | Span
    | Iterator
    | Either
    | MaybeBound
    | Conflict
)
Abstract: TypeAlias = "Operand | Immutable | Symbolic | tuple[Abstract, ...]"
# Abstract values in the specialiser's own lists and dicts, such as the keywords of a call.
Nested: TypeAlias = "Abstract | Sequence[Nested] | Mapping[Any, Nested]"

_CONSTANT_TYPES = (
    type(None),
    type(...),
    type(NotImplemented),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    frozenset,
    type,
    enum.Enum,
    np.generic,
    np.dtype,
    np.ufunc,
    np.finfo,
    np.iinfo,
    type(np.sum),
    types.ModuleType,
    types.UnionType,
    types.MethodDescriptorType,
    types.GetSetDescriptorType,
    types.WrapperDescriptorType,
)
_EXTENSIBLE = (int, float, complex, str, bytes, frozenset, np.generic)


def is_immutable(value: object) -> bool:
    """Whether a real object may stand for itself in the specialiser."""
    if isinstance(value, types.BuiltinFunctionType):
        return is_immutable(value.__self__)
    if isinstance(value, _EXTENSIBLE) and not isinstance(value, enum.Enum):
        return not is_heap_type(type(value))  # a subclass has attributes, which may change
    return isinstance(value, _CONSTANT_TYPES) and not isinstance(value, Missing)


def is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    return is_immutable(value)


def is_leaf(value: object) -> TypeGuard[Operand]:
    """Whether this is a number or array: something a branch or loop can hand on."""
    return type(value) is Value or operand_kind(value) is not None


def _is_operand(value: Abstract) -> TypeGuard[Operand]:
    return type(value) is Value or not isinstance(value, Symbolic)


def as_operand(value: Abstract) -> Operand:
    """For what is known to be a number or array, or a tuple of them. It converts nothing."""
    if not _is_operand(value):
        raise NotStatic(f"{describe(value)} is used as a number or array")
    return value


_READING_METHODS = (
    *("__getitem__", "__iter__", "__reversed__", "__len__", "__bool__", "__contains__"),
    *("__array__", "__array_ufunc__", "__array_function__"),
)


def reads_as_tuple(cls: type) -> bool:
    """Whether the class is a tuple whose items are got at in the usual ways."""
    return issubclass(cls, tuple) and all(
        getattr(cls, name, None) is getattr(tuple, name, None) for name in _READING_METHODS
    )


def rebuild_tuple(like: tuple[Any, ...], items: Sequence[Abstract]) -> tuple[Any, ...]:
    return tuple.__new__(type(like), items)


def describe(value: Nested) -> str:
    if isinstance(value, Value):
        return f"a {value.kind}"
    if isinstance(value, External):
        return f"a {type(value.read.value).__name__}"
    cls = value.cls if isinstance(value, Ref) else type(value)
    return _DESCRIPTIONS.get(cls, f"a {cls.__name__}")


_DESCRIPTIONS = {
    **dict.fromkeys((Closure, Partial, Builtin), "a function"),
    **dict.fromkeys((Handle, Member), "an object from a library"),
    Span: "a range",
    Iterator: "an iterator",
    Super: "super()",
    **dict.fromkeys((Conflict, NumberType, Either), "a value that differs from path to path"),
}
