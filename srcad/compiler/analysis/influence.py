"""Which values can change when others do, through data, memory or the path that is taken."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family, Memory, Region, holds_memory, is_write
from srcad.compiler.analysis.graphs import reachable
from srcad.compiler.ir.nodes import Block, Call, If, Loop, Operand, Value, inputs_of, values_in

# A branch or loop stands for the choice of which statements run.
Node = Value | Region | If | Loop


class Influence:
    """Lengths pass nothing on, and neither do writes to the families that are `left_out`."""

    def __init__(
        self, block: Block, memory: Memory, left_out: Callable[[Family], bool] = lambda _: False
    ) -> None:
        self._memory, self._left_out = memory, left_out
        self._targets: dict[Node, list[Node]] = defaultdict(list)
        self._written: dict[Region, None] = {}
        self._visit(block, ())
        for region in self._written:
            # Memory that is written changes under all its names, or under none.
            if not any(map(left_out, region.families)):
                roots = [family.root for family in region.families]
                self._flow(roots, [region])
                self._flow([region], roots)

    def reached_from(self, sources: Iterable[Node]) -> set[Node]:
        return reachable(sources, lambda node: self._targets.get(node, ()))

    def leading_to(self, targets: Iterable[Node]) -> set[Node]:
        sources: dict[Node, list[Node]] = defaultdict(list)
        for source, reached in self._targets.items():
            for target in reached:
                sources[target].append(source)
        return reachable(targets, sources.__getitem__)

    def _flow(self, sources: Iterable[Node], targets: Sequence[Node]) -> None:
        for source in sources:
            self._targets[source] += targets

    def _hand_on(self, operands: Sequence[Operand], targets: list[Value]) -> None:
        for operand, target in zip(operands, targets, strict=True):
            self._flow(values_in(operand), [target])

    def _visit(self, block: Block, around: tuple[If | Loop, ...]) -> None:
        for statement in block.body:
            if isinstance(statement, Call):
                self._call(statement, around)
            elif isinstance(statement, If):
                self._flow(inputs_of(statement), [statement])
                self._flow([statement], statement.results)
                for arm in (statement.then, statement.orelse):
                    self._visit(arm, (*around, statement))
                    self._hand_on(arm.yields, statement.results)
            else:
                self._loop(statement)
                self._visit(statement.body, (*around, statement))

    def _call(self, call: Call, around: tuple[If | Loop, ...]) -> None:
        if call.function is rt.push:
            self._flow(values_in(call.args[1]), [call.subject])
        elif is_write(call) and holds_memory(call.subject):
            family = self._memory.family(call.subject)
            if not self._left_out(family):
                self._written[family.region] = None
                self._flow([*inputs_of(call), *around], [family.root])
        elif call.function is not rt.dim:
            self._flow(inputs_of(call), call.results)

    def _loop(self, loop: Loop) -> None:
        params = loop.body.params
        self._flow(values_in(loop.bounds), [loop])
        if loop.bounds is not None:
            self._flow(values_in(loop.bounds[::2]), values_in(loop.index))
        if loop.condition is not None:
            self._flow([params[loop.condition]], [loop])
        self._flow([loop], params)
        self._hand_on(loop.inits, params)
        self._hand_on(loop.body.yields, params)
        self._hand_on(params, loop.results)
