"""Drops each snapshot that nobody could tell from its source.

Either no write falls within the copy's life, or the source is private and is never used again.
"""

from __future__ import annotations

from srcad import runtime as rt
from srcad.compiler.analysis.aliasing import Family, Memory
from srcad.compiler.analysis.transfers import downstream, is_move
from srcad.compiler.ir.nodes import Block, Call, If, Loop, Value, all_blocks, calls_in, substitute
from srcad.compiler.ir.subroutines import Subroutine
from srcad.compiler.ir.verifier import verified
from srcad.compiler.optimize.naming import inherit_name
from srcad.kinds import Array
from srcad.rules.entry import Form, View


@verified
def drop_copies(block: Block) -> None:
    snapshots = [call for call in calls_in(block) if call.function is rt.snapshot]
    if not snapshots:
        return
    memory = Memory(block)
    borrowed = borrowed_families(memory, block)
    replacements: dict[Value, Value] = {}
    dropped: set[Call] = set()
    # A copy of a copy goes first, so that the first copy is judged with all the uses it takes on.
    for call in reversed(snapshots):
        source, (copy,) = call.subject, call.results
        if not (isinstance(source.kind, Array) and isinstance(copy.kind, Array)):
            continue
        if copy.kind.contiguous > source.kind.contiguous and memory.family(copy).reshaped:
            continue
        if _is_never_told_apart(memory, call) or is_spent(memory, source, call, borrowed):
            memory.family(source).uses.remove(memory.site[call])
            memory.merge(copy, source)
            replacements[copy] = source
            dropped.add(call)
            inherit_name(source, copy)
    for call in snapshots:
        if call in dropped:
            source = replacements[call.results[0]]
            replacements[call.results[0]] = replacements.get(source, source)
    for inner in all_blocks(block):
        inner.body = [statement for statement in inner.body if statement not in dropped]
    substitute(block, replacements)


def _is_never_told_apart(memory: Memory, call: Call) -> bool:
    source, (copy,) = call.subject, call.results
    family, site = memory.family(copy), memory.site[call]
    if family.region.escapes or family.region.writes:
        return False
    if family.transfers:
        return not memory.overwritten(source, site)
    return not memory.written_between(source, site, family.last_use)


def is_spent(memory: Memory, source: Value, call: Call, borrowed: set[Family]) -> bool:
    """Whether the array is private, and this call is the last to use it."""
    family, site = memory.family(source), memory.site[call]
    if family.root is not source or family in borrowed:
        return False
    return family.last_use <= site.position and all(map(is_move, family.transfers))


def borrowed_families(memory: Memory, block: Block) -> set[Family]:
    """The families whose memory may be reached in some other way, or may be read-only."""
    families = memory.families()
    pending = [family for family in families if family.external]
    pending += [
        memory.family(result)
        for call in calls_in(block)
        if _may_borrow(call) and not (call.results and call.results[0] in memory.view)
        for result in call.results
        if isinstance(result.kind, Array)
    ]
    for transfer in memory.transfers:
        carried = isinstance(transfer.statement, If | Loop)
        if not (carried and is_move(transfer) and transfer.whole):
            pending += [transfer.target, transfer.source]
    return downstream(pending)


def _may_borrow(call: Call) -> bool:
    """One of several results, or that of a call which is not known in detail, may be a view."""
    if call.entry.form is Form.MEMORY:
        return False
    if type(call.function) is Subroutine:
        return call.function.gradients_of is None
    return call.unpack or call.entry.user or call.entry.view is not View.NEVER
