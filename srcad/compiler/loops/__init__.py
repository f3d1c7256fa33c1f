"""Turns long loops of independent passes into array operations, for the Python back end.

The result is hopeful: where it raises or meets a floating-point error, the call runs again with
its loops as they were written, and so fails or warns as the plain function does.
"""

from srcad.compiler.loops.choosing import vectorize

__all__ = ["vectorize"]
