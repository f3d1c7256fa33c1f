"""NumPy functions as differentiable functions of PyTorch and of JAX. Neither is a dependency."""

from collections.abc import Callable
from typing import Any

from srcad.interop.calls import Bridge

__all__ = ["as_jax", "as_torch"]


def as_torch(f: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`f` as a function of CPU tensors, which `torch.autograd` differentiates through srcad.

    Tensors, also in tuples, lists and dicts, reach `f` as NumPy arrays; anything else is passed as
    it is. `options` are those of `vjp`, such as `backend` and `overrides`.
    """
    bridge = Bridge(f, "as_torch", options)
    from srcad.interop import to_torch

    return bridge.named(to_torch.wrapped(bridge))


def as_jax(f: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`f` as a function of JAX arrays, which `jax.grad` differentiates through srcad.

    It works under `jit`, `vmap` and `scan`, where `f` must be pure, and must give results whose
    shapes follow from those of its arguments. It is then tried once on ones to learn them, unless
    `result_shape` gives a `jax.ShapeDtypeStruct` for each. Other `options` are those of `vjp`.
    """
    result_shape = options.pop("result_shape", None)
    bridge = Bridge(f, "as_jax", options)
    from srcad.interop import to_jax

    return bridge.named(to_jax.wrapped(bridge, result_shape))
