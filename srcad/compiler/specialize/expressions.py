"""Evaluates expressions to abstract values, emitting the operations that are left for run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from srcad.compiler.specialize import (
    assignments,
    attributes,
    builtins,
    calls,
    containers,
    iteration,
    names,
    operators,
    regions,
)
from srcad.compiler.specialize.abstract import Abstract, Closure, Frame, Location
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
    evaluator = _EVALUATORS.get(type(node))
    if evaluator is None:
        raise NotStatic(f"it holds a {type(node).__name__} expression")
    return evaluator(machine, node)


def condition(machine: Machine, node: Any) -> Abstract:
    """The truth of an expression. Only truth is joined, so `x and y` may mix kinds."""
    if isinstance(node, gast.BoolOp):
        return _short_circuit(machine, node.op, node.values, condition)
    return operators.truth(machine, evaluate(machine, node))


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
    return node.value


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
    return attributes.get_attribute(machine, evaluate(machine, node.value), node.attr)


@_evaluates(gast.Subscript)
def _subscript(machine: Machine, node: Any) -> Abstract:
    container = evaluate(machine, node.value)
    return containers.get_item(machine, container, evaluate(machine, node.slice))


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
        right = evaluate(machine, link.right)
        value = operators.binary(machine, operators.FUNCTIONS[type(link.op)], value, right)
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
        right = evaluate(machine, node.comparators[position])
        result = operators.compare(machine, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        holds = operators.truth(machine, result)
        return regions.branch(machine, holds, lambda: link(right, position + 1), lambda: result)

    return link(evaluate(machine, node.left), 0)


@_evaluates(gast.IfExp)
def _conditional(machine: Machine, node: Any) -> Abstract:
    return regions.branch(
        machine,
        condition(machine, node.test),
        lambda: evaluate(machine, node.body),
        lambda: evaluate(machine, node.orelse),
    )


def _spread(machine: Machine, nodes: list[Any]) -> tuple[Abstract, ...]:
    items: list[Abstract] = []
    for node in nodes:
        if isinstance(node, gast.Starred):
            items += iteration.unroll(machine, evaluate(machine, node.value))
        else:
            items.append(evaluate(machine, node))
    return tuple(items)


@_evaluates(gast.Tuple)
def _tuple(machine: Machine, node: Any) -> Abstract:
    return _spread(machine, node.elts)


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


@_evaluates(gast.Call)
def _call(machine: Machine, node: Any) -> Abstract:
    callee = evaluate(machine, node.func)
    return calls.call(machine, callee, *call_arguments(machine, node))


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
    return builtins.call_string_method(machine, template.format, tuple(fields), {})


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
