"""Kinks and repeated eigenvalues, for a sweep whose derivative is differentiated again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import context
from srcad.datatypes import dataclass
from srcad.errors import SrcadWarning
from srcad.rules import higher_order
from srcad.rules.entry import Entry
from srcad.rules.higher_order import Multiple
from srcad.runtime.kinks import AT_KINK
from srcad.tape.operations.operands import Args, Kwargs
from srcad.tape.refusals import Trail, place, trail
from srcad.tape.steps.basic import Step
from srcad.tape.steps.shadows import Shadows
from srcad.tape.values import structures
from srcad.tape.values.buffers import Ref
from srcad.tape.values.reach import origins_within
from srcad.tape.values.saving import restored

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


@dataclass(slots=True, eq=False)
class AtKink(Step):
    """Follows a call that met its kink, and warns if a cotangent comes to the result."""

    name: str
    result: Ref
    where: Trail

    def backward(self, shadows: Shadows) -> None:
        if shadows.has(self.result):
            filename, _, line = (place(*self.where[0]) if self.where else ":0").rpartition(":")
            context.warn(SrcadWarning, AT_KINK.format(self.name), filename, int(line))

    def forward(self, shadows: Shadows) -> None:
        """It is not yet known whether the result is used, so a pass backward follows."""


def revised(sweep: Sweep, entry: Entry, out: Any, args: Args, kwargs: Kwargs) -> Any:
    """What to return in place of `out`, which a call with a rule has just given."""
    if sweep.magnitudes and not kwargs:
        out = _followed(sweep, entry, out, args)
    kink, revise = higher_order.kinks.get(entry), higher_order.revisions.get(entry)
    if not (kink or revise) or not any(origins_within(s, args) for s in sweep.outer.sweeps):
        return out
    if revise and not sweep.is_revising:
        sweep.is_revising = True
        try:
            found = sweep.call(revise, out, *args, **kwargs)
        finally:
            sweep.is_revising = False
        return structures.with_leaves(out, structures.leaves(found))
    if kink and np.any(kink.at(out, *args, **kwargs)) and (result := sweep.ref(out)):
        sweep.has_met_kink = True
        sweep.tape.append(AtKink(kink.name, result, trail()))
        if kink.square and (square := sweep.call(kink.square, out, *args, **kwargs)) is not None:
            _remember(sweep, out, Multiple(square))
    return out


def _remember(sweep: Sweep, value: Any, multiple: Multiple) -> None:
    sweep.magnitudes[id(value)] = value, sweep.saved.save(value), multiple
    # The quick path for scalar arithmetic does not come through here.
    sweep.is_simple = False


def _multiple(sweep: Sweep, value: Any) -> Multiple | None:
    """An array that may have been written to since is no longer the one that was saved."""
    _, saved, multiple = sweep.magnitudes.get(id(value), (None, None, None))
    return multiple if restored(saved) is value else None


def _followed(sweep: Sweep, entry: Entry, out: Any, args: Args) -> Any:
    known = [_multiple(sweep, arg) for arg in args]
    has_active_exponent = len(args) > 1 and "pow" in entry.name and sweep.origins_of(args[1])
    if not any(known) or has_active_exponent:
        return out
    magnitudes, sweep.magnitudes = sweep.magnitudes, {}
    try:
        with np.errstate(all="ignore"):
            found = higher_order.follow(sweep.call, entry, args, known)
    finally:
        sweep.magnitudes = magnitudes
    if isinstance(found, Multiple):
        _remember(sweep, out, found)
    elif found is not None:
        is_array = isinstance(out, np.ndarray)
        return (
            sweep.call(np.asarray, found, out.dtype) if is_array else sweep.call(type(out), found)
        )
    return out
