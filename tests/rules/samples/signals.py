import numpy as np

from tests.rules.sampling import normal, sample

MODES = ("same", "full", "valid")

SAMPLES = [
    *[sample(np.convolve, normal(5), normal(2), mode).also_complex() for mode in MODES],
    sample(np.convolve, normal(2), normal(5), mode="same"),
    sample(np.convolve, normal(2), normal()),
    sample(np.correlate, normal(5), normal(2)).also_complex(),
    *[sample(np.correlate, normal(2), normal(5), mode) for mode in MODES],
]
