"""Quotes the user's line over the statements derived from it, and sets such groups apart."""

import ast
import itertools
import os

from srcad.compiler.backends.python.printer import Comment, Gap
from srcad.compiler.backends.python.steps import Compute, Moves, Step
from srcad.compiler.ir.nodes import Origin

# A comment gets a blank line above it if the group before it has more statements than this.
_SHORT_GROUP = 2

Built = tuple[Step, list[ast.stmt]]


def quote_lines(built: list[Built], quoted: Origin | None, is_outermost: bool) -> None:
    """Inserts comments and blank lines. `quoted` is in the comment above the block."""
    sweep_start = _sweep_start(built) if is_outermost else None
    quotable = _quotable(built, sweep_start)
    group_size, is_under_comment = 0, False
    for position, (step, statements) in enumerate(built):
        size = sum(_SHORT_GROUP + 1 if hasattr(each, "body") else 1 for each in statements)
        origin = step.origin if step.origin != quoted else None
        if origin is not None and step in quotable:
            place = f"{os.path.basename(origin.filename)}:{origin.line}"
            statements.insert(0, Comment(f"{place}  {' '.join(origin.text.split())}"))
            if position and (group_size > _SHORT_GROUP or position == sweep_start):
                statements.insert(0, Gap())
            quoted, group_size, is_under_comment = origin, 0, True
        elif origin is not None and is_under_comment and not step.derived:
            statements.insert(0, Gap())
            quoted, group_size, is_under_comment = None, 0, False
        elif position and position == sweep_start and position < len(built) - 1:
            statements.insert(0, Gap())
            group_size = 0
        group_size += size


def _is_derivative(step: Step) -> bool:
    only_saves = isinstance(step, Compute) and step.saves
    return step.derived and step.origin is not None and not only_saves


def _quotable(built: list[Built], sweep_start: int | None) -> set[Step]:
    """The derivatives, and the steps that lead up to one within the same line and sweep."""
    found: set[Step] = set()
    upcoming: Origin | None = None
    for position, (step, _) in reversed(list(enumerate(built))):
        if step.origin is not None:
            upcoming = step.origin if _is_derivative(step) or step.origin == upcoming else None
            if upcoming is not None:
                found.add(step)
        if position == sweep_start:
            upcoming = None
    return found


def _sweep_start(built: list[Built]) -> int | None:
    """Where the backward sweep begins; None if derivatives are mixed in with the user's code."""
    start = len(built) - len(list(itertools.takewhile(_is_backward, reversed(built))))
    return None if any(_is_derivative(step) for step, _ in built[:start]) else start


def _is_backward(built: Built) -> bool:
    step, statements = built
    return (
        step.derived
        or isinstance(step, Moves)
        or isinstance(statements[-1], ast.Return | ast.Delete)
    )
