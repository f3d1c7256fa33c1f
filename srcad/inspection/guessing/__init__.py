"""Guesses example arguments for a function that has not been called.

`evidence` reads how the code uses each parameter, and `arguments` makes values that fit.
"""
