"""Where each of the user's lines ran in the last call of a gradient function, and why."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from srcad.api.derivative import Derivative
from srcad.compiler.backends.generated import Module
from srcad.compiler.backends.text import printable
from srcad.compiler.ir.nodes import Origin
from srcad.context import NO_LINE, Account, Line, Lines
from srcad.dispatch.variants import Variant
from srcad.libraries import is_installed_file

_MACHINE_CODE = "Ran as machine code"
_CALLS_BACK = "Ran as machine code, with calls back into Python"
_PYTHON = "Ran as generated Python"

# For each title above, its lines, each with its text and the reasons for being there.
Placed = dict[str, dict[Line, tuple[str, dict[str, None]]]]


def sections(derivative: Derivative[...]) -> list[str]:
    """Empty before the first call."""
    name, compiled = derivative.__name__, derivative.compiled
    if compiled is not None and compiled.counts.last is not None:
        heading = f"The last call of {name} was compiled in one piece."
        return [heading, *_compiled([compiled.counts.last], derivative.backend)]
    account = derivative.caller.last
    if account is None:
        return []
    how = "on the tape, with compiled pieces" if account.compiled else "on the tape"
    heading = f"The last call of {name} ran {how}."
    if reason := account.reasons.get(account.function):
        heading += f" {_cause(account.function, reason)}"
    return [heading, *_compiled(account.compiled, derivative.backend), *_taped(account)]


def _compiled(variants: Iterable[Variant], backend: str) -> Iterator[str]:
    placed: Placed = {_MACHINE_CODE: {}, _CALLS_BACK: {}, _PYTHON: {}}
    for variant in variants:
        for title, origin, reasons in _lines_of(variant):
            if origin is not None and not is_installed_file(origin.filename):
                line = origin.filename, origin.line
                _, known = placed[title].setdefault(line, (origin.text, {}))
                known.update(dict.fromkeys(reasons))
    for line in placed[_CALLS_BACK]:
        placed[_MACHINE_CODE].pop(line, None)
    for title, lines in placed.items():
        rows = [
            row
            for line, (text, reasons) in sorted(lines.items())
            for row in (f"{_place(line)}: {text}", *(f"    {reason}" for reason in reasons))
        ]
        if rows:
            yield _section(title, rows)
    if backend != "native" and placed[_PYTHON]:
        yield 'For machine code, pass backend="native".'


def _lines_of(variant: Variant) -> Iterator[tuple[str, Origin | None, tuple[str, ...]]]:
    code: Any = variant.program.code
    if isinstance(code, Module):
        yield from ((_PYTHON, origin, ()) for origin in code.origins.values())
    elif report := variant.code.last_report():
        for line in report.lines:
            title = _PYTHON if report.obstacle else _CALLS_BACK if line.reasons else _MACHINE_CODE
            yield title, line.origin, line.reasons


def _taped(account: Account) -> Iterator[str]:
    groups: dict[Lines, list[str]] = defaultdict(list)
    for line, count in sorted(account.taped.items()):
        text = f"{_place(line)}: {linecache.getline(*line).strip()}"
        what = "the call itself" if line == NO_LINE else text
        groups[account.around(line)].append(f"{what}  ({_operations(count)})")
    rows = groups.pop(account.function, [])
    for lines, reason in sorted(account.reasons.items()):
        if lines != account.function and groups[lines]:
            rows += [_cause(lines, reason), *(f"    {row}" for row in groups[lines])]
    if rows:
        yield _section(f"Ran on the tape, {_operations(account.taped.total())} in all", rows)


def _cause(lines: Lines, reason: str) -> str:
    where = f" at {_place(lines[:2])}" if lines.filename else ""
    label = lines.label.capitalize() if lines.label[0].isalpha() else lines.label
    return printable(f"{label}{where} did not compile whole: {reason}.")


def _operations(count: int) -> str:
    return f"{count:,} operation{'s' * (count != 1)}"


def _place(line: Line) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}"


def _section(title: str, rows: Iterable[str]) -> str:
    return "\n  ".join([f"{title}:", *map(printable, rows)])
