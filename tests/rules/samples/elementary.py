import cmath
import math

import numpy as np

from tests.rules.sampling import (
    also_complex,
    at,
    between,
    complex_normal,
    each,
    normal,
    positive,
    sample,
)

ANYWHERE = [np.exp, np.exp2, np.expm1, np.sin, np.cos, np.sinh, np.cosh, np.tanh, np.sinc]
NEAR_ZERO = [np.tan, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh, np.log1p]
POSITIVE = [np.sqrt, np.log, np.log2, np.log10]
COMPLEX = "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

SAMPLES = [
    *also_complex(each(ANYWHERE, normal(3))),
    *also_complex(each(NEAR_ZERO, between(-0.8, 0.8, 3))),
    *also_complex(each(POSITIVE, positive(3))),
    sample(np.arccosh, between(1.5, 3, 3)).also_complex(),
    *each([np.cbrt, np.deg2rad, np.rad2deg, np.i0], at([-2.5, 0.4, 9.0])),
    *each([np.hypot, np.arctan2, np.logaddexp, np.logaddexp2], normal(2, 1), normal(3)),
    sample(np.logaddexp, normal(), normal()),
    sample(np.logaddexp, at([800.0, -800.0, 1.0]), np.array([0.0, 0.0, -np.inf])),
    sample(np.sinc, at([0.0, 0.019, -0.021])),
    sample(np.arctan2, at([0.0, 1.0]), at([2.0, 0.0])),
    *each([getattr(cmath, name) for name in COMPLEX.split()], complex_normal()),
    sample(cmath.log, complex_normal(), complex_normal()),
    sample(cmath.sqrt, at(-2.0)),
    *each([math.sqrt, math.cbrt, math.exp, math.exp2, math.log2, math.log10], positive()),
    *each([math.log1p, math.tan, math.atan, math.tanh, math.atanh], between(-0.8, 0.8)),
    *each([math.radians, math.degrees], normal()),
    sample(math.atan2, normal(), normal()),
]
