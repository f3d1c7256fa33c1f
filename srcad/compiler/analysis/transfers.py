"""Whether each transfer of memory can be differentiated as if it passed a value.

It can if the giver is never used again, or if nothing writes to the memory while both hold it.
"""

from collections.abc import Iterable

from srcad.compiler.analysis.aliasing import Family, Memory, Transfer
from srcad.compiler.analysis.graphs import reachable


def first_shared_write(memory: Memory) -> Transfer | None:
    """A transfer after which one holder may see a write that was made through another."""
    for transfer in memory.transfers:
        region = transfer.source.region
        if region.writes and not is_move(transfer) and _written_while_shared(transfer):
            return transfer
    return None


def is_move(transfer: Transfer) -> bool:
    site, depth = transfer.site, transfer.source.depth
    later = (use for use in transfer.source.uses if use.latest(depth) > site.position)
    return not transfer.doubled and all(use.excludes(site, depth) for use in later)


def _written_while_shared(transfer: Transfer) -> bool:
    source, site = transfer.source, transfer.site
    receivers = downstream([transfer.target])
    # A receiver that is older than the transfer gets the memory in a later pass of a loop.
    start = min(site.position, *(family.born.position - 1 for family in receivers))
    end = max(site.position, *(family.last_use for family in receivers))
    writes = source.region.writes
    during = any(start < position < end for position in writes)
    for writer in source.region.written:
        # An array that each pass makes anew matters only if it is the one handed over.
        is_anew = not writer.receives and writer.born.position > start
        if is_anew and (writer is not source or source.last_write <= site.earliest(source.depth)):
            continue
        if writer.last_write > start and (during or writer in receivers):
            return True
    return False


def downstream(families: Iterable[Family]) -> set[Family]:
    """The families, and all that their memory may be handed on to."""
    return reachable(families, lambda family: (each.target for each in family.transfers))
