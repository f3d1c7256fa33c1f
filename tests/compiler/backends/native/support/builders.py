"""Small compiled functions for the tests of the support layer."""

import numpy as np

from srcad.compiler.backends.native.support.cpython import as_builtin
from srcad.compiler.backends.native.support.emit import Term, storage_type
from srcad.compiler.backends.native.support.engine import compile_module, new_module
from srcad.compiler.backends.native.support.frame import Frame
from srcad.compiler.backends.native.support.objects import make_scalar, read_scalar

FLOAT = np.dtype(np.float64)
INT = np.dtype(np.int64)
# A poll for so much work releases the GIL.
LONG_WORK = 1 << 30


def compiled(argument_count, *constants):
    """Decorates `emit(frame, *arguments)`, and gives the builtin whose code that emits."""

    def build(emit):
        module = new_module()
        frame = Frame.builtin(module, "entry", argument_count)
        frame.finish(emit(frame, *frame.arguments))
        return as_builtin(compile_module(module), "entry", constants)

    return build


def integer(frame, item):
    return Term(frame.builder, read_scalar(frame, item, INT))


def boxed(frame, number):
    return make_scalar(frame, number, INT, python=True)


def element(frame, array, index):
    """The address of an element of a one-dimensional array."""
    data = Term(frame.builder, array.data)
    return data.offset(index * array.strides[0], storage_type(array.dtype))
