"""Runs the IR directly: the meaning that both back ends are tested against."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from srcad.compiler.ir.nodes import Block, Call, Function, If, Loop, Operand, Value, map_values


def interpret(function: Function, *args: Any) -> Any:
    (result,) = Interpreter().run(function.body, list(args))
    return result


class Interpreter:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}

    def read(self, operand: Operand) -> Any:
        return map_values(operand, self.values.__getitem__)

    def run(self, block: Block, args: list[Any]) -> list[Any]:
        self.values.update(zip(block.params, args, strict=True))
        for statement in block.body:
            if isinstance(statement, Call):
                results = self.call(statement)
            elif isinstance(statement, If):
                taken = statement.then if self.read(statement.condition) else statement.orelse
                results = self.run(taken, [])
            else:
                results = self.loop(statement)
            self.values.update(zip(statement.results, results, strict=False))
        return [self.read(operand) for operand in block.yields]

    def call(self, call: Call) -> list[Any]:
        errstate: dict[str, Any] = dict(call.origin.errstate) if call.origin else {}
        with np.errstate(**errstate):
            result = call.function(*self.read(call.args), **self.read(call.kwargs))
        return list(result) if call.unpack else [result]

    def loop(self, loop: Loop) -> list[Any]:
        carried: list[Any] = self.read(loop.inits)
        steps: Iterable[int] = itertools.count()
        if loop.bounds is not None:
            span = range(*self.read(loop.bounds))
            steps = reversed(span) if loop.reverse else span
        for step in steps:
            if loop.condition is not None and not carried[loop.condition]:
                break
            if loop.index is not None:
                self.values[loop.index] = step
            carried = self.run(loop.body, carried)
        return carried
