"""Spells one operation the way a person would: as an operator, a subscript, a method or a call."""

import ast
import keyword
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.backends.python.literals import builtin_number, is_plain_dtype, literal
from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.ir.nodes import Call, Operand, Value, operand_kind
from srcad.compiler.ir.subroutines import as_tape
from srcad.kinds import Array, Opaque, Scalar, is_inexact
from srcad.rules.table import key_of
from srcad.runtime.scalars import largest, smallest

BINARY: dict[Any, ast.operator] = {
    operator.add: ast.Add(),
    operator.sub: ast.Sub(),
    operator.mul: ast.Mult(),
    operator.truediv: ast.Div(),
    operator.floordiv: ast.FloorDiv(),
    operator.mod: ast.Mod(),
    operator.pow: ast.Pow(),
    operator.matmul: ast.MatMult(),
    operator.and_: ast.BitAnd(),
    operator.or_: ast.BitOr(),
    operator.xor: ast.BitXor(),
    operator.lshift: ast.LShift(),
    operator.rshift: ast.RShift(),
}
COMPARISONS: dict[Any, ast.cmpop] = {
    operator.lt: ast.Lt(),
    operator.le: ast.LtE(),
    operator.gt: ast.Gt(),
    operator.ge: ast.GtE(),
    operator.eq: ast.Eq(),
    operator.ne: ast.NotEq(),
}
UNARY: dict[Any, ast.unaryop] = {
    operator.neg: ast.USub(),
    operator.pos: ast.UAdd(),
    operator.invert: ast.Invert(),
    operator.not_: ast.Not(),
}
_UPDATES: dict[Any, ast.operator] = {rt.add_to: ast.Add(), rt.subtract_from: ast.Sub()}
_METHODS = {rt.snapshot: "copy", rt.push: "append", rt.pop: "pop"}
_SYNONYMS = {operator.abs: abs, operator.truth: bool, rt.scatter_add: np.add.at}
# These differ from the builtins only where an integer ties with a float.
_EXTREMES = {largest: max, smallest: min}
_FLOAT_BY_DEFAULT: tuple[Any, ...] = (np.zeros, np.ones, np.empty)
_ATTRIBUTES = (types.GetSetDescriptorType, types.MemberDescriptorType)
_STATEMENTS = (operator.setitem, rt.add_to, rt.subtract_from, rt.throw)


def same(value: Any) -> Any:
    """Printed as its argument alone, so that a call of it is a plain assignment."""
    return value


def attribute_name(function: Any) -> str | None:
    """The `T` of `np.ndarray.T`, or of its `__get__`."""
    if type(function) is types.MethodWrapperType and function.__name__ == "__get__":
        function = function.__self__
    return function.__name__ if isinstance(function, _ATTRIBUTES) else None


def is_statement(call: Call) -> bool:
    return key_of(call.function) in _STATEMENTS


def negate(test: ast.expr) -> ast.expr:
    """The opposite of a condition. `<` does not become `>=`, which differs for NaN."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.NotEq):
        opposite = ast.NotEq() if isinstance(test.ops[0], ast.Eq) else ast.Eq()
        return ast.Compare(test.left, [opposite], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


class Speller:
    """`read` gives the expression that stands for a value: its variable, or what computes it."""

    def __init__(self, symbols: Symbols, read: Callable[[Value], ast.expr]) -> None:
        self.symbols = symbols
        self.read = read

    def operand(self, operand: Operand) -> ast.expr:
        if type(operand) is Value:
            return self.read(operand)
        if type(operand) is tuple:
            return ast.Tuple([self.operand(item) for item in operand])
        if type(operand) is list:
            return ast.List([self.operand(item) for item in operand])
        if type(operand) is dict:
            keys: list[ast.expr | None] = [self.operand(key) for key in operand]
            return ast.Dict(keys, [self.operand(item) for item in operand.values()])
        if type(operand) is slice:
            parts = [self.operand(part) for part in (operand.start, operand.stop, operand.step)]
            return ast.Call(self.symbols.builtin("slice"), parts, [])
        return literal(operand, self.symbols)

    def statement(self, call: Call) -> ast.stmt:
        if call.function is rt.throw:
            return ast.Raise(self.operand(call.args[0]), None)
        array, index, value = call.args
        if call.function is operator.setitem:
            return ast.Assign([self._subscript(array, index)], self.operand(value))
        target = self._subscript(array, index)
        whole = index is ... and type(array) is Value and isinstance(target.value, ast.Name)
        updated: Any = target.value if whole else target
        return ast.AugAssign(updated, _UPDATES[call.function], self.operand(value))

    def expression(self, call: Call) -> ast.expr:
        function, args = _accurate(call) or call.function, call.args
        key: Any = key_of(function)
        if not call.kwargs and (node := self._operator(key, args)):
            return node
        if function is operator.call:
            return self._call(self.operand(args[0]), args[1:], call)
        if name := attribute_name(function):
            return ast.Attribute(self.operand(args[0]), name)
        if key in _METHODS or (args and _is_method(function, args[0])):
            method = ast.Attribute(self.operand(args[0]), _METHODS.get(key) or function.__name__)
            return self._call(method, args[1:], call)
        if key in _EXTREMES and len(args) > 1 and len(set(map(_is_float, args))) == 1:
            function = _EXTREMES[key]
        return self._call(self.symbols.reference(_SYNONYMS.get(key, function)), args, call)

    def _operator(self, function: Any, args: tuple[Operand, ...]) -> ast.expr | None:
        if function in BINARY:
            left, right = args
            return ast.BinOp(self._beside(left, right), BINARY[function], self._beside(right, left))
        if function in COMPARISONS:
            left, right = args
            other = self._beside(right, left)
            return ast.Compare(self._beside(left, right), [COMPARISONS[function]], [other])
        if function in UNARY:
            return ast.UnaryOp(UNARY[function], self.operand(args[0]))
        if function is operator.getitem:
            return self._subscript(*args)
        if function is same or function is as_tape:
            return self.operand(args[0])
        if function is rt.new_stack:
            return ast.List([])
        if function is rt.dim:
            array, axis = args
            if type(axis) is int and axis == 0:
                return ast.Call(self.symbols.builtin("len"), [self.operand(array)], [])
            return ast.Subscript(ast.Attribute(self.operand(array), "shape"), self.operand(axis))
        return None

    def _beside(self, operand: Operand, other: Operand) -> ast.expr:
        """A NumPy constant is written bare if the other operand gives it the same dtype."""
        if isinstance(operand, np.generic) and type(other) is Value:
            kind = other.kind
            is_strong = isinstance(kind, Array | Scalar) and kind.dtype == operand.dtype
            if is_strong and getattr(kind, "python", False) is False:
                number = builtin_number(operand)
                return self.operand(operand if number is None else number)
        return self.operand(operand)

    def _subscript(self, array: Operand, index: Operand) -> ast.Subscript:
        if type(index) is tuple:
            items = [self._index(item) for item in index]
            return ast.Subscript(self.operand(array), ast.Tuple(items))
        return ast.Subscript(self.operand(array), self._index(index))

    def _index(self, item: Operand) -> ast.expr:
        if type(item) is not slice:
            return self.operand(item)
        parts = item.start, item.stop, item.step
        return ast.Slice(*[None if part is None else self.operand(part) for part in parts])

    def _call(self, callee: ast.expr, args: tuple[Operand, ...], call: Call) -> ast.expr:
        args = _without_defaults(key_of(call.function), args)
        is_foreign = call.entry.user or call.function is operator.call
        spell = self.operand if is_foreign else self._argument
        positional = [spell(argument) for argument in args]
        if all(_is_keyword_name(name) for name in call.kwargs):
            named = [ast.keyword(name, spell(item)) for name, item in call.kwargs.items()]
        else:
            named = [ast.keyword(None, self.operand(call.kwargs))]
        return ast.Call(callee, positional, named)

    def _argument(self, operand: Operand) -> ast.expr:
        if isinstance(operand, np.dtype) and is_plain_dtype(operand):
            return self.symbols.reference(operand.type)
        return self.operand(operand)


def _accurate(call: Call) -> Any:
    """What sums derivatives of a narrow type without losing their small terms, if this does."""
    kind = operand_kind(call.args[0]) if call.derived and call.args else None
    if not isinstance(kind, Array) or kind.dtype.char not in "efF" or call.entry.user:
        return None
    if call.function is rt.scatter_add:
        return rt.gather_gradient
    is_plain = len(call.args) <= 2 and call.kwargs.keys() <= {"axis", "keepdims"}
    has_axis = len(call.args) > 1 or "axis" in call.kwargs
    return rt.accurate_sum if call.entry.function is np.sum and is_plain and has_axis else None


def _without_defaults(function: Any, args: tuple[Operand, ...]) -> tuple[Operand, ...]:
    if function in _FLOAT_BY_DEFAULT and args:
        shape = args[0][0] if type(args[0]) is tuple and len(args[0]) == 1 else args[0]
        return (shape,) if len(args) == 2 and _is_double(args[1]) else (shape, *args[1:])
    if function is np.eye and len(args) == 4 and _is_double(args[3]):
        rows, columns, offset, _ = args
        if type(offset) is not int or offset:
            return args[:3]
        return (rows,) if columns is rows else (rows, columns)
    return args


def _is_method(function: Any, receiver: Operand) -> bool:
    if type(function) is types.MethodDescriptorType:
        return True
    kind = receiver.kind if type(receiver) is Value else None
    name = getattr(function, "__name__", "")
    return isinstance(kind, Opaque) and vars(kind.type).get(name) is function


def _is_float(operand: Operand) -> bool:
    return is_inexact(operand_kind(operand))


def _is_double(dtype: Operand) -> bool:
    return dtype is float or dtype is np.float64 or dtype is np.dtype(np.float64)


def _is_keyword_name(name: str) -> bool:
    is_reserved = keyword.iskeyword(name) or name == "__debug__"
    return name.isascii() and name.isidentifier() and not is_reserved
