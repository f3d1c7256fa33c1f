"""Python's containers and iterators, which move references about and compute no floats."""

import bisect
import collections
import enum
import functools
import heapq
import itertools
import operator
import types
from dataclasses import field
from typing import Any

from srcad.datatypes import dataclass
from srcad.rules.declare import structural, zero_gradient
from srcad.rules.entry import Effect


class Use(enum.Enum):
    """What a structural callable does with an argument, besides keeping it."""

    ITERATES = "iterates"
    ITERATES_TWO_DEEP = "iterates over each of its items"
    READS_PAIRS = "reads a mapping or pairs"
    CALLS = "calls"


@dataclass(frozen=True)
class Uses:
    leading: tuple[Use | None, ...] = ()
    rest: Use | None = None
    named: dict[str, Use] = field(default_factory=dict)


uses: dict[Any, Uses] = {}

# Every other method of these keeps or returns the very objects that it is given.
CONTAINERS = frozenset(
    {list, tuple, dict, set, frozenset, slice, range, object, type, property, super}
    | {collections.deque, collections.OrderedDict, collections.defaultdict}
    | {types.SimpleNamespace, types.MappingProxyType, BaseException}
)

_EACH, _CALLS, _PAIRS = Use.ITERATES, Use.CALLS, Use.READS_PAIRS


def _declare(*functions: Any, how: Uses, **facts: Any) -> None:
    structural(*functions, **facts)
    uses.update(dict.fromkeys(functions, how))


_declare(
    *(list, tuple, set, frozenset, enumerate, collections.deque, any, all),
    *(itertools.islice, itertools.cycle, itertools.tee, itertools.pairwise),
    *(itertools.permutations, itertools.combinations, itertools.combinations_with_replacement),
    *([itertools.batched] if hasattr(itertools, "batched") else []),
    dict.fromkeys,
    how=Uses((_EACH,), named={"iterable": _EACH}),
)
_declare(
    *(zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress),
    how=Uses(rest=_EACH),
)
_declare(
    *(map, filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile),
    how=Uses((_CALLS,), _EACH),
)
_declare(functools.reduce, how=Uses((_CALLS, _EACH)))
_declare(itertools.starmap, how=Uses((_CALLS, Use.ITERATES_TWO_DEEP)))
_declare(itertools.chain.from_iterable, how=Uses((Use.ITERATES_TWO_DEEP,)))
_declare(sorted, itertools.groupby, how=Uses((_EACH, _CALLS), named={"key": _CALLS}))
_declare(dict, collections.OrderedDict, how=Uses((_PAIRS,)))
_declare(collections.defaultdict, how=Uses((None, _PAIRS)))
_declare(tuple.__new__, how=Uses((None, _EACH)))
_declare(
    *(list.extend, list.__iadd__, list.__init__, set.update, set.union, set.__init__),
    *(collections.deque.extend, collections.deque.extendleft, collections.deque.__iadd__),
    collections.deque.__init__,
    how=Uses((None, _EACH)),
    effect=Effect.WRITES,
)
_declare(
    *(dict.update, dict.__init__, dict.__ior__),
    *(collections.OrderedDict.update, collections.OrderedDict.__init__),
    how=Uses((None, _PAIRS)),
    effect=Effect.WRITES,
)
_declare(
    list.sort,
    bisect.insort_left,
    bisect.insort_right,
    how=Uses(named={"key": _CALLS}),
    effect=Effect.WRITES,
)

structural(
    *(list.append, list.insert, list.pop, dict.pop, dict.setdefault),
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop),
    effect=Effect.WRITES,
)
structural(
    *(slice, super, property, staticmethod, classmethod, functools.partial, itertools.repeat),
    *(types.SimpleNamespace, types.MappingProxyType, types.MethodType),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller, functools.cmp_to_key),
)

zero_gradient(isinstance, issubclass, callable, type, inspects=True, total=True)
zero_gradient(len, range, id, hash, dir, ord, chr, operator.length_hint, operator.contains)
zero_gradient(operator.is_, operator.is_not, bisect.bisect_left, bisect.bisect_right)
zero_gradient(print, breakpoint, effect=Effect.OBSERVABLE)
