"""A program that runs in pieces, as text: its code, each piece's adjoint, and the tape's rules."""

from __future__ import annotations

import ast
import os
import textwrap
from types import FunctionType
from typing import Any

import gast

from srcad.compiler.backends.text import printable, unused_name
from srcad.context import Line
from srcad.inspection.callees import Use, is_users, owner_of, underlying, uses_in
from srcad.inspection.definitions import bare_definition
from srcad.inspection.linking import comment
from srcad.inspection.pieces import Adjoint, text_of
from srcad.rules import table
from srcad.rules.entry import Entry, Form
from srcad.rules.user import Overrides
from srcad.sources.finding import NoSource, find_source

_MOST_FUNCTIONS = 50
_FORWARD = (
    "Forward sweep: the tape runs this code, and records each piece and each other operation."
)
_PIECES = "Backward sweep of each compiled piece. It starts again from the piece's saved inputs."
_STEPS = (
    "Backward sweep of the operations outside the pieces, last first. Each takes d_out, the "
    "gradient of its result, and adds to d_arg for each of its arguments."
)


def general_text(listing: Listing, heading: str, adjoints: list[Adjoint]) -> str:
    imports, definitions, names = text_of(adjoints) if adjoints else ("", "", ())
    named = zip(adjoints, names, strict=False)
    starts = [(adjoint.lines, name) for adjoint, name in named]
    covered = {line for adjoint in adjoints for line in adjoint.lines}
    rules, steps = _Rules(), []
    for function, uses in listing.operations.items():
        filename = function.__code__.co_filename
        taped = [(use, entry) for use, entry in uses if (filename, use.statement) not in covered]
        steps.append(rules.steps(function, taped))
    if listing.entry is not None:
        steps.append(comment(f"{listing.entry.name}: {rules.adjoint(listing.entry)}"))
    forward = [*(_as_written(each, starts) for each in listing.operations)]
    forward += map(comment, listing.notes)
    sections = [
        "\n".join(filter(None, [comment(heading), imports])),
        comment(_FORWARD) + "\n\n".join(forward) if forward else "",
        comment(_PIECES) + definitions if adjoints else "",
        "#\n".join([comment(_STEPS), *filter(None, steps)]) if any(steps) else "",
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
                uses = uses_in(body, owner_of(callee))
            except NoSource as error:
                self.notes.append(f"{body.__qualname__} cannot be shown: {error}.")
                continue
            found = [(use, table.lookup(use.callee, overrides)) for use in uses]
            self.operations[body] = found
            pending += [use.callee for use, entry in found if not entry and is_users(use.callee)]


def _as_written(function: FunctionType, pieces: list[tuple[frozenset[Line], str]]) -> str:
    """With a comment on each statement that is in a piece."""
    found = find_source(function)
    tree, filename = found.tree, function.__code__.co_filename
    place = comment(f"{os.path.basename(filename)}:{tree.lineno}")
    statements = [node for node in gast.walk(tree) if isinstance(node, gast.stmt)]
    # A comment can follow a whole statement, or the header of one, but not a part of a string.
    ends = {node.lineno: node.end_lineno for node in statements if not hasattr(node, "body")}
    ends |= {node.lineno: node.lineno for node in statements[1:] if hasattr(node, "body")}
    rows = [row.rstrip() for row in found.lines[tree.lineno - 1 : tree.end_lineno]]
    for first, last in ends.items():
        names = [name for lines, name in pieces if (filename, first) in lines]
        if names and not rows[last - tree.lineno].endswith("\\"):
            rows[last - tree.lineno] += f"  # in {', '.join(names)}"
    text = textwrap.dedent("\n".join(rows))
    if isinstance(tree, gast.Lambda) or text[0].isspace():
        text = ast.unparse(bare_definition(function))
    return f"{place}{text}\n"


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
