"""Finds the text of the code that really runs."""
