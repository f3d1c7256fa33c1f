import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import srcad
from tests.api import pickled
from tests.reference import assert_close

X = np.array([0.5, -1.5, 2.0])
STORED = sorted(Path(__file__).parent.glob("formats/*.pickle"))
EXPECTED = [
    3 * X**2,
    np.sum(X**3),
    np.diag(6 * X),
    6 * X,
    [2 * X],
    np.cos(X),
    -np.sin(X[0]),
    3 * X,
    [7, 7, 7],
]


def assert_all_work(derivatives):
    grad, valued, hessian, hvp, partial, decorated, twice, method, overridden = derivatives
    found = [grad(X), valued(X, k=1.0)[1][0], hessian(X), hvp(X, np.ones(3)), partial(X)]
    found += [decorated(X), twice(X[0]), method(X), overridden(X)]
    for actual, expected in zip(found, EXPECTED, strict=True):
        assert_close(actual, expected)
    assert valued.backend == "native"


def test_round_trip_after_use():
    derivatives = pickled.examples()
    assert_all_work(derivatives)
    assert_all_work(pickle.loads(pickle.dumps(derivatives)))


def test_every_stored_format_still_loads():
    assert [path.stem for path in STORED] == ["1"]
    for path in STORED:
        assert_all_work(pickle.loads(path.read_bytes()))


def test_a_later_format_is_refused():
    restore, (version, *parts) = pickled.decorated.__reduce__()
    with pytest.raises(srcad.SrcadError, match="upgrade"):
        restore(version + 1, *parts)


def test_restored_tangent_rules_do_not_share_compiled_code():
    def f(x):
        return pickled.cubes(x)

    restore, (*parts, _, registered, sources) = srcad.jacobian(f, mode="forward").__reduce__()
    for slope, rule in ((2, lambda t, out, x: 2 * t[0]), (3, lambda t, out, x: 3 * t[0])):
        assert restore(*parts, [(pickled.cubes, None, rule)], registered, sources)(1.0) == slope


SCRIPT = """
import multiprocessing, joblib, numpy as np, srcad

def opaque(x):
    return x

def rule(g, out, x):
    return 5 * g

@srcad.grad
def slope(x):
    return np.sin(opaque(x))

if __name__ == "__main__":
    srcad.register_gradient(opaque)(rule)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(slope, [0.0]))
    local = srcad.grad(lambda x: np.exp(opaque(x)) * 2)
    print(*joblib.Parallel(2)(joblib.delayed(each)(0.0) for each in (slope, local)))
"""


def test_workers_get_a_scripts_functions_and_rules(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    shown = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert shown.split() == ["5.0", "5.0", "10.0"]
