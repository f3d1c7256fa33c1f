"""Checks that what an entry declares about a call is what the call does."""

import math

import numpy as np

from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize.inference import infer
from srcad.errors import NotStatic
from srcad.kinds import Array, kind_of
from srcad.rules import table
from srcad.rules.entry import Effect, Form, View
from srcad.rules.outputs import entry_for_call
from srcad.rules.shapes import Asked, Broadcast, Counted, Product, Shaped
from tests.rules.harness import arrays_in, as_called, assert_same_value, leaves


def check_facts(case, inputs):
    function = case.sample.function
    args, kwargs = case.arguments(inputs)
    entry = entry_for_call(function, table.builtin(function), args, kwargs)
    result = as_called(function)(*args, **kwargs)
    if entry.form is Form.COMPOSITE:
        _check_definition(entry, result, (args, kwargs), case.arguments(inputs))
        return
    _check_view(entry, result, args, kwargs)
    if entry.effect is not Effect.WRITES:
        _check_same(arrays_in((args, kwargs)), arrays_in(case.arguments(inputs)), "argument")
    args, kwargs = entry.normalize(*case.arguments(inputs))
    if entry.shape is not None and kind_of(result) is not None:
        _check_shape(entry, result, args, kwargs)
    if entry.result is not None:
        _check_kind(entry, result, args, kwargs)
    elif entry.effect is Effect.NONE and entry.form is not Form.MEMORY:
        _check_trial(entry, function, result, args, kwargs)


def _check_same(found, expected, what):
    for k, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert_same_value(a, b, f"{what} {k}")


def _sharing(result, arguments):
    """For each array in the result, which of the arguments' arrays it shares memory with."""
    return [[np.shares_memory(y, x) for x in arrays_in(arguments)] for y in arrays_in(result)]


def _check_definition(entry, expected, after_call, arguments):
    args, kwargs = entry.normalize(*arguments)
    result = entry.definition(*args, **kwargs)
    found_leaves, expected_leaves = dict(leaves(result)), dict(leaves(expected))
    assert list(found_leaves) == list(expected_leaves), "structure of the result"
    _check_same(found_leaves.values(), expected_leaves.values(), "result")
    assert list(map(type, found_leaves.values())) == list(map(type, expected_leaves.values()))
    _check_same(arrays_in(arguments), arrays_in(after_call), "argument after the call")
    assert _sharing(result, arguments) == _sharing(expected, after_call), "views"


def _check_view(entry, result, args, kwargs):
    sharing = _sharing(result, (args, kwargs))
    if entry.view is View.NEVER:
        assert not any(map(any, sharing)), "declared never to be a view"
    elif entry.view is not View.MAYBE and args and isinstance(args[0], np.ndarray):
        certain = entry.view is View.ALWAYS or args[0].flags.c_contiguous
        assert not certain or all(row[0] for row in sharing), "declared to be a view"


def _replace_values(value, replace):
    """`value` with `replace(x)` for each array and float, as the compiler passes it to a fact."""
    if type(value) in (list, tuple):
        return type(value)(_replace_values(item, replace) for item in value)
    if type(value) is dict:
        return {key: _replace_values(item, replace) for key, item in value.items()}
    is_value = isinstance(value, np.ndarray | np.inexact | float | complex)
    return replace(value) if is_value and kind_of(value) is not None else value


def _resolved(length):
    match length:
        case Asked(asked):
            return _resolved(asked)
        case Counted(bounds):
            return len(range(*bounds)) if all(type(n) is int for n in bounds) else None
        case Broadcast(parts) | Product(parts):
            lengths = [_resolved(n) for n in parts]
            if None in lengths:
                return None
            if isinstance(length, Product):
                return math.prod(lengths)
            return np.broadcast_shapes(*[(n,) for n in lengths])[0]
    return length


def _check_shape(entry, result, args, kwargs):
    args, kwargs = _replace_values((args, kwargs), lambda x: Shaped(x.shape) if np.ndim(x) else x)
    declared = entry.shape(*args, **kwargs)
    if declared is not None:
        lengths = [_resolved(length) for length in declared]
        assert len(lengths) == np.ndim(result), f"declared shape {lengths}"
        for length, actual in zip(lengths, np.shape(result), strict=True):
            assert not isinstance(length, int) or length == actual, f"declared shape {lengths}"


def _check_kind(entry, result, args, kwargs):
    args, kwargs = _replace_values((args, kwargs), kind_of)
    declared = entry.result(*args, **kwargs)
    if declared is not None:
        _check_kinds(declared, result)


def _check_trial(entry, function, result, args, kwargs):
    """What the compiler concludes from a trial on small arrays holds for this call too."""
    args, kwargs = _replace_values((args, kwargs), lambda x: Value(kind_of(x)))
    try:
        found = infer(entry, function, args, kwargs).kind
    except (NotStatic, TypeError):  # an argument is no operand of the IR
        return
    _check_kinds(found, result)


def _check_kinds(declared, result):
    pairs = zip(declared, result, strict=True) if type(declared) is tuple else [(declared, result)]
    for kind, value in pairs:
        actual = kind_of(value)
        assert (type(kind), kind.dtype, kind.ndim) == (type(actual), actual.dtype, actual.ndim)
        if isinstance(kind, Array):
            assert actual.contiguous or not kind.contiguous, "declared to be contiguous"
        else:
            assert kind.python in (None, actual.python), "builtin or NumPy scalar"
