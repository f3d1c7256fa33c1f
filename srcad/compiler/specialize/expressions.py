"""Evaluates expressions to abstract values, emitting the operations that are left for run time."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import gast

from srcad.compiler import sites
from srcad.compiler.ir.nodes import Block
from srcad.compiler.specialize import (
    assignments,
    attributes,
    builtins,
    calls,
    choices,
    containers,
    iteration,
    names,
    operators,
    plain,
    records,
    regions,
)
from srcad.compiler.specialize.abstract import (
    DICTS,
    Abstract,
    Closure,
    External,
    Frame,
    Handle,
    Location,
    Member,
    is_constant,
)
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.specialize.scopes import scope_of
from srcad.errors import NotStatic

Evaluator = Callable[[Machine, Any], Abstract]
_EVALUATORS: dict[type, Evaluator] = {}


def _evaluates(*nodes: type) -> Callable[[Evaluator], Evaluator]:
    def register(evaluator: Evaluator) -> Evaluator:
        _EVALUATORS.update(dict.fromkeys(nodes, evaluator))
        return evaluator

    return register


def evaluate(machine: Machine, node: Any) -> Abstract:
    return choices.narrowed(machine, evaluate_to_keep(machine, node))


def evaluate_to_keep(machine: Machine, node: Any) -> Abstract:
    """For a value that is only stored or compared, and so may be an `Either`."""
    evaluator = _EVALUATORS.get(type(node))
    if evaluator is None:
        raise NotStatic(f"it holds a {type(node).__name__} expression")
    return evaluator(machine, node)


def condition(machine: Machine, node: Any) -> Abstract:
    """The truth of an expression. Only truth is joined, so `x and y` may mix kinds."""
    if isinstance(node, gast.BoolOp):
        return _short_circuit(machine, node.op, node.values, condition)
    return operators.truth(machine, evaluate_to_keep(machine, node))


def _short_circuit(machine: Machine, op: Any, nodes: list[Any], value_of: Evaluator) -> Abstract:
    first = value_of(machine, nodes[0])
    if len(nodes) == 1:
        return first
    arms = [lambda: _short_circuit(machine, op, nodes[1:], value_of), lambda: first]
    if isinstance(op, gast.Or):
        arms.reverse()
    return regions.branch(machine, operators.truth(machine, first), *arms)


@_evaluates(gast.Constant)
def _constant(machine: Machine, node: Any) -> Abstract:
    value: Abstract = node.value
    return value


@_evaluates(gast.Name)
def _name(machine: Machine, node: Any) -> Abstract:
    return names.load(machine, node.id)


@_evaluates(gast.NamedExpr)
def _walrus(machine: Machine, node: Any) -> Abstract:
    value = evaluate(machine, node.value)
    assignments.assign(machine, node.target, value)
    return value


@_evaluates(gast.Attribute)
def _attribute(machine: Machine, node: Any) -> Abstract:
    owner = evaluate(machine, node.value)
    read = functools.partial(attributes.get_attribute, machine, owner, node.attr)
    return _or_plainly(machine, read, node, "attribute", getattr, owner, node.attr)


def _or_plainly(
    machine: Machine,
    compile_it: Callable[[], Abstract],
    node: Any,
    operation: str,
    function: Any,
    *operands: Abstract,
) -> Abstract:
    """An operation on a library's object is left to the library, if it cannot be compiled."""
    if not (plain.is_allowed(machine) and any(map(plain.is_foreign, operands))):
        return compile_it()
    if any(isinstance(each, External) and not plain.is_foreign(each) for each in operands):
        return compile_it()
    at = plain.where(machine, node, operation)
    return plain.either(machine, compile_it, at, function, operands)


@_evaluates(gast.Subscript)
def _subscript(machine: Machine, node: Any) -> Abstract:
    container, index = evaluate(machine, node.value), evaluate(machine, node.slice)
    read = functools.partial(containers.get_item, machine, container, index)
    return _or_plainly(machine, read, node, "item", operator.getitem, container, index)


@_evaluates(gast.Slice)
def _slice(machine: Machine, node: Any) -> Abstract:
    parts = node.lower, node.upper, node.step
    return slice(*(None if part is None else evaluate(machine, part) for part in parts))


@_evaluates(gast.BinOp)
def _binary(machine: Machine, node: Any) -> Abstract:
    # A long sum leans left; following that side by a loop keeps the stack shallow.
    spine = []
    while isinstance(node, gast.BinOp):
        spine.append(node)
        node = node.left
    value = evaluate(machine, node)
    for link in reversed(spine):
        function, right = operators.FUNCTIONS[type(link.op)], evaluate(machine, link.right)
        apply = functools.partial(operators.binary, machine, function, value, right)
        value = _or_plainly(machine, apply, link, "operator", function, value, right)
    return value


@_evaluates(gast.UnaryOp)
def _unary(machine: Machine, node: Any) -> Abstract:
    if isinstance(node.op, gast.Not):
        return operators.negate(machine, condition(machine, node.operand))
    function = operators.FUNCTIONS[type(node.op)]
    return operators.unary(machine, function, evaluate(machine, node.operand))


@_evaluates(gast.BoolOp)
def _boolean(machine: Machine, node: Any) -> Abstract:
    return _short_circuit(machine, node.op, node.values, evaluate)


@_evaluates(gast.Compare)
def _comparison(machine: Machine, node: Any) -> Abstract:
    def link(left: Abstract, position: int) -> Abstract:
        op = node.ops[position]
        right = _compared(machine, op, node.comparators[position])
        apply = functools.partial(operators.compare, machine, op, left, right)
        function = operators.FUNCTIONS.get(type(op), _MEMBERSHIP.get(type(op)))
        if len(node.ops) == 1 and function:
            return _or_plainly(machine, apply, node, "operator", function, left, right)
        result = apply()
        if position + 1 == len(node.ops):
            return result
        holds = operators.truth(machine, result)
        return regions.branch(machine, holds, lambda: link(right, position + 1), lambda: result)

    return link(_compared(machine, node.ops[0], node.left, is_left=True), 0)


def _compared(machine: Machine, op: Any, node: Any, is_left: bool = False) -> Abstract:
    if isinstance(op, gast.In | gast.NotIn) and isinstance(node, gast.Set) and not is_left:
        items = _spread(machine, node.elts)
        return frozenset(items) if is_constant(items) else items
    is_ordered = isinstance(op, gast.Lt | gast.LtE | gast.Gt | gast.GtE)
    return (evaluate if is_ordered else evaluate_to_keep)(machine, node)


_MEMBERSHIP = {gast.In: sites.is_in, gast.NotIn: sites.is_not_in}


@_evaluates(gast.IfExp)
def _conditional(machine: Machine, node: Any) -> Abstract:
    return regions.branch(
        machine,
        condition(machine, node.test),
        lambda: evaluate_to_keep(machine, node.body),
        lambda: evaluate_to_keep(machine, node.orelse),
    )


def _spread(
    machine: Machine, nodes: list[Any], evaluator: Evaluator = evaluate
) -> tuple[Abstract, ...]:
    items: list[Abstract] = []
    for node in nodes:
        if isinstance(node, gast.Starred):
            items += iteration.unroll(machine, evaluate(machine, node.value))
        else:
            items.append(evaluator(machine, node))
    return tuple(items)


@_evaluates(gast.Tuple)
def _tuple(machine: Machine, node: Any) -> Abstract:
    return _spread(machine, node.elts, evaluate_to_keep)


@_evaluates(gast.List)
def _list(machine: Machine, node: Any) -> Abstract:
    return machine.new_ref(list, _spread(machine, node.elts))


@_evaluates(gast.Dict)
def _dict(machine: Machine, node: Any) -> Abstract:
    entries: dict[Any, Abstract] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            entries |= containers.entries_of(machine, evaluate(machine, value))
        else:
            constant = containers.as_key(machine, evaluate(machine, key))
            entries[constant] = evaluate(machine, value)
    return machine.new_ref(dict, entries)


def keywords_of(machine: Machine, mapping: Abstract) -> dict[str, Abstract]:
    entries = containers.entries_of(machine, mapping)
    if not all(isinstance(key, str) for key in entries):
        raise NotStatic("keywords must be strings")
    return entries


def call_arguments(machine: Machine, node: Any) -> tuple[tuple[Any, ...], dict[str, Abstract]]:
    args = _spread(machine, node.args)
    kwargs: dict[str, Abstract] = {}
    for keyword in node.keywords:
        value = evaluate(machine, keyword.value)
        more = {keyword.arg: value} if keyword.arg else keywords_of(machine, value)
        if not kwargs.keys().isdisjoint(more):
            raise NotStatic("a keyword is given twice")
        kwargs |= more
    return args, kwargs


def evaluate_call(machine: Machine, node: Any, is_used: bool = True) -> Abstract:
    callee = _callee(machine, node.func)
    if callee is zip and (columns := _transposed(machine, node)):
        return columns
    args, kwargs = call_arguments(machine, node)
    if not plain.is_allowed(machine):
        return calls.call(machine, callee, args, kwargs)

    def compile_it() -> Abstract:
        if not isinstance(callee, Member):
            return calls.call(machine, callee, args, kwargs)
        method = attributes.get_attribute(machine, callee.owner, callee.name)
        return calls.call(machine, method, args, kwargs)

    at = plain.where(machine, node, "call")
    return plain.either(machine, compile_it, at, callee, args, kwargs, is_used)


_evaluates(gast.Call)(evaluate_call)


def _callee(machine: Machine, node: Any) -> Abstract:
    if not (isinstance(node, gast.Attribute) and plain.is_allowed(machine)):
        return evaluate(machine, node)
    owner = evaluate(machine, node.value)
    is_container = containers.class_of(owner) in (list, deque, *DICTS)
    is_container &= node.attr not in plain.LOOKUPS
    is_method = isinstance(owner, Handle) or hasattr(containers.class_of(owner), node.attr)
    if plain.is_foreign(owner) and is_method and not is_container:
        return Member(owner, node.attr)
    return attributes.get_attribute(machine, owner, node.attr)


def _transposed(machine: Machine, node: Any) -> Abstract:
    """`zip(*records)`."""
    only = node.args[0] if len(node.args) == 1 and not node.keywords else None
    if not (isinstance(only, gast.Starred) and isinstance(only.value, gast.Name | gast.Attribute)):
        return None
    mark = machine.store.mark()
    with machine.inside(Block()) as emitted:
        value = evaluate(machine, only.value)
    if emitted.body or not records.of(machine, value):
        machine.store.roll_back(mark)
        return None
    columns = records.transposed(machine, value)
    return columns and iteration.once(iteration.Listed(len(columns), columns.__getitem__))


@_evaluates(gast.Lambda)
def closure(machine: Machine, node: Any) -> Abstract:
    spec = node.args
    defaults = tuple(evaluate(machine, default) for default in spec.defaults)
    named = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    keyword_defaults = {name.id: evaluate(machine, value) for name, value in named if value}
    return Closure(node, _capture(machine.frame), defaults, keyword_defaults)


def _capture(frame: Frame) -> Frame:
    frame.captured = True
    if frame.parent is not None:
        _capture(frame.parent)
    return frame


@_evaluates(gast.JoinedStr)
def _formatted(machine: Machine, node: Any) -> Abstract:
    template, fields = "", []
    for part in node.values:
        if isinstance(part, gast.Constant):
            template += part.value.replace("{", "{{").replace("}", "}}")
            continue
        fields.append(evaluate(machine, part.value))
        spec = "" if part.format_spec is None else evaluate(machine, part.format_spec)
        if not isinstance(spec, str) or "{" in spec or "}" in spec:
            raise NotStatic("a format is computed at run time")
        conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
        template += "{" + conversion + (spec and f":{spec}") + "}"
    join = functools.partial(builtins.call_string_method, machine, template.format, (*fields,), {})
    if not plain.is_allowed(machine):
        return join()
    at = plain.where(machine, node, "text")
    return plain.either(machine, join, at, template.format, tuple(fields))


@_evaluates(gast.GeneratorExp)
def _generator(machine: Machine, node: Any) -> Abstract:
    return _comprehension(machine, node, lambda: evaluate(machine, node.elt))


@_evaluates(gast.ListComp)
def _list_comprehension(machine: Machine, node: Any) -> Abstract:
    return builtins.make_list(machine, _generator(machine, node))


@_evaluates(gast.DictComp)
def _dict_comprehension(machine: Machine, node: Any) -> Abstract:
    def pair() -> Abstract:
        return evaluate(machine, node.key), evaluate(machine, node.value)

    return builtins.make_dict(machine, _comprehension(machine, node, pair))


def _comprehension(machine: Machine, node: Any, element: Callable[[], Abstract]) -> Abstract:
    if any(clause.is_async for clause in node.generators):
        raise NotStatic("it holds an async comprehension")
    outer = _capture(machine.frame)
    first = iteration.items_of(machine, evaluate(machine, node.generators[0].iter))

    def run(consume: iteration.Consumer, running: Location | None) -> None:
        consumer = machine.frame
        frame = Frame(scope_of(node), outer.source, outer.function, outer, outer.trusted)
        frame.is_sealed = outer.is_sealed

        def clause(position: int, items: iteration.Items) -> None:
            generator = node.generators[position]

            def filtered(tests: list[Any]) -> None:
                if tests:
                    passes = condition(machine, tests[0])
                    regions.branch(machine, passes, lambda: filtered(tests[1:]), regions.nothing)
                elif position + 1 < len(node.generators):
                    inner = evaluate(machine, node.generators[position + 1].iter)
                    clause(position + 1, iteration.items_of(machine, inner))
                else:
                    item = element()
                    with machine.in_frame(consumer):
                        consume(item)

            def bind(item: Abstract) -> None:
                with machine.in_frame(frame):
                    assignments.assign(machine, generator.target, item)
                    filtered(generator.ifs)

            iteration.for_each(machine, generator, items, bind, running)

        clause(0, first)

    return iteration.once(iteration.Stream(run))
