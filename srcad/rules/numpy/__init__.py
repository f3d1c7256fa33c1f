"""Rules for NumPy, one module per family."""
