"""The steps on a tape that run a user's code: registered rules, overrides and `map_gradient`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.datatypes import dataclass
from srcad.errors import RuleError, SrcadError
from srcad.rules import user
from srcad.structures import contains_floats
from srcad.tape.levels import Level
from srcad.tape.refusals import Refusal, Trail
from srcad.tape.steps.basic import Holder, Step
from srcad.tape.steps.rule_steps import NoSlope, Transposed, filled
from srcad.tape.steps.shadows import Refused, Shadows
from srcad.tape.values import structures
from srcad.tape.values.buffers import Ref

if TYPE_CHECKING:
    from srcad.tape.recording import Recording

Linear = Callable[[list[Any]], list[Any]]


@dataclass(slots=True, eq=False)
class UserRule(Transposed):
    """A mode that has no rule is served by transposing the rule of the other."""

    overrides: user.Overrides | None
    record: Callable[[Level, Any, list[Any]], Recording]

    @property
    def prefers_reverse(self) -> bool:
        return self.plan.entry.jvp is None

    def pull(self, shadows: Shadows, cotangents: list[Any]) -> list[Any]:
        if self.plan.entry.gradient is not None:
            return shadows.each(lambda g: self.gradient_at(shadows.level, g), cotangents)
        return self.transposed(shadows, self.tangent_at, self.inputs, cotangents)

    def push(self, shadows: Shadows, tangents: list[Any]) -> list[Any]:
        if self.plan.entry.jvp is not None:
            return shadows.each(lambda t: self.tangent_at(shadows.level, t), tangents)
        return self.transposed(shadows, self.gradient_at, self.results, tangents)

    def gradient_at(self, level: Level, cotangents: list[Any]) -> list[Any]:
        out, args, kwargs = self.restore()
        with user.overriding(self.overrides or {}):
            returned = level.call(self.plan.rule, filled(out, cotangents), out, *args, **kwargs)
        return list(self.checked_gradients(level, returned, args))

    def checked_gradients(self, level: Level, returned: Any, args: list[Any]) -> Iterator[Any]:
        name = user.rule_name(self.plan.entry.gradient)
        gradients = _one_per_argument(returned, args, name, self.plan.entry.gradient)
        for position, refs in enumerate(self.refs):
            if refs:
                if gradients[position] is NotImplemented:
                    raise NoSlope(position)
                what = f"the gradient that {name} returns for argument {position + 1}"
                parts = structures.matching_leaves(
                    args[position], gradients[position], what, RuleError
                )
                for part, ref in zip(parts, refs, strict=True):
                    if ref is not None:
                        yield conformed(level, part, ref, what)

    def tangent_at(self, level: Level, tangents: list[Any]) -> list[Any]:
        out, args, kwargs = self.restore()
        jvp = self.plan.entry.jvp
        with user.overriding(self.overrides or {}):
            found = level.call(
                jvp, tuple(self.tangent_operands(args, tangents)), out, *args, **kwargs
            )
        what = f"the tangent that {user.rule_name(jvp)} returns"
        parts = structures.matching_leaves(out, found, what, RuleError)
        return [
            result and conformed(level, part, result, what)
            for part, result in zip(parts, self.results, strict=True)
        ]

    def transposed(self, shadows: Shadows, rule: Any, domain: Any, given: list[Any]) -> list[Any]:
        """The transpose of `rule`, which takes a shadow for each item of `domain`."""
        generator = np.random.default_rng(0)
        probe = [
            ref and np.asarray(generator.normal(size=ref.shape), ref.dtype)[()] for ref in domain
        ]
        recording = self.record(shadows.level, rule, probe)
        if not recording.is_linear():
            missing = "register_gradient" if self.plan.entry.gradient is None else "register_jvp"
            raise SrcadError(
                "this mode has no rule, and the rule of the other cannot be transposed because "
                f"it is not linear; add one with srcad.{missing}"
            )
        found = iter(recording.pull(shadows.level, given, *shadows.tail))
        return [ref and next(found) for ref in domain]


def _one_per_argument(returned: Any, args: list[Any], name: str, rule: Any) -> Any:
    """Trailing settings may be left out, and arguments left to their defaults may be included."""
    least = max((k + 1 for k, arg in enumerate(args) if contains_floats(arg)), default=1)
    is_sequence = type(returned) is tuple or (type(returned) is list and len(args) > 1)
    if is_sequence and least == 1 < len(args) and isinstance(args[0], list | tuple):
        # The bare gradient of a sequence has floats where those of the settings would be.
        is_sequence = len(returned) == len(args) or not contains_floats(returned[1:])
    if len(args) == 1 and isinstance(args[0], tuple):
        is_wrapped = is_sequence and len(returned) == 1 and isinstance(returned[0], tuple | None)
        return returned if is_wrapped else (returned,)
    gradients = returned if is_sequence else (returned,)
    most = max(len(args), getattr(getattr(rule, "__code__", None), "co_argcount", 0) - 2)
    if not least <= len(gradients) <= most:
        count = least if len(gradients) < least else len(args)
        raise RuleError(
            f"{name} must return {count} gradient{'s' * (count != 1)}, one for each positional "
            f"argument{' up to the last with floats' * (count < len(args))}, but returned "
            f"{len(gradients)}"
        )
    return gradients


def conformed(level: Level, shadow: Any, like: Ref, what: str) -> Any:
    """A private copy of what a user's code returned, once it is checked."""
    if shadow is None:
        return None
    if isinstance(shadow, list | tuple):
        shadow = level.call(np.array, shadow)
    if not structures.is_plain(shadow):
        raise RuleError(f"{what} must be a number or an array, but is a {type(shadow).__name__}")
    if np.shape(shadow) != like.shape:
        raise RuleError(f"{what} must have shape {like.shape}, but has shape {np.shape(shadow)}")
    if like.dtype.kind != "c" and np.iscomplexobj(shadow):
        shadow = level.call(np.real, shadow)
    return (
        level.call(np.array, shadow, like.dtype)
        if like.shape
        else level.call(like.dtype.type, shadow)
    )


@dataclass(slots=True, eq=False)
class Joined(Step):
    """One value that was reached in several ways, each of which has a part of its derivative."""

    result: Holder
    sources: list[Ref]

    def backward(self, shadows: Shadows) -> None:
        if (g := shadows.take(self.result)) is not None:
            for source in self.sources:
                shadows.add(source, g)

    def forward(self, shadows: Shadows) -> None:
        for source in self.sources:
            if (tangent := shadows.get(source)) is not None:
                shadows.add(self.result, tangent)


@dataclass(slots=True, eq=False)
class Mapped(Step):
    """`map_gradient`: `like` has the value's structure, and each leaf a result and a source."""

    function: Any
    like: Any
    results: list[Holder | None]
    sources: list[Ref | None]
    where: Trail

    @property
    def prefers_reverse(self) -> bool:
        return True

    def backward(self, shadows: Shadows) -> None:
        cotangents = [result and shadows.take(result) for result in self.results]
        if all(g is None for g in cotangents):
            return
        level = shadows.level
        what = f"the cotangent that {user.rule_name(self.function)} returns"

        def mapped(given: list[Any]) -> list[Any]:
            own = [level.copy(g) if type(g) is np.ndarray else g for g in given]
            returned = level.call(self.function, filled(self.like, own))
            if returned is None:
                raise RuleError(f"{what} must be a number or an array, but is None")
            parts = structures.matching_leaves(self.like, returned, what, RuleError)
            return [
                ref and conformed(level, part, ref, what)
                for part, ref in zip(parts, self.sources, strict=True)
            ]

        try:
            found = shadows.each(mapped, cotangents)
        except RuleError as error:
            way_out = "Return the new cotangent."
            refusal = Refusal("map_gradient", str(error), way_out, self.where, kind=RuleError)
            raise Refused(refusal) from None
        for source, g in zip(self.sources, found, strict=True):
            if source is not None and g is not None:
                shadows.add(source, g)

    def forward(self, shadows: Shadows) -> None:
        for result, source in zip(self.results, self.sources, strict=True):
            if result and source and (tangent := shadows.get(source)) is not None:
                shadows.values[result] = tangent
