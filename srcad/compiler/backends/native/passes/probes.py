"""Looks for a NaN among the numbers that go into a gradient, if they are fewer than its entries.

    g = zeros(n, n)                         g = zeros(n, n)
    for i: g[i, i] += f(i)         ->       for i: g[i, i] += f(i);  probe += f(i) ** 2
    kernel i, j: probe += g[i, j] ** 2

A probe is there to find what 0 * inf has made, and that cannot reach an entry but by a store.
"""

import math

from srcad.compiler.backends.native.loops.copying import Copier
from srcad.compiler.backends.native.loops.costs import repetitions
from srcad.compiler.backends.native.loops.indices import known, largest_size
from srcad.compiler.backends.native.loops.nodes import Allocate, Kernel, Let, Load, Program, Store
from srcad.compiler.backends.native.passes.layouts import movable_buffers
from srcad.compiler.backends.native.passes.positions import Positions

# A smaller array is still in a cache when it is read again.
_FEWEST_ENTRIES = 2**15


def probe_stores(program: Program) -> None:
    for kernel in [statement for statement in program.body if isinstance(statement, Kernel)]:
        match kernel.body:
            case [Load() as load, Let(_, "multiply", args), *casts, Store() as total]:
                is_cast = all(isinstance(s, Let) and s.operation == "cast" for s in casts)
                is_square = is_cast and args == (load.result, load.result)
                is_large = largest_size(kernel.extents) >= _FEWEST_ENTRIES
                if total.buffer.is_probe and is_square and is_large:
                    _move(program, kernel, load, total)


def _move(program: Program, kernel: Kernel, load: Load, total: Store) -> None:
    positions, buffer = Positions(program), load.buffer
    if buffer.blank or buffer not in movable_buffers(program) or buffer not in positions.births:
        return
    writers = [writer for writer, _ in positions.writes[buffer] if isinstance(writer, Store)]
    stores = [s for s in writers if known(s.value) is None or not math.isfinite(known(s.value))]
    count = sum(math.prod(map(repetitions, positions.around[store])) for store in stores)
    if not count <= largest_size(kernel.extents):
        return
    setup = [
        s for s in program.body if isinstance(s, Allocate | Store) and s.buffer is total.buffer
    ]
    program.body[:] = [*setup, *(s for s in program.body if s is not kernel and s not in setup)]
    for store in stores:
        *steps, added = Copier({load.result: store.value}).body(kernel.body[1:])
        assert isinstance(added, Store)
        added.mask, home = store.mask, positions.home[store]
        home[home.index(store) + 1 : home.index(store) + 1] = [*steps, added]
