"""What compiled code stands on: the engine, Python's C API, memory, mathematics and threads.

    module = new_module()
    frame = Frame.builtin(module, "total", 1)
    x = read_array(frame, frame.arguments[0], np.dtype(float), 1)
    ...  # instructions, through frame.builder
    frame.finish(make_scalar(frame, total, x.dtype, python=False))
    total = as_builtin(compile_module(module), "total")

Functions take and return plain llvmlite values; a Python int serves as an i64. Importing this
package makes every family of outside symbols known, which loading cached code relies on.
"""

from srcad.backends.native.support.cpython import as_builtin, permanent, python_api
from srcad.backends.native.support.emit import Strided, storage_type
from srcad.backends.native.support.engine import (
    Library,
    compile_module,
    host,
    listing,
    load_library,
    new_module,
)
from srcad.backends.native.support.frame import Frame
from srcad.backends.native.support.heap import release_idle_memory
from srcad.backends.native.support.linalg import (
    emit_cholesky,
    emit_inverse,
    emit_slogdet,
    emit_solve,
    emit_solve_triangular,
)
from srcad.backends.native.support.mathematics import MATH_FUNCTIONS, emit_math
from srcad.backends.native.support.matmul import emit_matmul
from srcad.backends.native.support.memory import (
    Tape,
    allocate,
    byte_size,
    free,
    mark,
    release,
    reserve,
)
from srcad.backends.native.support.objects import (
    call_python,
    has_flags,
    has_type,
    is_array,
    make_array,
    make_scalar,
    make_tuple,
    read_array,
    read_scalar,
    tuple_item,
    wrap_array,
)
from srcad.backends.native.support.textual import add_text, call_text
from srcad.backends.native.support.threads import parallel_for

__all__ = [
    "MATH_FUNCTIONS",
    "Frame",
    "Library",
    "Strided",
    "Tape",
    "add_text",
    "allocate",
    "as_builtin",
    "byte_size",
    "call_python",
    "call_text",
    "compile_module",
    "emit_cholesky",
    "emit_inverse",
    "emit_math",
    "emit_matmul",
    "emit_slogdet",
    "emit_solve",
    "emit_solve_triangular",
    "free",
    "has_flags",
    "has_type",
    "host",
    "is_array",
    "listing",
    "load_library",
    "make_array",
    "make_scalar",
    "make_tuple",
    "mark",
    "new_module",
    "parallel_for",
    "permanent",
    "python_api",
    "read_array",
    "read_scalar",
    "release",
    "release_idle_memory",
    "reserve",
    "storage_type",
    "tuple_item",
    "wrap_array",
]
