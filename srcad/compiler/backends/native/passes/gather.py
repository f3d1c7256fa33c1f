"""Turns a stencil's adjoint from a scatter into a gather.

Vector stores to `a[i - 1]`, `a[i]` and `a[i + 1]` overlap, and each has to wait for the last. So
the terms are laid aside, and a second kernel adds to each entry all that is meant for it. The terms
lie inside a margin of zeros, so that kernel needs no masks, which would double its time.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial, reduce
from math import isfinite

from srcad.compiler.affine.forms import Index, Var, offset_of, terms_of, variables_in
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.costs import CACHE_LINE
from srcad.compiler.backends.native.loops.dependence import accesses_in, may_overlap
from srcad.compiler.backends.native.loops.indices import (
    TRUE,
    Atom,
    constant,
    counter,
    dtype_of,
    known,
)
from srcad.compiler.backends.native.loops.nodes import (
    Branch,
    Buffer,
    Kernel,
    Let,
    Statement,
    Store,
    Subscripts,
    bodies_of,
    defined_by,
    locals_of,
)
from srcad.compiler.backends.native.lowering.builder import Builder, Point
from srcad.compiler.backends.native.lowering.views import Strided

# Stores this close together may overlap.
_NEAR = 16
_LINEAR = ("multiply", "negative", "add", "subtract")
_LINE = CACHE_LINE // 8


def gather(body: list[Statement]) -> None:
    rebuilt: list[Statement] = []
    for statement in body:
        for inner in bodies_of(statement):
            gather(inner)
        if isinstance(statement, Kernel) and (groups := _stencils(statement)):
            rebuilt += _Splitter(statement, groups).split()
        else:
            rebuilt.append(statement)
    body[:] = rebuilt


def _stencils(kernel: Kernel) -> list[list[Store]]:
    """Groups of sums into one row or block of a buffer, that lie small constants apart."""
    accesses, axes = accesses_in(kernel.body), set(kernel.axes)
    groups: dict[tuple[Buffer, Subscripts], list[Store]] = defaultdict(list)
    for store in kernel.body:
        if isinstance(store, Store) and store.combine == "add":
            row = tuple(k for k in store.index if axes.isdisjoint(variables_in([k])))
            groups[store.buffer, row].append(store)
    return [
        group
        for (buffer, _), group in groups.items()
        if len(group) > 1
        and _is_stencil(group, kernel)
        and all(a.combine == "add" for a in accesses if may_overlap(a.buffer, buffer))
    ]


def _is_stencil(group: list[Store], kernel: Kernel) -> bool:
    first, inner = group[0].index, locals_of(kernel.body)
    moving = [
        [term for term in terms_of(subscript) if term[0] in kernel.axes] for subscript in first
    ]
    if sorted(map(len, filter(None, moving))) != [1] * len(kernel.axes):
        return False
    if {term for terms in moving for term in terms} != {(axis, 1) for axis in kernel.axes}:
        return False
    if not inner.isdisjoint(variables_in(first)) or any(store.mask != TRUE for store in group):
        return False
    gaps = [[a - b for a, b in zip(store.index, first, strict=True)] for store in group]
    return any(gap[-1] for gap in gaps) and all(
        isinstance(shift, int) and abs(shift) < (_NEAR if terms else 1)
        for gap in gaps
        for shift, terms in zip(gap, moving, strict=True)
    )


def _shifts(group: list[Store], kernel: Kernel) -> list[list[int]]:
    """For each axis of the kernel, how far along it each store lies from the first."""
    first = group[0].index
    places = [
        next(k for k, subscript in enumerate(first) if axis in variables_in([subscript]))
        for axis in kernel.axes
    ]
    return [[offset_of(store.index[k] - first[k]) for store in group] for k in places]


class _Splitter(Builder):
    def __init__(self, kernel: Kernel, groups: list[list[Store]]) -> None:
        super().__init__()
        self.kernel, self.groups = kernel, groups
        self.definitions = {result: s for s in kernel.body for result in defined_by(s)}
        reaches = [[max(row) - min(row) for row in _shifts(group, kernel)] for group in groups]
        self.margins = [max(each) for each in zip(*reaches, strict=True)]
        # The terms start at a cache line, since a store that spans two is slow.
        self.starts = [*self.margins[:-1], -(-self.margins[-1] // _LINE) * _LINE]
        # The array that holds each value which is laid aside.
        self.aside: dict[Atom, Strided] = {}
        self._factored = cache(self._factor)

    def split(self) -> list[Statement]:
        kernel, outer = self.kernel, self.body
        occupied: Atom = TRUE
        for extent in kernel.extents:
            occupied = self.both(occupied, self.apply("greater", extent, 0))
        branch = Branch(occupied, [], [])
        with self.scope(branch.then):
            stores = [store for group in self.groups for store in group]
            kernel.body[:] = [statement for statement in kernel.body if statement not in stores]
            for value in dict.fromkeys(self._factored(store.value)[0] for store in stores):
                self._lay_aside(value)
            self.emit(kernel)
            for axis, margin in enumerate(self.margins):
                if margin:
                    self._clear_margins(axis)
            for group in self.groups:
                self._gather(group)
        # Outside a branch, the kernel can be fused with the one that makes its values.
        return [*outer, *branch.then] if occupied == TRUE else [*outer, branch]

    def _factor(self, value: Atom) -> tuple[Atom, list[Let]]:
        """A value, and the steps that lead from it to this one and keep a zero a zero."""
        step = self.definitions.get(value) if isinstance(value, Var) else None
        if not isinstance(step, Let) or step.operation not in _LINEAR:
            return value, []
        is_product = step.operation == "multiply"
        unknown = [
            arg
            for arg in step.args
            if not is_product or known(arg) is None or not isfinite(known(arg))
        ]
        if (is_product and len(unknown) != 1) or not all(a in self.definitions for a in unknown):
            return value, []
        sources, steps = zip(*map(self._factored, unknown), strict=True)
        if len(set(sources)) > 1:
            return value, []
        return sources[0], [*dict.fromkeys(itertools.chain(*steps)), step]

    def _padded(self, indices: Sequence[Index]) -> Point:
        return tuple(n + start for n, start in zip(indices, self.starts, strict=True))

    @property
    def _shape(self) -> Point:
        return self._padded([*map(operator.add, self.kernel.extents, self.margins)])

    def _lay_aside(self, value: Atom) -> None:
        view = self.aside[value] = self.allocate(self._shape, dtype_of(value))
        self.kernel.body.append(Store(view.buffer, self._padded(self.kernel.axes), value))

    def _clear_margins(self, axis: int) -> None:
        shape, margin = self._shape, self.margins[axis]
        ends = [edge - 1 - k for edge in (self.starts[axis], shape[axis]) for k in range(margin)]

        def clear(point: Point) -> None:
            for view, end in itertools.product(self.aside.values(), ends):
                self.store(view.at(axis, end), point, constant(0, view.dtype))

        self.each((*shape[:axis], *shape[axis + 1 :]), clear)

    def _gather(self, group: list[Store]) -> None:
        kernel, shifts = self.kernel, _shifts(group, self.kernel)
        extents = tuple(
            n + max(row) - min(row) for n, row in zip(kernel.extents, shifts, strict=True)
        )
        wider = Kernel(tuple(map(counter, extents)), extents, [])
        centre = [axis + min(row) for axis, row in zip(wider.axes, shifts, strict=True)]
        with self.scope(wider.body):
            terms = [
                self._term(store, [c - row[k] for c, row in zip(centre, shifts, strict=True)])
                for k, store in enumerate(group)
            ]
            index = Copier(dict(zip(kernel.axes, centre, strict=True))).atoms(group[0].index)
            self.emit(
                Store(group[0].buffer, index, reduce(partial(self.apply, "add"), terms), "add")
            )
        self.emit(wider)

    def _term(self, store: Store, point: list[Index]) -> Atom:
        """What a store adds at a point; 0 if that is outside the kernel's box."""
        source, steps = self._factored(store.value)
        loaded = self.load(self.aside[source], self._padded(point))
        if not steps:
            return loaded
        assert isinstance(source, Var)
        copier = Copier({source: loaded})
        self.body += copier.body(steps)
        value: Atom = copier.atom(store.value)
        return value
