"""Python's features, each in a function of one vector."""

import contextlib
import dataclasses
import functools
import logging
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.special

import srcad
from tests.programs.test_random_programs import define
from tests.reference import assert_close, check_gradient

X = np.array([0.6, -1.4, 2.0, 0.8])
calls = 0


def counter_closure(x):
    total = 0.0

    def add(*terms, weight=1.0, **others):
        nonlocal total
        total += weight * math.prod(terms) + sum(others.values())

    for value in x:
        add(value, total + 1, weight=0.1, extra=value**2)
    return total


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
@functools.lru_cache
def fibonacci(n, a):
    return a if n < 2 else math.sin(fibonacci(n - 1, a)) + fibonacci(n - 2, a) / 4


def functions_as_values(x):
    steps = [np.sin, functools.partial(np.multiply, x[0]), lambda u: u[::-1] + x]
    return functools.reduce(lambda u, step: step(u), steps, x)[1] * fibonacci(5, float(x[2]))


@dataclasses.dataclass(frozen=True)
class Vector:
    a: float
    b: float

    def __add__(self, other):
        return type(self)(self.a + other.a, self.b + other.b)

    def __rmul__(self, k):
        return Vector(k * self.a, k * self.b)

    @property
    def length(self):
        return math.hypot(self.a, self.b)


class Tilted(Vector):
    def __call__(self, t):
        return super().length * t


def objects(x):
    return (Tilted(x[0], x[1]) + float(x[2]) * Vector(x[3], 1.0))(x[0])


def generators(x):
    def running(values):
        total = 0.0
        for value in values:
            total = total * value + 1
            yield total
        yield from values

    ranked = sorted(running(x), key=abs)
    return sum(k * v for k, v in enumerate(map(math.tanh, ranked)))


@contextlib.contextmanager
def scaled(array, k):
    array *= k
    try:
        yield array
    finally:
        array += 1


def statements(x):
    global calls
    import operator

    calls += 1
    assert isinstance(x, np.ndarray), f"{x!r} is no array"
    logging.getLogger(__name__).debug("x is %s", x)
    with scaled(x * x, x[0]) as u:
        first = operator.mul(u[0], u[1])
    match {"kind": "pair", "items": (first, u[2])}:
        case {"kind": "pair", "items": (a, b)} if (product := a * b) != 0:
            return product
    return 0.0


def tree_recursion(x):
    if len(x) == 1:
        return x[0]
    return math.sin(tree_recursion(x[: len(x) // 2])) * tree_recursion(x[len(x) // 2 :])


def keyed_by_value(x):
    groups = {}
    for value in x:
        groups.setdefault(bool(value > 0), []).append(value)
    return max(groups[True]) * groups.pop(False)[0] * len(groups)


class Named:
    def __init__(self, name, size):
        self.name, self.size = name, size


def keywords_like_the_compilers_own(x):
    return Named(name="a", size=x[0] * x[1]).size


def attributes_of_compiled_objects(x):
    routine = scipy.linalg.get_lapack_funcs("getrf", (np.eye(2),))
    return np.sum(x**2) if routine.typecode == "d" else 0.0


def constant_data_of_other_types(x):
    masked = np.ma.array([1.0, 2.0, 9.0], mask=[0, 0, 1])
    return np.sum(scipy.sparse.csr_array(np.tri(4)) @ x**2) * float(masked.mean())


@pytest.mark.parametrize(
    "function",
    [
        *(counter_closure, functions_as_values, objects, generators, statements),
        *(tree_recursion, keyed_by_value, constant_data_of_other_types),
        *(keywords_like_the_compilers_own, attributes_of_compiled_objects),
    ],
)
def test_gradient(function):
    check_gradient(function, X)


def test_a_rule_with_errstate_is_differentiated_directly():
    assert_close(srcad.grad(scipy.special.logsumexp)(X), np.exp(X) / np.sum(np.exp(X)))


def test_a_written_global_is_written_once():
    before = calls
    srcad.grad(statements)(X)
    assert calls == before + 1


def test_a_derivative_through_a_masked_array_is_refused():
    with pytest.raises(srcad.SrcadError, match="ma"):
        srcad.grad(lambda x: np.ma.array(x, mask=[0, 1, 0, 0]).sum())(X)


def test_a_search_is_refused_and_a_root_finder_is_not():
    def nearest(a):
        return scipy.optimize.fmin(lambda x: (x[0] - a) ** 2, [0.0], disp=False)[0]

    with pytest.raises(srcad.SrcadError, match="steps of a search"):
        srcad.grad(nearest)(2.0)
    assert_close(srcad.grad(lambda a: scipy.optimize.brentq(lambda x: x * x - a, 0, 9))(4.0), 0.25)


def test_a_function_without_source_is_refused():
    with pytest.raises(srcad.SrcadError, match="define it in a file"):
        srcad.grad(eval("lambda x: x * x"))(2.0)


def written(tmp_path, text):
    path, namespace = tmp_path / "large.py", {}
    path.write_text(text)
    exec(compile(text, path, "exec"), namespace)
    return srcad.grad(namespace["f"])


def test_a_sum_of_500_terms(tmp_path):
    terms = " + ".join(f"{k} * x" for k in range(500))
    assert written(tmp_path, f"def f(x):\n    return {terms}\n")(1.0) == sum(range(500))


def test_200_branches(tmp_path):
    arms = "".join(f"    elif x < {k}:\n        y = {k} * x\n" for k in range(1, 200))
    derivative = written(tmp_path, f"def f(x):\n    if x < 0:\n        y = x\n{arms}    return y\n")
    assert [derivative(x) for x in (-1.0, 2.5, 198.5)] == [1, 3, 199]


def test_deep_recursion_works_and_endless_recursion_is_refused():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert_close(srcad.grad(power)(1.0, 500), 500)
    with pytest.raises(srcad.SrcadError, match="depth of 3,000"):
        srcad.grad(power)(1.0, -1)


def test_branches_that_indent_past_the_width_of_a_line():
    lines = ["import math", "def f(x):", "    y = z = x"]
    for depth in range(1, 31):
        indent = "    " * depth
        lines += [f"{indent}if y < {depth + 2}:", f"{indent}    y, z = math.hypot(z, y) / 2, y * x"]
    check_gradient(define("\n".join([*lines, "    return y + z", ""])), 0.9, compiled=True)
