"""Random loop nests, which each back end may reorder, against the loops as they are written.

For a long run: `python -m tests.programs.test_random_loops FIRST_SEED COUNT [NATIVE_EVERY]`.
"""

import copy
import random
import sys
import traceback

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import srcad
from srcad.dispatch.outcomes import GENERAL
from tests.programs.loop_generator import HEADER, program
from tests.programs.test_random_programs import define, seeded

WRT = (0, 1, 2, 3, 4)


def point(n):
    rng = np.random.default_rng(n)
    return *(rng.normal(size=shape) for shape in (n, n, (n, n), (n, 3))), 0.37


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except (IndexError, ValueError, KeyError) as error:
        return type(error), args


def check(text, backend="python"):
    """Returns whether the first call ran as array operations."""
    f = define(text)
    derivative = srcad.value_and_grad(f, WRT, backend=backend)
    unoptimized = srcad.value_and_grad(f, WRT).compile(optimize=False).dispatcher()
    for args in (point(31), point(29)):
        (value, state), (found, after) = outcome(f, args), outcome(derivative, args)
        for mine, expected in zip(after, state, strict=True):
            np.testing.assert_allclose(mine, expected, 1e-9, 1e-9)
        if isinstance(value, type):
            assert found is value
            return False
        np.testing.assert_allclose(found[0], value, 1e-9, 1e-9)
        reference = unoptimized.call(f, copy.deepcopy(args), {})
        if reference is GENERAL:
            return False
        for mine, expected in zip(found[1], reference[1], strict=True):
            np.testing.assert_allclose(mine, expected, 0, 1e-8 * max(1, np.abs(expected).max()))
    return is_vectorised(derivative)


def is_vectorised(derivative):
    variants = derivative.compiled.dispatcher().variants
    return any("strictly" in v.program.guard.text and not v.careful for v in variants)


@pytest.mark.parametrize(("backend", "count"), [("python", 80), ("native", 10)])
def test_loops_keep_their_meaning(backend, count):
    @settings(seeded, max_examples=count)
    @given(st.randoms(use_true_random=False))
    def run(source_of_choices):
        check(program(source_of_choices), backend)

    run()


def test_many_nests_are_vectorised():
    assert sum(check(program(random.Random(seed))) for seed in range(40)) >= 8


@pytest.mark.parametrize("limit", [0.5, np.linspace(0.1, 1, 40)], ids=["number", "array"])
def test_the_loop_of_np_vectorize_is_vectorised(limit):
    huber = np.vectorize(lambda r, c: r * r / 2 if abs(r) < c else c * (abs(r) - c / 2))
    derivative, x = srcad.grad(lambda x: huber(x, limit).sum()), np.linspace(-1, 2, 40)
    np.testing.assert_allclose(derivative(x), np.clip(x, -limit, limit))
    assert is_vectorised(derivative)


def main(first, count, native_every=1):
    failed, vectorized = [], 0
    for seed in range(first, first + count):
        text = program(random.Random(seed))
        try:
            vectorized += check(text)
            if seed % native_every == 0:
                check(text, "native")
        except Exception:
            failed.append(seed)
            print(
                f"# seed {seed}\n{text.removeprefix(HEADER)}{traceback.format_exc(-3)}", flush=True
            )
    print(f"{count} programs, {vectorized} vectorised, {len(failed)} failed: {failed}")
    return len(failed) > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
