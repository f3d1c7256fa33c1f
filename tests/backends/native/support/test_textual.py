import numpy as np
import pytest

from srcad.backends.native import support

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
    module = support.new_module()
    frame = support.Frame.builtin(module, "entry", 1)
    refuse = frame.subroutine("refuse", [support.emit.I1])
    refuse.raise_if(refuse.arguments[0], ValueError, "negative")
    refuse.finish()
    support.add_text(frame, KERNEL)
    x = support.read_array(frame, frame.arguments[0], FLOAT, 1)
    result, out = support.make_array(frame, [4], FLOAT)
    support.call_text(frame, "kernel", [x.data, out.data])
    frame.finish(result)
    entry = support.as_builtin(support.compile_module(module), "entry")

    np.testing.assert_allclose(entry(np.arange(4.0)), np.exp(np.arange(4.0)), rtol=1e-15)
    with pytest.raises(ValueError, match="negative"):
        entry(-np.ones(4))


@pytest.mark.parametrize("prefix", ["rt.", "rt.worker."])
def test_every_service_is_valid_and_links(prefix):
    plain = ["allocate", "free", "mark", "release", "reserve", "poll", "release_gil", "parallel"]
    typed = ["matmul", "solve", "triangular", "inverse", "cholesky", "slogdet"]
    names = [*plain, *(f"{name}.f64" for name in typed)]
    addresses = ", ".join(f"ptr @{prefix}{name}" for name in names)
    module = support.new_module()
    frame = support.Frame.builtin(module, "entry", 0)
    support.add_text(frame, f"@table = global [{len(names)} x ptr] [{addresses}]")
    frame.finish()
    assert "srcad.dgemm.product" in support.compile_module(module).imports
