"""Each of Python's operations, carried out so that the tape sees it."""
