"""Text that differs between any two functions whose machine code could."""

from typing import Any

import numpy as np

from srcad.compiler.ir import nodes as ir
from srcad.rules.declare import name_of


def fingerprint(function: ir.Function) -> str:
    numbers: dict[ir.Value, int] = {}

    def roles(value: ir.Value | None) -> list[str | None]:
        return [] if value is None else [value.role, *roles(value.of)]

    def described(item: Any) -> Any:
        if type(item) is ir.Value:
            if item in numbers:
                return [numbers[item]]
            numbers[item] = len(numbers)
            return [numbers[item], item.kind, roles(item)]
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
        if isinstance(item, ir.Call | ir.If | ir.Loop):
            errstate = item.origin.errstate if item.origin else ()
            return item.derived, errstate, described((_parts(item), item.results))
        plain = int, float, complex, str, range, type, np.dtype, ir.Undefined
        # Machine code never looks inside any other object.
        return item if isinstance(item, plain) else type(item)

    return ascii(described(function.body))


def _parts(statement: ir.Statement) -> tuple[Any, ...]:
    if isinstance(statement, ir.If):
        return statement.condition, statement.then, statement.orelse
    if isinstance(statement, ir.Loop):
        header = statement.bounds, statement.index, statement.condition, statement.reverse
        return header, statement.inits, statement.body
    entry = statement.entry
    facts = entry.name, entry.user, entry.effect.name, entry.view.name
    return name_of(statement.function), facts, statement.args, statement.kwargs, statement.unpack
