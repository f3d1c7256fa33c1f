"""A report on one call: what is saved, what has zero gradient, and what is machine code."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from srcad import runtime as rt
from srcad.api.derivative import Derivative
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.backends.text import printable
from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Origin,
    Statement,
    Value,
    calls_in,
    inputs_of,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.ir.subroutines import as_tape, bodies_in
from srcad.dispatch.units import Unit
from srcad.inspection import last_call
from srcad.inspection.general import Listing
from srcad.inspection.sources import compiled_for
from srcad.inspection.subject import Subject, as_native
from srcad.kinds import Array, Opaque, Stack
from srcad.libraries import is_installed_file
from srcad.markers import stop_gradient
from srcad.recursion import deep_recursion
from srcad.rules.entry import Form
from srcad.rules.user import Overrides, rule_name


class Report(str):
    """Text that shows without quotes at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def explain(df: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """What a call of `df` saves, what has zero gradient and what is machine code, and why.

    Without arguments it reports on the last call, or before any call on a guess. Nothing of the
    differentiated function runs.
    """
    subject = Subject.of("explain", df, args, kwargs)
    name = subject.derivative.__name__
    with deep_recursion():
        sections = [] if subject.has_examples else last_call.sections(subject.derivative)
        if sections and not _ran_whole(subject):
            return Report("\n\n".join([*sections, *_overrides(subject)]))
        subject, unit, notes = compiled_for(subject, lambda each: each.unit(explains=True))
        if unit.function is None:
            sections = sections or [*notes, *_general(subject, unit.reason)]
        elif sections:
            sections[1:1] = [] if notes else _derivative(subject, unit)
        else:
            heading = " ".join([_heading(name, unit), *notes])
            sections = [heading, *_derivative(subject, unit), _machine_code(subject, unit)]
    return Report("\n\n".join([*sections, *_overrides(subject)]))


def _ran_whole(subject: Subject) -> bool:
    compiled = subject.derivative.compiled
    return compiled is not None and compiled.counts.last is not None


def _derivative(subject: Subject, unit: Unit) -> list[str]:
    assert unit.function is not None
    saved = [row for body in bodies_in(unit.function.body) for row in _saved(body)]
    return [
        _section("Saved for the backward sweep", saved),
        _section("Zero gradient", _zeros(subject, unit)),
        *_array_operations(unit),
    ]


def _overrides(subject: Subject) -> Iterator[str]:
    bound: Overrides = {}
    function: Any = subject.derivative
    while isinstance(function, Derivative):
        bound, function = bound | function.overrides, function.function
    rows = [
        f"{entry.name}: the rule {rule_name(entry.gradient)}, "
        f"from {'overrides=' if key in bound else 'override_gradients'}"
        for key, entry in (subject.overrides | bound).items()
    ]
    if rows:
        yield _section("Overrides in force", rows)


def _heading(name: str, unit: Unit) -> str:
    if not unit.gaps:
        return f"{name} is compiled in one piece for these arguments."
    title = f"{name} is compiled for these arguments, but a call that comes to one of these"
    return _section(f"{title} starts again and runs in pieces", unit.gaps)


def _section(title: str, rows: Iterable[str]) -> str:
    return "\n  ".join([f"{title}:", *(dict.fromkeys(map(printable, rows)) or ["nothing"])])


def _line(origin: Origin | None) -> str:
    return f"{os.path.basename(origin.filename)}:{origin.line}" if origin else "generated code"


def _name(value: Value, made_at: Origin | None = None) -> str:
    if value.name:
        return f"`{value.name}`"
    if value.of is not None:
        prefix = {"d": "the gradient of ", "t": "the tangent of ", "old": "overwritten entries of "}
        return prefix.get(value.role or "", "") + _name(value.of, made_at)
    return f"a part of `{made_at.text}`" if made_at else "an intermediate value"


def _saved(block: Block) -> Iterator[str]:
    makers = {value: statement for statement in walk(block) for value in statement.results}
    pops = {call.args[0]: call for call in calls_in(block) if call.function is rt.pop}
    views, reported = Memory(block).view, set()

    def named(value: Value) -> str:
        maker = makers.get(value)
        if isinstance(maker, Call) and maker.function is rt.snapshot and value.of is None:
            return f"a copy of {named(maker.subject)}"
        return _name(value, maker.origin if maker else None)

    for call in calls_in(block):
        if call.function is as_tape and not call.unpack:
            for kept in values_in(call.args):
                if (
                    kept in makers
                    and kept not in views
                    and not isinstance(kept.kind, Opaque | Stack)
                ):
                    reported.add(kept)
                    yield f"{named(kept)}, on every call: its function's backward half reads it"
        elif call.function is rt.push and call.subject.role == "saved":
            stack, value = call.args
            if isinstance(operand_kind(value), Opaque):
                continue  # the tape of a call, whose values are listed with the function
            reported.update(values_in(value))
            what = named(value) if type(value) is Value else repr(value)
            reader = _line(pops[stack].origin if stack in pops else call.origin)
            yield f"{what}, on every pass: the adjoint of {reader} reads it after the loop moves on"
    for statement in filter(_is_adjoint, walk(block)):
        for value in inputs_of(statement):
            maker = makers.get(value)
            if (
                not isinstance(value.kind, Array)
                or value in reported
                or value in views
                or not maker
            ):
                continue
            reported.add(value)
            reader = f"the adjoint of {_line(statement.origin)} reads it"
            if value.name is None and _line(statement.origin) == _line(maker.origin):
                reader = "the adjoint of that line reads it"
            if not maker.derived:
                yield f"{named(value)}, once: {reader}"
            elif getattr(maker, "function", None) is rt.snapshot and maker.args[0].role is None:  # type: ignore[union-attr]
                yield f"{named(value)}, once: {reader}, and it is overwritten before then"


def _is_adjoint(statement: Statement) -> bool:
    is_bookkeeping = getattr(statement, "function", None) in (rt.dim, rt.push, rt.snapshot)
    return statement.derived and statement.origin is not None and not is_bookkeeping


def _zeros(subject: Subject, unit: Unit) -> Iterator[str]:
    for value in unit.unconnected:
        yield f"argument {_name(value)}: no differentiable path leads from it to the result"
    # Others come from the definitions of the functions that the line calls.
    listing = Listing(subject.derivative.function, subject.overrides)
    written = {
        (function.__code__.co_filename, use.statement, id(entry.function if entry else use.callee))
        for function, uses in listing.operations.items()
        for use, entry in uses
    }
    for call in unit.cuts:
        origin, name = call.origin, call.entry.name
        if origin is None or call.function is rt.dim or name.endswith("_like"):
            continue
        is_named = name.rpartition(".")[2] in re.findall(r"\w+", origin.text)
        is_users = is_named and not is_installed_file(origin.filename)
        if is_users or (origin.filename, origin.line, id(call.entry.function)) in written:
            yield f"{_line(origin)}: {origin.text}  ({_why_zero(call.entry)})"


def _why_zero(entry: Any) -> str:
    if entry.function is stop_gradient:
        return "stop_gradient blocks it"
    reason = "is registered as having no gradient" if entry.user else "is piecewise constant"
    return f"{entry.name} {reason}"


def _array_operations(unit: Unit) -> Iterator[str]:
    origins = dict.fromkeys(loop.origin for loop in unit.vectorized if loop.origin)
    if origins:
        rows = (f"{_line(origin)}: {origin.text}" for origin in origins)
        yield _section("Runs as array operations, wholly or in its products", rows)


def _machine_code(subject: Subject, unit: Unit) -> str:
    if subject.derivative.backend != "native":
        return 'Nothing runs as machine code: the back end is "python". Pass backend="native".'
    native, args = as_native(unit)
    return str(native.report(*args))


def _general(subject: Subject, reason: str) -> list[str]:
    listing = Listing(subject.derivative.function, subject.overrides)
    zeros = [
        f"{os.path.basename(function.__code__.co_filename)}:{use.line}: {use.text}  ({why})"
        for function, uses in listing.operations.items()
        for use, entry in uses
        if (why := _cut_by(use.callee, entry))
    ]
    name = subject.derivative.__name__
    return [
        printable(f"{name} runs in its general form, on the tape: {reason}."),
        _section(
            "Saved for the backward sweep",
            ["the operands that each operation's rule reads, on a tape that the call records"],
        ),
        _section("Zero gradient", zeros),
        "Its loops and callees are compiled as the tape comes to them. After a call, explain(df) "
        "with no arguments says where each line ran.",
    ]


def _cut_by(callee: Any, entry: Any) -> str | None:
    if callee is stop_gradient:
        return "stop_gradient blocks it"
    is_cut = entry and entry.form is Form.ZERO and not entry.inspects and "." in entry.name
    return f"{entry.name} has no gradient" if is_cut else None
