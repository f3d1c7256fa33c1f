"""Arithmetic and reductions of tables, on their arrays and with pandas' rules for labels and NaN.

Each definition takes the sweep and the method's own arguments. It returns the result's numbers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from srcad.tape.libraries import Unsupported, carrying, words
from srcad.tape.libraries.pandas_values import FRAMES, WAY_OUT, values_of
from srcad.tape.libraries.tables import as_array
from srcad.tape.values.buffers import Array

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_DOWN = (0, "index", "rows")


def _aligned(sweep: Sweep, a: Any, b: Any, axis: Any, level: Any) -> tuple[Any, Any]:
    """Two frames on the union of their labels. A Series meets a DataFrame along `axis`."""
    if a.ndim < b.ndim:
        return _aligned(sweep, b, a, axis, level)[::-1]
    axis = None if a.ndim == b.ndim else int(axis not in _DOWN)
    pairs = zip(a.axes if axis is None else [a.axes[axis]], b.axes, strict=True)
    if all(left is right or left.equals(right) for left, right in pairs):
        return a, b
    return sweep.call(a.align, b, join="outer", axis=axis, level=level)  # type: ignore[no-any-return]


def arrays(sweep: Sweep, operands: Any, axis: Any = 1, level: Any = None) -> list[Any]:
    """The operands of an entrywise operation, as numbers and arrays that broadcast."""
    operands = list(operands)
    frames = [k for k, each in enumerate(operands) if type(each) in FRAMES]
    for k in frames[1:] * (len(frames) - 1):  # twice for three, so that all get the whole union
        pair = _aligned(sweep, operands[frames[0]], operands[k], axis, level)
        operands[frames[0]], operands[k] = pair
    is_down = axis in _DOWN and any(operands[k].ndim == 2 for k in frames)
    found = []
    for each in operands:
        if not np.isscalar(each):
            each = values_of(sweep, each) if type(each) in FRAMES else as_array(sweep, each)
            each = each[:, None] if is_down and each.ndim == 1 else each
        found.append(each)
    return found


def entrywise(function: Any, sweep: Sweep, *operands: Any) -> Any:
    return _on_numbers(sweep, function, *arrays(sweep, operands))


def _on_numbers(sweep: Sweep, function: Any, *operands: Any) -> Any:
    """`function(*operands)`. An entry that is missing is a constant to every order."""
    if len(sweep.sweeps) == 1 or not (missing := np.isnan(function(*operands))).any():
        return sweep.call(function, *operands)
    # The stand-ins differ, so that they are at no kink.
    known = [sweep.call(np.where, missing, 0.5 / k, each) for k, each in enumerate(operands, 1)]
    found = sweep.call(function, *known)
    return sweep.call(np.where, missing, np.nan, found)


def on_one_index(sweep: Sweep, function: Any, a: Any, b: Any) -> Any:
    """The commonest arithmetic, which pandas need not repeat; None for any other.

    That is of Series on one index, with numbers or arrays of their length, in double precision.
    """
    series = [each for each in (a, b) if type(each) is pd.Series]
    operands = [values_of(sweep, each) if type(each) is pd.Series else each for each in (a, b)]
    if not series:
        return None
    first, last = series[0], series[-1]
    for each in operands:
        if type(each) is np.ndarray:
            if each.dtype not in (np.float64, np.int64) or each.shape != first.shape:
                return None
        elif type(each) not in (float, int, np.float64):
            return None
    for each in series:
        if (
            each.attrs
            or not each.flags.allows_duplicate_labels
            or not isinstance(each.name, str | None)
        ):
            return None
    if first is not last and not (
        first.index.is_(last.index) and first.index.names == last.index.names
    ):
        return None
    with np.errstate(all="ignore"):
        values = _on_numbers(sweep, function, *operands)
    name = first.name if first.name == last.name else None
    return pd.Series(values, first.index, name=name, copy=False)


def _arithmetic(
    function: Any,
    reflected: bool,
    sweep: Sweep,
    frame: Any,
    other: Any,
    *,
    axis: Any = 1,
    level: Any = None,
    fill_value: Any = None,
) -> Any:
    a, b = arrays(sweep, (frame, other), axis, level)
    if fill_value is not None:
        one = np.isnan(a) != np.isnan(b)
        a, b = (sweep.call(np.where, one & np.isnan(x), fill_value, x) for x in (a, b))
    return _on_numbers(sweep, function, *((b, a) if reflected else (a, b)))


def _clip(sweep: Sweep, frame: Any, lower: Any = None, upper: Any = None, axis: Any = 1) -> Any:
    """A bound that is NaN is no bound."""
    values = values_of(sweep, frame)
    for bound, limit, none in ((lower, np.maximum, -np.inf), (upper, np.minimum, np.inf)):
        if bound is not None:
            bound = arrays(sweep, (frame, bound), axis)[1]
            values = sweep.call(limit, values, sweep.call(np.where, np.isnan(bound), none, bound))
    return values


def _dot(sweep: Sweep, left: Any, right: Any) -> Any:
    if type(left) in FRAMES and type(right) in FRAMES and not left.axes[-1].equals(right.index):
        right = sweep.call(right.reindex, index=left.axes[-1])
    return sweep.call(np.matmul, as_array(sweep, left), as_array(sweep, right))


def _diff(sweep: Sweep, frame: Any, periods: int = 1, axis: Any = 0) -> Any:
    return entrywise(operator.sub, sweep, frame, sweep.call(frame.shift, periods, axis=axis))


def _pct_change(sweep: Sweep, frame: Any, periods: int = 1, fill_method: None = None) -> Any:
    return sweep.call(
        np.subtract, entrywise(operator.truediv, sweep, frame, sweep.call(frame.shift, periods)), 1
    )


# The reductions of an array in which only the entries that are `kept` count. They are followed.


def _sum(values: Array, kept: Any, axis: Any, min_count: int = 0) -> Any:
    if kept is None:
        return np.sum(values, axis)
    total = np.sum(np.where(kept, values, 0), axis)
    return np.where(np.sum(kept, axis) < min_count, np.nan, total) if min_count else total


def _count(values: Array, kept: Any, axis: Any) -> Any:
    """In floats that make the result no wider."""
    count = np.sum(np.ones(values.shape, bool) if kept is None else kept, axis)
    return np.asarray(count, np.result_type(values.real, 1.0))


def _mean(values: Array, kept: Any, axis: Any) -> Any:
    if kept is None:
        return np.mean(values, axis)
    return _ratio(_sum(values, kept, axis), _count(values, kept, axis))


def _var(values: Array, kept: Any, axis: Any, ddof: int = 1) -> Any:
    mean, freedom = _mean(values, kept, axis), _count(values, kept, axis) - ddof
    deviations = values - (mean if axis is None else np.expand_dims(mean, axis))
    deviations = deviations if kept is None else np.where(kept, deviations, 0)
    return _ratio(np.sum(deviations**2, axis), freedom)


def _std(values: Array, kept: Any, axis: Any, ddof: int = 1) -> Any:
    return _root(_var(values, kept, axis, ddof))


def _sem(values: Array, kept: Any, axis: Any, ddof: int = 1) -> Any:
    return _root(_ratio(_var(values, kept, axis, ddof), _count(values, kept, axis)))


def _ratio(total: Any, count: Any) -> Any:
    """A constant NaN where there are too few entries."""
    return np.where(count > 0, total / np.where(count > 0, count, 1), np.nan)


def _root(variance: Any) -> Any:
    """As for a norm, the slope at 0 is 0."""
    is_positive = variance > 0
    return np.where(is_positive, np.sqrt(np.where(is_positive, variance, 1)), 0 * variance)


def _skipping(reduce: Any, neutral: float, values: Array, kept: Any, axis: Any) -> Any:
    return reduce(values if kept is None else np.where(kept, values, neutral), axis)


def _extreme(reduce: Any, neutral: float, values: Array, kept: Any, axis: Any) -> Any:
    found = _skipping(reduce, neutral, values, kept, axis)
    return found if kept is None else np.where(np.any(kept, axis), found, np.nan)


def _scan(scan: Any, neutral: float, values: Array, kept: Any, axis: Any) -> Any:
    found = _skipping(scan, neutral, values, kept, axis)
    return found if kept is None else np.where(kept, found, np.nan)


def _median(values: Array, kept: Any, axis: Any) -> Any:
    return np.median(values, axis) if kept is None else np.nanmedian(values, axis)


_REDUCTIONS: dict[str, Any] = {
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": _std,
    "sem": _sem,
    "median": _median,
    "prod": functools.partial(_skipping, np.prod, 1),
    "product": functools.partial(_skipping, np.prod, 1),
    "max": functools.partial(_extreme, np.max, -np.inf),
    "min": functools.partial(_extreme, np.min, np.inf),
    "cumsum": functools.partial(_scan, np.cumsum, 0),
    "cumprod": functools.partial(_scan, np.cumprod, 1),
    "cummax": functools.partial(_scan, np.maximum.accumulate, -np.inf),
    "cummin": functools.partial(_scan, np.minimum.accumulate, np.inf),
}


def _numeric(sweep: Sweep, frame: Any, numeric_only: bool) -> Array:
    if numeric_only and frame.ndim == 2:
        frame = sweep.call(frame.select_dtypes, ["number", "bool"])
    return values_of(sweep, frame)


def _reduce(
    name: str,
    sweep: Sweep,
    frame: Any,
    axis: Any = 0,
    skipna: bool = True,
    *,
    numeric_only: bool = False,
    dtype: None = None,
    out: None = None,
    **options: Any,
) -> Any:
    if out is not None:
        raise Unsupported("its rule does not take `out`", WAY_OUT)
    values = _numeric(sweep, frame, numeric_only)
    kept = values == values
    if axis is not None or name.startswith("cum"):
        axis = int(axis is not None and axis not in _DOWN)
    if kept.all():
        if name in ("sum", "mean") and not options:
            return sweep.call(getattr(np, name), values, axis)
        return sweep.call(_REDUCTIONS[name], values, None, axis, **options)
    found = sweep.call(_REDUCTIONS[name], values, kept, axis, **options)
    if skipna:
        return found
    is_whole = np.logical_and.accumulate(kept, axis) if name.startswith("cum") else kept.all(axis)
    return sweep.call(np.where, is_whole, found, np.nan)


def _quantile(
    sweep: Sweep,
    frame: Any,
    q: Any = 0.5,
    *,
    axis: Any = 0,
    numeric_only: bool = False,
    interpolation: str = "linear",
) -> Any:
    values = _numeric(sweep, frame, numeric_only)
    quantile = np.nanquantile if np.isnan(values).any() else np.quantile
    return sweep.call(quantile, values, q, int(axis not in _DOWN), method=interpolation)


def _moments(x: Array, y: Array, ddof: int | None) -> Any:
    """The covariance of each column of `x` with each of `y`, over the rows where both have a
    number. Without `ddof`, their correlation."""
    in_x, in_y = 1.0 * (x == x), 1.0 * (y == y)
    x = np.where(x == x, x - _mean(x, x == x, 0), 0)
    y = np.where(y == y, y - _mean(y, y == y, 0), 0)
    count, x_sums, y_sums = in_x.T @ in_y, x.T @ in_y, in_x.T @ y
    products = x.T @ y - x_sums * y_sums / count
    if ddof is not None:
        return products / (count - ddof)
    x_squares, y_squares = (x**2).T @ in_y - x_sums**2 / count, in_x.T @ y**2 - y_sums**2 / count
    return products / np.sqrt(x_squares * y_squares)


def _cov(
    sweep: Sweep, frame: Any, other: Any = None, *, ddof: Any = 1, numeric_only: bool = False
) -> Any:
    if frame.ndim == 1:
        x, y = (each[:, None] for each in arrays(sweep, (frame, other)))
    else:
        x = y = _numeric(sweep, frame, numeric_only)
    return sweep.call(_moments, x, y, ddof)


def _corr(sweep: Sweep, frame: Any, *other: Any, method: str = "pearson", **options: Any) -> Any:
    if method != "pearson" or len(other) != 2 - frame.ndim:
        raise Unsupported("only Pearson's correlation has a rule", WAY_OUT)
    return _cov(sweep, frame, *other, ddof=None, **options)


_OPERATORS = {
    **{name: getattr(operator, name) for name in words("add sub mul truediv floordiv mod pow")},
    **{"subtract": operator.sub, "multiply": operator.mul},
    **dict.fromkeys(("div", "divide"), operator.truediv),
}

# By the name of the method.
DEFINITIONS: dict[str, Callable[..., Any]] = {
    **{
        spelling.format(name): functools.partial(_arithmetic, function, "r" in spelling)
        for name, function in _OPERATORS.items()
        for spelling in ("{}", "r{}", "__{}__", "__r{}__")
    },
    **{name: functools.partial(_reduce, name) for name in _REDUCTIONS},
    **dict.fromkeys(("abs", "__abs__"), functools.partial(entrywise, np.abs)),
    **dict.fromkeys(("dot", "__matmul__"), _dot),
    "__rmatmul__": lambda sweep, frame, other: _dot(sweep, other, frame),
    "__neg__": functools.partial(entrywise, operator.neg),
    "__pos__": functools.partial(entrywise, operator.pos),
    "clip": _clip,
    "diff": _diff,
    "pct_change": _pct_change,
    "quantile": _quantile,
    "cov": _cov,
    "corr": _corr,
}


def by_groups(
    sweep: Sweep, name: str, values: Array, codes: Array, count: int, ddof: int = 1
) -> Any:
    """A reduction of each of `count` groups. Entries with the code `count` belong to none."""
    codes = np.where(values == values, codes, count)
    sizes = np.bincount(codes, minlength=count + 1)

    def sums(terms: Array) -> Array:
        return carrying.summed_at(sweep, terms, codes, count + 1)

    if name in ("max", "min"):
        extremes = np.full(count + 1, np.nan)
        (np.fmax if name == "max" else np.fmin).at(extremes, codes, values)
        return by_groups(
            sweep, "mean", values, np.where(values == extremes[codes], codes, count), count
        )
    found = sums(values)
    if name != "sum":
        found = sweep.call(_ratio, found, sizes)
    if name in ("var", "std"):
        deviations = sweep.call(np.subtract, values, sweep.item(found, codes))
        squares = sums(sweep.call(np.power, sweep.call(np.where, codes < count, deviations, 0), 2))
        found = sweep.call(_ratio, squares, sizes - ddof)
    return sweep.call(_root, found[:count]) if name == "std" else found[:count]


def by_windows(sweep: Sweep, name: str, values: Array, window: Any, ddof: int = 1) -> Any:
    """A reduction of each window of `rolling(n)`."""
    length = window.window
    if not isinstance(length, int | np.integer) or window.closed or window.on or window.step:
        raise Unsupported("only windows of a fixed number of rows have a rule", WAY_OUT)
    after = (length - 1) // 2 if window.center else 0
    padding = np.full(length - 1 - after, np.nan), values, np.full(after, np.nan)
    padded = sweep.call(np.concatenate, padding)
    rows = sweep.item(padded, np.add.outer(np.arange(len(values)), np.arange(length)))
    kept = rows == rows
    found = sweep.call(_REDUCTIONS[name], rows, kept, 1, *[ddof][: name in ("var", "std")])
    least = length if window.min_periods is None else window.min_periods
    return sweep.call(np.where, kept.sum(1) >= least, found, np.nan)


GROUPS = (pd.api.typing.SeriesGroupBy, pd.api.typing.DataFrameGroupBy)
WINDOWS = (pd.api.typing.Rolling,)
