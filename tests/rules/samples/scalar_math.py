import math

from srcad.runtime.scalars import exact_sum
from tests.rules.sampling import at, between, each, normal, positive, sample

ANYWHERE = [math.sin, math.cos, math.sinh, math.cosh, math.asinh, math.expm1, math.erf, math.erfc]

SAMPLES = [
    *each(ANYWHERE, normal()),
    *each([math.asin, math.acos], between(-0.8, 0.8)),
    *each([math.acosh, math.log, math.gamma, math.lgamma], between(1.5, 4)),
    *each([math.gamma, math.lgamma], at(-2.4)),
    sample(math.log, positive(), between(2, 3)),
    sample(math.hypot, normal(), 2, normal()),
    sample(math.dist, [normal(), 1.0], normal(2)),
    *each([math.fsum, math.prod], [normal(), 2, normal()]),
    *each([math.fsum, exact_sum], normal(3)),
    sample(math.prod, at([2.0, 0.0, 3.0]), start=normal()),
]
if hasattr(math, "sumprod"):
    SAMPLES.append(sample(math.sumprod, [normal(), 2.0], [normal(), normal()]))
if hasattr(math, "fma"):
    SAMPLES.append(sample(math.fma, normal(), normal(), normal()))
