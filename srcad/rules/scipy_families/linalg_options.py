"""The `overwrite_*` and `check_finite` options that most of `scipy.linalg` takes."""

from typing import Any

import numpy as np

from srcad.rules.entry import UnhandledArgument
from srcad.rules.variants import unusual_calls

_OVERWRITES = ("overwrite_a", "overwrite_ab", "overwrite_b")


def forbid_overwriting(*flags: Any) -> None:
    """What SciPy leaves in an overwritten operand is unspecified, so it has no derivative."""
    for flag in flags:
        if flag:
            raise UnhandledArgument("an overwrite_* option is True; leave it out")


def operand(a: Any, check_finite: bool) -> Any:
    a = np.asarray(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def allow_overwrite_false(*functions: Any) -> None:
    """Lets calls of these primitives spell out the default that their rules assume."""
    for function in functions:
        unusual_calls(function)(_without_overwrites(function))


def _without_overwrites(function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        forbid_overwriting(*[kwargs[name] for name in kwargs if name in _OVERWRITES])
        others = {name: kwargs[name] for name in kwargs if name not in _OVERWRITES}
        if len(others) == len(kwargs):
            raise UnhandledArgument(
                f"its rule does not take {len(args)} positional arguments with {list(kwargs)}"
            )
        return function(*args, **others)

    return call
