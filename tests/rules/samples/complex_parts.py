import cmath

import numpy as np

from tests.rules.sampling import at, complex_normal, each, normal, positive, sample

PARTS = [np.real, np.imag, np.conjugate, np.ndarray.conj, np.angle, np.real_if_close]

SAMPLES = [
    *each(PARTS, complex_normal(3)),
    *each(PARTS, normal(3)),
    *each([np.ndarray.real, np.ndarray.imag], complex_normal(2)),
    sample(np.angle, complex_normal(), deg=True),
    sample(np.sign, complex_normal(3)),
    *each([cmath.phase, cmath.polar, abs], complex_normal()),
    sample(cmath.rect, positive(), normal()),
    *each([np.emath.sqrt, np.emath.log, np.emath.log2, np.emath.log10], at([-2.0, 3.0])),
    *each([np.emath.arcsin, np.emath.arccos, np.emath.arctanh], at([-2.0, 0.5, 3.0])),
    *each([np.emath.power, np.emath.logn], at([-2.0, 3.0]), positive(2)),
]
