import numpy as np
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

from srcad.rules.scipy.spatial import squared_distances
from srcad.rules.scipy.spatial_rotation import IS_PYTHON
from tests.rules.sampling import at, normal, positive, positive_definite, sample

METRICS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation")

SAMPLES = [
    *[sample(distance.cdist, normal(2, 3), normal(4, 3), metric) for metric in METRICS],
    sample(distance.cdist, normal(2, 3), normal(2, 3), "minkowski", p=3, w=np.arange(1.0, 4)),
    sample(distance.cdist, normal(2, 3), normal(2, 3), "mahalanobis", VI=positive_definite(3, 3)),
    sample(distance.pdist, normal(4, 2)),
    sample(distance.pdist, normal(3, 2), "seuclidean", V=positive(2)).float64_only(),
    *[sample(distance.pdist, normal(3, 3), m, w=positive(3)).float64_only() for m in METRICS[::2]],
    sample(distance.squareform, normal(6)),
    sample(distance.squareform, normal(3, 3), checks=False),
    sample(squared_distances, normal(2, 3), normal(4, 3)),
]

turn = Rotation.from_rotvec
SMALL_TURNS = at([[0, 0, 0], [0.02, -0.03, 0.01], [0.05, 0.04, 0.0]])
# Each method, with a function that uses it and the arguments of that.
ROTATIONS = [
    ("__init__", lambda q: Rotation.from_quat(q, scalar_first=True).as_quat(), normal(2, 4)),
    ("identity", lambda v: Rotation.identity(2).apply(v), normal(3)),
    ("from_rotvec", lambda v: turn(v).as_quat(), SMALL_TURNS),
    ("from_rotvec", lambda v: turn(40 * v, degrees=True).as_quat(), normal(2, 2, 3)),
    ("from_euler", lambda a: Rotation.from_euler("zyx", a).as_quat(), normal(3)),
    ("from_euler", lambda a: Rotation.from_euler("XZ", a, True).as_quat(), normal(3, 2)),
    ("from_euler", lambda a: Rotation.from_euler("y", a).as_quat(), normal()),
    ("from_mrp", lambda v: Rotation.from_mrp(v).as_quat(), normal(3)),
    ("from_matrix", lambda m: Rotation.from_matrix(m).as_quat(), at(np.eye(3))),
    ("from_matrix", lambda m: Rotation.from_matrix(m).as_quat(), positive_definite(2, 3, 3)),
    ("from_matrix", lambda v: Rotation.from_matrix(turn(v).as_matrix()).as_quat(), normal(6, 3)),
    ("as_quat", lambda q: Rotation(q).as_quat(True, scalar_first=True), normal(3, 4)),
    ("as_matrix", lambda q: Rotation(q).as_matrix(), normal(4)),
    ("as_rotvec", lambda v: turn(v).as_rotvec(), SMALL_TURNS),
    ("as_rotvec", lambda q: Rotation(q).as_rotvec(degrees=True), normal(4, 4)),
    ("as_euler", lambda q: Rotation(q).as_euler("xyz"), normal(5, 4)),
    ("as_euler", lambda q: Rotation(q).as_euler("ZXZ", degrees=True), normal(2, 3, 4)),
    ("as_euler", lambda q: Rotation(q).as_euler("YXZ"), normal(5, 4)),
    ("as_mrp", lambda q: Rotation(q).as_mrp(), normal(3, 4)),
    ("apply", lambda v, x: turn(v).apply(x), normal(3), normal(2, 3)),
    ("apply", lambda v, x: turn(v).apply(x, inverse=True), normal(2, 3), normal(3)),
    ("__mul__", lambda a, b: (turn(a) * turn(b)).as_quat(), normal(3), normal(2, 3)),
    ("__pow__", lambda q, n: (Rotation(q) ** n).as_matrix(), normal(4), at(1.0)),
    ("__pow__", lambda q: (Rotation(q) ** -1).as_quat(), normal(4, 4)),
    ("inv", lambda q: Rotation(q).inv().as_quat(), normal(4)),
    ("magnitude", lambda q: Rotation(q).magnitude(), normal(2, 4)),
    ("mean", lambda q, w: Rotation(q).mean(w).as_matrix(), normal(3, 4), positive(3)),
    ("align_vectors", lambda a, b: aligned(a, b), normal(4, 3), normal(4, 3)),
]


def aligned(a, b):
    rotation, distance = Rotation.align_vectors(a, b, [1, 2, 1, 3])
    return rotation.as_quat(), distance


SAMPLES += [
    sample(getattr(Rotation, name), *args).through(caller).float64_only()
    for name, caller, *args in (ROTATIONS if IS_PYTHON else ())
]
