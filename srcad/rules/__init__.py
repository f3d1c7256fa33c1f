"""The gradient registry, and the built-in rules."""
