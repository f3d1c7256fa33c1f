import numpy as np
from scipy.spatial import distance

from srcad.rules.scipy.spatial import squared_distances
from tests.rules.sampling import normal, positive, positive_definite, sample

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
