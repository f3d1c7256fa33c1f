"""The steps on a tape that apply a built-in rule."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srcad import runtime
from srcad.datatypes import dataclass
from srcad.errors import RuleError, SrcadError
from srcad.rules.entry import Complex, Entry, Form, UnhandledArgument
from srcad.tape.refusals import REGISTER_OR_STOP, Refusal, Trail
from srcad.tape.steps.basic import Holder, Step
from srcad.tape.steps.plans import Plan, plan_for
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values import structures
from srcad.tape.values.buffers import Cell, Ref
from srcad.tape.values.saving import restored


class NoSlope(SrcadError):
    def __init__(self, position: int) -> None:
        super().__init__(f"its rule has no derivative in argument {position + 1}")


@dataclass(slots=True, eq=False)
class Applied(Step):
    """One call with a rule. `refs` and `results` have an item for each leaf, None if constant."""

    plan: Plan
    out: Any
    args: Sequence[Any]
    kwargs: dict[str, Any] | None
    refs: Sequence[Sequence[Ref | None] | None]  # for each operand; None if it is all constant
    results: Sequence[Holder | None]
    where: Trail

    def pull(self, shadows: Shadows, cotangents: list[Any]) -> list[Any]:
        """A gradient for each of `inputs`."""
        raise NotImplementedError

    def push(self, shadows: Shadows, tangents: list[Any]) -> list[Any]:
        """A tangent for each of `results`."""
        raise NotImplementedError

    @property
    def inputs(self) -> list[Ref]:
        return [ref for refs in self.refs if refs for ref in refs if ref is not None]

    def backward(self, shadows: Shadows) -> None:
        cotangents = [result and shadows.take(result) for result in self.results]
        inputs = self.inputs
        if all(g is None for g in cotangents) or not _origins(inputs) & shadows.origins:
            return
        try:
            gradients = self.pull(shadows, cotangents)
        except (SrcadError, UnhandledArgument) as error:
            if isinstance(error, RuleError) or any(map(shadows.matters, cotangents)):
                raise Refused(self.refusal(error)) from None
            return
        for ref, gradient in zip(inputs, gradients, strict=True):
            if gradient is not None:
                shadows.contribute(ref, gradient)

    def forward(self, shadows: Shadows) -> None:
        tangents = [shadows.get(ref) for ref in self.inputs]
        if all(tangent is None for tangent in tangents):
            return
        try:
            found = self.push(shadows, tangents)
        except RuleError as error:
            raise Refused(self.refusal(error)) from None
        except Exception as error:
            # The tangent may never be used, so an error in finding it must wait.
            if self.plan.entry.user and not isinstance(error, SrcadError):
                raise
            shadows.unknown([result for result in self.results if result], self.refusal(error))
            return
        for result, tangent in zip(self.results, found, strict=True):
            if result is not None and tangent is not None:
                shadows.define(result, tangent)

    def refusal(self, error: Exception) -> Refusal:
        is_broken = isinstance(error, RuleError)
        way_out = "Correct the rule." if is_broken else REGISTER_OR_STOP
        kind = RuleError if is_broken else SrcadError
        name, origins = self.plan.entry.name, _origins(self.inputs)
        return Refusal(name, str(error), way_out, self.where, origins, kind)

    def restore(self) -> tuple[Any, list[Any], dict[str, Any]]:
        kwargs = {name: restored(arg) for name, arg in (self.kwargs or {}).items()}
        return restored(self.out), [restored(arg) for arg in self.args], kwargs


def _origins(refs: Sequence[Ref]) -> int:
    origins = 0
    for ref in refs:
        origins |= ref.holder.origins
    return origins


class Elementwise(Applied):
    __slots__ = ()

    def slopes(self, shadows: Shadows) -> Iterator[Any]:
        """One for each of `inputs`."""
        out, args, kwargs = self.restore()
        level = shadows.level
        try:
            slopes = level.call(self.plan.rule, out, *args, **kwargs)
        except (ArithmeticError, ValueError):
            # Python's numbers raise where NumPy's give infinity or NaN.
            count = len(self.refs)
            numbers = [level.as_numpy(value) for value in (out, *args[:count])]
            slopes = level.call(self.plan.rule, *numbers, *args[count:], **kwargs)
        slopes = slopes if type(slopes) is tuple else (slopes,)
        for position, refs in enumerate(self.refs):
            if refs:
                slope = slopes[position] if position < len(slopes) else None
                if slope is NotImplemented:
                    raise NoSlope(position)
                yield slope

    def times(self, shadows: Shadows, shadow: Any, slope: Any) -> Any:
        if slope is None or shadow is None:
            return None
        call = shadows.level.call
        if type(slope) is int and slope in (1, -1):
            return shadow if slope == 1 else call(operator.neg, shadow)
        if self.plan.entry.discards:
            return call(runtime.chain, shadows.lifted(slope), shadow)
        return call(runtime.chain, shadow, shadows.lifted(slope))

    def pull(self, shadows: Shadows, cotangents: list[Any]) -> list[Any]:
        g = shadows.level.as_numpy(cotangents[0])
        return [self.times(shadows, g, _conjugate(shadows, s)) for s in self.slopes(shadows)]

    def push(self, shadows: Shadows, tangents: list[Any]) -> list[Any]:
        total = None
        for tangent, slope in zip(tangents, self.slopes(shadows), strict=True):
            term = self.times(shadows, shadows.level.as_numpy(tangent), slope)
            total = _plus(shadows, total, term)
        return [total]


def _plus(shadows: Shadows, a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else shadows.level.call(operator.add, a, b)


def _conjugate(shadows: Shadows, value: Any) -> Any:
    is_array = type(value) is np.ndarray
    is_complex = (
        value.dtype.kind == "c" if is_array else isinstance(value, complex | np.complexfloating)
    )
    return shadows.level.call(np.conjugate, value) if is_complex else value


class Transposed(Applied):
    """A linear, multilinear or explicit rule."""

    __slots__ = ()

    def operands(self, shadows: Shadows) -> tuple[Any, list[Any], dict[str, Any]]:
        out, args, kwargs = self.restore()
        for position in range(len(self.refs)):
            if type(args[position]) in (float, complex):
                args[position] = shadows.level.as_numpy(args[position])
        return shadows.level.as_numpy(out), args, kwargs

    def pull(self, shadows: Shadows, cotangents: list[Any]) -> list[Any]:
        out, args, kwargs = self.operands(shadows)
        conjugates = self.plan.entry.complex is Complex.HOLOMORPHIC

        def pull_one(given: list[Any]) -> list[Any]:
            if conjugates:
                given = [_conjugate(shadows, g) for g in given]
            g = filled(out, given)
            returned = shadows.level.call(self.plan.rule, g, out, *args, **kwargs)
            found = list(self.gradients(shadows, returned, args))
            return [_conjugate(shadows, g) for g in found] if conjugates else found

        return shadows.each(pull_one, cotangents)

    def gradients(self, shadows: Shadows, returned: Any, args: list[Any]) -> Iterator[Any]:
        returned = returned if type(returned) is tuple else (returned,)
        for position, refs in enumerate(self.refs):
            if refs:
                gradient = returned[position] if position < len(returned) else None
                if gradient is NotImplemented:
                    raise NoSlope(position)
                parts = _parts(shadows, gradient, args[position])
                yield from (part for part, ref in zip(parts, refs, strict=True) if ref)

    def push(self, shadows: Shadows, tangents: list[Any]) -> list[Any]:
        out, args, kwargs = self.operands(shadows)
        entry, call, count = self.plan.entry, shadows.level.call, len(self.refs)

        def push_one(given: list[Any]) -> list[Any]:
            operands = self.tangent_operands(args, given)
            if entry.form is Form.EXPLICIT:
                found = call(entry.jvp, tuple(operands), out, *args, **kwargs)
                if found is NotImplemented:
                    raise SrcadError("its rule has no derivative for these arguments")
                return list(structures.matching_leaves(out, found, "the tangent", RuleError))
            if entry.form is Form.LINEAR:
                zeroed = [_zeroed(t, arg) for t, arg in zip(operands, args, strict=False)]
                return list(
                    structures.leaves(call(entry.function, *zeroed, *args[count:], **kwargs))
                )
            total, remaining = None, iter(given)
            for k, refs in enumerate(self.refs):
                if refs and next(remaining) is not None:
                    term = call(entry.function, *args[:k], operands[k], *args[k + 1 :], **kwargs)
                    total = _plus(shadows, total, term)
            return [total]

        return shadows.each(push_one, tangents)

    def tangent_operands(self, args: list[Any], tangents: list[Any]) -> list[Any]:
        """For each operand its tangent: zeros for a constant, None for what holds no floats."""
        remaining = iter(tangents)
        found = []
        for refs, arg in zip(self.refs, args, strict=False):
            given = [ref and next(remaining) for ref in refs] if refs else None
            found.append(filled(arg, given))
        return found


def filled(like: Any, shadows: list[Any] | None) -> Any:
    """The structure of `like` around `shadows`, with zeros where a float has none."""
    remaining = iter(shadows or ())

    def fill(leaf: Any) -> Any:
        shadow = next(remaining, None)
        if shadow is None and structures.holds_floats(leaf):
            return np.zeros(np.shape(leaf), np.result_type(leaf))[()]
        return shadow

    return structures.map_leaves(fill, like)


def _zeroed(tangent: Any, operand: Any) -> Any:
    """A linear function's operand, where the integers in it become zeros too."""
    if isinstance(operand, list | tuple):
        return [_zeroed(*pair) for pair in zip(tangent, operand, strict=True)]
    if tangent is None and structures.is_plain(operand):
        return np.zeros_like(operand) if type(operand) is np.ndarray else type(operand)(0)
    return operand if tangent is None else tangent


def _parts(shadows: Shadows, gradient: Any, operand: Any) -> Iterator[Any]:
    """The gradient of each leaf of an operand: item i of a list gets `gradient[i]`."""
    if not isinstance(operand, list | tuple):
        yield gradient
        return
    for k, item in enumerate(operand):
        part = None if gradient is None else shadows.level.call(operator.getitem, gradient, k)
        yield from _parts(shadows, part, item)


@dataclass(slots=True, eq=False)
class Arithmetic(Step):
    """An operator on two real scalars of double precision: `Elementwise`, cut to the bone."""

    plan: Plan
    result: Cell
    a: Any
    b: Any
    left: Cell | None
    right: Cell | None

    def in_full(self) -> Elementwise:
        refs = [None if cell is None else (cell,) for cell in (self.left, self.right)]
        result = self.result
        return Elementwise(self.plan, result.number, (self.a, self.b), None, refs, (result,), ())

    def backward(self, shadows: Shadows) -> None:
        values = shadows.values
        g = values.get(self.result)
        if g is None:
            return
        if not shadows.is_plain:
            return self.in_full().backward(shadows)
        try:
            slopes = self.plan.rule(self.result.number, self.a, self.b)
        except ArithmeticError:
            return self.in_full().backward(shadows)
        del values[self.result]
        if (cell := self.left) is not None:
            values[cell] = values.get(cell, 0.0) + (g * slopes[0] if g else 0.0)
        if (cell := self.right) is not None:
            values[cell] = values.get(cell, 0.0) + (g * slopes[1] if g else 0.0)

    def forward(self, shadows: Shadows) -> None:
        values = shadows.values
        left, right = values.get(self.left), values.get(self.right)
        if left is None and right is None:
            return
        if not shadows.is_plain:
            return self.in_full().forward(shadows)
        try:
            slopes = self.plan.rule(self.result.number, self.a, self.b)
        except ArithmeticError:
            return self.in_full().forward(shadows)
        values[self.result] = (left * slopes[0] if left else 0.0) + (
            right * slopes[1] if right else 0.0
        )


class ArithmeticPlans(dict[tuple[bool, bool], Plan]):
    """An operator's plans, by which of its operands are active."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def __missing__(self, wanted: tuple[bool, bool]) -> Plan:
        return self.setdefault(wanted, plan_for(self.entry, wanted))
