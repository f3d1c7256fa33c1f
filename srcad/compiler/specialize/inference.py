"""The kind of a primitive's result: from the registry's fact, or by trying it on small samples."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from srcad.compiler.ir.nodes import Operand, Value, map_values, values_in
from srcad.datatypes import dataclass
from srcad.errors import NotStatic
from srcad.kinds import Array, Kind, Opaque, Scalar, join, kind_of, sample
from srcad.rules.entry import Effect, Entry, Form, View


@dataclass(frozen=True)
class Outcome:
    """`kind` is a tuple if the result is a `container` of values, and None if there is none."""

    kind: Kind | tuple[Kind, ...] | None
    container: type = tuple
    is_first_argument: bool = False


_outcomes: dict[Hashable, Outcome] = {}
_MAX_REMEMBERED = 10_000


def infer(
    entry: Entry, function: Any, args: tuple[Operand, ...], kwargs: dict[str, Any]
) -> Outcome:
    named = _signature(tuple(kwargs.items())) if kwargs else None
    key = entry, function, named, *map(_signature, args)
    if (outcome := _outcomes.get(key)) is None:
        if len(_outcomes) > _MAX_REMEMBERED:
            _outcomes.clear()
        outcome = _outcomes[key] = _infer(entry, function, args, kwargs)
    return outcome


def _signature(operand: Operand) -> Hashable:
    if isinstance(operand, Value):
        return operand.kind
    if isinstance(operand, tuple | list):
        return type(operand), *map(_signature, operand)
    if isinstance(operand, slice):
        return slice, _signature((operand.start, operand.stop, operand.step))
    cls: type = type(operand)
    return cls, operand


def _infer(entry: Entry, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    if entry.result is not None:
        kind_args, kind_kwargs = map_values((args, kwargs), lambda value: value.kind)
        try:
            kind = entry.result(*kind_args, **kind_kwargs)
        except (TypeError, ValueError, IndexError, AttributeError):
            kind = None
        if kind is None:
            raise NotStatic(f"the kind of result of {entry.name} depends on the values")
        if isinstance(kind, list | tuple):
            return Outcome(tuple(kind), type(kind))
        return Outcome(kind)
    if entry.effect is not Effect.NONE or entry.user:
        raise NotStatic(f"the kind of result of {entry.name} is not known")
    outcome = _try_samples(entry, function, args, kwargs, python=False)
    if any(_may_be_builtin(value.kind) for value in values_in((args, kwargs))):
        other = _try_samples(entry, function, args, kwargs, python=True)
        return Outcome(_join_results(entry, outcome.kind, other.kind), outcome.container)
    return outcome


def _may_be_builtin(kind: Kind) -> bool:
    return isinstance(kind, Scalar) and kind.python is None and _is_widest(kind.dtype)


def _is_widest(dtype: np.dtype[Any]) -> bool:
    return dtype in (bool, np.int64, np.float64, np.complex128)


def _join_results(entry: Entry, a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(_join_results(entry, *pair) for pair in zip(a, b, strict=True))
    if a != b and (a.dtype != b.dtype or join(a, b) is None):
        raise NotStatic(
            f"{entry.name} gives a {a} or a {b}, as its operand is a NumPy scalar or not"
        )
    return join(a, b)


def example(kind: Kind, length: int = 2, python: bool = False) -> Any:
    """A sample that has no property, such as contiguity, that its kind does not promise."""
    if isinstance(kind, Scalar):
        return sample(Scalar(kind.dtype, python) if _may_be_builtin(kind) else kind)
    if isinstance(kind, Array):
        array = sample(kind, length)
        return array if kind.contiguous or not kind.ndim else np.repeat(array, 2, -1)[..., ::2]
    if isinstance(kind, Opaque) and kind.type is str:
        return ""
    raise NotStatic(f"nothing is known of what can be done with a {kind}")


def _try_samples(
    entry: Entry, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], python: bool
) -> Outcome:
    failure: Exception | None = None
    for length in (2, 3, 1):
        samples = {
            value: example(value.kind, length, python) for value in values_in((args, kwargs))
        }
        given, named = map_values((args, kwargs), samples.__getitem__)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = _call(function, given, named)
        except Exception as error:
            failure = error
        else:
            return _outcome(entry, result, given, _keeps_c_order(entry, args, kwargs))
    raise NotStatic(f"{entry.name} fails on operands of these kinds: {failure}")


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs) if callable(function) else function.__get__(*args)


def _keeps_c_order(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if entry.view in (View.ALWAYS, View.MAYBE) or entry.form is Form.COMPOSITE:
        return False
    if any(isinstance(item, str) and item.upper() == "F" for item in (*args, *kwargs.values())):
        return False
    kinds = [value.kind for value in values_in((args, kwargs))]
    fresh = entry.view is View.NEVER
    return all(k.contiguous or (fresh and k.ndim == 1) for k in kinds if isinstance(k, Array))


def _outcome(entry: Entry, result: Any, samples: tuple[Any, ...], c_order: bool) -> Outcome:
    def kind(item: Any) -> Kind:
        found = kind_of(item)
        if isinstance(found, Array):
            return Array(found.dtype, found.ndim, found.contiguous and c_order)
        if found is None:
            if type(item) is str:
                return Opaque(str)
            raise NotStatic(f"{entry.name} returns a {type(item).__name__}")
        return found

    if isinstance(result, tuple | list):
        return Outcome(tuple(map(kind, result)), type(result))
    conversion = all(item is None or isinstance(item, type | np.dtype) for item in samples[1:])
    unchanged = isinstance(result, np.ndarray) and bool(samples) and result is samples[0]
    return Outcome(kind(result), is_first_argument=unchanged and conversion)
