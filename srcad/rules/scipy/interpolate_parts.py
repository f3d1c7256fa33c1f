"""B-splines in plain NumPy: their values, and the coefficients with which they interpolate."""

from typing import Any

import numpy as np
from scipy import linalg


def known(count: Any) -> int:
    """A small count, 0 or more. Compiled code assumes its value."""
    return len((None,) * count)


def unrolled(*bounds: int) -> tuple[int, ...]:
    """A range, over which compiled code has no loop: its counter can then index a list."""
    return tuple(range(*bounds))


def per_point(values: Any, table: Any) -> Any:
    """`values`, one for each point, shaped to multiply a `table` that starts with their axes."""
    added = np.ndim(table) - np.ndim(values)
    return np.asarray(values)[(...,) + (None,) * added] if added else values


def clamped(x: Any, low: Any, high: Any) -> Any:
    """Unlike `np.clip`, it keeps the whole slope at the ends, where grids tend to be sampled."""
    return np.where(x < low, low, np.where(x > high, high, x))


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """The number of the first B-spline that reaches each point, and a list of `k + 1` values.

    This is de Boor's recurrence. Its last `nu` rounds differentiate instead of blending.
    """
    first = np.searchsorted(t[k + 1 : len(t) - k - 1], x, "right")
    knots = [t[first + j] for j in unrolled(1, 2 * k + 1)]
    values = [np.ones(np.shape(x))]
    for degree in unrolled(1, k + 1):
        raised: list[Any] = [0.0]
        for j in unrolled(degree):
            left, right = knots[k + j - degree], knots[k + j]
            share = values[j] / np.where(left == right, np.inf, right - left)
            if degree <= k - nu:
                raised[j] = raised[j] + share * (right - x)
                raised.append(share * (x - left))
            else:
                raised[j] = raised[j] - degree * share
                raised.append(degree * share)
        values = raised
    return first, values if nu <= k else [np.zeros(np.shape(x))] * (k + 1)


def spline_values(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    """The axes of `x`, followed by those of `c` after its first."""
    first, values = basis(t, k, x, known(nu))
    rows = [c[first + j] for j in unrolled(k + 1)]
    return sum([rows[j] * per_point(values[j], rows[j]) for j in unrolled(k + 1)])


def stencil(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """For a vector of points, `basis` as a table of indices and a table of weights."""
    first, values = basis(t, k, x, known(nu))
    return first[:, None] + np.arange(k + 1), np.stack(values, axis=1)


def weighted_sums(table: Any, stencils: Any) -> Any:
    """For each point, the sum of a block of the table, weighted by one stencil along each axis."""
    count = len(stencils)
    laid = [
        stencils[k][0][(slice(None),) + (None,) * k + (slice(None),) + (None,) * (count - 1 - k)]
        for k in range(count)
    ]
    block = table[tuple(laid)]
    for _, weights in stencils:
        block = np.sum(block * per_point(weights, block), axis=1)
    return block


def not_a_knot(x: Any, k: int, low: Any = None, high: Any = None) -> Any:
    """The knots with which a spline through the sites `x` needs no conditions at its ends."""
    inner = x if k % 2 else (x[1:] + x[:-1]) / 2
    skipped = (k + 1) // 2
    ends = np.ones(k + 1)
    low, high = x[0] if low is None else low, x[-1] if high is None else high
    return np.concatenate([ends * low, inner[skipped : len(inner) - skipped], ends * high])


def coefficients(t: Any, k: int, x: Any, y: Any, left: Any = (), right: Any = ()) -> Any:
    """Those of the spline that takes the values `y`, along their first axis, at the sites `x`.

    Its derivatives of the orders `left` at the first site, and `right` at the last, are given
    too. They come before and after the values in `y`.
    """
    stencils = [stencil(t, k, x[:1], order) for order in left] + [stencil(t, k, x)]
    stencils += [stencil(t, k, x[-1:], order) for order in right]
    columns, weights = (np.concatenate(parts) for parts in zip(*stencils, strict=True))
    diagonals = np.arange(len(columns))[:, None] - columns
    below, above = max(int(np.max(diagonals)), 0), max(int(-np.min(diagonals)), 0)
    band = np.zeros((below + above + 1, len(columns)))
    band[above + diagonals, columns] = weights
    sides = np.reshape(y, (len(y), -1))
    return np.reshape(linalg.solve_banded((below, above), band, sides, check_finite=False), y.shape)


def grid_coefficients(knots: Any, degrees: Any, sites: Any, values: Any) -> Any:
    """Those of the product of splines that takes these values on a grid."""
    for axis in range(len(sites)):
        lines = coefficients(knots[axis], degrees[axis], sites[axis], np.moveaxis(values, axis, 0))
        values = np.moveaxis(lines, 0, axis)
    return values
