import numpy as np
import pytest

from srcad.compiler.backends.native.support.cpython import as_builtin
from srcad.compiler.backends.native.support.emit import I1
from srcad.compiler.backends.native.support.engine import compile_module, new_module
from srcad.compiler.backends.native.support.frame import Frame
from srcad.compiler.backends.native.support.objects import make_array, read_array
from srcad.compiler.backends.native.support.textual import add_text, call_text

FLOAT = np.dtype(np.float64)

# out[:4] = exp(x[:4]) by way of a growable block; fails through a subroutine if x[0] is negative.
KERNEL = """
declare double @llvm.fabs.f64(double)
define internal i1 @kernel(ptr noalias %x, ptr noalias %out, ptr %state) {
  %block = alloca {ptr, i64, ptr}
  store {ptr, i64, ptr} zeroinitializer, ptr %block
  %small = call i1 @rt.reserve(ptr %block, i64 32, ptr %state)
  br i1 %small, label %fill, label %fail, !prof !0
fill:
  %v = load <4 x double>, ptr %x, align 8
  %e = call <4 x double> @rt.exp.v4f64(<4 x double> %v)
  %early = load ptr, ptr %block
  store <4 x double> %e, ptr %early
  %large = call i1 @rt.reserve(ptr %block, i64 4000000, ptr %state)
  br i1 %large, label %copy, label %fail
copy:
  %late = load ptr, ptr %block
  %kept = load <4 x double>, ptr %late
  store <4 x double> %kept, ptr %out, align 8
  %first = load double, ptr %x
  %size = call double @llvm.fabs.f64(double %first)
  %sine = call double @rt.sin.f64(double %first)
  %negative = fcmp one double %first, %size
  %checked = call i1 @refuse(i1 %negative, ptr %state)
  ret i1 %checked
fail:
  ret i1 false
}
!0 = !{!"branch_weights", i32 100, i32 1}
"""


def test_text_uses_mathematics_memory_and_subroutines():
    module = new_module()
    frame = Frame.builtin(module, "entry", 1)
    refuse = frame.subroutine("refuse", [I1])
    refuse.raise_if(refuse.arguments[0], ValueError, "negative")
    refuse.finish()
    add_text(frame, KERNEL)
    x = read_array(frame, frame.arguments[0], FLOAT, 1)
    result, out = make_array(frame, [4], FLOAT)
    call_text(frame, "kernel", [x.data, out.data])
    frame.finish(result)
    entry = as_builtin(compile_module(module), "entry")

    np.testing.assert_allclose(entry(np.arange(4.0)), np.exp(np.arange(4.0)), rtol=1e-15)
    with pytest.raises(ValueError, match="negative"):
        entry(-np.ones(4))


def test_every_service_is_valid_and_links():
    plain = ["allocate", "free", "reserve", "poll", "parallel"]
    typed = ["matmul", "solve", "triangular", "inverse", "cholesky", "slogdet"]
    names = [*plain, *(f"{name}.f64" for name in typed)]
    addresses = ", ".join(f"ptr @rt.{name}" for name in names)
    module = new_module()
    frame = Frame.builtin(module, "entry", 0)
    add_text(frame, f"@table = global [{len(names)} x ptr] [{addresses}]")
    frame.finish()
    assert "srcad.matmul.dgemm.product" in compile_module(module).imports
