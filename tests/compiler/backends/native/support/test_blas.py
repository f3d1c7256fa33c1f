import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from srcad.compiler.backends.native.support import blas, cpython, emit, engine
from srcad.compiler.backends.native.support import linalg, matmul, objects
from srcad.compiler.backends.native.support.frame import Frame

for name in {hidden}:
    setattr(blas, name, lambda: None)
module = engine.new_module()
frame = Frame.builtin(module, "f", 1)
a = objects.read_array(frame, frame.arguments[0], np.dtype(float), 2)
result, out = objects.make_array(frame, a.shape, a.dtype)
matmul.emit_matmul(frame, a, emit.Strided(a.data, a.dtype, a.shape[::-1], a.strides[::-1]), out)
linalg.emit_solve(frame, a, out, out)
frame.finish(result)
x = np.random.default_rng(0).normal(size=(150, 150))
f = cpython.as_builtin(engine.compile_module(module), "f")
np.testing.assert_allclose(f(x), x.T, atol=1e-9)
print(blas.variant())
"""


@pytest.mark.parametrize(
    ("hidden", "variant"),
    [(["from_numpy"], "integers of 32 bits"), (["from_numpy", "from_scipy"], "no BLAS")],
)
def test_fallbacks_give_the_same_answers(hidden, variant):
    script = SCRIPT.format(hidden=hidden)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == variant
