"""Applies one registry entry to one call, by inlining its rule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Memory, is_on_numbers, is_write
from srcad.compiler.autodiff.builder import Builder, derivative_kind
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    If,
    Operand,
    Value,
    calls_in,
    clone,
    operand_kind,
    values_in,
)
from srcad.compiler.specialize import Machine, Terminated, arrays, calls, containers, primitives
from srcad.compiler.specialize.abstract import Abstract, as_operand, is_leaf, rebuild_tuple
from srcad.compiler.specialize.mapping import Mapping
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_complex, is_inexact
from srcad.rules.entry import Complex, Effect, Form
from srcad.rules.user import rule_name

IsActive = Callable[[Operand], bool]


def gradients(
    builder: Builder, call: Call, seen: Call, cotangents: list[Operand], is_active: IsActive
) -> Iterator[tuple[Value, Operand]]:
    """Each active operand with its gradient. `seen` is the call with the values to read."""
    conjugates = _check(call, is_active)
    entry, (out, *_) = call.entry, call.results
    if entry.form is Form.ELEMENTWISE:
        for operand, slope in _slopes(builder, call, seen, is_active):
            g = _chain(builder, call, cotangents[0], builder.conjugate(slope))
            yield operand, builder.reduce_to(g, operand, builder.same_shape(operand, out))
        return
    if isinstance(entry.gradient, Mapping):
        yield call.subject, _mapped(builder, entry.gradient.block, cotangents[0], seen)
        return
    if entry.gradient is None:
        raise NotStatic(f"{entry.name} has no rule for reverse mode")
    if conjugates:
        cotangents = [builder.conjugate(g) for g in cotangents]
    found = _run(builder, call, entry.gradient, _packed(builder, call, cotangents), seen)
    for operand, part in _matched(builder, call, found, is_active):
        g = primitives.as_numeric(builder.machine, part)
        if entry.user:
            g = _conformed(builder, g, operand, f"a gradient from {rule_name(entry.gradient)}")
        alone = len([each for each in values_in(call.args) if arrays.is_array(each)]) == 1
        exact = entry.user or entry.sequence or (alone and builder.same_shape(operand, out))
        exact = exact or (alone and entry.operands == 1 and len(call.args) == 1)
        yield operand, builder.reduce_to(builder.conjugate(g) if conjugates else g, operand, exact)


def tangents(builder: Builder, call: Call, tangent_of: Callable[[Operand], Any]) -> list[Any]:
    """The tangent of each result, or None for zero. `tangent_of` gives None for a constant."""

    def is_active(operand: Operand) -> bool:
        return tangent_of(operand) is not None

    _check(call, is_active)
    entry, (out, *_) = call.entry, call.results
    if isinstance(entry.gradient, Mapping):
        return [tangent_of(call.subject)]
    if entry.form is Form.ELEMENTWISE:
        terms, is_full = [], False
        for operand, slope in _slopes(builder, call, call, is_active):
            terms.append(_chain(builder, call, tangent_of(operand), slope))
            is_full |= builder.same_shape(operand, out)
        return [builder.spread_to(_total(builder, terms), out, is_full) if terms else None]

    def filled(operand: Operand) -> Any:
        if isinstance(operand, list | tuple):
            return type(operand)(map(filled, operand))
        if is_active(operand) or not isinstance(operand_kind(operand), Scalar | Array):
            return tangent_of(operand)
        is_needed = entry.form is Form.LINEAR or is_inexact(operand_kind(operand))
        return builder.zeros(operand) if is_needed else None

    count = len(call.args) if entry.operands is None else entry.operands
    operands, rest = call.args[:count], call.args[count:]
    if entry.form is Form.EXPLICIT:
        if entry.jvp is None:
            raise NotStatic(f"{entry.name} has no rule for forward mode")
        given = primitives.as_abstract(builder.machine, filled(operands))
        found = _run(builder, call, entry.jvp, given, call)
    elif entry.form is Form.LINEAR:
        found = _again(builder, call, call.function, (*filled(operands), *rest))
    else:
        found = _total(builder, list(_each_operand(builder, call, count, tangent_of)))
    parts = _items(builder, found, len(call.results)) if call.unpack else [found]
    pairs = zip(parts, call.results, strict=True)
    return [_fitted_tangent(builder, call, part, result) for part, result in pairs]


def _mapped(builder: Builder, mapping: Block, g: Operand, seen: Call) -> Operand:
    """The cotangent that `map_gradient` hands on."""
    machine, like = builder.machine, seen.results[0]
    is_array = arrays.is_array(like)
    own = builder.copy(g) if is_array else builder.apply(arrays.numeric_kind(like).dtype.type, g)
    is_zero = builder.apply(np.logical_not, builder.apply(np.any, own))
    given = dict(zip(mapping.params, (own, *seen.args[2:]), strict=True))
    block = clone(Block(mapping.body, mapping.yields), given)
    _append(machine, block)
    result = _conformed(builder, block.yields[0], like, "the cotangent from map_gradient")
    # The function is not called where no cotangent arrives, and only the tape can tell that from 0.
    with machine.inside(Block()) as leaving:
        machine.emit(rt.leave, ("map_gradient makes a zero cotangent into another",), None)
    with machine.inside(Block()) as checking:
        checking.body.append(If(builder.apply(np.any, result), leaving, Block(), [], derived=True))
    machine.block.body.append(If(is_zero, checking, Block(), [], derived=True))
    return builder.as_kind(result, like)


def _fitted_tangent(builder: Builder, call: Call, tangent: Abstract, result: Value) -> Any:
    if tangent is None or not is_inexact(result.kind):
        return None
    if tangent is NotImplemented:
        raise NotStatic(f"{call.entry.name} has no derivative for one of its operands")
    tangent = primitives.as_numeric(builder.machine, tangent)
    if call.entry.user:
        tangent = _conformed(builder, tangent, result, f"the tangent of {call.entry.name}")
    return builder.spread_to(
        tangent, result, call.entry.user or call.entry.form is not Form.EXPLICIT
    )


def _each_operand(
    builder: Builder, call: Call, count: int, tangent_of: Callable[[Operand], Any]
) -> Iterator[Operand]:
    for k, operand in enumerate(call.args[:count]):
        if (tangent := tangent_of(operand)) is not None:
            args = (*call.args[:k], tangent, *call.args[k + 1 :])
            if call.entry.function is np.matmul:
                yield _again(builder, call, rt.chain_matmul, (*args, k))
            else:
                yield _again(builder, call, call.function, args)


def _again(builder: Builder, call: Call, function: Any, args: tuple[Operand, ...]) -> Operand:
    """A linear call on tangents, which have the dtypes of the operands that they stand for."""
    kinds = tuple(derivative_kind(result.kind) for result in call.results)
    entry = call.entry if function is call.function else None
    return builder.machine.emit(
        function, args, kinds if call.unpack else kinds[0], call.kwargs, entry
    )


def _total(builder: Builder, terms: list[Operand]) -> Operand:
    total = terms[0]
    for term in terms[1:]:
        total = builder.apply(operator.add, total, term)
    return total


def _check(call: Call, is_active: IsActive) -> bool:
    """Raises NotStatic unless the rule covers this call. Returns whether it needs conjugates."""
    entry = call.entry
    if entry.form in (Form.COMPOSITE, Form.ZERO, Form.STRUCTURAL):
        raise NotStatic(f"{entry.name} cannot be differentiated in this form")
    count = len(call.args) if entry.operands is None else entry.operands
    settings = call.args[count:], call.kwargs
    if any(settings) and any(map(is_active, values_in(settings))):
        raise NotStatic(f"{entry.name} has no derivative for one of its arguments")
    operands = [*values_in(call.args[:count]), *call.args[:count], *call.results]
    has_complex = any(map(is_complex, map(operand_kind, operands)))
    if has_complex and entry.complex is Complex.REFUSED:
        raise NotStatic(f"the rule for {entry.name} does not take complex values")
    return has_complex and entry.complex is Complex.HOLOMORPHIC


def _slopes(
    builder: Builder, call: Call, seen: Call, is_active: IsActive
) -> Iterator[tuple[Value, Operand]]:
    found = _partials(builder, call, seen)
    return ((each, as_operand(slope)) for each, slope in _matched(builder, call, found, is_active))


def _partials(builder: Builder, call: Call, seen: Call) -> Abstract:
    """A long program uses few rules on floats, so each is inlined once and then copied."""
    machine, operands = builder.machine, (*seen.results, *seen.args)
    values = [*dict.fromkeys(values_in(operands))]
    is_usual = is_on_numbers(seen) and not (call.entry.user or machine.overrides)
    if not is_usual or not all(is_inexact(value.kind) for value in values):
        return _run(builder, call, call.entry.partials, None, seen)
    key = (
        call.entry,
        *((values.index(x), x.kind) if type(x) is Value else repr(x) for x in operands),
    )
    if known := builder.inlined_partials.get(key):
        block = clone(Block(known.body, known.yields), dict(zip(known.params, values, strict=True)))
        for statement in block.body:
            statement.origin = machine.origin
        _append(machine, block)
        return tuple(block.yields)
    mark = len(machine.block.body)
    found = _run(builder, call, call.entry.partials, None, seen)
    body, slopes = machine.block.body[mark:], found if type(found) is tuple else (found,)
    if all(map(is_leaf, slopes)) and all(
        type(s) is Call and s.origin is machine.origin for s in body
    ):
        builder.inlined_partials[key] = clone(Block(body, [*map(as_operand, slopes)], values), {})
    return found


def _append(machine: Machine, block: Block) -> None:
    machine.block.body += block.body
    machine.definitions.update((value, call) for call in calls_in(block) for value in call.results)


def _chain(builder: Builder, call: Call, g: Operand, slope: Operand) -> Operand:
    if (
        type(slope) is int
        and slope == 1
        and is_inexact(kind := operand_kind(g))
        and type(kind) is Scalar
    ):
        return g
    return builder.apply(rt.chain, *((slope, g) if call.entry.discards else (g, slope)))


def _packed(builder: Builder, call: Call, items: list[Operand]) -> Abstract:
    if not call.unpack:
        return items[0]
    container = builder.machine.containers.get(call.results[0], tuple)
    if container is list:
        return builder.machine.new_ref(list, tuple(items))
    return rebuild_tuple(tuple.__new__(container), items)


def _run(builder: Builder, call: Call, rule: Any, leading: Abstract, seen: Call) -> Abstract:
    machine = builder.machine
    args = primitives.as_arguments(machine, seen.args)
    kwargs = {name: primitives.as_abstract(machine, item) for name, item in seen.kwargs.items()}
    out = _packed(builder, call, list(seen.results))
    args = (out, *args) if rule is call.entry.partials else (leading, out, *args)
    mark = len(machine.block.body)
    try:
        found = calls.call(machine, machine.trust(rule), args, kwargs)
    except Terminated:
        raise NotStatic(f"the rule for {call.entry.name} raises an error") from None
    if call.entry.user:
        _require_pure(Block(machine.block.body[mark:]), call)
    return found


def _require_pure(block: Block, call: Call) -> None:
    memory = Memory(block)
    for inner in calls_in(block):
        changes_given = is_write(inner) and memory.region(inner.subject).external
        if changes_given or inner.entry.effect is Effect.OBSERVABLE:
            raise NotStatic(f"the rule for {call.entry.name} has side effects")


def _items(builder: Builder, found: Abstract, count: int) -> list[Abstract]:
    if not containers.is_sequence(found):
        raise NotStatic("a rule does not return a sequence")
    items = list(containers.items_of(builder.machine, found))
    if len(items) != count:
        raise NotStatic("a rule returns the wrong number of items")
    return items


def _matched(
    builder: Builder, call: Call, found: Abstract, is_active: IsActive
) -> Iterator[tuple[Value, Abstract]]:
    if call.entry.user:
        # The gradients of trailing settings may be left out.
        floats = [k for k, arg in enumerate(call.args) if is_inexact(operand_kind(arg))]
        parts = [found]
        if isinstance(found, tuple) or (call.args[1:] and containers.is_sequence(found)):
            parts = list(containers.items_of(builder.machine, found))
        if not max(floats, default=0) < len(parts) <= len(call.args):
            raise NotStatic("a rule returns the wrong number of items")
    else:
        parts = list(found) if isinstance(found, tuple) else [found]
    for operand, part in zip(call.args, parts, strict=False):
        yield from _leaves(builder, operand, part, is_active)


def _leaves(
    builder: Builder, operand: Operand, part: Abstract, is_active: IsActive
) -> Iterator[tuple[Value, Abstract]]:
    if part is None or not any(map(is_active, values_in(operand))):
        return
    if part is NotImplemented:
        raise NotStatic("a rule has no derivative for one of its operands")
    if type(operand) is Value:
        yield operand, part
        return
    assert isinstance(operand, list | tuple)
    for k, item in enumerate(operand):
        if any(map(is_active, values_in(item))):
            inner = containers.get_item(builder.machine, part, k)
            yield from _leaves(builder, item, inner, is_active)


def _conformed(builder: Builder, found: Operand, like: Value, what: str) -> Operand:
    kind = arrays.numeric_kind(like)
    if arrays.numeric_kind(found).ndim != kind.ndim:
        raise NotStatic(f"{what} has the wrong shape")
    if not kind.ndim:
        return found
    fresh = Array(kind.dtype, kind.ndim)
    return builder.emit(rt.conform, found, builder.shape(like), kind.dtype, what, kind=fresh)
