"""Assignments of every form, and `del`."""

from __future__ import annotations

from typing import Any

import gast

from srcad.compiler.ir.nodes import Block, as_value, calls_in, is_basic_index
from srcad.compiler.specialize import (
    arrays,
    attributes,
    choices,
    containers,
    expressions,
    iteration,
    names,
    operators,
)
from srcad.compiler.specialize.abstract import UNBOUND, Abstract, as_operand
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.rules.entry import Effect


def assign(machine: Machine, target: Any, value: Abstract) -> None:
    if isinstance(target, gast.Name):
        names.give_name(machine.frame, value, target.id)
        names.suggest_name(machine, value, target.id)
        names.store(machine, target.id, value)
    elif isinstance(target, gast.Subscript):
        container = expressions.evaluate(machine, target.value)
        value = choices.narrowed(machine, value) if arrays.is_array(container) else value
        containers.set_item(machine, container, expressions.evaluate(machine, target.slice), value)
    elif isinstance(target, gast.Attribute):
        instance = expressions.evaluate(machine, target.value)
        attributes.set_attribute(machine, instance, target.attr, value)
    else:
        _unpack(machine, target.elts, choices.narrowed(machine, value))


def _unpack(machine: Machine, targets: list[Any], value: Abstract) -> None:
    stars = [k for k, target in enumerate(targets) if isinstance(target, gast.Starred)]
    items = iteration.unroll(machine, value, None if stars else len(targets))
    if stars:
        start, stop = stars[0], len(items) - (len(targets) - stars[0] - 1)
        if stop < start:
            raise NotStatic("there are too few items to unpack")
        items = (*items[:start], machine.new_ref(list, items[start:stop]), *items[stop:])
    for target, item in zip(targets, items, strict=True):
        assign(machine, target.value if isinstance(target, gast.Starred) else target, item)


def execute_assign(machine: Machine, node: Any) -> None:
    if node.value is not None:
        value = expressions.evaluate_to_keep(machine, node.value)
        for target in node.targets if isinstance(node, gast.Assign) else [node.target]:
            assign(machine, target, value)


def execute_augmented(machine: Machine, node: Any) -> None:
    function, target = operators.FUNCTIONS[type(node.op)], node.target
    if isinstance(target, gast.Subscript):
        _augment_item(machine, function, target, node.value)
    elif isinstance(target, gast.Attribute):
        _augment_attribute(machine, function, target, node.value)
    else:
        old, value = names.load(machine, target.id), expressions.evaluate(machine, node.value)
        assign(machine, target, operators.in_place(machine, function, old, value))


def _augment_attribute(machine: Machine, function: Any, target: Any, operand: Any) -> None:
    instance = expressions.evaluate(machine, target.value)
    old = attributes.get_attribute(machine, instance, target.attr)
    new = operators.in_place(machine, function, old, expressions.evaluate(machine, operand))
    if not (new is old and attributes.is_plain_field(instance, target.attr)):
        attributes.set_attribute(machine, instance, target.attr, new)


def _augment_item(machine: Machine, function: Any, target: Any, operand: Any) -> None:
    container = expressions.evaluate(machine, target.value)
    index = expressions.evaluate(machine, target.slice)
    if arrays.is_array(container):
        index = arrays.to_index(machine, index)
    old = containers.get_item(machine, container, index)
    mark = len(machine.block.body)
    value = expressions.evaluate(machine, operand)
    # One element is read before the right-hand side runs, which may then overwrite it.
    if (
        arrays.is_array(container)
        and is_basic_index(as_operand(index))
        and arrays.can_accumulate(machine, function, old, value)
        and (arrays.is_array(old) or not _writes_since(machine, mark))
    ):
        machine.definitions[as_value(old)].derived = True  # the write makes the same checks
        arrays.accumulate(machine, function, container, index, value)
        return
    if arrays.is_array(container) and arrays.is_array(old):
        arrays.write(machine, container, index, arrays.updated(machine, function, old, value))
        return
    new = operators.in_place(machine, function, old, value)
    is_plain = containers.is_dict(container) or containers.class_of(container) is list
    if not (new is old and is_plain):
        containers.set_item(machine, container, index, new)


def _writes_since(machine: Machine, mark: int) -> bool:
    emitted = calls_in(Block(machine.block.body[mark:]))
    return any(call.entry.effect is Effect.WRITES for call in emitted)


def execute_delete(machine: Machine, node: Any) -> None:
    for target in node.targets:
        if isinstance(target, gast.Name):
            names.load(machine, target.id)
            names.store(machine, target.id, UNBOUND)
        elif isinstance(target, gast.Subscript):
            container = expressions.evaluate(machine, target.value)
            containers.delete_item(machine, container, expressions.evaluate(machine, target.slice))
        else:
            raise NotStatic("it deletes an attribute or a tuple of names")
