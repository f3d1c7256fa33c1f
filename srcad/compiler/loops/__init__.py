"""Turns long loops into array operations: all that can be for Python, and products for both.

The result is hopeful: where it raises or meets a floating-point error, the call runs again with
its loops as they were written, and so fails or warns as the plain function does.
"""
