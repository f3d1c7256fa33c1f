"""Takes the kernels that read one large matrix through it together, a tile of rows at a time.

    z = X @ w                       for each tile:
    r = f(z)               ->           z[tile] = X[tile] @ w
    g += r @ X                          r[tile] = f(z[tile])
                                        g += r[tile] @ X[tile]

So the gradient of a regression fetches its data from memory once. Likewise, a kernel that goes
through long vectors again and again, as for the bins of a histogram, takes them a strip at a time.
"""

from collections.abc import Iterator

from srcad.compiler.affine.bounds import highest
from srcad.compiler.affine.forms import Index, Var, variables_in
from srcad.compiler.backends.native.loops.copying import Copier, can_be_copied
from srcad.compiler.backends.native.loops.costs import work_of
from srcad.compiler.backends.native.loops.dependence import Access, Box, accesses_in
from srcad.compiler.backends.native.loops.indices import counter, largest_size
from srcad.compiler.backends.native.loops.nodes import (
    Buffer,
    Kernel,
    Load,
    Statement,
    bodies_of,
    locals_of,
)
from srcad.compiler.backends.native.lowering.builder import Builder
from srcad.compiler.backends.native.passes.ordering import WINDOW, Followers, Item, renamed

# In bytes. A tile stays in a core's own cache, and a matrix that is tiled would not.
_TILE, _LARGE = 2**17, 2**20
_FEWEST_ROWS = 8
# A strip has so many entries, which stay in the nearest cache. Dearer points hide their fetches.
_STRIP, _FEWEST_STRIPS, _LIGHT_POINT = 2**10, 16, 48

Member = tuple[Kernel, Var]


def tile(body: list[Statement]) -> None:
    firsts: dict[tuple[Buffer, Index], int] = {}
    for position, statement in enumerate(body):
        if not isinstance(statement, Kernel):
            for inner in bodies_of(statement):
                tile(inner)
            continue
        for matrix, height in _matrices(statement):
            first = firsts.get((matrix, height), -WINDOW)
            span = body[first : position + 1] if position - first < WINDOW else []
            if span and (tiled := _tiled(span, matrix, height)):
                body[first : position + 1] = tiled
                rest = body[first + len(tiled) :]
                tile(rest)
                body[first + len(tiled) :] = rest
                return
            firsts[matrix, height] = position


def cut_into_strips(body: list[Statement]) -> None:
    rebuilt: list[Statement] = []
    for statement in body:
        for inner in bodies_of(statement):
            cut_into_strips(inner)
        if isinstance(statement, Kernel) and (found := _repeated_axis(statement)):
            rebuilt += _loop([(statement, found[0])], found[1], _STRIP)
        else:
            rebuilt.append(statement)
    body[:] = rebuilt


def _repeated_axis(kernel: Kernel) -> tuple[Var, Index] | None:
    """A long axis and its length, if the other axes only repeat what is fetched along it."""
    if len(kernel.axes) < 2 or work_of(kernel.body) > _LIGHT_POINT or not can_be_copied(kernel):
        return None
    inner = {*kernel.axes, *locals_of(kernel.body)}
    places = [inner.intersection(variables_in(a.index or ())) for a in accesses_in(kernel.body)]
    for axis, length in zip(kernel.axes, kernel.extents, strict=True):
        along = [place for place in places if axis in place]
        is_repeated = largest_size(kernel.extents) >= _FEWEST_ROWS * highest(length)
        is_long = isinstance(length, int) and length > _FEWEST_STRIPS * _STRIP
        if is_long and is_repeated and along and all(place == {axis} for place in along):
            return axis, length
    return None


def _matrices(kernel: Kernel) -> Iterator[tuple[Buffer, Index]]:
    """The large matrices that it reads row by row, each with the number of those rows."""
    extents = dict(zip(kernel.axes, kernel.extents, strict=True))
    loads = (s for s in kernel.body if isinstance(s, Load) and len(s.index) == 2)
    for buffer, row in dict.fromkeys((load.buffer, load.index[0]) for load in loads):
        is_large = largest_size(buffer.shape) * buffer.dtype.itemsize > _LARGE
        if isinstance(row, Var) and row in extents and is_large and _rows_in_tile(buffer):
            yield buffer, extents[row]


def _rows_in_tile(matrix: Buffer) -> int:
    width = matrix.shape[1]
    if not isinstance(width, int) or width < 1 or matrix.strides[1] != 1:
        return 0
    least = _FEWEST_ROWS * width * matrix.dtype.itemsize
    return max(_TILE // least, 1) * _FEWEST_ROWS if least < _LARGE else 0


def _tiled(span: list[Statement], matrix: Buffer, height: Index) -> list[Statement] | None:
    """The same statements with the first and the last in one loop, if their order allows it."""
    row, inside, after = counter(height), Followers(), Followers()
    before: list[Statement] = []
    members: list[Member] = []
    accesses: set[Access] = set()
    varying: set[Var] = set()
    for item in map(Item.of, span):
        statement, is_end = item.statement, item.statement in (span[0], span[-1])
        if item.is_barrier:
            return None
        # A kernel's checks are of positions that it has loaded, on which fixed ones do not rely.
        inside.guards = any(each.guards for each in inside.items) and not _is_fixed(item)
        if not (is_end or inside.hold_back(item) or after.hold_back(item)):
            before.append(statement)
            continue
        for axis in () if after.hold_back(item) else _axes_of(statement, height):
            own = {renamed(access, {axis: row}) for access in accesses_in([statement])}
            is_by_rows = Box((row,), varying | item.indices).independent(accesses, own)
            if is_by_rows and isinstance(statement, Kernel):
                members.append((statement, axis))
                inside.add(item)
                accesses |= own
                varying |= item.indices
                break
        else:
            if is_end:
                return None
            after.add(item)
    if not all(_reads_rows(member, matrix) for member in (members[0], members[-1])):
        return None
    loop = _loop(members, height, _rows_in_tile(matrix))
    return [*before, *loop, *(item.statement for item in after.items)]


def _is_fixed(item: Item) -> bool:
    """Whether its lengths and positions follow from its own axes alone."""
    axes = item.statement.axes if isinstance(item.statement, Kernel) else ()
    return all(variable in axes for variable in item.uses if variable.dtype.kind in "iu")


def _axes_of(statement: Statement, height: Index) -> list[Var]:
    if not isinstance(statement, Kernel) or not can_be_copied(statement):
        return []
    return [axis for axis, n in zip(statement.axes, statement.extents, strict=True) if n == height]


def _reads_rows(member: Member, matrix: Buffer) -> bool:
    accesses = accesses_in([member[0]])
    return any(a.buffer is matrix and a.index and a.index[0] is member[1] for a in accesses)


def _loop(members: list[Member], height: Index, rows: int) -> list[Statement]:
    # A size that divides the height spares each kernel the code for a last, partial vector.
    sizes = range(rows, rows // 4, -_FEWEST_ROWS)
    even = next((size for size in sizes if isinstance(height, int) and height % size == 0), None)
    build, rows = Builder(), even or rows
    with build.loop(build.quotient(height + rows - 1, rows)) as number:
        count = even or build.smaller(rows, height - number * rows)
        for kernel, axis in members:
            inner = counter(count)
            body = Copier({axis: number * rows + inner}).body(kernel.body)
            pairs = zip(kernel.axes, kernel.extents, strict=True)
            axes, extents = zip(
                *((inner, count) if a is axis else (a, n) for a, n in pairs), strict=True
            )
            build.emit(Kernel(axes, extents, body))
    return build.body
