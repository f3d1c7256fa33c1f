"""Passes from IR to IR. Each only removes work, so any of them can be left out."""
