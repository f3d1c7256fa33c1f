"""Times the gradients of the convolutions beside PyTorch's, on one core.

Run it as `python benchmarks/convolution.py`. It fails if a gradient differs from PyTorch's, or
takes more than twice as long.
"""

import os
import sys
import timeit

# The libraries read these when they are imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import numpy as np
import torch

import srcad
from srcad import nn

BATCH = (32, 16, 32, 32)
# Each case is a function, its groups and a dtype. With 16 groups a convolution is depthwise.
CASES = [
    (nn.conv2d, 1, "float64"),
    (nn.conv2d_transpose, 1, "float64"),
    (nn.conv2d, 16, "float64"),
    (nn.conv2d, 16, "float32"),
]
LIMIT = 2.0
PEERS = {
    nn.conv2d: torch.nn.functional.conv2d,
    nn.conv2d_transpose: torch.nn.functional.conv_transpose2d,
}


def loss(x, w, convolve, stride, groups):
    return np.sum(convolve(x, w, stride=stride, padding=1, groups=groups) ** 2)


def torch_gradients(x, w, convolve, stride, groups):
    inputs = [torch.from_numpy(array).requires_grad_() for array in (x, w)]
    total = torch.sum(PEERS[convolve](*inputs, stride=stride, padding=1, groups=groups) ** 2)
    return [gradient.numpy() for gradient in torch.autograd.grad(total, inputs)]


def best_times(functions, arguments):
    """The functions take turns, so that a busy moment on the machine slows them alike."""
    timers = [timeit.Timer(lambda f=f: f(*arguments)) for f in functions]
    return np.min([[timer.timeit(1) for timer in timers] for _ in range(15)], axis=0)


def main():
    rng = np.random.default_rng(0)
    gradients = srcad.grad(loss, wrt=(0, 1))
    print(f"Input and filter gradients, batch {BATCH}, 16 filters of 3 by 3, padding 1")
    print(f"{'':18} groups    dtype stride  srcad ms  PyTorch ms  ratio")
    worst = 0.0
    for convolve, groups, dtype in CASES:
        x, w = (rng.normal(size=s).astype(dtype) for s in (BATCH, (16, 16 // groups, 3, 3)))
        tolerance = 1e-12 if dtype == "float64" else 1e-4
        for stride in (1, 2):
            arguments = x, w, convolve, stride, groups
            for ours, theirs in zip(
                gradients(*arguments), torch_gradients(*arguments), strict=True
            ):
                np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
            own, peer = best_times((gradients, torch_gradients), arguments)
            worst = max(worst, own / peer)
            times = f"{own * 1e3:10.1f}{peer * 1e3:12.1f}{own / peer:7.2f}"
            print(f"{convolve.__name__:18}{groups:7}{dtype:>9} {stride:6}{times}")
    return 0 if worst <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
