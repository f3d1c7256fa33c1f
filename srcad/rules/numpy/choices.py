"""Elementwise choices between values. What is not chosen contributes exactly 0."""

from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.declare import composite, elementwise, explicit
from srcad.rules.entry import Complex
from srcad.rules.higher_order import at_tie, kinked


def _share(wins: Any, ties: Any, out: Any) -> Any:
    half = np.float32(0.5) if np.result_type(out) == np.float32 else 0.5
    return wins + half * ties


@elementwise(np.maximum, total=True, discards=True)
def maximum(out: Any, x: Any, y: Any) -> Any:
    return _share(x > y, x == y, out), _share(y > x, x == y, out)


@elementwise(np.minimum, total=True, discards=True)
def minimum(out: Any, x: Any, y: Any) -> Any:
    return _share(x < y, x == y, out), _share(y < x, x == y, out)


@elementwise(np.fmin, total=True, discards=True)
@elementwise(np.fmax, total=True, discards=True)
def ignoring_nan(out: Any, x: Any, y: Any) -> Any:
    return (
        _share((x == out) & (x != y), x == y, out),
        _share((y == out) & (x != y), x == y, out),
    )


kinked(np.maximum, np.minimum, np.fmax, np.fmin, at=at_tie)


@elementwise(np.heaviside, total=True, discards=True)
def heaviside(out: Any, x: Any, at_zero: Any) -> Any:
    return None, x == 0


def where_tangent(tangents: Any, out: Any, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return None
    return np.where(
        condition,
        np.zeros(np.shape(x), out.dtype) if tangents[1] is None else tangents[1],
        np.zeros(np.shape(y), out.dtype) if tangents[2] is None else tangents[2],
    )


def _where_shape(condition: Any, *choices: Any) -> Any:
    return shapes.broadcast(condition, *choices) if choices else None


@explicit(
    np.where,
    jvp=where_tangent,
    operands=3,
    complex=Complex.HANDLED,
    shape=_where_shape,
    total=True,
    discards=True,
)
def where(g: Any, out: Any, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None:
        return None
    return None, np.where(condition, g, 0), np.where(condition, 0, g)


@composite(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lower = min if a_min is None else a_min
    upper = max if a_max is None else a_max
    if lower is None:
        return np.positive(a) if upper is None else np.minimum(a, upper)
    raised = np.maximum(a, lower)
    return raised if upper is None else np.minimum(raised, upper)


@composite(np.ndarray.clip)
def clip_method(a: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(a, min, max)


def _finite(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    limits = np.finfo(x.dtype)
    found = np.where(np.isnan(x), nan, x)
    found = np.where(x == np.inf, limits.max if posinf is None else posinf, found)
    return np.where(x == -np.inf, limits.min if neginf is None else neginf, found)


@composite(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.array(x) if copy else np.asarray(x)
    if np.iscomplexobj(x):
        x[...] = _finite(x.real, nan, posinf, neginf) + 1j * _finite(x.imag, nan, posinf, neginf)
    elif x.dtype.kind == "f":
        x[...] = _finite(x, nan, posinf, neginf)
    return x[()] if x.ndim == 0 else x
