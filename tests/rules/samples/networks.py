import numpy as np

from srcad import nn
from srcad.nn.activations import gelu_gate
from srcad.nn.convolution import conv2d_filter_gradient, conv2d_input_gradient
from srcad.nn.pooling import avg_pool2d_gradient, gather_windows, scatter_windows
from tests.rules.sampling import each, normal, positive, sample

POOLS = [nn.max_pool2d, nn.avg_pool2d]

SAMPLES = [
    *each([nn.relu, nn.sigmoid, nn.softplus, nn.softmax, nn.log_softmax], normal(2, 3)),
    *each([nn.relu, nn.sigmoid, nn.softplus], normal()),
    *each([nn.softmax, nn.log_softmax], normal(2, 3, 2), axis=(0, 1)),
    sample(nn.rsqrt, positive(3)),
    sample(nn.conv2d, normal(2, 2, 6, 5), normal(3, 2, 2, 3), (2, 1), 1, (2, 1)).also_complex(),
    sample(nn.conv2d, normal(1, 2, 3, 4), normal(1, 2, 1, 1), stride=2),
    sample(nn.conv2d_transpose, normal(2, 2, 3, 2), normal(2, 3, 2, 3), (2, 1), 1, 1, 2),
    sample(nn.conv2d, normal(1, 4, 3, 3), normal(2, 2, 2, 2), padding="same", groups=2),
    sample(nn.conv2d, normal(2, 2, 3, 4), normal(2, 1, 2, 3), 1, 1, (2, 1), 2),
    sample(nn.conv1d, normal(2, 2, 5), normal(4, 1, 2), 2, 1, groups=2),
    sample(nn.conv2d_transpose, normal(1, 2, 2, 2), normal(2, 2, 2, 2), 2, groups=2),
    *each([nn.gelu, gelu_gate], normal(3), "none"),
    *each([nn.gelu, gelu_gate], normal(), "tanh"),
    sample(nn.layer_norm, normal(2, 3), normal(3), normal(3)),
    sample(nn.cross_entropy, normal(2, 3), np.array([2, 0])),
    sample(nn.cross_entropy, normal(2, 3), positive(2, 3), 0, "none"),
    sample(nn.conv2d_transpose, normal(1, 2, 2, 2), normal(2, 1, 2, 2)),
    sample(conv2d_input_gradient, normal(2, 3, 2, 2), normal(3, 2, 2, 2), (5, 4), 2, 0, 1),
    sample(conv2d_filter_gradient, normal(2, 3, 2, 2), normal(2, 1, 5, 4), (2, 2), 2, 0, 1),
    *each(POOLS, normal(2, 2, 5, 4), 3, stride=(2, 1), padding=1),
    *each(POOLS, normal(1, 2, 5, 4), 2),
    sample(avg_pool2d_gradient, normal(1, 2, 2, 2), (1, 2, 5, 4), 2, None, 0),
    sample(gather_windows, normal(1, 2, 3, 3), 2, 1, 1),
    sample(scatter_windows, normal(4, 1, 2, 2, 2), (1, 2, 3, 3), 2, 1, 0),
]
