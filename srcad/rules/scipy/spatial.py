"""Distances between sets of points. A distance has slope 0 where it is 0."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from srcad.markers import stop_gradient
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import UnhandledArgument
from srcad.rules.shapes import Lengths


def squared_distances(a: Any, b: Any) -> Any:
    return distance.cdist(a, b, "sqeuclidean")


def _centred(a: Any, b: Any) -> Any:
    """The rules multiply out the differences, which would cancel far from the origin."""
    centre = np.sum(stop_gradient(b), axis=0) / max(len(b), 1)
    return a - centre, b - centre


def squared_distances_tangent(tangents: Any, out: Any, a: Any, b: Any) -> Any:
    d_a, d_b = tangents
    a, b = _centred(a, b)
    own = np.sum(a * d_a, axis=1, keepdims=True) + np.sum(b * d_b, axis=1)
    return 2 * (own - d_a @ b.T - a @ d_b.T)


def table_shape(a: Any, b: Any) -> Lengths:
    return a.shape[0], b.shape[0]


@explicit(squared_distances, jvp=squared_distances_tangent, operands=2, shape=table_shape)
def squared_distances_gradient(g: Any, out: Any, a: Any, b: Any) -> Any:
    a, b = _centred(a, b)
    return (
        2 * (np.sum(g, axis=1)[:, None] * a - g @ b),
        2 * (np.sum(g, axis=0)[:, None] * b - g.T @ a),
    )


def _root(squares: Any) -> Any:
    return np.where(squares == 0, 0, np.sqrt(np.where(squares == 0, 1, squares)))


def _unit(points: Any, w: Any, centre: bool) -> Any:
    if centre:
        points = points - np.average(points, axis=1, weights=w, keepdims=True)
    points = points if w is None else points * np.sqrt(w)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _table(a: Any, b: Any, metric: Any, p: Any, w: Any, V: Any, VI: Any) -> Any:
    if metric in ("euclidean", "sqeuclidean") and w is None:
        squares = squared_distances(a, b)
        return _root(squares) if metric == "euclidean" else squares
    if metric == "seuclidean" and V is not None:
        return _root(squared_distances(a / np.sqrt(V), b / np.sqrt(V)))
    if metric in ("cosine", "correlation"):
        centre = metric == "correlation"
        return squared_distances(_unit(a, w, centre), _unit(b, w, centre)) / 2
    steps = a[:, None] - b
    weights = 1 if w is None else np.asarray(w)
    if metric in ("euclidean", "sqeuclidean"):
        squares = np.sum(weights * steps * steps, axis=-1)
        return _root(squares) if metric == "euclidean" else squares
    if metric == "cityblock":
        return np.sum(weights * np.abs(steps), axis=-1)
    if metric == "chebyshev":
        return np.max((weights > 0) * np.abs(steps), axis=-1)
    if metric == "minkowski":
        scaled = steps if w is None else steps * weights ** (1 / p) * (weights > 0)
        return np.linalg.norm(scaled, p, -1)
    if metric == "mahalanobis" and VI is not None:
        return _root(np.sum(steps @ VI * steps, axis=-1))
    raise UnhandledArgument(f"metric={metric!r} has no rule, or lacks its V or VI")


def _points(x: Any) -> Any:
    points = np.asarray(x, np.float64)
    if points.ndim != 2:
        raise ValueError("The points must be a 2-dimensional array.")
    return points


@composite(distance.cdist)
def cdist(
    XA: Any,
    XB: Any,
    metric: Any = "euclidean",
    *,
    p: Any = 2.0,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns.")
    return _table(a, b, metric, p, w, V, VI)


@composite(distance.pdist)
def pdist(
    X: Any, metric: Any = "euclidean", *, p: Any = 2.0, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    points = _points(X)
    return _table(points, points, metric, p, w, V, VI)[_above_diagonal(len(points))]


def _above_diagonal(n: int) -> Any:
    return np.arange(n)[:, None] < np.arange(n)


@composite(distance.squareform)
def squareform(X: Any, *, checks: bool = True) -> Any:
    X = np.asarray(X)
    if X.ndim == 2:
        if X.shape[0] != X.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks and (np.any(X != X.T) or np.any(np.diagonal(X) != 0)):
            raise ValueError("The distance matrix must be symmetric, with zeros on its diagonal.")
        return X[_above_diagonal(len(X))]
    n = int(np.sqrt(2 * len(X))) + 1
    if X.ndim != 1 or n * (n - 1) != 2 * len(X):
        raise ValueError("Incompatible vector size. It must be n choose 2 for some integer n.")
    upper = np.zeros((n, n), X.dtype)
    upper[_above_diagonal(n)] = X
    return upper + upper.T
