import math
import operator

import numpy as np

from tests.rules.sampling import also_complex, at, between, each, normal, positive, sample

BINARY = [np.add, np.subtract, np.multiply, np.divide, np.power, np.float_power]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
UNARY = [np.negative, np.positive, np.reciprocal, np.square, np.absolute]
DIVIDENDS = at([-8.1, -0.6, 3.9, 7.5])

SAMPLES = [
    *also_complex(each(BINARY, positive(2, 1), positive(3))),
    *each(OPERATORS, positive(), positive()),
    *also_complex(each(UNARY, normal(3))),
    *each([operator.neg, operator.pos, abs, math.fabs], normal()),
    sample(operator.pow, at([0.0, -1.5, 2.0]), 2),
    sample(operator.pow, at([0.0, -1.5, 2.0]), np.array([[0], [1], [3]])),
    sample(operator.pow, at([30.0, 0.0, 2.0]), np.arange(3, dtype=np.uint8)),
    sample(operator.pow, np.array([0.0, 2.0]), positive(2)),
    sample(np.power, positive(2), at([0.0, 1.0])),
    sample(operator.pow, -2.0, at([1.0 + 0.5j])),
    sample(np.fabs, normal(3)),
    *each([np.copysign, np.remainder, np.fmod, np.divmod], DIVIDENDS, at([[2.3], [-1.7]])),
    *each([math.copysign, math.fmod, math.remainder, divmod], at(-7.3), at(2.1)),
    sample(math.pow, positive(), normal()),
    sample(np.nextafter, normal(3), normal(3)),
    sample(math.nextafter, normal(), normal()),
    sample(np.ldexp, normal(3), np.array([[1], [-2]])),
    sample(math.ldexp, normal(), 3),
    *each([np.frexp, np.modf], between(-9, 9, 3)),
    *each([math.frexp, math.modf], at(-5.3)),
    sample(np.multiply, normal(3), normal(), out=normal(2, 3)),
    sample(np.add, normal(3), normal(3), np.zeros(3)),
    sample(np.divide, normal(3), at([1, 0, 2]), out=normal(3), where=np.array([True, False, True])),
    sample(np.multiply, normal(3), normal(3), dtype=complex),
    sample(np.divmod, at([5.3, -1.2]), at(2.0), out=(normal(2), normal(2))),
    sample(np.floor, at([1.5, 2.5]), out=normal(2)),
]
