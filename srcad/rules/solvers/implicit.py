"""The entry behind `srcad.implicit`."""

import importlib
from typing import Any

import numpy as np

from srcad.rules import nesting
from srcad.rules.declare import composite
from srcad.rules.python.intrinsics import plainly
from srcad.rules.solvers.compiled_roots import followed


def call_implicit(solve: Any, residual: Any, room: int | None, args: Any, kwargs: Any) -> Any:
    """`room` is how many parameters the residual takes by position; None for any number."""
    return solve(*args, **kwargs)


def _rule(solve: Any, residual: Any, room: int | None) -> Any:
    return importlib.import_module("srcad.solvers.implicit").rule_for(solve, residual, room)


@composite(call_implicit, name="srcad.implicit")
def definition(solve: Any, residual: Any, room: int | None, args: Any, kwargs: Any) -> Any:
    if nesting.is_compiled() and not kwargs and len(args) == room:
        found = solve(*args)
        if isinstance(found, float):
            return followed(lambda x: residual(x, *args), found, 0.0)
        if isinstance(found, np.ndarray) and found.ndim == 1 and found.dtype == float:
            return followed(lambda x: np.asarray(residual(x, *args)), found, 0.0)
    return plainly(_rule, solve, residual, room)(*args, **kwargs)
