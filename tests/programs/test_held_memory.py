"""Active values that are written to memory which other code holds: right or refused, never zero."""

import array
import ctypes

import numpy as np
import pytest
import scipy.spatial

import srcad
from tests.reference import BACKENDS, assert_close

P = np.array([1.0, 2.0])


def in_ctypes():
    buffer = np.ones(2)
    held = (ctypes.c_double * 2).from_buffer(buffer)
    return buffer, lambda: held[0]


def at_an_address():
    buffer = np.ones(2)
    held = (ctypes.c_double * 2).from_address(buffer.ctypes.data)
    return buffer, lambda: held[0]


def through_a_pointer():
    buffer = np.ones(2)
    held = buffer.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    return buffer, lambda: held[0]


def in_a_memoryview():
    buffer = np.ones(2)
    held = memoryview(buffer)
    return buffer, lambda: held.tolist()[0]


def in_an_array_of_the_standard_library():
    held = array.array("d", [1.0, 1.0])
    return np.frombuffer(held), lambda: held[0]


def summed_by_python():
    held = array.array("d", [1.0, 1.0])
    return np.frombuffer(held), lambda: sum(held)


def iterated():
    held = (ctypes.c_double * 2)()
    return np.ctypeslib.as_array(held), lambda: next(iter(held))


def converted_again():
    held = (ctypes.c_double * 2)()
    return np.ctypeslib.as_array(held), lambda: np.array(held)[0]


def in_a_second_array():
    raw = bytearray(16)
    second = np.frombuffer(raw)
    return np.frombuffer(raw), lambda: second[0]


def in_a_tensor():
    buffer = np.ones(2)
    held = pytest.importorskip("torch").from_numpy(buffer)
    return buffer, lambda: held.sum().item()


def in_a_tree():
    buffer = np.ones(2)
    held = scipy.spatial.cKDTree(buffer[:, None])
    return buffer, lambda: held.query([0.0])[0]


HOLDERS = [
    *(in_ctypes, at_an_address, through_a_pointer, in_a_memoryview, summed_by_python, iterated),
    *(in_an_array_of_the_standard_library, converted_again, in_a_second_array, in_a_tensor),
    in_a_tree,
]


@pytest.mark.parametrize("make", HOLDERS)
@pytest.mark.parametrize("operator", [srcad.grad, lambda f: srcad.jacobian(f, mode="forward")])
def test_a_read_by_the_holder_is_refused(make, operator):
    buffer, read = make()

    def f(p):
        buffer[:] = p
        return read() ** 2 + p[0]

    with pytest.raises(srcad.SrcadError, match=r"test_held_memory.py:\d+: cannot"):
        operator(f)(P)


@pytest.mark.parametrize("make", [each for each in HOLDERS if each is not in_a_second_array])
def test_a_read_that_the_result_does_not_use_is_not(make):
    (buffer, read), seen = make(), []
    other, read_other = make()
    other[:] = 3.0

    def f(p):
        buffer[:] = p
        seen.append(read())
        return np.sum(buffer**2) * read_other()

    assert_close(srcad.grad(f)(P), 2 * P * read_other())


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_holder_sees_the_writes_of_a_hot_loop(backend):
    buffer, seen = np.zeros(1), []
    held = pytest.importorskip("torch").from_numpy(buffer)

    def f(a):
        for _ in range(100):
            buffer[0] += a
            seen.append(held.item())
        return buffer[0]

    assert srcad.grad(f, backend=backend)(1.0) == 100
    assert seen == list(range(1, 101))


def test_a_state_space_model_that_has_been_called_is_refused():
    sarimax = pytest.importorskip("statsmodels.tsa.statespace.sarimax")
    model = sarimax.SARIMAX(np.random.default_rng(0).normal(size=20), order=(1, 0, 1))
    at = np.array([0.5, 0.2, 1.0])
    model.loglike(at)
    with pytest.raises(srcad.SrcadError, match="holds an array to which active values"):
        srcad.grad(model.loglike)(at)
