"""Writes a gradient function as a module that needs no srcad.

`entry` writes the function that checks the arguments, `bundle` gathers all that it and the
generated code refer to, and `module` puts the file together.
"""
