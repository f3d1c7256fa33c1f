"""How a kernel is run: the order of its loops, and which of them fills the lanes of a vector."""

from __future__ import annotations

import math
from functools import cache

from srcad.compiler.affine.bounds import at_most, highest
from srcad.compiler.affine.forms import Index, Var, coefficient, variables_in
from srcad.compiler.backends.native.loops.costs import BEYOND_CACHE, cost_of, is_elementary_function
from srcad.compiler.backends.native.loops.indices import TRUE, largest_size
from srcad.compiler.backends.native.loops.nodes import Kernel, Let, Load, Store, defined_by, used_by
from srcad.compiler.backends.native.support.engine import host
from srcad.datatypes import dataclass

Access = Load | Store

# What a length or a stride is taken to be when it is known only at run time.
_TYPICAL = 1000
# Rows may be walked across, instead of along, in a matrix of this many entries.
_IN_CACHE = 2**15
_LIGHT_BODY, _MANY_POINTS = 12, 1024
# An access at run-time positions takes as long as so many simple instructions.
_SCATTERED = 16


@dataclass(frozen=True)
class Plan:
    order: tuple[Var, ...]
    axis: Var
    lanes: int
    # What is left of a run-time length is done one point at a time, and not as a masked vector.
    has_scalar_tail: bool = False


def typical(length: Index) -> float:
    if isinstance(length, int):
        return max(abs(length), 1)
    return max(highest(length) / 2, 1) if highest(length) < 2**30 else _TYPICAL


class Traffic:
    """How the statements of a kernel depend on its axes."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.extents = dict(zip(kernel.axes, kernel.extents, strict=True))
        self.accesses = [s for s in kernel.body if isinstance(s, Load | Store)]
        self.updates = [s for s in kernel.body if isinstance(s, Store) and s.combine]
        self.step = cache(self._step)
        # For each variable of the body, the axes that it changes along.
        self.inner: dict[Var, set[Var]] = {}
        for statement in kernel.body:
            for result in defined_by(statement):
                self.inner[result] = self.axes_of(used_by(statement))

    def axes_of(self, variables: list[Var]) -> set[Var]:
        axes = {variable for variable in variables if variable in self.extents}
        return axes.union(*(self.inner.get(variable, ()) for variable in variables))

    def place_of(self, access: Access) -> list[Var]:
        return variables_in([*access.index, *access.buffer.placement()])

    def _step(self, access: Access, axis: Var) -> int | None:
        """How many entries apart neighbouring points are; None if that is not a constant."""
        if any(axis in self.inner.get(variable, ()) for variable in self.place_of(access)):
            return None
        if axis in variables_in(access.buffer.placement()):
            return None
        pairs = zip(access.index, access.buffer.strides, strict=True)
        step = sum((stride * coefficient(subscript, axis) for subscript, stride in pairs), 0)
        return step if isinstance(step, int) else None

    def is_always_valid(self, access: Access) -> bool:
        """Whether its entry exists at the points where its mask is false, too."""
        if access.mask == TRUE:
            return True
        pairs = zip(access.index, access.buffer.shape, strict=True)
        return self.inner.keys().isdisjoint(self.place_of(access)) and all(
            at_most(0, subscript) and at_most(subscript, length - 1) for subscript, length in pairs
        )

    def can_accumulate(self, store: Store) -> bool:
        """Whether its updates can be gathered in a register, and made after the loop."""
        is_direct = self.inner.keys().isdisjoint(self.place_of(store))
        return store.combine is not None and is_direct and self.is_always_valid(store)

    def native_lanes(self) -> int:
        sizes = {v.dtype.itemsize for v in self.inner if v.dtype.kind == "f"}
        sizes |= {
            access.buffer.dtype.itemsize for access in self.accesses if access in self.updates
        }
        return host().vector_bytes // max(sizes, default=8)

    def cost(self, axis: Var, lanes: int) -> float:
        """Of one point, if this axis is the innermost."""
        extent = typical(self.extents[axis])
        filled = extent / math.ceil(extent / lanes)
        lets = (s for s in self.kernel.body if isinstance(s, Let))
        total = sum(cost_of(s) / (filled if axis in self.inner[s.result] else extent) for s in lets)
        for access in self.accesses:
            step, weight = self.step(access, axis), 2 if access in self.updates else 1
            if step == 0:
                total += (8 / extent if lanes > 1 else 2) if weight == 2 else 0.5 / filled
            elif step in (1, -1):
                total += weight / filled
            elif step == 2 and isinstance(access, Load) and lanes > 1:
                total += 3 / filled
            else:
                total += weight * (1 if lanes == 1 else 1.6 * min(lanes, 2 * extent) / filled)
        return total + 1 / filled

    def strains_a_cache(self) -> bool:
        """Whether it has many points, and yet no array that is streamed from memory."""
        sizes = (largest_size(a.buffer.shape) * a.buffer.dtype.itemsize for a in self.accesses)
        return (
            largest_size(self.kernel.extents) > _MANY_POINTS
            and max(sizes, default=0) < BEYOND_CACHE
        )

    def spread(self, axis: Var) -> float:
        steps = [self.step(access, axis) for access in self.accesses]
        return sum(_TYPICAL if step is None else abs(step) for step in steps)


def plan_of(traffic: Traffic) -> Plan:
    native = traffic.native_lanes()
    order = sorted(traffic.extents, key=lambda axis: -traffic.spread(axis))
    choices = [(axis, lanes) for lanes in (native, 1) for axis in reversed(order)]
    axis, lanes = min(choices, key=lambda choice: traffic.cost(*choice))
    order.remove(axis)
    if lanes == 1:
        return Plan((*order, axis), axis, 1)
    extent = traffic.extents[axis]
    updates = [store for store in traffic.updates if traffic.can_accumulate(store)]
    # Along these axes, a vector of sums can stay in registers.
    summed = [
        other
        for other in order
        if any(traffic.step(s, other) == 0 and traffic.step(s, axis) != 0 for s in updates)
    ][-1:]
    if summed and typical(extent) > 4 * lanes:
        summed = (
            summed if typical(extent) * typical(traffic.extents[summed[0]]) <= _IN_CACHE else []
        )
    has_sums = bool(summed) or any(traffic.step(store, axis) == 0 for store in updates)
    if has_sums and _is_light(traffic, axis):  # Several sums at once hide each other's latency.
        lanes *= 4 if summed or typical(extent) >= 16 * lanes else 1
    # Narrow vectors leave few lanes idle in the last, so they are worth doubling sooner.
    if _has_long_chains(traffic) and typical(extent) >= (16 if host().has_avx512 else 4) * lanes:
        lanes *= 2
    if _is_mostly_scattered(traffic, axis):  # Wide vectors are slow to take apart.
        lanes = min(lanes, 4)
    while lanes > 2 and highest(extent) <= lanes // 2:
        lanes //= 2
    order = [*(other for other in order if other not in summed), axis, *summed]
    return Plan(tuple(order), axis, lanes, not summed and _masks_are_dear(traffic, axis))


def _masks_are_dear(traffic: Traffic, axis: Var) -> bool:
    """Masked gathers take dozens of cycles."""
    if _has_long_chains(traffic) or len(traffic.kernel.body) > 2 * _LIGHT_BODY:
        return False
    return any(traffic.step(access, axis) not in (0, 1, -1) for access in traffic.accesses)


def _is_mostly_scattered(traffic: Traffic, axis: Var) -> bool:
    scattered = sum(traffic.step(access, axis) is None for access in traffic.accesses)
    return _SCATTERED * scattered >= sum(map(cost_of, traffic.kernel.body))


def _is_light(traffic: Traffic, axis: Var) -> bool:
    body = traffic.kernel.body
    if any(isinstance(s, Let) and is_elementary_function(s) for s in body):
        return False
    is_dense = all(traffic.step(access, axis) in (0, 1) for access in traffic.accesses)
    return is_dense and len(body) <= _LIGHT_BODY and len(traffic.updates) <= 4


def _has_long_chains(traffic: Traffic) -> bool:
    """A polynomial's steps wait for each other, so two vectors take little longer than one."""
    return any(isinstance(s, Let) and is_elementary_function(s) for s in traffic.kernel.body)
