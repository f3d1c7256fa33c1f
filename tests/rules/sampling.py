"""The notation of `samples/`, where each module lists calls of one family in `SAMPLES`.

    sample(np.sum, normal(2, 3), axis=-1).also_complex()
    sample(np.concatenate, [normal(2), np.ones(3), normal(1)])
    sample(np.linalg.eigh, normal(3, 3)).through(lambda a: np.linalg.eigh(a + a.T)[1] ** 2)

An `Input` is differentiated, wherever it stands in lists, tuples and keywords. Every other
argument is a constant. The first sample of an entry gets the most checks, so make it typical.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Input:
    """An argument to differentiate. `draw(rng)` gives a float, a complex or an array."""

    draw: Callable


def drawn(draw):
    """Any input, as `drawn(lambda rng: np.sort(rng.normal(size=4)))`."""
    return Input(draw)


def between(low, high, *shape):
    """Uniform values; a Python float if there is no shape."""
    return Input(lambda rng: rng.uniform(low, high, shape or None))


def normal(*shape):
    return Input(lambda rng: rng.normal(size=shape or None))


def positive(*shape):
    return between(0.5, 2.0, *shape)


def complex_normal(*shape):
    return Input(lambda rng: rng.normal(size=shape or None) + 1j * rng.normal(size=shape or None))


def at(values):
    """These very values, as floats."""
    return Input(lambda rng: np.array(values) * 1.0 if np.ndim(values) else values * 1.0)


def positive_definite(*shape):
    """Symmetric and well conditioned, as `positive_definite(3, 3)` or `(2, 3, 3)`."""

    def draw(rng):
        root = rng.normal(size=shape)
        return root @ np.swapaxes(root, -1, -2) / shape[-1] + np.eye(shape[-1])

    return Input(draw)


@dataclass(frozen=True)
class Sample:
    function: object
    args: tuple
    kwargs: dict
    caller: Callable | None = None
    reset: Callable = lambda: None
    complex_too: bool = False
    float32_too: bool = True
    tolerance: float = 1e-6

    def through(self, caller, reset=lambda: None):
        """Checks `caller(*args, **kwargs)`, a function with source that uses the entry.

        For results that need a sign fixed, inputs that must stay symmetric, and seeded draws.
        The entry's declared facts are checked only on samples that call it directly. `reset()` runs
        before each call.
        """
        return replace(self, caller=caller, reset=reset)

    def also_complex(self):
        """Checks it again with an imaginary part added to every input."""
        return replace(self, complex_too=True)

    def float64_only(self):
        """For a call that the library itself rejects, or cannot do well, in float32."""
        return replace(self, float32_too=False)

    def within(self, tolerance):
        """For a function whose own error is too large for finite differences to reach 1e-6."""
        return replace(self, tolerance=tolerance)


def sample(function, /, *args, **kwargs):
    """One call. A method or attribute is named by its descriptor: `sample(np.ndarray.T, x)`."""
    return Sample(function, args, kwargs)


def each(functions, /, *args, **kwargs):
    """The same call of several functions."""
    return [sample(function, *args, **kwargs) for function in functions]


def also_complex(samples):
    return [one.also_complex() for one in samples]
