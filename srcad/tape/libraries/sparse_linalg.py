"""The adapter for `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import linalg

from srcad.tape.libraries import (
    Unsupported,
    carrying,
    sparse_direct,
    sparse_krylov,
    sparse_spectra,
    sparse_systems,
    words,
)
from srcad.tape.libraries import sparse_entries as stored
from srcad.tape.operations.operands import Args, Kwargs
from srcad.tape.values.reach import may_reach

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

_OF_FACTORS = ("solve", "shape", "nnz", "perm_r", "perm_c")
_WAYS_OUT = {
    "eigs": "Use eigsh for a symmetric matrix, or np.linalg.eig on .toarray().",
    "funm_multiply_krylov": "Use expm_multiply, or the dense function on .toarray().",
}


def _followed(sweep: Sweep, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return sweep.run_source(function, args, kwargs)


def _norm(sweep: Sweep, function: Any, /, x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not sparse.issparse(x) or carrying.is_tainted(sweep, x):
        raise Unsupported
    if axis is None and ord in (None, "fro", "f"):
        return sweep.call(np.linalg.norm, stored.summed(sweep, stored.entries_of(sweep, x)).values)
    return sweep.run_source(function, (x, ord, axis), {})


def _expm(sweep: Sweep, function: Any, /, A: Any) -> Any:
    if type(A) is not np.ndarray:
        cause = "the derivative of a sparse exponential is dense"
        raise Unsupported(cause, "Use expm_multiply, or scipy.linalg.expm on .toarray().")
    return carrying.carried(sweep, np.array(function(A)), sweep.call(scipy.linalg.expm, A))


# Each takes the sweep, the function, and the function's own arguments.
_RULES: dict[str, Callable[..., Any]] = {
    "spsolve": sparse_direct.spsolve,
    "spsolve_triangular": sparse_direct.spsolve_triangular,
    "splu": sparse_direct.splu,
    "factorized": sparse_direct.splu,
    "spilu": sparse_direct.spilu,
    "inv": sparse_direct.inv,
    **dict.fromkeys(
        words("bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr"), sparse_krylov.krylov
    ),
    "lsqr": sparse_krylov.least_squares,
    "lsmr": sparse_krylov.least_squares,
    "eigsh": sparse_spectra.eigsh,
    "svds": sparse_spectra.svds,
    "lobpcg": sparse_spectra.lobpcg,
    "expm_multiply": sparse_spectra.expm_multiply,
    "expm": _expm,
    "matrix_power": _followed,
    "norm": _norm,
}


_signature = functools.cache(inspect.signature)


def call(sweep: Sweep, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if function is getattr and isinstance(args[0], linalg.SuperLU) and args[1] in _OF_FACTORS:
        return getattr(*args)
    name = getattr(function, "__name__", "")
    if function is linalg.SuperLU.solve:
        rule: Any = sparse_direct.solve
    elif name in _RULES and inspect.unwrap(getattr(linalg, name)) is inspect.unwrap(function):
        rule = _RULES[name]
    elif name in _WAYS_OUT:
        raise Unsupported("it has no rule, and its steps do not give one", _WAYS_OUT[name])
    else:
        raise Unsupported
    if not any(may_reach(each, (args, kwargs)) for each in sweep.sweeps):
        carrying.protect_saved(sweep)
        return function(*args, **kwargs)
    with carrying.computing_again():
        _signature(rule).bind(sweep, function, *args, **kwargs)
    run = functools.partial(rule, sweep, function, *args, **kwargs)
    return sparse_systems.marking_what_is_kept(sweep, run, (*args, *kwargs.values()))
