import numpy as np

from tests.rules.sampling import each, normal, sample

MASK = np.array([[True, False, True], [False, True, True]])


def through_flat(a, v):
    b = (a * 2).T
    b.flat[::2] += v
    return b, b.flat[-2], sum(x * x for x in b.flat)


def into_flat(v):
    b = np.zeros((2, 2))
    b.flat[1:] = v
    return b


SAMPLES = [
    *each((np.put, np.ndarray.put), normal(2, 3), [4, -1, 4], normal(2)),
    sample(np.put, np.zeros(3), 7, normal(), mode="clip"),
    sample(np.put_along_axis, normal(2, 3), np.array([[0], [2]]), normal(2, 1), 1),
    *each((np.place, np.putmask), normal(2, 3), MASK, normal(3)),
    sample(np.putmask, np.zeros((2, 3)), MASK, normal()),
    sample(np.copyto, normal(2, 3), normal(3), where=MASK).also_complex(),
    sample(np.copyto, np.zeros(2), normal()),
    sample(np.ndarray.fill, normal(2), normal()),
    sample(np.ndarray.__setitem__, normal(3), 1, normal()),
    sample(np.fill_diagonal, normal(3, 4), normal(2)),
    sample(np.fill_diagonal, normal(5, 2), normal(), wrap=True),
    sample(np.fill_diagonal, normal(2, 2, 2), normal()),
    sample(np.ndarray.flat, normal(2, 3), normal(3)).through(through_flat),
    sample(np.flatiter.__setitem__, normal(2)).through(into_flat),
]
