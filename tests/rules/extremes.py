"""Inputs that a definition is likely to treat differently from the library, and the comparison."""

import copy
import warnings
from dataclasses import replace

import numpy as np

from srcad.rules import table
from srcad.rules.entry import UnhandledArgument
from srcad.rules.outputs import entry_for_call
from tests.rules.exceptions import FRAGILE, listed
from tests.rules.harness import arrays_in, as_called, is_inexact, leaves, same_kind


def _with_entry(position, change):
    def changed(x):
        entries = np.array(x)
        if entries.size:
            index = np.unravel_index(int(position * (entries.size - 1)), entries.shape)
            entries[index] = change(entries[index])
        return entries

    return changed


CHANGES = {
    "huge": lambda x: x * 1e200,
    "tiny": lambda x: x * 1e-200,
    "large": lambda x: x * 1e3,
    "small": lambda x: x * 1e-9,
    "offset": lambda x: x + 1e9,
    "negated": lambda x: -x,
    "zeros": lambda x: x * 0,
    "equal": lambda x: x * 0 + 1,
    "whole": np.round,
    "one far": _with_entry(0.5, lambda x: x * 1e20),
    "one dominant": lambda x: _with_entry(0, lambda _: 0)(x - 50),
    "first zero": _with_entry(0, lambda _: 0),
    "last zero": _with_entry(1, lambda _: 0),
    "first NaN": _with_entry(0, lambda _: np.nan),
    "one NaN": _with_entry(0.5, lambda _: np.nan),
    "one infinite": _with_entry(0.5, lambda _: np.inf),
    "last minus infinite": _with_entry(1, lambda _: -np.inf),
}


def extreme_inputs(case):
    """Each change, to each of the first inputs alone and to all of them, with its name."""
    inputs = case.inputs
    count = min(len(inputs), (listed(FRAGILE, case.name) or [len(inputs)])[0])
    for chosen in [(k,) for k in range(min(count, 3))] + [tuple(range(count))] * (count > 1):
        for name, change in CHANGES.items():
            changed = list(inputs)
            with np.errstate(all="ignore"):
                for k in chosen:
                    changed[k] = same_kind(change(inputs[k]), inputs[k])
            yield f"{name} in {chosen}", changed


def shrunk_inputs(inputs):
    for name, length in (("one entry", 1), ("empty", 0)):
        yield name, [x[(slice(length),) * x.ndim] if np.ndim(x) else x for x in inputs]


# Beside these, each option that is True or False by default is given the other value.
OPTIONS = {
    "axis": (0, -1, None),
    "ddof": (0, 2),
    "dtype": (np.float32, np.complex128),
    "edge_order": (2,),
    "initial": (0.5,),
    "k": (1, -1),
    "keepdims": (True,),
    "n": (0, 1, 7),
    "norm": ("ortho", "forward"),
    "offset": (1, -1),
    "ord": (0, 1, -1, 3, np.inf, -np.inf, "nuc"),
    "order": ("C", "F"),
}


def other_options(case):
    """The case with each option that its definition takes and the sample leaves out."""
    sample, signature = case.sample, entry_of(case).signature
    given = signature.bind(*sample.args, **sample.kwargs).arguments
    for name, parameter in signature.parameters.items():
        if name not in given and parameter.kind is not parameter.POSITIONAL_ONLY:
            default = parameter.default
            for value in [not default] if type(default) is bool else OPTIONS.get(name, ()):
                other = copy.copy(case)
                other.sample = replace(sample, kwargs=sample.kwargs | {name: value})
                yield f"{name}={getattr(value, '__name__', value)}", other


def entry_of(case):
    function = case.sample.function
    return entry_for_call(function, table.builtin(function), *case.arguments())


def differences(case):
    """Each change for which the definition and the plain call disagree, and how."""
    calls = [(name, case, inputs, False) for name, inputs in extreme_inputs(case)]
    calls += [(name, case, inputs, True) for name, inputs in shrunk_inputs(case.inputs)]
    calls += [(name, other, case.inputs, True) for name, other in other_options(case)]
    return {name: how for name, *call in calls if (how := difference(*call))}


def outcome(function, arguments):
    """The numbers in the result and then in the arguments; or the exception."""
    args, kwargs = arguments
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*args, **kwargs)
    except Exception as error:
        return error
    return [leaf for _, leaf in leaves(result)] + arrays_in(arguments)


def difference(case, inputs, may_refuse):
    """How the definition's outcome differs from the plain call's; None if only by rounding."""
    function, entry = case.sample.function, entry_of(case)
    expected = outcome(as_called(function), case.arguments(inputs))
    found = outcome(entry.definition, entry.normalize(*case.arguments(inputs)))
    if isinstance(found, Exception):
        # The tape then makes the plain call, which raises its own error or has no derivative.
        is_meant = may_refuse or isinstance(expected, Exception)
        is_meant = is_meant or isinstance(found, UnhandledArgument)
        is_meant = is_meant or not all(np.all(np.isfinite(y)) for y in expected)
        return None if is_meant else f"it raises {found!r}"
    if isinstance(expected, Exception):
        return f"it does not raise {expected!r}"
    if list(map(_form, found)) != list(map(_form, expected)):
        return f"it gives {list(map(_form, found))} for {list(map(_form, expected))}"
    for k, (a, b) in enumerate(zip(found, expected, strict=True)):
        if not _agree(a, b, 0) and not _agree(a, b, 1e3 * _rounding(case, inputs, k, b)):
            return f"it gives {np.ravel(a)[:8]} for {np.ravel(b)[:8]}"
    return None


def _form(value):
    return np.asarray(value).dtype, np.shape(value)


def _agree(found, expected, slack):
    """Entry by entry, so that a small entry beside a large one counts."""
    if not is_inexact(expected):
        return np.array_equal(found, expected)
    found, expected = np.asarray(found), np.asarray(expected)
    with np.errstate(all="ignore"):
        close = np.abs(found - expected) <= 1e3 * np.finfo(found.dtype).eps * abs(expected) + slack
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if np.iscomplexobj(expected):  # which part of a complex infinity is NaN varies by platform
        same |= ~np.isfinite(found) & ~np.isfinite(expected)
    return np.all(same | (close & np.isfinite(expected)))


def _rounding(case, inputs, k, expected):
    """How far the library's own result moves when the inputs change in their last bits."""
    rng, moves = np.random.default_rng(0), np.zeros(np.shape(expected))
    for _ in range(4):
        moved = [same_kind(x * (1 + 1e-15 * rng.normal(size=np.shape(x))), x) for x in inputs]
        other = outcome(as_called(case.sample.function), case.arguments(moved))
        if not isinstance(other, Exception) and _form(other[k]) == _form(expected):
            with np.errstate(all="ignore"):
                moves = np.fmax(moves, np.abs(other[k] * 1.0 - expected))
    return moves


def changes_of_kind(case):
    """The changes of values or lengths for which the plain call gives another kind of result."""

    def kinds(inputs):
        found = outcome(as_called(case.sample.function), case.arguments(inputs))
        is_error = isinstance(found, Exception)
        return None if is_error else [(type(y), np.result_type(y), np.ndim(y)) for y in found]

    usual, changed = kinds(case.inputs), [*extreme_inputs(case), *shrunk_inputs(case.inputs)]
    # Several of NumPy's functions give any empty result the dtype float64.
    return [name for name, x in changed if name != "empty" and kinds(x) not in (None, usual)]
