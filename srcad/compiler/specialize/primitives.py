"""Calls of functions that have a registry entry."""

from __future__ import annotations

import dataclasses
import math
import operator
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from srcad.compiler.ir.nodes import (
    Block,
    Call,
    Operand,
    Value,
    as_value,
    map_values,
    operand_kind,
    values_in,
    walk,
)
from srcad.compiler.specialize import calls, choices, containers, lists
from srcad.compiler.specialize.abstract import (
    DEAD,
    Abstract,
    Either,
    External,
    Nested,
    Ref,
    Span,
    as_operand,
    describe,
    is_constant,
    is_immutable,
    rebuild_tuple,
)
from srcad.compiler.specialize.inference import example, infer
from srcad.compiler.specialize.machine import Machine
from srcad.errors import NotStatic
from srcad.kinds import (
    FLOAT,
    Array,
    Kind,
    Numeric,
    Scalar,
    is_boolean,
    is_complex,
    is_inexact,
    kind_of,
)
from srcad.rules import outputs, table, user
from srcad.rules.entry import Effect, Entry, Form, UnhandledArgument, View
from srcad.structures import contains_floats, is_ordinary

Arguments = tuple[Abstract, ...]
Keywords = dict[str, Abstract]
Operands = tuple[Operand, ...]
Named = dict[str, Operand]

_REAL = (np.int64, np.float64)
_PLAIN = frozenset({Value, int, float})


def apply(machine: Machine, function: Any, *args: Abstract, **kwargs: Abstract) -> Abstract:
    """Calls a primitive by its built-in entry, which no override changes."""
    entry = table.builtin(function)
    assert entry is not None, function
    return call_entry(machine, entry, function, args, kwargs)


def number(machine: Machine, function: Any, *args: Abstract) -> Operand:
    """As `apply`, for arithmetic, whose result may be a constant."""
    return as_operand(apply(machine, function, *args))


def compute(machine: Machine, function: Any, *args: Abstract) -> Value:
    """As `apply`, for a call whose result is known only at run time, as any array is."""
    return as_value(apply(machine, function, *args))


def call_entry(
    machine: Machine, entry: Entry, function: Any, args: Arguments, kwargs: Keywords
) -> Abstract:
    entry = outputs.entry_for_call(function, entry, args, kwargs)
    if _is_plain_arithmetic(entry, args, kwargs):
        numbers: Any = args
        return _emit(machine, entry, function, *_normalized(entry, numbers, {}))
    if (result := lists.call_on_arrays(machine, entry, function, args, kwargs)) is not None:
        return result
    if entry.form is Form.ZERO and entry.definition and is_complex(operand_kind(args[0])):
        return calls.call(machine, machine.trust(entry.definition), args, kwargs)
    if entry.form is Form.COMPOSITE:
        return _call_composite(machine, entry, function, args, kwargs)
    if entry.form in (Form.STRUCTURAL, Form.MEMORY) or entry.effect is Effect.WRITES:
        return evaluate_now(entry.name, function, args, kwargs)
    operands, named = to_operand(machine, args), to_operand(machine, kwargs)
    if entry.inspects:
        return inspect_kinds(machine, entry.name, function, operands, named)
    if entry.effect is Effect.NONE and not entry.user and not values_in((operands, named)):
        folded = _fold(entry, function, operands, named)
        if folded is not None:
            return folded
    if entry.user:
        return _call_with_users_rule(machine, entry, function, operands, named)
    return _emit(machine, entry, function, *_prepare(machine, entry, operands, named))


def _is_plain_arithmetic(entry: Entry, args: Arguments, kwargs: Keywords) -> bool:
    """Whether no argument needs converting, and the result is not known now. Most calls are so."""
    if entry.form is not Form.ELEMENTWISE or entry.user or entry.inspects or kwargs:
        return False
    given = set(map(type, args))
    return Value in given and given <= _PLAIN and entry.effect is Effect.NONE


def to_operand(machine: Machine, value: Nested) -> Any:
    """The value as it is now, in a form that a `Call` can hold."""
    if isinstance(value, Value):
        return value
    if isinstance(value, tuple):
        return tuple(to_operand(machine, item) for item in value)
    if isinstance(value, dict):
        return {key: to_operand(machine, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*to_operand(machine, (value.start, value.stop, value.step)))
    if is_immutable(value):
        return value
    if isinstance(value, Ref | External) and containers.class_of(value) in (list, deque):
        return [to_operand(machine, item) for item in containers.items_of(machine, value)]
    if isinstance(value, Either) and value.value is not DEAD:
        return to_operand(machine, choices.narrowed(machine, value))
    raise NotStatic(f"{describe(value)} is given to a function that takes numbers")


def as_numeric(machine: Machine, value: Abstract) -> Operand:
    """Makes an array of a list, tuple or range."""
    if isinstance(value, Span):
        value = calls.call(machine, np.arange, (value.start, value.stop, value.step), {})
    value = lists.as_array(machine, value)
    operand: Operand = to_operand(machine, value)
    if isinstance(operand, list | tuple | range):
        operand = compute(machine, np.array, value)
    return operand


def evaluate_now(
    name: str, function: Callable[..., Abstract], args: Arguments, kwargs: Keywords
) -> Abstract:
    """Calls a function without effects at compile time, on constants."""
    if not is_constant((*args, *kwargs.values())):
        raise NotStatic(f"{name} is called on run-time values")
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise NotStatic(f"{name} raises {error!r}") from None


def _fold(entry: Entry, function: Any, args: Arguments, kwargs: Keywords) -> Abstract | None:
    if not is_constant((*args, *kwargs.values())) or (entry.result is not None and not entry.total):
        return None
    try:
        with np.errstate(all="raise"):
            result = function(*args, **kwargs)
    except Exception:
        return None
    return result if is_constant(result) else None


def inspect_kinds(
    machine: Machine, name: str, function: Callable[..., Abstract], args: Operands, kwargs: Named
) -> Abstract:
    """Answers a question about kinds, if all that an operand could be give the same answer."""
    answers = []
    for guess in ("numpy", "builtin", "integer"):
        samples = {value: _stand_in(value, guess) for value in values_in((args, kwargs))}
        given, named = map_values((args, kwargs), samples.__getitem__)
        try:
            answers.append(function(*given, **named))
        except Exception as error:
            raise NotStatic(f"{name} raises {error!r}") from None
    if not is_constant(answers[0]) or answers[1] != answers[0]:
        raise NotStatic(f"the answer of {name} is not known at compile time")
    if answers[2] != answers[0] and not machine.derived:
        # The code goes on as for a float, and leaves if one of these turns out to be an integer.
        for value in samples:
            if isinstance(kind := value.kind, Scalar) and kind.may_be_int:
                machine.dtype_asked.add(machine.emit(np.asarray, (value,), Array(kind.dtype, 0)))
    return answers[0]


def _stand_in(value: Value, guess: str) -> Any:
    kind = value.kind
    if guess == "integer" and isinstance(kind, Scalar) and kind.may_be_int:
        return 1
    return example(kind, python=guess != "numpy")


def _call_composite(
    machine: Machine, entry: Entry, function: Any, args: Arguments, kwargs: Keywords
) -> Abstract:
    """Inlines the definition; if that cannot be typed, the call stays as it is."""
    plain = entry.effect is Effect.NONE
    if plain and is_constant((*args, *kwargs.values())) and entry.result is None:
        folded = _fold(entry, function, args, kwargs)
        if folded is not None:
            return folded
    try:
        with machine.attempt():
            return calls.call(machine, machine.trust(entry.definition), args, kwargs)
    except NotStatic:
        if not plain or outputs.needs_out(function, args, kwargs):
            raise
    # The call has no rule in this form, so the unit is only valid if it turns out inactive.
    opaque = dataclasses.replace(entry, view=View.MAYBE)
    try:
        operands, named = to_operand(machine, args), to_operand(machine, kwargs)
    except NotStatic:
        raise NotStatic(f"{entry.name} cannot be compiled with these arguments") from None
    return _emit(machine, _OPAQUE.setdefault(entry, opaque), function, operands, named)


_OPAQUE: dict[Entry, Entry] = {}


def _normalized(entry: Entry, args: Operands, kwargs: Named) -> tuple[Operands, Named]:
    try:
        return entry.normalize(args, kwargs)
    except UnhandledArgument as error:
        raise NotStatic(f"the rule for {entry.name} {error}") from None


def _prepare(
    machine: Machine, entry: Entry, args: Operands, kwargs: Named
) -> tuple[Operands, Named]:
    args, kwargs = _normalized(entry, args, kwargs)
    if entry.sequence or entry.form is Form.ZERO:
        return args, kwargs
    count = len(args) if entry.operands is None else entry.operands
    converted = (
        compute(machine, np.array, as_abstract(machine, item))
        if isinstance(item, list | tuple | range)
        else item
        for item in args[:count]
    )
    return (*converted, *args[count:]), kwargs


def as_abstract(machine: Machine, operand: Operand) -> Abstract:
    if isinstance(operand, list | tuple):
        items = as_arguments(machine, operand)
        return machine.new_ref(list, items) if isinstance(operand, list) else items
    return operand


def as_arguments(machine: Machine, operands: Sequence[Operand]) -> Arguments:
    return tuple(as_abstract(machine, operand) for operand in operands)


def _emit(machine: Machine, entry: Entry, function: Any, args: Operands, kwargs: Named) -> Abstract:
    outcome = infer(entry, function, args, kwargs)
    is_float_sum = entry.function is np.add and is_inexact(outcome.kind)  # type: ignore[arg-type]
    if is_float_sum and not machine.derived and all(_is_bool(machine, arg) for arg in args):
        raise NotStatic("bools with a rule of the user's are added")
    if outcome.is_first_argument:
        return args[0]
    if function is operator.pow and not machine.derived and _may_turn_complex(*args):
        machine.has_real_powers = True
        return machine.emit(math.pow, args, outcome.kind)
    result = machine.emit(function, args, outcome.kind, kwargs, entry)
    if not isinstance(result, tuple):
        return result
    if result:
        machine.containers[result[0]] = outcome.container
    if outcome.container is list:
        return machine.new_ref(list, result)
    return rebuild_tuple(tuple.__new__(outcome.container), list(result))


def _may_turn_complex(base: Operand, exponent: Operand) -> bool:
    """Python's negative numbers have complex roots, for which `math.pow` raises instead."""
    kinds = operand_kind(base), operand_kind(exponent)
    if not all(isinstance(k, Scalar) and k.python is not False and k.dtype in _REAL for k in kinds):
        return False
    is_whole = not is_inexact(kinds[1]) or (isinstance(exponent, float) and exponent.is_integer())
    return not is_whole and not (isinstance(base, int | float) and base >= 0)


def _call_with_users_rule(
    machine: Machine, entry: Entry, function: Any, args: Operands, kwargs: Named
) -> Abstract:
    """The call stays whole, for the rule to apply to. Its kind comes from what it overrides."""
    if any(isinstance(item, list | tuple) and values_in(item) for item in args):
        raise NotStatic(f"{entry.name} has a rule of the user's, and is given a sequence")
    kinds, reads = _dry_run(machine, function, args, kwargs)
    machine.unseen_by_rules += [value for value in reads if is_inexact(value.kind)]
    builtin = table.builtin(function)
    floats = [value.kind for value in values_in(args) if is_inexact(value.kind)]
    results = kinds if isinstance(kinds, tuple) else (kinds,)
    if entry.form is Form.EXPLICIT and floats and not any(map(is_inexact, results)):
        function, kinds = _as_floats(function, kinds, floats)
    view = View.MAYBE if builtin is None or builtin.form is Form.COMPOSITE else builtin.view
    entry = dataclasses.replace(
        entry,
        view=View.NEVER if view is View.NEVER else View.MAYBE,
        shape=builtin.shape if builtin else None,
        total=bool(builtin and builtin.total),
    )
    return machine.emit(function, args, kinds, kwargs, entry)


def _as_floats(function: Any, kind: Any, operands: list[Any]) -> tuple[Any, Numeric]:
    """A bool or integer result can carry the derivative of a rule only as floats."""
    if isinstance(kind, tuple) or (kind.ndim == 0 and kind.python is None):
        raise NotStatic("a function with a rule of the user's returns several kinds of integer")
    dtype = user.float_dtype(kind.dtype, [operand.dtype for operand in operands])
    if isinstance(kind, Array):
        return user.AsFloats(function, dtype, kind.dtype), Array(dtype, kind.ndim)
    return user.AsFloats(function, dtype, kind.dtype), FLOAT if kind.python else Scalar(dtype)


def _is_bool(machine: Machine, operand: Operand) -> bool:
    call = machine.definitions.get(operand) if isinstance(operand, Value) else None
    if call is not None and isinstance(call.function, user.AsFloats):
        return bool(call.function.true_dtype.kind == "b")
    return is_boolean(operand_kind(operand))


def _dry_run(
    machine: Machine, function: Any, operands: Operands, named: Named
) -> tuple[Kind | tuple[Kind, ...], list[Value]]:
    """The kind of a call's result, and the outside values it reads. It must have no effects."""
    builtin = table.builtin(function)
    mark = machine.store.mark()
    with machine.inside(Block()) as scratch, machine.without_effects(reads_changes=False):
        args, kwargs = as_arguments(machine, operands), Keywords(named)
        if builtin is not None:
            result = call_entry(machine, builtin, function, args, kwargs)
        elif isinstance(function, types.FunctionType):
            result = calls.inline(machine, machine.inputs.constant(function), args, kwargs)
        elif is_ordinary(type(instance := user.instance_called(function))):
            if contains_floats(instance):
                raise NotStatic("an object with a rule of the user's holds floats")
            inputs, read = machine.inputs, machine.inputs.constant(instance)
            inputs.fact(read, "{1}({0})", contains_floats, False)
            method = inputs.load(inputs.attribute(inputs.constant(type(instance)), "__call__"))
            result = calls.call(machine, method, (External(read), *args), kwargs)
        else:
            raise NotStatic(f"the kind of result of {function!r} is not known")
    machine.store.roll_back(mark)
    statements = [statement for statement in walk(scratch) if isinstance(statement, Call)]
    if any(call.entry.effect is not Effect.NONE for call in statements):
        raise NotStatic("a function with a rule of the user's has side effects")
    used = [value for call in statements for value in values_in((call.args, call.kwargs))]
    given = set(values_in((operands, named)))
    outside = [value for value in used if value in machine.inputs.read_of and value not in given]
    return _result_kinds(result), outside


def _result_kinds(result: Abstract) -> Any:
    if type(result) is tuple and not any(isinstance(item, tuple) for item in result):
        return tuple(map(_result_kinds, result))
    kind = result.kind if isinstance(result, Value) else kind_of(result)
    if not isinstance(kind, Scalar | Array):
        raise NotStatic(f"a function with a rule of the user's returns {describe(result)}")
    return kind
