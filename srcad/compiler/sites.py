"""The places where compiled code calls plain Python, and what those calls have been seen to give.

Compiled code needs the kind of each result. It is declared here, or noted while the tape runs the
line, and every call checks it.
"""

from __future__ import annotations

import enum
import time
from typing import Any, NamedTuple, TypeAlias

from srcad.compiler.recipes import Recipe
from srcad.datatypes import dataclass
from srcad.kinds import BOOL, FLOAT, INT, Array, Numeric, kind_of


class Other(enum.Enum):
    OBJECT = "object"  # compiled code holds it by a handle
    UNUSED = "unused"


Layout: TypeAlias = "Numeric | Other | tuple[Layout, ...] | None"


class Where(NamedTuple):
    """One operation of the user's, by the span of its text."""

    filename: str
    span: tuple[int | None, ...]  # as `co_positions` gives it
    operation: str


class Conduct(enum.Enum):
    """What becomes of a derivative that is given to the callee."""

    REPORTS = "reports"  # it only shows or times what it is given
    HIDES = "hides"  # the tape cannot follow it either, and marks what comes out as unknown
    MAY_FOLLOW = "may follow"  # the tape may be able to differentiate it


@dataclass(frozen=True, eq=False)
class Site:
    """`call` makes the function, its arguments and its keywords, from the site's operands."""

    where: Where
    call: Recipe
    layout: Layout
    conduct: Conduct
    # The positions among the given objects of those that it uses, and of its module's globals.
    given: tuple[int, ...]
    namespace: int
    function_name: str
    takes_handles: bool
    is_method: bool
    # It changes none of the objects that it is given.
    only_reads: bool
    # It is given arrays, lists or dicts that stand for the compiled code's own.
    takes_copies: bool


def is_in(item: Any, container: Any) -> bool:
    return item in container


def is_not_in(item: Any, container: Any) -> bool:
    return item not in container


DECLARED: dict[Any, Layout] = {
    **dict.fromkeys((time.time, time.perf_counter, time.process_time, time.monotonic), FLOAT),
    **dict.fromkeys((time.time_ns, time.perf_counter_ns, time.monotonic_ns, len, int), INT),
    **dict.fromkeys((str, repr, format, iter), Other.OBJECT),
    float: FLOAT,
    **dict.fromkeys((bool, is_in, is_not_in), BOOL),
}
_LONGEST_TUPLE, _DEEPEST_TUPLE = 16, 3
# A result that has changed its layout this often is left to the tape.
_MOST_CHANGES = 3
_seen: dict[Where, tuple[Layout, int]] = {}
# By file, how often one of its operations has given something new.
news: dict[str, int] = {}


def layout_of(value: Any, depth: int = 0) -> Layout:
    if type(value) is tuple and len(value) <= _LONGEST_TUPLE and depth < _DEEPEST_TUPLE:
        return tuple(layout_of(item, depth + 1) for item in value)
    kind = kind_of(value)
    if isinstance(kind, Array):
        return Array(kind.dtype, kind.ndim, True)
    return kind or (None if value is None else Other.OBJECT)


def note(where: Where, result: Any) -> bool:
    """Notes what an operation gave, and returns whether that is news."""
    layout = layout_of(result)
    known, changes = _seen.get(where, (Other.UNUSED, -1))
    if layout == known or changes >= _MOST_CHANGES:
        return False
    _seen[where] = layout, changes + 1
    news[where.filename] = news.get(where.filename, 0) + 1
    return True


def expected(where: Where) -> Layout:
    """UNUSED if nothing can be expected."""
    layout, changes = _seen.get(where, (None, _MOST_CHANGES))
    return Other.UNUSED if changes >= _MOST_CHANGES else layout


def leaves(layout: Layout) -> list[Numeric | Other]:
    """What a site returns to compiled code: one number or array for each of these."""
    if isinstance(layout, tuple):
        return [leaf for part in layout for leaf in leaves(part)]
    return [] if layout is None or layout is Other.UNUSED else [layout]


class SiteCall:
    """What compiled code calls at a site. It returns a tuple with an item for each leaf."""

    __slots__ = ()

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        raise NotImplementedError
