"""The loops and comprehensions of a function, with the variables that are read after each."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gast

from srcad.compiler.sites import Where
from srcad.datatypes import dataclass
from srcad.libraries import FRAME_READERS
from srcad.sources.finding import Source

_LOOPS = (gast.For, gast.While)
_DEFERRED = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef, gast.GeneratorExp)
_SUSPENDING = (gast.Yield, gast.YieldFrom, gast.Await)

# The general form names a region by its position here.
regions: list[Region] = []


@dataclass(eq=False)
class Region:
    """`node` is in the function `tree`, which is written in `module`."""

    node: Any
    tree: Any
    source: Source
    module: str
    # The variables that `calc_gradient` follows.
    watched: frozenset[str]
    plans: Any = None

    @property
    def name(self) -> str:
        return str(getattr(self.tree, "name", "function"))

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, _LOOPS)

    @functools.cached_property
    def can_compile(self) -> bool:
        return not any(isinstance(n, _SUSPENDING) for n in gast.walk(self.node))

    def where(self, operation: str) -> Where:
        node = self.node.iter
        span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
        return Where(self.source.filename, span, operation)

    @functools.cached_property
    def live_after(self) -> frozenset[str]:
        everything = frozenset(names_in(self.tree))
        if (
            not self.is_loop
            or not everything.isdisjoint(FRAME_READERS)
            or _names_by_text(self.tree)
        ):
            return everything
        # A closure may read a variable at any time.
        body = (node for statement in self.tree.body for node in gast.walk(statement))
        live = {name for node in body if isinstance(node, _DEFERRED) for name in names_in(node)}
        live |= {
            n for node in gast.walk(self.tree) if type(node) is gast.Nonlocal for n in node.names
        }
        return frozenset(live | self.watched | (_read_after(self.tree.body, self.node) or set()))

    def live_at(self, position: int) -> frozenset[str]:
        """Before this statement of the loop's body. Position 0 is between two passes."""
        rest = _exposed(self.node.body[position:], set()) if position else set()
        return self.live_after | rest | _exposed([self.node], set())


def names_in(node: Any) -> dict[str, None]:
    """Every variable that is named under the node."""
    found: dict[str, None] = {}
    for each in gast.walk(node):
        if isinstance(each, gast.Name):
            found[each.id] = None
        elif isinstance(each, gast.alias):
            found[(each.asname or each.name).partition(".")[0]] = None
        elif isinstance(name := getattr(each, "name", getattr(each, "rest", None)), str):
            found[name] = None
    return found


def _names_by_text(tree: Any) -> bool:
    """Whether it may hand a library a query or a formula in which a variable is named."""
    nodes = list(gast.walk(tree))
    docstrings = {node.value for node in nodes if type(node) is gast.Expr}
    texts = (node.value for node in nodes if type(node) is gast.Constant and node not in docstrings)
    return any(type(text) is str and ("@" in text or "~" in text) for text in texts) or any(
        type(node) is gast.Attribute and node.attr == "eval" for node in nodes
    )


def _blocks(statement: Any) -> Iterator[list[Any]]:
    for field in ("body", "orelse", "finalbody"):
        yield getattr(statement, field, [])
    for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield part.body


def _read_after(statements: Sequence[Any], loop: Any) -> set[str] | None:
    """None if the loop is not among the statements."""
    for position, statement in enumerate(statements):
        if statement is loop:
            return _exposed(statements[position + 1 :], set())
        for block in () if isinstance(statement, _DEFERRED) else _blocks(statement):
            if (found := _read_after(block, loop)) is not None:
                found |= _exposed(statements[position + 1 :], set())
                if isinstance(statement, _LOOPS):
                    found |= _exposed([statement], set())
                elif hasattr(statement, "handlers"):
                    others = (each for each in _blocks(statement) if each is not block)
                    found |= {name for each in others for name in _exposed(each, set())}
                return found
    return None


def _exposed(statements: Sequence[Any], assigned: set[str]) -> set[str]:
    """The variables that the statements may read before they assign them.

    An exception may cut the statements short, but each that is reached follows all before it.
    """
    found: set[str] = set()
    for statement in statements:
        if isinstance(statement, gast.Assign):
            found |= _read(statement) - assigned
            assigned = assigned | _assigned(statement.targets)
        elif isinstance(statement, gast.For):
            found |= _read(statement.iter, statement.target) - assigned
            found |= _exposed(statement.body, assigned | _assigned([statement.target]))
            found |= _exposed(statement.orelse, assigned)
        elif isinstance(statement, gast.If | gast.While):
            found |= _read(statement.test) - assigned
            found |= _exposed(statement.body, assigned) | _exposed(statement.orelse, assigned)
        elif isinstance(statement, gast.With):
            found |= (_read(*statement.items) - assigned) | _exposed(statement.body, assigned)
        elif hasattr(statement, "handlers"):
            kinds = (handler.type for handler in statement.handlers if handler.type)
            found |= _read(*kinds) - assigned
            found |= {name for block in _blocks(statement) for name in _exposed(block, assigned)}
        else:
            found |= names_in(statement).keys() - assigned
    return found


def _read(*nodes: Any) -> set[str]:
    names = (each for node in nodes for each in gast.walk(node) if isinstance(each, gast.Name))
    return {name.id for name in names if not isinstance(name.ctx, gast.Store)}


def _assigned(targets: Sequence[Any]) -> set[str]:
    found: set[str] = set()
    for target in targets:
        if isinstance(target, gast.Tuple | gast.List):
            found |= _assigned(target.elts)
        elif isinstance(target, gast.Name):
            found.add(target.id)
    return found
