"""The `overwrite_*` and `check_finite` options that most of `scipy.linalg` takes.

What SciPy leaves in an overwritten operand is unspecified. The operand gets those very values, and
a derivative that passes through them is refused.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from srcad.rules import shapes
from srcad.rules.declare import explicit
from srcad.rules.entry import Complex, Rule, UnhandledArgument
from srcad.rules.numpy.linalg_parts import refuse_if
from srcad.rules.python.intrinsics import plainly
from srcad.rules.variants import unusual_calls

_OPTIONS = ("overwrite_a", "overwrite_ab", "overwrite_b")
_UNSPECIFIED = (
    "cannot differentiate what an overwrite_* option of scipy.linalg left in its operand. "
    "Leave the option out, or use the function's result."
)


def operand(a: Any, check_finite: bool) -> Any:
    a = np.asarray(a)
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def scratch(operand: Any, left: Any) -> Any:
    """What was `left` in an operand, which depends on the operand in no stated way."""
    return left.copy()


def scratch_tangent(tangents: Any, out: Any, operand: Any, left: Any) -> Any:
    return np.full(out.shape, np.nan, out.dtype)


@explicit(scratch, jvp=scratch_tangent, shape=shapes.same, complex=Complex.HANDLED)
def scratch_gradient(g: Any, out: Any, operand: Any, left: Any) -> Any:
    return refuse_if(g, g != 0, _UNSPECIFIED)


def _call_on_copies(function: Any, args: Any, kwargs: Any) -> dict[Any, Any]:
    """By position or name, what the call leaves in each array that it changes."""
    given = dict(enumerate(args)) | kwargs
    # SciPy only overwrites a contiguous array.
    copies = {
        key: value.copy("K")
        for key, value in given.items()
        if isinstance(value, np.ndarray) and value.flags.forc and value.flags.writeable
    }
    values = given | copies
    function(*[values[k] for k in range(len(args))], **{name: values[name] for name in kwargs})
    return {k: left for k, left in copies.items() if not np.array_equal(left, given[k], True)}


def _overwrite(function: Any, args: Any, kwargs: Any) -> None:
    for key, left in plainly(_call_on_copies, function, args, kwargs).items():
        target = args[key] if isinstance(key, int) else kwargs[key]
        target[...] = scratch(target, left)


def overwriting(function: Any) -> Callable[[Rule], Rule]:
    """Gives effect to the `overwrite_*` parameters of a definition that ignores them."""

    def decorate(definition: Rule) -> Rule:
        names = definition.__code__.co_varnames[: definition.__code__.co_argcount]
        positions = tuple([k for k, name in enumerate(names) if name in _OPTIONS])

        @functools.wraps(definition)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = definition(*args, **kwargs)
            if _is_asked(kwargs) or any([args[k] for k in positions if k < len(args)]):
                _overwrite(function, args, kwargs)
            return result

        return call

    return decorate


def _is_asked(kwargs: Any) -> bool:
    return any([kwargs[name] for name in kwargs if name in _OPTIONS])


def allow_overwriting(*functions: Any) -> None:
    """Lets calls of these primitives name the options, which their rules do not take."""
    for function in functions:
        unusual_calls(function)(_with_options(function))


def _with_options(function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        others = {name: kwargs[name] for name in kwargs if name not in _OPTIONS}
        if len(others) == len(kwargs):
            raise UnhandledArgument(
                f"its rule does not take {len(args)} positional arguments with {list(kwargs)}"
            )
        result = function(*args, **others)
        if _is_asked(kwargs):
            _overwrite(function, args, kwargs)
        return result

    return call
