"""Writes supported.md from the registry: `python docs/generate_supported.py`."""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy

from srcad import nn
from srcad.rules import table
from srcad.rules.declare import declared, name_of
from srcad.rules.entry import Form

PAGE = Path(__file__).with_name("supported.md")
DIFFERENTIABLE, CONSTANT, STRUCTURAL = "Differentiable", "No derivative", "Containers and iterators"
NN = {f"srcad.nn.{name}" for name in nn.__all__}

INTRODUCTION = """\
# Supported functions

{differentiable} callables have a derivative, in forward and reverse mode and at higher order.
{constant} more are known to have none. Python functions with source need no rule. Any other
callable is refused if a derivative passes through it, as is an argument that no rule handles.

NumPy's functions also take `out=`. Its ufuncs take `out=`, `where=` and `dtype=`, and have their
methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`, which the counts and lists leave out.

`python docs/generate_supported.py` writes this page from the registry.
{versions}

## Special cases

- **ODE solvers, root finders, minimisers and quadrature** have [a page of their own](solvers.md).
- **Sparse matrices and their solvers, pandas and Numba** are not in these lists. They have
  [a page](libraries.md) too.
- **`overwrite_a=True`** and its kin leave values in the operand that have no derivative: reverse
  mode refuses them, and forward mode gives NaN. The result keeps its derivative.
- **Vectors of repeated eigenvalues** and singular values are treated the same way. So are
  **defective eigenvalues**, which repeat with too few eigenvectors, and repeated roots of
  `np.roots`: their slope is infinite.
- **Singular values of exactly 0** have slope 0 when only the values are computed. With the vectors,
  the one zero of a real square matrix has the slope that rebuilds the matrix. Reverse mode refuses
  any other, and unequal weights on a repeated 0 or 1 of `svd` or `eigh`. It cannot see that
  vectors were used if they are multiplied by exactly 0, as in one off-diagonal entry of
  `v * np.log(w) @ v.T` at the identity, and gives 0 there. Use `scipy.linalg.logm` and its kin.
- **Zeros that NumPy trims**, in `poly1d`, `polymul`, `polydiv`, `roots`, `trim_zeros`,
  `numpy.polynomial` and `scipy.signal.normalize`, are refused if they hold a derivative. In reverse
  mode that includes a constant zero in an array whose other entries hold one. The empty result
  of `trim_zeros` on nothing but zeros is a constant.
- **Hypergeometric and spherical Bessel functions** and orthogonal polynomials have a derivative
  in their argument. One in the order or a parameter is refused.
- **Random draws** have a derivative in location and scale. One in a shape parameter is refused.
"""

NOTES = {
    DIFFERENTIABLE: "Names joined by `=` are spellings of one rule; overriding one covers all.",
    CONSTANT: "Their results are piecewise constant, or hold no floats. `numpy.sign` of a complex "
    "number is the exception, and has a derivative.",
    STRUCTURAL: "These move values about, and derivatives go with the values.",
}


def versions():
    numpy, scipy_ = (".".join(module.__version__.split(".")[:2]) for module in (np, scipy))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"It was run with Python {python}, NumPy {numpy} and SciPy {scipy_}."


def section_of(entry):
    return {Form.ZERO: CONSTANT, Form.STRUCTURAL: STRUCTURAL}.get(entry.form, DIFFERENTIABLE)


def is_listed(entry):
    is_internal = entry.name.startswith("srcad.") and entry.name not in NN
    is_ufunc_method = isinstance(getattr(entry.function, "__self__", None), np.ufunc)
    is_private = bool(re.search(r"\._[a-z]\w*$", entry.name))  # a distribution's own formula
    return not (is_internal or is_ufunc_method or is_private)


def _spelled(spelling, entry):
    if getattr(spelling, "__self__", None) is entry.function:
        return f"{entry.name}.{spelling.__name__}"
    return entry.name if spelling is entry.function else name_of(spelling)


def listed_names():
    """For each entry on the page, its name and then those of its other spellings."""
    table.entries()
    names = defaultdict(list)
    for spelling, entry in declared:
        if is_listed(entry):
            names[entry].append(_spelled(spelling, entry))
    return {entry: list(dict.fromkeys(spellings)) for entry, spellings in names.items()}


def _library(name):
    """`numpy.linalg` for `numpy.linalg.det`; methods of one distribution stay with the rest."""
    parts = name.split(",")[0].split(".")
    return "builtins" if len(parts) == 1 else ".".join(parts[: min(2, len(parts) - 1)])


def _section(title, entries):
    libraries = defaultdict(list)
    for spellings in sorted(entries):
        libraries[_library(spellings[0])].append("=".join(f"`{name}`" for name in spellings))
    lines = [f"## {title}", "", *textwrap.wrap(NOTES[title], 100), ""]
    for library, items in sorted(libraries.items()):
        lines += [f"### {library}", "", *textwrap.wrap(", ".join(items), 100), ""]
    return "\n".join(lines)


def render():
    sections = {title: [] for title in NOTES}
    for entry, spellings in listed_names().items():
        sections[section_of(entry)].append(spellings)
    introduction = INTRODUCTION.format(
        differentiable=len(sections[DIFFERENTIABLE]),
        constant=len(sections[CONSTANT]),
        versions=versions(),
    )
    return "\n".join([introduction, *(_section(*pair) for pair in sections.items() if pair[1])])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
