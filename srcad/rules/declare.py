"""Decorators that declare built-in rules.

The first callable is the entry's own; the rest are other spellings with the same parameters,
which an override of the first also covers. Keywords set the facts of `Entry`. A rule's parameter
list says which arguments it handles: a call with any other is refused by name.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from srcad.rules import shapes, table
from srcad.rules.entry import Complex, Entry, Form, Rule

R = TypeVar("R", bound=Rule)

_HOMES = (
    *("numpy", "numpy.linalg", "numpy.fft", "operator"),
    *("scipy.special", "scipy.linalg", "srcad.nn"),
)

# Every spelling declared so far, with its entry.
declared: list[tuple[Any, Entry]] = []


def name_of(function: Any) -> str:
    """The dotted name that a user would import a callable by."""
    short = getattr(function, "__name__", None) or type(function).__name__
    for home in _HOMES:
        if vars(sys.modules.get(home, sys)).get(short) is function:
            return f"{home}.{short}"
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not inspect.ismodule(owner) and not isinstance(function, type):
        return f"{name_of(owner)}.{short}"
    module = getattr(function, "__module__", None)
    qualified = getattr(function, "__qualname__", short)
    return qualified if module in (None, "builtins") else f"{module}.{qualified}"


def declare(function: Any, *spellings: Any, form: Form, **facts: Any) -> Entry:
    entry = Entry(function, facts.pop("name", None) or name_of(function), form, **facts)
    for spelling in (function, *spellings):
        table.add_builtin(spelling, entry)
        declared.append((spelling, entry))
    return entry


def _decorator(field: str, functions: tuple[Any, ...], **facts: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        fields: dict[str, Any] = {**facts, field: rule}
        declare(functions[0], *functions[1:], **fields)
        return rule

    return register


def elementwise(*functions: Any, **facts: Any) -> Callable[[R], R]:
    """`partials(out, *args)` returns one slope per argument (bare if one); None is zero."""
    defaults = {"operands": None, "complex": Complex.HOLOMORPHIC, "shape": shapes.broadcast}
    return _decorator("partials", functions, form=Form.ELEMENTWISE, **defaults | facts)


def linear(*functions: Any, **facts: Any) -> Callable[[R], R]:
    """`transpose(g, out, *args)` of a function that is linear in all its operands together."""
    defaults = {"complex": Complex.HOLOMORPHIC}
    return _decorator("gradient", functions, form=Form.LINEAR, **defaults | facts)


def multilinear(*functions: Any, **facts: Any) -> Callable[[R], R]:
    """`transposes(g, out, *args)` of a function that is linear in each operand separately."""
    defaults = {"operands": 2, "complex": Complex.HOLOMORPHIC}
    return _decorator("gradient", functions, form=Form.MULTILINEAR, **defaults | facts)


def explicit(*functions: Any, jvp: Rule, **facts: Any) -> Callable[[R], R]:
    """`gradient(g, out, *args)`, with `jvp(tangents, out, *args)` beside it.

    `tangents` has one item per operand: zeros for a constant, None for what holds no floats.
    For a function with several results, `g` and `out` are tuples, with zeros for the unused.
    """
    return _decorator("gradient", functions, form=Form.EXPLICIT, jvp=jvp, **facts)


def composite(*functions: Any, library_value: Any = False, **facts: Any) -> Callable[[R], R]:
    """`definition(*args)` computes the same result, views and writes from other callables.

    With `library_value`, it gives only the derivative, and the function itself gives the value.
    """
    defaults = {"operands": None, "complex": Complex.HANDLED}
    register: Callable[[Any], Any]
    register = _decorator("definition", functions, form=Form.COMPOSITE, **defaults | facts)
    if not library_value:
        return register

    def register_derivative(definition: R) -> R:
        from srcad.rules.python.library_values import with_library_value  # it declares rules

        register(with_library_value(definition, facts.get("name") or name_of(functions[0])))
        return definition

    return register_derivative


def zero_gradient(*functions: Any, **facts: Any) -> None:
    """Declares separate callables whose results hold no derivative."""
    for function in functions:
        declare(function, form=Form.ZERO, **facts)


def structural(*functions: Any, **facts: Any) -> None:
    """Declares separate callables that move references about and compute no floats."""
    for function in functions:
        declare(function, form=Form.STRUCTURAL, **facts)
