"""A sparse Jacobian in the general form: the pattern at this point, by products with the tape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.api.directions import directions_per_pass
from srcad.compiler.batching.probing import probed
from srcad.errors import SrcadError
from srcad.tape.levels import PLAIN, Level
from srcad.tape.recording import Recording
from srcad.tape.values import structures


def sparse_blocks(level: Level, recording: Recording, mode: str) -> list[list[Any]]:
    """For each leaf of the result, its Jacobian by each leaf of the arguments."""
    inputs, outputs = [leaf.adopted for leaf in recording.inputs], recording.outputs
    if any(map(np.iscomplexobj, (*inputs, *outputs))):
        raise SrcadError(
            "a sparse Jacobian needs real arguments and results. Leave out sparse=True, or pass "
            "the real and imaginary parts separately."
        )
    if any(sweep.origins_of(output) for sweep in level.sweeps for output in outputs):
        raise SrcadError(
            "a sparse Jacobian cannot be differentiated. Leave out sparse=True, or wrap the "
            "solver that uses it in srcad.implicit."
        )
    rows, columns = _ends(outputs), _ends(inputs)
    is_reverse = mode == "reverse" or (
        mode == "auto" and (rows[-1] < columns[-1] or recording.prefers_reverse)
    )
    seeded, reached = (outputs, inputs) if is_reverse else (inputs, outputs)
    run, step = recording.pull if is_reverse else recording.push, directions_per_pass(recording)

    def one_pass(directions: Any) -> Any:
        count, parts = directions.shape[1], np.split(directions, _ends(seeded)[1:-1])
        seeds = [
            part.reshape(*np.shape(leaf), count) if structures.holds_floats(leaf) else None
            for part, leaf in zip(parts, seeded, strict=True)
        ]
        found = zip(run(PLAIN, seeds, count), reached, strict=True)
        return np.concatenate(
            [np.zeros((_size(x), count)) if g is None else g.reshape(-1, count) for g, x in found]
        )

    def product(directions: Any) -> Any:
        starts = range(0, directions.shape[1], step)
        return np.concatenate([one_pass(directions[:, k : k + step]) for k in starts], 1)

    dtypes = [np.result_type(x) for x in (*inputs, *outputs) if structures.holds_floats(x)]
    narrowest = min(dtypes, key=lambda dtype: dtype.itemsize, default=np.dtype(float))
    whole = probed(product, (_ends(reached)[-1], _ends(seeded)[-1]), narrowest)
    whole = whole.T.tocsr() if is_reverse else whole
    return [
        [
            whole[top:bottom, left:right].astype(np.result_type(x))
            for x, (left, right) in zip(inputs, itertools.pairwise(columns), strict=True)
        ]
        for top, bottom in itertools.pairwise(rows)
    ]


def _size(leaf: Any) -> int:
    return int(np.size(leaf)) if structures.is_plain(leaf) else 0


def _ends(leaves: Sequence[Any]) -> list[int]:
    return list(itertools.accumulate(map(_size, leaves), initial=0))
