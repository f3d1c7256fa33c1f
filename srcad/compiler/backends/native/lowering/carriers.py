"""How a value gets out of a branch, or from one pass of a loop to the next."""

from typing import Any, Protocol

from srcad.compiler.affine.forms import Index, newest
from srcad.compiler.backends.native.loops.indices import constant, is_static
from srcad.compiler.backends.native.loops.nodes import Role
from srcad.compiler.backends.native.lowering.builder import can_meet
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.outcomes import Retry, Unsupported
from srcad.compiler.backends.native.lowering.references import (
    Reference,
    differences,
    insist_varying,
    layout_of,
    newer_than,
)
from srcad.compiler.backends.native.lowering.views import Shape, Strided
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar


class Carrier(Protocol):
    def put(self, lowered: Any, /) -> None: ...

    def get(self) -> Any: ...


class Unchanged:
    def __init__(self, lowered: Any) -> None:
        self.lowered = lowered

    def put(self, lowered: Any) -> None:
        pass

    def get(self) -> Any:
        return self.lowered


class Cell:
    def __init__(self, build: Context, kind: Scalar) -> None:
        self.build, self.cell = build, build.cell(constant(0, kind.dtype))
        # What was last read from it, which need not be stored again.
        self.held: Any = None

    def put(self, lowered: Any) -> None:
        if lowered is not self.held:
            self.build.store(self.cell, (), self.build.number(lowered))
        self.held = None

    def get(self) -> Any:
        self.held = self.build.load(self.cell)
        return self.held


class Copy:
    """A buffer of its own, into which each array is copied."""

    def __init__(self, build: Context, kind: Array, shape: Shape) -> None:
        self.build, self.view = build, build.allocate(shape, kind.dtype)

    def put(self, lowered: Strided) -> None:
        self.build.same_shape(self.view.shape, lowered.shape)
        self.build.assign(self.view, lowered)

    def get(self) -> Strided:
        return self.view


def _placeholder(build: Context, kind: Any) -> Unchanged:
    """For a value that is never defined, and so never read."""
    return Unchanged(
        build.allocate((0,) * kind.ndim, kind.dtype) if isinstance(kind, Array) else None
    )


def branch_carrier(build: Context, result: ir.Value, yields: list[Any], border: int) -> Carrier:
    """`yields` are those that are defined; what is older than `border` is visible outside."""
    kind = result.kind
    if isinstance(kind, Scalar):
        return Cell(build, kind)
    if not yields:
        return _placeholder(build, kind)
    first, last = yields[0], yields[-1]
    if not isinstance(kind, Array):
        # An object is kept by Python, and a list made inside the branch ends with it.
        if first is last and getattr(first, "serial", -1) < border:
            return Unchanged(first)
        raise Unsupported(f"a branch chooses a {kind}")
    if first == last and max(first.buffer.serial, newest((*first.shape, *first.start))) < border:
        return Unchanged(first)
    if (
        first.shape == last.shape
        and newest(first.shape) < border
        and build.ownership.may_copy_into(result)
    ):
        return Copy(build, kind, first.shape)
    layout = layout_of(first)
    varying = newer_than(border, layout) | differences(layout, layout_of(last))
    return Reference(build, kind.dtype, layout, varying)


def _rotating(loop: ir.Loop) -> set[ir.Value]:
    """The parameters that only trade places with one another, as swapped buffers do."""
    sources = {p: y for p, y in zip(loop.body.params, loop.body.yields, strict=True)}
    members = {p for p, y in sources.items() if isinstance(p.kind, Array) and type(y) is ir.Value}
    while (kept := {p for p in members if sources[p] in members}) != members:
        members = kept
    return members if len({sources[p] for p in members}) == len(members) else set()


class LoopCarriers:
    """Carries arrays by copy, at a fixed shape, until lowering the body shows that it cannot."""

    def __init__(self, build: Context, loop: ir.Loop, inits: list[Any]) -> None:
        self.build, self.params = build, loop.body.params
        self.rotating = _rotating(loop)
        self.carriers = list(map(self._choose, self.params, inits, loop.body.yields))
        for carrier, init in zip(self.carriers, inits, strict=True):
            if init is not ir.UNDEFINED:
                carrier.put(init)
        swapped = [
            (carrier, init)
            for param, carrier, init in zip(self.params, self.carriers, inits, strict=True)
            if param in self.rotating
            and isinstance(carrier, Reference)
            and isinstance(init, Strided)
        ]
        apart = all(not can_meet(a, b) for k, (_, a) in enumerate(swapped) for _, b in swapped[:k])
        self.swapped = [carrier for carrier, _ in swapped if apart]

    def _choose(self, param: ir.Value, init: Any, yielded: ir.Operand) -> Carrier:
        build, lessons, kind = self.build, self.build.lessons, param.kind
        if yielded is param and isinstance(kind, Array) and init is ir.UNDEFINED:
            return _placeholder(build, kind)
        if isinstance(kind, Scalar):
            return Cell(build, kind)
        if yielded is param:
            return Unchanged(init)
        if not isinstance(kind, Array):
            raise Unsupported(f"a loop rebinds a {kind}")
        shape = lessons.shapes.get(param, (0,) * kind.ndim) if init is ir.UNDEFINED else init.shape
        by_pointer = param in lessons.by_pointer or param in self.rotating
        if not by_pointer and build.ownership.may_copy_into(param):
            carrier = Copy(build, kind, shape)
            build.recycled[carrier.view.buffer] = param
            build.depths[carrier.view.buffer] += 1
            return carrier
        layout: list[Index] = [*shape, *build.packed_strides(shape)]
        layout = layout if init is ir.UNDEFINED else layout_of(init)
        return Reference(build, kind.dtype, layout, lessons.varying[param])

    def current(self) -> list[Any]:
        rotation = object()
        for reference in self.swapped:
            reference.rotation = rotation
        return [carrier.get() for carrier in self.carriers]

    def advance(self, yields: list[Any]) -> None:
        flows = [
            (param, carrier, lowered)
            for param, carrier, lowered in zip(self.params, self.carriers, yields, strict=True)
            if lowered is not ir.UNDEFINED
        ]
        for flow in flows:
            self._confirm(*flow)
        # All at once: a yield may be another parameter's old contents.
        staged = [(carrier, self._staged(carrier, lowered)) for _, carrier, lowered in flows]
        for carrier, lowered in staged:
            carrier.put(lowered)

    def final(self) -> list[Any]:
        return [
            self.build.copy(lowered) if isinstance(carrier, Copy) else lowered
            for carrier, lowered in zip(self.carriers, self.current(), strict=True)
        ]

    def _staged(self, carrier: Carrier, lowered: Any) -> Any:
        if not isinstance(carrier, Copy) or lowered == carrier.view:
            return lowered
        others = [other.view for other in self.carriers if isinstance(other, Copy)]
        is_shared = any(can_meet(lowered, view) for view in others)
        return self.build.copy(lowered) if is_shared else lowered

    def _confirm(self, param: ir.Value, carrier: Carrier, lowered: Any) -> None:
        lessons = self.build.lessons
        if isinstance(carrier, Reference):
            insist_varying(self.build, param, differences(carrier.layout, layout_of(lowered)))
        elif isinstance(carrier, Copy) and carrier.view.shape != lowered.shape:
            if (
                not any(carrier.view.shape)
                and is_static(lowered.shape)
                and param not in lessons.shapes
            ):
                lessons.shapes[param] = lowered.shape
            else:
                lessons.by_pointer.add(param)
            raise Retry


def settle_lifetimes(build: Context) -> None:
    """Gives memory of its own to each array whose address outlives the pass that made it."""
    for buffer, depth in build.kept:
        for owner in buffer.owners():
            if build.depths.get(owner, 0) <= depth:
                continue
            if owner in build.recycled:
                build.lessons.by_pointer.add(build.recycled[owner])
                raise Retry
            if owner.role is Role.TAPE:
                raise Unsupported("an item of a list outlives the list")
            owner.role = Role.ESCAPING
