"""Families of rules are read on demand, and every entry is found that way."""

import subprocess
import sys

import pytest

ON_DEMAND = """
import sys
import numpy as np
from srcad.rules import declare, loading, table

def read():
    return {name.rpartition(".")[2] for name in sys.modules if ".rules.numpy." in name}

assert table.builtin(np.sin) and table.builtin(read) is None and table.builtin(np.ndarray.T)
assert not read() & {"draws", "fourier", "joining", "linalg_norms", "networks", "ufunc_methods"}
common = len(declare.declared)
assert table.builtin(np.concatenate) and table.builtin(np.linalg.norm)
assert not read() & {"draws", "fourier", "polynomials", "linalg_factors"}

table.entries()
for spelling, entry in declare.declared[common:]:
    # A rule's own helpers are declared by the import that defines them.
    assert loading.candidates(spelling) or entry.name.startswith("srcad.rules."), entry.name
"""


def test_a_program_reads_only_the_families_it_uses():
    subprocess.run([sys.executable, "-c", ON_DEMAND], check=True)


WITH_SUBPACKAGE = """
import sys
from srcad.rules import table
import scipy
assert table.builtin(print.__call__) is None
assert "scipy.special" not in sys.modules
import scipy.special
assert table.builtin(scipy.special.erf).name == "scipy.special.erf"
assert "scipy.stats" not in sys.modules and "scipy.spatial" not in sys.modules
"""


def test_a_family_loads_only_with_its_subpackage():
    subprocess.run([sys.executable, "-c", WITH_SUBPACKAGE], check=True)


INTERRUPTED = """
import sys
from unittest import mock
import numpy as np, pytest, scipy.stats, srcad
from srcad.rules import table

def f(x):
    return np.sin(x) + scipy.stats.norm.logpdf(x)

def add(function, entry, add_builtin=table.add_builtin):
    if entry.name == sys.argv[1]:
        raise KeyboardInterrupt
    add_builtin(function, entry)

with mock.patch.object(table, "add_builtin", add), pytest.raises(KeyboardInterrupt):
    srcad.grad(f)(0.5)
assert srcad.grad(f)(0.5) == pytest.approx(np.cos(0.5) - 0.5)
"""


@pytest.mark.parametrize("name", ["numpy.tanh", "scipy.stats.gamma.pdf"])
def test_a_family_is_read_again_after_an_interrupt(name):
    subprocess.run([sys.executable, "-c", INTERRUPTED, name], check=True)
