import dataclasses
import functools
import math
import platform

import numpy as np
import pytest
from llvmlite import ir

from srcad.compiler.backends.native.support import elementary, emit, engine, mathematics
from srcad.compiler.backends.native.support.emit import storage_type
from srcad.compiler.backends.native.support.engine import compile_module, host, new_module
from srcad.compiler.backends.native.support.mathematics import MATH_FUNCTIONS, emit_math
from srcad.compiler.backends.native.support.objects import make_array, read_array
from tests.compiler.backends.native.support.builders import compiled

UNARY = ["exp", "expm1", "tanh", "log", "log1p", "sin", "cos", "sinh", "cosh"]
DTYPES = [np.float64, np.float32]


def build(name, dtype, lanes, arity):
    dtype = np.dtype(dtype)
    scalar = storage_type(dtype)
    type = ir.VectorType(scalar, lanes) if lanes > 1 else scalar

    @compiled(arity)
    def function(frame, *items):
        builder = frame.builder
        arrays = [read_array(frame, item, dtype, 1) for item in items]
        result, out = make_array(frame, arrays[0].shape, dtype)
        with emit.count(builder, 0, out.shape[0], lanes) as index:
            *inputs, target = (
                emit.Term(builder, a.data).offset(index, scalar) for a in (*arrays, out)
            )
            value = emit_math(builder, name, *(at.load(type, 1) for at in inputs))
            target.store(value, 1)
        return result

    def apply(*arrays):
        size = len(arrays[0])
        return function(
            *(np.resize(array.astype(dtype), size + -size % lanes) for array in arrays)
        )[:size]

    return apply


@functools.cache
def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, 1.0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1e6, 1.1e6]
    thresholds = np.log([info.max, info.tiny, info.smallest_subnormal]).astype(float)
    sizes = np.concatenate(
        [
            edges,
            np.frombuffer(rng.bytes(8000 * info.dtype.itemsize), dtype),
            *(rng.uniform(0, scale, 8000) for scale in (0.01, 1, 3, 40, 800, 1e6)),
            1 + rng.normal(size=2000) * 1e-4,
            np.pi / 2 * rng.integers(600_000, size=4000),
            *(edge + np.linspace(-1, 1, 1001) for edge in thresholds),
        ]
    ).astype(dtype)
    return np.concatenate([sizes, -sizes])


def assert_close(got, exact):
    """Within 3 units in the last place, with the same zeros, infinities and NaNs."""
    rounded = exact.astype(got.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(got[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    unit = np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max * 0.75))
    # Where long double is no wider than the result, the reference has an error of its own.
    allowed = 3 if exact.itemsize > got.itemsize else 4
    assert (np.abs(got - exact) / unit)[~special].max() <= allowed


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("width", [0, 16, 64])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_accuracy(name, dtype, width):
    x = samples(dtype)
    got = build(name, dtype, max(width // x.itemsize, 1), 1)(x)
    assert_close(got, getattr(np, name)(x.astype(np.longdouble)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["atan", "asin", "acos", "atan2"])
def test_accuracy_of_angles(name, dtype):
    x = samples(dtype)
    args = [x]
    if name == "atan2":
        edges = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
        pairs = [(x, np.random.default_rng(1).permutation(x)), (x, -np.roll(x, 1))]
        args = np.hstack([*pairs, np.reshape(np.meshgrid(edges, edges), (2, -1))])
    got = build(name, dtype, 4, len(args))(*args)
    assert_close(got, getattr(np, name)(*(each.astype(np.longdouble) for each in args)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy_on_the_plainest_cpu(dtype, monkeypatch):
    compile_module(new_module())
    compiled(0)(lambda frame: make_array(frame, [], np.dtype(dtype))[0])
    cpu = "x86-64" if platform.machine().lower() in ("x86_64", "amd64") else "generic"
    plain = dataclasses.replace(host(), cpu=cpu, features="", vector_bytes=16, has_fma=False)
    for module in (engine, elementary, mathematics):
        monkeypatch.setattr(module, "host", lambda: plain)
    x = samples(dtype)
    for name in UNARY:
        assert_close(build(name, dtype, 4, 1)(x), getattr(np, name)(x.astype(np.longdouble)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_power(dtype):
    rng = np.random.default_rng(1)
    edges = np.array([0.0, 0.5, 1.0, 2.0, 3.0, 1e-310, 1e30, np.inf, np.nan])
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.r_[edges, -edges]] * 2))
    x = np.r_[x, rng.uniform(0, 2, 40_000), np.exp(rng.normal(size=20_000) * 10)].astype(dtype)
    y = np.r_[y, rng.normal(size=40_000) * 50, rng.normal(size=20_000) * 2].astype(dtype)
    assert_close(
        build("pow", dtype, 8, 2)(x, y), x.astype(np.longdouble) ** y.astype(np.longdouble)
    )


@pytest.mark.parametrize("name", sorted(MATH_FUNCTIONS - {*UNARY, "pow", "digamma"}))
def test_the_rest_agree_with_the_math_module(name):
    reference = getattr(math, "gamma" if name == "tgamma" else name)
    arity = 2 if name in ("atan2", "hypot", "fmod") else 1
    arguments = np.random.default_rng(2).uniform(0.1, 0.9, (arity, 6)) + (name == "acosh")
    expected = [reference(*numbers) for numbers in arguments.T]
    np.testing.assert_allclose(build(name, np.float64, 2, arity)(*arguments), expected, rtol=1e-13)


def test_unknown_function_is_refused():
    with pytest.raises(ValueError, match="system"):
        mathematics.math_function(new_module(), "system", emit.F64)
