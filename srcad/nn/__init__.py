"""What NumPy lacks for neural networks, as plain NumPy functions that have derivative rules."""

from srcad.nn.activations import log_softmax, one_hot, relu, rsqrt, sigmoid, softmax, softplus
from srcad.nn.convolution import conv2d, conv2d_transpose
from srcad.nn.pooling import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d",
    "conv2d",
    "conv2d_transpose",
    "log_softmax",
    "max_pool2d",
    "one_hot",
    "relu",
    "rsqrt",
    "sigmoid",
    "softmax",
    "softplus",
]
