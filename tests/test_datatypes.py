"""srcad's own dataclasses compare, hash and print as the standard library's do."""

import dataclasses
import itertools
import math

import pytest

from srcad import datatypes


def instances(decorator, count, **options):
    """Of a class with `count` compared fields, and of a subclass with the same values."""
    members = {"__annotations__": dict.fromkeys([*"abc"[:count], "note"], object)}
    members["note"] = dataclasses.field(default=None, compare=False, repr=False)
    cls = decorator(**options)(type("Point", (), members))
    heir = decorator(**options)(type("Heir", (cls,), {}))
    rows = list(itertools.product([1, 1.0, "1", math.nan], repeat=count))
    return [kind(*row, note) for kind in (cls, heir) for row in rows for note in "xy"]


def behaviour(items):
    distinct = len(set(items)) if items[0].__hash__ else None
    return [*map(repr, items)], [a == b for a in items for b in (*items, None)], distinct


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("eq", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("slots", [True, False])
def test_as_the_standard_decorator(count, eq, frozen, slots):
    options = {"eq": eq, "frozen": frozen, "slots": slots}
    expected = behaviour(instances(dataclasses.dataclass, count, **options))
    assert behaviour(instances(datatypes.dataclass, count, **options)) == expected


def test_a_class_keeps_its_own_methods():
    @datatypes.dataclass(frozen=True)
    class Word:
        text: str

        def __repr__(self):
            return self.text

        def __hash__(self):
            return len(self.text)

    assert (repr(Word("abc")), hash(Word("abc")), Word("abc")) == ("abc", 3, Word("abc"))
