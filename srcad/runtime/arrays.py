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
