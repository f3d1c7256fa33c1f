"""Both transforms, IR to IR, run by the interpreter against finite differences."""

import numpy as np
import pytest

from srcad.compiler.autodiff.transforms import with_gradients, with_tangents
from srcad.errors import NotStatic
from tests.compiler.staging import Staged

X = np.array([0.3, -0.8, 1.1, 0.5])


def branches(x):
    y = np.sin(x) if x[0] > 0 else x
    return np.sum(y * x[::-1])


def writes(x):
    u = x.copy()
    for i in range(1, len(u)):
        u[i] = u[i] * np.cos(u[i - 1])
    return np.sum(u * u)


def repeats_an_index(x):
    u = np.zeros(3)
    u[np.array([0, 0, 2, 1])] = x * x
    return np.sum(u * x[np.array([1, 1, 3])])


def ends_early(x):
    total = x[0]
    while total < 9:
        total = total * 1.5 + x[2] ** 2
    return total


def differences(f):
    return np.array([f(X + e) - f(X - e) for e in np.eye(4) * 1e-6]) / 2e-6


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("f", [branches, writes, repeats_an_index, ends_early])
def test_both_modes(f, optimize):
    staged = Staged(f, X, optimize=optimize)
    found = with_gradients(staged.builder, staged.block, [*staged.params], [1.0])
    value, gradient = staged.run([*staged.block.yields, *found])
    assert value == f(X)
    np.testing.assert_allclose(gradient, differences(f), atol=1e-7)

    staged = Staged(f, X, optimize=optimize)
    found = with_tangents(staged.builder, staged.block, [*staged.params], staged.params, 1)
    assert staged.run(found) == pytest.approx([differences(f) @ X])


def test_a_zero_derivative_is_a_symbol():
    staged = Staged(lambda x, y: np.sum(x * np.floor(y)), X, X + 1)
    found = with_gradients(staged.builder, staged.block, [*staged.params], [1.0])
    assert [gradient is None for gradient in found] == [False, True]


def test_memory_that_is_shared_at_run_time_is_left_to_the_tape():
    def f(x):
        a, b = x * 2, x * 3
        chosen = a if x[0] > 0 else b
        chosen[0] = 1.0
        return np.sum(a * b)

    staged = Staged(f, X)
    with pytest.raises(NotStatic, match="share memory"):
        with_gradients(staged.builder, staged.block, [*staged.params], [1.0])
