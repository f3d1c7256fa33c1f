"""Shows how the first call and the source grow with the size of a program."""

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


def recursion_depth(count):
    step = STEP.format("g(x, n - 1)")
    return f"def g(x, n):\n    return {step} if n else x\ndef f(x):\n    return g(x, {count})\n"


SIZES = {statements: 5_000, call_depth: 500, recursion_depth: 500, iterations: 1_000_000}
MOST_SECONDS = 5
FEW_BLOCKS, MANY_BLOCKS, MOST_LINES, MOST_BLOCK_GROWTH = 4, 48, 400, 3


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


def norm(x, gain):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


def attention(x, p, heads=2):
    n, width = x.shape
    q, k, v = ((x @ p[name]).reshape(n, heads, -1).transpose(1, 0, 2) for name in "qkv")
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(width // heads) + np.triu(np.full((n, n), -1e9), 1)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = weights / weights.sum(axis=-1, keepdims=True) @ v
    return mixed.transpose(1, 0, 2).reshape(n, width) @ p["out"]


def block(x, p):
    x = x + attention(norm(x, p["gain1"]), p)
    return x + np.tanh(norm(x, p["gain2"]) @ p["up"]) @ p["down"]


def transformer(blocks, x):
    for p in blocks:
        x = block(x, p)
    return np.mean(x**2)


def first_transformer_call(count, backend, width=16):
    """Seconds, and lines of source, in a process that has compiled before."""
    rng = np.random.default_rng(0)
    shapes = dict.fromkeys(("q", "k", "v", "out"), (width, width))
    shapes |= {"gain1": width, "gain2": width, "up": (width, 64), "down": (64, width)}
    blocks = [{k: rng.normal(0, 0.1, shape) for k, shape in shapes.items()} for _ in range(count)]
    x, derivative = rng.normal(size=(8, width)), srcad.grad(transformer, backend=backend)
    derivative(blocks[:1], x)
    began = time.perf_counter()
    gradient = derivative(blocks, x)
    seconds = time.perf_counter() - began
    np.testing.assert_allclose(gradient[0]["q"], derivative.general(blocks, x)[0]["q"], atol=1e-12)
    return seconds, len(srcad.source(derivative, blocks, x).splitlines())


def in_new_processes(rounds, function, *args):
    """The least of each figure that the function returns."""
    runs = []
    for _ in range(rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            runs.append(pool.submit(function, *args).result())
    return [min(figures) for figures in zip(*runs, strict=True)]


def measured(rounds, *args):
    seconds, size = in_new_processes(rounds, first_call, *args)
    # Below a few megabytes, the peak says more of the allocator than of the program.
    return seconds, max(size, 4e6)


def transformer_rows(rounds, backend):
    (quick, short), (slow, long) = (
        in_new_processes(rounds, first_transformer_call, count, backend)
        for count in (FEW_BLOCKS, MANY_BLOCKS)
    )
    what = f"{MANY_BLOCKS} transformer blocks against {FEW_BLOCKS}, {backend}"
    growth, shown = slow / quick, f"{number(slow / quick)}x time ({number(slow)} s)"
    yield f"{what}: first call", f"< {MOST_BLOCK_GROWTH}x", shown, growth < MOST_BLOCK_GROWTH
    fits = long <= short and long < MOST_LINES
    yield f"{what}: source", f"no longer, < {MOST_LINES} lines", f"{long} and {short} lines", fits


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
            if program is statements:
                what, shown = f"{count:,} statements, {backend}", f"{number(large[0])} s"
                rows.append((what, f"< {MOST_SECONDS} s", shown, large[0] < MOST_SECONDS))
    for backend in ("python", "native"):
        rows += transformer_rows(options.rounds, backend)
    report.publish({"scale": report.targets(rows)}, options.write)


if __name__ == "__main__":
    main()
