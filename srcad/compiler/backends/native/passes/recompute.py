"""Computes an entry again where it is read, if that is cheaper than keeping it in memory.

This removes temporaries between kernels that cannot be merged, copies of arrays that turn out not
to change, and tapes of whatever follows from the loop counters and from what is saved anyway.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import field
from typing import Any

from srcad.compiler.affine.forms import Var, terms_of, variables_in
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.costs import cost_of, is_elementary_function
from srcad.compiler.backends.native.loops.dependence import never_equal
from srcad.compiler.backends.native.loops.indices import TRUE, Atom, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Branch,
    Buffer,
    Kernel,
    Let,
    Load,
    Program,
    Role,
    Statement,
    Store,
    bodies_of,
    bound_by,
    defined_by,
    used_by,
)
from srcad.compiler.backends.native.passes.positions import Positions
from srcad.datatypes import dataclass

# What it may cost to compute again an entry of a loop's scalar, of a large array and a small one.
_SCALAR_BUDGET, _ARRAY_BUDGET, _SMALL_ARRAY_BUDGET = 64, 14, 4
_SMALL_ARRAY = 512
_MOST_STORES = 27


class _Unavailable(Exception):
    """A value cannot be computed again at the place where it is wanted."""


@dataclass
class _Recipe:
    """The statements that compute what a store stores."""

    store: Store
    steps: list[Statement] = field(default_factory=list)
    cost: int = 0

    @property
    def loads(self) -> list[Load]:
        return [step for step in self.steps if isinstance(step, Load)]

    def cost_at_a_point(self, kernel: Kernel) -> int:
        """Without the steps that are the same for the whole kernel."""
        varying, cost = set(kernel.axes), 0
        for step in self.steps:
            if not varying.isdisjoint(used_by(step)):
                varying.update(defined_by(step))
                cost += cost_of(step)
        return cost


class _Recomputer:
    def __init__(self, program: Program) -> None:
        self.positions = Positions(program)
        self.replacements: dict[Statement, list[Statement]] = {}
        # Values that stay in memory, and so can be loaded back.
        self.kept: dict[Atom, Store] = {}

    def consider(self, buffer: Buffer) -> None:
        positions = self.positions
        writers: list[Any] = [statement for statement, _ in positions.writes[buffer]]
        readers: list[Any] = [statement for statement, _ in positions.reads[buffer]]
        depth = len(positions.around[positions.births[buffer]])
        if not self._is_written_once(buffer, writers, depth):
            return
        if not self._replace_loads(buffer, writers, readers, depth):
            self.kept.update((store.value, store) for store in writers)

    def _is_written_once(self, buffer: Buffer, writers: list[Store], depth: int) -> bool:
        """Whether each entry is set by one plain store, in one pass of the loops around it."""
        if buffer.blank or not 0 < len(writers) <= _MOST_STORES:
            return False
        for position, store in enumerate(writers):
            if not isinstance(store, Store) or store.buffer is not buffer:
                return False
            around = self.positions.around[store][depth:]
            if (
                store.combine
                or store.mask != TRUE
                or not around
                or self._solve(store, depth) is None
            ):
                return False
            if not buffer.saved and any(isinstance(outer, Branch) for outer in around):
                return False
            if not all(never_equal(store.index, other.index) for other in writers[:position]):
                return False
        return True

    def _solve(self, store: Store, depth: int) -> dict[Var, int] | None:
        """For each loop variable around a store, a subscript that tells its value."""
        top = self.positions.ancestor(store, depth)
        wanted = {v for outer in self.positions.around[store][depth:] for v in bound_by(outer)}
        found: dict[Var, int] = {}
        for position, subscript in enumerate(store.index):
            moving = [term for term in terms_of(subscript) if self._is_inside(term[0], top)]
            if len(moving) == 1 and abs(moving[0][1]) == 1 and moving[0][0] in wanted:
                found[moving[0][0]] = position
        return found if len(found) == len(wanted) else None

    def _is_inside(self, variable: Var, top: Statement) -> bool:
        return self.positions.contains(top, self.positions.definitions.get(variable))

    def _replace_loads(
        self, buffer: Buffer, writers: list[Store], readers: list[Load], depth: int
    ) -> bool:
        positions = self.positions
        recipes: dict[Store, _Recipe] = {}
        sources: dict[Load, Store] = {}
        for load in readers:
            if not isinstance(load, Load) or load.buffer is not buffer or load.mask != TRUE:
                return False
            stores = [store for store in writers if not never_equal(store.index, load.index)]
            if len(stores) != 1:
                return False
            if positions.start[load] < positions.end[positions.ancestor(stores[0], depth)]:
                return False
            sources[load] = stores[0]
        try:
            for store in dict.fromkeys(sources.values()):
                loads = [load for load in readers if sources[load] is store]
                until = max(positions.end[positions.ancestor(load, depth)] for load in loads)
                recipes[store] = self._recipe(store, depth, until)
                if not self._pays(recipes[store], loads, depth):
                    return False
        except _Unavailable:
            return False
        for load, store in sources.items():
            self.replacements[load] = self._instance(recipes[store], load, depth)
        return True

    def _recipe(self, store: Store, depth: int, until: int) -> _Recipe:
        positions, recipe = self.positions, _Recipe(store)
        top, seen = positions.ancestor(store, depth), set[Var]()

        def need(variable: Var) -> None:
            if variable in seen or not self._is_inside(variable, top):
                return
            seen.add(variable)
            step = positions.definitions[variable]
            if variable in bound_by(step):
                return
            kept = self.kept.get(variable)
            if kept is not None and self._can_load_back(kept, store, top):
                step = Load(variable, kept.buffer, kept.index)
            elif not self._can_repeat(step, top, depth, until):
                raise _Unavailable
            recipe.cost += cost_of(step)
            if recipe.cost > _SCALAR_BUDGET or len(seen) > 2 * _SCALAR_BUDGET:
                raise _Unavailable
            for operand in used_by(step):
                need(operand)
            recipe.steps.append(step)

        for variable in variables_in([store.value]):
            need(variable)
        return recipe

    def _can_load_back(self, kept: Store, store: Store, top: Statement) -> bool:
        home = self.positions.home
        is_run_too = any(home[kept] is home[s] for s in (*self.positions.around[store], store))
        return is_run_too and self._outlives(kept.buffer, top)

    def _outlives(self, buffer: Buffer, top: Statement) -> bool:
        births = self.positions.births
        if any(self._is_inside(variable, top) for variable in variables_in(buffer.placement())):
            return False
        return not any(self.positions.contains(top, births.get(owner)) for owner in buffer.owners())

    def _can_repeat(self, step: Statement, top: Statement, depth: int, until: int) -> bool:
        if isinstance(step, Let):
            return not is_elementary_function(step)
        if not isinstance(step, Load) or not self._outlives(step.buffer, top):
            return False
        return self.positions.is_intact(step, depth, until)

    def _pays(self, recipe: _Recipe, loads: list[Load], depth: int) -> bool:
        store, around = recipe.store, self.positions.around
        kernel = around[store][-1]
        if not isinstance(kernel, Kernel):
            return store.buffer.saved
        streams = [load for load in recipe.loads if set(used_by(load)) & set(kernel.axes)]
        is_direct = all(
            set(used_by(load)).isdisjoint(s.result for s in recipe.loads) for load in streams
        )
        if recipe.cost <= 1 and all(_runs_along(load, kernel.axes[-1]) for load in streams):
            return True
        if any(_is_repeated(load, around[load][depth:]) for load in loads) or not is_direct:
            return False
        sites = _most_at_one_entry(loads)
        if sites == 1 and not store.buffer.saved and self._is_whole_kernel(recipe, kernel):
            return True
        is_small = largest_size(store.buffer.shape) <= _SMALL_ARRAY
        budget = _SMALL_ARRAY_BUDGET if is_small else _ARRAY_BUDGET
        fetched = {load.buffer for load in streams if len(load.index) >= len(kernel.axes)}
        return recipe.cost_at_a_point(kernel) * (sites + 1) / 2 <= budget and len(fetched) <= 2

    def _is_whole_kernel(self, recipe: _Recipe, kernel: Kernel) -> bool:
        return len(recipe.steps) + 1 == len(kernel.body)

    def _instance(self, recipe: _Recipe, load: Load, depth: int) -> list[Statement]:
        store, copier = recipe.store, Copier()
        for variable, position in (self._solve(store, depth) or {}).items():
            sign = dict(terms_of(store.index[position]))[variable]
            rest = store.index[position] - variable * sign
            copier.values[variable] = (load.index[position] - rest) * sign
        steps = copier.body(recipe.steps)
        return [*steps, Let(load.result, "copy", (copier.atom(store.value),))]


def _most_at_one_entry(loads: list[Load]) -> int:
    """How often one entry may be computed again. Loads from different columns share none."""
    if len(loads) > _MOST_STORES:
        return len(loads)
    counts = Counter(load.index for load in loads)
    return max(sum(n for b, n in counts.items() if not never_equal(a, b)) for a in counts)


def _runs_along(load: Load, axis: Var) -> bool:
    """Whether neighbouring points load neighbouring entries, or the same one."""
    pairs = zip(load.index, load.buffer.strides, strict=True)
    step = sum((stride * dict(terms_of(subscript)).get(axis, 0) for subscript, stride in pairs), 0)
    return step in (0, 1, -1)


def _is_repeated(load: Load, around: tuple[Statement, ...]) -> bool:
    """Whether some loop around it reads the same entries again and again."""
    used = set(variables_in(load.index))
    return any(variable not in used for outer in around for variable in bound_by(outer))


def recompute(program: Program) -> bool:
    """Returns whether it changed anything."""
    recomputer = _Recomputer(program)
    positions = recomputer.positions

    def readiness(buffer: Buffer) -> tuple[int, ...]:
        """A value is considered before those that are computed from it."""
        writer = positions.writes[buffer][0][0]
        sources = variables_in([writer.value]) if isinstance(writer, Store) else []
        definitions = [positions.definitions.get(variable) for variable in sources]
        return max((positions.start[s] for s in definitions if s), default=0), not buffer.saved

    written = [b for b in positions.births if b.role is Role.TEMPORARY and positions.writes.get(b)]
    for buffer in sorted(written, key=readiness):
        recomputer.consider(buffer)
    _replace(program.body, recomputer.replacements)
    return bool(recomputer.replacements)


def _replace(body: list[Statement], replacements: dict[Statement, list[Statement]]) -> None:
    for statement in body:
        for inner in bodies_of(statement):
            _replace(inner, replacements)
    body[:] = [new for old in body for new in replacements.get(old, (old,))]
