"""Affine integers, their bounds, and dependence between passes, for both back ends."""
