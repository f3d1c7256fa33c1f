"""Text that differs between any two functions whose machine code could."""

from typing import Any

import numpy as np

from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.subroutines import Subroutine, subroutines_in
from srcad.rules.declare import name_of
from srcad.rules.entry import Entry


def fingerprint(function: ir.Function) -> str:
    numbers: dict[ir.Value, int] = {}
    subroutines = {each: k for k, each in enumerate(subroutines_in(function.body))}

    # A long function has few kinds and callees, and their text is slow to make.
    kinds: dict[int, str] = {}
    callees: dict[tuple[int, int, bool], str] = {}

    def introduced(value: ir.Value) -> str:
        if id(value.kind) not in kinds:
            kinds[id(value.kind)] = repr(value.kind)
        numbers[value] = len(numbers)
        return f"{kinds[id(value.kind)]} {_roles(value)}"

    def described(item: Any) -> Any:
        if type(item) is ir.Value:
            return f"%{numbers[item]}" if item in numbers else f"%{introduced(item)}"
        if type(item) is ir.Call:
            key = id(item.entry), id(item.function), item.unpack
            if key not in callees:
                is_own = type(item.function) is Subroutine
                name = str(subroutines[item.function]) if is_own else name_of(item.function)
                callees[key] = _callee(item.entry, name, item.unpack)
            named = described(item.kwargs) if item.kwargs else None
            operands = len(item.args), *map(described, item.args), *map(described, item.results)
            return f"{callees[key]} {item.derived} {_errstate(item)} {named!a} {operands!a}"
        if type(item) is float or type(item) is int:
            return item
        if type(item) is str:
            return "str", item
        if type(item) is tuple or type(item) is list:
            return type(item).__name__, *map(described, item)
        if type(item) is dict:
            return "dict", described(list(item.items()))
        if type(item) is slice:
            return "slice", described((item.start, item.stop, item.step))
        if isinstance(item, np.ndarray | np.generic):
            return type(item), item.dtype, item.shape, item.tobytes()
        if isinstance(item, ir.Block):
            return described((item.params, item.body, item.yields))
        if isinstance(item, ir.If | ir.Loop):
            return item.derived, _errstate(item), described((_parts(item), item.results))
        plain = int, float, complex, str, range, type, np.dtype, ir.Undefined
        # Machine code never looks inside any other object.
        return item if isinstance(item, plain) else type(item)

    return ascii(described([function.body, *(each.body for each in subroutines)]))


def _roles(value: ir.Value | None) -> str:
    return "" if value is None else f"{value.role!r} {_roles(value.of)}"


def _errstate(statement: ir.Statement) -> tuple[Any, ...]:
    return statement.origin.errstate if statement.origin else ()


def _callee(entry: Entry, name: str, unpack: bool) -> str:
    return ascii((name, entry.name, entry.user, entry.effect.name, entry.view.name, unpack))


def _parts(statement: ir.If | ir.Loop) -> tuple[Any, ...]:
    if isinstance(statement, ir.If):
        return statement.condition, statement.then, statement.orelse
    header = statement.bounds, statement.index, statement.condition, statement.reverse
    return header, statement.inits, statement.body
