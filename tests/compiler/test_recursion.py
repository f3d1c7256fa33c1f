"""Recursion whose depth is decided at run time, as a subroutine and as a loop."""

import math
import runpy

import numpy as np
import pytest

import srcad
from tests.reference import BACKENDS, assert_close, check_gradient, differences, is_compiled

P = np.array([0.7, 1.3, 0.4, 1.1])


def area(a, b, p):
    middle = (a + b) / 2
    if (b - a) * (1 + middle) < 0.2:
        return (b - a) * math.exp(-p[0] * middle) * p[1]
    return area(a, middle, p) + area(middle, b, p)


def quadrature(p):
    return area(0.0, 2.0, p)


def power(x, n):
    if n == 0:
        return 1
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def needs_results_afterwards(p):
    return power(p[0] + p[1], int(9 * p[2]) + 9)


def pairwise(x):
    if len(x) == 1:
        return x[0] ** 2
    half = len(x) // 2
    return np.sin(pairwise(x[:half])) * pairwise(x[half:])


def shrink(x, w):
    if np.sum(x * x) < 0.05:
        return x, 0.0
    y, cost = shrink(0.6 * np.tanh(x * w), w)
    return y * x + w, cost + y[0]


def returns_an_array_and_a_number(p):
    y, cost = shrink(p, p[::-1] * 0.9)
    return np.sum(y**2) + cost


def writes_to_the_result(p):
    y, _ = shrink(p * 1.0, p[::-1] * 0.9)
    z = y * 1.0
    z[0] = 2.0 * z[1]
    return np.sum(z**2)


def overwrites_an_argument_afterwards(p):
    q = p * 1.0
    first = area(0.0, 2.0, q)
    q[0] = q[1] * q[2]
    return first * area(0.0, 1.0, q)


def even(x, k):
    return x if x < 0.1 else k * odd(0.7 * x, k)


def odd(x, k):
    return math.sin(even(0.8 * x, k)) + x


def mutual(p):
    return even(p[1], p[0])


def closure(p):
    scale = p[2] * p[3]

    def descend(x, steps=0):
        return x * steps if x < 0.2 else scale * descend(x * p[0], steps + 1)

    return descend(p[1])


CHILDREN = np.array([2, 3, 0, 0, 1, 0, 0])
FIRST = np.array([1, 3, 0, 0, 6, 0, 0])


def subtree(node, p):
    total = p[node % 4]
    for k in range(CHILDREN[node]):
        total = total + np.tanh(p[0] * subtree(FIRST[node] + k, p))
    return total


def sum_over_children(p):
    return subtree(0, p)


def fill(out, n, p):
    if n > 0:
        fill(out, n - 1, p)
        out[n] = np.sin(out[n - 1]) * p[n % 4]


def fills_an_array(p):
    out = np.ones(7)
    fill(out, len(out) - 1, p)
    return np.sum(out)


def fibonacci(x, n):
    return x if n < 2 else math.sin(fibonacci(x, n - 1)) + 0.5 * fibonacci(x, n - 2)


def known_depth(p):
    return fibonacci(p[0], 11)


def in_a_loop(p):
    total = 0.0
    for k in range(20):
        total += area(0, 0.05 * k + 0.01, p)
    return total


class Integrator:
    def __init__(self, f):
        self.f = f

    def run(self, a, b):
        middle = (a + b) / 2
        if b - a < 0.3:
            return (b - a) * self.f(middle)
        return self.run(a, middle) + self.run(middle, b)


def method(p):
    return Integrator(lambda t: np.cos(p[0] * t) * p[1]).run(0.0, p[2] + 1.0)


def checkpointed(p):
    return np.sin(srcad.checkpoint(quadrature)(p * p))


PROGRAMS = [
    *(quadrature, needs_results_afterwards, pairwise, returns_an_array_and_a_number, mutual),
    *(writes_to_the_result, overwrites_an_argument_afterwards, closure, sum_over_children),
    *(fills_an_array, known_depth, in_a_loop, method, checkpointed),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_recursion_compiles(program, backend):
    check_gradient(program, P, backend=backend, compiled=True)


@pytest.mark.parametrize("program", [quadrature, pairwise, returns_an_array_and_a_number])
def test_forward_mode_and_second_order(program):
    direction = np.array([1.0, -2.0, 0.5, 3.0])
    _, tangent = srcad.jvp(program, (P,), (direction,))
    assert_close(tangent, differences(program, (P,)) @ direction)
    curvature = differences(srcad.grad(program), (P,))
    product = srcad.hvp(program)
    assert_close(product(P, direction), curvature @ direction)
    assert is_compiled(product, P, direction)
    assert_close(srcad.hessian(program)(P), curvature)

    def slope(p):
        return srcad.grad(program)(p) @ direction

    assert_close(srcad.grad(slope)(P), curvature @ direction)


def test_a_recursion_keeps_to_a_budget():
    assert_close(srcad.grad(in_a_loop, memory=1e7)(P), differences(in_a_loop, (P,)))


def test_it_is_shown_once_as_a_pair():
    text = srcad.source(srcad.grad(quadrature), P)
    assert text.count("def area_forward(") == text.count("def area_backward(") == 1
    assert text.count("area_forward(") == text.count("area_backward(") == 4


def test_it_can_be_exported(tmp_path):
    derivative = srcad.grad(quadrature)
    srcad.export(derivative, P, path=tmp_path / "out.py")
    exported = runpy.run_path(str(tmp_path / "out.py"))[derivative.__name__]
    assert_close(exported(2 * P), differences(quadrature, (2 * P,)))


def count_down(x, n):
    return x if n == 0 else 1.0001 * count_down(x, n - 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_depth_past_the_limit_is_an_error(backend):
    derivative = srcad.grad(count_down, backend=backend)
    assert_close(derivative(1.0, 2_500), 1.0001**2_500)
    with pytest.raises(srcad.SrcadError, match="depth of 3,000"):
        derivative(1.0, -1)


def noisy(x, rng):
    return x if x < 0.1 else rng.uniform() * noisy(0.7 * x, rng) + x * rng.uniform()


@pytest.mark.parametrize("backend", BACKENDS)
def test_draws_are_made_once_and_in_order(backend):
    rng = np.random.default_rng(0)
    slope = srcad.grad(noisy, backend=backend)(1.0, rng)
    assert_close(slope, differences(noisy, (1.0, np.random.default_rng(0))))
    noisy(1.0, plain := np.random.default_rng(0))
    assert rng.uniform() == plain.uniform()


def walk(tree, x):
    return x * tree if isinstance(tree, float) else np.sin(walk(tree[0], x)) + walk(tree[1], x)


def test_a_recursion_over_a_structure_is_still_inlined():
    tree = 0.5
    for _ in range(4):
        tree = [tree, tree]
    check_gradient(lambda x: walk(tree, x), 0.3, compiled=True)


def test_a_recursion_that_changes_a_list_is_right():
    def visit(x, seen):
        seen.append(x)
        return x if x < 0.1 else visit(0.5 * x, seen) * len(seen)

    check_gradient(lambda x: visit(x, []), 0.9)
