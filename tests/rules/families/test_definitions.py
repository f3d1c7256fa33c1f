"""Composite definitions against NumPy itself, over more calls than the samples can afford.

Compiled code runs a definition even where no derivative passes, so integers and errors count too.
"""

import copy
import itertools
import warnings

import numpy as np
import pytest

from srcad.rules import table
from srcad.rules.entry import Form, UnhandledArgument
from srcad.rules.outputs import entry_for_call
from tests.rules.harness import arrays_in, assert_same_value, leaves

DTYPES = (np.float64, np.float32, np.int32, np.complex128)
SUBSCRIPT, GRID = type(np.r_).__getitem__, type(np.mgrid).__getitem__


def numbers(*shape, dtype=np.float64):
    values = np.random.default_rng(shape).normal(0, 3, (2, *shape))
    return np.asarray(values[0] + 1j * values[1] if dtype is np.complex128 else values[0], dtype)


def outcome(function, args, kwargs):
    args = [
        arg if arg is np.r_ or arg is np.c_ or arg is np.ogrid else copy.deepcopy(arg)
        for arg in args
    ]
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*args, **kwargs), args
        except (ValueError, TypeError, IndexError) as error:
            return error, args


def assert_agrees(function, *args, **kwargs):
    """The same results, types, views and writes, or the same class of exception."""
    entry = entry_for_call(function, table.builtin(function), args, kwargs)
    assert entry.form is Form.COMPOSITE
    call = f"{entry.name}{args}{kwargs}"
    expected, expected_args = outcome(function, args, kwargs)
    found, found_args = outcome(entry.definition, args, kwargs)
    if isinstance(expected, Exception):
        assert isinstance(found, Exception), call
        assert isinstance(found, type(expected)) or isinstance(expected, type(found)), call
        return
    assert type(found) is type(expected), f"{call} gave {found!r}"
    pairs = zip(leaves((found, found_args)), leaves((expected, expected_args)), strict=True)
    for (_, a), (_, b) in pairs:
        assert_same_value(a, b, call)
    assert sharing(found, found_args) == sharing(expected, expected_args), call


def sharing(result, args):
    return [np.shares_memory(y, x) for y in arrays_in(result) for x in arrays_in(args)]


def test_random_einsums():
    rng = np.random.default_rng(0)
    for _ in range(400):
        lengths = dict(zip("abcZ", rng.integers(1, 4, 4), strict=True))
        terms, operands = [], []
        for _ in range(rng.integers(1, 4)):
            labels = list(rng.choice(list(lengths), rng.integers(0, 4)))
            shape = [lengths[label] if rng.random() < 0.95 else 1 for label in labels]
            if rng.random() < 0.3:
                place = rng.integers(len(labels) + 1)
                labels.insert(place, "...")
                shape[place:place] = (2, 3)[rng.integers(3) :]
            terms.append("".join(labels))
            operands.append(numbers(*shape, dtype=DTYPES[rng.integers(4)]))
        subscripts = ",".join(terms)
        if rng.random() < 0.7:
            kept = [label for label in lengths if label in subscripts and rng.random() < 0.5]
            subscripts += "->" + "".join(rng.permutation([*kept, "..."]))
        if all(operand.dtype != np.float32 for operand in operands[1:]):
            assert_agrees(np.einsum, subscripts, *operands)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *[(mode, {}) for mode in ("edge", "wrap", "reflect", "symmetric", "minimum", "median")],
        *[(mode, {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")],
        ("constant", {"constant_values": (1, 2)}),
        ("linear_ramp", {"end_values": ((1, 2), (3, 4))}),
        ("mean", {"stat_length": (2, 9)}),
        ("edge", {"stat_length": 1}),
    ],
)
def test_padding(mode, options):
    widths = (0, 2, (1, 9), ((3,), (1,)), ((0, 1), (8, 0)), np.array([[1, 2]]), -1)
    for shape, width in itertools.product(((3, 4), (2, 1)), widths):
        assert_agrees(np.pad, numbers(*shape), width, mode, **options)


def test_padding_that_rounds_integers_is_left_to_numpy():
    definition = entry_for_call(np.pad, table.builtin(np.pad), (0, 0, 0), {}).definition
    with pytest.raises(UnhandledArgument):
        definition(np.arange(4), 1, "mean")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "function", [np.dot, np.vdot, np.inner, np.outer, np.kron, np.cross, np.append, np.vecdot]
)
def test_pairs_of_shapes(function, dtype):
    shapes = ((), (3,), (2,), (2, 3), (3, 3), (2, 3, 3))
    for a, b in itertools.product(shapes, shapes):
        assert_agrees(function, numbers(*a, dtype=dtype), numbers(*b, dtype=np.float32).round())


@pytest.mark.parametrize("dtype", DTYPES)
def test_single_arrays(dtype):
    functions = (
        *(np.asarray, np.asfortranarray, np.atleast_1d, np.atleast_3d),
        *(np.diag, np.flip, np.fliplr, np.rot90, np.matrix_transpose, np.block, np.meshgrid),
        *(np.ndarray.flatten, np.ndarray.item, np.ndarray.tolist, np.cov, np.corrcoef),
    )
    for function, shape in itertools.product(
        functions, ((), (1,), (3,), (1, 3), (2, 3), (2, 1, 3))
    ):
        if shape or function not in (np.cov, np.corrcoef):
            assert_agrees(function, numbers(*shape, dtype=dtype))
            assert_agrees(function, numbers(*shape, dtype=dtype).T)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_correlations(mode):
    for n, m in itertools.product(range(1, 6), repeat=2):
        assert_agrees(np.correlate, numbers(n), numbers(m, dtype=np.complex128), mode)


@pytest.mark.parametrize("dtype", DTYPES)
def test_subscripts_that_concatenate(dtype):
    v, m = numbers(2, dtype=dtype), numbers(2, 2, dtype=dtype)
    keys = (v, (v, 1), (1, 2.5), (v, [1, 2]), (m, v), (m, m), slice(3), (slice(0, 1, 2j), v))
    for key, concatenator in itertools.product(keys, (np.r_, np.c_)):
        assert_agrees(SUBSCRIPT, concatenator, key)
    for directive in ("-1", "0,2", "0,2,0", "1,3,1", "0,3,-2"):
        assert_agrees(SUBSCRIPT, np.r_, (directive, v, slice(2)))


def test_grids():
    keys = (
        slice(3),
        slice(0, 1, 3j),
        (slice(2), slice(1, 4)),
        (slice(0, 1, 0.4), slice(-1, 1, 3j)),
    )
    for key, grid in itertools.product(keys, (np.mgrid, np.ogrid)):
        assert_agrees(GRID, grid, key)


@pytest.mark.parametrize("dtype", DTYPES)
def test_polynomials(dtype):
    functions = (np.polyval, np.polyadd, np.polysub, np.polymul, np.polydiv)
    for function, n, m in itertools.product(functions, (1, 2, 4), (1, 3)):
        assert_agrees(function, numbers(n, dtype=dtype) + 7, numbers(m, dtype=dtype) + 7)
    assert_agrees(np.polymul, [0, 0, 1], [0, 2, 3])


def test_bad_calls_raise_what_numpy_raises():
    a = numbers(2, 3)
    assert_agrees(np.tensordot, a, a.T)
    assert_agrees(np.split, a, 2, 1)
    assert_agrees(np.moveaxis, a, 2, 0)
    assert_agrees(np.put, a, 6, 1.0)
    assert_agrees(np.copyto, np.zeros(2, int), 1.5)
    assert_agrees(np.choose, [2], a)
    assert_agrees(np.einsum, "ij,ij->k", a, a)
    assert_agrees(np.einsum, "ii", a)
    assert_agrees(np.ndarray.astype, a, int, casting="safe")
