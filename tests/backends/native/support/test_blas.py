import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from srcad.backends.native import support
from srcad.backends.native.support import blas

for name in {hidden}:
    setattr(blas, name, lambda: None)
module = support.new_module()
frame = support.Frame.builtin(module, "f", 1)
a = support.read_array(frame, frame.arguments[0], np.dtype(float), 2)
result, out = support.make_array(frame, a.shape, a.dtype)
support.emit_matmul(frame, a, a.transposed(), out)
support.emit_solve(frame, a, out, out)
frame.finish(result)
x = np.random.default_rng(0).normal(size=(150, 150))
f = support.as_builtin(support.compile_module(module), "f")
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
