"""SciPy's special functions, and ranges of floats, as machine code."""

import numpy as np
import pytest
from scipy import special

import srcad
from srcad.compiler.backends.native import compile_function
from srcad.compiler.ir.nodes import Value
from srcad.kinds import Array
from tests.compiler.backends.python.building import Builder

EDGES = [0.0, 0.3, 0.5, 1.0, 1.5, 2.0, 3.0, 8.5, 25.0, 26.6, 1e-30, 1e-300, 1e15, 1e30, 1e300]
EDGES += [np.inf, np.nan]
# The absolute error allowed in a double, where a root or a difference leaves no relative accuracy.
UNARY = {"gammaln": 2e-15, "psi": 2e-15, "logit": 0, "expit": 0, "log_expit": 0}
UNARY |= {"ndtr": 1e-300, "log_ndtr": 1e-300, "erfcx": 0}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def machine_code(function, *args):
    """Applies a function to vectors, with no help from Python."""
    params = [Value(Array(arg.dtype, 1)) for arg in args]
    builder = Builder(*params)
    result = builder.call(function, *params, to=params[0].kind)
    native = compile_function(builder.finish(result), lambda: pytest.fail("Python ran it"))
    assert "Python" not in str(native.report(*args))
    return native(*args)


def samples():
    rng = np.random.default_rng(0)
    sizes = np.concatenate([EDGES, *(rng.uniform(0, scale, 1000) for scale in (1, 10, 40))])
    # Beside a pole, though not at it, SciPy's digamma loses digits.
    negative = -np.concatenate([EDGES, np.round(sizes * 16) / 16])
    return np.concatenate([sizes, negative, np.exp(rng.uniform(-600, 600, 1000))])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_argument_agree_with_scipy(name, dtype):
    function, x = getattr(special, name), samples().astype(dtype)
    expected = function(x.astype(float)).astype(dtype)
    if name == "logit":  # older versions of SciPy lose digits near a half
        middle = abs(x - 0.5) < 0.25
        expected[middle] = 2 * np.arctanh(2 * x[middle].astype(float) - 1)
    # The condition number of the normal tails, and of SciPy's own erfcx, is about x**2.
    relative = 3e-13 if name in ("ndtr", "log_ndtr", "erfcx") else 1e-14
    tolerances = (relative, UNARY[name]) if dtype is np.float64 else (5e-7, 1e-37)
    np.testing.assert_allclose(machine_code(function, x), expected, *tolerances, strict=True)


@pytest.mark.parametrize("length", [1, 3000])
def test_gammaln_is_exactly_zero_at_its_roots_and_keeps_its_digits_beside_them(length):
    for root, slope in (1.0, -np.euler_gamma), (2.0, 1 - np.euler_gamma):
        assert not machine_code(special.gammaln, np.full(length, root)).any()
        beside = machine_code(special.gammaln, np.full(length, root + 2.0**-50))
        np.testing.assert_allclose(beside, slope * 2.0**-50, 1e-14)


def test_digamma_keeps_its_digits_beside_a_pole():
    x = np.array([-1 + 2.0**-30, -1 - 2.0**-30])
    expected = special.psi(x + 2) - 1 / (x + 1) - 1 / x
    np.testing.assert_allclose(machine_code(special.psi, x), expected, 1e-15)


@pytest.mark.parametrize("function", [special.xlogy, special.xlog1py])
def test_products_with_logarithms_agree_with_scipy(function):
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.r_[EDGES, np.negative(EDGES)]] * 2))
    np.testing.assert_allclose(machine_code(function, x, y), function(x, y), 1e-15)


def test_betaln_agrees_with_scipy():
    sizes = [1e-9, 0.3, 1.0, 2.5, 7.0, 40.0]
    a, b = (grid.ravel() for grid in np.meshgrid([*sizes, -0.6, 5e7, 1e15, 1e300], sizes))
    for pair in (a, b), (b, a):
        found = machine_code(special.betaln, *pair)
        np.testing.assert_allclose(found, special.betaln(*pair), 1e-13, 5e-15)


def test_poles_that_cancel_in_betaln_get_scipys_answer():
    derivative = srcad.value_and_grad(lambda a, w: special.betaln(a, 2.0) * w, 1, backend="native")
    assert derivative(-5.0, 1.0)[1] == special.betaln(-5.0, 2.0) < np.inf


def test_a_likelihood_makes_no_call_back():
    def likelihood(x, counts):
        mixed = special.gammaln(counts + x) - special.betaln(x, 2.0) + special.xlogy(counts, x)
        tails = special.log_ndtr(1 - x) + special.ndtr(x) + special.log_expit(x)
        return np.sum(mixed + tails + special.logit(x / 9) * np.arange(0.5, len(x)))

    args = np.linspace(0.1, 8, 50), np.arange(50)
    derivative = srcad.grad(likelihood, backend="native")
    np.testing.assert_allclose(derivative(*args), derivative.general(*args), 1e-12)
    report = srcad.explain(derivative, *args).partition("Runs as machine code")[2]
    assert report
    assert "Python" not in report


def test_ranges_of_floats_have_numpys_length_and_entries():
    def moments(w, start, stop, step):
        points = np.arange(start, stop, step)
        return w[0] * len(points) + w[1] * np.sum(points) + w[2] * np.sum(np.floor(points * 10))

    derivative = srcad.grad(moments, backend="native")
    ranges = [(1.0, 1.3, 0.1), (0.1, 7.0, 0.1), (2.0, -1.0, -0.7), (1.0, 0.0, 0.5), (1.0, 1.0, 2.0)]
    for bounds in [*ranges, (0.0, 1e-300, 1e300), (0.0, 1.0, np.inf), (1e16, 1e16 + 8, 0.5)]:
        expected = [moments(unit, *bounds) for unit in np.eye(3)]
        np.testing.assert_allclose(derivative(np.ones(3), *bounds), expected, 1e-14)
    assert "runs in Python" not in srcad.explain(derivative, np.ones(3), *ranges[0])
    with pytest.raises(ZeroDivisionError):
        derivative(np.ones(3), 0.0, 1.0, 0.0)
