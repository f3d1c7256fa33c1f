"""The exported function: it checks what the code was specialised on, and then calls it.

What was read from the arguments is read again on each call. What was read from globals and
closures is written into the module, as it is now.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from srcad.compiler.analysis.lengths import spell
from srcad.compiler.backends.text import INDENT, docstring_lines, identifier, unused_name
from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize.inputs import Check, Read
from srcad.dispatch import trees
from srcad.dispatch.programs import is_plain_memory
from srcad.dispatch.units import Unit
from srcad.inspection.exporting.bundle import Bundle, Unexportable, is_data
from srcad.kinds import Array, Scalar
from srcad.runtime import rebuilt
from srcad.runtime.arrays import Stacked


def require(holds: Any, assumption: str) -> None:
    if not holds:
        raise ValueError(f"this function was exported for calls in which {assumption}")


def is_array(value: Any, dtype: Any, ndim: int) -> bool:
    return type(value) is np.ndarray and value.dtype == dtype and value.ndim == ndim


def parameter_names(unit: Unit, signature: inspect.Signature) -> dict[Read, str]:
    """A name for each of the example's arguments."""
    inputs = unit.inputs
    found: dict[Read, str] = {}
    declared = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for key in inputs.kwargs.value:
        if identifier(key) != key:
            raise Unexportable(f"the keyword {key!r} is not a name")
    for position in range(len(inputs.args.value)):
        read = inputs.item(inputs.args, position)
        stem = declared[position] if position < len(declared) else read.label
        taken = {*found.values(), *inputs.kwargs.value}
        found[read] = unused_name(identifier(stem), taken)
    return found | {inputs.item(inputs.kwargs, key): key for key in inputs.kwargs.value}


def argument_paths(
    unit: Unit, parameters: dict[Read, str], say: Callable[[Any], str]
) -> dict[Read, str]:
    """The text of each read that depends on the arguments."""
    paths = dict(parameters)
    for read in unit.inputs.needed():
        if read.parent is not None and read.parent in paths and read not in paths:
            key = say(read.key) if "{1}" in read.path else ""
            paths[read] = read.path.format(paths[read.parent], key)
            if read.path == "{0}[{1}]" and read.label in getattr(read.parent.value, "_fields", ()):
                paths[read] = f"{paths[read.parent]}.{read.label}"
    return paths


class EntryPoint:
    def __init__(self, unit: Unit, bundle: Bundle, parameters: dict[Read, str]) -> None:
        self.unit, self.bundle, self.parameters = unit, bundle, parameters
        self.live = argument_paths(unit, parameters, bundle.text)

    def definition(self, name: str, doc: str, core: str) -> str:
        assert self.unit.function is not None
        checks = [
            f"{self.bundle.text(require)}({test}, {assumption!r})"
            for test, assumption in self._assumptions()
        ]
        call = f"{core}({', '.join(map(self._text_of, self.unit.function.params))})"
        if trees.is_plain(self.unit.result):
            ending = [f"return {call}"]
        else:
            result = unused_name("result", self.bundle.taken)
            ending = [f"{result} = {call}", f"return {self._restored(self.unit.result, result)}"]
        body = [*docstring_lines(doc), *checks, *ending]
        lines = [f"def {name}({', '.join(self.parameters.values())}):"]
        return "\n".join([*lines, *(f"{INDENT}{line}".rstrip() for line in body), ""])

    def _assumptions(self) -> Iterator[tuple[str, str]]:
        for read, text in self.live.items():
            if read.checks:
                yield from self._checks(read, text)
        for pair in self.unit.assumed:
            left, right = (spell(length, self._text_of) for length in pair)
            test = ast.unparse(ast.parse(f"{left} == {right}"))
            yield test, test
        arrays = [self.unit.read_of(v) for v in self.unit.inputs.params if type(v.kind) is Array]
        given = [self.live[read] for read in arrays if read in self.live]
        for value in self.unit.written:
            if (written := self.unit.read_of(value)) not in self.live:
                raise Unexportable(f"it writes to `{value.name}`, which is not an argument")
            text = self.live[written]
            yield f"{self.bundle.text(is_plain_memory)}({text})", f"{text} can be written"
            for other in given:
                if other != text:
                    overlap = f"{self.bundle.text(np.may_share_memory)}({text}, {other})"
                    yield f"not {overlap}", f"{text} and {other} share no memory"

    def _checks(self, read: Read, text: str) -> Iterator[tuple[str, str]]:
        value, say = read.value, self.bundle.text
        kind = read.param.kind if read.param else None
        if isinstance(value, FunctionType | MethodType) and Check.IDENTITY not in read.checks:
            raise Unexportable(
                f"its argument `{text}` is a function. Export a function that calls it by name"
            )
        if isinstance(kind, Array):
            test = f"{say(is_array)}({text}, {say(kind.dtype.type)}, {kind.ndim})"
            yield test, f"{text} is a {kind.ndim}-dimensional array of {kind.dtype}"
            if kind.contiguous:
                yield f"{text}.flags.c_contiguous", f"{text} is in C order"
        elif " in " in read.path:
            yield (test := text if value else f"not ({text})"), test
        elif Check.IDENTITY in read.checks or type(value) is bool:
            yield f"{text} is {say(value)}", f"{text} is {say(value)}"
        elif Check.EQUAL in read.checks:
            yield f"{text} == {say(value)}", f"{text} == {say(value)}"
        elif isinstance(kind, Scalar) or type(value) in (tuple, list, dict, slice):
            test = f"{say(isinstance)}({text}, {say(type(value))})"
            yield test, f"{text} is of type {type(value).__name__}"
        else:
            name = type(value).__name__
            yield f"{say(type)}({text}).__name__ == {name!r}", f"{text} is of type {name}"

    def _text_of(self, value: Value) -> str:
        if column := self.unit.columns.get(value):
            say, join = self.bundle.text, np.array if column.join is Stacked else column.join
            items = (self._text_of(x) if type(x) is Value else say(x) for x in column.items)
            return f"{say(join)}([{', '.join(items)}])"
        read = self.unit.read_of(value)
        assert read is not None
        if read in self.live:
            return self.live[read]
        if type(read.value) is np.ndarray:
            return ast.unparse(self.bundle.constant(read.value, read.label or None))
        if not is_data(read.value):
            raise Unexportable(f"it uses `{read.label}`, a {type(read.value).__name__}")
        return self.bundle.text(read.value)

    def _rows(self, tree: trees.Node, text: str) -> str:
        """A list of items, from a dict of their columns."""
        say, rows, row = self.bundle.text, tree.cls, unused_name("row", self.bundle.taken)
        fields = (f"{text}[{say(key)}][{row}]" for key in tree.keys or ())

        def spelled(item: trees.Tree) -> str:
            if not isinstance(item, trees.Node):
                return next(fields)
            return self._container(item, [*map(spelled, item.children)])

        items = f"[{spelled(rows.item)} for {row} in {say(range)}({rows.count})]"
        return items if rows.cls is list else f"{say(tuple)}({items})"

    def _restored(self, tree: trees.Tree, text: str) -> str:
        """A namedtuple or a dataclass takes its class from an argument."""
        if trees.is_plain(tree):
            return text
        if isinstance(tree.cls, trees.Rows):
            return self._rows(tree, text)
        say, keys = self.bundle.text, tree.keys or range(len(tree.children))
        items = [
            self._restored(c, f"{text}[{say(k)}]") for k, c in zip(keys, tree.children, strict=True)
        ]
        return self._container(tree, items)

    def _container(self, tree: trees.Node, items: list[str]) -> str:
        say, keys = self.bundle.text, tree.keys or ()
        if tree.keys is None:
            whole = f"[{', '.join(items)}]" if tree.cls is list else f"({', '.join(items)},)"
        else:
            pairs = (f"{say(key)}: {item}" for key, item in zip(keys, items, strict=True))
            whole = f"{{{', '.join(pairs)}}}"
        if tree.cls in (tuple, list, dict):
            return whole
        like = next((t for read, t in self.live.items() if type(read.value) is tree.cls), None)
        if like is None:
            raise Unexportable(f"it returns a {tree.cls.__name__}. Return a tuple or a dict")
        return f"{say(rebuilt)}({say(type)}({like}), {whole})"
