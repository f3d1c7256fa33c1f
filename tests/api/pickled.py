"""The functions that the pickles in `formats/` name. Those files are never rewritten."""

import numpy as np

import srcad


def cubes(x, k=1.0):
    squares = x * x
    return k * np.sum(squares * x)


@srcad.grad
def decorated(x):
    return np.sum(np.sin(x))


@srcad.grad
@srcad.grad
def twice(x):
    return np.sin(x)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @srcad.grad
    def force(self, x):
        return self.stiffness * (x @ x) / 2


def sevens(g, out, x):
    return 7 * g


def examples():
    return [
        srcad.grad(cubes),
        srcad.value_and_grad(cubes, ("k", 0), backend="native"),
        srcad.hessian(cubes),
        srcad.hvp(cubes),
        srcad.calc_gradient(cubes, "squares", "x"),
        decorated,
        twice,
        Spring(3.0).force,
        srcad.grad(decorated.function, overrides={np.sin: sevens}),
    ]
