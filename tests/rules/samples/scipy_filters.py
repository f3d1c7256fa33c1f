import numpy as np
from scipy import ndimage, signal

from srcad.rules.scipy.signal import filtered
from srcad.rules.scipy.signal_parts import whole_convolution
from tests.rules.sampling import also_complex, at, each, normal, sample

CONVOLUTIONS = [signal.convolve, signal.correlate, signal.fftconvolve, signal.oaconvolve]
PLANAR = [signal.convolve2d, signal.correlate2d]
FILTERS = [ndimage.convolve, ndimage.correlate]
POLES = at([1.2, -0.5, 0.2])
SECTIONS = signal.butter(4, 0.3, output="sos")


def by_sections(zeros, poles, x, **options):
    return signal.sosfilt(np.hstack([zeros, np.ones((2, 1)), poles / 4]), x, **options)


SAMPLES = [
    sample(signal.sosfilt, normal(2, 3), normal(2, 2), normal(5)).through(by_sections),
    sample(signal.sosfilt, SECTIONS, normal(4, 3), 0, normal(2, 2, 3)).also_complex(),
    sample(signal.sosfilt, SECTIONS[0], normal(2, 4)),
    sample(whole_convolution, normal(3), normal(2), "full", "fft"),
    sample(filtered, normal(2), POLES, normal(2, 4)),
    *also_complex(each(CONVOLUTIONS, normal(4), normal(2))),
    *each(CONVOLUTIONS[:3], normal(3, 4), normal(2, 5), "same"),
    *each(CONVOLUTIONS[:3] + PLANAR, normal(2, 2), normal(3, 4), mode="valid"),
    *also_complex(each(PLANAR, normal(3, 4), normal(2, 3), "same", "symm")),
    *each(PLANAR, normal(3, 2), normal(2, 2), fillvalue=normal()),
    *each(PLANAR, normal(3, 3), normal(3, 2), "same", boundary="wrap"),
    sample(signal.lfilter, normal(2), POLES, normal(5)).also_complex(),
    sample(signal.normalize, normal(2), POLES),
    sample(signal.lfilter, normal(3), 2.0, normal(4, 2), axis=0),
    sample(signal.lfilter, normal(2), POLES, normal(4, 2), 0, normal(2, 2)),
    sample(signal.lfilter, normal(4), POLES, normal(2), zi=normal(3)),
    *also_complex(each(FILTERS, normal(3, 4), normal(2, 3))),
    *each(FILTERS, normal(4), normal(4), mode="constant", cval=normal(), origin=1),
    *each(FILTERS, normal(3, 3), np.eye(3), np.zeros((3, 3)), "mirror", origin=(1, 0)),
    sample(ndimage.correlate1d, normal(3, 2), normal(2), 0, mode="nearest").also_complex(),
    sample(ndimage.correlate1d, normal(3), normal(3)).through(ndimage.convolve1d),
    sample(ndimage.correlate1d, normal(3, 4), at(0.8)).through(ndimage.gaussian_filter),
    sample(ndimage.correlate1d, normal(3, 4)).through(ndimage.laplace),
    sample(ndimage.uniform_filter1d, normal(2, 5), 4, mode="wrap"),
]
