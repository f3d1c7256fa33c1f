"""What NumPy lacks for neural networks, as plain NumPy functions that have derivative rules."""

from srcad.nn.activations import gelu, log_softmax, one_hot, relu, rsqrt, sigmoid, softmax, softplus
from srcad.nn.convolution import conv1d, conv2d, conv2d_transpose
from srcad.nn.layers import cross_entropy, layer_norm
from srcad.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "one_hot",
    "relu",
    "rsqrt",
    "sigmoid",
    "softmax",
    "softplus",
]
