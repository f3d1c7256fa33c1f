"""Python's operators, for numbers, arrays and objects that overload them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import runtime
from srcad.rules import table, user
from srcad.rules.entry import Entry, Form, UnhandledArgument
from srcad.tape.libraries import is_frame
from srcad.tape.operations import ties
from srcad.tape.operations.indexing import record_write, write
from srcad.tape.operations.opaque import call_opaque
from srcad.tape.operations.operands import OTHER_TYPE, as_operand, is_involved
from srcad.tape.operations.primitives import apply_rule, call_entry
from srcad.tape.steps.rule_steps import Arithmetic, ArithmeticPlans
from srcad.tape.values.buffers import Cell
from srcad.tape.values.classes import find, python_method, special_method
from srcad.tape.values.reach import LEAVES
from srcad.tape.values.structures import NUMBERS, is_plain

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

Binary = Callable[["Sweep", Any, Any], Any]

_DOUBLE = np.dtype(float)
_DOUBLES = frozenset({float, np.float64})
_SIMPLE = _DOUBLES | {int}
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, type(None)})
_ENTRYWISE = frozenset({"add", "sub", "mul", "truediv", "pow"})
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_overrides = user.overrides.get


def _builtin(function: Any) -> Entry:
    entry = table.builtin(function)
    assert entry is not None
    return entry


@functools.cache
def binary(name: str) -> Binary:
    function = getattr(operator, name)
    entry, short = _builtin(function), name.rstrip("_")
    plans = ArithmeticPlans(entry)

    def general(sweep: Sweep, a: Any, b: Any) -> Any:
        if not (is_plain(a) and is_plain(b)):
            return _overloaded(sweep, function, short, a, b)
        if sweep.is_customized():
            return call_entry(sweep, function, sweep.entry_of(function), (a, b), {})
        if entry.form is Form.ZERO:
            is_logged = sweep.saved.logger is not None
            return call_entry(sweep, function, entry, (a, b), {}) if is_logged else function(a, b)
        return apply_rule(sweep, function, entry, (a, b), {})

    def may_be_active(sweep: Sweep, a: Any, b: Any) -> bool:
        cells = sweep.cells
        return id(a) in cells or id(b) in cells or sweep.is_nested or bool(sweep.digests)

    def piecewise_constant(sweep: Sweep, a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS and sweep.is_simple and not _overrides():
            if (a == b or not (a and b)) and may_be_active(sweep, a, b):
                ties.compared(sweep, entry.function, (a, b), {})
            return function(a, b)
        ties.compared(sweep, entry.function, (a, b), {})
        return general(sweep, a, b)

    def arithmetic(sweep: Sweep, a: Any, b: Any) -> Any:
        if type(a) not in _SIMPLE or type(b) not in _SIMPLE or not sweep.is_simple or _overrides():
            return general(sweep, a, b)
        cells = sweep.cells
        left, right = cells.get(id(a)), cells.get(id(b))
        out = arithmetic(sweep.outer, a, b) if sweep.is_nested else function(a, b)  # type: ignore[arg-type]
        if left is None:
            if right is None:
                return out
            origins = right.origins
        else:
            origins = left.origins if right is None else left.origins | right.origins
        if type(out) not in _DOUBLES:
            return general(sweep, a, b)
        result = cells[id(out)] = Cell(out, _DOUBLE, origins)
        plan = plans[left is not None, right is not None]
        sweep.tape.append(Arithmetic(plan, result, a, b, left, right))
        return out

    if entry.form is Form.ZERO:
        return piecewise_constant
    return arithmetic if entry.form is Form.ELEMENTWISE else general


def _overloaded(sweep: Sweep, function: Any, name: str, a: Any, b: Any) -> Any:
    """An operator with an operand that is not a plain number or array."""
    left, right = type(a), type(b)
    if left in _CONTAINERS and (right in _CONTAINERS or right is int):
        return function(a, b)
    if name in _MIRRORS and (issubclass(left, np.dtype) or (left in LEAVES and right in LEAVES)):
        return function(a, b)
    if name in _ENTRYWISE and all(is_plain(x) or is_frame(x) for x in (a, b)):
        return call_opaque(sweep, function, (a, b), {})  # straight to the adapter for pandas
    if left in (str, bytes):
        if name in _MIRRORS or not is_involved(sweep, (a, b)):
            return function(a, b)
        return call_opaque(sweep, function, (a, b), {}, "text cannot hold a derivative")
    if (
        name not in _MIRRORS
        and Fraction in (left, right)
        and not _DOUBLES.isdisjoint((left, right))
    ):
        floats = (sweep.call(float, x) if type(x) is Fraction else x for x in (a, b))
        return sweep.call(function, *floats)
    mirrored = f"__{_MIRRORS[name]}__" if name in _MIRRORS else f"__r{name}__"
    attempts = _attempts(name, mirrored, a, b)
    for owner, method_name, other in attempts:
        if python_method(type(owner), method_name) is None:
            if _is_numeric_operation(owner, method_name, other, is_right=owner is b):
                return _by_numpy(sweep, function, mirrored, a, b)
            if _gives_way(owner, other):
                continue
        if method := special_method(owner, method_name):
            result = sweep.link(method)(other)
            if result is not NotImplemented:
                return result
    if any(python_method(type(owner), method_name) for owner, method_name, _ in attempts):
        if name in ("eq", "ne"):
            return (a is b) == (name == "eq")
        if not isinstance(a, list | tuple):
            names = f"{left.__name__!r} and {right.__name__!r}"
            raise TypeError(f"unsupported operand type(s) for {name}: {names}")
    return function(a, b)


def _attempts(name: str, mirrored: str, a: Any, b: Any) -> list[tuple[Any, str, Any]]:
    """Each operand with its method and the other operand, in the order that Python tries them."""
    left, right = type(a), type(b)
    direct, reflected = (a, f"__{name}__", b), (b, mirrored, a)
    if left is right:
        return [direct, reflected] if name in _MIRRORS else [direct]
    is_refined = find(right.__mro__, mirrored) is not find(left.__mro__, mirrored)
    comes_first = issubclass(right, left) and (is_refined or name in _MIRRORS)
    return [reflected, direct] if comes_first else [direct, reflected]


def _is_numeric_operation(owner: Any, method_name: str, other: Any, is_right: bool) -> bool:
    """Whether a method that is written in C does arithmetic on these operands."""
    if isinstance(owner, np.ndarray | np.generic):
        return is_right or not _numpy_defers(owner, other)
    if type(owner) in NUMBERS:
        return isinstance(other, int | float | complex)
    return isinstance(owner, int | float) and special_method(owner, method_name) is not None


def _gives_way(owner: Any, other: Any) -> bool:
    """Whether a method that is written in C, and does no arithmetic here, is passed over."""
    if isinstance(owner, np.ndarray | np.generic) or type(owner) in NUMBERS | _CONTAINERS:
        return True
    return isinstance(owner, list | tuple) and isinstance(other, np.ndarray | np.generic)


def _numpy_defers(array: Any, other: Any) -> bool:
    """Whether NumPy leaves an operator to the other operand."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    priority: float = getattr(other, "__array_priority__", -np.inf)
    return bool(priority > array.__array_priority__)


def _by_numpy(sweep: Sweep, function: Any, mirrored: str, a: Any, b: Any) -> Any:
    entry = sweep.entry_of(function)
    if any(python_method(type(x), "__array_ufunc__") for x in (a, b)):
        return sweep.call(entry.function, a, b)
    is_foreign = not any(hasattr(b, name) for name in ("__len__", "__array__"))
    if isinstance(a, np.generic) and is_foreign and python_method(type(b), mirrored):
        # NumPy hands an object that it cannot read a Python number.
        return sweep.call(special_method(b, mirrored), sweep.call(a.item))
    if (
        isinstance(a, np.generic | list | tuple)
        and isinstance(b, np.generic | list | tuple)
        and function is operator.mul
    ):
        return function(a, b)
    if not is_involved(sweep, (a, b)) and not entry.user:
        return sweep.outer.call(function, a, b)
    try:
        operands = as_operand(sweep, a), as_operand(sweep, b)
    except UnhandledArgument as error:
        if entry.form is Form.ZERO:
            return function(a, b)
        return call_opaque(sweep, function, (a, b), {}, str(error), entry.name, OTHER_TYPE)
    return call_entry(sweep, function, entry, operands, {})


def unary(name: str) -> Callable[[Sweep, Any], Any]:
    function = getattr(operator, name)

    def operate(sweep: Sweep, a: Any) -> Any:
        if type(a) is int:
            return function(a)
        if python_method(type(a), f"__{name}__"):
            return sweep.call(special_method(a, f"__{name}__"))
        return call_entry(sweep, function, sweep.entry_of(function), (a,), {})

    return operate


def in_place(name: str) -> Binary:
    """`a += b` and its like, which overwrite an array and make a new number."""
    short = name.rstrip("_")
    function, pure = getattr(operator, f"i{short}"), binary(name)
    accumulation = {"add": runtime.add_to, "sub": runtime.subtract_from}.get(name)

    def update(sweep: Sweep, a: Any, b: Any) -> Any:
        if type(a) in NUMBERS:
            return pure(sweep, a, b)
        if type(a) is np.ndarray:
            return on_array(sweep, a, b)
        # The other operand's reflected method comes before a list's own concatenation.
        is_reflected = type(a) is list and isinstance(b, np.ndarray)
        if not is_reflected and (method := special_method(a, f"__i{short}__")):
            result = sweep.link(method)(b)
            if result is not NotImplemented:
                return result
        return pure(sweep, a, b)

    def on_array(sweep: Sweep, a: Any, b: Any) -> Any:
        if a.dtype.kind in "biu" or not is_involved(sweep, (a, b)):
            if not is_plain(b):
                sweep.saved.copy_before_write(a)
                return sweep.outer.call(function, a, b)
            sweep.saved.overwrite(function, a, b)
            return a
        try:
            b = as_operand(sweep, b)
            as_operand(sweep, a)
        except UnhandledArgument as error:
            return call_opaque(sweep, function, (a, b), {}, str(error), None, OTHER_TYPE)
        if accumulation is not None and not sweep.is_customized():
            source = sweep.ref(b)
            sweep.saved.overwrite(function, a, b)
            record_write(sweep, accumulation, a, (...,), source)
            return a
        result = pure(sweep, a, b)
        if result.shape != a.shape or not np.can_cast(result.dtype, a.dtype, "same_kind"):
            return function(a, b)  # raises NumPy's own error
        write(sweep, operator.setitem, a, ..., result)
        return a

    return update
