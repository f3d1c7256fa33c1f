"""Makes example arguments from annotations, defaults and use, the likeliest first."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import re
import typing
from collections.abc import Iterator
from types import SimpleNamespace, UnionType
from typing import Any

import numpy as np

from srcad import structures
from srcad.api.derivative import Derivative
from srcad.inspection.callees import underlying
from srcad.inspection.guessing.evidence import Evidence, Reader

Call = tuple[tuple[Any, ...], dict[str, Any]]

_USUAL_LENGTH = 3
_LONGEST = 64
_DEEPEST = 6
# Beside an array, these are more often numbers than arrays.
_NUMBER_NAME = re.compile(
    r"(d?t|dx|h|k|lr|tol|eps(ilon)?|alpha|beta|gamma|lam(bda_?)?|mu|nu|omega|sigma|tau|rho"
    r"|(\w+_)?(rate|scale|decay|temperature|damping|stiffness|penalty|reg|noise|step))\d?"
)
_VECTOR_NAME = re.compile(r"b\w?|\w*(bias|gain|offset|intercept)\w*")


def guesses(
    function: Any, given: tuple[Any, ...] = (), takes_array: bool = False
) -> Iterator[Call]:
    """Calls of a function or derivative that begin with the `given` arguments."""
    parameters = _parameters(function)[len(given) :]
    hints = _hints(underlying(function))
    evidence = {p.name: Evidence(p.name, annotation=hints.get(p.name)) for p in parameters}
    reader, inner, operators = Reader(), function, []
    while isinstance(inner, Derivative | functools.partial):
        operators.append(getattr(inner, "operator", ""))
        inner = inner.function if isinstance(inner, Derivative) else inner.func
    reader.call(inner if inspect.ismethod(inner) else underlying(inner), [], evidence)
    if evidence and (takes_array or {"jacobian", "hessian", "hvp"}.intersection(operators)):
        next(iter(evidence.values())).suggest(1)
    for position, found in enumerate(evidence.values()):
        if {position, found.name}.intersection(getattr(function, "wrt", ())):
            found.is_integer, found.is_flag, found.example = False, False, None
    vectors = (e.count for e in reader.unpacked if e.count and _is_numeric(e))
    lengths = [*reader.lengths, *vectors]
    first = _Maker(lengths, {}, operators.count("vmap"))
    for axes in itertools.chain([{}], _variations(first.options)):
        maker = _Maker(lengths, axes, first.mapped) if axes else first
        args, kwargs = list(given), {}
        for each in parameters:
            is_set = each.default is not each.empty
            value = each.default if is_set else maker.argument(evidence[each.name])
            if each.kind is each.KEYWORD_ONLY:
                kwargs[each.name] = value
            else:
                args.append(value)
        for _ in range(operators.count("hvp")):
            args.insert(1, maker.argument(next(iter(evidence.values()), Evidence())))
        yield tuple(args), kwargs


def _parameters(function: Any) -> list[inspect.Parameter]:
    while isinstance(function, Derivative):
        function = function.function
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    if isinstance(function, np.ufunc):
        declared = declared[: function.nin]
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return named or [inspect.Parameter("x", inspect.Parameter.POSITIONAL_ONLY)]


def _hints(owner: Any) -> dict[str, Any]:
    # An annotation may name what is imported only for a type checker.
    with contextlib.suppress(Exception):
        return typing.get_type_hints(owner)
    return {}


def _variations(options: dict[Evidence, list[int]]) -> Iterator[dict[Evidence, int]]:
    """Other numbers of axes: for all the arrays, then for one value, then for two."""
    for wanted in (2, 1, 0):
        arrays = {e: wanted for e, axes in options.items() if wanted in axes[1:] and axes[0]}
        every = {e: wanted for e, axes in options.items() if wanted in axes[1:]}
        yield from filter(None, [arrays] if arrays == every else [arrays, every])
    changes = [
        (evidence, axes[rank])
        for rank in (1, 2)
        for evidence, axes in options.items()
        if rank < len(axes)
    ]
    for count in (1, 2):
        chosen = map(dict, itertools.combinations(changes, count))
        yield from (each for each in chosen if len(each) == count)


class _Maker:
    """`axes` overrules the first choice for some values. `options` gathers all the choices."""

    def __init__(self, lengths: list[int], axes: dict[Evidence, int], mapped: int) -> None:
        self.length = min(next(iter(lengths), _USUAL_LENGTH), _LONGEST**2)
        self.axes, self.mapped = axes, mapped
        self.options: dict[Evidence, list[int]] = {}

    def argument(self, evidence: Evidence) -> Any:
        value = self.value(evidence, evidence.annotation, 0)
        is_numeric = isinstance(value, float | np.ndarray)
        return np.array([value] * self.length) if self.mapped and is_numeric else value

    def value(self, evidence: Evidence, annotation: Any, depth: int) -> Any:
        cls, inner = _class_of(annotation)
        if cls in (float, int, bool, complex, str):
            return evidence.example or {float: 1.0, int: _USUAL_LENGTH, complex: 1j}.get(
                cls, cls(1)
            )
        if cls is None and evidence.example is not None:
            return evidence.example
        if depth > _DEEPEST or cls is np.ndarray or (cls is None and _is_numeric(evidence)):
            return self.numeric(evidence, cls is np.ndarray, "int" in str(inner))

        def part(evidence: Evidence, annotation: Any = None) -> Any:
            return self.value(evidence, annotation, depth + 1)

        if cls is not None and (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")):
            return self.record(cls, evidence, part)
        if evidence.attributes:
            made = {name: part(each) for name, each in evidence.attributes.items()}
            return structures.instance_of(cls or SimpleNamespace, made)
        if cls is dict or any(type(key) is str for key in evidence.keys):
            return {key: part(each, (*inner, None, None)[1]) for key, each in evidence.keys.items()}
        if cls is tuple and inner and ... not in inner:
            return tuple(part(evidence.at(k), each) for k, each in enumerate(inner))
        if not evidence.keys:
            return (cls or list)(part(evidence.each(), *inner[:1]) for _ in range(2))
        count = _count_of(evidence)
        items = [evidence.keys.get(k) or evidence.keys.get(k - count) for k in range(count)]
        return (cls or tuple)(part(each or evidence.each(), *inner[:1]) for each in items)

    def record(self, cls: Any, evidence: Evidence, part: Any) -> Any:
        hints = _hints(cls)
        is_tuple = issubclass(cls, tuple)
        names = cls._fields if is_tuple else [each.name for each in dataclasses.fields(cls)]
        fields = {}
        for position, name in enumerate(names):
            found = evidence.attributes.get(name) or evidence.keys.get(position) or Evidence(name)
            fields[name] = part(evidence.attributes.setdefault(name, found), hints.get(name))
        if is_tuple:
            return tuple.__new__(cls, fields.values())
        return structures.instance_of(cls, fields)

    def numeric(self, evidence: Evidence, is_array: bool, is_integer: bool) -> Any:
        options = self.options.setdefault(evidence, _axes_of(evidence, is_array))
        axes = self.axes.get(evidence, options[0])
        is_integer = is_integer or evidence.is_integer
        if not axes:
            return True if evidence.is_flag else _USUAL_LENGTH if is_integer else 1.0
        rows = evidence.count or max(self.length, _count_of(evidence))
        shape = (rows, *[min(self.length, _LONGEST)] * (axes - 1))
        return np.zeros(shape, int) if is_integer else np.ones(shape)


def _class_of(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The class that an annotation asks for, if values of it can be made, and its arguments."""
    annotation = getattr(annotation, "__value__", annotation)
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    origin = typing.get_origin(getattr(origin, "__value__", None)) or origin
    if origin in (typing.Union, UnionType):
        return _class_of(inner[0])
    if not isinstance(origin, type) or origin in (Any, object):
        return None, ()
    is_known = origin in (float, int, bool, complex, str, list, tuple, dict, np.ndarray)
    is_record = structures.is_ordinary(origin) or hasattr(origin, "_fields")
    is_made = is_known or (is_record and not inspect.isabstract(origin))
    return (origin, inner) if is_made else (None, ())


def _parts(evidence: Evidence) -> list[Evidence]:
    return [*evidence.keys.values(), *filter(None, [evidence.item])]


def _is_numeric(evidence: Evidence, depth: int = 0) -> bool:
    """Whether a number or an array can serve, as opposed to a structure of them."""
    if evidence.attributes or any(type(key) is str for key in evidence.keys):
        return False
    if evidence.is_array or depth > _DEEPEST:
        return True
    parts = _parts(evidence)
    if any(part.example is not None or not _is_numeric(part, depth + 1) for part in parts):
        return False
    axes = {_axes_of(part, False, depth + 1)[0] for part in evidence.keys.values()}
    is_unpacked = evidence.item is not None and evidence.item.count is not None
    return axes <= {0} and not (is_unpacked and any(map(_is_large, _parts(evidence.each()))))


def _is_large(evidence: Evidence) -> bool:
    return evidence.is_array


def _axes_of(evidence: Evidence, is_array: bool, depth: int = 0) -> list[int]:
    """The numbers of axes that it may have, the likeliest first."""
    parts = _parts(evidence) if depth <= _DEEPEST else []
    inner = max((_axes_of(part, False, depth + 1)[0] + 1 for part in parts), default=0)
    least = max(evidence.least, int(is_array or bool(parts)))
    if not least and (evidence.is_number or evidence.is_flag):
        return [0]
    likely = evidence.likely
    if evidence.is_integer:
        likely = int(evidence.is_many_indices)
    elif not evidence.is_array and _NUMBER_NAME.fullmatch(evidence.name):
        likely = 0
    elif _VECTOR_NAME.fullmatch(evidence.name):
        likely = min(likely, 1)
    elif evidence.name[:1].isupper() and (likely or least):
        likely = max(likely, 2)
    first = max(least, likely, inner)
    others = (axes for axes in (first + 1, first - 1, first + 2, first - 2) if axes >= least)
    return [first, *itertools.islice(others, 2)]


def _count_of(evidence: Evidence) -> int:
    positions = [max(key + 1, -key) for key in evidence.keys if type(key) is int]
    return evidence.count or min(max(positions, default=0), _LONGEST)


def described(value: Any) -> str:
    """The kind of an example, as `float64[:, :]` or `{"w": float64[:]}`."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {described(each)}' for key, each in value.items())}}}"
    if type(value) is list:
        return f"[{', '.join(map(described, value[:1]))}{', ...' * (len(value) > 1)}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(described, value))})"
    if structures.is_ordinary(type(value)):
        fields = (f"{name}={described(each)}" for name, each in structures.stored(value).items())
        return f"{type(value).__name__}({', '.join(fields)})"
    if value is None or isinstance(value, bool | str):
        return repr(value)
    return str(getattr(value, "__name__", type(value).__name__))
