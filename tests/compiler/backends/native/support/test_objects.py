import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from srcad.compiler.backends.native.support import emit
from srcad.compiler.backends.native.support.emit import Strided
from srcad.compiler.backends.native.support.memory import allocate
from srcad.compiler.backends.native.support.objects import (
    call_python,
    is_array,
    make_array,
    make_scalar,
    make_tuple,
    read_array,
    read_scalar,
    wrap_array,
)
from tests.compiler.backends.native.support.builders import (
    FLOAT,
    LONG_WORK,
    boxed,
    compiled,
    element,
    integer,
)

SCALARS = [2.5, -1.0, -1, 2**62, True, False, np.float32(1.5), np.float64(-1), np.int8(-3)]
SCALARS += [np.uint64(2**64 - 1), np.uint16(65535), np.int32(-7), np.True_]


@pytest.mark.parametrize("number", SCALARS, ids=repr)
def test_scalars_survive_a_round_trip(number):
    dtype, python = np.asarray(number).dtype, not isinstance(number, np.generic)

    @compiled(1)
    def echo(frame, item):
        return make_scalar(frame, read_scalar(frame, item, dtype), dtype, python=python)

    assert echo(number) == number
    assert type(echo(number)) is type(number)


def test_bad_arguments_raise():
    echo = compiled(1)(lambda frame, item: boxed(frame, integer(frame, item)))
    with pytest.raises(OverflowError):
        echo(2**70)
    with pytest.raises(TypeError):
        echo("3")
    with pytest.raises(TypeError, match="expected 1 arguments"):
        echo(1, 2)


def test_is_array_checks_type_dtype_rank_and_alignment():
    @compiled(1)
    def check(frame, item):
        answer = is_array(frame, item, FLOAT, 1)
        return make_scalar(frame, answer, np.dtype(bool), python=True)

    x = np.ones(4)
    assert all(map(check, [x, x[::-2], pickle.loads(pickle.dumps(x))]))
    unaligned = np.zeros(33, np.uint8)[1:].view(float)
    others = [x.astype(dtype) for dtype in ("f4", "i8", "c8", FLOAT.newbyteorder())]
    assert not any(map(check, [*others, x[None], unaligned, np.ma.array(x), [1.0], 1.0, None]))


def test_reads_strided_arrays_and_makes_new_ones():
    @compiled(1)
    def double(frame, item):
        x = read_array(frame, item, FLOAT, 1)
        result, out = make_array(frame, x.shape, FLOAT)
        with emit.count(frame.builder, 0, x.shape[0]) as index:
            element(frame, out, index).store(element(frame, x, index).load(emit.F64) * 2.0)
        table, _ = make_array(frame, [2, x.shape[0]], np.dtype(np.float32))
        return make_tuple(frame, [result, table])

    x = np.arange(30.0)
    for view in (x, x[::-3], x[:0], np.broadcast_to(x[2], 5)):
        result, table = double(view)
        np.testing.assert_array_equal(result, 2 * view)
        assert (table.shape, table.dtype) == ((2, len(view)), np.float32)
        assert result.flags.owndata
        assert result.flags.writeable


@pytest.fixture(scope="module")
def each():
    """`each(function, n)` calls `function(array of i, i)` for i under n, and returns the last."""

    @compiled(2)
    def run(frame, function, item):
        data, last = allocate(frame, 8), emit.Variable(frame.builder, emit.NULL)
        with emit.count(frame.builder, 0, integer(frame, item)) as index:
            frame.poll(LONG_WORK)
            frame.builder.store(index.cast("sitofp", emit.F64), data)
            view = wrap_array(frame, Strided(data, FLOAT, (1,), (1,)))
            last.set(call_python(frame, function, [view, boxed(frame, index)]))
        return last.get()

    return run


def test_callbacks_see_native_memory_and_do_not_pile_up(each):
    class Token:
        pass

    alive, seen = weakref.WeakSet(), []

    def callback(view, index):
        seen.append((view[0], index, len(alive)))
        alive.add(token := Token())
        return token

    assert isinstance(each(callback, 4), Token)
    assert seen == [(0, 0, 0), (1, 1, 1), (2, 2, 1), (3, 3, 1)]
    assert not alive


def test_callbacks_may_re_enter(each):
    def outer(view, index):
        return each(lambda inner, _: float(inner[0]), 10), float(view[0])

    assert each(outer, 3) == (9.0, 2.0)


def test_a_view_that_escapes_keeps_the_memory_from_later_calls(each):
    kept = each(lambda view, _: view, 3)
    each(lambda *_: None, 9)
    assert kept[0] == 2.0


def test_no_exit_leaks_a_reference(each):
    token = object()

    def fail_late(_, index):
        return token if index < 2 else [][0]

    def exercise():
        for _ in range(200):
            each(fail_late, 2)
            with pytest.raises(IndexError):
                each(fail_late, 3)
        gc.collect()
        return sys.getrefcount(token), sys.getrefcount(fail_late), sys.getrefcount(FLOAT)

    assert exercise() == exercise()


def test_the_builtin_holds_its_constants_until_it_dies():
    class Token:
        pass

    token = Token()
    reference = weakref.ref(token)
    function = compiled(0, token)(lambda frame: frame.constant(0))
    del token
    assert function() is reference() is not None
    del function
    gc.collect()
    assert reference() is None
