"""Compares both modes and a second derivative with finite differences, along one direction."""

import numpy as np

import srcad


def check_along(f, x, *, step=1e-4, rtol=1e-5, second=True, value_rtol=0.0):
    v = np.random.default_rng(1).uniform(0.5, 1.5, x.shape) * np.cos(np.arange(x.size)).reshape(
        x.shape
    )
    near = {k: f(x + k * step * v) for k in (-2, -1, 1, 2)}
    expected = f(x.copy())
    slope = (8 * (near[1] - near[-1]) - (near[2] - near[-2])) / (12 * step)
    value, gradient = srcad.value_and_grad(f)(x.copy())
    np.testing.assert_allclose(value, expected, rtol=value_rtol)
    tolerance = {"rtol": rtol, "atol": rtol * 1e-3 * abs(expected)}
    np.testing.assert_allclose(np.sum(gradient * v), slope, **tolerance)
    np.testing.assert_allclose(srcad.jvp(f, (x.copy(),), (v,))[1], slope, **tolerance)
    if second:
        wide = {k: f(x + k * 20 * step * v) for k in (-2, -1, 1, 2)}
        bend = (16 * (wide[1] + wide[-1]) - wide[2] - wide[-2] - 30 * expected) / (4800 * step**2)
        found = np.sum(srcad.hvp(f)(x.copy(), v) * v)
        np.testing.assert_allclose(found, bend, rtol=20 * rtol, atol=rtol * (abs(expected) + 1))
