"""The values whose last bits can change what a function does."""

from collections import defaultdict
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, holds_memory, is_write
from srcad.compiler.ir.nodes import Block, Call, If, Value, inputs_of, values_in, walk
from srcad.kinds import is_inexact
from srcad.markers import stop_gradient
from srcad.rules.entry import Effect, Form


def decisive_values(block: Block) -> set[Value]:
    """Those that reach a comparison, a rounding or another function with jumps."""
    memory = Memory(block)
    sources: dict[Any, list[Any]] = defaultdict(list)
    pending: list[Any] = []
    for statement in walk(block):
        inputs = inputs_of(statement)
        for array in filter(holds_memory, inputs):
            sources[array].append(memory.region(array))
        if isinstance(statement, Call):
            if is_write(statement) or statement.function is rt.push:
                sources[memory.region(statement.subject)] += inputs
            elif _jumps(statement):
                pending += [value for value in inputs if is_inexact(value.kind)]
            elif statement.function is not rt.dim:
                sources.update({result: list(inputs) for result in statement.results})
        elif isinstance(statement, If):
            pending += inputs
            arms = statement.then.yields, statement.orelse.yields
            for result, *yielded in zip(statement.results, *arms, strict=True):
                sources[result] += values_in(yielded)
        else:
            body = statement.body
            for slot, param in enumerate(body.params):
                sources[param] += values_in([statement.inits[slot], body.yields[slot]])
                sources[statement.results[slot]].append(param)
    found = set(pending)
    while pending:
        new = [source for source in sources[pending.pop()] if source not in found]
        found.update(new)
        pending += new
    return {value for value in found if type(value) is Value}


def _jumps(call: Call) -> bool:
    is_constant = call.entry.form is Form.ZERO and call.entry.effect is Effect.NONE
    return is_constant and call.function not in (rt.dim, stop_gradient, np.isfinite)
