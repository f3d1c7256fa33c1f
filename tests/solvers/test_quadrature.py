"""`quad` and its kin against closed forms."""

import math

import numpy as np
import pytest
from scipy import special
from scipy.integrate import dblquad, quad, quad_vec

import srcad
from tests.solvers.checks import check, check_refused


def test_the_slope_is_adapted_afresh():
    def f(p):
        return quad(lambda t: np.exp(p[0] * np.sin(t) ** 2), 0, 32 * np.pi, limit=200)[0]

    check(f, lambda p: 32 * np.pi * np.exp(p[0] / 2) * special.i0(p[0] / 2), [0.0])


@pytest.mark.parametrize("backend", ["python", "native"])
def test_limits_in_either_order(backend):
    def f(p):
        return quad(lambda t, k: math.exp(k * t), p[0], p[1], p[2])[0]

    def exact(p):
        return (np.exp(p[2] * p[1]) - np.exp(p[2] * p[0])) / p[2]

    check(f, exact, [2, 0.5, 0.7], backend=backend)
    check(f, exact, [1, 1, 0.7], order=1)


def test_an_infinite_range_a_singular_end_and_a_tiny_value():
    def gamma(p):
        return quad(lambda t: t ** (p[0] - 1) * np.exp(-t), 0, np.inf)[0]

    def tiny(p):
        return 1e20 * quad(lambda t: 1e-20 * (1 + p[0] * np.sin(40 * t) ** 2), 0, np.pi)[0]

    check(gamma, lambda p: special.gamma(p[0]), [0.6])
    check(tiny, lambda p: np.pi * p[0] / 2, [0.0], order=1)


def test_jumps_and_kinks_that_move():
    def window(p):
        return quad(lambda t: p[0] * t if p[0] < t < p[1] else 0.0, 0, 1)[0]

    def option(p):
        return quad(lambda t: max(t - p[0], 0) * np.exp(-t), 0, np.inf)[0]

    def on_the_limit(p):
        return quad(lambda t: t * (t < p[0]), 0, p[0])[0]

    check(window, lambda p: p[0] * (p[1] ** 2 - p[0] ** 2) / 2, [0.5, 0.8])
    check(option, lambda p: np.exp(-p[0]), [0.7])
    check(on_the_limit, lambda p: p[0] ** 2 / 2, [0.7])


def test_a_weight_and_a_complex_integrand():
    def fourier(p):
        return quad(lambda t: np.exp(-p[0] * t), 0, np.inf, weight="cos", wvar=2)[0]

    def turning(p):
        return quad(lambda t: np.exp(1j * p[0] * t), 0, 1, complex_func=True)[0].imag

    check(fourier, lambda p: p[0] / (p[0] ** 2 + 4), [1.0])
    check(turning, lambda p: (1 - np.cos(p[0])) / p[0], [1.0])
    check_refused(lambda p: quad(np.exp, 0, 1, weight="sin", wvar=p[0])[0], [1.0], "weight")


def test_a_singularity_that_moves_is_refused():
    def inner(p):
        return quad(lambda t: abs(t - p[0]) ** -0.5, 0, 1, points=[p[0]])[0]

    check_refused(inner, [0.3], "quad")

    def apart(a, b):
        return quad(lambda t: (a - t) ** -0.5, 0, b)[0]

    with pytest.raises(srcad.SrcadError, match="does not converge"):
        srcad.grad(apart, (0, 1))(0.3, 0.3)


def test_a_singular_end_that_moves_with_its_limit():
    def period(p):
        swing = p[0]
        return quad(lambda t: (np.cos(t) - np.cos(swing)) ** -0.5, 0, swing)[0]

    check(period, lambda p: 2**0.5 * special.ellipk(np.sin(p[0] / 2) ** 2), [1.0], order=1)


@pytest.mark.parametrize("size", [2, 40])
def test_quad_vec(size):
    def f(p):
        return np.sum(quad_vec(lambda t: np.exp(p[1:] * t), 0, p[0])[0] ** 2)

    def exact(p):
        return np.sum((np.expm1(p[1:] * p[0]) / p[1:]) ** 2)

    check(f, exact, np.linspace(0.5, 1, size + 1), order=1 + (size == 2))


def test_dblquad():
    def smooth(p):
        return dblquad(lambda y, x: p[0] * x * y, 0, p[1], 0, lambda x: p[0] * x)[0]

    def cut(p):
        return dblquad(lambda y, x: y * (x < p[0]), 0, 1, 0, 1, epsabs=0.1)[0]

    check(smooth, lambda p: p[0] ** 3 * p[1] ** 4 / 8, [1.5, 2], order=1)
    check(cut, lambda p: p[0] / 2, [0.5], order=1)


def test_the_integrals_over_parts_are_refused():
    def of_vector(p):
        return quad_vec(lambda x: np.sin(p * x), 0, 1, full_output=True)[2].integrals.sum()

    def of_number(p):
        return quad(lambda x: np.sin(p[0] * x), 0, 1, full_output=True)[2]["rlist"][0]

    check_refused(of_vector, [0.7], "last steps")
    check_refused(of_number, [0.7], "last steps")
