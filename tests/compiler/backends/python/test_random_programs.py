import numpy as np
import pytest

from srcad.compiler.backends.python import generate
from srcad.compiler.ir.interpreter import interpret
from srcad.compiler.ir.printer import format_function
from srcad.compiler.ir.verifier import verify
from tests.compiler.backends.python.building import RandomProgram


def outcome(function, flag):
    """The result or the exception, and the state left behind."""
    u, v, log = np.array([0.5, -1.0, 2.0]), np.array([1.5, 0.25, -3.0]), []
    try:
        with np.errstate(all="ignore"):
            result = function(0.75, -1.25, 1 + flag, u, v, flag, log)
    except (IndexError, ZeroDivisionError) as error:
        # Nobody sees the stack of a call that failed.
        result = type(error).__name__
    return result, u, v, log


def check_program(seed):
    function = RandomProgram(seed).function
    verify(function)
    before = format_function(function)
    module = generate(function)
    assert format_function(function) == before
    for flag in (False, True):
        expected = outcome(lambda *args: interpret(function, *args), flag)
        np.testing.assert_equal(outcome(module.load(), flag), expected, f"{seed}\n{module.text}")


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_generated_code_does_what_the_interpreter_does(first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_program(seed)
