"""Tells the libraries that srcad knows from the user's own code."""

import functools
import os
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

# They keep none of the user's numbers in their own globals and classes, and what they define is
# the same in every process.
_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "srcad"})
_STANDARD_FOLDER = os.path.dirname(functools.__file__) + os.sep
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_METHODS = (MethodType, BuiltinFunctionType)
# They only show or time what they are given.
_REPORTERS = ("logging", "warnings", "_warnings", "time", "tqdm", "pprint")
# They take numbers apart where no derivative can follow.
_HIDERS = (
    *("_io", "io", "json", "pickle", "_pickle", "csv", "_csv", "matplotlib"),
    *("scipy.spatial._ckdtree", "scipy.spatial._kdtree"),
)
_LOGGING = frozenset({"debug", "info", "warning", "error", "critical", "log", "isEnabledFor"})
# These look at their caller's frame, or start work that goes on beside it.
FRAME_READERS = frozenset(
    {"locals", "vars", "globals", "dir", "eval", "exec", "super", "_getframe"}
)
# By package, the functions that look up their caller's variables by the names in some text.
_TEXT_READERS = {
    "pandas": ("query", "eval"),
    "patsy": ("dmatrix", "dmatrices"),
    "statsmodels": ("from_formula",),
}
_NEVER_PLAIN = (
    *("srcad", "inspect", "traceback", "pdb", "gc", "importlib", "contextvars", "_contextvars"),
    *("threading", "_thread", "concurrent", "multiprocessing", "asyncio", "joblib", "dask"),
    "numpy._core._ufunc_config",
)


@functools.cache
def is_library(module: object) -> bool:
    """Whether this is the name of a known library, and not of a user's file that hides one."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(_STANDARD_FOLDER)


def is_jitted(value: object) -> bool:
    """Whether `@njit` or `@vectorize` made this, without an import of Numba."""
    kind = type(value)
    return kind.__name__ in ("CPUDispatcher", "DUFunc") and kind.__module__.startswith("numba.")


def module_of(function: FunctionType) -> str:
    """Where a function was written; `functools.wraps` changes `__module__`."""
    return str(function.__globals__.get("__name__"))


def home_of(value: object) -> str:
    """The module in which a callable's behaviour is written."""
    if isinstance(value, FunctionType):
        return module_of(value)
    owner = getattr(value, "__self__", None) if isinstance(value, _METHODS) else None
    if owner is not None and not isinstance(owner, ModuleType):
        return home_of(owner)
    is_named = isinstance(value, type | BuiltinFunctionType)
    return str(getattr(value if is_named else type(value), "__module__", None))


@functools.cache
def is_installed(module: str) -> bool:
    """Whether this module is part of Python or of an installed package, and so not the user's."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return is_library(module) or is_installed_file(file)


def is_installed_file(filename: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(filename.split(os.sep))


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return is_installed(module) and f"{module}.".startswith(tuple(f"{name}." for name in packages))


def only_reports(module: str) -> bool:
    return _is_within(module, _REPORTERS)


def hides_numbers(module: str) -> bool:
    return _is_within(module, _HIDERS)


def reads_variables(module: str, name: str) -> bool:
    return name in _TEXT_READERS.get(module.partition(".")[0], ()) and is_installed(module)


def is_sealed(module: str) -> bool:
    """Whether compiled code must leave this module's own state to the module."""
    return is_library(module) or only_reports(module) or hides_numbers(module)


def may_be_plain(module: str, name: str) -> bool:
    """Whether compiled code may call this as it is, without looking inside."""
    if _is_within(module, ("logging",)):
        # Any other could switch on a message that the code was compiled without.
        return name in _LOGGING
    return is_installed(module) and not (name in FRAME_READERS or _is_within(module, _NEVER_PLAIN))
