"""What the compiler can be asked for, as plain data that can key a cache."""

from __future__ import annotations

from dataclasses import dataclass

Selector = int | str


@dataclass(frozen=True)
class Gradient:
    """`wrt` holds positions and names; the result is a tuple if `is_tuple`."""

    wrt: tuple[Selector, ...] = (0,)
    is_tuple: bool = False
    has_aux: bool = False
    with_value: bool = False
    unconnected: str = "zero"


@dataclass(frozen=True)
class Jacobian:
    """With `of_gradient` it is the Hessian."""

    wrt: tuple[Selector, ...] = (0,)
    is_tuple: bool = False
    mode: str = "auto"
    of_gradient: bool = False


@dataclass(frozen=True)
class Tangent:
    """`jvp`, called with the primals and then their tangents."""


@dataclass(frozen=True)
class HessianProduct:
    """`hvp`, called with the point, the vector and then the other arguments."""


Job = Gradient | Jacobian | Tangent | HessianProduct
