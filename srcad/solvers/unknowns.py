"""A root in the form that the user has it: a number, an array, or a structure of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.solvers import memory
from srcad.solvers.calls import Call
from srcad.solvers.closures import Slot, as_real, unpacked
from srcad.solvers.newton import Equations
from srcad.solvers.outputs import follow_last_call
from srcad.solvers.problems import Unsolved, with_value
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array


def flattened(value: Any, is_complex: bool) -> Any:
    """A residual as a real vector."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return np.concatenate([flattened(part, is_complex) for part in value])
    flat = np.asarray(value).reshape(-1) * 1.0
    return as_real(flat) if is_complex else flat


def size_of(guesses: Any) -> float:
    return 0.0 if guesses is None else float(memory.magnitude(guesses))


class Unknowns:
    """The floats in `like`, laid out in one real vector."""

    def __init__(self, like: Any) -> None:
        self.like, self.leaves = like, list(structures.leaves(like))
        self.is_complex = any(map(np.iscomplexobj, self.leaves))
        self.slots: list[Any] = []
        start = 0
        for leaf in self.leaves:
            if not structures.is_plain(leaf):
                raise Unsolved(
                    f"its result holds a {type(leaf).__name__}",
                    "Return numbers and arrays, or a tuple, list or dict of them.",
                )
            shape = leaf.shape if type(leaf) is np.ndarray else None
            size, kind = math.prod(np.shape(leaf)), np.complex128 if self.is_complex else np.float64
            self.slots.append(tuple(Slot(start, size, shape, kind, self.is_complex)))
            start += size * (1 + self.is_complex)
        self.vector: Array = np.array(flattened(self.leaves, self.is_complex), float)

    def on_vectors(self, residual: Callable[[Any], Any]) -> Callable[[Any], Any]:
        like, slots, is_complex = self.like, self.slots, self.is_complex
        slot = slots[0]

        def of_one(x: Any) -> Any:
            return flattened(residual(unpacked(x.copy(), *slot)), is_complex)

        def of_several(x: Any) -> Any:
            parts = [unpacked(x.copy(), *each) for each in slots]
            return flattened(residual(structures.with_leaves(like, parts)), is_complex)

        return of_one if structures.is_plain(like) else of_several

    def restored(self, call: Call, x: Any) -> Any:
        """`like`, with the derivative of the vector `x`."""
        parts = [
            with_value(call.level, leaf, call.level.call(unpacked, x, *slot))
            for leaf, slot in zip(self.leaves, self.slots, strict=True)
        ]
        return structures.with_leaves(self.like, parts)


def root_of(
    call: Call,
    residual: Callable[[Any], Any],
    owner: Any,
    found: Any,
    guesses: Any,
    are_separate: bool = False,
    slack: float = 0.0,
) -> Any:
    """The root that the solver `found` from `guesses`, with its derivative."""
    unknowns = Unknowns(found)
    # The two parts of a complex unknown share an equation.
    are_separate = are_separate and not unknowns.is_complex
    on_vectors, x = unknowns.on_vectors(residual), unknowns.vector
    memory.allow_for(call, on_vectors, x, guesses)
    call.fill_caches(on_vectors, x.copy())
    with call.rewound():
        scale = size_of(guesses)
        slack = slack or (0.0 if scale else 1e-12)
        x = Equations(call.afresh(on_vectors), owner, x, scale, slack, are_separate).root(call)
    follow_last_call(call, on_vectors, x)
    return unknowns.restored(call, x)
