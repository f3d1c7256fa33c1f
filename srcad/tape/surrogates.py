"""Bool and integer results that a user's rule gives a derivative, such as spikes and levels.

Such a result is the float that it equals, as an integer argument is. Where Python or NumPy will
not take a float, it is turned back. A sweep pays for that only once it has met one.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from srcad.rules import user
from srcad.tape.integers import IntegerSweep
from srcad.tape.sweep import Sweep
from srcad.tape.values import structures
from srcad.tape.values.buffers import root_of


def as_floats(sweep: Sweep, result: Any, operands: Sequence[np.dtype[Any]]) -> Any:
    """The floats that stand for `result`, which a rule computed from floats of these dtypes."""
    if not structures.is_plain(result):
        return result
    dtype = np.result_type(result)
    made = user.as_floats(result, user.float_dtype(dtype, operands))
    _remember(sweep, made, dtype)
    return made


def inherit(sweep: Sweep, new: Any, old: Any) -> None:
    """`new` is `old` under another identity."""
    for each in sweep.sweeps:
        if isinstance(each, SurrogateSweep) and (dtype := each.true_dtype(old)) is not None:
            return _remember(sweep, new, dtype)
    return None


def _remember(sweep: Sweep, value: Any, dtype: np.dtype[Any]) -> None:
    sweep.__class__ = SurrogateSweep
    assert isinstance(sweep, SurrogateSweep)
    if not sweep.surrogates:
        sweep._links.clear()
    owner = root_of(value) if type(value) is np.ndarray else value
    sweep.surrogates[id(owner)] = owner, dtype
    sweep.has_bools |= dtype.kind == "b"


class SurrogateSweep(IntegerSweep):
    has_bools = False

    @functools.cached_property
    def surrogates(self) -> dict[int, tuple[Any, np.dtype[Any]]]:
        """Each float, or owner of memory, that stands for a result, with the dtype of that."""
        return {}

    def true_dtype(self, value: Any) -> np.dtype[Any] | None:
        known = self.surrogates.get(id(root_of(value) if type(value) is np.ndarray else value))
        return None if known is None else known[1]

    def as_integers(self, value: Any, used: list[int]) -> Any:
        dtype = self.true_dtype(value)
        # What was computed from integers is one too. From a bool it could be either.
        if dtype is None and not self.has_bools and _is_whole(value) and self.origins_of(value):
            dtype = np.dtype(int)
        if dtype is None or self.integers & self.origins_of(value):
            return super().as_integers(value, used)
        used.append(0)
        return np.array(value, dtype).item() if type(value) is float else value.astype(dtype)

    def add(self, a: Any, b: Any) -> Any:
        total = Sweep.add(self, a, b)  # type: ignore[attr-defined]
        if not self.has_bools or not (self._is_bool(a) and self._is_bool(b)):
            return total
        if type(total) is float or not structures.holds_floats(total):
            return total
        # NumPy adds two bools by "or".
        either = self.call(np.subtract, total, self.call(np.multiply, a, b))
        _remember(self, either, np.dtype(bool))
        return either

    def _is_bool(self, value: Any) -> bool:
        if not structures.is_plain(value):
            return False
        dtype = self.true_dtype(value)
        return (np.result_type(value) if dtype is None else dtype).kind == "b"

    def floordiv(self, a: Any, b: Any) -> Any:
        """Only an operand that is known to be an integer makes the quotient one."""
        operands = [
            self.as_integers(x, [])
            if self.true_dtype(x) is not None
            else IntegerSweep.as_integers(self, x, [])
            for x in (a, b)
        ]
        return Sweep.floordiv(self, *operands)  # type: ignore[attr-defined]


def _is_whole(value: Any) -> bool:
    if not structures.holds_floats(value) or np.iscomplexobj(value):
        return False
    return bool(np.all(np.isfinite(value) & (value == np.floor(value))))
