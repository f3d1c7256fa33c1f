"""Costs that do not depend on the function: calling a cached gradient, and importing srcad."""

import functools
import subprocess
import sys

import numpy as np

from harness import contest

CASES = {"two floats": (1.5, 2.5), "two arrays": (np.ones(3), np.arange(3.0))}
_TIME_IMPORT = """
import time, numpy
began = time.perf_counter()
import srcad
print(time.perf_counter() - began)
"""


def product(x, w):
    return np.dot(x, w) if isinstance(x, np.ndarray) else x * w


def _prepare(backend, args, is_bare):
    import srcad

    derivative = srcad.grad(product, backend=backend)
    derivative(*args)
    code = derivative.compiled.dispatcher().variants[0].program.code
    return functools.partial(code.load() if is_bare else derivative, *args)


def call_overhead(backend, rounds):
    """Seconds over calling the generated code itself, in the worse of the cases."""
    excesses = []
    for args in CASES.values():
        # The bare code has a result of its own form, which the guarded call's check covers.
        contestants = {
            name: contest.Contestant(["srcad"], _prepare, (backend, args, name == "bare"), expected)
            for name, expected in (("bare", None), ("guarded", [np.asarray(args[1])]))
        }
        bare, guarded = contest.hold(contestants, rounds).values()
        if failure := bare.failure or guarded.failure:
            raise RuntimeError(failure)
        excesses.append(guarded.time - bare.time)
    return max(excesses)


def import_time(rounds):
    """Seconds that `import srcad` adds to `import numpy`."""
    command = [sys.executable, "-c", _TIME_IMPORT]
    return min(float(subprocess.check_output(command)) for _ in range(rounds))
