import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srcad.backends.native import support
from tests.backends.native.support.builders import FLOAT, boxed, compiled

LOAD = """
import numpy as np
from srcad.backends.native import support
support.engine.compile_module = None  # nothing may be compiled again
library = support.load_library("square")
print(library.metadata, support.as_builtin(library, "square")(np.ones((9, 9))).sum())
"""


def test_another_process_loads_stored_code(tmp_path, monkeypatch):
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SRCAD_CACHE", raising=False)
    module = support.new_module()
    frame = support.Frame.builtin(module, "square", 1)
    a = support.read_array(frame, frame.arguments[0], FLOAT, 2)
    result, out = support.make_array(frame, a.shape, FLOAT)
    support.emit_matmul(frame, a, a, out)
    frame.finish(result)
    assert support.load_library("square") is None
    support.compile_module(module, b"two\nlines").store("square")

    # The first process also compiles the shared routines, which this one may have had already.
    for script in (LOAD.replace("= None", ""), LOAD):
        output = subprocess.check_output([sys.executable, "-c", script], text=True)
        assert output.strip() == r"b'two\nlines' 729.0"


def test_threads_compile_functions_of_one_name_at_once():
    def build(number):
        return compiled(0)(lambda frame: boxed(frame, number))

    with ThreadPoolExecutor(4) as pool:
        assert [function() for function in pool.map(build, range(8))] == list(range(8))


def test_a_missing_symbol_is_a_key_error():
    with pytest.raises(KeyError, match="absent"):
        support.compile_module(support.new_module()).address("absent")


def test_only_objects_that_every_process_has_are_permanent():
    frame = support.Frame.builtin(support.new_module(), "entry", 0)
    with pytest.raises(ValueError, match="constant"):
        support.permanent(frame.builder, np.linalg.LinAlgError)
