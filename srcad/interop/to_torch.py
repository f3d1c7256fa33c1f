"""A flat call as a `torch.autograd.Function`, in the form that `torch.func` can transform too."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from srcad.api.options import ArgumentError
from srcad.interop.calls import Bridge, FlatCall, Function

# By name, so that checking types needs no PyTorch.
torch: Any = importlib.import_module("torch")


def wrapped(bridge: Bridge) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        flat, tensors = bridge.split(args, kwargs, torch.is_tensor)
        return flat.restored(_apply(flat, tensors))

    return call


@dataclass(eq=False)
class _Application:
    flat: FlatCall
    wanted: list[int]  # the positions of the tensors that need gradients
    pull: Function | None = None


def _apply(flat: FlatCall, tensors: Sequence[Any]) -> Any:
    wanted = [k for k, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    return _Call.apply(_Application(flat, wanted), *tensors)


def _as_array(tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise ArgumentError(f"as_torch takes CPU tensors, not one on {tensor.device}; use .cpu()")
    return tensor.numpy(force=True)


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class _Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: _Application, *tensors: Any) -> Any:
        arrays = [_as_array(tensor) for tensor in tensors]
        if call.wanted:
            outputs, call.pull = call.flat.record(arrays, call.wanted)
        else:
            outputs = call.flat.evaluate(arrays)
        return tuple(map(torch.from_numpy, outputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call, *tensors = inputs
        ctx.floats = [_is_float(tensor) for tensor in output]
        ctx.mark_non_differentiable(*(tensor for tensor in output if not _is_float(tensor)))
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        call, tensors = ctx.call, ctx.saved_tensors
        wanted = [k for k in range(len(tensors)) if ctx.needs_input_grad[k + 1]]
        pull = call.pull if wanted == call.wanted else None
        given = [g for g, is_float in zip(cotangents, ctx.floats, strict=True) if is_float]
        gradients = _apply(call.flat.transpose(len(tensors), wanted, pull), [*tensors, *given])
        found = dict(zip(wanted, gradients, strict=True))
        return None, *map(found.get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: Any, *tangents: Any) -> Any:
        tensors = ctx.saved_tensors
        wanted = [k for k, t in enumerate(tangents) if t is not None and _is_float(tensors[k])]
        pushing = ctx.call.flat.tangent(len(tensors), wanted)
        found = iter(_apply(pushing, [*tensors, *(tangents[k] for k in wanted)]))
        return tuple(next(found) if is_float else None for is_float in ctx.floats)

    @staticmethod
    def vmap(info: Any, axes: Any, call: _Application, *tensors: Any) -> Any:
        pairs = list(zip(tensors, axes[1:], strict=True))
        each = [
            _apply(call.flat, [x if axis is None else x.select(axis, k) for x, axis in pairs])
            for k in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*each, strict=True))), 0
