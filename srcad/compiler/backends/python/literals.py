"""Constants as expressions that evaluate to an equal object of the same type."""

import ast
import builtins
import math
from typing import Any

import numpy as np

from srcad.compiler.backends.python.symbols import Symbols
from srcad.compiler.backends.text import string_literal
from srcad.compiler.ir.nodes import UNDEFINED

_NAMED_FLOATS = {math.inf: "inf", math.pi: "pi", math.e: "e"}
_LONGEST_INTEGER_BITS = 256


def literal(constant: Any, symbols: Symbols) -> ast.expr:
    cls = type(constant)
    if constant is UNDEFINED:
        return ast.Constant(None)
    if constant is None or constant is ... or cls is bool or cls is bytes:
        return ast.Constant(constant)
    if cls is float or (cls is int and constant.bit_length() <= _LONGEST_INTEGER_BITS):
        return _real(constant, symbols)
    if cls is str:
        # `ast.unparse` prints a name as it is, which is the only way to choose the quotes.
        return ast.Name(string_literal(constant))
    if cls is complex:
        if repr(constant.real) == "0.0" and 0 < constant.imag < math.inf:
            return ast.Constant(constant)
        return _construct(cls, (constant.real, constant.imag), symbols)
    if cls is range:
        return _construct(cls, (constant.start, constant.stop, constant.step), symbols)
    if (number := builtin_number(constant)) is not None:
        return _construct(cls, (number,), symbols)
    if isinstance(constant, np.dtype) and is_plain_dtype(constant):
        return _construct(np.dtype, (constant.type,), symbols)
    if _is_plain_exception(constant):
        return _construct(cls, constant.args, symbols)
    return symbols.reference(constant) if callable(constant) else symbols.constant(constant)


def builtin_number(constant: Any) -> Any:
    """The shortest Python number that converts to this NumPy scalar; None if there is none."""
    if not isinstance(constant, np.generic) or type(constant) is not constant.dtype.type:
        return None
    if constant.dtype.char in "ef":
        short = float(str(constant))
        return short if type(constant)(short) == constant else constant.item()
    return constant.item() if constant.dtype.kind in "biu" or constant.dtype.char in "dFD" else None


def is_plain_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether its scalar type, such as `np.float32`, says all there is to say about it."""
    return dtype.kind in "biufc" and dtype.isnative and dtype.metadata is None


def _real(number: float, symbols: Symbols) -> ast.expr:
    if number != number:
        return symbols.numpy("nan")
    if math.copysign(1, number) < 0:
        # As an operator, the sign gets its brackets in `(-1) ** n`.
        return ast.UnaryOp(ast.USub(), _real(-number, symbols))
    if number in _NAMED_FLOATS:
        return symbols.numpy(_NAMED_FLOATS[number])
    return ast.Constant(number)


def _construct(cls: type, arguments: tuple[Any, ...], symbols: Symbols) -> ast.expr:
    return ast.Call(symbols.reference(cls), [literal(item, symbols) for item in arguments], [])


def _is_plain_exception(constant: Any) -> bool:
    return (
        isinstance(constant, Exception)
        and getattr(builtins, type(constant).__name__, None) is type(constant)
        and constant.__reduce__() == (type(constant), constant.args)
        and all(type(argument) is str for argument in constant.args)
    )
