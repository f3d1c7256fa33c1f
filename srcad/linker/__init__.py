"""Sweeps: derivatives by object identity, and calls resolved when they happen."""
