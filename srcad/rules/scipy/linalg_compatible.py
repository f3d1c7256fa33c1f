"""SciPy's code for any array library solves through a wrapper that calls NumPy's inner loops."""

from typing import Any

import numpy as np
from scipy._lib._array_api import array_namespace

from srcad.rules.declare import composite

wrapped_solve = array_namespace(np.empty(0)).linalg.solve

if wrapped_solve is not np.linalg.solve:

    @composite(wrapped_solve, name="scipy.array_api_compat.solve")
    def solve(x1: Any, x2: Any, /) -> Any:
        return np.linalg.solve(x1, x2)
