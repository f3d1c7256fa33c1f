"""Rules for Python and NumPy, one module per family."""
