"""Layers as people write them."""

import numpy as np

from srcad import tree


class Linear:
    def __init__(self, n, m, seed):
        rng = np.random.default_rng(seed)
        self.w, self.b = rng.normal(size=(n, m)), rng.normal(size=m)
        self.name, self.sizes = "linear", (n, m)

    def __call__(self, x):
        return x @ self.w + self.b


class Remembering(Linear):
    def __call__(self, x):
        self.x = x
        return self.x @ self.w + self.b


class Scale:
    __slots__ = ("gain", "unset")

    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return self.gain * x


class Tanh:
    def __call__(self, x):
        return np.tanh(x)


class RememberingTanh:
    def __call__(self, x):
        self.x = x
        return np.tanh(x)


class Sequential:
    def __init__(self, *layers):
        self.layers = list(layers)

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


X = np.random.default_rng(9).normal(size=(4, 2))


def loss(model, x=X):
    return np.sum(model(x) ** 2)


def by_differences(f, structure, step=1e-6):
    """The gradient as one vector, in the order of `tree.ravel`."""
    vector, unravel = tree.ravel(structure)
    steps = step * np.eye(len(vector))
    return np.array([f(unravel(vector + e)) - f(unravel(vector - e)) for e in steps]) / (2 * step)
