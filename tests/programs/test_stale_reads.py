"""What changes between calls is seen. Each function is linear, so `f(1.0)` is its gradient."""

import abc
import collections
import dataclasses
import sys
import types

import pytest

import srcad


def assert_follows(f, change):
    df = srcad.grad(f)
    before = df(1.0)
    assert before == f(1.0)
    change()
    assert df(1.0) == f(1.0) != before


def test_default_of_a_namedtuple():
    Pair = collections.namedtuple("Pair", "v k", defaults=[2.0])
    assert_follows(lambda x: x * Pair(x).k, lambda: setattr(Pair.__new__, "__defaults__", (5.0,)))


@pytest.mark.parametrize("kw_only", [False, True])
def test_default_of_a_dataclass(kw_only):
    @dataclasses.dataclass(kw_only=kw_only)
    class Settings:
        k: float = 2.0
        more: list = dataclasses.field(default_factory=list)

    def change():
        if kw_only:
            Settings.__init__.__kwdefaults__["k"] = 5.0
        else:
            Settings.__init__.__defaults__ = (5.0, Settings.__init__.__defaults__[1])

    assert_follows(lambda x: x * (Settings().k + len(Settings().more)), change)


@pytest.mark.parametrize("base", [str, bytes, frozenset, int, float])
def test_attribute_of_a_subclass_of_a_constant(base):
    cls = type("Unit", (base,), {"k": 2.0})
    unit = cls()
    assert_follows(lambda x: x * unit.k, lambda: setattr(cls, "k", 3.0))


@pytest.mark.parametrize("value", [types.SimpleNamespace(), 0.5])
def test_virtual_subclass(value):
    marked = abc.ABCMeta("Marked", (), {})
    assert_follows(
        lambda x: x * (2 if isinstance(value, (str, marked)) else 1),
        lambda: marked.register(type(value)),
    )


def test_type_of_a_key():
    table = {1: None}

    def change():
        table.clear()
        table[1.0] = None

    assert_follows(lambda x: sum(x * (3 if isinstance(k, int) else 5) for k in table), change)


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("__bool__", lambda self: False),
        ("__len__", lambda self: 0),
        ("__call__", lambda self: 0),
        ("__setattr__", lambda self, name, value: object.__setattr__(self, name, 2 * value)),
        ("__new__", lambda cls, v: types.SimpleNamespace(v=7 * v)),
    ],
)
def test_hook_added_to_a_class(name, hook):
    class Box:
        def __init__(self, v):
            self.v = v

    def f(x):
        box = Box(x)
        return box.v * (2 if box else 3) * (5 if callable(box) else 1)

    assert_follows(f, lambda: setattr(Box, name, hook))


def test_which_objects_are_the_same():
    pair = [types.SimpleNamespace(), types.SimpleNamespace()]
    assert_follows(
        lambda x: x * (2 if pair[0] is pair[1] else 3), lambda: pair.__setitem__(1, pair[0])
    )


def test_module_that_is_imported_afresh(monkeypatch):
    def load(k):
        monkeypatch.setitem(sys.modules, "settings_of_a_model", types.ModuleType("settings"))
        sys.modules["settings_of_a_model"].k = k

    def f(x):
        import settings_of_a_model

        return x * settings_of_a_model.k

    load(2.0)
    assert_follows(f, lambda: load(3.0))
