"""Rewrites a block so that it does its work for many *lanes* at once.

Each value that differs between the lanes gets a leading axis; the others are computed once. The
lanes are the passes of a loop, the examples of `vmap` or the directions of a Jacobian.
"""
