import numpy as np

from srcad.runtime.scalars import largest, smallest
from tests.rules.sampling import at, complex_normal, each, normal, positive, sample

SAMPLES = [
    sample(float, normal()),
    sample(complex, normal(), normal()),
    sample(complex, complex_normal()),
    sample(np.float64, normal()),
    sample(np.float64, normal(2)),
    sample(np.complex128, normal()).also_complex(),
    *each([np.longdouble, np.clongdouble], normal(2)),
    # Both the point and the steps of the finite difference are rounded to the narrow type.
    *(one.within(1e-2) for one in each([np.float32, np.complex64], at([2.0**-6, 0.0]))),
    sample(np.float16, at([2.0**-14, 0.0])).within(1e-2),
    sample(pow, positive(), normal()),
    sample(sum, [normal(), 2, normal()]).also_complex(),
    sample(sum, normal(3, 2), normal(2)),
    sample(sum, (normal(2), normal(3, 1)), start=1.0),
    *each([max, min, largest, smallest], normal(), normal()),
    *each([max, min, largest, smallest], at(1.5), 0, at(-2.0)),
    *each([max, min], normal(4)),
    *each([max, min], [at(-3.0), at(2.0), at(0.5)], key=abs),
    sample(max, [(at(1.0), normal()), (at(2.0), normal())]),
    sample(min, [], default=normal()),
]
