"""The operators, as thin layers on a recording and the passes over it."""
