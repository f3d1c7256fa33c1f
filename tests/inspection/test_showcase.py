"""The text of six derivatives, pinned so that a change in how they read is seen and judged.

After such a change: `python -m tests.inspection.test_showcase`, and read the diff.
"""

from pathlib import Path

import numpy as np
import pytest

import srcad
from tests.inspection.showcase import programs
from tests.inspection.texts import run
from tests.reference import assert_close

FOLDER = Path(programs.__file__).parent
rng = np.random.default_rng(0)


def normal(*shape):
    return 0.4 * rng.normal(size=shape)


def block():
    return programs.Block(normal(4, 4), normal(4, 4), normal(4, 4), normal(4, 8), normal(8, 4))


FILTER = normal(4, 4), normal(2, 4), np.eye(4), np.eye(2), normal(9, 2)
MODEL = {"embedding": normal(11, 4), "blocks": [block() for _ in range(12)]}
CASES = {
    "kalman": (srcad.grad(programs.kalman, (0, 1, 2, 3)), FILTER),
    "alignment": (srcad.grad(programs.alignment, (0, 1)), (normal(5), normal(6))),
    "diffusion": (srcad.grad(programs.diffusion, (0, 1)), (normal(9), 0.1, normal(9), 5)),
    "swing": (srcad.grad(programs.swing, (0, 1)), (normal(2), 0.1, 0.01, 50)),
    "transformer": (srcad.grad(programs.transformer), (MODEL, np.arange(5), np.arange(1, 6))),
    "logistic": (srcad.hvp(programs.logistic), (normal(3), normal(3), normal(7, 3), normal(7))),
}


def slope(function, point, direction, step=1e-6):
    ahead, behind = (function(point + sign * step * direction) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_the_text_is_pinned_and_right(name):
    derivative, args = CASES[name]
    text = srcad.source(derivative, *args)
    assert text == (FOLDER / f"{name}.txt").read_text(encoding="utf-8"), __doc__
    found, function = run(text, derivative, *args), derivative.function
    if derivative.operator == "hvp":
        gradient = srcad.grad(function).general
        assert_close(found, slope(lambda w: gradient(w, *args[2:]), *args[:2]))
        return
    count = len(derivative.wrt)
    point, unravel = srcad.tree.ravel(args[:count])
    direction = np.cos(np.arange(len(point)))
    expected = slope(lambda v: function(*unravel(v), *args[count:]), point, direction)
    np.testing.assert_allclose(srcad.tree.ravel(found)[0] @ direction, expected, 1e-5)


if __name__ == "__main__":
    for name, (derivative, args) in CASES.items():
        (FOLDER / f"{name}.txt").write_text(srcad.source(derivative, *args), encoding="utf-8")
