import numpy as np
from numpy import fft

from srcad.rules.numpy.fourier import fit_length
from tests.rules.sampling import also_complex, each, normal, positive, sample

ANY_INPUT = [fft.fft, fft.ifft, fft.irfft, fft.hfft]
REAL_INPUT = [fft.rfft, fft.ihfft]
GRIDS = [fft.fft2, fft.ifft2, fft.irfft2, fft.fftn, fft.ifftn, fft.irfftn]

SAMPLES = [
    *also_complex(each(ANY_INPUT, normal(2, 4))),
    *also_complex(each(ANY_INPUT, normal(4, 2), 3, 0, "ortho")),
    *also_complex(each(ANY_INPUT, normal(2), n=6, norm="forward")),
    *each(REAL_INPUT, normal(2, 4)),
    *each(REAL_INPUT, normal(4, 2), 3, 0, "ortho"),
    *each(REAL_INPUT, normal(5), n=6, norm="forward"),
    *also_complex(each(GRIDS, normal(2, 3, 2))),
    *each([fft.rfft2, fft.rfftn], normal(2, 3, 2)),
    *each([fft.fftn, fft.rfftn, fft.irfftn], normal(2, 3, 2), s=(-1, 3), axes=(1, 0), norm="ortho"),
    *each([fft.fftshift, fft.ifftshift], normal(3, 2), axes=0),
    *each([fft.fftfreq, fft.rfftfreq], 5, positive()),
    sample(fft.fftfreq, np.int64(4), positive()),
    sample(fit_length, normal(2, 3), 4, 0),
]
