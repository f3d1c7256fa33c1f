"""Conjugates and transposes that add no call for a real array. Matrices are the last two axes."""

from typing import Any

import numpy as np


def transposed(a: Any) -> Any:
    return a.T if a.ndim == 2 else np.swapaxes(a, -1, -2)


def conjugated(a: Any) -> Any:
    return np.conj(a) if np.iscomplexobj(a) else a


def real_part(a: Any) -> Any:
    return np.real(a) if np.iscomplexobj(a) else a


def adjoint(a: Any) -> Any:
    return transposed(conjugated(a))
