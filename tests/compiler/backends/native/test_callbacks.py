"""Calls that machine code makes through Python."""

import gc
import operator
import weakref

import numpy as np
import pytest

from srcad.compiler.backends.native import compile_function
from srcad.compiler.ir import nodes as ir
from srcad.compiler.ir.interpreter import interpret
from srcad.kinds import FLOAT, INT, Array, Opaque
from srcad.rules import table
from srcad.rules.entry import Effect, Entry, Form

OUTSIDE = Entry(operator.call, "operator.call", Form.ZERO, effect=Effect.OBSERVABLE)


def summing_loop():
    """`total += x[callee(k, part=x[:2])]` for `k in range(n)`."""
    callee, x, n = ir.Value(Opaque(object)), ir.Value(Array(FLOAT.dtype, 1)), ir.Value(INT)
    k, position, part = ir.Value(INT), ir.Value(INT), ir.Value(x.kind)
    total, entry, following, result = (ir.Value(FLOAT) for _ in range(4))

    def call(function, args, result):
        return ir.Call(function, table.builtin(function), args, {}, [result])

    body = [
        call(operator.getitem, (x, slice(2)), part),
        ir.Call(operator.call, OUTSIDE, (callee, k), {"part": part}, [position]),
        call(operator.getitem, (x, position), entry),
        call(operator.add, (total, entry), following),
    ]
    loop = ir.Loop((0, n, 1), k, [0.0], ir.Block(body, [following], [total]), [result])
    function = ir.Function("summing", ir.Block([loop], [result], [callee, x, n]))
    return compile_function(function, lambda: lambda *args: interpret(function, *args))


def test_a_callee_may_keep_its_arguments():
    kept, function = [], summing_loop()
    assert function.last_report() is None
    x = np.arange(5.0)
    assert function(lambda k, part: kept.append(part) or k, x, 5) == 10
    x[:] = -1
    np.testing.assert_array_equal(kept, [[0, 1]] * 5)
    assert function.last_report().obstacle is None


@pytest.mark.parametrize("position", [7, 2**64 - 1])
def test_effects_are_not_repeated_when_the_call_is_abandoned(position):
    seen = []
    with pytest.raises((IndexError, OverflowError)):
        summing_loop()(lambda k, part: seen.append(k) or (k == 2) * position, np.ones(5), 5)
    assert seen == [0, 1, 2]


def test_the_last_report_says_that_python_ran():
    function = summing_loop()
    assert function(lambda k, part: k, np.ones(41, np.uint8)[1:].view(float), 0) == 0
    assert "unaligned" in function.last_report().obstacle


def test_a_base_exception_passes_straight_out():
    class Stop(BaseException):
        pass

    class Callee:
        def __call__(self, k, part):
            raise Stop

    callee = Callee()
    reference = weakref.ref(callee)
    with pytest.raises(Stop):
        summing_loop()(callee, np.ones(5), 5)
    del callee
    gc.collect()
    assert reference() is None
