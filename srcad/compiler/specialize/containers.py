"""Lists, tuples and dicts whose structure is known at compile time."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from srcad.compiler.ir.nodes import Value, as_value, operand_kind
from srcad.compiler.specialize import (
    arrays,
    attributes,
    calls,
    choices,
    constant_rows,
    growing,
    iteration,
    lists,
    outside,
    primitives,
    queues,
    records,
    regions,
    rolling,
    tables,
)
from srcad.compiler.specialize.abstract import (
    DICTS,
    UNBOUND,
    Abstract,
    Builtin,
    Conflict,
    Either,
    External,
    Partial,
    Ref,
    Stored,
    describe,
    is_constant,
)
from srcad.compiler.specialize.inputs import MAX_UNROLLED_ITEMS, Read
from srcad.compiler.specialize.looping import MAX_UNROLLED_PASSES
from srcad.compiler.specialize.machine import Machine, RareCase
from srcad.errors import NotStatic
from srcad.kinds import Scalar, is_integer


def class_of(value: Abstract) -> type:
    if isinstance(value, External):
        return type(value.read.value)
    if isinstance(value, Either | Conflict):
        raise NotStatic(f"{describe(value)} is used")
    return value.cls if isinstance(value, Ref) else type(value)


def is_list(value: Abstract) -> TypeGuard[Ref | External]:
    return class_of(value) is list


def is_sequence(value: Abstract) -> TypeGuard[tuple[Abstract, ...] | Ref | External]:
    return isinstance(value, tuple) or is_list(value)


def is_dict(value: Abstract) -> TypeGuard[Ref | External]:
    return isinstance(value, Ref | External) and class_of(value) in DICTS


def items_of(
    machine: Machine, sequence: tuple[Abstract, ...] | Ref | External
) -> tuple[Abstract, ...]:
    if isinstance(sequence, tuple):
        return sequence
    sequence = outside.current(machine, sequence)
    if isinstance(sequence, Ref):
        items: tuple[Abstract, ...] = machine.contents(sequence)
        return items
    return items_from_outside(machine, sequence.read)


def items_from_outside(machine: Machine, read: Read) -> tuple[Abstract, ...]:
    inputs = machine.inputs
    if len(read.value) > MAX_UNROLLED_ITEMS:
        raise NotStatic(f"a list has more than {MAX_UNROLLED_ITEMS} items")
    return tuple(inputs.load(inputs.item(read, k)) for k in range(inputs.length(read)))


def keys_of(machine: Machine, mapping: Ref | External) -> tuple[Any, ...]:
    mapping = outside.current(machine, mapping)
    if isinstance(mapping, Ref):
        return tuple(machine.contents(mapping))
    keys = tuple(mapping.read.value)
    if len(keys) > MAX_UNROLLED_ITEMS or not is_constant(keys):
        raise NotStatic("a dict has too many keys, or keys that are not constants")
    return machine.inputs.keys(mapping.read)


def entries_of(machine: Machine, mapping: Abstract) -> dict[Any, Abstract]:
    if not is_dict(mapping):
        raise NotStatic(f"{describe(mapping)} is used as a dict")
    return {key: get_item(machine, mapping, key) for key in keys_of(machine, mapping)}


def as_key(machine: Machine, key: Abstract) -> Any:
    key = machine.pin(key)
    if not is_constant(key):
        raise NotStatic(f"{describe(key)} is used as a key")
    return key


def has_key(machine: Machine, mapping: Ref | External, key: Abstract) -> bool:
    mapping = outside.current(machine, mapping)
    if isinstance(mapping, Ref):
        return as_key(machine, key) in machine.contents(mapping)
    return machine.inputs.has_key(mapping.read, as_key(machine, key))


def get_item(machine: Machine, container: Abstract, index: Abstract) -> Abstract:
    if isinstance(container, Value):
        return arrays.read(machine, container, index)
    if isinstance(index, Either):
        return choices.by_cases(machine, index, lambda key: get_item(machine, container, key))
    added = outside.appended(machine, container)
    if added and isinstance(container, External) and type(index) is int and index == -1:
        return _last_of_all(machine, container, added)
    if class_of(container) in (dict, OrderedDict) and machine.regions and _varies(machine, index):
        return choices.by_key(machine, container, as_value(index), _no_such_key)
    has_default = class_of(container) in (Counter, defaultdict)
    if has_default and is_dict(container) and not has_key(machine, container, index):
        return _missing(machine, container, index)
    if queues.is_queue(container) and is_integer(operand_kind(index)):
        return _sequence_item(machine, items_of(machine, container), index)
    container = container if queues.is_queue(container) else outside.current(machine, container)
    if lists.is_long(machine, container):
        return lists.get_item(machine, container, index)
    is_position = isinstance(index, Value) and is_integer(index.kind)
    if is_position and isinstance(container, External) and not is_dict(container):
        table = _varies(machine, index) and constant_rows.of(machine, container)
        if table:
            return table[1](index)
    if is_sequence(container):
        return _sequence_item(machine, container, index)
    if is_dict(container):
        key = as_key(machine, index)
        if isinstance(container, Ref) and key in machine.contents(container):
            entry: Abstract = machine.contents(container)[key]
            return entry
        if isinstance(container, External) and key in container.read.value:
            return machine.inputs.load(machine.inputs.item(container.read, key))
        has_key(machine, container, key)  # it may have one on the next call
        raise NotStatic(f"the dict has no key {key!r}")
    if is_constant(container):
        arguments = container, machine.pin(index)
        return calls.adopt(machine, primitives.evaluate_now("[]", operator.getitem, arguments, {}))
    return attributes.call_special(machine, container, "__getitem__", index)


def _varies(machine: Machine, key: Abstract) -> bool:
    """Whether this is a number to look up at run time, and not by unrolling the loop around."""
    if not (isinstance(key, Value) and isinstance(key.kind, Scalar)) or machine.frame.trusted:
        return False
    with contextlib.suppress(NotStatic), machine.inputs.tentatively():
        return machine.pin(key) is None
    # If the code then fails, it is tried again with unrolling.
    machine.has_long_lists = True
    return machine.longest_listed < MAX_UNROLLED_PASSES


def _no_such_key() -> None:
    raise RareCase("a dict has no such key")


def _missing(machine: Machine, mapping: Ref | External, key: Abstract) -> Abstract:
    if class_of(mapping) is Counter:
        return 0
    if isinstance(mapping, External):
        factory = machine.inputs.load(machine.inputs.attribute(mapping.read, "default_factory"))
    else:
        factory = mapping.factory
    if factory is None or factory is UNBOUND:
        raise NotStatic(f"the dict has no key {key!r}")
    made = calls.call(machine, factory, (), {})
    set_item(machine, mapping, key, made)
    return made


def _last_of_all(machine: Machine, old: External, added: Ref) -> Abstract:
    def before() -> Abstract:
        if not machine.inputs.fact(old.read, "bool({0})", None, bool(old.read.value)):
            raise NotStatic("a list is empty")
        return machine.inputs.load(machine.inputs.item(old.read, -1))

    has_new = calls.call(machine, bool, (added,), {})
    return regions.branch(machine, has_new, lambda: get_item(machine, added, -1), before)


def length(machine: Machine, container: Ref | External) -> Abstract:
    """Of a list or dict."""
    if isinstance(container, External) and (added := outside.appended(machine, container)):
        old = machine.inputs.count(container.read)
        return primitives.apply(machine, operator.add, old, length(machine, added))
    container = outside.current(machine, container)
    if lists.is_long(machine, container):
        return lists.length(machine, container)
    if isinstance(container, Ref):
        return len(machine.contents(container))
    longest = MAX_UNROLLED_ITEMS if machine.outside is None else MAX_UNROLLED_PASSES
    if len(container.read.value) > longest:
        return machine.inputs.count(container.read)
    return machine.inputs.length(container.read)


def _sequence_item(
    machine: Machine, sequence: tuple[Abstract, ...] | Ref | External, index: Abstract
) -> Abstract:
    if machine.outside and isinstance(sequence, External) and type(index) is int:
        count = len(sequence.read.value)
        if -count <= index < count:
            # Its length need not be assumed, which for a history would differ on every call.
            return machine.inputs.load(machine.inputs.item(sequence.read, index))
    items = items_of(machine, sequence)
    try:
        index = index if type(index) is int else as_key(machine, index)
    except NotStatic:
        if items and isinstance(items[0], Ref):
            tables.require(machine, sequence)
        if lists.is_long(machine, sequence):
            return lists.get_item(machine, sequence, index)
        is_position = is_integer(operand_kind(index))
        if is_position and (item := rolling.item_at(machine, items, index)) is not None:
            return item
        kind, *others = {operand_kind(item) for item in items} or {None}
        if others or not (isinstance(kind, Scalar) and is_position):
            raise
        item = arrays.read(machine, primitives.compute(machine, np.array, items), index)
        return arrays.as_builtin(machine, item) if kind.python else item
    try:
        item = items[index]
    except (IndexError, TypeError) as error:
        raise NotStatic(str(error)) from None
    listed = isinstance(index, slice) and class_of(sequence) is list
    return machine.new_ref(list, item) if listed else item


def _edit(machine: Machine, container: Abstract, change: Callable[[Stored], Abstract]) -> Abstract:
    """Applies a real list or dict operation to the abstract contents."""
    container = outside.to_change(machine, container)
    if not (isinstance(container, Ref) and container.cls in (list, *DICTS)):
        raise NotStatic(f"it changes {describe(container)}")
    contents = (list if container.cls is list else dict)(machine.contents(container))
    try:
        result = change(contents)
    except (LookupError, TypeError, ValueError) as error:
        raise NotStatic(repr(error)) from None
    if container.keeps_keys_from and [*contents] != [*machine.contents(container)]:
        raise RareCase("a dict gets a new key, or loses one")
    machine.replace_contents(container, tuple(contents) if container.cls is list else contents)
    return result


def set_item(machine: Machine, container: Abstract, index: Abstract, value: Abstract) -> None:
    if is_dict(container) and isinstance(index, Either):
        choices.by_cases(machine, index, lambda key: set_item(machine, container, key, value))
        return None
    if is_dict(container) and isinstance(container, External) and _varies(machine, index):
        if not is_integer(operand_kind(index)):  # Python finds a NaN by its identity
            regions.require(machine, primitives.apply(machine, operator.eq, index, index), "NaN")
        return _append(machine, outside.to_update(machine, container), (index, value))
    if is_dict(container):
        index = as_key(machine, index)  # before its keys are assumed, since they may be many
    if queues.is_queue(container):
        raise NotStatic("an item of a deque is assigned")
    container = outside.to_change(machine, container)
    if isinstance(container, Value):
        arrays.write(machine, container, index, value)
    elif lists.is_long(machine, container):
        tables.set_item(machine, container, index, value)
    elif is_sequence(container) or is_dict(container):
        try:
            key = as_key(machine, index)
        except NotStatic:
            tables.require(machine, container)
            if not lists.is_long(machine, container):
                raise
            return tables.set_item(machine, container, index, value)
        stored = iteration.unroll(machine, value) if isinstance(key, slice) else value
        _edit(machine, container, lambda contents: operator.setitem(contents, key, stored))
    else:
        attributes.call_special(machine, container, "__setitem__", index, value)


def delete_item(machine: Machine, container: Abstract, index: Abstract) -> None:
    key = as_key(machine, index)
    _edit(machine, container, lambda contents: operator.delitem(contents, key))


def contains(machine: Machine, container: Abstract, item: Abstract) -> Abstract:
    if _varies(machine, item):
        return choices.is_among(machine, as_value(item), container)
    if is_dict(container):
        return has_key(machine, container, item)
    if is_sequence(container):
        container = machine.pin(items_of(machine, container))
    arguments = container, machine.pin(item)
    return bool(primitives.evaluate_now("in", operator.contains, arguments, {}))


def combine(machine: Machine, function: Any, left: Abstract, right: Abstract) -> Abstract:
    """A binary operator on sequences, such as `[a] + rest` or `shape == (3,)`."""
    if function is operator.mul:
        table = tables.repeated(machine, left, right) or tables.repeated(machine, right, left)
        if table:
            return table
    if function is operator.add and (lists.is_long(machine, left) or lists.is_long(machine, right)):
        return tables.joined(machine, left, right)
    cls = tuple if isinstance(left if is_sequence(left) else right, tuple) else list
    sides = [
        items_of(machine, side) if is_sequence(side) else as_key(machine, side)
        for side in (left, right)
    ]
    alike = isinstance(left, tuple) == isinstance(right, tuple)
    if function is operator.add and is_sequence(left) and is_sequence(right) and alike:
        items = sides[0] + sides[1]
    elif function is operator.mul and any(is_integer(operand_kind(side)) for side in sides):
        items = operator.mul(*sides)
    elif function in (operator.eq, operator.ne):
        equal = _equal(machine, *sides) if alike else False
        return (
            equal if function is operator.eq else calls.call(machine, operator.not_, (equal,), {})
        )
    else:
        raise NotStatic(f"{function.__name__} is applied to a {cls.__name__}")
    if len(items) > MAX_UNROLLED_ITEMS:
        raise NotStatic(f"a {cls.__name__} has more than {MAX_UNROLLED_ITEMS} items")
    return items if cls is tuple else machine.new_ref(list, items)


def _equal(machine: Machine, left: Abstract, right: Abstract) -> Abstract:
    if not (isinstance(left, tuple) and isinstance(right, tuple)) or len(left) != len(right):
        return False
    if is_constant((left, right)):
        return left == right
    equal: Abstract = True
    for pair in zip(left, right, strict=True):
        if not all(is_integer(operand_kind(item)) for item in pair):
            raise NotStatic("sequences of run-time values are compared")
        same = primitives.apply(machine, operator.eq, *pair)
        equal = same if equal is True else primitives.apply(machine, operator.and_, equal, same)
    return equal


def _append(machine: Machine, items: Abstract, item: Abstract) -> None:
    items = outside.to_append_to(machine, items)
    if isinstance(items, Ref) and machine.regions > items.regions:
        items.row = records.shape_of(machine, item)
    if lists.is_long(machine, items):
        growing.append(machine, items, item)
    else:
        _edit(machine, items, lambda contents: contents.append(item))


def extend(machine: Machine, items: Ref | External, more: Abstract) -> None:
    added = iteration.items_of(machine, items_of(machine, items) if more is items else more)
    iteration.for_each(machine, items, added, lambda item: _append(machine, items, item))


def _insert(machine: Machine, items: Abstract, position: Abstract, item: Abstract) -> None:
    at = as_key(machine, position)
    _edit(machine, items, lambda contents: contents.insert(at, item))


def _pop(machine: Machine, container: Abstract, *args: Abstract) -> Abstract:
    key = as_key(machine, args[:1])
    return _edit(machine, container, lambda contents: contents.pop(*key, *args[1:]))


def _clear(machine: Machine, container: Ref | External) -> None:
    if isinstance(container, External):
        container = outside.changed(machine, container, keeps_items=False)
    machine.replace_contents(container, () if container.cls is list else {})


def _reverse(machine: Machine, items: Abstract) -> None:
    _edit(machine, items, list.reverse)


def _copy(machine: Machine, container: Abstract) -> Abstract:
    if class_of(container) is list:
        return get_item(machine, container, slice(None))
    if class_of(container) is not dict:
        raise NotStatic(f"{describe(container)} is copied")
    return machine.new_ref(dict, entries_of(machine, container))


def _index(
    machine: Machine, items: tuple[Abstract, ...] | Ref | External, item: Abstract
) -> Abstract:
    arguments = machine.pin((items_of(machine, items), item))
    return primitives.evaluate_now("index", operator.indexOf, arguments, {})


def _get(
    machine: Machine, mapping: Ref | External, key: Abstract, default: Abstract = None
) -> Abstract:
    if _varies(machine, key):
        return choices.by_key(machine, mapping, as_value(key), lambda: default)
    return get_item(machine, mapping, key) if has_key(machine, mapping, key) else default


def _setdefault(
    machine: Machine, mapping: Ref | External, key: Abstract, default: Abstract = None
) -> Abstract:
    if not has_key(machine, mapping, key):
        set_item(machine, mapping, key, default)
    return get_item(machine, mapping, key)


def update(machine: Machine, mapping: Abstract, other: Abstract = (), /, **named: Abstract) -> None:
    if is_dict(other):
        added = entries_of(machine, other)
    else:
        pairs = [iteration.unroll(machine, pair, 2) for pair in iteration.unroll(machine, other)]
        added = {as_key(machine, key): value for key, value in pairs}
    _edit(machine, mapping, lambda contents: contents.update(added, **named))


def listed(
    machine: Machine, container: tuple[Abstract, ...] | Ref | External, part: str = "keys"
) -> iteration.Listed:
    """A sequence's items, or a dict's `part`. Each is read when its turn comes, as in Python."""

    def layout() -> Sequence[Abstract]:
        if is_dict(container):
            return keys_of(machine, container)
        return range(len(items_of(machine, container)))

    keys = layout()

    def check() -> None:
        if (isinstance(container, Ref) or machine.outside) and layout() != keys:
            raise NotStatic(f"the {class_of(container).__name__} changes while it is iterated over")

    def item(position: int) -> Abstract:
        check()
        if is_dict(container) and part == "keys":
            return keys[position]
        value = get_item(machine, container, keys[position])
        return (keys[position], value) if part == "items" else value

    return iteration.Listed(len(keys), item, check)


def _view(part: str) -> Callable[..., Abstract]:
    return lambda machine, mapping: iteration.once(listed(machine, mapping, part))


_LIST_METHODS: dict[str, Callable[..., Abstract]] = {
    "append": _append,
    "extend": extend,
    "insert": _insert,
    "pop": _pop,
    "reverse": _reverse,
    "clear": _clear,
    "copy": _copy,
    "index": _index,
}
_DICT_METHODS: dict[str, Callable[..., Abstract]] = {
    "get": _get,
    "setdefault": _setdefault,
    "update": update,
    "clear": _clear,
    "pop": _pop,
    "copy": _copy,
    **{part: _view(part) for part in ("keys", "values", "items")},
}


def method(container: Abstract, name: str) -> Abstract:
    methods = _DICT_METHODS if is_dict(container) else _LIST_METHODS
    counts = class_of(container) is Counter and name == "update"
    if name not in methods or counts or (isinstance(container, tuple) and name != "index"):
        raise NotStatic(f"{class_of(container).__name__}.{name} is used")
    return Partial(Builtin(methods[name]), (container,))
