"""Turns a stencil's adjoint from a scatter into a gather.

Vector stores to `a[i - 1]`, `a[i]` and `a[i + 1]` overlap, and each has to wait for the last. So
the terms are laid aside, and a second kernel adds to each entry all that is meant for it.
"""

from collections import defaultdict

from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.costs import cost_of
from srcad.compiler.backends.native.loops.dependence import accesses_in, may_overlap, written_in
from srcad.compiler.backends.native.loops.indices import (
    TRUE,
    Atom,
    Index,
    Var,
    constant,
    counter,
    known,
    offset_of,
    terms_of,
    variables_in,
)
from srcad.compiler.backends.native.loops.nodes import (
    Branch,
    Buffer,
    Kernel,
    Let,
    Load,
    Statement,
    Store,
    Subscripts,
    bodies_of,
    defined_by,
    locals_of,
    used_by,
)
from srcad.compiler.backends.native.lowering.builder import Builder

# Stores this close together may overlap, and a term this cheap is computed again for each.
_NEAR, _CHEAP = 16, 3


def gather(body: list[Statement]) -> None:
    rebuilt: list[Statement] = []
    for statement in body:
        for inner in bodies_of(statement):
            gather(inner)
        if isinstance(statement, Kernel) and (groups := _stencils(statement)):
            rebuilt += _Splitter(statement).split(groups)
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


class _Splitter(Builder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.definitions = {result: s for s in kernel.body for result in defined_by(s)}
        self.changing = written_in(kernel.body)
        # For each value that is laid aside, the load that fetches it.
        self.aside: dict[Atom, Load] = {}

    def split(self, groups: list[list[Store]]) -> list[Statement]:
        kernel, outer = self.kernel, self.body
        occupied: Atom = TRUE
        for extent in kernel.extents:
            occupied = self.both(occupied, self.apply("greater", extent, 0))
        branch = Branch(occupied, [], [])
        with self.scope(branch.then):
            recipes = {store: self._recipe(store.value) for group in groups for store in group}
            kernel.body[:] = [statement for statement in kernel.body if statement not in recipes]
            self.emit(kernel)
            for group in groups:
                self._gather(group, recipes)
        return [*outer, branch]

    def _recipe(self, value: Atom) -> list[Statement]:
        """Statements that give the value at a point, after the kernel has run."""
        steps = self._slice(value, {})
        if steps is not None and sum(map(cost_of, steps)) <= _CHEAP:
            return steps
        definition = self.definitions[value]  # type: ignore[index]
        if isinstance(definition, Let) and definition.operation in ("multiply", "negative"):
            unknown = [arg for arg in definition.args if known(arg) is None]
            if len(unknown) == 1:
                return [*self._recipe(unknown[0]), definition]
        if value not in self.aside:
            assert isinstance(value, Var)
            view = self.allocate(self.kernel.extents, value.dtype)
            self.kernel.body.append(Store(view.buffer, self.kernel.axes, value))
            self.aside[value] = Load(value, view.buffer, self.kernel.axes)
        return [self.aside[value]]

    def _slice(self, value: Atom, steps: dict[Statement, None]) -> list[Statement] | None:
        for variable in variables_in([value]):
            step = self.definitions.get(variable)
            if step is None or step in steps:
                continue
            if isinstance(step, Load) and not self.changing.isdisjoint(step.buffer.owners()):
                return None
            if len(steps) > _CHEAP or any(self._slice(v, steps) is None for v in used_by(step)):
                return None
            steps[step] = None
        return list(steps)

    def _gather(self, group: list[Store], recipes: dict[Store, list[Statement]]) -> None:
        kernel, first = self.kernel, group[0]
        places = [
            next(k for k, s in enumerate(first.index) if axis in variables_in([s]))
            for axis in kernel.axes
        ]
        shifts = [[offset_of(s.index[k] - first.index[k]) for k in places] for s in group]
        lows, highs = (list(map(extreme, zip(*shifts, strict=True))) for extreme in (min, max))
        extents = tuple(
            n + high - low for n, low, high in zip(kernel.extents, lows, highs, strict=True)
        )
        wider = Kernel(tuple(map(counter, extents)), extents, [])
        centre = [axis + low for axis, low in zip(wider.axes, lows, strict=True)]
        with self.scope(wider.body):
            terms = [
                self._term(
                    store, recipes[store], [c - n for c, n in zip(centre, shift, strict=True)]
                )
                for store, shift in zip(group, shifts, strict=True)
            ]
            total = terms[0]
            for term in terms[1:]:
                total = self.apply("add", total, term)
            index = Copier(dict(zip(kernel.axes, centre, strict=True))).atoms(first.index)
            self.emit(Store(first.buffer, index, total, "add"))
        self.emit(wider)

    def _term(self, store: Store, recipe: list[Statement], point: list[Index]) -> Atom:
        """What a store adds at a point; 0 if that is outside the kernel's box."""
        inside: Atom = TRUE
        for position, extent in zip(point, self.kernel.extents, strict=True):
            inside = self.both(inside, self.apply("less_equal", 0, position))
            inside = self.both(inside, self.apply("less", position, extent))
        copier = Copier(dict(zip(self.kernel.axes, point, strict=True)))
        steps = copier.body(recipe)
        for step in steps:
            if isinstance(step, Load):
                step.mask = self.both(step.mask, inside)
            self.emit(step)
        value: Atom = copier.atom(store.value)
        if len(steps) == 1 and isinstance(steps[0], Load):
            return value
        return self.select(inside, value, constant(0, store.buffer.dtype))
