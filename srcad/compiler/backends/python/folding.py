"""Decides which temporaries may be computed later, inside the expression that uses them."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.backends.python.steps import Compute, Step
from srcad.compiler.backends.python.syntax import same
from srcad.compiler.ir.nodes import Call, Value
from srcad.kinds import Scalar, Stack
from srcad.rules.entry import Effect
from srcad.rules.table import key_of

READS = 1  # its value, or whether it is reached, depends on the writes before it
WRITES = 2  # to an array, or to the world
RAISES = 4
STACK = 8  # touches a stack, which nobody outside the function can see

# For each hazard, those of a step that cannot be moved past it.
_BLOCKS = {READS: WRITES, WRITES: READS | WRITES | RAISES, RAISES: RAISES | WRITES, STACK: STACK}

_SHAPE_QUERIES = (rt.dim, np.ndarray.shape, rt.new_stack)
_SAFE_ON_SCALARS = {
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.not_, operator.truth),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, operator.pow)


def hazards_of(call: Call, inputs: list[Value]) -> int:
    function: Any = key_of(call.function)
    if function in _SHAPE_QUERIES or function is same:
        return 0
    if function is rt.push or function is rt.pop:
        return STACK
    hazards = STACK if any(type(value.kind) is Stack for value in inputs) else 0
    if call.entry.effect is not Effect.NONE:
        return hazards | WRITES
    on_scalars = all(type(value.kind) is Scalar for value in inputs)
    if on_scalars and function in _SAFE_ON_SCALARS:
        return 0
    if not call.derived and (not call.entry.total or (on_scalars and function in _DIVISIONS)):
        hazards |= RAISES
    return hazards | READS


def ignores_errstate(call: Call) -> bool:
    return key_of(call.function) in (*_SHAPE_QUERIES, rt.push, rt.pop, operator.getitem, same)


class Sequence:
    """The steps of one block so far, and the temporaries among them that wait for their use."""

    def __init__(self, uses: Mapping[Value, int]) -> None:
        self._uses = uses
        self._temporaries: dict[Value, Compute] = {}
        self._steps: list[Step] = []
        self._having: dict[int, list[Step]] = {hazard: [] for hazard in _BLOCKS}

    def append(self, step: Step) -> None:
        step.position = len(self._steps)
        self._steps.append(step)
        for hazard, steps in self._having.items():
            if step.hazards & hazard:
                steps.append(step)
        if isinstance(step, Compute) and step.targets and not step.unpack:
            (target,) = step.targets
            if target.name is None and not step.hazards & WRITES:
                self._temporaries[target] = step

    def foldable(self, value: Value) -> Compute | None:
        """The step of a temporary that has one use, if it can move past all the later steps.

        A use takes its operands from last to first, so those already taken still run after it.
        """
        step = self._temporaries.get(value)
        if step is None or self._uses[value] != 1:
            return None
        for hazard, steps in self._having.items():
            if step.hazards & _BLOCKS[hazard]:
                while steps and steps[-1].folded:
                    steps.pop()
                if steps and steps[-1].position > step.position:
                    return None
        return step

    def is_in_last_group(self, step: Step) -> bool:
        """Whether nothing from another of the user's lines has come after the step."""
        later = (self._steps[k] for k in range(len(self._steps) - 1, step.position, -1))
        return all(each.folded or each.origin in (None, step.origin) for each in later)

    def remaining(self) -> list[Step]:
        return [step for step in self._steps if not step.folded]
