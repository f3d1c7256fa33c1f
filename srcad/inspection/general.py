"""The general form as text: the functions that record a tape, and the rules that read it."""

from __future__ import annotations

import ast
import os
import textwrap
from types import FunctionType
from typing import Any

from srcad.compiler.backends.python.text import LINE_LENGTH, printable, unused_name
from srcad.inspection.callees import Use, owner_of, underlying, uses_in
from srcad.inspection.definitions import bare_definition
from srcad.libraries import is_library, module_of
from srcad.recursion import deep_recursion
from srcad.rules import table
from srcad.rules.entry import Entry, Form
from srcad.rules.user import Overrides
from srcad.sources.finding import NoSource
from srcad.tape.rewriting import general_form

_MOST_FUNCTIONS = 50
_FORWARD = (
    "Forward sweep: the function's own statements. `sweep` carries out each operation, and puts "
    "those that a derivative passes through on a tape."
)
_BACKWARD = (
    "Backward sweep: the tape is read from its end, starting with d_result = 1. Each operation "
    "takes d_out, the cotangent of its result, and adds to d_arg for each of its arguments. "
    "Callees are found when they are called; these are the ones that the names stand for now."
)


def comment(text: str) -> str:
    lines = textwrap.wrap(printable(text), LINE_LENGTH - 2, break_long_words=False)
    return "".join(f"# {line}\n" for line in lines)


def general_text(function: Any, overrides: Overrides | None, heading: str) -> str:
    with deep_recursion():
        listing = Listing(function, overrides)
        rules = _Rules()
        steps = [rules.steps(each, uses) for each, uses in listing.operations.items()]
        if listing.entry is not None:
            steps.append(comment(f"{listing.entry.name}: {rules.adjoint(listing.entry)}"))
        forward = [_forward(each) for each in listing.operations]
    forward += [comment(note) for note in listing.notes]
    sections = [
        comment(heading),
        comment(_FORWARD) + "\n\n".join(forward) if forward else "",
        "#\n".join([comment(_BACKWARD), *filter(None, steps)]),
        *rules.texts,
    ]
    return "\n\n".join(filter(None, sections))


class Listing:
    """A function and the user's functions that it calls, each with its operations' entries."""

    def __init__(self, function: Any, overrides: Overrides | None) -> None:
        self.operations: dict[FunctionType, list[tuple[Use, Entry | None]]] = {}
        self.notes: list[str] = []
        self.entry = table.lookup(function, overrides)
        self.entry = self.entry or table.lookup(underlying(function), overrides)
        pending = [] if self.entry else [function]
        if pending and not isinstance(underlying(function), FunctionType):
            self.notes.append(f"{underlying(function)!r} has no Python source and no rule.")
        for callee in pending:
            body = underlying(callee)
            if not isinstance(body, FunctionType) or body in self.operations:
                continue
            if len(self.operations) == _MOST_FUNCTIONS:
                self.notes.append(f"Only the first {_MOST_FUNCTIONS} functions are shown.")
                break
            try:
                general_form(body)
                uses = uses_in(body, owner_of(callee))
            except NoSource as error:
                self.notes.append(f"{body.__qualname__} has no general form: {error}.")
                continue
            found = [(use, table.lookup(use.callee, overrides)) for use in uses]
            self.operations[body] = found
            pending += [use.callee for use, entry in found if not entry and _is_users(use.callee)]


def _is_users(callee: Any) -> bool:
    body = underlying(callee)
    return isinstance(body, FunctionType) and not is_library(module_of(body))


def _forward(function: FunctionType) -> str:
    code = function.__code__
    place = comment(f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}")
    return place + general_form(function).text


class _Rules:
    """Says what each operation does going backward, and gathers the rules that this names."""

    def __init__(self) -> None:
        self.names: dict[Any, str] = {}
        self.texts: list[str] = []

    def steps(self, function: FunctionType, uses: list[tuple[Use, Entry | None]]) -> str:
        rows = []
        for use, entry in reversed(uses):
            adjoint = self.adjoint(entry) if entry else self._without_entry(use.callee)
            if adjoint:
                rows.append(printable(f"  line {use.line}: {use.text:<28}  {adjoint}"))
        heading = comment(f"In {function.__qualname__}:") if rows else ""
        return heading + "".join(f"# {row}\n" for row in rows)

    def _without_entry(self, callee: Any) -> str:
        if _is_users(callee):
            return f"the steps of {underlying(callee).__qualname__}"
        is_stop = getattr(callee, "__name__", None) == "stop_gradient"
        return "no derivative passes" if is_stop else ""

    def adjoint(self, entry: Entry) -> str:
        if entry.form is Form.ZERO:
            return "" if entry.inspects or "." not in entry.name else "no derivative passes"
        if entry.form is Form.ELEMENTWISE:
            return f"d_arg += d_out * {self._name(entry, entry.partials, 'slopes')}(out, *args)"
        if entry.form is Form.COMPOSITE:
            return f"the steps of {self._name(entry, entry.definition, 'definition')}"
        if entry.gradient is not None:
            return f"d_arg += {self._name(entry, entry.gradient, 'gradient')}(d_out, out, *args)"
        return f"the transpose of {self._name(entry, entry.jvp, 'tangent')}" if entry.jvp else ""

    def _name(self, entry: Entry, rule: Any, role: str) -> str:
        if not isinstance(rule, FunctionType):
            return repr(rule)
        if rule not in self.names:
            try:
                definition = bare_definition(rule)
            except NoSource:
                return rule.__name__
            if not entry.user:
                definition.name = f"{entry.name.rpartition('.')[2].strip('_')}_{role}"
            definition.name = self.names[rule] = unused_name(definition.name, self.names.values())
            self.texts.append(
                comment(f"The rule for {entry.name}") + ast.unparse(definition) + "\n"
            )
        return self.names[rule]
