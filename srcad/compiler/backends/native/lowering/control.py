"""Blocks, branches and loops."""

from itertools import permutations
from typing import Any

from srcad import runtime
from srcad.compiler.affine.forms import Index, next_serial
from srcad.compiler.backends.native.loops.indices import FALSE, FLAG, known
from srcad.compiler.backends.native.loops.nodes import Branch, Check, While
from srcad.compiler.backends.native.lowering.calls import lower_call
from srcad.compiler.backends.native.lowering.carriers import Cell, LoopCarriers, branch_carrier
from srcad.compiler.backends.native.lowering.context import Context
from srcad.compiler.backends.native.lowering.outcomes import Abandon
from srcad.compiler.backends.native.lowering.ownership import LoopUses
from srcad.compiler.backends.native.lowering.shaping import range_length
from srcad.compiler.ir import nodes as ir
from srcad.kinds import Array, Scalar


def lower_block(build: Context, block: ir.Block) -> list[Any]:
    """Returns the lowered yields."""
    if any(map(_never_returns, block.body)):
        first: Any = block.body[0]
        if _never_returns(first) and len(first.args) == 2:
            lower_call(build, first)  # it says how far the code came, so Python need not find out
        raise Abandon
    for statement in block.body:
        if isinstance(statement, ir.Call):
            lower_call(build, statement)
            continue
        if isinstance(statement, ir.If):
            results = _lower_if(build, statement)
        else:
            results = _lower_loop(build, statement)
        build.values.update(zip(statement.results, results, strict=True))
    yields: list[Any] = build.read(block.yields)
    return yields


def _never_returns(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Call) and (
        statement.function is runtime.leave or statement.function is runtime.throw
    )


def _flowing(build: Context, lowered: list[Any], targets: list[ir.Value]) -> list[Any]:
    """Constants and numbers as values of the kinds that they flow into."""

    def converted(item: Any, kind: Any) -> Any:
        if isinstance(kind, Scalar):
            return build.cast(build.number(0 if item is ir.UNDEFINED else item), kind.dtype)
        return build.array(item) if isinstance(kind, Array) and item is not ir.UNDEFINED else item

    return [converted(item, target.kind) for item, target in zip(lowered, targets, strict=True)]


def _attempt(build: Context, block: ir.Block, targets: list[ir.Value]) -> list[Any]:
    """Lowers a block that may not run. If it cannot finish, its yields are undefined."""
    try:
        return _flowing(build, lower_block(build, block), targets)
    except Abandon:
        build.emit(Check(FALSE))
        return [ir.UNDEFINED] * len(targets)


def _shared_cells(build: Context, statement: ir.If) -> dict[ir.Value, Cell]:
    """A number that only leaves nested branches has one cell, and not one for each of them."""
    cells = {each: build.cells.pop(each) for each in statement.results if each in build.cells}
    for arm, other in permutations(ir.blocks_of(statement)):
        inner = {result for each in arm.body if type(each) is ir.If for result in each.results}
        for result, item, absent in zip(statement.results, arm.yields, other.yields, strict=True):
            if absent is not ir.UNDEFINED or type(item) is not ir.Value:
                continue
            if item in inner and isinstance(result.kind, Scalar) and item.kind == result.kind:
                inner.remove(item)
                cells[result] = build.cells[item] = cells.get(result) or Cell(build, result.kind)
    return cells


def _lower_if(build: Context, statement: ir.If) -> list[Any]:
    condition = build.cast(build.number(build.read(statement.condition)), FLAG)
    if known(condition) is not None:
        taken = lower_block(build, statement.then if known(condition) else statement.orelse)
        if all(item is not ir.UNDEFINED for item in taken):
            return _flowing(build, taken, statement.results)
        taken = _flowing(build, taken, statement.results)
        return [
            branch_carrier(build, result, [], 0).get() if item is ir.UNDEFINED else item
            for result, item in zip(statement.results, taken, strict=True)
        ]
    cells = _shared_cells(build, statement)
    border, branch = next_serial(), Branch(condition, [], [])
    sides = []
    for body, block in (branch.then, statement.then), (branch.orelse, statement.orelse):
        with build.region(body):
            sides.append(_attempt(build, block, statement.results))
    carriers = [
        cells.get(result)
        or branch_carrier(build, result, [x for x in pair if x is not ir.UNDEFINED], border)
        for result, *pair in zip(statement.results, *sides, strict=True)
    ]
    for body, yields in zip((branch.then, branch.orelse), sides, strict=True):
        with build.region(body):
            for carrier, item in zip(carriers, yields, strict=True):
                if item is not ir.UNDEFINED:
                    carrier.put(item)
    build.emit(branch)
    return [carrier.get() for carrier in carriers]


def _lower_loop(build: Context, loop: ir.Loop) -> list[Any]:
    params = loop.body.params
    carried = _flowing(build, build.read(loop.inits), params)
    start: Index = 0
    step: Index = 1
    count: Index | None = None
    if loop.bounds is not None:
        start, stop, step = (build.moderate(build.integer(n)) for n in build.read(loop.bounds))
        count = range_length(build, start, stop, step)

    carriers = LoopCarriers(build, loop, carried)
    with build.loop(count) as counter:
        current = carriers.current()
        if loop.condition is not None:
            build.emit(While(build.cast(current[loop.condition], FLAG)))
        build.values.update(zip(params, current, strict=True))
        if loop.index is not None:
            position = count - 1 - counter if loop.reverse and count is not None else counter
            build.values[loop.index] = start + build.exact("multiply", position, step)
        build.loop_uses.append(LoopUses(loop, build.ownership))
        carriers.advance(_attempt(build, loop.body, params))
        build.loop_uses.pop()
    return carriers.final()
