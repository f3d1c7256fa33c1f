"""Small compiled functions for the tests of the support layer."""

import numpy as np

from srcad.backends.native import support

FLOAT = np.dtype(np.float64)
INT = np.dtype(np.int64)


def compiled(argument_count, *constants):
    """Decorates `emit(frame, *arguments)`, and gives the builtin whose code that emits."""

    def build(emit):
        module = support.new_module()
        frame = support.Frame.builtin(module, "entry", argument_count)
        frame.finish(emit(frame, *frame.arguments))
        return support.as_builtin(support.compile_module(module), "entry", constants)

    return build


def integer(frame, item):
    return support.emit.Term(frame.builder, support.read_scalar(frame, item, INT))


def boxed(frame, number):
    return support.make_scalar(frame, number, INT, python=True)


def element(frame, array, index):
    """The address of an element of a one-dimensional array."""
    data = support.emit.Term(frame.builder, array.data)
    return data.offset(index * array.strides[0], support.storage_type(array.dtype))
