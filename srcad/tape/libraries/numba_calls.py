"""The adapter for `@njit` functions.

The jitted code gives the value, the exceptions and the writes. Its Python twin then runs from the
same arguments and gives the derivative, which is refused if the two did not do the same.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.libraries import is_jitted
from srcad.sources.twins import Twin
from srcad.tape.libraries import Unsupported, carrying
from srcad.tape.operations.operands import Args, Kwargs
from srcad.tape.values import structures
from srcad.tape.values.buffers import Array
from srcad.tape.values.reach import LEAVES, may_reach

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_DIFFERENT = (
    "Numba's code and its Python source give different results here. Numba freezes globals, wraps "
    "integers, converts to a signature's types and does not check bounds"
)
_WAY_OUT = "Pass what changes as an argument, or call its `.py_func`."


class _State:
    """The contents of some arrays and random generators."""

    def __init__(self, arrays: list[Array], generators: list[Any]) -> None:
        self.arrays = [(array, array.copy()) for array in arrays]
        self.generators = [(each.bit_generator, each.bit_generator.state) for each in generators]

    def restore(self) -> None:
        for array, contents in self.arrays:
            array[...] = contents
        for bits, state in self.generators:
            bits.state = state


def call(sweep: Sweep, jitted: Any, args: Args, kwargs: Kwargs) -> Any:
    if args and is_jitted(args[0]) and jitted is type(args[0]).__call__:
        jitted, args = args[0], args[1:]
    if not is_jitted(jitted):  # it is only an argument
        raise Unsupported
    given = list(structures.leaves((args, kwargs)))
    helpers = [Twin.of(each) for each in (jitted, *given) if is_jitted(each)]
    data = [each for each in given if not is_jitted(each)]
    constants = [value for helper in helpers for value in helper.constants]
    if not any(may_reach(each, (*data, *constants)) for each in sweep.sweeps):
        carrying.protect_saved(sweep)
        return jitted(*args, **kwargs)
    if not hasattr(jitted, "py_func") and (kwargs or len(args) != jitted.nin):
        raise Unsupported(
            "its rule takes no `out` and no options", "Use the array that it returns."
        )
    _require_followable(sweep, args, kwargs, data, helpers)
    arrays = [each for each in data if type(each) is np.ndarray and each.flags.writeable]
    generators = [each for each in data if isinstance(each, np.random.Generator)]
    before = _State(arrays, generators)
    try:
        result = jitted(*args, **kwargs)
    except Exception:
        _forget(sweep, jitted, _rewound(before), (data, constants))
        raise
    after = _rewound(before)
    twins = structures.map_leaves(
        lambda x: Twin.of(x).function if is_jitted(x) else x, (args, kwargs)
    )
    try:
        with np.errstate(all="ignore"):
            again = sweep.call(Twin.of(jitted).function, *twins[0], **twins[1])
    except Exception as error:
        cause = f"its Python source raises {error!r}, where Numba's code goes on"
    else:
        if _agree(result, again, data, before, after):
            after.restore()
            return _with_derivative(sweep, result, again)
        cause = _DIFFERENT
    # The source may have written where the jitted code did not.
    written = {id(array) for array, _ in after.arrays}
    after.arrays += [
        pair for pair in before.arrays if id(pair[0]) not in written and _differs(*pair)
    ]
    _forget(sweep, jitted, after, (data, constants), cause)
    why = (data, constants), jitted.__name__, cause, _WAY_OUT
    return structures.map_leaves(lambda part: carrying.unknown(sweep, part, *why), result)


def _require_followable(
    sweep: Sweep, args: Args, kwargs: Kwargs, data: list[Any], helpers: list[Twin]
) -> None:
    for each in data:
        is_array = type(each) is np.ndarray and each.dtype.kind in "biufc"
        if not (is_array or type(each) in LEAVES or isinstance(each, np.random.Generator)):
            raise Unsupported(
                f"it is given a {type(each).__name__}", "Pass numbers, arrays and tuples."
            )
    if any(isinstance(each, list) for each in (*args, *kwargs.values())):
        raise Unsupported("Numba copies a list, and writes it back", "Pass an array or a tuple.")
    for helper in helpers:
        if helper.obstacle is not None:
            raise Unsupported(*helper.obstacle)
        for value in structures.leaves(helper.constants):
            if (
                helper.compilations
                and type(value) is np.ndarray
                and carrying.is_active(sweep, value)
            ):
                cause = "it reads an array from outside, which Numba may have frozen"
                raise Unsupported(cause, "Pass that array as an argument.")


def _differs(array: Array, contents: Array) -> bool:
    return not np.array_equal(array, contents) and array.tobytes() != contents.tobytes()


def _rewound(before: _State) -> _State:
    """Puts back what has changed, and returns that as it had become."""
    changed = [pair for pair in before.arrays if _differs(*pair)]
    after = _State([array for array, _ in changed], [])
    after.generators = [(bits, bits.state) for bits, _ in before.generators]
    for array, contents in changed:
        array[...] = contents
    for bits, state in before.generators:
        bits.state = state
    return after


def _forget(sweep: Sweep, jitted: Any, after: _State, sources: Any, cause: str = "") -> None:
    """Makes the jitted code's writes, whose derivatives are not known."""
    carrying.protect_saved(sweep, [array for array, _ in after.arrays])
    after.restore()
    cause = cause or "it raised an exception after it wrote to this array"
    for array, _ in after.arrays:
        carrying.unknown(sweep, array, sources, jitted.__name__, cause, _WAY_OUT)


def _agree(result: Any, again: Any, data: list[Any], before: _State, after: _State) -> bool:
    expected = {id(array): (array, contents) for array, contents in (*before.arrays, *after.arrays)}
    ours, theirs = list(structures.leaves(again)), list(structures.leaves(result))
    if len(ours) != len(theirs):
        return False
    floats = [each for each in data if structures.holds_floats(each)]
    for found, wanted in (*zip(ours, theirs, strict=True), *expected.values()):
        if not structures.is_plain(wanted):
            if type(wanted) not in LEAVES or found != wanted:
                return False
        elif not structures.is_plain(found):
            return False
        elif not carrying.agrees(wanted, found):
            # Terms may have cancelled, and Numba widens single precision where Python does not.
            widening = max(np.finfo(np.result_type(each)).eps for each in (*floats, 1.0)) / 2.0**-52
            scale = max(
                [1e-4 * carrying.largest(each) for each in floats] + [carrying.largest(wanted)]
            )
            if not carrying.agrees(wanted, found, scale * widening**0.5):
                return False
    return all(repr(bits.state) == repr(state) for bits, state in after.generators)


def _with_derivative(sweep: Sweep, result: Any, again: Any) -> Any:
    """An array is the twin's, which may be a view of an argument, with Numba's numbers."""
    parts = []
    for wanted, found in zip(structures.leaves(result), structures.leaves(again), strict=True):
        if (
            type(found) is np.ndarray
            and (found.shape, found.dtype) == (np.shape(wanted), np.result_type(wanted))
            and found.ndim
        ):
            if found.flags.writeable:
                found[...] = wanted
            parts.append(found)
        else:
            parts.append(carrying.carried(sweep, wanted, found))
    return structures.with_leaves(result, parts)
