"""What the tape assumes about code by the package that it comes from."""

import functools
import sys

from srcad.libraries import is_library

PRINTERS = ("pprint", "numpy._core.arrayprint")
# They only show or check what they are given, so they run as they are.
_OBSERVERS = (
    "logging",
    "warnings",
    "traceback",
    "pdb",
    "numpy.testing",
    "matplotlib.pyplot",
    *PRINTERS,
)

_SPARSE_SOLVERS = "_isolve _dsolve _eigen _expm_multiply _funm_multiply_krylov _matfuncs _norm"

# Their Python source hands numbers to other threads, or takes them apart, so it is not followed.
_NOT_FOLLOWED = (
    *("threading", "concurrent", "multiprocessing", "asyncio", "subprocess", "joblib", "dask"),
    *("fractions", "decimal", "pickle", "json", "ctypes"),
    *("numpy.ma", "numpy.matrixlib", "pandas", "scipy.sparse._", "matplotlib"),
    *("torch", "jax", "tensorflow", "numba", "sympy", "mpmath"),
    # These stop when the value has converged, and then the derivative of their steps may not have.
    *(f"scipy.sparse.linalg.{name}" for name in _SPARSE_SOLVERS.split()),
)


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    is_hidden = module.partition(".")[0] in sys.stdlib_module_names and not is_library(module)
    prefixes = tuple(name if name.endswith("_") else f"{name}." for name in packages)
    return f"{module}.".startswith(prefixes) and not is_hidden


@functools.cache
def only_observes(module: str) -> bool:
    return _is_within(module, _OBSERVERS)


def leads_nowhere(kind: type) -> bool:
    """Whether no number comes back through what an object of this class holds.

    pandas lists every block that has shared some memory, only to count those that still do.
    """
    module = str(kind.__module__)
    is_counter = kind.__name__ == "BlockValuesRefs" and module.startswith("pandas.")
    return is_counter or only_observes(module)


@functools.cache
def is_followed(module: str) -> bool:
    return not _is_within(module, _NOT_FOLLOWED)
