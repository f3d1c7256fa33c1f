import numpy as np

from srcad.rules import table
from srcad.rules.entry import Form
from tests.rules.sampling import at, each, normal, positive, sample

# Inside every ufunc's domain twice over, and away from its kinks.
LEFT = at([0.31, 0.57, 0.83])
RIGHT = at([0.73, 0.47, 0.67])
GRID = at([[0.83, 0.37], [0.59, 0.71], [0.47, 0.29]])
INTEGERS = np.array([6, 3, 5])
MASK = np.array([[True], [False], [True]])


def _at_samples(ufunc):
    if not any(types.startswith("d") for types in ufunc.types):
        return sample(ufunc.at, INTEGERS, [0, 2, 0], *[1] * (ufunc.nin - 1))
    if ufunc.nin == 2:
        return sample(ufunc.at, LEFT, [0, 2, 0], [1, 2, 1] if ufunc is np.ldexp else RIGHT)
    return sample(ufunc.at, at([1.5, 2.5]) if ufunc is np.arccosh else LEFT, [1, 0])


def _sample(method):
    ufunc = method.__self__
    if method.__name__ == "at":
        return _at_samples(ufunc)
    if method.__name__ == "outer":
        return sample(method, LEFT, [1, 2] if ufunc is np.ldexp else RIGHT)
    return (
        sample(method, GRID, [0, 2, 1]) if method.__name__ == "reduceat" else sample(method, GRID)
    )


METHODS = [
    entry.function
    for entry in table.entries()
    if isinstance(getattr(entry.function, "__self__", None), np.ufunc)
    and entry.form is not Form.ZERO
]

SAMPLES = [
    *map(_sample, METHODS),
    *each([np.add.reduce, np.logaddexp.reduce], normal(2, 3), axis=None, keepdims=True),
    *each([np.maximum.reduce, np.hypot.reduce], GRID, initial=0.5, where=MASK),
    sample(np.logaddexp.reduce, normal(3)),
    sample(np.hypot.reduce, at([-3.0])),
    sample(np.hypot.reduceat, at([-3.0, -1.0, 2.0]), [0, 1]),
    sample(np.multiply.reduce, [normal(2), normal(2)]),
    sample(np.maximum.accumulate, normal(2, 4), axis=1),
    sample(np.add.reduceat, normal(2, 4), [0, 3], axis=1),
    sample(np.subtract.outer, normal(2, 2), normal()),
    sample(np.add.at, normal(2, 3), (np.array([0, 0]), slice(1, None)), normal(2)),
    sample(np.multiply.at, normal(2, 2), [1, 1], positive()),
]
