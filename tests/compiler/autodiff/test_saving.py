"""How much the backward sweep saves: by popping, computing again, undoing writes or checkpoints."""

import ast

import numpy as np

import srcad
from srcad import runtime as rt
from srcad.compiler.autodiff.transforms import with_gradients
from srcad.compiler.ir.interpreter import Interpreter
from tests.compiler.staging import Staged

X = np.linspace(0.1, 1, 20)


class Counting(Interpreter):
    """Finds the most entries that are on the stacks at once."""

    held = most = 0

    def call(self, call):
        results = super().call(call)
        if call.function is rt.push:
            self.held += np.size(self.read(call.args[1]))
        elif call.function is rt.pop:
            self.held -= np.size(results[0])
        self.most = max(self.most, self.held)
        return results


def saved(f, *rest):
    staged, counting = Staged(f, X, *rest), Counting()
    found = with_gradients(staged.builder, staged.block, [staged.params[0]], [1.0])
    (gradient,) = staged.run(found, counting)
    slope = (f(X * (1 + 1e-6), *rest) - f(X * (1 - 1e-6), *rest)) / 2e-6
    np.testing.assert_allclose(gradient @ X, slope, rtol=1e-6)
    return counting.most


def test_a_linear_loop_saves_nothing():
    def f(x, n):
        for _ in range(n):
            x = 0.5 * x + 0.4 * x[::-1]
        return np.sum(x * x)

    assert saved(f, 40) == 0


def test_cheap_values_are_computed_again():
    def f(x):
        total = 0.0
        for i in range(1, len(x)):
            total += x[i] * x[i - 1]
        return total

    assert saved(f) == 0


def test_a_small_write_is_undone_instead_of_copying_the_array():
    def f(x):
        u = x.copy()
        for i in range(len(u)):
            u[i] = u @ u / 20
        return np.sum(u)

    assert saved(f) == len(X)


def test_checkpoints_save_about_the_square_root():
    def f(x, n):
        for _ in range(n):
            x = np.sin(x)
        return np.sum(x)

    def g(x, n):
        for _ in srcad.checkpointed(range(n)):
            x = np.sin(x)
        return np.sum(x)

    assert saved(f, 100) == 100 * len(X)
    assert saved(g, 100) <= 21 * len(X)


def test_a_loop_that_saves_its_state_keeps_its_sines_and_cosines():
    def f(x):
        angle, height = x[0], 0.0
        for turn in x:
            height += np.cos(angle)
            angle = angle * turn + np.sin(angle)
        return height

    assert saved(f) == 3 * len(X)
    code = ast.unparse(ast.parse(srcad.source(srcad.grad(f), X)))
    assert (code.count("np.sin("), code.count("np.cos(")) == (1, 1)


def test_a_loop_gains_no_tape_for_its_sines_and_cosines():
    def f(x):
        real = imaginary = 0.0
        for i in range(len(x)):
            real += np.cos(x[i])
            imaginary += np.sin(x[i])
        return real * imaginary

    assert saved(f) == 0
