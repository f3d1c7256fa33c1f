"""Draws inside differentiated functions: NumPy's very values and state, or a refusal."""

import numpy as np
import pytest
from numpy.random import RandomState, default_rng

import srcad
from srcad.kinds import Array, Scalar, kind_of
from srcad.rules import table

MAKERS = [default_rng, RandomState]
VECTOR = np.array([0.5, 1.5, 2.5])


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("normal", (), {}),
        ("normal", (VECTOR[:, None], VECTOR), {}),
        ("normal", (1, np.float32(0.1)), {"size": (2, 1)}),
        ("exponential", (VECTOR, (2, 3)), {}),
        ("gamma", (VECTOR[:, None], VECTOR), {}),
        ("multivariate_normal", (VECTOR, np.diag(VECTOR) + 0.2, (2, 2)), {}),
        ("permutation", (5,), {}),
        ("permutation", (np.outer(VECTOR, VECTOR),), {}),
        ("choice", (VECTOR,), {}),
        ("choice", (VECTOR, 2, False, [0.2, 0.3, 0.5]), {}),
    ],
)
def test_a_definition_draws_what_numpy_draws(make, name, args, kwargs):
    plain, ours = make(3), make(3)
    expected = getattr(plain, name)(*args, **kwargs)
    found = table.builtin(getattr(type(ours), name)).definition(ours, *args, **kwargs)
    assert type(found) is type(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-15, strict=True)
    assert ours.random() == plain.random()


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("random", (), {}),
        ("standard_normal", ((2, 3),), {}),
        ("standard_normal", ((),), {}),
        ("uniform", (0.0, VECTOR), {}),
        ("beta", (1.0,), {"b": VECTOR}),
        ("poisson", (2.0,), {}),
        ("binomial", (3, 0.5), {"size": 2}),
        ("triangular", (0.0, 1.0, 2.0, (1, 1)), {}),
    ],
)
def test_the_declared_kind_is_the_kind_drawn(make, name, args, kwargs):
    rng = make(0)
    declared = table.builtin(getattr(type(rng), name)).result(rng, *args, **kwargs)
    drawn = kind_of(getattr(rng, name)(*args, **kwargs))
    assert isinstance(declared, Array | Scalar)
    assert (type(declared), declared.dtype, declared.ndim) == (type(drawn), drawn.dtype, drawn.ndim)


def noisy(scale, rng):
    return np.sum(rng.normal(1.0, scale, 3)) + rng.poisson(3 + scale)


def test_the_noise_is_known_at_scale_zero_and_counts_have_no_slope():
    gradient = srcad.grad(noisy)(0.0, default_rng(1))
    assert gradient == pytest.approx(default_rng(1).standard_normal(3).sum())


def test_a_bad_scale_raises_as_numpy_does():
    with pytest.raises(ValueError, match="scale < 0"):
        srcad.grad(noisy)(-1.0, default_rng(1))


def overwritten_by_noise(x, rng):
    y = 2 * x
    rng.standard_normal(out=y[:2])
    return y @ x


def test_a_draw_into_an_array_overwrites_its_derivative():
    gradient = srcad.grad(overwritten_by_noise)(VECTOR, default_rng(1))
    np.testing.assert_allclose(gradient, [*default_rng(1).standard_normal(2), 4 * VECTOR[2]])


def by_beta(a, rng):
    return rng.beta(a, 2.0)


def by_gamma_shape(a, rng):
    return rng.gamma(a, 2.0)


def by_global_state(a, rng):
    return np.random.standard_t(df=a)


@pytest.mark.parametrize("f", [by_beta, by_gamma_shape, by_global_state])
def test_other_continuous_parameters_are_refused(f):
    with pytest.raises(srcad.SrcadError, match=r"test_draws\.py"):
        srcad.grad(f)(1.5, default_rng(0))
    with pytest.raises(srcad.SrcadError):
        srcad.jvp(lambda a: f(a, default_rng(0)), (1.5,), (1.0,))
