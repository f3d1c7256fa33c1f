"""`jacobian`, `hessian` and `hvp`. Each runs the function once."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from srcad.api import products, running
from srcad.api.derivative import Derivative
from srcad.api.gradients import Gradient, Wrt
from srcad.api.options import ArgumentError, either, locate, one_of
from srcad.compiler import jobs
from srcad.errors import SrcadError
from srcad.linker import structures
from srcad.linker.levels import Level
from srcad.linker.recording import Recording

# Directions are carried together until their shadows would take about this many bytes.
_PASS_BYTES = 1 << 27


class Jacobian(Derivative):
    operator, suffix, summary = "jacobian", "jacobian", "The Jacobian of"

    def __init__(self, function: Any, wrt: Wrt = 0, *, mode: str = "auto", **options: Any) -> None:
        super().__init__(function, wrt, **options)
        self.mode = one_of("mode", mode, "auto", "forward", "reverse")

    @functools.cached_property
    def job(self) -> jobs.Job:
        return jobs.Jacobian(self.wrt, self.is_tuple, self.mode, isinstance(self, Hessian))

    @property
    def differentiated(self) -> Callable[..., Any]:
        return self.function

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, named = list(args), dict(kwargs)
        slots = locate(self.parameters, self.wrt, given, named)
        recording = running.prepare(level, slots, given, named)
        recording.run(self.differentiated, given, named)
        rows = []
        for output, blocks in zip(
            recording.outputs, _blocks(level, recording, self.mode), strict=True
        ):
            each = running.per_slot(
                slots, running.arranged(recording, blocks, lambda _, block: block)
            )
            rows.append(
                (tuple(each) if self.is_tuple else each[0]) if structures.is_plain(output) else None
            )
        return structures.with_leaves(recording.result, rows)


class Hessian(Jacobian):
    operator, suffix, summary = "hessian", "hessian", "The Hessian of"

    @property
    def differentiated(self) -> Callable[..., Any]:
        return Gradient(self.function, self.wrt if self.is_tuple else self.wrt[0])


class HessianProduct(Derivative):
    operator, suffix, summary = "hvp", "hvp", "The product of a vector with the Hessian of"
    job = jobs.HessianProduct()

    def evaluate(self, level: Level, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) < 2:
            raise ArgumentError(f"{self.__name__} takes a point and a vector, then other arguments")
        x, v, *rest = args
        if structures.is_plain(x) and not structures.holds_floats(x):
            x = x * 1.0
        tangents = [v, *(None for _ in rest)]
        recording, seeds = products.record_along(
            level, Gradient(self.function), [x, *rest], tangents, kwargs
        )
        return products.result_tangent(level, recording, recording.push(level, seeds))

    @property
    def __signature__(self) -> inspect.Signature:
        given = list(super().__signature__.parameters.values())
        if not given or given[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            return inspect.signature(lambda x, v, /, *args, **kwargs: None)
        first, *rest = given
        taken = {first.name, *(parameter.name for parameter in rest)}
        vector = next(name for n in itertools.count() if (name := "v" + "_" * n) not in taken)
        leading = [inspect.Parameter(name, first.POSITIONAL_ONLY) for name in (first.name, vector)]
        return inspect.Signature([*leading, *rest])


def _blocks(level: Level, recording: Recording, mode: str) -> list[list[Any]]:
    """For each leaf of the result, its Jacobian by each leaf of the arguments."""
    inputs, outputs = [leaf.adopted for leaf in recording.inputs], recording.outputs
    if any(map(np.iscomplexobj, inputs)) and any(map(np.iscomplexobj, outputs)):
        raise SrcadError(
            "the Jacobian of a complex result by a complex argument is not one array. "
            "Use srcad.jvp or srcad.vjp, or pass the real and imaginary parts separately."
        )
    if mode == "auto":
        is_tall = sum(map(_dimension, inputs)) < sum(map(_dimension, outputs))
        is_square = sum(map(_dimension, inputs)) == sum(map(_dimension, outputs))
        mode = "forward" if (is_tall or is_square) and not recording.prefers_reverse else "reverse"
    if mode == "forward":
        found = _along_basis(level, recording, recording.push, inputs, outputs)
        return [
            [_block(level, found[j][i], y, x, False) for j, x in enumerate(inputs)]
            for i, y in enumerate(outputs)
        ]
    found = _along_basis(level, recording, recording.pull, outputs, inputs)
    return [
        [_block(level, found[i][j], y, x, True) for j, x in enumerate(inputs)]
        for i, y in enumerate(outputs)
    ]


def _dimension(value: Any) -> int:
    """How many real numbers it holds that could have a derivative."""
    return (
        int(np.size(value)) * (1 + np.iscomplexobj(value)) if structures.holds_floats(value) else 0
    )


def _along_basis(
    level: Level, recording: Recording, run: Any, seeded: Sequence[Any], reached: Sequence[Any]
) -> list[list[Any]]:
    """For each seeded leaf and each reached leaf, the shadows of all the former's directions."""
    ends = list(itertools.accumulate(map(_dimension, seeded), initial=0))
    step = max(1, _PASS_BYTES // (recording.sweep.bytes_made + 8 * len(recording.sweep.tape) + 1))
    passes = []
    for start in range(0, ends[-1], step):
        count = min(step, ends[-1] - start)
        seeds = [
            _basis(leaf, start - first, count) for leaf, first in zip(seeded, ends, strict=False)
        ]
        passes.append((count, run(level, seeds, count)))
    joined = [_joined(level, [(n, found[k]) for n, found in passes]) for k in range(len(reached))]
    return [
        [None if all_of is None else all_of[..., a:b] for all_of in joined]
        for a, b in itertools.pairwise(ends)
    ]


def _basis(leaf: Any, start: int, count: int) -> Any:
    """Directions `start` to `start + count` of a leaf; the imaginary ones follow the real."""
    chosen = np.arange(max(start, 0), min(start + count, _dimension(leaf)))
    if not chosen.size:
        return None
    size = np.size(leaf)
    rows = np.zeros((count, size), np.result_type(leaf))
    rows[chosen - start, chosen % size] = (
        np.where(chosen < size, 1, 1j) if np.iscomplexobj(leaf) else 1
    )
    return np.moveaxis(rows.reshape(count, *np.shape(leaf)), 0, -1)


def _joined(level: Level, parts: list[tuple[int, Any]]) -> Any:
    known = next((part for _, part in parts if part is not None), None)
    if known is None or len(parts) == 1:
        return known
    filled = [np.zeros((*known.shape[:-1], n), known.dtype) if p is None else p for n, p in parts]
    return level.call(np.concatenate, filled, -1)


def _block(level: Level, found: Any, output: Any, argument: Any, is_transposed: bool) -> Any:
    if not structures.is_plain(output):
        return None
    shape = np.shape(output) + np.shape(argument)
    dtype = np.result_type(argument, 1j) if np.iscomplexobj(output) else np.result_type(argument)
    if found is None or not math.prod(shape):
        return np.zeros(shape, dtype)[()]
    if np.iscomplexobj(output if is_transposed else argument):
        half = found.shape[-1] // 2
        found = level.call(
            operator.add, found[..., :half], level.call(operator.mul, found[..., half:], 1j)
        )
    found = level.call(
        np.array, np.moveaxis(found, -1, 0) if is_transposed else found, dtype, order="C"
    )
    return found.reshape(shape) if shape else level.call(operator.getitem, found, 0)


def jacobian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    mode: str = "auto",
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
) -> Derivative:
    """A function that returns the Jacobian of `f`, with shape `result.shape + argument.shape`.

    For structures, each leaf of the result is replaced by the structure of the argument. `mode` is
    "forward", "reverse", or "auto" for whichever needs fewer directions.
    """
    return Jacobian(f, either(wrt, argnums), mode=mode, backend=backend, overrides=overrides)


def hessian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    backend: str = "python",
    overrides: Mapping[Any, Any] | None = None,
    argnums: Wrt | None = None,
) -> Derivative:
    """A function that returns the Hessian of `f`: the Jacobian of its gradient."""
    return Hessian(f, either(wrt, argnums), backend=backend, overrides=overrides)


def hvp(
    f: Callable[..., Any], *, backend: str = "python", overrides: Mapping[Any, Any] | None = None
) -> Derivative:
    """A function of `(x, v, *rest)` that returns the Hessian of `f` at `x` times `v`."""
    return HessianProduct(f, backend=backend, overrides=overrides)
