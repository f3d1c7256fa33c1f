"""Which family of rules to read for a callable, so that a program pays only for those it uses."""

from __future__ import annotations

import importlib
import pkgutil
import sys
import types
from functools import cache
from typing import Any

import numpy as np

_PYTHON, _NUMPY, _SCIPY = "srcad.rules.python", "srcad.rules.numpy", "srcad.rules.scipy"

# Families that are read only when a callable of their library has not been found yet, commonest
# first. Every other module in `python/` and `numpy/` is read at the first lookup.
_DEFERRED = {
    "numpy": "joining rearranging diagonals scans differences order einsum splitting averages "
    "signals interpolation padding writers index_tricks nan_reductions covariance histograms "
    "mapping sets ufunc_methods polynomials trimming",
    "numpy.linalg": "linalg_parts linalg_norms linalg_systems linalg_factors linalg_determinants "
    "linalg_spectra linalg_ties linalg_composites",
    "numpy.fft": "fourier",
    "numpy.polynomial": "series series_trimming",
    "numpy.random": "draws",
    "srcad.nn": "networks",
}


def _modules_of(package: str) -> list[str]:
    return [found.name for found in pkgutil.iter_modules(importlib.import_module(package).__path__)]


def common() -> list[str]:
    later = " ".join(_DEFERRED.values()).split()
    found = ((package, name) for package in (_NUMPY, _PYTHON) for name in _modules_of(package))
    return [f"{package}.{name}" for package, name in found if name not in later]


@cache
def deferred(root: str) -> dict[str, str]:
    """The deferred families of one top-level package, each with the library that it is about."""
    if root == "scipy":
        return {f"{_SCIPY}.{name}": f"scipy.{name.split('_')[0]}" for name in _modules_of(_SCIPY)}
    return {
        f"{_NUMPY}.{name}": library
        for library, names in _DEFERRED.items()
        if library.startswith(root)
        for name in names.split()
    }


def candidates(function: Any) -> list[str]:
    """The deferred families that might declare `function`, likeliest first."""
    home = _home(function)
    root = home.partition(".")[0]
    if root not in ("numpy", "scipy") and not home.startswith("srcad.nn"):
        return []
    libraries = deferred(root)
    families = [family for family, library in libraries.items() if library in sys.modules]
    return sorted(families, key=lambda f: -len(libraries[f]) if libraries[f] in home else 0)


def _home(function: Any) -> str:
    """The module that a callable comes from, found without running any of the user's code."""
    kind = type(function)
    if kind is np.ufunc:
        return "numpy" if vars(np).get(function.__name__) is function else "scipy.special"
    if kind is types.MethodType:
        return _home(function.__func__)
    if kind is types.BuiltinFunctionType and function.__module__ is None:
        return _home(function.__self__)
    if kind in _DESCRIPTORS:
        return _home(function.__objclass__)
    names_its_module = kind in _FUNCTIONS or issubclass(kind, type)
    of_library = str(kind.__module__).startswith(("numpy", "scipy", "uarray", "_cython"))
    owner = function if names_its_module or of_library else kind
    return str(getattr(owner, "__module__", kind.__module__))


_FUNCTIONS = types.FunctionType, types.BuiltinFunctionType
_DESCRIPTORS = types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType
