"""The derivatives of SciPy's solvers, by the equations that their results satisfy.

The registry's entries for the solvers load these modules when a derivative first reaches one.
Their code is plain Python, which no sweep follows. A slice or a transpose of an active array keeps
its derivative, but anything that may copy, `reshape` included, has to go through `level.call`.
"""
