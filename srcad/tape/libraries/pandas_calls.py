"""The adapter for pandas: which calls have a derivative, and of what kind each is."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from srcad.rules.numpy.writers import FlatEntries
from srcad.tape.libraries import Unsupported, carrying, pandas_moves, pandas_values, tables, words
from srcad.tape.libraries import pandas_algebra as algebra
from srcad.tape.libraries.pandas_algebra import DEFINITIONS, GROUPS, WINDOWS
from srcad.tape.libraries.pandas_functions import WITH_FUNCTIONS
from srcad.tape.libraries.pandas_moves import INDEXERS
from srcad.tape.libraries.pandas_values import FRAMES, WAY_OUT, values_of, with_derivative
from srcad.tape.operations.operands import Args, Kwargs
from srcad.tape.values.reach import LEAVES

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_NO_RULE = "it is not among the operations of pandas that have a rule"

# Their results hold no derivative, or refer to the table without reading it.
_CONSTANT = words(
    "shape ndim size dtype dtypes name empty axes keys attrs flags hasnans info loc iloc at "
    "iat __len__ __contains__ __repr__ __str__ to_string isna isnull notna notnull count "
    "nunique any all __eq__ __ne__ __lt__ __le__ __gt__ __ge__ eq ne lt le gt ge between "
    "equals idxmax idxmin argmax argmin argsort first_valid_index last_valid_index "
    "is_monotonic_increasing round __round__ rank is_monotonic_decreasing rolling ngroup "
    "ngroups cumcount"
)
_MOVING = words(
    "Series DataFrame concat merge __getitem__ __getattr__ get xs take head tail filter drop "
    "dropna select_dtypes copy __copy__ __deepcopy__ T transpose squeeze to_frame rename "
    "rename_axis set_axis add_prefix add_suffix reindex reindex_like align reset_index "
    "set_index sort_index shift join where mask fillna ffill bfill combine_first stack "
    "unstack pivot melt repeat droplevel swaplevel from_dict from_records astype "
    "infer_objects values to_numpy __array__ tolist to_list to_dict item __iter__ items "
    "itertuples iterrows sort_values nlargest nsmallest map"
)
_SORTING = frozenset({"sort_values", "nlargest", "nsmallest"})
_ASSIGNING = frozenset({"__setitem__", "__setattr__", "__delitem__", "insert", "pop", "update"})
_IN_PLACE = {f"__i{name}__": getattr(operator, name) for name in words("add sub mul truediv pow")}
_OPERATORS = frozenset(_IN_PLACE.values())
_BY_PARTS = frozenset({"sum", "mean", "var", "std", "max", "min"})
# NumPy hands these to the method of the same name, with its own defaults.
_BY_NUMPY: dict[Any, tuple[str, Kwargs]] = {
    **{
        getattr(np, name): (name.removeprefix("a"), {"axis": None})
        for name in words("sum mean prod max min amax amin cumsum cumprod")
    },
    **{getattr(np, name): (name, {"axis": None, "ddof": 0}) for name in ("var", "std")},
    np.clip: ("clip", {}),
    np.matmul: ("dot", {}),
    abs: ("abs", {}),
}
_TO_ARRAYS = (np.asarray, np.array, np.asanyarray, np.transpose, np.squeeze)


def _varies(sweep: Sweep, value: Any) -> bool:
    """Raises `Unsupported` for what could run the user's code, or hide a derivative."""
    kind = type(value)
    if kind in FRAMES:
        return pandas_values.varies(sweep, value)
    if kind is str and carrying.is_tainted(sweep, value):
        raise Unsupported("text cannot hold a derivative", WAY_OUT)
    if kind in LEAVES or (kind is np.ndarray and value.dtype != object):
        return carrying.is_active(sweep, value)
    if kind in (list, tuple, dict, np.ndarray):
        items = value.values() if kind is dict else value.ravel() if kind is np.ndarray else value
        if kind is dict and carrying.any_active(sweep, value):
            raise Unsupported("a label cannot hold a derivative", WAY_OUT)
        if LEAVES.issuperset(map(type, items)) and not any(each.tainted for each in sweep.sweeps):
            return carrying.any_active(sweep, items)
        return any([_varies(sweep, item) for item in items])
    if kind in INDEXERS or kind in GROUPS or kind in WINDOWS:
        if carrying.is_tainted(sweep, value):
            raise Unsupported("", WAY_OUT)
        return _varies(sweep, value.obj)
    if (callable(value) and not isinstance(value, type)) or isinstance(
        value, Iterator | FlatEntries
    ):
        raise Unsupported(_NO_RULE, WAY_OUT)
    return pandas_values.varies(sweep, value)


def call(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> Any:
    name = getattr(function, "__name__", "")
    is_own = isinstance(function, FunctionType | type) and function.__module__.startswith("pandas")
    if is_own and name == "__array_ufunc__" and args[2] == "__call__":
        return call(sweep, args[1], args[3:], kwargs)
    if (
        is_own
        and name in WITH_FUNCTIONS
        and (found := WITH_FUNCTIONS[name](sweep, *args, **kwargs))
    ):
        return found[0]
    is_numpy = (
        type(function) is np.ufunc
        or function in _OPERATORS
        or function in _BY_NUMPY
        or function in _TO_ARRAYS
    )
    if not any([_varies(sweep, value) for value in (*args, *kwargs.values())]):
        if not (is_own or is_numpy):
            raise Unsupported
        is_known = is_numpy or name in _CONSTANT or name in _MOVING or name in DEFINITIONS
        if not is_known or "inplace" in kwargs or "out" in kwargs or len(args) > 2:
            carrying.protect_saved(sweep)
        return function(*args, **kwargs)
    try:
        if is_own:
            return _own(sweep, function, name, args, kwargs)
        return _by_numpy(sweep, function, args, kwargs)
    except Unsupported as error:
        raise Unsupported(error.cause or _NO_RULE, WAY_OUT) from None


def _own(sweep: Sweep, function: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    if name in _CONSTANT or (name == "astype" and _is_whole(*args[1:], **kwargs)):
        return function(*args, **kwargs)
    if args and type(args[0]) in GROUPS + WINDOWS:
        return _by_parts(sweep, function, name, args, kwargs)
    if name == "groupby":
        return _grouped(sweep, function, *args, **kwargs)
    if name in _ASSIGNING or (name in _MOVING and kwargs.get("inplace")):
        return pandas_moves.assigned(sweep, function, args, kwargs, name in _SORTING)
    if name in _MOVING:
        return pandas_moves.moved(sweep, function, args, kwargs, name in _SORTING)
    if name == "query" and len(args) == 2 and not kwargs and "@" not in args[1]:
        return sweep.item(sweep.attr(args[0], "loc"), args[0].eval(args[1]))
    if name in _IN_PLACE:
        return _updated(sweep, function, _IN_PLACE[name], *args)
    if name not in DEFINITIONS or not args or type(args[0]) not in FRAMES:
        raise Unsupported
    with carrying.computing_again():
        again = DEFINITIONS[name](sweep, *args, **kwargs)
    return with_derivative(sweep, function(*args, **kwargs), again)


def _is_whole(dtype: Any = None, **options: Any) -> bool:
    return (
        isinstance(dtype, type | np.dtype | str) and pd.api.types.pandas_dtype(dtype).kind in "biu"
    )


def _by_numpy(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if function in _TO_ARRAYS:
        return pandas_moves.moved(sweep, function, args, kwargs)
    if function in _BY_NUMPY and (type(args[0]) in FRAMES or function is np.matmul):
        name, defaults = _BY_NUMPY[function]
        named = {key: value for key, value in defaults.items() if key != "axis" or len(args) == 1}
        with carrying.computing_again():
            again = DEFINITIONS[name](sweep, *args, **named | kwargs)
    elif (
        type(function) is np.ufunc
        and not kwargs
        and (len(args), 1) == (function.nin, function.nout)
    ):
        with carrying.computing_again():
            again = algebra.entrywise(function, sweep, *args)
    elif function in _OPERATORS:
        if (series := algebra.on_one_index(sweep, function, *args)) is not None:
            return series
        with carrying.computing_again():
            again = algebra.entrywise(function, sweep, *args)
    elif function in _IN_PLACE_ON_ARRAYS and type(args[0]) is np.ndarray:
        return _updated_array(sweep, function, *args)
    else:
        return tables.read_as_arrays(sweep, function, args, kwargs)
    return with_derivative(sweep, function(*args, **kwargs), again)


_IN_PLACE_ON_ARRAYS = {getattr(operator, name): pure for name, pure in _IN_PLACE.items()}


def _updated_array(sweep: Sweep, function: Any, array: Any, frame: Any) -> Any:
    """`array += series` writes to the array, and gives a Series."""
    with carrying.computing_again():
        again = algebra.entrywise(_IN_PLACE_ON_ARRAYS[function], sweep, array, frame)
    carrying.protect_saved(sweep, (array,))
    result = function(array, frame)
    carrying.carry(sweep, array, again)
    return with_derivative(sweep, result, again)


def _updated(sweep: Sweep, function: Any, pure: Any, frame: Any, other: Any) -> Any:
    """`frame += other`, which keeps the labels of `frame`."""
    with carrying.computing_again():
        again = sweep.call(pure, frame, other)
        if not all(map(pd.Index.equals, again.axes, frame.axes)):
            again = sweep.call(again.reindex_like, frame)
        again = values_of(sweep, again)
    old = [values for values, _ in pandas_values.blocks(frame) if pandas_values.is_floats(values)]
    carrying.protect_saved(sweep, old)
    result = function(frame, other)
    if not pandas_values.attach(sweep, frame, again, overwrites=True):
        carrying.refuse(sweep, again, "this change to a table", _NO_RULE, WAY_OUT)
    return result


def _grouped(
    sweep: Sweep, function: Any, frame: Any, by: Any = None, *rest: Any, **more: Any
) -> Any:
    for key in by if type(by) is list else [by]:
        is_column = frame.ndim == 2 and pd.api.types.is_hashable(key) and key in frame
        if _varies(sweep, frame[key] if is_column else key):
            raise Unsupported("the keys of its groups cannot hold a derivative")
    return function(frame, by, *rest, **more)


def _by_parts(sweep: Sweep, function: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    """A call on groups or on windows."""
    parts = args[0]
    if name == "__iter__" and type(parts) in GROUPS:
        return _each_group(sweep, parts)
    if name in ("__getitem__", "__getattr__"):
        result = function(*args, **kwargs)
        return _selected(sweep, parts, result)
    spreads = name == "transform"
    if name in ("transform", "agg", "aggregate") and len(args) == 2:
        name = args[1]
    elif len(args) > 1:
        raise Unsupported
    if type(name) is not str or name not in _BY_PARTS or kwargs.keys() - {"ddof", "numeric_only"}:
        raise Unsupported
    result, frame, ddof = function(*args, **kwargs), parts.obj, kwargs.get("ddof", 1)
    if frame.ndim == 2 and not frame.columns.is_unique:
        raise Unsupported
    codes = None
    if type(parts) in GROUPS:
        codes = parts.ngroup().fillna(parts.ngroups).to_numpy(np.intp)
    for label in [result.name] if result.ndim == 1 else result.columns:
        if frame.ndim == 1 and result.ndim == 2 and label != frame.name:
            continue  # a key
        column = frame if frame.ndim == 1 else frame.get(label)
        if column is None or not pandas_values.varies(sweep, column):
            continue
        with carrying.computing_again():
            values = values_of(sweep, column)
            if codes is None:
                again = algebra.by_windows(sweep, name, values, parts, ddof)
            else:
                again = algebra.by_groups(sweep, name, values, codes, parts.ngroups, ddof)
            if spreads:
                again = sweep.item(sweep.call(np.append, again, np.nan), codes)
        with_derivative(sweep, result if result.ndim == 1 else result[label], again, True)
    return result


def _each_group(sweep: Sweep, groups: Any) -> Any:
    codes, found = groups.ngroup().to_numpy(), list(groups)
    order = np.argsort(codes, kind="stable")  # rows without a group are NaN, and come last
    ends = np.cumsum([len(part) for _, part in found])
    parts = []
    for (key, part), rows in zip(found, np.split(order, ends), strict=False):
        again = sweep.call(groups.obj.take, rows)
        again = sweep.item(again, list(part.columns)) if part.ndim == 2 else again
        if not again.equals(part):
            raise Unsupported
        parts.append((key, again))
    return iter(parts)


def _selected(sweep: Sweep, parts: Any, result: Any) -> Any:
    """`groups[columns]`, which may hold a copy of the columns."""
    if type(result) not in GROUPS + WINDOWS:
        raise Unsupported
    frame = result.obj
    for label in [frame.name] if frame.ndim == 1 else frame.columns:
        column = parts.obj[label]
        if pandas_values.varies(sweep, column):
            again = sweep.call(np.copy, values_of(sweep, column))
            with_derivative(sweep, frame if frame.ndim == 1 else frame[label], again, True)
    return result
