"""Gives a unit's code the signature and the result of the function that the user calls.

The code that runs takes flat arrays, which its guard fetches. Here it fetches them itself, and
what it reads from globals and closures becomes a parameter with a default.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from srcad import runtime
from srcad.compiler.backends.python import generate
from srcad.compiler.backends.python.printer import wrapped
from srcad.compiler.backends.text import INDENT, LINE_LENGTH, identifier, unused_name
from srcad.compiler.ir.nodes import Block, Operand, Value
from srcad.compiler.ir.subroutines import calls_within
from srcad.compiler.specialize.inputs import Check, Read
from srcad.dispatch import trees
from srcad.dispatch.units import Unit
from srcad.inspection.exporting.bundle import is_data
from srcad.inspection.exporting.entry import argument_paths, parameter_names
from srcad.inspection.linking import Linker, comment
from srcad.kinds import Opaque

_ROOM = LINE_LENGTH - len(INDENT)
_SUBSCRIPT = re.compile(r"\[\d+\]")


def presented(
    unit: Unit,
    signature: inspect.Signature,
    notes: list[str],
    optimized: bool,
    is_sparse: bool = False,
) -> str:
    """The text of a module. `notes` go above it. A sparse matrix is made from the unit's result."""
    interface = _Interface(unit, signature, optimized)
    return interface.text(notes, _meets_undefined_values(unit), is_sparse)


def _meets_undefined_values(unit: Unit) -> bool:
    """Whether the backward sweep may compute, and warn of, a NaN that it then throws away."""
    assert unit.function is not None
    calls = calls_within(unit.function.body)
    chains = (call for call in calls if call.function in (runtime.chain, runtime.chain_matmul))
    return any(not (call.origin and ("all", "ignore") in call.origin.errstate) for call in chains)


class _Interface:
    def __init__(self, unit: Unit, signature: inspect.Signature, optimized: bool) -> None:
        assert unit.function is not None
        self.unit, self.signature = unit, signature
        self.arguments = parameter_names(unit, signature)
        flat = unit.function.params
        for read, name in self.arguments.items():
            if read.param is not None:
                read.param.name = name
        # The other arguments come first, so that their names are theirs.
        whole = [Value(Opaque(object), n) for r, n in self.arguments.items() if r.param not in flat]
        flat = sorted(flat, key=lambda value: unit.read_of(value) not in self.arguments)
        body = Block(unit.function.body.body, unit.function.body.yields, [*whole, *flat])
        function = dataclasses.replace(unit.function, body=body)
        self.linker = Linker(generate(function, readable=not optimized))
        self.definition = self.linker.definitions[0]
        spelled = [each.arg for each in self.definition.args.args][len(whole) :]
        self.names = dict(zip(flat, spelled, strict=True))
        self.paths = argument_paths(unit, self.arguments, self.linker.text)

    def text(self, notes: list[str], is_quiet: bool, is_sparse: bool) -> str:
        linker, definition = self.linker, self.definition
        first, last = definition.body[0], definition.body[-1]
        ending = self._ending(last, is_sparse)
        if isinstance(last, ast.Return) and ending:
            linker.lines[last.lineno - 1 : last.end_lineno] = ending
        opening, defaults = self._inputs()
        header_end = next(k for k in range(definition.lineno - 1, first.lineno) if self._ends(k))
        start = (first.end_lineno or 0) if ast.get_docstring(definition) else header_end + 1
        linker.lines[start:start] = [*opening, ""] if opening else []
        header = self._header(defaults)
        quiet = [f'@{linker.text(np.errstate)}(all="ignore")'] if is_quiet else []
        linker.lines[definition.lineno - 1 : header_end + 1] = [*quiet, *header]
        about = "".join(map(comment, [*notes, *self._settings()]))
        heading = "\n".join(filter(None, [about, linker.heading()]))
        return "\n\n".join(filter(None, [heading, linker.body()]))

    def _ends(self, line: int) -> bool:
        return self.linker.lines[line].endswith("):")

    def _settings(self) -> Iterator[str]:
        """The arguments, and parts of them, whose values the code takes for granted."""
        fixed = [
            f"{text} = {read.value!r}"
            for read, text in self.paths.items()
            if read.checks & {Check.EQUAL, Check.IDENTITY} and read.label
            if is_data(read.value, lists=False)
        ]
        if fixed:
            yield f"It holds for {', '.join(fixed[:8])}{', ...' * (len(fixed) > 8)}."

    def _header(self, defaults: list[str]) -> list[str]:
        names = list(self.arguments.values())
        for position in reversed(range(len(names))):
            declared = self.signature.parameters.get(names[position])
            if declared is None or declared.default is declared.empty:
                break
            names[position] += f"={self.linker.value(declared.default, names[position])}"
        parameters = [*names, *defaults]
        line = f"def {self.definition.name}({', '.join(parameters)}):"
        if len(line) <= LINE_LENGTH:
            return [line]
        return [f"def {self.definition.name}(", *(f"{INDENT}{each}," for each in parameters), "):"]

    def _inputs(self) -> tuple[list[str], list[str]]:
        """The statements that take the arguments apart, and the parameters for all the rest."""
        opening: list[str] = []
        defaults = []
        for value, name in self.names.items():
            if self.unit.read_of(value) in self.arguments:
                continue
            if self._is_given(value):
                node = ast.parse(self._text_of(value, name), mode="eval").body
                opening += _indented(wrapped(f"{name} = ", _with_quotes(node, self.linker), _ROOM))
            else:
                defaults.append(f"{name}={self._text_of(value, name)}")
        return opening, defaults

    def _is_given(self, value: Operand) -> bool:
        if type(value) is Value and (column := self.unit.columns.get(value)):
            return any(map(self._is_given, column.items))
        return type(value) is Value and self.unit.read_of(value) in self.paths

    def _text_of(self, value: Operand, name: str) -> str:
        linker = self.linker
        if type(value) is not Value:
            return linker.text(value)
        if column := self.unit.columns.get(value):
            items = [self._text_of(item, name) for item in column.items]
            return f"{linker.text(column.join)}({self._listed(items)})"
        read = self.unit.read_of(value)
        assert read is not None
        if read in self.paths:
            return self.paths[read]
        if read.is_converted and read.parent is not None:
            return f"{linker.text(np.array)}({linker.value(read.parent.value, name)})"
        return linker.value(read.value, name)

    def _listed(self, items: list[str]) -> str:
        """`[item.w for item in layers]`, if that is what the items are."""
        lengths = {text: len(r.value) for r, text in self.paths.items() if _is_sequence(r)}
        item = unused_name("item", self.linker.taken)
        for found in _SUBSCRIPT.finditer(items[0]):
            whole, rest = items[0][: found.start()], items[0][found.end() :]
            if items == [f"{whole}[{k}]{rest}" for k in range(lengths.get(whole, 0))]:
                return f"[{item}{rest} for {item} in {whole}]" if rest else whole
        return f"[{', '.join(items)}]"

    def _ending(self, last: ast.stmt, is_sparse: bool) -> list[str]:
        if not isinstance(last, ast.Return) or last.value is None:
            return []
        if trees.is_plain(self.unit.result) and not is_sparse:
            return []
        node = self._restored(self.unit.result, _with_quotes(last.value, self.linker))
        if is_sparse and isinstance(node, ast.Tuple):
            has_aux = len(node.elts) == 2
            matrix = self._matrix(node.elts[0] if has_aux else node)
            node = ast.Tuple([matrix, node.elts[1]]) if has_aux else matrix
        return _indented(wrapped("return ", node, _ROOM))

    def _matrix(self, parts: Any) -> ast.expr:
        from scipy.sparse import csr_array

        *arrays, width = parts.elts
        length = ast.Call(self.linker.builtin("len"), arrays[-1:], [])
        shape = ast.Tuple([ast.BinOp(length, ast.Sub(), ast.Constant(1)), width])
        return ast.Call(self.linker.reference(csr_array), [ast.Tuple(arrays), shape], [])

    def _restored(self, tree: trees.Tree, node: Any) -> ast.expr:
        if trees.is_plain(tree):
            return node  # type: ignore[no-any-return]
        parts = node.values if isinstance(node, ast.Dict) else node.elts
        if isinstance(tree.cls, trees.Rows):
            return self._rows(tree, parts)
        return self._container(tree, [*map(self._restored, tree.children, parts)])

    def _rows(self, tree: trees.Node, columns: list[ast.expr]) -> ast.expr:
        """A list of items, from their columns."""
        names: list[str] = []
        for key in tree.keys or ():
            names.append(unused_name(identifier(f"d_{key}"), {*names, *self.arguments.values()}))
        leaves = iter(names)

        def item(shape: trees.Tree) -> ast.expr:
            if not isinstance(shape, trees.Node):
                return ast.Name(next(leaves))
            return self._container(shape, [*map(item, shape.children)])

        target = ast.Name(", ".join(names))
        rows = ast.Call(self.linker.builtin("zip"), columns, []) if names[1:] else columns[0]
        listed = ast.ListComp(item(tree.cls.item), [ast.comprehension(target, rows, [], 0)])
        is_list = tree.cls.cls is list
        return listed if is_list else ast.Call(self.linker.builtin("tuple"), [listed], [])

    def _container(self, tree: trees.Node, items: list[ast.expr]) -> ast.expr:
        linker = self.linker
        whole: ast.expr = (ast.List if tree.cls is list else ast.Tuple)(items)
        if tree.keys is not None:
            whole = ast.Dict([*map(linker.expression, tree.keys)], items)
        if tree.cls in (tuple, list, dict):
            return whole
        like = next((text for r, text in self.paths.items() if type(r.value) is tree.cls), None)
        name = identifier(tree.cls.__name__)
        cls = f"{linker.text(type)}({like})" if like else linker.value(tree.cls, name)
        node = _with_quotes(ast.parse(cls, mode="eval").body, linker)
        return ast.Call(linker.reference(runtime.rebuilt), [node, whole], [])


def _is_sequence(read: Read) -> bool:
    return type(read.value) in (list, tuple)


def _with_quotes(node: ast.expr, linker: Linker) -> ast.expr:
    """Spells the strings in a parsed expression as the back end does."""

    class Quoting(ast.NodeTransformer):
        def visit_Constant(self, constant: ast.Constant) -> ast.expr:
            return linker.expression(constant.value) if type(constant.value) is str else constant

    quoted: ast.expr = Quoting().visit(node)
    return quoted


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]
