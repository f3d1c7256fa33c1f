import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srcad.compiler.backends.native.support.cpython import permanent
from srcad.compiler.backends.native.support.engine import compile_module, load_library, new_module
from srcad.compiler.backends.native.support.frame import Frame
from srcad.compiler.backends.native.support.matmul import emit_matmul
from srcad.compiler.backends.native.support.objects import make_array, read_array
from tests.compiler.backends.native.support.builders import FLOAT, boxed, compiled

LOAD = """
import numpy as np
from srcad.compiler.backends.native.support import cpython, engine
engine.compile_module = None  # nothing may be compiled again
library = engine.load_library("square")
print(library.metadata, cpython.as_builtin(library, "square")(np.ones((9, 9))).sum())
"""


def test_another_process_loads_stored_code(tmp_path, monkeypatch):
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SRCAD_CACHE", raising=False)
    module = new_module()
    frame = Frame.builtin(module, "square", 1)
    a = read_array(frame, frame.arguments[0], FLOAT, 2)
    result, out = make_array(frame, a.shape, FLOAT)
    emit_matmul(frame, a, a, out)
    frame.finish(result)
    assert load_library("square") is None
    compile_module(module, b"two\nlines").store("square")

    # The first process also compiles the shared routines, which this one may have had already.
    for script in (LOAD.replace("= None", ""), LOAD):
        output = subprocess.check_output([sys.executable, "-c", script], text=True)
        assert output.strip() == r"b'two\nlines' 729.0"


GRADIENT = """
import sys
import numpy as np
import srcad

def f(x):
    return np.sum(np.exp(np.cumsum(x)))

assert srcad.grad(f, backend="native")(np.zeros(3)).tolist() == [3, 2, 1]
print(*(name.partition("native.")[2] for name in sys.modules))
"""


def test_a_cached_load_imports_only_what_the_code_names(tmp_path, monkeypatch):
    monkeypatch.setenv("SRCAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SRCAD_CACHE", raising=False)
    script = tmp_path / "gradient.py"
    script.write_text(GRADIENT)
    first, second = (
        set(subprocess.check_output([sys.executable, script], text=True).split()) for _ in range(2)
    )
    needless = {"translate", "report", "loops", "support.elementary", "support.linalg"}
    needless |= {"support.polynomials", "support.matmul", "support.threads"}
    assert "translate" in first
    assert "support.engine" in second
    assert not needless & second


def test_threads_compile_functions_of_one_name_at_once():
    def build(number):
        return compiled(0)(lambda frame: boxed(frame, number))

    with ThreadPoolExecutor(4) as pool:
        assert [function() for function in pool.map(build, range(8))] == list(range(8))


def test_a_missing_symbol_is_a_key_error():
    with pytest.raises(KeyError, match="absent"):
        compile_module(new_module()).address("absent")


def test_only_objects_that_every_process_has_are_permanent():
    frame = Frame.builtin(new_module(), "entry", 0)
    with pytest.raises(ValueError, match="constant"):
        permanent(frame.builder, np.linalg.LinAlgError)
