"""Rules for SciPy, one module per family; read only once SciPy is in use."""
