"""Rules for Python's builtins, `math`, and the operations of generated code."""
