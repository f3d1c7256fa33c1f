"""Every registry entry against plain calls and finite differences, on the calls in `samples/`.

Every sample is checked in both modes in the general form. The first of each entry is also checked
at second order, in float32, and compiled. With SRCAD_TEST_THOROUGH=1 every sample gets every check,
on both back ends.
"""

import importlib
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from srcad.rules import table
from srcad.rules.entry import Form
from tests.rules.facts import check_facts
from tests.rules.harness import Case, Compiled, General, Reference, is_inexact, single_precision

THOROUGH = os.environ.get("SRCAD_TEST_THOROUGH") == "1"

# Slopes at poles, and in entries that are thrown away, warn in plain NumPy too.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def named_samples():
    for path in sorted((Path(__file__).parent / "samples").glob("*.py")):
        seen = Counter()
        for sample in importlib.import_module(f"tests.rules.samples.{path.stem}").SAMPLES:
            entry = table.builtin(sample.function)
            assert entry is not None, f"{path.name}: {sample.function!r} has no entry"
            seen[entry] += 1
            yield f"{path.stem}-{entry.name}-{seen[entry]}", sample, seen[entry] == 1


SAMPLES = list(named_samples())
CASES = [
    pytest.param(name, sample, imaginary, first and not imaginary, id=name + "-complex" * imaginary)
    for name, sample, first in SAMPLES
    for imaginary in ((False, True) if sample.complex_too else (False,))
]


def unsampled(samples):
    """The names of the built-in entries that have a derivative but none of these samples."""
    sampled = {table.builtin(sample.function) for sample in samples}
    return [
        entry.name
        for entry in table.entries()
        if entry.form not in (Form.ZERO, Form.STRUCTURAL, Form.MEMORY)
        and not entry.user
        and entry not in sampled
    ]


def test_every_derivative_has_a_sample():
    assert unsampled(sample for _, sample, _ in SAMPLES) == []


def test_an_entry_without_a_sample_is_noticed():
    assert "numpy.sin" in unsampled(s for _, s, _ in SAMPLES if s.function is not np.sin)


def test_every_entry_has_both_modes():
    entries = [entry for entry in table.entries() if not entry.user]
    assert [entry.name for entry in entries if not (entry.forward and entry.reverse)] == []


@pytest.mark.parametrize(
    ("name", "sample", "imaginary", "first"), [c for c in CASES if c.values[1].caller is None]
)
def test_facts(name, sample, imaginary, first):
    case = Case(sample, name, imaginary)
    check_facts(case, case.inputs)
    if sample.float32_too:
        check_facts(case, [single_precision(x) for x in case.inputs])


def check_derivatives(route, name, sample, imaginary, fully):
    case = Case(sample, name, imaginary)
    reference = Reference(case.program(), case.inputs, case.rng)
    reference.check_reverse(route, sample.tolerance)
    reference.check_forward(route, sample.tolerance)
    if not fully or not any(map(is_inexact, reference.results)):
        return
    second = Reference(reference.gradient_program(route), case.inputs, case.rng)
    second.check_forward(route, 10 * sample.tolerance)
    second = Reference(reference.tangent_program(), case.inputs, case.rng)
    second.check_reverse(route, 10 * sample.tolerance)
    if sample.float32_too:
        reference.in_single_precision()
        reference.check_reverse(route, max(1e-3, sample.tolerance))
        reference.check_forward(route, max(1e-3, sample.tolerance))


@pytest.mark.parametrize(("name", "sample", "imaginary", "first"), CASES)
def test_general_form(name, sample, imaginary, first):
    check_derivatives(General(), name, sample, imaginary, first or THOROUGH)


@pytest.mark.parametrize("backend", ["python", "native"] if THOROUGH else ["python"])
@pytest.mark.parametrize(
    ("name", "sample", "imaginary", "first"), [c for c in CASES if c.values[3] or THOROUGH]
)
def test_compiled(name, sample, imaginary, first, backend, monkeypatch):
    monkeypatch.setenv("SRCAD_STRICT", "1")
    monkeypatch.setenv("SRCAD_CACHE", "0")
    check_derivatives(Compiled(backend), name, sample, imaginary, THOROUGH)
