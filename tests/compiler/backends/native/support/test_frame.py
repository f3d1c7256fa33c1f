import _thread
import threading

import numpy as np
import pytest

from srcad.compiler.backends.native.support import emit
from srcad.compiler.backends.native.support.objects import read_array
from srcad.compiler.backends.native.support.textual import call_text
from tests.compiler.backends.native.support.builders import INT, LONG_WORK, boxed, compiled, integer


def test_errors_pass_through_subroutines_without_the_gil():
    @compiled(1)
    def check(frame, item):
        inner = frame.subroutine("inner", [emit.I64])
        number = emit.Term(inner.builder, inner.arguments[0])
        inner.poll(LONG_WORK)
        inner.raise_if(number > 5, IndexError, "too high")
        inner.raise_if(number < 0, ValueError, "100%s négatif")
        inner.finish()
        call_text(frame, "inner", [integer(frame, item)])
        return boxed(frame, 1)

    assert check(3) == 1
    with pytest.raises(IndexError, match=r"^too high$"):
        check(7)
    with pytest.raises(ValueError, match=r"^100%s négatif$"):
        check(-1)


def test_a_long_loop_lets_other_threads_run_and_answers_ctrl_c():
    @compiled(1)
    def spin(frame, item):
        started = read_array(frame, item, INT, 1).data
        frame.builder.store(emit.I64(1), started)
        with emit.count(frame.builder, 0, 10**11):
            frame.poll(10)

    started = np.zeros(1, INT)

    def interrupt():
        while not started[0]:
            pass
        _thread.interrupt_main()

    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        spin(started)
    thread.join()
