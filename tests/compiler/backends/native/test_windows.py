import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

import srcad
from tests.compiler.backends.native.checking import check, computed, only_machine_code

RNG = np.random.default_rng(0)


def filtered(x):
    taps = x[:3, :4] * x[4, 4]
    images = [
        signal.convolve2d(x, taps, "same"),
        signal.correlate(taps, x),
        signal.convolve(x + 1j, taps, "valid").imag,
        ndimage.convolve(x, taps[:, :3]),
        ndimage.correlate1d(x, taps[0], axis=0),
    ]
    return sum(np.sum(np.sin(image)) for image in images)


def windowed(x):
    patches, runs = sliding_window_view(x, (2, 3)), sliding_window_view(x.ravel(), 40, axis=-1)
    return np.sum(np.sin(patches * x[:2, :3])) + np.sum(np.sin(runs @ runs[:40].T / 9))


@pytest.mark.parametrize("function", [filtered, windowed])
def test_no_callbacks(function):
    check(function, RNG.normal(size=(11, 13)))


def in_every_mode(a, v):
    return np.convolve(a, v), np.convolve(a, v, "same"), np.convolve(a, v, "valid")


def test_either_operand_may_be_the_longer():
    with only_machine_code():
        for m, n in [(9, 4), (5, 12), *itertools.product((2, 3, 20, 21), repeat=2)]:
            a, v = RNG.normal(size=m), RNG.normal(size=n)
            for found, wanted in zip(
                computed(in_every_mode, a, v), in_every_mode(a, v), strict=True
            ):
                np.testing.assert_allclose(found, wanted, atol=1e-13, strict=True)


def test_an_infinite_tap_reaches_only_its_own_entries():
    a, v = np.arange(1.0, 9), np.array([1, np.inf, 2])
    np.testing.assert_equal(computed(in_every_mode, a, v), in_every_mode(a, v))


def test_ndimage_skips_weights_that_are_nearly_zero():
    def function(x, weights):
        return ndimage.correlate(x, weights)

    x, weights = RNG.normal(size=(6, 7)), np.array([[1.0, 0, 1e-17], [2, 3, 4]])
    x[2, 3] = np.nan
    with only_machine_code():
        np.testing.assert_allclose(computed(function, x, weights), function(x, weights))


def test_a_window_that_does_not_fit():
    derivative = srcad.grad(lambda x, n: np.sum(sliding_window_view(x, n)), backend="native")
    with pytest.raises(ValueError, match="larger than"):
        derivative(np.ones(3), 4)
