"""The builtins and library functions that the specialiser carries out itself."""

from __future__ import annotations

import abc
import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad import markers
from srcad import runtime as rt
from srcad.compiler.ir.nodes import Value, as_value, operand_kind
from srcad.compiler.specialize import (
    arrays,
    attributes,
    calls,
    checkpoints,
    containers,
    definitions,
    iteration,
    iterators,
    lists,
    mapping,
    names,
    operators,
    primitives,
    queues,
    regions,
)
from srcad.compiler.specialize.abstract import (
    Abstract,
    Builtin,
    Closure,
    Conflict,
    Either,
    External,
    Handle,
    Iterator,
    Location,
    NumberType,
    Partial,
    Ref,
    Span,
    Super,
    as_operand,
    describe,
    is_constant,
    is_leaf,
)
from srcad.compiler.specialize.inference import example
from srcad.compiler.specialize.machine import Handler, Machine, NeverStatic, plain_entry
from srcad.errors import NotStatic
from srcad.kinds import Opaque, Scalar, is_inexact, is_integer
from srcad.rules import shapes, table
from srcad.rules.entry import Effect, Entry, Form, View


class _Answer(enum.Enum):
    # A handler's answer where the registry's entry should serve the call.
    DECLINED = "declined"


DECLINED = _Answer.DECLINED

STOP_GRADIENT = Entry(
    markers.stop_gradient,
    "stop_gradient",
    Form.ZERO,
    view=View.ALWAYS,
    shape=shapes.same,
    total=True,
)

_handlers: dict[Any, Handler] = {}


def handler(function: Any) -> Handler | None:
    if isinstance(function, type) and issubclass(function, BaseException):
        return functools.partial(_make_exception, function)
    return _handlers.get(table.key_of(function))


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        _handlers.update(dict.fromkeys(functions, run))
        return run

    return register


def _defined_as(definition: Any) -> Handler:
    def run(machine: Machine, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
        return calls.call(machine, machine.trust(definition), args, kwargs)

    return run


def _writes_by(function: Any) -> Handler:
    def run(machine: Machine, array: Value, index: Abstract, value: Abstract) -> None:
        arrays.write(machine, array, index, value, function)

    return run


_BORROWED: dict[Any, Any] = {
    **iterators.HANDLERS,
    enumerate: iteration.enumerated,
    reversed: iteration.backwards,
    operator.getitem: containers.get_item,
    operator.setitem: containers.set_item,
    operator.not_: operators.negate,
    dataclasses.replace: attributes.replace,
    markers.checkpoint: checkpoints.checkpoint,
    markers.call_checkpointed: checkpoints.call_checkpointed,
    markers.checkpointed: checkpoints.checkpointed,
    sum: _defined_as(definitions.total),
    math.prod: _defined_as(definitions.product),
    any: _defined_as(definitions.any_true),
    all: _defined_as(definitions.all_true),
    functools.reduce: _defined_as(definitions.reduce),
    itertools.count: _defined_as(definitions.counted),
    itertools.chain: _defined_as(definitions.chained),
    itertools.pairwise: _defined_as(definitions.in_pairs),
    itertools.accumulate: _defined_as(definitions.accumulated),
    **{write: _writes_by(write) for write in (rt.add_to, rt.subtract_from, rt.scatter_add)},
}
_handlers |= _BORROWED


def _make_exception(cls: type, machine: Machine, *args: Abstract) -> Abstract:
    if cls.__module__.startswith("srcad"):
        raise NotStatic(f"a rule refuses: {args[0] if args else cls.__name__}")
    return machine.exception(cls, *primitives.to_operand(machine, args))


@_handles(len)
def _len(machine: Machine, value: Abstract) -> Abstract:
    if isinstance(value, Value):
        return arrays.length(machine, value)
    if isinstance(value, Span):
        return iteration.span_length(machine, value)
    if containers.is_dict(value) or containers.is_list(value) or queues.is_queue(value):
        return containers.length(machine, value)
    if isinstance(value, External) and containers.class_of(value) is set:
        return machine.inputs.length(value.read)
    if isinstance(value, tuple | str | range):
        return len(value)
    return attributes.call_special(machine, value, "__len__")


@_handles(range)
def _range(machine: Machine, *bounds: Abstract) -> Abstract:
    if is_constant(bounds):
        return primitives.evaluate_now("range", range, bounds, {})
    if len(bounds) > 3 or not all(is_integer(operand_kind(bound)) for bound in bounds):
        raise NotStatic("the bounds of a range are not integers")
    if len(bounds) == 3:
        has_step = primitives.apply(machine, operator.ne, bounds[2], 0)
        regions.require(machine, has_step, "the step of a range is 0")
    given = [*map(as_operand, bounds)]
    return Span(0, given[0], 1) if len(given) == 1 else Span(*(*given, 1)[:3])


@_handles(slice)
def _slice(machine: Machine, first: Abstract, *rest: Abstract) -> Abstract:
    return slice(first, *rest)


@_handles(list)
def make_list(machine: Machine, iterable: Abstract = ()) -> Abstract:
    made = machine.new_ref(list, ())
    containers.extend(machine, made, iterable)
    return made


@_handles(tuple)
def _tuple(machine: Machine, iterable: Abstract = ()) -> Abstract:
    return tuple(iteration.unroll(machine, iterable))


@_handles(dict)
def make_dict(machine: Machine, source: Abstract = (), /, **named: Abstract) -> Abstract:
    mapping = machine.new_ref(dict, {})
    containers.update(machine, mapping, source, **named)
    return mapping


@_handles(collections.defaultdict)
def _defaultdict(machine: Machine, factory: Abstract = None, /) -> Abstract:
    if factory is not None and not _callable(machine, factory):
        raise NotStatic("the factory of a defaultdict cannot be called")
    mapping = machine.new_ref(collections.defaultdict, {})
    mapping.factory = factory
    return mapping


@_handles(collections.Counter)
def _counter(machine: Machine) -> Abstract:
    return machine.new_ref(collections.Counter, {})


@_handles(sorted)
def _sorted(machine: Machine, iterable: Abstract, **options: Abstract) -> Abstract:
    items = machine.pin(iteration.unroll(machine, iterable))
    return calls.adopt(machine, primitives.evaluate_now("sorted", sorted, (items,), options))


@_handles(map)
def _map(machine: Machine, function: Abstract, *iterables: Abstract) -> Abstract:
    single = len(iterables) == 1
    rows = iteration.items_of(
        machine, iterables[0] if single else iteration.zipped(machine, *iterables)
    )

    def run(consume: iteration.Consumer, running: Location | None) -> None:
        def apply(row: Abstract) -> None:
            args = row if isinstance(row, tuple) and not single else (row,)
            consume(calls.call(machine, function, args, {}))

        iteration.for_each(machine, run, rows, apply, running)

    return iteration.once(iteration.Stream(run))


def _extreme(function: Any, machine: Machine, *args: Abstract, **options: Abstract) -> Abstract:
    if len(args) != 1 or arrays.is_array(args[0]):
        return DECLINED
    try:
        with machine.attempt():
            items = iteration.unroll(machine, args[0])
    except NotStatic as failure:
        if options or isinstance(failure, NeverStatic):
            raise
        return _extreme_of_many(function, machine, args[0])
    if options or not items:
        return primitives.apply(machine, function, items, **options)
    return items[0] if len(items) == 1 else calls.call(machine, function, items, {})


def _extreme_of_many(function: Any, machine: Machine, iterable: Abstract) -> Abstract:
    items = iterable if lists.is_long(machine, iterable) else make_list(machine, iterable)
    rows = lists.packed(machine, items) if lists.is_long(machine, items) else None
    if rows is None or arrays.numeric_kind(rows.array).ndim != 1:
        raise NotStatic(f"{function.__name__} is given many items that are not all numbers")
    return lists.as_item(machine, rows, as_value(calls.call(machine, function, (rows.array,), {})))


_handlers |= {function: functools.partial(_extreme, function) for function in (min, max)}


@_handles(bool)
def _bool(machine: Machine, value: Abstract = False) -> Abstract:
    return DECLINED if isinstance(value, Value) else operators.truth(machine, value)


def _stand_in_class(value: Abstract) -> type:
    if isinstance(value, Closure | Partial | Builtin | Iterator | Super | Handle):
        raise NotStatic(f"the type of {describe(value)} is needed")
    return range if isinstance(value, Span) else containers.class_of(value)


def _ask_type(machine: Machine, question: Any, value: Abstract, *args: Abstract) -> Abstract:
    operands = tuple(map(as_operand, (value, *args)))
    answer = primitives.inspect_kinds(machine, question.__name__, question, operands, {})
    is_float = isinstance(value, Value) and is_inexact(value.kind) and not arrays.is_array(value)
    tells_apart = is_float and any(question(n, *args) != answer for n in (1, 1.0, np.float64(1)))
    if tells_apart and not machine.frame.trusted:
        machine.type_tested.append(as_value(value))
    return answer


@_handles(isinstance)
def _isinstance(machine: Machine, value: Abstract, classes: Abstract) -> Abstract:
    if not is_constant(classes):
        raise NotStatic("the classes to test for are not constants")
    if not machine.frame.trusted:
        _guard_virtual_classes(machine, value, classes)
    if isinstance(value, Value) or is_constant(value):
        return _ask_type(machine, isinstance, value, classes)
    return primitives.evaluate_now("isinstance", issubclass, (_stand_in_class(value), classes), {})


def _guard_virtual_classes(machine: Machine, value: Abstract, classes: Any) -> None:
    """An abstract class may gain members at any time, and other metaclasses may answer at will."""
    if isinstance(classes, tuple | types.UnionType):
        for each in classes if isinstance(classes, tuple) else typing.get_args(classes):
            _guard_virtual_classes(machine, value, each)
    elif not isinstance(classes, type):
        raise NotStatic("something other than a class is tested for")
    elif (check := type(classes).__instancecheck__) is abc.ABCMeta.__instancecheck__:
        cls = type(example(value.kind)) if isinstance(value, Value) else _stand_in_class(value)
        inputs = machine.inputs
        inputs.fact(inputs.constant(cls), "issubclass({0}, {1})", classes, issubclass(cls, classes))
    elif check is not type.__instancecheck__:
        raise NotStatic(f"{classes!r} decides by code what its instances are")


@_handles(type)
def _type(machine: Machine, value: Abstract) -> Abstract:
    if isinstance(value, Value):
        is_either = isinstance(value.kind, Scalar) and value.kind.python is None
        return NumberType() if is_either else _ask_type(machine, type, value)
    return _stand_in_class(value)


@_handles(callable)
def _callable(machine: Machine, value: Abstract) -> Abstract:
    if isinstance(value, Handle | Conflict | Either):
        raise NotStatic(f"the type of {describe(value)} is needed")
    if isinstance(value, External | Ref | tuple):
        return attributes.has_special(machine, value, "__call__")
    return isinstance(value, Closure | Partial | Builtin) or (
        is_constant(value) and callable(value)
    )


@_handles(hasattr)
def _hasattr(machine: Machine, value: Abstract, name: Abstract) -> Abstract:
    if not isinstance(name, str):
        raise NotStatic("the name of an attribute is computed")
    if isinstance(value, Value):
        return _ask_type(machine, hasattr, value, name)
    if isinstance(value, tuple) or value is None or is_leaf(value) or containers.is_dict(value):
        return hasattr(containers.class_of(value), name)
    if containers.class_of(value) is list:
        return hasattr(list, name)
    if isinstance(value, External | Ref):
        return attributes.has_attribute(machine, value, name)
    raise NotStatic(f"the attributes of {describe(value)} are tested")


@_handles(getattr)
def _getattr(machine: Machine, value: Abstract, name: Abstract, *default: Abstract) -> Abstract:
    if not (isinstance(name, str) and name.isidentifier()):
        raise NotStatic("the name of an attribute is computed")
    if default and not _hasattr(machine, value, name):
        return default[0]
    return attributes.get_attribute(machine, value, name)


@_handles(setattr)
def _setattr(machine: Machine, owner: Abstract, name: Abstract, value: Abstract) -> None:
    if not (isinstance(name, str) and name.isidentifier()):
        raise NotStatic("the name of an attribute is computed")
    attributes.set_attribute(machine, owner, name, value)


@_handles(object.__new__)
def _new(machine: Machine, cls: type) -> Abstract:
    """Only a rule may do this, for it knows that the class is an ordinary one."""
    if not machine.frame.trusted:
        raise NotStatic("an instance is made without its __init__")
    return machine.new_ref(cls, {})


@_handles(super)
def _super(machine: Machine, *args: Abstract) -> Abstract:
    cls, instance = args or (names.load(machine, "__class__"), machine.frame.first_argument)
    if not (
        isinstance(cls, type)
        and isinstance(instance, Ref | External)
        and issubclass(containers.class_of(instance), cls)
    ):
        raise NotStatic("super() is used outside an instance method")
    return Super(cls, instance)


@_handles(functools.partial)
def _partial(machine: Machine, function: Abstract, /, *args: Any, **kwargs: Any) -> Abstract:
    return Partial(function, args, kwargs)


@_handles(np.shape)
def _shape(machine: Machine, value: Abstract) -> Abstract:
    return arrays.shape(machine, primitives.as_numeric(machine, value))


@_handles(np.size)
def _size(machine: Machine, value: Abstract, axis: Abstract = None) -> Abstract:
    if axis is None:
        return arrays.size(machine, primitives.as_numeric(machine, value))
    return containers.get_item(machine, _shape(machine, value), axis)


@_handles(print)
def _print(machine: Machine, *args: Abstract, **kwargs: Abstract) -> None:
    if machine.outside is not None:
        raise NotStatic("it prints")  # in a piece that is a plain call
    operands, named = primitives.to_operand(machine, (args, kwargs))
    machine.emit(print, operands, None, named, plain_entry(print, Effect.OBSERVABLE))


def call_string_method(
    machine: Machine, method: Any, args: tuple[Any, ...], kwargs: Any
) -> Abstract:
    if method.__name__ == "format" and not is_constant((*args, *kwargs.values())):
        operands, named = primitives.to_operand(machine, ((method.__self__, *args), kwargs))
        entry = plain_entry(str.format, Effect.NONE)
        return machine.emit(str.format, operands, Opaque(str), named, entry)
    if method.__name__ == "join":
        args = tuple(iteration.unroll(machine, item) for item in args)
    return calls.adopt(machine, primitives.evaluate_now(method.__name__, method, args, kwargs))


@_handles(markers.map_gradient)
def _map_gradient(machine: Machine, x: Abstract, fn: Abstract) -> Abstract:
    return mapping.map_gradient(machine, x, fn)
