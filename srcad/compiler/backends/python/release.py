"""Deletes arrays that are no longer needed, where enough of them pile up to raise peak memory."""

import heapq
from collections.abc import Mapping

from srcad.compiler.backends.python.liveness import Lifetime
from srcad.compiler.backends.python.steps import Body, Compute, Release, Repeat, Step
from srcad.compiler.backends.python.variables import Variable
from srcad.compiler.ir.nodes import Value
from srcad.kinds import Array

# Fewer dead arrays than this are not worth a line, nor are any with fewer arrays still to make.
_PILE = 3


def release_dead_arrays(
    body: Body, variables: list[Variable], occupied: Mapping[str, Lifetime]
) -> None:
    """Only the outermost block needs it: a loop overwrites its variables on each pass."""
    ends = {value: each.lifetime.spans[-1][1] for each in variables for value in each.values}
    to_come = sum(map(_allocates, body.steps))
    dying: list[tuple[int, str]] = []
    owns_memory: dict[str, bool] = {}
    dead: dict[str, None] = {}
    steps: list[Step] = []
    for step in body.steps:
        if _allocates(step) and to_come >= _PILE:
            dead = {name: None for name in dead if not occupied[name].covers(steps[-1].position)}
            if sum(owns_memory[name] for name in dead) >= _PILE:
                steps.append(Release(list(dead)))
                for name in dead:
                    del owns_memory[name]
                dead = {}
        steps.append(step)
        to_come -= _allocates(step)
        for target in _arrays_bound(step):
            name = body.name(target).id
            dead.pop(name, None)
            owns_memory[name] = _allocates(step)
            heapq.heappush(dying, (ends[target], name))
        while dying and dying[0][0] <= step.position:
            _, name = heapq.heappop(dying)
            if name in owns_memory:
                dead[name] = None
    body.steps = steps


def _allocates(step: Step) -> bool:
    return isinstance(step, Repeat) or (isinstance(step, Compute) and step.allocates)


def _arrays_bound(step: Step) -> list[Value]:
    targets = step.targets if isinstance(step, Compute) else []
    return [target for target in targets if isinstance(target.kind, Array) and target.kind.ndim]
