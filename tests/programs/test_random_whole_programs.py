"""Random programs with side effects: in pieces, on the tape alone, and as plain calls.

For a long run: `python -m tests.programs.test_random_whole_programs FIRST_SEED COUNT [EVERY]`. It
takes each gradient on both back ends, and tries the other operators for one program in `EVERY`.
"""

import copy
import random
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest

import srcad
from tests.programs.test_random_programs import BOTH, DIRECTION, POINT, PYTHON, along, define
from tests.programs.whole_generator import HEADER, program


def assert_alike(found, expected):
    """Integers, text and structure are the same, and floats are close."""
    if isinstance(expected, dict):
        assert_alike([*found.items()], [*expected.items()])
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected) and len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, str | None):
        assert found == expected
    else:
        assert np.result_type(found).kind == np.result_type(expected).kind, (found, expected)
        np.testing.assert_allclose(found, expected, 1e-8, 1e-8)


def check(text, backends=BOTH, every_operator=True):
    """Returns whether some of it ran in pieces; None if it is too sensitive to compare."""
    f = define(text)
    reset, state = f.__globals__["reset"], f.__globals__["state"]

    def run(way, step=0.0):
        reset()
        args = tuple(p + step * d for p, d in zip(POINT, DIRECTION, strict=True))
        return way(*args), copy.deepcopy((args, state()))

    value, left = run(f)
    # The smaller step can be rounded away before it reaches a chaotic loop.
    if not all(abs(run(f, h)[0] - value) < 1e3 * h for h in (1e-12, 1e-9)) or abs(value) > 1e4:
        return None

    def compared(way):
        (found, derivative), after = run(way)
        assert_alike((float(found), after), (float(value), left))
        return derivative

    gradients = compared(srcad.value_and_grad(f, (0, 1, 2)).general)
    slope, tolerance = along(gradients), 1e-7 * max(1, *(np.abs(g).max() for g in gradients))
    coarse, fine = ((run(f, h)[0] - run(f, -h)[0]) / (2 * h) for h in (2e-6, 1e-6))
    if abs(coarse - fine) < 1e-7 * max(1, abs(fine)):
        np.testing.assert_allclose(slope, fine, 1e-5, 1e-6)

    for backend in backends:
        df = srcad.value_and_grad(f, (0, 1, 2), backend=backend)
        for _ in range(2):  # the second call compiles what the first has seen on the tape
            for mine, expected in zip(compared(df), gradients, strict=True):
                np.testing.assert_allclose(mine, expected, 0, tolerance)
    if every_operator:
        tangent = compared(lambda *args: srcad.jvp(f, args, DIRECTION))
        pulled = compared(lambda *args: srcad.vjp(f, *args))(2.0)
        np.testing.assert_allclose([tangent, along(pulled) / 2], slope, 0, 20 * tolerance)
        hvp = srcad.hvp(f)
        second = (
            run(lambda x, *rest, h=h: h(x, DIRECTION[0], *rest))[0] for h in (hvp, hvp.general)
        )
        np.testing.assert_allclose(*second, 1e-6, 100 * tolerance)
    return df.caller.last is not None and bool(df.caller.last.compiled)


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("first", range(0, 30, 10))
def test_random_programs(first):
    in_pieces = [
        check(program(random.Random(seed)), PYTHON if seed % 5 else BOTH, seed % 5 == 1)
        for seed in range(first, first + 10)
    ]
    assert in_pieces.count(True) >= 3


FOUND = sorted(Path(__file__).with_name("found").glob("*.txt"))


@pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_a_program_that_has_shown_a_fault(path):
    assert check(HEADER + path.read_text())


def main(first, count, every=1):
    warnings.simplefilter("ignore", srcad.PerformanceWarning)
    failed, outcomes = [], []
    for seed in range(first, first + count):
        text = program(random.Random(seed))
        try:
            outcomes.append(check(text, every_operator=seed % every == 0))
        except Exception:
            failed.append(seed)
            shown = text.removeprefix(HEADER)
            print(f"# seed {seed}\n{shown}{traceback.format_exc(-3)}", flush=True)
    print(
        f"{count} programs, {outcomes.count(None)} too sensitive to compare, "
        f"{outcomes.count(True)} ran in pieces, {len(failed)} failed: {failed}"
    )
    return len(failed) > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
