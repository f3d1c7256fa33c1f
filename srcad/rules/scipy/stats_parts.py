"""What the definitions of the distributions share."""

from typing import Any

import numpy as np
from scipy import stats

from srcad.markers import stop_gradient
from srcad.rules import layouts
from srcad.rules.declare import composite, explicit
from srcad.rules.entry import UnhandledArgument
from srcad.rules.numpy.linalg_parts import refuse_if


def floats(x: Any) -> Any:
    """A single number stays a scalar, so that the compiler can fold a constant."""
    x = x if isinstance(x, float | int | np.generic) else np.asarray(x)
    if np.iscomplexobj(x):
        raise UnhandledArgument("its rule does not handle complex values")
    return np.float64(x) if np.ndim(x) == 0 else np.asarray(x, np.float64)


def chosen(condition: Any, this: Any, other: Any) -> Any:
    """`np.where` for floats, as a branch if all are scalars: that folds, and makes no array."""
    if np.ndim(condition) + np.ndim(this) + np.ndim(other) == 0:
        return np.float64(this) if condition else np.float64(other)
    return np.where(condition, this, other)


def scalar_if_single(x: Any) -> Any:
    return x[()] if np.ndim(x) == 0 and isinstance(x, np.ndarray) else x


def constant_where(flat: Any, values: Any) -> Any:
    """`values`, with no derivative in the entries that are `flat`, whatever their slopes."""
    return chosen(flat, stop_gradient(values), values)


def standardized(x: Any, loc: Any, scale: Any) -> Any:
    """`(x - loc) / scale`. An infinite point stays where it is when the parameters move."""
    far = np.isinf(x)
    return chosen(far, stop_gradient((x - loc) / scale), (chosen(far, 0.0, x) - loc) / scale)


def placed(z: Any, loc: Any, scale: Any) -> Any:
    """Undoes `standardized`."""
    far = np.isinf(z)
    return chosen(far, stop_gradient(z * scale + loc), chosen(far, 0.0, z) * scale + loc)


def lost_slope(x: Any, reason: str) -> Any:
    """0. Added to a result, it has a derivative in `x` refused, if that path runs."""
    return np.float64(0.0)


def _lost_tangent(tangents: Any, out: Any, x: Any, reason: str) -> Any:
    return refuse_if(out, np.any(tangents[0] != 0), reason)


@explicit(lost_slope, jvp=_lost_tangent)
def _lost_gradient(g: Any, out: Any, x: Any, reason: str) -> Any:
    return refuse_if(g, g != 0, reason) * np.ones(np.shape(x))


def is_scipys(distribution: Any) -> Any:
    return type(distribution).__module__.startswith("scipy.")


def private_copy(distribution: Any) -> Any:
    """The copy that a frozen distribution keeps, so that it has a random state of its own."""
    if isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        return type(distribution)(**distribution._updated_ctor_param())
    return type(distribution)()


# The tape calls the function itself, as nothing in it is active. Compiled code cannot set a
# random state, so there the original serves, which saves the time that SciPy takes to copy it.
@composite(private_copy, result=layouts.unknown)
def shared_copy(distribution: Any) -> Any:
    if is_scipys(distribution):
        return distribution
    return type(distribution)(**distribution._updated_ctor_param())
