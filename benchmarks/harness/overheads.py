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


def scalar_gradient(x, w):
    return w


def array_gradient(x, w):
    return w.copy()


def _prepare(backend, args):
    if backend is None:
        return functools.partial(array_gradient if np.ndim(args[0]) else scalar_gradient, *args)
    import srcad

    return functools.partial(srcad.grad(product, backend=backend), *args)


def call_overhead(backend, rounds):
    """Seconds over the same gradient written by hand, in the worse of the cases."""
    excesses = []
    for args in CASES.values():
        contestants = {
            name: contest.Contestant(["srcad"], _prepare, (choice, args), [np.asarray(args[1])])
            for name, choice in {"by hand": None, "srcad": backend}.items()
        }
        by_hand, ours = contest.hold(contestants, rounds).values()
        if ours.failure:
            raise RuntimeError(ours.failure)
        excesses.append(ours.time - by_hand.time)
    return max(excesses)


def import_time(rounds):
    """Seconds that `import srcad` adds to `import numpy`."""
    command = [sys.executable, "-c", _TIME_IMPORT]
    return min(float(subprocess.check_output(command)) for _ in range(rounds))
