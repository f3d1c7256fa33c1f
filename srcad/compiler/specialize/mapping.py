"""`map_gradient(x, fn)` in compiled code, where `fn` only computes.

`fn` is specialised once, into a block from a cotangent to its replacement. The call stays in the IR
as a marker that carries this block, and the reverse transform copies it into the backward sweep.
"""

from __future__ import annotations

import ast
import functools
from types import FunctionType, MethodType
from typing import Any

from srcad import markers
from srcad.compiler.analysis.aliasing import Memory, is_write
from srcad.compiler.ir.nodes import Block, If, Value, calls_in, free_values, operand_kind
from srcad.compiler.specialize import calls, primitives
from srcad.compiler.specialize.abstract import Abstract, Closure, External, Partial, clock
from srcad.compiler.specialize.machine import Machine, Terminated
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, Scalar, is_inexact
from srcad.libraries import is_library, module_of
from srcad.rules.entry import Complex, Effect, Entry, Form, View
from srcad.sources.files import file_of
from srcad.sources.finding import NoSource, Source, find_source

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Mapping:
    """The block takes the cotangent, and then the marker's arguments from its third on."""

    block: Block

    def __call__(self, *args: Any) -> Any:
        raise AssertionError("it stands in an entry's place for a rule, and is copied, not called")


def map_gradient(machine: Machine, x: Abstract, fn: Abstract) -> Abstract:
    kind = operand_kind(x)
    if not isinstance(kind, Scalar | Array):
        raise NotStatic("map_gradient is given a structure, and not one number or array")
    if not (type(x) is Value and is_inexact(kind)):
        return x
    if name := _changing_variable(fn):
        raise NotStatic(f"the function of map_gradient reads `{name}`, which may change meanwhile")
    like = Array(kind.dtype, kind.ndim) if isinstance(kind, Array) else Scalar(kind.dtype, False)
    block = _specialized(machine, fn, Value(like, role="d", of=x))
    read = [v for v in free_values(If(True, block, Block(), [])) if v not in block.params]
    block.params += read
    entry = Entry(
        markers.map_gradient,
        "srcad.map_gradient",
        Form.EXPLICIT,
        gradient=Mapping(block),
        view=View.MAYBE,
        complex=Complex.HANDLED,
        shape=lambda x, *rest: x.shape,
        total=True,
        user=True,
    )
    # The number keeps two markers on one value apart, since `fn` need not be linear.
    return machine.emit(markers.map_gradient, (x, next(clock), *read), kind, entry=entry)


def _specialized(machine: Machine, fn: Abstract, cotangent: Value) -> Block:
    start, mark, was_derived = next(clock), machine.store.mark(), machine.derived
    machine.derived = True
    try:
        with machine.inside(Block()) as block, machine.without_effects(reads_changes=True):
            result = primitives.as_numeric(machine, calls.call(machine, fn, (cotangent,), {}))
    except Terminated:
        raise NotStatic("the function of map_gradient raises an error") from None
    except NotStatic as failure:
        raise NotStatic(f"the function of map_gradient: {failure.reason}") from None
    finally:
        machine.derived = was_derived
        changed = machine.store.roll_back(mark)
    block.params, block.yields = [cotangent], [result]
    memory = Memory(block)
    written = [memory.region(call.subject) for call in calls_in(block) if is_write(call)]
    has_effects = (
        any(owner.birth < start for owner, _ in changed)
        or any(call.entry.effect is Effect.OBSERVABLE for call in calls_in(block))
        or any(f.external and f.root is not cotangent for each in written for f in each.families)
    )
    if has_effects:
        raise NotStatic("the function of map_gradient has effects, which must happen exactly once")
    if getattr(operand_kind(result), "ndim", None) != getattr(cotangent.kind, "ndim", 0):
        raise NotStatic("the function of map_gradient returns another shape")
    return block


def _changing_variable(fn: Abstract) -> str | None:
    """`fn` sees its variables as they are in the backward sweep; the block is given them now."""
    while isinstance(fn, Partial):
        fn = fn.function
    if isinstance(fn, Closure):
        return _changing_in(fn.frame.source, fn.node.lineno, fn.node.col_offset)
    function = fn.read.value if isinstance(fn, External) else None
    while isinstance(function, functools.partial | MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    if type(function) is not FunctionType:
        function = getattr(type(function), "__call__", None)  # noqa: B004
    if type(function) is not FunctionType or is_library(module_of(function)):
        return None
    try:
        source = find_source(function)
    except NoSource:
        return None  # then it does not compile either
    return _changing_in(source, source.tree.lineno, source.tree.col_offset)


@functools.lru_cache(maxsize=256)
def _changing_in(source: Source, line: int, column: int) -> str | None:
    """A name that the function at this place reads, and that its file assigns more than once."""
    tree = file_of("".join(source.lines)).tree
    functions = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    own = [node for node in functions if (node.lineno, node.col_offset) == (line, column)]
    if not own:
        return "its variables"
    around = next(node for node in functions if own[0] in ast.walk(node))
    for function in own:  # and those that it names
        read = {_name(node) for node in ast.walk(function)}
        own += [f for f in functions if getattr(f, "name", "") in read and f not in own]
    inside = {node for function in own for node in ast.walk(function)}
    local = {_name(node) for node in inside if _is_binding(node) and not hasattr(node, "value")}
    repeated = {n for loop in ast.walk(around) if isinstance(loop, _LOOPS) for n in ast.walk(loop)}
    bound = [node for node in ast.walk(around) if _is_binding(node) and node not in inside]
    names = [_name(node) for node in bound]
    changing = {_name(node) for node in bound if node in repeated or names.count(_name(node)) > 1}
    for function in (f for f in functions if getattr(f, "name", "") != "__init__"):
        for node in ast.walk(function):
            if isinstance(node, ast.Global | ast.Nonlocal):
                changing.update(node.names)
            elif _is_binding(node) and isinstance(node, ast.Attribute | ast.Subscript):
                changing.add(_name(node))
    return min(filter(None, changing & set(map(_name, inside)) - local), default=None)


def _is_binding(node: ast.AST) -> bool:
    return isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store)


def _name(node: ast.AST) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return f".{node.attr}"
    return getattr(node, "id", None) or getattr(node, "arg", None)
