"""Splitting an array into views."""

from typing import Any

import numpy as np

from srcad.rules import layouts
from srcad.rules.axes import along, checked_axis
from srcad.rules.declare import composite


@composite(np.array_split, result=layouts.unknown)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = np.asanyarray(ary)
    axis = checked_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections) > 0:
        cuts = [None, *indices_or_sections, None]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = ary.shape[axis] // sections, ary.shape[axis] % sections
        cuts = [None, *[k * each + min(k, extra) for k in range(1, sections)], None]
    return [ary[along(axis, ary.ndim, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]


@composite(np.split, result=layouts.unknown)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) > 0 or indices_or_sections <= 0:
        return array_split(ary, indices_or_sections, axis)
    if ary.shape[axis] % indices_or_sections != 0:
        raise ValueError("array split does not result in an equal division")
    sections = int(indices_or_sections)
    each = ary.shape[axis] // sections
    return array_split(ary, [k * each for k in range(1, sections)], axis)


@composite(np.hsplit, result=layouts.unknown)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@composite(np.vsplit, result=layouts.unknown)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return np.split(ary, indices_or_sections, 0)


@composite(np.dsplit, result=layouts.unknown)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return np.split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):

    @composite(np.unstack, result=layouts.unknown)
    def unstack(x: Any, /, *, axis: int = 0) -> Any:
        return tuple([part for part in np.moveaxis(x, axis, 0)])
