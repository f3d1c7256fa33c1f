"""What the compiler can be asked for, as plain data that can key a cache."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from srcad.datatypes import dataclass

Selector = int | str


@dataclass(frozen=True)
class Gradient:
    """`wrt` holds positions and names; the result is a tuple if `is_tuple`."""

    wrt: tuple[Selector, ...] = (0,)
    is_tuple: bool = False
    has_aux: bool = False
    with_value: bool = False
    unconnected: str = "zero"
    sums: bool = False  # the result may have any size, and is summed


@dataclass(frozen=True)
class Jacobian:
    """With `of_gradient` it is the Hessian."""

    wrt: tuple[Selector, ...] = (0,)
    is_tuple: bool = False
    mode: str = "auto"
    of_gradient: bool = False
    has_aux: bool = False
    is_sparse: bool = False


@dataclass(frozen=True)
class Map:
    """`vmap`. The first `shared` arguments come before those that `in_axes` speaks of."""

    in_axes: int | tuple[int | None, ...] | None = 0
    shared: int = 0

    def axes_for(self, count: int) -> tuple[int | None, ...]:
        axes = self.in_axes
        given = axes if isinstance(axes, tuple) else (axes,) * (count - self.shared)
        return (None,) * self.shared + given


@dataclass(frozen=True)
class Tangent:
    """`jvp`, called with the primals and then their tangents."""

    has_aux: bool = False


@dataclass(frozen=True)
class HessianProduct:
    """`hvp`, called with the point, the vector and then the other arguments."""


class Mode(enum.Enum):
    PULL = "pull"  # also takes cotangents of the outputs, and gives the inputs' gradients
    PUSH = "push"  # also takes tangents of the inputs, and gives those of the outputs
    FUSED = "fused"  # gives every output, and then the gradients of one that is a real scalar


class Transform(NamedTuple):
    """`inputs` and `outputs` are the positions of those that have shadows."""

    mode: Mode
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def shadows(self) -> int:
        """How many more arguments the transformed kernel takes."""
        return {Mode.PULL: len(self.outputs), Mode.PUSH: len(self.inputs)}.get(self.mode, 0)


@dataclass(frozen=True)
class Derived:
    """A piece's kernel, under these transforms, innermost first.

    The function of such a call takes back the draws and plain calls of an attempt that failed.
    """

    kernel: Any
    transforms: tuple[Transform, ...]

    @property
    def is_live(self) -> bool:
        """Whether its sites make their calls, as opposed to repeating the results."""
        return all(each.mode is Mode.FUSED for each in self.transforms)


Job = Gradient | Jacobian | Map | Tangent | HessianProduct | Derived
