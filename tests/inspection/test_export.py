import collections
import dataclasses
import math
import runpy
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import srcad
from srcad import nn
from tests.reference import assert_close, differences

X = np.array([0.5, -1.5, 2.0])
TABLE = np.cos(np.arange(300.0)).reshape(100, 3)
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    power: int

    def size(self):
        return np.sum(self.weights**self.power)


def loop(x, steps):
    for _ in range(steps):
        x[1:] += np.sin(x[:-1])
    return np.sum(np.where(x > 0, np.sqrt(np.abs(x)), 0) * TABLE)


def libraries(x):
    image = (TABLE[:3] * x).reshape(1, 1, 3, 3)
    pooled = nn.max_pool2d(nn.conv2d(image, image[..., :2, :2]), 2)
    return special.logsumexp(special.gammaln(x * x)) * math.exp(x[0]) + nn.relu(pooled).sum()


def awkward_names(np_, require=2.0):
    """Text with \"\"\" and a \\ in it."""
    is_array = [np_[i] * require for i in range(len(np_))]
    return sum(value**3 for value in is_array) + len("\n'''#")


def exported(derivative, tmp_path, *args, **kwargs):
    path = tmp_path / "gradient.py"
    srcad.export(derivative, *args, path=path, **kwargs)
    return runpy.run_path(str(path))[derivative.__name__]


@pytest.mark.parametrize(
    ("function", "args"), [(loop, (X, 3)), (libraries, (X,)), (awkward_names, (TABLE.ravel(),))]
)
def test_runs_without_srcad_and_passes_ruff(function, args, tmp_path):
    srcad.export(srcad.grad(function), *args, path=tmp_path / "gradient.py")
    np.savez(tmp_path / "args.npz", *args)
    script = (
        "import sys; sys.modules['srcad'] = None\n"
        "import numpy as np, gradient\n"
        "args = [a if a.ndim else a.item() for a in np.load('args.npz').values()]\n"
        f"np.save('found.npy', gradient.{function.__name__}_grad(*args))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "found.npy"), differences(function, args, step=1e-4))
    subprocess.run([sys.executable, "-m", "ruff", "check", "gradient.py"], cwd=tmp_path, check=True)


def test_structures_and_keywords(tmp_path):
    def f(model, pair, *, scale):
        return model.size() * pair.a * pair.b[0] * scale

    function = exported(srcad.grad(f, (0, 1)), tmp_path, Model(X, 2), Pair(1.0, [1.0]), scale=1.0)
    model, pair = function(Model(X[:2], 3), Pair(2.0, [3.0]), scale=0.5)
    assert (type(model), model.power, type(pair)) == (Model, None, Pair)
    assert_close(model.weights, 9 * X[:2] ** 2)
    assert_close([pair.a, *pair.b], [-4.875, -3.25])


@pytest.mark.parametrize(
    ("args", "assumption"),
    [
        ((X.astype(np.float32), 2), "array of float64"),
        ((np.ones((3, 3)), 2), "1-dimensional"),
        ((X.copy(), 2.0), "steps is of type int"),
        ((np.broadcast_to(X, 3), 2), "can be written"),
    ],
)
def test_assumptions_are_checked(args, assumption, tmp_path):
    with pytest.raises(ValueError, match=assumption):
        exported(srcad.grad(loop), tmp_path, X, 3)(*args)


def uses_a_generator(x):
    def items():
        with np.errstate(all="ignore"):
            yield from x

    return sum(items())


def writes_a_global(x):
    TABLE[0] = x
    return np.sum(TABLE)


def handles_an_error(x):
    try:
        return math.log(x[0])
    except ValueError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "args", "reason"),
    [
        (uses_a_generator, (X,), r"test_export.py:\d+: items is a generator"),
        (writes_a_global, (X,), "writes to `TABLE`"),
        (handles_an_error, (X,), "handles exceptions"),
        (lambda x, f: f(x), (X, libraries), "`f` is a function"),
        (libraries, (), "example arguments"),
    ],
)
def test_a_refusal_says_why_and_keeps_the_old_file(function, args, reason, tmp_path):
    path = tmp_path / "gradient.py"
    path.write_text("old")
    with pytest.raises(srcad.SrcadError, match=reason):
        srcad.export(srcad.grad(function), *args, path=path)
    assert path.read_text() == "old"
