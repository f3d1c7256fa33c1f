"""`vmap`: a function's results for each example in a batch, stacked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import numpy as np

from srcad.api.derivative import Derivative
from srcad.api.options import ArgumentError, locate
from srcad.dispatch import jobs
from srcad.errors import SrcadError
from srcad.tape.levels import Level

P = ParamSpec("P")
Axes = int | None | Sequence[int | None]


class Mapped(Derivative[P]):
    operator, suffix, summary = "vmap", "vmap", "For each example, the result of"

    def __init__(self, function: Any, in_axes: Axes = 0, **options: Any) -> None:
        super().__init__(function, **options)
        given = in_axes if isinstance(in_axes, tuple | list) else [in_axes]
        axes = [_axis(each, in_axes) for each in given]
        if all(axis is None for axis in axes):
            raise ArgumentError(f"in_axes must give an axis for some argument, but is {in_axes!r}")
        self.in_axes = tuple(axes) if given is in_axes else axes[0]

    @property
    def options(self) -> dict[str, Any]:
        return {"in_axes": self.in_axes, "backend": self.backend}

    @functools.cached_property
    def job(self) -> jobs.Map:
        # As a method, it has `wrt` moved past `self`, which all the examples share.
        return jobs.Map(self.in_axes, shared=int(self.wrt[0]))

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from srcad.tape.values import structures

        axes = self.job.axes_for(len(args))
        if len(axes) != len(args):
            raise ArgumentError(
                f"in_axes has {len(axes) - self.job.shared} entries, but {self.__name__} got "
                f"{len(args) - self.job.shared} positional arguments. Give one entry for each; "
                "keyword arguments are shared by all the examples."
            )

        def row(leaf: Any, axis: int, k: int) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            return level.call(operator.getitem, leaf, (*[slice(None)] * (axis % leaf.ndim), k))

        def own(leaf: Any) -> Any:
            return level.copy(leaf) if type(leaf) is np.ndarray else leaf

        results = []
        for k in range(self._count(args, axes)):
            example = [
                each
                if axis is None
                else structures.map_leaves(functools.partial(row, axis=axis, k=k), each)
                for each, axis in zip(args, axes, strict=True)
            ]
            results.append(
                structures.map_leaves(own, level.call(self.function, *example, **kwargs))
            )
        return self._stacked(level, results)

    def _count(self, args: tuple[Any, ...], axes: tuple[int | None, ...]) -> int:
        from srcad.tape.values import structures

        lengths: dict[int, str] = {}
        slots = locate(self.parameters, range(len(args)), list(args), {})
        for slot, argument, axis in zip(slots, args, axes, strict=True):
            if axis is None:
                continue
            pairs = zip(structures.paths(argument), structures.leaves(argument), strict=True)
            found = {slot.name + path: x for path, x in pairs if isinstance(x, np.ndarray)}
            if not found:
                raise ArgumentError(
                    f"cannot map over `{slot.name}`: it is a {type(argument).__name__} that holds "
                    "no array. Pass an array, or share it with None in in_axes."
                )
            for name, array in found.items():
                if not -array.ndim <= axis < array.ndim:
                    raise ArgumentError(
                        f"cannot map over axis {axis} of `{name}`, which has shape {array.shape}. "
                        "Choose another axis in in_axes, or share it with None."
                    )
                lengths.setdefault(array.shape[axis], name)
        if len(lengths) > 1:
            sizes = " and ".join(f"`{name}` has {length}" for length, name in lengths.items())
            raise ArgumentError(
                f"the mapped axes differ in length: {sizes}. To share an argument, give None for "
                "it in in_axes."
            )
        if not any(lengths):
            raise ArgumentError(
                f"{self.__name__} got no examples, so the shape of its result is not known. Pass "
                "at least one, in a positional argument."
            )
        return next(iter(lengths))

    def _stacked(self, level: Level, results: list[Any]) -> Any:
        from srcad.tape.values import structures

        paths = list(structures.paths(results[0]))
        rows = []
        for k, result in enumerate(results):
            entries = dict(zip(structures.paths(result), structures.leaves(result), strict=True))
            if lacking := [path for path in paths if path not in entries]:
                raise self._uneven(f"has no entry {lacking[0]} for example {k}")
            rows.append([entries.pop(path) for path in paths])
            # A layer that sets `self.x = x` has one more leaf from its second call on.
            for path, extra in entries.items():
                if not isinstance(self.function, Derivative) or np.any(extra):
                    raise self._uneven(f"has an entry {path} for example {k}, but not the first")

        def stacked(path: str, parts: tuple[Any, ...]) -> Any:
            where = f"at {path} " if path else ""
            is_setting = not structures.is_plain(parts[0])
            if is_setting and all(x is parts[0] or _same_text(x, parts[0]) for x in parts):
                return parts[0]
            for k, part in enumerate(parts):
                if not structures.is_plain(part):
                    raise self._uneven(f"{where}is a {type(part).__name__} for example {k}")
                if np.shape(part) != np.shape(parts[0]):
                    shapes = f"{np.shape(part)} for example {k}, but {np.shape(parts[0])}"
                    raise self._uneven(f"{where}has shape {shapes} for the first")
            return level.call(np.array, list(parts))

        columns = zip(*rows, strict=True)
        return structures.with_leaves(results[0], map(stacked, paths, columns))

    def _uneven(self, problem: str) -> SrcadError:
        function: Any = self.function
        while isinstance(function, Derivative):
            function = function.function
        code = getattr(function, "__code__", None)
        where = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
        name = getattr(function, "__name__", "the function")
        return SrcadError(
            f"{where}vmap cannot stack the results of {name}: the result {problem}. Return "
            "numbers and arrays of one shape, or write a loop."
        )


def _same_text(a: Any, b: Any) -> bool:
    return type(a) is str and type(b) is str and a == b


def _axis(axis: Any, in_axes: Any) -> int | None:
    if axis is not None and (type(axis) is bool or not isinstance(axis, int | np.integer)):
        raise ArgumentError(
            f"in_axes must be an axis, or a tuple with an axis or None for each positional "
            f"argument, not {in_axes!r}"
        )
    return axis if axis is None else int(axis)


def vmap(
    f: Callable[P, Any],
    in_axes: Axes = 0,
    *,
    backend: str | None = None,
    overrides: Mapping[Any, Any] | None = None,
) -> Derivative[P]:
    """A function that calls `f` on each example and stacks the results along a new first axis.

    `in_axes` is the axis that holds the examples: one for all the positional arguments, or one for
    each. None shares an argument, as keyword arguments are shared. In a structure, every array is
    mapped. `backend` is by default that of `f` if it is a derivative, and otherwise "python".
    """
    if backend is None:
        backend = f.backend if isinstance(f, Derivative) else "python"
    return Mapped(f, in_axes, backend=backend, overrides=overrides)
