"""Shows how the first call's time and memory grow with statements, call depth and iterations."""

import multiprocessing
import os
import resource
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import report
from harness.report import number

import srcad

LIMIT = 15
STEP = "0.5 * math.sin({}) + x"


def statements(count):
    body = "".join(f"    y = {STEP.format('y')}\n" for _ in range(count))
    return f"def f(x):\n    y = x\n{body}    return y\n"


def call_depth(count):
    calls = (f"g{k}(x)" for k in range(count))
    helpers = (f"def g{k + 1}(x):\n    return {STEP.format(c)}\n" for k, c in enumerate(calls))
    return f"def g0(x):\n    return x\n{''.join(helpers)}def f(x):\n    return g{count}(x)\n"


def iterations(count):
    loop = f"    for _ in range({count}):\n        y = {STEP.format('y')}\n"
    return f"def f(x):\n    y = x\n{loop}    return y\n"


SIZES = {statements: 5_000, call_depth: 500, iterations: 1_000_000}


def first_call(program, count, backend):
    """Seconds, and the growth of the peak resident set, in a process that has compiled before."""
    with tempfile.TemporaryDirectory() as folder:
        derivatives = []
        for size in (2, count):
            path = Path(folder, f"program_{size}.py")
            path.write_text(f"import math\n{program(size)}")
            derivatives.append(srcad.grad(runpy.run_path(str(path))["f"], backend=backend))
        derivatives[0](0.5), derivatives[0].general(0.5)
        peak, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        slope = derivatives[1](0.5)
        seconds = time.perf_counter() - began
    y, expected = 0.5, 1.0
    for _ in range(count):
        y, expected = 0.5 * np.sin(y) + 0.5, 0.5 * np.cos(y) * expected + 1
    np.testing.assert_allclose(slope, expected, 1e-12)
    return seconds, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)


def measured(rounds, *args):
    runs = []
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            runs.append(pool.submit(first_call, *args).result())
    # Below a few megabytes, the peak says more of the allocator than of the program.
    return min(seconds for seconds, _ in runs), max(min(size for _, size in runs), 4e6)


def main():
    options = report.parser(__doc__).parse_args()
    os.environ["SRCAD_CACHE"] = "0"
    rows = []
    for program, count in SIZES.items():
        for backend in ("python", "native"):
            small, large = (
                measured(options.rounds, program, n, backend) for n in (count // 10, count)
            )
            growth = [b / a for a, b in zip(small, large, strict=True)]
            name = program.__name__.replace("_", " ")
            what = f"{count:,} against {count // 10:,}: {name}, {backend}"
            shown = f"{number(growth[0])}x time ({number(large[0])} s), {number(growth[1])}x memory"
            rows.append((what, f"≤ {LIMIT}x", shown, max(growth) <= LIMIT))
    report.publish({"scale": report.targets(rows)}, options.write)


if __name__ == "__main__":
    main()
