"""Cuts a rule down to the gradients that are wanted, and finds what is then left to save."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import gast

_SHAPE_ATTRIBUTES = frozenset({"shape", "ndim", "size", "dtype"})
_SHAPE_FUNCTIONS = frozenset({"shape", "ndim", "size", "iscomplexobj", "isrealobj", "result_type"})


def prune(tree: Any, wanted: Sequence[bool]) -> Any:
    """A copy of a rule's tree that returns None, and does no work, for each unwanted operand."""
    tree = copy.deepcopy(tree)
    if isinstance(tree, gast.Lambda):
        _blank(tree.body, wanted)
        return tree
    for statement, _ in _statements(tree):
        if isinstance(statement, gast.Return):
            _blank(statement.value, wanted)
    while _drop_unused_assignments(tree):
        pass
    return tree


def contents_read(tree: Any) -> set[str]:
    """The names whose values the function reads, beyond their shapes and dtypes."""
    only_shaped = {id(node) for parent in gast.walk(tree) for node in _shaped_operands(parent)}
    return {node.id for node in _reads(tree) if id(node) not in only_shaped}


def _blank(result: Any, wanted: Sequence[bool]) -> None:
    if isinstance(result, gast.IfExp):
        _blank(result.body, wanted)
        _blank(result.orelse, wanted)
    if isinstance(result, gast.Tuple) and not any(isinstance(e, gast.Starred) for e in result.elts):
        for position, item in enumerate(result.elts[: len(wanted)]):
            if not wanted[position] and not _binds(item):
                result.elts[position] = gast.copy_location(gast.Constant(None, None), item)


def _binds(expression: Any) -> bool:
    return any(isinstance(node, gast.NamedExpr) for node in gast.walk(expression))


def _statements(node: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each statement of this scope with its block, but none whose exceptions may be handled."""
    for field in ("body", "orelse"):
        block = getattr(node, field, [])
        for statement in list(block):
            yield statement, block
            if isinstance(statement, gast.If | gast.For | gast.While | gast.With):
                yield from _statements(statement)


def _reads(tree: Any) -> Iterator[Any]:
    for node in gast.walk(tree):
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Load | gast.Del):
            yield node
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            yield node.target


def _drop_unused_assignments(tree: Any) -> bool:
    needed = {node.id for node in _reads(tree)}
    for node in gast.walk(tree):
        if isinstance(node, gast.Global | gast.Nonlocal):
            needed.update(node.names)
    dropped = False
    for statement, block in _statements(tree):
        if isinstance(statement, gast.Assign) and not _binds(statement.value):
            targets = [part for t in statement.targets for part in getattr(t, "elts", [t])]
            if all(isinstance(t, gast.Name) and t.id not in needed for t in targets):
                block[block.index(statement)] = gast.copy_location(gast.Pass(), statement)
                dropped = True
    return dropped


def _shaped_operands(node: Any) -> list[Any]:
    """The operands of `x.shape`, `np.shape(x)` and their kin."""
    if isinstance(node, gast.Attribute) and node.attr in _SHAPE_ATTRIBUTES:
        return [node.value]
    if isinstance(node, gast.Call) and isinstance(node.func, gast.Attribute):
        is_numpy = getattr(node.func.value, "id", None) in ("np", "numpy")
        if is_numpy and node.func.attr in _SHAPE_FUNCTIONS:
            return list(node.args)
    return []
