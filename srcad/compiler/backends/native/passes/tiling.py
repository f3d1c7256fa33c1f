"""Takes the statements that go through the same large arrays together, a tile of rows at a time.

    z = X @ w                       for each tile:
    r = f(z)               ->           z = X[tile] @ w
    g += r @ X                          r = f(z)
                                        g += r @ X[tile]

So the data are fetched from memory once, and what is only handed on needs room for one tile. A loop
of kernels is such a statement too: both sweeps of an ensemble then run with one tile's tape.
"""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import TypeVar

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var, variables_in
from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.costs import CACHE_LINE
from srcad.compiler.backends.native.loops.dependence import accesses_in
from srcad.compiler.backends.native.loops.indices import counter, is_static, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Allocate,
    Buffer,
    For,
    Kernel,
    Load,
    Program,
    Role,
    Statement,
    Store,
    bodies_of,
    programs_in,
    walk,
)
from srcad.compiler.backends.native.loops.partial_sums import accesses_between_kernels
from srcad.compiler.backends.native.loops.rounding import exact_results
from srcad.compiler.backends.native.lowering.builder import Builder, is_tiny
from srcad.compiler.backends.native.passes.layouts import movable_buffers, summed_apart
from srcad.compiler.backends.native.passes.ordering import WINDOW, Followers, Item
from srcad.compiler.backends.native.passes.row_groups import (
    RowGroup,
    bytes_reached,
    counters_in,
    is_side_by_side,
    kernels_in,
)

T = TypeVar("T")

# In bytes. A tile stays in a core's own cache, and the arrays that are tiled would not.
_TILE, _LARGE = 2**17, 2**20
# Vectors that one kernel goes through again and again had best stay in the nearest cache.
_STRIP = 2**14
# A tile has a multiple of this many rows where they lie side by side in memory, and fill vectors.
_LANES = 64
# Memory is fetched well only in runs of about so many entries.
_PAGE = 512
# So many rows share each fetch of what does not depend on the row, unless they are too long.
_FEWEST_ROWS = 8
# A group is complete once so many kernels or loops could not join it.
_PATIENCE = 12


def tile(program: Program, is_procedure: bool) -> None:
    buffers = {access.buffer for access in accesses_in(program.body)}
    if sum(largest_size(buffer.shape) * buffer.dtype.itemsize for buffer in buffers) > _LARGE:
        # What a procedure's callers do with its results is out of sight.
        exact = exact_results(programs_in(program), program.outputs if is_procedure else ())
        _Tiler(program, exact).visit(program.body)


class _Tiler:
    def __init__(self, program: Program, exact: set[Var | Buffer]) -> None:
        self.program, self.exact, self.item_of = program, exact, cache(Item.of)
        # The loops over tiles, and the statements that no group can start at.
        self.loops: set[Statement] = set()
        self.passed: set[Statement] = set()

    def visit(self, body: list[Statement]) -> None:
        body[:] = [new for old in body for new in self._with_own_totals(old)]
        position = 0
        while position < len(body):
            statement = body[position]
            if statement in self.passed:
                position += 1
            elif any(self._tiles(body, position, height) for height in self._heights(statement)):
                position = 0
            else:
                self.passed.add(statement)
                for inner in () if isinstance(statement, Kernel) else bodies_of(statement):
                    self.visit(inner)

    def _with_own_totals(self, statement: Statement) -> list[Statement]:
        """A backward loop need then not wait for what the forward one's sums add to its totals."""
        result = [statement]
        if isinstance(statement, For) and self._heights(statement):
            seen = accesses_between_kernels(statement, self.exact) or ()
            inside = {access.buffer for access in accesses_in([*kernels_in(statement)])}
            totals = {a.buffer for a in seen if a.writes and is_tiny(a.buffer.shape)} - inside
            for total in sorted(totals, key=lambda buffer: buffer.serial):
                result = summed_apart(result, total)
        return result

    def _heights(self, statement: Statement) -> list[Index]:
        """If it touches much memory, the first length of its first kernel, and the longest."""
        if not isinstance(statement, For | Kernel) or statement in self.loops:
            return []
        counters = counters_in(statement)
        for kernel in kernels_in(statement):
            # One access to each array tells enough.
            accesses = {s.buffer: s for s in kernel.body if isinstance(s, Load | Store)}
            variables = [*kernel.axes, *counters]
            size = sum(bytes_reached(each, variables) for each in accesses.values())
            if size > _TILE and (lengths := [n for n in kernel.extents if n != 1]):
                return [*dict.fromkeys((lengths[0], max(lengths, key=highest)))]
        return []

    def _tiles(self, body: list[Statement], first: int, height: Index) -> bool:
        """Tiles a statement with those after it that can go with it. Returns whether it did."""
        group, after, refused = RowGroup(height, self.exact), Followers(), 0
        inside, before, placed = group.members, list[Statement](), (0, 0)
        for item in map(self.item_of, body[first : first + WINDOW]):
            if item.is_barrier or refused > _PATIENCE:
                break
            # A kernel's checks are of positions that it has loaded, and fixed ones need none.
            inside.guards = any(each.guards for each in inside.items) and not _is_fixed(item)
            is_bound, is_late = inside.hold_back(item), after.hold_back(item)
            is_wanted = is_bound or height in self._heights(item.statement)
            if (
                is_wanted
                and not is_late
                and item.statement not in self.loops
                and group.admits(item)
            ):
                placed = len(before), len(after.items)
            elif not inside.items:
                return False
            elif is_bound or is_late:
                after.add(item)
                refused += isinstance(item.statement, For | Kernel)
            else:
                before.append(item.statement)
        if not group.reused_bytes() * highest(height) > _LARGE:
            return False
        handed_on = self._handed_on(group, body)
        if (rows := _rows_in_tile(group, handed_on)) is None:
            return False
        later = [item.statement for item in after.items[: placed[1]]]
        loop = _loop(group, rows, handed_on)
        body[first : first + sum(placed) + len(inside.items)] = [
            *before[: placed[0]],
            *loop,
            *later,
        ]
        self.loops.add(loop[-1])
        _move_births(body, loop[-1], handed_on)
        self.item_of.cache_clear()
        return True

    def _handed_on(self, group: RowGroup, body: list[Statement]) -> dict[Buffer, int]:
        """The temporaries that only the group uses, and by rows, each with the axis of those."""
        members = [item.statement for item in group.members.items]
        births = [s for s in (*body, *walk(members)) if isinstance(s, Allocate)]
        touches = Counter(access.buffer for access in accesses_in(self.program.body))
        touches.subtract(a.buffer for a in accesses_in([*group.axes]))
        movable, found = movable_buffers(self.program), {}
        for buffer in (birth.buffer for birth in births):
            indices = [a.index or () for a in group.accesses if a.buffer is buffer]
            is_private = touches[buffer] == 1 and buffer in movable and bool(indices)
            for axis in range(len(buffer.shape)) if is_private else ():
                is_sized = is_static(buffer.shape[:axis] + buffer.shape[axis + 1 :])
                is_by_rows = all(index[axis] is group.row for index in indices)
                if buffer.role is Role.TEMPORARY and is_sized and is_by_rows:
                    found[buffer] = axis
        return found


def _is_fixed(item: Item) -> bool:
    """Whether its lengths and positions follow from its own axes alone."""
    axes = item.statement.axes if isinstance(item.statement, Kernel) else ()
    return all(variable in axes for variable in item.uses if variable.dtype.kind in "iu")


def _rows_in_tile(group: RowGroup, handed_on: dict[Buffer, int]) -> int | None:
    """None if there would be but one tile."""
    height, size, largest = group.height, group.reused_bytes(), max(group.sizes.values())
    is_across = any(
        2 * group.sizes.get(access.buffer, 0) >= largest and is_side_by_side(access, group.row)
        for access in group.accesses
        if group.row in variables_in(access.index or ())
    )
    unit = _LANES if is_across else _FEWEST_ROWS if _FEWEST_ROWS * size < _LARGE else 1
    wide = {buffer for buffer, size in group.sizes.items() if size > CACHE_LINE}
    if is_across and wide - handed_on.keys() - group.held:
        unit = _PAGE if _PAGE * sum(map(group.sizes.__getitem__, group.held)) < _LARGE else unit
    # Several tiles are needed to keep the threads busy.
    most = min((_STRIP if group.repeats else _TILE) / size, highest(height) / _FEWEST_ROWS)
    rows = max(int(most) // unit, 1) * unit
    if isinstance(height, int):
        # A size that divides the height spares each kernel the code for a last, partial vector.
        sizes = range(rows, rows // 2, -(_FEWEST_ROWS if is_across else 1))
        rows = next((n for n in sizes if height % n == 0), rows)
    return rows if highest(height) >= 2 * rows else None


def _loop(group: RowGroup, rows: int, handed_on: dict[Buffer, int]) -> list[Statement]:
    build, height = Builder(), group.height
    with build.loop(build.quotient(height + rows - 1, rows)) as number:
        is_even = isinstance(height, int) and height % rows == 0
        count = rows if is_even else build.smaller(rows, height - number * rows)
        for kernel, axis in group.axes.items():
            inner, place = counter(count), kernel.axes.index(axis)
            kernel.body = Copier({axis: number * rows + inner}).body(kernel.body)
            kernel.axes = _with(kernel.axes, place, inner)
            kernel.extents = _with(kernel.extents, place, count)
            for access in kernel.body:
                if isinstance(access, Load | Store) and access.buffer in handed_on:
                    access.index = _with(access.index, handed_on[access.buffer], inner)
        build.body += [item.statement for item in group.members.items]
    for buffer, place in handed_on.items():
        _shrink(buffer, place, rows)
    return build.body


def _with(items: tuple[T, ...], position: int, item: T) -> tuple[T, ...]:
    return *items[:position], item, *items[position + 1 :]


def _shrink(buffer: Buffer, axis: int, rows: int) -> None:
    """Its axes keep their order in memory."""
    buffer.shape, size = _with(buffer.shape, axis, rows), 1
    for k in sorted(range(len(buffer.shape)), key=lambda k: (highest(buffer.strides[k]), -k)):
        buffer.strides = _with(buffer.strides, k, size)
        size *= int(highest(buffer.shape[k]))


def _move_births(body: list[Statement], loop: Statement, buffers: dict[Buffer, int]) -> None:
    """Each tile gets room of its own, so that threads can take them."""
    births = [s for s in body if isinstance(s, Allocate) and s.buffer in buffers]
    body[:] = [statement for statement in body if statement not in births]
    bodies_of(loop)[0][:0] = births
    for birth in walk([loop]):
        if isinstance(birth, Allocate) and birth.buffer in buffers:
            birth.size = int(largest_size(birth.buffer.shape))
