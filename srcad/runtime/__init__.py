"""The little that generated code imports. Everything here needs only NumPy."""

from srcad.runtime.arrays import (
    accurate_sum,
    add_to,
    dim,
    gather_gradient,
    last_writes,
    new_stack,
    pop,
    push,
    row_spans,
    scatter_add,
    snapshot,
    subtract_from,
)
from srcad.runtime.control import Unspecialized, leave, require, throw
from srcad.runtime.cotangents import cast, chain, chain_matmul, conform, unbroadcast
from srcad.runtime.session import recall
from srcad.runtime.structures import rebuilt

__all__ = [
    "Unspecialized",
    "accurate_sum",
    "add_to",
    "cast",
    "chain",
    "chain_matmul",
    "conform",
    "dim",
    "gather_gradient",
    "last_writes",
    "leave",
    "new_stack",
    "pop",
    "push",
    "rebuilt",
    "recall",
    "require",
    "row_spans",
    "scatter_add",
    "snapshot",
    "subtract_from",
    "throw",
    "unbroadcast",
]
