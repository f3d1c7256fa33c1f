"""Every registry entry against plain calls and finite differences, on the calls in `samples/`.

Every sample is checked in both modes on the tape, and its value at extreme inputs. The first of
each entry is also checked at second order, in float32, and compiled on both back ends, where it
must not fall back. With SRCAD_TEST_THOROUGH=1 every sample gets every check, on both back ends.
"""

import importlib
import itertools
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from srcad.compiler.backends.native import NativeFunction
from srcad.dispatch.outcomes import latest
from srcad.rules import table
from srcad.rules.entry import Form
from srcad.tape.recording import Recording
from tests.rules.exceptions import (
    NOT_IN_MACHINE_CODE,
    ON_THE_TAPE,
    OTHER_KINDS,
    OTHER_VALUES,
    listed,
)
from tests.rules.extremes import changes_of_kind, differences, entry_of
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
    reference = Reference(case.program(), case.inputs, case.rng, sample.reset)
    reference.check_reverse(route, sample.tolerance)
    reference.check_forward(route, sample.tolerance)
    if not fully or not any(map(is_inexact, reference.results)):
        return
    second = Reference(reference.gradient_program(route), case.inputs, case.rng, sample.reset)
    second.check_forward(route, 10 * sample.tolerance)
    second = Reference(reference.tangent_program(), case.inputs, case.rng, sample.reset)
    second.check_reverse(route, 10 * sample.tolerance)
    if sample.float32_too:
        reference.in_single_precision()
        reference.check_reverse(route, max(1e-3, sample.tolerance))
        reference.check_forward(route, max(1e-3, sample.tolerance))


@pytest.mark.parametrize(("name", "sample", "imaginary", "first"), CASES)
def test_general_form(name, sample, imaginary, first):
    check_derivatives(General(), name, sample, imaginary, first or THOROUGH)


@pytest.fixture
def fallbacks(monkeypatch):
    """Gets a reason whenever a call goes to the tape, or from machine code to Python."""
    reasons = []

    def noting(owner, name, reason):
        method = getattr(owner, name)

        def noted(self, *args, **kwargs):
            reasons.append(reason(self))
            return method(self, *args, **kwargs)

        monkeypatch.setattr(owner, name, noted)

    monkeypatch.setenv("SRCAD_CACHE", "0")
    noting(Recording, "run", lambda _: latest.declined.reason)
    noting(NativeFunction, "_fallback", lambda function: function._last_call)
    return reasons


def is_compiled(name, backend):
    return not (
        listed(ON_THE_TAPE, name) or (backend == "native" and listed(NOT_IN_MACHINE_CODE, name))
    )


@pytest.mark.parametrize("backend", ["python", "native"] if THOROUGH else ["python"])
@pytest.mark.parametrize(
    ("name", "sample", "imaginary", "first"), [c for c in CASES if c.values[3] or THOROUGH]
)
def test_compiled(name, sample, imaginary, first, backend, fallbacks):
    check_derivatives(Compiled(backend), name, sample, imaginary, False)
    if first and is_compiled(name, backend):
        assert fallbacks == [], "make it compile, or list it in exceptions.py"
    if THOROUGH:
        check_derivatives(Compiled(backend), name, sample, imaginary, True)


def test_a_fallback_is_noticed(fallbacks):
    name, sample, _ = next(each for each in SAMPLES if each[1].function is np.linalg.eigvals)
    check_derivatives(Compiled("python"), name, sample, False, False)
    assert "depends on the values" in fallbacks[0]


# These families define many entries by one formula, so only some of them go to machine code.
STRIDES = {"draws": 2, "scipy_stats": 5, "stats_generic": 7, "ufunc_methods": 3}


def batches(size):
    """Much of LLVM's time is spent once for each function, so several samples share one."""
    chosen = [(n, sample) for n, sample, first in SAMPLES if first and is_compiled(n, "native")]
    for family, members in itertools.groupby(chosen, lambda each: each[0].partition("-")[0]):
        taken = list(members)[:: STRIDES.get(family, 1)]
        step = 1 if family == "draws" else size  # draws would disturb each other
        yield from (taken[k : k + step] for k in range(0, len(taken), step))


@pytest.mark.parametrize(
    "batch", [pytest.param(b, id=f"{b[0][0]}+{len(b) - 1}") for b in batches(6)]
)
def test_machine_code(batch, fallbacks):
    cases = [Case(sample, name) for name, sample in batch]
    references = [Reference(c.program(), c.inputs, c.rng, c.sample.reset) for c in cases]
    found = Compiled("native").vjp_of_each(references)
    for (name, sample), reference, (results, gradients) in zip(
        batch, references, found, strict=True
    ):
        try:
            reference.check_gradients(results, gradients, sample.tolerance)
        except AssertionError as error:
            error.add_note(name)
            raise
    assert fallbacks == [], [name for name, _ in batch]


DIRECT = [c for c in CASES if c.values[1].caller is None and "scipy_solvers" not in c.id]


@pytest.mark.parametrize(("name", "sample", "imaginary", "first"), DIRECT)
def test_extreme_inputs(name, sample, imaginary, first):
    case = Case(sample, name, imaginary)
    entry = entry_of(case)
    if entry.result is None and not listed(OTHER_KINDS, name):
        assert changes_of_kind(case) == [], "the entry needs a `result` fact"
    if entry.form is Form.COMPOSITE and not imaginary:
        expected, _ = listed(OTHER_VALUES, name) or ("", None)
        found = differences(case).items()
        assert {k: how for k, how in found if not re.fullmatch(f"({expected})( in .*)?", k)} == {}
