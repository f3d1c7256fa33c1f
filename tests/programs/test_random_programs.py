"""Random programs, differentiated in every way that srcad has.

For a long run: `python -m tests.programs.test_random_programs FIRST_SEED COUNT [EVERY]`. It takes
each gradient on both back ends, and runs forward mode natively for one program in `EVERY`.
"""

import copy
import hashlib
import linecache
import random
import sys
import traceback

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import srcad
from srcad.api.general_products import general_jvp
from srcad.dispatch.outcomes import GENERAL
from srcad.tape.levels import PLAIN
from tests.programs.generator import HEADER, program

rng = np.random.default_rng(0)
POINT, DIRECTION = ((rng.normal(size=4), rng.normal(size=(3, 4)), rng.normal()) for _ in range(2))
PYTHON, BOTH = ["python"], ["python", "native"]


def define(text):
    filename = f"<program {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    namespace = {"__name__": "program"}
    exec(compile(text, filename, "exec"), namespace)
    return namespace["f"]


def along(gradients):
    return sum(np.vdot(g, d) for g, d in zip(gradients, DIRECTION, strict=True))


def slope_by_differences(f, step):
    def at(t):
        return f(*(p + t * d for p, d in zip(POINT, DIRECTION, strict=True)))

    return (at(step) - at(-step)) / (2 * step)


def check(text, reverse_on=BOTH, forward_on=BOTH):
    """Returns whether the program compiled in one piece."""
    f, state = define(text), copy.deepcopy(POINT)
    value = f(*state)

    def run(way):
        args = copy.deepcopy(POINT)
        found = way(*args)
        if found is not GENERAL:
            np.testing.assert_allclose(found[0], value, 1e-9, 1e-9)
        for after, expected in zip(args, POINT if found is GENERAL else state, strict=True):
            np.testing.assert_allclose(after, expected, 1e-9, 1e-9)
        return found if found is GENERAL else found[1]

    def compiled(backend, optimize=True):
        dispatcher = (
            srcad.value_and_grad(f, (0, 1, 2), backend=backend).compile(optimize).dispatcher()
        )
        return run(lambda *args: dispatcher.call(f, args, {}))

    gradients = run(srcad.value_and_grad(f, (0, 1, 2)).general)
    slope = along(gradients)
    tolerance = 1e-8 * max(1, *(np.abs(g).max() for g in gradients))
    coarse, fine = (slope_by_differences(f, step) for step in (2e-6, 1e-6))
    # Differences say nothing across a jump, or where the function turns very fast.
    if abs(coarse - fine) < 1e-7 * max(1, abs(fine)):
        np.testing.assert_allclose(slope, fine, 1e-5, 1e-6)

    others = [compiled("python", optimize=False), *map(compiled, reverse_on)]
    for found in others:
        for mine, expected in zip(found, gradients, strict=True) if found is not GENERAL else ():
            np.testing.assert_allclose(mine, expected, 0, tolerance)
    tangents = [run(lambda *args: general_jvp(PLAIN, f, args, DIRECTION))]
    tangents += [run(lambda *a, b=b: srcad.jvp(f, a, DIRECTION, backend=b)) for b in forward_on]
    np.testing.assert_allclose(tangents, slope, 0, 20 * tolerance)
    return others[1] is not GENERAL


seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)


@settings(seeded, max_examples=80)
@given(st.randoms(use_true_random=False))
def test_python_back_end(source_of_choices):
    check(program(source_of_choices), PYTHON, PYTHON)


@settings(seeded, max_examples=10)
@given(st.randoms(use_true_random=False))
def test_both_back_ends(source_of_choices):
    check(program(source_of_choices))


def test_most_programs_compile_in_one_piece():
    assert sum(check(program(random.Random(seed)), PYTHON, PYTHON) for seed in range(30)) >= 15


def main(first, count, every=1):
    failed, compiled = [], 0
    for seed in range(first, first + count):
        text = program(random.Random(seed))
        try:
            compiled += check(text, forward_on=PYTHON if seed % every else BOTH)
        except Exception:
            failed.append(seed)
            print(
                f"# seed {seed}\n{text.removeprefix(HEADER)}{traceback.format_exc(-3)}", flush=True
            )
    print(f"{count} programs, {compiled} compiled in one piece, {len(failed)} failed: {failed}")
    return len(failed) > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
