"""Distances between sets of points. A distance has slope 0 where it is 0."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from srcad.markers import stop_gradient
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import UnhandledArgument
from srcad.rules.python.library_values import library_result, with_value
from srcad.rules.shapes import Lengths
from srcad.runtime import chain


def squared_distances(a: Any, b: Any) -> Any:
    return distance.cdist(a, b, "sqeuclidean")


def _centred(a: Any, b: Any) -> Any:
    centre = np.sum(stop_gradient(b), axis=0) / max(len(b), 1)
    return a - centre, b - centre


def _can_multiply_out(squares: Any) -> Any:
    """Whether matrix products may stand in for the differences of all pairs.

    They are much faster, but round at the scale of the largest distance, which must not swamp the
    smallest, and they would spread a NaN or an infinity to every pair.
    """
    largest = np.max(squares, initial=0.0)
    smallest = np.min(np.where(squares == 0, largest, squares), initial=np.inf)
    return np.isfinite(largest) and largest * 1e-10 <= smallest


def squared_distances_tangent(tangents: Any, out: Any, a: Any, b: Any) -> Any:
    d_a, d_b = tangents
    if _can_multiply_out(out):
        near_a, near_b = _centred(a, b)
        own = np.sum(near_a * d_a, axis=1, keepdims=True) + np.sum(near_b * d_b, axis=1)
        return 2 * (own - d_a @ near_b.T - near_a @ d_b.T)
    total = np.zeros(out.shape)
    for k in range(a.shape[1]):
        total = total + chain(d_a[:, k, None] - d_b[:, k], a[:, k, None] - b[:, k])
    return 2 * total


def table_shape(a: Any, b: Any) -> Lengths:
    return a.shape[0], b.shape[0]


@explicit(squared_distances, jvp=squared_distances_tangent, operands=2, shape=table_shape)
def squared_distances_gradient(g: Any, out: Any, a: Any, b: Any) -> Any:
    if _can_multiply_out(out):
        near_a, near_b = _centred(a, b)
        return (
            2 * (np.sum(g, axis=1)[:, None] * near_a - g @ near_b),
            2 * (np.sum(g, axis=0)[:, None] * near_b - g.T @ near_a),
        )
    d_a, d_b = np.zeros(a.shape), np.zeros(b.shape)
    for k in range(a.shape[1]):
        pulls = 2 * chain(g, a[:, k, None] - b[:, k])
        d_a[:, k] = np.sum(pulls, axis=1)
        d_b[:, k] = -np.sum(pulls, axis=0)
    return d_a, d_b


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
        p = 2.0 if p is None else p
        scaled = steps if w is None else steps * weights ** (1 / p) * (weights > 0)
        return np.linalg.norm(scaled, p, -1)
    if metric == "mahalanobis" and VI is not None:
        return _root(np.sum(steps @ VI * steps, axis=-1))
    raise UnhandledArgument(f"metric={metric!r} has no rule, or lacks its V or VI")


def _as_in_scipy(defined: Any, name: str, points: Any, metric: Any, options: Any) -> Any:
    """The commonest distances agree already. For the others SciPy also checks the options."""
    given = {key: options[key] for key in options if options[key] is not None}
    if not given and metric in ("euclidean", "sqeuclidean", "cityblock"):
        return defined
    value = library_result(defined, "scipy.spatial.distance." + name, *points, metric, **given)
    return with_value(defined, value)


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
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns.")
    table = _table(a, b, metric, p, w, V, VI)
    return _as_in_scipy(table, "cdist", (a, b), metric, {"p": p, "w": w, "V": V, "VI": VI})


@composite(distance.pdist)
def pdist(
    X: Any,
    metric: Any = "euclidean",
    *,
    p: Any = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    points = _points(X)
    pairs = _table(points, points, metric, p, w, V, VI)[_above_diagonal(len(points))]
    return _as_in_scipy(pairs, "pdist", (points,), metric, {"p": p, "w": w, "V": V, "VI": VI})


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
