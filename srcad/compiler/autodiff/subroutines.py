"""The derivatives of a subroutine, each made once for all the calls that have the same need.

In reverse mode `f` becomes a pair. `f_forward` also returns a *tape*, the tuple of the values that
`f_backward` reads. Until the passes are done, both have one body: the two sweeps together.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Hashable

from srcad.compiler.analysis.aliasing import Memory, holds_memory
from srcad.compiler.autodiff.builder import Builder, derivative_kind, label
from srcad.compiler.autodiff.cotangents import Cotangents
from srcad.compiler.autodiff.forward import ForwardMode
from srcad.compiler.autodiff.reverse import ReverseMode
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Value,
    all_blocks,
    as_value,
    calls_in,
    clone,
    values_in,
)
from srcad.compiler.ir.subroutines import Subroutine, redirect
from srcad.compiler.specialize.recursion import expanded
from srcad.compiler.specialize.repeats import note_copies
from srcad.kinds import Array, Opaque

Positions = tuple[int, ...]


class ReverseThroughCalls(ReverseMode):
    def _call(self, call: Call) -> None:
        cotangents = self.cotangents
        is_wanted = any(result in cotangents.current for result in call.results)
        if type(call.function) is Subroutine and is_wanted:
            _pull_back(self.builder, cotangents, call)
        else:
            super()._call(call)


class ForwardThroughCalls(ForwardMode):
    def _call(self, call: Call) -> None:
        is_wanted = not self.active.isdisjoint(call.results)
        if type(call.function) is Subroutine and is_wanted:
            _push_forward(self, call)
        else:
            super()._call(call)


def expand_unsafe_calls(builder: Builder, block: Block) -> None:
    """A tape holds arrays by reference, so a recursion whose arrays change becomes a loop."""
    while any(type(call.function) is Subroutine for call in calls_in(block)):
        memory = Memory(block)
        unsafe = next((call for call in calls_in(block) if _is_unsafe(memory, call)), None)
        if unsafe is None:
            return
        home = next(inner for inner in all_blocks(block) if unsafe in inner.body)
        position = home.body.index(unsafe)
        home.body[position : position + 1] = expanded(builder.machine, unsafe)


def _is_unsafe(memory: Memory, call: Call) -> bool:
    if type(call.function) is not Subroutine or not call.function.is_recursive:
        return False
    if any(map(memory.is_written, call.results)):
        return True
    arrays = filter(holds_memory, call.args)
    return any(memory.overwritten(array, memory.site[call]) for array in arrays)


def _pull_back(builder: Builder, cotangents: Cotangents, call: Call) -> None:
    """Turns the call into one of the forward half, and emits one of the backward half."""
    seeds = {k: g for k, g in enumerate(map(cotangents.take, call.results)) if g is not None}
    active = tuple(k for k, arg in enumerate(call.args) if cotangents.is_active(arg))
    original: Subroutine = call.function
    key = "reverse", active, tuple(seeds)
    if key not in original.derivatives:
        _derive_pair(builder, key, call, active, tuple(seeds))
    forward = original.derivatives[key]
    backward, given = forward.backward, dict(zip(original.body.params, call.args, strict=True))
    assert backward is not None and backward.gradients_of is not None
    buffered = [given[param] for param in _buffered(builder, original, active)]
    buffers = [cotangents.buffer(value) for value in values_in(buffered)]
    tape = Value(Opaque(tuple), role=f"{original.name}_tape")
    redirect(call, forward, [], [tape])
    results = [Value(derivative_kind(param.kind)) for param in backward.gradients_of]
    for param, result in zip(backward.gradients_of, results, strict=True):
        label(result, "d", as_value(given[param]))
    adjoint = backward.call([tape, *seeds.values(), *buffers], results, call.origin)
    adjoint.derived = True
    builder.machine.block.body.append(adjoint)
    for param, g in zip(backward.gradients_of, results, strict=True):
        cotangents.add(given[param], builder.as_kind(g, given[param]))


def _buffered(builder: Builder, subroutine: Subroutine, active: Positions) -> list[Value]:
    """The arrays whose gradients are added to in place, since one call may touch little of them."""
    if not builder.settings.interpreted:
        return []
    body = subroutine.body
    sparse = {call.args[0] for call in calls_in(body) if call.function is operator.getitem}
    if subroutine.is_recursive:
        sparse.update(subroutine.unchanged_params())
    params = (body.params[k] for k in active)
    return [param for param in params if param in sparse and isinstance(param.kind, Array)]


def _copy_of(builder: Builder, body: Block) -> Block:
    """It reads the same parameters, so what is known of their shapes still holds."""
    copies: dict[Value, Operand] = {}
    block = clone(Block(body.body, body.yields), copies)
    note_copies(builder.machine, copies)
    gaps, pairs = builder.machine.gaps, zip(calls_in(body), calls_in(block), strict=True)
    gaps.update([copy for call, copy in pairs if call in gaps])
    return block


def _derive_pair(
    builder: Builder, key: Hashable, call: Call, active: Positions, seeded: Positions
) -> None:
    from srcad.compiler.autodiff.transforms import with_gradients

    original: Subroutine = call.function
    params, block = original.body.params, _copy_of(builder, original.body)
    buffers = {p: Value(p.kind, None, "d", p) for p in _buffered(builder, original, active)}
    returned = [params[k] for k in active if params[k] not in buffers]
    # A recursive call finds the pair here before it is finished.
    backward = Subroutine(f"{original.name}_backward", block)
    backward.gradients_of, backward.buffers = returned, len(buffers)
    forward = dataclasses.replace(
        original, name=f"{original.name}_forward", body=block, derivatives={}
    )
    forward.backward, original.derivatives[key] = backward, forward

    outputs, seeds = [block.yields[k] for k in seeded], []
    for k in seeded:
        output = original.body.yields[k]
        like = output if type(output) is Value and output.name else Value(Opaque(tuple), "result")
        seeds.append(Value(derivative_kind(call.results[k].kind), None, "d", like))
        builder.shapes.declare(seeds[-1], builder.shapes.of(output))
    for param, buffer in buffers.items():
        builder.shapes.declare_alike(buffer, param)
    block.yields = [*outputs, *block.yields]
    found = with_gradients(builder, block, returned, seeds, keep=False, buffers=buffers)
    gradients = dict(zip(returned, found, strict=True))
    if not original.is_recursive:
        gradients = {param: g for param, g in gradients.items() if g is not None}
    with builder.deriving(block):
        builder.at(None)
        for param, g in gradients.items():
            block.yields.append(label(builder.zeros(param), "d", param) if g is None else g)
    backward.gradients_of = list(gradients)
    block.params = [*params, *seeds, *buffers.values()]
    backward.seeds = len(seeds)


def _push_forward(sweep: ForwardMode, call: Call) -> None:
    """Turns the call into one that also takes and returns tangents."""
    builder, original = sweep.builder, call.function
    given = {k: t for k, t in enumerate(map(sweep.tangent, call.args)) if t is not None}
    wanted = tuple(k for k, result in enumerate(call.results) if result in sweep.active)
    key = "forward", tuple(given), wanted
    if key not in original.derivatives:
        _derive_tangents(builder, key, call, tuple(given), wanted)
    results = [call.results[k] for k in wanted]
    tangents = [Value(derivative_kind(result.kind)) for result in results]
    redirect(call, original.derivatives[key], list(given.values()), tangents)
    for result, tangent in zip(results, tangents, strict=True):
        sweep.define(result, tangent)


def _derive_tangents(
    builder: Builder, key: Hashable, call: Call, active: Positions, wanted: Positions
) -> None:
    from srcad.compiler.autodiff.transforms import with_tangents

    original: Subroutine = call.function
    params, block = original.body.params, _copy_of(builder, original.body)
    inputs = [params[k] for k in active]
    tangents = [Value(derivative_kind(param.kind), None, "t", param) for param in inputs]
    for tangent, param in zip(tangents, inputs, strict=True):
        builder.shapes.declare_alike(tangent, param)
    derived = dataclasses.replace(
        original, name=f"{original.name}_tangent", body=block, derivatives={}
    )
    original.derivatives[key] = derived
    block.yields = [*(block.yields[k] for k in wanted), *block.yields]
    found = with_tangents(builder, block, inputs, tangents, len(wanted))
    outputs, block.yields = block.yields[: len(wanted)], block.yields[len(wanted) :]
    with builder.deriving(block):
        builder.at(None)
        for k, output, t in zip(wanted, outputs, found, strict=True):
            t = builder.zeros(output) if t is None else t
            block.yields.append(builder.as_kind(t, call.results[k]))
    block.params = [*params, *tangents]
