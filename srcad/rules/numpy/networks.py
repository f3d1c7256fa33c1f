"""Rules for `srcad.nn`."""

import math
import types
from typing import Any

import numpy as np

from srcad import nn
from srcad.kinds import Array
from srcad.nn.activations import GELU_CUBIC, GELU_LINEAR, gelu_gate
from srcad.nn.convolution import conv2d_filter_gradient, conv2d_input_gradient
from srcad.nn.layers import class_positions
from srcad.nn.pooling import avg_pool2d_gradient, gather_windows, max_shares, scatter_windows
from srcad.rules import layouts, shapes
from srcad.rules.declare import composite, elementwise, explicit, linear, multilinear, zero_gradient
from srcad.rules.entry import Complex
from srcad.rules.higher_order import kinked
from srcad.runtime import chain

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


@elementwise(nn.relu, complex=Complex.REFUSED, discards=True, total=True)
def relu(out: Any, x: Any) -> Any:
    return out > 0


def _at_bend(out: Any, x: Any) -> Any:
    return x == 0


kinked(nn.relu, at=_at_bend)


@elementwise(nn.sigmoid, total=True)
def sigmoid(out: Any, x: Any) -> Any:
    return out * (1 - out)


@elementwise(nn.softplus, total=True)
def softplus(out: Any, x: Any) -> Any:
    return nn.sigmoid(x)


@elementwise(nn.rsqrt, total=True)
def rsqrt(out: Any, x: Any) -> Any:
    return -0.5 * out * out * out


@elementwise(gelu_gate, operands=1, complex=Complex.REFUSED, shape=shapes.same)
def gelu_gate_slope(out: Any, x: Any, approximate: Any) -> Any:
    if approximate == "tanh":
        return chain(out * (1 - out), GELU_LINEAR + 3 * GELU_CUBIC * x * x)
    return np.exp(-0.5 * x * x) * _NORMAL_PEAK


def softmax_tangent(tangents: Any, out: Any, x: Any, axis: Any = -1) -> Any:
    return softmax_gradient(tangents[0], out, x, axis)


@explicit(nn.softmax, jvp=softmax_tangent, shape=shapes.same)
def softmax_gradient(g: Any, out: Any, x: Any, axis: Any = -1) -> Any:
    weighted = chain(g, out)
    return weighted - chain(np.sum(weighted, axis=axis, keepdims=True), out)


def log_softmax_tangent(tangents: Any, out: Any, x: Any, axis: Any = -1) -> Any:
    return tangents[0] - np.sum(chain(tangents[0], np.exp(out)), axis=axis, keepdims=True)


@explicit(nn.log_softmax, jvp=log_softmax_tangent, shape=shapes.same)
def log_softmax_gradient(g: Any, out: Any, x: Any, axis: Any = -1) -> Any:
    return g - chain(np.sum(g, axis=axis, keepdims=True), np.exp(out))


def _array_kind(ndim: int, *operands: Any, floats: bool = False) -> Array | None:
    kinds = [layouts.numeric(x) for x in operands]
    dtypes = [kind.dtype for kind in kinds if kind is not None]
    if len(dtypes) < len(kinds):
        return None
    return Array(np.result_type(*dtypes, 1.0 if floats else False), ndim)


def one_hot_kind(indices: Any, depth: Any, dtype: Any = np.float64) -> Array | None:
    kind = layouts.numeric(indices)
    return None if kind is None else Array(np.dtype(dtype), kind.ndim + 1)


def one_hot_shape(indices: Any, depth: Any, dtype: Any = None) -> shapes.Lengths:
    return (*shapes.shape_of(indices), depth)


zero_gradient(nn.one_hot, result=one_hot_kind, shape=one_hot_shape)


def positions_kind(labels: Any, shape: Any, axis: Any) -> Array:
    return Array(np.dtype(np.intp), len(shape) - 1)


zero_gradient(class_positions, result=positions_kind, shape=shapes.same)

# Each is its own definition. That must be another object, or a call of it would find this entry.
for _function in (nn.gelu, nn.layer_norm, nn.cross_entropy, nn.conv1d):
    _parts = _function.__code__, _function.__globals__, _function.__name__, _function.__defaults__
    composite(_function)(types.FunctionType(*_parts))


def product_kind(x: Any, w: Any, *args: Any, **kwargs: Any) -> Array | None:
    return _array_kind(4, x, w)


def images_kind(x: Any, *args: Any, **kwargs: Any) -> Array | None:
    return _array_kind(4, x)


def averages_kind(x: Any, *args: Any, **kwargs: Any) -> Array | None:
    return _array_kind(4, x, floats=True)


def windows_kind(x: Any, *args: Any, **kwargs: Any) -> Array | None:
    return _array_kind(5, x)


def convolved_shape(x: Any, w: Any, *args: Any, **kwargs: Any) -> shapes.Lengths:
    return (x.shape[0], w.shape[0], None, None)


def transposed_shape(x: Any, w: Any, *args: Any, **kwargs: Any) -> shapes.Lengths:
    is_whole = _is_one(args[4] if args[4:] else kwargs.get("groups", 1))
    return (x.shape[0], w.shape[1] if is_whole else None, None, None)


def input_shape(g: Any, w: Any, size: Any, *args: Any, groups: Any = 1) -> shapes.Lengths:
    return (g.shape[0], w.shape[1] if _is_one(args[3] if args[3:] else groups) else None, *size)


def filter_shape(g: Any, x: Any, size: Any, *args: Any, groups: Any = 1) -> shapes.Lengths:
    return (g.shape[1], x.shape[1] if _is_one(args[3] if args[3:] else groups) else None, *size)


def _is_one(groups: Any) -> bool:
    return type(groups) is int and groups == 1


def pooled_shape(x: Any, *args: Any, **kwargs: Any) -> shapes.Lengths:
    return (*x.shape[:2], None, None)


@multilinear(nn.conv2d, result=product_kind, shape=convolved_shape)
def conv2d(
    g: Any,
    out: Any,
    x: Any,
    w: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    return (
        conv2d_input_gradient(g, w, x.shape[2:], stride, padding, dilation, groups),
        conv2d_filter_gradient(g, x, w.shape[2:], stride, padding, dilation, groups),
    )


@multilinear(nn.conv2d_transpose, result=product_kind, shape=transposed_shape)
def conv2d_transpose(
    g: Any,
    out: Any,
    x: Any,
    w: Any,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    return input_gradient_transposes(g, out, x, w, None, stride, padding, dilation, groups)


@multilinear(conv2d_input_gradient, result=product_kind, shape=input_shape)
def input_gradient_transposes(
    g: Any,
    out: Any,
    y: Any,
    w: Any,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any = 1,
) -> Any:
    # Output padding of a stride or more, which a dilation allows, makes room for extra windows.
    return (
        nn.conv2d(g, w, stride, padding, dilation, groups)[:, :, : y.shape[2], : y.shape[3]],
        conv2d_filter_gradient(y, g, w.shape[2:], stride, padding, dilation, groups),
    )


@multilinear(conv2d_filter_gradient, result=product_kind, shape=filter_shape)
def filter_gradient_transposes(
    g: Any,
    out: Any,
    y: Any,
    x: Any,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any = 1,
) -> Any:
    return (
        nn.conv2d(x, g, stride, padding, dilation, groups)[:, :, : y.shape[2], : y.shape[3]],
        conv2d_input_gradient(y, g, x.shape[2:], stride, padding, dilation, groups),
    )


@linear(nn.avg_pool2d, result=averages_kind, shape=pooled_shape)
def avg_pool2d(g: Any, out: Any, x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Any:
    return avg_pool2d_gradient(g, x.shape, size, stride, padding)


@linear(avg_pool2d_gradient, result=averages_kind, shape=shapes.second_given)
def avg_pool2d_gradient_transpose(
    g: Any, out: Any, y: Any, shape: Any, size: Any, stride: Any, padding: Any
) -> Any:
    return nn.avg_pool2d(g, size, stride, padding)


zero_gradient(max_shares, result=windows_kind)


@linear(gather_windows, result=windows_kind)
def gather_transpose(g: Any, out: Any, x: Any, size: Any, stride: Any, padding: Any) -> Any:
    return scatter_windows(g, x.shape, size, stride, padding)


@linear(scatter_windows, result=images_kind, shape=shapes.second_given)
def scatter_transpose(
    g: Any, out: Any, parts: Any, shape: Any, size: Any, stride: Any, padding: Any
) -> Any:
    return gather_windows(g, size, stride, padding)


def max_pool2d_tangent(
    tangents: Any, out: Any, x: Any, size: Any, stride: Any = None, padding: Any = 0
) -> Any:
    shares = max_shares(x, out, size, stride, padding)
    return np.sum(chain(shares, gather_windows(tangents[0], size, stride, padding)), axis=0)


@explicit(
    nn.max_pool2d, jvp=max_pool2d_tangent, result=images_kind, shape=pooled_shape, discards=True
)
def max_pool2d_gradient(
    g: Any, out: Any, x: Any, size: Any, stride: Any = None, padding: Any = 0
) -> Any:
    shares = max_shares(x, out, size, stride, padding)
    return scatter_windows(chain(shares, g), x.shape, size, stride, padding)
