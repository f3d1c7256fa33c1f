"""A Jacobian in the general form: passes over one tape, each with many directions."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.errors import SrcadError
from srcad.tape.levels import Level
from srcad.tape.recording import Recording
from srcad.tape.values import structures

# Directions are carried together until their shadows would take about this many bytes.
_PASS_BYTES = 1 << 27


def jacobian_blocks(level: Level, recording: Recording, mode: str) -> list[list[Any]]:
    """For each leaf of the result, its Jacobian by each leaf of the arguments."""
    inputs, outputs = [leaf.adopted for leaf in recording.inputs], recording.outputs
    if any(map(np.iscomplexobj, inputs)) and any(map(np.iscomplexobj, outputs)):
        raise SrcadError(
            "the Jacobian of a complex result by a complex argument is not one array. "
            "Use srcad.jvp or srcad.vjp, or pass the real and imaginary parts separately."
        )
    if mode == "auto":
        is_wide = sum(map(_dimension, inputs)) > sum(map(_dimension, outputs))
        mode = "reverse" if is_wide or recording.prefers_reverse else "forward"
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


def directions_per_pass(recording: Recording) -> int:
    return max(1, _PASS_BYTES // (recording.sweep.bytes_made + 8 * len(recording.sweep.tape) + 1))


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
    step, passes = directions_per_pass(recording), []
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
