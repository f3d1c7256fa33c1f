"""Chooses, for a piece that may look into a cache, a kernel that stops at a hit."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from srcad.dispatch.caches import leaving_at_hits, possible_keys
from srcad.dispatch.kernels import Kernel
from srcad.dispatch.pieces import Entered
from srcad.tape.operations import ties
from srcad.tape.values.activity import ALIASED
from srcad.tape.values.state import running

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

# For each kernel, by its callers and the position of an input: whether that may be a cache's key.
_verdicts: weakref.WeakKeyDictionary[Kernel, dict[Any, bool]] = weakref.WeakKeyDictionary()


def kernel_for(sweep: Sweep, entered: Entered, inputs: Sequence[Any], function: Any) -> Kernel:
    kernel = entered.piece.kernel
    keys: set[int] = set()
    for each in sweep.sweeps:
        origins = [each.origins_of(value) & ~ALIASED for value in inputs]
        for group in set(origins) - {0}:
            active = tuple(k for k, found in enumerate(origins) if found == group)
            keys.update(k for k in possible_keys(kernel, active) if group & ~origins[k])
    if not keys:
        return kernel
    verdicts, callers = _verdicts.setdefault(kernel, {}), tuple(call.flows for call in running())
    if new := [k for k in keys if (callers, k) not in verdicts]:
        named = [(kernel.inputs[k].name, inputs[k]) for k in new]
        found = ties.may_be_keys(sweep, named, (function, *entered.seen))
        verdicts.update(((callers, k), is_key) for k, is_key in zip(new, found, strict=True))
    checked = tuple(k for k in sorted(keys) if verdicts[callers, k])
    return leaving_at_hits(kernel, checked) if checked else kernel
