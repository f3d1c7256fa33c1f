"""Random nests of thin products, against the plain function and its differences.

For a longer run: `python -m tests.programs.test_random_products FIRST COUNT`.
"""

import random
import sys
import traceback
from unittest import mock

import numpy as np
import pytest

import srcad
from srcad.compiler.loops import products
from tests.programs.test_random_programs import define

OUTER = ["n", "n", "1, n", "n - 1", "n - 1, -1, -1", "n - 2, 0, -1", "0, n, 2", "-n, 0", "3, 20"]
INNER = ["n", "n", "i", "i + 1", "i, n", "i + 1, n", "n - i", "i, -1, -1", "2, 19", "n - 1, i, -1"]
INNER += ["max(i - 25, 0), i", "i - 1", "n + 1"]
WINDOWS = [":", ":", ":", "2:", ":-3", "::2", ":{}", ":{} + 1", "{}:", "{} + 1:", "1:{}", ":{} - 1"]
SHIFTS = ["{}"] * 6 + ["{} - 1", "n - 1 - {}", "{} + 1", "{} // 2", "order[{}]"]
LINES = ["{a}[{k}, {w}]", "{a}[{w}, {k}]"] * 3 + ["{a}[{k}][{w}]", "{a}.T[{k}, {w}]"]
LINES += ["cube[1, {k}, {w}]", "cube[{w}, {k}, 0]", "({a}[{k}, {w}] - v[{k}])"]
LINES += ["(v[{w}] * {a}[{w}, {k}])", "({a}[{k}] @ B)[{w}]"]
DOTS = ["{} @ {}", "np.dot({}, {})", "np.sum({} * {})"]
TESTS = ["True"] * 5 + ["i != j", "j <= i", "i == j", "v[j] > 0"]


def program(r):
    def line(index, window):
        k = r.choice(SHIFTS).format(index)
        return r.choice(LINES).format(a=r.choice("AB"), k=k, w=window)

    def write(*indices):
        return f"{r.choice('ABBCC')}[{', '.join(indices)}] {r.choice(['=', '+='])} 0.3 * np.sin(y)"

    outer = r.choice(["range({})", "range({})", "reversed(range({}))"]).format(r.choice(OUTER))
    if r.random() < 0.65:
        window = r.choice(WINDOWS).format(r.choice("iij"))
        y = r.choice(DOTS).format(*r.sample([line("i", window), line("j", window)], 2))
        y += r.choice(["", "", "", f" * np.linalg.norm({line('j', ':')})"])
        body = [f"y = {y}", "s = 0.9 * s + np.cos(y)"]
        body.insert(r.choice([1, 2]), write(*r.sample(["i", r.choice(["j", "j", "j - 1"])], 2)))
        body.insert(0, r.choice(["pass"] * 4 + ["B[i, j] *= 0.5", "C[j, i] = C[i, j] = s"]))
        body = [f"    if {r.choice(TESTS)}:", *(f"        {each}" for each in body)]
        body.insert(0, f"for j in range({r.choice(INNER)}):")
    else:
        window, kept, a = (
            r.choice(WINDOWS).format("i"),
            r.choice(WINDOWS).format("i"),
            r.choice("AB"),
        )
        vector, at = line("i", window), r.choice(SHIFTS).format("i")
        y = r.choice([f"{vector} @ {a}[{window}, {kept}]", f"{a}[{kept}, {window}] @ {vector}"])
        body = [f"y = {y}", write(*r.sample([at, kept], 2)), "s = 0.9 * s + np.sum(np.cos(y))"]
        body.insert(r.choice([0, 3]), r.choice(["pass"] * 3 + ["B[i] *= 0.5", "A[:i, 0] += 0.1"]))
    lines = [
        "n, s, v, order = len(A), 0.0, np.sin(A[0]), np.arange(len(A))[::-1]",
        "A, B, C, cube = A.copy(), B.copy(), np.zeros_like(A), A[:, None] * B",
        f"for i in {outer}:",
        *(f"    {each}" for each in body),
        "return s + np.sum(np.sin(A + 2 * B.T + 3 * C))",
    ]
    return "import numpy as np\ndef f(A, B):\n" + "".join(f"    {each}\n" for each in lines)


def check(text, backend):
    """Returns whether any product was joined."""
    f = define(text)
    derivative = srcad.value_and_grad(f, (0, 1), backend=backend)
    commit = products._Joiner.commit
    with (
        mock.patch.object(products, "_LEAST_WORK", 0),
        mock.patch.object(products._Joiner, "commit", autospec=True, side_effect=commit) as joins,
    ):
        for n in 28, 21:
            point, move = np.random.default_rng(n).normal(size=(2, 2, n, n)) / 5
            try:
                expected = f(*point)
            except (IndexError, ValueError) as error:
                with pytest.raises(type(error)):
                    derivative(*point)
                return False
            value, gradient = derivative(*point)
            np.testing.assert_allclose(value, expected, 1e-10, 1e-10)
            slope = (f(*point + 1e-6 * move) - f(*point - 1e-6 * move)) / 2e-6
            np.testing.assert_allclose(np.vdot(gradient, move), slope, 1e-5, 1e-5)
    return joins.called


@pytest.mark.parametrize(("backend", "count"), [("python", 80), ("native", 12)])
def test_nests_keep_their_meaning(backend, count):
    assert sum(check(program(random.Random(seed)), backend) for seed in range(count)) >= count / 6


def main(first, count, native_every=5):
    failed, joined = [], 0
    for seed in range(first, first + count):
        text = program(random.Random(seed))
        try:
            joined += check(text, "native" if seed % native_every == 0 else "python")
        except Exception:
            failed.append(seed)
            print(f"# seed {seed}\n{text}{traceback.format_exc(-3)}", flush=True)
    print(f"{count} programs, {joined} joined, {len(failed)} failed: {failed}")
    return len(failed) > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
