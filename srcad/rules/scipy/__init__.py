"""Rules for SciPy. A module's name starts with that of the subpackage whose import loads it."""
