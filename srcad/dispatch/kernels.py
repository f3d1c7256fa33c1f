"""Kernels: the IR of a piece, as a function from its inputs to new outputs.

A kernel changes nothing, so its derivatives are compiled from the same IR when they are first
wanted, and start again from the saved inputs. Each is a kernel too, which gives higher orders.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

from srcad import runtime as rt
from srcad.compiler.analysis.lengths import Lengths
from srcad.compiler.analysis.shapes import Shapes
from srcad.compiler.autodiff.transforms import with_gradients, with_tangents
from srcad.compiler.ir.nodes import (
    Block,
    Operand,
    Value,
    calls_in,
    clone,
    operand_kind,
)
from srcad.compiler.optimize.dead_code import drop_dead_code
from srcad.compiler.sites import Conduct, Site
from srcad.compiler.specialize import Machine, arrays
from srcad.compiler.specialize.abstract import Abstract, Builtin, as_operand
from srcad.compiler.specialize.plain import SITE_CALL
from srcad.datatypes import dataclass
from srcad.dispatch import jobs, trees
from srcad.dispatch.jobs import Mode, Transform
from srcad.errors import NotStatic
from srcad.kinds import Array, Opaque, join
from srcad.rules.entry import Effect

if TYPE_CHECKING:
    from srcad.dispatch.operators import Operators
    from srcad.dispatch.variants import Dispatcher

_DROPPABLE = dataclasses.replace(SITE_CALL, effect=Effect.NONE, total=True)


@dataclass(eq=False)
class Kernel:
    """The block's parameters are the inputs, and then a callable for each site."""

    name: str
    block: Block
    sites: list[Site]
    # By its first item, the class of a result that is a sequence.
    containers: dict[Value, type]
    dispatchers: dict[Any, Dispatcher] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Value]:
        return self.block.params[: len(self.block.params) - len(self.sites)]

    @functools.cached_property
    def generators(self) -> list[int]:
        """The positions of the inputs that it draws from."""
        return [k for k, value in enumerate(self.inputs) if isinstance(value.kind, Opaque)]

    def moves_generators(self, site: Site) -> bool:
        """Whether the call may seed, or draw from, a generator that the kernel draws from."""
        return bool(self.generators) and site.conduct is Conduct.MAY_FOLLOW and not site.only_reads

    def again(self, replacements: dict[Value, Operand], outputs: Sequence[int]) -> Block:
        """A block for these outputs alone, whose sites only return what they did before."""
        block = clone(Block(self.block.body, [self.block.yields[k] for k in outputs]), replacements)
        params = self.block.params[len(self.inputs) :]
        sites = {
            replacements.get(param, param): site
            for param, site in zip(params, self.sites, strict=True)
        }
        calls = [call for call in calls_in(block) if call.entry is SITE_CALL]
        for call in calls:
            call.args = call.args[:1]
            if not self.moves_generators(sites[call.subject]):
                call.entry, call.derived = _DROPPABLE, True
        shapes = Shapes(Lengths(False), lambda value: None)
        shapes.analyse(block)
        drop_dead_code(block, shapes)
        for call in calls:
            call.entry, call.derived = SITE_CALL, False
        return block


def carry_out(operators: Operators, job: jobs.Derived, args: Sequence[Abstract]) -> Abstract:
    """`args` are the inputs, the shadows that each transform takes, and the sites' callables."""
    kernel, count = job.kernel, len(args) - len(job.kernel.sites)
    sites = args[count:]

    def outputs_of(
        transforms: Sequence[Transform], given: Sequence[Abstract], wanted: Any
    ) -> tuple[Operand, ...]:
        if not transforms:
            return _spliced(operators.machine, kernel, (*given, *sites), wanted)
        *inner, last = transforms
        taken = len(given) - last.shadows
        kept = None if last.mode is Mode.FUSED else last.outputs
        function = Builtin(lambda machine, *primals: outputs_of(inner, primals, kept))
        found = _transformed(operators, last, function, tuple(given[:taken]), given[taken:])
        return found if wanted is None else tuple(found[k] for k in wanted)

    if job.transforms:
        return outputs_of(job.transforms, args[:count], None)
    function = Builtin(lambda machine, *primals: outputs_of((), primals, None))
    trace = operators.trace(function, tuple(args[:count]), {}, ())
    return _owned(operators, trace.block, list(trees.leaves(trace.result)))


def _spliced(
    machine: Machine, kernel: Kernel, args: Sequence[Abstract], wanted: Sequence[int] | None
) -> tuple[Operand, ...]:
    """Emits the kernel. If only some outputs are `wanted`, it is running a second time."""
    replacements: dict[Value, Operand] = {}
    for param, arg in zip(kernel.block.params, args, strict=True):
        if (kind := operand_kind(arg)) is None or join(kind, param.kind) != param.kind:
            raise NotStatic(f"`{param.name}` has changed its kind")
        if isinstance(arg, Value):
            arg.name = param.name
        replacements[param] = as_operand(arg)
    if wanted is None:
        block = clone(Block(kernel.block.body, kernel.block.yields), replacements)
    else:
        block = kernel.again(replacements, wanted)
    for value, cls in kernel.containers.items():
        if isinstance(copy := replacements.get(value), Value):
            machine.containers[copy] = cls
    machine.definitions.update((value, call) for call in calls_in(block) for value in call.results)
    machine.block.body += block.body
    return tuple(block.yields)


def _transformed(
    operators: Operators,
    transform: Transform,
    function: Builtin,
    primals: tuple[Abstract, ...],
    shadows: Sequence[Abstract],
) -> tuple[Operand, ...]:
    builder = operators.builder
    trace = operators.trace(function, primals, {}, transform.inputs)
    block, outputs = trace.block, list(trees.leaves(trace.result))
    like = outputs if transform.mode is Mode.PULL else trace.inputs
    with builder.deriving(opening := block if transform.mode is Mode.PULL else Block()):
        builder.at(None)
        seeds = [_shaped_like(operators, *pair) for pair in zip(shadows, like, strict=False)]
    with operators.transforming():
        if transform.mode is Mode.PUSH:
            builder.shapes.analyse(opening)
            block.yields = [*outputs]
            found = with_tangents(builder, block, trace.inputs, seeds, len(outputs))
            block.body[:0], block.yields = opening.body, []
        elif transform.mode is Mode.PULL:
            block.yields = [*outputs, seeds]
            found = with_gradients(builder, block, trace.inputs, seeds, keep=False)
            block.yields = []
        else:
            seeded = outputs[transform.outputs[0]]
            block.yields = [seeded, *outputs]
            one = arrays.numeric_kind(seeded).dtype.type(1).item()
            found = with_gradients(builder, block, trace.inputs, [one], keep=False)
    operators.derivatives.update(value for value in found if isinstance(value, Value))
    return (*_owned(operators, block, block.yields), *found)


def _shaped_like(operators: Operators, given: Abstract, like: Operand) -> Operand:
    """The shadow, which the analysis of shapes now knows to have the lengths of its value."""
    builder, kind, shadow = operators.builder, arrays.numeric_kind(like), as_operand(given)
    if not kind.ndim:
        return builder.as_kind(shadow, like)
    fresh = Array(kind.dtype, kind.ndim)
    shaped: Value = builder.emit(
        rt.conform, shadow, builder.shape(like), kind.dtype, "", kind=fresh
    )
    return shaped


def _owned(operators: Operators, block: Block, outputs: list[Operand]) -> tuple[Operand, ...]:
    """Emits the block, and gives its outputs memory of their own."""
    builder = operators.builder
    with builder.deriving(block):
        builder.at(None)
        copies = tuple(map(builder.copy, outputs))
    operators.machine.block.body += block.body
    return copies
