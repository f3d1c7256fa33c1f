"""Dataclass arguments that have computed attributes from their fields before the call."""

import dataclasses
import functools
import itertools
import logging
import math
import pathlib
from dataclasses import InitVar, dataclass, field

import numpy as np
import pytest

import srcad
from tests.reference import assert_close, differences, is_compiled

V = np.array([0.5, 1.5, -0.7])


@dataclass
class Plain:
    k: float
    v: np.ndarray

    def __post_init__(self):
        if self.k < 0:
            raise ValueError("k is negative")
        print("made")
        self.v = np.asarray(self.v, dtype=float)
        self.a, self.b = self.k**2, np.sin(self.v) * self.k


@dataclass(frozen=True, slots=True)
class Declared:
    k: float
    v: np.ndarray
    a: float = field(init=False)
    b: np.ndarray = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "a", math.exp(self.k))
        object.__setattr__(self, "b", self.v[::-1])


@dataclass
class Cached:
    k: float
    v: np.ndarray

    @functools.cached_property
    def a(self):
        return self.k * sum(t * t for t in self.v)

    @functools.cached_property
    def b(self):
        return self.v * self.a


@dataclass
class Built:
    k: float
    v: np.ndarray
    name: str = "Built"

    def __post_init__(self):
        self.name = self.name.lower()
        self.inner, self.grid, self.parts = Plain(self.k, self.v), np.linspace(0, 1, 3), []
        for t in self.v:
            self.parts.append(t * self.k)
        self.fill()

    def fill(self):
        self.table = np.zeros(3)
        self.table[1:] += self.v[:2] ** 2

    a = property(lambda self: self.inner.a + self.parts[1])
    b = property(lambda self: self.table + self.grid)


@dataclass
class Inheriting(Plain):
    def __post_init__(self):
        super().__post_init__()
        self.log, self.law = logging.getLogger(__name__), self.cubic
        self.b = self.b + np.random.default_rng(1).normal(size=3)

    def cubic(self):
        return self.k**3

    a = property(lambda self: self.law(), lambda self, value: None)


@dataclass
class Fields:
    k: float
    v: np.ndarray


class Slotted(Fields):
    __slots__ = ("a", "b")

    def __init__(self, k, v):
        super().__init__(k, v)
        self.a, self.b = k * k, v * k


def energy(p):
    return p.a * p.k + np.sum(p.b * p.v**2)


def overwriting(p):
    p.v[0] *= p.k
    p.b[1] *= p.a
    return energy(p)


@pytest.mark.parametrize("cls", [Plain, Declared, Cached, Built, Inheriting, Slotted])
@pytest.mark.parametrize("f", [energy, overwriting])
def test_derived_attributes_follow_their_fields(cls, f, capsys):
    def made(k=1.3, v=V):
        p = cls(k, v.copy())
        energy(p)
        return p

    dk, dv = (differences(lambda k, v: f(made(k, v)), (1.3, V), n) for n in (0, 1))
    for derivative in (srcad.grad(f), srcad.grad(f).general):
        p, plain = made(), made()
        capsys.readouterr()
        g = derivative(p)
        assert capsys.readouterr().out == ""
        assert type(g) is cls
        assert_close([g.k, *g.v], [dk, *dv])
        f(plain)
        assert_close([p.a, *p.b, *p.v], [plain.a, *plain.b, *plain.v])
    assert_close(srcad.jvp(f, (made(),), (made(2.0, V**2),))[1], 2 * dk + V**2 @ dv)


def test_a_derived_field_has_no_gradient_of_its_own():
    g = srcad.grad(energy, unconnected="error")(Declared(1.3, V))
    assert g.a == 0 and g.b.tolist() == [0, 0, 0]
    assert srcad.grad(energy)(Plain(1.3, V)).b is None


def test_second_derivatives():
    assert_close(srcad.hessian(lambda p: p.a * p.k)(Plain(1.3, V)).k.k, 6 * 1.3)

    def slope(k):
        return srcad.grad(lambda p: p.a)(Declared(k, V)).k

    assert_close(srcad.grad(slope)(1.3), math.exp(1.3))


made_so_far, serial, count = [], itertools.count(), 0
rng = np.random.default_rng(0)


def counted(p):
    global count
    count += 1


def listed(p):
    made_so_far.append(p)


def stored(p):
    made_so_far[:] = [p]


def marked(p):
    type(p).last = p


@dataclass
class Noisy:
    k: float
    effect: object

    def __post_init__(self):
        self.a, self.label = self.k**2, "noisy"
        self.effect(self)


@pytest.mark.parametrize(
    "effect", [counted, listed, stored, marked, lambda p: next(serial), lambda p: rng.normal()]
)
def test_side_effects_are_not_repeated(effect):
    def state():
        last = getattr(Noisy, "last", None)
        return count, [*map(id, made_so_far)], id(last), repr(serial), rng.bit_generator.state

    p = Noisy(1.5, effect)
    before = state()
    with pytest.raises(srcad.SrcadError, match=r"(?s)`a` of a Noisy.*in a property"):
        srcad.grad(lambda p: p.a * p.k)(p)
    with pytest.raises(srcad.SrcadError, match="`a` of a Noisy"):
        srcad.jvp(lambda p: p.a * p.k, (p,), (p,))
    assert srcad.grad(lambda p: p.k * len(p.label) * (p.a > 0))(p).k == 5
    assert srcad.grad(lambda p: p.k * srcad.stop_gradient(p).a)(p).k == 2.25
    assert srcad.grad(lambda x, p: x * p.a)(1.0, p) == 2.25
    assert state() == before


@dataclass
class Scaled:
    k: float
    scale: InitVar[float] = 1.0

    def __post_init__(self, scale):
        self.a = self.k * scale


@dataclass
class Normalised:
    v: np.ndarray

    def __post_init__(self):
        self.v = self.v / self.v.sum()
        self.a = self.v[0] ** 2


@dataclass
class Lazy:
    k: float
    _a: float | None = field(default=None, init=False)

    @property
    def a(self):
        if self._a is None:
            self._a = self.k**2
        return self._a


@dataclass
class Closed:
    k: float

    def __post_init__(self):
        self.curve = lambda t: t * self.k

    a = property(lambda self: self.curve(2.0))


def test_what_cannot_be_made_again_is_refused():
    stale = Plain(1.0, V)
    stale.k = 2.0
    for p in (stale, Scaled(0.0, 3.0), Normalised(np.ones(2)), Lazy(2.0), Closed(2.0)):
        assert math.isfinite(p.a)
        with pytest.raises(srcad.SrcadError, match="computed from the fields"):
            srcad.grad(lambda p: p.a)(p)


@dataclass
class Layer:
    k: float
    n: int
    w: np.ndarray = field(init=False)

    def __post_init__(self):
        self.w = rng.normal(size=self.n)


def test_a_field_that_no_other_leads_to_has_its_own_gradient():
    p = Layer(2.0, 3)
    g = srcad.grad(lambda p: p.k * p.w.sum())(p)
    assert_close([g.k, *g.w], [p.w.sum(), 2, 2, 2])


def test_state_and_constants_are_not_refused():
    @dataclass
    class Meter:
        k: float
        total: float = field(default=0.0, init=False)

        def __post_init__(self):
            self.file, self.gain = pathlib.Path("runs") / str(1), 2.0

        def step(self):
            self.total += self.gain * self.k**2
            return self.total

    p = Meter(3.0)
    assert srcad.grad(Meter.step)(p).k == 12
    assert p.total == 18


def test_a_reference_back_to_the_instance_is_refused_only_when_read():
    @dataclass
    class Owner:
        k: float

        def __post_init__(self):
            self.part = Fields(1.0, self)

    assert srcad.grad(lambda p: p.k**2)(Owner(3.0)).k == 6
    with pytest.raises(srcad.SrcadError, match="`part` of a"):
        srcad.grad(lambda p: p.part.v.k)(Owner(3.0))


def test_derived_settings_still_compile():
    @dataclass
    class Sized:
        v: np.ndarray
        n: int = field(init=False)

        def __post_init__(self):
            self.n = len(self.v)

    derivative = srcad.grad(lambda p: p.v.sum() / p.n)
    assert dataclasses.astuple(derivative(Sized(V)))[1] is None
    assert is_compiled(derivative, Sized(V))
