"""Tells the libraries that srcad knows from the user's own code."""

import functools
import os
import sys
from types import FunctionType

# They keep none of the user's numbers in their own globals and classes, and what they define is
# the same in every process.
_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "srcad"})
_STANDARD_FOLDER = os.path.dirname(functools.__file__) + os.sep


@functools.cache
def is_library(module: object) -> bool:
    """Whether this is the name of a known library, and not of a user's file that hides one."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(_STANDARD_FOLDER)


def module_of(function: FunctionType) -> str:
    """Where a function was written; `functools.wraps` changes `__module__`."""
    return str(function.__globals__.get("__name__"))
