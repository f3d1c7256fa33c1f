"""An active float keeps its derivative, or is refused, whatever holds it and whoever reads it."""

import collections
import dataclasses
import enum
import fractions
import itertools
import math
import operator
import weakref

import numpy as np
import pytest
from scipy.integrate import quad, solve_bvp

import srcad

pytestmark = pytest.mark.filterwarnings(
    "ignore::srcad.PerformanceWarning", "ignore:.*its steps are differentiated"
)

KEPT = []


@dataclasses.dataclass(frozen=True)
class Key:
    k: float


class Length(float):
    pass


class Hashed:
    def __init__(self, k):
        for _ in range(3):
            self.k = k

    def __hash__(self):
        return hash(self.k)


def a_key_that_is_an_object(a):
    keys = {Key(a): 1}
    return lambda: sum(key.k for key in keys)


def a_default_of_a_dataclass(a):
    @dataclasses.dataclass
    class Settings:
        k: float = a

    return lambda: Settings().k


def a_default_of_a_namedtuple(a):
    cls = collections.namedtuple("Settings", "k", defaults=[a])
    return lambda: cls().k


def a_class_made_by_type(a):
    instance = type("Settings", (), {"k": a})()
    return lambda: instance.k


def an_enum_made_by_a_call(a):
    cls = enum.Enum("Settings", {"k": a})
    return lambda: cls.k.value


def an_object_with_a_hash(a):
    made = Hashed(a)
    return lambda: made.k


def a_methodcaller(a):
    times = operator.methodcaller("__mul__", a)
    return lambda: times(1.0)


def an_exception(a):
    error = ValueError(a)
    return lambda: error.args[0]


def a_set_that_is_a_key(a):
    keys = {frozenset([a]): 1}
    return lambda: sum(k for key in keys for k in key)


def a_subclass_of_float(a):
    k = Length(a)
    return lambda: k


def a_weak_reference(a):
    KEPT[:] = [Key(a)]
    reference = weakref.ref(KEPT[0])
    return lambda: reference().k


def a_long_list_of_rows(a):
    rows = [(0, a), *enumerate([0.001] * 300)]
    return lambda: sum(weight for _, weight in rows)


def an_iterator(a):
    repeated = itertools.repeat(a)
    return lambda: next(repeated)


def a_pullback(a):
    _, pullback = srcad.vjp(lambda y: a * y * y, 0.5)
    return lambda: pullback(1.0)[0]


def beside_its_text(a):
    labelled = {f"k = {a}": a}
    return lambda: sum(k for label, k in labelled.items() if label)


def text(a):
    written = repr(a)
    return lambda: float(written)


def a_key_that_is_text(a):
    keys = {repr(a): 1}
    return lambda: sum(float(key) for key in keys)


def a_fraction(a):
    k = fractions.Fraction(a)
    return lambda: k


def loop(read):
    s = 0.3
    for _ in range(100):
        s = math.sin(read() * s + 0.2)
    return s


def integral(read):
    return quad(lambda x: math.sin(read() * x), 0, 1)[0]


def boundary_value(read):
    def ends(left, right):
        return np.array([left[0] - read()])

    return solve_bvp(lambda x, y: 0 * y + 1, ends, np.linspace(0, 1, 5), np.zeros((1, 5))).y[0, -1]


def inner_derivative(read):
    return srcad.grad(lambda x: read() * x * x)(0.4)


READERS = loop, inner_derivative, integral, boundary_value
OPEN = (
    *(a_key_that_is_an_object, a_default_of_a_dataclass, a_default_of_a_namedtuple),
    *(a_class_made_by_type, an_enum_made_by_a_call, an_object_with_a_hash),
    *(a_weak_reference, beside_its_text, a_long_list_of_rows, an_iterator),
)
# A solver cannot put another number in the place of the one that these hold.
SEALED = a_methodcaller, an_exception, a_set_that_is_a_key, a_pullback
LOST = a_subclass_of_float, a_fraction, text, a_key_that_is_text
REFUSED = [*itertools.product(SEALED, [boundary_value]), *itertools.product(LOST, READERS)]
RIGHT = [(h, r) for h in OPEN + SEALED for r in READERS if (h, r) not in REFUSED]


@pytest.mark.parametrize(("holder", "reader"), RIGHT)
def test_right(holder, reader):
    def f(a):
        return reader(holder(a))

    np.testing.assert_allclose(srcad.grad(f)(0.7), (f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize(("holder", "reader"), REFUSED)
def test_refused(holder, reader):
    with pytest.raises(srcad.SrcadError):
        srcad.grad(lambda a: reader(holder(a)))(0.7)
