"""Operations on arrays and stacks. The Python back end prints most of them as plain syntax."""

import math
from typing import Any

import numpy as np


def dim(array: Any, axis: int) -> Any:
    return array.shape[axis]


def snapshot(array: Any) -> Any:
    """A copy that the compiler made, and drops where nothing overwrites the original."""
    return array.copy()


def add_to(array: Any, index: Any, value: Any) -> None:
    """`array[index] += value`, for a basic index."""
    array[index] += value


def subtract_from(array: Any, index: Any, value: Any) -> None:
    """`array[index] -= value`, for a basic index."""
    array[index] -= value


def scatter_add(array: Any, index: Any, value: Any) -> None:
    """Adds `value` at any index, once for each time that an entry is named."""
    np.add.at(array, index, value)


def gather_gradient(array: Any, index: Any, value: Any) -> None:
    """As `scatter_add`, but many terms of a narrow type are summed in double precision."""
    items = index if isinstance(index, tuple) else (index,)
    terms = math.prod(item.size for item in items if isinstance(item, np.ndarray))
    if _is_accurate(array.dtype, terms):
        np.add.at(array, index, value)
        return
    total = np.zeros(array.shape, np.promote_types(array.dtype, np.float64))
    np.add.at(total, index, np.asarray(value, total.dtype))
    if terms < array.size:
        array[index] += total[index]  # an entry that is named twice gets the same sum twice
    else:
        array += total


def accurate_sum(array: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """As `np.sum`, which adds the terms one by one unless they lie along the fastest axis."""
    axes = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if _is_accurate(array.dtype, math.prod(array.shape[k] for k in axes)):
        return array.sum(axis, keepdims=keepdims)
    wide = np.promote_types(array.dtype, np.float64)
    return array.sum(axis, wide, keepdims=keepdims).astype(array.dtype)


def _is_accurate(dtype: Any, terms: int) -> bool:
    """Whether double precision is not needed to keep a sum's error below about 1e-4."""
    return dtype.char not in "efF" or (dtype.char != "e" and terms <= 1024)


def last_writes(shape: tuple[int, ...], index: Any) -> Any:
    """For `array[index] = values`, a mask of the values that no later one overwrites."""
    writers = np.empty(shape, np.intp)
    selected = writers[index].shape
    order = np.arange(math.prod(selected)).reshape(selected)
    writers[index] = order
    return writers[index] == order


def new_stack() -> list[Any]:
    return []


def push(stack: list[Any], value: Any) -> None:
    stack.append(value)


def pop(stack: list[Any]) -> Any:
    return stack.pop()


def row_spans(arrays: Any) -> Any:
    """Where each array starts and stops in `np.concatenate(arrays)`."""
    lengths = np.array([len(array) for array in arrays], np.int64)
    stops = np.cumsum(lengths)
    return np.stack([stops - lengths, stops], axis=1)


class Stacked(list[Any]):
    """Stands for `np.stack(arrays)` in code that only picks items and asks for lengths."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self[0].shape)
