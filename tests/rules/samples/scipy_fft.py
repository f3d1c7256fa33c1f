from scipy import fft

from tests.rules.sampling import each, normal, positive, sample

LINES = [fft.fft, fft.ifft, fft.rfft, fft.irfft, fft.hfft, fft.ihfft, fft.idct, fft.idst]
GRIDS = [fft.fft2, fft.ifft2, fft.rfft2, fft.irfft2, fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn]

SAMPLES = [
    *each(LINES, normal(3, 2), n=4, axis=0),
    *each([*GRIDS, fft.dctn, fft.idctn, fft.dstn, fft.idstn], normal(2, 3)),
    *each([fft.fftshift, fft.ifftshift], normal(3)),
    *each([fft.fftfreq, fft.rfftfreq], 4, positive()),
    *[
        sample(transform, normal(4, 2), kind, 3, 0, norm)
        for transform in (fft.dct, fft.dst)
        for kind, norm in ((2, None), (1, None), (3, "forward"), (4, None), (1, "ortho"))
    ],
]
