import numpy as np
import pytest

import srcad
from tests.compiler.backends.native.programs import CASES


@pytest.mark.parametrize("name", CASES)
def test_machine_code_agrees_with_finite_differences(name):
    function, args, wrt = CASES[name]
    derivative = srcad.value_and_grad(function, wrt, backend="native")
    value, gradients = derivative(*args)
    np.testing.assert_allclose(value, function(*args), 1e-9)
    for found, expected in zip(gradients, derivative.general(*args)[1], strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-8 * np.abs(expected).max())

    rng = np.random.default_rng(1)
    moves = {k: rng.normal(size=np.shape(args[k])) for k in wrt}

    def along(t):
        return function(*(a + t * moves[k] if k in moves else a for k, a in enumerate(args)))

    slope = sum(np.vdot(g, moves[k]) for g, k in zip(gradients, wrt, strict=True))
    np.testing.assert_allclose(slope, (along(1e-7) - along(-1e-7)) / 2e-7, 1e-5)

    report = srcad.explain(derivative, *args).partition("Runs as machine code")[2]
    assert report and "Python" not in report
