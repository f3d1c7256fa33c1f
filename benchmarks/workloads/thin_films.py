"""Reflectance of 24 absorbing films at 200 wavelengths, by complex 2x2 transfer matrices.

The peers treat all wavelengths at once, and carry one vector in place of the matrix product.
"""

import numpy as np

WRT = (0,)
INDICES = np.tile([2.3 + 0.002j, 1.45 + 0.0005j], 12)
SUBSTRATE = 1.52


def args():
    rng = np.random.default_rng(19)
    return rng.uniform(60, 110, 24), np.linspace(450, 750, 200), rng.random(200)


def primal(thickness, wavelengths, wanted):
    error = 0.0
    for wavelength, target in zip(wavelengths, wanted, strict=True):
        m = np.eye(2, dtype=complex)
        for n, d in zip(INDICES, thickness, strict=True):
            phase = 2 * np.pi * n * d / wavelength
            cos, sin = np.cos(phase), np.sin(phase)
            m = m @ np.array([[cos, -1j * sin / n], [-1j * n * sin, cos]])
        b, c = m @ np.array([1, SUBSTRATE])
        error += (abs((b - c) / (b + c)) ** 2 - target) ** 2
    return error


def _layers(xp, indices, thickness, wavelengths):
    """The diagonal, upper and lower entries of each layer's matrix, from one exponential."""
    n = indices[:, None]
    turn = xp.exp(2j * np.pi * n * thickness[:, None] / wavelengths)
    back = 1 / turn
    odd = (back - turn) / 2
    return (turn + back) / 2, odd / n, odd * n


def _through(fields, layer):
    (b, c), (diagonal, upper, lower) = fields, layer
    return diagonal * b + upper * c, lower * b + diagonal * c


def _error(xp, fields, wanted):
    b, c = fields
    return xp.sum((xp.abs((b - c) / (b + c)) ** 2 - wanted) ** 2)


def with_jax():
    import jax.numpy as jnp
    from jax import lax

    def f(thickness, wavelengths, wanted):
        ones = jnp.ones(len(wavelengths), complex)
        layers = _layers(jnp, INDICES, thickness, wavelengths)
        fields, _ = lax.scan(
            lambda fields, layer: (_through(fields, layer), None),
            (ones, SUBSTRATE * ones),
            layers,
            reverse=True,
        )
        return _error(jnp, fields, wanted)

    return f


def _eager(xp, indices):
    def f(thickness, wavelengths, wanted):
        fields = 1.0, SUBSTRATE
        for layer in [*zip(*_layers(xp, indices, thickness, wavelengths), strict=True)][::-1]:
            fields = _through(fields, layer)
        return _error(xp, fields, wanted)

    return f


def with_torch():
    import torch

    return _eager(torch, torch.tensor(INDICES))


def with_autograd():
    import autograd.numpy as anp

    return _eager(anp, INDICES)
