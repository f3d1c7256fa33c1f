"""Libraries that look up the caller's variables, as by the names in a query or a formula."""

import inspect
import pprint

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import srcad

pytestmark = pytest.mark.filterwarnings("ignore::srcad.PerformanceWarning")

TABLE = pd.DataFrame({"x": np.arange(4.0), "y": [1, 3, 2, 5.0]})
LEAST = 1


def a_local(a):
    args = 1  # noqa: F841
    return TABLE.query("x > @args").x.sum() * a**2


def a_global(a):
    return TABLE.query("x > @LEAST", engine="python").x.sum() * a**2


def an_active_limit(a):
    return (TABLE * a).query("x > @a * 1.5").y.sum() * a


def an_expression(a):
    shift = 2  # noqa: F841
    return (TABLE.eval("x + @shift").sum() + pd.eval("shift + 1")) * a**2


def a_formula(a):
    z = TABLE.x**2  # noqa: F841
    return smf.ols("y ~ z + np.sin(x)", TABLE).exog.sum() * a**2


def by_the_frame(a):
    square = a**2  # noqa: F841
    return inspect.currentframe().f_locals["square"] * len(dir())


def in_a_long_loop(a):
    total = 0.0
    for k in range(80):
        least = k % 3  # noqa: F841
        total += len(TABLE.query("x > @least")) * a**2
    return total


def after_a_long_loop(a):
    total = 0.0
    for k in range(3000):
        least = k // 1200  # noqa: F841
        total += np.sin(k) * a**2
    return total * len(TABLE.query("x > @least"))


@pytest.mark.parametrize("backend", ["python", "native"])
@pytest.mark.parametrize(
    "f",
    [
        a_local,
        a_global,
        an_active_limit,
        an_expression,
        a_formula,
        by_the_frame,
        in_a_long_loop,
        after_a_long_loop,
    ],
)
def test_the_variables_are_found(f, backend):
    gradient = srcad.grad(f, backend=backend)
    for a in (0.7, 0.9):
        assert gradient(a) == pytest.approx(2 * f(1.0) * a)
    assert srcad.grad(gradient)(0.7) == pytest.approx(2 * f(1.0))


def test_a_derivative_through_text_is_refused():
    with pytest.raises(srcad.SrcadError, match="computes from text"):
        srcad.grad(lambda a: TABLE.eval("x * @a").sum())(0.7)


@pytest.mark.parametrize(
    "spell", [pprint.pformat, np.format_float_positional, lambda a: np.array2string(np.array(a))]
)
def test_a_number_that_is_read_from_a_printer_is_refused(spell):
    assert srcad.grad(lambda a: len(spell(a)) * a)(0.5) == 3
    with pytest.raises(srcad.SrcadError, match="text cannot hold"):
        srcad.grad(lambda a: float(spell(a)))(0.7)
