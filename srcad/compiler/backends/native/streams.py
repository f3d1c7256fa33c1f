"""The random generators that one call of machine code draws from, through their C interface.

A draw cannot be taken back, so the generators' states are noted: at the start, and after each
effect that Python makes. If the call is abandoned, Python goes through the same states again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srcad.compiler.ir import nodes as ir

# A generator as machine code sees it. `RandomState` makes normal numbers in pairs.
STREAM = np.dtype(
    [("source", np.uintp), ("has_gauss", np.int64), ("gauss", np.float64)], align=True
)

States = list[tuple[Any, dict[str, Any]]]


class Streams:
    """`table` has the address of a `STREAM` for each draw, between `open` and `close`."""

    def __init__(self, draws: Sequence[ir.Call], objects: Mapping[ir.Value, Any]) -> None:
        self._operands, self._objects = [draw.args[0] for draw in draws], objects
        self.table = np.zeros(len(draws), np.uintp)
        self._streams = np.zeros(len(draws), STREAM)
        self._states: States = []
        self._locks: list[Any] = []
        self.history: deque[States] = deque()

    def open(self, is_noted: bool) -> None:
        from srcad.compiler.backends.native.support.cpython import capsule_pointer

        found = [self._objects.get(x) if type(x) is ir.Value else x for x in self._operands]
        generators = {id(each): each for each in found if each is not None}
        self._states = [(each, _state_of(each)) for each in generators.values()]
        if is_noted:
            self.history.append(self._states)
        sources = [_bit_generator(each) for each in generators.values()]
        for position, (source, (_, state)) in enumerate(zip(sources, self._states, strict=True)):
            spare = state.get("has_gauss", 0), state.get("gauss", 0.0)
            self._streams[position] = capsule_pointer(source.capsule), *spare
        first, positions = self._streams.ctypes.data, list(generators)
        self.table[:] = [
            0 if each is None else first + STREAM.itemsize * positions.index(id(each))
            for each in found
        ]
        # In one order, so that two threads cannot wait for each other.
        for _, source in sorted({id(source): source for source in sources}.items()):
            source.lock.acquire()
            self._locks.append(source.lock)

    def close(self) -> None:
        while self._locks:
            self._locks.pop().release()
        for (generator, before), (_, *spare) in zip(
            self._states, self._streams.tolist(), strict=False
        ):
            if "gauss" in before and spare != [before["has_gauss"], before["gauss"]]:
                generator.set_state(
                    _state_of(generator) | {"has_gauss": spare[0], "gauss": spare[1]}
                )
        self._states = []

    def rewind(self) -> None:
        """Puts the generators in the earliest states noted that they have not been put in yet."""
        for generator, state in self.history.popleft():
            if isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state


def _bit_generator(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator._bit_generator if is_legacy else generator.bit_generator


def _state_of(generator: Any) -> dict[str, Any]:
    is_legacy = isinstance(generator, np.random.RandomState)
    state: dict[str, Any] = (
        generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    )
    return state
