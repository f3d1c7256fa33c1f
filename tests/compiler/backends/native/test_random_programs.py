import numpy as np
import pytest

from srcad.compiler.backends.native import compile_function
from srcad.compiler.ir.interpreter import interpret
from srcad.compiler.ir.printer import format_function
from tests.compiler.backends.python.building import RandomProgram


def outcome(function, flag, length):
    """The result or the exception, and the state left behind."""
    u, v, log = np.linspace(0.5, -2.0, length), np.cos(np.arange(length)), []
    try:
        with np.errstate(all="ignore"):
            result = function(0.75, -1.25, 1 + flag, u, v, flag, log)
    except (IndexError, ZeroDivisionError) as error:
        result = (type(error).__name__,)
    return [*result, u, v, np.array(log)]


def check_program(seed):
    """Returns how many of the calls machine code finished, and how many Python can."""
    function = RandomProgram(seed).function
    function.body.yields = [function.body.yields[0][:-1]]  # Only Python can return the stack.
    fallbacks = []

    def reference(*args):
        return interpret(function, *args)

    def fallback(*args):
        fallbacks.append(args)
        return reference(*args)

    native, finished, possible = compile_function(function, lambda: fallback), 0, 0
    for flag, length in (False, (3, 11, 32)[seed % 3]), (True, 19):
        fallbacks.clear()
        expected, actual = outcome(reference, flag, length), outcome(native, flag, length)
        message = f"{seed}\n{format_function(function)}"
        for wanted, got in zip(expected, actual, strict=True):
            if isinstance(wanted, str):
                assert wanted == got, message
            else:
                np.testing.assert_allclose(got, wanted, 1e-9, 1e-9, err_msg=message)
        possible += not isinstance(expected[0], str)
        finished += not fallbacks and not isinstance(expected[0], str)
    return finished, possible


@pytest.mark.parametrize("first_seed", range(0, 40, 10))
def test_machine_code_does_what_the_interpreter_does(first_seed):
    finished, possible = np.sum([check_program(first_seed + k) for k in range(10)], axis=0)
    assert finished >= 0.8 * possible
