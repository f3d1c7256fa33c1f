"""Subscripts: `x[i]`, `x[i] = v` and `del x[i]`."""

from __future__ import annotations

import collections
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import runtime
from srcad.rules.entry import UnhandledArgument
from srcad.tape.operations.caches import looked_up
from srcad.tape.operations.opaque import call_opaque
from srcad.tape.operations.operands import OTHER_TYPE, as_operand, is_involved, is_table
from srcad.tape.operations.primitives import call_entry
from srcad.tape.steps.basic import Read, Write
from srcad.tape.values import buffers, structures
from srcad.tape.values.buffers import Array, Cell, root_of
from srcad.tape.values.classes import special_method

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_FIXED = frozenset({int, slice, type(None), type(...), np.int64, np.int32, bool})
_LISTS = frozenset({list, tuple, range, collections.deque})


def get_item(sweep: Sweep, container: Any, key: Any) -> Any:
    kind = type(container)
    if kind is np.ndarray:
        if container.dtype.kind in "fc":
            return _read(sweep, container, key)
        if container.dtype.kind in "biuO" or type(key) is str:
            return container[key]
    elif kind in _LISTS:
        return container[key]
    elif kind is dict:
        return looked_up(sweep, container[key], key)
    elif kind in structures.FLOATS:
        is_active = any(id(container) in each.cells for each in sweep.sweeps)
        if not is_active or not isinstance(container, np.generic):
            return container[key]
        return get_item(sweep, sweep.call(np.array, container), key)
    elif kind is np.memmap:
        return (
            get_item(sweep, np.asarray(container), key)
            if is_involved(sweep, (container,))
            else container[key]
        )
    method = special_method(container, "__getitem__")
    if method is None or kind is type:
        return container[key]
    if kind is np.ndarray:
        return call_opaque(sweep, operator.getitem, (container, key), {}, _other(container))
    return sweep.link(method)(key)


def dict_item(sweep: Sweep, mapping: dict[Any, Any], key: Any, /) -> Any:
    """`dict.__getitem__`, which may call a default factory or `__missing__`."""
    if not dict.__contains__(mapping, key) and (missing := special_method(mapping, "__missing__")):
        factory = getattr(mapping, "default_factory", None)
        if getattr(missing, "__qualname__", "") != "defaultdict.__missing__" or factory is None:
            return sweep.call(missing, key)
        return mapping.setdefault(key, sweep.call(factory))
    return looked_up(sweep, dict.__getitem__(mapping, key), key)


def _other(value: Any) -> str:
    name = f"an array of dtype {value.dtype}" if type(value) is np.ndarray else type(value).__name__
    return f"{name} cannot hold a derivative"


def _read(sweep: Sweep, array: Array, key: Any) -> Any:
    if sweep.is_customized() and (entry := sweep.entry_of(operator.getitem)).user:
        return call_entry(sweep, operator.getitem, entry, (array, key), {})
    outer = sweep.outer
    out = get_item(outer, array, key) if outer.sweeps else array[key]  # type: ignore[arg-type]
    is_array = type(out) is np.ndarray
    if is_array and out.base is not None and (out.base is array or root_of(out) is root_of(array)):
        return out
    if is_array and sweep.saved.logger is not None:
        sweep.saved.logger.made(out, operator.getitem, (array, key), {})
    source = sweep.ref(array)
    if source is None or isinstance(source, Cell):
        return out
    if is_array:
        out, result = sweep.adopt(out, source.holder.origins)
    else:
        result = sweep.activate(out, source.holder.origins)
    sweep.tape.append(Read(result, source, (key,) if type(key) is int else _saved_index(key)))
    return out


def _saved_index(key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    for part in parts:
        if type(part) not in _FIXED:
            return tuple(map(_saved_part, parts))
    return parts


def _saved_part(part: Any) -> Any:
    if type(part) in _FIXED or isinstance(part, np.generic):
        return part
    if not isinstance(part, np.ndarray) and hasattr(part, "__index__"):
        return operator.index(part)
    array = np.array(part)
    return array if array.dtype.kind in "biu" else array.astype(np.intp)


def set_item(sweep: Sweep, container: Any, key: Any, value: Any) -> None:
    kind = type(container)
    if kind is np.ndarray or kind is np.memmap:
        write(
            sweep,
            operator.setitem,
            container if kind is np.ndarray else np.asarray(container),
            key,
            value,
        )
    elif kind is dict:
        container[key] = value
    elif kind is list:
        container[key] = sweep.iterate(value) if type(key) is slice else value
    elif method := special_method(container, "__setitem__"):
        sweep.link(method)(key, value)
    else:
        container[key] = value


def delete_item(sweep: Sweep, container: Any, key: Any) -> None:
    if method := special_method(container, "__delitem__"):
        sweep.link(method)(key)
    else:
        del container[key]


def write(sweep: Sweep, operation: Any, array: Array, key: Any, value: Any) -> None:
    """`operation(array, key, value)`: `operator.setitem`, or one that adds or subtracts."""
    if array.dtype.kind not in "fc":
        return _write_other(sweep, operation, array, key, value)
    if not structures.is_plain(value):
        if is_table(value):
            value = sweep.call(np.asarray, value)
        try:
            value = as_operand(sweep, value)
        except UnhandledArgument as error:
            arguments = array, key, value
            call_opaque(sweep, operation, arguments, {}, str(error), "this assignment", OTHER_TYPE)
            return None
    source = sweep.ref(value)
    # The index may itself be overwritten.
    index = _saved_index(key) if source is not None or sweep.touches(array) else None
    sweep.saved.overwrite(operation, array, key, value)
    if index is not None:
        record_write(sweep, operation, array, index, source)
    return None


def record_write(sweep: Sweep, operation: Any, array: Array, index: Any, source: Any) -> None:
    origins = 0 if source is None else source.holder.origins
    targets = sweep.targets(array, origins)
    if array.base is not None and buffers.overlaps_itself(array):
        cause = "entries of the array share memory with each other"
        origins |= sweep.origins_of(array)
        sweep.refuse("this write", cause, origins, "Write to a copy.")
    elif targets and (source is not None or operation is operator.setitem):
        sweep.tape.append(Write(operation, targets, index, source))


def _write_other(sweep: Sweep, operation: Any, array: Array, key: Any, value: Any) -> None:
    if type(key) is str and array.dtype.names:
        return write(sweep, operation, array[key], ..., value)
    stores_object = (
        array.dtype == object
        and operation is operator.setitem
        and not isinstance(value, np.ndarray | list | tuple)
    )
    if array.dtype.kind in "biu" or stores_object:
        sweep.saved.overwrite(operation, array, key, value)
        sweep.targets(array, 0)
    else:
        call_opaque(sweep, operation, (array, key, value), {}, _other(array), "this assignment")
    return None


WRITERS = (runtime.add_to, runtime.subtract_from, runtime.scatter_add)
