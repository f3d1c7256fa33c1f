"""Chooses how a loop is specialised: whole, with its first pass apart, or pass by pass."""

from __future__ import annotations

from collections.abc import Callable

from srcad.compiler.specialize import buffers, growing, regions, tables
from srcad.compiler.specialize.abstract import DEAD, Growing, Packed, Ref
from srcad.compiler.specialize.machine import Machine, NeverStatic
from srcad.errors import NotStatic

Step = Callable[[], None]
Unrolling = Callable[[int], Step | None]

# A loop that cannot be typed as a loop is unrolled, if it has no more passes than this.
MAX_UNROLLED_PASSES = 32


def specialise(
    machine: Machine,
    whole: Callable[[bool], None],
    peel: Callable[[], Step],
    unrolling: Unrolling = lambda limit: None,
) -> None:
    """`whole(may_peel)` emits the loop. `peel()` emits one pass, and gives what emits the rest.

    `unrolling(limit)` gives what emits every pass, or None if there are more than `limit`.
    """
    try:
        return _with_lists(machine, lambda: whole(True), unrolling)
    except NeverStatic:
        raise
    except NotStatic as error:
        failure = error
    differs = isinstance(failure, regions.FirstPassDiffers)
    if not differs and (unrolled := unrolling(MAX_UNROLLED_PASSES)):
        return unrolled()
    try:
        with machine.attempt():
            return _with_lists(machine, peel(), lambda limit: None)
    except NeverStatic:
        raise
    except NotStatic:
        if not differs:
            raise failure from None
    if unrolled := unrolling(MAX_UNROLLED_PASSES):
        return unrolled()
    return _with_lists(machine, lambda: whole(False), unrolling)


def _next_form(machine: Machine, ref: Ref) -> Callable[[Machine, Ref], object]:
    contents = machine.store[ref.location]
    if type(contents) is tuple and ref.is_kept and ref.row is not None:
        return growing.start
    if isinstance(contents, Growing):
        return buffers.start if contents.last is DEAD else growing.pack
    return buffers.start if isinstance(contents, Packed) else tables.pack


def _with_lists(machine: Machine, emit: Step, unrolling: Unrolling) -> None:
    """Tries again for each list that has to change its form before the loop."""
    with machine.attempt():
        while True:
            try:
                with machine.attempt():
                    return emit()
            except growing.Unpacked as error:
                if error.regions != machine.regions:
                    raise
                _next_form(machine, error.ref)(machine, error.ref)
            except regions.ListsGrow as error:
                # A short list stays a list of values, which may differ in kind and shape.
                if unrolling(
                    MAX_UNROLLED_PASSES if machine.frame.trusted else machine.longest_listed
                ):
                    raise NotStatic(error.reason) from None
                machine.has_long_lists = True
                for ref in error.refs:
                    growing.start(machine, ref)
