"""The arithmetic of checkpoints: how to cut loops so that their saved values take least memory.

A loop of n passes that each save p bytes, and whose state is s bytes, needs `n * p`. Cut into
segments of L passes it needs `n / L * s + L * p`, and runs once more. Each further level of
segments within segments costs one more run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

from srcad.datatypes import dataclass


class Demand(NamedTuple):
    """One loop, in bytes. `key` is the caller's name for it."""

    key: Any
    passes: int
    # What a pass saves outside its inner loops.
    saved: float
    # What a checkpoint holds, and what the loop reads besides. None if it cannot run twice.
    state: float | None
    entry: float
    inner: Sequence[Demand]


@dataclass
class Schedule:
    """`kept` lasts from one sweep to the other; `passing` only while one segment is reversed."""

    kept: float = 0
    passing: float = 0
    # For each loop that is cut, the passes in a segment of each level, outermost first.
    lengths: dict[Any, list[int]] = field(default_factory=dict)
    # Where each segment of the statements outside all loops starts and ends.
    spans: list[tuple[int, int]] = field(default_factory=list)

    @property
    def peak(self) -> float:
        return self.kept + self.passing


def joined(parts: Sequence[Schedule]) -> Schedule:
    return Schedule(
        sum(part.kept for part in parts),
        max((part.passing for part in parts), default=0),
        {key: lengths for part in parts for key, lengths in part.lengths.items()},
        [span for part in parts for span in part.spans],
    )


def best(loop: Demand, reruns: int) -> Schedule:
    """The smallest schedule in which nothing runs more than `reruns` more times."""
    options = []
    for levels in range(1 if loop.state is None else reruns + 1):
        inner = joined([best(each, reruns - levels) for each in loop.inner])
        per_pass = loop.saved + inner.kept
        if not levels:
            options.append(Schedule(loop.passes * per_pass, inner.passing, inner.lengths))
        elif loop.state is not None and per_pass:
            lengths = _segment_lengths(loop.passes, per_pass, max(loop.state, 1), levels)
            counts = [-(-a // b) for a, b in zip([loop.passes, *lengths], lengths, strict=False)]
            passing = sum(counts[1:]) * loop.state + lengths[-1] * per_pass + inner.passing
            kept = loop.entry + counts[0] * loop.state
            options.append(Schedule(kept, passing, inner.lengths | {loop.key: lengths}))
    return min(options, key=lambda schedule: schedule.peak)


def _segment_lengths(passes: int, per_pass: float, state: float, levels: int) -> list[int]:
    """The sum over the levels is least where each takes the same memory."""
    each = (passes * per_pass * state**levels) ** (1 / (levels + 1))
    last = min(max(round(each / per_pass), 1), passes)
    ratio = math.ceil((passes / last) ** (1 / levels))
    return [last * ratio**k for k in reversed(range(levels))]


def cut_line(saved: Sequence[float], crossing: Sequence[float]) -> tuple[list[int], Schedule]:
    """Cuts a run of statements into segments, and returns where each ends.

    Statement k saves `saved[k]`, and a cut after it keeps `crossing[k]`, which may be infinite.
    """
    found: tuple[list[int], Schedule] = [], Schedule(sum(saved))
    target = sum(saved) / 2
    while target >= max(saved, default=0) > 0:
        ends, schedule, start = [], Schedule(), 0
        while (end := _next_cut(saved, crossing, start, target)) is not None:
            schedule.kept += crossing[end - 1]
            schedule.passing = max(schedule.passing, sum(saved[start:end]))
            ends.append(start := end)
        schedule.kept += sum(saved[start:])
        if schedule.peak < found[1].peak:
            found = ends, schedule
        target /= math.sqrt(2)
    return found


def _next_cut(
    saved: Sequence[float], crossing: Sequence[float], start: int, target: float
) -> int | None:
    """The cheapest cut that leaves a segment of between half the target and the target."""
    total, cheapest, end = 0.0, math.inf, None
    for k in range(start, len(saved)):
        total += saved[k]
        if total > target and end is not None:
            break
        if total >= target / 2 and crossing[k] <= cheapest and crossing[k] < total:
            cheapest, end = crossing[k], k + 1
    return end
